"""Runs the housekeeping beside a worker's jobs."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import structlog
from redis.asyncio import Redis
from redis.exceptions import RedisError

from pullwright.data_format import NewerFormat
from pullwright.sandbox.backends.bubblewrap import kill_orphaned_sandboxes
from pullwright.sandbox.scratch import remove_abandoned
from pullwright.settings import Settings
from worker.formats import check_format
from worker.github.auth import GitHubApp
from worker.housekeeping.deliveries import Redelivery
from worker.housekeeping.disk import Disk
from worker.housekeeping.removal import carry_out, due_removals
from worker.housekeeping.runs import expire_runs
from worker.queue.connection import connect
from worker.queue.later import enqueue_due
from worker.runs.lease import LeaseLost
from worker.runs.store import RunLog

_SECONDS = 5
_EXPIRY_SECONDS = 600  # it walks all keys, so it is rare
_REPACK_SECONDS = 600
_STRANDED_SECONDS = 60  # it walks all processes
_LONGEST_CHORE = 600

logger = structlog.get_logger()


@asynccontextmanager
async def housekeeping(settings: Settings, app: GitHubApp) -> AsyncIterator[None]:
    assert settings.redis_url
    async with connect(settings.redis_url.get_secret_value()) as redis:
        disk = Disk(settings, redis)
        chores = [
            _repeat(partial(_if_readable, redis, partial(_remove, redis, app))),
            _repeat(partial(_if_readable, redis, partial(enqueue_due, redis))),
            _repeat(partial(_if_readable, redis, partial(_expire, redis, settings.run_days))),
            _repeat(disk.sweep),
            _repeat(disk.repack, _REPACK_SECONDS),
            _repeat(partial(asyncio.to_thread, remove_abandoned)),
            _repeat(partial(asyncio.to_thread, kill_orphaned_sandboxes), _STRANDED_SECONDS),
        ]
        if settings.redelivery_seconds:
            chores.append(_repeat(Redelivery(redis, app, settings.redelivery_seconds).look_if_due))
        tasks = list(map(asyncio.create_task, chores))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float = _SECONDS) -> None:
    while True:
        try:
            async with asyncio.timeout(_LONGEST_CHORE):
                await chore()
        except (RedisError, LeaseLost, TimeoutError):
            pass  # the queues report an outage
        except NewerFormat as error:
            logger.error("housekeeping left for a later release", cause=str(error))
            await asyncio.sleep(60)
        except Exception:
            logger.exception("housekeeping failed")
            await asyncio.sleep(60)
        await asyncio.sleep(seconds)


async def _if_readable(redis: Redis, chore: Callable[[], Awaitable[None]]) -> None:
    await check_format(redis)
    await chore()


async def _remove(redis: Redis, app: GitHubApp) -> None:
    if await due_removals(redis):
        async with RunLog(redis, uuid.uuid4().hex).exclusive("removals") as held:
            for removal in await due_removals(redis) if held else []:
                await carry_out(redis, app, removal)


async def _expire(redis: Redis, days: float) -> None:
    pause = max(1, int(min(_EXPIRY_SECONDS, days * 86400)))
    if await redis.set("pullwright:expiry", 1, nx=True, ex=pause) and (
        gone := await expire_runs(redis, days)
    ):
        logger.info("runs expired", runs=gone)
