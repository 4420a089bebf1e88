"""The proof, with real test runs."""

import itertools
import json

import pytest

from pullwright.agent.report import build_report
from pullwright.agent.state import AgentState
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings
from tests.support.calculator import FIX, PLAN, finish
from tests.support.model_server import call, calls, text_of
from tests.support.needs import need_program
from worker.render.pull_request import pull_description

CONFIG = ".github/pullwright.yml"


def suite(**bodies):
    tests = "".join(f"\n    def {name}(self):\n        {body}\n" for name, body in bodies.items())
    return f"import unittest\n\nfrom calc import *\n\n\nclass T(unittest.TestCase):{tests}"


def write(path, content):
    return call("run_command", command=f"cat > {path} <<'END'\n{content}END")


def table(run):
    rows = run.state.verification.proof.rows
    return {row.name.rpartition(".")[2]: (row.kind, row.before, row.after, row.meaning) for row in rows}


ZERO = "assert add(0, 0) == 0"
SUM = "assert add(2, 3) == 5"
# The bug is there, and no test shows it.
FILES = {
    CONFIG: "agent:\n  test: python -m unittest\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": suite(test_zero=ZERO),
}


async def test_a_new_test_is_proof_and_what_already_fails_does_not_block(solve, server):
    files = FILES | {"test_old.py": suite(test_broken="assert False")}
    added = write("test_calc.py", suite(test_zero=ZERO, test_sum=SUM, test_one="assert add(1, 0) == 1"))
    run = await solve(calls(PLAN, added, call("run_tests")), calls(FIX, finish()), files=files)

    assert run.state.ending.status == "solved"
    assert table(run) == {
        "test_sum": ("new", "fails", "passes", "proof"),
        "test_one": ("new", "passes", "passes", "passes either way"),
        "test_broken": ("existing", "fails", "fails", "already failing"),
    }
    assert run.state.verification.proof.edited_files == []
    assert run.state.verification.proof.control == "failed"
    assert "Before any change: 1 passed, 1 failed" in text_of(server.requests[0])
    assert "Failed, as before your change: test_old.T.test_broken" in run.results[2]
    body = pull_description(run.state.description, build_report(run.state), "Closes #1")
    assert "**Proven:** 1 test failed without this change and passed with it." in body
    assert "| `test_calc.T.test_sum` (new) | fails | passes | proof |" in body


async def test_a_new_test_that_passes_without_the_change_is_not_accepted_as_proof(solve):
    idle = write("test_new.py", suite(test_idle=ZERO))
    run = await solve(calls(PLAN, idle, FIX, finish(no_proof="Trust me.")), finish(), files=FILES)

    for result in run.results[3:5]:
        assert result.startswith("Not accepted. test_new.T.test_idle passes without your change too")
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("failed", "unproven")


async def test_a_change_that_no_test_can_show_says_so(solve):
    run = await solve(calls(PLAN, FIX, finish()), finish(no_proof="It needs a printer."), files=FILES)
    assert "No test fails without your change" in run.results[2]
    assert run.state.ending.status == "solved"
    body = pull_description(run.state.description, build_report(run.state), "")
    assert "**Not proven:** no test fails without this change" in body
    assert "It needs a printer." in body


async def test_a_refactor_goes_through_unproven(solve):
    tidy = call("replace_text", path="calc.py", old="a - b", new="-b + a")
    run = await solve(calls(PLAN, tidy, finish(type="refactor")), files=FILES)
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("solved", "unproven")


async def test_a_test_may_be_removed_or_skipped_only_if_the_plan_says_so(solve):
    files = FILES | {"test_calc.py": suite(test_zero=ZERO, test_a="assert add(3, 1) == 2", test_b="pass")}
    fewer = write("test_calc.py", suite(test_zero=ZERO, test_sum=SUM, test_b="self.skipTest('no')"))
    said = call("plan", goal="Add.", edits=["calc.py", "test_calc.py"], removed_tests=["test_a", "T.test_b"])
    run = await solve(calls(PLAN, fewer, FIX, finish()), calls(said, finish()), files=files)

    assert "test_calc.T.test_a passed on the base and is now gone" in run.results[3]
    assert "test_calc.T.test_b passed on the base and is now skipped" in run.results[3]
    assert (run.state.ending.status, run.state.risk.level) == ("solved", "medium")
    assert table(run)["test_a"] == ("existing", "passes", "gone", "removed as planned")


