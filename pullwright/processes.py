"""Starts a child process in a way that is safe to cancel.

Cancelled during a start, asyncio kills only the child and waits for its pipes. They stay open while a
grandchild lives, and for ever if the task that connects them is cancelled too, as when `asyncio.run` ends.
"""

import asyncio
import os
import signal
from asyncio.subprocess import Process
from contextlib import suppress
from pathlib import Path
from typing import Any

_CANCEL_GRACE_SECONDS = 1


async def start_process(*argv: str | bytes | Path, **options: Any) -> Process:
    """Takes what `asyncio.create_subprocess_exec` takes."""
    loop, wanted = asyncio.get_running_loop(), True

    async def start() -> Process:
        process = await asyncio.create_subprocess_exec(*argv, **options)
        if not wanted:
            await discard(process)
        return process

    async def discard(process: Process) -> None:
        with suppress(ProcessLookupError, PermissionError):
            (os.killpg if options.get("start_new_session") else os.kill)(process.pid, signal.SIGKILL)
        await process.communicate(b"" if process.stdin else None)

    def insist() -> None:
        if starting.cancelling():
            starting.cancel()  # ends asyncio's wait for the pipes
        if not starting.done():
            loop.call_later(_CANCEL_GRACE_SECONDS, insist)

    starting = loop.create_task(start())
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        wanted = False
        if not starting.done():
            loop.call_later(_CANCEL_GRACE_SECONDS, insist)
            await asyncio.wait([starting])
        elif not (starting.cancelled() or starting.exception()):
            await discard(starting.result())
        raise
