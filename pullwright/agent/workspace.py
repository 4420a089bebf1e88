"""The agent's copy of the repository, and the record of how it differs from the base."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pullwright.agent.litter import folders_of, is_litter
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.diff import FileDiff
from pullwright.git.repository import Entry, Repository
from pullwright.git.worktree import checkout, snapshot
from pullwright.globs import matches
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.environment import Environment
from pullwright.sandbox.scratch import scratch_folder

# The patch is saved after every step, so it has to stay small.
MAX_PATCH_BYTES = 2_000_000
_MAX_CHANGED_BYTES = 100_000_000


class TooLarge(PullwrightError):
    def __init__(self) -> None:
        super().__init__(f"The change would grow past {MAX_PATCH_BYTES // 1_000_000} MB.")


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
        workspace._tracked = {*files, *(parent for path in files for parent in folders_of(path))}
        return workspace

    async def restore(self, patch: bytes) -> None:
        """Make the tree the base plus this patch, and nothing else."""
        tree = await self.repo.apply(self.base, patch)
        await self._lay_out(tree, self.root)
        self.nested = []
        await self._record(tree)

    async def capture(self) -> None:
        """Take note of what is in the tree now. A change that is too large is taken back."""
        found = await snapshot(self.repo, self.base, self.root, self._left_out)
        self.nested = found.nested
        try:
            if found.oversized:
                raise TooLarge
            if found.tree != self.tree:
                await self._record(found.tree)
        except TooLarge:
            await self.restore(self.patch)
            raise

    @asynccontextmanager
    async def clean_copy(self, commit: str) -> AsyncIterator[Path]:
        """The commit plus set-up's output: nothing that the agent's commands left can be in it."""
        async with scratch_folder(self._folder) as folder:
            await self._lay_out(commit, folder / "clean")
            yield folder / "clean"

    async def _lay_out(self, rev: str, folder: Path) -> None:
        await checkout(self.repo, rev, folder, self._excluded)
        await self.environment.furnish(folder)

    async def _record(self, tree: str) -> None:
        files = {entry.path: entry for entry in await self.repo.entries(tree)}
        known = {entry.id for entry in self._base_files.values()}
        # Checked first, so that a huge patch is never built.
        if sum(entry.size for entry in files.values() if entry.id not in known) > _MAX_CHANGED_BYTES:
            raise TooLarge
        patch = await self.repo.patch(self.base, tree)
        if len(patch) > MAX_PATCH_BYTES:
            raise TooLarge
        self.changes = await self.repo.diff(self.base, tree)
        self.tree, self.files, self.patch = tree, files, patch

    def _excluded(self, path: str) -> bool:
        return matches(path, self.config.exclude)

    def _left_out(self, path: str) -> bool:
        return self._excluded(path) or self.environment.produced(path) or is_litter(path, self._tracked)
