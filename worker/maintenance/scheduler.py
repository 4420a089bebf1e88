"""Runs each maintenance task at its interval, for as long as the worker lives."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import structlog

from pullwright.data_format import NewerFormat
from pullwright.sandbox.backends.bubblewrap import kill_orphaned_sandboxes
from pullwright.sandbox.folders import remove_abandoned
from pullwright.settings import Settings
from worker.base.errors import LeaseLost
from worker.github.auth import GitHubApp
from worker.leases import LEASE_TIMING
from worker.maintenance.disk import DiskCleaner
from worker.maintenance.redelivery import Redeliverer
from worker.maintenance.retention import expire_runs_if_due, process_removals
from worker.queue.producer import enqueue_due_reviews
from worker.redis import RedisError, connect
from worker.store.health import check_format

_Task = Callable[[], Awaitable[None]]

_REPACK_INTERVAL_SECONDS = 600
_ORPHAN_INTERVAL_SECONDS = 60  # it walks all processes
_TASK_TIMEOUT_SECONDS = 600
_FAILURE_BACKOFF_SECONDS = 60

logger = structlog.get_logger()


@asynccontextmanager
async def running_maintenance(settings: Settings, app: GitHubApp) -> AsyncIterator[None]:
    """Run the maintenance tasks in the background while the block runs."""
    assert settings.redis_url
    async with connect(settings.redis_url.get_secret_value()) as redis:

        async def if_format_known(task: _Task) -> None:
            await check_format(redis)
            await task()

        data_tasks = [
            partial(process_removals, redis, app),
            partial(enqueue_due_reviews, redis),
            partial(expire_runs_if_due, redis, settings.run_days),
        ]
        disk = DiskCleaner(settings, redis)
        loops = [
            *(_repeat(partial(if_format_known, task)) for task in data_tasks),
            _repeat(disk.sweep),
            _repeat(disk.repack, _REPACK_INTERVAL_SECONDS),
            _repeat(partial(asyncio.to_thread, remove_abandoned)),
            _repeat(partial(asyncio.to_thread, kill_orphaned_sandboxes), _ORPHAN_INTERVAL_SECONDS),
        ]
        if settings.redelivery_seconds:
            loops.append(_repeat(Redeliverer(redis, app, settings.redelivery_seconds).check_if_due))
        running = list(map(asyncio.create_task, loops))
        try:
            yield
        finally:
            for loop in running:
                loop.cancel()
            await asyncio.wait(running, timeout=1)


async def _repeat(task: _Task, interval_seconds: float | None = None) -> None:
    """Run the task for ever, whatever it raises. By default the interval follows from the lease time."""
    while True:
        try:
            async with asyncio.timeout(_TASK_TIMEOUT_SECONDS):
                await task()
        except (RedisError, LeaseLost, TimeoutError):
            pass  # the queues report an outage
        except NewerFormat as error:
            logger.error("housekeeping left for a later release", cause=str(error))
            await asyncio.sleep(_FAILURE_BACKOFF_SECONDS)
        except Exception:
            logger.exception("housekeeping failed")
            await asyncio.sleep(_FAILURE_BACKOFF_SECONDS)
        await asyncio.sleep(interval_seconds or LEASE_TIMING.sweep_interval)
