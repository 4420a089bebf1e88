"""Works out the commands that install a Python project's dependencies with pip, uv or Poetry."""

import configparser
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch

from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
)
from pullwright.sandbox.tree import SourceTree, get_strings, get_table

VENV = f"{DEPENDENCIES}/venv"
MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
PIP_INSTALL = "python -m pip install"
_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "development")
_REQUIREMENTS_FILES = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements/{}.txt",
)
_NOT_PLAIN_MODULES = re.compile(
    r"install_requires|ext.modules|entry.points|package.dir|tool\.poetry|meson|maturin|scikit|\bpbr\b"
)


def has_manifest(tree: SourceTree) -> bool:
    return any(name in MANIFESTS or fnmatch(name, "*requirements*.txt") for name in tree.names())


def manifest_text(tree: SourceTree) -> str:
    return "\n".join(map(tree.text, MANIFESTS))


def detect_manager(tree: SourceTree) -> str:
    """Return "uv", "poetry" or "pip". A lock file decides before settings do."""
    if not tree.has("pyproject.toml"):
        return "pip"
    tools = get_table(tree.toml("pyproject.toml"), "tool")
    locked = [name for name in ("uv", "poetry") if tree.has(f"{name}.lock")]
    named = [name for name in ("uv", "poetry") if name in tools]
    return [*locked, *named, "pip"][0]


def install_commands(
    tree: SourceTree, manager: str, linters: list[str], *, uses_pytest: bool
) -> tuple[str | None, str | None]:
    """Return the setup command, and the one that also updates the lock file, if anything needs installing."""
    if manager == "pip":
        arguments = _pip_arguments(tree, uses_pytest=uses_pytest)
        # Beside a file with hashes, pip wants one for every requirement.
        hashed = [path for path in requirement_files(tree) if _has_hashes(tree, path)]
        if not arguments and not hashed:
            return None, None  # a linter alone is no reason to need an index
        calls = [*(["-r", path] for path in hashed), [*arguments, *linters]]
        setup = " && ".join(f"{PIP_INSTALL} {shlex.join(call)}" for call in calls if call)
        return setup, setup

    setup, relock = _uv_commands(tree) if manager == "uv" else _poetry_commands(tree)
    # pip adds the tools that the manager will not install. One that is locked keeps its version.
    tools = ["pytest", *linters] if uses_pytest else linters
    lock = tree.text(f"{manager}.lock")
    unlocked = [tool for tool in tools if not re.search(rf'(?m)^name = "{tool}"', lock)]
    rest = f" && {PIP_INSTALL} {shlex.join(unlocked)}" if unlocked else ""
    return setup + rest, relock + rest


def requirement_files(tree: SourceTree) -> list[str]:
    """Return the requirements files that tests need, leaving out those that list nothing."""
    by_group = {}
    for name in (*_TEST_NAMES, *_DEVELOPMENT_NAMES):
        if existing := tree.existing(*(pattern.format(name) for pattern in _REQUIREMENTS_FILES)):
            by_group[name] = existing[-1]
    paths = ["requirements.txt", "tests/requirements.txt"] + [
        by_group[name] for name in _test_groups(by_group)
    ]
    return [path for path in paths if re.search(r"^[ \t]*[^#\s]", tree.text(path), re.MULTILINE)]


def _has_hashes(tree: SourceTree, path: str) -> bool:
    return bool(re.search(r"(?<!\S)--(?:hash[= ]|require-hashes)", tree.text(path)))


def _pip_arguments(tree: SourceTree, *, uses_pytest: bool) -> list[str]:
    pyproject = tree.toml("pyproject.toml")
    arguments = _requirement_arguments(tree, pyproject)
    chosen = _test_groups(_extra_names(tree, pyproject))
    if not tree.has("setup.py") and "build-system" not in pyproject:
        arguments += _application_dependencies(pyproject, chosen)
    elif requirement_files(tree) or arguments or chosen or uses_pytest or _needs_install(tree, pyproject):
        arguments = ["-e", f".[{','.join(chosen)}]" if chosen else ".", *arguments]
    return [*arguments, "pytest"] if uses_pytest and "pytest" not in arguments else arguments


