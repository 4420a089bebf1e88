"""Finds out which files of a tree a command reads, from their access times.

A setup script can compile or copy the project's code to anywhere, so its words do not say what it depends on.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile


class AccessWatch:
    """Clears the access times of a tree's regular files, and later says which have been set again."""

    def __init__(self, tree: Path, paths: Iterable[str]) -> None:
        self._tree = tree
        self._paths = [path for path in paths if stat.S_ISREG((tree / path).lstat().st_mode)]
        self._is_reliable = records_access(tree.parent)
        for path in self._paths:
            _clear_access_time(tree / path)

    def files_read(self) -> list[str]:
        """Return the files that have been read, moved or replaced. Where that is not known, return all."""
        return [path for path in self._paths if not self._is_reliable or self._was_read(path)]

    def _was_read(self, path: str) -> bool:
        try:
            return (self._tree / path).lstat().st_atime_ns != 0
        except OSError:
            return True


def records_access(folder: Path) -> bool:
    """Return whether a folder's file system keeps access times, as it does unless mounted `noatime`."""
    with NamedTemporaryFile(dir=folder) as file:
        probe = Path(file.name)
        probe.write_bytes(b"probe")
        _clear_access_time(probe)
        probe.read_bytes()
        return probe.stat().st_atime_ns != 0


def _clear_access_time(file: Path) -> None:
    # Under `relatime`, the next read updates an access time that is older than the file's last change.
    os.utime(file, ns=(0, file.lstat().st_mtime_ns), follow_symlinks=False)
