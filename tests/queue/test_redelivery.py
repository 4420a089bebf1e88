"""Webhooks that failed are asked for again. tests/scenarios/test_faults.py has the whole App do it."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from redis.exceptions import RedisError

from app.simulator.github import Simulator
from tests.support.repos import make_repo
from worker.github.auth import GitHubApp
from worker.github.transport import open_transport
from worker.maintenance import redelivery
from worker.maintenance.redelivery import MAX_REDELIVERIES, Redeliverer

PERIOD = 300


class Scene:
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
        """How often each issue's webhook was sent."""
        sent = await asyncio.to_thread(lambda: self.github.deliveries)
        return Counter(each.payload["issue"]["title"] for each in sent)

    async def open(self, *titles):
        for title in titles:
            await asyncio.to_thread(self.repo.open_issue, title)
        await self.attempts()

    async def later(self, worker, seconds=PERIOD + 1):
        self.offset += seconds
        self.github.advance_clock(seconds)
        await self.queue.redis.delete("pullwright:redelivery:pause")
        await worker.look_if_due()
        return await self.attempts()

    def listings(self):
        return sum(sent.path == "/app/hook/deliveries" for sent in self.github.requests)


@pytest.fixture
async def scene(queue, tmp_path, monkeypatch):
    with Simulator(tmp_path / "github", {"issues": "write"}, ["issues"]) as github:
        repo = github.create_repo("acme/shop", make_repo(tmp_path / "clone", {"a": "a"}))
        async with open_transport(github.api_url) as transport:
            scene = Scene(github, repo, queue, GitHubApp(transport, github.app_id, github.private_key))
            monkeypatch.setattr(redelivery, "time", SimpleNamespace(time=lambda: time.time() + scene.offset))
            async with await asyncio.start_server(scene.receive, "127.0.0.1", 0) as server:
                github.webhook_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
                yield scene


async def test_failures_on_any_page_are_asked_for_once_by_all_workers_together(scene):
    scene.refused = {"Refused", "By hand"}
    await scene.open("Refused", "By hand")
    scene.refused = set()
    await asyncio.to_thread(lambda: scene.github.redeliver(scene.github.deliveries[-1]))
    await scene.open(*["Fine"] * 100)

    workers = [scene.worker() for _ in range(3)]
    await asyncio.gather(*(worker.look_if_due() for worker in workers))
    expected = {"Refused": 2, "By hand": 2, "Fine": 100}
    assert (await scene.attempts(), scene.listings()) == (expected, 2)
    for worker in workers:
        await worker.look_if_due()
    assert scene.listings() == 2

    scene.github.advance_clock(1000)
    await scene.open("Newer")
    await scene.later(workers[1])
    before = scene.listings()
    assert await scene.later(workers[2]) == expected | {"Newer": 1}
    assert scene.listings() == before + 1  # it stops where the last look began


async def test_one_that_keeps_failing_is_asked_for_ever_more_rarely_and_then_no_more(scene):
    scene.refused, worker = {"Doomed"}, scene.worker()
    await scene.open("Doomed")
    assert [(await scene.later(worker))["Doomed"] for _ in range(5)] == [2, 3, 3, 3, 4]
    await scene.worker().look_if_due()  # a restart does not use up its tries
    assert (await scene.attempts())["Doomed"] == 4
    for _ in range(MAX_REDELIVERIES + 2):
        scene.github.advance_clock(2)
        await scene.open("Fine")
        attempts = await scene.later(worker)
    assert attempts["Doomed"] == 1 + MAX_REDELIVERIES


async def test_it_looks_when_redis_is_back_and_waits_out_a_rate_limit(scene):
    worker = scene.worker()
    await worker.look_if_due()
    scene.queue.server.kill()
    scene.refused = {"Lost"}
    await scene.open("Lost")
    with pytest.raises(RedisError):
        await worker.look_if_due()
    scene.queue.server.start()
    scene.refused = set()
    scene.github.fail("POST", "/attempts", 429)
    await worker.look_if_due()
    assert (await scene.attempts(), scene.listings()) == ({"Lost": 1}, 2)
    await scene.worker().look_if_due()
    assert scene.listings() == 2
    assert await scene.later(worker) == {"Lost": 2}
