"""Turns a shell script into the list of the commands that it would run, without running any.

Variables and conditions are evaluated as far as they are known. What is not known stays as it was written.
"""

import operator
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from tree_sitter import Node

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.recipes.workflows.limits import Budget
from pullwright.sandbox.recipes.workflows.words import UNKNOWN_TEXT, Variables, node_text, unquote
from pullwright.sandbox.testing.shell import Operand, descendants, parse_script, split_operands
from pullwright.sandbox.tree import SourceTree

_RUNNER_FILE = re.compile(
    r"""\s*(?:>>?|\|\s*tee\s+(?:-a|--append))\s*["']?\$\{?GITHUB_(ENV|PATH|OUTPUT|STEP_SUMMARY)\b\}?["']?"""
)
_LOGGING = re.compile(r"(?:\s*2>&1)?\s*\|&?\s*tee\b[^|]*$|\s*2>&1$")
_FAILS = re.compile(r"\b(?:exit|return)\b(?! 0)|(?:^|[;({]|&&)\s*false\b|\$\?", re.MULTILINE)
_NUMBER_TESTS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_NO_STATEMENTS = {"comment", "case_item", "elif_clause", "else_clause"}


@dataclass(frozen=True)
class Command:
    """A simple command with its redirections and pipes, or a compound one that could not be taken apart."""

    words: tuple[str, ...]  # as shell text. A compound command is one word
    folder: str | None  # by its path in the repository; None if it is unknown, or outside
    env: Mapping[str, str] = field(default_factory=dict)  # the variables that it inherits
    assignments: tuple[str, ...] = ()  # those before its first word, as shell text
    suffix: str = ""  # its redirections, and the rest of its pipeline
    fallback: str = ""  # what follows `||`, unless that only reports the failure
    parts: tuple["Command", ...] | None = None  # the simple commands in a compound one
    in_background: bool = False

    @property
    def values(self) -> list[str]:
        """The words without their quotes."""
        return [unquote(word) for word in self.words]

    @property
    def variables(self) -> dict[str, str]:
        """The variables that it inherits or is given."""
        given = (each.partition("=") for each in self.assignments)
        return {**self.env, **{name: unquote(value) for name, _, value in given}}

    @property
    def text(self) -> str:
        return " ".join([*self.assignments, *self.words]) + self.suffix

    @property
    def is_known(self) -> bool:
        """Whether it does without the values that only GitHub knows."""
        return UNKNOWN_TEXT not in " ".join([*self.words, self.suffix, self.fallback])

    def with_words(self, *words: str) -> "Command":
        return replace(self, words=words)

    def beside(self, *words: str) -> "Command":
        """Return another command for the same folder and variables."""
        return Command(words, self.folder, self.env)


