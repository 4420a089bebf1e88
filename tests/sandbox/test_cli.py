"""The `pullwright sandbox` command."""

import json
import os
import subprocess

import pytest

from tests.support.cli import PULLWRIGHT, pullwright
from tests.support.repos import git, make_repo, write

TESTS = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
CONFIG = ".github/pullwright.yml"


@pytest.fixture
def repo(tmp_path, sandbox):
    return make_repo(tmp_path / "repo", {"test_a.py": TESTS, "note": "old", "private/data": ""})


def test_a_command_gets_its_arguments_and_gives_its_own_output_and_status(repo):
    script = 'printf "[%s]" "$@"; echo problem >&2; exit 42'
    done = pullwright("sandbox", "--", "sh", "-c", script, "sh", "a b", "", "$HOME", "*", "--test", cwd=repo)
    assert (done.stdout, done.stderr, done.returncode) == ("[a b][][$HOME][*][--test]", "problem\n", 42)


def test_it_runs_in_a_copy_with_uncommitted_changes_and_config(repo):
    write(repo, {"note": "edited ", "new": "new ", CONFIG: "exclude: [private/]\nagent: {env: {A: b}}"})
    before = git(repo, "status", "--porcelain")
    done = pullwright("sandbox", "--repo", repo, "--", "sh", "-c", "cat note new; echo $A *; rm -r *")
    assert done.stdout == "edited new b new note test_a.py\n"
    assert git(repo, "status", "--porcelain") == before


def test_a_timeout_exits_with_status_124(repo):
    done = pullwright("sandbox", "--timeout", "0.2", "--", "sleep", "600", cwd=repo)
    assert (done.returncode, done.stderr) == (124, "pullwright: stopped at the time limit (0.2 s)\n")


def test_output_comes_as_it_is_made_and_a_stopped_run_removes_its_copy(repo, scratch):
    argv = [*PULLWRIGHT, "sandbox", "--", "sh", "-c", "echo ready; sleep 600"]
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(argv, cwd=repo, env=env, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            assert any(scratch.iterdir())
        finally:
            process.terminate()
    assert not any(scratch.iterdir())


def test_the_tests_are_run_and_summarized_as_text_or_json(repo):
    done = pullwright("sandbox", "--test", cwd=repo)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 passed (exit status 0)")
    write(repo, {"test_a.py": f"{TESTS}    @unittest.expectedFailure\n    def test_b(self): pass\n"})
    done = pullwright("sandbox", "--test", "--format", "json", cwd=repo)
    assert done.returncode == 1
    summary = json.loads(done.stdout)
    assert {key: summary[key] for key in ("command", "exit_code", "passed", "failed")} == {
        "command": "python -m unittest discover",
        "exit_code": 1,
        "passed": ["test_a.A.test_a"],
        "failed": ["test_a.A.test_b"],
    }


def test_it_shows_what_was_detected_and_what_did_not_import(repo):
    write(repo, {"test_b.py": "import absent\nimport unittest  # TestCase", ".python-version": "3.99\n"})
    done = pullwright("sandbox", "--test", cwd=repo)
    assert "with pip; .python-version asks for 3.99\nSetup      none\n" in done.stderr
    assert "Test       python -m unittest discover  (from convention)\n" in done.stderr
    assert done.stdout.splitlines()[1:] == [
        "Failed to import or compile: test_b",
        "1 passed, 1 failed (exit status 1)",
    ]
    assert done.stderr.count("No module named 'absent'") == 1
    summary = json.loads(pullwright("sandbox", "--test", "--format", "json", cwd=repo).stdout)
    assert summary["sources"] == {"test": "convention"}
    [python] = summary["toolchains"]
    assert (python["name"], python["wanted"], python["wanted_by"]) == ("python", "3.99", ".python-version")
    assert summary["warnings"] == [
        f".python-version asks for python 3.99, but the sandbox has {python['version']}."
    ]
    assert (summary["failures"]["test_b"]["at_load"], summary["runner"]) == (True, "unittest")


def test_a_run_that_skips_every_test_fails(repo):
    write(repo, {"test_a.py": TESTS.replace("pass", "self.skipTest('later')")})
    done = pullwright("sandbox", "--test", cwd=repo)
    assert done.returncode == 1
    assert done.stdout.endswith("found no test to run, or skipped them all.\n")


@pytest.mark.parametrize("step", ["setup", "build"])
def test_a_failed_step_before_the_tests_fails_them(repo, step):
    write(repo, {CONFIG: f"agent: {{{step}: exit 9}}"})
    done = pullwright("sandbox", "--test", "--format", "json", cwd=repo)
    assert done.returncode == 1
    expected = {"command": "exit 9", "exit_code": 9, "passed": [], "failed": [], "step": step}
    assert json.loads(done.stdout).items() >= expected.items()


@pytest.mark.parametrize(
    ("arguments", "files", "env", "status", "cause"),
    [
        ([], {}, {}, 2, "either a command"),
        (["--timeout", "0", "--", "true"], {}, {}, 2, "--timeout"),
        (["--test"], {CONFIG: "agent: {tset: a}"}, {}, 2, "did you mean test"),
        (["--test"], {}, {"PULLWRIGHT_SANDBOX": "container"}, 3, "No container engine answers"),
    ],
)
def test_a_usage_or_sandbox_error_has_its_exit_status_and_cause(repo, arguments, files, env, status, cause):
    write(repo, files)
    done = pullwright("sandbox", *arguments, cwd=repo, env=env)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
