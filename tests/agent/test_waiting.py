"""Plans, risk and people. Each wait goes through JSON and is taken up in a new workspace."""

from dataclasses import replace

import pytest

from pullwright.agent import approval
from pullwright.agent.report import build_report
from pullwright.agent.risk import rate_plan
from pullwright.agent.state import AgentResult, AgentState, AgentTask, FollowUp, Plan
from pullwright.config.models import AgentConfig
from tests.agent.conftest import BUDGET, Run
from tests.support.calculator import FILES, FIX, FIXED, PLAN, finish
from tests.support.model_server import call, calls, text_of
from tests.support.repos import git, make_repo, write

# With no tests to run, a run is quick.
BARE = {"calc.py": FILES["calc.py"]}
RISKY = call("plan", goal="Make add add.", edits=["calc.py"], risk="high", risks=["Callers subtract."])


def stored(run):
    return AgentState.model_validate_json(run.state.model_dump_json())


def begun(tmp_path, files=BARE, **task):
    clone = make_repo(tmp_path / "clone", files)
    return AgentState(task=AgentTask(title="Adding is wrong", **task), base=git(clone, "rev-parse", "HEAD"))


async def test_a_risky_plan_waits_and_approval_carries_on_with_the_same_reply(solve, server):
    state = stored(await solve(calls(RISKY, FIX, finish()), files=BARE))
    assert (state.wait.kind, state.patch, build_report(state).status) == ("plan", b"", "needs_input")
    with pytest.raises(approval.CommandNotApplicable, match="no longer what is waiting"):
        approval.approve(state, "0" * 16)
    assert (await solve(state=state)).state.wait

    approval.approve(state, state.wait.hash)
    run = await solve(state=state)
    assert (run.state.ending.status, run.files["calc.py"].decode()) == ("solved", FIXED)
    assert len(server.asked(None)) == 1


async def test_a_revision_needs_a_new_plan_which_the_old_approval_does_not_fit(solve, server):
    state = stored(await solve(calls(RISKY, FIX), files=BARE))
    old = state.wait.hash
    approval.revise(state, "Keep the old function.")
    run = await solve(FIX, RISKY, state=state)
    assert "Keep the old function." in text_of(server.requests[1])
    assert run.results[1].startswith("Not run")
    assert "Call plan" in run.results[2]
    assert (state.wait.kind, state.patch) == ("plan", b"")
    with pytest.raises(approval.CommandNotApplicable):
        approval.approve(state, old)


async def test_a_revision_during_the_last_step_is_not_lost(solve, server, monkeypatch):
    async def save(run, state):
        if state.phase == "verify" and not state.guidance:
            approval.revise(state, "Add a docstring too.")

    monkeypatch.setattr(Run, "save", save)
    run = await solve(calls(PLAN, FIX, finish()), calls(PLAN, finish()), files=BARE)
    assert "Add a docstring too." in text_of(server.asked(None)[1])
    assert (run.state.ending.status, run.state.steps) == ("solved", 2)


async def test_an_answer_continues_the_run(solve, server):
    state = stored(await solve(call("ask", question="Integers or floats?"), files=BARE))
    assert (state.wait.kind, state.wait.text) == ("question", "Integers or floats?")
    with pytest.raises(approval.CommandNotApplicable, match="an answer"):
        approval.approve(state, state.wait.hash)
    approval.answer(state, "Floats.")
    assert (await solve(calls(PLAN, FIX, finish()), state=state)).state.ending.status == "solved"
    assert "Floats." in text_of(server.requests[1])


async def test_at_the_step_limit_it_waits_with_its_work_and_may_go_on(solve):
    budget = replace(BUDGET, steps=2)
    state = stored(await solve(PLAN, FIX, files=BARE, budget=budget))
    assert (state.wait.kind, build_report(state).files) == ("steps", ["calc.py"])
    approval.approve(state, state.wait.hash)
    run = await solve(finish(), state=state, budget=budget)
    assert (run.state.ending.status, run.files["calc.py"].decode()) == ("solved", FIXED)


async def test_risk_is_computed_again_on_the_diff(solve):
    slip = call("run_command", command="echo 'collect_ignore = []' > conftest.py")
    state = stored(await solve(calls(PLAN, FIX, slip, finish()), files=BARE))
    assert state.wait.kind == "diff"
    assert [reason.text for reason in state.risk.reasons] == [
        "It changes how the tests are run: conftest.py."
    ]


