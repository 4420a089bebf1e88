import os
import shutil

import pytest

from pullwright.git.errors import GitError
from pullwright.git.worktree import _MAX_FILE_BYTES, FolderSnapshot, _skip_nothing, checkout, snapshot
from tests.git.helpers import added_lines, scratch_repository, tripwire
from tests.support.awkward import import_commits
from tests.support.repos import git, write

ATTRIBUTES = b"""\
*.crlf text eol=crlf
*.lf text eol=lf
*.id ident
*.wide working-tree-encoding=UTF-16LE
*.hidden export-ignore export-subst
*.big filter=lfs
"""
FILES = {
    b".gitattributes": ATTRIBUTES,
    b".gitignore": b"node_modules/\n*.log\n!keep.log\nbuild/\n",
    b"a.crlf": b"a\nb\n",
    b"a.lf": b"a\r\nb\r\n",
    b"a.id": b"$Id$ $Id: 1 $\n",
    b"a.wide": b"odd",
    b"a.hidden": b"$Format:%H$\n",
    b"a.big": b"pointer\n",
    b"tracked.log": b"1\n",
    b"build/tracked": b"1\n",
    b"run": (b"100755", b"echo\n"),
    b"link": (b"120000", b"src"),
    b"module": (b"160000", b"1" * 40),
    b"src/a.py": b"a\n",
    b"src/deep/b.py": b"b\n",
}


class Work:
    def __init__(self, repo, base, folder):
        self.repo, self.base, self.folder = repo, base, folder

    async def changes(self, skip=_skip_nothing):
        self.found = await snapshot(self.repo, self.base, self.folder, skip)
        self.files = await self.repo.diff(self.base, self.found.tree)
        return {file.path: file.status for file in self.files}


@pytest.fixture
async def work(tmp_path):
    git(tmp_path, "init", "--quiet")
    [base] = import_commits(tmp_path, {"main": FILES})
    work = Work(await scratch_repository(tmp_path, tmp_path / "own.git"), base, tmp_path / "work")
    await checkout(work.repo, base, work.folder)
    return work


@pytest.fixture
def outside(tmp_path):
    write(tmp_path / "outside", {"a.py": "private\n"})
    return tmp_path / "outside"


async def test_a_round_trip_is_exact_whatever_the_attributes_say(work):
    for name, content in FILES.items():
        if isinstance(content, bytes):
            assert (work.folder / name.decode()).read_bytes() == content
    assert os.access(work.folder / "run", os.X_OK) and (work.folder / "link").is_symlink()
    assert list((work.folder / "module").iterdir()) == [] and not (work.folder / ".git").exists()
    assert await work.changes() == {}
    assert work.found == FolderSnapshot(await work.repo.tree(work.base), [], [])


async def test_a_snapshot_stores_every_awkward_change(repo, awkward, tmp_path):
    await checkout(repo, awkward.head, tmp_path / "work")
    found = await snapshot(repo, awkward.base, tmp_path / "work")
    # A folder cannot say which commit a submodule is at.
    assert [file.path for file in await repo.diff(awkward.head, found.tree)] == ["module"]


async def test_changed_files_are_stored_unconverted(work):
    files = {"a.lf": b"c\r\n", "new.id": b"$Id: 2 $", "a.wide": b"x\0y\0", "tracked.log": b"2\n"}
    write(work.folder, files)
    assert set(await work.changes()) == set(files)
    assert {name: await work.repo.read(work.found.tree, name) for name in files} == files


async def test_a_file_and_a_folder_can_replace_each_other(work):
    shutil.rmtree(work.folder / "src")
    (work.folder / "module").rmdir()
    write(work.folder, {"run": None, "run/x": "x\n", "src": "file\n"})
    assert await work.changes() == {
        **dict.fromkeys(["run", "src/a.py", "src/deep/b.py", "module"], "removed"),
        **dict.fromkeys(["run/x", "src"], "added"),
    }


async def test_new_files_follow_every_gitignore(work):
    kept = {
        "keep.log": "1",
        "new/.gitignore": "/*\n!/.gitignore\n!/in\n",
        "new/in/build": "2",
        ":(top)*": "3",
    }
    left_out = ["a.log", "build/new", "new/in/b.log", "new/out"]
    write(work.folder, kept | dict.fromkeys([*left_out, "src/node_modules/x/.git/HEAD"], "x"))
    assert await work.changes() == dict.fromkeys(kept, "added")
    assert work.found.nested == []


async def test_ignored_and_skipped_folders_are_not_entered(work):
    write(work.folder, {"node_modules/a/b": "x", "cache/a/b": "x"})
    asked = []
    assert await work.changes(lambda path: asked.append(path) or path == "cache/") == {}
    assert sorted(path for path in asked if path.startswith(("node_", "cache"))) == [
        "cache/",
        "node_modules/",
    ]


async def test_skipped_paths_stay_as_in_the_base(work):
    shutil.rmtree(work.folder / "src")
    write(work.folder, {"run": "changed", "a.id": None, "new": "x"})
    skipped = {"src/deep/", "run", "a.id", "new"}
    assert await work.changes(skipped.__contains__) == {"src/a.py": "removed"}


