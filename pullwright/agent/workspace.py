"""What running code leaves behind. It stays out of the commit even where no .gitignore says so.

One set-up in the agent's tree, kept in step with the change.

The agent's copy of the repository, and the record of how it differs from the base.
"""

import asyncio
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import Path

from pullwright.agent.repository_secrets import RepositorySecrets
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.diff import FileDiff
from pullwright.git.errors import GitError
from pullwright.git.paths import encode_path, folders_of, with_folders
from pullwright.git.repository import GitEntry, Repository
from pullwright.git.worktree import snapshot
from pullwright.gitignore import matches
from pullwright.privacy import is_credential_file
from pullwright.sandbox.base import CommandResult, Sandbox
from pullwright.sandbox.projects.discovery import find_projects
from pullwright.sandbox.projects.model import WHOLE_REPO, BuildEnv, Subproject
from pullwright.sandbox.projects.selection import AffectedReason, affected_projects, extend_projects
from pullwright.sandbox.results import join_results
from pullwright.sandbox.scratch import remove_tree, scratch_folder
from pullwright.sandbox.setup.cache import Installation
from pullwright.sandbox.setup.checkouts import BuildEnvs, Checkouts, SetupFailed
from pullwright.sandbox.setup.environment import Environment
from pullwright.sandbox.setup.produced import ProducedPaths
from pullwright.sandbox.setup.relock import relock

_ANYWHERE = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".eggs/", ".venv/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".cache/"),
    *(".coverage", ".coverage.*", ".nyc_output/"),
    *("node_modules/", "npm-debug.log*", "*.tsbuildinfo", ".eslintcache", "*.o", "*.class"),
    *("*.orig", "*.rej", "*.swp", "*~", ".DS_Store", "nohup.out"),
)
# Deeper down, these are ordinary names for source folders.
_AT_ROOT = ("build/", "dist/", "target/", "venv/", "htmlcov/", "coverage/", "coverage.xml")
_NAME = re.compile("|".join(map(translate, _ANYWHERE)))


def is_build_artifact(path: str, tracked: Collection[str]) -> bool:
    """Folders end in a slash, here and in `tracked`. A `build/` that the repository tracks is not litter."""
    return any(
        part in _AT_ROOT or _NAME.match(part[part.rfind("/", 0, -1) + 1 :])
        for part in [*folders_of(path), path]
        if part not in tracked
    )


