"""Makes the agent's runs on one issue or pull request take turns, and stops and wakes them."""

import asyncio
import time
from datetime import datetime

from pullwright.agent.state import AgentTask
from worker.base.interrupts import Defer
from worker.jobs.retry import LOCK_BUSY_SECONDS
from worker.queue.producer import requeue
from worker.store.agent import AgentRecord
from worker.store.keys import agent_lock_name
from worker.store.run_context import RunContext
from worker.store.runs import IssueRunStore, QueuedRun, RequestTime, RunStore, StopRequest

_WAKE_POLL_SECONDS = 0.1
_WAKE_TIMEOUT_SECONDS = 20


class IssueRunQueue(IssueRunStore):
    """The queue of the agent's runs on one issue or pull request. Only the first active one works."""

    @property
    def lock_name(self) -> str:
        """The name of the lock that the working run holds."""
        return agent_lock_name(self.repo_id, self.number)

    async def request_time(self, run: RunContext, requested_at: datetime) -> RequestTime:
        """Return the time by which the run is ordered among the others."""
        record = await RunStore(self.redis).get(run.id)
        assert record
        return requested_at, record.created_at

    async def add(self, entry: QueuedRun) -> None:
        """Add a run to the queue, and stop it if a later request has already stopped all older runs.

        Both this and `stop_older` write before they read, so one of the two always sees the other.
        """
        await self.add_entry(entry)
        for request in await self.latest_stop_requests():
            if entry.stamp < request.stamp:
                await RunContext(self.redis, entry.run_id).stop(request.reason)

    async def remove(self, run: RunContext) -> None:
        """Remove a run from the queue, and start the next."""
        await self.remove_entry(run.id)
        await self.start_next()

    async def unfinished(self) -> list[QueuedRun]:
        """Return the runs that have not ended, in the order of their turns."""
        entries = await self.entries()
        runs = await RunStore(self.redis).get_many([entry.run_id for entry in entries])
        unfinished_ids = {run.id for run in runs if not run.ended}
        return [entry for entry in entries if entry.run_id in unfinished_ids]

    async def active(self) -> list[QueuedRun]:
        """Return the unfinished runs that have not been asked to stop, in the order of their turns."""
        entries = await self.unfinished()
        return [entry for entry in entries if not await RunContext(self.redis, entry.run_id).stop_reason()]

    async def start_next(self) -> None:
        """Start the run whose turn it is, unless it has begun."""
        active = await self.active()
        if not active:
            return
        record = await AgentRecord.load(RunContext(self.redis, active[0].run_id))
        if not record.state:
            await self.wake(active[0].run_id)

    async def stop_older(self, stamp: RequestTime, reason: str) -> list[QueuedRun]:
        """Stop all runs that were requested before `stamp`, and return those that were in the queue.

        A run whose job has not started yet is stopped when it is added.
        """
        await self.add_stop_request(StopRequest(stamp=stamp, reason=reason))
        older = [entry for entry in await self.unfinished() if entry.stamp < stamp]
        await self.stop(older, reason)
        return older

    async def stop(self, entries: list[QueuedRun], reason: str) -> None:
        """Ask these runs to stop, and wake those that wait so that they can say so."""
        for entry in entries:
            await RunContext(self.redis, entry.run_id).stop(reason)
        for entry in entries:
            await self.wake(entry.run_id)

    async def wake(self, run_id: str) -> None:
        """Make sure that a run sees its inbox and any stop request, requeuing it if it waits.

        A run checks both when it starts and after each save. Only one that has saved its result may be past
        its last check, so that one is watched until it goes on or finishes. Raises Defer if that takes long.
        """
        deadline = time.monotonic() + _WAKE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            run = await RunStore(self.redis).get(run_id)
            if not run or run.status not in ("running", "waiting"):
                return
            record = await AgentRecord.load(RunContext(self.redis, run_id))
            if not record.job:
                return
            if run.status == "running" and record.state and not record.state.ending:
                return
            if run.status == "waiting" and await requeue(self.redis, run, record.job):
                return
            await asyncio.sleep(_WAKE_POLL_SECONDS)
        raise Defer(LOCK_BUSY_SECONDS)

    async def last_task(self) -> AgentTask | None:
        return await self.load_task(AgentTask)
