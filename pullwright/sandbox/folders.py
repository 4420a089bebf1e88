"""Scratch folders and a cache of folders, which are safe to share between processes that may die.

A user holds a shared lock on the folder itself, which follows it through a rename and ends with the process.
A cache entry never changes. It appears by one rename and leaves by another, so no one finds half of it.
"""

import asyncio
import fcntl
import os
import re
import subprocess
import tempfile
import time
import uuid
import weakref
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.base import GB, SandboxError

_SCRATCH_PREFIX = "pullwright-tmp-"
_DRAFT_PREFIX = "draft-"
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{64}}|{_DRAFT_PREFIX}[0-9a-f]{{32}}")
_SIZE_FILE = "size"  # written last, so its time is the entry's age


class _ScratchFolder:
    def __init__(self, parent: Path | None) -> None:
        self._parent = parent

    def __enter__(self) -> Path:
        if self._parent:
            self._parent.mkdir(parents=True, exist_ok=True)
        while True:
            self._path = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=self._parent)).resolve()
            lock = _lock_folder(self._path, fcntl.LOCK_SH)
            if lock is not None:  # otherwise a sweep took the folder first
                self._lock = lock
                return self._path

    def __exit__(self, *_: object) -> None:
        try:
            remove_tree(self._path)
        finally:
            os.close(self._lock)

    async def __aenter__(self) -> Path:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__))


def scratch_folder(parent: Path | None = None) -> _ScratchFolder:
    """Provide a temporary folder. `async with` removes it without blocking the event loop, unlike `with`."""
    return _ScratchFolder(parent)


def remove_tree(path: Path) -> None:
    """Remove a folder if it exists, even a very deep or unreadable one, on which shutil.rmtree gives up."""
    remove = ["rm", "-rf", "--", str(path)]
    if subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", str(path)], capture_output=True)
        if subprocess.run(remove, capture_output=True).returncode:
            raise SandboxError(f"Cannot remove {path}.")


def remove_abandoned() -> None:
    """Remove the scratch folders that killed processes left, and so unlocked, in the temporary folder."""
    for path in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError, SandboxError):  # another user's, or no folder
            lock = _lock_folder(path, fcntl.LOCK_EX)
            if lock is not None:
                try:
                    remove_tree(path)
                finally:
                    os.close(lock)


class LockedFolder:
    """A folder that no sweep removes until this is closed or collected."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.close = weakref.finalize(self, os.close, descriptor)


@dataclass(frozen=True)
class FolderCache:
    """A cache in one folder, which evicts the least recently used entries. Its methods block."""

    folder: Path
    pool: Path | None = None  # the caches of the same name in this folder's subfolders share `max_bytes`
    max_entries: int = 8
    max_bytes: int = 20 * GB
    max_age_seconds: float = 7 * 24 * 3600  # so that versions which are not locked do not fall far behind

    def find(self, key: str) -> LockedFolder | None:
        """Return the entry with this key, locked, unless it is missing, expired or damaged."""
        entry = _try_lock(self.folder / key, fcntl.LOCK_SH)
        if entry is None:
            return None
        if self._size(entry.path) is None:
            entry.close()
            return None
        os.utime(entry.path)
        return entry

    def draft(self) -> LockedFolder:
        """Return a new, empty folder to fill and then `publish`. Raises SandboxError."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.sweep()
            for _ in range(10):  # another process's sweep may take it before it is locked
                path = self._new_draft_path()
                path.mkdir()
                if entry := _try_lock(path, fcntl.LOCK_SH):
                    return entry
        except OSError as error:
            raise SandboxError(f"Cannot write to the cache of dependencies: {error.strerror}.") from error
        raise SandboxError("Cannot lock a folder in the cache of dependencies.")

    def publish(self, draft: LockedFolder, key: str, size: int) -> None:
        """Make a draft the entry for a key.

        If it is too large, or another process was first, it stays a draft, and is swept once it is closed.
        """
        if size <= self.max_bytes:
            with suppress(OSError):
                (draft.path / _SIZE_FILE).write_text(str(size))
                draft.path = draft.path.rename(self.folder / key)
                os.utime(draft.path)
        self.sweep()

    def read_file(self, key: str, name: str) -> bytes | None:
        """Return a file of the entry with this key, or None if it is missing or cannot be read."""
        if entry := self.find(key):
            with closing(entry), suppress(OSError):
                return (entry.path / name).read_bytes()
        return None

    def write_file(self, key: str, name: str, data: bytes) -> None:
        """Replace a key's entry with one that holds a single file. Disk errors are ignored."""
        self.forget(key)
        with suppress(OSError, SandboxError), closing(self.draft()) as draft:
            self.publish(draft, key, (draft.path / name).write_bytes(data))

    def forget(self, key: str) -> None:
        """Remove the entry with this key, unless someone is using it."""
        if entry := self.find(key):
            self.discard(entry)

    def discard(self, entry: LockedFolder) -> None:
        """Close an entry, and remove it unless someone else is using it."""
        entry.close()
        self._remove(entry.path)

    def sweep(self) -> None:
        """Remove abandoned drafts, expired entries, and the least recently used ones past a limit."""
        paths = set(self.folder.iterdir())
        if self.pool:
            paths |= {
                path for path in self.pool.glob(f"*/{self.folder.name}/*") if _ENTRY_NAME.fullmatch(path.name)
            }
        last_used = {}
        for path in paths:
            with suppress(FileNotFoundError):
                last_used[path] = path.lstat().st_mtime_ns
        entries, total = Counter[Path](), 0
        for path in sorted(last_used, key=last_used.__getitem__, reverse=True):
            size = None if path.name.startswith(_DRAFT_PREFIX) else self._size(path)
            if size is None or entries[path.parent] >= self.max_entries or total + size > self.max_bytes:
                self._remove(path)
            else:
                entries[path.parent] += 1
                total += size

    def _size(self, path: Path) -> int | None:
        """Return an entry's recorded size, or None if it has expired or is damaged."""
        with suppress(OSError, ValueError):
            if time.time() - (path / _SIZE_FILE).stat().st_mtime < self.max_age_seconds:
                return int((path / _SIZE_FILE).read_text())
        return None

    def _remove(self, path: Path) -> None:
        if entry := _try_lock(path, fcntl.LOCK_EX):
            with suppress(OSError, SandboxError):  # the next sweep tries again
                remove_tree(path.rename(self._new_draft_path()))
            entry.close()

    def _new_draft_path(self) -> Path:
        return self.folder / f"{_DRAFT_PREFIX}{uuid.uuid4().hex}"


def _try_lock(path: Path, mode: int) -> LockedFolder | None:
    with suppress(OSError):
        if (descriptor := _lock_folder(path, mode)) is not None:
            return LockedFolder(path, descriptor)
    return None


def _lock_folder(path: Path, mode: int) -> int | None:
    """Lock a folder until the returned descriptor is closed. Return None if it is locked already, or gone."""
    with ExitStack() as closing, suppress(BlockingIOError, FileNotFoundError):
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        closing.callback(os.close, lock)
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), path.lstat()):
            closing.pop_all()
            return lock
    return None
