"""Commands as CI writes them install into the one venv, and test the tree's own code offline."""

import pytest

from tests.support.repos import write

pytestmark = pytest.mark.heavy

PYPROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "sample"
version = "1"
description = ""
requires-python = ">=3.9"
[dependency-groups]
test = ["six"]
other = ["iniconfig"]
[tool.flit.module]
name = "sample"
"""
TEST = """
import unittest, sample, six
class T(unittest.TestCase):
    def test_it(self): self.assertEqual(sample.VALUE, 2)
"""
PROJECT = {"pyproject.toml": PYPROJECT, "sample.py": "VALUE = 1", "tests/test_a.py": TEST}
# With -I, only an installed project can be imported.
UNITTEST = "python -I -m unittest discover -s tests"
NOXFILE = f"""
import nox
@nox.session(python=["3.8", "3.9"])
@nox.parametrize("six", ["1.15.0", "1.16.0", "main"])
def tests(session, six):
    session.install(".")
    session.run("pip", "install", f"six=={{six}}")
    open(f"{{session.virtualenv.location}}/report", "w").close()
    session.run("python", "-c", "exit(__import__('sample').VALUE != 2)")
    session.run(*{UNITTEST.split()})
"""
HATCH = f'[envs.ci]\ndependencies = ["six"]\nscripts.test = "{UNITTEST}"'
PIPFILE = '[dev-packages]\nsix = "*"\nsample = {path = "."}'


def costly(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("files", "setup", "test"),
    [
        ({"noxfile.py": NOXFILE}, "nox --install-only -s tests", "nox -s tests"),
        (
            {},
            "uv python install 3.9 && uv venv && . .venv/bin/activate && uv pip install --system six"
            " && uv lock && uv sync --locked --python 3.9 --no-editable",
            f"uv run --locked --group other --with idna python -c 'import idna, iniconfig' && {UNITTEST}",
        ),
        costly({}, "pip install -U pip && pip install --group test .", UNITTEST),
        costly({}, "pip wheel -w dist . && pip install six dist/*.whl", UNITTEST),
        costly({}, "pip install six . && poetry env use 3.9 && poetry sync", f"poetry run {UNITTEST}"),
        costly({}, "pdm install -G test", f"pdm run {UNITTEST}"),
        costly({"Pipfile": PIPFILE}, "pipenv install --dev --python 3.9", f"pipenv run {UNITTEST}"),
        costly({"hatch.toml": HATCH}, None, "hatch run ci:test"),
        costly(
            {"hatch.toml": '[envs.hatch-test]\nextra-dependencies = ["six"]'},
            "pip install hatch",
            "hatch test",
        ),
        costly({}, "python -m venv env && env/bin/pip install six .", f"env/bin/{UNITTEST}"),
    ],
    ids=["nox", "uv", "pip", "wheel", "poetry", "pdm", "pipenv", "hatch run", "hatch test", "own venv"],
)
async def test_tests_run_offline_on_the_trees_own_code(prepare, tree, files, setup, test):
    environment = await prepare(PROJECT | files, setup=setup, test=test)
    assert environment.setup.ok, environment.setup.output
    run = await environment.test(tree)
    assert (len(run.failed), run.passed, run.result.ok) == (1, [], False), run.result.output
    write(tree, {"sample.py": "VALUE = 2"})
    run = await environment.test(tree, name="test_it")
    assert (len(run.passed), run.result.ok) == (1, True), run.result.output
    assert (await environment.run(tree, "python -c 'import six'")).ok
