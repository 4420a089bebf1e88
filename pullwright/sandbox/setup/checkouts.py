"""Provides any tree of a repository ready to run, with the setup and the lock files that are right for it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.diff import SUBMODULE
from pullwright.git.repository import GitEntry, Repository, branch_has_held_tree, default_branch_tip
from pullwright.git.worktree import FullCheckout, SkipPath, checkout_full
from pullwright.gitignore import matches
from pullwright.privacy import (
    describe_absent_keys,
    is_credential_file,
    is_excluded_from_sandbox,
    sandbox_exclusion_rules,
)
from pullwright.sandbox.base import GB, CommandResult, ResourceLimits, Sandbox
from pullwright.sandbox.folders import FolderCache, scratch_folder
from pullwright.sandbox.languages.detection import Detection, detect
from pullwright.sandbox.network.allowlist import lock_file_hosts
from pullwright.sandbox.projects import WHOLE_REPO, BuildEnv, Subproject
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.setup.cache import (
    Installation,
    StagedTree,
    TreeFiles,
    create_installation,
    find_installation,
)
from pullwright.sandbox.setup.environment import (
    Environment,
    ProducedPaths,
    SetupContext,
    WorkingCopy,
    with_parents,
)
from pullwright.sandbox.setup.history import ChangeState, SandboxHistory
from pullwright.sandbox.setup.key_files import KeyFileReader, find_uncommitted_fixtures
from pullwright.sandbox.toolchains.provide import provide_toolchains
from pullwright.sandbox.toolchains.resolve import resolve_toolchains

_MAX_BUILD_ENVS = 8  # how many of a monorepo's build environments the cache makes room for
_MAX_HISTORIES = 4  # for each repository
_MAX_HISTORY_BYTES = 4 * GB  # for all of them


class SetupFailed(PullwrightError):
    """The setup command failed. `result` has its output."""

    def __init__(self, result: CommandResult) -> None:
        super().__init__(f"Setup failed ({result.describe()}).")
        self.result = result


class Checkouts:
    """Checks out trees of one repository for one build environment, and installs what each needs.

    The base is set up first, through the shared cache. Another tree reuses that install unless it changes
    what setup depends on. It then gets an install of its own, which is never shared with another run.
    """

    installed: Installation  # the base's
    history: SandboxHistory  # the base's, which every checkout gets
    _history_rev: str  # the commit or tree that it was opened for

    def __init__(
        self,
        repo: Repository,
        config: RepoConfig,
        folder: Path,
        cache: Path | None,
        build_env: BuildEnv,
        recipe: Recipe | None,
    ) -> None:
        self.repo = repo
        self.build_env = build_env
        self._recipe = recipe
        self.warnings: list[str] = []  # what the checkouts or their setup had to do without
        self._absent_keys: set[str] = set()  # those of the base, and of every fresh copy so far
        self._key_files = KeyFileReader(repo, config)
        self.secrets = self._key_files.secrets  # those of the key files in every checkout so far
        self._uncommitted: set[GitEntry] = set()
        self._config = config
        self._folder = folder
        self._run_cache = FolderCache(folder / "installed", max_entries=3)
        self._caches = [self._run_cache]  # the shared one first, if there is one
        self._histories = FolderCache(folder / "history")
        if cache:
            self._histories = FolderCache(cache / "history", cache.parent, _MAX_HISTORIES, _MAX_HISTORY_BYTES)
            build_env_count = 1 if build_env == WHOLE_REPO.build_env else _MAX_BUILD_ENVS
            max_entries = FolderCache.max_entries * build_env_count
            self._caches.insert(0, FolderCache(cache / "dependencies", cache.parent, max_entries))

    @classmethod
    async def open(
        cls,
        repo: Repository,
        base: str,
        config: RepoConfig,
        sandbox: Sandbox,
        folder: Path,
        cache: Path | None = None,
        build_env: BuildEnv = WHOLE_REPO.build_env,
        recipe: Recipe | None = None,
    ) -> "Checkouts":
        """Set the base up, unless the cache has it. The caller checks `base.setup`, and removes `folder`."""
        self = cls(repo, config, folder, cache, build_env, recipe)
        self._uncommitted = await find_uncommitted_fixtures(repo, config)
        await self._note_absent_keys(base)
        self._history_rev = base
        self.history = await SandboxHistory.open(repo, base, config, self._histories)
        self.warnings += self.history.warnings
        await self._key_files.read_committed(self.history.files.values())

        async def make_context(detection: Detection) -> SetupContext:
            chosen = await provide_toolchains(sandbox, detection, config.agent)
            toolchains = await resolve_toolchains(chosen, detection)
            return SetupContext(chosen, detection, toolchains, config.agent, ResourceLimits(), folder)

        async with self._stage(base, make_context, self.history, "unstaged") as staged:
            cached = await find_installation(staged, self._caches)
            self.installed = cached or await self._install_base(base, staged)
        record = self.base.record
        if record.refusal and record.setup and record.setup.ok:
            self.warnings.append(f"Setup succeeded, but {record.refusal}.")
        return self

    async def _install_base(self, base: str, staged: StagedTree) -> Installation:
        """Set the base up. Only an install from the default branch may be cached for other trees."""
        cache, tip = self._caches[0], None
        if staged.context.detection.full_setup:
            hosts = await lock_file_hosts(self.repo, staged.files.values())
            staged = replace(staged, context=replace(staged.context, lock_hosts=hosts))
            if cache is not self._run_cache:
                tip = await default_branch_tip(self.repo)
        if tip and await branch_has_held_tree(self.repo, tip, base):
            return await create_installation(staged, cache, trusted=True)
        # Where the default branch declares the same, its setup serves this tree and the later ones too.
        inputs = staged.inputs
        if tip and not inputs.builds and not inputs.changed(await self.files(tip), staged.files, "declared"):
            found = await self._install_through(tip, staged, cache)
            if found:
                return replace(found, environment=replace(found.environment, cached=False))
        return await create_installation(staged, cache, trusted=False)

    async def _install_through(self, tip: str, staged: StagedTree, cache: FolderCache) -> Installation | None:
        """Set up the default branch, and return that install if it suits the staged tree too."""
        # It gets its own history, since no other branch may have a say in a shared install.
        with closing(await SandboxHistory.open(self.repo, tip, self._config, self._histories)) as history:
            async with self._stage(tip, staged.context.for_detection, history, "unstaged") as staged_tip:
                if staged_tip.inputs.recipe != staged.inputs.recipe:
                    return None
                cached = await find_installation(staged_tip, [cache])
                shared = cached or await create_installation(staged_tip, cache, trusted=True)
        with closing(shared.environment):
            return await find_installation(staged, [cache])

    async def extend_history(self, commit: str) -> None:
        """Give later checkouts the history of `commit`, such as a pull request's head, not the base's."""
        history = await SandboxHistory.open(self.repo, commit, self._config, self._histories)
        await self._key_files.read_committed(history.files.values())
        self.history.close()
        self.history, self._history_rev = history, commit
        environment = replace(self.base, context=replace(self.base.context, history=history))
        self.installed = replace(self.installed, environment=environment)

    @property
    def base(self) -> Environment:
        return self.installed.environment

    @property
    def absent_key_warnings(self) -> list[str]:
        """A warning that names the absent key files, if any. It matters only where something fails."""
        return [describe_absent_keys(sorted(self._absent_keys))] if self._absent_keys else []

    def close(self) -> None:
        self.base.close()
        self.history.close()

    @asynccontextmanager
    async def fresh_copy(
        self, rev: str, project: Subproject = WHOLE_REPO, *, committed: bool = False
    ) -> AsyncIterator[WorkingCopy]:
        """Provide a temporary checkout of `rev` with setup's output, and nothing from earlier commands.

        To git, its difference from the base is part of the base's commit, or with `committed`, one more.
        """
        state: ChangeState = "committed" if committed else self._state_of(rev)
        await self._note_absent_keys(rev)
        installed = await self.install(rev)
        try:
            async with scratch_folder(self._folder) as folder:
                await self.check_out([installed.environment], rev, folder / "clean", state=state)
                yield WorkingCopy(folder / "clean", installed.environment.for_project(project))
        finally:
            self.release(installed)

    async def install(self, rev: str) -> Installation:
        """Return the base's install if it suits `rev`, or else one that only this run gets.

        The caller must `release` it. Raises SetupFailed.
        """
        installed = self.installed
        if installed.changed_inputs(await self.files(rev)):
            async with self.stage_change(rev) as staged:
                cached = await find_installation(staged, self._caches)
                installed = cached or await create_installation(staged, self._run_cache, trusted=True)
        setup = installed.environment.setup
        if setup and not setup.ok:
            self.release(installed)
            raise SetupFailed(setup)
        return installed

    def release(self, installed: Installation) -> None:
        if installed is not self.installed:
            installed.environment.close()

    def stage_change(self, rev: str) -> AbstractAsyncContextManager[StagedTree]:
        """Provide a throwaway checkout whose setup reaches only configured hosts and those the base used."""
        context = replace(self.base.context, base=self.base.detection, only_hosts=self.base.record.hosts)
        return self._stage(rev, context.for_detection, self.history, self._state_of(rev))

    async def check_out(
        self,
        environments: Sequence[Environment],
        rev: str,
        root: Path,
        keep: Collection[str] = (),
        state: ChangeState = "unstaged",
    ) -> FullCheckout:
        """Create the folder `root` with the files of `rev`, and the output of these environments' setups.

        Where setup rewrote one of the tree's files, its version wins, except for the paths in `keep`.
        """
        produced = ProducedPaths.union(each.record.produced for each in environments)
        files = await self.files(rev)
        tracked = {each for path in files for each in with_parents(path)}
        kept = {each for path in keep for each in with_parents(path)}

        def comes_from_setup(path: str) -> bool:
            path = path.rstrip("/")
            if not produced.covers(path):
                return False
            return path not in tracked or (produced.replaces(path) and path not in kept)

        def blocks_setup_output(path: str) -> bool:
            return path in files and files[path].mode != SUBMODULE and not comes_from_setup(path)

        root.mkdir()
        without = {path for path in produced.paths if any(map(blocks_setup_output, with_parents(path)))}
        for environment in environments:
            await environment.copy_setup_output(root, without)
        checkout = await self._write_files(rev, root, files, comes_from_setup)
        outputs = [pattern for each in environments for pattern in each.detection.outputs]
        await self.history.attach(
            root, files, checkout, state, outputs, [*filter(comes_from_setup, produced.paths)]
        )
        return checkout

    async def files(self, rev: str) -> TreeFiles:
        """Return the files of a tree by path, without those that are kept out of sandboxes."""
        entries = (entry for entry in await self.repo.entries(rev) if entry not in self._uncommitted)
        return await asyncio.to_thread(
            lambda: {entry.path: entry for entry in entries if not self._is_excluded(entry.path)}
        )

    async def _note_absent_keys(self, rev: str) -> None:
        """Remember the tree's absent key files. Those in `exclude` have no remedy, and are not named."""
        keys = [entry for entry in await self.repo.entries(rev) if is_credential_file(entry.path)]
        absent = (entry.path for entry in keys if entry in self._uncommitted or self._is_excluded(entry.path))
        self._absent_keys.update(path for path in absent if not matches(path, self._config.exclude))

    async def _write_files(self, rev: str, root: Path, files: TreeFiles, skip: SkipPath) -> FullCheckout:
        """Check out `files`, which are those of `rev`, and note what is missing and what must be masked."""
        uncommitted = {entry.path for entry in self._uncommitted} - files.keys()
        checkout = await checkout_full(
            self.repo, rev, root, lambda path: self._is_excluded(path) or path in uncommitted or skip(path)
        )
        self.warnings += [sentence for sentence in checkout.missing if sentence not in self.warnings]
        await self._key_files.read_checkout(root, checkout.written, files.values())
        return checkout

    @asynccontextmanager
    async def _stage(
        self,
        rev: str,
        make_context: Callable[[Detection], Awaitable[SetupContext]],
        history: SandboxHistory,
        state: ChangeState,
    ) -> AsyncIterator[StagedTree]:
        async with scratch_folder(self._folder) as folder:
            tree = folder / "tree"
            files = await self.files(rev)
            checkout = await self._write_files(rev, tree, files, lambda _: False)
            detection = await asyncio.to_thread(
                detect,
                tree,
                self._config.agent,
                self.build_env.folder,
                self.build_env.toolchain,
                self._recipe,
            )
            left_out = [*checkout.missing, *sandbox_exclusion_rules(self._config)]
            await history.attach(tree, files, checkout, state, detection.outputs)
            context = replace(await make_context(detection), history=history, secrets=self.secrets)
            is_dirty = await asyncio.to_thread(history.is_dirty, files, state)
            yield StagedTree(context, tree, files, left_out, is_dirty)

    def _state_of(self, rev: str) -> ChangeState:
        # A user's untracked files stay untracked, since they do not change the version that git describes.
        return "unstaged" if rev == self._history_rev else "amended"

    def _is_excluded(self, path: str) -> bool:
        return is_excluded_from_sandbox(path, self._config)
