"""Keeps one data folder's caches within bounds. Several workers may share it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
from redis.asyncio import Redis

from pullwright.git.errors import GitError
from pullwright.sandbox.files import disk_usage
from pullwright.sandbox.scratch import remove_tree
from pullwright.settings import Settings
from worker.disk_faults import DiskFull
from worker.git_cache import RepoCachePaths
from worker.housekeeping.repositories import known
from worker.runs.store import RunStore

logger = structlog.get_logger()


@dataclass(frozen=True)
class _Measure:
    used_at: float
    size: int


class Disk:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._redis = settings, redis
        self._measures: dict[RepoCachePaths, _Measure] = {}
        self._repacked: dict[RepoCachePaths, float] = {}  # when each had last been used then

    async def sweep(self) -> None:
        await self._sweep_caches()
        await self._sweep_trees()

    async def repack(self) -> None:
        """Each fetch adds a pack or loose objects, and many of either make git slow."""
        shelves = await asyncio.to_thread(RepoCachePaths.all, self._settings)
        before, self._repacked = self._repacked, {shelf: shelf.used_at() for shelf in shelves}
        for shelf in shelves:
            if before.get(shelf) != self._repacked[shelf]:
                try:
                    await shelf.repack()
                except (GitError, DiskFull) as error:
                    logger.warning("cache not repacked", repo_id=shelf.repo_id, cause=repr(error))

    async def _sweep_caches(self) -> None:
        if not (shelves := await asyncio.to_thread(RepoCachePaths.all, self._settings)):
            return
        wanted = await known(self._redis)  # read second, since a job records its repository first
        self._measures = {shelf: await self._measure(shelf) for shelf in shelves}
        excess = sum(measure.size for measure in self._measures.values()) - self._settings.cache_gb * 1e9
        unused_since = time.time() - self._settings.run_days * 86400
        for shelf in sorted(shelves, key=lambda one: (one.repo_id in wanted, self._measures[one].used_at)):
            measure = self._measures[shelf]
            if (excess > 0 or shelf.repo_id not in wanted or measure.used_at < unused_since) and (
                await asyncio.to_thread(shelf.clear)
            ):
                excess -= measure.size
                logger.info("cache removed", repo_id=shelf.repo_id, bytes=measure.size)

    async def _measure(self, shelf: RepoCachePaths) -> _Measure:
        """Walks a repository's files only if a job has begun or ended there since the last time."""
        used_at, last = shelf.used_at(), self._measures.get(shelf)
        if last and last.used_at == used_at:
            return last
        folders = [path for path in (shelf.git, shelf.cache) if path.exists()]
        return _Measure(used_at, await disk_usage(folders) if folders else 0)

    async def _sweep_trees(self) -> None:
        """A killed worker leaves its run's trees behind, and the run may have gone on elsewhere."""
        folders: list[Path] = []
        with suppress(FileNotFoundError):
            folders = list(self._settings.work_dir.iterdir())
        for folder in folders:
            run = await RunStore(self._redis).get(folder.name)
            if not run or run.finished:
                await asyncio.to_thread(remove_tree, folder)
