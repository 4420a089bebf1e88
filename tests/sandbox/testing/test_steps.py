"""A test command is a list of steps: each runs, and keeps its own report and status."""

import json

import pytest

from pullwright.sandbox.base import CommandRequest
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.runner import ReportedTest, Selection
from pullwright.sandbox.testing.plan import plan_tests
from pullwright.sandbox.testing.reports import ParsedReports
from pullwright.sandbox.testing.run import run_tests
from pullwright.sandbox.testing.steps import may_have_stopped
from pullwright.sandbox.tree import SourceTree
from tests.support.needs import need_program
from tests.support.repos import write

OK, BAD = "env true", "env false"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): assert {}\n"
SUITES = {"a/test_x.py": CASE.format(False), "b/test_x.py": CASE.format(True)}
NODE_TEST = "require('node:test')('it', () => require('assert').ok({}));"
NODE_SUITES = {"a.test.js": NODE_TEST.format("false"), "b.test.js": NODE_TEST.format("true")}


def states(run):
    return [step.state for step in run.steps]


@pytest.mark.parametrize(
    ("command", "expected", "exit_code"),
    [
        (f"{BAD} && {OK}", "failed passed", 1),
        (f"{BAD}; {OK}", "failed passed", 0),
        (f"# lint\n{BAD}  # old\n\n{OK} \\\n  x\n", "failed passed", 0),
        (f"set -euo pipefail\n{BAD}\n{OK}", "failed passed", 1),
        (f"{BAD} || exit 3\n{OK}", "failed passed", 3),
        (f"{BAD} || {{ echo no; exit 4; }}; {OK}", "failed passed", 4),
        (f"{BAD} >log 2>&1 && {BAD} 2>&1 | cat && ! {OK}", "failed passed failed", 1),
        (f"set -e; (cd sub; {BAD}; ls inner); ls sub", "failed passed passed", 1),
        (
            f"{BAD} && cd sub && export A=1 && B=2 sh -c 'ls inner && [ $A$B = 12 ]'",
            "failed passed passed",
            1,
        ),
        (f". ./vars; {BAD}; s=$?; env test $A$s = 71", "failed passed", 0),
        (f"{OK} || {BAD}; {BAD} || {OK}", "passed failed passed", 0),
        (f"{BAD} && {OK} || ls sub", "failed passed passed", 0),
        (f"{BAD} && exit 0; {OK}", "failed passed", 0),
        (f"{OK}; [ -f absent ] && {BAD}; if {BAD}; then {BAD}; else {OK}; fi", "passed passed", 0),
        ("set -e; for n in false true; do env $n; done", "failed passed", 1),
        (f"f() {{ {BAD} && {OK}; }}; f", "failed passed", 1),
        (f"sh <<'E'\nexit 2\nE\nexec {OK}", "failed passed", 0),
        (f"{OK} && cd absent && {OK}", "passed not_run", 1),
        (f"set -e; {OK}; (cd absent; {OK})", "passed not_run", 1),
        (f'{BAD} && [ -z "$(ls)" ]', "failed failed", 1),
        (f"bash -ec '{BAD}; {OK}'", "failed passed", 1),
        (f"{BAD}\nif [ $? -ne 0 ]; then echo no; exit 5; fi\n{OK}", "failed passed", 5),
        (f'{BAD}; s=$?; [ "$s" -eq 0 ] || exit $s; [ $s != 0 ] && exit 7; {OK}', "failed passed", 1),
        ("for n in false true; do if ! env $n; then exit 6; fi; done", "failed passed", 6),
        (f"if {BAD}; then {OK}; else exit 3; fi; ls sub", "failed passed not_run", 3),
        (f"{BAD}; if [ $? = 0 ]; then {OK}; fi", "failed not_run", 0),
        (f"{OK}; command -v absent; if [ $? = 0 ]; then {BAD}; fi; ls sub", "passed passed", 0),
        (f"f() {{ {BAD} || return 1; {OK}; }}; if f; then exit 9; fi; ls sub", "failed passed", 0),
        (f"n=1; while :; do {BAD}; if [ $n -ne 0 ]; then exit 4; fi; done; {OK}", "failed not_run", 4),
        ("A=false B=true\nfor n in $A $B; do env $n; done", "failed passed", 0),
        (f"A=1 B=2  # both\nif [ $B = 2 ]; then {BAD}; fi\n{OK}", "failed passed", 0),
        (f"{OK}; exit 0; {BAD}", "passed not_run", 0),
        (f"{OK}; sh -c 'kill -9 $PPID'; {OK}", "passed unfinished not_run", 137),
    ],
)
async def test_every_step_runs_and_the_shell_keeps_its_meaning(
    sandbox, scratch, tree, command, expected, exit_code
):
    write(tree, {"sub/inner": "", "vars": "A=7\n"})
    run = await run_tests(sandbox, CommandRequest(tree, command), Selection(), scratch)
    assert (" ".join(state.replace(" ", "_") for state in states(run)), run.result.exit_code) == (
        expected,
        exit_code,
    ), run.result.output


