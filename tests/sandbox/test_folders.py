"""The sweep of abandoned scratch folders, and eviction and locking in the cache of folders."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pullwright.sandbox.base import SandboxError
from pullwright.sandbox.folders import FolderCache, remove_abandoned, scratch_folder

HOLDER = """
from pullwright.sandbox.folders import scratch_folder
with scratch_folder() as folder:
    (folder / "file").touch()
    print(folder, flush=True)
    input()
"""


def test_only_the_folders_of_killed_processes_are_swept(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (other := tmp_path / "pullwright-0-socket").mkdir()
    (link := tmp_path / "pullwright-tmp-link").symlink_to(other)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder, scratch_folder() as own:
        theirs = Path(holder.stdout.readline().strip())
        remove_abandoned()
        assert set(tmp_path.iterdir()) == {other, link, own, theirs}
        holder.kill()
        holder.wait()
        remove_abandoned()
        assert set(tmp_path.iterdir()) == {other, link, own}


def add(cache, key, size=1):
    draft = cache.draft()
    (draft.path / "content").write_text(key)
    cache.publish(draft, key, size)
    return draft


def names(cache):
    return sorted(path.name for path in cache.folder.iterdir())


def used_at(cache, **times):
    for key, time in times.items():
        os.utime(cache.folder / key, (time, time))


@pytest.mark.parametrize("limit", [{"max_entries": 2}, {"max_bytes": 25}])
def test_the_least_recently_used_entry_is_evicted(tmp_path, limit):
    cache = FolderCache(tmp_path, **limit)
    for key in "ab":
        add(cache, key, 10).close()
    used_at(cache, a=1, b=2)
    cache.find("a").close()
    add(cache, "c", 10).close()
    assert names(cache) == ["a", "c"]


def test_repositories_share_the_space_but_no_entry(tmp_path):
    one, two = (FolderCache(tmp_path / name / "store", tmp_path, max_bytes=25) for name in ("one", "two"))
    old, new = "a" * 64, "b" * 64
    add(one, old, 10).close()
    add(one, new, 10).close()
    used_at(one, **{old: 1})
    (one.folder / "unknown").mkdir()
    assert two.find(new) is None
    add(two, old, 10).close()
    assert (names(one), names(two)) == ([new, "unknown"], [old])


def test_an_entry_in_use_is_not_evicted_until_it_is_closed(tmp_path):
    cache = FolderCache(tmp_path, max_entries=1)
    entry = add(cache, "a")
    used_at(cache, a=1)
    add(cache, "b").close()
    assert (entry.path / "content").read_text() == "a"
    entry.close()
    cache.sweep()
    assert names(cache) == ["b"]


def test_an_oversized_or_duplicate_draft_is_not_published(tmp_path):
    cache = FolderCache(tmp_path, max_bytes=10)
    first, second, large = add(cache, "a"), add(cache, "a"), add(cache, "large", 11)
    assert cache.find("a").path == first.path != second.path
    assert cache.find("large") is None
    assert (large.path / "content").exists()
    second.close()
    large.close()
    cache.sweep()
    assert names(cache) == ["a"]


def test_an_expired_entry_is_not_used(tmp_path):
    cache = FolderCache(tmp_path)
    add(cache, "a").close()
    os.utime(tmp_path / "a/size", (1, 1))
    assert cache.find("a") is None
    assert add(cache, "a").path == tmp_path / "a"


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SandboxError, match="cache of dependencies: Not a directory"):
        FolderCache(tmp_path / "file/cache").draft()


CHURN = """
import itertools, pathlib, sys
from pullwright.sandbox.folders import FolderCache
cache = FolderCache(pathlib.Path(sys.argv[1]), max_entries=2)
for turn in itertools.count():
    key = str(turn * int(sys.argv[2]) % 5)
    if not (entry := cache.find(key)):
        entry = cache.draft()
        for number in range(20):
            (entry.path / f"file-{number}").write_text(key)
        cache.publish(entry, key, 1)
    assert [(entry.path / f"file-{number}").read_text() for number in range(20)] == [key] * 20
    entry.close()
    if turn == 40:
        unfinished = cache.draft()
        print(flush=True)
"""


def test_processes_that_share_it_and_are_killed_leave_only_whole_entries(tmp_path):
    command = [sys.executable, "-c", CHURN, tmp_path]
    children = [subprocess.Popen([*command, step], stdout=subprocess.PIPE) for step in "123"]
    try:
        assert [child.stdout.readline() for child in children] == [b"\n"] * 3
        assert [child.poll() for child in children] == [None] * 3
    finally:
        for child in children:
            child.kill()
            child.communicate()
    assert any(name.startswith("draft-") for name in names(FolderCache(tmp_path)))
    cache = FolderCache(tmp_path, max_entries=2)
    cache.sweep()
    assert 1 <= len(names(cache)) <= 2
    for key in names(cache):
        assert [file.read_text() for file in cache.find(key).path.glob("file-*")] == [key] * 20
