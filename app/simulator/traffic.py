"""The traffic between the App and the simulator: recorded requests, injected faults and sent webhooks."""

import hmac
import json
import re
import secrets
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import httpx

from app.simulator.auth import Clock, Grants
from app.simulator.errors import SimulatorError

_WEBHOOK_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ApiRequest:
    method: str
    path: str  # as in GitHub's documentation: without /api/v3 and the query
    query: dict[str, str]
    status: int
    request: Any = field(repr=False)
    response: Any = field(repr=False)
    grants: Grants | None  # None unless a valid installation token came with it
    injected: bool  # whether the response was an injected fault


@dataclass(frozen=True)
class GitRequest:
    method: str
    path: str
    service: str  # git-upload-pack for a fetch, git-receive-pack for a push
    status: int
    grants: Grants | None


@dataclass(frozen=True)
class Fault:
    """An error response that replaces the true one."""

    status: int
    after_effect: bool = False  # whether the request is carried out all the same
    body: Any = field(default_factory=lambda: {"message": "Injected fault"})
    headers: dict[str, str] = field(default_factory=dict)
    stall: float = 0  # how many seconds to wait before responding


@dataclass
class PlannedFault:
    """A fault for the next `times` requests that match."""

    method: str
    path: re.Pattern[str]
    times: int
    fault: Fault


Interceptor = Callable[[str, str], Fault | None]  # is given a request's method and path


class Traffic:
    """Records the App's requests, and holds the faults that a test has planned for them."""

    def __init__(self) -> None:
        self.api: list[ApiRequest] = []
        self.git: list[GitRequest] = []
        self.faults: list[PlannedFault] = []
        self.interceptors: dict[int, Interceptor] = {}  # by installation
        self.latency = 0.0
        self._lock = threading.Lock()

    def take_fault(self, method: str, path: str, grants: Grants | None) -> Fault | None:
        """Return the fault to inject into this request, if any, and count it as used."""
        named = re.match(r"/app/installations/(\d+)/", path)
        of_token = grants.installation_id if grants else 0
        intercept = self.interceptors.get(int(named[1]) if named else of_token)
        if intercept and (fault := intercept(method, path)):
            return fault
        with self._lock:
            for planned in self.faults:
                if planned.times > 0 and planned.method == method and planned.path.search(path):
                    planned.times -= 1
                    return planned.fault
        return None


@dataclass
class Delivery:
    """One attempt to deliver a webhook. As on GitHub, a failed one is retried only on request."""

    guid: str
    event: str
    action: str
    payload: dict[str, Any] = field(repr=False)
    redelivery: bool = False
    status_code: int | None = None  # None if the receiver could not be reached, or did not answer in time
    id: int = 0
    at: str = ""


class Webhooks:
    """Signs webhooks, and delivers them in order on one background thread."""

    def __init__(self, app_id: int, clock: Clock) -> None:
        self.url: str | None = None
        self.secret = secrets.token_hex(20)
        self.deliveries: list[Delivery] = []
        self._app_id = app_id
        self._clock = clock
        self._closed = False
        self._client = httpx.Client(timeout=_WEBHOOK_TIMEOUT_SECONDS, trust_env=False)
        self._sender = ThreadPoolExecutor(max_workers=1, thread_name_prefix="simulator-webhooks")

    def send(self, event: str, payload: dict[str, Any]) -> None:
        if self.url:
            delivery = Delivery(str(uuid.uuid4()), event, payload.get("action", ""), payload)
            self._sender.submit(self._deliver, delivery, self.url)

    def redeliver(self, delivery: Delivery) -> Future[Delivery]:
        """Queue another attempt, without waiting for it."""
        if not self.url:
            raise SimulatorError("There is no webhook_url to redeliver to")
        attempt = replace(delivery, redelivery=True, status_code=None)
        return self._sender.submit(self._deliver, attempt, self.url)

    def wait(self) -> None:
        """Return once every delivery queued so far has been attempted."""
        if not self._closed:
            self._sender.submit(lambda: None).result()

    def close(self) -> None:
        self._closed = True
        self._sender.shutdown(cancel_futures=True)
        self._client.close()

    def _deliver(self, delivery: Delivery, url: str) -> Delivery:
        body = json.dumps(delivery.payload, ensure_ascii=False).encode(errors="replace")
        try:
            answer = self._client.post(url, content=body, headers=self._headers(delivery, body))
            delivery.status_code = answer.status_code
        except (httpx.HTTPError, httpx.InvalidURL):
            delivery.status_code = None
        delivery.id, delivery.at = 2**33 + len(self.deliveries), self._clock.now()
        self.deliveries.append(delivery)
        return delivery

    def _headers(self, delivery: Delivery, body: bytes) -> dict[str, str]:
        key = self.secret.encode()
        return {
            "Connection": "close",
            "Content-Type": "application/json",
            "User-Agent": "GitHub-Hookshot/simulator",
            "X-GitHub-Delivery": delivery.guid,
            "X-GitHub-Event": delivery.event,
            "X-GitHub-Hook-ID": "1",
            "X-GitHub-Hook-Installation-Target-ID": str(self._app_id),
            "X-GitHub-Hook-Installation-Target-Type": "integration",
            "X-Hub-Signature": "sha1=" + hmac.digest(key, body, "sha1").hex(),
            "X-Hub-Signature-256": "sha256=" + hmac.digest(key, body, "sha256").hex(),
        }