async def test_a_strangers_task_waits_for_approval_of_the_diff_whatever_the_config(solve, tmp_path):
    files = BARE | {".github/pullwright.yml": "agent: {approval: never, auto_approve: ['**']}"}
    state = stored(await solve(calls(PLAN, FIX, finish()), state=begun(tmp_path, files, trusted=False)))
    assert (state.wait.kind, "without write access" in state.wait.text) == ("diff", True)
    approval.approve(state, state.wait.hash)
    assert state.ending.status == "solved"


async def test_a_plan_is_checked_against_the_tree(solve):
    def plan(*edits):
        return call("plan", goal="Add.", edits=edits)

    wrong = plan({"path": "calk.py", "action": "update"}, "../x", ".github/ci.yml", "lib", "*.py")
    loose = plan(
        {"path": "/workspace/calc.py", "action": "create"}, "./new.py", {"path": "lib", "action": "remove"}
    )
    run = await solve(calls(wrong, plan(), FIX), loose, files=BARE | {"lib/a.py": ""})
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


async def test_already_done_is_an_outcome_and_the_tests_that_it_cites_must_pass(solve):
    def done(*tests):
        return call("already_done", reason="calc.py adds.", tests=tests)

    run = await solve(done("test_invented"), done("test_add"), files=FILES | {"calc.py": FIXED})
    assert "No test of this name passes: test_invented" in run.results[0]
    assert build_report(run.state).status == "already_done"


async def test_a_follow_up_starts_from_the_head_and_obeys_only_the_default_branchs_instructions(
    solve, server, tmp_path
):
    state = begun(tmp_path, FILES | {"calc.py": FIXED, "AGENTS.md": "Use tabs.\n"})
    write(tmp_path / "clone", {"calc.py": FILES["calc.py"], "AGENTS.md": "Use spaces.\n"})
    git(tmp_path / "clone", "commit", "--all", "--message", "Break it")
    state.task.follow_up = FollowUp(title="Tidy", merge_base=state.base, log="AssertionError: -1 != 5")
    state.base = git(tmp_path / "clone", "rev-parse", "HEAD")

    run = await solve(calls(PLAN, FIX, finish()), state=state)

    prompt = text_of(server.requests[0])
    assert "+    return a - b" in prompt
    assert "AssertionError: -1 != 5" in prompt
    instructions = prompt.partition('source="instruction files"')[2].partition("</untrusted>")[0]
    assert ("Use tabs." in instructions, "Use spaces." in instructions) == (True, False)
    assert (run.state.verification.proof.verdict, build_report(run.state).files) == ("proven", ["calc.py"])


def planned(*paths, **fields):
    state = AgentState(task=AgentTask(title="T"), base="0", plan=Plan(goal="G", edits=paths, **fields))
    state.risk = rate_plan(state.plan)
    return state


@pytest.mark.parametrize(
    ("state", "config", "waits"),
    [
        (planned("a.py"), {}, False),
        (planned("a.py"), {"approval": "low"}, True),
        (planned("a.py", risk="medium"), {"approval": "medium"}, True),
        (planned("db/migrate/1.rb", risk="low"), {}, True),
        (planned("db/migrate/1.rb"), {"approval": "never"}, False),
        (planned("tests/a.py", risk="high"), {"auto_approve": "tests/**"}, False),
        (planned("tests/a.py", "a.py", risk="high"), {"auto_approve": "tests/**"}, True),
    ],
)
def test_which_plans_wait(state, config, waits):
    assert bool(approval.wait_for_plan_approval(state, AgentConfig(**config))) == waits


@pytest.mark.parametrize(
    ("later", "waits"),
    [
        (planned("go.mod"), False),
        (planned("go.mod", "a.go", "b.go"), True),
        (planned("go.mod", "a.go", risk="high"), True),
    ],
)
def test_an_approval_covers_a_later_plan_only_if_it_goes_no_further(later, waits):
    state = planned("go.mod", "a.go")
    state.ending = approval.wait_for_plan_approval(state, AgentConfig())
    approval.approve(state, state.wait.hash)
    state.plan, state.risk = later.plan, later.risk
    assert bool(approval.wait_for_plan_approval(state, AgentConfig())) == waits


def test_an_order_that_does_not_fit_changes_nothing():
    state = planned("a.py")
    state.ending = AgentResult(status="solved")
    before = state.model_copy(deep=True)
    for order in approval.approve, approval.answer, approval.revise:
        with pytest.raises(approval.CommandNotApplicable):
            order(state, "text")
    assert state == before
