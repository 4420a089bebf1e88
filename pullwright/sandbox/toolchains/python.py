"""Python, with pip, in a virtual environment outside the tree."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatch
from importlib.resources import files
from pathlib import PurePosixPath

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.toolchains.project import Commands, Project, table
from pullwright.sandbox.toolchains.python_tests import PYTEST, command_for

VENV = "/pullwright/venv"

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_TEST_FOLDERS = ("tests", "test")
_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "development")
_REQUIREMENTS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements/{}.txt",
)
_VERSION_FROM_GIT = re.compile(
    r"setuptools[-_]scm|hatch-vcs|dynamic-versioning|versioningit|pdm-backend|\bpbr\b"
)
_NOT_PLAIN = re.compile(
    r"install_requires|ext.modules|entry.points|package.dir|tool\.poetry|meson|maturin|scikit|\bpbr\b"
)


def detect(project: Project, tests: list[PurePosixPath]) -> Commands | None:
    if not tests and not _is_python(project):
        return None
    pyproject = _pyproject(project)
    test = PYTEST if _names_pytest(project) else command_for(project, tests)
    pytest = bool(test and test.startswith(PYTEST))
    wanted = _requirements(project, pyproject)
    extras = _for_tests(_extras(project, pyproject))
    if not project.has("setup.py") and "build-system" not in pyproject:
        wanted += _dependencies(pyproject, extras)
    elif wanted or extras or pytest or _needs_install(project, pyproject):
        wanted = ["-e", f".[{','.join(extras)}]" if extras else ".", *wanted]
    if pytest and "pytest" not in wanted:
        wanted.append("pytest")
    return Commands(
        setup=shlex.join(["python", "-m", "pip", "install", *wanted]) if wanted else None,
        test=test,
    )


def leads(project: Project, tests: list[PurePosixPath]) -> bool:
    """Whether this is a Python project, and not one with a few Python scripts."""
    tested_at_top = any(len(path.parts) == 1 or path.parts[0] in _TEST_FOLDERS for path in tests)
    return _is_python(project) or (tested_at_top and not project.has("package.json"))


def make_venv(project: Project) -> str:
    """Without pip this takes no time, and a project with nothing to install needs none."""
    command = f"python3 -m venv --without-pip {VENV}"
    if project.has_folder("src"):
        command += f" && cd {VENV}/lib/python*/site-packages && echo {WORKSPACE}/src >workspace.pth"
    return command


def preparation(project: Project, setup: str) -> list[str]:
    """What a set-up command, detected or configured, takes for granted."""
    steps = []
    if _is_python(project) or re.search(r"\bpip3?\b", setup):
        steps.append("python -m ensurepip --default-pip >/dev/null")
    if _VERSION_FROM_GIT.search(_manifests(project)) and not project.has("PKG-INFO"):
        git = "git -c user.name=sandbox -c user.email=sandbox@localhost"
        steps.append(f"git init -q -b main && git add -A && {git} commit -q -m Base")
    return steps


def completion() -> str:
    """What runs after a set-up command."""
    script = files("pullwright.sandbox.inside").joinpath("editable.py").read_text(encoding="utf-8")
    return shlex.join([f"{VENV}/bin/python", "-I", "-c", script, WORKSPACE])


def _is_python(project: Project) -> bool:
    return any(name in _MANIFESTS or fnmatch(name, "*requirements*.txt") for name in project.names())


def _manifests(project: Project) -> str:
    return "\n".join(map(project.text, _MANIFESTS))


def _pyproject(project: Project) -> dict[str, object]:
    try:
        return tomllib.loads(project.text("pyproject.toml"))
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def _names_pytest(project: Project) -> bool:
    if any(map(project.has, ("pytest.ini", "conftest.py", "tests/conftest.py", "test/conftest.py"))):
        return True
    listings = [*_MANIFESTS, "tox.ini", *_requirement_files(project)]
    return any("pytest" in project.text(name) for name in listings)


def _needs_install(project: Project, pyproject: dict[str, object]) -> bool:
    """A package of plain modules runs from its tree, and so needs no index for a build back end."""
    declared = map(table(pyproject, "project").get, ("dependencies", "dynamic", "scripts"))
    return any(declared) or bool(_NOT_PLAIN.search(_manifests(project)))


def _dependencies(pyproject: dict[str, object], extras: list[str]) -> list[str]:
    """Those of an application, which has no package of its own to install."""
    optional = table(pyproject, "project", "optional-dependencies")
    lists = [table(pyproject, "project").get("dependencies"), *map(optional.get, extras)]
    return [str(each) for listed in lists if isinstance(listed, list) for each in listed]


def _for_tests(names: Iterable[str]) -> list[str]:
    """Development sets bring far more than tests need, so they are the second choice."""
    names = list(names)
    return [name for name in _TEST_NAMES if name in names] or [
        name for name in _DEVELOPMENT_NAMES if name in names
    ]


def _extras(project: Project, pyproject: dict[str, object]) -> list[str]:
    names = list(table(pyproject, "project", "optional-dependencies"))
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(project.text("setup.cfg"))
        names += settings.options("options.extras_require")
    except configparser.Error:
        pass
    _, _, declared = project.text("setup.py").partition("extras_require")
    return names + re.findall(r"""["'](\w+)["']\s*:""", declared)


def _requirement_files(project: Project) -> list[str]:
    found = {
        name: path
        for name in (*_TEST_NAMES, *_DEVELOPMENT_NAMES)
        for pattern in _REQUIREMENTS
        if project.has(path := pattern.format(name))
    }
    paths = ["requirements.txt", "tests/requirements.txt", *(found[name] for name in _for_tests(found))]
    return [path for path in paths if re.search(r"^[ \t]*[^#\s]", project.text(path), re.MULTILINE)]


def _requirements(project: Project, pyproject: dict[str, object]) -> list[str]:
    arguments = [word for path in _requirement_files(project) for word in ("-r", path)]
    groups = table(pyproject, "dependency-groups")
    # Spelled out, because the pip that comes with Python 3.11 and 3.12 has no --group.
    names = _for_tests(groups)
    for name in names:
        members = groups.get(name)
        for member in members if isinstance(members, list) else []:
            included = table(member).get("include-group")
            if isinstance(member, str):
                arguments.append(member)
            elif isinstance(included, str) and included not in names:
                names.append(included)
    return arguments
