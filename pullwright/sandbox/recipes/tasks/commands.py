"""Tells what a command in a task runner's config is for."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from posixpath import basename


class Purpose(Enum):
    """What a command is for."""

    INSTALL = auto()  # needs the network, so it belongs in setup
    TEST = auto()
    CHECK = auto()  # lints, or checks format or types, without changing a file
    UNNEEDED = auto()  # reports, uploads, rewrites files or builds docs
    OTHER = auto()  # such as a migration, which tests may depend on


_LAUNCHERS = {"uvx", "uv run", "uv tool run", "pipx run", "poetry run", "pdm run", "pipenv run", "hatch run"}
_LAUNCHER_VALUE_OPTIONS = {
    *("--with", "-w", "--with-requirements", "--with-editable", "--from", "--spec", "--python", "-p"),
    *("--group", "--only-group", "--no-group", "--extra", "--package", "--project", "--directory"),
    *("--resolution", "--env-file", "--index", "-u"),
}
_PATTERNS = {
    Purpose.INSTALL: (
        r"(?:uv )?pip[\d.]* (?:-\S+ )*(?:install|uninstall|sync)|pip-sync"
        r"|(?:uv|poetry|pdm|pipenv) (?:sync|install)"
        r"|flit install|setup\.py (?:develop|install)|(?:npm|pnpm|yarn|bundle) (?:ci|install)|npm i"
        r"|go mod download|go (?:get|install)|cargo (?:fetch|install)"
    ),
    Purpose.CHECK: (
        r"flake8|pflake8|pylint|pyflakes|pycodestyle|pydocstyle|mypy|(?:based)?pyright|(?:ty|pyrefly) check"
        r"|codespell|bandit|ruff(?! format| --version)"
        r"|(?:ruff format|black|isort|yapf) .*(?<!\S)(?:--check\S*|-c)"
    ),
    Purpose.UNNEEDED: (
        r"coverage (?!run\b)\w+|codecov|coveralls|diff-cover|(?:uv )?pip[\d.]* (?:list|freeze|check|show)"
        r"|\S+ (?:--version|-VV?)$"
        r"|ruff|black|isort|yapf|pre-commit|prek|sphinx\S*|mkdocs|twine|check-manifest"
    ),
    Purpose.TEST: (
        r"py\.?test|unittest|doctest|nose(?:2|tests)?|green|(?:twisted\.)?trial|stestr run|zope[.-]testrunner"
        r"|(?:\S+\.py|django(?:-admin)?|g?make|go|cargo|npm(?: run)?) (?:\S+ )*?test|\S*tests?(?:[_.-]\S*)?"
    ),
}


def purpose_of(words: Sequence[str]) -> Purpose:
    """Return what a command is for, judging by its program and its arguments."""
    call = " ".join(program_and_arguments(words))[:1000]
    found = (purpose for purpose, pattern in _PATTERNS.items() if re.match(rf"(?:{pattern})(?!\S)", call))
    return next(found, Purpose.OTHER)


def program_and_arguments(words: Sequence[str]) -> list[str]:
    """Return a command without what only launches it, such as `uv run`, `python -m` or `coverage run`."""
    rest = list(words[:200])
    while rest:
        program = re.split("[@=<>]", basename(rest[0]))[0]  # as in `uvx tox@4`
        launcher = next((size for size in (3, 2, 1) if " ".join(rest[:size]) in _LAUNCHERS), 0)
        if re.match(r"\w+=(?!=)", rest[0]):
            del rest[0]
        elif launcher or program == "env":
            rest = _after_options(rest[launcher or 1 :], _LAUNCHER_VALUE_OPTIONS)
        elif re.fullmatch(r"python[\d.]*|(?:ba)?sh", program) and not {"-c", "--version"} & set(rest[1:2]):
            rest = _after_options(rest[1:], {"-W", "-X"})
        elif [program, *rest[1:2]] == ["coverage", "run"]:
            rest = _after_options(rest[2:], {"--source", "--rcfile", "--omit", "--include", "--data-file"})
        else:
            return [program, *rest[1:], *words[200:]]
    return []


def _after_options(words: list[str], value_options: set[str]) -> list[str]:
    index = 0
    while index < len(words) and words[index].startswith("-"):
        if joined := re.fullmatch(r"-m(\w\S*)", words[index]):
            return [joined[1], *words[index + 1 :]]
        index += 2 if words[index] in value_options else 1
    return words[index:]


def read_options(arguments: Sequence[str], names: dict[str, str]) -> dict[str, list[str]]:
    """Return the words that follow each option, under the key that `names` has for it.

    Words after `--` are under "--", and those before any option under "". Other options keep their own names.
    """
    found: dict[str, list[str]] = {"": []}
    key = ""
    for index, word in enumerate(arguments):
        if word == "--":
            return found | {"--": list(arguments[index + 1 :])}
        if not word.startswith("-"):
            found[key].append(word)
            continue
        name, _, value = word.partition("=")
        if name not in names and word[:2] in names:  # as in `-epy`
            name, value = word[:2], word[2:]
        key = names.get(name, name)
        found.setdefault(key, []).extend(filter(None, [value]))
    return found
