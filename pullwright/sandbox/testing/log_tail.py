"""Passes on, as progress, what a running test command writes to its log file."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from pullwright import progress
from pullwright.sandbox.base import MB
from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.runner import LOG_FILE

_POLL_SECONDS = 0.2
_MAX_BYTES_AT_ONCE = MB
_MAX_BYTES = 16 * MB
_MAX_ENTRIES = 50_000


@asynccontextmanager
async def follow_logs(reports: Path) -> AsyncIterator[None]:
    """Report the logs in this folder as the running step's output, while the body runs."""
    if not progress.is_listened_to():
        yield
        return
    tail = _LogTail(reports)

    async def keep_reading() -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            tail.read()

    reader = asyncio.create_task(keep_reading())
    try:
        yield
        while tail.read(is_last=True):
            await asyncio.sleep(0)
    finally:
        reader.cancel()


class _LogTail:
    """Reads each log once. A finished step's log has a new name, so logs are known by their inodes."""

    def __init__(self, reports: Path) -> None:
        self._reports = reports
        self._offsets: dict[int, int] = {}

    def read(self, *, is_last: bool = False) -> bool:
        """Pass on what is new, and return whether there was any."""
        before = sum(self._offsets.values())
        if before < _MAX_BYTES:
            with suppress(OSError), os.scandir(self._reports) as entries:
                names = [
                    each.name for each in islice(entries, _MAX_ENTRIES) if each.name.startswith(LOG_FILE)
                ]
                # By step, and the running step's last.
                for name in sorted(names, key=lambda name: (name == LOG_FILE, len(name), name)):
                    self._read_file(name, is_complete=is_last or name != LOG_FILE)
        return sum(self._offsets.values()) > before

    def _read_file(self, name: str, *, is_complete: bool) -> None:
        descriptor = os.open(self._reports / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            offset = self._offsets.get(status.st_ino, 0)
            data = os.pread(descriptor, _MAX_BYTES_AT_ONCE, offset) if stat.S_ISREG(status.st_mode) else b""
        finally:
            os.close(descriptor)
        whole_lines = data[: data.rfind(b"\n") + 1]
        if not whole_lines and (is_complete or len(data) == _MAX_BYTES_AT_ONCE):
            whole_lines = data
        if whole_lines:
            self._offsets[status.st_ino] = offset + len(whole_lines)
            progress.output(_readable(whole_lines.decode(errors="replace")).encode(errors="replace"))


def _readable(log: str) -> str:
    """Make part of a log fit for a person. A runner leaves the lines that are not its own as they are."""
    for runner in RUNNERS:
        if runner.readable_log:
            log = runner.readable_log(log)
    return log
