"""Noticing that the model is stuck."""

from pullwright.agent.report import build_report
from tests.agent.helpers import CALC_ONLY
from tests.support.calculator import FILES, PLAN
from tests.support.model_server import call, calls


async def test_a_repeated_call_gets_a_warning_and_then_stops_the_run(solve, model):
    model.respond = lambda _: call("read_file", path="calc.py")
    run = await solve(files=CALC_ONLY)
    assert ["Do something different" in result for result in run.results] == [False, False, True, True, True]
    assert run.state.ending.reason.startswith("The agent was stuck: it made the same call 5 times")


async def test_a_repeated_failure_gets_a_warning_and_then_stops_the_run_with_what_was_tried(solve_in_sandbox):
    def attempt(number):
        edit = call("insert_lines", path="calc.py", after_line=0, text=f"# {number}\n")
        return calls(edit, call("run_tests", hypothesis=f"Cause {number}"))

    run = await solve_in_sandbox(PLAN, *map(attempt, range(9)))
    failures = run.results[2::2]
    assert ["in the same way" in result for result in failures] == [False] * 2 + [True] * 4
    assert "- Cause 0. Result: 1 failed, test_calc.AddTest.test_add\n- Cause 1." in failures[1]
    report = build_report(run.state)
    assert (report.status, len(report.attempts)) == ("failed", 6)
    assert report.attempts[0].hypothesis == "Cause 0"
    assert "failed in the same way 6 times" in report.reason


async def test_a_failure_that_the_base_has_too_does_not_count_as_being_stuck(solve_in_sandbox):
    def step(number):
        edit = call("insert_lines", path="calc.py", after_line=0, text=f"# {number}\n")
        return calls(edit, call("run_tests"))

    files = FILES | {"test_fine.py": FILES["test_calc.py"].replace("5", "-1")}
    run = await solve_in_sandbox(
        PLAN, *map(step, range(3)), call("run_tests", hypothesis="A sign."), files=files
    )
    assert "No test fails that did not fail before" in run.results[7]
    for result in run.results[2:7:2]:
        assert "No test fails that did not fail before" in result
        assert "work out the cause" not in result and "in the same way" not in result
