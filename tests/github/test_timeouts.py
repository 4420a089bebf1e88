"""GitHub carries a request out, and answers only after the worker has stopped waiting."""

from dataclasses import replace

import pytest

from app.manifest import load_manifest
from app.simulator.github import Simulator
from app.simulator.traffic import Fault
from pullwright.git.remote import list_remote_branches, push_new_branch
from pullwright.git.repository import Repository
from tests.support.repos import commit, make_repo
from worker.github import transport
from worker.github.auth import GitHubApp, Scope
from worker.github.client import RepoClient
from worker.github.errors import RateLimited, Unanswered
from worker.github.markers import marker

PATIENCE = 1.5
LATE = Fault(200, after_effect=True, stall=PATIENCE + 1)


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transport, "_TIMEOUT", PATIENCE)
    clone = make_repo(tmp_path / "clone", {"a.py": ""})
    with Simulator(tmp_path / "github", load_manifest().default_permissions) as github:
        repo = github.create_repo("acme/shop", clone)
        async with transport.open_transport(github.api_url) as line:
            scope = Scope(repo.installation_id, repo.id, (("issues", "write"), ("contents", "read")))
            app = GitHubApp(line, github.app_id, github.private_key)
            yield github, repo, clone, RepoClient(app, scope, repo.full_name, github.url)


def once_on(github, repo, method, ending):
    left = [LATE]
    github.intercept(
        repo.installation_id,
        lambda *sent: left.pop() if left and sent[0] == method and sent[1].endswith(ending) else None,
    )
    return left


async def test_a_post_that_timed_out_is_found_and_not_sent_again(scene):
    github, repo, _, client = scene
    issue, mark = repo.open_issue("Help"), marker("test", "1")
    left = once_on(github, repo, "POST", "/comments")
    made = await client.post_comment(1, mark, "Hello")
    assert not left and [comment.id for comment in issue.comments] == [made.id]
    assert [sent.method for sent in github.requests if sent.path.endswith("/comments")].count("POST") == 1


async def test_git_that_times_out_is_tried_again_and_then_counts_as_an_outage(scene, tmp_path):
    github, repo, clone, client = scene
    sha, ours = (
        commit(clone, {"a.py": "a = 1\n"}),
        await Repository.create(tmp_path / "git", lender=clone / ".git"),
    )
    remote = await client.push_remote()
    github.intercept(repo.installation_id, lambda _, path: LATE if path.endswith("info/refs") else None)
    with pytest.raises(Unanswered, match="was stopped after"):
        await list_remote_branches(ours, replace(remote, seconds=0.3))

    github.intercept(repo.installation_id, lambda *_: Fault(429))
    with pytest.raises(RateLimited):
        await list_remote_branches(ours, remote)

    left = once_on(github, repo, "POST", "git-receive-pack")
    await push_new_branch(ours, replace(remote, seconds=PATIENCE), sha, "agent/x")
    assert not left and repo.branches()["agent/x"] == sha
