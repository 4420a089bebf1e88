"""Asks GitHub again for the webhooks that did not get through, since it never repeats one by itself."""

import asyncio
import math
import time
import uuid
from collections.abc import AsyncIterator
from datetime import datetime

import structlog
from pydantic import BaseModel
from redis.asyncio import Redis

from worker.github.auth import GitHubApp
from worker.github.errors import GitHubError, RateLimited, RequestRejected
from worker.outages import ANSWER_SECONDS
from worker.runs.encoding import decode, encode
from worker.runs.lease import confirm_leases
from worker.runs.store import RunLog

MOST_ASKS = 8
_KEY = "pullwright:redelivery"
_MOST_PAGES = 200
_KEPT_SECONDS = 7 * 86400  # by GitHub Enterprise Server; github.com keeps 3 days
_OVERLAP_SECONDS = 300  # an attempt can be listed some time after it was made

logger = structlog.get_logger()


class _Attempt(BaseModel):
    id: int
    guid: str
    delivered_at: datetime
    status_code: int | None  # 0 if there was no answer


class _Failure(BaseModel):
    id: int  # of an attempt, which is what GitHub takes
    at: float
    asks: int = 0
    asked_at: float = 0


class _Books(BaseModel):
    read_to: float = 0  # the newest attempt's time
    last_success: float = 0
    failures: dict[str, _Failure] = {}  # by GUID. Those given up stay, or they would be found anew


class Redelivery:
    def __init__(self, redis: Redis, app: GitHubApp, seconds: int) -> None:
        self._redis, self._app, self._seconds = redis, app, seconds
        self._urgent = True  # at the start, and after Redis was away

    async def look_if_due(self) -> None:
        urgent, self._urgent = self._urgent, True
        async with asyncio.timeout(ANSWER_SECONDS):  # a Redis that hangs is away too
            is_due = await self._redis.set(f"{_KEY}:pause", 1, nx=True, ex=self._seconds)
        if is_due or (urgent and not await self._redis.exists(f"{_KEY}:limited")):
            async with RunLog(self._redis, uuid.uuid4().hex).exclusive("redelivery") as held:
                if held:
                    await self._look()
        self._urgent = False

    async def _look(self) -> None:
        stored = await self._redis.get(_KEY)
        books = decode(stored, _Books) if stored else _Books()
        try:
            await self._read(books)
            await self._save(books)
            try:
                for guid, failure in sorted(books.failures.items(), key=lambda pair: pair[1].id):
                    if self._is_due(failure, books.last_success):
                        await self._ask(guid, failure)
            finally:
                await self._save(books)
        except GitHubError as error:
            logger.warning("could not recover deliveries", cause=str(error))
            if isinstance(error, RateLimited):
                for key in ("pause", "limited"):
                    await self._redis.set(f"{_KEY}:{key}", 1, ex=max(self._seconds, math.ceil(error.seconds)))

    async def _read(self, books: _Books) -> None:
        """All attempts are listed: GitHub's own filter would miss timeouts, and later successes."""
        horizon, arrived = time.time() - _KEPT_SECONDS, set()
        async for attempt in self._attempts(since=max(books.read_to - _OVERLAP_SECONDS, horizon)):
            at = attempt.delivered_at.timestamp()
            books.read_to = max(books.read_to, at)
            if 200 <= (attempt.status_code or 0) < 300:
                arrived.add(attempt.guid)
                books.last_success = max(books.last_success, at)
            else:
                failure = books.failures.setdefault(attempt.guid, _Failure(id=attempt.id, at=at))
                failure.at = max(failure.at, at)
        books.failures = {
            guid: failure
            for guid, failure in books.failures.items()
            if guid not in arrived and failure.at >= horizon
        }

    async def _attempts(self, since: float) -> AsyncIterator[_Attempt]:
        """Newest first."""
        url = "/app/hook/deliveries?per_page=100"
        for _ in range(_MOST_PAGES):
            page = await self._app.response("GET", url)
            for attempt in map(_Attempt.model_validate, page.json()):
                if attempt.delivered_at.timestamp() < since:
                    return
                yield attempt
            if not (url := page.links.get("next", {}).get("url", "")):
                return
        logger.warning("older deliveries were not looked at", pages=_MOST_PAGES)

    def _is_due(self, failure: _Failure, last_success: float) -> bool:
        growth = 1 if last_success > failure.asked_at else 3 ** max(failure.asks - 1, 0)
        return failure.asks <= MOST_ASKS and time.time() >= failure.asked_at + growth * self._seconds

    async def _ask(self, guid: str, failure: _Failure) -> None:
        cause = f"It failed {MOST_ASKS} more times."
        if failure.asks < MOST_ASKS:
            await confirm_leases()
            try:
                await self._app.response("POST", f"/app/hook/deliveries/{failure.id}/attempts")
            except RequestRejected as refusal:  # as for one that is too old
                cause = str(refusal)
            else:
                failure.asks, failure.asked_at = failure.asks + 1, time.time()
                logger.info("delivery asked for again", delivery=guid)
                return
        failure.asks = MOST_ASKS + 1
        logger.error("delivery given up", delivery=guid, cause=cause)

    async def _save(self, books: _Books) -> None:
        await self._redis.set(_KEY, encode(books))
