"""Temporary folders that can be removed whatever a sandbox left in them."""

import asyncio
import fcntl
import os
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from pullwright.sandbox.base import SandboxError

_PREFIX = "pullwright-tmp-"


class _ScratchFolder:
    def __init__(self, parent: Path | None) -> None:
        self._parent = parent

    def __enter__(self) -> Path:
        if self._parent:
            self._parent.mkdir(parents=True, exist_ok=True)
        while True:
            self._path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._parent)).resolve()
            lock = lock_folder(self._path, fcntl.LOCK_SH)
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
    """Return a context manager that creates a temporary folder, and removes it on exit.

    Use it with `with`, or with `async with` to remove a big folder without blocking the event loop.
    """
    return _ScratchFolder(parent)


def remove_tree(path: Path) -> None:
    """Remove a folder and all that is in it. A missing path is fine.

    shutil.rmtree would give up on folders without permissions, and on very deep ones.
    """
    remove = ["rm", "-rf", "--", str(path)]
    if subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", str(path)], capture_output=True)
        if subprocess.run(remove, capture_output=True).returncode:
            raise SandboxError(f"Cannot remove {path}.")


def remove_abandoned() -> None:
    """Remove the scratch folders that killed processes left in the system's temporary folder.

    A live process holds a lock on each of its own.
    """
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, SandboxError):  # another user's, or no folder
            lock = lock_folder(path, fcntl.LOCK_EX)
            if lock is not None:
                try:
                    remove_tree(path)
                finally:
                    os.close(lock)


def lock_folder(path: Path, mode: int) -> int | None:
    """Lock a folder until the returned descriptor is closed. Return None if it is locked already, or gone."""
    with ExitStack() as closing, suppress(BlockingIOError, FileNotFoundError):
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        closing.callback(os.close, lock)
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), path.lstat()):
            closing.pop_all()
            return lock
    return None
