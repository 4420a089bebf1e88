"""Gives the recipe of a Makefile's test target."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from pullwright.sandbox.languages import python
from pullwright.sandbox.recipe import Check, Recipe
from pullwright.sandbox.recipes.roles import Role, program_line
from pullwright.sandbox.recipes.tasks.commands import (
    PREPARING,
    split_commands,
    task_role,
    without_launcher,
    words_of,
)
from pullwright.sandbox.recipes.tasks.makefile import UNKNOWN, Makefile
from pullwright.sandbox.tree import SourceTree, folder_prefix, get_table

_MAX_LINES = 300  # and targets, that one target leads to
_MAX_TASK_CALLS = 5
_TEST_TARGETS = ("test", "tests", "test-unit", "unit-test", "unit-tests", "unittest", "pytest", "check")
_INSTALL_TARGETS = (
    *("install-dev", "install_dev", "dev-install", "install-test", "develop", "dev", "init", "bootstrap"),
    *("deps", "requirements", "setup", "install"),
)
_WRAPS_ANOTHER_MACHINE = re.compile(r"(?:sudo|docker|podman|vagrant|kubectl|ssh|nix|act|tilt|skaffold)\b")
_CREATES_VENV = re.compile(r"(?:venv|virtualenv|uv venv)(?!\S)")
_PYTHON_INSTALLER = re.compile(r"(?:pip|pip-sync|uv|poetry|pdm|pipenv|flit|setup\.py)(?!\S)")
_PACKAGE_TEST = re.compile(r"(?:npm|pnpm|yarn) (?:run(?:-script)? )?(?:test|t)$")
# These runners name their tests only if we can add to their command line.
_INSTRUMENTED = re.compile(r"(?:go|cargo) test\b")

# Returns what a script does if it calls tox or nox.
ExpandScript = Callable[[str], Recipe | None]


@dataclass(frozen=True)
class _Line:
    """One shell line of a target's recipe."""

    text: str
    target: str
    programs: list[str]  # each of its commands, starting with the program that does the work
    roles: set[Role]
    task: Recipe | None  # what it does, if it calls tox or nox

    @property
    def installs(self) -> bool:
        prepares = Role.INSTALL in self.roles or any(map(_CREATES_VENV.match, self.programs))
        return prepares and Role.TEST not in self.roles

    @property
    def is_needed_by_tests(self) -> bool:
        if self.task:
            return bool(self.task.test)
        is_check = Role.CHECK in self.roles or Role.FORMAT in self.roles
        return Role.TEST in self.roles or (
            not self.installs and not is_check and bool(self.roles & {*PREPARING})
        )


def make_recipes(tree: SourceTree, expand: ExpandScript, target: str | None = None) -> list[Recipe]:
    """Return the ways to run a target, or else the usual test target, the best first."""
    makefile = Makefile.read(tree)
    target = target or next((name for name in _TEST_TARGETS if name in makefile.rules), "")
    lines = _read_lines(makefile, target, expand)
    programs = [program for line in lines for program in line.programs]
    tests = [line for line in lines if Role.TEST in line.roles or (line.task and line.task.test)]
    only_calls_script = bool(tests) and all(any(map(_PACKAGE_TEST.match, line.programs)) for line in tests)
    if (
        not any(line.is_needed_by_tests for line in lines)
        or (target == "check" and not tests)
        # A target whose name only make can work out cannot be moved to setup.
        or any(line.installs and re.search(f"[${UNKNOWN}]", line.target) for line in lines)
        or any(map(_WRAPS_ANOTHER_MACHINE.match, programs))
        or (only_calls_script and "test" in get_table(tree.json("package.json"), "scripts"))
    ):
        return []
    files = [folder_prefix(tree.folder) + path for path in makefile.files]
    recipe = Recipe(source=f"{files[0]}, target {target}", files=files)
    is_translated = _needs_translation(makefile, lines)
    installs = _translate(makefile, lines, recipe) if is_translated else _call_make(lines, target, recipe)
    if any(line.task for line in lines):
        return [recipe.model_copy(update={"setup": " && ".join(installs) or None})]
    if not python.is_main_language(tree):
        return [recipe]  # other languages' conventions install all that the manifest declares
    separate = _install_target_commands(makefile, expand, besides={line.target for line in lines})
    own = " && ".join(dict.fromkeys([*separate, *installs]))
    # An install target often leaves out what only tests need, which the conventions find.
    both = " && ".join(filter(None, [python.detect_toolchain(tree).commands.setup, own]))
    return [
        recipe.model_copy(update={"setup": each or None})
        for each in dict.fromkeys([both, own] if own else [""])
    ]


