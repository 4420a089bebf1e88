"""Fixtures for all tests of the sandbox: a real bubblewrap sandbox, a tree, and web servers on loopback."""

import asyncio
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.base import CommandRequest, ResourceLimits
from pullwright.sandbox.folders import scratch_folder
from tests.sandbox.support import prepare_environment
from tests.support.repos import write
from tests.support.sandbox import default_sandbox


@pytest.fixture(scope="session")
def sandbox():
    return asyncio.run(default_sandbox())


@pytest.fixture
def scratch(tmp_path):
    with scratch_folder(tmp_path) as folder:
        yield folder


@pytest.fixture
def tree(scratch):
    (scratch / "tree").mkdir()
    return scratch / "tree"


@pytest.fixture
def run(sandbox, tree):
    return lambda command, **limits: sandbox.run(CommandRequest(tree, command, ResourceLimits(**limits)))


@pytest.fixture
def prepare(sandbox, tree, scratch):
    """Writes files into the tree and runs setup there. Keywords are settings under `agent`."""

    def prepare(files, sandbox=sandbox, **config):
        write(tree, files)
        return prepare_environment(sandbox, tree, scratch / "setup", AgentConfig(**config))

    return prepare


@pytest.fixture
def no_host_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class Pages(BaseHTTPRequestHandler):
    """Serves `server.pages`: bytes, or a URL to redirect to. Echoes a POST."""

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        page = self.server.pages.get(self.path)
        if isinstance(page, str):
            self.reply(302, b"", Location=page)
        else:
            self.reply(404 if page is None else 200, page or b"")

    def do_POST(self):
        self.reply(200, self.rfile.read(int(self.headers["Content-Length"])))

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(no_host_proxy):
    """Starts web servers of our own on loopback."""
    servers = []

    def serve(pages, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Pages)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.requests = pages, []
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if tls else 'http'}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
