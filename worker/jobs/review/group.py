"""The check on a merge group, from what its pull requests' own checks said. Calls no model."""

from pullwright.config.loader import load_config
from pullwright.config.models import ReviewConfig
from pullwright.git.remote import list_remote_branches
from worker.github import check_wording
from worker.github.command_wording import SWITCHED_OFF
from worker.github.gate_wording import Result, group_result
from worker.github.markers import group_label
from worker.github.merge_queue import queued_pull
from worker.github.models import Pull
from worker.jobs.context import PASSING, JobContext, cause_of
from worker.pulls.policy import last_policy, note_policy
from worker.pulls.record import pull_lease
from worker.pulls.standing import Gate, Standing
from worker.queue.messages import ReviewJob
from worker.queue.postponing import Postpone
from worker.runs.details import show
from worker.runs.record import Outcome
from worker.runs.store import RunStore

_REVIEW_PAUSE = 5


async def check_group(job: ReviewJob, context: JobContext) -> Outcome:
    github, git, run, head = context.github, context.git, context.run, job.head
    assert head
    last = await github.pull(job.number)
    await show(run, title=last.title)
    config, cause = await last_policy(run.redis, job.repo_id), None
    try:
        branch = {"base": last.base.ref, "default": last.base.repo.default_branch}
        commits = await git.fetch({"group": head} | {name: f"refs/heads/{branch[name]}" for name in branch})
        loaded = await load_config(git.repo, commits["default"])
        context.shadow.use_config(loaded)
        config = await note_policy(run.redis, job.repo_id, loaded)
        ahead = [number for number in await _members(context, head, commits["base"]) if number != job.number]
        pulls = [*[await github.pull(number) for number in ahead], last]
    except PASSING:
        raise
    except Exception as error:
        cause = cause_of(error)
    if not config.enabled:
        result = check_wording.check_skipped(SWITCHED_OFF)
    elif cause:
        result = check_wording.check_not_reviewed(cause, config, last.html_url, "re-run this check")
    else:
        result = group_result({pull.number: await _result(context, job, pull, config) for pull in pulls})
    await github.finish_check(await github.start_check(head, group_label(job.number)), result)
    if cause:
        return Outcome("failed", cause)
    return Outcome("succeeded", f"{result['output']['title']}. The check is `{result['conclusion']}`.")


async def _members(context: JobContext, head: str, base: str) -> list[int]:
    """In the queue's order. A group holds all that are ahead, and may be the only one whose check counts.

    They are known by their branches, since a squash or a rebase leaves none of a pull request's commits.
    """
    repo = context.git.repo
    tips = await list_remote_branches(repo, await context.github.remote())
    queued = {sha: number for name, sha in tips.items() if (number := queued_pull(name))}
    commits = await repo.git("rev-list", "--first-parent", "--reverse", head, f"^{base}", "--")
    return [queued[sha] for sha in commits.decode().split() if sha in queued]


async def _result(context: JobContext, job: ReviewJob, pull: Pull, config: ReviewConfig) -> Result:
    run = context.run
    under_way = await run.holder(pull_lease(job.repo_id, pull.number))
    standing = await Gate(run.redis, context.github, job.repo_id, pull).standing()
    shown = standing.shown if standing else None
    if shown and not (under_way and shown["conclusion"] == "skipped"):  # a draft's may be about to go
        return shown
    if under_way or (standing and await _is_put_off(context, standing)):
        raise Postpone(_REVIEW_PAUSE)
    cause, remedy = "No result is stored for its head.", "comment `/agent review` there"
    return check_wording.check_not_reviewed(cause, config, pull.html_url, remedy)


async def _is_put_off(context: JobContext, standing: Standing) -> bool:
    """A review that waits for its turn, or for GitHub, holds no lease."""
    run = await RunStore(context.run.redis).get(standing.check.external_id.partition(":")[2])
    return bool(run and not run.finished)
