"""Reads the commands in a task runner's config, and the arguments of a call of one."""

import re
import shlex
from collections.abc import Sequence
from posixpath import basename

from pullwright.sandbox.recipes.roles import Role, program_line, role_by_name, role_of

# The roles of commands that tests may depend on, and that therefore run with them.
PREPARING = (Role.FILES, Role.BUILD, Role.DATABASE, Role.UNKNOWN)
_LAUNCHERS = {"uvx", "uv run", "uv tool run", "pipx run", "poetry run", "pdm run", "pipenv run", "hatch run"}
# The options of uv and pipx that take a value.
UV_INTERPRETER_OPTIONS = ("--python", "-p", "--python-preference")
UV_SELECTION_OPTIONS = (
    *("--group", "--only-group", "--no-group", "--extra", "--no-extra"),
    *("--package", "--resolution"),
)
UV_VALUE_OPTIONS = {
    *UV_INTERPRETER_OPTIONS,
    *UV_SELECTION_OPTIONS,
    *("--with", "-w", "--with-requirements", "--with-editable", "--from", "--spec"),
    *("--project", "--directory", "--env-file", "--index", "--exclude-newer", "--prerelease"),
    *("-c", "--constraints", "--color"),
}
_LAUNCHER_VALUE_OPTIONS = {*UV_VALUE_OPTIONS, "-u"}
_SEPARATOR = re.compile(r"""('[^']*'|"(?>[^"\\]|\\.)*"|\\.)|(&&|\|\||[;|\n])""", re.DOTALL)


def task_role(words: Sequence[str]) -> Role:
    """Return a command's role. A script or target of the project's own counts as a test by its name."""
    words = without_launcher(words)
    role = role_of(words)
    if role is not Role.UNKNOWN:
        return role
    names = [basename(word) for word in program_line(words).split()[:3] if not word.startswith("-")]
    return Role.TEST if Role.TEST in map(role_by_name, names[:2]) else role


def pre_commit_arguments(words: Sequence[str]) -> list[str] | None:
    """Return the arguments of a call of pre-commit, or None if the words are no such call."""
    program, *arguments = program_line(without_launcher(words)).split() or [""]
    return arguments if program in ("pre-commit", "prek") else None


def without_launcher(words: Sequence[str]) -> list[str]:
    """Return a command without its variables, and without a launcher such as `uv run` and its options."""
    rest = list(words)
    for _ in range(100):
        launcher = next((size for size in (3, 2, 1) if " ".join(rest[:size]) in _LAUNCHERS), 0)
        if not launcher and not (rest and re.match(r"\w+=(?!=)", rest[0])):
            break
        start = launcher or 1
        while launcher and start < len(rest) and rest[start].startswith("-"):
            start += 2 if rest[start] in _LAUNCHER_VALUE_OPTIONS else 1
        rest = rest[start:]
    return rest


def split_commands(script: str) -> list[str]:
    """Split a shell script at its operators, which are at the odd indexes of the result."""
    parts, start = [], 0
    for found in _SEPARATOR.finditer(script):
        if found[2]:
            parts += [script[start : found.start()], found[2]]
            start = found.end()
    return [*parts, script[start:]]


def words_of(command: str) -> list[str]:
    """Return the unquoted words of a simple command, or none if its quotes do not match."""
    try:
        return shlex.split(command.replace("\\\n", " "), comments=True)
    except ValueError:
        return []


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
