"""Detects a Python project's version, linter and test command."""

import re
import shlex
from fnmatch import fnmatch
from pathlib import PurePosixPath

from pullwright.sandbox.languages.base import (
    INSTALLED_PROGRAMS,
    Commands,
    Toolchain,
    VersionRequirement,
    first_requirement,
    pinned_versions,
)
from pullwright.sandbox.languages.python.environment import (
    LAUNCHERS,
    create_venv_step,
    steps_after_setup,
    steps_before_setup,
    with_called_files,
)
from pullwright.sandbox.languages.python.install import (
    MANIFESTS,
    PIP_INSTALL,
    VENV,
    detect_manager,
    has_manifest,
    install_commands,
    manifest_text,
    requirement_files,
)
from pullwright.sandbox.tree import SourceTree, first_match, get_table

PYTEST = "python -m pytest"
_UNITTEST_DISCOVER = "python -m unittest discover"
_HAS_TESTS = re.compile(r"def test|TestCase|load_tests|^(import|from) pytest", re.MULTILINE)
# unittest would silently skip these.
_NEEDS_PYTEST = re.compile(r"^(import pytest|from pytest|(async )?def test_|class Test\w*:)", re.MULTILINE)
_COMPILES = re.compile(r"ext.modules|cythonize|cffi_modules|mypycify|meson|maturin|scikit.build|tools.rust")
_VARIABLES = {
    "VIRTUAL_ENV": VENV,
    # Cached bytecode would hide an edit of the same size that is made within the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "UV_PROJECT_ENVIRONMENT": VENV,
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_LINK_MODE": "copy",
    "UV_NO_SYNC": "1",
    "POETRY_NO_INTERACTION": "1",
    "POETRY_KEYRING_ENABLED": "false",
}


def is_main_language(tree: SourceTree) -> bool:
    """Return whether this is a Python project, and not one with a few Python scripts."""
    if has_manifest(tree):
        return True
    has_own_tests = any(
        len(path.parts) == 1 or path.parts[0] in ("tests", "test") for path in find_tests(tree)
    )
    return has_own_tests and not tree.has("package.json")


def detect_toolchain(tree: SourceTree, configured: str = "") -> Toolchain:
    test = PYTEST if _mentions_pytest(tree) else _default_test_command(tree)
    uses_pytest = runs_pytest(test)
    linters, lint = _tools(tree), _linter(tree)[1]
    manager = detect_manager(tree)
    setup, relock = install_commands(tree, manager, linters, uses_pytest=uses_pytest)
    commands = with_called_files(tree, f"{setup or ''}\n{configured}")
    return Toolchain(
        "python",
        manager,
        Commands(setup=setup, lint=lint if setup else None, test=test),
        required_version(tree),
        relock=relock,
        test_advice=describe_test_placement(tree, uses_pytest=uses_pytest),
        files=tree.find(*MANIFESTS, "*requirements*.txt", "requirements/*.txt", "/uv.lock", "/poetry.lock"),
        variables=_VARIABLES,
        path=[LAUNCHERS, f"{VENV}/bin", INSTALLED_PROGRAMS],
        outputs=[
            "__pycache__/",
            ".pytest_cache/",
            ".ruff_cache/",
            ".mypy_cache/",
            "*.egg-info/",
            ".coverage",
            ".coverage.*",
            ".nox/",
        ],
        builds_own_code=bool(_COMPILES.search(manifest_text(tree))),
        offline_steps=[create_venv_step(tree)],
        before_setup=steps_before_setup(tree, commands),
        after_setup=steps_after_setup(tree, commands),
    )


def tool_setup(tree: SourceTree) -> str | None:
    """Return the command that installs the project's linter and formatter, unless they are installed."""
    lock = tree.text("uv.lock") or tree.text("poetry.lock")
    requirements = []
    for tool in _tools(tree):
        locked = first_match(rf'^name = "{tool}"\nversion = "([\w.]+)"', lock)
        requirements.append(f"{tool}=={locked}" if locked else tool)
    return " ".join([PIP_INSTALL, *requirements]) if requirements else None


