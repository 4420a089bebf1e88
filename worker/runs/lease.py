"""Leases: keys in Redis that lapse soon after their holder dies."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from redis.asyncio import Redis
from redis.exceptions import RedisError

RENEW_SECONDS = 2
ANSWER_SECONDS = 8  # how long a worker waits for Redis
LOCK_SECONDS = 10  # a dead worker's job is free after this long
_LEASE_SECONDS = 2 * LOCK_SECONDS  # so that a crashed run is back before its leases lapse

_TAKE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class LeaseLost(Exception):
    """A lease could not be renewed, so someone else may be doing the work."""


@asynccontextmanager
async def lease(redis: Redis, key: str, holder: str) -> AsyncIterator[bool]:
    async def take() -> bool:
        return bool(await redis.register_script(_TAKE)([key], [holder, _LEASE_SECONDS]))

    if not await take():
        yield False
        return
    interrupted = False
    try:
        async with renewing(take):
            yield True
    except (asyncio.CancelledError, LeaseLost):
        interrupted = True  # the holder will be back, or is already running on another worker
        raise
    finally:
        if not interrupted:
            await redis.register_script(_RELEASE)([key], [holder])


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
    """Call `renew` while the block runs. When it fails, cancel the block and raise LeaseLost."""

    async def keep() -> None:
        await _until_refused(renew)
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            keeper = asyncio.create_task(keep())
            try:
                yield
            finally:
                keeper.cancel()
    except TimeoutError:
        if deadline.expired():
            raise LeaseLost("a lease could not be renewed") from None
        raise


async def _until_refused(renew: Callable[[], Awaitable[bool]]) -> None:
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                if not await renew():
                    return
        except (RedisError, OSError):
            return
