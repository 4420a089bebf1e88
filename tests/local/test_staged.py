"""`--staged`, and the hooks that are built on it."""

import os
import shlex
import subprocess

import pytest
import yaml

from tests.local.test_command import BAD, paths, review
from tests.support.cli import PULLWRIGHT, pullwright
from tests.support.needs import ROOT
from tests.support.repos import GIT_ENV, commit, git, make_repo, write


def test_only_what_is_staged_is_reviewed(tmp_path):
    make_repo(tmp_path, {"old.py": BAD, "unstaged.py": ""})
    git(tmp_path, "update-index", "--split-index")
    write(tmp_path, {"staged.py": BAD, "old.py": f"{BAD}a = 1\n"})
    git(tmp_path, "add", ".")
    write(tmp_path, {"staged.py": "", "unstaged.py": BAD, "untracked.py": BAD})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert paths(review("--staged", cwd=tmp_path)) == ["staged.py"]
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_the_first_commit_is_reviewed_once_it_is_staged(tmp_path):
    git(tmp_path, "init", "--quiet")
    write(tmp_path, {"a.py": BAD})
    assert paths(review("--staged", cwd=tmp_path)) == []
    git(tmp_path, "add", ".")
    assert paths(review("--staged", cwd=tmp_path)) == ["a.py"]


def test_unmerged_files_are_a_usage_error(tmp_path):
    make_repo(tmp_path, {"a.py": "a = 1\n"})
    git(tmp_path, "branch", "other")
    commit(tmp_path, {"a.py": "a = 2\n"})
    git(tmp_path, "switch", "--quiet", "other")
    commit(tmp_path, {"a.py": "a = 3\n"})
    subprocess.run(["git", "merge", "main"], cwd=tmp_path, env=os.environ | GIT_ENV, capture_output=True)
    done = pullwright("review", "--staged", cwd=tmp_path)
    assert done.returncode == 2 and "unmerged" in done.stderr


@pytest.mark.parametrize(("how", "linked"), [("--all", False), ("a.py", False), ("--all", True)])
def test_the_hook_stops_a_commit_that_has_an_index_of_its_own(tmp_path, how, linked):
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]
    command = shlex.join([*PULLWRIGHT, *hook["entry"].split()[1:], *hook["args"]])
    folder = make_repo(tmp_path / "repo", {"a.py": ""})
    write(folder, {".git/hooks/pre-commit": f"#!/bin/sh\nexec {command}\n"})
    (folder / ".git/hooks/pre-commit").chmod(0o755)
    if linked:
        git(folder, "worktree", "add", folder := tmp_path / "linked")
    write(folder, {"a.py": BAD})
    done = subprocess.run(
        ["git", "commit", "-m", "Change", how], cwd=folder, env=os.environ | GIT_ENV, capture_output=True
    )
    assert done.returncode == 1 and b"> 1 | eval(x)" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    ["--staged --base main", "--staged --diff -", "--watch --head main", "--watch --format sarif"],
)
def test_conflicting_options_are_rejected(tmp_path, arguments):
    done = pullwright("review", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and "cannot be combined" in done.stderr