def _read_lines(makefile: Makefile, target: str, expand: ExpandScript) -> list[_Line]:
    """Return the lines that a target runs, with those of the targets for which it calls make again."""
    lines: list[_Line] = []
    seen: set[str] = set()

    def read(goal: str) -> None:
        for name in makefile.reached([goal]):
            if name in seen or len(seen) + len(lines) > _MAX_LINES:
                continue
            seen.add(name)
            for text in makefile.lines(name)[:100]:
                if (again := re.fullmatch(r"make (?:-\S+ )*([\w.-]+)", text)) and again[1] in makefile.rules:
                    read(again[1])
                    continue
                commands = [words_of(command) for command in split_commands(text)[::2]]
                programs = [program_line(without_launcher(words)) for words in commands]
                roles = {task_role(words) for words in commands if words and words[0] != "cd"}
                may_call = sum(bool(line.task) for line in lines) < _MAX_TASK_CALLS
                lines.append(_Line(text, name, programs, roles, expand(text) if may_call else None))

    read(target)
    return lines


def _call_make(lines: list[_Line], target: str, recipe: Recipe) -> list[str]:
    """Let make run the tests, but not the targets that install or check. Return the commands for setup."""
    needed = {target, *(line.target for line in lines if line.is_needed_by_tests)}
    installing = [
        line.target for line in lines if line.installs and Role.TEST not in _roles(lines, line.target)
    ]
    checking = [line.target for line in lines if line.target not in needed and Role.CHECK in line.roles]
    formatting = [line.target for line in lines if line.target not in needed and Role.FORMAT in line.roles]
    skipped = [name for name in dict.fromkeys([*installing, *checking, *formatting]) if name != target]
    recipe.test = shlex.join(["make", *(f"--old-file={name}" for name in skipped), target])
    for name in dict.fromkeys(checking):
        recipe.checks.append(
            Check(command=shlex.join(["make", name]), source=f"{recipe.files[0]}, target {name}")
        )
    return [shlex.join(["make", name]) for name in dict.fromkeys(installing) if name != target]


def _roles(lines: list[_Line], target: str) -> set[Role]:
    return {role for line in lines if line.target == target for role in line.roles}


def _needs_translation(makefile: Makefile, lines: list[_Line]) -> bool:
    """Return whether the lines would not run offline or give names under make, but can do without it."""
    testing = {line.target for line in lines if Role.TEST in line.roles}
    is_mixed = any(line.task or (line.installs and line.target in testing) for line in lines)
    written = "\n".join(text for name in testing for text in makefile.rules[name].recipe)
    hides_runner = not _INSTRUMENTED.search(written) and any(
        _INSTRUMENTED.match(program) for line in lines for program in line.programs
    )
    return (is_mixed or hides_runner) and not any(UNKNOWN in line.text for line in lines)


def _translate(makefile: Makefile, lines: list[_Line], recipe: Recipe) -> list[str]:
    """Put the lines themselves in the recipe, and return those for setup."""
    recipe.env = makefile.exported_variables()
    installs: list[str] = []
    tests: list[str] = []
    for line in lines:
        if line.task:
            recipe.env |= line.task.env
            recipe.versions |= line.task.versions
            recipe.files += line.task.files
            recipe.checks += line.task.checks
            installs += filter(None, [line.task.setup])
            tests += filter(None, [line.task.test])
        elif line.installs:
            installs.append(line.text)
        elif line.is_needed_by_tests:
            tests.append(line.text)
        elif Role.CHECK in line.roles:
            recipe.checks.append(Check(command=line.text, source=recipe.source))
    recipe.test = tests[0] if len(tests) == 1 else " && ".join(map(_in_own_shell, tests))
    return [*map(_in_own_shell, installs)]


def _in_own_shell(line: str) -> str:
    """Return a line so that, as under make, it has no effect on the shell of the next."""
    return f"({line})" if re.search(r"[;|&]|^(?:cd|export|source|\.) ", line) else line


def _install_target_commands(makefile: Makefile, expand: ExpandScript, besides: set[str]) -> list[str]:
    """Return the lines of the first usual target that installs Python's packages, and nothing else of it."""
    for target in _INSTALL_TARGETS:
        lines = [
            line
            for line in _read_lines(makefile, target, expand)
            if line.installs and line.target not in besides
        ]
        programs = [program for line in lines for program in line.programs]
        if any(map(_PYTHON_INSTALLER.match, programs)) and not any(UNKNOWN in line.text for line in lines):
            return [_in_own_shell(line.text) for line in lines]
    return []
