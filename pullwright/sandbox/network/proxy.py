"""An HTTP proxy that connects only to trusted hosts, and to allowed hosts at public addresses."""

import asyncio
import base64
import contextlib
import os
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from enum import Enum
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import psutil

from pullwright.errors import UsageError
from pullwright.network import create_tls_context, proxy_for
from pullwright.network.addresses import Endpoint, is_public, unmapped_address
from pullwright.sandbox.network.credentials import CredentialInjector
from pullwright.sandbox.network.mirror import MirrorRedirector

_CONNECT_TIMEOUT_SECONDS = 30
_MAX_CONNECTIONS = 128
_MAX_PROBLEMS = 20
_HOP_HEADERS = ("connection:", "keep-alive:", "proxy-")

_Connection = tuple[StreamReader, StreamWriter]


class RefusalReason(Enum):
    """Why the proxy refused a connection."""

    NOT_ALLOWED = "it is not an allowed host"
    NEW_IN_CHANGE = "a changed tree reaches only the hosts that the base's setup used"
    NOT_PUBLIC = "it is not at a public address"

    def explain(self, targets: Sequence[Endpoint]) -> str:
        """Name the refused hosts, and the line that would allow them."""
        names = dict.fromkeys(
            str(Endpoint(each.host, None) if each.port in (80, 443) else each) for each in targets
        )
        # agent.setup_hosts would not help a private host.
        if self is RefusalReason.NOT_PUBLIC or all(target.is_local for target in targets):
            remedy = f"The operator can allow it with PULLWRIGHT_SANDBOX_HOSTS={','.join(names)}"
        else:
            remedy = (
                "To allow it, add it to agent.setup_hosts in .github/pullwright.yml on the default branch "
                f"(setup_hosts: [{', '.join(names)}]), or to the operator's PULLWRIGHT_SANDBOX_HOSTS"
            )
        return f"refused {', '.join(map(str, targets))}: {self.value}. {remedy}"


class _Refused(Exception):
    def __init__(self, reason: RefusalReason) -> None:
        self.reason = reason


