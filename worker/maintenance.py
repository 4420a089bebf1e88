"""The periodic tasks that run beside a worker's jobs: redelivery, data retention and cache cleaning."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import structlog
from pydantic import BaseModel

from pullwright.data_format import NewerFormat
from pullwright.git.errors import GitError
from pullwright.sandbox.backends.bubblewrap import kill_orphaned_sandboxes
from pullwright.sandbox.files import disk_usage
from pullwright.sandbox.folders import remove_abandoned, remove_tree
from pullwright.settings import Settings
from pullwright.text import count
from worker.base.clock import now
from worker.base.disk import DiskFull
from worker.base.interrupts import Defer, LeaseLost
from worker.git_cache import RepoCachePaths
from worker.github.app_client import GitHubApp, find_repo
from worker.github.errors import GitHubError, RateLimited, RequestRejected
from worker.jobs.agent.run_queue import IssueRunQueue
from worker.jobs.retry import REPO_GONE
from worker.leases import LEASE_TIMING, confirm_leases
from worker.messages import CLOSED_TRIGGER
from worker.queue.control import stop_runs
from worker.queue.health import check_format
from worker.queue.producer import enqueue_due_reviews, unschedule_reviews
from worker.redis import REDIS_TIMEOUT_SECONDS, Redis, RedisError, connect
from worker.store.codec import UnreadableValue
from worker.store.keys import pull_lock_name
from worker.store.pulls import PullStore, ShadowStore
from worker.store.repos import RepoRemoval, delete_repos, load_due_removals, load_known_repos, register_repo
from worker.store.run_context import RunContext, try_lock
from worker.store.runs import Run, RunStore, claim_expiry_pass, delete_runs, iter_runs
from worker.store.webhooks import (
    FailedDelivery,
    IgnoredEvent,
    RedeliveryState,
    RedeliveryStore,
    record_ignored_event,
)

_Task = Callable[[], Awaitable[None]]

_REPACK_INTERVAL_SECONDS = 600
_ORPHAN_INTERVAL_SECONDS = 60  # it walks all processes
_TASK_TIMEOUT_SECONDS = 600
_FAILURE_BACKOFF_SECONDS = 60

logger = structlog.get_logger()


@asynccontextmanager
async def running_maintenance(settings: Settings, app: GitHubApp) -> AsyncIterator[None]:
    """Run the maintenance tasks in the background while the block runs."""
    assert settings.redis_url
    async with connect(settings.redis_url.get_secret_value()) as redis:

        async def if_format_known(task: _Task) -> None:
            await check_format(redis)
            await task()

        data_tasks = [
            partial(_process_removals, redis, app),
            partial(enqueue_due_reviews, redis),
            partial(_expire_runs_if_due, redis, settings.run_days),
        ]
        disk = DiskCleaner(settings, redis)
        loops = [
            *(_repeat(partial(if_format_known, task)) for task in data_tasks),
            _repeat(disk.sweep),
            _repeat(disk.repack, _REPACK_INTERVAL_SECONDS),
            _repeat(partial(asyncio.to_thread, remove_abandoned)),
            _repeat(partial(asyncio.to_thread, kill_orphaned_sandboxes), _ORPHAN_INTERVAL_SECONDS),
        ]
        if settings.redelivery_seconds:
            loops.append(_repeat(Redeliverer(redis, app, settings.redelivery_seconds).check_if_due))
        running = list(map(asyncio.create_task, loops))
        try:
            yield
        finally:
            for loop in running:
                loop.cancel()
            await asyncio.wait(running, timeout=1)


async def _repeat(task: _Task, interval_seconds: float | None = None) -> None:
    """Run the task for ever, whatever it raises. By default the interval follows from the lease time."""
    while True:
        try:
            async with asyncio.timeout(_TASK_TIMEOUT_SECONDS):
                await task()
        except (RedisError, LeaseLost, TimeoutError):
            pass  # the queues report an outage
        except NewerFormat as error:
            logger.error("housekeeping left for a later release", cause=str(error))
            await asyncio.sleep(_FAILURE_BACKOFF_SECONDS)
        except Exception:
            logger.exception("housekeeping failed")
            await asyncio.sleep(_FAILURE_BACKOFF_SECONDS)
        await asyncio.sleep(interval_seconds or LEASE_TIMING.sweep_interval)


# Webhooks that did not get through. GitHub never repeats one by itself.

MAX_REDELIVERIES = 8
_REDELIVERY_BACKOFF_FACTOR = 3
_MAX_DELIVERY_PAGES = 200
_GITHUB_RETENTION_SECONDS = 7 * 86400  # on GitHub Enterprise Server; github.com keeps deliveries for 3 days
_OVERLAP_SECONDS = 300  # an attempt can be listed some time after it was made


class _DeliveryAttempt(BaseModel):
    id: int
    guid: str
    delivered_at: datetime
    status_code: int | None  # 0 if there was no answer


class Redeliverer:
    """Reads GitHub's log of deliveries, once an interval for all workers together, and retries failures."""

    def __init__(self, redis: Redis, app: GitHubApp, interval_seconds: int) -> None:
        self._redis = redis
        self._store = RedeliveryStore(redis)
        self._app = app
        self._interval_seconds = interval_seconds
        self._urgent = True  # at the start, and after Redis was unreachable

    async def check_if_due(self) -> None:
        """Check for failed deliveries if the interval is over, or if some have probably just been missed."""
        urgent = self._urgent
        self._urgent = True  # stays set if this call fails
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):  # a Redis that hangs is unreachable too
            is_due = await self._store.claim_check(self._interval_seconds)
        if is_due or (urgent and not await self._store.is_rate_limited()):
            async with try_lock(self._redis, "redelivery") as held:
                if held:
                    await self._check()
        self._urgent = False

    async def _check(self) -> None:
        state = await self._store.load()
        try:
            await self._update_failures(state)
            await self._store.save(state)
            try:
                for guid, failure in sorted(state.failures.items(), key=lambda pair: pair[1].id):
                    if self._is_due(failure, state.last_success):
                        await self._request_redelivery(guid, failure)
            finally:
                await self._store.save(state)
        except GitHubError as error:
            logger.warning("could not recover deliveries", cause=str(error))
            if isinstance(error, RateLimited):
                await self._store.pause_for_rate_limit(max(self._interval_seconds, math.ceil(error.seconds)))

    async def _update_failures(self, state: RedeliveryState) -> None:
        """Read all new attempts. GitHub's own filter for failures would miss timeouts and later successes."""
        oldest_kept = time.time() - _GITHUB_RETENTION_SECONDS
        delivered = set()
        async for attempt in self._list_attempts(since=max(state.read_to - _OVERLAP_SECONDS, oldest_kept)):
            at = attempt.delivered_at.timestamp()
            state.read_to = max(state.read_to, at)
            if 200 <= (attempt.status_code or 0) < 300:
                delivered.add(attempt.guid)
                state.last_success = max(state.last_success, at)
            else:
                failure = state.failures.setdefault(attempt.guid, FailedDelivery(id=attempt.id, at=at))
                failure.at = max(failure.at, at)
        state.failures = {
            guid: failure
            for guid, failure in state.failures.items()
            if guid not in delivered and failure.at >= oldest_kept
        }

    async def _list_attempts(self, since: float) -> AsyncIterator[_DeliveryAttempt]:
        """Yield the attempts back to a Unix time, newest first."""
        url = "/app/hook/deliveries?per_page=100"
        for _ in range(_MAX_DELIVERY_PAGES):
            page = await self._app.response("GET", url)
            for attempt in map(_DeliveryAttempt.model_validate, page.json()):
                if attempt.delivered_at.timestamp() < since:
                    return
                yield attempt
            url = page.links.get("next", {}).get("url", "")
            if not url:
                return
        logger.warning("older deliveries were not looked at", pages=_MAX_DELIVERY_PAGES)

    def _is_due(self, failure: FailedDelivery, last_success: float) -> bool:
        """Back off exponentially, unless a delivery that got through shows that the receiver is back."""
        if failure.asks > MAX_REDELIVERIES:
            return False
        factor: int = (
            1 if last_success > failure.asked_at else _REDELIVERY_BACKOFF_FACTOR ** max(failure.asks - 1, 0)
        )
        return time.time() >= failure.asked_at + factor * self._interval_seconds

    async def _request_redelivery(self, guid: str, failure: FailedDelivery) -> None:
        if failure.asks >= MAX_REDELIVERIES:
            _give_up(guid, failure, f"It failed {MAX_REDELIVERIES} more times.")
            return
        await confirm_leases()
        try:
            await self._app.response("POST", f"/app/hook/deliveries/{failure.id}/attempts")
        except RequestRejected as refusal:  # for example, because it is too old
            _give_up(guid, failure, str(refusal))
            return
        failure.asks += 1
        failure.asked_at = time.time()
        logger.info("delivery asked for again", delivery=guid)


