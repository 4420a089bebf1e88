"""Failed webhooks are redelivered. tests/scenarios/test_worker_crashes.py covers the whole App."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from redis.exceptions import RedisError

from app.simulator.github import Simulator
from tests.support.repos import make_repo
from worker import maintenance
from worker.github.app_client import GitHubApp, open_transport
from worker.maintenance import MAX_REDELIVERIES, Redeliverer

PERIOD = 300


class Deliveries:
    """A simulated GitHub, and a receiver that refuses the webhooks of chosen issues."""

    def __init__(self, github, repo, queue, app):
        self.github, self.repo, self.queue, self.app = github, repo, queue, app
        self.refused = set()  # the titles of the issues whose webhooks get a 503
        self.offset = 0

    async def receive(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        status = 503 if any(title.encode() in body for title in self.refused) else 202
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
        writer.close()

    def worker(self):
        return Redeliverer(self.queue.redis, self.app, PERIOD)

    async def attempts(self):
        """Count how often each issue's webhook was sent."""
        sent = await asyncio.to_thread(lambda: self.github.deliveries)
        return Counter(each.payload["issue"]["title"] for each in sent)

    async def open(self, *titles):
        for title in titles:
            await asyncio.to_thread(self.repo.open_issue, title)
        await self.attempts()

    async def check_later(self, worker, seconds=PERIOD + 1):
        """Advance the clocks, have the worker check, and return the attempts."""
        self.offset += seconds
        self.github.advance_clock(seconds)
        await self.queue.redis.delete("pullwright:redelivery:pause")
        await worker.check_if_due()
        return await self.attempts()

    def listings(self):
        return sum(sent.path == "/app/hook/deliveries" for sent in self.github.requests)


@pytest.fixture
async def deliveries(queue, tmp_path, monkeypatch):
    with Simulator(tmp_path / "github", {"issues": "write"}, ["issues"]) as github:
        repo = github.create_repo("acme/shop", make_repo(tmp_path / "clone", {"a": "a"}))
        async with open_transport(github.api_url) as transport:
            deliveries = Deliveries(
                github, repo, queue, GitHubApp(transport, github.app_id, github.private_key)
            )
            monkeypatch.setattr(
                maintenance, "time", SimpleNamespace(time=lambda: time.time() + deliveries.offset)
            )
            async with await asyncio.start_server(deliveries.receive, "127.0.0.1", 0) as server:
                github.webhook_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
                yield deliveries


async def test_failed_deliveries_on_any_page_are_redelivered_once_by_all_workers_together(deliveries):
    deliveries.refused = {"Refused", "By hand"}
    await deliveries.open("Refused", "By hand")
    deliveries.refused = set()
    await asyncio.to_thread(lambda: deliveries.github.redeliver(deliveries.github.deliveries[-1]))
    await deliveries.open(*["Fine"] * 100)

    workers = [deliveries.worker() for _ in range(3)]
    await asyncio.gather(*(worker.check_if_due() for worker in workers))
    expected = {"Refused": 2, "By hand": 2, "Fine": 100}
    assert (await deliveries.attempts(), deliveries.listings()) == (expected, 2)
    for worker in workers:
        await worker.check_if_due()
    assert deliveries.listings() == 2

    deliveries.github.advance_clock(1000)
    await deliveries.open("Newer")
    await deliveries.check_later(workers[1])
    before = deliveries.listings()
    assert await deliveries.check_later(workers[2]) == expected | {"Newer": 1}
    assert deliveries.listings() == before + 1  # it stops where the last check began


async def test_redelivery_backs_off_and_then_gives_up(deliveries):
    deliveries.refused, worker = {"Doomed"}, deliveries.worker()
    await deliveries.open("Doomed")
    assert [(await deliveries.check_later(worker))["Doomed"] for _ in range(5)] == [2, 3, 3, 3, 4]
    await deliveries.worker().check_if_due()  # a restart does not use up its tries
    assert (await deliveries.attempts())["Doomed"] == 4
    for _ in range(MAX_REDELIVERIES + 2):
        deliveries.github.advance_clock(2)
        await deliveries.open("Fine")
        attempts = await deliveries.check_later(worker)
    assert attempts["Doomed"] == 1 + MAX_REDELIVERIES


async def test_deliveries_are_checked_after_a_redis_outage_but_not_during_a_rate_limit(deliveries):
    worker = deliveries.worker()
    await worker.check_if_due()
    deliveries.queue.server.kill()
    deliveries.refused = {"Lost"}
    await deliveries.open("Lost")
    with pytest.raises(RedisError):
        await worker.check_if_due()
    deliveries.queue.server.start()
    deliveries.refused = set()
    deliveries.github.fail("POST", "/attempts", 429)
    await worker.check_if_due()
    assert (await deliveries.attempts(), deliveries.listings()) == ({"Lost": 1}, 2)
    await deliveries.worker().check_if_due()
    assert deliveries.listings() == 2
    assert await deliveries.check_later(worker) == {"Lost": 2}
