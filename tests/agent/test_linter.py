"""Reporting new lint errors, from a linter that really runs in the sandbox."""

import pytest

from pullwright.agent.state import AgentState, AgentTask, FollowUp
from tests.agent.helpers import CONFIG
from tests.support.calculator import FILES, FIX, PLAN, finish
from tests.support.model_server import call, calls, text_of
from tests.support.repos import commit, git, make_repo

LINTER = """\
import pathlib, sys
found = [
    f"{path}:{number}:1: T100 Left a note"
    for path in sorted(pathlib.Path().glob("c*.py"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "TODO" in line
]
print(*found, f"Found {len(found)} errors.", sep="\\n")
sys.exit(bool(found))
"""


def project(lint="python lint.py", checks="[]"):
    config = f"agent:\n  test: python -m unittest\n  lint: {lint}\n  checks: {checks}\n"
    old = "# TODO old\n" + FILES["calc.py"]
    return FILES | {".github/pullwright.yml": config, "lint.py": LINTER, "calc.py": old}


def add(text, after_line=0):
    return call("insert_lines", path="calc.py", after_line=after_line, text=text)


async def test_only_errors_that_the_change_added_are_reported(solve_in_sandbox):
    # On a busy machine the report may come with `finish`, and not with the edit.
    run = await solve_in_sandbox(PLAN, FIX, add("import os"), add("# TODO new", 4), finish(), files=project())
    assert "lint" not in "".join(run.results[1:3])
    told = "\n".join(run.results[3:5])
    assert "New lint errors, from `python lint.py`:\ncalc.py:5: T100 Left a note" in told
    assert told.count("T100") == 1


async def test_a_slow_linter_runs_only_on_submission_and_blocks_only_once(solve_in_sandbox, monkeypatch):
    monkeypatch.setattr("pullwright.agent.linter._QUICK_TIMEOUT_SECONDS", 0.2)
    files = project("sleep 0.3; python lint.py")
    run = await solve_in_sandbox(PLAN, calls(FIX, add("# TODO new")), finish(), finish(), files=files)
    assert "T100" not in run.results[2] and "calc.py:1: T100" in run.results[3]
    assert run.state.verification.lint == ["calc.py:1: T100 Left a note"]


@pytest.mark.parametrize("lint", ["no-such-linter", "echo fixed >> test_calc.py"])
async def test_a_linter_that_is_missing_or_rewrites_files_leaves_no_trace(solve_in_sandbox, lint):
    run = await solve_in_sandbox(
        PLAN, FIX, call("run_tests"), call("run_command", command="cat test_calc.py"), files=project(lint)
    )
    assert "New lint" not in "".join(run.results) and "fixed" not in run.results[3]
    assert run.files["test_calc.py"].decode() == FILES["test_calc.py"]


async def test_a_failed_check_is_sent_back_every_time_and_lint_does_not_repeat_it(
    solve_in_sandbox, model, monkeypatch
):
    monkeypatch.setattr("pullwright.agent.linter._QUICK_TIMEOUT_SECONDS", 0.05)
    files = project("sleep 0.1; python lint.py", "[python lint.py]")
    undo = call("replace_text", path="calc.py", old="# TODO new\n", new="")
    run = await solve_in_sandbox(
        PLAN, calls(FIX, add("# TODO new")), finish(), finish(), undo, finish(), files=files
    )
    assert "- python lint.py" in text_of(model.requests[0])
    for feedback in run.results[3:5]:
        assert feedback.startswith("Not accepted. The check `python lint.py` fails: it has 1 new error")
        assert feedback.count("T100") == 1
    assert run.results[-1].startswith("Accepted. Proven")
    assert [check.state for check in run.state.verification.checks] == ["already failing"]


@pytest.mark.parametrize(("log", "result"), [("", "already failing"), ("lint failed", "failed")])
async def test_only_a_fix_of_ci_must_remove_the_errors_that_the_pull_request_added(
    solve_in_sandbox, tmp_path, log, result
):
    files = {
        CONFIG: "agent: {setup: '', test: '', checks: [python lint.py]}",
        "lint.py": LINTER,
        "calc.py": FILES["calc.py"],
    }
    clone = make_repo(tmp_path / "clone", files)
    pull = FollowUp(title="Add c", merge_base=git(clone, "rev-parse", "HEAD"), log=log)
    state = AgentState(
        task=AgentTask(title="Fix it", follow_up=pull), base=commit(clone, {"c.py": "# TODO\n"})
    )
    run = await solve_in_sandbox(calls(PLAN, FIX, finish()), state=state)
    assert [check.state for check in run.state.verification.checks] == [result]
