"""The agent's copy of the repository, and the record of how it differs from the base."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from pullwright.agent.litter import folders_of, is_compiled, is_litter
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.diff import FileDiff
from pullwright.git.errors import GitError
from pullwright.git.repository import Entry, Repository
from pullwright.git.worktree import checkout, snapshot
from pullwright.globs import matches
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.environment import Environment
from pullwright.sandbox.scratch import remove_tree, scratch_folder

# The patch is saved after every step, so it has to stay small.
_MAX_PATCH_BYTES = 2_000_000
_MAX_CHANGED_BYTES = 100_000_000
_TOO_LARGE = f"The change would grow past {_MAX_PATCH_BYTES // 1_000_000} MB."


class TakenBack(PullwrightError):
    """The tree could not be recorded, and is again as it was last recorded."""


class Workspace:
    def __init__(
        self, repo: Repository, base: str, config: RepoConfig, environment: Environment, folder: Path
    ) -> None:
        self.repo = repo
        self.base = base
        self.config = config
        self.environment = environment
        self.root = folder / "work"
        self.tree = ""
        self.files: dict[str, Entry] = {}
        self.patch = b""
        self.changes: list[FileDiff] = []
        self.nested: list[str] = []
        self._folder = folder
        self._base_files: dict[str, Entry] = {}
        self._tracked: set[str] = set()

    @classmethod
    async def open(
        cls, repo: Repository, base: str, config: RepoConfig, sandbox: Sandbox, folder: Path
    ) -> "Workspace":
        """Runs the repository's set-up. Call `restore` next, for a tree to work in."""
        await checkout(repo, base, folder / "base", lambda path: matches(path, config.exclude))
        environment = await Environment.prepare(sandbox, folder / "base", folder / "setup", config.agent)
        workspace = cls(repo, base, config, environment, folder)
        workspace._base_files = files = {entry.path: entry for entry in await repo.entries(base)}
        workspace._tracked = _with_folders(files)
        return workspace

    async def restore(self, patch: bytes) -> None:
        """Make the tree the base plus this patch, and nothing else."""
        await self._record(await self.repo.apply(self.base, patch))
        await asyncio.to_thread(remove_tree, self.root)
        await self._lay_out(self.tree, self.root)
        self.nested = []

    async def capture(self, intended: Iterable[str], byproducts: set[str], *, tested: bool = False) -> None:
        """Take note of what is in the tree now. `intended` files are never taken for litter or set-up's.

        With `tested`, the tests have just run, so all that is new joins `byproducts`.
        """
        wanted = _with_folders(intended)
        changed = _with_folders(file.path for file in self.changes)

        def unwanted(path: str) -> bool:
            if self.environment.produced(path) or is_litter(path, self._tracked):
                return True
            if path in self._tracked or path in changed:
                return False
            if tested:
                byproducts.add(path)
            return not byproducts.isdisjoint([path, *folders_of(path)]) or is_compiled(self.root / path)

        def left_out(path: str) -> bool:
            return self._excluded(path) or (path not in wanted and unwanted(path))

        try:
            found = await snapshot(self.repo, self.base, self.root, left_out)
            self.nested = found.nested
            if found.oversized:
                raise TakenBack(_TOO_LARGE)
            if found.tree != self.tree:
                await self._record(found.tree)
        except (TakenBack, GitError) as error:
            await self.restore(self.patch)
            raise TakenBack(f"{error} This step was undone.") from None

    @asynccontextmanager
    async def clean_copy(self, commit: str) -> AsyncIterator[Path]:
        """The commit plus set-up's output: nothing that the agent's commands left can be in it."""
        async with scratch_folder(self._folder) as folder:
            await self._lay_out(commit, folder / "clean")
            yield folder / "clean"

    async def _lay_out(self, rev: str, folder: Path) -> None:
        """Set-up's output stands, except in the files that the change itself has."""
        changed = _with_folders(path for file in self.changes for path in (file.path, file.old_path) if path)

        def skip(path: str) -> bool:
            return self._excluded(path) or (self.environment.produced(path) and path not in changed)

        folder.mkdir()
        await self.environment.furnish(folder)
        await checkout(self.repo, rev, folder, skip)

    async def _record(self, tree: str) -> None:
        files = {entry.path: entry for entry in await self.repo.entries(tree)}
        known = {entry.id for entry in self._base_files.values()}
        # Checked first, so that a huge patch is never built.
        if sum(entry.size for entry in files.values() if entry.id not in known) > _MAX_CHANGED_BYTES:
            raise TakenBack(_TOO_LARGE)
        patch = await self.repo.patch(self.base, tree)
        if len(patch) > _MAX_PATCH_BYTES:
            raise TakenBack(_TOO_LARGE)
        self.changes = await self.repo.diff(self.base, tree)
        self.tree, self.files, self.patch = tree, files, patch

    def _excluded(self, path: str) -> bool:
        return matches(path, self.config.exclude)


def _with_folders(paths: Iterable[str]) -> set[str]:
    return {each for path in paths for each in (path, *folders_of(path))}
