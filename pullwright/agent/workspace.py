"""The agent's copy of the repository, and the record of how it differs from the base."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import Path, PurePosixPath

from pullwright.agent.guardrails import RepositorySecrets
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.diff import FileDiff
from pullwright.git.errors import GitError
from pullwright.git.paths import encode_path, folders_of, with_folders
from pullwright.git.repository import GitEntry, Repository
from pullwright.git.worktree import snapshot
from pullwright.gitignore import matches
from pullwright.privacy import is_key_fixture, is_private, is_private_change
from pullwright.sandbox.base import WORKSPACE, CommandResult, Sandbox
from pullwright.sandbox.folders import remove_tree, scratch_folder
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.projects import (
    WHOLE_REPO,
    AffectedReason,
    BuildEnv,
    Subproject,
    affected_projects,
    extend_projects,
)
from pullwright.sandbox.results import join_results
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.cache import Installation
from pullwright.sandbox.setup.checkouts import Checkouts, SetupFailed
from pullwright.sandbox.setup.environment import Environment, ProducedPaths
from pullwright.sandbox.setup.lock_files import relock
from pullwright.sandbox.setup.recipe_choice import RecipeSearch
from pullwright.text import decode

# The patch is part of every checkpoint, so it has to stay small.
_MAX_PATCH_BYTES = 2_000_000
_MAX_CHANGED_BYTES = 100_000_000
_TOO_LARGE = f"The change would grow past {_MAX_PATCH_BYTES // 1_000_000} MB."

# Build artifacts and caches, which stay out of the commit even where no .gitignore says so.
_ARTIFACTS_ANYWHERE = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".eggs/", ".venv/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".cache/"),
    *(".coverage", ".coverage.*", ".nyc_output/"),
    *("node_modules/", "npm-debug.log*", "*.tsbuildinfo", ".eslintcache", "*.o", "*.class"),
    *("*.orig", "*.rej", "*.swp", "*~", ".DS_Store", "nohup.out"),
)
_ARTIFACT_NAME = re.compile("|".join(map(translate, _ARTIFACTS_ANYWHERE)))
# Below the root, these are ordinary names for source folders.
_ARTIFACTS_AT_ROOT = ("build/", "dist/", "target/", "venv/", "htmlcov/", "coverage/", "coverage.xml")


class ChangeReverted(PullwrightError):
    """The last change to the files could not be recorded, so it was undone."""


class Workspace:
    """A folder in which the agent works, with its dependencies installed.

    `tree`, `files`, `patch` and `changes` describe what would be committed, as of the last `capture` or
    `restore`.
    """

    def __init__(self, build_envs: BuildEnvs, base: str, folder: Path) -> None:
        self.build_envs = build_envs
        self.projects = build_envs.projects
        self.repo = build_envs.repo
        self.config = build_envs.config
        self.base = base
        self.root = folder / "work"
        self.secrets = RepositorySecrets(self.repo, self.config)

        self.tree = ""
        self.files: dict[str, GitEntry] = {}
        self.patch = b""
        self.changes: list[FileDiff] = []
        self.nested_repos: list[str] = []  # git repositories inside the folder, which no patch can hold

        self._installs: dict[BuildEnv, _Install] = {}  # those whose output is in the folder
        self._base_files: dict[str, GitEntry] = {}
        self._base_paths: set[str] = set()  # of its files and folders
        self._withheld: set[str] = set()  # the base's private files that are not checked out, or are fixtures
        self._lfs_stamps: dict[str, object] = {}  # see `_stamp`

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
        default_commit: str | None = None,
        search: RecipeSearch | None = None,
    ) -> "Workspace":
        """Find the projects, and run the first one's setup. Call `restore` next, to check the files out.

        If a `trusted` commit is given, `base` is treated as a change to it. If that change breaks the setup
        of the only project, SetupFailed is raised. `pins` is filled in with each project's sandbox identity.
        """
        origin = trusted or base
        projects = await find_projects(repo, origin, config, folder)
        if base != origin and projects != [WHOLE_REPO]:
            with suppress(UsageError):  # the change has removed a folder that the config names
                projects = extend_projects(projects, await find_projects(repo, base, config, folder))
        pins = {} if pins is None else pins
        build_envs = BuildEnvs(
            repo,
            origin,
            config,
            projects,
            sandbox,
            folder,
            cache,
            pins,
            default_commit=default_commit,
            search=search,
        )
        workspace = cls(build_envs, base, folder)
        await workspace._install(projects[0])
        workspace._base_files = files = {entry.path: entry for entry in await repo.entries(base)}
        workspace._base_paths = with_folders(files)
        workspace._withheld = files.keys() - (await workspace.checkouts.files(base)).keys()
        workspace._withheld.update(filter(is_key_fixture, files))
        return workspace

    def close(self) -> None:
        for install in self._installs.values():
            install.release()
        self.build_envs.close()

    @property
    def checkouts(self) -> Checkouts:
        """The first project's checkouts."""
        return self._installs[self.projects[0].build_env].checkouts

    @property
    def environment(self) -> Environment:
        """The first project's environment."""
        return self.environment_of(self.projects[0])

    @property
    def changed_paths(self) -> list[str]:
        return [path for file in self.changes for path in file.paths]

    @property
    def affected(self) -> dict[Subproject, AffectedReason]:
        return affected_projects(self.projects, self.changed_paths)

    @property
    def _environments(self) -> list[Environment]:
        return [install.installed.environment for install in self._installs.values()]

    def environment_of(self, project: Subproject) -> Environment:
        """Return the environment of a project that `refresh` has set up. A later `refresh` may replace it."""
        return self._installs[project.build_env].installed.environment.for_project(project)

    def is_ready_for(self, project: Subproject) -> bool:
        """Return whether the project's setup has run and succeeded."""
        if not (install := self._installs.get(project.build_env)):
            return False
        results = [install.checkouts.base.setup, install.installed.environment.setup]
        return all(result.ok for result in results if result)

    def resolve(self, path: str, *, follow_links: bool = True) -> Path:
        """Return the host's path for a path from the model. Raises UsageError if it is outside or private.

        Without `follow_links`, a link at the end of the path means the link itself. No sandboxed process is
        alive while the result is used, so a link cannot change between this check and that use.
        """
        given = PurePosixPath(path.strip())
        if given.is_relative_to(WORKSPACE):
            given = given.relative_to(WORKSPACE)
        if re.search("[\0\ud800-\udfff]", path):
            raise UsageError("The path has a character that no file name can have.")
        unresolved = self.root / given
        if follow_links or unresolved.name == "..":
            file = Path(os.path.realpath(unresolved))
        else:
            file = Path(os.path.realpath(unresolved.parent), unresolved.name)
        if not file.is_relative_to(self.root):
            raise UsageError(f"{path} leads outside the repository. Give a path relative to its root.")
        if file.is_relative_to(self.root / ".git"):
            raise UsageError(f"{path} is a protected path, which only git itself can use.")
        if is_private(self.relative(file), self.config):
            raise UsageError(f"{path} is private: it can be neither read nor changed.")
        return file

    def relative(self, file: Path) -> str:
        """Return the path that git has for a file in the workspace."""
        return file.relative_to(self.root).as_posix()

    def visible_files(self, under: str = ".") -> list[str]:
        """Return the files in a folder that would be committed, without the private ones."""
        inside = (path for path in self.files if under in (".", path) or path.startswith(f"{under}/"))
        return [path for path in inside if not is_private(path, self.config)]

    async def mask(self, text: str) -> str:
        """Mask text for the model, hiding every secret that the base or the current tree holds."""
        await self.secrets.collect(self.base, self.tree)
        await self.secrets.collect_from_diffs(text)
        return await asyncio.to_thread(lambda: self.checkouts.secrets.mask(self.secrets.mask(text)))

    async def restore(self, patch: bytes) -> None:
        """Reset the folder to the base plus this patch, and the installed dependencies."""
        await self._record(await self.repo.apply(self.base, patch))
        await asyncio.to_thread(remove_tree, self.root)
        changed = self.changed_paths
        checkout = await self.checkouts.check_out(self._environments, self.tree, self.root, changed)
        self._lfs_stamps = {path: self._stamp(path) for path in checkout.lfs_files}
        self.nested_repos = []
        if changed:
            await self._show_change_to_git()

    async def refresh(self, projects: Iterable[Subproject] | None = None) -> CommandResult | None:
        """Bring the dependencies of these projects up to date; by default, of those that the change affects.

        Returns the setup's result if it ran again for the change. After a failure the old install stays.
        """
        results = []
        wanted = self.affected if projects is None else projects
        for build_env, project in {project.build_env: project for project in wanted}.items():
            old_output = ProducedPaths.union(env.record.produced for env in self._environments)
            is_new = build_env not in self._installs
            install = await self._install(project) if is_new else self._installs[build_env]
            try:
                tree = await install.update(self.tree, self.base)
            except SetupFailed as error:
                tree = None
                results.append(error.result)
            if tree:
                await self._record(tree)
                if setup := install.installed.environment.setup:
                    results.append(setup)
            if tree or is_new:
                await self._replace_setup_output(old_output)
        return join_results(results) if results else None

    async def capture(self, intended: Iterable[str], byproducts: set[str], *, tested: bool = False) -> None:
        """Record what is in the folder now, leaving out build artifacts and the setup's output.

        The `intended` files are never taken for those. With `tested`, the tests have just run, so every new
        file is added to `byproducts`. Raises ChangeReverted if the folder cannot be recorded.
        """
        wanted = with_folders(intended)
        changed = with_folders(file.path for file in self.changes)

        def is_generated(path: str) -> bool:
            is_from_setup = any(environment.produced(path) for environment in self._environments)
            if (is_from_setup and path not in changed) or is_build_artifact(path, self._base_paths):
                return True
            if path in self._base_paths or path in changed:
                return False
            if tested:
                byproducts.add(path)
            return not byproducts.isdisjoint([path, *folders_of(path)]) or self._is_build_output(path)

        def is_left_out(path: str) -> bool:
            if path in self._lfs_stamps:  # git holds a pointer in its place, so only a deletion is recorded
                return self._stamp(path) is not None
            if path in (".git", ".git/") or path in self._withheld or matches(path, self.config.exclude):
                return True
            return path not in wanted and is_generated(path)

        try:
            self._check_lfs_files_unchanged(wanted)
            captured = await snapshot(self.repo, self.base, self.root, is_left_out)
            self.nested_repos = captured.nested
            if captured.oversized:
                raise ChangeReverted(_TOO_LARGE)
            if captured.tree != self.tree:
                await self._check_private_files_kept(captured.tree)
                known = self.changed_paths
                await self._record(captured.tree, is_new=True)
                if self.changed_paths != known:
                    await self._show_change_to_git()
        except (ChangeReverted, GitError) as error:
            await self.restore(self.patch)
            raise ChangeReverted(f"{error} This step was undone.") from None

    async def _install(self, project: Subproject) -> "_Install":
        checkouts = await self.build_envs.checkouts_for(project)
        if self.base != self.build_envs.base:
            await checkouts.extend_history(self.base)
        install = self._installs[project.build_env] = _Install(checkouts, checkouts.installed)
        try:
            if self.base != self.build_envs.base:
                install.installed = await checkouts.install(self.base)
        except SetupFailed:
            if len(self.projects) == 1:  # otherwise the other projects can still be worked on
                raise
        return install

    async def _show_change_to_git(self) -> None:
        rewritten = (path for each in self._environments for path in each.record.produced.replaced)
        unwatched = {*self._lfs_stamps, *rewritten}.difference(self.changed_paths)
        await self.checkouts.history.show_change(self.root, self.files, unwatched)

    async def _replace_setup_output(self, old_output: ProducedPaths) -> None:
        """Check the folder out again with the current installs, and keep its other untracked files."""
        async with scratch_folder(self.root.parent) as scratch:
            old_root = self.root.rename(scratch / "work")
            await self.restore(self.patch)
            await asyncio.to_thread(old_output.move_other_files, old_root, self.root)

    async def _record(self, tree: str, *, is_new: bool = False) -> None:
        """Make `tree` the workspace's current tree. Raises ChangeReverted if the change is too large.

        A tree that `is_new` comes straight from the folder, and is also checked for copied secrets.
        """
        files = {entry.path: entry for entry in await self.repo.entries(tree)}
        base_blobs = {entry.id for entry in self._base_files.values()}
        # This is checked first, so that a huge patch is never built.
        if sum(entry.size for entry in files.values() if entry.id not in base_blobs) > _MAX_CHANGED_BYTES:
            raise ChangeReverted(_TOO_LARGE)
        patch = await self.repo.patch(self.base, tree)
        if len(patch) > _MAX_PATCH_BYTES:
            raise ChangeReverted(_TOO_LARGE)
        changes = await self.repo.diff(self.base, tree)
        if is_new:
            await self._check_no_key_copied(changes)
        self.tree, self.files, self.patch, self.changes = tree, files, patch, changes

    def _check_lfs_files_unchanged(self, paths: set[str]) -> None:
        for path in paths & self._lfs_stamps.keys():
            if self._stamp(path) not in (None, self._lfs_stamps[path]):
                raise ChangeReverted(f"{path} is stored in Git LFS, so it cannot be changed here.")

    async def _check_private_files_kept(self, tree: str) -> None:
        """Refuse a tree in which a new file or folder has displaced a private file or its folder."""
        if self._withheld and self._withheld - {entry.path for entry in await self.repo.entries(tree)}:
            raise ChangeReverted(
                "That name is taken by a private file or its folder, which is not shown here."
            )

    async def _check_no_key_copied(self, changes: list[FileDiff]) -> None:
        """Refuse a change in which a key file's secret has reached a file that a model may read."""
        if not (secrets := self.checkouts.secrets):
            return
        changes = [file for file in changes if not is_private_change(file, self.config)]
        blobs = await self.repo.read_blobs(blob for file in changes for blob in file.blobs)

        def has_secret(blob: str | None) -> bool:
            text = decode(blobs.get(blob or "", b""))
            return secrets.mask(text) != text

        def find_copy() -> str | None:
            return next(
                (
                    file.path
                    for file in changes
                    if has_secret(file.new_blob) and not has_secret(file.old_blob)
                ),
                None,
            )

        if path := await asyncio.to_thread(find_copy):
            raise ChangeReverted(f"{path} would hold a secret from an .env or key file.")

    def _is_build_output(self, path: str) -> bool:
        outputs = [pattern for environment in self._environments for pattern in environment.detection.outputs]
        # An output folder is entered only if the repository tracks it, and then its name means nothing.
        is_in_tracked_output = any(matches(folder, outputs) for folder in folders_of(path.rstrip("/")))
        return (matches(path, outputs) and not is_in_tracked_output) or _is_compiled(self.root / path)

    def _stamp(self, path: str) -> object:
        """Return a value that changes when the file is written to, or None if the file is gone."""
        try:
            stat = (self.root / os.fsdecode(encode_path(path))).lstat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns


