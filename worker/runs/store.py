"""Runs, their steps and their saved state, in Redis."""

import asyncio
from contextlib import AbstractAsyncContextManager

import structlog
from pydantic import BaseModel
from redis.asyncio import Redis

from pullwright.masking.secrets import mask
from pullwright.text import clip, encodable
from worker.runs.encoding import T, decode, encode
from worker.runs.lease import confirm_leases, lease
from worker.runs.record import Run, Step
from worker.runs.stopping import Stopped, watching

RUNS_KEY = "pullwright:runs"
_STOP_SECONDS = 8 * 86400
_STORED_CHARACTERS = 20_000
_LOGGED_CHARACTERS = 200

logger = structlog.get_logger()


def run_key(run_id: str) -> str:
    return f"pullwright:run:{run_id}"


def usage_key(run_id: str) -> str:
    return f"{run_key(run_id)}:usage"


def _lease_key(name: str) -> str:
    return f"pullwright:lease:{name}"


def storable(text: str) -> str:
    """Masked, then cut: a secret that was cut in two would no longer be found."""
    return clip(mask(encodable(text)), _STORED_CHARACTERS)


class RunStore:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis

    async def get(self, run_id: str) -> Run | None:
        stored = await self.redis.get(run_key(run_id))
        return Run.model_validate_json(stored) if stored else None

    async def put(self, run: Run) -> None:
        await self.redis.set(run_key(run.id), run.model_dump_json())

    async def recent(self, limit: int) -> list[Run]:
        """Newest first."""
        ids = await self.redis.zrevrangebyscore(RUNS_KEY, "+inf", "-inf", start=0, num=limit)
        records = await self.redis.mget([run_key(run_id.decode()) for run_id in ids]) if ids else []
        return [Run.model_validate_json(stored) for stored in records if stored]

    async def steps(self, run_id: str) -> list[Step]:
        return list((await self.steps_after(run_id)).values())

    async def steps_after(
        self, run_id: str, after: str = "0-0", wait_ms: int | None = None
    ) -> dict[str, Step]:
        """By their ids, which is what `after` takes. If there is none yet, waits so long for one."""
        streams = await self.redis.xread({f"{run_key(run_id)}:steps": after}, block=wait_ms)
        entries = streams[0][1] if streams else []
        return {place.decode(): Step.model_validate_json(fields[b"step"]) for place, fields in entries}

    def log(self, run_id: str) -> "RunLog":
        return RunLog(self.redis, run_id)


class RunLog:
    """What a job's handler may do with its own run."""

    def __init__(self, redis: Redis, run_id: str) -> None:
        self.redis = redis
        self.id = run_id
        self.answers_key = f"{run_key(run_id)}:answers"
        self._stop_key = f"{run_key(run_id)}:stop"

    async def step(self, name: str, detail: str = "") -> None:
        step = Step(name=storable(name), detail=await asyncio.to_thread(storable, detail))
        await self.redis.xadd(f"{run_key(self.id)}:steps", {"step": step.model_dump_json()})
        logger.info(
            step.name, run=self.id, detail=step.detail.partition("\n")[0][:_LOGGED_CHARACTERS] or None
        )

    async def save(self, key: str, value: BaseModel) -> None:
        """Stored as it is: masking is the caller's job. Raises LeaseLost if the job has gone to another."""
        encoded = await asyncio.to_thread(encode, value)
        await confirm_leases()
        await self.redis.set(self._saved_key(key), encoded)

    async def load(self, key: str, shape: type[T]) -> T | None:
        stored = await self.redis.get(self._saved_key(key))
        return await asyncio.to_thread(decode, stored, shape) if stored else None

    def exclusive(self, name: str) -> AbstractAsyncContextManager[bool]:
        """Hold `name` for the length of the block. Gives False if another live run has it."""
        return lease(self.redis, _lease_key(name), self.id)

    async def holder(self, name: str) -> "RunLog | None":
        """The run that holds `name` now."""
        run_id = await self.redis.get(_lease_key(name))
        return RunLog(self.redis, run_id.decode()) if run_id else None

    async def stop(self, reason: str) -> None:
        """Stop this run from any other: within a second if it is in `stoppable`, else when it gets there."""
        await self.redis.set(self._stop_key, storable(reason) or "Stopped.", ex=_STOP_SECONDS)

    async def stop_reason(self) -> str | None:
        reason = await self.redis.get(self._stop_key)
        return reason.decode() if reason else None

    async def heed_stop(self) -> None:
        """Raises Stopped if the run has been told to stop."""
        if reason := await self.stop_reason():
            raise Stopped(reason)

    async def forget_stop(self) -> None:
        """For a run that has left behind the work that it was told to stop."""
        await self.redis.delete(self._stop_key)

    def stoppable(self) -> AbstractAsyncContextManager[None]:
        """On `stop`, cancels the block and raises Stopped. Use it inside `exclusive`, which then lets go."""
        return watching(self.redis, self._stop_key)

    def _saved_key(self, key: str) -> str:
        return f"{run_key(self.id)}:saved:{key}"