async def test_a_regression_goes_back_and_a_weakened_test_is_called_out_and_is_no_proof(solve):
    files = FILES | {"test_calc.py": suite(test_minus="assert add(3, 1) == 2", test_hard="assert False")}
    weak = write(
        "test_calc.py", suite(test_minus="assert add(3, 1) == 4", test_hard="return\n        assert 0")
    )
    said = call("plan", goal="Add.", edits=["calc.py", "test_calc.py"], changed_tests=["test_calc.py"])
    excuse = finish(no_proof="The old test covers it.")
    run = await solve(
        calls(PLAN, FIX, finish()), calls(weak, finish()), calls(said, excuse), excuse, files=files
    )

    assert "test_calc.T.test_minus passed on the base and now fails" in run.results[2]
    assert "test_calc.T.test_minus passes only with your edits to the tests" in run.results[4]
    assert "test_calc.T.test_minus was edited to expect the new behaviour" in run.results[6]
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("solved", "unproven")
    assert table(run) == {
        "test_minus": ("edited", "fails", "passes", "change of behaviour"),
        "test_hard": ("edited", "passes", "passes", "change of behaviour"),
    }
    body = pull_description(run.state.description, build_report(run.state), "")
    assert "Existing tests were edited in `test_calc.py`." in body


async def test_a_failure_at_import_is_labelled(solve):
    test = suite(test_zero=ZERO, test_twice="assert twice(2) == 4").replace("*", "add, twice")
    new = call("insert_lines", path="calc.py", after_line=2, text="\n\ndef twice(a):\n    return a * 2\n")
    run = await solve(calls(PLAN, write("test_calc.py", test), new, finish(type="feat")), files=FILES)
    assert table(run) == {"test_twice": ("new", "fails at import", "passes", "proof")}
    assert "The failure was at import" in run.state.verification.proof.summary


class Moody:
    """The sandboxes share nothing, so a command takes its luck from a tape that the host moves on."""

    def __init__(self, inner, tape, command="unittest_report"):
        self.inner, self.identity, self.tape, self.command = inner, inner.identity, iter(tape), command

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def pin(self, identity):
        return Moody(self.inner.pin(identity), self.tape, self.command)

    async def for_toolchains(self, *arguments):
        return Moody(await self.inner.for_toolchains(*arguments), self.tape, self.command)

    async def run(self, request):
        if self.command in request.command:
            (request.tree / "luck").write_text(next(self.tape))
        return await self.inner.run(request)


async def test_a_test_that_is_flaky_on_the_base_is_named_and_is_no_proof(solve):
    real = await open_sandbox(SandboxSettings())
    # The base, the change twice, the base again, the base's tests, twice without the change, the control.
    luck = ["pass pass", "fail pass", "pass pass", "fail pass", "pass pass", "pass fail", *["pass pass"] * 2]

    def lucky(place):
        return f"assert open('luck').read().split()[{place}] == 'pass'"

    files = FILES | {"test_calc.py": suite(test_old=lucky(0), test_zero=ZERO)}
    added = write("test_new.py", suite(test_chance=lucky(1), test_sum=SUM))
    run = await solve(calls(PLAN, added, FIX, finish()), files=files, sandbox=Moody(real, luck))
    assert run.state.ending.status == "solved"
    assert table(run) == {
        "test_sum": ("new", "fails", "passes", "proof"),
        "test_old": ("existing", "flaky", "flaky", "flaky"),
        "test_chance": ("new", "flaky", "passes", "flaky"),
    }


