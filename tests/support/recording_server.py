"""An HTTP server that records each POST that it gets."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Post:
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def embeddings(post):
    """Answer as an embeddings endpoint does."""
    rows = [{"index": index, "embedding": [1, len(text)]} for index, text in enumerate(post.json["input"])]
    return 200, {"data": rows}


class RecordingServer:
    """Records requests in `posts`. `answer` maps a `Post` to a status, a JSON value and optional headers."""

    def __init__(self, answer=lambda _: (200, "ok"), tls=None):
        self.answer, self.posts, self._tls = answer, [], tls

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.receiver = self
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        self.port = self._http.server_port
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = Post(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        self.server.receiver.posts.append(post)
        status, value, *headers = self.server.receiver.answer(post)
        body = json.dumps(value).encode()
        try:
            self.send_response(status)
            for name, text in {"Content-Length": len(body), **dict(*headers)}.items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(body)
        except OSError:
            pass  # the sender gave up

    def log_message(self, *_):
        pass
