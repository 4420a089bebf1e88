"""A real Redis and a real receiver, shared by this folder's tests."""

from contextlib import contextmanager

import pytest

from app.serve.stack import running_stack
from pullwright.settings import Settings
from tests.support.redis import RedisServer
from tests.webhook.deliveries import SECRET, client


@pytest.fixture(scope="package")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="package")
def start_receiver(server, tmp_path_factory):
    """Return a context manager that starts a receiver process and yields an HTTP client for it."""

    @contextmanager
    def start(secret=SECRET):
        folder = tmp_path_factory.mktemp("receiver")
        settings = Settings(webhook_secret=secret, redis_url=server.url, data_dir=folder)
        path = folder / "log"
        with path.open("ab") as log, running_stack(settings, log=log) as stack, client(stack.url) as http:
            http.log = path
            yield http
        assert "Traceback" not in http.log.read_text()

    return start


@pytest.fixture(scope="package")
def receiver(start_receiver):
    with start_receiver() as http:
        yield http


@pytest.fixture
def redis(server):
    server.client.flushall()
    return server.client
