"""Takes an agent run from its order to its next wait or its end. Any step may be done again after a crash."""

import asyncio

from pullwright.agent.report import AgentReport, build_report
from pullwright.agent.state import AgentState
from pullwright.config.loader import LoadedConfig, load_config
from pullwright.errors import UsageError
from worker.github import agent_wording as wording
from worker.github import waiting_wording
from worker.github.layout import paragraphs
from worker.github.markers import marker
from worker.jobs.agent.assignment import SWITCHED_OFF, Mainline, Refusal
from worker.jobs.agent.desk import Entry
from worker.jobs.agent.follow_up import FollowUpAssignment
from worker.jobs.agent.issue import IssueAssignment
from worker.jobs.agent.observer import RunObserver
from worker.jobs.agent.publication import pushed_branch, was_pushed
from worker.jobs.agent.record import AgentRecord
from worker.jobs.agent.status_comment import StatusComment
from worker.jobs.agent.working import work_on
from worker.jobs.context import PASSING, JobContext, cause_of
from worker.queue.control import pull_opened_since
from worker.queue.messages import AgentJob, IssueJob
from worker.queue.postponing import Postpone
from worker.runs.record import BEHIND_ANOTHER, Outcome
from worker.runs.stopping import Stopped
from worker.runs.store import RunStore

_BUSY_PAUSE = 1
_REPLACED = "A newer run takes over."


async def run_agent(job: AgentJob, context: JobContext) -> Outcome:
    return await _Run(job, context, await AgentRecord.load(context.run)).carry_out()


