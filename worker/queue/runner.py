"""One attempt at a job, and what each way of ending means for its run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import structlog
from pydantic import TypeAdapter, ValidationError
from redis.exceptions import RedisError

from pullwright.data_format import NewerFormat
from pullwright.errors import PullwrightError
from pullwright.validation_errors import describe_validation_error
from worker import metrics
from worker.cancelling import being_cancelled
from worker.formats import check_format
from worker.outages import ANSWER_SECONDS, OUTAGES, describe_outage
from worker.queue.arq_worker import Claim
from worker.queue.control import keep_job
from worker.queue.last_word import Explain, describe_surprise, owe, say_last_word
from worker.queue.messages import Job
from worker.queue.postponing import Postpone
from worker.runs.lease import LeaseLost, holding
from worker.runs.record import CANCELLED, Outcome, Run, now
from worker.runs.statistics import count_run
from worker.runs.stopping import Stopped
from worker.runs.store import RunLog, RunStore, storable

Handle = Callable[[Job, RunLog], Awaitable[Outcome]]
Gate = Callable[[Job], Awaitable[None]]  # raises Postpone for a job that need not be started yet
Tell = Callable[[Run], Awaitable[None]]  # hears of a run that waits or has ended, and never fails

MAX_CRASHES = 5
_SUSPECT_CRASHES = 2
_RETRY_SECONDS = 1
_UNREADABLE_SECONDS = 60
_INTERRUPTIONS = (RedisError, LeaseLost)
_JOB: TypeAdapter[Job] = TypeAdapter(Job)

logger = structlog.get_logger()


class Runner:
    def __init__(
        self,
        store: RunStore,
        handle: Handle,
        gate: Gate,
        seconds: float,
        tell: Tell | None = None,
        explain: Explain | None = None,
    ) -> None:
        self._store = store
        self._handle = handle
        self._gate = gate
        self._seconds = seconds
        self._tell = tell
        self._explain = explain
        self._suspect = asyncio.Lock()

    async def attempt(self, claim: Claim, message: object) -> float | None:
        """The seconds after which the job is to run again, or None if it is done with."""
        with structlog.contextvars.bound_contextvars(run=claim.run_id, delivery=None):
            try:
                async with holding(claim.renew):
                    await check_format(self._store.redis)
                    run = await self._store.get(claim.run_id)
                    if run and not run.finished:
                        structlog.contextvars.bind_contextvars(delivery=run.delivery)
                        await self._resume(claim, run, _JOB.validate_python(message))
                    if run and run.status == "failed" and self._explain:
                        job = _JOB.validate_python(message)
                        return await say_last_word(self._explain, job, self._store.log(run.id))
            except Postpone as postponed:
                return postponed.seconds
            except (ValidationError, NewerFormat) as error:
                cause = describe_validation_error(error) if isinstance(error, ValidationError) else str(error)
                logger.error("run left for a release that can read it", cause=cause)
                return _UNREADABLE_SECONDS
            except (*OUTAGES, LeaseLost) as error:
                logger.warning("run interrupted", cause=describe_outage(error))
                return _RETRY_SECONDS
        return None

    async def _resume(self, claim: Claim, run: Run, job: Job) -> None:
        if run.status == "running":
            run.status, run.crashes = "queued", run.crashes + 1
            await self._record(claim, run)
            metrics.CRASHES.add(run.kind)
        await self._gate(job)
        if run.crashes >= MAX_CRASHES:
            reason = f"Given up: its worker died or lost Redis {run.crashes} times while running it."
            await self._finish(claim, run, await self._give_up(job, reason))
        elif run.crashes < _SUSPECT_CRASHES:
            await self._run(claim, run, job)
        elif self._suspect.locked():
            raise Postpone(_RETRY_SECONDS)
        else:
            # One at a time, or a job that kills its worker would get its neighbours given up too.
            async with self._suspect:
                await self._run(claim, run, job)

    async def _run(self, claim: Claim, run: Run, job: Job) -> None:
        started = now()
        if not run.started_at:
            metrics.QUEUE_SECONDS.observe(run.kind, seconds=(started - run.created_at).total_seconds())
        run.status, run.started_at = "running", run.started_at or started
        try:
            await self._record(claim, run)
            logger.info("run started", kind=run.kind, repo=run.repo, number=run.number)
            outcome = await self._outcome(job)
        except (Postpone, NewerFormat, asyncio.CancelledError):
            run.status = "queued"
            await self._record(claim, run)
            logger.info("run handed back")
            raise
        await self._finish(claim, run, outcome)
        metrics.RUN_SECONDS.observe(run.kind, seconds=(now() - started).total_seconds())

    async def _outcome(self, job: Job) -> Outcome:
        try:
            async with asyncio.timeout(self._seconds) as deadline:
                return await self._carry_out(job, self._store.log(job.run_id))
        except (Exception, asyncio.CancelledError) as error:
            if being_cancelled():
                raise asyncio.CancelledError from error  # also when the handler's clean-up failed
            if deadline.expired():
                return await self._give_up(job, f"Stopped at the time limit of {self._seconds:g} seconds.")
            cause = _first_cause(error)
            if isinstance(cause, (Postpone, NewerFormat, *_INTERRUPTIONS)):
                raise cause from None
            if isinstance(cause, Stopped):
                return Outcome("skipped", str(cause))
            if isinstance(cause, PullwrightError):
                logger.warning("run cut short", error=type(cause).__name__)
                return await self._give_up(job, str(cause))
            logger.exception("unexpected error")
            await self._give_up(job, describe_surprise(cause))
            return Outcome("failed", f"Unexpected error: {type(cause).__name__}: {cause}")

    async def _give_up(self, job: Job, cause: str) -> Outcome:
        """For a failure that the job has not reported on GitHub."""
        await owe(self._store.log(job.run_id), cause)
        return Outcome("failed", cause)

    async def _carry_out(self, job: Job, log: RunLog) -> Outcome:
        """Reviews and the agent choose where they can be stopped. A command can be anywhere."""
        await keep_job(log, job)
        async with log.stoppable() if job.kind == "command" else nullcontext():
            outcome = await self._handle(job, log)
        if outcome.status == "waiting" and await log.stop_reason() == CANCELLED:
            raise Postpone(0)  # it came after the job's last look
        return outcome

    async def _finish(self, claim: Claim, run: Run, outcome: Outcome) -> None:
        run.status, run.finished_at = "cancelled" if outcome.reason == CANCELLED else outcome.status, now()
        run.reason = storable(outcome.reason) if outcome.reason else None
        await self._record(claim, run)
        if self._tell:
            await self._tell(run)
        metrics.RUNS.add(run.kind, run.status)
        if run.ended:
            async with asyncio.timeout(ANSWER_SECONDS):
                await count_run(self._store.redis, run)
        logger.info(f"run {run.status}", detail=run.reason)

    async def _record(self, claim: Claim, run: Run) -> None:
        async with asyncio.timeout(ANSWER_SECONDS):
            if not await claim.renew():
                raise LeaseLost("another worker has taken the job")
            if run.finished:
                await self._store.redis.unlink(self._store.log(run.id).answers_key)
            await self._store.put(run)


def _first_cause(error: BaseException) -> BaseException:
    """Look through the groups that task groups wrap around an error."""
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
