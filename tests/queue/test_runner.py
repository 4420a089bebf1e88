"""How the runner records each way in which a handler can end."""

import asyncio
import gc
import json
import signal

import pytest

from pullwright.errors import PullwrightError
from tests.queue.harness import eventually
from worker.base.interrupts import Defer
from worker.jobs.retry import INTERRUPTED_SECONDS, ISOLATE_AFTER_CRASHES, MAX_CRASHES
from worker.jobs.runner import MAX_JOBS_PER_PROCESS, JobRunner
from worker.messages import ReviewJob
from worker.queue.arq_worker import JobClaim, QueueWorker
from worker.store.keys import job_starts_key
from worker.store.runs import Outcome


async def succeed(job, context):
    await context.add_step("ran")
    return Outcome("succeeded")


async def hang(job, context):
    await context.add_step("began")
    await asyncio.Event().wait()


@pytest.mark.parametrize("status", ["succeeded", "failed", "skipped"])
async def test_a_run_goes_from_queued_through_running_to_its_outcome(queue, status):
    seen = []

    async def handle(job, context):
        seen.append((job.title, (await queue.store.get(context.id)).status))
        return Outcome(status, "because")

    run_id = await queue.add("a title")
    assert (await queue.store.get(run_id)).status == "queued"
    async with queue.consuming(handle):
        run = await queue.finished(run_id)
    assert seen == [("a title", "running")]
    assert (run.status, run.reason) == (status, "because")
    assert run.created_at <= run.started_at <= run.finished_at
    assert not queue.server.client.keys("arq:*")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (PullwrightError("No credit."), "No credit."),
        (PullwrightError("No file \udcff."), "No file ?."),
        (ExceptionGroup("tasks", [PullwrightError("No credit.")]), "No credit."),
        (KeyError("head"), "Unexpected error: KeyError: 'head'"),
        (TimeoutError("its own"), "Unexpected error: TimeoutError: its own"),
        (OSError(28, "No space left"), "Unexpected error: OSError: [Errno 28] No space left"),
        (asyncio.CancelledError("stray"), "Unexpected error: CancelledError: stray"),
    ],
)
async def test_an_error_fails_the_run_once_with_its_cause(queue, error, reason):
    async def handle(job, context):
        await context.add_step("ran")
        raise error

    async with queue.consuming(handle):
        run = await queue.finished(await queue.add())
    assert (run.status, run.reason) == ("failed", reason)
    assert await queue.steps(run.id) == ["ran"]


async def test_a_job_is_stopped_at_the_time_limit(queue):
    runner = JobRunner(queue.store, hang, admit=lambda job: asyncio.sleep(0), time_limit=0.2)
    worker = QueueWorker(queue.redis, "review", 1, runner.attempt)
    task = asyncio.create_task(worker.work())
    run = await queue.finished(await queue.add())
    task.cancel()
    await asyncio.wait([task])
    assert (run.status, run.reason) == ("failed", "Stopped at the time limit of 0.2 seconds.")


async def test_a_job_that_keeps_crashing_waits_until_another_such_run_has_finished(queue):
    claims, delays = [], []
    for _ in range(2):
        run = await queue.store.get(await queue.add())
        await queue.store.put(run.model_copy(update={"crashes": ISOLATE_AFTER_CRASHES}))
        await queue.redis.set(job_starts_key(run.id), 1)
        claims.append(JobClaim(queue.redis, run.id, 1))

    async def attempt(claim):
        job = ReviewJob(run_id=claim.run_id, installation_id=1, repo_id=2, repo="o/r", number=3)
        delays.append(await runner.attempt(claim, job.model_dump()))

    async def on_finished(run):
        if run.id == claims[0].run_id:
            await attempt(claims[1])

    runner = JobRunner(queue.store, succeed, lambda job: asyncio.sleep(0), 60, on_finished)
    await attempt(claims[0])
    assert delays == [INTERRUPTED_SECONDS, None]
    assert await queue.steps(claims[1].run_id) == []


async def test_deferring_does_not_count_as_a_crash(queue):
    async def handle(job, context):
        await context.add_step("ran")
        if len(await queue.steps(context.id)) <= 2 * MAX_CRASHES:
            raise Defer(0)
        return Outcome("succeeded")

    async with queue.consuming(handle):
        run = await queue.finished(await queue.add())
    assert (run.status, run.crashes) == ("succeeded", 0)


async def test_a_deferred_run_waits_for_its_delay_and_holds_no_worker(queue):
    async def handle(job, context):
        await context.add_step("ran")
        raise Defer(3600)

    runs = [await queue.add() for _ in range(MAX_JOBS_PER_PROCESS["review"] + 1)]
    later = (await queue.store.get(runs[-1])).created_at.timestamp() * 1000 + 3_599_000
    async with queue.consuming(handle):
        await eventually(
            lambda: queue.server.client.zcount("pullwright:queue:review", later, "inf") == len(runs)
        )
    for run_id in runs:
        assert (await queue.store.get(run_id)).status == "queued"
        assert await queue.steps(run_id) == ["ran"]


async def test_a_finished_run_is_not_run_again(queue):
    """As when a worker dies between recording the outcome and removing the job."""
    run = await queue.store.get(await queue.add())
    await queue.store.put(run.model_copy(update={"status": "skipped"}))
    async with queue.consuming(succeed):
        assert (await queue.finished(run.id)).status == "skipped"
    assert await queue.steps(run.id) == []


