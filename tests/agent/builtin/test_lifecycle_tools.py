"""The tools with which the model plans, or ends a run without a change."""

from pullwright.agent.report import build_report
from tests.agent.helpers import CALC_ONLY
from tests.support.calculator import FILES, FIX, FIXED
from tests.support.model_server import call, calls


async def test_a_plan_is_checked_against_the_tree(solve):
    def plan(*edits):
        return call("plan", goal="Add.", edits=edits)

    wrong = plan({"path": "calk.py", "action": "update"}, "../x", ".github/ci.yml", "lib", "*.py")
    loose = plan(
        {"path": "/workspace/calc.py", "action": "create"}, "./new.py", {"path": "lib", "action": "remove"}
    )
    run = await solve(calls(wrong, plan(), FIX), loose, files=CALC_ONLY | {"lib/a.py": ""})
    for mistake in (
        "Did you mean calc.py?",
        "outside the repository",
        "protected",
        "is a folder",
        "one file's",
    ):
        assert mistake in run.results[0]
    assert "`edits` is empty" in run.results[1]
    assert "Call plan" in run.results[2]
    edits = [(edit.action, edit.path) for edit in run.state.plan.edits]
    assert edits == [("modify", "calc.py"), ("create", "new.py"), ("delete", "lib/a.py")]


async def test_already_done_is_an_outcome_and_the_tests_that_it_cites_must_pass(solve_in_sandbox):
    def done(*tests):
        return call("already_done", reason="calc.py adds.", tests=tests)

    run = await solve_in_sandbox(done("test_invented"), done("test_add"), files=FILES | {"calc.py": FIXED})
    assert "No test of this name passes: test_invented" in run.results[0]
    assert build_report(run.state).status == "already_done"
