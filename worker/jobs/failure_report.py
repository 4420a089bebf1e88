"""Says on GitHub that a job has failed, when the job itself could not. It does none of the job's work.

worker/jobs/retry.py decides when this is tried. Every function here is idempotent.
"""

import asyncio

from worker.command_syntax import parse_command
from worker.github.client import RepoClient
from worker.github.markers import check_external_id, group_external_id, pull_number_of_check, reply_marker
from worker.github.models import CheckRun, Pull
from worker.jobs.agent.progress import StatusComment
from worker.jobs.agent.publish import pushed_branch
from worker.jobs.agent.run_queue import IssueRunQueue
from worker.jobs.commands.context import ACCEPTED_STEP
from worker.jobs.review.check_run import CheckRunManager, ReviewCheckpoint
from worker.messages import AgentJob, CommandJob, FollowUpJob, IssueJob, Job, ReviewJob
from worker.render import agent, commands
from worker.render.checks import aborted_result, skipped_result
from worker.store.agent_record import AgentRecord
from worker.store.keys import pull_lock_name
from worker.store.pulls import CheckState, PullStore
from worker.store.repos import load_policy
from worker.store.run_context import RunContext
from worker.store.runs import Outcome, RunStore
from worker.webhooks.routing import is_explicit_request


async def post_failure_report(job: Job, github: RepoClient, run: RunContext, cause: str) -> None:
    """Post the cause where the job's result would have appeared, if anybody expects one."""
    if isinstance(job, ReviewJob):
        await _report_review(job, github, run, cause)
    elif isinstance(job, IssueJob | FollowUpJob):
        await _report_agent_run(job, github, run, cause)
    elif isinstance(job, CommandJob):
        await _report_command(job, github, run, cause)


async def _report_command(job: CommandJob, github: RepoClient, run: RunContext, cause: str) -> None:
    was_accepted = any(step.name == ACCEPTED_STEP for step in await RunStore(run.redis).steps(run.id))
    if not was_accepted and await asyncio.to_thread(parse_command, job.body) is None:
        return
    await github.post_comment(
        job.number, reply_marker(job.comment_id), commands.command_failed(cause), job.thread
    )


async def _report_review(job: ReviewJob, github: RepoClient, run: RunContext, cause: str) -> None:
    if await end_own_check(job, github, run, cause):
        return
    if job.trigger == "feedback" or not job.number:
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
    state = await CheckRunManager(run, github, job.repo_id, pull).load_state()
    if not latest or _is_outdated(latest, pull, state):
        await _end_check(job, github, run, cause, pull.head.sha, label)
    elif job.trigger in ("command", "rerun"):  # a new check would hide another run's result
        await github.post_comment(job.number, reply_marker(run.id), commands.command_failed(cause))


def _is_outdated(check: CheckRun, pull: Pull, state: CheckState | None) -> bool:
    """Return whether a check must not stand for this review: a draft's skip, or a pass on another base."""
    if check.conclusion == "skipped":
        return not pull.draft
    return check.conclusion in ("success", "neutral") and not state


async def end_own_check(job: ReviewJob, github: RepoClient, run: RunContext, cause: str) -> bool:
    """Complete the check that the run started. Return False if it never tried to start one."""
    checkpoint = await ReviewCheckpoint.load(run)
    if not (checkpoint and checkpoint.tried):
        return False
    await _end_check(job, github, run, cause, checkpoint.head, checkpoint.label)
    return True


async def _end_check(
    job: ReviewJob, github: RepoClient, run: RunContext, cause: str, head: str, label: str
) -> None:
    """Complete the check with that label as cut short, creating it first if it does not exist."""
    check = await github.start_check(head, label)
    if check.status == "completed":
        return
    number = pull_number_of_check(label)  # None for a merge group's check
    policy = await load_policy(run.redis, job.repo_id)
    history = (await PullStore(run.redis, job.repo_id, number or job.number).load()).history
    if policy.enabled:
        result = aborted_result(cause, policy, check.html_url, history)
        result = {key: value for key, value in result.items() if value}
    else:
        result = skipped_result(commands.REVIEWS_DISABLED)
    pull = await github.pull(number) if number else None
    if pull and pull.head.sha == head:
        async with run.try_lock(pull_lock_name(job.repo_id, pull.number)) as held:
            manager = CheckRunManager(run, github, job.repo_id, pull)
            state = await manager.load_state()
            # Through the manager, so that an override holds and a merge group gets the same answer.
            if held and (not state or state.check.id <= check.id):
                await manager.begin(check)
                await manager.conclude(check, result)
                return
    await github.finish_check(check, result)


async def _report_agent_run(job: AgentJob, github: RepoClient, run: RunContext, cause: str) -> None:
    await IssueRunQueue(run.redis, job.repo_id, job.number).remove(run)
    record = await AgentRecord.load(run)
    if record.ended or not (record.job or _is_certainly_requested(job)):
        return
    text = agent.not_started(cause)
    if report := await record.abort(cause):
        report.branch = await pushed_branch(run)
        text = agent.failed_status(report, run.id, on_pull=isinstance(job, FollowUpJob))
    await StatusComment(github, job.number, run, record).show_result(text)
    await record.end(run, Outcome("failed", cause), report)


def _is_certainly_requested(job: AgentJob) -> bool:
    """Return whether someone asked for the agent, as far as can be told without the repository's config.

    Every label and every review leads to a job, and most are not meant for the agent.
    """
    if isinstance(job, IssueJob):
        return is_explicit_request(job)
    return job.trigger not in ("review", "ci")


async def end_agent_run_silently(job: AgentJob, run: RunContext, outcome: Outcome) -> None:
    """End an agent run without posting: give up its turn, and drop its unmasked state."""
    await IssueRunQueue(run.redis, job.repo_id, job.number).remove(run)
    record = await AgentRecord.load(run)
    if record.job and not record.ended:
        await record.end(run, outcome, await record.abort(outcome.reason or ""))
