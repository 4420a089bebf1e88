"""Concurrency limits, over several real consumers."""

import asyncio
import uuid
from collections import Counter
from contextlib import asynccontextmanager

from pullwright.settings import Settings
from tests.queue.harness import eventually
from worker.jobs.runner import consume
from worker.limits import ConcurrencySlot
from worker.messages import ReviewJob
from worker.queue.producer import enqueue
from worker.store.limits import count_waiting_for_slot
from worker.store.run_context import RunContext
from worker.store.runs import Outcome


class Fleet:
    """Workers whose jobs each hold a slot until the test releases them."""

    def __init__(self, server, redis, **limits):
        self.server, self.redis, self.settings = server, redis, Settings(redis_url=server.url, **limits)
        self.working, self.started, self.told_to_wait, self.peak = {}, [], [], Counter()
        self.hold = True

    async def add(self, installation):
        place = {"installation_id": installation, "repo_id": installation, "repo": "o/r", "number": 1}
        return await enqueue(self.redis, ReviewJob(run_id=uuid.uuid4().hex, **place), uuid.uuid4().hex)

    async def add_in_order(self, *installations):
        ids = []
        for installation in installations:
            ids.append(await self.add(installation))
            await eventually(lambda: ids[-1] in self.started + self.told_to_wait)
        return ids

    async def handle(self, job, context):
        async def on_wait(_):
            self.told_to_wait.append(context.id)

        slot = ConcurrencySlot(self.redis, self.settings, job)
        async with slot.scope(), context.stoppable():
            await slot.acquire(on_wait)
            self.started.append(context.id)
            self.working[context.id] = job.installation_id
            self.peak |= Counter(self.working.values()) + Counter(all=len(self.working))
            await asyncio.sleep(0.05)
            await eventually(lambda: not (self.hold and context.id in self.working))
            self.working.pop(context.id, None)
        return Outcome("succeeded")

    async def release(self, run_id):
        """Let a run finish, and return the id of the run that starts next."""
        before = len(self.started)
        del self.working[run_id]
        await eventually(lambda: len(self.started) > before)
        return self.started[-1]

    @asynccontextmanager
    async def running(self, workers):
        tasks = [asyncio.create_task(consume(self.settings, ["review"], self.handle)) for _ in range(workers)]
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def test_both_limits_hold_over_three_workers_and_every_run_gets_its_turn(server, redis):
    fleet = Fleet(server, redis, review_concurrency=3, review_concurrency_per_installation=2)
    async with fleet.running(3):
        ids = [await fleet.add(installation) for installation in [1] * 10 + [2, 3] * 5]
        await eventually(lambda: len(fleet.told_to_wait) == 17)
        fleet.hold = False
        await eventually(lambda: not server.client.zcard("pullwright:queue:review"))
    assert sorted(fleet.started) == sorted(ids)
    assert (fleet.peak.pop("all"), max(fleet.peak.values())) == (3, 2)
    assert len(fleet.told_to_wait) == len(set(fleet.told_to_wait))
    assert not server.client.keys("pullwright:slots:*") + server.client.keys("pullwright:lines:*")


async def test_waiting_runs_hold_no_worker_and_a_free_slot_goes_to_the_installation_with_fewest(
    server, redis
):
    async with Fleet(server, redis, review_concurrency=2).running(1) as fleet:
        *flood, latecomer = await fleet.add_in_order(*[1] * 8, 2)  # more than the worker can run at once
        assert await count_waiting_for_slot(redis, "review") == 7
        await eventually(lambda: not server.client.exists(f"arq:in-progress:{flood[-1]}"))
        first, last = server.client.zmscore("pullwright:queue:review", [flood[2], flood[-1]])
        assert last - first >= 5000  # the further back, the later it checks for itself
        assert await fleet.release(flood[0]) == latecomer
        assert await fleet.release(latecomer) == flood[2]

        await RunContext(redis, flood[3]).stop("Not wanted.")
        server.client.zadd("pullwright:queue:review", {flood[3]: 1})
        await eventually(lambda: not server.client.exists(f"arq:job:{flood[3]}"))
        server.client.zrem("pullwright:queue:review", flood[4])  # its job has gone
        assert await fleet.release(flood[1]) == flood[5]


async def test_the_slot_of_a_dead_holder_expires(server, redis):
    fleet = Fleet(server, redis, review_concurrency=1)
    dead = ReviewJob(run_id="dead", installation_id=1, repo_id=1, repo="o/r", number=1)
    server.client.zadd("pullwright:queue:review", {"dead": 2e15})
    await ConcurrencySlot(redis, fleet.settings, dead).acquire()
    async with fleet.running(1):
        (waiting,) = await fleet.add_in_order(1)
        assert fleet.told_to_wait == [waiting]
        server.client.zincrby("pullwright:slots:review", -21, "1:dead")
        await eventually(lambda: server.client.zadd("pullwright:queue:review", {waiting: 1}) or fleet.started)
    assert fleet.started == [waiting]
