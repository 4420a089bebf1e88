"""Real compilers and package managers."""

import json
import subprocess

import pytest

from tests.sandbox.support import edit
from tests.support.needs import need_program
from tests.support.repos import commit, git

pytestmark = pytest.mark.heavy

EXTENSION = """
#include <Python.h>
#include "answer.h"
static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(ANSWER); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
SETUP = """
from setuptools import Extension, setup
setup(name="sample", version="1", packages=["sample"], ext_modules=[Extension("sample.fast", ["fast.c"])])
"""


async def run_on(checkouts, rev, files, command):
    """Run a command on `rev` with these files changed. Return whether setup ran again, and the output."""
    tree = await checkouts.repo.with_files(rev, {path: text.encode() for path, text in files.items()})
    async with checkouts.fresh_copy(tree) as copy:
        return copy.environment.folder != checkouts.base.folder, (await copy.run(command)).output.strip()


@pytest.mark.thorough  # scenarios/test_dependencies.py has one too
async def test_a_c_extension_is_verified_as_changed(project):
    need_program("gcc")
    files = {
        "setup.py": SETUP,
        "fast.c": EXTENSION,
        "answer.h": "#define ANSWER 1\n",
        "sample/__init__.py": "",
    }
    sample = project(files)
    command = "cd /; python -c 'import sample.fast; print(sample.fast.answer())'"
    workspace = await sample.workspace()
    assert workspace.environment.setup.ok, workspace.environment.setup.output
    checkouts, base, change = workspace.checkouts, workspace.base, {"answer.h": "#define ANSWER 2\n"}
    assert (await edit(workspace, change)).ok
    assert (await workspace.environment.run(workspace.root, command)).output == "2\n"
    assert await run_on(checkouts, base, change, command) == (True, "2")
    assert await run_on(checkouts, base, {"tests/test_new.py": ""}, command) == (False, "1")
    assert await edit(workspace, {"sample/__init__.py": "# edited"}) is None
    assert [file.path for file in workspace.changes] == ["answer.h", "sample/__init__.py"]
    assert (await sample.open()).base.cached


def manifest(name, **more):
    return json.dumps({"name": name, "version": "1.0.0", **more}, indent=2) + "\n"


def with_lock(sample):
    command = [need_program("npm"), "install", "--package-lock-only", "--ignore-scripts", "--no-audit"]
    subprocess.run(command, cwd=sample.clone, check=True, capture_output=True)
    return commit(sample.clone, {})


WORKSPACES = {
    "package.json": manifest("root", private=True, workspaces=["packages/*"]),
    "packages/app/package.json": manifest("app", dependencies={"lib": "*", "is-number": "7.0.0"}),
    "packages/app/index.js": "console.log(require('lib'), require('is-number')(1))",
    "packages/lib/package.json": manifest("lib"),
    "packages/lib/index.js": "module.exports = 'base'",
}
APP = "node packages/app"


async def test_a_linked_workspace_runs_as_changed_with_no_install(project):
    sample = project(WORKSPACES)
    base = with_lock(sample)
    await sample.open()
    checkouts = await sample.open()
    assert checkouts.base.cached
    change = {"packages/lib/index.js": "module.exports = 'changed'"}
    assert await run_on(checkouts, base, change, APP) == (False, "changed true")
    assert await run_on(checkouts, base, {}, APP) == (False, "base true")


async def test_a_workspace_that_is_built_on_install_is_built_again(project):
    built = manifest("lib", main="out.js", scripts={"prepare": "cat in*.js >out.js"})
    sample = project(WORKSPACES | {"packages/lib/package.json": built})
    base = with_lock(sample)
    change = {"packages/lib/index.js": "module.exports = 'changed'"}
    assert await run_on(await sample.open(), base, change, APP) == (True, "changed true")


async def test_a_new_dependency_and_a_new_workspace_reach_the_lock_file(project):
    sample = project(WORKSPACES)
    with_lock(sample)
    workspace = await sample.workspace()
    change = {
        "packages/new/package.json": manifest("new", dependencies={"ms": "2.1.3"}),
        "packages/new/index.js": "module.exports = require('ms')('1s')",
    }
    result = await edit(workspace, change)
    assert result.ok, result.output
    await workspace.capture([], set())
    assert [file.path for file in workspace.changes] == sorted(["package-lock.json", *change])
    lock = json.loads((workspace.root / "package-lock.json").read_text())
    assert lock["packages"]["node_modules/ms"]["version"] == "2.1.3"
    command = "node -p \"require('new')\""
    assert await run_on(workspace.checkouts, workspace.tree, {}, command) == (True, "1000")
    assert git(sample.clone, "status", "--porcelain") == ""


@pytest.mark.thorough  # scenarios/test_dependencies.py adds one too
async def test_a_new_python_dependency_is_installed_and_a_dropped_one_is_gone(project):
    sample = project({"requirements.txt": "six\n"})
    checkouts, base = await sample.open(), git(sample.clone, "rev-parse", "HEAD")
    command = 'for name in six idna; do python -c "import $name" 2>/dev/null && echo $name; done'
    assert await run_on(checkouts, base, {"requirements.txt": "idna\n"}, command) == (True, "idna")
    assert await run_on(checkouts, base, {}, command) == (False, "six")
