"""The format version of stored data. The rule for changing it is in docs/upgrading.md."""

from typing import TYPE_CHECKING

from pullwright.data_format import FORMAT_VERSION, require_known_format

if TYPE_CHECKING:  # every command loads this module, and most need no Redis
    from redis.asyncio import Redis


FORMAT_KEY = "pullwright:format"  # covers every key, also those whose values have no version of their own


async def check_format(redis: "Redis") -> None:
    """A Redis that has no version yet gets this one."""
    if (stored := await redis.get(FORMAT_KEY)) is None:
        await redis.set(FORMAT_KEY, FORMAT_VERSION, nx=True)
        stored = await redis.get(FORMAT_KEY) or b""
    require_known_format(stored.decode(errors="replace"), "The data in Redis")
