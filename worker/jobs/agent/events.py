"""Two short jobs for events that start or stop agent runs: a failed commit status, and a withdrawal."""

from worker.github.client import RepoClient
from worker.jobs.agent.issue import issue_cancel_reason
from worker.jobs.agent.run_queue import IssueRunQueue
from worker.messages import FollowUpJob, StatusJob, WithdrawalJob, digest
from worker.queue.producer import enqueue
from worker.render import agent as render
from worker.store.run_context import RunContext, save_details
from worker.store.runs import Outcome, QueuedRun
from worker.store.stats import AgentPullState, is_agent_pull, record_agent_pull


async def queue_ci_follow_ups(job: StatusJob, github: RepoClient, run: RunContext) -> Outcome:
    """Queue a follow-up for each open pull request that a failed commit status is about.

    Unlike a check's event, a status's event does not name the pull request, so it is found by its branch.
    """
    owner = job.repo.split("/")[0]
    outcome = Outcome("skipped", "The commit has no open pull request.")
    for branch in job.branches:
        for pull in await github.session.get_all_pages("pulls", head=f"{owner}:{branch}"):
            dedup_id = f"status:{job.repo_id}:{job.status_id}:{pull['number']}"
            follow_up = FollowUpJob(
                run_id=digest(dedup_id),
                trigger="ci",
                ordered_at=job.at,
                source_id=job.status_id,
                head=job.head,
                **job.target_fields() | {"number": pull["number"]},
            )
            await run.add_step("queued", await enqueue(run.redis, follow_up, dedup_id))
            outcome = Outcome("succeeded", "An agent run is queued.")
    return outcome


async def stop_withdrawn_runs(job: WithdrawalJob, github: RepoClient, run: RunContext) -> Outcome:
    """Stop the agent after its label was removed, or its issue or pull request was closed.

    The sender needs no write access, since this can only prevent a push. A run that has not started yet will
    ask GitHub for itself.
    """
    outcome = Outcome("skipped", "There is no run to stop.")
    if state := await _record_pull_state(job, github, run):
        outcome = Outcome("succeeded", f"The agent's pull request is {state}.")
    run_queue = IssueRunQueue(run.redis, job.repo_id, job.number)
    for entry in await run_queue.unfinished():
        if reason := await _stop_reason(job, entry, github):
            await run_queue.stop([entry], reason)
            outcome = Outcome("succeeded", f"Stopped run {entry.run_id}. {reason}")
    return outcome


async def _stop_reason(job: WithdrawalJob, entry: QueuedRun, github: RepoClient) -> str | None:
    """Return why the event stops this run, if it does.

    A late webhook must not stop a run that was requested after it. So unless the event is clearly the later
    of the two, GitHub is asked for the current state.
    """
    if job.label and job.label.lower() != (entry.label or "").lower():
        return None
    requested_at, _ = entry.stamp
    is_after_request = requested_at < job.at
    if not entry.label:  # a run on a pull request
        is_closed = is_after_request or (await github.pull(job.number)).state != "open"
        return render.PULL_CLOSED if is_closed else None
    if is_after_request:
        return render.LABEL_REMOVED if job.label else render.ISSUE_CLOSED
    return await issue_cancel_reason(github, job.number, entry.label)


async def _record_pull_state(
    job: WithdrawalJob, github: RepoClient, run: RunContext
) -> AgentPullState | None:
    """If one of the agent's pull requests was closed, record its state for the statistics, and return it."""
    if job.label or not await is_agent_pull(run.redis, job.repo_id, job.number):
        return None
    pull = await github.session.get(f"pulls/{job.number}")
    state: AgentPullState = "merged" if pull["merged"] else pull["state"]
    await record_agent_pull(run.redis, job.repo_id, job.number, state)
    await save_details(run, title=pull["title"])
    return state
