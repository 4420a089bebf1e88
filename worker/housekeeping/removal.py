"""Removes from Redis all that is kept of a repository, once the App is no longer installed on it."""

import re
import time

import structlog
from redis.asyncio import Redis

from pullwright.text import count
from worker.github.auth import GitHubApp
from worker.github.errors import GitHubError
from worker.github.repo_lookup import find_repo
from worker.housekeeping.repositories import KNOWN_KEY, REMOVALS_KEY, Removal, known, remember
from worker.housekeeping.runs import delete_keys, delete_runs, runs_before
from worker.jobs.setbacks import GONE
from worker.pulls.notes import Notes
from worker.queue.connection import end_pause, queue_key
from worker.queue.later import forget_later
from worker.runs.ignored import IgnoredEvent, note_ignored
from worker.runs.record import Run
from worker.runs.statistics import forget_repository
from worker.runs.store import RunLog

# The day's counts are not here: they lapse by themselves, and installing again must not reset a limit.
_OWN_KEY = re.compile(r"pullwright:(?:pull|notes|agent|facts|branches):(\d+)(?::|$)")
_REMOVED = "The App was removed from the repository."
_WAIT_FOR_RUNS = 2
_WAIT_FOR_GITHUB = 60

logger = structlog.get_logger()


async def due_removals(redis: Redis) -> list[Removal]:
    stored = await redis.zrangebyscore(REMOVALS_KEY, "-inf", time.time())
    return list(map(Removal.model_validate_json, stored))


async def carry_out(redis: Redis, app: GitHubApp, removal: Removal) -> None:
    """It stays scheduled until all is gone, so a crash loses nothing."""
    try:
        repo_ids = await _gone(redis, app, removal)
    except GitHubError as error:
        logger.warning("removal put off", installation=removal.installation_id, cause=str(error))
        await removal.schedule(redis, _WAIT_FOR_GITHUB)
        return
    runs = [run async for run in runs_before(redis) if run.repo_id in repo_ids]
    if await _stop(redis, runs):
        await removal.schedule(redis, _WAIT_FOR_RUNS)
        return
    if repo_ids:
        await note_ignored(redis, _farewell(removal, runs))
    await forget_later(redis, repo_ids)
    await delete_runs(redis, [run.id for run in runs])
    await delete_keys(redis, _OWN_KEY, set(map(str, repo_ids)))
    for repo_id in repo_ids:
        await forget_repository(redis, repo_id)
        await Notes(redis).unlist(repo_id)
        await redis.execute_command("HDEL", KNOWN_KEY, repo_id)  # each worker then drops its caches
    await redis.zrem(REMOVALS_KEY, removal.model_dump_json())
    logger.info("data removed", installation=removal.installation_id, repositories=len(repo_ids))


def _farewell(removal: Removal, runs: list[Run]) -> IgnoredEvent:
    """For the dashboard, which loses the runs. It names no repository, as nothing of one may stay."""
    ours = removal.installation_id
    if removal.uninstalled:
        event = "installation.deleted"
        reason = f"The App was uninstalled, so the runs and data of installation {ours}"
    else:
        event = "installation_repositories.removed"
        reason = f"Repositories left installation {ours}, so their runs and data"
    reason += " were removed."
    if cut := sum(run.reason in (GONE, _REMOVED) for run in runs):
        reason += f" That cut {count(cut, 'run')} short, perhaps with no word on GitHub."
    return IgnoredEvent(event=event, reason=reason)


async def _gone(redis: Redis, app: GitHubApp, removal: Removal) -> set[int]:
    """A webhook can come late, when the repository has been added again, or has another installation."""
    installations, ours = await known(redis), removal.installation_id
    listed = {repo_id for repo_id in removal.repo_ids if installations.get(repo_id, ours) == ours}
    if removal.uninstalled:  # which is final: installing again gives a new id
        return listed | {repo_id for repo_id, its in installations.items() if its == ours}
    return {repo_id for repo_id in listed if not await _is_installed(redis, app, ours, repo_id)}


async def _is_installed(redis: Redis, app: GitHubApp, installation_id: int, repo_id: int) -> bool:
    """A repository that was transferred into another installation keeps its data."""
    if place := await find_repo(app, installation_id, repo_id):
        await remember(redis, repo_id, place.installation_id)
    return place is not None


async def _stop(redis: Redis, runs: list[Run]) -> bool:
    """Whether any still has a job, which could write again what was removed."""
    async with redis.pipeline(transaction=False) as steps:
        for run in runs:
            steps.zscore(queue_key(run.kind), run.id)
        busy = [run for run, due in zip(runs, await steps.execute(), strict=True) if due is not None]
    for run in busy:
        await RunLog(redis, run.id).stop(_REMOVED)
        if run.status == "queued":
            await end_pause(redis, run.kind, run.id)
    return bool(busy)
