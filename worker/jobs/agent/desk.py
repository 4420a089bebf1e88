"""The agent's runs on one issue or pull request: whose turn it is, and which orders have been seen."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel
from redis.asyncio import Redis

from pullwright.agent.state import AgentTask
from worker.queue.postponing import Postpone
from worker.queue.reviving import revive
from worker.runs.encoding import decode, encode
from worker.runs.store import RunLog, RunStore
from worker.store.agent_record import AgentRecord

# When an order was given, by GitHub's clock, and when it arrived. GitHub's times are whole seconds.
Stamp = tuple[datetime, datetime]

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 20


class Entry(BaseModel):
    run_id: str
    stamp: Stamp
    label: str | None = None  # that keeps it going


class _Halt(BaseModel):
    stamp: Stamp
    reason: str


@dataclass(frozen=True)
class Desk:
    redis: Redis
    repo_id: int
    number: int

    @property
    def name(self) -> str:
        return f"agent:{self.repo_id}:{self.number}"

    async def stamp(self, run: RunLog, ordered_at: datetime) -> Stamp:
        found = await RunStore(self.redis).get(run.id)
        assert found
        return ordered_at, found.created_at

    async def claim(self, order: str, run: RunLog) -> bool:
        """False if the same order came before, under another delivery's id."""
        async with self.redis.pipeline() as steps:
            steps.hsetnx(self._key("orders"), order, run.id)
            steps.hget(self._key("orders"), order)
            _, first = await steps.execute()
        return bool(first == run.id.encode())

    async def enter(self, entry: Entry) -> None:
        """Both this and `halt` write before they read, so one of the two always sees the other."""
        await self.redis.zadd(self._key("runs"), {entry.model_dump_json(): time.time()}, nx=True)
        for stored in await self.redis.zrange(self._key("halts"), -5, -1):
            if entry.stamp < (halt := _Halt.model_validate_json(stored)).stamp:
                await RunLog(self.redis, entry.run_id).stop(halt.reason)

    async def halt(self, stamp: Stamp, reason: str) -> list[Entry]:
        """Stops all that was ordered before, also if it is still queued. Gives those that had started."""
        halt = _Halt(stamp=stamp, reason=reason)
        await self.redis.zadd(self._key("halts"), {halt.model_dump_json(): stamp[0].timestamp()})
        earlier = [entry for entry in await self.unfinished() if entry.stamp < stamp]
        await self.stop(earlier, reason)
        return earlier

    async def stop(self, entries: list[Entry], reason: str) -> None:
        for entry in entries:
            await RunLog(self.redis, entry.run_id).stop(reason)
        for entry in entries:
            await self.rouse(entry.run_id)

    async def unfinished(self) -> list[Entry]:
        entries = map(Entry.model_validate_json, await self.redis.zrange(self._key("runs"), 0, -1))
        runs = [(entry, await RunStore(self.redis).get(entry.run_id)) for entry in entries]
        return [entry for entry, run in runs if run and not run.ended]

    async def live(self) -> list[Entry]:
        """In their turn. A run that was told to stop has none."""
        entries = await self.unfinished()
        return [entry for entry in entries if not await RunLog(self.redis, entry.run_id).stop_reason()]

    async def leave(self, run: RunLog) -> None:
        """And let the next one start."""
        for stored in await self.redis.zrange(self._key("runs"), 0, -1):
            if Entry.model_validate_json(stored).run_id == run.id:
                await self.redis.zrem(self._key("runs"), stored)
        await self.call_next()

    async def call_next(self) -> None:
        """Starts the run whose turn it is, if it has not begun."""
        for entry in (await self.live())[:1]:
            if not (await AgentRecord.load(RunLog(self.redis, entry.run_id))).state:
                await self.rouse(entry.run_id)

    async def rouse(self, run_id: str) -> None:
        """Returns once the run is sure to see what has been left for it, or has ended.

        A run looks when it starts, and after each save. Only one that has saved an ending may be past its
        last look, so that one is watched until it goes on or comes to rest.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            run = await RunStore(self.redis).get(run_id)
            if not run or run.status not in ("running", "waiting"):
                return
            record = await AgentRecord.load(RunLog(self.redis, run_id))
            if not record.job:
                return
            if run.status == "running" and record.state and not record.state.ending:
                return
            if run.status == "waiting" and await revive(self.redis, run, record.job):
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise Postpone(1)

    async def keep_task(self, task: AgentTask) -> None:
        """For `/agent retry` on a pull request."""
        await self.redis.set(self._key("task"), encode(task))

    async def last_task(self) -> AgentTask | None:
        stored = await self.redis.get(self._key("task"))
        return decode(stored, AgentTask) if stored else None

    async def try_number(self, head: str) -> int:
        """Counts the commits whose red CI has been taken up, as far as this one."""
        await self.redis.zadd(self._key("tries"), {head: time.time()}, nx=True)
        return int(await self.redis.zrank(self._key("tries"), head)) + 1

    def _key(self, part: str) -> str:
        return f"pullwright:{self.name}:{part}"
