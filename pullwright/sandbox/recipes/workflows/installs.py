"""Adapts CI's install commands to the sandbox, which has one venv, and toolchains that are read-only."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pullwright.sandbox.languages.base import DEPENDENCIES
from pullwright.sandbox.recipes.tasks.commands import (
    UV_INTERPRETER_OPTIONS,
    UV_SELECTION_OPTIONS,
    UV_VALUE_OPTIONS,
)
from pullwright.sandbox.recipes.workflows.script import resolve_path
from pullwright.sandbox.recipes.workflows.words import UNKNOWN_TEXT, split_options, unquote, without_options
from pullwright.sandbox.tree import SourceTree, get_table

Words = list[str]

# The sandbox provides these, or does their work without them.
_UNNEEDED_PACKAGE = re.compile(
    r"(?:pip|pipx|uv|poetry|pdm|pipenv|hatch|pre.commit|tox(?:-[\w-]+)?|nox(?:-[\w-]+)?"
    r"|coveralls|codecov|twine|npm|pnpm|yarn|corepack|bundler)(?:[@=<>~!\[ ].*)?",
    re.IGNORECASE,
)
_BUILT_PACKAGE = re.compile(r"(?![a-z+]+://).*?(?:\.whl|\.tar\.gz|\.tgz|(?<![\w-])(?:dist|wheelhouse)/\S*)")
_PIP_FLAGS = ("--user", "--system", "--break-system-packages")
_PIP_VALUE_OPTIONS = {
    *("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "--group", "--extra", "-f"),
    *("--find-links", "--only-binary", "--no-binary", "--upgrade-strategy", "--resolution", "--progress-bar"),
}
_UV_FLAGS = ("--locked", "--frozen", "--exact", "--inexact", "--no-editable", "--managed-python", "--active")
_UV_SELECTING_FLAGS = (
    *("--all-extras", "--all-groups", "--all-packages", "--dev", "--no-dev", "--only-dev"),
    "--no-default-groups",
)
_PACKAGES_OF_PROGRAMS = {"tsc": "typescript", "biome": "@biomejs/biome", "run-s": "npm-run-all"}
_NODE_LOCK_FILES = ("package-lock.json", "pnpm-lock.yaml", "yarn.lock")


@dataclass(frozen=True)
class Launch:
    """A command that a launcher such as `uv run` starts, with what the launcher would install first."""

    words: Words
    installs: Sequence[Words] = ()
    folder: str = "."


def adapt_install(words: Words, tree: SourceTree) -> list[Words]:
    """Return the commands that do an install's work in the sandbox. There are none if it is not needed."""
    if UNKNOWN_TEXT in words:
        return [words]
    if "pip" in words[:4] or words[0] == "pip3":
        return _adapt_pip(words, tree)
    match words:
        case ["uv", "sync", *options]:
            return [_uv_sync(options, tree)]
        case ["pipx", "install", *rest] | ["uv", "tool", "install", *rest]:
            _, packages = split_options(rest, UV_VALUE_OPTIONS)
            needed = packages and not _UNNEEDED_PACKAGE.fullmatch(unquote(packages[0]))
            return [["uv", "tool", "install", packages[0]]] if needed else []
        case ["pnpm", "ci", *_]:  # only the newest pnpm has it
            return [["pnpm", "install", "--frozen-lockfile"]]
        case ["python" | "python3", "setup.py", *_]:
            return [["python", "-m", "pip", "install", "-e", "."]]
        case ["pipx", *_]:
            return []
        case ["poetry", "install" | "sync", *options]:
            return [["poetry", "install", *without_options(options, ["--sync"])]]
        case ["npm" | "pnpm" | "yarn" | "bun" | "gem", _, *rest] if _installs_globally(words[0], rest):
            named = [word for word in rest if not word.startswith("-") and not re.match(r"\W*\d", word)]
            packages = [word for word in named if not _UNNEEDED_PACKAGE.fullmatch(unquote(word))]
            return [words if words[0] == "gem" else _install_node_tool(*packages)] if packages else []
    return [words]


