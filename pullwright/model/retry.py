"""When to send the same request again."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pullwright.model.errors import ApiError, ModelUnreachable, is_transient

Sleep = Callable[[float], Awaitable[object]]
_T = TypeVar("_T")
MAX_TOTAL_BACKOFF_SECONDS = 180  # seconds, for all the retries of one request
_MAX_ATTEMPTS = 5
_MAX_ATTEMPTS_WHEN_RATE_LIMITED = 9  # the pauses then outlast a limit that is counted by the minute


async def with_retries(send: Callable[[], Awaitable[_T]], sleep: Sleep) -> _T:
    tried, waited = 0, 0.0
    while True:
        try:
            return await send()
        except (ApiError, ModelUnreachable) as failure:
            tried += 1
            pause = _backoff_seconds(failure, tried)
            if tried >= _max_attempts(failure) or waited + pause > MAX_TOTAL_BACKOFF_SECONDS:
                raise
        waited += pause
        await sleep(pause)


def _max_attempts(failure: ApiError | ModelUnreachable) -> int:
    if isinstance(failure, ModelUnreachable):
        return failure.tries
    if not is_transient(failure):
        return 1
    return _MAX_ATTEMPTS_WHEN_RATE_LIMITED if failure.status == 429 else _MAX_ATTEMPTS


def _backoff_seconds(failure: ApiError | ModelUnreachable, tried: int) -> float:
    if isinstance(failure, ApiError) and failure.retry_after is not None:
        return failure.retry_after
    return 2.0**tried * random.uniform(0.25, 0.35)
