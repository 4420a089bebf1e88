"""What is stored of the agent's runs on one issue or pull request.

The receiver reads this too, so it does not import the engine. worker/jobs/agent/run_queue.py builds the
rules for taking turns on it.
"""

import time
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from worker.redis import Redis
from worker.store import keys
from worker.store.codec import ModelT, decode, encode
from worker.store.run_context import RunContext

# When work was requested, by GitHub's clock, and when the request arrived. The second breaks ties, since
# GitHub's times are whole seconds.
RequestTime = tuple[datetime, datetime]

_STOP_REQUESTS_READ = 5


class QueuedRun(BaseModel):
    """A run's entry in the queue of its issue or pull request."""

    run_id: str
    stamp: RequestTime
    label: str | None = None  # the run is stopped if this label is removed


class StopRequest(BaseModel):
    """A request to stop every run that was requested before `stamp`."""

    stamp: RequestTime
    reason: str


@dataclass(frozen=True)
class IssueRunStore:
    """Stores the runs on one issue or pull request, the requests that they handle, and the last task."""

    redis: Redis
    repo_id: int
    number: int

    async def claim_request(self, dedup_key: str, run: RunContext) -> bool:
        """Record that `run` handles a request. Return False if it is a duplicate that another run has."""
        key = keys.agent_requests_key(self.repo_id, self.number)
        async with self.redis.pipeline() as pipeline:
            pipeline.hsetnx(key, dedup_key, run.id)
            pipeline.hget(key, dedup_key)
            _, owner = await pipeline.execute()
        return bool(owner == run.id.encode())

    async def claiming_run_ids(self) -> set[str]:
        """Return the ids of all runs that have claimed a request, whether or not they have ended."""
        key = keys.agent_requests_key(self.repo_id, self.number)
        return {run_id.decode() for run_id in await self.redis.execute_command("HVALS", key)}

    async def add_entry(self, entry: QueuedRun) -> None:
        key = keys.agent_runs_key(self.repo_id, self.number)
        await self.redis.zadd(key, {entry.model_dump_json(): time.time()}, nx=True)

    async def entries(self) -> list[QueuedRun]:
        """Return the entries in the order in which they were added."""
        stored = await self.redis.zrange(keys.agent_runs_key(self.repo_id, self.number), 0, -1)
        return list(map(QueuedRun.model_validate_json, stored))

    async def remove_entry(self, run_id: str) -> None:
        key = keys.agent_runs_key(self.repo_id, self.number)
        for stored in await self.redis.zrange(key, 0, -1):
            if QueuedRun.model_validate_json(stored).run_id == run_id:
                await self.redis.zrem(key, stored)

    async def add_stop_request(self, request: StopRequest) -> None:
        key = keys.agent_stops_key(self.repo_id, self.number)
        await self.redis.zadd(key, {request.model_dump_json(): request.stamp[0].timestamp()})

    async def latest_stop_requests(self) -> list[StopRequest]:
        key = keys.agent_stops_key(self.repo_id, self.number)
        stored = await self.redis.zrange(key, -_STOP_REQUESTS_READ, -1)
        return list(map(StopRequest.model_validate_json, stored))

    async def save_task(self, task: BaseModel) -> None:
        """Keep the task, so that `/agent retry` on a pull request can repeat it."""
        await self.redis.set(keys.agent_task_key(self.repo_id, self.number), encode(task))

    async def load_task(self, model: type[ModelT]) -> ModelT | None:
        stored = await self.redis.get(keys.agent_task_key(self.repo_id, self.number))
        return decode(stored, model) if stored else None

    async def ci_attempt_number(self, head: str) -> int:
        """Record an attempt to fix the failed CI of `head`, and return its number. This is idempotent."""
        key = keys.ci_attempts_key(self.repo_id, self.number)
        await self.redis.zadd(key, {head: time.time()}, nx=True)
        return int(await self.redis.zrank(key, head)) + 1