async def test_long_agent_runs_do_not_hold_up_a_review(queue):
    async def handle(job, context):
        return await (succeed if job.kind == "review" else hang)(job, context)

    *running, waiting = [await queue.add("long") for _ in range(MAX_JOBS_PER_PROCESS["agent"] + 1)]
    async with queue.consuming(handle):
        for run_id in running:
            await queue.steps(run_id, at_least=1)
        assert (await queue.finished(await queue.add())).status == "succeeded"
        assert (await queue.store.get(waiting)).status == "queued"


async def test_a_worker_takes_only_its_own_queue(queue):
    issue, review = await queue.add("issue"), await queue.add()
    async with queue.consuming(succeed, ["review"]):
        await queue.finished(review)
    assert (await queue.store.get(issue)).status == "queued"


async def test_competing_workers_run_each_job_once(queue):
    runs = [await queue.add() for _ in range(30)]
    async with queue.consuming(succeed), queue.consuming(succeed), queue.consuming(succeed):
        for run_id in runs:
            await queue.finished(run_id)
    assert [await queue.steps(run_id) for run_id in runs] == [["ran"]] * 30


async def test_a_cancelled_job_is_requeued_even_if_its_clean_up_fails(queue):
    async def handle(job, context):
        try:
            await hang(job, context)
        finally:
            raise OSError("cannot clean up")

    run_id = await queue.add()
    async with queue.consuming(handle):
        await queue.steps(run_id, at_least=1)
    assert (await queue.store.get(run_id)).status == "queued"
    assert queue.server.client.exists(f"arq:job:{run_id}")


async def test_a_job_from_a_later_release_is_kept_for_it(queue):
    run_id, redis = await queue.add(), queue.server.client
    message = json.loads(redis.get(f"arq:job:{run_id}"))
    message["a"][0]["version"] = 2
    redis.set(f"arq:job:{run_id}", json.dumps(message))
    due = redis.zscore("pullwright:queue:review", run_id)
    async with queue.consuming(succeed):
        await eventually(lambda: redis.zscore("pullwright:queue:review", run_id) > due)
    assert (await queue.store.get(run_id)).status == "queued"


async def test_a_pickled_job_is_never_loaded(queue, tmp_path):
    run_id = await queue.add()
    queue.server.client.set(f"arq:job:{run_id}", f"cos\nmkdir\n(V{tmp_path / 'loaded'}\ntR.")
    async with queue.consuming(succeed):
        await queue.finished(run_id)
        assert (await queue.finished(await queue.add())).status == "succeeded"
    assert not (tmp_path / "loaded").exists()


async def test_jobs_go_on_after_redis_was_down(queue):
    async def handle(job, context):
        return await (succeed if job.kind == "agent" or await queue.steps(context.id) else hang)(job, context)

    run_id = await queue.add()
    async with queue.consuming(handle):
        await queue.steps(run_id, at_least=1)
        queue.server.kill()
        await eventually(lambda: not any("run_job" in repr(task.get_coro()) for task in asyncio.all_tasks()))
        queue.server.start()
        queue.expire_job_locks()
        assert (await queue.finished(run_id)).status == "succeeded"
        assert (await queue.finished(await queue.add("new"))).status == "succeeded"


async def test_a_redis_error_in_a_handler_does_not_fail_the_run(queue):
    async def handle(job, context):
        if (await queue.store.get(context.id)).crashes == 0:
            queue.server.client.config_set("maxmemory", 1)
            try:
                await context.add_step("refused")
            finally:
                queue.server.client.config_set("maxmemory", 0)
        return await succeed(job, context)

    async with queue.consuming(handle):
        run = await queue.finished(await queue.add())
    assert (run.status, await queue.steps(run.id)) == ("succeeded", ["ran"])


async def test_a_stop_during_an_outage_still_waits_for_a_jobs_clean_up(queue):
    events = []

    async def handle(job, context):
        try:
            await hang(job, context)
        finally:
            events.append("cleaning")
            await eventually(lambda: "stopping" in events)
            await asyncio.sleep(0.2)
            events.append("clean")

    run_id = await queue.add()
    async with queue.consuming(handle):
        await queue.steps(run_id, at_least=1)
        queue.server.kill()
        await eventually(lambda: events)
        events.append("stopping")
    assert events == ["cleaning", "stopping", "clean"]


async def test_a_job_that_finishes_during_an_outage_leaves_no_unretrieved_error(queue, caplog):
    async def attempt(claim, message):
        queue.server.process.send_signal(signal.SIGSTOP)
        attempted.set()

    def ending():
        return any(task.get_coro().__name__ == "finish_job" for task in asyncio.all_tasks())

    attempted = asyncio.Event()
    await queue.add()
    work = asyncio.create_task(QueueWorker(queue.redis, "review", 1, attempt).work())
    await attempted.wait()
    await eventually(ending)
    work.cancel()
    await asyncio.wait([work])
    queue.server.kill()
    await eventually(lambda: not ending())
    del work
    gc.collect()  # asyncio complains when it collects the task
    assert "never retrieved" not in caplog.text
