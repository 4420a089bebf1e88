"""When to send the same request again."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pullwright.model.errors import Unavailable
from pullwright.model.failures import is_passing
from pullwright.model.rejection import Rejection

Sleep = Callable[[float], Awaitable[object]]
T = TypeVar("T")

LONGEST_WAIT = 180  # seconds, for all the retries of one request
_TRIES = 5
_TRIES_WHEN_LIMITED = 9  # the pauses then outlast a limit that is counted by the minute


class Unreachable(Unavailable):
    """No status came back."""

    def __init__(self, message: str, tries: int) -> None:
        super().__init__(message)
        self.tries = tries


async def with_retries(send: Callable[[], Awaitable[T]], sleep: Sleep) -> T:
    tried, waited = 0, 0.0
    while True:
        try:
            return await send()
        except (Rejection, Unreachable) as failure:
            tried += 1
            pause = _pause(failure, tried)
            if tried >= _tries(failure) or waited + pause > LONGEST_WAIT:
                raise
        waited += pause
        await sleep(pause)


def _tries(failure: Rejection | Unreachable) -> int:
    if isinstance(failure, Unreachable):
        return failure.tries
    if not is_passing(failure):
        return 1
    return _TRIES_WHEN_LIMITED if failure.status == 429 else _TRIES


def _pause(failure: Rejection | Unreachable, tried: int) -> float:
    if isinstance(failure, Rejection) and failure.retry_after is not None:
        return failure.retry_after
    return 2.0**tried * random.uniform(0.25, 0.35)
