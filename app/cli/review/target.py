"""Collects the files that a user names for review, in a repository or outside one.

The changes that a user's clone can be asked for. Nothing is written to the clone.

Works out which change and which config `pullwright review` was asked about.
"""

import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from app.local_config import read_work_tree_config, require_valid
from app.terminal import print_note, read_input
from pullwright.code.file_kinds import read_attributes
from pullwright.code.notebooks import is_notebook, readable_text
from pullwright.config.loader import load_config
from pullwright.config.models import RepoConfig
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository, find_base
from pullwright.git.paths import decode_path
from pullwright.git.repository import DEFAULT_AUTHOR, EMPTY_TREE, Repository
from pullwright.gitignore import UNREADABLE, walk_files
from pullwright.input_limits import MAX_DIFF_BYTES, check_diff_size
from pullwright.review.findings import SkippedFile
from pullwright.review.inputs import Change, is_text, largest_readable, may_be_text
from pullwright.sandbox.scratch import scratch_folder
from pullwright.text import decode


@dataclass
class FileCollection:
    contents: dict[str, bytes] = field(default_factory=dict)
    skipped: list[SkippedFile] = field(default_factory=list)
    oversized: set[str] = field(default_factory=set)
    _size: int = 0
    _lines: int = 0

    def add(self, name: str, path: Path) -> None:
        """Whole files count as a diff that adds them."""
        if name in self.contents:
            return
        with path.open("rb") as file:
            data = file.read(largest_readable(name) + 1)
        if len(data) > largest_readable(name):
            self.oversized.add(name)
        elif not may_be_text(name) and not is_text(name, data):
            self.contents[name] = b"\0"  # all that a review needs to know of an image
        else:
            if is_notebook(name):
                data = readable_text(name, data).encode()  # so that its pictures count against no limit
            self.contents[name] = data
            self._size += len(data)
            self._lines += data.count(b"\n")
        check_diff_size(self._size, self._lines, len(self.contents) + len(self.oversized))


def collect_files(paths: Sequence[Path], root: Path) -> FileCollection:
    """`paths` are resolved. What .gitignore ignores is left out of a folder, but read if it is named."""
    collection = FileCollection()
    for path in paths:
        try:
            for found, reason in sorted(walk_files(path, root)) if path.is_dir() else [(str(path), None)]:
                if reason == UNREADABLE:
                    raise UsageError(f"Cannot read the folder {found}.")
                if reason:
                    collection.skipped.append(SkippedFile(path=name_of(Path(found), root), reason=reason))
                else:
                    collection.add(name_of(Path(found), root), Path(found))
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    return collection


def name_of(path: Path, root: Path) -> str:
    return decode_path(os.fsencode(path.relative_to(root) if path.is_relative_to(root) else path))


_MOST_MESSAGES = 20


@dataclass
class CloneReader:
    local: LocalRepository
    scratch: Repository
    default: str | None  # the default branch's commit, if there is such a branch
    _warned: bool = False

    @classmethod
    async def open(cls, root: Path, git_dir: Path) -> Self:
        local = await LocalRepository.open(root)
        return cls(local, await local.borrow(git_dir), await _default(local))

    async def between(self, base: str | None, head: str | None, *, watching: bool = False) -> Change:
        """With no base, from the default branch as it is now. With no head, to the working tree.

        When `watching`, it is normal that nothing has been changed yet.
        """
        current = await (self._head() if head is None else self.local.resolve(head))
        tree = await self.local.working_tree(self.scratch) if head is None else None
        is_committed = current is not None and (tree is None or tree == await self.scratch.tree(current))
        start = None
        # Before a repository's first commit there is no base, and every file is new.
        if current or base is not None or await _default(self.local):
            needs_commits = is_committed and not watching
            start = await find_base(
                self.local, self.scratch, base, head or "HEAD", needs_commits=needs_commits
            )
        if start and current:
            start = await self.scratch.merge_base(start, current)
        else:
            self._warn_of_no_default()
            start = current
        if start and current and is_committed:
            return await self._described(start, current)
        assert tree
        return await Change.between(self.scratch, start or EMPTY_TREE, await self._commit(tree, current))

    async def staged(self) -> Change:
        """What `git commit` would add to HEAD."""
        head, git_dir = await self._head(), self.local.git_dir
        # `git commit -a` and `git commit FILE` hand their hooks an index of their own.
        named = Path(os.environ.get("GIT_INDEX_FILE") or git_dir / "index").resolve()
        index = named if named.is_relative_to(git_dir) else git_dir / "index"
        for shared in git_dir.glob("sharedindex.*"):
            shutil.copy(shared, self.scratch.git_dir)
        with self.scratch.temp_dir() as folder:
            if index.is_file():
                shutil.copy(index, folder / "index")
            env = {"GIT_INDEX_FILE": str(folder / "index")}
            if await self.scratch.git("ls-files", "--unmerged", env=env):
                raise UsageError("Some files are unmerged. Resolve their conflicts and stage them first.")
            tree = (await self.scratch.git("write-tree", "--missing-ok", env=env)).decode().strip()
        return await Change.between(self.scratch, head or EMPTY_TREE, await self._commit(tree, head))

    async def around(self, files: Change) -> Change:
        """Whole files, with the working tree to look code up in, and to test on if it has them all."""
        head = await self._commit(await self.local.working_tree(self.scratch), await self._head())
        known = {entry.path for entry in await self.scratch.entries(head)}
        base = head if all(file.path in known for file in files.files) else None
        return replace(files, repo=self.scratch, head=head, base=base)

    async def _described(self, base: str, head: str) -> Change:
        """The commit messages stand in for a pull request's title and description."""
        log = ("log", "--no-merges", "--reverse", f"-{_MOST_MESSAGES}", "-z", "--format=%B")
        output = await self.scratch.git(*log, f"{base}..{head}", "--")
        messages = [text for raw in output.split(b"\0") if (text := decode(raw).strip())]
        title, _, body = (
            messages[0].partition("\n") if len(messages) == 1 else ("", "", "\n\n".join(messages))
        )
        return await Change.between(self.scratch, base, head, title, body.strip())

    async def _commit(self, tree: str, parent: str | None) -> str:
        """In the scratch repository, since a sandbox's checkout needs a commit."""
        return await self.scratch.commit(tree, parent, "Uncommitted changes", DEFAULT_AUTHOR)

    async def _head(self) -> str | None:
        try:
            return await self.local.resolve("HEAD")
        except UsageError:  # the branch has no commits yet
            return None

    def _warn_of_no_default(self) -> None:
        if not self._warned:
            print_note(
                "Found no default branch, so only uncommitted changes are reviewed. Name one with --base."
            )
        self._warned = True


