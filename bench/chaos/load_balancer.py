"""A load balancer between GitHub and the receivers that loses, delays and repeats deliveries."""

import random
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer

from bench.chaos.fleet import Receiver

_TREATMENTS = {"plain": 65, "twice at once": 10, "again later": 5, "again under a new id": 5}
_TREATMENTS |= {"late": 10, "dropped": 5}
_GUID = "X-GitHub-Delivery"
_DEADLINE = 8  # within GitHub's


class LoadBalancer(HTTPServer):
    def __init__(self, receivers: list[Receiver], seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/webhook"
        self.treatments: Counter[str] = Counter()
        self.kills = self.kills_that_hit = 0
        self._kills_wanted = 0
        self._receivers, self._rng = receivers, random.Random(seed)
        self._copies, self._pending = ThreadPoolExecutor(32), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()
        self._copies.shutdown(cancel_futures=True)

    def kill_a_receiver(self) -> None:
        """Kill a receiver while it handles the next delivery."""
        self._kills_wanted += 1

    def is_idle(self) -> bool:
        return all(copy.done() for copy in self._pending)

    def take(self, headers: dict[str, str], body: bytes) -> int:
        """Forward a delivery, and return the status for GitHub. It is a success only if a receiver's was."""
        rng = self._rng
        one, other = rng.sample(self._receivers, 2)
        if self.kills < self._kills_wanted:
            self.kills += 1
            status = _forward(one, headers, body, kill_after=rng.uniform(0, 0.002))
            self.kills_that_hit += status == 502
            return status
        treatment, pause = rng.choices(list(_TREATMENTS), list(_TREATMENTS.values()))[0], rng.uniform(0.5, 4)
        self.treatments[treatment] += 1
        if treatment not in ("plain", "dropped"):
            copy = headers | {_GUID: str(uuid.uuid4())} if treatment == "again under a new id" else headers
            pause = 0 if treatment == "twice at once" else pause
            self._pending.append(self._copies.submit(_forward, other, copy, body, pause))
        return {"late": 504, "dropped": 502}.get(treatment) or _forward(one, headers, body)


def _forward(receiver: Receiver, headers, body: bytes, pause: float = 0, kill_after: float | None = None):
    time.sleep(pause)
    try:
        with closing(HTTPConnection("127.0.0.1", receiver.port, timeout=_DEADLINE)) as connection:
            try:
                connection.request("POST", "/webhook", body, headers)
            finally:
                if kill_after is not None:
                    time.sleep(kill_after)
                    receiver.kill()
            return connection.getresponse().status
    except (OSError, HTTPException):
        return 502


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.take(dict(self.headers), body)
        try:
            self.send_response(status)
            self.end_headers()
        except ConnectionError:
            pass  # GitHub has stopped waiting

    def log_message(self, *_) -> None:
        pass
