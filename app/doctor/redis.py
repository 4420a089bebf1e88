"""Checks that Redis stores a job and keeps it, and that each queue has a live worker."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, get_args

from redis.exceptions import AuthenticationError, OutOfMemoryError, ReadOnlyError, ResponseError

from app.diagnostics import Diagnostic, failed, ok, skipped, warning
from app.serve.builtin_redis import BuiltinRedis
from app.serve.setup_state import is_setup_open
from pullwright.data_format import NewerFormat, require_known_format
from pullwright.settings import Queue, Settings
from pullwright.text import count
from worker.queue import health
from worker.queue.health import probe_write
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis, connect, describe_outage
from worker.store.keys import FORMAT_KEY

_NEARLY_FULL = 0.9
_REMEDIES = {
    AuthenticationError: "Correct the user and password in PULLWRIGHT_REDIS_URL.",
    OutOfMemoryError: "Raise Redis's maxmemory, or keep runs for fewer days.",
    ReadOnlyError: "PULLWRIGHT_REDIS_URL names a replica. Name the primary.",
    ResponseError: "Let its user write and run scripts, and check that its disk has room.",
}


async def check_redis_server(settings: Settings) -> AsyncIterator[Diagnostic]:
    """Check that Redis accepts writes and scripts, persists them and evicts nothing."""
    if not (url := _redis_url(settings)):
        detail = f"No `pullwright serve` is running on {settings.data_dir}."
        yield failed("Redis", detail, "Start it, or give doctor the same settings as the App.")
        return
    try:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS), connect(url) as redis:
            if version := await redis.get(FORMAT_KEY):
                require_known_format(version.decode(errors="replace"), "Its data")
            await probe_write(redis)
            await redis.register_script("return 1")()
            info = await _server_info(redis)
    except NewerFormat as error:
        yield failed("Redis", str(error), "See docs/upgrading.md.")
        return
    except REDIS_OUTAGE_ERRORS as error:
        remedies = (remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind))
        remedy = next(remedies, "Check that it is running, and PULLWRIGHT_REDIS_URL.")
        yield failed("Redis", f"It cannot store a job: {describe_outage(error)}.", remedy)
        return
    if info.get("cluster_enabled"):
        yield failed(
            "Redis", "It is a cluster, which cannot store a job in one step.", "Use a single primary."
        )
    else:
        yield ok("Redis", f"{'It' if settings.redis_url else 'The built-in one'} takes writes and scripts.")
    yield _check_persistence(info)
    yield _check_memory(info)


async def _server_info(redis: Redis) -> dict[str, Any]:
    """Return as much of INFO and CONFIG as is allowed. A hosted Redis often denies CONFIG, or both."""
    info: dict[str, Any] = {}
    try:
        info |= await redis.info()
        info |= await redis.config_get("appendfsync")
    except ResponseError:
        pass
    return info


def _check_persistence(info: dict[str, Any]) -> Diagnostic:
    name = "Redis persistence"
    if "aof_enabled" not in info:
        return warning(name, "Redis does not say.", "Make sure that it has `appendonly yes`.")
    if not info["aof_enabled"]:
        return failed(name, "A restart of Redis would lose accepted jobs.", "Set `appendonly yes`.")
    if info.get("appendfsync", "always") != "always":
        detail = f"With `appendfsync {info['appendfsync']}`, a power cut can lose the newest jobs."
        return warning(name, detail, "Set `appendfsync always`.")
    synced = ", and on the disk before each answer" if "appendfsync" in info else ""
    return ok(name, f"The append-only file is on{synced}.")


def _check_memory(info: dict[str, Any]) -> Diagnostic:
    name, remedy = "Redis memory", "Set `maxmemory-policy noeviction`."
    if not (policy := info.get("maxmemory_policy")):
        return warning(name, "Redis does not say whether it evicts keys.", remedy)
    if policy != "noeviction":
        return failed(name, f"With `{policy}`, a full Redis drops jobs or the record of deliveries.", remedy)
    used, limit = info["used_memory"], info["maxmemory"]
    amount = f"{used / 2**20:.0f} MB used" + (f" of {limit / 2**20:.0f}" if limit else "")
    if limit and used > _NEARLY_FULL * limit:
        return warning(name, f"{amount}. Once it is full, webhooks are refused.", _REMEDIES[OutOfMemoryError])
    return ok(name, f"{amount}; nothing is evicted.")


async def check_workers(settings: Settings) -> AsyncIterator[Diagnostic]:
    """Check that each queue has a worker with a recent heartbeat."""
    unknown = skipped("Workers", "They cannot be listed, since Redis does not answer.")
    if not (url := _redis_url(settings)):
        yield unknown
        return
    try:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS), connect(url) as redis:
            workers, depths = await health.live_workers(redis), await health.queue_depths(redis)
    except REDIS_OUTAGE_ERRORS:
        yield unknown
        return
    for queue in get_args(Queue):
        name, depth = f"{queue.title()} workers", depths[queue]
        jobs = f"{count(depth.waiting, 'job')} waiting, {depth.running} running."
        if alive := [worker for worker in workers if queue in worker.lanes]:
            yield ok(name, f"{len(alive)} alive; {jobs}")
        elif is_setup_open(settings):
            yield failed(
                name, f"None is alive; {jobs}", "Finish the setup page. Workers start when it closes."
            )
        else:
            remedy = f"Start `pullwright worker --queue {queue}`, or `serve` without --no-worker."
            yield failed(name, f"None is alive; {jobs}", remedy)


def _redis_url(settings: Settings) -> str | None:
    """Return the configured URL, or that of a running built-in Redis, or None."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    builtin = BuiltinRedis(settings.data_dir)
    return builtin.url if builtin.is_running() else None
