"""The host's handling of files that untrusted code made.

Whole trees go to coreutils, which follow no symlink, open no FIFO and cope with any depth.
"""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from pullwright.sandbox import host
from pullwright.sandbox.base import MB


def read_regular(path: Path, limit: int = MB) -> bytes | None:
    """None unless the path itself is a readable regular file of at most `limit` bytes."""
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
    return not path.is_symlink() and path.is_dir()


async def hand_over(folders: Sequence[Path], user: int) -> None:
    """Give a root worker's files to the user that the sandbox runs as."""
    for folder in folders:
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    await host.check("chown", "-hR", "--from=0", f"+{user}:+{user}", "--", *folders)


async def unlock(folders: Sequence[Path]) -> None:
    """Undo modes that would keep an ordinary user out of their own files."""
    await host.check("chmod", "-R", "u+rwX", "--", *folders)


async def disk_usage(folders: Sequence[Path]) -> int:
    # du fails when a file vanishes under it, but still prints its total.
    answer = await host.call("du", "--summarize", "--total", "--block-size=1", "--", *folders)
    return int(answer.stdout.splitlines()[-1].split()[0])


async def remove(path: Path) -> None:
    await host.check("rm", "-rf", "--", path)


async def copy(source: Path, target: Path) -> None:
    await host.check("cp", "--archive", "--reflink=auto", "--no-target-directory", "--", source, target)
