"""Where a repository's submodules and LFS files come from: its server, or the user's own clone."""

import asyncio
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import normpath
from urllib.parse import urlsplit

from pullwright.git.errors import GitError, MissingRef, RemoteUnauthorized
from pullwright.git.lfs import download_lfs_objects
from pullwright.git.remote import Remote, fetch
from pullwright.git.repository import LfsObjects, LfsPointer, Repository, Submodule

_MAX_LFS_CACHE_BYTES = 4 * 1024**3
_SCP_FORM = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)(.+)")
_OWNER_AND_NAME = re.compile(r"/[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


async def _unknown_tip() -> str | None:
    return None


@dataclass(frozen=True)
class RemoteOrigin:
    """Fetches submodules and LFS files from the repository's own server."""

    remote: Callable[[], Awaitable[Remote]]
    store: Path  # the cache of LFS files. They are named by their checksum, so runs can share them
    default_branch_tip: Callable[[], Awaitable[str | None]] = _unknown_tip

    async def submodule(self, wanted: Submodule, folder: Path) -> Repository:
        own = await self.remote()
        url = _submodule_url(own.url, wanted.url)

        async def remote() -> Remote:
            return replace(await self.remote(), url=url)

        repo = await Repository.create(folder)
        refspecs = [f"{wanted.commit}:refs/pinned"]
        try:
            if not await repo.resolve("refs/pinned"):
                await fetch(repo, replace(own, url=url), refspecs, depth=1)
        except MissingRef:
            raise GitError(f"{url} does not have commit {wanted.commit[:12]}") from None
        except GitError as error:
            if isinstance(error, RemoteUnauthorized) or "not found" in str(error):
                raise GitError(f"{url} is private or does not exist") from None
            raise
        return replace(repo, origin=RemoteOrigin(remote, self.store))

    async def lfs_objects(self, pointers: Collection[LfsPointer]) -> LfsObjects:
        found = await asyncio.to_thread(self._find_cached, pointers)
        if absent := [pointer for pointer in pointers if pointer not in found]:
            found |= await download_lfs_objects(await self.remote(), absent, self.store)
            await asyncio.to_thread(self._evict_oldest)
        return found

    def _find_cached(self, pointers: Collection[LfsPointer]) -> LfsObjects:
        self.store.mkdir(parents=True, exist_ok=True)
        found = LfsObjects()
        for pointer in pointers:
            with suppress(FileNotFoundError):
                os.utime(self.store / pointer.oid)
                found[pointer] = self.store / pointer.oid
        return found

    def _evict_oldest(self) -> None:
        files, total = [], 0
        for path in self.store.iterdir():
            with suppress(FileNotFoundError):
                files.append((path, path.stat()))
        for path, file_stat in sorted(files, key=lambda file: -file[1].st_mtime):
            total += file_stat.st_size
            if total > _MAX_LFS_CACHE_BYTES:
                path.unlink(missing_ok=True)


def _submodule_url(own: str, url: str) -> str:
    """Build a submodule's URL from our own host and only the owner and name that `url` gives."""
    home = urlsplit(own)
    if url.startswith(("./", "../")):
        path = normpath(f"{home.path}/{url}")
    else:
        short = _SCP_FORM.fullmatch(url)
        try:
            parts = urlsplit(f"ssh://{short[1]}/{short[2].lstrip('/')}" if short else url)
        except ValueError:
            raise GitError("its address cannot be read") from None
        if not parts.hostname or parts.hostname != home.hostname:
            raise GitError(f"it is not on {home.hostname}, and no other host is asked")
        path = parts.path.rstrip("/")
    path = path.removesuffix(".git")
    if not _OWNER_AND_NAME.fullmatch(path):
        raise GitError("its address names no repository")
    return f"{home.scheme}://{home.netloc}{path}.git"


@dataclass(frozen=True)
class LocalOrigin:
    """Takes submodules and LFS files from the user's clone. What the user has not fetched is missing."""

    root: Path
    git_dirs: Collection[Path]  # a linked worktree has two
    default_branch_tip: Callable[[], Awaitable[str | None]] = _unknown_tip

    async def submodule(self, wanted: Submodule, folder: Path) -> Repository:
        candidates = [_resolve_inside(git_dir / "modules", wanted.name) for git_dir in self.git_dirs]
        candidates.append(_resolve_inside(self.root, f"{wanted.path}/.git"))
        object_format = "sha1" if len(wanted.commit) == 40 else "sha256"
        for git_dir in candidates:
            if git_dir and (git_dir / "objects").is_dir():
                repo = await Repository.create(folder, object_format, git_dir)
                if await repo.resolve(wanted.commit):
                    return replace(repo, origin=LocalOrigin(self.root / wanted.path, [git_dir]))
        raise GitError("this clone does not have it: git submodule update --init --recursive")

    async def lfs_objects(self, pointers: Collection[LfsPointer]) -> LfsObjects:
        return await asyncio.to_thread(lambda: {pointer: self._find(pointer) for pointer in pointers})

    def _find(self, pointer: LfsPointer) -> Path | str:
        oid = pointer.oid
        for git_dir in self.git_dirs:
            path = git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid
            with suppress(OSError), path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == oid:
                    return path
        return "this clone does not have it: git lfs fetch"


def _resolve_inside(folder: Path, name: str) -> Path | None:
    """Resolve `name` in `folder`, or return None if it leads out, perhaps to another of the user's clones."""
    path = Path(os.path.realpath(folder / name))
    return path if path.is_relative_to(os.path.realpath(folder)) else None
