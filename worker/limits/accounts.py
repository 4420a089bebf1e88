"""The counts of a run and of its repository's day, changed in atomic steps.

A call is charged its estimated prompt before it is sent, and room for its longest answer is held under a
lease. The reply puts both right. If none comes because the worker died, the hold lapses and the prompt stays
charged, as the provider will have done.
"""

from dataclasses import dataclass
from typing import Literal

from redis.asyncio import Redis

from pullwright.model.metering import CallUsage
from pullwright.settings.values import Price
from worker.limits import daily
from worker.runs.store import usage_key

HOLD_SECONDS = 20
_SHORTEST_ANSWER = 256

Bound = Literal["run_tokens", "run_cost", "daily_tokens", "daily_runs", "daily_external_runs"]

_NOW = "local now = tonumber(redis.call('TIME')[1])\n"
_COMMON = """
local run, day, holds = unpack(KEYS)
local function get(key, field) return tonumber(redis.call('HGET', key, field) or 0) end
"""
_ADMIT = f"""{_COMMON}
local most_runs, most_tokens, needed = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local most_external = tonumber(ARGV[4])
if redis.call('HEXISTS', run, 'calls') == 1 then return false end
if most_external and get(day, 'external_runs') >= most_external then return 'daily_external_runs' end
if most_runs and get(day, 'runs') >= most_runs then return 'daily_runs' end
if most_tokens and get(day, 'tokens') + needed > most_tokens then return 'daily_tokens' end
redis.call('HSET', run, 'calls', 0, 'input_tokens', 0, 'output_tokens', 0)
redis.call('HINCRBY', day, 'runs', 1)
if most_external then redis.call('HINCRBY', day, 'external_runs', 1) end
redis.call('EXPIRE', day, {daily.KEPT_SECONDS})
return false
"""
# Gives the length of the answer that is granted, 0 for "not at all" or -1 for "not yet", and the bound.
_RESERVE = f"""{_COMMON}{_NOW}
local id, call, prompt, want, cost = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local price, run_tokens, run_cost = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local day_tokens = tonumber(ARGV[9])
redis.call('ZREMRANGEBYSCORE', holds, '-inf', now)
local all, own = 0, 0
for _, hold in ipairs(redis.call('ZRANGE', holds, 0, -1)) do
  local holder, tokens = hold:match('^(.*):%x+:(%d+)$')
  all = all + tokens
  if holder == id then own = own + tokens end
end
local granted, bound, wait = want, '', false
local function limit(name, room, held)
  if room - held >= want then return end
  if held > 0 then wait = true elseif room < granted then granted, bound = math.floor(room), name end
end
limit('run_tokens', run_tokens - get(run, 'input_tokens') - get(run, 'output_tokens') - prompt, own)
if day_tokens then limit('daily_tokens', day_tokens - get(day, 'tokens') - prompt, all) end
if run_cost then limit('run_cost', (run_cost - get(run, 'cost') - cost) / math.max(price, 1e-15), own) end
if granted < math.min(want, {_SHORTEST_ANSWER}) then return {{0, bound}} end
if wait then return {{-1, ''}} end
redis.call('ZADD', holds, now + {HOLD_SECONDS}, id .. ':' .. call .. ':' .. granted)
redis.call('EXPIRE', holds, {daily.KEPT_SECONDS})
redis.call('HINCRBY', run, 'input_tokens', prompt)
if cost ~= '' then redis.call('HINCRBYFLOAT', run, 'cost', cost) end
redis.call('HINCRBY', day, 'tokens', prompt)
redis.call('EXPIRE', day, {daily.KEPT_SECONDS})
return {{granted, bound}}
"""
_RENEW = f"{_NOW} redis.call('ZADD', KEYS[1], now + {HOLD_SECONDS}, ARGV[1])"


@dataclass(frozen=True)
class Limits:
    run_tokens: int
    run_cost: float | None
    daily_tokens: int | None
    daily_runs: int | None


@dataclass(frozen=True)
class Hold:
    member: str
    day: str  # a call that spans midnight belongs to the day on which it began
    prompt_tokens: int
    max_output_tokens: int
    bound: Bound | None  # that made the answer shorter than was asked for


@dataclass(frozen=True)
class Account:
    redis: Redis
    run_id: str
    repo_id: int
    limits: Limits
    price: Price | None

    async def admit(self, tokens: int, external_runs: int | None = None) -> Bound | None:
        """Count the run, once in its life, if the day has a run and that many tokens left.

        `external_runs` is given for an external contributor's run: the most that the day may have of those.
        """
        values = _given(self.limits.daily_runs, self.limits.daily_tokens, tokens, external_runs)
        bound = await self.redis.register_script(_ADMIT)(self._keys(), values)
        return bound.decode() if bound else None

    async def waive(self) -> None:
        """Admit the run without counting it."""
        await self.redis.execute_command("HSETNX", self._keys()[0], "calls", 0)

    async def reserve(self, call: str, prompt_tokens: int, max_output_tokens: int) -> Hold | Bound | None:
        """None while it depends on calls that are under way. `call` is a fresh id, in hex."""
        keys, limits, price = self._keys(), self.limits, self.price
        costs = (price.cost(prompt_tokens, 0), price.cost(0, 1)) if price else (None, None)
        most = limits.run_tokens, limits.run_cost, limits.daily_tokens
        values = _given(self.run_id, call, prompt_tokens, max_output_tokens, *costs, *most)
        granted, name = await self.redis.register_script(_RESERVE)(keys, values)
        bound: Bound | None = name.decode() or None
        if granted <= 0:
            return bound
        return Hold(f"{self.run_id}:{call}:{granted}", keys[1], prompt_tokens, granted, bound)

    async def renew(self, hold: Hold) -> bool:
        await self.redis.register_script(_RENEW)(self._keys()[2:], [hold.member])
        return True

    async def settle(self, hold: Hold, spent: CallUsage, *, answered: bool) -> None:
        run, _, holds = self._keys()
        more = spent.input_tokens - hold.prompt_tokens
        async with self.redis.pipeline() as steps:
            steps.zrem(holds, hold.member)
            steps.hincrby(run, "calls", int(answered))
            steps.hincrby(run, "input_tokens", more)
            steps.hincrby(run, "output_tokens", spent.output_tokens)
            steps.hincrby(hold.day, "tokens", more + spent.output_tokens)
            if self.price:
                steps.hincrbyfloat(
                    run, "cost", self.price.cost(more, spent.output_tokens, spent.cached_tokens)
                )
            await steps.execute()

    def _keys(self) -> list[str]:
        holds = f"pullwright:daily:{self.repo_id}:holds"
        return [usage_key(self.run_id), daily.day_key(self.repo_id), holds]


def _given(*values: str | float | None) -> list[str]:
    """Lua's `tonumber` makes nil of an empty string."""
    return ["" if value is None else str(value) for value in values]
