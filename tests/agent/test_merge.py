"""Runs that merge a base branch into a pull request."""

import pytest

from pullwright.agent.run import prepare_merge
from pullwright.agent.state import AgentState, AgentTask, FollowUp, Merge
from pullwright.git.repository import Repository
from tests.support.calculator import FILES, finish
from tests.support.model_server import call, calls
from tests.support.monorepo import FOLDERS
from tests.support.repos import commit, git, make_repo


def unittest_module(*names):
    tests = "".join(f"    def test_{name}(self):\n        pass\n\n" for name in names)
    return f"import unittest\n\n\nclass T(unittest.TestCase):\n{tests}"


async def test_a_resolution_may_not_lose_a_test_but_a_side_may_drop_or_fail_one(solve_in_sandbox, tmp_path):
    clone = make_repo(
        tmp_path / "clone",
        FILES | {"test_a.py": unittest_module("old"), "test_b.py": unittest_module("dropped")},
    )
    head = commit(clone, {"test_a.py": unittest_module("old", "ours")})
    git(clone, "checkout", "--quiet", "--detach", "HEAD^")
    tip = commit(clone, {"test_a.py": unittest_module("old", "theirs"), "test_b.py": ""})
    repo = Repository(clone / ".git")
    base, marked, conflicts = await prepare_merge(repo, head, tip)
    merge = Merge(head=head, tip=tip, source="main", target="feature", marked=marked, conflicts=conflicts)
    task = AgentTask(title="Resolve", follow_up=FollowUp(title="More tests", merge_base=tip, merge=merge))

    def keeping(*names):
        write = call("run_command", command=f"cat >test_a.py <<'END'\n{unittest_module(*names)}END")
        return calls(write, finish())

    run = await solve_in_sandbox(
        calls(call("already_done", reason="No need."), call("plan", goal="Merge.", edits=["test_a.py"])),
        keeping("old", "theirs"),
        keeping("old", "ours", "theirs"),
        state=AgentState(task=task, base=base, patch=await repo.patch(base, marked)),
    )
    assert "The merge is not made yet." in run.results[0]
    assert run.results[3].startswith(
        "Not accepted. test_a.T.test_ours passed before the merge, and no longer runs."
    )
    assert "dropped" not in run.results[3]
    assert (
        run.results[-1] == "Accepted. Verified: the merge breaks no test. 1 test failed before the merge too."
    )


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("other", "other: test_it.T.test_it fails after the merge, and on neither side."),
        ("fresh", "Unverified: "),
    ],
)
async def test_a_merge_counts_a_dependent_that_only_the_pull_request_has(
    solve_in_sandbox, tmp_path, folder, expected
):
    clone = make_repo(tmp_path / "clone", {path: FOLDERS[path] for path in FOLDERS if "app/" not in path})
    files = {f"{folder}/{name}": FOLDERS[f"app/{name}"] for name in ("pyproject.toml", "test_it.py")}
    head = commit(clone, files)
    git(clone, "checkout", "--quiet", "--detach", "HEAD^")
    tip = commit(clone, {"lib/calc.py": "def add(a, b):\n    return 0\n"})
    base, marked, conflicts = await prepare_merge(Repository(clone / ".git"), head, tip)
    merge = Merge(head=head, tip=tip, source="main", target="feature", marked=marked, conflicts=conflicts)
    task = AgentTask(title="Merge", follow_up=FollowUp(title="Use lib", merge_base=tip, merge=merge))
    run = await solve_in_sandbox(state=AgentState(task=task, base=base))
    result = run.state.verification
    assert (result.merged or "".join(result.problems)).startswith(expected)
