import asyncio
import base64
import contextlib
import ssl
import threading

import psutil
import pytest

from pullwright.errors import UsageError
from pullwright.git.errors import (
    BranchTaken,
    GitError,
    MissingRef,
    RemoteNotFound,
    RemoteUnauthorized,
    RemoteUnreachable,
)
from pullwright.git.remote import Remote, fetch, list_remote_branches, push_new_branch
from pullwright.git.repository import Author, Repository
from tests.git.helpers import command_output, tripwire
from tests.git.server import serve
from tests.support.needs import need_program
from tests.support.repos import commit, git, make_repo, write

MAIN = ["refs/heads/main:refs/pinned/main"]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def origin(tmp_path):
    return make_repo(tmp_path / "origin", {"a.py": "a\n"})


@pytest.fixture
def server(origin):
    with serve(origin.parent) as server:
        yield server


@pytest.fixture
def remote(server):
    return Remote(f"{server.url}/origin", server.token)


@pytest.fixture
async def cache(tmp_path):
    return await Repository.create(tmp_path / "cache.git")


@pytest.fixture
async def fix(cache, remote):
    """A commit on top of the remote's main."""
    await fetch(cache, remote, MAIN)
    tree = await cache.tree("refs/pinned/main")
    return await cache.commit(tree, "refs/pinned/main", "fix: it", Author("App", "app@example.invalid"))


@pytest.fixture
def stalled(server):
    """Makes the server hang. Returns a coroutine function that gives the git processes left waiting."""
    arrived, release = threading.Event(), threading.Event()
    server.intercept = lambda handler: arrived.set() or release.wait()

    async def waiting():
        assert await asyncio.to_thread(arrived.wait, 60)
        children = psutil.Process().children(recursive=True)
        return [child for child in children if server.url in " ".join(child.cmdline())]

    yield waiting
    release.set()


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


async def test_fetch_follows_a_force_push_and_brings_nothing_else(cache, remote, origin):
    git(origin, "tag", "v1")
    start, refspecs = git(origin, "rev-parse", "main"), ["refs/pull/1/head:refs/pinned/head"]
    for sha in commit(origin, {"a.py": "b\n"}), start:
        git(origin, "update-ref", "refs/pull/1/head", sha)
        await fetch(cache, remote, refspecs)
        assert git(cache.git_dir, "show-ref") == f"{sha} refs/pinned/head"


async def test_fetch_by_commit_id_and_from_a_folder(cache, remote, origin):
    for source in remote, Remote(str(origin)):
        sha = commit(origin, {"a.py": source.url})
        await fetch(cache, source, [f"{sha}:refs/pinned/head"])
        assert await cache.read(sha, "a.py") == source.url.encode()


@pytest.mark.parametrize("source", ["refs/pull/9/head", "1" * 40])
async def test_fetching_a_missing_ref_raises_missing_ref(cache, remote, source):
    with pytest.raises(MissingRef, match=source):
        await fetch(cache, remote, [f"{source}:refs/pinned/head"])


async def test_a_rejected_token_never_prompts_for_credentials(cache, remote, fix, home, monkeypatch):
    trace = tripwire(home / "helper")
    write(home, {".gitconfig": f"[credential]\nhelper = {home}/helper\n"})
    for name in "GIT_ASKPASS", "SSH_ASKPASS":
        monkeypatch.setenv(name, str(home / "helper"))
    wrong = Remote(remote.url, "expired")
    for attempt in (
        fetch(cache, wrong, MAIN),
        list_remote_branches(cache, wrong),
        push_new_branch(cache, wrong, fix, "x"),
    ):
        with pytest.raises(RemoteUnauthorized, match="refused the token"):
            await attempt
    assert not trace.exists()


@pytest.mark.parametrize(
    ("status", "kind"), [(403, RemoteUnauthorized), (404, RemoteNotFound), (502, RemoteUnreachable)]
)
async def test_failures_are_told_apart_and_never_repeat_the_token(cache, remote, server, status, kind):
    echo = {"Content-Type": "text/plain"}
    server.intercept = lambda handler: handler.answer(
        status, echo, f"Bad {server.token} {handler.headers['Authorization']}".encode()
    )
    with pytest.raises(GitError, match=r"Bad \[masked\] Basic \[masked\]") as failure:
        await fetch(cache, remote, MAIN)
    assert failure.type is kind
    assert failure.value.__context__ is None and server.token not in repr(remote)


async def test_the_token_does_not_follow_a_redirect(cache, remote, server, origin):
    with serve(origin.parent) as other:
        server.intercept = lambda handler: handler.answer(301, {"Location": other.url + handler.path})
        with pytest.raises(GitError, match="301"):
            await fetch(cache, remote, MAIN)
    assert other.requests == []