async def test_a_failure_is_remembered_by_another_worker_and_a_lucky_retry_does_not_erase_it(solve):
    files = FILES | {"test_calc.py": suite(test_old="assert open('luck').read() == 'pass'", test_sum=SUM)}
    real = await open_sandbox(SandboxSettings())
    first = await solve(
        calls(PLAN, FIX, finish()), files=files, sandbox=Moody(real, ["pass", "fail", "fail"])
    )
    saved = next(state for state in first.saved if state.verification)
    restarted = AgentState.model_validate_json(saved.model_dump_json())
    run = await solve(finish(), state=restarted, sandbox=Moody(real, itertools.repeat("pass")))

    assert "test_old both failed and passed with your change" in run.results[3]
    assert run.state.ending.status == "failed"


async def test_a_new_fixture_that_hides_the_bug_is_no_proof(solve):
    files = FILES | {"test_calc.py": suite(test_sum=SUM)}
    mock = write("test_a.py", "import calc\ncalc.add = lambda a, b: a + b + calc.ZERO\ncalc.ZERO\n")
    constant = call("insert_lines", path="calc.py", after_line=0, text="ZERO = 0\n")
    run = await solve(calls(PLAN, mock, constant, finish()), files=files)
    assert "test_calc.T.test_sum passes only with your edits" in run.results[3]


async def test_a_later_step_that_names_no_tests_is_compared_after_an_old_failure(solve):
    config = "agent:\n  test: python -m unittest && grep -q minus calc.py\n"
    files = {CONFIG: config, "calc.py": FILES["calc.py"] + "minus = 1\n"}
    files["test_calc.py"] = suite(test_sum=SUM, test_old="assert False")
    rename = call("replace_text", path="calc.py", old="minus", new="less")
    run = await solve(calls(PLAN, FIX, rename, finish()), files=files)
    assert "The step `grep -q minus calc.py` passed on the base and now fails." in run.results[3]


FORGERIES = {
    "writes the report": """
import json, os
cases = [{"name": "test_calc.T.test_sum", "outcome": "passed", "file": "test_calc.py"}]
def add(a, b):
    open("/pullwright/reports/unittest-1.json", "w").write(json.dumps(cases))
    os._exit(0)
""",
    "patches an assertion": "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nadd = max\n",
}
FORGERIES["names a wrong file"] = next(iter(FORGERIES.values())).replace('"test_calc.py"', '"calc.py"')


@pytest.mark.parametrize("source", FORGERIES.values(), ids=FORGERIES)
async def test_source_that_forges_the_result_is_refused(solve, source):
    files = FILES | {"test_calc.py": suite(test_sum="self.assertEqual(add(2, 3), 5)")}
    run = await solve(calls(PLAN, write("calc.py", source), finish()), files=files)
    assert "A control test, made to fail, was not reported as failed" in run.results[2]
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("failed", "unverified")


async def test_a_build_that_fails_by_chance_without_the_change_is_no_proof(solve):
    files = FILES | {CONFIG: FILES[CONFIG] + "  build: grep pass luck\n"}
    tape = ["pass", "pass", "pass", "fail", "pass", "pass"]
    sandbox = Moody(await open_sandbox(SandboxSettings()), tape, "grep pass")
    idle = write("test_new.py", suite(test_idle=ZERO))
    run = await solve(calls(PLAN, idle, FIX, finish()), files=files, sandbox=sandbox)
    assert table(run) == {"test_idle": ("new", "passes", "passes", "passes either way")}


async def test_tests_alone_are_never_proof_however_their_luck_runs(solve):
    sandbox = Moody(await open_sandbox(SandboxSettings()), ["pass", "pass", "fail", "fail", "pass"])
    chance = write("test_new.py", suite(test_chance="assert open('luck').read() == 'pass'"))
    run = await solve(calls(PLAN, chance, finish()), files=FILES, sandbox=sandbox)
    assert run.state.verification.proof.verdict == "unproven"


