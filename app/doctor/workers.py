"""Whether each queue has a live worker."""

import asyncio
from collections.abc import AsyncIterator
from typing import get_args

from app.doctor.checks import Check, failed, ok, skipped
from app.doctor.redis import url_of
from app.web.setup.progress import is_open
from pullwright.settings import Settings
from pullwright.text import count
from worker.outages import ANSWER_SECONDS, OUTAGES
from worker.queue.connection import connect
from worker.queue.messages import Queue
from worker.runs import fleet


async def examine(settings: Settings) -> AsyncIterator[Check]:
    unknown = skipped("Workers", "They are known through Redis, which does not answer.")
    if not (url := url_of(settings)):
        yield unknown
        return
    try:
        async with asyncio.timeout(ANSWER_SECONDS), connect(url) as redis:
            workers, depths = await fleet.workers(redis), await fleet.depths(redis)
    except OUTAGES:
        yield unknown
        return
    for queue in get_args(Queue):
        name, depth = f"{queue.title()} workers", depths[queue]
        jobs = f"{count(depth.waiting, 'job')} waiting, {depth.running} running."
        if alive := [worker for worker in workers if queue in worker.lanes]:
            yield ok(name, f"{len(alive)} alive; {jobs}")
        elif is_open(settings):
            yield failed(
                name, f"None is alive; {jobs}", "Finish the set-up page. Workers start when it closes."
            )
        else:
            remedy = f"Start `pullwright worker --queue {queue}`, or `serve` without --no-worker."
            yield failed(name, f"None is alive; {jobs}", remedy)