def is_compiled(file: Path) -> bool:
    """A program or library. Committed, it would look up to date and be tested in place of its source."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as data:
        return data.read(8).startswith((b"\x7fELF", b"!<arch>\n"))


@dataclass
class Setup:
    checkouts: Checkouts
    installed: Installation
    _failed: Installation | None = None  # holds the files for which set-up last failed

    async def follow(self, tree: str, base: str) -> str | None:
        """Sets up again if the tree calls for it, and then gives the tree with its lock files up to date.

        Raises SetupFailed, once for the same files. The old set-up then stays.
        """
        checkouts, repo = self.checkouts, self.checkouts.repo
        files = await checkouts.files(tree)
        if not (self._failed or self.installed).outdated_while_editing(files):
            return None
        self._failed = None
        if not self.installed.outdated_while_editing(files):
            return None
        try:
            if tree != await repo.tree(base):
                tree = await repo.with_files(tree, await relock(checkouts, tree, self.installed.files))
            installed = await checkouts.install(tree)
        except SetupFailed:
            self._failed = replace(self.installed, files=files)
            raise
        self.close()
        self.installed = installed
        return tree

    def close(self) -> None:
        self.checkouts.release(self.installed)


# The patch is saved after every step, so it has to stay small.
_MAX_PATCH_BYTES = 2_000_000
_MAX_CHANGED_BYTES = 100_000_000
_TOO_LARGE = f"The change would grow past {_MAX_PATCH_BYTES // 1_000_000} MB."


class ChangeReverted(PullwrightError):
    """The tree could not be recorded, and is again as it was last recorded."""


class Workspace:
    def __init__(self, sites: BuildEnvs, base: str, folder: Path) -> None:
        self.build_envs = sites
        self.projects = sites.projects
        self.repo = sites.repo
        self.base = base
        self.config = sites.config
        self.root = folder / "work"
        self.tree = ""
        self.files: dict[str, GitEntry] = {}
        self.patch = b""
        self.changes: list[FileDiff] = []
        self.nested: list[str] = []
        self.secrets = RepositorySecrets(sites.repo, sites.config)
        self._setups: dict[BuildEnv, Setup] = {}  # those whose output is in the tree
        self._base_files: dict[str, GitEntry] = {}
        self._kept_out: set[str] = set()  # of the base's files
        self._tracked: set[str] = set()
        self._large: dict[str, object] = {}

    @classmethod
    async def open(
        cls,
        repo: Repository,
        base: str,
        config: RepoConfig,
        sandbox: Sandbox,
        folder: Path,
        cache: Path | None = None,
        trusted: str | None = None,
        pins: dict[str, str] | None = None,
    ) -> "Workspace":
        """Runs the first project's set-up. Call `restore` next, for a tree to work in.

        With `trusted`, `base` is itself a change to that commit. If there is only one project, a set-up that
        then fails raises SetupFailed.
        """
        origin, pins = trusted or base, {} if pins is None else pins
        projects = await find_projects(repo, origin, config, folder)
        if base != origin and projects != [WHOLE_REPO]:
            with suppress(UsageError):  # it has removed a folder that the config names
                projects = extend_projects(projects, await find_projects(repo, base, config, folder))
        workspace = cls(BuildEnvs(repo, origin, config, projects, sandbox, folder, cache, pins), base, folder)
        await workspace._set_up(projects[0])
        workspace._base_files = files = {entry.path: entry for entry in await repo.entries(base)}
        workspace._tracked = with_folders(files)
        workspace._kept_out = files.keys() - (await workspace.checkouts.files(base)).keys()
        return workspace

    @property
    def checkouts(self) -> Checkouts:
        """The first project's."""
        return self._setups[self.projects[0].build_env].checkouts

    @property
    def environment(self) -> Environment:
        """The first project's."""
        return self.environment_of(self.projects[0])

    def environment_of(self, project: Subproject) -> Environment:
        """The work tree's, once `refresh` has had this project. A later `refresh` may replace it."""
        return self._setups[project.build_env].installed.environment.for_project(project)

    def is_ready_for(self, project: Subproject) -> bool:
        """Its set-up has run, and succeeded."""
        setup = self._setups.get(project.build_env)
        results = [setup.checkouts.base.setup, setup.installed.environment.setup] if setup else []
        return bool(setup) and all(result.ok for result in results if result)

    @property
    def changed_paths(self) -> list[str]:
        return [path for file in self.changes for path in file.paths]

    @property
    def affected(self) -> dict[Subproject, AffectedReason]:
        return affected_projects(self.projects, self.changed_paths)

    @property
    def _environments(self) -> list[Environment]:
        return [setup.installed.environment for setup in self._setups.values()]

    @property
    def lacks_keys(self) -> bool:
        return any(map(is_credential_file, self._kept_out))

    async def mask(self, text: str) -> str:
        """Mask text for the model, with every secret that the base or the current tree holds."""
        await self.secrets.collect(self.base, self.tree)
        return await asyncio.to_thread(self.secrets.mask, text)

    def close(self) -> None:
        for setup in self._setups.values():
            setup.close()
        self.build_envs.close()

    async def restore(self, patch: bytes) -> None:
        """Make the tree the base plus this patch, and nothing else."""
        await self._record(await self.repo.apply(self.base, patch))
        await asyncio.to_thread(remove_tree, self.root)
        whole = await self.checkouts.check_out(self._environments, self.tree, self.root, self.changed_paths)
        self._large = {path: self._stamp(path) for path in whole.lfs_files}
        self.nested = []

    async def refresh(self, projects: Iterable[Subproject] | None = None) -> CommandResult | None:
        """Make the tree ready for these projects; by default, for those that the change affects.

        Gives the result if set-up ran again for the change. After a failure the old set-up stays.
        """
        results = []
        by_site = {
            project.build_env: project for project in (self.affected if projects is None else projects)
        }
        for site, project in by_site.items():
            produced = ProducedPaths.union(each.record.produced for each in self._environments)
            is_new = site not in self._setups
            setup, tree = await self._set_up(project) if is_new else self._setups[site], None
            try:
                tree = await setup.follow(self.tree, self.base)
            except SetupFailed as error:
                results.append(error.result)
            if tree:
                await self._record(tree)
                results += filter(None, [setup.installed.environment.setup])
            if tree or is_new:
                await self._furnish_anew(produced)
        return join_results(results) if results else None

    async def _set_up(self, project: Subproject) -> Setup:
        checkouts = await self.build_envs.checkouts_for(project)
        setup = self._setups[project.build_env] = Setup(checkouts, checkouts.installed)
        try:
            if self.base != self.build_envs.base:
                setup.installed = await checkouts.install(self.base)
        except SetupFailed:
            if len(self.projects) == 1:  # else the others can still be worked on
                raise
        return setup

    async def _furnish_anew(self, old: ProducedPaths) -> None:
        async with scratch_folder(self.root.parent) as aside:
            former = self.root.rename(aside / "work")
            await self.restore(self.patch)
            await asyncio.to_thread(old.move_other_files, former, self.root)

    async def capture(self, intended: Iterable[str], byproducts: set[str], *, tested: bool = False) -> None:
        """Take note of what is in the tree now. `intended` files are never taken for litter or set-up's.

        With `tested`, the tests have just run, so all that is new joins `byproducts`.
        """
        wanted = with_folders(intended)
        changed = with_folders(file.path for file in self.changes)

        def unwanted(path: str) -> bool:
            is_produced = any(each.produced(path) for each in self._environments)
            if (is_produced and path not in changed) or is_build_artifact(path, self._tracked):
                return True
            if path in self._tracked or path in changed:
                return False
            if tested:
                byproducts.add(path)
            return not byproducts.isdisjoint([path, *folders_of(path)]) or self._is_built(path)

        def left_out(path: str) -> bool:
            if path in self._large:  # git holds a pointer in its place
                return self._stamp(path) is not None
            return self._excluded(path) or (path not in wanted and unwanted(path))

        try:
            for path in wanted & self._large.keys():
                if self._stamp(path) not in (None, self._large[path]):
                    raise ChangeReverted(f"{path} is stored in Git LFS, so it cannot be changed here.")
            found = await snapshot(self.repo, self.base, self.root, left_out)
            self.nested = found.nested
            if found.oversized:
                raise ChangeReverted(_TOO_LARGE)
            if found.tree != self.tree:
                await self._spare_private_files(found.tree)
                await self._record(found.tree)
        except (ChangeReverted, GitError) as error:
            await self.restore(self.patch)
            raise ChangeReverted(f"{error} This step was undone.") from None

    async def _spare_private_files(self, tree: str) -> None:
        """A file in place of a private file's folder, or the other way round, would push it out."""
        if self._kept_out and self._kept_out - {entry.path for entry in await self.repo.entries(tree)}:
            raise ChangeReverted(
                "That name is taken by a private file or its folder, which is not shown here."
            )

    def _is_built(self, path: str) -> bool:
        """An output folder is entered only if the repository tracks it, and then its name says nothing."""
        outputs = [pattern for each in self._environments for pattern in each.detection.outputs]
        above = folders_of(path.rstrip("/"))
        named = matches(path, outputs) and not any(matches(folder, outputs) for folder in above)
        return named or is_compiled(self.root / path)

    def _stamp(self, path: str) -> object:
        """Changes when the file is written to. None if it is gone."""
        try:
            facts = (self.root / os.fsdecode(encode_path(path))).lstat()
        except OSError:
            return None
        return facts.st_ino, facts.st_size, facts.st_mtime_ns

    async def _record(self, tree: str) -> None:
        files = {entry.path: entry for entry in await self.repo.entries(tree)}
        known = {entry.id for entry in self._base_files.values()}
        # Checked first, so that a huge patch is never built.
        if sum(entry.size for entry in files.values() if entry.id not in known) > _MAX_CHANGED_BYTES:
            raise ChangeReverted(_TOO_LARGE)
        patch = await self.repo.patch(self.base, tree)
        if len(patch) > _MAX_PATCH_BYTES:
            raise ChangeReverted(_TOO_LARGE)
        self.changes = await self.repo.diff(self.base, tree)
        self.tree, self.files, self.patch = tree, files, patch

    def _excluded(self, path: str) -> bool:
        return path in self._kept_out or matches(path, self.config.exclude)
