"""Any tree of a repository, ready to run, with the set-up that is right for that tree."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError
from pullwright.git.diff import SUBMODULE
from pullwright.git.repository import Repository, branch_has_held_tree, default_branch_tip
from pullwright.git.worktree import FullCheckout, checkout_full
from pullwright.privacy import is_credential_file, is_excluded_from_sandbox, sandbox_exclusion_rules
from pullwright.sandbox.base import CommandResult, Limits, Sandbox
from pullwright.sandbox.detect import Detection, detect
from pullwright.sandbox.environment import Copy, Environment
from pullwright.sandbox.inputs import Files
from pullwright.sandbox.kit import equip
from pullwright.sandbox.network.allowlist import lock_file_hosts
from pullwright.sandbox.produced import Produced, with_parents
from pullwright.sandbox.projects.model import WHOLE, Site, Subproject
from pullwright.sandbox.reuse import Installed, Staged, find, install
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.setting_up import Bench
from pullwright.sandbox.store import Store

_MOST_SITES = 8  # of a monorepo, that the cache makes room for


class SetupFailed(PullwrightError):
    def __init__(self, result: CommandResult) -> None:
        super().__init__(f"Set-up failed ({result.describe()}).")
        self.result = result


class Checkouts:
    installed: Installed  # the base's

    def __init__(
        self, repo: Repository, config: RepoConfig, folder: Path, cache: Path | None, site: Site
    ) -> None:
        self.repo = repo
        self.site = site
        self.missing: list[str] = []
        self._config = config
        self._folder = folder
        self._own = Store(folder / "installed", most_entries=3)
        most = Store.most_entries * (1 if site == WHOLE.site else _MOST_SITES)
        shared = [Store(cache / "dependencies", cache.parent, most)] if cache else []
        self._stores = [*shared, self._own]

    @classmethod
    async def open(
        cls,
        repo: Repository,
        base: str,
        config: RepoConfig,
        sandbox: Sandbox,
        folder: Path,
        cache: Path | None = None,
        site: Site = WHOLE.site,
    ) -> "Checkouts":
        """Sets the base up, unless the cache has it. The caller checks `base.setup` and removes `folder`."""
        self = cls(repo, config, folder, cache, site)

        async def fitted(detection: Detection) -> Bench:
            fit = await sandbox.fit(detection.versions, config.agent.image)
            return Bench(fit, detection, await equip(fit, detection), config.agent, Limits(), folder)

        async with self._staged(base, fitted) as staged:
            self.installed = await find(staged, self._stores) or await self._install_base(base, staged)
        record = self.base.record
        if record.refusal and record.setup and record.setup.ok:
            self.missing.append(f"Set-up succeeded, but {record.refusal}.")
        return self

    async def _install_base(self, base: str, staged: Staged) -> Installed:
        if staged.bench.detection.commands.setup:
            hosts = await lock_file_hosts(self.repo, staged.files.values())
            staged = replace(staged, bench=replace(staged.bench, lock_hosts=hosts))
        store = self._stores[0]
        tip = (
            None
            if store is self._own or not staged.bench.detection.commands.setup
            else await default_branch_tip(self.repo)
        )
        if tip and await branch_has_held_tree(self.repo, tip, base):
            return await install(staged, store, trusted=True)
        # Where the default branch declares the same, its set-up serves this tree and the later ones too.
        inputs = staged.inputs
        if tip and not inputs.builds and not inputs.changed(await self.files(tip), staged.files, "declared"):
            async with self._staged(tip, staged.bench.for_detected) as trunk:
                shared = await find(trunk, [store]) or await install(trunk, store, trusted=True)
            found = await find(staged, [store])
            shared.environment.close()
            if found:
                return replace(found, environment=replace(found.environment, cached=False))
        return await install(staged, store, trusted=False)

    @property
    def base(self) -> Environment:
        return self.installed.environment

    def close(self) -> None:
        self.base.close()

    @asynccontextmanager
    async def fresh(self, rev: str, project: Subproject = WHOLE) -> AsyncIterator[Copy]:
        """`rev` plus set-up's output: nothing that an earlier command left can be in it."""
        installed = await self.install(rev)
        try:
            async with scratch_folder(self._folder) as folder:
                await self.lay_out([installed.environment], rev, folder / "clean")
                yield Copy(folder / "clean", installed.environment.within(project))
        finally:
            self.release(installed)

    async def install(self, rev: str) -> Installed:
        """The base's set-up if it suits `rev`, else one that only this run gets. `release` it afterwards."""
        installed = self.installed
        if installed.outdated_by(await self.files(rev)):
            async with self.changed(rev) as staged:
                installed = await find(staged, self._stores) or await install(staged, self._own, trusted=True)
        if (setup := installed.environment.setup) and not setup.ok:
            self.release(installed)
            raise SetupFailed(setup)
        return installed

    def release(self, installed: Installed) -> None:
        if installed is not self.installed:
            installed.environment.close()

    def changed(self, rev: str) -> AbstractAsyncContextManager[Staged]:
        """A throwaway checkout, whose set-up reaches only configured hosts and those the base used."""
        bench = replace(self.base.bench, base=self.base.detection, only_hosts=self.base.record.hosts)
        return self._staged(rev, bench.for_detected)

    async def lay_out(
        self, environments: Sequence[Environment], rev: str, root: Path, keep: Collection[str] = ()
    ) -> FullCheckout:
        """Where set-up rewrote one of the tree's files its version stands, except for those in `keep`."""
        produced = Produced.together(each.record.produced for each in environments)
        files = await self.files(rev)
        tracked = {each for path in files for each in with_parents(path)}
        kept = {each for path in keep for each in with_parents(path)}

        def stands(path: str) -> bool:
            if not produced.covers(path := path.rstrip("/")):
                return False
            return path not in tracked or (produced.replaces(path) and path not in kept)

        def in_the_way(path: str) -> bool:
            return path in files and files[path].mode != SUBMODULE and not stands(path)

        root.mkdir()
        without = {path for path in produced.paths if any(map(in_the_way, with_parents(path)))}
        for environment in environments:
            await environment.furnish(root, without)
        return self._noted(
            await checkout_full(self.repo, rev, root, lambda p: self._excluded(p) or stands(p))
        )

    async def files(self, rev: str) -> Files:
        entries = await self.repo.entries(rev)
        return await asyncio.to_thread(lambda: {e.path: e for e in entries if not self._excluded(e.path)})

    async def leaves_out_keys(self, rev: str) -> bool:
        paths = (entry.path for entry in await self.repo.entries(rev))
        return any(is_credential_file(path) and self._excluded(path) for path in paths)

    @asynccontextmanager
    async def _staged(
        self, rev: str, bench: Callable[[Detection], Awaitable[Bench]]
    ) -> AsyncIterator[Staged]:
        async with scratch_folder(self._folder) as folder:
            tree = folder / "tree"
            whole = self._noted(await checkout_full(self.repo, rev, tree, self._excluded))
            detection = await asyncio.to_thread(detect, tree, self._config.agent, self.site)
            yield Staged(
                await bench(detection),
                tree,
                await self.files(rev),
                [*whole.missing, *sandbox_exclusion_rules(self._config)],
            )

    def _noted(self, whole: FullCheckout) -> FullCheckout:
        self.missing += [sentence for sentence in whole.missing if sentence not in self.missing]
        return whole

    def _excluded(self, path: str) -> bool:
        return is_excluded_from_sandbox(path, self._config)
