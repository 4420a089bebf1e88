"""Adds the operator's credentials to setup's reads from private registries, outside the sandbox.

The proxy ends the TLS connection itself, with a throwaway CA that the sandbox trusts, and repeats each
request with the credential. Setup never sees the credential, and uses the registry's real address, so that
is what a lock file gets. Cookies are dropped, and a response that repeats the credential is withheld.
"""

import contextlib
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Sequence
from functools import partial
from urllib.parse import quote

import h11
import httpx

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.network.addresses import Endpoint
from pullwright.sandbox.network.interception import ClientConnection, TlsInterception
from pullwright.sandbox.settings import PrivateRegistry

_SETTING = "PULLWRIGHT_REGISTRY_CREDENTIALS"
_READ_METHODS = (b"GET", b"HEAD")
_TIMEOUT = {"connect": 30}  # the command's own limit holds for the rest
_HOP_BY_HOP_HEADERS = {
    *(b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade"),
    *(b"transfer-encoding", b"te", b"expect", b"host"),
}
# With a credential, only these pass. Another header could turn a read into a write, or bring back a session.
_SAFE_REQUEST_HEADERS = {b"accept", b"user-agent"}
_SAFE_RESPONSE_HEADERS = {
    *(b"content-type", b"content-length", b"content-encoding", b"content-disposition"),
    *(b"location", b"last-modified", b"retry-after"),
}


class _CredentialLeak(Exception):
    def __str__(self) -> str:
        return "its answer holds the credential"


class CredentialInjector:
    """Makes setup's requests to private registries on its behalf, and authenticates those that only read."""

    def __init__(self, registries: Sequence[PrivateRegistry], certificates: str) -> None:
        """Create the CA, which blocks. `certificates` are those that the host's package managers trust."""
        self.problems: dict[tuple[Endpoint, str], str] = {}  # the first of each kind
        self._registries = sorted(registries, key=lambda registry: -len(registry.path))
        self._schemes = {registry.endpoint: registry.scheme for registry in registries}
        self._interception = TlsInterception(
            "setup", {each.endpoint.host for each in registries}, certificates
        )
        self._transport = self._interception.transport
        self.certificates = self._interception.certificates  # for the sandbox to trust

    async def aclose(self) -> None:
        await self._transport.aclose()

    def covers(self, target: Endpoint, head: bytes | None) -> bool:
        """Return whether a connection is for a registry. `head` is as for `serve`."""
        return target in self._schemes and (head is None or self._schemes[target] == "http")

    async def serve(
        self, target: Endpoint, head: bytes | None, reader: StreamReader, writer: StreamWriter
    ) -> None:
        """Answer one connection's requests. `head` starts a plain HTTP request, and is None for a tunnel."""
        forward = partial(self._forward, target)
        await self._interception.serve(
            head, reader, writer, forward, use_tls=self._schemes[target] == "https"
        )

    async def _forward(
        self, target: Endpoint, client: ClientConnection, incoming: h11.Request, body: bytes
    ) -> None:
        try:
            request, registry = self._outgoing_request(target, incoming, body)
            # A bare transport follows no redirect and keeps no cookie.
            async with contextlib.aclosing(await self._transport.handle_async_request(request)) as response:
                self._explain_refusal(target, request, response.status_code, registry)
                await _relay_response(response, client, registry)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, UsageError, _CredentialLeak) as error:
            reason = str(error) or "no answer"
            problem = self._record_problem(target, "failure", f"could not be read: {reason}")
            if client.http.our_state is h11.SEND_RESPONSE:
                failure = h11.Response(status_code=502, headers=[(b"connection", b"close")])
                await client.send(failure, h11.Data(problem.encode()), h11.EndOfMessage())

    def _outgoing_request(
        self, target: Endpoint, incoming: h11.Request, body: bytes
    ) -> tuple[httpx.Request, PrivateRegistry | None]:
        """Return the request, whose host the client cannot choose, and the registry of its credential."""
        if not incoming.target.startswith(b"/"):
            raise ValueError("a request named no path")
        url = httpx.URL(f"{self._schemes[target]}://{target}{incoming.target.decode('ascii')}")
        registry = self._registry_for(target, url) if incoming.method in _READ_METHODS else None
        headers = [(name, value) for name, value in incoming.headers if name not in _HOP_BY_HOP_HEADERS]
        if registry:
            headers, body = [(name, value) for name, value in headers if name in _SAFE_REQUEST_HEADERS], b""
            # Whole and not compressed, or the answer could not be searched for the credential.
            headers += [
                (b"authorization", registry.authorization.encode()),
                (b"accept-encoding", b"identity"),
            ]
        request = httpx.Request(
            incoming.method.decode(), url, headers=headers, content=body, extensions={"timeout": _TIMEOUT}
        )
        return request, registry

    def _registry_for(self, target: Endpoint, url: httpx.URL) -> PrivateRegistry | None:
        """Return the innermost registry that the URL lies under."""
        path = url.raw_path.decode()
        return next(
            (each for each in self._registries if each.endpoint == target and each.contains(path)), None
        )

    def _explain_refusal(
        self, target: Endpoint, request: httpx.Request, status: int, registry: PrivateRegistry | None
    ) -> None:
        if status not in (401, 403):
            return
        path = request.url.raw_path.decode().partition("?")[0][:200]
        answered = f"answered {status} to {request.method} {path}"
        if registry:
            self._record_problem(target, "refused", f"{answered}, which had the credential from {_SETTING}.")
        else:
            reason = f"Only reads under a URL in {_SETTING} are logged in."
            self._record_problem(target, "anonymous", f"{answered}. {reason}")

    def _record_problem(self, target: Endpoint, kind: str, problem: str) -> str:
        secrets = [secret for registry in self._registries for secret in registry.secrets]
        message = mask(f"pullwright: the registry at {target} {problem}", secrets)
        self.problems.setdefault((target, kind), message)
        return message


async def _relay_response(
    response: httpx.Response, client: ClientConnection, registry: PrivateRegistry | None
) -> None:
    """Send a registry's response to the client. Raises _CredentialLeak if it holds the credential."""
    headers = [(name.lower(), value) for name, value in response.headers.raw]
    if registry:
        headers = [(name, value) for name, value in headers if name in _SAFE_RESPONSE_HEADERS]
    else:
        headers = [(name, value) for name, value in headers if name not in _HOP_BY_HOP_HEADERS]
    known = registry.secrets if registry else []
    secrets = {form.encode() for secret in known for form in (secret, quote(secret, safe=""))}
    if any(secret in value for secret in secrets for _, value in headers):
        raise _CredentialLeak
    await client.send(h11.Response(status_code=response.status_code, headers=headers))
    async for data in _scan_for_secrets(secrets, response.aiter_raw()):
        await client.send(h11.Data(data))
    await client.send(h11.EndOfMessage())


async def _scan_for_secrets(secrets: set[bytes], chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the chunks, but raise _CredentialLeak before any part of a secret.

    Some registries have a page that shows one's login. A secret may span two chunks, so the end of each is
    held back until the next arrives.
    """
    longest, held = max(map(len, secrets), default=0), b""
    async for chunk in chunks:
        held += chunk
        if any(secret in held for secret in secrets):
            raise _CredentialLeak
        safe_length = len(held) - longest
        if safe_length > 0:
            yield held[:safe_length]
            held = held[safe_length:]
    if held:
        yield held