async def _default(local: LocalRepository) -> str | None:
    try:
        branch = await local.default_branch()
    except UsageError:  # there are no commits yet
        return None
    return None if branch == "HEAD" else await local.resolve(branch)


@dataclass(frozen=True)
class ReviewTarget:
    """As the user gave it."""

    repo: Path
    paths: list[Path]
    base: str | None
    head: str | None
    diff: Path | None
    staged: bool
    watch: bool = False

    @property
    def is_whole_files(self) -> bool:
        return bool(self.paths) and self.base is None and self.head is None and not (self.diff or self.staged)


@dataclass(frozen=True)
class LocalReviewInputs:
    """A target that has been found, and can be read again and again."""

    target: ReviewTarget
    root: Path
    paths: list[Path]
    clone: CloneReader | None
    config: RepoConfig

    async def read(self) -> tuple[Change, list[SkippedFile]]:
        """The change as it is now, and what was passed over in folders."""
        target, clone = self.target, self.clone
        skipped: list[SkippedFile] = []
        if clone and target.staged:
            change = await clone.staged()
        elif clone and not (target.diff or target.is_whole_files):
            change = await clone.between(target.base, target.head, watching=target.watch)
        else:
            change, skipped = _from_disk(target, self.paths, self.root)
            if clone and clone.default:
                change = replace(change, attributes=await read_attributes(clone.scratch, clone.default))
        if self.paths and not target.is_whole_files:
            change = _narrowed(change, self.paths, self.root)
        return change, skipped


@asynccontextmanager
async def open_inputs(target: ReviewTarget) -> AsyncIterator[LocalReviewInputs]:
    if not target.repo.is_dir():
        raise UsageError(f"--repo: {target.repo} is not a folder.")
    paths = [_locate(path, target) for path in target.paths]
    root = _root(target, paths)
    async with scratch_folder() as folder:
        needs_git = not (target.diff or target.is_whole_files)
        clone = await CloneReader.open(root, folder / "git") if needs_git or _is_clone(root) else None
        yield LocalReviewInputs(target, root, paths, clone, await _config(root, clone))


def _locate(path: Path, target: ReviewTarget) -> Path:
    """A relative path starts at --repo, or failing that at the current folder."""
    places = [place for place in (target.repo / path, path) if os.path.lexists(place)]
    if target.is_whole_files and not (places and places[0].exists()):
        raise UsageError(f"{path}: no such file or folder.")
    return Path(os.path.realpath(places[0] if places else target.repo / path))


def _root(target: ReviewTarget, paths: list[Path]) -> Path:
    """Whole files follow the config of the clone that they are in, wherever the command is run."""
    folder = target.repo.resolve()
    clones = {clone for path in paths if (clone := _clone_around(path))} if target.is_whole_files else set()
    if len(clones) > 1:
        raise UsageError("These paths are in different repositories. Review them one repository at a time.")
    return clones.pop() if clones else _clone_around(folder) or folder


def _clone_around(path: Path) -> Path | None:
    return next(filter(_is_clone, (path, *path.parents)), None)


def _is_clone(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


async def _config(root: Path, clone: CloneReader | None) -> RepoConfig:
    if clone and clone.default:
        return require_valid(await load_config(clone.scratch, clone.default))
    return read_work_tree_config(root)


def _from_disk(target: ReviewTarget, paths: list[Path], root: Path) -> tuple[Change, list[SkippedFile]]:
    if target.diff:
        return Change.from_patch(read_input(target.diff, MAX_DIFF_BYTES)), []
    collection = collect_files(paths, root)
    return Change.from_files(collection.contents, sorted(collection.oversized)), collection.skipped


def _narrowed(change: Change, paths: list[Path], root: Path) -> Change:
    chosen = set()
    for path in paths:
        if not path.is_relative_to(root):
            raise UsageError(f"{path} is outside {root}.")
        prefix = "" if path == root else f"{name_of(path, root)}/"
        names = {
            file.path
            for file in change.files
            if f"{file.path}/".startswith(prefix) or f"{file.old_path or ''}/".startswith(prefix)
        }
        # A mistyped path must not pass for a clean review.
        if not names and not path.exists():
            raise UsageError(f"{path} is neither in the change nor on disk.")
        chosen |= names
    return replace(change, files=[file for file in change.files if file.path in chosen])
