"""The setup, build, lint and test commands that are detected in Python, Node and make projects."""

import json
import os

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.toolchains.present import used_toolchains
from tests.support.repos import write

UNITTEST = "import unittest\nclass TestA(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = '[build-system]\nrequires = []\n[project]\nname = "a"\nversion = "1"\n'
GROUPS = """
[dependency-groups]
test = ["pytest>=8", {include-group = "cover"}]
cover = ["coverage", {include-group = "test"}]
dev = ["ruff"]
"""
PIP, PYTEST, DISCOVER = "python -m pip install", "python -m pytest", "python -m unittest discover"


def package(**manifest):
    return {"package.json": json.dumps(manifest)}


CASES = {
    "nothing": ({"README.md": ""}, Commands()),
    "plain unittest": ({"test_a.py": UNITTEST}, Commands(test=DISCOVER)),
    "tests in a folder": ({"tests/test_a.py": UNITTEST}, Commands(test=f"{DISCOVER} -s tests")),
    "tests in a package": (
        {"a/__init__.py": "", "a/tests/__init__.py": "", "a/tests/test_a.py": UNITTEST},
        Commands(test=DISCOVER),
    ),
    "tests in a package under src": (
        {"src/a/__init__.py": "", "src/a/tests/__init__.py": "", "src/a/tests/test_a.py": UNITTEST},
        Commands(test=f"{DISCOVER} -s src"),
    ),
    "tests in a deep folder": (
        {"tests/unit/test_a.py": UNITTEST},
        Commands(test=f"{DISCOVER} -s tests/unit"),
    ),
    "tests that one discovery cannot reach": (
        {"tests/test_a.py": UNITTEST, "tests/unit/test_b.py": UNITTEST},
        Commands(setup=f"{PIP} pytest", test=PYTEST),
    ),
    "and with a name that pytest passes over": (
        {"tests.py": UNITTEST, "more/test_b.py": UNITTEST},
        Commands(setup=f"{PIP} pytest", test=f"{PYTEST} -o 'python_files=test*.py *_test.py'"),
    ),
    "other projects' tests": (
        dict.fromkeys(
            ("test_a.py", "examples/test_b.py", ".tox/test_c.py", "node_modules/test_d.py"), UNITTEST
        ),
        Commands(test=DISCOVER),
    ),
    "a script that is only named like a test": ({"scripts/test_release.py": "print(1)"}, Commands()),
    "node with a tested Python script": (
        {**package(scripts={"test": "t"}), "scripts/test_a.py": UNITTEST},
        Commands(test="npm test"),
    ),
    "make with a tested Python script": (
        {"Makefile": "test:", "scripts/test_a.py": UNITTEST},
        Commands(test="make test"),
    ),
    "a package with no dependencies": (
        {"pyproject.toml": PACKAGE, "requirements.txt": "# none\n", "test_a.py": UNITTEST},
        Commands(test=DISCOVER),
    ),
    "a package with dependencies": (
        {"pyproject.toml": PACKAGE + 'dependencies = ["b"]', "test_a.py": UNITTEST},
        Commands(setup=f"{PIP} -e .", test=DISCOVER),
    ),
    "an application": (
        {"pyproject.toml": '[project]\ndependencies = ["b>1"]\n[project.optional-dependencies]\ndev = ["c"]'},
        Commands(setup=f"{PIP} 'b>1' c"),
    ),
    "test functions": (
        {"tests/test_a.py": "def test_a(): pass"},
        Commands(setup=f"{PIP} pytest", test=PYTEST),
    ),
    "test extras before dev": (
        {"pyproject.toml": PACKAGE + '[project.optional-dependencies]\ndev = []\ntests = ["pytest"]'},
        Commands(setup=f"{PIP} -e '.[tests]' pytest", test=PYTEST),
    ),
    "dependency groups": (
        {"pyproject.toml": PACKAGE + GROUPS},
        Commands(setup=f"{PIP} -e . 'pytest>=8' coverage pytest", test=PYTEST),
    ),
    "setup.py": (
        {"setup.py": "setup(extras_require={'testing': ['b']})", "test_a.py": UNITTEST},
        Commands(setup=f"{PIP} -e '.[testing]'", test=DISCOVER),
    ),
    "setup.cfg": (
        {"setup.py": "", "setup.cfg": "[options.extras_require]\ntest = b"},
        Commands(setup=f"{PIP} -e '.[test]'"),
    ),
    "requirements files": (
        {"requirements.txt": "b".encode("utf-16"), "requirements/dev.txt": "pytest"},
        Commands(setup=f"{PIP} -r requirements.txt -r requirements/dev.txt pytest", test=PYTEST),
    ),
    "broken manifests": ({"pyproject.toml": "[", "setup.cfg": "?", "package.json": "["}, Commands()),
    "manifests of another shape": (
        {"pyproject.toml": "project = 1\n[dependency-groups]\ntest = 2", **package(scripts=["test"])},
        Commands(),
    ),
    "node": (
        package(scripts={"build": "b", "lint": "l", "test": "t"}, devDependencies={"b": "1"}),
        Commands(
            setup="npm install --no-package-lock", build="npm run build", lint="npm run lint", test="npm test"
        ),
    ),
    "node with a lock": (
        {**package(dependencies={"b": "1"}), "package-lock.json": ""},
        Commands(setup="npm ci"),
    ),
    "npm's placeholder": (package(scripts={"test": 'echo "Error: no test specified"'}), Commands()),
    "node with Python tooling": (
        {**package(scripts={"test": "t"}, dependencies={"b": "1"}), "requirements.txt": "mkdocs"},
        Commands(setup="npm install --no-package-lock", test="npm test"),
    ),
    "make": ({"Makefile": "all:\ncheck test: all\n"}, Commands(test="make test")),
    "make without the target": ({"Makefile": ".PHONY: test\ntest := 1\nunit-test:\n"}, Commands()),
    "make is the last choice": ({"Makefile": "test:", "test_a.py": UNITTEST}, Commands(test=DISCOVER)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_commands_are_detected(tree, case):
    files, expected = CASES[case]
    write(tree, files)
    assert detect(tree, AgentConfig()).commands == expected


def test_a_toolchain_behind_make_gets_the_version_that_the_recipe_names(tree):
    write(tree, {"Makefile": "test:\n\tjava T.java\n\tnode a.js\n", "go.mod": "module a\n"})
    recipe = Recipe(source="CI", test="make test", versions={"java": "11", "ruby": "3.3"})
    used = used_toolchains(detect(tree, AgentConfig(), recipe=recipe))
    assert [each.name for each in used] == ["go", "java"]
    assert used[1].wanted.fits("11.0.2") and not used[1].wanted.fits("17")


def test_config_replaces_or_turns_off_each_command(tree):
    write(tree, package(scripts={"build": "b", "lint": "l", "test": "t"}))
    commands = detect(tree, AgentConfig(setup="make deps", lint="", test="./check\n")).commands
    assert commands == Commands(setup="make deps", build="npm run build", test="./check")


def test_detection_follows_no_symlink_and_opens_no_fifo(tree, scratch):
    write(scratch / "outside", {"Makefile": "test:", "test_a.py": UNITTEST, "test.txt": "b"})
    (tree / "Makefile").symlink_to(scratch / "outside/Makefile")
    for name in ("tests", "requirements"):
        (tree / name).symlink_to(scratch / "outside")
    os.mkfifo(tree / "pyproject.toml")
    assert detect(tree, AgentConfig()).commands == Commands()