def _installs_globally(manager: str, arguments: Words) -> bool:
    return manager == "gem" or "-g" in arguments or "--global" in arguments


def _install_node_tool(*packages: str) -> Words:
    return ["npm", "install", "--global", "--prefix", DEPENDENCIES, *packages]


def is_project_install(words: Sequence[str]) -> bool:
    """Return whether a command installs just what the project declares, as every setup does."""
    line = " ".join(word for word in words if not word.startswith("-") or word.startswith("--group="))
    return bool(
        re.fullmatch(
            r"(?:npm|pnpm|yarn|bun) (?:ci|clean-install|install|i)|yarn|bundle(?: install)?|go mod download"
            r"|cargo fetch|dotnet restore|(?:python3? |uv )?pip3? install \.",
            line,
        )
    )


def names_built_package(words: Sequence[str]) -> bool:
    return any(_BUILT_PACKAGE.match(unquote(word)) for word in words)


def _adapt_pip(words: Words, tree: SourceTree) -> list[Words]:
    words = without_options(words, _PIP_FLAGS, (*UV_INTERPRETER_OPTIONS, "--cache-dir"))
    at = next((index for index, word in enumerate(words) if word in ("install", "sync")), None)
    if at is None:
        return [words]
    program, arguments = [*words[:at], "install"], words[at + 1 :]
    if words[at] == "sync":  # which would remove all else
        arguments = [part for word in arguments if word[0] != "-" for part in ("-r", word)]
    sources = [value for name, value in _all_options(arguments) if name in ("-f", "--find-links")]
    if "--no-index" in arguments and not any(_is_committed(each, tree) for each in sources):
        return [[*program, "-e", "."]]  # in place of what another job has built
    kept, has_package = list[str](), False
    for before, word in zip(["", *arguments], arguments, strict=False):
        value = unquote(word)
        if before in _PIP_VALUE_OPTIONS or word.startswith("-"):
            has_package |= bool(re.match(r"-[re]|--(?:requirement|editable|group)", word))
            kept.append(word)
        elif (_BUILT_PACKAGE.match(value) and not _is_committed(value, tree)) or re.fullmatch(
            r"\.(?:\[.*\])?", value
        ):
            extras = re.search(r"\[[\w, -]+\]$", value)
            kept += ["-e", shlex.quote(f".{extras[0] if extras else ''}")]
            has_package = True
        elif not _UNNEEDED_PACKAGE.fullmatch(value):
            kept.append(word)
            has_package = True
    return [[*program, *kept]] if has_package else []


def _all_options(words: Words) -> list[tuple[str, str]]:
    """Return each word with the value that it would have as an option."""
    parts = [part for word in words for part in unquote(word).split("=", 1)]
    return list(pairwise(parts))


def _is_committed(name: str, tree: SourceTree) -> bool:
    path = resolve_path(".", name)
    return bool(path and tree.has(path))


def _uv_sync(options: Words, tree: SourceTree) -> Words:
    """Return a sync that removes nothing. `--locked` would reject a lock file because of a package mirror."""
    kept = without_options(options, _UV_FLAGS, UV_INTERPRETER_OPTIONS)
    resolves = any(word.startswith(("--resolution", "--upgrade", "-U")) for word in kept)
    return ["uv", "sync", *kept, "--inexact", *(["--frozen"] if tree.has("uv.lock") and not resolves else [])]


