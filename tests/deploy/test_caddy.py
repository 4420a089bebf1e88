"""The Caddyfile's routing, in a real Caddy."""

import json
import socket
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.serve.conftest import serve, start  # noqa: F401
from tests.support.needs import ROOT, need_program
from tests.support.polling import until
from tests.webhook.deliveries import client, deliver, pull_request

pytestmark = pytest.mark.heavy
PRIVATE = ["/", "/setup", "/login", "/api/runs", "/metrics", "/webhook/../api/runs", "/healthz/%2e%2e/login"]


@contextmanager
def caddy(folder, receiver, expose):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "{}:{}".format(*free.getsockname())
    env = {"HOME": str(folder), "DOMAIN": f"http://{address}", "RECEIVER": receiver, "EXPOSE": expose}
    program = need_program("caddy")
    adapt = [program, "adapt", "--validate", "--config", ROOT / "deploy/compose/Caddyfile"]
    config = json.loads(subprocess.check_output(adapt, env=env))
    config["apps"]["http"]["servers"]["srv0"]["listen"] = [address]  # not on every interface
    (folder / "caddy.json").write_text(json.dumps(config))
    log = folder / "log"
    with (
        log.open("wb") as file,
        subprocess.Popen(
            [program, "run", "--config", folder / "caddy.json"], env=env, stderr=file
        ) as process,
    ):
        try:
            until(lambda: "serving initial configuration" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield address
        finally:
            process.kill()


def reaches_receiver(address, path):
    """Not through httpx, which tidies the path. Caddy's own 404 is empty, and the receiver's is a page."""
    connection = HTTPConnection(address, timeout=60)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return (answer.status, answer.read()) != (404, b"")
    finally:
        connection.close()


def test_only_the_webhook_and_health_are_public_unless_told_otherwise(serve, tmp_path):  # noqa: F811
    receiver = urlsplit(serve("--no-worker").wait_for(r"listening on (\S+)")[1]).netloc
    for expose, public in ("", []), ("/api/* /metrics", PRIVATE[3:6]), ("/*", PRIVATE):
        with caddy(tmp_path, receiver, expose) as address, client(f"http://{address}") as http:
            assert deliver(http, pull_request(padding="x" * 2_000_000)).status_code == 202
            assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
            assert [path for path in PRIVATE if reaches_receiver(address, path)] == public
