"""Posts the check on a merge group, from the results of its pull requests' own checks. It uses no model."""

from pullwright.config.loader import load_config
from pullwright.config.models import ReviewConfig
from pullwright.git.remote import list_remote_branches
from worker.base.interrupts import Defer
from worker.github.markers import group_external_id, pull_number_of_queue_branch, run_id_of_check
from worker.github.models import CheckRun, Pull
from worker.jobs.context import JobContext
from worker.jobs.retry import MERGE_GROUP_POLL_SECONDS, RETRYABLE_ERRORS, describe_failure
from worker.jobs.review.check_run import CheckRunManager
from worker.messages import ReviewJob
from worker.render import checks as render
from worker.render.checks import CheckResult
from worker.render.commands import REVIEWS_DISABLED
from worker.store.keys import pull_lock_name
from worker.store.repos import load_policy, update_policy
from worker.store.run_context import save_details
from worker.store.runs import Outcome, RunStore


async def check_merge_group(job: ReviewJob, context: JobContext) -> Outcome:
    """Post the group's check. The job is deferred while one of its pull requests is still being reviewed."""
    github, git, run, head = context.github, context.git, context.run, job.head
    assert head
    last_pull = await github.pull(job.number)
    await save_details(run, title=last_pull.title)
    config = await load_policy(run.redis, job.repo_id)
    failure = None
    try:
        commits = await git.fetch(
            {
                "group": head,
                "base": f"refs/heads/{last_pull.base.ref}",
                "default": f"refs/heads/{last_pull.base.repo.default_branch}",
            }
        )
        loaded = await load_config(git.repo, commits["default"])
        context.shadow.use_config(loaded)
        config = await update_policy(run.redis, job.repo_id, loaded)
        members = await _member_numbers(context, head, commits["base"])
        pulls = [await github.pull(number) for number in members if number != job.number]
        pulls.append(last_pull)
    except RETRYABLE_ERRORS:
        raise
    except Exception as error:
        failure = describe_failure(error)

    if not config.enabled:
        result = render.skipped_result(REVIEWS_DISABLED)
    elif failure:
        result = render.merge_group_failed_result(failure, config, last_pull.html_url)
    else:
        results = {pull.number: await _member_result(context, job.repo_id, pull, config) for pull in pulls}
        result = render.merge_group_result(results)
    check = await github.start_check(head, group_external_id(job.number))
    await github.finish_check(check, result)
    if failure:
        return Outcome("failed", failure)
    return Outcome("succeeded", f"{result['output']['title']}. The check is `{result['conclusion']}`.")


async def _member_numbers(context: JobContext, head: str, base: str) -> list[int]:
    """Return the group's pull requests, in queue order.

    A group holds all those that are ahead of it, and its check may be the only one that counts for them. They
    are recognised by their queue branches, since a squash or a rebase keeps none of their commits.
    """
    repo = context.git.repo
    tips = await list_remote_branches(repo, await context.github.remote())
    queued = {sha: number for name, sha in tips.items() if (number := pull_number_of_queue_branch(name))}
    commits = await repo.git("rev-list", "--first-parent", "--reverse", head, f"^{base}", "--")
    return [queued[sha] for sha in commits.decode().split() if sha in queued]


async def _member_result(context: JobContext, repo_id: int, pull: Pull, config: ReviewConfig) -> CheckResult:
    run = context.run
    is_being_reviewed = bool(await run.lock_holder(pull_lock_name(repo_id, pull.number)))
    state = await CheckRunManager(run, context.github, repo_id, pull).load_state()
    result = state.effective_result if state else None
    # A running review may be about to replace the `skipped` that the pull request got as a draft.
    if result and not (is_being_reviewed and result["conclusion"] == "skipped"):
        return result
    if is_being_reviewed or (state and await _is_review_deferred(context, state.check)):
        raise Defer(MERGE_GROUP_POLL_SECONDS)
    return render.unreviewed_member_result(config, pull.html_url)


async def _is_review_deferred(context: JobContext, check: CheckRun) -> bool:
    """Return whether the check's run is unfinished. While it waits for a slot or GitHub, it has no lock."""
    run = await RunStore(context.run.redis).get(run_id_of_check(check.external_id))
    return bool(run and not run.finished)
