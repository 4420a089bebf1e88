"""Holds all workers together to a number of tokens a minute, for each model.

A call counts for a minute from its start, as its prompt and the longest answer that it asks for: that is how
Azure counts. Calls that do not fit wait in one line, reviews first, and then by arrival.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis.asyncio import Redis

from pullwright.settings import ModelPurpose
from worker.outages import ANSWER_SECONDS, OUTAGES
from worker.runs.lease import LOCK_SECONDS

_POLL_SECONDS = 0.25
_RANKS: dict[ModelPurpose, int] = {"review": 0, "ask": 1, "agent": 2}

# A call is named TOKENS:ID.
_SCRIPT = f"""
local started, line, seen = unpack(KEYS)
local call, rank, limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function tokens(of) return tonumber(of:match('^%d+')) end
local function leave(who)
  redis.call('ZREM', line, who)
  redis.call('ZREM', seen, who)
end

redis.call('ZREMRANGEBYSCORE', started, '-inf', now - 60)
if redis.call('ZSCORE', started, call) then return 1 end
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', seen, '-inf', now - {LOCK_SECONDS})) do leave(dead) end
redis.call('ZADD', line, 'NX', rank * 1e10 + now, call)
redis.call('ZADD', seen, now, call)

local before = 0
for _, other in ipairs(redis.call('ZRANGE', started, 0, -1)) do before = before + tokens(other) end
for _, other in ipairs(redis.call('ZRANGE', line, 0, -1)) do
  if other == call then break end
  before = before + tokens(other)
end
-- One that is larger than the limit would never fit, so it gets a minute to itself.
local goes = before == 0 or before + tokens(call) <= limit
if goes then
  leave(call)
  redis.call('ZADD', started, now, call)
end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, 120) end
return goes and 1 or 0
"""


def pace_keys(model: str) -> list[str]:
    return [f"pullwright:pace:{part}:{model}" for part in ("started", "line", "seen")]


async def wait_for_room(
    redis: Redis,
    model: str,
    work: ModelPurpose,
    tokens: int,
    limit: int,
    waiting: Callable[[], Awaitable[None]],
) -> None:
    """`waiting` is called whenever there is no room yet."""
    call, keys, script = f"{tokens}:{uuid.uuid4().hex}", pace_keys(model), redis.register_script(_SCRIPT)
    try:
        while not await script(keys, [call, _RANKS[work], limit]):
            await waiting()
            await asyncio.sleep(_POLL_SECONDS)
    except asyncio.CancelledError:
        with suppress(*OUTAGES):  # its place then lapses, like that of a worker that died
            async with asyncio.timeout(ANSWER_SECONDS):
                await redis.zrem(keys[1], call)
        raise
