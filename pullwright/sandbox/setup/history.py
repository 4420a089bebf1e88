"""Gives checkouts a git history, which is copied once for a base and mounted read-only in every sandbox."""

import asyncio
import functools
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pullwright.config import RepoConfig
from pullwright.git.checkout_dir import (
    Index,
    add_blobs,
    commit_entries,
    create_git_dir,
    link_objects,
    write_index,
)
from pullwright.git.diff import SUBMODULE
from pullwright.git.errors import GitError
from pullwright.git.history import History, copy_history, parse_tags
from pullwright.git.paths import folders_of
from pullwright.git.repository import DEFAULT_AUTHOR, GitEntry, Repository
from pullwright.git.worktree import FullCheckout, is_entry_skipped
from pullwright.privacy import is_excluded_from_sandbox, is_private, sandbox_exclusion_rules
from pullwright.sandbox.base import Mount
from pullwright.sandbox.files import is_folder, remove_path
from pullwright.sandbox.folders import FolderCache, LockedFolder, remove_tree
from pullwright.sandbox.setup.key_files import find_uncommitted_fixtures

OBJECTS = "/pullwright/history"
_FORMAT_VERSION = 1  # of an entry's folder
_RECORD_FILE = "history.json"
_MAX_IGNORED_PATHS = 1000  # git tries each on every file

# How git shows the difference between the base and a checkout. "amended" makes it part of the base's commit,
# so that the tree is clean, as in CI, and a release's tag still gives the version that was installed.
ChangeState = Literal["unstaged", "amended", "committed"]


@dataclass(frozen=True)
class SandboxHistory:
    """The history of one base, without private files and later commits."""

    repo: Repository
    config: RepoConfig
    record: History
    files: Mapping[str, GitEntry]  # those of its last commit
    lock: LockedFolder
    warnings: list[str]

    @classmethod
    async def open(
        cls, repo: Repository, base: str, config: RepoConfig, cache: FolderCache
    ) -> "SandboxHistory":
        """Find the history of a commit or a tree in the cache, or copy it there. The caller closes it."""
        commit, warnings, listing = await _last_commit(repo, base, config), [], b""
        try:
            listing = await repo.origin.list_tags() if repo.origin else b""
        except GitError as error:
            warnings.append(f"The sandbox's git history has no tags: {error}")
        shallow = repo.git_dir / "shallow"
        parts = [
            listing.hex(),
            shallow.read_text() if shallow.exists() else "",
            sandbox_exclusion_rules(config),
        ]
        key = hashlib.sha256(json.dumps([_FORMAT_VERSION, commit, parts]).encode()).hexdigest()
        found = await asyncio.to_thread(_find_entry, cache, key)
        lock, record = found or await _create_entry(repo, commit, listing, config, cache, key)
        entries = await repo.entries(commit)
        files = await asyncio.to_thread(_tracked_files, entries, config)
        return cls(repo, config, record, files, lock, [*warnings, *filter(None, [record.warning])])

    def close(self) -> None:
        self.lock.close()

    @property
    def mount(self) -> Mount:
        return Mount(self.lock.path / "objects", OBJECTS)

    @property
    def tags(self) -> list[str]:
        return sorted(name for name in self.record.refs if name.startswith("refs/tags/"))

    def is_dirty(self, files: Mapping[str, GitEntry], state: ChangeState) -> bool:
        """Return whether git finds tracked files changed in a checkout of these."""
        return state == "unstaged" and any(files.get(path) != entry for path, entry in self.files.items())

    async def attach(
        self,
        root: Path,
        files: Mapping[str, GitEntry],
        checkout: FullCheckout,
        state: ChangeState,
        outputs: Iterable[str],
        from_setup: Collection[str] = (),
    ) -> None:
        """Create .git in a new checkout of `files`.

        Git ignores the patterns in `outputs`, which builds and tests write to, and the paths in `from_setup`.
        """
        object_format = self.repo.object_format
        tracked = self.files
        if state != "unstaged":
            tracked = await asyncio.to_thread(_tracked_files, files.values(), self.config)
        ignored = [path for path in from_setup if path not in files][:_MAX_IGNORED_PATHS]
        await asyncio.to_thread(create_git_dir, root, self.record, object_format, ignored, outputs)
        if tracked != self.files:
            changed = (entry for path, entry in tracked.items() if self.files.get(path) != entry)
            await add_blobs(root, self.repo, {entry.id for entry in changed if entry.mode != SUBMODULE})
            link_objects(root, self.mount.source.resolve())
            await commit_entries(root, self.record, tracked.values(), object_format, amend=state == "amended")
        link_objects(root, Path(OBJECTS))
        fresh = {path for path in checkout.written if path in tracked and tracked[path] == files.get(path)}
        index = Index(tracked.values(), fresh, {*checkout.lfs_files, *from_setup})
        await asyncio.to_thread(write_index, root, index, object_format)

    async def show_change(
        self, root: Path, files: Mapping[str, GitEntry], unwatched: Collection[str]
    ) -> None:
        """Replace the index of a checkout that is in use, so that `git diff` also shows new files.

        It overlooks the `unwatched` paths, which differ from the base through no edit.
        """
        if not is_folder(root / ".git"):
            return
        folders = {folder[:-1] for path in self.files for folder in folders_of(path)}
        new = _tracked_files((entry for path, entry in files.items() if path not in self.files), self.config)
        # An index cannot hold both a file and a folder of one name.
        planned = [
            entry
            for path, entry in new.items()
            if path not in folders and not any(folder[:-1] in self.files for folder in folders_of(path))
        ]
        index = Index(self.files.values(), unwatched=unwatched, planned=planned)
        await remove_path(root / ".git/index")
        await asyncio.to_thread(write_index, root, index, self.repo.object_format)


