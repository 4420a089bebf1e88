"""Thins the history of a pull request that was closed long ago. Its findings and dismissals stay."""

import uuid

from redis.asyncio import Redis

from worker.pulls.record import PullStore, ShadowStore, pull_lease
from worker.runs.record import Run
from worker.runs.store import RunLog, RunStore


async def thin_history(redis: Redis, closing: Run) -> None:
    """`closing` is the run that its closing led to. One that has been reviewed since is left alone."""
    place = redis, closing.repo_id, closing.number
    name = pull_lease(closing.repo_id, closing.number)
    async with RunLog(redis, uuid.uuid4().hex).exclusive(name) as held:
        if not held:
            return
        record = await PullStore(*place).load()
        review = await RunStore(redis).get(record.run) if record.run else None
        if review and review.created_at > closing.created_at:
            return
        if record.history.drop_fingerprints():
            await PullStore(*place).save(record)
        if (shadow := await ShadowStore(*place).load()).drop_fingerprints():
            await ShadowStore(*place).save(shadow)
