"""The webhook door: verify, route, store, answer. It calls nothing but Redis."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import structlog
from redis.asyncio import Redis
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from app.web.delivery import is_signed, parse_payload
from pullwright.settings import Settings
from worker import metrics
from worker.housekeeping.repositories import Removal
from worker.limits.served import NOT_SERVED, is_asked_for, is_served
from worker.outages import OUTAGES, describe_outage
from worker.queue.batching import Batcher
from worker.queue.connection import try_write
from worker.queue.messages import Job
from worker.queue.producer import enqueue
from worker.queue.routing import Ignored, Malformed, route
from worker.runs.ignored import IgnoredEvent, note_ignored
from worker.runs.record import now

T = TypeVar("T")

MAX_BYTES = 25 * 1024 * 1024
_THREAD_BYTES = 256 * 1024  # a larger body is checked off the event loop
_STORE_SECONDS = 4  # GitHub waits 10
_HEADER_VALUE = re.compile(r"[!-~]{1,200}")

logger = structlog.get_logger()


class _Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Door:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._batcher = Batcher(redis, _STORE_SECONDS)
        self._secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else None
        # The last refusal of each status. In memory, so that what is not signed never reaches Redis.
        self.refusals: dict[int, tuple[datetime, str]] = {}

    async def webhook(self, request: Request) -> JSONResponse:
        delivery = request.headers.get("X-GitHub-Delivery", "")
        try:
            body = await _read(request)
            if len(body) > _THREAD_BYTES:
                routed = await asyncio.to_thread(self._route, request.headers, body)
            else:
                routed = self._route(request.headers, body)
            if isinstance(routed, IgnoredEvent):
                answer = _answer(200, delivery, status="ignored", reason=routed.reason)
                answer.background = BackgroundTask(self._note, routed)
                return answer
            if isinstance(routed, Removal):
                await _stored(routed.schedule(self._redis), delivery)
                return _answer(202, delivery, status="removing")
            run_id = await _stored(enqueue(self._redis, routed, delivery, batcher=self._batcher), delivery)
        except _Refused as refusal:
            self.refusals[refusal.status] = now(), str(refusal)
            return _answer(refusal.status, delivery, status="refused", reason=str(refusal))
        if run_id != routed.run_id:
            return _answer(200, delivery, status="duplicate", reason="Stored before.", run_id=run_id)
        return _answer(202, delivery, status="queued", run_id=run_id)

    async def ready(self, _: Request) -> JSONResponse:
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await try_write(self._redis)
        except OUTAGES:
            return JSONResponse({"status": "unavailable", "reason": "Redis cannot store a job."}, 503)
        return JSONResponse({"status": "ready"})

    def _route(self, headers: Mapping[str, str], body: bytes) -> Job | Removal | IgnoredEvent:
        if not self._secret:
            raise _Refused(401, "Nothing is accepted until PULLWRIGHT_WEBHOOK_SECRET is set.")
        if not is_signed(body, headers.get("X-Hub-Signature-256", ""), self._secret):
            raise _Refused(401, "X-Hub-Signature-256 is missing or does not match the webhook secret.")
        for name in ("X-GitHub-Event", "X-GitHub-Delivery"):
            if not _HEADER_VALUE.fullmatch(headers.get(name, "")):
                raise _Refused(400, f"{name} is missing or not valid.")
        event = headers["X-GitHub-Event"]
        try:
            payload = parse_payload(body, headers.get("Content-Type", ""))
            routed = route(event, payload, uuid.uuid4().hex)
        except Malformed as error:
            raise _Refused(400, str(error)) from None
        if isinstance(routed, Ignored):
            return IgnoredEvent.of(event, payload, routed.reason)
        if isinstance(routed, Removal) or is_served(routed, self._settings):
            return routed
        if is_asked_for(routed):  # a worker tells whoever asked
            return routed
        return IgnoredEvent.of(event, payload, NOT_SERVED)

    async def _note(self, event: IgnoredEvent) -> None:
        """After the answer, which does not depend on it."""
        with suppress(*OUTAGES):
            async with asyncio.timeout(_STORE_SECONDS):
                await note_ignored(self._redis, event)


async def _stored(write: Awaitable[T], delivery: str) -> T:
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            return await write
    except OUTAGES as error:
        logger.error("Redis did not store a delivery", delivery=delivery, cause=describe_outage(error))
        raise _Refused(503, "Not stored: Redis is unavailable. Redeliver it.") from None


async def _read(request: Request) -> bytes:
    too_large = _Refused(413, "The body is larger than 25 MB.")
    if int(request.headers.get("Content-Length", 0)) > MAX_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BYTES:
                raise too_large
    except ClientDisconnect:
        raise _Refused(400, "The connection closed before the body was complete.") from None
    return bytes(body)


def _answer(code: int, delivery: str, **body: str) -> JSONResponse:
    metrics.DELIVERIES.add(body["status"], str(code))
    log = logger.info if code < 400 else logger.warning
    log(
        f"delivery {body['status']}",
        delivery=delivery[:200],
        run=body.get("run_id"),
        reason=body.get("reason"),
    )
    return JSONResponse(body, code)
