"""`pullwright review`: what it reviews, which config it uses, and its exit statuses."""

import json
import os

import pytest

from tests.review.support import answer, prompts, raw_finding
from tests.support.cli import pullwright
from tests.support.model_server import no_credit
from tests.support.repos import commit, git, make_repo, write

BAD = "eval(x)\n"
CONFIG = ".github/pullwright.yml"


def review(*arguments, status=0, **how):
    done = pullwright("review", "--format", "json", *arguments, **how)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def paths(result):
    return [finding["path"] for finding in result["findings"]]


@pytest.fixture
def repo(tmp_path):
    """On a branch that left `trunk` before it moved on."""
    folder = make_repo(tmp_path / "repo", {"old.py": BAD, "edited.py": "", ".gitignore": "out/\n"}, "trunk")
    git(folder, "branch", "topic")
    commit(folder, {"old.py": "", CONFIG: "exclude: [private/]\n"})
    git(folder, "switch", "--quiet", "topic")
    commit(folder, {"src/a.py": BAD, "b.py": BAD, CONFIG: "review: {disable_rules: [python-eval]}\n"})
    write(folder, {"edited.py": BAD, "src/new.py": BAD, "out/built.py": BAD})
    return folder


def test_by_default_the_diff_from_the_default_branch_is_reviewed_with_that_branchs_config(repo):
    before = git(repo, "status", "--porcelain")
    done = pullwright("review", "--format", "json", cwd=repo / "src", env={"PYTHONPROFILEIMPORTTIME": "1"})
    result = json.loads(done.stdout)
    assert paths(result) == ["b.py", "edited.py", "src/a.py", "src/new.py"]
    assert (done.returncode, result["status"], result["model"]) == (0, "complete", None)
    assert "openai" not in done.stderr
    assert git(repo, "status", "--porcelain") == before


def test_two_revisions_can_be_narrowed_by_path_and_given_a_threshold(repo):
    revisions = ("--repo", repo, "--base", "trunk", "--head", "topic")
    assert paths(review(*revisions, "--fail-on", "HIGH", status=1)) == ["b.py", "src/a.py"]
    assert paths(review(*revisions, "src", "--fail-on", "critical")) == ["src/a.py"]


def test_whole_files_use_the_config_of_their_own_repository(repo, tmp_path, server):
    write(repo, {"private/a.txt": "marker"})
    (repo / "link.txt").symlink_to("private/a.txt")
    result = review(repo, repo / "link.txt", cwd=tmp_path, env=server.env)
    assert paths(result) == ["b.py", "edited.py", "old.py", "src/a.py", "src/new.py"]
    assert "eval(x)" in prompts(server) and "marker" not in prompts(server)


def test_an_unmerged_exclude_keeps_a_file_from_the_model_and_makes_the_review_partial(repo, server):
    write(repo, {CONFIG: "exclude: [data/, '!private/']\n", "data/a.csv": "marker", "private/a": "marker"})
    result = review(cwd=repo, env=server.env, status=3)
    assert "eval(x)" in prompts(server) and "marker" not in prompts(server)
    assert [cause.rpartition(" ")[2] for cause in result["causes"]] == ["(data/a.csv)."]


def test_a_folder_outside_git_with_odd_file_names_is_reviewed(tmp_path, server):
    write(tmp_path, {"a/b.py": BAD, os.fsdecode(b"caf\xe9.py"): BAD, "node_modules/c.js": BAD, "d.py": "a\0"})
    write(tmp_path, {CONFIG: "review: {ignore: a/}"})
    os.mkfifo(tmp_path / "pipe")
    result = review(".", "--no-model", cwd=tmp_path, env=server.env)
    assert paths(result) == ["a/b.py", "caf\\xe9.py"]
    assert [file["path"] for file in result["skipped"]] == ["a/b.py", "d.py", "node_modules", "pipe"]
    assert server.requests == []


def test_a_patch_is_read_from_standard_input_outside_git(tmp_path):
    patch = f"--- a/a.py\n+++ b/a.py\n@@ -6,0 +7 @@\n+{BAD}".replace("\n", "\r\n").encode("utf-16")
    [finding] = review("--diff", "-", cwd=tmp_path, stdin=patch)["findings"]
    assert (finding["path"], finding["line"], finding["rule"]) == ("a.py", 7, "python-eval")


def test_a_repository_without_commits_is_reviewed(tmp_path):
    git(tmp_path, "init", "--quiet")
    write(tmp_path, {"a.py": BAD})
    assert paths(review(cwd=tmp_path)) == ["a.py"]


def test_a_failed_model_exits_with_3(repo, server):
    server.respond = lambda request: no_credit()
    result = review("b.py", cwd=repo, env=server.env, status=3)
    assert (result["status"], paths(result)) == ("failed", ["b.py"])


def test_the_terminal_gets_no_control_sequences(tmp_path, server):
    hostile = "\x1b]0;title\x07\x9b2J\r[red]é"
    write(tmp_path, {"a\x1b[2J.py": BAD, "b.txt": "a = 1\n", "c\x1b[2J.lock": "a"})
    server.script(
        answer(raw_finding("b.txt", 1, title=hostile, body=hostile, suggestion=hostile), summary=hostile)
    )
    done = pullwright("review", ".", cwd=tmp_path, env=server.env | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.replace("\n", "").isprintable()
    assert "b.txt:1: high" in done.stdout and "Replace line 1 with:" in done.stdout
    assert done.stdout.count("[red]") == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--base", "nowhere"], "'nowhere' names no commit"),
        (["missing.py"], "missing.py: no such file"),
        (["--base", "trunk", "missing.py"], "neither in the change nor on disk"),
        (["--diff", "b.py"], "patch"),
        (["--diff", "-", "--base", "trunk"], "cannot be combined"),
        (["--repo", ".."], "not a git repository"),
    ],
)
def test_bad_usage_exits_with_2_and_says_why(repo, arguments, message):
    done = pullwright("review", *arguments, cwd=repo)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_broken_config_exits_with_2(tmp_path):
    write(tmp_path, {"a.py": BAD, CONFIG: "review:\n  ignor: a\n"})
    done = pullwright("review", "a.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "line 2" in done.stderr and "did you mean ignore" in done.stderr


def test_code_that_a_patch_only_names_makes_the_review_partial(tmp_path):
    patch = b"--- old/a.py\n+++ new/a.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\nOnly in new: b.py\n"
    result = review("--diff", "-", status=3, cwd=tmp_path, stdin=patch)
    assert result["status"] == "partial"
    assert "not in it" in result["causes"][0]