def _needs_install(tree: SourceTree, pyproject: dict[str, object]) -> bool:
    # A package of plain modules runs from its tree, and so needs no index for a build back end.
    declared = map(get_table(pyproject, "project").get, ("dependencies", "dynamic", "scripts"))
    return any(declared) or bool(_NOT_PLAIN_MODULES.search(manifest_text(tree)))


def _application_dependencies(pyproject: dict[str, object], chosen: list[str]) -> list[str]:
    """Return the dependencies of a project that has no package of its own to install."""
    optional = get_table(pyproject, "project", "optional-dependencies")
    lists = [get_table(pyproject, "project").get("dependencies"), *map(optional.get, chosen)]
    return [each for listed in lists for each in get_strings(listed)]


def _requirement_arguments(tree: SourceTree, pyproject: dict[str, object]) -> list[str]:
    paths = [path for path in requirement_files(tree) if not _has_hashes(tree, path)]
    arguments = [word for path in paths for word in ("-r", path)]
    groups = get_table(pyproject, "dependency-groups")
    # Spelled out, because the pip that comes with Python 3.11 and 3.12 has no --group.
    names = _test_groups(groups)
    for name in names:  # grows as groups include others
        members = groups.get(name)
        for member in members if isinstance(members, list) else []:
            included = get_table(member).get("include-group")
            if isinstance(member, str):
                arguments.append(member)
            elif isinstance(included, str) and included not in names:
                names.append(included)
    return arguments


def _test_groups(names: Iterable[str]) -> list[str]:
    """Return the extras or groups for tests. Development sets bring far more, so they come second."""
    names = list(names)
    for_tests = [name for name in _TEST_NAMES if name in names]
    return for_tests or [name for name in _DEVELOPMENT_NAMES if name in names]


def _extra_names(tree: SourceTree, pyproject: dict[str, object]) -> list[str]:
    names = list(get_table(pyproject, "project", "optional-dependencies"))
    settings = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        settings.read_string(tree.text("setup.cfg"))
        names += settings.options("options.extras_require")
    _, _, declared = tree.text("setup.py").partition("extras_require")
    return names + re.findall(r"""["'](\w+)["']\s*:""", declared)


def _uv_commands(tree: SourceTree) -> tuple[str, str]:
    pyproject = tree.toml("pyproject.toml")
    options = ["--all-packages"] if "workspace" in get_table(pyproject, "tool", "uv") else []
    options += [f"--extra={name}" for name in _test_groups(_extra_names(tree, pyproject))]
    groups = get_table(pyproject, "dependency-groups")
    chosen = _test_groups(groups)
    if "lint" in groups:
        chosen.append("lint")
    options += [f"--group={name}" for name in chosen if name != "dev"]
    sync = shlex.join(["uv", "sync", "--inexact", *options])
    return (f"{sync} --frozen" if tree.has("uv.lock") else sync), sync


def _poetry_commands(tree: SourceTree) -> tuple[str, str]:
    pyproject = tree.toml("pyproject.toml")
    poetry = get_table(pyproject, "tool", "poetry")
    extras = _test_groups([*_extra_names(tree, pyproject), *get_table(poetry, "extras")])
    optional = [
        name for name in get_table(poetry, "group") if get_table(poetry, "group", name).get("optional")
    ]
    options = [f"--extras={name}" for name in extras] + [f"--with={name}" for name in _test_groups(optional)]
    # Poetry fails on an application that has no package of the project's name.
    project_name = str((get_table(pyproject, "project") | poetry).get("name"))
    module = re.sub(r"[^a-z0-9]+", "_", project_name.lower())[:200]
    has_package = tree.existing(module, f"{module}.py", f"src/{module}", f"src/{module}.py")
    if not has_package and "packages" not in poetry:
        options.append("--no-root")
    install = shlex.join(["poetry", "install", *options])
    return install, f"poetry lock && {install}"
