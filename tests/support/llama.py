"""Runs llama.cpp's real server on loopback, behind a relay that records requests and replies."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass(frozen=True)
class Exchange:
    request: dict
    status: int
    reply: dict


class Relay(ThreadingHTTPServer):
    """Forwards each POST, with the extra fields in `added` and with `opening` as the start of the answer.

    It keeps the traffic in `exchanges`, and writes it as JSON lines to the file `record`.
    """

    def __init__(self, upstream, record):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.record = upstream, record
        self.added, self.opening, self.exchanges = {}, None, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = request | self.server.added
        if self.server.opening:
            sent["messages"] = [*request["messages"], {"role": "assistant", "content": self.server.opening}]
        reply = self.server.upstream.post(self.path, json=sent)
        exchange = Exchange(request, reply.status_code, reply.json())
        self.server.exchanges.append(exchange)
        with self.server.record.open("a") as record:
            record.write(json.dumps(vars(exchange)) + "\n")
        self.send_response(reply.status_code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(reply.content))
        self.end_headers()
        self.wfile.write(reply.content)

    def log_message(self, *_):
        pass


@contextmanager
def llama_server(program, model, folder, *options):
    """Start the server and yield its relay. The log and the recorded traffic are left in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--model", model, "--jinja", "--host", "127.0.0.1", "--port", port, *options]
    log = folder / "llama-server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as upstream,
        Relay(upstream, folder / "exchanges.jsonl") as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            while not _is_ready(upstream):
                assert process.poll() is None, log.read_text(errors="replace")[-2000:]
                time.sleep(0.2)
            yield relay
            assert process.poll() is None, f"The server died: see {log}"
        finally:
            process.kill()
            relay.shutdown()


def _is_ready(upstream):
    with suppress(httpx.TransportError):
        return upstream.get("/health").is_success
    return False