def read_launcher(words: Words, tree: SourceTree, root: SourceTree) -> Launch | None:
    """Return what a launcher runs and installs, or None if the command starts with no launcher."""
    match words:
        case ["python", "-m", "uv" | "pipx" | "poetry" | "hatch" | "pdm", *_]:
            return Launch(words[2:])
        case ["uv", "run", *rest]:
            return _uv_run(rest, tree)
        case ["uvx", *rest] | ["uv", "tool", "run", *rest] | ["pipx", "run", *rest]:
            return _tool_run(rest)
        case ["poetry" | "pipenv", "run", *rest]:
            return Launch(split_options(rest, ())[1])
        case ["npx" | "bunx" | "pnpx", *rest] | ["pnpm" | "yarn", "dlx", *rest] | ["npm", "exec", *rest]:
            return _npx(rest, tree, root)
        case ["xvfb-run" | "time" | "nice" | "exec" | "command", *rest] if rest[:1] != ["-v"]:
            return Launch(split_options(rest, ("-s", "-n"))[1])
        case ["timeout", *rest]:
            return Launch(split_options(rest, ("-s", "-k"))[1][1:])
    return None


def _uv_run(arguments: Words, tree: SourceTree) -> Launch:
    options, words = split_options(arguments, UV_VALUE_OPTIONS)
    given = dict(options)
    folder = given.get("--directory", ".")
    installs = []
    if not given.keys() & {"--no-sync", "--no-project"} and (folder != "." or tree.has("pyproject.toml")):
        selecting = (*UV_SELECTION_OPTIONS, *_UV_SELECTING_FLAGS, "--project")
        chosen = [word for option in options if option[0] in selecting for word in option if word]
        installs.append(["uv", "sync", *map(shlex.quote, chosen)])
    if extras := _extra_packages(options):
        installs.append(["uv", "pip", "install", *map(shlex.quote, extras)])
    if given.keys() & {"-m", "--module"}:
        words = ["python", "-m", *words]
    elif words and words[0].endswith(".py"):
        words = ["python", *words]
    return Launch(words, installs, folder)


def _extra_packages(options: Sequence[tuple[str, str]]) -> Words:
    prefixes = {"--with": [], "-w": [], "--with-requirements": ["-r"], "--with-editable": ["-e"]}
    return [word for name, value in options if name in prefixes for word in (*prefixes[name], value)]


def _tool_run(arguments: Words) -> Launch:
    options, words = split_options(arguments, UV_VALUE_OPTIONS)
    if not words:
        return Launch([])
    given, named = dict(options), unquote(words[0])
    package = (
        (given.get("--from") or given.get("--spec") or named).removesuffix("@latest").replace("@", "==", 1)
    )
    program, extras = re.split(r"[@=<>~\[]", named)[0], _extra_packages(options)
    if extras or program == "pytest":  # it must see the project, or other packages
        install = ["uv", "pip", "install", *map(shlex.quote, [package, *extras])]
    else:
        install = ["pipx", "install", shlex.quote(package)]
    return Launch([shlex.quote(program), *words[1:]], [install])


def _npx(arguments: Words, tree: SourceTree, root: SourceTree) -> Launch | None:
    """Return the call of a program that npx would download, or None if the project installs it."""
    options, words = split_options(arguments, ("-p", "--package"))
    named = re.fullmatch(r"((?:@[\w.-]+/)?([\w.-]+))(@.+)?", unquote(words[0])) if words else None
    if not named:
        return None
    packages = [value for name, value in options if name in ("-p", "--package")]
    package = _PACKAGES_OF_PROGRAMS.get(named[1], named[1])
    listed = re.compile(rf"""(?m)(?:^\s*|["/])(?:{re.escape(package)}|{re.escape(named[1])})(?:":|@)""")
    texts = (each.text(name) for each in (tree, root) for name in _NODE_LOCK_FILES)
    declared = (
        get_table(each.json("package.json"), kind)
        for each in (tree, root)
        for kind in ("dependencies", "devDependencies")
    )
    if (
        not packages
        and not named[3]
        and (any(package in each for each in declared) or any(map(listed.search, texts)))
    ):
        return None
    install = ["npm", "install", "--global", *map(shlex.quote, packages or [package + (named[3] or "")])]
    return Launch([named[2].removesuffix("-cli"), *words[1:]], [install])
