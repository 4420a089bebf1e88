from dataclasses import replace

import pytest

from pullwright.agent.budget import MIN_CONTEXT_WINDOW
from tests.agent.conftest import BUDGET
from tests.support.calculator import FILES, FIX, FIXED, PLAN, finish
from tests.support.model_server import call, calls, cut_off, overflow, refuse, say, text_of

READ = call("read_file", path="calc.py")


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_it_solves_on_both_wire_formats_with_a_log_entry_a_step(solve, api):
    run = await solve(READ, PLAN, FIX, call("run_tests"), finish(), api=api, context=MIN_CONTEXT_WINDOW)
    assert run.state.ending.status == "solved"
    assert [name for name, _ in run.entries] == [
        "understand",
        "understand",
        "plan",
        "implement",
        "test",
        "verify",
    ]
    assert run.entries[0][1] == "tests on the base: 1 failed"
    assert run.entries[2][1].startswith("plan Make add add: Plan recorded.")
    assert run.entries[3][1] == "replace_text: Edited calc.py."
    assert run.entries[4][1] == "run_tests: 1 passed (exit status 0)"
    assert (run.state.steps, run.state.usage.calls, run.state.phase) == (5, 6, "publish")


async def test_a_reply_is_saved_before_it_is_acted_on_and_a_run_resumes_from_there(solve, server):
    first = await solve(
        PLAN, calls(FIX, call("delete_file", path=".gitignore"), finish()), files=FILES | {".gitignore": "x"}
    )
    saved = next(state for state in first.saved if len(state.pending_calls()) == 2)
    assert any(len(state.pending_calls()) == 3 and not state.patch for state in first.saved)

    second = await solve(state=type(saved).model_validate_json(saved.model_dump_json()))
    assert second.state.ending.status == "solved"
    assert (second.files["calc.py"].decode(), second.files.keys()) == (FIXED, FILES.keys())
    assert len(server.asked(None)) == 2


async def test_the_step_limit_is_the_lower_of_the_operators_and_the_repositorys(solve, server):
    server.respond = lambda _: READ
    files = FILES | {".github/pullwright.yml": "agent: {max_steps: 500}\n"}
    run = await solve(files=files, budget=replace(BUDGET, steps=3))
    assert run.state.ending.reason == "The limit of 3 steps was reached."
    assert "Replies left: 1." in run.results[1]
    assert len(server.requests) == 3


async def test_the_token_limit(solve, server):
    server.respond = lambda _: calls(READ, usage=(900, 100))
    run = await solve(budget=replace(BUDGET, tokens=2000))
    assert (run.state.ending.reason, run.state.steps) == ("The limit of 2,000 tokens was reached.", 2)


async def test_the_time_limit_stops_a_running_command(solve):
    run = await solve(call("run_command", command="sleep 200"), budget=replace(BUDGET, seconds=3))
    assert run.state.ending.reason == "The time limit of 3 s was reached."


async def test_a_model_that_only_talks_is_nudged_and_then_stopped(solve, server):
    run = await solve(say("Done!"), cut_off(FIX), say(""))
    assert "Call a tool" in text_of(server.requests[1])
    assert "cut off" in text_of(server.requests[2])
    assert "3 replies in a row" in run.state.ending.reason
    assert "`pullwright doctor model`" in run.state.ending.reason


async def test_a_refusal_cuts_the_run_short(solve):
    ending = (await solve(refuse())).state.ending
    assert (ending.status, ending.cut_short) == ("failed", True)


async def test_plan_only_stops_before_any_edit(solve):
    run = await solve(calls(PLAN, FIX), plan_only=True)
    assert (run.state.ending.status, run.state.patch) == ("planned", b"")


async def test_a_long_run_keeps_its_task_and_plan_inside_a_small_window(solve, server):
    reads = [call("read_file", path="long.txt", start_line=number) for number in range(1, 13)]
    files = FILES | {"long.txt": "some words on a line\n" * 400}
    run = await solve(PLAN, FIX, *reads, finish(), files=files, context=16_000)
    assert run.state.ending.status == "solved"
    assert max(len(text_of(request)) for request in server.asked(None)) < 16_000 * 3
    last = text_of(server.asked(None)[-1])
    assert "Adding is wrong" in last
    assert "Your plan, which still applies: Make add add." in last
    assert "Files changed so far: calc.py" in last


async def test_an_overflow_drops_old_steps_and_tries_again(solve, server):
    run = await solve(READ, PLAN, FIX, overflow(), finish())
    assert run.state.ending.status == "solved"
    assert "read_file" not in text_of(server.asked(None)[-1])


async def test_half_a_change_is_neither_tested_nor_handed_in(solve):
    miss = call("replace_text", path="calc.py", old="absent", new="")
    run = await solve(PLAN, calls(FIX, miss, call("run_tests"), finish()), call("run_tests"))
    assert run.results[3:5] == ["Error: Not run, because an earlier call in this reply failed."] * 2
    assert run.results[5].startswith("1 passed")


async def test_an_unplanned_new_file_is_queried_once(solve):
    run = await solve(PLAN, FIX, call("create_file", path="notes.txt", content=""), finish(), finish())
    assert "notes.txt is new but not in your plan" in run.results[3]
    assert run.state.ending.status == "solved"