async def test_a_step_after_a_timeout_did_not_run(prepare, tree):
    run = await (await prepare({}, test=f"env sleep 60; {OK}")).test(tree, seconds=2)
    assert (states(run), run.ended_early) == (["unfinished", "not run"], True)


UNITTEST = "python3 -m unittest discover -s"


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f"{UNITTEST} a && {UNITTEST} b", {}),
        ("./check b", {"check": f'#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n{UNITTEST} a\n{UNITTEST} "$1"\n'}),
        (
            "make test",
            {"Makefile": f"test: one two\none:\n\t{UNITTEST} a\ntwo:\n\t@{UNITTEST} b\n.PHONY: test"},
        ),
        (
            "make",
            {
                "Makefile": "P = python3\nt:\n\tcd a && \\\n\t$(P) -m unittest\n"
                "\td=b; cd $$d; $(P) -m unittest\n"
            },
        ),
        ("make t", {"Makefile": f"t: u\n\t{UNITTEST} b\nu:\n\t{UNITTEST} a\n"}),
        ("bash t", {"t": f"set -eo pipefail\n{UNITTEST} a 2>&1 | tail\n{UNITTEST} b >log\n"}),
        (f"f() {{ {UNITTEST} a || return 1; {UNITTEST} b; }}; f", {}),
        (f"for d in a b; do {UNITTEST} $d || break; done", {}),
        (f"for d in a b; do if ! {UNITTEST} $d; then failed=1; fi; done; exit $failed", {}),
        ("make t", {"Makefile": f"t:\n\t$(MAKE) u\n\t{UNITTEST} b\n\nu:\n\t{UNITTEST} a\n"}),
    ],
)
async def test_one_name_in_two_steps_is_two_tests(sandbox, scratch, tree, command, files):
    need_program("make")
    write(tree, SUITES | files)
    for name in files:
        (tree / name).chmod(0o755)
    run = await run_tests(sandbox, CommandRequest(tree, command), Selection(), scratch)
    assert (run.failed, run.passed) == (["test_x.T.test_it"], ["test_x.T.test_it (step 2)"]), (
        run.result.output
    )
    assert (states(run), run.result.ok, run.result.command) == (["failed", "passed"], False, command)
    assert {name: (tree / name).read_text() for name in files} == files


@pytest.mark.parametrize(
    "scripts",
    [
        {
            "test": "npm run one && npm run two",
            "one": "node --test a.test.js",
            "two": "node --test b.test.js",
        },
        {"pretest": BAD, "test": "node --test a.test.js", "posttest": "node --test b.test.js"},
    ],
)
async def test_package_scripts_are_steps(prepare, tree, scripts):
    need_program("npm")
    environment = await prepare(NODE_SUITES | {"package.json": json.dumps({"scripts": scripts})}, setup="")
    run = await environment.test(tree)
    assert (run.failed, run.passed, run.result.ok) == (["a.test.js > it"], ["b.test.js > it"], False)
    assert [step.tests for step in run.steps][-2:] == [run.failed, run.passed]


async def test_choosing_a_test_of_one_step_does_not_fail_the_other(prepare, tree):
    run = await (await prepare(SUITES, setup="", test=f"{UNITTEST} a && {UNITTEST} b")).test(
        tree, ["b/test_x.py"]
    )
    assert (run.passed, run.failed, run.problem) == (["test_x.T.test_it"], [], None)


