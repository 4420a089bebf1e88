"""Who may use the set-up page: the one browser that opened the printed link, until it is done."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable

from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from app.web.access import Endpoint, is_https, refuse_if_forged
from app.web.pages import PRIVATE, page, problem
from app.web.setup.progress import Progress, load_progress
from app.web.throttle import Throttled, count_attempt
from pullwright.settings import Settings
from worker.outages import ANSWER_SECONDS, OUTAGES

_COOKIE = "pullwright-setup"
_COOKIE_SECONDS = 86400

Step = Callable[[Request, Progress], Awaitable[Response]]


def guarded(settings: Settings, redis: Redis, step: Step, changes: bool = True) -> Endpoint:
    """A step that `changes` anything is closed to everyone once the settings are saved."""

    async def answer(request: Request) -> Response:
        progress = load_progress(settings)
        if progress is None or (progress.finished and changes):
            return closed(request)
        try:
            if progress.belongs_to(request.cookies.get(_COOKIE, "")):
                return await _take(request, progress, step)
            token = request.query_params.get("token", "")
            if token and request.method == "GET" and not progress.finished:
                if refusal := await _count(request, redis, progress.has_link(token)):
                    return refusal
                # Another request may have used the link meanwhile.
                progress = load_progress(settings) or Progress()
            return _enter(request, progress, settings)
        except OSError as error:
            advice = f"{settings.data_dir}: {error.strerror}. Mend that, then reload this page."
            return problem(request, 500, "Nothing could be saved", advice)

    return answer


async def _take(request: Request, progress: Progress, step: Step) -> Response:
    request.state.proof = proof = hmac.digest(request.cookies[_COOKIE].encode(), b"form", "sha256").hex()
    return await refuse_if_forged(request, "proof", proof) or await step(request, progress)


async def _count(request: Request, redis: Redis, is_right: bool) -> Response | None:
    """Count a try at the link's token. Return the refusal, if it may not be answered."""
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await count_attempt(redis, request, "setup", is_right=is_right)
    except Throttled as throttled:
        response = problem(request, 429, "Please wait", str(throttled))
        response.headers.update(throttled.headers)
        return response
    except OUTAGES:
        return problem(request, 503, "Redis is unavailable", "Open the link again when it is back.")
    return None


def _enter(request: Request, progress: Progress, settings: Settings) -> Response:
    if progress.finished:
        return closed(request)
    token = request.query_params.get("token", "")
    if request.method != "GET" or not (cookie := progress.admit(token)):
        return page(request, "setup/locked.html", {"tried": bool(token), "used": not progress.link}, 403)
    progress.save(settings)
    response = onward()
    # Lax, since a Strict cookie is not sent when GitHub redirects the browser back.
    response.set_cookie(
        _COOKIE, cookie, _COOKIE_SECONDS, path="/setup", secure=is_https(request), httponly=True
    )
    return response


def onward() -> Response:
    """To whichever step is next."""
    return RedirectResponse("/setup", 303, PRIVATE)


def closed(request: Request) -> Response:
    advice = "An App is configured here. To check it, run `pullwright doctor`."
    return problem(request, 410, "Set-up is closed", advice)
