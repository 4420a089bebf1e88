"""What a run has to show besides its steps, in named parts of plain JSON: its title, plan, diff and so on."""

import asyncio
import json
from typing import Any

from pydantic import BaseModel
from redis.asyncio import Redis

from pullwright.masking.secrets import mask
from pullwright.text import clip, encodable
from worker.runs.record import Spend
from worker.runs.store import RunLog, run_key, usage_key

_MOST_CHARACTERS = 200_000  # of one text
_REVISION = "revision"


async def show(run: RunLog, **parts: object) -> None:
    """Replaces those parts. None takes one away."""
    masked = await asyncio.to_thread(lambda: {name: json.dumps(_masked(parts[name])) for name in parts})
    async with run.redis.pipeline() as steps:
        steps.hset(_key(run.id), mapping=masked)
        steps.hincrby(_key(run.id), _REVISION)
        await steps.execute()


async def details(redis: Redis, run_id: str) -> dict[str, Any]:
    stored = await redis.execute_command("HGETALL", _key(run_id))
    parts = {name.decode(): json.loads(value) for name, value in stored.items()}
    return {name: part for name, part in parts.items() if part is not None and name != _REVISION}


async def has_part(redis: Redis, run_id: str, name: str) -> bool:
    return bool(await redis.execute_command("HEXISTS", _key(run_id), name))


async def revision(redis: Redis, run_id: str) -> int:
    return int(await redis.execute_command("HGET", _key(run_id), _REVISION) or 0)


async def headings(redis: Redis, run_ids: list[str]) -> list[tuple[str | None, Spend]]:
    """Each run's title, and what it has spent."""
    async with redis.pipeline(transaction=False) as steps:
        for run_id in run_ids:
            steps.hget(_key(run_id), "title")
            steps.hgetall(usage_key(run_id))
        found = await steps.execute()
    return [
        (json.loads(title or "null"), Spend.model_validate({name.decode(): usage[name] for name in usage}))
        for title, usage in zip(found[::2], found[1::2], strict=True)
    ]


def _key(run_id: str) -> str:
    return f"{run_key(run_id)}:shown"


def _masked(value: object) -> object:
    match value:
        case BaseModel():
            return _masked(value.model_dump())
        case str():
            return clip(mask(encodable(value)), _MOST_CHARACTERS)
        case dict():
            return {_masked(key): _masked(item) for key, item in value.items()}
        case list() | tuple():
            return [_masked(item) for item in value]
    return value
