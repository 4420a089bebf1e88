"""`POST /api/issues`: the operator sets the agent to work on an issue."""

import asyncio
import importlib
import json
import re
import uuid
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from app.web.refusal import Refusal
from pullwright.errors import PullwrightError
from pullwright.masking.secrets import mask
from pullwright.settings import Settings
from worker.github.errors import RateLimited
from worker.limits.daily import refusal, seconds_to_reset
from worker.limits.served import NOT_SERVED
from worker.queue.control import agent_at_work, one_at_a_time
from worker.queue.messages import IssueJob
from worker.queue.producer import enqueue
from worker.runs.record import now

if TYPE_CHECKING:
    from worker.github.locating import Located

GITHUB_SECONDS = 20
_BODY_BYTES = 16 * 1024
_ISSUE = re.compile(r"/([\w-][\w.-]{0,99}/(?!\.\.?/)[\w.-]{1,100})/issues/([1-9]\d{0,9})/?", re.ASCII)


class Ordering:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis, self._settings = redis, settings

    async def start(self, request: Request) -> Response:
        repo, number = _issue_at(await _issue_url(request), self._settings.github_url)
        if not self._settings.serves(repo):
            raise Refusal(422, NOT_SERVED)
        found = await self._locate(repo, number)
        if not (issue := found.issue):
            raise Refusal(404, f"{found.repo} has no issue {number}.")
        if issue.state != "open":
            raise Refusal(422, "The issue is closed.")
        job = IssueJob(
            run_id=uuid.uuid4().hex,
            number=number,
            by_operator=True,
            label=None,
            labeller="",
            labelled_at=now(),
            title=issue.title,
            body=issue.body,
            **found.model_dump(exclude={"issue"}),
        )
        async with one_at_a_time(self._redis, job.repo_id, number):
            if other := await agent_at_work(self._redis, job.repo_id, number):
                raise Refusal(409, f"The agent's run on this issue is {other.status}.", run_id=other.id)
            if spent := await refusal(self._redis, self._settings, job.repo_id):
                raise Refusal(429, spent, {"Retry-After": str(seconds_to_reset())})
            return accepted(await enqueue(self._redis, job, f"api:{job.run_id}"))

    async def _locate(self, repo: str, number: int) -> "Located":
        settings = self._settings
        if not (settings.app_id and settings.private_key):
            raise Refusal(
                503, "This route needs PULLWRIGHT_APP_ID and PULLWRIGHT_PRIVATE_KEY on the receiver."
            )
        # githubkit takes half a second to load, which neither start-up nor a webhook should wait for.
        await asyncio.to_thread(importlib.import_module, "worker.github.locating")
        from worker.github.locating import NotInstalled, locate_issue

        try:
            async with asyncio.timeout(GITHUB_SECONDS):
                key = settings.private_key.get_secret_value()
                return await locate_issue(settings.api_url, settings.app_id, key, repo, number)
        except NotInstalled as error:
            raise Refusal(422, str(error)) from None
        except RateLimited as error:
            raise Refusal(503, str(error), {"Retry-After": f"{max(error.seconds, 1):.0f}"}) from None
        except (PullwrightError, TimeoutError) as error:
            raise Refusal(502, mask(str(error)) or "GitHub did not answer in time.") from None


def accepted(run_id: str, status: str = "queued") -> Response:
    return JSONResponse({"run_id": run_id, "status": status}, 202, {"Location": f"/api/runs/{run_id}"})


async def _issue_url(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _BODY_BYTES:
            raise Refusal(413, "The body is larger than 16 KB.")
    try:
        match json.loads(body):
            case {"issue_url": str(url)}:
                return url
    except (ValueError, RecursionError):
        pass
    raise Refusal(400, 'The body must be JSON: {"issue_url": "..."}.')


def _issue_at(url: str, github_url: str) -> tuple[str, int]:
    """Only the names are taken from it. No request goes to the URL itself."""
    try:
        parts, ours = urlsplit(url.strip()), urlsplit(github_url)
        is_ours = (parts.scheme, parts.netloc.lower()) == (ours.scheme, ours.netloc.lower())
        if is_ours and (found := _ISSUE.fullmatch(parts.path.removeprefix(ours.path))):
            return found[1], int(found[2])
    except ValueError:
        pass
    raise Refusal(400, f"issue_url must look like {github_url}/OWNER/NAME/issues/NUMBER.")