async def _last_commit(repo: Repository, base: str, config: RepoConfig) -> str:
    """Return the commit at which the history of a commit or a tree ends."""
    found, kind, *_ = (await repo.git("cat-file", "--batch-check", stdin=f"{base}^{{}}\n".encode())).split()
    if kind == b"commit":
        return found.decode()
    if head := repo.origin.snapshots.get(base) if repo.origin else None:
        return head
    uncommitted = await find_uncommitted_fixtures(repo, config)
    tree = await repo.with_entries(base, {entry.path: None for entry in uncommitted})
    return await repo.commit(tree, None, "Base", DEFAULT_AUTHOR, datetime(2000, 1, 1, tzinfo=UTC))


def _tracked_files(entries: Iterable[GitEntry], config: RepoConfig) -> dict[str, GitEntry]:
    @functools.cache
    def skip(path: str) -> bool:
        return is_excluded_from_sandbox(path, config)

    return {entry.path: entry for entry in entries if not is_entry_skipped(skip, entry.path, entry.mode)}


def _find_entry(cache: FolderCache, key: str) -> tuple[LockedFolder, History] | None:
    if entry := cache.find(key):
        with suppress(OSError, ValueError):
            if {path.suffix for path in (entry.path / "objects/pack").iterdir()} >= {".pack", ".idx"}:
                return entry, History.model_validate_json((entry.path / _RECORD_FILE).read_bytes())
        cache.discard(entry)
    return None


async def _create_entry(
    repo: Repository, commit: str, tags: bytes, config: RepoConfig, cache: FolderCache, key: str
) -> tuple[LockedFolder, History]:
    draft = await asyncio.to_thread(cache.draft)
    try:
        record = await copy_history(
            repo,
            commit,
            parse_tags(tags),
            draft.path,
            skip=lambda path: is_excluded_from_sandbox(path, config),
            private=lambda path: is_private(path, config),
        )
        await asyncio.to_thread(_publish, cache, draft, key, record)
    except BaseException:
        draft.close()
        raise
    return draft, record


def _publish(cache: FolderCache, draft: LockedFolder, key: str, record: History) -> None:
    remove_tree(draft.path / "work")
    (draft.path / _RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")
    paths = [draft.path / "objects", *(draft.path / "objects").rglob("*")]
    for path in paths:  # the sandbox may run as another user
        path.chmod(0o755 if path.is_dir() else 0o444)
    cache.publish(draft, key, sum(path.stat().st_size for path in paths))
