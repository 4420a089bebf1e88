"""Puts jobs on their queues: for a new run, for a run that has waited, or for a review that is due again."""

import asyncio
import json
import time
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from arq.jobs import serialize_job

from worker.base.clock import now
from worker.messages import Job, Lane, ReviewJob, describe_trigger, has_user_text, mask_user_text
from worker.redis import Redis
from worker.store import keys
from worker.store.repos import is_known_repo
from worker.store.runs import Run

ARQ_FUNCTION = "run"  # arq's name for the one function that all jobs go to

_DEDUP_SECONDS = 8 * 86400  # GitHub redelivers for 3 days, GitHub Enterprise Server for 7
_MAX_BATCH_SIZE = 10  # small, so that the next batch is put together while Redis writes one to its disk

# A full Redis refuses a script's first write or none of them, so nothing is left half stored.
# The GUID is written last all the same: whatever else fails, the delivery can be sent again.
_ENQUEUE = """
local delivery, run, runs, job, queue = unpack(KEYS)
local id, record, message, time, seconds = unpack(ARGV)
local earlier = redis.call('GET', delivery)
if earlier then return earlier end
redis.call('SET', run, record)
redis.call('ZADD', runs, time, id)
redis.call('SET', job, message)
redis.call('ZADD', queue, time, id)
redis.call('SET', delivery, id, 'EX', seconds)
return id
"""
# The old job is removed just after its run is recorded as waiting, and would take a new one with it.
_REQUEUE = """
local run, job, queue = unpack(KEYS)
local id, record, message, time = unpack(ARGV)
if redis.call('EXISTS', job) == 1 or cjson.decode(redis.call('GET', run)).status ~= 'waiting' then
  return 0
end
redis.call('SET', run, record)
redis.call('SET', job, message)
redis.call('ZADD', queue, time, id)
return 1
"""

_BatchedCall = tuple[tuple[Any, ...], asyncio.Future[Any]]  # a Redis command, and where its result goes


async def enqueue(
    redis: Redis, job: Job, delivery: str, retry_of: str | None = None, batcher: "ScriptBatcher | None" = None
) -> str:
    """Store the delivery's GUID, the run and the job in one step, and return the run's id.

    This is idempotent: for a duplicate delivery it stores nothing, and returns the id of the first run.
    """
    run = Run(
        id=job.run_id,
        kind=job.kind,
        delivery=delivery,
        trigger=describe_trigger(job),
        retry_of=retry_of,
        **job.target_fields(),
    )
    due_ms = run.created_at.timestamp() * 1000
    fields = job.model_dump(mode="json")
    if has_user_text(fields):
        fields = await asyncio.to_thread(mask_user_text, fields)
    script_keys = [
        keys.delivery_key(delivery),
        keys.run_key(run.id),
        keys.RUNS_KEY,
        keys.job_key(run.id),
        keys.queue_key(job.kind),
    ]
    message = _arq_message(fields, due_ms)
    arguments: list[Any] = [run.id, run.model_dump_json(), message, due_ms, _DEDUP_SECONDS]
    script = partial(batcher.run, _ENQUEUE) if batcher else redis.register_script(_ENQUEUE)
    run_id: bytes = await script(script_keys, arguments)
    return run_id.decode()


async def requeue(redis: Redis, run: Run, job: Job) -> bool:
    """Put a waiting run back on its queue. Return False if it is not waiting, or still has its old job."""
    queued = run.model_copy(update={"status": "queued", "reason": None, "finished_at": None, "crashes": 0})
    due_ms = now().timestamp() * 1000
    message = _arq_message(job.model_dump(mode="json"), due_ms)
    script_keys = [keys.run_key(run.id), keys.job_key(run.id), keys.queue_key(job.kind)]
    arguments: list[Any] = [run.id, queued.model_dump_json(), message, due_ms]
    return bool(await redis.register_script(_REQUEUE)(script_keys, arguments))


async def make_due(redis: Redis, lane: Lane, run_id: str) -> None:
    """Let a deferred job run now."""
    await redis.zadd(keys.queue_key(lane), {run_id: time.time() * 1000}, xx=True, lt=True)


def serialize(value: dict[str, Any]) -> bytes:
    """Serialize for arq, as JSON instead of pickle. arq also passes the errors of jobs it could not start."""
    return json.dumps(value, default=repr).encode()


def _arq_message(job_fields: dict[str, Any], enqueued_ms: float) -> bytes:
    return serialize_job(ARQ_FUNCTION, (job_fields,), {}, None, int(enqueued_ms), serializer=serialize)


async def schedule_review(redis: Redis, job: ReviewJob, due: datetime) -> None:
    """Have a review enqueued once it is due. Until then it is neither a run nor a job."""
    await redis.zadd(keys.SCHEDULED_REVIEWS_KEY, {job.model_dump_json(): due.timestamp()}, nx=True)


async def enqueue_due_reviews(redis: Redis) -> None:
    """Enqueue the scheduled reviews that are due.

    This is safe in any number of workers at once, and across a crash, because `enqueue` is idempotent.
    """
    for stored in await redis.zrangebyscore(keys.SCHEDULED_REVIEWS_KEY, "-inf", time.time()):
        job = ReviewJob.model_validate_json(stored)
        if await is_known_repo(redis, job.repo_id):  # otherwise the App was removed from it
            await enqueue(redis, job, f"again:{job.run_id}")
        await redis.zrem(keys.SCHEDULED_REVIEWS_KEY, stored)


async def unschedule_reviews(redis: Redis, repo_ids: Collection[int]) -> None:
    for stored in await redis.zrange(keys.SCHEDULED_REVIEWS_KEY, 0, -1):
        if ReviewJob.model_validate_json(stored).repo_id in repo_ids:
            await redis.zrem(keys.SCHEDULED_REVIEWS_KEY, stored)


class ScriptBatcher:
    """Sends the Lua scripts that several requests want at the same moment in one round trip to Redis.

    Nothing waits for a batch to fill, and each script succeeds or fails alone.
    """

    def __init__(self, redis: Redis, timeout_seconds: float) -> None:
        self._redis = redis
        self._timeout_seconds = timeout_seconds
        self._open_batch: list[_BatchedCall] = []
        self._senders: set[asyncio.Task[None]] = set()

    async def run(self, script: str, script_keys: Sequence[str], arguments: Sequence[Any]) -> Any:
        """Run a script as part of the next batch, and return its result."""
        if not self._open_batch or len(self._open_batch) >= _MAX_BATCH_SIZE:
            self._open_batch = []
            sender = asyncio.create_task(self._send(self._open_batch))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        future = asyncio.get_running_loop().create_future()
        self._open_batch.append((("EVAL", script, len(script_keys), *script_keys, *arguments), future))
        return await future

    async def _send(self, batch: list[_BatchedCall]) -> None:
        if batch is self._open_batch:
            self._open_batch = []
        try:
            async with (
                asyncio.timeout(self._timeout_seconds),
                self._redis.pipeline(transaction=False) as pipeline,
            ):
                for command, _ in batch:
                    pipeline.execute_command(*command)
                results = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if future.done():  # its caller has stopped waiting
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
