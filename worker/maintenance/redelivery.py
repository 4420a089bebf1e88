"""Asks GitHub to redeliver the webhooks that did not get through, since it never repeats one by itself."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from datetime import datetime

import structlog
from pydantic import BaseModel

from worker.github.auth import GitHubApp
from worker.github.errors import GitHubError, RateLimited, RequestRejected
from worker.leases import confirm_leases
from worker.redis import REDIS_TIMEOUT_SECONDS, Redis
from worker.store.locks import try_lock
from worker.store.webhooks import FailedDelivery, RedeliveryState, RedeliveryStore

MAX_REDELIVERIES = 8
_BACKOFF_FACTOR = 3
_MAX_PAGES = 200
_GITHUB_RETENTION_SECONDS = 7 * 86400  # on GitHub Enterprise Server; github.com keeps deliveries for 3 days
_OVERLAP_SECONDS = 300  # an attempt can be listed some time after it was made

logger = structlog.get_logger()


class _DeliveryAttempt(BaseModel):
    id: int
    guid: str
    delivered_at: datetime
    status_code: int | None  # 0 if there was no answer


class Redeliverer:
    """Reads GitHub's log of deliveries, once an interval for all workers together, and retries failures."""

    def __init__(self, redis: Redis, app: GitHubApp, interval_seconds: int) -> None:
        self._redis = redis
        self._store = RedeliveryStore(redis)
        self._app = app
        self._interval_seconds = interval_seconds
        self._urgent = True  # at the start, and after Redis was unreachable

    async def check_if_due(self) -> None:
        """Check for failed deliveries if the interval is over, or if some have probably just been missed."""
        urgent = self._urgent
        self._urgent = True  # stays set if this call fails
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):  # a Redis that hangs is unreachable too
            is_due = await self._store.claim_check(self._interval_seconds)
        if is_due or (urgent and not await self._store.is_rate_limited()):
            async with try_lock(self._redis, "redelivery") as held:
                if held:
                    await self._check()
        self._urgent = False

    async def _check(self) -> None:
        state = await self._store.load()
        try:
            await self._update_failures(state)
            await self._store.save(state)
            try:
                for guid, failure in sorted(state.failures.items(), key=lambda pair: pair[1].id):
                    if self._is_due(failure, state.last_success):
                        await self._request_redelivery(guid, failure)
            finally:
                await self._store.save(state)
        except GitHubError as error:
            logger.warning("could not recover deliveries", cause=str(error))
            if isinstance(error, RateLimited):
                await self._store.pause_for_rate_limit(max(self._interval_seconds, math.ceil(error.seconds)))

    async def _update_failures(self, state: RedeliveryState) -> None:
        """Read all new attempts. GitHub's own filter for failures would miss timeouts and later successes."""
        oldest_kept = time.time() - _GITHUB_RETENTION_SECONDS
        delivered = set()
        async for attempt in self._list_attempts(since=max(state.read_to - _OVERLAP_SECONDS, oldest_kept)):
            at = attempt.delivered_at.timestamp()
            state.read_to = max(state.read_to, at)
            if 200 <= (attempt.status_code or 0) < 300:
                delivered.add(attempt.guid)
                state.last_success = max(state.last_success, at)
            else:
                failure = state.failures.setdefault(attempt.guid, FailedDelivery(id=attempt.id, at=at))
                failure.at = max(failure.at, at)
        state.failures = {
            guid: failure
            for guid, failure in state.failures.items()
            if guid not in delivered and failure.at >= oldest_kept
        }

    async def _list_attempts(self, since: float) -> AsyncIterator[_DeliveryAttempt]:
        """Yield the attempts back to a Unix time, newest first."""
        url = "/app/hook/deliveries?per_page=100"
        for _ in range(_MAX_PAGES):
            page = await self._app.response("GET", url)
            for attempt in map(_DeliveryAttempt.model_validate, page.json()):
                if attempt.delivered_at.timestamp() < since:
                    return
                yield attempt
            url = page.links.get("next", {}).get("url", "")
            if not url:
                return
        logger.warning("older deliveries were not looked at", pages=_MAX_PAGES)

    def _is_due(self, failure: FailedDelivery, last_success: float) -> bool:
        """Back off exponentially, unless a delivery that got through shows that the receiver is back."""
        if failure.asks > MAX_REDELIVERIES:
            return False
        factor: int = 1 if last_success > failure.asked_at else _BACKOFF_FACTOR ** max(failure.asks - 1, 0)
        return time.time() >= failure.asked_at + factor * self._interval_seconds

    async def _request_redelivery(self, guid: str, failure: FailedDelivery) -> None:
        if failure.asks >= MAX_REDELIVERIES:
            _give_up(guid, failure, f"It failed {MAX_REDELIVERIES} more times.")
            return
        await confirm_leases()
        try:
            await self._app.response("POST", f"/app/hook/deliveries/{failure.id}/attempts")
        except RequestRejected as refusal:  # for example, because it is too old
            _give_up(guid, failure, str(refusal))
            return
        failure.asks += 1
        failure.asked_at = time.time()
        logger.info("delivery asked for again", delivery=guid)


def _give_up(guid: str, failure: FailedDelivery, cause: str) -> None:
    failure.asks = MAX_REDELIVERIES + 1
    logger.error("delivery given up", delivery=guid, cause=cause)
