"""The filter on its own, against servers on loopback."""

import asyncio
import base64
import contextlib
import json
import socket

import pytest

from pullwright.network.addresses import Endpoint
from pullwright.sandbox.network.gateway import PackageIndexes, TrustedHosts
from pullwright.sandbox.network.proxy import FilteringProxy
from pullwright.sandbox.settings import parse_listed_host


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Sends bytes to a proxy that lists these hosts; returns all that comes back."""
    folder = tmp_path / ("longer-than-a-socket-path-" * 5)
    folder.mkdir()
    monkeypatch.chdir(folder)

    async def send(request, *hosts):
        proxy = FilteringProxy(
            TrustedHosts([*map(parse_listed_host, hosts)], PackageIndexes([], [], {}, "")).covers
        )
        async with proxy.listening(folder / "socket"):
            reader, writer = await asyncio.open_unix_connection("socket")
            with contextlib.closing(writer):
                writer.write(request.encode())
                reply = await reader.read()
        (folder / "socket").unlink(missing_ok=True)
        return reply.decode()

    return send


def get(url):
    return f"GET {url} HTTP/1.1\r\nProxy-Connection: keep-alive\r\nAccept: */*\r\n\r\n"


def tunnel(address):
    return f"CONNECT {address} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"


async def test_a_listed_host_is_reached(send, serve):
    server = serve({"/": b"hello", "/a?b=c": b"query"})
    assert (await send(get(f"{server.url}/a?b=c"), server.address)).endswith("query")
    assert server.requests == [("/a?b=c", {"Accept": "*/*", "Connection": "close"})]
    assert (await send(tunnel(server.address), "127.0.0.1")).endswith("hello")
    post = f"POST {server.url} HTTP/1.1\r\nContent-Length: 300000\r\n\r\n{'x' * 300000}"
    assert (await send(post, server.address)).endswith("x" * 300000)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_however_it_is_spelled(send, serve, host):
    server, other = serve({"/": b"hello"}), serve({})
    address = f"{host}:{server.server_port}"
    for request in (get(f"http://{address}/"), tunnel(address)):
        reply = await send(request, other.address)
        assert reply.startswith("HTTP/1.1 403")
        assert f"refused {address}" in reply
    assert server.requests == []


@pytest.mark.parametrize(
    "line",
    [
        "",
        "GET / HTTP/1.1",
        "CONNECT localhost HTTP/1.1",
        "CONNECT localhost:99999 HTTP/1.1",
        "GET ftp://localhost:1/ HTTP/1.1",
    ],
)
async def test_a_malformed_request_gets_a_400(send, line):
    assert (await send(f"{line}\r\n\r\n")).startswith("HTTP/1.1 400")


async def test_an_unreachable_listed_host_gets_a_502(send, no_host_proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        reply = await send(tunnel(address), address)
    assert reply.startswith("HTTP/1.1 502")
    assert f"could not reach {address}" in reply


async def test_the_hosts_proxy_is_used_and_does_not_open_the_filter(send, serve, monkeypatch):
    server, heads = serve({"/": b"direct"}), []

    async def upstream(reader, writer):
        with contextlib.closing(writer):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"proxied")

    async with await asyncio.start_server(upstream, "127.0.0.1", 0) as proxy:
        login = ":".join(["user", "word"])
        monkeypatch.setenv("HTTPS_PROXY", f"http://{login}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        assert (await send(tunnel(server.address))).startswith("HTTP/1.1 403")
        assert (await send(tunnel(server.address), server.address)).endswith("proxied")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await send(tunnel(server.address), server.address)).endswith("direct")
    [head] = heads
    assert head.startswith(f"CONNECT {server.address} ")
    assert base64.b64encode(login.encode()).decode() in head


async def test_a_registrys_download_hosts_are_trusted_once_it_is_used(serve):
    store, other = serve({"/blob": b""}), serve({})
    front = serve({"/ms.tgz": f"{store.url}/blob"})
    page = {"homepage": other.url, "versions": {"1.0.0": {"dist": {"tarball": f"{front.url}/ms.tgz"}}}}
    registry = serve({"/ms": json.dumps(page).encode()})
    trusted = TrustedHosts([], PackageIndexes([], [], {"registry": f"{registry.url}/"}, ""))
    assert not await trusted.covers(Endpoint.parse(front.url))
    assert registry.requests == []
    covered = [await trusted.covers(Endpoint.parse(each.url)) for each in (registry, front, store, other)]
    assert covered == [True, True, True, False]
    assert len(registry.requests) == 1
