"""Rating risk, and waiting for a person. Each wait is stored as JSON and resumed in a new workspace."""

from dataclasses import replace

import pytest

from pullwright.agent import approval
from pullwright.agent.approval import rate_diff, rate_plan
from pullwright.agent.report import AgentReport, build_report
from pullwright.agent.state import AgentResult, AgentState, AgentTask, Plan, Wait
from pullwright.config import AgentConfig
from pullwright.git.diff import added_file
from tests.agent.helpers import BUDGET, CALC_ONLY, RecordedRun
from tests.support.calculator import FIX, FIXED, PLAN, finish
from tests.support.model_server import call, calls, text_of
from tests.support.repos import git, make_repo
from worker.render.agent import request_comments

RISKY = call("plan", goal="Make add add.", edits=["calc.py"], risk="high", risks=["Callers subtract."])


def reloaded(run):
    return AgentState.model_validate_json(run.state.model_dump_json())


def new_state(tmp_path, files=CALC_ONLY, **task):
    clone = make_repo(tmp_path / "clone", files)
    return AgentState(task=AgentTask(title="Adding is wrong", **task), base=git(clone, "rev-parse", "HEAD"))


async def test_a_risky_plan_waits_and_approval_resumes_the_same_reply(solve, model):
    state = reloaded(await solve(calls(RISKY, FIX, finish()), files=CALC_ONLY))
    assert (state.wait.kind, state.patch, build_report(state).status) == ("plan", b"", "needs_input")
    with pytest.raises(approval.CommandNotApplicable, match="no longer what is waiting"):
        approval.approve(state, "0" * 16)
    assert (await solve(state=state)).state.wait

    approval.approve(state, state.wait.hash)
    run = await solve(state=state)
    assert (run.state.ending.status, run.files["calc.py"].decode()) == ("solved", FIXED)
    assert len(model.asked(None)) == 1


async def test_a_revision_needs_a_new_plan_which_the_old_approval_does_not_fit(solve, model):
    state = reloaded(await solve(calls(RISKY, FIX), files=CALC_ONLY))
    old = state.wait.hash
    approval.revise(state, "Keep the old function.")
    run = await solve(FIX, RISKY, state=state)
    assert "Keep the old function." in text_of(model.requests[1])
    assert run.results[1].startswith("Not run")
    assert "Call plan" in run.results[2]
    assert (state.wait.kind, state.patch) == ("plan", b"")
    with pytest.raises(approval.CommandNotApplicable):
        approval.approve(state, old)


async def test_a_revision_during_the_last_step_is_not_lost(solve, model, monkeypatch):
    async def save(run, state):
        if state.phase == "verify" and not state.guidance:
            approval.revise(state, "Add a docstring too.")

    monkeypatch.setattr(RecordedRun, "save", save)
    run = await solve(calls(PLAN, FIX, finish()), calls(PLAN, finish()), files=CALC_ONLY)
    assert "Add a docstring too." in text_of(model.asked(None)[1])
    assert (run.state.ending.status, run.state.steps) == ("solved", 2)


async def test_an_answer_continues_the_run(solve, model):
    state = reloaded(await solve(call("ask", question="Integers or floats?"), files=CALC_ONLY))
    assert (state.wait.kind, state.wait.text) == ("question", "Integers or floats?")
    with pytest.raises(approval.CommandNotApplicable, match="an answer"):
        approval.approve(state, state.wait.hash)
    approval.answer(state, "Floats.")
    assert (await solve(calls(PLAN, FIX, finish()), state=state)).state.ending.status == "solved"
    assert "Floats." in text_of(model.requests[1])


async def test_a_run_waits_at_the_step_limit_and_can_be_given_more_steps(solve):
    budget = replace(BUDGET, steps=2)
    state = reloaded(await solve(PLAN, FIX, files=CALC_ONLY, budget=budget))
    assert (state.wait.kind, build_report(state).files) == ("steps", ["calc.py"])
    approval.approve(state, state.wait.hash)
    run = await solve(finish(), state=state, budget=budget)
    assert (run.state.ending.status, run.files["calc.py"].decode()) == ("solved", FIXED)