@dataclass
class ScriptReader:
    """Follows one run of a script. `written` gets the lines that it appends to the runner's files."""

    repository: SourceTree
    folder: str | None
    variables: Variables
    budget: Budget
    commands: list[Command] = field(default_factory=list)
    written: dict[str, list[str]] = field(default_factory=dict)  # by ENV, PATH or OUTPUT
    _functions: dict[str, Node] = field(default_factory=dict)
    _earlier_folders: list[str | None] = field(default_factory=list)
    _output: list[str] | None = None  # where `echo` writes
    _has_exited: bool = False

    def read(self, script: str) -> list[Command] | None:
        """Return the script's commands, or None if it does not parse."""
        root = parse_script(f"{script}\n".encode(errors="replace"))
        if not root:
            return None
        self._enter(self.folder)
        self._read_block(root.named_children)
        return self.commands

    def _read_block(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.type not in _NO_STATEMENTS and not self._has_exited:
                self.budget.spend()
                start = len(self.commands)
                self._read_statement(node)
                if node.next_sibling and node.next_sibling.type == "&":
                    started = self.commands[start:]
                    self.commands[start:] = [replace(each, in_background=True) for each in started]

    def _read_statement(self, node: Node) -> None:
        """Follow a list of commands along the path on which they succeed."""
        operands, succeeded, has_run = split_operands(node), True, False
        if not all(operand.nodes for operand in operands):
            return None
        for operand in operands:
            text = _slice(node, operand.start, operand.end)
            if operand.operator == ("||" if succeeded else "&&"):
                if has_run and succeeded and not _FAILS.search(text):
                    self.commands[-1] = replace(self.commands[-1], fallback=f" || {text}")
                continue
            if len(operands) > 1 and _is_condition(operand):
                if (holds := self._test(operand, text)) is None:
                    return self._add_compound(node)
                succeeded, has_run = holds, False
            else:
                count = len(self.commands)
                self._read_operand(node, operand)
                succeeded, has_run = True, len(self.commands) > count
        return None

    def _read_operand(self, statement: Node, operand: Operand) -> None:
        node = operand.nodes[0]
        suffix, outer_output = _slice(statement, node.end_byte, operand.end), self._output
        if file := _RUNNER_FILE.search(suffix):
            self._output = self.written.setdefault(file[1], [])
            suffix = suffix.replace(file[0], "")
        suffix = _LOGGING.sub("", suffix)
        if file and self._output is not None and node_text(node) == "cat" and "<<" in suffix:
            lines = self.variables.substitute(suffix).splitlines()[1:-1]
            self._output.extend(re.sub(r"=.*[$`].*", f"={UNKNOWN_TEXT}", line.strip()) for line in lines)
        elif node.start_byte > operand.start or (suffix.strip() and node.type != "command") or "<<" in suffix:
            self._add_compound(node, _slice(statement, operand.start, operand.end))
        elif node.type == "command":
            self._read_command(node, self.variables.substitute(suffix))
        else:
            self._read_other(node)
        self._output = outer_output

    def _read_other(self, node: Node) -> None:
        match node.type:
            case "variable_assignment":
                self.variables.assign(node, export=False)
            case "variable_assignments" | "declaration_command":
                for child in node.named_children:
                    self.variables.assign(child, export=node_text(node).startswith("export"))
            case "compound_statement":
                self._read_block(node.named_children)
            case "subshell":
                inner = replace(self, variables=self.variables.copy())
                inner._read_block(node.named_children)
            case "function_definition" if body := node.child_by_field_name("body"):
                self._functions[node_text(node.named_children[0])] = body
            case "if_statement":
                self._read_if(node)
            case "case_statement":
                self._read_case(node)
            case _:
                self._add_compound(node)

    def _read_command(self, node: Node, suffix: str) -> None:
        words = self.variables.command_words(node)
        values = [unquote(word) for word in words]
        match values:
            case [] | ["set" | "shopt" | "trap" | "shift" | "unset" | "true" | ":", *_]:
                pass
            case ["test" | "[", *_] if "$(" in node_text(node):  # as in `test -z "$(gofmt -l .)"`
                self._add_compound(node)
            case ["exit" | "return", *_]:
                self._has_exited = True
            case ["cd" | "pushd", *arguments]:
                self._earlier_folders.append(self.folder)
                target = arguments[-1] if arguments else "/"
                self._enter(
                    self._earlier_folders[-2:][0] if target == "-" else resolve_path(self.folder, target)
                )
            case ["popd", *_] if self._earlier_folders:
                self._enter(self._earlier_folders.pop())
            case ["echo", *arguments] if self._output is not None:
                self._output.append(UNKNOWN_TEXT if suffix else " ".join(arguments))
            case ["printf", template] if self._output is not None and "%" not in template:
                self._output.extend(template.split("\\n"))
            case [name, *arguments] if body := self._functions.pop(name, None):  # so that it cannot recurse
                outer, self.variables.arguments = self.variables.arguments, arguments
                self._read_other(body)
                self._functions[name], self.variables.arguments = body, outer
                self._has_exited = False
            case _:
                own = self.variables.command_assignments(node)
                self.commands.append(Command(tuple(words), self.folder, self.variables.exported, own, suffix))

    def _read_if(self, node: Node) -> None:
        clauses = [node, *(child for child in node.children if child.type in ("elif_clause", "else_clause"))]
        for clause in clauses:
            then = next((child.start_byte for child in clause.children if child.type == "then"), 0)
            conditions = [child for child in clause.named_children if child.start_byte < then]
            holds = self._evaluate(conditions[-1]) if conditions else True
            has_default = clauses[-1].type == "else_clause" and not _FAILS.search(node_text(clauses[-1]))
            if holds is None and not has_default:
                return self._add_compound(node)
            # A condition that is not known is taken for the exception, and `else` for the usual case.
            if holds:
                return self._read_block([child for child in clause.named_children if child.start_byte > then])
        return None

    def _read_case(self, node: Node) -> None:
        subject = self.variables.value(node.named_children[0])
        if subject is None:
            return self._add_compound(node)
        for item in (child for child in node.named_children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            if any(fnmatchcase(subject, unquote(node_text(pattern))) for pattern in patterns):
                return self._read_block([child for child in item.named_children if child not in patterns])
        return None

    def _evaluate(self, condition: Node) -> bool | None:
        holds: bool | None = True
        for operand in split_operands(condition):
            if holds is not None and operand.operator != ("||" if holds else "&&"):
                text = _slice(condition, operand.start, operand.end)
                holds = self._test(operand, text) if operand.nodes and _is_condition(operand) else None
        return holds

    def _test(self, operand: Operand, text: str) -> bool | None:
        """Return the result of `test`, `[` or `[[`, or None if it is not known."""
        known = self.variables.substitute_all(operand.nodes[0])
        if known is None or UNKNOWN_TEXT in known:
            return None
        with suppress(ValueError):
            words = shlex.split(known)
            words = words[1:] if words[0] == "test" else words[1:-1]
            holds = _test_words(words, self._exists)
            return holds if holds is None else holds != text.startswith("!")
        return None

    def _exists(self, name: str) -> bool | None:
        path = resolve_path(self.folder, name)
        return self.repository.has(path) or path == "." if path else None

    def _enter(self, folder: str | None) -> None:
        self.folder = folder
        self.variables.local["PWD"] = posixpath.normpath(f"{WORKSPACE}/{folder}") if folder else UNKNOWN_TEXT

    def _add_compound(self, node: Node, text: str | None = None) -> None:
        text = text or node_text(node)
        parts = []
        for inner in descendants(node):
            if inner.type == "command":
                words = tuple(self.variables.command_words(inner))
                has_file = inner.parent is not None and inner.parent.type == "redirected_statement"
                suffix = (
                    _slice(inner.parent, inner.end_byte, inner.parent.end_byte)
                    if inner.parent and has_file
                    else ""
                )
                parts.append(Command(words, self.folder, self.variables.exported, suffix=suffix))
            elif inner.type == "variable_assignment" and inner.parent and inner.parent.type != "command":
                self.variables.forget(inner)
        if _RUNNER_FILE.search(text):
            names = re.findall(r"""(?m)(?:^|echo\s+["']?)\s*([\w-]+)=""", text)
            for file in _RUNNER_FILE.findall(text):
                self.written.setdefault(file, []).extend(f"{name}={UNKNOWN_TEXT}" for name in names)
            text = _RUNNER_FILE.sub(" >/dev/null", text)
        env = self.variables.exported | self.variables.used_by(text)
        if re.search(r"\$\{?(?:GITHUB|RUNNER)_", self.variables.substitute(text)):
            text += f" {UNKNOWN_TEXT}"
        self.commands.append(Command((text,), self.folder, env, parts=tuple(parts)))


def resolve_path(folder: str | None, name: str) -> str | None:
    """Return the repository's path for a name that is used in `folder`, or None if it has no such path."""
    if folder is None or re.search(rf"^~|[$`*\x00-\x1f\ud800-\udfff]|{UNKNOWN_TEXT}", name):
        return None
    path = posixpath.relpath(posixpath.join(WORKSPACE, folder, name), WORKSPACE)
    return None if path.split("/")[0] == ".." or len(path.encode(errors="replace")) > 250 else path


def _slice(node: Node, start: int, end: int) -> str:
    return (node.text or b"")[start - node.start_byte : end - node.start_byte].decode(errors="replace")


def _is_condition(operand: Operand) -> bool:
    return bool(re.match(r"\[|(?:test|command -v|which|type|hash|grep) ", node_text(operand.nodes[0])))


def _test_words(words: list[str], exists: Callable[[str], bool | None]) -> bool | None:
    for joint, decisive in (("||", True), ("-o", True), ("&&", False), ("-a", False)):
        if joint in words:
            at = words.index(joint)
            results = {_test_words(words[:at], exists), _test_words(words[at + 1 :], exists)}
            return decisive if decisive in results else None if None in results else not decisive
    match words:
        case ["!", *rest]:
            holds = _test_words(rest, exists)
            return None if holds is None else not holds
        case ["-z" | "-n" as option, *rest] if len(rest) < 2:
            return any(rest) == (option == "-n")
        case ["-f" | "-d" | "-e" | "-x" | "-s" | "-r", path]:
            return exists(path)
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) != (sign == "!=")
        case [left, sign, right] if sign in _NUMBER_TESTS:
            return bool(_NUMBER_TESTS[sign](int(left), int(right)))
    return any(words) if len(words) < 2 else None
