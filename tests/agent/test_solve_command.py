"""The `pullwright solve` command, run as a user runs it."""

import json
import os
import subprocess

import pytest

from tests.agent.helpers import CALC_ONLY, CONFIG
from tests.support.calculator import FILES, FIX, FIXED, PLAN, finish
from tests.support.cli import PULLWRIGHT, pullwright
from tests.support.model_server import call, no_credit, text_of
from tests.support.needs import need_program
from tests.support.repos import git, make_repo, write


@pytest.fixture
def clone(tmp_path):
    need_program("bwrap", "bubblewrap")
    return make_repo(tmp_path / "clone", FILES, "trunk")


@pytest.fixture
def clone_without_tests(tmp_path):
    """A repository with nothing to install or test, in which a run starts quickly."""
    need_program("bwrap", "bubblewrap")
    return make_repo(tmp_path / "clone", CALC_ONLY | {CONFIG: "agent: {setup: '', test: ''}"}, "trunk")


def test_solve_leaves_a_branch_and_never_touches_the_work_tree(server, clone):
    git(clone, "branch", "agent/adding-is-wrong")
    write(clone, {"calc.py": "mine\n", "notes.txt": "mine\n"})
    before = git(clone, "status", "--porcelain", "--branch")
    server.script(PLAN, FIX, finish())

    done = pullwright("solve", "Adding is wrong", "--format", "json", cwd=clone, env=server.env)

    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["branch"]) == (0, "solved", "agent/adding-is-wrong-2")
    assert result["plan"]["goal"] == "Make add add."
    assert len(result["verification"]["tests"]["passed"]) == 1
    assert result["usage"]["calls"] == 4
    assert "+    return a + b" in result["patch"]
    assert git(clone, "show", f"{result['branch']}:calc.py") == FIXED.strip()
    assert git(clone, "status", "--porcelain", "--branch") == before
    assert (clone / "calc.py").read_text() == "mine\n"
    assert "uncommitted changes" in done.stderr
    trailers = git(clone, "log", "-1", "--format=%(trailers:only,unfold)", result["branch"])
    assert trailers == "Generated-by: Pullwright"


@pytest.mark.thorough  # decoding and plans are tested in-process
def test_plan_only_reads_a_task_file_that_was_saved_on_windows(server, clone, tmp_path):
    (tmp_path / "task.txt").write_bytes("Addition échoue\r\nDetails\r\n".encode("utf-16"))
    server.script(PLAN)
    done = pullwright(
        "solve", "--file", tmp_path / "task.txt", "--repo", clone, "--plan-only", env=server.env
    )
    assert done.returncode == 0
    assert "calc.py: Use a plus." in done.stdout
    assert done.stdout.endswith(f"Next: pullwright solve --file {tmp_path}/task.txt --repo {clone}\n")
    assert "Addition échoue\n\nDetails" in text_of(server.requests[0])
    assert git(clone, "branch", "--list", "agent/*") == ""


def test_a_task_that_is_not_solved_exits_with_1_and_shows_its_patch(server, clone_without_tests):
    server.script(PLAN, FIX)
    done = pullwright("solve", "Task", cwd=clone_without_tests, env=server.env)
    assert done.returncode == 1
    assert "gave up: That is all." in done.stdout
    assert "+    return a + b" in done.stdout
    assert git(clone_without_tests, "branch", "--list", "agent/*") == ""


@pytest.mark.parametrize(
    ("form", "shown"), [("text", "caf?"), pytest.param("json", "caf\\u00e9", marks=pytest.mark.thorough)]
)
def test_an_ascii_terminal_still_gets_the_result(server, clone_without_tests, form, shown):
    server.script(call("give_up", reason="café"))
    done = pullwright(
        "solve",
        "Task",
        "--format",
        form,
        cwd=clone_without_tests,
        env=server.env | {"PYTHONIOENCODING": "ascii"},
    )
    assert (done.returncode, shown in done.stdout) == (1, True)


def test_a_model_failure_exits_with_3(server, clone_without_tests):
    server.script(no_credit())
    done = pullwright("solve", "Task", "--format", "json", cwd=clone_without_tests, env=server.env)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "failed")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either as an argument or with --file"),
        ([" "], "The task is empty"),
        (["--file", "absent.md"], "Cannot read absent.md"),
        (["Task", "--repo", "/nonexistent"], "not a folder"),
        (["Task"], "No model is configured"),
    ],
)
def test_bad_usage_exits_with_2_with_its_cause(clone, arguments, cause):
    done = pullwright("solve", *arguments, cwd=clone)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


RISKY = call("plan", goal="Make add add.", edits=["calc.py"], risk="high")


def test_without_a_terminal_a_risky_plan_needs_input_unless_approved_beforehand(server, clone):
    server.script(RISKY)
    done = pullwright("solve", "Task", "--format", "json", cwd=clone, env=server.env, stdin=b"y\n")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["wait"]["kind"]) == (1, "needs_input", "plan")
    assert git(clone, "branch", "--list", "agent/*") == ""

    server.script(RISKY, FIX, finish(learned=["Sums live in calc.py."]))
    done = pullwright("solve", "Task", "--approve", cwd=clone, env=server.env)
    assert done.returncode == 0
    assert "test_calc.AddTest.test_add  existing  fails   passes  proof" in done.stdout
    assert " calc.py | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n\nUsed " in done.stdout
    assert done.stdout.endswith("\nNext: git show agent/task\n")

    server.script(call("already_done", reason="See calc.py."))
    done = pullwright("solve", "Task", cwd=clone, env=server.env)
    assert (done.returncode, "Already done" in done.stdout) == (0, True)
    assert "- Sums live in calc.py." in text_of(server.requests[-1])


def test_at_a_terminal_questions_and_approvals_are_interactive(server, clone_without_tests):
    server.script(call("ask", question="Which kind?"), RISKY, RISKY, FIX, finish())
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"no\nKeep it short.\ny\n")
    try:
        done = subprocess.run(
            [*PULLWRIGHT, "solve", "Task", "--format", "json"],
            cwd=clone_without_tests,
            env=os.environ | server.env,
            stdin=terminal,
            stderr=terminal,
            stdout=subprocess.PIPE,
        )
        shown = os.read(keyboard, 65536).decode()
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert json.loads(done.stdout)["status"] == "solved"
    assert "The agent asks: Which kind?" in shown
    assert shown.count("Carry out this plan?") == 2
    prompt = text_of(server.asked(None)[-1])
    assert ('"answer">\nno\n' in prompt, '"revision">\nKeep it short.\n' in prompt) == (True, True)
