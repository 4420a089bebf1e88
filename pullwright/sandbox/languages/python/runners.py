"""Has pytest and unittest report their tests by name, and narrows the commands that run them.

No command is rewritten for a report: `inside/python_testing` hooks into both, behind any wrapper.
"""

import json
import posixpath
import re
import shlex

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.runner import (
    PYTHON_PLUGINS,
    Invocation,
    LoadErrorPattern,
    Selection,
    TestRunner,
    is_path,
    parse_case_list,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree

# As a .pth file in a venv, this loads the hooks even where a command replaces or ignores PYTHONPATH.
LOAD_HOOKS = (
    f"import os, sys; folder = '{PYTHON_PLUGINS}'; os.path.isdir(folder) and "
    "(folder in sys.path or sys.path.append(folder), __import__('pullwright_testing'))"
)
_HOOK_MODULES = ("__init__.py", "watcher.py", "report.py", "pytest_plugin.py", "unittest_hooks.py")
# A path counts only if it leads into a venv. Any other is a script of the project's, which may do anything.
_PYTEST_PROGRAM = r"(?:(?<!/)|(?<=[\w)}]/bin/)|(?<=[)}]/))py\.?test"
_UNITTEST_PROGRAM = r"(?:-m)?unittest|django(?:-admin)?|nose2|green|(?:twisted\.)?trial|[\w-]+\.py"
_PYTHON_WRAPPER = re.compile(
    rf"(?<![\w.-])(?:py\.?test|{_UNITTEST_PROGRAM}|nox|hatch|pdm|poe|coverage run|python[\d.]* -m)(?![\w./-])"
)
_PYTHONPATH = re.compile(r"""(?<!\S)PYTHONPATH=(?:[^\s'";&|()]|'[^']*'|"[^"]*")+(?=\s)""")
_LAUNCHERS = ("uv", "poetry", "pdm", "pipenv")
_PYTEST_VALUE_OPTIONS = {
    *("-c", "-k", "-m", "-o", "-p", "-W", "--basetemp", "--confcutdir", "--config-file", "--rootdir"),
    *("--cov", "--cov-config", "--deselect", "--doctest-glob", "--ignore", "--ignore-glob"),
    *("--junitxml", "--junit-xml"),
}


def _add_hooks(tree: SourceTree, invocation: Invocation) -> None:
    """Provide the hooks to every command, since any program may start Python."""
    invocation.add_script("python_sitecustomize.py", "python/sitecustomize.py")
    for module in _HOOK_MODULES:
        invocation.add_script(f"python_testing/{module}", f"python/pullwright_testing/{module}")
    # A Python outside our venvs finds them only on PYTHONPATH.
    invocation.command = _PYTHONPATH.sub(rf"\g<0>:{PYTHON_PLUGINS}", invocation.command)


def _narrow_wrapper(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    """Leave the command as it is, and have the hooks pass over the tests that are not selected."""
    steps = re.split(r"&&|\|\||;|(?<!\\)\n", re.sub(r"""'[^']*'|"[^"]*\"""", "", command))
    programs = [step for step in steps if not re.match(r"\s*(?:cd |export |$)", step)]
    # A command with steps of other kinds is narrowed step by step.
    if not programs or not all(map(_PYTHON_WRAPPER.search, programs)):
        return None
    return Invocation(command, command, files=_selection_file(tree, selection))


def _selection_file(tree: SourceTree, selection: Selection) -> dict[str, str]:
    paths = [f"{tree.sandbox_path(path)}/" for path in selection.paths]
    return {"selection.json": json.dumps({"paths": paths, "name": selection.name, "names": selection.names})}


def _narrow_pytest(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    """Name the selected tests on pytest's own command line."""
    words = split_simple_command(command)
    start = _pytest_arguments_start(words)
    # A test is named without its parameters, which may differ from one run to the next.
    tests = dict.fromkeys(re.split(r"[\[@]| [\[(]", each)[0] for each in selection.names)
    # Names start at pytest's root, which need not be the folder that it runs in.
    if start is None or not all(".py" in each and is_path(tree, each) for each in tests):
        return None
    paths, name = [*selection.paths, *tests], selection.name
    if name and ".py::" in name:
        paths, name = [name], None
    if paths:
        arguments = without_targets(words[start:], _PYTEST_VALUE_OPTIONS, lambda word: is_path(tree, word))
        end = len(arguments) - (arguments[-1:] == ["--cov"])  # it would take a path for its value
        words = [*words[:start], *arguments[:end], *map(shlex.quote, paths), *arguments[end:]]
    if name:
        words += ["-k", shlex.quote(name.replace("::", " and "))]
    invocation = Invocation.of(*words)
    invocation.files |= _selection_file(tree, Selection())  # only to tell the plugin that this is a part
    return invocation


def _pytest_arguments_start(words: list[str]) -> int | None:
    """Return the index at which pytest's arguments start, or None if this is not a plain call of pytest."""
    if "--" in words:
        return None
    return next((end for end in range(1, len(words) + 1) if _ends_with_pytest(words[:end])), None)


def _ends_with_pytest(words: list[str]) -> bool:
    """Return whether the last word is pytest as a program, unlike in `make pytest` or `--with pytest`."""
    *before, last = [word for word in words if not re.match(r"\w+=", word)] or [""]
    if not re.search(rf"{_PYTEST_PROGRAM}$", last) or posixpath.basename(last) not in ("pytest", "py.test"):
        return False
    if any(word.endswith(".py") for word in before):
        return False
    is_launched = before[1:] == ["run"] and before[0] in _LAUNCHERS
    return before[-1:] == ["-m"] or is_launched or not before


PYTEST_RUNNER = TestRunner(
    name="pytest",
    instrument=_add_hooks,
    narrow=_narrow_pytest,
    reports={"pytest-*.json": parse_case_list},
    load_errors=[
        LoadErrorPattern(
            r"while loading conftest",
            rf"ImportError while loading conftest '{WORKSPACE}/(.+)'",
            only_if_no_test_ran=True,
        )
    ],
    direct_call=f"{_PYTEST_PROGRAM}|nox",
    keeps_output_format=True,
)
UNITTEST_RUNNER = TestRunner(
    name="unittest",  # pytest's `instrument` serves both
    narrow=_narrow_wrapper,
    reports={"unittest-*.json": parse_case_list},
    direct_call=f"{_UNITTEST_PROGRAM}|nox",
    keeps_output_format=True,
)
