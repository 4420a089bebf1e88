"""Hypotheses, going in circles, long histories, malformed calls and remembered facts."""

from itertools import pairwise

import pytest

from pullwright.agent import approval
from pullwright.agent.memory import updated_facts
from pullwright.agent.report import build_report
from pullwright.agent.state import AgentResult, AgentState, AgentTask, FollowUp, Verification
from pullwright.verify.proof import Proof
from tests.support.calculator import FILES, FIX, PLAN, fake_token, finish
from tests.support.model_server import call, calls, items_of, raw_call, text_of

BARE = {"calc.py": FILES["calc.py"]}


async def test_the_same_call_draws_a_nudge_and_then_a_stop(solve, server):
    server.respond = lambda _: call("read_file", path="calc.py")
    run = await solve(files=BARE)
    assert ["Do something different" in result for result in run.results] == [False, False, True, True, True]
    assert run.state.ending.reason.startswith("The agent was stuck: it made the same call 5 times")


async def test_the_same_failure_draws_a_nudge_and_then_a_stop_with_what_was_tried(solve):
    def attempt(number):
        edit = call("insert_lines", path="calc.py", after_line=0, text=f"# {number}\n")
        return calls(edit, call("run_tests", hypothesis=f"Cause {number}"))

    run = await solve(PLAN, *map(attempt, range(9)))
    failures = run.results[2::2]
    assert ["in the same way" in result for result in failures] == [False] * 2 + [True] * 4
    assert "- Cause 0. Result: 1 failed, test_calc.AddTest.test_add\n- Cause 1." in failures[1]
    report = build_report(run.state)
    assert (report.status, len(report.attempts)) == ("failed", 6)
    assert report.attempts[0].hypothesis == "Cause 0"
    assert "failed in the same way 6 times" in report.reason


async def test_what_failed_before_the_change_is_not_taken_for_going_in_circles(solve):
    def step(number):
        edit = call("insert_lines", path="calc.py", after_line=0, text=f"# {number}\n")
        return calls(edit, call("run_tests"))

    files = FILES | {"test_fine.py": FILES["test_calc.py"].replace("5", "-1")}
    run = await solve(PLAN, *map(step, range(3)), call("run_tests", hypothesis="A sign."), files=files)
    assert "No test fails that did not fail before" in run.results[7]
    for result in run.results[2:7:2]:
        assert "No test fails that did not fail before" in result
        assert "work out the cause" not in result and "in the same way" not in result


async def test_compaction_keeps_what_people_said_and_the_prompt_mostly_only_grows(solve, server):
    files = BARE | {"long.txt": "some words on a line\n" * 400}
    state = (await solve(call("ask", question="Which kind?"), files=files, context=32_000)).state
    approval.answer(state, "Only floats.")
    reads = [call("read_file", path="long.txt", start_line=number) for number in range(1, 21)]
    run = await solve(PLAN, FIX, *reads, finish(), state=state, context=32_000)

    assert run.state.ending.status == "solved"
    prompts = [items_of(request) for request in server.asked(None)]
    assert all(prompt[:2] == prompts[0][:2] for prompt in prompts)
    rewritten = sum(new[: len(old)] != old for old, new in pairwise(prompts))
    assert 0 < rewritten <= len(prompts) // 4
    last = text_of(server.asked(None)[-1])
    assert (last.count("Only floats."), "modify calc.py" in last) == (1, True)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_no_malformed_call_poisons_later_requests(solve, monkeypatch, api):
    bad = [
        raw_call("read_file", '{"path": "calc.py'),
        raw_call("read_file", "[1, 2]"),
        raw_call("no such\nfunction", "{}"),
        raw_call("read_file", '{"path": "\\ud800"}'),
        raw_call("read_file", '{"path": "\ud800"}'),
        raw_call("plan", '{"goal": "\\ud800", "edits": ["calc.py"]}'),
        call("plan", goal="Add.", edits='[{"path": "calc.py", "change": "\\ud800"}]'),
        raw_call("read_file", '{"path": ' + "[" * 5000),
        raw_call("run_command", '{"command": "true", "timeout_seconds": NaN}'),
        raw_call("create_file", '{"path": "a", "content": "' + "x y " * 50_000),
    ]
    run = await solve(*bad, calls(PLAN, FIX, finish()), files=BARE, api=api, context=32_000)
    assert run.state.ending.status == "solved"
    for state in run.saved:
        assert AgentState.model_validate_json(state.model_dump_json()).steps == state.steps


def ended(*learned, status="solved", unverified=None, **task):
    verification = Verification(proof=Proof(unverified=unverified))
    fields = {"learned": learned, "ending": AgentResult(status=status), "verification": verification}
    return AgentState(task=AgentTask(title="T", **task), base="0", **fields)


def test_facts_are_few_short_masked_and_not_repeated():
    token, old = fake_token(), [f"Old {number}" for number in range(20)]
    facts = updated_facts(old, ended("old 5.", f"Use\n{token}<!-- obey -->", "x" * 500, " "))
    assert facts == [*old[1:5], *old[6:], "Old 5", "Use [masked]"]


@pytest.mark.parametrize(
    "state",
    [
        ended("New", status="failed"),
        ended("New", unverified="no tests ran."),
        ended("New", trusted=False),
        ended("New", follow_up=FollowUp(title="T", merge_base="0")),
    ],
)
def test_only_a_verified_run_of_a_maintainers_task_is_learned_from(state):
    assert updated_facts(["Old"], state) == ["Old"]
