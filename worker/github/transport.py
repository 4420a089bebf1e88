"""Sends HTTP requests through githubkit, and turns each failure into one of the errors in `errors`."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx
from githubkit import GitHubCore
from githubkit.exception import RequestError, RequestFailed

from pullwright.network.transport import OutboundTransport
from worker.github.errors import GitHubError, GitHubUnavailable, RateLimited, RequestRejected
from worker.github.models import VERSION_HEADER

T = TypeVar("T")

_TIMEOUT_SECONDS = 30  # GitHub itself gives up on a request after 10 s
_BACKOFF_SECONDS = (0.5, 2, 5)


class Transport:
    """Sends one request with a given token, and does not retry it."""

    def __init__(self, client: GitHubCore[Any], api_url: str) -> None:
        self._client = client
        self.graphql_url = f"{api_url.removesuffix('/v3')}/graphql"

    async def send(self, method: str, url: str, token: str, body: object = None) -> httpx.Response:
        headers = {"Authorization": f"Bearer {token}", **VERSION_HEADER}
        request = f"{method} {httpx.URL(url).path}"
        try:
            return (await self._client.arequest(method, url, json=body, headers=headers)).raw_response
        except RequestFailed as error:
            raise _classify_failure(request, error.response.raw_response) from None
        except RequestError as error:
            cause = str(error.exc) or type(error.exc).__name__
            raise GitHubUnavailable(f"GitHub did not answer {request}: {cause}") from None


@asynccontextmanager
async def open_transport(api_url: str) -> AsyncIterator[Transport]:
    # githubkit's own retry repeats a POST that may have worked, and its cache costs 60 ms a request.
    client = GitHubCore(
        base_url=api_url,
        user_agent="pullwright",
        timeout=_TIMEOUT_SECONDS,
        http_cache=False,
        auto_retry=False,
        async_transport=OutboundTransport(),
    )
    async with client:
        yield Transport(client, api_url)


async def with_retries(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt`, and retry it with backoff while GitHub is unavailable. It must be idempotent.

    This covers a few seconds. After a longer outage the error escapes, and the whole job is retried.
    """
    for seconds in _BACKOFF_SECONDS:
        try:
            return await attempt()
        except GitHubUnavailable:
            await asyncio.sleep(seconds)
    return await attempt()


def graphql_data(response: httpx.Response) -> Any:
    """Return a GraphQL response's data, or raise its error. Even a rate limit comes with status 200."""
    body = response.json()
    errors = body.get("errors")
    if not errors:
        return body["data"]
    message = "GitHub refused a GraphQL request: " + "; ".join(error["message"] for error in errors)
    if "rate limit" in message.lower():
        raise RateLimited(_retry_after(response.headers))
    if "something went wrong" in message.lower():  # GitHub's words for a timeout
        raise GitHubUnavailable(message)
    raise RequestRejected(message, response.status_code)


def _classify_failure(request: str, response: httpx.Response) -> GitHubError:
    status = response.status_code
    reason = _error_message(response)
    retry_after = _retry_after(response.headers)
    # A secondary rate limit may come without the headers.
    mentions_rate_limit = retry_after is not None or "rate limit" in reason.lower()
    if status == 429 or (status == 403 and mentions_rate_limit):
        return RateLimited(retry_after)
    message = f"GitHub answered {status} to {request}: {reason}"
    if status == 403 and (needed := response.headers.get("X-Accepted-GitHub-Permissions")):
        message += f" (the App needs {needed})"
    return GitHubUnavailable(message) if status >= 500 else RequestRejected(message, status)


def _retry_after(headers: httpx.Headers) -> float | None:
    """Return the number of seconds for which the headers ask us to wait, if they do."""
    seconds = headers.get("retry-after", "")
    if seconds.isdecimal():
        return int(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0)
    return None


def _error_message(response: httpx.Response) -> str:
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
