"""Finds the change that a command's options name in the user's clone. Nothing is written to the clone."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from app.local_config import read_work_tree_config, require_valid
from app.terminal import print_note
from pullwright.config import RepoConfig
from pullwright.config.loader import load_config
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository, find_base
from pullwright.git.repository import DEFAULT_AUTHOR, EMPTY_TREE, Repository
from pullwright.review.inputs import Change
from pullwright.text import decode

_MAX_COMMIT_MESSAGES = 20
_NO_BASE_NOTE = "Found no default branch, so the change is only what is uncommitted. Name one with --base."


@dataclass(frozen=True)
class CommitRange:
    """The two ends of a change."""

    base: str | None  # the merge base; None before a repository's first commit
    head: str
    is_committed: bool  # if not, `head` holds the working tree, and only the scratch repository has it


@dataclass
class CloneReader:
    """Reads changes from the user's clone. New git objects go to a separate scratch repository."""

    local: LocalRepository
    scratch: Repository
    default_commit: str | None  # the tip of the default branch, if there is one
    _has_warned: bool = False

    @classmethod
    async def open(cls, root: Path, scratch_git_dir: Path) -> Self:
        local = await LocalRepository.open(root)
        return cls(local, await local.borrow(scratch_git_dir), await _default_commit(local))

    async def read_config(self) -> RepoConfig:
        """Return the default branch's config, or the one on disk if there is no such branch."""
        if self.default_commit:
            return require_valid(await load_config(self.scratch, self.default_commit))
        return read_work_tree_config(self.local.root)

    async def between(self, base: str | None, head: str | None, *, allow_empty: bool = False) -> Change:
        """Read the change that `find_range` finds, described by its commit messages."""
        found = await self.find_range(base, head, allow_empty=allow_empty)
        title = description = ""
        if found.base and found.is_committed:
            title, description = await self._describe_commits(found.base, found.head)
        return await Change.between(self.scratch, found.base or EMPTY_TREE, found.head, title, description)

    async def find_range(
        self, base: str | None, head: str | None, *, allow_empty: bool = False
    ) -> CommitRange:
        """Find the change from `base`, or the default branch as it is now, to `head`, or the working tree.

        `allow_empty` is for --watch, where it is normal that nothing has been changed yet.
        """
        tree = None
        if head is None:
            head_commit = await self._head_commit()
            tree = await self.local.working_tree(self.scratch)
            is_committed = head_commit is not None and tree == await self.scratch.tree(head_commit)
        else:
            head_commit = await self.local.resolve(head)
            is_committed = True

        base_commit = None
        # Before a repository's first commit there is no base, and every file is new.
        if head_commit or base is not None or await _default_commit(self.local):
            needs_commits = is_committed and not allow_empty
            base_commit = await find_base(
                self.local, self.scratch, base, head or "HEAD", needs_commits=needs_commits
            )
        start = head_commit
        if base_commit and head_commit:
            start = await self.scratch.merge_base(base_commit, head_commit)
        elif not self._has_warned:
            print_note(_NO_BASE_NOTE)
            self._has_warned = True

        if start and head_commit and is_committed:
            return CommitRange(start, head_commit, is_committed=True)
        assert tree
        return CommitRange(start, await self._commit(tree, head_commit), is_committed=False)

    async def staged(self) -> Change:
        """Return what `git commit` would add to HEAD."""
        head, git_dir = await self._head_commit(), self.local.git_dir
        # `git commit -a` and `git commit FILE` give their hooks an index of their own.
        index = Path(os.environ.get("GIT_INDEX_FILE") or git_dir / "index").resolve()
        if not index.is_relative_to(git_dir):
            index = git_dir / "index"
        for shared_index in git_dir.glob("sharedindex.*"):
            shutil.copy(shared_index, self.scratch.git_dir)
        with self.scratch.temp_dir() as folder:
            if index.is_file():
                shutil.copy(index, folder / "index")
            env = {"GIT_INDEX_FILE": str(folder / "index")}
            if await self.scratch.git("ls-files", "--unmerged", env=env):
                raise UsageError("Some files are unmerged. Resolve their conflicts and stage them first.")
            tree = (await self.scratch.git("write-tree", "--missing-ok", env=env)).decode().strip()
        return await Change.between(self.scratch, head or EMPTY_TREE, await self._commit(tree, head))

    async def attach_working_tree(self, whole_files: Change) -> Change:
        """Give whole files the working tree as their head, so that the model can search it.

        If the tree has all of the files, it is also their base, so that tests can run on it.
        """
        head = await self._commit(await self.local.working_tree(self.scratch), await self._head_commit())
        in_tree = {entry.path for entry in await self.scratch.entries(head)}
        base = head if all(file.path in in_tree for file in whole_files.files) else None
        return replace(whole_files, repo=self.scratch, head=head, base=base)

    async def _describe_commits(self, base: str, head: str) -> tuple[str, str]:
        """Return a title and a description made of the commit messages, in place of a pull request's."""
        log = ("log", "--no-merges", "--reverse", f"-{_MAX_COMMIT_MESSAGES}", "-z", "--format=%B")
        output = await self.scratch.git(*log, f"{base}..{head}", "--")
        messages = [text for raw in output.split(b"\0") if (text := decode(raw).strip())]
        if len(messages) != 1:
            return "", "\n\n".join(messages)
        title, _, body = messages[0].partition("\n")
        return title, body.strip()

    async def _commit(self, tree: str, parent: str | None) -> str:
        """Commit a tree in the scratch repository, since a sandbox can only check out a commit."""
        return await self.scratch.commit(tree, parent, "Uncommitted changes", DEFAULT_AUTHOR)

    async def _head_commit(self) -> str | None:
        try:
            return await self.local.resolve("HEAD")
        except UsageError:  # the branch has no commits yet
            return None


async def _default_commit(local: LocalRepository) -> str | None:
    try:
        branch = await local.default_branch()
    except UsageError:  # there are no commits yet
        return None
    return None if branch == "HEAD" else await local.resolve(branch)
