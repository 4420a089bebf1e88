"""A worker's own copy of each repository. Losing it costs one fetch."""

import asyncio
import fcntl
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO
from urllib.parse import quote, urlsplit

from pullwright.git.errors import MissingRef
from pullwright.git.origins import RemoteOrigin
from pullwright.git.remote import fetch
from pullwright.git.repository import Repository
from pullwright.sandbox.scratch import remove_tree
from pullwright.settings import Settings
from worker.cancelling import being_cancelled
from worker.disk_faults import CacheDamaged, DiskFull, WatchedRepository, has_room, told_apart
from worker.github.client import RepoClient

_LOCK_POLL_SECONDS = 0.05
_NO_BRANCH = re.compile(r"couldn't find remote ref refs/heads/(\S+)")
_REPACKING = {
    "gc.auto": "1000",  # loose objects
    "gc.autoPackLimit": "20",
    "gc.autoDetach": "false",
    "gc.packRefs": "false",  # it would take locks that a fetch needs
    "gc.pruneExpire": "1.day.ago",
    "pack.threads": "1",
    "repack.writeBitmaps": "false",
}


class CachedRepo:
    """One run's view. What it fetches is pinned under refs that no other run's fetch can move."""

    def __init__(self, repo: Repository, lock: Path, client: RepoClient, run_id: str) -> None:
        self.repo = replace(repo, origin=RemoteOrigin(client.remote, repo.git_dir / "lfs", self._mainline))
        self.pins = f"refs/runs/{run_id}/"
        self._lock = lock
        self._client = client

    async def fetch(self, sources: Mapping[str, str]) -> dict[str, str]:
        """Takes a ref or commit id for each name, and gives its commit."""
        refspecs = [f"+{source}:{self.pins}{name}" for name, source in sources.items()]
        async with _locked(self._lock):
            try:
                with told_apart(self.repo.git_dir):
                    await fetch(self.repo, await self._client.remote(), refspecs)
            except MissingRef as error:
                if found_not := _NO_BRANCH.search(str(error)):
                    raise MissingRef(no_branch(found_not[1])) from None
                raise
            found = await self.repo.git("rev-parse", *(f"{self.pins}{name}^{{}}" for name in sources))
            commits = dict(zip(sources, found.decode().split(), strict=True))
            # These outlive the pins, so that the next fetch can tell GitHub what we already have.
            orders = "".join(f"update refs/last/{name} {commit}\n" for name, commit in commits.items())
            await self.repo.git("update-ref", "--stdin", stdin=orders.encode())
        return commits

    async def fetch_one(self, name: str, source: str) -> str:
        return (await self.fetch({name: source}))[name]

    async def _mainline(self) -> str | None:
        return await self.fetch_one("mainline", "HEAD")


def no_branch(name: str) -> str:
    return f"The repository has no branch {name}. It was deleted, or the repository is empty."


@dataclass(frozen=True)
class Shelf:
    """Where all that this data folder keeps of one repository is."""

    repo_id: int  # not its name, which can pass to another repository
    git: Path
    cache: Path  # its index and installed dependencies

    @classmethod
    def of(cls, settings: Settings, repo_id: int) -> "Shelf":
        cache = settings.cache_dir_for(f"{settings.github_url}/{repo_id}")
        return cls(repo_id, _folder(settings) / f"{repo_id}.git", cache)

    @classmethod
    def all(cls, settings: Settings) -> list["Shelf"]:
        names = {path.stem for path in _folder(settings).glob("*")}
        return [cls.of(settings, int(name)) for name in names if name.isdecimal()]

    @property
    def fetch_lock(self) -> Path:
        return self.git.with_suffix(".lock")

    @property
    def use_lock(self) -> Path:
        """Each job shares it, and touches it when it begins and ends."""
        return self.git.with_suffix(".use")

    @property
    def damage_mark(self) -> Path:
        return self.git / "damaged"

    async def repack(self) -> None:
        """Only if git thinks it worth while. Jobs can go on meanwhile."""
        async with _locked(self.use_lock, fcntl.LOCK_SH):
            if self.git.exists() and not self.damage_mark.exists():
                try:
                    await WatchedRepository(self.git.resolve()).git(
                        "gc", "--auto", "--quiet", config=_REPACKING
                    )
                except CacheDamaged:
                    self.damage_mark.touch()

    def used_at(self) -> float:
        with suppress(FileNotFoundError):
            return self.use_lock.stat().st_mtime
        return 0

    def clear(self) -> bool:
        """Blocks. False if a job is using it. What a crash leaves of it is never taken for a whole cache."""
        if not (held := _try_lock(self.use_lock, fcntl.LOCK_EX)):
            return False
        with held:
            for path in self.cache, self.git:
                remove_tree(doomed := path.with_suffix(".old"))
                with suppress(FileNotFoundError):
                    remove_tree(path.rename(doomed))
            self.fetch_lock.unlink(missing_ok=True)
            self.use_lock.unlink()
        return True


@asynccontextmanager
async def cached_repo(shelf: Shelf, client: RepoClient, run_id: str) -> AsyncIterator[CachedRepo]:
    shelf.git.parents[2].mkdir(mode=0o700, parents=True, exist_ok=True)  # the data folder
    shelf.git.parent.mkdir(parents=True, exist_ok=True)
    if shelf.damage_mark.exists():
        await asyncio.to_thread(shelf.clear)
    async with _locked(shelf.use_lock, fcntl.LOCK_SH):
        shelf.use_lock.touch()
        # While other jobs keep a damaged cache from being removed, each new one has a copy of its own.
        folder = shelf.git / "spare" / run_id if shelf.damage_mark.exists() else shelf.git
        async with _locked(shelf.fetch_lock):
            cached = CachedRepo(await WatchedRepository.create(folder), shelf.fetch_lock, client, run_id)
        try:
            yield cached
        except CacheDamaged:
            shelf.damage_mark.touch()
            raise
        finally:
            shelf.use_lock.touch()
            if folder != shelf.git:
                await asyncio.to_thread(remove_tree, folder)
            elif not being_cancelled():  # a job that is handed back uses its pins again
                with suppress(CacheDamaged, DiskFull):  # which must not undo the job's result
                    async with _locked(shelf.fetch_lock):
                        await cached.repo.delete_refs(cached.pins)


def make_room(settings: Settings) -> None:
    """Blocks. Removes caches, the least recently used first, until a job has room, or raises DiskFull."""
    if has_room(settings.data_dir):
        return
    for shelf in sorted(Shelf.all(settings), key=Shelf.used_at):
        if shelf.clear() and has_room(settings.data_dir):
            return
    raise DiskFull


def _folder(settings: Settings) -> Path:
    return settings.data_dir / "git" / quote(urlsplit(settings.github_url).netloc, safe="")


@asynccontextmanager
async def _locked(path: Path, mode: int = fcntl.LOCK_EX) -> AsyncIterator[None]:
    while not (held := _try_lock(path, mode)):
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    with held:
        yield


def _try_lock(path: Path, mode: int) -> TextIO | None:
    """Holds across processes, until the file is closed. The last holder may have removed the file."""
    file = path.open("a")
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, mode | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    return None
