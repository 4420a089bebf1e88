"""Takes jobs from the queues, runs each through a handler, and records what becomes of its run."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress

import structlog

from pullwright.data_format import NewerFormat
from pullwright.errors import PullwrightError, UsageError
from pullwright.settings import Queue, Settings
from worker.base import metrics
from worker.base.clock import now
from worker.base.interrupts import Defer, LeaseLost, RunStopped, being_cancelled
from worker.jobs import retry
from worker.leases import LEASE_TIMING, holding_lease
from worker.limits import ConcurrencySlot
from worker.messages import JOB_ADAPTER, Job, Lane
from worker.notify import Notifier
from worker.queue.arq_worker import JobClaim, QueueWorker
from worker.queue.health import check_format, probe_write
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis, connect, describe_outage
from worker.store.run_context import RedisResponseCache, RunContext, sanitize_text
from worker.store.runs import CANCELLED_REASON, Outcome, Run, RunStore, save_job_copy
from worker.store.stats import flushing_metrics, record_run_totals

JobHandler = Callable[[Job, RunContext], Awaitable[Outcome]]
AdmissionCheck = Callable[[Job], Awaitable[None]]  # raises Defer for a job that need not start yet
OnRunFinished = Callable[[Run], Awaitable[None]]  # called for a run that waits or has ended; never raises

MAX_JOBS_PER_PROCESS: dict[Lane, int] = {"review": 4, "agent": 2, "command": 16}
# Added to the operator's time limits for fetching, setup and publishing, so that a run meets its own first.
_TIME_LIMIT_MARGIN_SECONDS = 1800
_RECONNECT_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

logger = structlog.get_logger()


async def consume(
    settings: Settings,
    queues: Sequence[Queue],
    handle: JobHandler,
    report_failure: retry.FailureReporter | None = None,
) -> None:
    """Run jobs until SIGINT, SIGTERM or cancellation. Those still running then go back on their queue."""
    if not settings.redis_url:
        raise UsageError("PULLWRIGHT_REDIS_URL is not set.")
    LEASE_TIMING.job_lock = settings.lease_seconds
    lanes: list[Lane] = [*queues, "command"] if "review" in queues else [*queues]
    time_limit = max(settings.agent_max_seconds, settings.review_max_seconds) + _TIME_LIMIT_MARGIN_SECONDS
    with _catch_stop_signals() as stop_requested:
        async with (
            connect(settings.redis_url.get_secret_value()) as redis,
            flushing_metrics(redis),
            asyncio.TaskGroup() as group,
        ):
            notifier = Notifier(redis, settings)
            runner = JobRunner(
                RunStore(redis),
                handle,
                admit=lambda job: ConcurrencySlot(redis, settings, job).defer_if_waiting(),
                time_limit=time_limit,
                on_finished=notifier.notify,
                report_failure=report_failure,
            )
            tasks = [group.create_task(_consume_lane(redis, lane, runner)) for lane in dict.fromkeys(lanes)]
            tasks.append(group.create_task(notifier.send_forever()))
            await stop_requested.wait()
            for task in tasks:
                task.cancel()


class JobRunner:
    """Attempts jobs, and keeps the records of their runs up to date. worker/jobs/retry.py has its policy."""

    def __init__(
        self,
        store: RunStore,
        handle: JobHandler,
        admit: AdmissionCheck,
        time_limit: float,
        on_finished: OnRunFinished | None = None,
        report_failure: retry.FailureReporter | None = None,
    ) -> None:
        self._store = store
        self._handle = handle
        self._admit = admit
        self._time_limit = time_limit  # in seconds, for one attempt
        self._on_finished = on_finished
        self._report_failure = report_failure
        self._isolation_lock = asyncio.Lock()

    async def attempt(self, claim: JobClaim, message: object) -> float | None:
        """Run a job under its lease. Return the seconds until its next attempt, or None if it is done."""
        with structlog.contextvars.bound_contextvars(run=claim.run_id, delivery=None):
            try:
                async with holding_lease(claim.renew):
                    await check_format(self._store.redis)
                    run = await self._store.get(claim.run_id)
                    if run and not run.finished:
                        structlog.contextvars.bind_contextvars(delivery=run.delivery)
                        job = JOB_ADAPTER.validate_python(message)
                        await self._count_any_crash(claim, run)
                        await self._admit(job)
                        async with self._isolate_if_suspect(run):
                            await self._run(claim, run, job)
                    if run and run.status == "failed" and self._report_failure:
                        job, context = JOB_ADAPTER.validate_python(message), self._store.context(run.id)
                        return await retry.attempt_failure_report(self._report_failure, job, context)
                    return None
            except Exception as error:
                delay = retry.delay_after_interruption(error)
                if delay is None:
                    raise
                return delay

    async def _run(self, claim: JobClaim, run: Run, job: Job) -> None:
        """Call the handler and record its outcome, or raise to have the job put back."""
        context = self._store.context(run.id)
        if run.crashes >= retry.MAX_CRASHES:
            reason = f"Given up: its worker died or lost Redis {run.crashes} times while running it."
            await self._finish(claim, run, await _fail_unreported(context, reason))
            return
        started = now()
        async with self._marked_as_running(claim, run):
            try:
                async with asyncio.timeout(self._time_limit) as timeout:
                    await save_job_copy(context, job)
                    # Reviews and the agent choose where they can be stopped. A command can be anywhere.
                    async with context.stoppable() if job.kind == "command" else nullcontext():
                        outcome = await self._handle(job, context)
                    if outcome.status == "waiting" and await context.stop_reason() == CANCELLED_REASON:
                        raise Defer(0)  # it was cancelled after the job last checked
            except (Exception, asyncio.CancelledError) as error:
                outcome = await self._outcome_of_error(error, context, timed_out=timeout.expired())
        await self._finish(claim, run, outcome)
        metrics.RUN_SECONDS.observe(run.kind, seconds=(now() - started).total_seconds())

    async def _count_any_crash(self, claim: JobClaim, run: Run) -> None:
        if run.status == "running":  # so its last worker never put it back
            run.status = "queued"
            run.crashes += 1
            await self._save(claim, run)
            metrics.CRASHES.add(run.kind)

    def _isolate_if_suspect(self, run: Run) -> AbstractAsyncContextManager[None]:
        """Run jobs that keep crashing one at a time, or one that kills its worker would doom the others."""
        if not retry.ISOLATE_AFTER_CRASHES <= run.crashes < retry.MAX_CRASHES:
            return nullcontext()
        if self._isolation_lock.locked():
            raise Defer(retry.INTERRUPTED_SECONDS)
        return self._isolation_lock

    @asynccontextmanager
    async def _marked_as_running(self, claim: JobClaim, run: Run) -> AsyncIterator[None]:
        """Record the run as running. If the block is deferred or cancelled, record it as queued again."""
        if not run.started_at:
            run.started_at = now()
            metrics.QUEUE_SECONDS.observe(run.kind, seconds=(run.started_at - run.created_at).total_seconds())
        run.status = "running"
        try:
            await self._save(claim, run)
            logger.info("run started", kind=run.kind, repo=run.repo, number=run.number)
            yield
        except (Defer, NewerFormat, asyncio.CancelledError):
            run.status = "queued"
            await self._save(claim, run)
            logger.info("run handed back")
            raise

    async def _outcome_of_error(self, error: BaseException, run: RunContext, *, timed_out: bool) -> Outcome:
        """Return the outcome for an error that the handler raised, or raise it if the job is to run again."""
        if being_cancelled():
            raise asyncio.CancelledError from error  # also when the handler's clean-up failed
        if timed_out:
            return await _fail_unreported(run, f"Stopped at the time limit of {self._time_limit:g} seconds.")
        while isinstance(error, BaseExceptionGroup):  # task groups wrap their errors
            error = error.exceptions[0]
        if isinstance(error, retry.INTERRUPTIONS):
            raise error from None
        if isinstance(error, RunStopped):
            return Outcome("skipped", str(error))
        if isinstance(error, PullwrightError):
            logger.warning("run cut short", error=type(error).__name__)
            return await _fail_unreported(run, str(error))
        logger.exception("unexpected error")
        await retry.schedule_failure_report(run, retry.describe_unexpected_error(error))
        return Outcome("failed", f"Unexpected error: {type(error).__name__}: {error}")

    async def _finish(self, claim: JobClaim, run: Run, outcome: Outcome) -> None:
        run.status = "cancelled" if outcome.reason == CANCELLED_REASON else outcome.status
        run.reason = sanitize_text(outcome.reason) if outcome.reason else None
        run.finished_at = now()
        await self._save(claim, run)
        if self._on_finished:
            await self._on_finished(run)
        metrics.RUNS.add(run.kind, run.status)
        if run.ended:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await record_run_totals(self._store.redis, run)
        logger.info(f"run {run.status}", detail=run.reason)

    async def _save(self, claim: JobClaim, run: Run) -> None:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
            if not await claim.renew():
                raise LeaseLost("another worker has taken the job")
            if run.finished:
                await RedisResponseCache(self._store.context(run.id)).clear()
            await self._store.put(run)


async def _fail_unreported(run: RunContext, cause: str) -> Outcome:
    """Return a failure that the job has not reported on GitHub, and schedule that report."""
    await retry.schedule_failure_report(run, cause)
    return Outcome("failed", cause)


async def _consume_lane(redis: Redis, lane: Lane, runner: JobRunner) -> None:
    while True:
        logger.info("taking jobs", queue=lane)
        try:
            await QueueWorker(redis, lane, MAX_JOBS_PER_PROCESS[lane], runner.attempt).work()
        except REDIS_OUTAGE_ERRORS as error:
            logger.warning("waiting for Redis", queue=lane, cause=describe_outage(error))
            await _wait_until_writable(redis)


async def _wait_until_writable(redis: Redis) -> None:
    while True:
        await asyncio.sleep(_RECONNECT_SECONDS)
        with suppress(*REDIS_OUTAGE_ERRORS):
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await probe_write(redis)
            return


@contextmanager
def _catch_stop_signals() -> Iterator[asyncio.Event]:
    loop, stop_requested = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop_requested.set)
    try:
        yield stop_requested
    finally:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
