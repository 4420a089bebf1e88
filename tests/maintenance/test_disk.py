"""The eviction and repacking of caches."""

import os
import time

import pytest

from pullwright.settings import Settings
from tests.support.repos import commit, git, make_repo
from worker.git_cache import RepoCachePaths, open_cached_repo
from worker.maintenance import DiskCleaner
from worker.store.repos import register_repo
from worker.store.runs import Run, RunStore


class _Client:
    remote = None


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path, cache_gb=0.003)


async def fill_cache(settings, redis, repo_id, days_ago=0):
    """Leave a cache of about 1.1 MB, as a job would."""
    await register_repo(redis, repo_id, 1)
    paths = RepoCachePaths.of(settings, repo_id)
    async with open_cached_repo(paths, _Client, "run"):
        (paths.cache / "dependencies").mkdir(parents=True)
        (paths.cache / "dependencies" / "blob").write_bytes(os.urandom(500_000))
        (paths.git / "pack").write_bytes(os.urandom(600_000))
    os.utime(paths.use_lock, (0, time.time() - days_ago * 86400))
    return paths


def cached_repo_ids(settings):
    return sorted(paths.repo_id for paths in RepoCachePaths.all(settings))


async def test_least_recently_used_caches_are_evicted_unless_a_job_is_using_them(settings, redis):
    cleaner = DiskCleaner(settings, redis)
    caches = [await fill_cache(settings, redis, number, days_ago=5 - number) for number in (1, 2, 3, 4)]
    async with open_cached_repo(caches[0], _Client, "run"):
        os.utime(caches[0].use_lock, (0, 0))
        await cleaner.sweep()
        assert cached_repo_ids(settings) == [1, 4]
    assert [paths.cache.exists() for paths in caches] == [True, False, False, True]

    await fill_cache(settings, redis, 2)
    await cleaner.sweep()
    assert cached_repo_ids(settings) == [1, 2]


async def test_unknown_unused_and_orphaned_data_is_removed_but_a_local_commands_cache_stays(settings, redis):
    await fill_cache(settings, redis, 1, days_ago=31)
    removed = await fill_cache(settings, redis, 2)
    await redis.hdel("pullwright:repositories", 2)
    removed.git.rename(removed.git.with_suffix(".old"))
    local = settings.cache_dir_for("/home/mona/clone")
    local.mkdir()
    for name in "running", "succeeded", "expired":
        (settings.data_dir / "work" / name / "tree").mkdir(parents=True)
        if name != "expired":
            await RunStore(redis).put(
                Run(id=name, kind="agent", repo="o/r", number=1, delivery="", status=name)
            )

    await DiskCleaner(settings, redis).sweep()
    assert [*settings.data_dir.glob("git/*/*"), *settings.data_dir.glob("cache/*")] == [local]
    assert [path.name for path in settings.data_dir.glob("work/*")] == ["running"]


async def test_a_cache_of_many_packs_is_repacked_while_a_job_uses_it(settings, redis, tmp_path):
    paths, clone = RepoCachePaths.of(settings, 1), make_repo(tmp_path / "clone", {"a": ""})
    async with open_cached_repo(paths, _Client, "run") as cached:
        for number in range(25):  # as so many large fetches leave it
            sha = commit(clone, {"a": str(number)})
            git(paths.git, "-c", "fetch.unpackLimit=1", "fetch", "--quiet", clone, f"{sha}:{cached.pins}head")
        assert len(list(paths.git.glob("objects/pack/*.pack"))) == 25
        await DiskCleaner(settings, redis).repack()
        assert len(list(paths.git.glob("objects/pack/*.pack"))) == 1
        assert await cached.repo.read(f"{sha}~20", "a") == b"4"