class FilteringProxy:
    """Relays setup's connections, and records which hosts it reached and which it was refused."""

    def __init__(
        self,
        is_trusted: Callable[[Endpoint], Awaitable[bool]],
        only: Sequence[Endpoint] | None = None,
        credentials: CredentialInjector | None = None,
        allowed: Sequence[Endpoint] | None = (),
        mirrors: MirrorRedirector | None = None,
    ) -> None:
        """A trusted host is reached at any address, and an `allowed` one only at a public address.

        If `allowed` is None, every public host is allowed. `only` narrows both kinds to the hosts in it.
        """
        self.reached: set[Endpoint] = set()
        self.refused: dict[Endpoint, RefusalReason] = {}
        self._allowed = allowed
        self._only = only
        self._credentials = credentials
        self._mirrors = mirrors
        self._is_trusted = is_trusted
        self._clients: dict[asyncio.Task[None], StreamWriter] = {}
        self.problems: dict[Endpoint, str] = {}

    @contextlib.asynccontextmanager
    async def listening(self, path: Path) -> AsyncIterator[None]:
        """Accept connections on a unix socket at `path` until the context ends."""
        # A socket's path holds about 100 bytes, so it is bound through its folder's descriptor.
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, folder)
            server = await asyncio.start_unix_server(self._accept, f"/proc/self/fd/{folder}/{path.name}")
            try:
                path.chmod(0o666)
                yield
            finally:
                server.close()
                for client in self._clients:
                    client.cancel()
                await asyncio.gather(*self._clients, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        if len(self._clients) >= _MAX_CONNECTIONS:
            writer.close()
            return
        client = asyncio.create_task(self._serve(reader, writer))
        self._clients[client] = writer
        client.add_done_callback(lambda done: self._clients.pop(done).close())

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            target, head = _parse_request(await reader.readuntil(b"\r\n\r\n"))
        except (ValueError, EOFError, OSError, asyncio.LimitOverrunError):
            writer.write(_error_response("400 Bad Request", "Expected CONNECT host:port, or an http:// URL."))
            return
        if self._credentials and self._credentials.covers(target, head):
            # This records an index as used, so that its download hosts are found.
            await self._is_trusted(target)
            self.reached.add(target)
            await self._credentials.serve(target, head, reader, writer)
            return
        mirror = await self._mirrors.mirror_for(target, self._is_trusted) if self._mirrors else None
        if self._mirrors and mirror and _is_among(mirror, self._only):
            self.reached.add(mirror)
            await self._mirrors.serve(target, head, reader, writer)
            return
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                remote_reader, remote_writer = await self._connect(target, "http" if head else "https")
        except _Refused as refusal:
            if len(self.refused) < _MAX_PROBLEMS:
                self.refused[target] = refusal.reason
            message = self._record_problem(target, f"{refusal.reason.explain([target])}.")
            writer.write(_error_response("403 Forbidden", message))
            return
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError, UsageError) as error:
            problem = f"could not reach {target}: {str(error) or 'no answer'}"
            writer.write(_error_response("502 Bad Gateway", self._record_problem(target, problem)))
            return
        self.reached.add(target)
        if head:
            remote_writer.write(head)
        else:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        upload = asyncio.create_task(_relay(reader, remote_writer))
        try:
            await _relay(remote_reader, writer)
        finally:
            upload.cancel()
            remote_writer.transport.abort()

    def _record_problem(self, target: Endpoint, problem: str) -> str:
        message = f"pullwright: the network filter {problem}"
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems[target] = message
        return message

    async def _connect(self, target: Endpoint, scheme: str) -> _Connection:
        # A host that is not allowed is refused without a DNS lookup, which can carry data out too.
        if not _is_among(target, self._only):
            raise _Refused(RefusalReason.NEW_IN_CHANGE)
        upstream, trusted = _upstream_proxy(target, scheme), await self._is_trusted(target)
        if not trusted and not _is_among(target, self._allowed):
            raise _Refused(RefusalReason.NOT_PUBLIC if target.is_local else RefusalReason.NOT_ALLOWED)
        # Connect to the very address that was checked, since a second lookup could answer differently.
        hosts, failure = [target.host], OSError()
        if not trusted:
            try:
                hosts = await _public_addresses(target)
            except socket.gaierror as error:
                hosts, failure = [], error
        for host in hosts:
            try:
                if upstream:
                    return await _open_tunnel(upstream, Endpoint(host, target.port))
                return await asyncio.open_connection(host, target.port)
            except OSError as error:
                failure = error
        if upstream and not trusted:
            raise OSError(f"{failure}. Your proxy is asked by name only for PULLWRIGHT_SANDBOX_HOSTS.")
        raise failure


def _is_among(target: Endpoint, hosts: Sequence[Endpoint] | None) -> bool:
    return hosts is None or any(host.covers(target) for host in hosts)


def _parse_request(data: bytes) -> tuple[Endpoint, bytes | None]:
    """Return a request's target, and for plain HTTP the head to send there. Raises ValueError."""
    line, *headers = data.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    method, address, version = line.split(" ")
    target = Endpoint.parse(address)
    if not target.port:
        raise ValueError(address)
    if method == "CONNECT":
        return target, None
    url = urlsplit(address)
    if url.scheme != "http":
        raise ValueError(address)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
    # One request a connection, because the next one may be for another host.
    lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
    return target, "\r\n".join(lines).encode("latin-1")


async def _public_addresses(target: Endpoint) -> list[str]:
    """Resolve a host to those of its addresses that are public, and are not this machine's own."""
    found = await asyncio.get_running_loop().getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    own = {each.address for interface in psutil.net_if_addrs().values() for each in interface}
    addresses = [str(entry[4][0]) for entry in found]
    public = [
        address for address in addresses if is_public(address) and str(unmapped_address(address)) not in own
    ]
    if not public:
        raise _Refused(RefusalReason.NOT_PUBLIC)
    return public


def _upstream_proxy(target: Endpoint, scheme: str) -> SplitResult | None:
    """Return the proxy through which the host itself would reach this target, if any."""
    url = proxy_for(f"{scheme}://{target}")
    return urlsplit(url) if url else None


async def _open_tunnel(proxy: SplitResult, target: Endpoint) -> _Connection:
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    tls = await asyncio.to_thread(create_tls_context) if proxy.scheme == "https" else None
    reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port, ssl=tls)
    try:
        writer.write("\r\n".join([*lines, "", ""]).encode())
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode("latin-1")
        if status != "200":
            raise OSError(f"the host's proxy answered {status}")
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def _relay(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()


def _error_response(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
