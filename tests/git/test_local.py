import hashlib
import os
import shutil

import pytest

from pullwright.errors import UsageError
from pullwright.git.errors import BranchTaken, GitError
from pullwright.git.local import LocalRepository
from pullwright.git.repository import EMPTY_TREE, Author
from pullwright.git.worktree import checkout, snapshot
from tests.git.helpers import added_lines, command_output, tripwire
from tests.support.awkward import make_awkward
from tests.support.repos import commit, git, make_repo, write


@pytest.fixture
def clone(tmp_path):
    return make_repo(tmp_path / "my clone", {"a.py": "a\n", "src/b.py": "b\n"})


@pytest.fixture
def uncommitted(tmp_path_factory):
    async def find(folder, base="HEAD"):
        local = await LocalRepository.open(folder)
        scratch = await local.borrow(tmp_path_factory.mktemp("scratch"))
        base = base if base == EMPTY_TREE else await local.resolve(base)
        return added_lines(await scratch.diff(base, await local.working_tree(scratch)))

    return find


@pytest.fixture
def solved(tmp_path_factory):
    async def solve(folder):
        """A commit on top of HEAD that exists only in a scratch repository."""
        local, work = await LocalRepository.open(folder), tmp_path_factory.mktemp("work")
        scratch, head = await local.borrow(tmp_path_factory.mktemp("scratch")), await local.resolve("HEAD")
        await checkout(scratch, head, work)
        write(work, {"fix.py": "fixed\n"})
        tree = (await snapshot(scratch, head, work)).tree
        return local, scratch, await scratch.commit(tree, head, "fix: it", await local.author())

    return solve


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def invalidate_stat_cache(path):
    """Make git look at the content again."""
    os.utime(path, (1, 1))


async def test_the_working_tree_has_all_changes_and_the_clone_is_untouched(clone, uncommitted):
    write(clone, {"staged.py": "s\n", "planned.py": "p\n"})
    git(clone, "add", "staged.py")
    git(clone, "add", "--intent-to-add", "planned.py")
    write(clone, {"a.py": "a\nmore\n", "src/b.py": None, "src/-new é.py": "n\n"})
    before = contents(clone)
    assert await uncommitted(clone / "src") == {
        "a.py": {2: "more"},
        "planned.py": {1: "p"},
        "staged.py": {1: "s"},
        "src/b.py": {},
        "src/-new é.py": {1: "n"},
    }
    assert contents(clone) == before


async def test_awkward_files_in_the_working_tree_are_read(tmp_path, uncommitted):
    awkward = make_awkward(tmp_path / "awkward")
    git(awkward.folder, "reset", "--quiet", "main")
    assert await uncommitted(awkward.folder) == {
        p: lines for p, lines in awkward.added.items() if p != "module"
    }


async def test_a_file_and_a_folder_can_replace_each_other(clone, uncommitted):
    shutil.rmtree(clone / "src")
    (clone / "src").symlink_to("a.py")
    write(clone, {"a.py": None, "a.py/c.py": "c\n"})
    assert await uncommitted(clone) == {"a.py": {}, "a.py/c.py": {1: "c"}, "src": {1: "a.py"}, "src/b.py": {}}


@pytest.mark.parametrize("ignore_file", [".config/git/ignore", "chosen"])
async def test_every_ignore_file_of_the_user_counts(clone, home, uncommitted, ignore_file):
    commit(clone, {".gitignore": "one\na.py\n"})
    write(
        home,
        {ignore_file: "two\n", ".gitconfig": "[core]\nexcludesFile = ~/chosen\n" * (ignore_file == "chosen")},
    )
    write(
        clone,
        {".git/info/exclude": "three\n"} | dict.fromkeys(["one", "two", "three", "four", "a.py"], "x\n"),
    )
    assert set(await uncommitted(clone)) == {"four", "a.py"}


@pytest.mark.parametrize("by", ["config", "attributes"])
async def test_converted_line_endings_are_no_change(clone, home, uncommitted, by):
    if by == "config":
        write(home, {".gitconfig": "[core]\nautocrlf = true\n"})
    else:
        commit(clone, {".gitattributes": "*.py text eol=crlf\n"})
    write(clone, {"a.py": "a\r\n", "src/b.py": "b\r\nc\r\n"})
    assert await uncommitted(clone) == {"src/b.py": {2: "c"}}


async def test_lfs_files_count_only_when_their_content_changed(clone, uncommitted):
    digest = hashlib.sha256(b"big").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 3\n"
    commit(clone, {".gitattributes": "*.dat filter=lfs -text\n", "same.dat": pointer, "edited.dat": pointer})
    write(clone, {"same.dat": "big", "edited.dat": "bigger"})
    assert await uncommitted(clone) == {"edited.dat": {1: "bigger"}}


