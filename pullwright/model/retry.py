"""Retries a model request after a transient failure, with exponential backoff."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pullwright.model.errors import ApiError, ModelUnreachable, is_transient

Sleep = Callable[[float], Awaitable[object]]
_T = TypeVar("_T")
MAX_TOTAL_BACKOFF_SECONDS = 180  # for all the retries of one request
_MAX_ATTEMPTS = 5
_MAX_ATTEMPTS_WHEN_RATE_LIMITED = 9  # the backoff then outlasts a limit that is counted by the minute


async def with_retries(send: Callable[[], Awaitable[_T]], sleep: Sleep) -> _T:
    """Call `send` until it succeeds, its failure is not worth a retry, or the backoff grows too long."""
    attempts, waited = 0, 0.0
    while True:
        try:
            return await send()
        except (ApiError, ModelUnreachable) as failure:
            attempts += 1
            backoff = _backoff_seconds(failure, attempts)
            if attempts >= _max_attempts(failure) or waited + backoff > MAX_TOTAL_BACKOFF_SECONDS:
                raise
        waited += backoff
        await sleep(backoff)


def _max_attempts(failure: ApiError | ModelUnreachable) -> int:
    if isinstance(failure, ModelUnreachable):
        return failure.max_attempts
    if not is_transient(failure):
        return 1
    return _MAX_ATTEMPTS_WHEN_RATE_LIMITED if failure.status == 429 else _MAX_ATTEMPTS


def _backoff_seconds(failure: ApiError | ModelUnreachable, attempts: int) -> float:
    """Return the wait that the server asked for, or else an exponential backoff with jitter."""
    if isinstance(failure, ApiError) and failure.retry_after is not None:
        return failure.retry_after
    return 2.0**attempts * random.uniform(0.25, 0.35)
