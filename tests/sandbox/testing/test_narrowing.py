"""A narrowed run finds the runner among a command's steps, and leaves out the steps that are only checks."""

import json

import pytest

from pullwright.sandbox.base import CommandRequest
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.testing.checks import is_check
from pullwright.sandbox.testing.plan import plan_tests
from pullwright.sandbox.testing.run import run_tests
from pullwright.sandbox.tree import SourceTree
from tests.support.needs import need_program
from tests.support.repos import write

UNITTEST = "python3 -m unittest"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): open('built')\n"
FILES = {"test_a.py": CASE, "test_b.py": CASE, "lint.sh": "touch linted; exit 1"}
SCRIPTS = {
    "pretest": "npm run lint",
    "lint": "touch linted; false",
    "test": f"touch built && {UNITTEST}",
    "posttest": "tsc --noEmit",
}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f"sh lint.sh && touch built && {UNITTEST} && mypy .", {}),
        (f"set -e\nruff check .\ntouch built\n{UNITTEST}\ncoverage report --fail-under 100", {}),
        ("sh all", {"all": f"set -e\nsh lint.sh\ntouch built\n{UNITTEST}\n"}),
        (
            "make test",
            {"Makefile": f"test: lint\n\ttouch built\n\t{UNITTEST}\nlint:\n\ttouch linted; false\n"},
        ),
        ("npm test", {"package.json": json.dumps({"scripts": SCRIPTS})}),
    ],
)
async def test_checks_neither_run_nor_fail_a_narrowed_run(sandbox, scratch, tree, command, files):
    need_program(command.split()[0] if files else "sh")
    write(tree, FILES | files)
    run = await run_tests(sandbox, CommandRequest(tree, command), Selection(["test_b.py"]), scratch)
    assert (run.passed, run.problem) == (["test_b.T.test_it"], None), run.result.output
    assert not (tree / "linted").exists()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [(Selection(["test_b.py"]), ["test_b.T.test_it"]), (Selection(names=["own"]), ["own"])],
)
async def test_a_test_in_a_step_that_is_named_like_a_check_still_runs(
    sandbox, scratch, tree, selection, expected
):
    need_program("make")
    makefile = f"test: test-format\ntest-format:\n\t{UNITTEST}\n\tcat tap\n"
    write(tree, FILES | {"Makefile": makefile, "built": "", "tap": "1..1\nok 1 own\n"})
    run = await run_tests(sandbox, CommandRequest(tree, "make test"), selection, scratch)
    assert set(expected) <= set(run.passed)


@pytest.mark.parametrize(
    "command",
    [
        "sh lint.sh && touch built && python -m pytest . && mypy",
        "sh lint.sh && touch built && python -m pytest test_a.py && python -m pytest test_b.py",
        "touch built && python -m pytest | cat",
    ],
)
async def test_pytest_is_narrowed_in_any_of_its_steps(prepare_pytest, tree, command):
    run = await (await prepare_pytest(FILES, command)).test(tree, ["test_b.py"])
    assert (run.passed, run.problem) == (["test_b.py::T::test_it"], None), run.result.output


async def test_a_script_that_a_hook_calls_is_split_too(sandbox, scratch, tree):
    need_program("npm")
    scripts = {"test": "touch built", "posttest": "npm run more", "more": f"sh lint.sh && {UNITTEST}"}
    write(tree, FILES | {"package.json": json.dumps({"scripts": scripts})})
    run = await run_tests(sandbox, CommandRequest(tree, "npm test"), Selection(), scratch)
    assert (len(run.passed), run.result.ok) == (2, False)


def test_an_installed_program_is_not_split_into_steps(tree):
    write(tree, dict.fromkeys(["own/run", "node_modules/.bin/run"], "#!/bin/sh\nuname\nexec node x.js\n"))
    plan = plan_tests(SourceTree(tree), "own/run && node_modules/.bin/run", Selection())
    assert [*plan.overlays] == ["own/run"]


def test_a_runner_is_narrowed_inside_a_make_recipe(tree):
    go = "func TestA(t *testing.T) {}"
    write(tree, {"a/a_test.go": go, "Makefile": "test:\n\tgo vet ./...\n\tgo test ./...\n"})
    makefile = plan_tests(SourceTree(tree), "make test", Selection(["a/a_test.go"])).overlays["Makefile"]
    assert ("./a -run '^(TestA)$$'" in makefile, "go vet" in makefile) == (True, False)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npx --no-install eslint .", True),
        ("uv run python -m mypy src", True),
        ("node scripts/lint.js", True),
        ("npm run test:types", True),
        ("make lint typecheck", True),
        ("npx npm@10 audit", True),
        ("make lint test", False),
        ("npm run build:types", False),
        ("tsc", False),
        ("coverage run -m pytest", False),
        ("python test_format.py", False),
        ("node tests/types.js", False),
        ("pytest tests/lint", False),
    ],
)
def test_a_check_is_told_from_a_build_or_a_test(tree, command, expected):
    assert is_check(SourceTree(tree), command.split()) == expected
