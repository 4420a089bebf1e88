"""The outgoing webhook, which tells the operator's chat or program that a run waits, has finished or failed.

A message goes into the outbox first, so that a slow or failing receiver holds up no job.
"""

import asyncio
import hashlib
import hmac
import json
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import structlog

from pullwright.errors import UsageError
from pullwright.network.transport import OutboundTransport
from pullwright.settings import Settings
from pullwright.text import visible
from worker.messages import ReviewJob
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis
from worker.store.runs import QUEUED_BEHIND_REASON, Run, load_job_copy, load_titles_and_usage
from worker.store.webhooks import Outbox, OutboxMessage

_BACKOFF_SECONDS = (1, 10, 60, 300, 900)
_POST_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 1

_SUBJECTS = {"agent": "The agent's run on", "review": "The review of", "command": "A command on"}
_VERBS = {"waiting": "waits for a person", "succeeded": "has finished", "failed": "has failed"}
_MAX_TEXT_LENGTH = 1000  # escaping can double it, and Slack refuses a section of over 3,000 characters
# Slack's mentions and links need < and >. A word joiner keeps a client from finding one in bare text.
_SLACK_ESCAPES = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u2060", "&": "&\u2060", ".": ".\u2060"})

logger = structlog.get_logger()


@dataclass(frozen=True)
class _SendFailure:
    cause: str  # never a library's or the server's words, which can repeat the secret URL
    retryable: bool = True
    retry_after: int = 0  # the seconds that the server asked for


class Notifier:
    """Adds notifications to the outbox, and sends them beside a worker's jobs."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._outbox = Outbox(redis)

    async def notify(self, run: Run) -> None:
        """Queue a message about a run that has been recorded as waiting or ended. This never raises."""
        settings = self._settings
        if not settings.notify_url or _event_name(run) not in settings.notify_events:
            return
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                if await self._is_worth_sending(run):
                    [(title, _)] = await load_titles_and_usage(self._redis, [run.id])
                    await self._outbox.add(_message_id(run), _message_body(run, title, settings.github_url))
        except Exception:
            logger.exception("notification lost")

    async def send_forever(self) -> None:
        """Send messages as they come due. Returns at once if no URL is set."""
        while self._settings.notify_url:
            try:
                while await self.send_next():
                    pass
            except REDIS_OUTAGE_ERRORS:
                pass  # the queues report it
            except Exception:
                logger.exception("notifications failed")
            await asyncio.sleep(_POLL_SECONDS)

    async def send_next(self) -> bool:
        """Try to send one message. Return False if none is due."""
        async with asyncio.timeout(2 * REDIS_TIMEOUT_SECONDS + _POST_TIMEOUT_SECONDS):
            message = await self._outbox.claim_next()
            if not message:
                return False
            failure = await self._post(message)
            if failure and failure.retryable and message.tries <= len(_BACKOFF_SECONDS):
                logger.warning("notification deferred", id=message.id, cause=failure.cause)
                requested = min(failure.retry_after, _BACKOFF_SECONDS[-1])
                await self._outbox.defer(message.id, max(_BACKOFF_SECONDS[message.tries - 1], requested))
                return True
            if failure:
                logger.error("notification given up", id=message.id, cause=failure.cause, tries=message.tries)
            await self._outbox.remove(message.id)
            return True

    async def _is_worth_sending(self, run: Run) -> bool:
        """Leave out a run that only waits for another run, and a mere update of a review's check."""
        if run.status == "waiting":
            return run.reason != QUEUED_BEHIND_REASON
        job = await load_job_copy(self._redis, run.id)
        only_updated_check = isinstance(job, ReviewJob) and job.trigger == "feedback"
        return run.status == "failed" or not only_updated_check

    async def _post(self, message: OutboxMessage) -> _SendFailure | None:
        url, secret = self._settings.notify_url, self._settings.notify_secret
        assert url
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "pullwright",
            "X-Pullwright-Delivery": message.id,
        }
        if secret:
            digest = hmac.digest(secret.get_secret_value().encode(), message.body, "sha256")
            headers["X-Pullwright-Signature-256"] = f"sha256={digest.hex()}"
        try:
            transport = await asyncio.to_thread(OutboundTransport)
            async with (
                asyncio.timeout(_POST_TIMEOUT_SECONDS),
                httpx.AsyncClient(transport=transport, timeout=None) as client,
                client.stream("POST", url.get_secret_value(), content=message.body, headers=headers) as reply,
            ):
                return None if reply.is_success else _http_failure(reply)
        except TimeoutError:
            return _SendFailure(f"no answer in {_POST_TIMEOUT_SECONDS} s")
        except UsageError as error:
            return _SendFailure(str(error))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return _SendFailure("its certificate is not trusted; see SSL_CERT_FILE")
            return _SendFailure(f"no connection ({type(error).__name__}); see HTTPS_PROXY and NO_PROXY")


def _http_failure(reply: httpx.Response) -> _SendFailure:
    status = reply.status_code
    retry_after = reply.headers.get("Retry-After", "")[:9]
    return _SendFailure(
        f"it answered {status}",
        retryable=status >= 500 or status in (408, 429),
        retry_after=int(retry_after) if retry_after.isdecimal() else 0,
    )


def _event_name(run: Run) -> str:
    return f"{run.kind}.{run.status}"


def _message_id(run: Run) -> str:
    """Return an id that differs for each time the run finishes, since a run can wait more than once."""
    return hashlib.sha256(f"{run.id} {run.status} {run.finished_at}".encode()).hexdigest()[:32]


def _message_body(run: Run, title: str | None, github_url: str) -> bytes:
    """Build the JSON that is sent: `text` and `blocks` for Slack, and the other fields for programs.

    The title and the run's reason are masked already, but they are a person's or a model's words.
    """
    url, name = f"{github_url}/{quote(run.repo)}", run.repo
    if run.number:
        url += f"/{'pull' if run.kind == 'review' else 'issues'}/{run.number}"
        name += f"#{run.number}"
    headline = f"{_SUBJECTS[run.kind]} <{url}|{name}> {_VERBS[run.status]}."
    title, reason = _shorten(title), _shorten(run.reason)
    sections: list[dict[str, object]] = [{"type": "mrkdwn", "text": headline, "verbatim": True}]
    for text in filter(None, (title, reason)):
        sections.append({"type": "plain_text", "text": _escape_for_slack(text), "emoji": False})
    run_fields = run.model_dump(include={"id", "kind", "repo", "number", "status"})
    body = {
        "version": 1,
        "id": _message_id(run),
        "event": _event_name(run),
        "at": run.model_dump(mode="json")["finished_at"],
        "run": run_fields | {"title": title, "reason": reason, "url": url},
        "text": headline,
        "blocks": [{"type": "section", "text": section} for section in sections],
        "unfurl_links": False,
    }
    return json.dumps(body).encode()


def _shorten(text: str | None) -> str | None:
    text = "\n".join(map(visible, (text or "").strip().splitlines()))
    if len(text) > _MAX_TEXT_LENGTH:
        return f"{text[: _MAX_TEXT_LENGTH - 1]}…"
    return text or None


def _escape_for_slack(text: str) -> str:
    return text.translate(_SLACK_ESCAPES).replace("://", ":\u2060//")
