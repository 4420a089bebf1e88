"""Provides any tree of a repository ready to run, with the setup and the lock files that are right for it."""

import asyncio
import json
import re
import tomllib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename
from urllib.parse import urlsplit

from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.diff import SUBMODULE
from pullwright.git.repository import Repository, branch_has_held_tree, default_branch_tip
from pullwright.git.worktree import FullCheckout, checkout_full
from pullwright.privacy import is_credential_file, is_excluded_from_sandbox, sandbox_exclusion_rules
from pullwright.sandbox.base import MB, CommandResult, ResourceLimits, Sandbox
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.folders import FolderCache, scratch_folder
from pullwright.sandbox.languages.detection import Detection, detect, resolve_toolchains
from pullwright.sandbox.network.allowlist import lock_file_hosts
from pullwright.sandbox.projects import WHOLE_REPO, BuildEnv, Subproject
from pullwright.sandbox.setup.cache import (
    LOCK_FILE,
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
from pullwright.sandbox.tree import SourceTree, get_table, is_under

_MAX_BUILD_ENVS = 8  # how many of a monorepo's build environments the cache makes room for
_MANIFEST = re.compile(r"package\.json|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile|.*\.(?:gemspec|..proj)")
_MANIFEST_BY_TOOLCHAIN = {"python": "pyproject.toml", "node": "package.json"}
_MAX_LOCK_BYTES = 20 * MB
_ADDRESS = re.compile(rb"https?://[\w.-]+(?::\d+)?")
# npm finds a registry's package without this line.
_NPM_RESOLVED_LINE = re.compile(
    rb'^ *"resolved": "(https?://[^/"]+)/[^"]*/-/[^"/]+\.tgz",\r?\n', re.MULTILINE
)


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

    def __init__(
        self, repo: Repository, config: RepoConfig, folder: Path, cache: Path | None, build_env: BuildEnv
    ) -> None:
        self.repo = repo
        self.build_env = build_env
        self.warnings: list[str] = []  # what the checkouts or their setup had to do without
        self._config = config
        self._folder = folder
        self._run_cache = FolderCache(folder / "installed", max_entries=3)
        self._caches = [self._run_cache]  # the shared one first, if there is one
        if cache:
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
    ) -> "Checkouts":
        """Set the base up, unless the cache has it. The caller checks `base.setup`, and removes `folder`."""
        self = cls(repo, config, folder, cache, build_env)

        async def make_context(detection: Detection) -> SetupContext:
            chosen = await sandbox.for_toolchains(detection.versions, config.agent.image)
            toolchains = await resolve_toolchains(chosen, detection)
            return SetupContext(chosen, detection, toolchains, config.agent, ResourceLimits(), folder)

        async with self._stage(base, make_context) as staged:
            cached = await find_installation(staged, self._caches)
            self.installed = cached or await self._install_base(base, staged)
        record = self.base.record
        if record.refusal and record.setup and record.setup.ok:
            self.warnings.append(f"Setup succeeded, but {record.refusal}.")
        return self

    async def _install_base(self, base: str, staged: StagedTree) -> Installation:
        """Set the base up. Only an install from the default branch may be cached for other trees."""
        cache, tip = self._caches[0], None
        if staged.context.detection.commands.setup:
            hosts = await lock_file_hosts(self.repo, staged.files.values())
            staged = replace(staged, context=replace(staged.context, lock_hosts=hosts))
            if cache is not self._run_cache:
                tip = await default_branch_tip(self.repo)
        if tip and await branch_has_held_tree(self.repo, tip, base):
            return await create_installation(staged, cache, trusted=True)
        # Where the default branch declares the same, its setup serves this tree and the later ones too.
        inputs = staged.inputs
        if tip and not inputs.builds and not inputs.changed(await self.files(tip), staged.files, "declared"):
            async with self._stage(tip, staged.context.for_detection) as staged_tip:
                cached = await find_installation(staged_tip, [cache])
                shared = cached or await create_installation(staged_tip, cache, trusted=True)
            found = await find_installation(staged, [cache])
            shared.environment.close()
            if found:
                return replace(found, environment=replace(found.environment, cached=False))
        return await create_installation(staged, cache, trusted=False)

    @property
    def base(self) -> Environment:
        return self.installed.environment

    def close(self) -> None:
        self.base.close()

    @asynccontextmanager
    async def fresh_copy(self, rev: str, project: Subproject = WHOLE_REPO) -> AsyncIterator[WorkingCopy]:
        """Provide a temporary checkout of `rev` with setup's output, and nothing from earlier commands."""
        installed = await self.install(rev)
        try:
            async with scratch_folder(self._folder) as folder:
                await self.check_out([installed.environment], rev, folder / "clean")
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
        return self._stage(rev, context.for_detection)

    async def check_out(
        self, environments: Sequence[Environment], rev: str, root: Path, keep: Collection[str] = ()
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
        checkout = await checkout_full(
            self.repo, rev, root, lambda path: self._is_excluded(path) or comes_from_setup(path)
        )
        self._warn_of_missing(checkout)
        return checkout

    async def files(self, rev: str) -> TreeFiles:
        """Return the files of a tree by path, without those that the config excludes."""
        entries = await self.repo.entries(rev)
        return await asyncio.to_thread(
            lambda: {entry.path: entry for entry in entries if not self._is_excluded(entry.path)}
        )

    async def excludes_credentials(self, rev: str) -> bool:
        """Return whether a file of the tree is left out of checkouts because it holds credentials."""
        paths = (entry.path for entry in await self.repo.entries(rev))
        return any(is_credential_file(path) and self._is_excluded(path) for path in paths)

    @asynccontextmanager
    async def _stage(
        self, rev: str, make_context: Callable[[Detection], Awaitable[SetupContext]]
    ) -> AsyncIterator[StagedTree]:
        async with scratch_folder(self._folder) as folder:
            tree = folder / "tree"
            checkout = await checkout_full(self.repo, rev, tree, self._is_excluded)
            self._warn_of_missing(checkout)
            detection = await asyncio.to_thread(
                detect, tree, self._config.agent, self.build_env.folder, self.build_env.toolchain
            )
            left_out = [*checkout.missing, *sandbox_exclusion_rules(self._config)]
            yield StagedTree(await make_context(detection), tree, await self.files(rev), left_out)

    def _warn_of_missing(self, checkout: FullCheckout) -> None:
        self.warnings += [sentence for sentence in checkout.missing if sentence not in self.warnings]

    def _is_excluded(self, path: str) -> bool:
        return is_excluded_from_sandbox(path, self._config)


@dataclass
class BuildEnvs:
    """The build environments of a repository's projects at one commit, each set up when it is first needed.

    The caller closes this, and removes `folder`.
    """

    repo: Repository
    base: str
    config: RepoConfig
    projects: list[Subproject]
    sandbox: Sandbox
    folder: Path
    cache: Path | None = None
    # The sandbox's identity for each project. It is filled in as they are set up, and binds a resumed run.
    pins: dict[str, str] = field(default_factory=dict)
    opened: dict[BuildEnv, Checkouts] = field(default_factory=dict)

    async def checkouts_for(self, project: Subproject) -> Checkouts:
        """Return the checkouts of a project's build environment, even if its setup failed."""
        build_env = project.build_env
        if build_env not in self.opened:
            name = next(each.name for each in (*self.projects, project) if each.build_env == build_env)
            folder = self.folder / f"env-{len(self.opened)}"
            folder.mkdir(parents=True, exist_ok=True)
            sandbox, config = self.sandbox.pin(self.pins.get(name)), build_env.apply_settings(self.config)
            self.opened[build_env] = await Checkouts.open(
                self.repo, self.base, config, sandbox, folder, self.cache, build_env
            )
            self.pins[name] = self.opened[build_env].base.context.sandbox.identity
        return self.opened[build_env]

    async def is_set_up(self, project: Subproject) -> bool:
        """Set the project up if need be, and return whether that succeeded."""
        setup = (await self.checkouts_for(project)).base.setup
        return not setup or setup.ok

    @asynccontextmanager
    async def fresh_copy(self, project: Subproject, rev: str) -> AsyncIterator[WorkingCopy]:
        """Provide a temporary checkout of `rev` for a project. Raises SetupFailed."""
        checkouts = await self.checkouts_for(project)
        async with checkouts.fresh_copy(rev, project) as copy:
            yield copy

    @property
    def warnings(self) -> list[str]:
        """What the build environments so far have had to do without."""
        found = ([*each.warnings, *each.base.toolchains.warnings] for each in self.opened.values())
        return list(dict.fromkeys(warning for warnings in found for warning in warnings))

    def close(self) -> None:
        for checkouts in self.opened.values():
            checkouts.close()


async def relock(checkouts: Checkouts, rev: str, before: TreeFiles) -> dict[str, bytes]:
    """Return each lock file of `rev` that its edited manifests change. Raises SetupFailed.

    The agent cannot do this, having no network. The lock files are taken to have been right for `before`.
    """
    repo, after = checkouts.repo, await checkouts.files(rev)
    # go.mod is both a manifest and a lock file.
    locks = [path for path in after if LOCK_FILE.match(basename(path)) or basename(path) == "go.mod"]
    if not locks or not await _dependencies_changed(repo, checkouts.build_env, before, after):
        return {}
    async with checkouts.stage_change(rev) as staged, scratch_folder(staged.context.scratch) as folder:
        if not staged.context.detection.relock:
            return {}
        result = await staged.context.run_setup(staged.tree, folder, relock=True)
        if not result.ok:
            raise SetupFailed(result)
        present = filter(SourceTree(staged.tree).has, locks)
        written = {lock: read_regular(staged.tree / lock, _MAX_LOCK_BYTES) for lock in present}
    blobs = await repo.read_blobs(after[lock].id for lock in written)
    changed = {}
    for lock, new in written.items():
        old = blobs[after[lock].id]
        cleaned = old if new is None else without_mirror(lock, old, new, result)
        if cleaned != old:
            changed[lock] = cleaned
    return changed


async def _dependencies_changed(
    repo: Repository, build_env: BuildEnv, before: TreeFiles, after: TreeFiles
) -> bool:
    """Return whether one of the build environment's manifests differs in a part that lock files follow."""
    manifest_name = _MANIFEST_BY_TOOLCHAIN.get(build_env.toolchain or "", "")

    def is_own_manifest(path: str) -> bool:
        is_manifest = bool(_MANIFEST.fullmatch(basename(path))) and path.endswith(manifest_name)
        return is_manifest and is_under(path, build_env.folder)

    entries = [entry for entry in {*before.values()} ^ {*after.values()} if is_own_manifest(entry.path)]
    blobs = await repo.read_blobs(entry.id for entry in entries)

    def locked_parts(files: TreeFiles) -> dict[str, object]:
        return {
            entry.path: _locked_part(entry.path, blobs.get(entry.id, b""))
            for entry in entries
            if files.get(entry.path) == entry
        }

    return locked_parts(before) != locked_parts(after)


def _locked_part(path: str, content: bytes) -> object:
    """Return the part of a manifest that its lock file follows."""
    try:
        if path.endswith(".json"):
            return get_table(json.loads(content)) | {"scripts": None}
        if path.endswith("pyproject.toml"):
            data = tomllib.loads(content.decode())
            keys = ("project",), ("dependency-groups",), ("tool", "uv"), ("tool", "poetry")
            return [get_table(data, *each) for each in keys]
    except (ValueError, RecursionError):
        pass
    return content


def without_mirror(lock: str, old: bytes, new: bytes, result: CommandResult) -> bytes:
    """Keep the worker's package index out of an updated lock file, since others may be unable to reach it.

    Raises SetupFailed for a kind of lock file from which the address cannot be dropped.
    """
    known = set(_ADDRESS.findall(old))
    if lock.endswith(".json"):
        return _NPM_RESOLVED_LINE.sub(lambda line: line[0] if line[1] in known else b"", new)
    added_hosts = _host_names(set(_ADDRESS.findall(new)) - known) if known else set()
    reached_hosts = _host_names([f"//{host}".encode() for host in result.hosts])
    if added_hosts & reached_hosts:
        problem = f"{lock} cannot be updated here: it would name the worker's own package index."
        raise SetupFailed(result.model_copy(update={"exit_code": 1, "output": problem}))
    return new


def _host_names(addresses: Collection[bytes]) -> set[str | None]:
    return {urlsplit(address.decode()).hostname for address in addresses}
