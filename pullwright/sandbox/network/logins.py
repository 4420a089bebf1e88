"""Makes set-up's requests to a private registry's host on its behalf, and logs in for those that only read.

Set-up uses the registry's real address, so that is what a lock file gets.
"""

import contextlib
import ssl
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import h11
import httpx

from pullwright.errors import UsageError
from pullwright.masking.secrets import mask
from pullwright.network.outbound import create_tls_context
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.base import MB
from pullwright.sandbox.network.addresses import Endpoint
from pullwright.sandbox.network.authority import issue
from pullwright.sandbox.network.registries import Registry

_SETTING = "PULLWRIGHT_REGISTRY_CREDENTIALS"
_READS = (b"GET", b"HEAD")
_MOST_UPLOAD = MB
_TIMEOUT = {"connect": 30}  # the command's own limit holds for the rest
_PER_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade"),
    *(b"transfer-encoding", b"te", b"expect", b"host"),
}
# With a login, only these pass. Another header could turn a read into a write, or bring back a session.
_ASKED = {b"accept", b"user-agent"}
_ANSWERED = {
    *(b"content-type", b"content-length", b"content-encoding", b"content-disposition"),
    *(b"location", b"last-modified", b"retry-after"),
}

Headers = list[tuple[bytes, bytes]]


class _Withheld(Exception):
    def __str__(self) -> str:
        return "its answer holds the credential"


@dataclass(frozen=True)
class _Client:
    http: h11.Connection
    reader: StreamReader
    writer: StreamWriter

    async def next_request(self) -> tuple[h11.Request, bytes]:
        """Raises EOFError when there is none."""
        request, body = None, bytearray()
        while True:
            match event := self.http.next_event():
                case h11.Request():
                    request = event
                case h11.Data() if len(body) + len(event.data) <= _MOST_UPLOAD:
                    body += event.data
                case h11.EndOfMessage() if request:
                    return request, bytes(body)
                case h11.NEED_DATA:
                    self.http.receive_data(await self.reader.read(65536))
                case _:
                    raise EOFError

    async def send(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))
        await self.writer.drain()


class Logins:
    def __init__(self, registries: Sequence[Registry], certificates: str) -> None:
        """Blocks. `certificates` are those that the worker's own package managers believe."""
        self.problems: dict[tuple[Endpoint, str], str] = {}  # the first of each kind
        self._registries = sorted(registries, key=lambda registry: -len(registry.path))
        self._schemes = {registry.endpoint: registry.scheme for registry in registries}
        self._authority = issue({registry.endpoint.host for registry in registries})
        believed = create_tls_context()
        if certificates:
            believed.load_verify_locations(cadata=certificates)
        self._transport = OutboundTransport(believed)
        public = certificates or "".join(map(ssl.DER_cert_to_PEM_cert, believed.get_ca_certs(True)))
        self.certificates = public + self._authority.certificate  # for the sandbox to believe

    async def aclose(self) -> None:
        await self._transport.aclose()

    def covers(self, target: Endpoint, head: bytes | None) -> bool:
        return target in self._schemes and (head is None or self._schemes[target] == "http")

    async def serve(
        self, target: Endpoint, head: bytes | None, reader: StreamReader, writer: StreamWriter
    ) -> None:
        """`head` starts a plain request. Without one, the client has asked for a tunnel."""
        client = _Client(h11.Connection(h11.SERVER), reader, writer)
        with contextlib.suppress(OSError, EOFError, h11.ProtocolError):
            if head:
                client.http.receive_data(head)
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                if self._schemes[target] == "https":
                    await writer.start_tls(self._authority.server)
            while True:
                await self._answer(client, target, *await client.next_request())
                client.http.start_next_cycle()  # raises unless the connection can be used again

    async def _answer(self, client: _Client, target: Endpoint, asked: h11.Request, body: bytes) -> None:
        try:
            request, registry = self._request(target, asked, body)
            # A bare transport follows no redirect and keeps no cookie.
            async with contextlib.aclosing(await self._transport.handle_async_request(request)) as response:
                self._explain_refusal(target, request, response.status_code, registry)
                await _pass_on(response, client, registry)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, UsageError, _Withheld) as error:
            problem = self._note(target, "failure", f"could not be read: {str(error) or 'no answer'}")
            if client.http.our_state is h11.SEND_RESPONSE:
                failure = h11.Response(status_code=502, headers=[(b"connection", b"close")])
                await client.send(failure, h11.Data(problem.encode()), h11.EndOfMessage())

    def _request(
        self, target: Endpoint, asked: h11.Request, body: bytes
    ) -> tuple[httpx.Request, Registry | None]:
        """With the registry whose credential it carries. The client has no say in the host."""
        if not asked.target.startswith(b"/"):
            raise ValueError("a request named no path")
        url = httpx.URL(f"{self._schemes[target]}://{target}{asked.target.decode('ascii')}")
        own = (each for each in self._registries if each.endpoint == target and asked.method in _READS)
        registry = next((each for each in own if each.holds(url.raw_path.decode())), None)
        headers = [(name, value) for name, value in asked.headers if name not in _PER_HOP]
        if registry:
            headers, body = [(name, value) for name, value in headers if name in _ASKED], b""
            # Whole and not compressed, or the answer could not be searched for the credential.
            headers += [
                (b"authorization", registry.authorization.encode()),
                (b"accept-encoding", b"identity"),
            ]
        request = httpx.Request(
            asked.method.decode(), url, headers=headers, content=body, extensions={"timeout": _TIMEOUT}
        )
        return request, registry

    def _explain_refusal(
        self, target: Endpoint, request: httpx.Request, status: int, registry: Registry | None
    ) -> None:
        if status not in (401, 403):
            return
        answered = (
            f"answered {status} to {request.method} {request.url.raw_path.decode().partition('?')[0][:200]}"
        )
        if registry:
            self._note(target, "refused", f"{answered}, which had the credential from {_SETTING}.")
        else:
            self._note(
                target, "anonymous", f"{answered}. Only reads under a URL in {_SETTING} are logged in."
            )

    def _note(self, target: Endpoint, kind: str, problem: str) -> str:
        secrets = [secret for registry in self._registries for secret in registry.secrets]
        message = mask(f"pullwright: the registry at {target} {problem}", secrets)
        self.problems.setdefault((target, kind), message)
        return message


async def _pass_on(response: httpx.Response, client: _Client, registry: Registry | None) -> None:
    headers: Headers = [(name.lower(), value) for name, value in response.headers.raw]
    headers = [(n, v) for n, v in headers if (n in _ANSWERED if registry else n not in _PER_HOP)]
    known = registry.secrets if registry else []
    secrets = {form.encode() for secret in known for form in (secret, quote(secret, safe=""))}
    if any(secret in value for secret in secrets for _, value in headers):
        raise _Withheld
    await client.send(h11.Response(status_code=response.status_code, headers=headers))
    async for data in _without(secrets, response.aiter_raw()):
        await client.send(h11.Data(data))
    await client.send(h11.EndOfMessage())


async def _without(secrets: set[bytes], chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Some registries have a page that shows one's login. The end of a chunk waits for the next."""
    longest, held = max(map(len, secrets), default=0), b""
    async for chunk in chunks:
        held += chunk
        if any(secret in held for secret in secrets):
            raise _Withheld
        if (clear := len(held) - longest) > 0:
            yield held[:clear]
            held = held[clear:]
    if held:
        yield held
