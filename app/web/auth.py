"""Authentication: a script sends the admin token, and a browser signs in with it and gets a session.

Wrong tokens are throttled, and every form carries a CSRF token.
"""

import asyncio
import hmac
import ipaddress
import math
import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import structlog
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from app.web.pages import PRIVATE_HEADERS, RequestRefused, error_page, render_page
from pullwright.masking import register_secret
from pullwright.settings import Settings
from pullwright.text import count, decode
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis
from worker.store.auth import (
    SESSION_SECONDS,
    Entrance,
    create_session,
    delete_session,
    has_session,
    record_token_attempt,
)

Endpoint = Callable[[Request], Awaitable[Response]]

_MAX_FORM_BYTES = 64 * 1024
_BEARER_PATHS = ("/api/", "/metrics")
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


logger = structlog.get_logger()


class Throttled(Exception):
    """Too many wrong tokens were tried. The response must not show whether this one was right."""

    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many wrong tokens. Try again in {count(math.ceil(seconds / 60), 'minute')}.")
        self.headers = {"Retry-After": str(seconds)}


class Authenticator:
    """Checks bearer tokens and sessions, and serves the sign-in and sign-out routes."""

    def __init__(self, redis: Redis, token: str | None) -> None:
        self._redis, self._token = redis, token

    def routes(self) -> list[Route]:
        return [
            Route("/login", _with_redis_timeout(self._login), methods=["GET", "POST"]),
            Route("/logout", self.require_session(self._logout), methods=["POST"]),
        ]

    def has_token(self, request: Request) -> bool:
        """Tell whether `bearer_middleware` has accepted the request's token."""
        return getattr(request.state, "has_token", False)

    def bearer_middleware(self, app: ASGIApp) -> ASGIApp:
        """Check bearer tokens in one place, so that no route can answer a guess without counting it."""

        async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
            takes_token = scope["type"] == "http" and scope["path"].startswith(_BEARER_PATHS)
            if takes_token and (refusal := await self._check_bearer(Request(scope))):
                refusal.response.headers.update(PRIVATE_HEADERS)
                await refusal.response(scope, receive, send)
            else:
                await app(scope, receive, send)

        return middleware

    async def _check_bearer(self, request: Request) -> RequestRefused | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        is_correct = self._is_token(given.encode("latin-1"))
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await count_attempt(self._redis, request, "bearer", is_correct=is_correct)
        except Throttled as throttled:
            return RequestRefused(429, str(throttled), throttled.headers)
        except REDIS_OUTAGE_ERRORS:
            # The same for a right and a wrong token, or guesses would be free meanwhile.
            return RequestRefused(503, "Redis is unavailable.")
        request.state.has_token = is_correct
        return None

    async def is_signed_in(self, request: Request) -> bool:
        session = _session_id(request)
        if not (self._token and session):
            return False
        return await has_session(self._redis, self._signed_id(session))

    async def sign_in(self, request: Request, response: Response) -> None:
        """Start a session, and set its cookie on `response`.

        It is SameSite=Lax, not Strict, so that a link from GitHub opens a run. No GET changes anything.
        """
        session = secrets.token_urlsafe(32)
        await create_session(self._redis, self._signed_id(session))
        response.set_cookie(
            _cookie_name(request), session, SESSION_SECONDS, secure=is_https(request), httponly=True
        )

    def require_session(self, endpoint: Endpoint) -> Endpoint:
        """Restrict an endpoint to signed-in browsers. A POST must carry its page's `csrf` field."""

        async def wrapper(request: Request) -> Response:
            if not await self.is_signed_in(request):
                return _redirect_to_login(request)
            request.state.csrf = self._sign("csrf", _session_id(request))
            if refusal := await refuse_if_forged(request, "csrf", request.state.csrf):
                return refusal
            return await endpoint(request)

        return _with_redis_timeout(wrapper)

    async def _login(self, request: Request) -> Response:
        next_path = request.query_params.get("next", "")
        redirect = RedirectResponse(next_path if _LOCAL_PATH.fullmatch(next_path) else "/", 303)
        values = {"wrong": False, "throttled": "", "closed": not self._token}
        if request.method != "POST":
            if await self.is_signed_in(request):
                return redirect
            return render_page(request, "login.html", values)
        given = str((await read_form(request)).get("token", "")).encode(errors="replace")
        is_correct = False
        # Another site's form is not counted, or it could lock out whoever visits that site.
        if not _is_cross_site(request):
            is_correct = self._is_token(given)
            try:
                await count_attempt(self._redis, request, "login", is_correct=is_correct)
            except Throttled as throttled:
                response = render_page(request, "login.html", values | {"throttled": str(throttled)}, 429)
                response.headers.update(throttled.headers)
                return response
        if not is_correct:
            logger.warning("sign-in refused", client=request.client.host if request.client else None)
            return render_page(request, "login.html", values | {"wrong": True}, 403)
        await self.sign_in(request, redirect)
        return redirect

    async def _logout(self, request: Request) -> Response:
        await delete_session(self._redis, self._signed_id(_session_id(request)))
        response = RedirectResponse("/login", 303)
        response.delete_cookie(_cookie_name(request), secure=is_https(request), httponly=True)
        return response

    def _is_token(self, given: bytes) -> bool:
        return bool(self._token and hmac.compare_digest(given.strip(), self._token.encode()))

    def _signed_id(self, session: str) -> str:
        """Sign the session id, so that Redis holds no cookie and a new token signs everyone out."""
        return self._sign("session", session)

    def _sign(self, purpose: str, session: str) -> str:
        return hmac.digest((self._token or "").encode(), f"{purpose}:{session}".encode(), "sha256").hex()


