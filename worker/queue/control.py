"""Cancels or retries a run on the operator's request, and finds the runs that would conflict with that."""

import asyncio
import json
import re
import uuid
from datetime import datetime
from typing import Any

from pullwright.errors import PullwrightError
from worker.base.clock import now
from worker.messages import JOB_ADAPTER, FollowUpJob, IssueJob, Job, ReviewJob
from worker.queue.producer import enqueue, make_due, requeue
from worker.redis import Redis
from worker.store import keys
from worker.store.run_context import RunContext, start_lock
from worker.store.runs import (
    CANCELLED_REASON,
    IssueRunStore,
    Run,
    RunStore,
    link_retry,
    load_job_copy,
    load_retry_ids,
    save_job_copy,
)
from worker.store.stats import is_closed_unmerged, record_run_totals

_REQUEUE_POLLS = 30
_REQUEUE_POLL_SECONDS = 0.1
_PULL_URL = re.compile(r"/pull/(\d+)$")

# Only a run that no worker has touched has nothing to tidy up on GitHub.
_CANCEL_UNSTARTED = """
local run, lock, job, queue = unpack(KEYS)
local id, untouched, cancelled = unpack(ARGV)
if redis.call('GET', run) ~= untouched or redis.call('EXISTS', lock) == 1 then return 0 end
redis.call('SET', run, cancelled)
redis.call('DEL', job)
redis.call('ZREM', queue, id)
return 1
"""


class RunConflict(PullwrightError):
    """The run is not in a state that allows the request. `run_id` names another run, if that is the cause."""

    def __init__(self, reason: str, run_id: str | None = None) -> None:
        super().__init__(reason)
        self.run_id = run_id


class AlreadyRetried(RunConflict):
    """The run already has a retry, which `run_id` names."""


class PullRequestExists(RunConflict):
    """A retry could open a second pull request. The run that `run_id` names opened the first."""


async def cancel_run(redis: Redis, run: Run) -> None:
    """Cancel a run, or raise RunConflict if it has ended.

    A run that has started is only asked to stop, so that it can say so on GitHub.
    """
    if run.ended:
        raise RunConflict(f"The run has ended: it is {run.status}.")
    await RunContext(redis, run.id).stop(CANCELLED_REASON)
    if not run.started_at and await _cancel_unstarted(redis, run):
        return
    await make_due(redis, run.kind, run.id)
    for _ in range(_REQUEUE_POLLS):  # a waiting run needs a job in order to see the request
        latest = await RunStore(redis).get(run.id)
        job = await load_job_copy(redis, run.id)
        if not latest or not job or latest.status != "waiting":
            return
        if await requeue(redis, latest, job):
            return
        await asyncio.sleep(_REQUEUE_POLL_SECONDS)


async def _cancel_unstarted(redis: Redis, run: Run) -> bool:
    """Remove the job and record the run as cancelled. Return False if a worker got to it first."""
    record, message = await redis.mget(keys.run_key(run.id), keys.job_key(run.id))
    if not record or not message or Run.model_validate_json(record).started_at:
        return False
    job = JOB_ADAPTER.validate_python(json.loads(message)["a"][0])  # "a" is arq's list of arguments
    await save_job_copy(RunContext(redis, run.id), job)
    cancelled = run.model_copy(
        update={"status": "cancelled", "reason": CANCELLED_REASON, "finished_at": now()}
    )
    script_keys = [
        keys.run_key(run.id),
        keys.job_lock_key(run.id),
        keys.job_key(run.id),
        keys.queue_key(run.kind),
    ]
    arguments = [run.id, record, cancelled.model_dump_json()]
    if not await redis.register_script(_CANCEL_UNSTARTED)(script_keys, arguments):
        return False
    await record_run_totals(redis, cancelled)
    return True


