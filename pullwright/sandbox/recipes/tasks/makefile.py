"""Reads the rules of a Makefile, and works out the shell lines that its targets run."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pullwright.sandbox.tree import MAKEFILE_NAMES, SourceTree

_MAX_CHARACTERS = 500_000  # of a file
_MAX_VALUE_CHARACTERS = 20_000
_MAX_FILES = 20
_MAX_EXPANSIONS = 50_000  # since variables can multiply, or form a cycle
_MAX_DEPTH = 30
_ASSIGNMENT = re.compile(r"(?:(export|override)\s+)*([\w.-]+)\s*(:{0,3}=|[?+!]=)\s*(.*)")
_RULE = re.compile(r"([^:=]+)::?(?!=)([^;]*)(?:;(.*))?")
_CONDITION = re.compile(r"(else\s+)?if(n?)(eq|def)\b\s*(.*)")
_REFERENCE = re.compile(r"\$(?:\(((?>[^()]|\((?>[^()]|\([^()]*\))*\))*)\)|\{([^{}]*)\}|(.))")
# Stands for what only make could work out.
UNKNOWN = "\N{REPLACEMENT CHARACTER}"


@dataclass
class Rule:
    """What one target needs and does."""

    prerequisites: list[str] = field(default_factory=list)
    recipe: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # those that hold for this target alone


@dataclass
class Makefile:
    """A Makefile with the files that it includes. Functions other than `shell` are not evaluated."""

    tree: SourceTree
    overrides: dict[str, str] = field(default_factory=dict)  # the variables on the command line
    files: list[str] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    exported: list[str] = field(default_factory=list)
    _expansions: int = 0

    @classmethod
    def read(
        cls, tree: SourceTree, path: str | None = None, overrides: dict[str, str] | None = None
    ) -> "Makefile":
        """Read the file at `path`, or the one that make finds. A missing file has no rules."""
        folder = tree.sandbox_path()
        variables = {"MAKE": "make", "CURDIR": folder, "PWD": folder, "RM": "rm -f"}
        makefile = cls(tree, overrides or {}, variables=variables)
        for name in [path] if path else tree.existing(*MAKEFILE_NAMES)[:1]:
            makefile._include(name)
        return makefile

    def lines(self, target: str) -> list[str]:
        """Return the shell lines of a target's own recipe."""
        rule = self.rules.get(target, Rule())
        automatic = {"@": target, "<": "".join(rule.prerequisites[:1]), "^": " ".join(rule.prerequisites)}
        lines = []
        for line in rule.recipe:
            expanded = self.expand(line, rule.variables | automatic).strip()
            command = expanded.lstrip("@+- \t")
            if command and not command.startswith("#"):
                lines.append(f"{command} || true" if "-" in expanded.removesuffix(command) else command)
        return lines

    def reached(self, targets: Sequence[str]) -> list[str]:
        """Return the targets that make goes through for these, prerequisites first."""
        order: dict[str, None] = {}
        seen = set()

        def visit(target: str, depth: int) -> None:
            if target in self.rules and target not in seen and depth < _MAX_DEPTH:
                seen.add(target)
                for prerequisite in self.rules[target].prerequisites:
                    visit(prerequisite, depth + 1)
                order[target] = None

        for target in targets:
            visit(target, 0)
        return list(order)

    def exported_variables(self) -> dict[str, str]:
        """Return the variables that its commands get, except PATH and those whose values are not known."""
        names = (name for name in self.exported if re.fullmatch(r"(?!PATH$)[A-Za-z_]\w*", name, re.ASCII))
        values = {name: self.expand(f"$({name})") for name in names}
        return {name: value for name, value in values.items() if "$" not in value and UNKNOWN not in value}

    @property
    def default_target(self) -> str:
        first = next((name for name in self.rules if not name.startswith(".") and "%" not in name), "")
        return self.expand("$(.DEFAULT_GOAL)") or first

    def expand(self, text: str, local: dict[str, str] | None = None, depth: int = 0) -> str:
        """Return the text with its variables replaced."""

        def replace(reference: re.Match[str]) -> str:
            name = reference[1] or reference[2] or reference[3] or ""
            self._expansions += 1
            if name == "$":
                return name
            if depth > _MAX_DEPTH or self._expansions > _MAX_EXPANSIONS:
                return UNKNOWN
            if name.startswith("shell "):
                return f"$({self.expand(name.removeprefix('shell '), local, depth + 1)})"
            if re.search(r"[\s:$]", name):
                return UNKNOWN
            value = self.overrides.get(name, (local or {}).get(name, self.variables.get(name, "")))
            return self.expand(value, local, depth + 1)

        expanded = _REFERENCE.sub(replace, text) if len(text) <= _MAX_VALUE_CHARACTERS else UNKNOWN
        return expanded if len(expanded) <= _MAX_VALUE_CHARACTERS else UNKNOWN

    def _include(self, path: str) -> None:
        path = posixpath.normpath(path)
        is_inside = not path.startswith(("/", "..")) and len(path) < 250 and "\0" not in path
        if not is_inside or path in self.files or len(self.files) >= _MAX_FILES or not self.tree.has(path):
            return
        self.files.append(path)
        text = self.tree.text(path).replace("\0", UNKNOWN)
        rules: list[Rule] = []
        for line in self._active_lines(text if len(text) <= _MAX_CHARACTERS else ""):
            if line.startswith("\t"):
                for rule in rules[:_MAX_FILES]:
                    rule.recipe.append(line)
            elif statement := re.split(r"(?<!\\)#", line)[0].strip():
                rules = self._read_statement(statement[:_MAX_VALUE_CHARACTERS])

    def _active_lines(self, text: str) -> Iterator[str]:
        """Yield the lines outside `define` blocks and the branches of conditionals that are not taken."""
        branches: list[tuple[bool, bool]] = []  # whether each is taken, and whether it or an earlier one is
        in_definition = False
        for line in re.sub(r"\\\n[ \t]*", " ", text).split("\n"):
            statement = "" if line.startswith("\t") else line.partition("#")[0].strip()
            if in_definition or statement.startswith("define "):
                if not in_definition:
                    self.variables[statement.split()[1]] = UNKNOWN
                in_definition = statement != "endef"
            elif (condition := _CONDITION.fullmatch(statement)) or statement == "else":
                is_else = statement.startswith("else")
                is_done = is_else and bool(branches) and branches.pop()[1]
                is_taken = not is_done and (not condition or self._holds(condition))
                branches.append((is_taken, is_taken or is_done))
            elif statement == "endif":
                del branches[-1:]
            elif all(is_taken for is_taken, _ in branches[:_MAX_DEPTH]):
                yield line

    def _holds(self, condition: re.Match[str]) -> bool:
        _, negated, kind, operand = condition.groups()
        if kind == "def":
            return bool(self.expand(f"$({operand})")) != bool(negated)
        sides = re.split(r""",|["'] +["']""", self.expand(operand[1:-1]), maxsplit=1)
        return (len({side.strip() for side in sides}) == 1) != bool(negated)

    def _read_statement(self, statement: str) -> list[Rule]:
        """Take in one line that is no part of a recipe, and return the rules that it starts."""
        keyword, _, rest = statement.partition(" ")
        if assignment := _ASSIGNMENT.fullmatch(statement):
            self._assign(assignment, self.variables)
        elif keyword == "export":
            self.exported += rest.split() or [UNKNOWN]
        elif keyword in ("include", "-include", "sinclude"):
            for path in self.expand(rest).split():
                self._include(path)
        elif found := _RULE.fullmatch(statement):
            rules = [self.rules.setdefault(name, Rule()) for name in self.expand(found[1]).split()[:100]]
            assignment = _ASSIGNMENT.fullmatch(found[2].strip())
            for rule in rules:
                if assignment:
                    self._assign(assignment, rule.variables)
                else:
                    rule.prerequisites += self.expand(found[2]).replace("|", " ").split()
                    rule.recipe += filter(None, [found[3]])
            return rules
        return []

    def _assign(self, assignment: re.Match[str], variables: dict[str, str]) -> None:
        keyword, name, operator, value = assignment.groups()
        if keyword == "export":
            self.exported.append(name)
        if operator == "+=":
            value = f"{variables.get(name, self.variables.get(name, ''))} {value}".strip()
        elif operator == "?=":
            value = variables.get(name, value)
        elif operator == "!=":
            value = f"$(shell {value})"
        elif operator != "=":
            value = self.expand(value).replace("$", "$$")
        variables[name] = value[: _MAX_VALUE_CHARACTERS + 1]


def make_lines(tree: SourceTree, arguments: Sequence[str], depth: int = 0) -> list[str]:
    """Return the shell lines that make would run with these arguments, with those of the makes that it calls.

    A line for another folder starts with `cd`. UNKNOWN stands in a line for what could not be worked out.
    """
    values = dict(pairwise(arguments))
    folder = posixpath.normpath(values.get("-C", "."))
    if folder.startswith(("/", "..")) or len(folder) > 250 or "\0" in folder:
        return []
    words = [
        word for word in arguments if word[:1] != "-" and word not in (values.get("-C"), values.get("-f"))
    ]
    overrides = dict(word.split("=", 1) for word in words if "=" in word)
    makefile = Makefile.read(tree.subtree(folder), values.get("-f"), overrides)
    lines: list[str] = []
    calls = 0
    for target in makefile.reached([word for word in words if "=" not in word] or [makefile.default_target]):
        for line in makefile.lines(target):
            is_followed = re.fullmatch(r"make [\w./= -]+", line) and depth < 2 and (calls := calls + 1) <= 10
            lines += make_lines(makefile.tree, line.split()[1:], depth + 1) if is_followed else [line]
    return lines if folder == "." else [f"cd {shlex.quote(folder)} && {line}" for line in lines]
