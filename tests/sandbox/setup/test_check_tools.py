"""What is installed for checks stays out of the build and the tests."""

import json

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.languages.python.environment import KEEP_TEST_VENV
from pullwright.sandbox.recipe import Check, Recipe
from tests.sandbox.support import prepare_environment
from tests.support.cli import pullwright
from tests.support.repos import make_repo, write

SHOW = "cd $VIRTUAL_ENV && cat package; test -e plugin && echo plugin; true"
FILES = {"test_a.py": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"}


@pytest.fixture
def with_check_setup(sandbox, tree, scratch):
    def prepare(setup):
        write(tree, FILES)
        config = AgentConfig(setup="echo 1 >$VIRTUAL_ENV/package", build=SHOW, test=f"({SHOW})")
        recipe = Recipe(source="ci.yml", checks=[Check(command="true", source="ci.yml", setup=setup)])
        return prepare_environment(sandbox, tree, scratch / "setup", config, recipe)

    return prepare


async def test_only_other_commands_see_what_a_check_installs(with_check_setup, tree):
    environment = await with_check_setup("cd $VIRTUAL_ENV; rm package; echo 2 >package; touch plugin; false")
    assert environment.setup.ok
    assert (await environment.run(tree, SHOW)).output == "1\n"
    assert (await environment.test(tree)).result.output == "1\n"
    assert (await environment.run(tree, f"true; {SHOW}")).output == "2\nplugin\n"


async def test_a_link_in_place_of_the_tests_venv_is_not_mounted(with_check_setup, tree, tmp_path):
    write(tmp_path, {"outside/package": "outside\n"})
    link = f"cd $VIRTUAL_ENV/..; rm -r test-venv; ln -s {tmp_path}/outside test-venv"
    assert (await (await with_check_setup(link)).run(tree, SHOW)).output == "1\n"


def test_a_group_that_only_a_check_asks_for_is_installed_last(tree):
    write(tree, FILES)
    config = AgentConfig(setup="uv sync", test="uv run --group test pytest", checks=["uv run --group lint a"])
    for_tests, for_checks = detect(tree, config).setup_script().split(KEEP_TEST_VENV)
    assert "--group test" in for_tests and "--group lint" not in for_tests
    assert "--group lint" in for_checks


def test_init_keeps_the_installs_of_a_workflows_checks_out_of_setup(tmp_path):
    def run(*arguments):
        env = {"PULLWRIGHT_DATA_DIR": str(tmp_path / "data")}
        return json.loads(
            pullwright(*arguments, "--repo", tmp_path / "repo", "--format", "json", env=env).stdout
        )

    steps = {"test": ["python -m unittest test_a"], "lint": ["npm install --global ./none", "mypy ."]}
    jobs = {
        name: {"runs-on": "ubuntu-latest", "steps": [{"run": each} for each in steps[name]]} for name in steps
    }
    workflow = json.dumps({"on": ["pull_request"], "jobs": jobs})
    make_repo(tmp_path / "repo", FILES | {".github/workflows/ci.yml": workflow})
    written = run("init")["written"]
    assert "test" in written and "checks" not in written and not written.get("setup")
    assert [check["command"] for check in run("sandbox", "--test")["checks"]] == ["mypy ."]
