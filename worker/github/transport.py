"""Sends one request through githubkit, and says what kind of failure came back."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx
from githubkit import GitHubCore
from githubkit.exception import RequestError, RequestFailed

from pullwright.git.errors import RemoteUnreachable
from pullwright.network.transport import OutboundTransport
from worker.github.errors import GitHubError, RateLimited, Rejected, Unanswered
from worker.github.models import VERSION_HEADER

T = TypeVar("T")

_TIMEOUT = 30  # GitHub gives up after 10 s of its own
_PAUSES = (0.5, 2, 5)


class Transport:
    def __init__(self, client: GitHubCore[Any], api_url: str) -> None:
        self._client = client
        self.graphql_url = f"{api_url.removesuffix('/v3')}/graphql"

    async def send(self, method: str, url: str, token: str, body: object = None) -> httpx.Response:
        headers = {"Authorization": f"Bearer {token}", **VERSION_HEADER}
        request = f"{method} {httpx.URL(url).path}"
        try:
            return (await self._client.arequest(method, url, json=body, headers=headers)).raw_response
        except RequestFailed as error:
            raise _failure(request, error.response.raw_response) from None
        except RequestError as error:
            cause = str(error.exc) or type(error.exc).__name__
            raise Unanswered(f"GitHub did not answer {request}: {cause}") from None


@asynccontextmanager
async def open_transport(api_url: str) -> AsyncIterator[Transport]:
    # githubkit's own retry repeats a POST that may have worked, and its cache costs 60 ms a request.
    client = GitHubCore(
        base_url=api_url,
        user_agent="pullwright",
        timeout=_TIMEOUT,
        http_cache=False,
        auto_retry=False,
        async_transport=OutboundTransport(),
    )
    async with client:
        yield Transport(client, api_url)


def git_failure(error: RemoteUnreachable) -> GitHubError:
    """Git does not pass on a response's headers."""
    return RateLimited() if error.throttled else Unanswered(str(error))


async def persistently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try again when GitHub gives no answer. Only for what is safe to do twice."""
    for pause in _PAUSES:
        try:
            return await attempt()
        except Unanswered:
            await asyncio.sleep(pause)
    return await attempt()


def graphql_data(response: httpx.Response) -> Any:
    """GraphQL reports its failures with status 200, the rate limit included."""
    body = response.json()
    if not (errors := body.get("errors")):
        return body["data"]
    message = "GitHub refused a GraphQL request: " + "; ".join(error["message"] for error in errors)
    if "rate limit" in message.lower():
        raise RateLimited(_pause_asked(response.headers))
    if "something went wrong" in message.lower():  # its words for a timeout
        raise Unanswered(message)
    raise Rejected(message, response.status_code)


def _failure(request: str, response: httpx.Response) -> GitHubError:
    status, reason = response.status_code, _reason(response)
    pause = _pause_asked(response.headers)
    # A secondary limit may come without the headers.
    if status == 429 or (status == 403 and (pause is not None or "rate limit" in reason.lower())):
        return RateLimited(pause)
    message = f"GitHub answered {status} to {request}: {reason}"
    if status == 403 and (needed := response.headers.get("X-Accepted-GitHub-Permissions")):
        message += f" (the App needs {needed})"
    return Unanswered(message) if status >= 500 else Rejected(message, status)


def _pause_asked(headers: httpx.Headers) -> float | None:
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return int(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0)
    return None


def _reason(response: httpx.Response) -> str:
    try:
        body = response.json()
        # Reviews list their errors as strings, most other endpoints as objects.
        details = [
            error if isinstance(error, str) else error.get("message") or f"{error['field']} {error['code']}"
            for error in body.get("errors", [])
        ]
        return "; ".join([body["message"], *details])
    except (ValueError, KeyError, TypeError, AttributeError):
        return response.reason_phrase