def find_tests(tree: SourceTree) -> list[PurePosixPath]:
    """Return the files that are named like tests, and hold any."""
    named = map(PurePosixPath, tree.find("*.py"))
    return [
        path
        for path in named
        if _is_named(path, "test*.py", "*_test.py") and _HAS_TESTS.search(tree.text(str(path)))
    ]


def runs_pytest(command: str | None) -> bool:
    """Return whether a detected test command is pytest's."""
    return command is not None and command.startswith(PYTEST)


def describe_test_placement(tree: SourceTree, *, uses_pytest: bool) -> str:
    """Return a sentence that tells a model where a new test must go to be run."""
    tests, folder = find_tests(tree), PurePosixPath(tree.folder)
    beside = f"beside {folder / tests[0]}" if tests else f"in {folder / 'tests'}/"
    kind = "test_* functions for pytest" if uses_pytest else "unittest.TestCase classes (there is no pytest)"
    return f"Put new tests in a file named test_*.py {beside}, as {kind}."


def _mentions_pytest(tree: SourceTree) -> bool:
    if tree.existing("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py", "test/conftest.py"):
        return True
    listings = [*MANIFESTS, "tox.ini", *requirement_files(tree)]
    return any("pytest" in tree.text(name) for name in listings)


def _default_test_command(tree: SourceTree) -> str | None:
    """Return a command that reaches all tests. unittest needs no install, so it is the first choice."""
    tests = find_tests(tree)
    # Django's tests need its settings and a database, which only its own runner sets up.
    is_django = "django" in tree.text("manage.py")
    if is_django and all(_unittest_can_run(tree, path) for path in tests):
        return "python manage.py test"
    if not tests:
        return None
    starts = {_discovery_start(tree, path) for path in tests}
    if len(starts) == 1 and all(_unittest_can_run(tree, path) for path in tests):
        start = starts.pop()
        return _UNITTEST_DISCOVER if start == "." else f"{_UNITTEST_DISCOVER} -s {shlex.quote(start)}"
    if all(_is_named(path, "test_*.py", "*_test.py") for path in tests):
        return PYTEST
    return f"{PYTEST} -o 'python_files=test*.py *_test.py'"


def _discovery_start(tree: SourceTree, test: PurePosixPath) -> str:
    """Return where unittest's discovery must start to find this file, since it enters only packages."""
    plain = (folder for folder in test.parents if not tree.has(str(folder / "__init__.py")))
    return str(next(plain, "."))


def _unittest_can_run(tree: SourceTree, test: PurePosixPath) -> bool:
    return _is_named(test, "test*.py") and not _NEEDS_PYTEST.search(tree.text(str(test)))


def _is_named(path: PurePosixPath, *patterns: str) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


def _tools(tree: SourceTree) -> list[str]:
    """Return the packages of the linter, and of the formatter that the agent uses."""
    uses_black = "black" in get_table(tree.toml("pyproject.toml"), "tool")
    return [*_linter(tree)[0], *(["black"] if uses_black else [])]


def _linter(tree: SourceTree) -> tuple[list[str], str | None]:
    """Return the packages to install and the command, for a linter that the project has settings for."""
    if tree.existing("ruff.toml", ".ruff.toml") or "ruff" in get_table(tree.toml("pyproject.toml"), "tool"):
        return ["ruff"], "python -m ruff check ."
    if any("[flake8]" in tree.text(name) for name in (".flake8", "setup.cfg", "tox.ini")):
        return ["flake8"], "python -m flake8"
    return [], None


def required_version(tree: SourceTree) -> VersionRequirement | None:
    pyproject = tree.toml("pyproject.toml")
    return first_requirement(
        *pinned_versions(tree, ".python-version", "python"),
        ("pyproject.toml", get_table(pyproject, "project").get("requires-python")),
        ("pyproject.toml", get_table(pyproject, "tool", "poetry", "dependencies").get("python")),
        ("setup.cfg", first_match(r"^[ \t]*python_requires[ \t]*=[ \t]*(.+)", tree.text("setup.cfg"))),
        ("setup.py", first_match(r"""python_requires\s*=\s*["']([^"']+)""", tree.text("setup.py"))),
        ("runtime.txt", first_match(r"^python-(\S+)", tree.text("runtime.txt"))),
    )