async def test_risk_is_computed_again_on_the_diff(solve_in_sandbox):
    slip = call("run_command", command="echo 'collect_ignore = []' > conftest.py")
    state = reloaded(await solve_in_sandbox(calls(PLAN, FIX, slip, finish()), files=CALC_ONLY))
    assert state.wait.kind == "diff"
    assert [reason.text for reason in state.risk.reasons] == [
        "It changes how the tests are run: conftest.py."
    ]


async def test_an_external_contributors_task_waits_for_approval_of_the_diff_whatever_the_config(
    solve, tmp_path
):
    files = CALC_ONLY | {".github/pullwright.yml": "agent: {approval: never, auto_approve: ['**']}"}
    state = reloaded(await solve(calls(PLAN, FIX, finish()), state=new_state(tmp_path, files, trusted=False)))
    assert (state.wait.kind, "without write access" in state.wait.text) == ("diff", True)
    approval.approve(state, state.wait.hash)
    assert state.ending.status == "solved"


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
def test_a_plan_waits_if_its_risk_reaches_the_configured_threshold(state, config, waits):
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


def test_a_command_that_does_not_apply_changes_nothing():
    state = planned("a.py")
    state.ending = AgentResult(status="solved")
    before = state.model_copy(deep=True)
    for command in approval.approve, approval.answer, approval.revise:
        with pytest.raises(approval.CommandNotApplicable):
            command(state, "text")
    assert state == before


def approval_comments(patch):
    wait = Wait(kind="diff", hash="h", text="Why.")
    return request_comments(
        AgentReport(status="needs_input", wait=wait, patch=patch, files=["a.py"]), on_pull=False
    )


@pytest.mark.parametrize("filler", ["x", "語", "`", "@a ", "</details>"])
def test_a_long_diff_is_shown_whole_in_comments_within_githubs_limit(filler):
    lines = [f"+{number} {filler * 10}" for number in range(1500)]
    *pages, request = approval_comments("\n".join(lines) + "\n")
    assert [line for page in pages for line in page.splitlines() if line.startswith("+")] == lines
    assert max(len(text.encode()) for text in [*pages, request]) < 65_000
    assert "above" in request


def test_a_diff_that_is_too_long_says_how_much_is_unseen():
    *pages, request = approval_comments(f"+{'x' * 98}\n" * 2300)
    assert len(pages) == 10
    assert "its last 300 lines are not in the comments above" in request


def deleting(number):
    return [{"path": f"{each}.py", "action": "delete"} for each in range(number)]


@pytest.mark.parametrize(
    ("edits", "stated", "level"),
    [
        (["a.py", "tests/test_a.py", "docs/migrations/guide.md"], "low", "low"),
        (["a.py"], "Critical", "high"),
        (deleting(1), "low", "medium"),
        (deleting(4), "low", "high"),
        (["requirements-dev.txt"], "low", "high"),
        (["package.json"], "low", "medium"),
        (["pyproject.toml"], "low", "medium"),
        (["shop/migrations/0002_price.py"], "low", "high"),
        (["jest.config.js"], "low", "high"),
        ([f"{each}.py" for each in range(9)], "low", "medium"),
        ([f"{each}.py" for each in range(21)], "medium", "high"),
    ],
)
def test_a_plans_risk_is_the_higher_of_the_models_and_the_computed(edits, stated, level):
    assert rate_plan(Plan(goal="G", edits=edits, risk=stated)).level == level


@pytest.mark.parametrize(("lines", "level"), [(300, "low"), (301, "medium"), (1001, "high")])
def test_a_large_diff_is_riskier(lines, level):
    assert rate_diff(Plan(goal="G", edits=["a.py"]), [added_file("a.py", b"x\n" * lines)], {}).level == level