async def count_attempt(redis: Redis, request: Request, entrance: Entrance, *, is_correct: bool) -> None:
    """Count the client's attempt at a token, or raise Throttled if it is over the limit."""
    address = _client_address(request)
    if seconds := await record_token_attempt(redis, entrance, address, is_correct=is_correct):
        raise Throttled(seconds)


def _client_address(request: Request) -> str:
    """Return the client's address, or for IPv6 its /64, since one host may use all of that.

    Uvicorn has taken it from X-Forwarded-For if, and only if, FORWARDED_ALLOW_IPS trusts the peer.
    """
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def _with_redis_timeout(endpoint: Endpoint) -> Endpoint:
    """Make an endpoint respond with an error page, instead of hanging, when Redis is unreachable."""

    async def wrapper(request: Request) -> Response:
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                return await endpoint(request)
        except REDIS_OUTAGE_ERRORS:
            advice = "Webhooks are refused until it is back. `pullwright doctor` can say why."
            return error_page(request, 503, "Redis is unavailable", advice)

    return wrapper


async def read_form(request: Request) -> FormData:
    """Read a small URL-encoded form, which is all that these pages send. Anything else reads as empty."""
    is_plain = request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded")
    is_small = int(request.headers.get("Content-Length", _MAX_FORM_BYTES)) < _MAX_FORM_BYTES
    return await request.form() if is_plain and is_small else FormData()


async def refuse_if_forged(request: Request, field: str, expected: str) -> Response | None:
    """Return a 403 page for a POST that is cross-site, or whose `field` is not the CSRF token `expected`."""
    if request.method != "POST":
        return None
    given = str((await read_form(request)).get(field, "")).encode(errors="replace")
    if _is_cross_site(request) or not hmac.compare_digest(given, expected.encode()):
        advice = "Nothing was changed. Go back, reload the page and try again."
        return error_page(request, 403, "That form is out of date", advice)
    return None


def _redirect_to_login(request: Request) -> Response:
    """Send the browser to sign in, and then back to the page that it asked for."""
    next_path = f"{request.url.path}?{request.url.query}".rstrip("?")
    if request.method == "POST" or next_path == "/":
        return RedirectResponse("/login", 303)
    return RedirectResponse(f"/login?{urlencode({'next': next_path})}", 303)


def _is_cross_site(request: Request) -> bool:
    return request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")


def is_https(request: Request) -> bool:
    """Tell whether the browser uses HTTPS. Any proxy is believed: that can only make a cookie stricter."""
    return request.url.scheme == "https" or request.headers.get("X-Forwarded-Proto", "").startswith("https")


def _cookie_name(request: Request) -> str:
    return "__Host-pullwright" if is_https(request) else "pullwright"


def _session_id(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def admin_token(settings: Settings) -> str | None:
    """Return the token for the dashboard, the API and the metrics.

    It is the operator's, or else one that is generated once and kept in the data folder. If that fails, the
    result is None, which admits nobody.
    """
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    path = admin_token_file(settings)
    try:
        if not path.exists():
            _generate_token(path)
        token = decode(path.read_bytes()).strip()
    except OSError as error:
        logger.warning("the API is off: set PULLWRIGHT_ADMIN_TOKEN", cause=str(error))
        return None
    if token:
        register_secret(token)
    return token or None


def admin_token_file(settings: Settings) -> Path:
    return settings.data_dir / "admin-token"


def _generate_token(path: Path) -> None:
    """Create the token file atomically and privately. If receivers start together, the first one wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary, suppress(FileExistsError):
        print(secrets.token_urlsafe(32), file=temporary, flush=True)
        path.hardlink_to(temporary.name)
