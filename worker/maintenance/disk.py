"""Keeps the caches in one data folder within bounds. Several workers may share the folder."""

import asyncio
import time
from dataclasses import dataclass

import structlog

from pullwright.git.errors import GitError
from pullwright.sandbox.folders import remove_tree
from pullwright.sandbox.host import disk_usage
from pullwright.settings import Settings
from worker.base.disk import DiskFull
from worker.git_cache import RepoCachePaths
from worker.redis import Redis
from worker.store.repos import load_known_repos
from worker.store.runs import RunStore

logger = structlog.get_logger()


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
