"""Recognizes the steps that are only checks, such as a linter, which a narrowed test run can leave out."""

import re
from collections.abc import Sequence
from posixpath import basename

from pullwright.sandbox.linters import LINTERS
from pullwright.sandbox.tree import SourceTree, get_table

# Formatters and checks of the package count too, since the tests need neither.
_PROGRAMS = {
    *LINTERS,
    *("ruff", "black", "isort", "prettier", "biome", "dprint", "gofmt", "rustfmt"),
    *("publint", "attw", "dtslint", "size-limit", "depcheck", "check-manifest"),
    *("eclint", "editorconfig-checker"),
}
# Programs that are a check with one of these as their first argument. A coverage report is one too, since
# it fails when only some tests have run.
_SUBCOMMANDS = {
    "go": {"vet"},
    "cargo": {"clippy", "fmt"},
    "dotnet": {"format"},
    "flow": {"check"},
    "coverage": {"report", "html", "xml", "json", "lcov"},
    **{name: {"report", "check-coverage"} for name in ("nyc", "c8", "istanbul")},
}
_AUDITORS = {"aud", "audit-ci", "better-npm-audit", "pip-audit"}
_LAUNCHER = re.compile(
    r"(?:(?:env|time|cross-env|npx|uvx|(?:uv|poetry|pdm|pipenv|pipx) run|(?:bundle|npm|pnpm|yarn) exec"
    r"|\S*python[\d.]* -m|\$[({]PYTHON[)}] -m|\w+=\S*|-\S*) )*"
)
_RUNS_BY_NAME = {"npm", "pnpm", "yarn", "make", "gmake", "$(MAKE)", "${MAKE}", "just", "run-s", "run-p"}
_INTERPRETER = re.compile(r"(?:ba|da)?sh|node|python[\d.]*")
_CHECK_NAME = re.compile(
    r"(?:(?:test|tests|check|ci|run)[:_.-])?"
    r"(?:\w*lint|format|fmt|prettier|style|types|typings|type-?checks?|tsd|mypy|flake8|ruff|vet|spell\w*)"
    r"(?:[:_.-][\w:.*-]*)?"
)
_MAKES_FILES = re.compile(r"build|gen|compile|emit|bundle")


def is_check_name(name: str) -> bool:
    """Return whether a script or a make target of this name is a check."""
    return bool(_CHECK_NAME.fullmatch(name)) and not _MAKES_FILES.search(name)


def is_audit(words: Sequence[str]) -> bool:
    """Return whether a command asks a registry about vulnerable dependencies, which needs the network."""
    _, name, arguments = _split_call(words)
    return name in _AUDITORS or (name in ("npm", "pnpm", "yarn") and arguments[:1] == ["audit"])


def _split_call(words: Sequence[str]) -> tuple[str, str, list[str]]:
    """Return the program behind any launchers, its plain name, and its arguments."""
    launcher = _LAUNCHER.match(" ".join(words))
    program, *arguments = words[len(launcher[0].split()) if launcher else 0 :] or [""]
    return program, basename(program).partition("@")[0], arguments  # npx takes a version


def is_check(tree: SourceTree, words: Sequence[str], *, by_name: bool = True) -> bool:
    """Return whether a command that runs in this folder only checks the code. In doubt, return False.

    With `by_name` off, only a known program counts, and not a script that is named like a check.
    """
    program, name, arguments = _split_call(words)
    operands = [word for word in arguments if not word.startswith("-")]
    if name in _PROGRAMS or is_audit(words) or not _SUBCOMMANDS.get(name, set()).isdisjoint(operands[:1]):
        return True
    if name in ("tsc", "vue-tsc"):
        options = get_table(tree.json("tsconfig.json"), "compilerOptions")
        return "--noEmit" in arguments or (not arguments and options.get("noEmit") is True)
    if not by_name:
        return False
    if name in _RUNS_BY_NAME:
        called = [word for word in operands if word not in ("run", "run-script")]
        if name in ("npm", "pnpm", "yarn"):
            return any(is_check_name(word) or word in _PROGRAMS for word in called[:1])
        return bool(called) and all(map(is_check_name, called))
    if _INTERPRETER.fullmatch(name) and arguments and not arguments[0].startswith("-"):
        program = arguments[0]
    return is_check_name(basename(program)) and not re.search("test|spec", program)
