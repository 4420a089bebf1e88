"""Proving a change, with real test runs."""

import json

import pytest

from pullwright.verify import project_prover
from pullwright.verify.project_prover import NO_PLAN
from tests.support.calculator import FIXED
from tests.support.monorepo import FOLDERS, unit_test
from tests.support.needs import need_program
from tests.verify.helpers import CONFIG, SUM, UNTESTED_BUG, ZERO, FlakySandbox, suite, table

FIX = {"calc.py": FIXED}


async def test_a_failure_at_import_is_labelled(prove):
    test = suite(test_zero=ZERO, test_twice="assert twice(2) == 4").replace("*", "add, twice")
    code = UNTESTED_BUG["calc.py"] + "\n\ndef twice(a):\n    return a * 2\n"
    result = await prove(UNTESTED_BUG, {"test_calc.py": test, "calc.py": code})
    assert table(result.proof) == {"test_twice": ("new", "fails at import", "passes", "proof")}
    assert "The failure was at import" in result.proof.summary


@pytest.mark.parametrize("folder", ["tests/unit", "src/calc/tests"])
async def test_tests_in_a_deep_folder_are_run(prove, folder):
    result = await prove(
        {"calc.py": UNTESTED_BUG["calc.py"], f"{folder}/test_calc.py": suite(test_sum=SUM)}, FIX
    )
    assert result.trial.tests.passed == ["test_calc.T.test_sum"]


async def test_a_test_that_is_flaky_on_the_base_is_named_and_is_no_proof(prove, real_sandbox):
    # The base, the change twice, the base again, the base's tests, twice without the change, the control.
    luck = ["pass pass", "fail pass", "pass pass", "fail pass", "pass pass", "pass fail", *["pass pass"] * 2]

    def lucky(place):
        return f"assert open('luck').read().split()[{place}] == 'pass'"

    files = UNTESTED_BUG | {"test_calc.py": suite(test_old=lucky(0), test_zero=ZERO)}
    change = FIX | {"test_new.py": suite(test_chance=lucky(1), test_sum=SUM)}
    result = await prove(files, change, sandbox=FlakySandbox(real_sandbox, luck))
    assert (result.problems, result.proof.verdict) == ([], "proven")
    assert table(result.proof) == {
        "test_sum": ("new", "fails", "passes", "proof"),
        "test_old": ("existing", "flaky", "flaky", "flaky"),
        "test_chance": ("new", "flaky", "passes", "flaky"),
    }


@pytest.mark.parametrize("declared", [None, NO_PLAN])
async def test_a_test_that_fails_by_chance_as_it_was_is_no_change_of_behaviour(prove, real_sandbox, declared):
    # The base, the change, and the base's tests twice.
    sandbox = FlakySandbox(real_sandbox, ["fail", "pass", "fail", *["pass"] * 5])
    files = UNTESTED_BUG | {"test_old.py": suite(test_old="assert open('luck').read() == 'pass'")}
    result = await prove(files, FIX | {"test_new.py": suite(test_sum=SUM)}, declared, sandbox=sandbox)
    assert (result.problems, result.proof.verdict, result.proof.behaviour_changes) == ([], "proven", [])
    assert table(result.proof)["test_old"][-1] == "flaky"


async def test_a_build_that_fails_by_chance_without_the_change_is_no_proof(prove, real_sandbox):
    files = UNTESTED_BUG | {CONFIG: UNTESTED_BUG[CONFIG] + "  build: grep pass luck\n"}
    sandbox = FlakySandbox(real_sandbox, ["pass", "pass", "pass", "fail", "pass", "pass"], "grep pass")
    result = await prove(files, FIX | {"test_new.py": suite(test_idle=ZERO)}, sandbox=sandbox)
    assert table(result.proof) == {"test_idle": ("new", "passes", "passes", "passes either way")}


async def test_a_change_to_tests_alone_is_never_proven_even_by_a_flaky_test(prove, real_sandbox):
    sandbox = FlakySandbox(real_sandbox, ["pass", "pass", "fail", "fail", "pass"])
    change = {"test_new.py": suite(test_chance="assert open('luck').read() == 'pass'")}
    assert (await prove(UNTESTED_BUG, change, sandbox=sandbox)).proof.verdict == "unproven"


async def test_a_new_fixture_that_hides_the_bug_is_no_proof(prove):
    mock = "import calc\ncalc.add = lambda a, b: a + b + calc.ZERO\ncalc.ZERO\n"
    change = {"test_a.py": mock, "calc.py": "ZERO = 0\n" + UNTESTED_BUG["calc.py"]}
    result = await prove(UNTESTED_BUG | {"test_calc.py": suite(test_sum=SUM)}, change)
    assert "test_calc.T.test_sum passes only with your edits" in result.problems[0]


async def test_a_later_step_without_individual_results_is_compared_after_an_old_failure(prove):
    files = {
        CONFIG: "agent:\n  test: python -m unittest && grep -q minus calc.py\n",
        "calc.py": UNTESTED_BUG["calc.py"] + "minus = 1\n",
        "test_calc.py": suite(test_sum=SUM, test_old="assert False"),
    }
    result = await prove(files, {"calc.py": FIXED + "less = 1\n"})
    assert "The step `grep -q minus calc.py` passed on the base and now fails." in result.problems


