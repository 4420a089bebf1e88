"""Bounds the runs that work at one time, over all workers.

A slot is a lease. A run that finds none joins its installation's line and goes back on the queue. A slot that
comes free is given to the first in the line of the installation that holds the fewest, which is made due.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Literal

from redis.asyncio import Redis
from redis.exceptions import RedisError

from pullwright.settings import Settings
from worker import metrics
from worker.queue.connection import queue_key
from worker.queue.messages import Job, Queue
from worker.queue.postponing import Postpone
from worker.runs.lease import LOCK_SECONDS, LeaseLost, renewing
from worker.runs.store import RunLog

_SLOT_SECONDS = 2 * LOCK_SECONDS  # so that a crashed run is back before its slot lapses
# A run in line is woken. It looks for itself only in case that was missed, or a holder died, and the less
# often the further back it is: otherwise a long line would keep the workers busy with looking.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 10, 600

_Action = Literal["look", "take", "leave"]

_SCRIPT = f"""
local slots, lines, queue = unpack(KEYS)
local action, installation, run, most, each = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local time = redis.call('TIME')
local now, me = time[1] + time[2] / 1e6, installation .. ':' .. run
local function line(of) return lines .. ':' .. of end

redis.call('ZREMRANGEBYSCORE', slots, '-inf', now)
if action == 'leave' then
  redis.call('ZREM', slots, me)
  redis.call('ZREM', line(installation), run)
elseif redis.call('ZSCORE', slots, me) then
  redis.call('ZADD', slots, now + {_SLOT_SECONDS}, me)
elseif action == 'take' then
  redis.call('ZADD', line(installation), 'NX', now, run)
  redis.call('SADD', lines, installation)
end

local total, held = 0, {{}}
for _, slot in ipairs(redis.call('ZRANGE', slots, 0, -1)) do
  local of = slot:match('^%d+')
  total, held[of] = total + 1, (held[of] or 0) + 1
end
while not most or total < most do
  local best
  for _, of in ipairs(redis.call('SMEMBERS', lines)) do
    local first, count = redis.call('ZRANGE', line(of), 0, 0, 'WITHSCORES'), held[of] or 0
    local since = tonumber(first[2])
    if not since then
      redis.call('SREM', lines, of)
    elseif (not each or count < each)
        and (not best or count < best.count or count == best.count and since < best.since) then
      best = {{of = of, run = first[1], count = count, since = since}}
    end
  end
  if not best then break end
  redis.call('ZREM', line(best.of), best.run)
  if redis.call('ZSCORE', queue, best.run) then
    redis.call('ZADD', slots, now + {_SLOT_SECONDS}, best.of .. ':' .. best.run)
    if best.run ~= run then redis.call('ZADD', queue, 1, best.run) end
    total, held[best.of] = total + 1, best.count + 1
  end
end

if redis.call('ZSCORE', slots, me) then return {{'held', 0}} end
local place = redis.call('ZRANK', line(installation), run)
if not place then return {{'none', 0}} end
redis.call('EXPIRE', line(installation), {6 * _LONGEST_PAUSE})
return {{each and (held[installation] or 0) >= each and 'installation' or 'all', place}}
"""


def _keys(queue: Queue) -> list[str]:
    return [f"pullwright:slots:{queue}", f"pullwright:lines:{queue}", queue_key(queue)]


class Turn:
    """One run's claim to a slot. Commands need none."""

    def __init__(self, redis: Redis, settings: Settings, job: Job) -> None:
        self._redis, self._job = redis, job
        self._most = getattr(settings, f"{job.kind}_concurrency", None)
        self._each = getattr(settings, f"{job.kind}_concurrency_per_installation", None)
        self._holding = False
        self._pause = _SHORTEST_PAUSE

    async def wait_in_line(self) -> None:
        """Raises Postpone, at no cost to GitHub, for a run that is still in line and was not told to stop."""
        in_line = await self._do("look") in ("all", "installation")
        if in_line and not await RunLog(self._redis, self._job.run_id).stop_reason():
            raise Postpone(self._pause)

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        """Keeps the slot that `take` gets within the block, and passes it on at the end."""
        leave = True
        try:
            async with renewing(self._renew):
                yield
        except (_InLine, asyncio.CancelledError, LeaseLost, RedisError):
            leave = False  # the run will be back, or is already running on another worker
            raise
        finally:
            if leave:
                await self._do("leave")

    async def take(self, say: Callable[[str], Awaitable[None]]) -> None:
        """Call it before the costly work. With no slot free, it has `say` post why, and raises Postpone."""
        state = await self._do("take")
        if state in ("all", "installation"):
            await say(await self._explain(state == "installation"))
            raise _InLine(self._pause)
        self._holding = True

    async def _explain(self, own: bool) -> str:
        job, limit = self._job, self._each if own else self._most
        setting = f"{job.kind}_concurrency{'_per_installation' if own else ''}"
        runs = ("review" if job.kind == "review" else "agent run") + ("" if limit == 1 else "s")
        whose = "This installation" if own else "Pullwright"
        text = (
            f"{whose} is at its limit of {limit} {runs} at a time "
            f"(PULLWRIGHT_{setting.upper()}). This one starts by itself when its turn comes."
        )
        metrics.LIMITS.add(setting)
        await RunLog(self._redis, job.run_id).step("waiting", text)
        return text

    async def _renew(self) -> bool:
        return not self._holding or await self._do("look") in ("held", "unlimited")

    async def _do(self, action: _Action) -> str:
        job = self._job
        if job.kind == "command" or not (self._most or self._each):
            return "unlimited"
        values: list[str | int] = [
            action,
            job.installation_id,
            job.run_id,
            self._most or "",
            self._each or "",
        ]
        state, place = await self._redis.register_script(_SCRIPT)(_keys(job.kind), values)
        self._pause = min(_SHORTEST_PAUSE + place, _LONGEST_PAUSE)
        return str(state.decode())


class _InLine(Postpone):
    pass


async def held_back(redis: Redis, queue: Queue) -> int:
    lines = _keys(queue)[1]
    async with redis.pipeline(transaction=False) as steps:
        for installation in await redis.execute_command("SMEMBERS", lines):
            steps.zcard(f"{lines}:{installation.decode()}")
        return sum(await steps.execute())
