"""Takes jobs from the queues until it is told to stop."""

import asyncio
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog
from arq import ArqRedis

from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker import metrics
from worker.limits.slots import Turn
from worker.notify.sending import Notifier
from worker.outages import ANSWER_SECONDS, OUTAGES, describe_outage
from worker.queue.arq_worker import QueueWorker
from worker.queue.connection import connect, try_write
from worker.queue.last_word import Explain
from worker.queue.messages import Lane, Queue
from worker.queue.runner import Handle, Runner
from worker.runs.store import RunStore

SLOTS: dict[Lane, int] = {"review": 4, "agent": 2, "command": 16}  # jobs at a time, in one process
_MARGIN_SECONDS = 1800  # for fetching, set-up and publishing, so that a run meets its own limit first
_RECONNECT_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

logger = structlog.get_logger()


async def consume(
    settings: Settings, queues: Sequence[Queue], handle: Handle, explain: Explain | None = None
) -> None:
    """Run jobs until SIGINT, SIGTERM or cancellation. Those still running then go back on their queue."""
    if not settings.redis_url:
        raise UsageError("PULLWRIGHT_REDIS_URL is not set.")
    lanes: list[Lane] = [*queues, "command"] if "review" in queues else [*queues]
    with _stop_signal() as stop:
        async with (
            connect(settings.redis_url.get_secret_value()) as redis,
            metrics.flushing(redis),
            asyncio.TaskGroup() as group,
        ):
            seconds = max(settings.agent_max_seconds, settings.review_max_seconds) + _MARGIN_SECONDS
            notifier = Notifier(redis, settings)
            runner = Runner(
                RunStore(redis),
                handle,
                lambda job: Turn(redis, settings, job).wait_in_line(),
                seconds,
                notifier.tell,
                explain,
            )
            tasks = [group.create_task(_work(redis, queue, runner)) for queue in dict.fromkeys(lanes)]
            tasks.append(group.create_task(notifier.send_for_ever()))
            await stop.wait()
            for task in tasks:
                task.cancel()


async def _work(redis: ArqRedis, queue: Lane, runner: Runner) -> None:
    while True:
        logger.info("taking jobs", queue=queue)
        try:
            await QueueWorker(redis, queue, SLOTS[queue], runner.attempt).work()
        except OUTAGES as error:
            logger.warning("waiting for Redis", queue=queue, cause=describe_outage(error))
            await _until_writable(redis)


async def _until_writable(redis: ArqRedis) -> None:
    while True:
        await asyncio.sleep(_RECONNECT_SECONDS)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await try_write(redis)
        except OUTAGES:
            continue


@contextmanager
def _stop_signal() -> Iterator[asyncio.Event]:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop.set)
    try:
        yield stop
    finally:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
