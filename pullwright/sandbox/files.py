"""Handles the files that untrusted code made, from the host.

Whole trees are handed to coreutils, which follow no symlink, open no FIFO and cope with any depth. Starting a
program costs as much as looking at some hundred files, so the checks that every command pays for first try to
walk the tree in this process.
"""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from pullwright.sandbox.base import MB
from pullwright.sandbox.host import check_on_host, run_on_host

_MAX_WALKED_ENTRIES = 300  # so few that the event loop is blocked for about a millisecond


def read_regular(path: Path, limit: int = MB) -> bytes | None:
    """Return a readable regular file of at most `limit` bytes, or else None. No symlink is followed."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            return None
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def is_folder(path: Path) -> bool:
    """Return whether the path is a folder, and not a symlink to one."""
    return not path.is_symlink() and path.is_dir()


async def copy_path(source: Path, target: Path) -> None:
    await check_on_host("cp", "--archive", "--reflink=auto", "--no-target-directory", "--", source, target)


async def remove_path(path: Path) -> None:
    await check_on_host("rm", "-rf", "--", path)


async def change_owner(folders: Sequence[Path], user: int) -> None:
    """Give a root worker's files to the user that the sandbox runs as."""
    statuses = _stat_small_trees(folders)
    if statuses is not None and not any(status.st_uid == 0 or _denies_owner(status) for status in statuses):
        return
    for folder in folders:
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    await check_on_host("chown", "-hR", "--from=0", f"+{user}:+{user}", "--", *folders)


async def restore_owner_access(folders: Sequence[Path]) -> None:
    """Undo file modes that would keep an ordinary user out of their own files."""
    statuses = _stat_small_trees(folders)
    if statuses is None or any(map(_denies_owner, statuses)):
        await check_on_host("chmod", "-R", "u+rwX", "--", *folders)


async def disk_usage(folders: Sequence[Path]) -> int:
    """Return the bytes that the folders take on disk. A command may be writing in them."""
    # du fails when a file vanishes under it, but still prints its total.
    result = await run_on_host("du", "--summarize", "--total", "--block-size=1", "--", *folders)
    return int(result.stdout.splitlines()[-1].split()[0])


async def idle_disk_usage(folders: Sequence[Path]) -> int:
    """Return the disk usage of folders in which no command is running, which is cheaper for small ones."""
    statuses = _stat_small_trees(folders)
    if statuses is None:
        return await disk_usage(folders)
    blocks_by_inode = {(status.st_dev, status.st_ino): status.st_blocks for status in statuses}
    return 512 * sum(blocks_by_inode.values())


def _denies_owner(status: os.stat_result) -> bool:
    needed = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR | stat.S_IWUSR
    return status.st_mode & needed != needed


def _stat_small_trees(folders: Sequence[Path]) -> list[os.stat_result] | None:
    """Return every entry's status, or None for large or unreadable trees. No command may be using them."""
    statuses: list[os.stat_result] = []
    pending = [str(folder) for folder in folders]
    try:
        while pending:
            path = pending.pop()
            statuses.append(os.lstat(path))
            if not stat.S_ISDIR(statuses[-1].st_mode):
                continue
            with os.scandir(path) as entries:
                for entry in entries:
                    pending.append(entry.path)
                    if len(statuses) + len(pending) > _MAX_WALKED_ENTRIES:
                        return None
    except OSError:
        return None
    return statuses
