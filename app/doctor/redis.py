"""Whether Redis stores a job, and keeps it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, OutOfMemoryError, ReadOnlyError, ResponseError

from app.doctor.checks import Check, failed, ok, warning
from app.serve.own_redis import OwnRedis
from pullwright.data_format import NewerFormat, require_known_format
from pullwright.settings import Settings
from worker.formats import FORMAT_KEY
from worker.outages import ANSWER_SECONDS, OUTAGES, describe_outage
from worker.queue.connection import connect, try_write

_NEARLY_FULL = 0.9
_REMEDIES = {
    AuthenticationError: "Correct the user and password in PULLWRIGHT_REDIS_URL.",
    OutOfMemoryError: "Raise Redis's maxmemory, or keep runs for less long.",
    ReadOnlyError: "PULLWRIGHT_REDIS_URL names a replica. Name the primary.",
    ResponseError: "Let its user write and run scripts, and check that its disk has room.",
}


def url_of(settings: Settings) -> str | None:
    """None if there is no URL, and `serve` is not running a Redis of its own."""
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    own = OwnRedis(settings.data_dir)
    return own.url if own.is_running() else None


async def examine(settings: Settings) -> AsyncIterator[Check]:
    if not (url := url_of(settings)):
        detail = f"No `pullwright serve` is running on {settings.data_dir}."
        yield failed("Redis", detail, "Start it, or give doctor the same settings as the App.")
        return
    try:
        async with asyncio.timeout(ANSWER_SECONDS), connect(url) as redis:
            if version := await redis.get(FORMAT_KEY):
                require_known_format(version.decode(errors="replace"), "Its data")
            await try_write(redis)
            await redis.register_script("return 1")()
            facts = await _facts(redis)
    except NewerFormat as error:
        yield failed("Redis", str(error), "See docs/upgrading.md.")
        return
    except OUTAGES as error:
        remedies = (remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind))
        remedy = next(remedies, "Check that it is running, and PULLWRIGHT_REDIS_URL.")
        yield failed("Redis", f"It cannot store a job: {describe_outage(error)}.", remedy)
        return
    if facts.get("cluster_enabled"):
        yield failed(
            "Redis", "It is a cluster, which cannot store a job in one step.", "Use a single primary."
        )
    else:
        yield ok("Redis", f"{'It' if settings.redis_url else 'The built-in one'} takes writes and scripts.")
    yield _persistence(facts)
    yield _memory(facts)


async def _facts(redis: Redis) -> dict[str, Any]:
    """A hosted Redis often denies CONFIG, and sometimes INFO."""
    facts: dict[str, Any] = {}
    try:
        facts |= await redis.info()
        facts |= await redis.config_get("appendfsync")
    except ResponseError:
        pass
    return facts


def _persistence(facts: dict[str, Any]) -> Check:
    name = "Redis persistence"
    if "aof_enabled" not in facts:
        return warning(name, "Redis does not say.", "Make sure that it has `appendonly yes`.")
    if not facts["aof_enabled"]:
        return failed(name, "A restart of Redis would lose accepted jobs.", "Set `appendonly yes`.")
    if facts.get("appendfsync", "always") != "always":
        detail = f"With `appendfsync {facts['appendfsync']}`, a power cut can lose the newest jobs."
        return warning(name, detail, "Set `appendfsync always`.")
    synced = ", and on the disk before each answer" * ("appendfsync" in facts)
    return ok(name, f"The append-only file is on{synced}.")


def _memory(facts: dict[str, Any]) -> Check:
    name, remedy = "Redis memory", "Set `maxmemory-policy noeviction`."
    if not (policy := facts.get("maxmemory_policy")):
        return warning(name, "Redis does not say whether it evicts keys.", remedy)
    if policy != "noeviction":
        return failed(name, f"With `{policy}`, a full Redis drops jobs or the record of deliveries.", remedy)
    used, most = facts["used_memory"], facts["maxmemory"]
    amount = f"{used / 2**20:.0f} MB used" + (f" of {most / 2**20:.0f}" if most else "")
    if most and used > _NEARLY_FULL * most:
        return warning(name, f"{amount}. Once it is full, webhooks are refused.", _REMEDIES[OutOfMemoryError])
    return ok(name, f"{amount}; nothing is evicted.")
