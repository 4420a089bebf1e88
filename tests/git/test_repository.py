import asyncio
import codecs

import pytest

from pullwright.errors import UsageError
from pullwright.git.diff import Line, added_file
from pullwright.git.errors import GitError
from pullwright.git.repository import EMPTY_TREE, Author, GitEntry, Repository
from tests.git.helpers import added_lines, scratch_repository, statuses, tripwire
from tests.support.awkward import import_commits
from tests.support.repos import commit, git, make_repo

AUTHOR = Author("Zoë [bot]", "bot@example.invalid")


async def between(tmp_path, before, after):
    git(tmp_path, "init", "--quiet")
    base, head = import_commits(tmp_path, {"base": before, "head": after})
    return await (await scratch_repository(tmp_path, tmp_path / "own.git")).diff(base, head)


async def test_every_awkward_file_has_the_right_path_and_lines(repo, awkward):
    files = await repo.diff(awkward.base, awkward.head)
    assert added_lines(files) == awkward.added
    assert statuses(files) == statuses(awkward.cases)


async def test_a_diff_has_modes_blob_ids_and_context_lines(repo, awkward):
    files = {file.path: file for file in await repo.diff(awkward.base, awkward.head)}
    assert (files["mode only.sh"].old_mode, files["mode only.sh"].new_mode) == ("100644", "100755")
    assert (files["new.py"].old_mode, files["new.py"].old_blob, files["deleted.py"].new_blob) == (None,) * 3
    assert files["plain.py"].new_blob == git(awkward.folder, "rev-parse", "awkward:plain.py")
    last = files["two_hunks.py"].hunks[1]
    assert last.section == "far_37 = 37"
    assert [(line.old, line.new) for line in last.lines] == [(38, 39), (39, 40), (40, 41), (None, 42)]


async def test_user_config_and_variables_change_nothing(repo, awkward, home, monkeypatch):
    expected = await repo.diff(awkward.base, awkward.head)
    trace = tripwire(home / "program")
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/attributes").write_text("* -diff\n")
    (home / ".gitconfig").write_text(
        f"[diff]\nnoprefix\ncontext = 9\nsuppressBlankEmpty\nexternal = {home}/program\n"
        "ignoreSubmodules = all\n[color]\nui = always\n[core]\nbigFileThreshold = 1\n"
    )
    variables = {
        "GIT_CONFIG_GLOBAL": home / ".gitconfig",
        "GIT_CONFIG_SYSTEM": home / ".gitconfig",
        "GIT_CONFIG_NOSYSTEM": "0",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "core.bigFileThreshold",
        "GIT_CONFIG_VALUE_0": "1",
        "GIT_DIFF_OPTS": "-u0",
        "GIT_EXTERNAL_DIFF": home / "program",
        "GIT_OBJECT_DIRECTORY": home,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert await repo.diff(awkward.base, awkward.head) == expected
    assert not trace.exists()


async def test_a_branch_cannot_hide_files_even_when_it_is_head(tmp_path):
    hiding = {b".gitattributes": b"* binary\n", b".gitmodules": b'[submodule "m"]\npath = m\nignore = all\n'}
    git(tmp_path, "init", "--quiet")
    changed = {b"a.py": b"1\n", b"m": (b"160000", b"1" * 40)}
    base, head = import_commits(tmp_path, {"base": hiding, "head": hiding | changed})
    repo = await scratch_repository(tmp_path, tmp_path / "own.git")
    await repo.set_ref("HEAD", head)
    assert added_lines(await repo.diff(base, head)) == {
        "a.py": {1: "1"},
        "m": {1: "Subproject commit " + "1" * 40},
    }


async def test_replace_refs_are_not_followed(repo, awkward):
    await repo.set_ref(f"refs/replace/{awkward.head}", awkward.base)
    assert added_lines(await repo.diff(awkward.base, awkward.head)) == awkward.added


async def test_a_folder_may_replace_a_file(tmp_path):
    files = await between(tmp_path, {b"a": b"1\n", b"b/c": b"2\n"}, {b"a/d": b"3\n", b"b": b"4\n"})
    assert added_lines(files) == {"a": {}, "a/d": {1: "3"}, "b": {1: "4"}, "b/c": {}}


async def test_whole_files_are_additions_to_the_empty_tree(repo, awkward):
    files = [file for file in await repo.diff(EMPTY_TREE, awkward.head) if file.kind in ("text", "binary")]
    assert len(files) > 30
    for file in files:
        whole = added_file(file.path, await repo.read(awkward.head, file.path))
        assert (whole.status, whole.kind, whole.hunks) == (file.status, file.kind, file.hunks)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "utf-8"])
def test_a_whole_file_with_a_byte_order_mark_is_text(encoding):
    file = added_file("a.py", "\ufeffé\r\n上".encode(encoding))
    assert (file.kind, list(file.added())) == ("text", [Line("+", "é", None, 1), Line("+", "上", None, 2)])


def test_a_whole_binary_file_has_no_lines():
    assert added_file("a", b"a\0\n").hunks == ()


def test_a_false_byte_order_mark_does_not_garble_a_file():
    assert added_lines([added_file("a.sh", codecs.BOM_UTF16_LE + b"\nrm x\n")])["a.sh"][2] == "rm x"


async def test_read_gives_exact_bytes_for_every_name(repo, awkward):
    for case in awkward.cases:
        content = case.after[1] if isinstance(case.after, tuple) else case.after
        assert await repo.read(awkward.head, case.path) == (None if case.kind == "submodule" else content)


