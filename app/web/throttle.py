"""Limits how fast a token can be guessed. The counts are in Redis, so they hold over all receivers."""

import ipaddress
import math
from typing import Literal

from redis.asyncio import Redis
from starlette.requests import Request

from pullwright.text import count

# Each has its own counts, so that a script with an old token does not keep people from signing in.
Entrance = Literal["login", "bearer", "setup"]
WINDOW_SECONDS = 15 * 60
MAX_FAILURES_PER_ADDRESS = 10
MAX_FAILURES_OVERALL = 100
_KNOWN_SECONDS = 30 * 86400
# One atomic step, so that guesses which are sent at once cannot all pass before the first is counted.
# Returns the milliseconds to wait, or 0. An address that has given the right token before is exempt from
# the overall limit, or strangers elsewhere could lock it out.
_SCRIPT = f"""
local own, overall, known = unpack(KEYS)
local function wait(key, most)
  if tonumber(redis.call('GET', key) or 0) < most then return 0 end
  return math.max(redis.call('PTTL', key), 1)
end
local pause = wait(own, {MAX_FAILURES_PER_ADDRESS})
if redis.call('EXISTS', known) == 0 then pause = math.max(pause, wait(overall, {MAX_FAILURES_OVERALL})) end
if pause > 0 then return pause end
if ARGV[1] == '1' then
  redis.call('SET', known, 1, 'EX', {_KNOWN_SECONDS})
  return 0
end
for _, key in ipairs({{own, overall}}) do
  if redis.call('INCR', key) == 1 then redis.call('EXPIRE', key, {WINDOW_SECONDS}) end
end
return 0
"""


class Throttled(Exception):
    """Too many wrong tokens were tried. The answer must not show whether this one was right."""

    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many wrong tokens. Try again in {count(math.ceil(seconds / 60), 'minute')}.")
        self.headers = {"Retry-After": str(seconds)}


async def count_attempt(redis: Redis, request: Request, entrance: Entrance, *, is_correct: bool) -> None:
    """Record a try at a token, or raise Throttled if it is one too many."""
    address, prefix = _address(request), "pullwright:throttle"
    keys = [f"{prefix}:{entrance}:{address}", f"{prefix}:{entrance}", f"{prefix}:known:{address}"]
    if milliseconds := await redis.register_script(_SCRIPT)(keys, [int(is_correct)]):
        raise Throttled(math.ceil(milliseconds / 1000))


def _address(request: Request) -> str:
    """Return the client's address, or for IPv6 its /64, since one host may use all of that.

    Uvicorn has taken it from X-Forwarded-For if, and only if, FORWARDED_ALLOW_IPS trusts the peer.
    """
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
