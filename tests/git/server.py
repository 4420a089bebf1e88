"""A git smart HTTP server on loopback that requires a token."""

import base64
import os
import secrets
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.repos import GIT_ENV


@contextmanager
def serve(root, tls=None):
    """Serve the repositories in `root`. `server.intercept(handler)` may answer a request, and return True."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.root, server.token, server.requests = root, secrets.token_hex(), []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        login = base64.b64encode(f"x-access-token:{server.token}".encode()).decode()
        server.authorization = f"Basic {login}"
        server.intercept = lambda handler: False
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        login = base64.b64encode(f"x-access-token:{self.server.token}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            self.answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        elif not self.server.intercept(self):
            self.answer(*self.backend())

    do_POST = do_GET

    def backend(self):
        url = urlsplit(self.path)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REMOTE_USER": "app",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], env=env | GIT_ENV, input=self.body, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def log_message(self, *arguments):
        pass
