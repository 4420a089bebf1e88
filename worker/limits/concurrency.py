"""Limits how many runs work at one time, over all workers.

A slot is a lease. A run that finds none free joins its installation's line and is deferred. A slot that comes
free goes to the first run in the line of the installation that holds the fewest, and that run is woken.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from pullwright.settings import Settings
from worker.base import metrics
from worker.base.errors import Defer, LeaseLost
from worker.leases import LEASE_TIMING, renewing_lease
from worker.messages import Job
from worker.redis import Redis, RedisError
from worker.store.limits import SlotAction, SlotState, update_slots
from worker.store.run_context import RunContext

_MAX_RECHECK_SECONDS = 600
_WAITING: tuple[SlotState, ...] = ("all", "installation")


class _WaitingForSlot(Defer):
    """The run is deferred, and keeps its place in the line."""


class ConcurrencySlot:
    """One run's claim to a slot. Without a limit, as for commands, the slot always counts as held."""

    def __init__(self, redis: Redis, settings: Settings, job: Job) -> None:
        self._redis = redis
        self._job = job
        self._run = RunContext(redis, job.run_id)
        self._max_total = getattr(settings, f"{job.kind}_concurrency", None)
        self._max_per_installation = getattr(settings, f"{job.kind}_concurrency_per_installation", None)
        self._acquired = False
        self._position = 0

    async def defer_if_waiting(self) -> None:
        """Raise Defer, at no cost to GitHub, if the run is still in line and has not been asked to stop."""
        if await self._update("check") in _WAITING and not await self._run.stop_reason():
            raise Defer(self._recheck_seconds())

    @asynccontextmanager
    async def scope(self) -> AsyncIterator[None]:
        """Renew the slot that `acquire` gets within the block, and release it at the end."""
        keep = False
        try:
            async with renewing_lease(self._renew):
                yield
        except (_WaitingForSlot, asyncio.CancelledError, LeaseLost, RedisError):
            keep = True  # the run will be back, or is already running on another worker
            raise
        finally:
            if not keep:
                await self._update("release")

    async def acquire(self, on_wait: Callable[[str], Awaitable[None]] | None = None) -> None:
        """Take a slot before the costly work. If none is free, tell `on_wait` why, and raise Defer."""
        state = await self._update("acquire")
        if state in _WAITING:
            reason = await self._report_waiting(per_installation=state == "installation")
            if on_wait:
                await on_wait(reason)
            raise _WaitingForSlot(self._recheck_seconds())
        self._acquired = True

    async def _report_waiting(self, *, per_installation: bool) -> str:
        """Record which limit holds the run back, and return the message for the user."""
        setting = f"{self._job.kind}_concurrency"
        subject, limit = "Pullwright", self._max_total
        if per_installation:
            setting += "_per_installation"
            subject, limit = "This installation", self._max_per_installation
        noun = "review" if self._job.kind == "review" else "agent run"
        message = (
            f"{subject} is at its limit of {limit} {noun}{'' if limit == 1 else 's'} at a time "
            f"(PULLWRIGHT_{setting.upper()}). This one will start automatically when it is its turn."
        )
        metrics.LIMITS.add(setting)
        await self._run.add_step("waiting", message)
        return message

    def _recheck_seconds(self) -> int:
        """Return when a waiting run checks for itself, in case it missed its wake-up or a holder died.

        Runs further back check less often, or a long line would keep the workers busy with checking.
        """
        return min(LEASE_TIMING.job_lock + self._position, _MAX_RECHECK_SECONDS)

    async def _renew(self) -> bool:
        return not self._acquired or await self._update("check") == "held"

    async def _update(self, action: SlotAction) -> SlotState:
        if not (self._max_total or self._max_per_installation):
            return "held"
        state, self._position = await update_slots(
            self._redis, self._job, action, self._max_total, self._max_per_installation
        )
        return state
