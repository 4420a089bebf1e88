"""Checks that Redis takes writes, and that this release can read its data."""

import asyncio

from pullwright.data_format import FORMAT_VERSION, require_known_format
from pullwright.errors import UsageError
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis, connect, describe_outage
from worker.store.keys import FORMAT_KEY, PROBE_KEY


async def check_redis(url: str) -> None:
    """Raise UsageError unless the Redis at `url` can be used."""
    try:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS), connect(url) as redis:
            await check_format(redis)
            await probe_write(redis)
    except (*REDIS_OUTAGE_ERRORS, ValueError, TypeError) as error:  # the last two: a bad port or option
        raise UsageError(f"Cannot use the Redis at PULLWRIGHT_REDIS_URL: {describe_outage(error)}.") from None


async def check_format(redis: Redis) -> None:
    """Raise NewerFormat if a later release has stored the data. An empty Redis is given our version."""
    stored = await redis.get(FORMAT_KEY)
    if stored is None:
        await redis.set(FORMAT_KEY, FORMAT_VERSION, nx=True)
        stored = await redis.get(FORMAT_KEY) or b""
    require_known_format(stored.decode(errors="replace"), "The data in Redis")


async def probe_write(redis: Redis) -> None:
    """Write a short-lived key. PING would not do: a full or read-only Redis still answers it."""
    await redis.set(PROBE_KEY, 1, ex=1)
