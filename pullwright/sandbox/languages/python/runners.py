"""Runners."""

import json
import posixpath
import re
import shlex

from pullwright.sandbox.base import WORKSPACE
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
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree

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


UNITTEST_RUNNER = TestRunner(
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


PYTEST_RUNNER = TestRunner(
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