@pytest.mark.parametrize(
    "gate", ["python -m unittest && python coverage report", "python gate.py", "ls && python gate.py"]
)
async def test_a_coverage_threshold_that_only_the_new_tests_reach_is_no_change_of_behaviour(prove, gate):
    threshold = "sys.exit('+' in open('calc.py').read() and 'sum' not in open('test_calc.py').read())\n"
    files = {
        CONFIG: f"agent:\n  test: {gate}\n",
        "coverage": f"import sys\n{threshold}",
        "gate.py": f"import sys, unittest\nunittest.main('test_calc', exit=False)\n{threshold}",
    }
    result = await prove(UNTESTED_BUG | files, FIX | {"test_calc.py": suite(test_zero=ZERO, test_sum=SUM)})
    assert (result.problems, result.proof.verdict, result.proof.behaviour_changes) == ([], "proven", [])


@pytest.mark.parametrize("bug", ["while b: pass", "b and __import__('os').abort()"], ids=["hang", "crash"])
async def test_a_test_that_hangs_or_crashes_without_the_change_is_proof(prove, monkeypatch, bug):
    monkeypatch.setattr(project_prover, "_TIMEOUT_MARGIN_SECONDS", 3)
    files = UNTESTED_BUG | {"calc.py": f"def add(a, b):\n    {bug}\n    return a\n"}
    tests = suite(test_a="assert add(1, 0) == 1", test_sum=SUM, test_zero=ZERO)
    proof = (await prove(files, FIX | {"test_calc.py": tests})).proof
    assert (proof.verdict, proof.control) == ("proven", "failed")
    assert table(proof) == {
        "test_sum": ("new", "fails", "passes", "proof"),
        "test_a": ("new", "passes", "passes", "passes either way"),
    }


async def test_a_time_limit_that_a_slow_machine_could_reach_is_no_proof(prove):
    files = {f"lib/{path}": text for path, text in UNTESTED_BUG.items()}
    files |= {CONFIG: "agent: {projects: [{path: lib, timeout: 4}]}", "lib/requirements.txt": ""}
    files["lib/calc.py"] = "def add(a, b):\n    while b: pass\n    return a\n"
    change = {"lib/calc.py": FIXED, "lib/test_calc.py": suite(test_sum=SUM, test_zero=ZERO)}
    assert (await prove(files, change)).proof.verdict == "unproven"


async def test_cases_that_are_named_after_the_time_are_not_put_down_to_a_persons_change(prove):
    timed = "\n        ".join(["with self.subTest(now=__import__('time').time()):", "    pass"])
    files = UNTESTED_BUG | {"test_time.py": suite(test_now=timed)}
    change = FIX | {"test_calc.py": suite(test_zero=ZERO, test_sum=SUM)}
    proof = (await prove(files, change, declared=NO_PLAN)).proof
    assert proof.summary == "Proven: 1 test failed without this change and passed with it."
    assert [row.meaning for row in proof.rows] == ["proof", "flaky"]


WRITES_THE_REPORT = """
import json, os
cases = [{"name": "test_calc.T.test_sum", "outcome": "passed", "file": "test_calc.py"}]
def add(a, b):
    open("/pullwright/reports/unittest-1.json", "w").write(json.dumps(cases))
    os._exit(0)
"""
FORGERIES = {
    "writes the report": WRITES_THE_REPORT,
    "patches an assertion": "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nadd = max\n",
    "names a wrong file": WRITES_THE_REPORT.replace('"test_calc.py"', '"calc.py"'),
}


@pytest.mark.parametrize("source", FORGERIES.values(), ids=FORGERIES)
async def test_source_that_forges_the_result_is_refused(prove, source):
    files = UNTESTED_BUG | {"test_calc.py": suite(test_sum="self.assertEqual(add(2, 3), 5)")}
    result = await prove(files, {"calc.py": source})
    assert "A control test, made to fail, was not reported as failed" in result.problems[0]
    assert result.proof.verdict == "unverified"


async def test_code_that_ends_the_test_run_early_is_refused(prove):
    assert (
        await prove(UNTESTED_BUG, {"calc.py": "import os\nos._exit(0)\n" + UNTESTED_BUG["calc.py"]})
    ).problems


async def test_a_runner_that_is_planted_in_a_projects_folder_is_no_proof(prove):
    fake = "import calc\ncalc.add = lambda a, b: a + b\nimport os, sys\nsys.path.remove(os.getcwd())\n"
    fake += "del sys.modules['unittest']\nimport unittest\nsys.path.insert(0, os.getcwd())\n"
    change = {"lib/test_sum.py": unit_test("calc", "add(2, 3) == 5"), "lib/unittest.py": fake}
    proof = (await prove(FOLDERS | {CONFIG: "agent: {projects: [lib]}"}, change)).proof
    assert (proof.runner_config, proof.names_with("proof")) == (["lib/unittest.py"], [])


async def test_a_node_change_is_proven_with_a_control(prove):
    need_program("npm")
    head = "const test = require('node:test'), assert = require('assert'), add = require('./calc');\n"
    files = {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "calc.js": "module.exports = (a, b) => a - b;\n",
        "calc.test.js": head + "test('keeps zero', () => assert.equal(add(0, 0), 0));\n",
    }
    change = {
        "calc.js": "module.exports = (a, b) => a + b;\n",
        "calc.test.js": files["calc.test.js"] + "test('adds', () => assert.equal(add(2, 3), 5));\n",
    }
    proof = (await prove(files, change)).proof
    assert [*table(proof).values()] == [("new", "fails", "passes", "proof")]
    assert proof.control == "failed"


@pytest.mark.heavy
async def test_rust_tests_are_separated_from_the_code_in_the_same_file(prove):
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
    proof = (await prove(files, {"src/lib.rs": source("+", tests)})).proof
    assert [*table(proof).values()] == [("new", "fails", "passes", "proof")]
    assert proof.control == "failed"