async def test_modes_are_no_change_where_the_file_system_has_none(clone, uncommitted):
    (clone / "a.py").chmod(0o755)
    assert await uncommitted(clone) == {"a.py": {}}
    git(clone, "config", "core.fileMode", "false")
    assert await uncommitted(clone) == {}


@pytest.mark.parametrize("command", ["sparse-checkout set --cone other", "update-index --split-index"])
async def test_other_index_formats_are_read(clone, uncommitted, command):
    git(clone, *command.split())
    write(clone, {"a.py": "changed\n"})
    assert await uncommitted(clone) == {"a.py": {1: "changed"}}


async def test_a_merge_conflict_is_read_as_it_stands(clone, uncommitted):
    git(clone, "checkout", "--quiet", "-b", "other")
    commit(clone, {"a.py": "theirs\n"})
    git(clone, "checkout", "--quiet", "main")
    commit(clone, {"a.py": "ours\n"})
    command_output(clone, "git", "merge", "other")
    assert await uncommitted(clone) == {
        "a.py": {1: "<<<<<<< HEAD", 3: "=======", 4: "theirs", 5: ">>>>>>> other"}
    }


async def test_submodules_count_by_commit_and_nested_clones_not_at_all(clone, uncommitted):
    module = make_repo(clone / "module", {"m": "1"})
    commit(clone, {})
    make_repo(clone / "nested", {"n": "1"})
    write(module, {"m": "dirty"})
    assert await uncommitted(clone) == {}
    moved_to = commit(module, {})
    assert await uncommitted(clone) == {"module": {1: f"Subproject commit {moved_to}"}}


async def test_none_of_the_clones_programs_runs(clone, tmp_path, uncommitted, solved):
    commit(clone, {".gitattributes": "* filter=own diff=own\n"})
    traces = [
        tripwire(clone / ".git/hooks" / hook) for hook in ("reference-transaction", "post-index-change")
    ]
    traces.append(tripwire(tmp_path / "program"))
    for key in (
        "core.fsmonitor",
        "filter.own.clean",
        "filter.own.smudge",
        "diff.own.textconv",
        "diff.external",
    ):
        git(clone, "config", key, tmp_path / "program")
    write(clone, {"a.py": "changed\n"})
    invalidate_stat_cache(clone / "src/b.py")
    assert await uncommitted(clone) == {"a.py": {1: "changed"}}
    local, scratch, sha = await solved(clone)
    await local.add_branch(scratch, sha, "agent/fix")
    assert not any(trace.exists() for trace in traces)


async def test_git_variables_do_not_redirect_it(clone, awkward, monkeypatch, uncommitted):
    for name, path in ("GIT_DIR", ".git"), ("GIT_WORK_TREE", "."), ("GIT_INDEX_FILE", ".git/index"):
        monkeypatch.setenv(name, str(awkward.folder / path))
    assert set(await uncommitted(clone, EMPTY_TREE)) == {"a.py", "src/b.py"}


@pytest.mark.parametrize("form", ["linked", "shallow", "detached", "sha256"])
async def test_other_kinds_of_clone_are_read(clone, tmp_path, uncommitted, solved, form):
    commit(clone, {"a.py": "second\n"})
    folder = tmp_path / form
    if form == "linked":
        git(clone, "worktree", "add", "--quiet", folder)
    elif form == "sha256":
        git(tmp_path, "init", "--quiet", "--object-format=sha256", "--initial-branch=main", folder)
        commit(folder, {"a.py": "second\n", "src/b.py": "b\n"})
    else:
        git(tmp_path, "clone", "--quiet", *["--depth=1"] * (form == "shallow"), clone.as_uri(), folder)
        git(folder, "checkout", "--quiet", "--detach")
    write(folder, {"src/b.py": "edited\n"})
    assert await uncommitted(folder / "src") == {"src/b.py": {1: "edited"}}
    assert set(await uncommitted(folder, EMPTY_TREE)) == {"a.py", "src/b.py"}
    local, scratch, sha = await solved(folder / "src")
    default = await local.resolve(await local.default_branch())
    assert (local.root, await scratch.merge_base(default, sha)) == (folder, git(folder, "rev-parse", "HEAD"))
    await local.add_branch(scratch, sha, "agent/fix")
    assert git(folder, "show", "agent/fix:fix.py") == "fixed"
    git(folder, "fsck", "--strict")