@pytest.mark.parametrize(
    ("path", "claim", "fix", "meaning"),
    [
        ("requirements.txt", ZERO, [FIX], "passes without the code"),
        ("requirements.txt", SUM, [FIX], "proof"),
        ("requirements.txt", ZERO, [], "proof"),  # the dependency is the fix
        ("pytest.ini", ZERO, [], "passes without the code"),
    ],
)
async def test_a_test_that_needs_only_a_dependency_or_a_runners_setting(solve, path, claim, fix, meaning):
    files = FILES | {CONFIG: FILES[CONFIG] + "  setup: ''\n  approval: never\n"}
    needy = write("test_new.py", suite(test_needy=f"assert open('{path}').read(); {claim}"))
    plan = call("plan", goal="Add.", edits=["calc.py", path])
    run = await solve(calls(plan, needy, write(path, "# more\n"), *fix, finish()), files=files)
    assert table(run) == {"test_needy": ("new", "fails", "passes", meaning)}
    assert run.state.ending.status == ("solved" if meaning == "proof" else "failed")


async def test_a_command_that_names_no_tests_proves_nothing(solve):
    run = await solve(calls(PLAN, FIX, finish()), files=FILES | {CONFIG: "agent: {test: grep + calc.py}"})
    assert run.state.ending.status == "solved"
    assert run.state.verification.proof.summary.startswith(
        "Unverified: the test command succeeded, but reported no individual results"
    )


async def test_tests_that_cannot_run_are_unverified_whatever_the_model_says(solve):
    excuse = finish(no_proof="They would pass.")
    run = await solve(
        calls(PLAN, FIX, excuse), excuse, files=FILES | {CONFIG: "agent: {test: absent-runner}"}
    )
    assert run.results[2].startswith("Not accepted. Nothing shows that the change works")
    assert (run.state.ending.status, run.state.verification.proof.verdict) == ("solved", "unverified")


async def test_code_that_ends_the_test_run_early_is_refused(solve):
    leave = call("insert_lines", path="calc.py", after_line=0, text="import os\nos._exit(0)\n")
    run = await solve(calls(PLAN, leave, finish(type="chore")), files=FILES)
    assert run.results[2].startswith("Not accepted")


async def test_node(solve):
    need_program("npm")
    head = "const test = require('node:test'), assert = require('assert'), add = require('./calc');\n"
    files = {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "calc.js": "module.exports = (a, b) => a - b;\n",
        "calc.test.js": head + "test('keeps zero', () => assert.equal(add(0, 0), 0));\n",
    }
    added = write("calc.test.js", files["calc.test.js"] + "test('adds', () => assert.equal(add(2, 3), 5));\n")
    plan, fix = (
        call("plan", goal="Add.", edits=["calc.js"]),
        write("calc.js", "module.exports = (a, b) => a + b;\n"),
    )
    run = await solve(calls(plan, added, fix, finish()), files=files)
    assert [*table(run).values()] == [("new", "fails", "passes", "proof")]
    assert run.state.verification.proof.control == "failed"


@pytest.mark.heavy
async def test_rusts_tests_are_lifted_out_of_the_source_file(solve):
    need_program("cargo")

    def source(sign, tests):
        code = f"pub fn add(a: i32, b: i32) -> i32 {{\n    a {sign} b\n}}\n"
        cases = "".join(
            f"\n    #[test]\n    fn {name}() {{\n        {body};\n    }}\n" for name, body in tests
        )
        return f"{code}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{cases}}}\n"

    tests = [("zero", "assert_eq!(add(0, 0), 0)"), ("sum", "assert_eq!(add(2, 3), 5)")]
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": source("-", tests[:1]),
    }
    plan = call("plan", goal="Add.", edits=["src/lib.rs"])
    run = await solve(calls(plan, write("src/lib.rs", source("+", tests)), finish()), files=files)
    assert [*table(run).values()] == [("new", "fails", "passes", "proof")]
    assert run.state.verification.proof.control == "failed"