@dataclass
class _Install:
    """The installed dependencies of one build environment, kept up to date with the change."""

    checkouts: Checkouts
    installed: Installation
    _last_failed: Installation | None = None  # has the files for which the setup last failed

    async def update(self, tree: str, base: str) -> str | None:
        """Run the setup again if the tree needs it, and then return the tree with its lock files updated.

        Raises SetupFailed, but only once for the same files. The old install then stays.
        """
        checkouts, repo = self.checkouts, self.checkouts.repo
        files = await checkouts.files(tree)
        if self._last_failed and not self._last_failed.outdated_while_editing(files):
            return None
        self._last_failed = None
        if not self.installed.outdated_while_editing(files):
            return None
        try:
            if tree != await repo.tree(base):
                tree = await repo.with_files(tree, await relock(checkouts, tree, self.installed.files))
            installed = await checkouts.install(tree)
        except SetupFailed:
            self._last_failed = replace(self.installed, files=files)
            raise
        self.release()
        self.installed = installed
        return tree

    def release(self) -> None:
        self.checkouts.release(self.installed)


def is_build_artifact(path: str, tracked: Collection[str]) -> bool:
    """Return whether the path is, or is inside, a well-known artifact that the repository does not track.

    The paths of folders end in a slash, here and in `tracked`.
    """
    for candidate in [*folders_of(path), path]:
        name = candidate[candidate.rfind("/", 0, -1) + 1 :]
        if candidate not in tracked and (candidate in _ARTIFACTS_AT_ROOT or _ARTIFACT_NAME.match(name)):
            return True
    return False


def _is_compiled(file: Path) -> bool:
    """Detect a program or library. If committed, it would look up to date and hide edits to its source."""
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as data:
        return data.read(8).startswith((b"\x7fELF", b"!<arch>\n"))
