"""How a job is interrupted without failing: the exceptions for that, and helpers for cancellation."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar


class Defer(Exception):
    """Put the job back on its queue, to run again after `seconds`. It holds no worker meanwhile."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class RunStopped(Exception):
    """Another run or the operator asked this run to stop. The message is the reason."""


class LeaseLost(Exception):
    """A lease could not be renewed, so another worker may be doing the work."""


T = TypeVar("T")
_detached: set[asyncio.Future[Any]] = set()  # the event loop keeps only weak references to tasks


def being_cancelled() -> bool:
    """Return whether the current task has been asked to cancel."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


@asynccontextmanager
async def interrupted_by(watch: Callable[[], Awaitable[Exception]]) -> AsyncIterator[None]:
    """Run `watch` beside the block. If it returns an error, cancel the block and raise that error."""

    async def interrupt() -> Exception:
        error = await watch()
        deadline.reschedule(0)
        return error

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(interrupt())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise watcher.result() from None
        raise


def detach(task: asyncio.Future[T]) -> asyncio.Future[T]:
    """Let a shielded task outlive whoever awaits it, and return the task.

    Without this, asyncio could collect it, or would log its failure as an error that nobody retrieved.
    """
    _detached.add(task)
    task.add_done_callback(_release)
    return task


def _release(task: asyncio.Future[Any]) -> None:
    _detached.discard(task)
    if not task.cancelled():
        task.exception()