async def test_a_shallow_clone_without_the_merge_base_says_what_to_do(clone, tmp_path):
    git(clone, "branch", "old")
    commit(clone, {"a.py": "second\n"})
    git(tmp_path, "clone", "--quiet", "--depth=1", "--no-single-branch", clone.as_uri(), "shallow")
    local = await LocalRepository.open(tmp_path / "shallow")
    scratch = await local.borrow(tmp_path / "scratch")
    with pytest.raises(UsageError, match="--unshallow"):
        await scratch.merge_base(await local.resolve("origin/old"), await local.resolve("HEAD"))


async def test_a_partial_clone_says_what_is_missing(clone, tmp_path, uncommitted):
    commit(clone, {"a.py": "second\n"})
    git(clone, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", "--filter=blob:none", clone.as_uri(), "partial")
    assert await uncommitted(tmp_path / "partial") == {}
    with pytest.raises(GitError, match="partial"):
        await uncommitted(tmp_path / "partial", "HEAD~1")


async def test_a_clone_without_commits_is_handled(tmp_path, uncommitted):
    git(tmp_path, "init", "--quiet")
    write(tmp_path, {"a.py": "a\n"})
    assert await uncommitted(tmp_path, EMPTY_TREE) == {"a.py": {1: "a"}}
    with pytest.raises(UsageError, match="no commits yet"):
        await (await LocalRepository.open(tmp_path)).default_branch()


@pytest.mark.parametrize(
    ("refs", "expected"),
    [
        ([], "HEAD"),
        (["heads/agent/1-fix"], "HEAD"),
        (["heads/stable", "heads/agent/1-fix"], "refs/heads/stable"),
        (["heads/one", "heads/two"], "HEAD"),
        (["heads/master", "heads/other"], "refs/heads/master"),
        (["heads/main", "remotes/origin/main"], "refs/remotes/origin/main"),
        (["remotes/origin/stable"], "refs/remotes/origin/stable"),
    ],
)
async def test_the_default_branch_is_guessed(tmp_path, refs, expected):
    make_repo(tmp_path, {"a": "1"}, branch="work")
    for ref in refs:
        git(tmp_path, "update-ref", f"refs/{ref}", "HEAD")
    assert await (await LocalRepository.open(tmp_path)).default_branch() == expected


@pytest.mark.parametrize("remote", ["origin", "upstream"])
async def test_the_default_branch_of_the_remote_is_preferred(clone, tmp_path, remote):
    git(clone, "checkout", "--quiet", "-b", "release/é")
    git(tmp_path, "clone", "--quiet", "--origin", remote, clone, "copy")
    local = await LocalRepository.open(tmp_path / "copy")
    assert await local.default_branch() == f"refs/remotes/{remote}/release/é"


async def test_revisions_are_resolved_or_rejected(clone):
    git(clone, "tag", "--annotate", "--message", "One", "v1")
    start, local = git(clone, "rev-parse", "HEAD"), await LocalRepository.open(clone)
    commit(clone, {})
    assert {await local.resolve(rev) for rev in ("v1", "HEAD~1", start[:8], ":/Start")} == {start}
    for rev in "nope", "", "--all", "-h", "^HEAD", "v1..HEAD", "HEAD:a.py", "1" * 40, "@{upstream}":
        with pytest.raises(UsageError, match="names no commit"):
            await local.resolve(rev)


async def test_a_path_that_is_not_a_clone_is_named_in_the_error(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "bare.git")
    for name, cause in ("absent", "not a folder"), (".", "not a git repository"), ("bare.git", "work tree"):
        with pytest.raises(UsageError, match=cause):
            await LocalRepository.open(tmp_path / name)


async def test_the_author_is_the_user(clone, home):
    assert (await (await LocalRepository.open(clone)).author()).name == "Pullwright"
    write(home, {".gitconfig": "[user]\nname = Zoë\nemail = home@example.invalid\n"})
    git(clone, "config", "user.email", "work@example.invalid")
    assert await (await LocalRepository.open(clone)).author() == Author("Zoë", "work@example.invalid")


async def test_a_new_branch_touches_nothing_else(clone, solved):
    write(clone, {"a.py": "uncommitted\n"})
    local, scratch, sha = await solved(clone)
    before = contents(clone)
    for _ in range(2):
        await local.add_branch(scratch, sha, "agent/fix")
    assert before.items() <= contents(clone).items()
    assert (await local.branches(), await local.resolve("agent/fix")) == ({"main", "agent/fix"}, sha)


async def test_an_existing_branch_is_never_moved(clone, solved):
    git(clone, "branch", "agent/fix")
    local, scratch, sha = await solved(clone)
    for name, kind in ("agent/fix", BranchTaken), ("agent", BranchTaken), ("main/fix", GitError):
        with pytest.raises(GitError) as refusal:
            await local.add_branch(scratch, sha, name)
        assert refusal.type is kind
    assert git(clone, "rev-parse", "agent/fix") == git(clone, "rev-parse", "main")
