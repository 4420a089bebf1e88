"""Starts a child process in a way that is safe to cancel.

When cancelled during a start, asyncio kills only the child and waits for its pipes. They stay open while a
grandchild lives, and forever if the task that connects them is cancelled too, as when `asyncio.run` ends.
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
    """Start a process, with the arguments of `asyncio.create_subprocess_exec`.

    If the caller is cancelled meanwhile, the process is killed before the cancellation goes on.
    """
    loop = asyncio.get_running_loop()
    is_cancelled = False

    async def start() -> Process:
        process = await asyncio.create_subprocess_exec(*argv, **options)
        if is_cancelled:
            await kill(process)
        return process

    async def kill(process: Process) -> None:
        send_signal = os.killpg if options.get("start_new_session") else os.kill
        with suppress(ProcessLookupError, PermissionError):
            send_signal(process.pid, signal.SIGKILL)
        await process.communicate(b"" if process.stdin else None)

    def repeat_cancellation() -> None:
        if starting.cancelling():
            starting.cancel()  # ends asyncio's wait for the pipes
        if not starting.done():
            loop.call_later(_CANCEL_GRACE_SECONDS, repeat_cancellation)

    starting = loop.create_task(start())
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        is_cancelled = True
        if not starting.done():
            loop.call_later(_CANCEL_GRACE_SECONDS, repeat_cancellation)
            await asyncio.wait([starting])
        elif not (starting.cancelled() or starting.exception()):
            # In a task of its own, so that a second cancellation does not leave the process unreaped.
            await asyncio.wait([loop.create_task(kill(starting.result()))])
        raise
