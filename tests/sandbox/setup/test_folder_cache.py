import os
import subprocess
import sys

import pytest

from pullwright.sandbox.base import SandboxError
from pullwright.sandbox.setup.folder_cache import FolderCache


def add(store, key, size=1):
    draft = store.draft()
    (draft.path / "content").write_text(key)
    store.publish(draft, key, size)
    return draft


def names(store):
    return sorted(path.name for path in store.folder.iterdir())


def used_at(store, **times):
    for key, time in times.items():
        os.utime(store.folder / key, (time, time))


@pytest.mark.parametrize("limit", [{"max_entries": 2}, {"max_bytes": 25}])
def test_the_least_recently_used_entry_goes(tmp_path, limit):
    store = FolderCache(tmp_path, **limit)
    for key in "ab":
        add(store, key, 10).close()
    used_at(store, a=1, b=2)
    store.find("a").close()
    add(store, "c", 10).close()
    assert names(store) == ["a", "c"]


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


def test_an_entry_in_use_stays_until_it_is_let_go(tmp_path):
    store = FolderCache(tmp_path, max_entries=1)
    held = add(store, "a")
    used_at(store, a=1)
    add(store, "b").close()
    assert (held.path / "content").read_text() == "a"
    held.close()
    store.sweep()
    assert names(store) == ["b"]


def test_what_is_too_large_or_comes_second_serves_its_own_run_alone(tmp_path):
    store = FolderCache(tmp_path, max_bytes=10)
    first, second, large = add(store, "a"), add(store, "a"), add(store, "large", 11)
    assert store.find("a").path == first.path != second.path
    assert store.find("large") is None
    assert (large.path / "content").exists()
    second.close()
    large.close()
    store.sweep()
    assert names(store) == ["a"]


def test_an_old_entry_is_not_used(tmp_path):
    store = FolderCache(tmp_path)
    add(store, "a").close()
    os.utime(tmp_path / "a/size", (1, 1))
    assert store.find("a") is None
    assert add(store, "a").path == tmp_path / "a"


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SandboxError, match="cache of dependencies: Not a directory"):
        FolderCache(tmp_path / "file/cache").draft()


CHURN = """
import itertools, pathlib, sys
from pullwright.sandbox.setup.folder_cache import FolderCache
store = FolderCache(pathlib.Path(sys.argv[1]), max_entries=2)
for turn in itertools.count():
    key = str(turn * int(sys.argv[2]) % 5)
    if not (held := store.find(key)):
        held = store.draft()
        for number in range(20):
            (held.path / f"file-{number}").write_text(key)
        store.publish(held, key, 1)
    assert [(held.path / f"file-{number}").read_text() for number in range(20)] == [key] * 20
    held.close()
    if turn == 40:
        unfinished = store.draft()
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
    store = FolderCache(tmp_path, max_entries=2)
    store.sweep()
    assert 1 <= len(names(store)) <= 2
    for key in names(store):
        assert [file.read_text() for file in store.find(key).path.glob("file-*")] == [key] * 20
