"""Deletes data from Redis: runs that are old, and all of a repository that the App was removed from."""

from contextlib import suppress
from datetime import timedelta

import structlog

from pullwright.text import count
from worker.base.clock import now
from worker.base.errors import Defer
from worker.github.auth import GitHubApp
from worker.github.errors import GitHubError
from worker.github.repo_lookup import find_repo
from worker.jobs.agent.run_queue import IssueRunQueue
from worker.jobs.retry import REPO_GONE
from worker.messages import CLOSED_TRIGGER
from worker.queue.control import stop_runs
from worker.queue.producer import unschedule_reviews
from worker.redis import Redis
from worker.store.codec import UnreadableValue
from worker.store.keys import pull_lock_name
from worker.store.locks import try_lock
from worker.store.pulls import PullStore, ShadowStore
from worker.store.repos import RepoRemoval, delete_repos, load_due_removals, load_known_repos, register_repo
from worker.store.run_context import RunContext
from worker.store.runs import Run, RunStore, claim_expiry_pass, delete_runs, iter_runs
from worker.store.webhooks import IgnoredEvent, record_ignored_event

_EXPIRY_INTERVAL_SECONDS = 600  # it walks all keys, so it is rare
_WAIT_FOR_RUNS_SECONDS = 2
_WAIT_FOR_GITHUB_SECONDS = 60
_APP_REMOVED = "The App was removed from the repository."

logger = structlog.get_logger()


# Old runs


async def expire_runs_if_due(redis: Redis, days: float) -> None:
    """Expire old runs, unless some worker has done so lately."""
    interval_seconds = max(1, int(min(_EXPIRY_INTERVAL_SECONDS, days * 86400)))
    if not await claim_expiry_pass(redis, interval_seconds):
        return
    if deleted := await expire_runs(redis, days):
        logger.info("runs expired", runs=deleted)


async def expire_runs(redis: Redis, days: float) -> int:
    """Delete the runs that finished more than `days` ago, and return how many there were.

    A run that has waited that long for a person is stopped instead, and says so on GitHub. What a pull
    request or a repository has learnt is stored apart from the runs, and stays.
    """
    cutoff = now() - timedelta(days=days)
    expired = []
    async for run in iter_runs(redis, created_before=cutoff.timestamp()):
        if not run.finished or (run.finished_at or run.created_at) > cutoff:
            continue
        if run.status == "waiting":
            reason = f"It waited for {days:g} days, the limit in PULLWRIGHT_RUN_DAYS."
            await RunContext(redis, run.id).stop(reason)
            with suppress(Defer):
                await IssueRunQueue(redis, run.repo_id, run.number).wake(run.id)
            continue
        if run.trigger == CLOSED_TRIGGER:
            with suppress(UnreadableValue):  # one damaged history must not keep every run from expiring
                await _compact_history(redis, closing_run=run)
        expired.append(run.id)
    await delete_runs(redis, expired)
    return len(expired)


async def _compact_history(redis: Redis, closing_run: Run) -> None:
    """Drop the line hashes of a pull request that was closed long ago. Its findings and dismissals stay.

    A pull request that has been reviewed since it was closed is left alone.
    """
    repo_id, number = closing_run.repo_id, closing_run.number
    async with try_lock(redis, pull_lock_name(repo_id, number)) as held:
        if not held:
            return
        pull_store, shadow_store = PullStore(redis, repo_id, number), ShadowStore(redis, repo_id, number)
        record = await pull_store.load()
        last_review = await RunStore(redis).get(record.run) if record.run else None
        if last_review and last_review.created_at > closing_run.created_at:
            return
        if record.history.drop_fingerprints():
            await pull_store.save(record)
        shadow_history = await shadow_store.load()
        if shadow_history.drop_fingerprints():
            await shadow_store.save(shadow_history)


# Repositories that the App was removed from


async def process_removals(redis: Redis, app: GitHubApp) -> None:
    """Carry out the removals that are due, in one worker at a time."""
    if not await load_due_removals(redis):
        return
    async with try_lock(redis, "removals") as held:
        if held:
            for removal in await load_due_removals(redis):
                await _remove_repos(redis, app, removal)


async def _remove_repos(redis: Redis, app: GitHubApp, removal: RepoRemoval) -> None:
    """Delete the repositories' data. The removal stays scheduled until the end, so it survives a crash."""
    try:
        repo_ids = await _repos_to_remove(redis, app, removal)
    except GitHubError as error:
        logger.warning("removal put off", installation=removal.installation_id, cause=str(error))
        await removal.schedule(redis, _WAIT_FOR_GITHUB_SECONDS)
        return
    runs = [run async for run in iter_runs(redis) if run.repo_id in repo_ids]
    if await stop_runs(redis, runs, _APP_REMOVED):  # a job could write again what was deleted
        await removal.schedule(redis, _WAIT_FOR_RUNS_SECONDS)
        return
    if repo_ids:
        await record_ignored_event(redis, _removal_notice(removal, runs))
    await unschedule_reviews(redis, repo_ids)
    await delete_runs(redis, [run.id for run in runs])
    await delete_repos(redis, repo_ids)
    await removal.mark_done(redis)
    logger.info("data removed", installation=removal.installation_id, repositories=len(repo_ids))


async def _repos_to_remove(redis: Redis, app: GitHubApp, removal: RepoRemoval) -> set[int]:
    """Return the repositories that are really gone.

    A webhook can come late, when a repository has been added again or belongs to another installation.
    """
    installation_id = removal.installation_id
    known = await load_known_repos(redis)
    listed = {
        repo_id for repo_id in removal.repo_ids if known.get(repo_id, installation_id) == installation_id
    }
    if removal.uninstalled:  # this is final: installing again gives a new id
        return listed | {repo_id for repo_id, owner in known.items() if owner == installation_id}
    gone = set()
    for repo_id in listed:
        if location := await find_repo(app, installation_id, repo_id):
            await register_repo(redis, repo_id, location.installation_id)  # it may have been transferred
        else:
            gone.add(repo_id)
    return gone


def _removal_notice(removal: RepoRemoval, runs: list[Run]) -> IgnoredEvent:
    """Explain on the dashboard why runs have vanished. It names no repository, as nothing of one may stay."""
    installation_id = removal.installation_id
    if removal.uninstalled:
        event = "installation.deleted"
        reason = f"The App was uninstalled, so the runs and data of installation {installation_id}"
    else:
        event = "installation_repositories.removed"
        reason = f"Repositories left installation {installation_id}, so their runs and data"
    reason += " were removed."
    if interrupted := sum(run.reason in (REPO_GONE, _APP_REMOVED) for run in runs):
        reason += f" That cut {count(interrupted, 'run')} short, perhaps without a message on GitHub."
    return IgnoredEvent(event=event, reason=reason)