@pytest.mark.parametrize("url", ["ext::true", "ssh://127.0.0.1/x", "http://user@127.0.0.1/x", "http://["])
def test_other_kinds_of_remote_are_refused(url):
    with pytest.raises(UsageError, match="http or https URL"):
        Remote(url)


async def test_git_sees_no_secret_and_ends_when_cancelled(cache, remote, stalled, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "marked")
    monkeypatch.setenv("PULLWRIGHT_WEBHOOK_SECRET", "marked")
    task = asyncio.create_task(fetch(cache, remote, MAIN))
    processes = await stalled()
    assert len(processes) >= 2
    login = base64.b64encode(f"x-access-token:{remote.token}".encode()).decode()
    visible = [word for process in processes for word in process.cmdline()]
    visible += [path.read_text() for path in cache.git_dir.rglob("*") if path.is_file()]
    assert not any(secret in text for text in visible for secret in (remote.token, login))
    assert not any("marked" in process.environ().values() for process in processes)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with asyncio.timeout(60):
        while any(map(is_running, processes)):
            await asyncio.sleep(0.01)


async def test_a_fetch_from_a_silent_server_times_out(cache, remote, stalled):
    with pytest.raises(GitError, match=r"stopped after 0\.2 seconds"):
        await fetch(cache, Remote(remote.url, remote.token, timeout=0.2), MAIN)


async def test_a_proxy_is_used_unless_no_proxy_says_otherwise(cache, remote, origin, server, monkeypatch):
    with serve(origin.parent) as proxy:
        proxy.token = server.token
        monkeypatch.setenv("http_proxy", proxy.url)
        await list_remote_branches(cache, remote)
        assert proxy.requests[0].startswith(remote.url) and server.requests == []
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        await list_remote_branches(cache, remote)
        assert server.requests


async def test_a_private_certificate_authority_is_trusted_once_configured(
    cache, origin, tmp_path, monkeypatch
):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command_output(tmp_path, need_program("openssl"), *request.split(), *names.split())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with serve(tmp_path, tls) as server:
        remote = Remote(f"{server.url}/origin", server.token)
        monkeypatch.setenv("GIT_SSL_NO_VERIFY", "1")
        with pytest.raises(GitError, match="certificate"):
            await list_remote_branches(cache, remote)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert list(await list_remote_branches(cache, remote)) == ["main"]


async def test_a_push_is_idempotent(cache, remote, origin, fix):
    trace = tripwire(cache.git_dir / "hooks/pre-push")
    for _ in range(2):
        await push_new_branch(cache, remote, fix, "agent/1-é")
    assert await list_remote_branches(cache, remote) == {
        "main": git(origin, "rev-parse", "main"),
        "agent/1-é": fix,
    }
    assert not trace.exists()


@pytest.mark.parametrize(
    ("existing", "kind"), [("agent/1", BranchTaken), ("agent/1/old", BranchTaken), ("agent", GitError)]
)
async def test_a_push_never_moves_a_branch_even_by_fast_forward(cache, remote, origin, fix, existing, kind):
    git(origin, "branch", existing)
    before = await list_remote_branches(cache, remote)
    with pytest.raises(GitError, match=existing) as refusal:
        await push_new_branch(cache, remote, fix, "agent/1")
    assert (refusal.type, await list_remote_branches(cache, remote)) == (kind, before)


async def test_a_branch_made_during_the_push_is_not_moved(cache, remote, server, origin, fix):
    server.intercept = lambda handler: (
        handler.path.endswith("/git-receive-pack") and git(origin, "branch", "x")
    )
    with pytest.raises(BranchTaken):
        await push_new_branch(cache, remote, fix, "x")
    assert git(origin, "rev-parse", "x") == git(origin, "rev-parse", "main")


async def test_a_push_whose_answer_was_lost_succeeds(cache, remote, server, origin, fix):
    server.intercept = lambda handler: (
        handler.path.endswith("/git-receive-pack") and handler.backend() and handler.answer(502)
    )
    await push_new_branch(cache, remote, fix, "x")
    assert git(origin, "rev-parse", "x") == fix


async def test_a_rejected_push_gives_the_servers_reason(cache, remote, origin, fix):
    write(origin, {".git/hooks/pre-receive": "#!/bin/sh\necho no workflows permission\nexit 1\n"})
    (origin / ".git/hooks/pre-receive").chmod(0o755)
    with pytest.raises(GitError, match="no workflows permission") as refusal:
        await push_new_branch(cache, remote, fix, "x")
    assert refusal.type is GitError


async def test_a_push_cannot_delete(cache, remote):
    with pytest.raises(UsageError, match="not a commit id"):
        await push_new_branch(cache, remote, "", "main")
