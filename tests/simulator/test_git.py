import gzip
import os

import httpx
import pytest

from app.simulator.errors import SimulatorError
from app.simulator.github import Simulator
from tests.simulator.support import PERMISSIONS, Api
from tests.support.repos import commit, git

WORKFLOW = ".github/workflows/ci.yml"


@pytest.fixture
def empty(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "empty")
    return tmp_path / "empty"


def assert_fails(done, text):
    assert done.returncode != 0
    assert text in done.stderr + done.stdout


@pytest.mark.parametrize("version", [0, 2])
def test_fetch_by_branch_and_by_reachable_commit(github, repo, api, clone, empty, version):
    middle = commit(clone, {"cart.py": "total = 1\n"})
    tip = repo.push(clone, commit(clone, {"cart.py": "total = 2\n"}), "main")
    api_requests = len(github.requests)
    for wanted, sha in ((middle, middle), ("main", tip)):
        assert api.git(empty, "fetch", wanted, config=[f"protocol.version={version}"]).returncode == 0
        assert git(empty, "rev-parse", "FETCH_HEAD") == sha
    assert len(github.requests) == api_requests
    last = github.git_requests[-1]
    assert (last.service, last.status, last.grants.permissions["contents"]) == (
        "git-upload-pack",
        200,
        "write",
    )


def test_a_push_too_big_for_one_buffer_arrives_in_chunks(repo, api, clone, pull):
    sha = commit(clone, {"noise": os.urandom(2_000_000)})
    assert api.git(clone, "push", "HEAD:feature").returncode == 0
    assert repo.branches()["feature"] == pull.head_sha == git(repo.git_dir, "rev-parse", "pull/1/head") == sha


def test_a_gzipped_request_is_understood(repo, api):
    answer = httpx.post(
        f"{repo.html_url}.git/git-upload-pack",
        content=gzip.compress(b"0014command=ls-refs\n0000"),
        headers={
            "Content-Type": "application/x-git-upload-pack-request",
            "Content-Encoding": "gzip",
            "Git-Protocol": "version=2",
        },
        auth=("x-access-token", api.token),
        trust_env=False,
    )
    assert f"{repo.branches()['main']} refs/heads/main" in answer.text


def test_git_needs_a_live_token_that_covers_the_repository(github, repo, api, clone):
    refs = f"{repo.html_url}.git/info/refs?service=git-upload-pack"
    for auth in (None, ("alice", api.token), ("x-access-token", "wrong")):
        answer = httpx.get(refs, auth=auth, trust_env=False)
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, 'Basic realm="GitHub"')
    dumb = httpx.get(f"{repo.html_url}.git/HEAD", auth=("x-access-token", api.token), trust_env=False)
    assert dumb.status_code == 404

    elsewhere = Api(github, repo, repository_ids=[github.create_repo("acme/other", clone).id])
    assert_fails(elsewhere.git(clone, "ls-remote"), "Repository not found")
    assert_fails(Api(github, repo, permissions={"issues": "write"}).git(clone, "ls-remote"), "403")
    reader = Api(github, repo, permissions={"contents": "read"})
    assert reader.git(clone, "ls-remote").returncode == 0
    assert_fails(reader.git(clone, "push", "HEAD:refs/heads/new"), "Write access to repository not granted")
    github.advance_clock(3600)
    assert api.git(clone, "ls-remote").returncode != 0
    assert github.git_requests[-1].status == 401
    assert list(repo.branches()) == ["main"]


def test_a_forks_head_is_only_at_a_ref_that_cannot_be_pushed(repo, api, clone, empty):
    pull = repo.open_pull(clone, commit(clone, {"more": ""}), branch="main", author="carol", fork=True)
    sha = pull.push(clone, commit(clone, {"more": "again"}))
    head = api.get("pulls/1").json()["head"]

    assert (head["sha"], head["label"], head["repo"]["fork"]) == (sha, "carol:main", True)
    assert api.get(head["repo"]["url"]).status_code == 404
    listing = api.git(empty, "ls-remote").stdout.splitlines()
    assert [line for line in listing if sha in line] == [f"{sha}\trefs/pull/1/head"]
    assert api.git(empty, "fetch", "refs/pull/1/head").returncode == 0
    assert git(empty, "show", "FETCH_HEAD:more") == "again"
    assert_fails(api.git(clone, "push", "+HEAD~:refs/pull/1/head"), "deny updating a hidden ref")


