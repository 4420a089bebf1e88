"""Locks that hold across all processes, and expire if their holder dies."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from worker.base.errors import LeaseLost
from worker.leases import LEASE_TIMING, holding_lease
from worker.redis import Redis
from worker.store.keys import lock_key, start_lock_key

_ACQUIRE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""
# A lock that has expired is not acquired again: someone else may have held it meanwhile.
_RENEW = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('EXPIRE', KEYS[1], ARGV[2])"
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


@asynccontextmanager
async def try_lock(redis: Redis, name: str, holder: str | None = None) -> AsyncIterator[bool]:
    """Hold the named lock as a lease while the block runs. Yields False at once if another has it.

    A block that is interrupted keeps the lock, so that the same `holder` gets it back when it resumes.
    """
    holder = holder or uuid.uuid4().hex

    async def run_script(script: str) -> bool:
        arguments: list[str | int] = [holder, LEASE_TIMING.resource_lock]
        return bool(await redis.register_script(script)([lock_key(name)], arguments))

    if not await run_script(_ACQUIRE):
        yield False
        return
    interrupted = False
    try:
        async with holding_lease(partial(run_script, _RENEW)):
            yield True
    except (asyncio.CancelledError, LeaseLost):
        interrupted = True  # the holder will be back, or is already running on another worker
        raise
    finally:
        if not interrupted:
            await run_script(_RELEASE)


async def get_lock_holder(redis: Redis, name: str) -> str | None:
    holder = await redis.get(lock_key(name))
    return holder.decode() if holder else None


@asynccontextmanager
async def start_lock(redis: Redis, repo_id: int, number: int) -> AsyncIterator[None]:
    """Wait for the right to start a run on an issue, so that a second request sees the first one's run."""
    async with redis.lock(start_lock_key(repo_id, number), timeout=10, sleep=0.02):
        yield