async def test_checkout_neither_writes_nor_removes_skipped_paths(work):
    write(
        work.folder, {"src/deep/b.py": None, "run": None, "cache/kept": "x", "stray/file": "x", "a.id": "x"}
    )
    await checkout(work.repo, work.base, work.folder, {"src/deep/", "run", "cache/kept"}.__contains__)
    assert await work.changes() == {"src/deep/b.py": "removed", "run": "removed", "cache/kept": "added"}


async def test_nested_dot_git_entries_are_listed_and_never_read(work, tmp_path):
    trace = tripwire(tmp_path / "program")
    git(work.folder, "init", "--quiet")
    git(work.folder, "config", "core.fsmonitor", tmp_path / "program")
    write(work.folder, {"lib/.git/HEAD": "x", "lib/a.py": "x", "src/new.py": "x", "module/.git": "x"})
    write(work.folder, {"src/deep/.GIT/config": "x", "GIT~1": "x"})
    os.mkfifo(work.folder / "src/.git")
    assert await work.changes() == {"src/new.py": "added"}
    assert work.found.nested == [".git", "GIT~1", "lib/.git", "module/.git", "src/.git", "src/deep/.GIT"]
    assert not trace.exists()


async def test_what_git_cannot_hold_is_left_out(work):
    write(work.folder, {".gitignore": None, "src/a.py": None, "module/new.py": "x"})
    for name in ".gitignore", "src/a.py", "pipe":
        os.mkfifo(work.folder / name)
    with (work.folder / "huge").open("wb") as sparse:
        sparse.truncate(_MAX_FILE_BYTES + 1)
    assert await work.changes() == {".gitignore": "removed", "src/a.py": "removed"}
    assert work.found.oversized == ["huge"]


async def test_a_symlinked_gitmodules_is_left_out(work):
    (work.folder / ".gitmodules").symlink_to("run")
    assert await work.changes() == {}


async def test_snapshot_follows_no_symlink(work, outside):
    shutil.rmtree(work.folder / "src")
    (work.folder / "src").symlink_to(outside)
    write(work.folder, {".gitignore": None, "private": "x\n"})
    (work.folder / ".gitignore").symlink_to(outside / "a.py")
    await work.changes()
    assert {path: lines for path, lines in added_lines(work.files).items() if lines} == {
        "src": {1: str(outside)},
        ".gitignore": {1: str(outside / "a.py")},
        "private": {1: "x"},
    }


async def test_checkout_replaces_whatever_was_left(work, outside):
    shutil.rmtree(work.folder / "src")
    write(work.folder, {"run": None, "a.id": None, "a.lf": None, ".git/config": "x", "sealed/file": "x"})
    (work.folder / "src").symlink_to(outside)
    (work.folder / "run").symlink_to(outside / "a.py")
    (work.folder / "a.lf").hardlink_to(outside / "a.py")
    (work.folder / "sealed").chmod(0o555)
    os.mkfifo(work.folder / "a.id")
    await checkout(work.repo, work.base, work.folder)
    assert (await work.changes(), work.found.nested) == ({}, [])
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"a.py": "private\n"}


async def test_checkout_does_not_write_through_a_skipped_symlink(work, outside):
    shutil.rmtree(work.folder / "src")
    (work.folder / "src").symlink_to(outside)
    with pytest.raises(GitError, match=r"Cannot write src/a\.py"):
        await checkout(work.repo, work.base, work.folder, "src".__eq__)
    assert (outside / "a.py").read_text() == "private\n"


@pytest.mark.parametrize("name", [b"..", b".git", b".Git"])
async def test_checkout_refuses_a_tree_with_an_unsafe_name(work, name):
    inner = await work.repo.tree(work.base)
    tree = await work.repo.git("mktree", stdin=b"040000 tree %s\t%s\n" % (inner.encode(), name))
    with pytest.raises(GitError, match="unsafe to check out"):
        await checkout(work.repo, tree.decode().strip(), work.folder)
    assert await work.changes() == {}


async def test_a_missing_folder_is_an_error_not_a_deletion(work):
    shutil.rmtree(work.folder)
    with pytest.raises(GitError, match="Cannot read the work tree"):
        await work.changes()


async def test_endless_nesting_is_a_clear_error(work):
    work.folder.joinpath(*["d"] * 250).mkdir(parents=True)
    with pytest.raises(GitError, match="nested more than"):
        await checkout(work.repo, work.base, work.folder)


async def test_the_folder_may_belong_to_another_user(work):
    write(work.folder, {"new.py": "x", "new.log": "x"})
    if os.geteuid():
        pytest.skip("only root can give files away")
    for path in work.folder, *work.folder.rglob("*"):
        os.lchown(path, 65534, 65534)
    assert await work.changes() == {"new.py": "added"}
    await checkout(work.repo, work.base, work.folder)
    assert await work.changes() == {}
