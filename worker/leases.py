"""Keeps leases alive, and checks them before a write.

A lease is an entry in Redis that expires soon after its holder dies: a job's lock, a named lock, a
concurrency slot or a token reservation. The modules that store them pass a `Renew` function to this one.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from pullwright.settings import DEFAULT_LEASE_SECONDS
from worker.base.interrupts import LeaseLost, interrupted_by
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS

Renew = Callable[[], Awaitable[bool]]  # extends a lease, and returns False if it has been lost

_held_leases: ContextVar[tuple[Renew, ...]] = ContextVar("leases", default=())


@dataclass
class LeaseTiming:
    """The periods, in seconds, that follow from PULLWRIGHT_LEASE_SECONDS.

    A lease's holder sets when it expires, so workers with different values can work together.
    """

    job_lock: int = DEFAULT_LEASE_SECONDS  # a dead worker's job is free after this long

    @property
    def resource_lock(self) -> int:
        """The life of the other leases. It is longer, so that a crashed run is back before they expire."""
        return 2 * self.job_lock

    @property
    def renewal_interval(self) -> float:
        return self.job_lock / 5

    @property
    def renewal_timeout(self) -> float:
        """How long a renewal may take. Any longer, and the job could be running on another worker too."""
        return min(self.job_lock - self.renewal_interval, REDIS_TIMEOUT_SECONDS)

    @property
    def heartbeat_interval(self) -> float:
        return 0.3 * self.job_lock

    @property
    def heartbeat_timeout(self) -> float:
        """How long after its last heartbeat a worker counts as dead."""
        return 1.5 * self.job_lock

    @property
    def sweep_interval(self) -> float:
        """How often maintenance looks for work that is due, and for what dead workers have left."""
        return min(self.job_lock, DEFAULT_LEASE_SECONDS) / 2


LEASE_TIMING = LeaseTiming()  # one for the process; a worker sets `job_lock` when it starts


@asynccontextmanager
async def holding_lease(renew: Renew) -> AsyncIterator[None]:
    """Renew a lease while the block runs, and have `confirm_leases` check it before each write."""
    outer = _held_leases.get()
    _held_leases.set((*outer, renew))
    try:
        async with renewing_lease(renew):
            yield
    finally:
        _held_leases.set(outer)


def renewing_lease(renew: Renew) -> AbstractAsyncContextManager[None]:
    """Renew a lease while the block runs. If that fails, cancel the block and raise LeaseLost."""

    async def renew_until_lost() -> LeaseLost:
        renewed = True
        with suppress(*REDIS_OUTAGE_ERRORS):
            while renewed:
                await asyncio.sleep(LEASE_TIMING.renewal_interval)
                async with asyncio.timeout(LEASE_TIMING.renewal_timeout):
                    renewed = await renew()
        return LeaseLost("a lease could not be renewed")

    return interrupted_by(renew_until_lost)


async def confirm_leases() -> None:
    """Raise LeaseLost unless the current task still holds its leases. Call it just before a write.

    This is where a worker that has stalled learns that its job has gone to another.
    """
    if not await renew_held_leases():
        raise LeaseLost("a lease was lost before a write")


async def renew_held_leases() -> bool:
    """Renew the current task's leases, so that a write has their full time. Return False if one is lost."""
    try:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
            for renew in _held_leases.get():
                if not await renew():
                    return False
    except REDIS_OUTAGE_ERRORS:
        return False
    return True
