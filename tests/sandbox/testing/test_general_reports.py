"""A command that no known runner names gets names from its TAP output and the files that it writes."""

import pytest

from pullwright.sandbox.base import CommandRequest, ResourceLimits
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.results import NO_NAMES_WARNING
from pullwright.sandbox.testing.run import run_tests
from tests.support.repos import write

UNITTEST = "python3 -m unittest test_a"
FILES = {"test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"}


def junit(*names):
    cases = (
        f'<testcase classname="{each.rpartition(".")[0]}" name="{each.rpartition(".")[2]}"/>'
        for each in names
    )
    return f"<testsuite>{''.join(cases)}</testsuite>"


@pytest.fixture
def run(sandbox, scratch, tree):
    def run(command, files=None, report=None, folder=".", seconds=60):
        write(tree, FILES | (files or {}))
        request = CommandRequest(tree, command, ResourceLimits(seconds=seconds))
        return run_tests(sandbox, request, Selection(), scratch, folder, report)

    return run


async def test_long_tap_is_read_whole(run):
    result = await run("seq 20000 | sed 's/.*/ok & - a rather long name &/'; echo 1..20000")
    assert (len(set(result.passed)), result.runner, result.problem) == (20000, "TAP", None)


async def test_each_step_has_its_own_tap_beside_a_known_runner(run):
    files = {"one": "1..1\nnot ok 1 - x\n", "two": "1..1\nok 1 - x\n"}
    result = await run(f"cat one && {UNITTEST} && cat two", files)
    assert [step.tests for step in result.steps] == [["x"], ["test_a.A.test_a"], ["x (step 3)"]]
    assert (result.failed, "\x1b" in result.result.output) == (["x"], False)


async def test_the_commands_of_a_script_that_prints_tap_are_not_steps(run):
    files = {
        "lib": 'check() { echo "ok $1 - $2"; }',
        "t.sh": ". ./lib; ls absent; check 1 a; check 2 b; echo 1..2",
    }
    result = await run("env true && sh t.sh", files)
    assert [(step.state, step.tests) for step in result.steps] == [("passed", []), ("passed", ["a", "b"])]


async def test_a_stream_that_ends_early_does_not_pass(run):
    result = await run("cat out", {"out": "1..2\nok 1 - a\n"})
    assert "did not run to its end" in result.problem


async def test_a_time_limit_leaves_partial_results_that_are_marked(run):
    live = """echo '{"name": "a", "outcome": "failed"}\n{"name": "cut' >/pullwright/reports/live-1.jsonl"""
    result = await run(
        "cat tap && sh <go",
        {"tap": "1..1\nok 1 b\n", "go": f"{live}; sleep 60"},
        seconds=2,
    )
    assert (result.tally(), result.ended_early, result.warnings) == (
        "incomplete: 1 passed, 1 failed",
        True,
        [],
    )


@pytest.mark.parametrize(
    ("command", "report", "expected"),
    [
        ("cp new sub/r.xml", None, ["c > new"]),
        ("cp new old.xml", None, ["c > new"]),
        ("cp new r.out", "./*.out", ["c > new"]),
        ("cp new sub/r.out", "/workspace/**/*.out", ["c > new"]),
        ("cat tap | tee r.tap", None, ["new"]),
        ("cp tap r.tap; cat r.tap", None, ["new"]),
        (f"{UNITTEST} && cp both r.out", "r.out", ["test_a.A.test_a", "c > new"]),
        (f"{UNITTEST} && cp same r.xml", None, ["test_a.A.test_a"]),
        (f"cp old.xml sub && {UNITTEST}", None, ["test_a.A.test_a"]),
        ("eslint() { echo 1..1; echo ok 1 a.js; }; eslint; cp new r.xml", None, ["c > new"]),
        (f"{UNITTEST} && cp new r.xml", None, ["test_a.A.test_a", "c > new"]),
    ],
)
async def test_a_report_that_the_run_wrote_counts_once(run, command, report, expected):
    files = {
        "new": junit("c.new"),
        "same": junit("test_a.A.test_a"),
        "both": junit("test_a.A.test_a", "c.new"),
    }
    files |= {"old.xml": junit("c.old"), "sub/keep": "", "tap": "1..1\nok 1 new\n"}
    result = await run(command, files, report)
    assert (result.passed, result.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("command", "report", "warning"),
    [
        ("true", "*.xml", "matches no file"),
        ("mv old.xml moved.xml", "*.xml", "matches no file"),
        (
            "ln -s {outside}/r.xml link.xml; ln -s {outside} folder; mkfifo pipe.xml",
            "**/*.xml",
            "matches no file",
        ),
        ("true", "../outside/*.xml", "not a glob of files inside the repository"),
        ("echo '<a' >r.xml", "r.xml", "r.xml was not read: it is not well-formed"),
        ("truncate -s 65M r.xml", "r.xml", "past the limit of 64 MB"),
    ],
)
async def test_any_other_file_gives_no_names_and_a_warning(run, scratch, command, report, warning):
    write(scratch, {"outside/r.xml": junit("c.outside")})
    result = await run(command.format(outside=scratch / "outside"), {"old.xml": junit("c.old")}, report)
    assert (result.named, result.warnings[1:]) == (False, [NO_NAMES_WARNING])
    assert warning in result.warnings[0]


async def test_the_glob_starts_in_the_projects_folder(run):
    result = await run("cp new r.out; cp new ../r.out", {"a[1]/new": junit("c.new")}, "*.out", "a[1]")
    assert result.passed == ["c > new"]


@pytest.mark.parametrize(
    ("write_report", "cause"),
    [("echo '{cut' >", "is malformed"), ("truncate -s 65M", "past the limit of 64 MB")],
)
async def test_a_runners_report_that_cannot_be_read_gives_a_warning(run, write_report, cause):
    result = await run(f"{UNITTEST} && {write_report} /pullwright/reports/jest-1.json")
    [warning] = result.warnings
    assert result.passed == ["test_a.A.test_a"] and "jest" in warning and cause in warning
