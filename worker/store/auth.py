"""The dashboard's sessions, and the counts of wrong tokens that throttle guessing across all receivers."""

import math
from typing import Literal

from worker.redis import Redis
from worker.store.keys import session_key, throttle_keys

# Where a token is tried. Each has its own counts, so that a script with an old token does not keep people
# from signing in.
Entrance = Literal["login", "bearer", "setup"]

SESSION_SECONDS = 7 * 86400
THROTTLE_WINDOW_SECONDS = 15 * 60
MAX_FAILURES_PER_ADDRESS = 10
MAX_FAILURES_OVERALL = 100
_KNOWN_ADDRESS_SECONDS = 30 * 86400

# One atomic step, so that guesses which are sent at once cannot all pass before the first is counted.
# Returns the milliseconds to wait, or 0. An address that has given the right token before is exempt from
# the overall limit, or strangers elsewhere could lock it out.
_THROTTLE_SCRIPT = f"""
local own, overall, known = unpack(KEYS)
local function wait(key, limit)
  if tonumber(redis.call('GET', key) or 0) < limit then return 0 end
  return math.max(redis.call('PTTL', key), 1)
end
local pause = wait(own, {MAX_FAILURES_PER_ADDRESS})
if redis.call('EXISTS', known) == 0 then pause = math.max(pause, wait(overall, {MAX_FAILURES_OVERALL})) end
if pause > 0 then return pause end
if ARGV[1] == '1' then
  redis.call('SET', known, 1, 'EX', {_KNOWN_ADDRESS_SECONDS})
  return 0
end
for _, key in ipairs({{own, overall}}) do
  if redis.call('INCR', key) == 1 then redis.call('EXPIRE', key, {THROTTLE_WINDOW_SECONDS}) end
end
return 0
"""


async def create_session(redis: Redis, signed_id: str) -> None:
    await redis.set(session_key(signed_id), 1, ex=SESSION_SECONDS)


async def has_session(redis: Redis, signed_id: str) -> bool:
    return bool(await redis.exists(session_key(signed_id)))


async def delete_session(redis: Redis, signed_id: str) -> None:
    await redis.delete(session_key(signed_id))


async def record_token_attempt(redis: Redis, entrance: Entrance, address: str, *, is_correct: bool) -> int:
    """Count an attempt at a token, and return 0. If it is over the limit, return the seconds to wait."""
    script = redis.register_script(_THROTTLE_SCRIPT)
    milliseconds: int = await script(throttle_keys(entrance, address), [int(is_correct)])
    return math.ceil(milliseconds / 1000)