@pytest.mark.parametrize(
    "path", ["absent", "moved", "moved/", "", ".", "../x", "/x", "*.py", "a\0b", "link/x"]
)
async def test_read_gives_none_for_what_is_not_a_file(repo, awkward, path):
    assert await repo.read(awkward.head, path) is None


async def test_a_missing_commit_is_an_error_not_a_missing_file(repo):
    with pytest.raises(GitError, match="git ls-tree failed"):
        await repo.read("1" * 40, "plain.py")


async def test_entries_and_blobs_are_listed_and_read(repo, awkward):
    entries = {entry.path: entry for entry in await repo.entries(awkward.head)}
    assert set(entries) == {case.path for case in awkward.cases if case.after is not None}
    assert entries["module"] == GitEntry("module", "160000", "2" * 40, 0)
    blobs = await repo.read_blobs(entry.id for entry in entries.values())
    assert blobs[entries["image.png"].id] == b"\x89PNG\0\2"
    assert {blob: len(data) for blob, data in blobs.items()} == {
        entry.id: entry.size for entry in entries.values() if entry.path != "module"
    }


@pytest.mark.parametrize("most", [0, 100_000])
async def test_entries_are_found_by_a_name_pattern(repo, awkward, monkeypatch, most):
    monkeypatch.setattr("pullwright.git.repository._MAX_ARGUMENT_BYTES", most)
    every = await repo.entries(awkward.head)
    assert await repo.find_entries(awkward.head, "") == every
    assert await repo.find_entries(awkward.head, r"\.PNG") == [one for one in every if ".png" in one.path]
    assert await repo.find_entries(awkward.head, "no such name") == []


async def test_a_patch_rebuilds_the_tree_exactly(repo, awkward):
    for base, head in (awkward.base, awkward.head), (awkward.head, awkward.base), (EMPTY_TREE, awkward.head):
        assert await repo.apply(base, await repo.patch(base, head)) == await repo.tree(head)
    assert await repo.apply(awkward.base, b"") == await repo.tree(awkward.base)


async def test_a_patch_that_does_not_fit_is_an_error(repo, awkward):
    with pytest.raises(GitError, match="does not apply"):
        await repo.apply(awkward.head, await repo.patch(awkward.base, awkward.head))


async def test_a_scratch_repository_does_not_write_to_its_source(repo, awkward, tmp_path):
    scratch = await repo.borrow(tmp_path / "second.git")
    made = await scratch.commit(await repo.tree(awkward.head), awkward.base, "-fix: é\n\n# Why", AUTHOR)
    assert git(scratch.git_dir, "log", "-1", "--format=%P|%an|%ce|%B", made) == (
        f"{awkward.base}|Zoë [bot]|bot@example.invalid|-fix: é\n\n# Why"
    )
    assert await scratch.merge_base(made, awkward.head) == awkward.base
    assert (await scratch.resolve(made), await repo.resolve(made)) == (made, None)


async def test_refs_are_deleted_by_whole_path_parts(repo, awkward):
    for name in "refs/runs/1/base", "refs/runs/1/head", "refs/runs/10/head":
        await repo.set_ref(name, awkward.head)
    await repo.delete_refs("refs/runs/1")
    assert git(repo.git_dir, "for-each-ref", "--format=%(refname)") == "refs/runs/10/head"
    await repo.delete_refs("refs/runs/10/")
    assert await repo.resolve("refs/runs/10/head") is None


async def test_create_keeps_what_is_there(repo, awkward):
    await repo.set_ref("refs/kept", awkward.head)
    assert await (await Repository.create(repo.git_dir)).resolve("refs/kept") == awkward.head


async def test_create_names_a_place_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GitError, match="Cannot make a git directory"):
        await Repository.create(tmp_path / "file/x.git")


async def test_revisions_are_never_options(repo, awkward, tmp_path):
    option = f"--output={tmp_path}/written"
    assert await repo.resolve(option) is None
    with pytest.raises(UsageError, match="not a revision"):
        await repo.diff(option, awkward.head)
    assert not (tmp_path / "written").exists()


async def test_unrelated_histories_are_named(tmp_path):
    clone = make_repo(tmp_path / "clone", {"a": "1"})
    git(clone, "checkout", "--quiet", "--orphan", "other")
    repo = await scratch_repository(clone, tmp_path / "own.git")
    with pytest.raises(UsageError, match="histories are unrelated"):
        await repo.merge_base(commit(clone, {"b": "2"}), git(clone, "rev-parse", "main"))


async def test_concurrent_work_shares_no_index(repo, awkward):
    pairs = [(awkward.base, awkward.head), (awkward.head, awkward.base)] * 3
    trees = await asyncio.gather(*[repo.apply(base, await repo.patch(base, head)) for base, head in pairs])
    assert trees == [await repo.tree(head) for _, head in pairs]


async def test_missing_git_is_named(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitError, match="git is not on PATH"):
        await repo.resolve("HEAD")


async def test_a_listing_is_cached_by_object_id_but_a_ref_is_read_afresh(repo, awkward):
    await repo.set_ref("refs/moving", awkward.base)
    before = await repo.entries("refs/moving")
    await repo.set_ref("refs/moving", awkward.head)
    assert await repo.entries("refs/moving") == await repo.entries(awkward.head) != before

    (await repo.entries(awkward.base)).clear()  # a caller may change its own list
    (repo.git_dir / "objects/info/alternates").unlink()  # from here on, git itself finds no object
    assert await repo.entries(awkward.base) == before