def _give_up(guid: str, failure: FailedDelivery, cause: str) -> None:
    failure.asks = MAX_REDELIVERIES + 1
    logger.error("delivery given up", delivery=guid, cause=cause)


# Old runs

_EXPIRY_INTERVAL_SECONDS = 600  # it walks all keys, so it is rare


async def _expire_runs_if_due(redis: Redis, days: float) -> None:
    """Expire old runs, unless some worker has done so lately."""
    interval_seconds = max(1, int(min(_EXPIRY_INTERVAL_SECONDS, days * 86400)))
    if await claim_expiry_pass(redis, interval_seconds) and (deleted := await expire_runs(redis, days)):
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

_WAIT_FOR_RUNS_SECONDS = 2
_WAIT_FOR_GITHUB_SECONDS = 60
_APP_REMOVED = "The App was removed from the repository."


async def _process_removals(redis: Redis, app: GitHubApp) -> None:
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
        logger.warning("removal deferred", installation=removal.installation_id, cause=str(error))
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


# The caches in one data folder, which several workers may share


@dataclass(frozen=True)
class _CacheUsage:
    used_at: float
    size: int


class DiskCleaner:
    """Evicts and repacks repositories' caches, and removes the work trees of runs that have finished."""

    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings = settings
        self._redis = redis
        self._usage: dict[RepoCachePaths, _CacheUsage] = {}
        self._used_at_last_repack: dict[RepoCachePaths, float] = {}

    async def sweep(self) -> None:
        await self._evict_caches()
        await self._remove_stale_work_trees()

    async def repack(self) -> None:
        """Repack the caches that have been used since. Each fetch adds files, and many make git slow."""
        caches = await asyncio.to_thread(RepoCachePaths.all, self._settings)
        before = self._used_at_last_repack
        self._used_at_last_repack = {cache: cache.used_at() for cache in caches}
        for cache in caches:
            if before.get(cache) != self._used_at_last_repack[cache]:
                try:
                    await cache.repack()
                except (GitError, DiskFull) as error:
                    logger.warning("cache not repacked", repo_id=cache.repo_id, cause=repr(error))

    async def _evict_caches(self) -> None:
        """Remove unknown and long-unused caches, and the least recently used while there is too much."""
        caches = await asyncio.to_thread(RepoCachePaths.all, self._settings)
        if not caches:
            return
        known = await load_known_repos(self._redis)  # read second, since a job registers its repository first
        self._usage = {cache: await self._measure(cache) for cache in caches}
        excess = sum(usage.size for usage in self._usage.values()) - self._settings.cache_gb * 1e9
        unused_since = time.time() - self._settings.run_days * 86400
        for cache in sorted(caches, key=lambda each: (each.repo_id in known, self._usage[each].used_at)):
            usage = self._usage[cache]
            should_go = excess > 0 or cache.repo_id not in known or usage.used_at < unused_since
            if should_go and await asyncio.to_thread(cache.clear):
                excess -= usage.size
                logger.info("cache removed", repo_id=cache.repo_id, bytes=usage.size)

    async def _measure(self, cache: RepoCachePaths) -> _CacheUsage:
        """Return a cache's size. Its files are walked only if a job has begun or ended there since."""
        used_at = cache.used_at()
        last = self._usage.get(cache)
        if last and last.used_at == used_at:
            return last
        folders = [path for path in (cache.git, cache.cache) if path.exists()]
        return _CacheUsage(used_at, await disk_usage(folders) if folders else 0)

    async def _remove_stale_work_trees(self) -> None:
        """Remove the trees that a killed worker left behind, once their run has finished elsewhere."""
        try:
            folders = list(self._settings.work_dir.iterdir())
        except FileNotFoundError:
            return
        for folder in folders:
            run = await RunStore(self._redis).get(folder.name)
            if not run or run.finished:
                await asyncio.to_thread(remove_tree, folder)
