"""Leaves a message when a run stops, and sends the messages beside a worker's jobs."""

import asyncio
import hmac
from dataclasses import dataclass

import httpx
import structlog
from redis.asyncio import Redis

from pullwright.errors import UsageError
from pullwright.network.transport import OutboundTransport
from pullwright.settings import Settings
from worker.notify.message import event_of, message, message_id
from worker.notify.outbox import Letter, Outbox
from worker.outages import ANSWER_SECONDS, OUTAGES
from worker.queue.control import kept_job
from worker.queue.messages import ReviewJob
from worker.runs.details import headings
from worker.runs.record import BEHIND_ANOTHER, Run

_PAUSES = (1, 10, 60, 300, 900)  # between tries
_TRY_SECONDS = 10
_POLL_SECONDS = 1

logger = structlog.get_logger()


@dataclass(frozen=True)
class _Failure:
    cause: str  # never a library's or the server's words, which can repeat the URL
    passing: bool = True
    wait: int = 0  # the seconds that the server asked for


class Notifier:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._outbox = Outbox(redis)

    async def tell(self, run: Run) -> None:
        """Of a run that has been recorded as waiting or ended. Never fails."""
        settings = self._settings
        if not settings.notify_url or event_of(run) not in settings.notify_events:
            return
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                if await self._is_news(run):
                    [(title, _)] = await headings(self._redis, [run.id])
                    await self._outbox.add(message_id(run), message(run, title, settings))
        except Exception:
            logger.exception("notification lost")

    async def send_for_ever(self) -> None:
        while self._settings.notify_url:
            try:
                while await self.send_next():
                    pass
            except OUTAGES:
                pass  # the queues report it
            except Exception:
                logger.exception("notifications failed")
            await asyncio.sleep(_POLL_SECONDS)

    async def send_next(self) -> bool:
        """False if none is due."""
        async with asyncio.timeout(ANSWER_SECONDS + _TRY_SECONDS + ANSWER_SECONDS):
            if not (letter := await self._outbox.take()):
                return False
            failure = await self._post(letter)
            if failure and failure.passing and letter.tries <= len(_PAUSES):
                logger.warning("notification put off", id=letter.id, cause=failure.cause)
                pause = max(_PAUSES[letter.tries - 1], min(failure.wait, _PAUSES[-1]))
                await self._outbox.put_off(letter.id, pause)
                return True
            if failure:
                logger.error("notification given up", id=letter.id, cause=failure.cause, tries=letter.tries)
            await self._outbox.remove(letter.id)
            return True

    async def _is_news(self, run: Run) -> bool:
        if run.status == "waiting":
            return run.reason != BEHIND_ANOTHER
        job = await kept_job(self._redis, run.id)
        only_upkeep = isinstance(job, ReviewJob) and job.trigger == "feedback"
        return run.status == "failed" or not only_upkeep

    async def _post(self, letter: Letter) -> _Failure | None:
        url, secret = self._settings.notify_url, self._settings.notify_secret
        assert url
        headers = {"Content-Type": "application/json", "User-Agent": "pullwright"}
        headers["X-Pullwright-Delivery"] = letter.id
        if secret:
            digest = hmac.digest(secret.get_secret_value().encode(), letter.body, "sha256")
            headers["X-Pullwright-Signature-256"] = f"sha256={digest.hex()}"
        try:
            transport = await asyncio.to_thread(OutboundTransport)
            async with (
                asyncio.timeout(_TRY_SECONDS),
                httpx.AsyncClient(transport=transport, timeout=None) as client,
                client.stream("POST", url.get_secret_value(), content=letter.body, headers=headers) as answer,
            ):
                return _refusal(answer)
        except TimeoutError:
            return _Failure(f"no answer in {_TRY_SECONDS} s")
        except UsageError as error:
            return _Failure(str(error))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return _Failure("its certificate is not trusted; see SSL_CERT_FILE")
            return _Failure(f"no connection ({type(error).__name__}); see HTTPS_PROXY and NO_PROXY")


def _refusal(answer: httpx.Response) -> _Failure | None:
    if answer.is_success:
        return None
    status, wait = answer.status_code, answer.headers.get("Retry-After", "")[:9]
    return _Failure(
        f"it answered {status}", status >= 500 or status in (408, 429), int(wait) if wait.isdecimal() else 0
    )