def test_workflow_files_need_their_own_permission(repo, api, clone):
    refusal = (
        f"[remote rejected] (refusing to allow a GitHub App to create or update workflow `{WORKFLOW}` "
        "without `workflows` permission)"
    )
    repo.push(clone, commit(clone, {WORKFLOW: "on: push\n"}), "main")
    allowed = commit(clone, {".github/other.yml": ""})
    assert api.git(clone, "push", "HEAD:refs/heads/agent").returncode == 0
    for content in ("on: fork\n", None):
        git(clone, "reset", "--quiet", "--hard", allowed)
        commit(clone, {WORKFLOW: content})
        commit(clone, {"cart.py": "a later commit does not hide it\n"})
        assert_fails(api.git(clone, "push", "--porcelain", "HEAD:agent"), refusal)
    assert repo.branches()["agent"] == allowed
    assert api.git(clone, "push", ":agent").returncode == 0


def test_an_app_with_that_permission_may_push_workflows(tmp_path, clone):
    with Simulator(tmp_path / "github", PERMISSIONS | {"workflows": "write"}, []) as github:
        repo = github.create_repo("acme/shop", clone, default_branch="trunk")
        sha = commit(clone, {WORKFLOW: "on: push\n"})
        assert Api(github, repo).git(clone, "push", "HEAD:trunk").returncode == 0
        assert repo.branches() == {"trunk": sha}


@pytest.mark.parametrize("after_effect", [False, True])
def test_a_push_can_be_made_to_fail(github, repo, api, clone, after_effect):
    github.fail("POST", "git-receive-pack", 502, after_effect=after_effect)
    assert_fails(api.git(clone, "push", "HEAD:refs/heads/new"), "502")
    assert ("new" in repo.branches()) == after_effect


def test_a_shallow_clone_becomes_a_complete_repository(github, clone, empty, tmp_path):
    for total in "123":
        commit(clone, {"cart.py": f"total = {total}\n"})
    git(tmp_path, "clone", "--quiet", "--depth=2", clone.as_uri(), "shallow")
    repo = github.create_repo("acme/shallow", tmp_path / "shallow", rev="HEAD~")
    pull = repo.open_pull(tmp_path / "shallow", "HEAD")

    assert Api(github, repo).git(empty, "fetch", "refs/*:refs/*").returncode == 0
    assert git(empty, "rev-list", "feature").split() == [pull.head_sha, repo.branches()["main"]]
    assert git(empty, "rev-parse", "feature^{tree}") == git(clone, "rev-parse", "HEAD^{tree}")
    git(empty, "fsck", "--strict")


def test_a_linked_worktree_is_only_read_whatever_the_users_config(github, clone, tmp_path, monkeypatch):
    worktree = tmp_path / "linked"
    git(clone, "worktree", "add", "--quiet", "--detach", worktree)
    sha = commit(worktree, {"cart.py": "total = 1\n"})
    home = tmp_path / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("this is not a config file")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / ".gitconfig"))
    monkeypatch.setenv("GIT_DIR", str(home))

    def files():
        return {path: path.stat().st_mtime_ns for folder in (clone, worktree) for path in folder.rglob("*")}

    before = files()
    pull = github.create_repo("acme/linked", worktree, rev="main").open_pull(worktree, "HEAD")
    assert (pull.head_sha, pull.size.additions) == (sha, 1)
    assert files() == before


def test_errors_name_their_cause(github, repo, clone, tmp_path):
    with pytest.raises(SimulatorError, match="'absent' is not a commit"):
        github.create_repo("acme/retry", clone, rev="absent")
    assert github.create_repo("acme/retry", clone).branches()
    with pytest.raises(SimulatorError, match="nowhere"):
        repo.push(tmp_path / "nowhere", "HEAD", "main")
    with pytest.raises(SimulatorError, match="exists already"):
        github.create_repo("ACME/retry", clone)
    with pytest.raises(SimulatorError, match="OWNER/NAME"):
        github.create_repo("shop", clone)
    with pytest.raises(SimulatorError, match="not a role"):
        repo.grant("alice", "push")
