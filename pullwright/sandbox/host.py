"""What is done outside any sandbox: running trusted programs, and handling the files that untrusted code
made.

Whole trees are handed to coreutils, which follow no symlink, open no FIFO and cope with any depth. Starting a
program costs as much as looking at some hundred files, so the checks that every command pays for first try to
walk the tree in this process.
"""

import asyncio
import contextlib
import os
import signal
import stat
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pullwright.processes import start_process
from pullwright.sandbox.base import MB, SandboxError
from pullwright.text import clip

_QUERY_TIMEOUT_SECONDS = 60
_MAX_WALKED_ENTRIES = 300  # so few that the event loop is blocked for about a millisecond


@dataclass(frozen=True)
class HostResult:
    ok: bool
    stdout: str
    stderr: str


async def run_on_host(*argv: str | Path, env: Mapping[str, str] | None = None) -> HostResult:
    """Run a program to its end. A cancellation kills it and its children."""
    # Started in the root folder, so that no tool picks up a repository's own settings.
    process = await start_process(
        *argv,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        cwd="/",
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )
    try:
        stdout, stderr = await process.communicate()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
        raise
    return HostResult(process.returncode == 0, os.fsdecode(stdout), stderr.decode(errors="replace"))


async def check_on_host(*argv: str | Path) -> None:
    """Run a program, and raise SandboxError if it fails."""
    result = await run_on_host(*argv)
    if not result.ok:
        raise SandboxError(f"{argv[0]} failed: {clip(result.stderr.strip(), 500)}")


async def query_host(*argv: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Return what an optional tool prints, or an empty string if it is missing, fails or times out."""
    try:
        result = await asyncio.wait_for(run_on_host(*argv, env=env), _QUERY_TIMEOUT_SECONDS)
    except OSError:
        return ""
    return result.stdout.strip() if result.ok else ""


def base_python() -> Path:
    """Return the interpreter that Pullwright's own virtual environment was made from."""
    named = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    return (named if named.exists() else Path(sys.executable)).resolve()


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
