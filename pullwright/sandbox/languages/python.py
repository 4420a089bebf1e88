"""Python, installed with pip, uv or Poetry into a venv outside the tree, tested with pytest or unittest."""

import configparser
import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import PurePosixPath

from pullwright.sandbox.base import WORKSPACE, read_inside_script
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    INSTALLED_PROGRAMS,
    Commands,
    InstallLocation,
    LanguageSupport,
    Releases,
    Toolchain,
    VersionRequirement,
    first_requirement,
    pinned_versions,
)
from pullwright.sandbox.languages.runner import (
    PYTHON_PLUGINS,
    REPORTS,
    Invocation,
    JUnitCase,
    LoadErrorPattern,
    ReportedTest,
    Selection,
    TestRunner,
    is_path,
    junit_cases,
    junit_result,
    parse_case_list,
    section_extractor,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree, first_match, get_strings, get_table

# Detection

PYTEST = "python -m pytest"
_VENV = f"{DEPENDENCIES}/venv"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_UNITTEST_DISCOVER = "python -m unittest discover"
_HAS_TESTS = re.compile(r"def test|TestCase|load_tests|^(import|from) pytest", re.MULTILINE)
# unittest would silently skip these.
_NEEDS_PYTEST = re.compile(r"^(import pytest|from pytest|(async )?def test_|class Test\w*:)", re.MULTILINE)
_COMPILES = re.compile(r"ext.modules|cythonize|cffi_modules|mypycify|meson|maturin|scikit.build|tools.rust")
_VARIABLES = {
    "VIRTUAL_ENV": _VENV,
    # Cached bytecode would hide an edit of the same size that is made within the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "UV_PROJECT_ENVIRONMENT": _VENV,
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_LINK_MODE": "copy",
    "UV_NO_SYNC": "1",
    "POETRY_NO_INTERACTION": "1",
    "POETRY_KEYRING_ENABLED": "false",
}


def is_main_language(tree: SourceTree) -> bool:
    """Return whether this is a Python project, and not one with a few Python scripts."""
    if _has_manifest(tree):
        return True
    has_own_tests = any(
        len(path.parts) == 1 or path.parts[0] in ("tests", "test") for path in find_tests(tree)
    )
    return has_own_tests and not tree.has("package.json")


def detect_toolchain(tree: SourceTree, configured: str = "") -> Toolchain:
    test = PYTEST if _mentions_pytest(tree) else _default_test_command(tree)
    uses_pytest = runs_pytest(test)
    linters, lint = _linter(tree)
    if "black" in get_table(tree.toml("pyproject.toml"), "tool"):
        linters.append("black")  # the agent formats with it
    manager = _detect_manager(tree)
    setup, relock = _install_commands(tree, manager, linters, uses_pytest=uses_pytest)
    editable_script = read_inside_script("editable.py")
    return Toolchain(
        "python",
        manager,
        Commands(setup=setup, lint=lint if setup else None, test=test),
        _required_version(tree),
        relock=relock,
        test_advice=describe_test_placement(tree, uses_pytest=uses_pytest),
        files=tree.find(*_MANIFESTS, "*requirements*.txt", "requirements/*.txt", "/uv.lock", "/poetry.lock"),
        variables=_VARIABLES,
        path=[f"{_VENV}/bin", INSTALLED_PROGRAMS],
        outputs=[
            "__pycache__/",
            ".pytest_cache/",
            ".ruff_cache/",
            ".mypy_cache/",
            "*.egg-info/",
            ".coverage",
        ],
        builds_own_code=bool(_COMPILES.search(_manifest_text(tree))),
        offline_steps=[_create_venv_step(tree)],
        before_setup=_steps_before_setup(tree, f"{setup or ''} {configured}"),
        # This makes editable whatever setup copied out of the tree. The script's whole text, comments too,
        # becomes part of the dependency cache's key.
        after_setup=[shlex.join([f"{_VENV}/bin/python", "-I", "-c", editable_script, WORKSPACE])],
    )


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
    listings = [*_MANIFESTS, "tox.ini", *_requirement_files(tree)]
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


def _linter(tree: SourceTree) -> tuple[list[str], str | None]:
    """Return the packages to install and the command, for a linter that the project has settings for."""
    if tree.existing("ruff.toml", ".ruff.toml") or "ruff" in get_table(tree.toml("pyproject.toml"), "tool"):
        return ["ruff"], "python -m ruff check ."
    if any("[flake8]" in tree.text(name) for name in (".flake8", "setup.cfg", "tox.ini")):
        return ["flake8"], "python -m flake8"
    return [], None


def _required_version(tree: SourceTree) -> VersionRequirement | None:
    pyproject = tree.toml("pyproject.toml")
    return first_requirement(
        *pinned_versions(tree, ".python-version", "python"),
        ("pyproject.toml", get_table(pyproject, "project").get("requires-python")),
        ("pyproject.toml", get_table(pyproject, "tool", "poetry", "dependencies").get("python")),
        ("setup.cfg", first_match(r"^[ \t]*python_requires[ \t]*=[ \t]*(.+)", tree.text("setup.cfg"))),
        ("setup.py", first_match(r"""python_requires\s*=\s*["']([^"']+)""", tree.text("setup.py"))),
        ("runtime.txt", first_match(r"^python-(\S+)", tree.text("runtime.txt"))),
    )


# Installing dependencies

_PIP_INSTALL = "python -m pip install"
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
_VERSION_FROM_GIT = re.compile(
    r"setuptools[-_]scm|hatch-vcs|dynamic-versioning|versioningit|pdm-backend|\bpbr\b"
)


def _has_manifest(tree: SourceTree) -> bool:
    return any(name in _MANIFESTS or fnmatch(name, "*requirements*.txt") for name in tree.names())


def _manifest_text(tree: SourceTree) -> str:
    return "\n".join(map(tree.text, _MANIFESTS))


def _detect_manager(tree: SourceTree) -> str:
    """Return "uv", "poetry" or "pip". A lock file decides before settings do."""
    if not tree.has("pyproject.toml"):
        return "pip"
    tools = get_table(tree.toml("pyproject.toml"), "tool")
    locked = [name for name in ("uv", "poetry") if tree.has(f"{name}.lock")]
    named = [name for name in ("uv", "poetry") if name in tools]
    return [*locked, *named, "pip"][0]


def _install_commands(
    tree: SourceTree, manager: str, linters: list[str], *, uses_pytest: bool
) -> tuple[str | None, str | None]:
    """Return the setup command, and the one that also updates the lock file, if anything needs installing."""
    if manager == "pip":
        arguments = _pip_arguments(tree, uses_pytest=uses_pytest)
        if not arguments:
            return None, None  # a linter alone is no reason to need an index
        setup = f"{_PIP_INSTALL} {shlex.join([*arguments, *linters])}"
        return setup, setup

    setup, relock = _uv_commands(tree) if manager == "uv" else _poetry_commands(tree)
    # pip adds the tools that the manager will not install. One that is locked keeps its version.
    tools = ["pytest", *linters] if uses_pytest else linters
    lock = tree.text(f"{manager}.lock")
    unlocked = [tool for tool in tools if not re.search(rf'(?m)^name = "{tool}"', lock)]
    rest = f" && {_PIP_INSTALL} {shlex.join(unlocked)}" if unlocked else ""
    return setup + rest, relock + rest


def _create_venv_step(tree: SourceTree) -> str:
    """Create the venv without pip, which takes no time. A project with nothing to install needs none."""
    command = f"python3 -m venv --without-pip {_VENV}"
    if tree.has_folder("src"):
        source = shlex.quote(tree.sandbox_path("src"))
        command += f" && cd {_VENV}/lib/python*/site-packages && echo {source} >workspace.pth"
    return f"({command})"


def _steps_before_setup(tree: SourceTree, commands: str) -> list[str]:
    """Return the shell steps that provide what a setup command, detected or configured, takes for granted."""
    steps = []
    managers = [name for name in ("uv", "poetry") if re.search(rf"(?<![\w./-]){name} ", commands)]
    if managers or _has_manifest(tree) or re.search(r"\bpip3?\b", commands):
        steps.append("python -m ensurepip --default-pip >/dev/null")
    steps += [step for name in managers for step in _install_manager_steps(name)]
    if _VERSION_FROM_GIT.search(_manifest_text(tree)) and not tree.has("PKG-INFO"):
        git = "git -c user.name=sandbox -c user.email=sandbox@localhost"
        steps.append(f"(cd {WORKSPACE} && git init -q -b main && git add -A && {git} commit -q -m Base)")
    return steps


def _requirement_files(tree: SourceTree) -> list[str]:
    """Return the requirements files that tests need, leaving out those that list nothing."""
    by_group = {}
    for name in (*_TEST_NAMES, *_DEVELOPMENT_NAMES):
        if existing := tree.existing(*(pattern.format(name) for pattern in _REQUIREMENTS_FILES)):
            by_group[name] = existing[-1]
    paths = ["requirements.txt", "tests/requirements.txt"] + [
        by_group[name] for name in _test_groups(by_group)
    ]
    return [path for path in paths if re.search(r"^[ \t]*[^#\s]", tree.text(path), re.MULTILINE)]


def _pip_arguments(tree: SourceTree, *, uses_pytest: bool) -> list[str]:
    pyproject = tree.toml("pyproject.toml")
    arguments = _requirement_arguments(tree, pyproject)
    chosen = _test_groups(_extra_names(tree, pyproject))
    if not tree.has("setup.py") and "build-system" not in pyproject:
        arguments += _application_dependencies(pyproject, chosen)
    elif arguments or chosen or uses_pytest or _needs_install(tree, pyproject):
        arguments = ["-e", f".[{','.join(chosen)}]" if chosen else ".", *arguments]
    return [*arguments, "pytest"] if uses_pytest and "pytest" not in arguments else arguments


def _needs_install(tree: SourceTree, pyproject: dict[str, object]) -> bool:
    # A package of plain modules runs from its tree, and so needs no index for a build back end.
    declared = map(get_table(pyproject, "project").get, ("dependencies", "dynamic", "scripts"))
    return any(declared) or bool(_NOT_PLAIN_MODULES.search(_manifest_text(tree)))


def _application_dependencies(pyproject: dict[str, object], chosen: list[str]) -> list[str]:
    """Return the dependencies of a project that has no package of its own to install."""
    optional = get_table(pyproject, "project", "optional-dependencies")
    lists = [get_table(pyproject, "project").get("dependencies"), *map(optional.get, chosen)]
    return [each for listed in lists for each in get_strings(listed)]


def _requirement_arguments(tree: SourceTree, pyproject: dict[str, object]) -> list[str]:
    arguments = [word for path in _requirement_files(tree) for word in ("-r", path)]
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


def _install_manager_steps(name: str) -> list[str]:
    """Install uv or Poetry in a venv of its own, so that its dependencies never meet the project's."""
    own = f"{DEPENDENCIES}/{name}"
    steps = [
        f"python -m venv --without-pip {own}",
        f"python -m pip --python {own}/bin/python install --quiet {name}",
        f"mkdir -p {INSTALLED_PROGRAMS} && ln -sf {own}/bin/{name} {INSTALLED_PROGRAMS}/",
    ]
    if name == "uv":
        # Otherwise uv would look for the exact release in .python-version.
        steps.append(f"export UV_PYTHON={_VENV}/bin/python UV_NO_SYNC=0")
    return steps


# unittest and Django

_UNITTEST_CALL = re.compile(r"(?<=\s)-m\s*unittest(?=$|[\s;&|)])")
_DJANGO_CALL = re.compile(r"\bpython[\d.]*(?:\s+-\w+)*\s+(?=[\w./-]*manage\.py\s+test\b)")


def _instrument_unittest(tree: SourceTree, invocation: Invocation) -> None:
    if _UNITTEST_CALL.search(invocation.command):
        script = invocation.add_script("unittest_report.py")
        invocation.command = _UNITTEST_CALL.sub(script, invocation.command)
    if _DJANGO_CALL.search(invocation.command):
        script = invocation.add_script("unittest_report.py")
        invocation.command = _DJANGO_CALL.sub(rf"\g<0>{script} ", invocation.command)


def _narrow_unittest(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    if not _calls_unittest(command):
        return None
    # inside/unittest_report.py reads the selection from this file.
    chosen = {
        "paths": [f"{tree.sandbox_path(path)}/" for path in selection.paths],
        "name": selection.name,
        "names": selection.names,
    }
    return Invocation(command, command, files={"selection.json": json.dumps(chosen)})


def _calls_unittest(command: str) -> bool:
    return bool(_UNITTEST_CALL.search(command) or _DJANGO_CALL.search(command))


_UNITTEST_RUNNER = TestRunner(
    name="unittest",
    instrument=_instrument_unittest,
    narrow=_narrow_unittest,
    reports={"unittest-*.json": parse_case_list},
    keeps_output_format=True,
)
# pytest

# One broken file or test must not hide the results of the others.
_PYTEST_OPTIONS = (
    f"--junitxml={REPORTS}/pytest.xml -o junit_family=xunit1 --tb=short "
    "--continue-on-collection-errors --maxfail=0"
)
_PYTHONPATH = re.compile(r"""(?<!\S)PYTHONPATH=(?:[^\s'";&|()]|'[^']*'|"[^"]*")+(?=\s)""")
# pytest finds the plugin by its entry point. Unlike `-p`, that does no harm where PYTHONPATH is replaced.
_PLUGIN_METADATA = {
    "python/pullwright_pytest-1.dist-info/METADATA": "Name: pullwright-pytest\nVersion: 1\n",
    "python/pullwright_pytest-1.dist-info/entry_points.txt": "[pytest11]\npullwright = pullwright_pytest\n",
}
_LAUNCHERS = ("uv", "poetry", "pdm", "pipenv")
_PYTEST_VALUE_OPTIONS = {
    *("-c", "-k", "-m", "-o", "-p", "--basetemp", "--confcutdir", "--config-file", "--cov", "--cov-config"),
    *("--deselect", "--ignore", "--junitxml", "--junit-xml", "--rootdir"),
}


def _instrument_pytest(tree: SourceTree, invocation: Invocation) -> None:
    invocation.add_script("pytest_plugin.py", "python/pullwright_pytest.py")
    invocation.files |= _PLUGIN_METADATA
    invocation.command = _PYTHONPATH.sub(rf"\g<0>:{PYTHON_PLUGINS}", invocation.command)
    if _pytest_arguments_start(split_simple_command(invocation.command)) is None:
        # pytest may still be behind a script or a Makefile.
        invocation.add_options("PYTEST_ADDOPTS", _PYTEST_OPTIONS)
    else:
        # Last on the command line, so that it wins over the project's own report.
        invocation.command += f" {_PYTEST_OPTIONS}"


def _narrow_pytest(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    words = split_simple_command(command)
    start = _pytest_arguments_start(words)
    if start is None or _calls_unittest(command):
        return None
    if not all(".py" in each for each in selection.names):
        return Invocation.of(command)
    # A test is named without its parameters, which may differ from one run to the next.
    tests = dict.fromkeys(re.split(r"\[| [\[(]", each)[0] for each in selection.names)
    paths, name = [*selection.paths, *tests], selection.name
    if name and ".py::" in name:
        paths, name = [name], None
    if paths:
        arguments = without_targets(words[start:], _PYTEST_VALUE_OPTIONS, lambda word: is_path(tree, word))
        words = [*words[:start], *arguments, *map(shlex.quote, paths)]
    if name:
        words += ["-k", shlex.quote(name.replace("::", " and "))]
    return Invocation.of(*words)


def _pytest_arguments_start(words: list[str]) -> int | None:
    """Return the index at which pytest's arguments start, or None if this is not a plain call of pytest."""
    if "--" in words:
        return None
    return next((end for end in range(1, len(words) + 1) if _ends_with_pytest(words[:end])), None)


def _ends_with_pytest(words: list[str]) -> bool:
    """Return whether the last word is pytest as a program, unlike in `make pytest` or `tox -e pytest`."""
    *before, last = [word for word in words if not re.match(r"\w+=", word)] or [""]
    is_module = before[-1:] == ["-m"]
    is_launched = before[1:2] == ["run"] and before[0] in _LAUNCHERS
    return posixpath.basename(last) == "pytest" and (is_module or is_launched or not before)


def _parse_pytest_report(data: bytes) -> list[ReportedTest]:
    cases: dict[str, ReportedTest] = {}
    for entry in junit_cases(data):
        case = junit_result(entry, _pytest_name(entry))
        case.file = entry.file or None
        case.at_load = any(result.message == "collection failure" for result in entry.result)
        # A test that also fails in its teardown is listed twice.
        if case.name not in cases or cases[case.name].outcome != "failed":
            cases[case.name] = case
    return [*cases.values()]


def _pytest_name(entry: JUnitCase) -> str:
    """Return the name by which pytest's command line selects this test."""
    if not entry.classname:
        return str(entry.file or entry.name)
    module = (entry.file or "").removesuffix(".py").replace("/", ".")
    if f"{entry.classname}.".startswith(f"{module}."):
        return f"{entry.file}{entry.classname.removeprefix(module).replace('.', '::')}::{entry.name}"
    return f"{entry.classname}::{entry.name}"


_PYTEST_RUNNER = TestRunner(
    name="pytest",
    instrument=_instrument_pytest,
    narrow=_narrow_pytest,
    reports={"pytest*.xml": _parse_pytest_report, "subtests-*.json": parse_case_list},
    load_errors=[
        LoadErrorPattern(
            r"while loading conftest",
            rf"ImportError while loading conftest '{WORKSPACE}/(.+)'",
            only_if_no_test_ran=True,
        )
    ],
    direct_call=r"py\.?test",
    keeps_output_format=True,
)


def _pyproject_test_settings(text: str) -> object:
    data = tomllib.loads(text)
    plugins = get_table(data, "project", "entry-points", "pytest11")
    return get_table(data, "tool", "pytest"), get_table(data, "tool", "tox"), plugins


LANGUAGE = LanguageSupport(
    name="python",
    programs=r"python[\d.]*|pip3?|pytest|tox|nox|uv|poetry",
    is_present=lambda tree: _has_manifest(tree) or bool(find_tests(tree)),
    detect=detect_toolchain,
    releases=Releases(
        program="bin/python3",
        series=("3.12", "3.13", "3.11", "3.14", "3.10", "3.9"),
        locations=[
            InstallLocation("~/.pyenv", "versions/*", "PYENV_ROOT"),
            InstallLocation("~/.local/share/uv/python", "*", "UV_PYTHON_INSTALL_DIR"),
        ],
        oldest=(3, 9),  # that the scripts in inside/ run on
    ),
    runners=[_PYTEST_RUNNER, _UNITTEST_RUNNER],
    test_config_files=[
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
        *(
            "noxfile.py",
            "sitecustomize.py",
            "usercustomize.py",
            "*.pth",
            "/pytest.py",
            "/unittest.py",
            "manage.py",
        ),
    ],
    test_config_sections={
        ("pyproject.toml",): _pyproject_test_settings,
        ("setup.cfg",): section_extractor(r"^\[(?:tool:pytest|pytest|tox:tox)\].*(?:\n(?!\[).*)*"),
    },
)
