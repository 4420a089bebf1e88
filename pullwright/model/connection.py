"""Sends HTTP requests through the `openai` package, which is slow to import. Import this module lazily."""

import asyncio
import json
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai

from pullwright.errors import UsageError
from pullwright.model.errors import ApiError, ModelUnavailable, ModelUnreachable, is_error_body
from pullwright.model.settings import ModelAddress
from pullwright.model.structured import decode_json
from pullwright.model.wire_formats import Json
from pullwright.network import create_tls_context, proxy_for

_CONNECT_SECONDS = 15


class ModelConnection:
    """An HTTP client for one server. Bodies stay plain JSON: typed replies hide what servers really send."""

    def __init__(self, address: ModelAddress, timeout: float) -> None:
        self._timeout, self._address = timeout, address
        self._has_answered = False
        # Set on each request, so that the package never sends a key that it found in the environment.
        self._options: openai.RequestOptions = {
            "headers": {"Authorization": openai.omit, **address.headers},
            "follow_redirects": False,
        }
        tls, proxy = create_tls_context(), proxy_for(address.url)
        try:
            proxy_tls = tls if proxy and proxy.startswith("https:") else None
            via = httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None
            self._client = openai.AsyncOpenAI(
                base_url=address.url,
                api_key="unused",
                default_query=address.query,
                timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
                max_retries=0,  # its own retries repeat requests that can never succeed
                http_client=openai.DefaultAsyncHttpxClient(verify=tls, proxy=via, trust_env=False),
            )
        except Exception as error:  # each setting fails in its own way, and the text may hold a password
            raise UsageError(
                f"Cannot set up the connection to the model server ({type(error).__name__}). "
                "Check OPENAI_BASE_URL, HTTPS_PROXY and SSL_CERT_FILE."
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def post(self, path: str, body: Json) -> Json:
        """Send one request and return the reply's body. Raises ApiError or ModelUnavailable."""
        # Text from files that are not UTF-8 can hold lone surrogates, which servers refuse.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        path = self._address.path_of(path)
        try:
            # One deadline for it all: a gateway can keep a read timeout at bay by sending spaces.
            async with asyncio.timeout(self._timeout):
                data = await self._client.post(path, cast_to=bytes, content=content, options=self._options)
        except openai.APIStatusError as error:
            wait = _retry_after(error.response.headers)
            raise ApiError.from_body(error.status_code, _error_body(error.response.content), wait) from None
        except TimeoutError:
            raise ModelUnreachable(
                f"The model server timed out: no answer in {self._timeout:g} seconds. "
                "If the model is that slow, raise PULLWRIGHT_MODEL_TIMEOUT.",
                max_attempts=2,
            ) from None
        except openai.APIConnectionError as error:
            raise _describe_connection_error(error) from None
        answer = _answer_body(data, has_answered=self._has_answered)
        self._has_answered = True
        return answer

    async def get_json(self, url: str) -> Any:
        """Return the JSON at `url`, or None if that fails in any way."""
        with suppress(openai.APIError, TimeoutError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                return _parse_json(await self._client.get(url, cast_to=bytes, options=self._options))
        return None


def _parse_json(data: bytes) -> Any:
    try:
        return decode_json(data.decode("utf-8-sig", "replace"))
    except ValueError:
        return None


def _error_body(data: bytes) -> Any:
    """Return an error's body as JSON. Plain text becomes a message, but a proxy's HTML page is dropped."""
    if body := _parse_json(data):
        return body
    return None if b"</" in data else {"message": data.decode(errors="replace").strip()}


def _answer_body(data: bytes, *, has_answered: bool) -> Json:
    """Return the JSON of a successful response, or raise if it is an error or not JSON at all."""
    body = _parse_json(data)
    if is_error_body(body):
        raise ApiError.inside_success(body)
    if isinstance(body, dict):
        return body
    if data.lstrip()[:1] in (b"", b"{"):
        raise ApiError(502, "The reply broke off.")
    if has_answered:  # so the address is right, and this is likely a gateway's transient fault
        raise ApiError(502, "The reply is not JSON; it may be a proxy's or a login page.")
    raise ModelUnavailable(
        "The model server's reply is not JSON; it may be a proxy's or a login page. "
        "Check OPENAI_BASE_URL (it usually ends in /v1) and HTTPS_PROXY."
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _describe_connection_error(error: BaseException) -> ModelUnreachable:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return ModelUnreachable(
            "The model server's TLS certificate is not trusted. For a private CA, set SSL_CERT_FILE.",
            max_attempts=1,
        )
    if isinstance(error.__cause__, httpx2.ProxyError):
        status = str(error.__cause__)[:3]
        detail = f" (status {status})" if status.isdecimal() else ""
        return ModelUnreachable(
            f"The proxy did not connect to the model server{detail}. "
            "Check the login in HTTPS_PROXY, and that the proxy allows that host.",
            max_attempts=1 if status.startswith("4") else 3,
        )
    return ModelUnreachable(
        f"The connection to the model server failed ({type(error.__cause__ or error).__name__}). "
        "Check that it is running, and OPENAI_BASE_URL and HTTPS_PROXY.",
        max_attempts=3,
    )
