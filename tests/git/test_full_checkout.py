"""Submodules and LFS files, from a server and from the user's clone."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest

from pullwright.git.local import LocalRepository
from pullwright.git.origins import RemoteOrigin
from pullwright.git.remote import Remote, fetch
from pullwright.git.repository import Repository
from pullwright.git.worktree import checkout_full
from tests.git.server import serve
from tests.support.lfs import ATTRIBUTES, pointer, store_in
from tests.support.repos import commit, git, make_repo


def commit_submodules(folder, links):
    """Commits submodules, each given as its path, address and commit."""
    for path, url, sha in links:
        git(folder, "config", "--file", ".gitmodules", f"submodule.{path}.path", path)
        git(folder, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{sha},{path}")
    git(folder, "add", ".gitmodules")
    git(folder, "commit", "--quiet", "--message", "Link")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def host(tmp_path):
    """A git server with an LFS API, whose downloads come from a second server that has its own token."""
    with serve(tmp_path / "host") as server, serve(tmp_path) as storage:
        server.large, server.storage = {}, storage

        def batch(handler):
            if not handler.path.endswith(".git/info/lfs/objects/batch"):
                return False
            assert handler.headers["Accept"] == "application/vnd.git-lfs+json"
            objects = json.loads(handler.body)["objects"]
            header = {"Authorization": storage.authorization}
            for each in objects:
                found = {"actions": {"download": {"href": f"{storage.url}/{each['oid']}", "header": header}}}
                each |= found if each["oid"] in server.large else {"error": {"code": 404, "message": "None"}}
            return handler.answer(200, body=json.dumps({"objects": objects}).encode())

        server.intercept = batch
        storage.intercept = lambda handler: handler.answer(200, body=server.large[handler.path[1:]])
        yield server


def host_repository(host, name, files):
    folder = make_repo(host.root / f"{name}.git", files)
    git(folder, "config", "uploadpack.allowAnySHA1InWant", "true")
    return folder, git(folder, "rev-parse", "HEAD")


def upload(host, content, served=None):
    host.large[hashlib.sha256(content).hexdigest()] = served or content
    return pointer(content)


@pytest.fixture
def check_out(host, tmp_path):
    async def check_out(name="tree", **options):
        own = Remote(f"{host.url}/org/app.git", host.token)

        async def remote():
            return own

        repo = await Repository.create(tmp_path / f"{name}.git")
        await fetch(repo, own, ["main:refs/main"])
        repo = replace(repo, origin=RemoteOrigin(remote, tmp_path / "store"))
        return await checkout_full(repo, "refs/main", tmp_path / name, **options)

    return check_out


async def test_submodules_are_checked_out_at_their_pinned_commits_for_each_url_form(
    host, check_out, tmp_path
):
    _, deep = host_repository(
        host, "other/deep", {".gitattributes": ATTRIBUTES, "a.bin": upload(host, b"deep")}
    )
    library, _ = host_repository(host, "org/library", {"file": "pinned", "secret/key": ""})
    pinned = commit_submodules(library, [("inner", "../../other/deep", deep)])
    commit(library, {"file": "later"})
    urls = ["../library.git", f"{host.url}/org/library/", "git@127.0.0.1:org/library.git"]
    commit_submodules(
        host_repository(host, "org/app", {"a": ""})[0],
        [(f"lib/{n}", url, pinned) for n, url in enumerate(urls)],
    )
    result = await check_out(skip=lambda path: path.endswith("/secret/"))
    assert result.missing == []
    for folder in (tmp_path / "tree/lib" / name for name in "012"):
        assert [(folder / name).read_text() for name in ("file", "inner/a.bin")] == ["pinned", "deep"]
        assert sorted(path.name for path in folder.iterdir()) == [".gitmodules", "file", "inner"]


async def test_an_unavailable_submodule_is_reported_and_no_other_host_is_contacted(host, check_out, tmp_path):
    library, sha = host_repository(host, "org/library", {"file": ""})
    links = [
        ("away", f"http://localhost:{host.storage.server_port}/org/library", sha),
        ("disk", str(library), sha),
        ("gone", "../gone", sha),
        ("odd", "../library/../../..?x", sha),
        ("old", "../library", "1" * 40),
    ]
    commit_submodules(host_repository(host, "org/app", {"a": ""})[0], links)
    assert (await check_out()).missing == [
        "The submodules away, disk are missing. "
        "For each, it is not on 127.0.0.1, and no other host is asked.",
        f"The submodule gone is missing: {host.url}/org/gone.git is private or does not exist.",
        "The submodule odd is missing: its address names no repository.",
        f"The submodule old is missing: {host.url}/org/library.git does not have commit 111111111111.",
    ]
    assert host.storage.requests == []
    assert list((tmp_path / "tree/away").iterdir()) == []


async def test_lfs_files_are_checked_and_downloaded_once(host, check_out, tmp_path):
    files = {
        ".gitattributes": ATTRIBUTES,
        ".lfsconfig": f"[lfs]\nurl = {host.storage.url}/elsewhere\n",
        "data/.gitattributes": "my[[:space:]]file filter=lfs\n",
        "data/my file": upload(host, b"spaced"),
        "data/good.bin": upload(host, b"good" * 100_000),
        "data/plain.bin": "not a pointer",
        "absent.bin": pointer(b"absent"),
        "wrong.bin": upload(host, b"right", b"wrong"),
        "huge.bin": pointer(b"").replace("size 0", f"size {10**11}"),
        "example.txt": upload(host, b"only an example of a pointer"),
    }
    host_repository(host, "org/app", files)
    result = await check_out()
    assert result.lfs_files == ["data/good.bin", "data/my file"]
    assert result.missing == [
        "The LFS file absent.bin is missing: the server does not have it.",
        "The LFS file huge.bin is missing: only 2 GB are fetched.",
        "The LFS file wrong.bin is missing: what the server sent does not match its checksum.",
    ]
    expected = files | {"data/good.bin": "good" * 100_000, "data/my file": "spaced"}
    assert {name: (tmp_path / "tree" / name).read_text() for name in files} == expected
    (tmp_path / "tree/data/my file").write_text("spoilt")
    await check_out("second")
    assert (tmp_path / "second/data/my file").read_text() == "spaced"
    assert len(host.storage.requests) == 4  # the wrong one twice


@pytest.mark.parametrize(
    ("status", "reason"),
    [(403, "the LFS server answered 403"), (200, "the LFS server's answer cannot be read")],
)
async def test_cached_lfs_files_are_still_used_when_the_server_fails(host, check_out, status, reason):
    app, _ = host_repository(host, "org/app", {".gitattributes": ATTRIBUTES, "old.bin": upload(host, b"old")})
    await check_out()
    commit(app, {"new.bin": upload(host, b"new")})
    host.intercept = lambda handler: "/lfs/" in handler.path and handler.answer(status, body=b"<html>")
    result = await check_out("second")
    assert (result.lfs_files, result.missing) == (
        ["old.bin"],
        [f"The LFS file new.bin is missing: {reason}."],
    )


async def test_a_local_clone_supplies_only_what_the_user_has_fetched(tmp_path):
    library = make_repo(tmp_path / "library", {"file": "pinned"})
    files = {".gitattributes": ATTRIBUTES, "here.bin": pointer(b"here"), "away.bin": pointer(b"away")}
    app, sha = make_repo(tmp_path / "app", files), git(library, "rev-parse", "HEAD")
    store_in(app, b"here")
    git(app, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    (app / "lib/file").write_text("uncommitted")
    shutil.copytree(library / ".git", tmp_path / "other")
    git(app, "config", "--file", ".gitmodules", "submodule.../../../other.path", "escape")
    git(app, "config", "--file", ".gitmodules", "submodule.../../../other.url", "x")
    git(app, "update-index", "--add", "--cacheinfo", f"160000,{sha},escape")
    head = commit_submodules(app, [("never", str(library), sha)])
    repo = await (await LocalRepository.open(app)).borrow(tmp_path / "git")
    result = await checkout_full(repo, head, tmp_path / "tree")
    assert [(tmp_path / "tree" / name).read_text() for name in ("lib/file", "here.bin")] == ["pinned", "here"]
    assert result.missing == [
        "The LFS file away.bin is missing: this clone does not have it: git lfs fetch.",
        "The submodules escape, never are missing. "
        "For each, this clone does not have it: git submodule update --init --recursive.",
    ]


async def test_with_files_adds_replaces_and_removes(tmp_path):
    app = make_repo(tmp_path / "app", {"run": "1", "old": ""})
    (app / "run").chmod(0o755)
    head = commit(app, {})
    repo = await (await LocalRepository.open(app)).borrow(tmp_path / "git")
    tree = await repo.with_files(head, {"run": b"22", "old": None, "a/new": b""})
    listing = [(entry.path, entry.mode, entry.size) for entry in await repo.entries(tree)]
    assert listing == [("a/new", "100644", 0), ("run", "100755", 2)]