SUBTESTS = """
import unittest
class T(unittest.TestCase):
    def test_it(self):
        for n in 0, 1:
            with self.subTest(n=n): self.assertEqual(n, 0)
"""


async def test_pytest_keeps_each_report_behind_any_program_and_names_subtests(prepare_pytest, tree):
    twice = "import os\nfor each in 'ab': os.system(f'python -m pytest {each}')"
    files = {"a/test_a.py": SUBTESTS, "b/test_b.py": "def test_b(): pass"}
    write(tree, {"twice.py": twice})
    environment = await prepare_pytest(files, "PYTHONPATH=/pullwright/vendor python twice.py")
    run = await environment.test(tree)
    assert run.passed == ["a/test_a.py::T::test_it (n=0)", "b/test_b.py::test_b"]
    assert run.failed == ["a/test_a.py::T::test_it", "a/test_a.py::T::test_it (n=1)"]
    assert [step.command for step in run.steps_not_run] == [f"{run.result.command} (after its failure)"]


@pytest.mark.parametrize(
    ("command", "runner", "expected"),
    [
        ("uv run coverage run -m pytest tests | tee log", "pytest", False),
        (".tox/py/bin/pytest", "pytest", False),
        ("pytest tests/task", "pytest", False),
        ("$(PYTEST) tests", "pytest", False),
        ("npm test", "jest", False),
        ("pnpm -r test", "jest", False),
        ("cargo test", "cargo test", False),
        ("just test", "pytest", True),
        ("scripts/pytest", "pytest", True),
        ("python run.py tests/pytest", "pytest", True),
        ("tox -e pytest", "pytest", True),
        ("python scripts/pytest.py", "pytest", True),
        ("npm run own", "jest", True),
        ("npm run all", "jest", True),
        ("pnpm --filter '*' test", "jest", True),
    ],
)
def test_only_a_directly_called_runner_is_known_to_continue_after_a_failure(tree, command, runner, expected):
    scripts = {"test": "cross-env A=1 jest", "own": "node run.js", "all": "turbo run test"}
    write(tree, {"package.json": json.dumps({"scripts": scripts})})
    failed, passed = (
        ParsedReports("", [ReportedTest(name="t", outcome=each)], [runner]) for each in ("failed", "passed")
    )
    assert may_have_stopped(SourceTree(tree), command, None, failed, failed=True) == expected
    assert not may_have_stopped(SourceTree(tree), command, None, passed, failed=False)


@pytest.mark.parametrize(
    ("output", "end", "expected"),
    [("wrong\n", "fail", False), ("panic: nil map\n", "fail", True), ("no database\n", "output", True)],
)
def test_a_go_test_that_ends_its_process_stops_the_others(tree, output, end, expected):
    [go_test] = LANGUAGES["go"].runners
    events = [{"Action": "run"}, {"Action": "output", "Output": output}, {"Action": end}]
    cases = go_test.parse_log(
        "\n".join(json.dumps(each | {"Package": "p", "Test": "TestA"}) for each in events)
    )
    assert (
        may_have_stopped(
            SourceTree(tree), "go test", None, ParsedReports("", cases, ["go test"]), failed=True
        )
        == expected
    )


TWO_TESTS = CASE.format(False) + "    def test_later(self): pass\n"


@pytest.mark.parametrize(
    "command",
    [
        "python -m unittest -f",
        "python -m pytest -x | cat",
        "python -m pytest --maxfail=1 --junitxml=own.xml >log",
    ],
)
async def test_a_runners_fail_fast_option_is_ignored(prepare_pytest, tree, command):
    run = await (await prepare_pytest({"test_a.py": TWO_TESTS}, command)).test(tree)
    assert (len(run.failed), len(run.passed)) == (1, 1), run.result.output


@pytest.mark.parametrize(
    ("command", "planned"),
    [
        ("go test -failfast ./...", "go test -json -count=1 ./..."),
        ("./mvnw test", "./mvnw --fail-at-end test"),
        ("mvn -fae test", "mvn -fae test"),
        ("gradle test", "gradle --continue test"),
    ],
)
def test_other_runners_are_told_to_continue_after_a_failure(tree, command, planned):
    assert planned in plan_tests(SourceTree(tree), command, Selection()).invocation.command
