"""Says on GitHub that a job has failed, when the job itself could not. It does none of the job's work."""

import asyncio

from worker.command_syntax import parse_command
from worker.github.client import RepoClient
from worker.github.markers import check_external_id, group_external_id, pull_number_of_check, reply_marker
from worker.jobs.agent.desk import Desk
from worker.jobs.agent.progress import StatusComment
from worker.jobs.agent.publish import pushed_branch
from worker.jobs.commands.context import ACCEPTED_STEP
from worker.jobs.review.check_run import ReviewCheckpoint
from worker.limits.served import is_asked_for
from worker.pulls.policy import last_policy
from worker.pulls.record import PullStore, pull_lease
from worker.pulls.standing import Gate
from worker.queue.messages import AgentJob, CommandJob, FollowUpJob, IssueJob, Job, ReviewJob
from worker.render import agent, commands
from worker.render.checks import aborted_result, skipped_result
from worker.runs.record import Outcome
from worker.runs.store import RunLog, RunStore
from worker.store.agent_record import AgentRecord


async def explain_failure(job: Job, github: RepoClient, run: RunLog, cause: str) -> None:
    if isinstance(job, ReviewJob):
        await _review(job, github, run, cause)
    elif isinstance(job, IssueJob | FollowUpJob):
        await _agent(job, github, run, cause)
    elif isinstance(job, CommandJob):
        await _command(job, github, run, cause)


async def _command(job: CommandJob, github: RepoClient, run: RunLog, cause: str) -> None:
    is_taken_up = any(step.name == ACCEPTED_STEP for step in await RunStore(run.redis).steps(run.id))
    if not is_taken_up and await asyncio.to_thread(parse_command, job.body) is None:
        return
    await github.post_comment(
        job.number, reply_marker(job.comment_id), commands.command_failed(cause), job.thread
    )


async def end_own_check(job: ReviewJob, github: RepoClient, run: RunLog, cause: str) -> bool:
    """False if the run never tried to start one."""
    progress = await ReviewCheckpoint.load(run)
    if not (progress and progress.tried):
        return False
    await _end_check(job, github, run, cause, progress.head, progress.label)
    return True


async def _review(job: ReviewJob, github: RepoClient, run: RunLog, cause: str) -> None:
    if await end_own_check(job, github, run, cause) or job.trigger == "feedback" or not job.number:
        return
    if job.trigger == "group" and job.head:
        await _end_check(job, github, run, cause, job.head, group_external_id(job.number))
        return
    pull = await github.pull(job.number)
    if pull.state != "open":
        return
    label = check_external_id(job.number, run.id)
    others = [check for check in await github.checks(pull.head.sha) if check.external_id != label]
    latest = max(others, key=lambda check: check.id, default=None)
    standing = await Gate(run.redis, github, job.repo_id, pull).standing()
    # Neither a draft's `skipped` nor a pass against another base may stand for this review.
    if (
        not latest
        or (latest.conclusion == "skipped" and not pull.draft)
        or (latest.conclusion in ("success", "neutral") and not standing)
    ):
        await _end_check(job, github, run, cause, pull.head.sha, label)
    elif job.trigger in ("command", "rerun"):  # a new check would hide another run's result
        await github.post_comment(job.number, reply_marker(run.id), commands.command_failed(cause))


async def _end_check(
    job: ReviewJob, github: RepoClient, run: RunLog, cause: str, head: str, label: str
) -> None:
    check = await github.start_check(head, label)
    if check.status == "completed":
        return
    number, policy = pull_number_of_check(label), await last_policy(run.redis, job.repo_id)
    history = (await PullStore(run.redis, job.repo_id, number or job.number).load()).history
    result = aborted_result(cause, policy, check.html_url, history)
    result = {key: value for key, value in result.items() if value}
    if not policy.enabled:
        result = skipped_result(commands.REVIEWS_DISABLED)
    if number and (pull := await github.pull(number)).head.sha == head:
        async with run.exclusive(pull_lease(job.repo_id, number)) as held:
            gate = Gate(run.redis, github, job.repo_id, pull)
            standing = await gate.standing()
            # Through the gate, so that an override holds and a merge group gets the same answer.
            if held and (not standing or standing.check.id <= check.id):
                await gate.begin(check)
                await gate.conclude(check, result)
                return
    await github.finish_check(check, result)


async def _agent(job: AgentJob, github: RepoClient, run: RunLog, cause: str) -> None:
    await Desk(run.redis, job.repo_id, job.number).leave(run)
    record = await AgentRecord.load(run)
    if record.ended or not (record.job or _is_surely_an_order(job)):
        return
    text = agent.not_started(cause)
    if report := await record.abort(cause):
        report.branch = await pushed_branch(run)
        text = agent.failed_status(report, run.id, on_pull=isinstance(job, FollowUpJob))
    await StatusComment(github, job.number, run, record).show_result(text)
    await record.end(run, Outcome("failed", cause), report)


async def end_agent_run(job: AgentJob, run: RunLog, outcome: Outcome) -> None:
    """End an agent run with no word on GitHub: give up its turn, and drop its unmasked state."""
    await Desk(run.redis, job.repo_id, job.number).leave(run)
    record = await AgentRecord.load(run)
    if record.job and not record.ended:
        await record.end(run, outcome, await record.abort(outcome.reason or ""))


def _is_surely_an_order(job: AgentJob) -> bool:
    """Without the repository's config. Every label and every review leads to a job."""
    if isinstance(job, IssueJob):
        return is_asked_for(job)
    return job.trigger not in ("review", "ci")
