"""A real receiver with no worker, so that runs stay as a test has stored them."""

import asyncio
import secrets
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.serve.stack import running_stack
from pullwright.settings import Settings
from tests.support.redis import RedisServer
from tests.webhook.deliveries import SECRET, client
from worker.messages import ReviewJob
from worker.queue.producer import enqueue
from worker.redis import connect
from worker.store.runs import RunStore


class Site:
    """A running receiver, with helpers that store runs in its Redis."""

    def __init__(self, server, url, token):
        self.server, self.url, self.token = server, url, token

    def do(self, act):
        """Call `act` with a Redis connection. Use a thread, since a browser may hold this event loop."""

        async def go():
            async with connect(self.server.url) as redis:
                return await act(redis)

        with ThreadPoolExecutor() as thread:
            return thread.submit(asyncio.run, go()).result()

    def add_run(self, repo="acme/shop", number=1, repo_id=1, **changes):
        job = ReviewJob(run_id=uuid.uuid4().hex, installation_id=1, repo_id=repo_id, repo=repo, number=number)
        self.do(lambda redis: enqueue(redis, job, job.run_id))
        self.change(job.run_id, **changes)
        return job.run_id

    def change(self, run_id, **changes):
        run = self.do(lambda redis: RunStore(redis).get(run_id)).model_copy(update=changes)
        self.do(lambda redis: RunStore(redis).put(run))
        return run

    def step(self, run_id, name, detail=""):
        self.do(lambda redis: RunStore(redis).context(run_id).add_step(name, detail))


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("web"), secrets.token_hex()
    with RedisServer() as server, (folder / "log").open("ab") as log:
        settings = Settings(admin_token=token, webhook_secret=SECRET, redis_url=server.url, data_dir=folder)
        with running_stack(settings, log=log) as stack:
            yield Site(server, stack.url, token)
    assert "Traceback" not in (folder / "log").read_text()


@pytest.fixture
def site(running):
    running.server.client.flushall()
    return running


@pytest.fixture
def anonymous(site):
    with client(site.url) as http:
        yield http


@pytest.fixture
def api(site):
    with client(site.url) as http:
        http.headers["Authorization"] = f"Bearer {site.token}"
        yield http


@pytest.fixture
def operator(site):
    with client(site.url) as http:
        assert http.post("/login", data={"token": site.token}).status_code == 303
        yield http