async def retry_run(redis: Redis, run: Run, *, force: bool = False) -> str:
    """Queue the run's job again and return the new run's id, or raise RunConflict.

    `force` allows a second pull request. Nothing lets a retry replace a run that has not ended.
    """
    if not run.ended:
        raise RunConflict(f"The run has not ended: it is {run.status}. Cancel it first.")
    job = await load_job_copy(redis, run.id)
    if not job:
        raise RunConflict("The run's job was not kept. Ask again on GitHub.")
    new_job = job.model_copy(update={"run_id": uuid.uuid4().hex, **_retry_fields(job, run)})
    async with start_lock(redis, job.repo_id, job.number):
        [retry_id] = await load_retry_ids(redis, [run.id])
        if retry_id is not None:
            raise AlreadyRetried(f"It has already been retried, as run {retry_id}.", retry_id)
        if isinstance(job, IssueJob | FollowUpJob):
            await _check_agent_retry(redis, job, run, force=force)
        await link_retry(redis, run.id, new_job.run_id)
        return await enqueue(redis, new_job, f"retry:{new_job.run_id}", retry_of=run.id)


def _retry_fields(job: Job, run: Run) -> dict[str, Any]:
    """Return the changes that keep a retry from being taken for a duplicate.

    They give nobody's code or text more trust than it had.
    """
    if isinstance(job, ReviewJob) and job.trigger not in ("feedback", "group") and job.number:
        head = job.head if job.trigger == "command" else None
        return {"trigger": "command", "head": head, "full": job.full or run.status == "succeeded"}
    if isinstance(job, IssueJob):
        return {"retried_at": now()}
    if isinstance(job, FollowUpJob):
        used_ci_attempt = job.trigger == "ci" and run.status != "skipped"
        return {"ordered_at": now(), "trigger": "retry" if used_ci_attempt else job.trigger}
    return {}


async def _check_agent_retry(redis: Redis, job: Job, run: Run, *, force: bool) -> None:
    """Raise RunConflict if another run is active, or has opened a pull request.

    The checks are in this order so that one of them catches a run that opens its pull request meanwhile.
    """
    if active := await find_active_agent_run(redis, job.repo_id, job.number):
        raise RunConflict(
            f"Another run on #{job.number} is {active.status}. Let it finish or cancel it, then retry.",
            active.id,
        )
    # Each follow-up has a task of its own, so the pull request of an earlier one is no duplicate.
    since = run.created_at if isinstance(job, FollowUpJob) else None
    if not force and (opened := await find_opened_pull(redis, job, since)):
        opener, number = opened
        subject = "This run" if opener.id == run.id else "Another run"
        raise PullRequestExists(
            f"{subject} opened pull request #{number}, and a retry could open a second one.", opener.id
        )


async def find_active_agent_run(redis: Redis, repo_id: int, number: int) -> Run | None:
    """Return an agent run on that issue which is queued, running or waiting for a person."""
    run_ids = [run_id.decode() for run_id in await redis.zrange(keys.queue_key("agent"), 0, -1)]
    run_ids += [entry.run_id for entry in await IssueRunStore(redis, repo_id, number).entries()]
    for run in await RunStore(redis).get_many(run_ids):
        if (run.repo_id, run.number) == (repo_id, number) and not run.ended:
            return run
    return None


async def find_opened_pull(redis: Redis, job: Job, since: datetime | None) -> tuple[Run, int] | None:
    """Find a run on the job's issue that ended after `since`, and whose pull request is open or merged.

    Returns the run and the pull request's number.
    """
    store = RunStore(redis)
    run_ids = await IssueRunStore(redis, job.repo_id, job.number).claiming_run_ids()
    for run in await store.get_many(run_ids):
        ended_earlier = since is not None and (run.finished_at or now()) < since
        if run.kind != "agent" or ended_earlier:
            continue
        for step in await store.steps(run.id):
            match = _PULL_URL.search(step.detail) if step.name == "publish" else None
            if match and not await is_closed_unmerged(redis, job.repo_id, int(match[1])):
                return run, int(match[1])
    return None


async def stop_runs(redis: Redis, runs: list[Run], reason: str) -> bool:
    """Ask those of the runs that still have a job to stop. Return whether there were any."""
    async with redis.pipeline(transaction=False) as pipeline:
        for run in runs:
            pipeline.zscore(keys.queue_key(run.kind), run.id)
        due_times = await pipeline.execute()
    with_jobs = [run for run, due in zip(runs, due_times, strict=True) if due is not None]
    for run in with_jobs:
        await RunContext(redis, run.id).stop(reason)
        if run.status == "queued":
            await make_due(redis, run.kind, run.id)
    return bool(with_jobs)