class _Run:
    def __init__(self, job: AgentJob, context: JobContext, record: AgentRecord) -> None:
        self._job = job
        self._context = context
        self._record = record
        self._work = (
            IssueAssignment(job, context) if isinstance(job, IssueJob) else FollowUpAssignment(job, context)
        )
        self._desk = self._work.desk
        self._status = StatusComment(context.github, job.number, context.run, record)
        self._loaded = LoadedConfig()

    async def carry_out(self) -> Outcome:
        try:
            outcome = Outcome(*self._record.ended) if self._record.ended else await self._attempt()
        except Stopped as stop:
            outcome = await self._stopped(str(stop))
        except PASSING:
            raise
        except Exception as error:
            outcome = await self._fail(cause_of(error))
        if outcome.status != "waiting":
            await self._desk.leave(self._context.run)
        return outcome

    async def _attempt(self) -> Outcome:
        context, run = self._context, self._context.run
        pushed = await was_pushed(context)  # after that it is too late to stop
        if not pushed:
            await run.heed_stop()
        mainline = await self._mainline()
        if not self._record.state and (held_back := await self._admit(mainline)):
            return held_back
        async with run.exclusive(self._desk.name) as held:
            if not held:
                raise Postpone(_BUSY_PAUSE)
            if not pushed:
                await self._check(mainline)
            state = self._record.state or await self._begin(mainline)
            if isinstance(state, Refusal):
                return await self._refuse(state)
            observer = RunObserver(
                context.github, self._job.number, run, self._record, self._status, context.settings.data_dir
            )
            pushed = pushed or await work_on(self._work, state, mainline, observer)
            report = await asyncio.to_thread(build_report, state)
            if not pushed:
                return await (self._wait(report) if report.wait else self._end_unpublished(report))
            report.branch = pushed.branch
            published = await self._work.announce(state, report, pushed, mainline)
            return await self._end(Outcome("succeeded", published.reason), published.post, report)

    async def _mainline(self) -> Mainline:
        context = self._context
        default = (await context.github.repository()).default_branch
        commit = await context.git.fetch_one("default", f"refs/heads/{default}")
        self._loaded = await load_config(context.git.repo, commit)
        return Mainline(self._loaded, commit, self._loaded.config.agent.base or default)

    async def _admit(self, mainline: Mainline) -> Outcome | None:
        """None once it is the run's turn."""
        job, run, work = self._job, self._context.run, self._work
        if not self._record.job:
            if reason := await work.not_an_order(mainline.loaded):
                return Outcome("skipped", reason)
            if not await self._desk.claim(job.order, run):
                return Outcome("skipped", "Another run has answered this order.")
            if refusal := await work.refusal(mainline):
                return await self._refuse(refusal)
            if reason := await self._why_retry_is_stale():
                return Outcome("skipped", reason)
            self._record.job = job
            await self._record.save(run)
        stamp = await self._desk.stamp(run, job.ordered_at)
        label = work.label(mainline) if isinstance(work, IssueAssignment) else None
        await self._desk.enter(Entry(run_id=run.id, stamp=stamp, label=label))
        if isinstance(job, IssueJob) or job.trigger == "retry":
            await self._desk.halt(stamp, _REPLACED)
        turns = await self._desk.live()
        await run.heed_stop()
        if turns[0].run_id == run.id:
            return None
        await self._desk.call_next()  # a run that was given up has not
        if not self._unasked:
            await self._status.show_progress(wording.queued(run.id))
        return Outcome("waiting", BEHIND_ANOTHER)

    async def _why_retry_is_stale(self) -> str | None:
        """Check an operator's retry again, since another run may have begun while it was queued."""
        redis = self._context.run.redis
        run = await RunStore(redis).get(self._context.run.id)
        if not run or not run.retry_of:
            return None
        for entry in (await self._desk.live())[:1]:
            return f"Run {entry.run_id} began while this retry was queued, and is left to finish."
        if opened := await pull_opened_since(redis, self._job, run.created_at):
            return f"Pull request #{opened[1]} was opened while this retry was queued."
        return None

    @property
    def _unasked(self) -> bool:
        """Nobody waits for word from a run on red CI that has not begun."""
        return not isinstance(self._job, IssueJob) and self._job.trigger == "ci" and not self._record.state

    async def _check(self, mainline: Mainline) -> None:
        if mainline.loaded.errors:
            raise UsageError("The repository's config has mistakes, so what it protects is not known.")
        if not mainline.loaded.config.agent.enabled:
            raise Stopped(SWITCHED_OFF)
        if reason := await self._work.withdrawn(mainline):
            raise Stopped(reason)

    async def _begin(self, mainline: Mainline) -> AgentState | Refusal:
        state = await self._work.begin(mainline)
        if isinstance(state, AgentState):
            state.facts = await self._work.memory.facts()
            self._record.remark = wording.occasion(self._job)
        return state

    async def _wait(self, report: AgentReport) -> Outcome:
        """In comments of their own: an edit notifies nobody, and what is approved must stay as it was."""
        assert report.wait
        job, run, wait = self._job, self._context.run, report.wait
        await self._status.show_progress(waiting_wording.paused(report, run.id, self._record.remark))
        *pages, request = await asyncio.to_thread(
            waiting_wording.posts, report, not isinstance(job, IssueJob)
        )
        marks = [marker("diff", f"{run.id}:{wait.hash}:{page}") for page in range(len(pages))]
        for mark, text in zip(
            [*marks, marker("wait", f"{run.id}:{wait.hash}")], [*pages, request], strict=True
        ):
            await self._context.github.post_comment(job.number, mark, text)
        await run.step("waiting", wait.text)
        return Outcome("waiting", wait.text)

    async def _refuse(self, refusal: Refusal) -> Outcome:
        if not refusal.post and self._record.job and not self._unasked:
            refusal = Refusal(refusal.reason, wording.not_started(refusal.reason))
        return await self._end(Outcome("skipped", refusal.reason), refusal.post)

    async def _stopped(self, reason: str) -> Outcome:
        report = await self._record.cut_short(reason)
        text = wording.stopped(reason, report, self._context.run.id)
        return await self._end(Outcome("skipped", reason), None if self._unasked else text, report)

    async def _fail(self, cause: str) -> Outcome:
        if report := await self._record.cut_short(cause):
            report.branch = await pushed_branch(self._context.run)
            return await self._end_unpublished(report)
        ours = self._record.job or not await self._work.not_an_order(self._loaded)
        advice = wording.AGAIN if isinstance(self._job, IssueJob) else "`/agent fix ...` asks again."
        text = wording.not_started(cause, self._loaded.errors, advice) if ours else None
        return await self._end(Outcome("failed", cause), text)

    async def _end_unpublished(self, report: AgentReport) -> Outcome:
        run_id, on_pull = self._context.run.id, not isinstance(self._job, IssueJob)
        merging = bool(self._record.state and self._record.state.merge)
        if report.status == "already_done":
            return await self._end(
                Outcome("succeeded", report.reason), wording.already_done(report, run_id), report
            )
        return await self._end(
            Outcome("failed", report.reason), wording.failed(report, run_id, on_pull, merging), report
        )

    async def _end(self, outcome: Outcome, text: str | None, report: AgentReport | None = None) -> Outcome:
        if text:
            await self._status.show_result(paragraphs(wording.occasion(self._job), text))
        if text or self._record.job:
            await self._record.end(self._context.run, outcome, report)
        return outcome
