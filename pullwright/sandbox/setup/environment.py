"""Runs setup, keeps what it made where no command can change it, and runs commands and tests with it."""

import asyncio
import hashlib
import os
import posixpath
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from pullwright import progress
from pullwright.config import AgentConfig
from pullwright.errors import UsageError
from pullwright.git.paths import decode_path, encode_path
from pullwright.masking.key_files import KnownSecrets, MaskedStream
from pullwright.sandbox.base import (
    WORKSPACE,
    CommandRequest,
    CommandResult,
    Echo,
    Mount,
    ResourceLimits,
    Sandbox,
    ServiceFailed,
)
from pullwright.sandbox.files import copy_path, is_folder, remove_path
from pullwright.sandbox.folders import LockedFolder
from pullwright.sandbox.languages.base import DEPENDENCIES, INSTALLED_PROGRAMS, Commands
from pullwright.sandbox.languages.detection import Detection, configured_commands
from pullwright.sandbox.languages.python.environment import TEST_VENV
from pullwright.sandbox.languages.python.install import VENV
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.projects import WHOLE_REPO, Subproject
from pullwright.sandbox.recipe import CONFIG_SOURCE, CONVENTION_SOURCE, Check, MemberSettings
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.copies import holds_copy
from pullwright.sandbox.setup.file_access import AccessWatch
from pullwright.sandbox.setup.history import SandboxHistory
from pullwright.sandbox.testing.run import run_tests
from pullwright.sandbox.toolchains.provide import provide_toolchains
from pullwright.sandbox.toolchains.resolve import ResolvedToolchains, resolve_toolchains
from pullwright.sandbox.tree import command_in_folder, display_command

_FOLDER_FINGERPRINT = "folder"
_RECORD_FILE = "record.json"


class ProducedPaths(BaseModel):
    """The paths that setup created or changed. A store folder holds a copy of each, named by its index."""

    paths: list[str] = []
    replaced: list[str] = []  # those of them that the tree had before

    @classmethod
    async def capture(cls, tree: Path, before: dict[str, str], store: Path) -> "ProducedPaths":
        """Copy into the new folder `store` all that differs from the tree's earlier fingerprints."""
        store.mkdir()
        paths = await asyncio.to_thread(_changed_paths, tree, before)
        for number, path in enumerate(paths):
            await copy_path(tree / path, store / str(number))
        existed = {decode_path(os.fsencode(path)): path in before for path in paths}
        return cls(paths=list(existed), replaced=[path for path in existed if existed[path]])

    @classmethod
    def union(cls, several: Iterable["ProducedPaths"]) -> "ProducedPaths":
        """Combine several lists, only to look paths up in. The indexes then belong to no store."""
        parts = list(several)
        return cls(
            paths=[path for part in parts for path in part.paths],
            replaced=[path for part in parts for path in part.replaced],
        )

    @cached_property
    def _path_set(self) -> frozenset[str]:
        return frozenset([*self.paths, *self.replaced])

    @cached_property
    def _replaced_set(self) -> frozenset[str]:
        return frozenset(self.replaced)

    def covers(self, path: str) -> bool:
        """Return whether setup created or changed this path, or a folder above it."""
        return not self._path_set.isdisjoint(with_parents(path))

    def replaces(self, path: str) -> bool:
        """Return whether setup changed this path, or a folder above it, which the tree had before."""
        return not self._replaced_set.isdisjoint(with_parents(path))

    def is_stored_in(self, store: Path) -> bool:
        """Return whether the store still has a copy of every path."""
        return all(os.path.lexists(store / str(number)) for number in range(len(self.paths)))

    async def copy_into(self, tree: Path, store: Path, without: Collection[str] = ()) -> None:
        """Copy the paths from the store into a tree, except those in `without`. No symlink is followed."""
        for number, stored_path in enumerate(self.paths):
            path = os.fsdecode(encode_path(stored_path))
            if stored_path not in without and _make_parents(tree, path):
                if os.path.lexists(tree / path):
                    await remove_path(tree / path)
                await copy_path(store / str(number), tree / path)

    def move_other_files(self, old: Path, new: Path) -> None:
        """Move from `old` to `new` all that `new` lacks and setup did not make, such as ignored files."""

        def is_in_both(path: str) -> bool:
            return is_folder(new / path) and not self.covers(decode_path(os.fsencode(path)))

        for path in list(_walk(old, is_in_both)):
            if not os.path.lexists(new / path) and not self.covers(decode_path(os.fsencode(path))):
                with suppress(PermissionError):  # a command made its folder read-only
                    (old / path).rename(new / path)


class SetupRecord(BaseModel):
    """What one run of setup did. It is stored beside what setup installed."""

    setup: CommandResult | None = None  # None if there was nothing to install
    hosts: list[str] = []  # the hosts that setup reached
    refusal: str = ""  # what it was denied. A setup that succeeds may have skipped a download
    produced: ProducedPaths = ProducedPaths()
    copied_source: bool = False  # whether it put some of the project's own files among the dependencies
    files_read: list[str] = []  # those of the tree


@dataclass(frozen=True)
class SetupContext:
    """All that commands run with, before anything is installed."""

    sandbox: Sandbox
    detection: Detection
    toolchains: ResolvedToolchains
    config: AgentConfig
    limits: ResourceLimits
    scratch: Path
    # For a changed tree: what was detected in the base, and the hosts that the base's setup reached.
    base: Detection | None = None
    only_hosts: Sequence[str] | None = None
    lock_hosts: Sequence[str] = ()  # those that the base's lock files name
    history: SandboxHistory | None = None  # None where trees have no .git
    secrets: KnownSecrets = field(default_factory=KnownSecrets)  # those of the key files in its trees

    @property
    def variables(self) -> dict[str, str]:
        return {**self.toolchains.variables, **self.config.env}

    async def for_detection(self, detection: Detection) -> "SetupContext":
        """Return the context for another tree of the same run, which keeps this sandbox."""
        sandbox = await provide_toolchains(self.sandbox, detection, self.config)
        toolchains = await resolve_toolchains(sandbox, detection)
        return replace(self, sandbox=sandbox, detection=detection, toolchains=toolchains)

    def request(self, tree: Path, command: str, folder: Path, *, writable: bool = False) -> CommandRequest:
        """Return the request for a command, with the dependencies that are installed in `folder` mounted."""
        mounts = [*self.toolchains.mounts, Mount(folder / "dependencies", DEPENDENCIES, writable=writable)]
        if self.history:
            mounts.append(self.history.mount)
        return CommandRequest(tree, command, self.limits, self.variables, self.toolchains.path, mounts)

    @contextmanager
    def masking(self) -> Iterator[None]:
        """Keep the key files' secrets out of the progress and the errors of the body's commands."""
        try:
            with progress.masking(self.secrets.mask):
                yield
        except ServiceFailed as error:
            raise ServiceFailed(self.secrets.mask(str(error))) from None

    async def run(self, request: CommandRequest) -> CommandResult:
        """Run a command, with the key files' secrets masked in its result and its echo."""
        if not self.secrets:
            return await self.sandbox.run(request)
        streams = []
        if echo := request.echo:
            streams = [MaskedStream(self.secrets, sink) for sink in (echo.stdout, echo.stderr)]
            request = replace(request, echo=Echo(*(stream.write for stream in streams)))
        result = await self.sandbox.run(request)
        for stream in streams:
            await asyncio.to_thread(stream.close)
        texts = {name: self.secrets.mask(getattr(result, name)) for name in ("output", "refusal")}
        return result.model_copy(update=texts)

    async def run_setup(self, tree: Path, folder: Path, *, relock: bool = False) -> CommandResult:
        """Run the setup script in `tree`, installing into `folder`. `relock` also updates lock files."""
        (folder / "dependencies").mkdir()
        command = self.detection.relock if relock else self.detection.full_setup
        request = self.request(tree, self.detection.setup_script(relock=relock), folder, writable=True)
        configured = self.config.setup_hosts
        request = replace(
            request,
            network=bool(command),
            extra_hosts=[*self.lock_hosts, *configured],
            only_hosts=None if self.only_hosts is None else [*self.only_hosts, *configured],
        )
        shown = command if relock else self.detection.commands.setup or command
        with self.masking(), progress.step("setup", shown) as step:
            result = await self.run(request)
            step.outcome = result.describe()
        return result.model_copy(update={"command": shown or result.command})

    async def install(self, tree: Path, folder: Path) -> SetupRecord:
        """Run setup in `tree`, and keep all that it made in `folder`."""
        if not self.detection.full_setup:
            result = await self.run_setup(tree, folder)
            record = SetupRecord(setup=None if result.ok else result)
        else:
            before = await asyncio.to_thread(_fingerprint_tree, tree)
            watch = await asyncio.to_thread(AccessWatch, tree, before)
            result = await self.run_setup(tree, folder)
            read = [decode_path(os.fsencode(path)) for path in await asyncio.to_thread(watch.files_read)]
            record = SetupRecord(setup=result, hosts=result.hosts, refusal=result.refusal, files_read=read)
            if result.limit != "disk":
                record.produced = await ProducedPaths.capture(tree, before, folder / "produced")
                programs = map(posixpath.basename, (VENV, INSTALLED_PROGRAMS))
                folders = [folder / "dependencies" / name for name in programs]
                folders += [tree / os.fsdecode(encode_path(path)) for path in record.produced.paths]
                record.copied_source = await asyncio.to_thread(holds_copy, folders, tree, before)
        (folder / _RECORD_FILE).write_text(record.model_dump_json(), encoding="utf-8")
        return record


def read_record(folder: Path) -> SetupRecord | None:
    """Return the record of the install in a folder, or None if any part of the install is missing."""
    try:
        record = SetupRecord.model_validate_json((folder / _RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    is_complete = (folder / "dependencies").is_dir() and record.produced.is_stored_in(folder / "produced")
    return record if is_complete else None


@dataclass(frozen=True)
class Environment:
    """One finished setup of a repository, which runs commands and tests on any tree that it suits."""

    context: SetupContext
    folder: Path  # holds what setup made. No later command can write to it
    record: SetupRecord
    cached: bool = False
    lock: LockedFolder | None = None  # keeps the folder in the cache
    project: Subproject = WHOLE_REPO  # the project whose commands run, in its folder

    @property
    def detection(self) -> Detection:
        """What was detected in the base, since a change has no say in how it is built and tested."""
        return self.context.base or self.context.detection

    @property
    def commands(self) -> Commands:
        # A project's own commands are those of convention, which its build environment's recipe replaces.
        if self.project.commands and self.detection.follows_convention:
            commands = self.project.commands.model_copy(update={"setup": self.detection.commands.setup})
            if commands.test and self.member.before_tests and "test" not in self._configured:
                return commands.model_copy(update={"test": f"{self.member.before_tests} && {commands.test}"})
            return commands
        return self.detection.commands

    @property
    def member(self) -> MemberSettings:
        """What CI gives the project as a member of a workspace."""
        return self.detection.recipe.members.get(self.project.path, MemberSettings())

    @property
    def _configured(self) -> list[str]:
        """The names of the project's commands that the config sets."""
        config = self.context.config
        entries = [entry for entry in config.projects or () if entry.path == self.project.path]
        return list(chain(configured_commands(config), *map(configured_commands, entries)))

    @property
    def sources(self) -> dict[str, str]:
        """Where each of `commands` comes from, by its name."""
        sources = dict(self.detection.sources)
        if self.project.commands and self.detection.follows_convention:
            sources = {"setup": sources["setup"]} | dict.fromkeys(self._configured, CONFIG_SOURCE)
        commands = self.commands.model_dump()
        return {name: sources.get(name, CONVENTION_SOURCE) for name, text in commands.items() if text}

    @property
    def test_report(self) -> str | None:
        """The glob of the reports that the test command writes, if one is named."""
        return self.project.test_report or self.detection.test_report

    @property
    def checks(self) -> Sequence[Check]:
        """The checks that a change must not make worse. A workspace's are written for its root."""
        return self.detection.checks if self.project.checks is None else self.project.checks

    @property
    def toolchains(self) -> ResolvedToolchains:
        return self.context.toolchains

    @property
    def setup(self) -> CommandResult | None:
        """The result of the setup command, or None if there was nothing to install."""
        return self.record.setup

    def for_project(self, project: Subproject) -> "Environment":
        return replace(self, project=project)

    def close(self) -> None:
        """Release the install, so that the cache may evict it."""
        if self.lock:
            self.lock.close()

    def produced(self, path: str) -> bool:
        """Return whether setup created or changed this path in the tree, or a folder above it."""
        return self.record.produced.covers(path)

    async def copy_setup_output(self, tree: Path, without: Collection[str] = ()) -> None:
        """Give another checkout its own copy of what setup put in the tree."""
        await self.record.produced.copy_into(tree, self.folder / "produced", without)

    def pin_commands(self, tree: Path) -> None:
        """Make `npm test` and the like mean in this tree what they meant in the base."""
        self.detection.pin_commands(tree)

    async def run(
        self,
        tree: Path,
        command: str,
        seconds: float | None = None,
        echo: Echo | None = None,
        *,
        services: bool = True,
    ) -> CommandResult:
        """Run a command in the project's folder of `tree`, with no network. `seconds` is its time limit."""
        request = self._request(tree, command_in_folder(self.project.path, command), seconds)
        if command == self.commands.build:
            request = self._without_check_tools(request)
        if not services:
            request = replace(request, services=())
        shown = display_command(self.project.path, command)
        with self.context.masking(), progress.step("run", shown) as step:
            result = await self.context.run(replace(request, echo=echo))
            step.outcome = result.describe()
        return result.model_copy(update={"command": shown})

    async def test(
        self,
        tree: Path,
        paths: Sequence[str] = (),
        name: str | None = None,
        seconds: float | None = None,
        names: Sequence[str] = (),
    ) -> TestRun:
        """Run the project's tests. `paths`, `name` and `names` narrow them, as in a `Selection`."""
        if not self.commands.test:
            raise UsageError("No test command was found. Set agent.test in .github/pullwright.yml.")
        request = self._without_check_tools(self._request(tree, self.commands.test, seconds))
        context, selection = self.context, Selection(paths, name, names)
        with context.masking():
            run = await run_tests(
                context.sandbox, request, selection, context.scratch, self.project.path, self.test_report
            )
        return await asyncio.to_thread(run.masked, context.secrets.mask) if context.secrets else run

    def _without_check_tools(self, request: CommandRequest) -> CommandRequest:
        """Mount the venv as it was before the checks' tools were installed, if setup kept it."""
        kept, venv = (self.folder / "dependencies" / posixpath.basename(path) for path in (TEST_VENV, VENV))
        if not is_folder(kept) or not is_folder(venv):  # setup could have left a link to the host's files
            return request
        return replace(request, mounts=[*request.mounts, Mount(kept, VENV)])

    def _request(self, tree: Path, command: str, seconds: float | None) -> CommandRequest:
        request = self.context.request(tree, command, self.folder)
        request = replace(
            request, services=self.context.config.services, env={**request.env, **self.member.env}
        )
        build_env = self.project.build_env
        if build_env.toolchain == "node" and self.project.path != build_env.folder:
            # A workspace's member has programs of its own, besides those at the workspace's root.
            member_programs = f"{WORKSPACE}/{self.project.path}/node_modules/.bin"
            request = replace(request, path=[member_programs, *request.path])
        seconds = self.project.timeout if seconds is None else seconds
        if seconds is None:
            return request
        return replace(request, limits=replace(request.limits, seconds=seconds))


@dataclass(frozen=True)
class WorkingCopy:
    """A checkout of its own, with the environment that suits it."""

    root: Path
    environment: Environment

    def pin_commands(self) -> None:
        self.environment.pin_commands(self.root)

    async def run(
        self, command: str, seconds: float | None = None, echo: Echo | None = None
    ) -> CommandResult:
        return await self.environment.run(self.root, command, seconds, echo)

    async def test(
        self,
        paths: Sequence[str] = (),
        name: str | None = None,
        seconds: float | None = None,
        names: Sequence[str] = (),
    ) -> TestRun:
        return await self.environment.test(self.root, paths, name, seconds, names)


def _fingerprint_tree(tree: Path) -> dict[str, str]:
    return {path: _fingerprint(tree / path) for path in _walk(tree, lambda _: True)}


def _changed_paths(tree: Path, before: dict[str, str]) -> list[str]:
    """Return the paths that differ from their earlier fingerprints. A new folder stands for its contents."""
    paths = _walk(tree, lambda folder: before.get(folder) == _FOLDER_FINGERPRINT)
    return [path for path in paths if path not in before or before[path] != _fingerprint(tree / path)]


def with_parents(path: str) -> Iterator[str]:
    """Yield a path, and then each folder above it."""
    path = path.rstrip("/")
    while path:
        yield path
        path = path.rpartition("/")[0]


def _make_parents(tree: Path, path: str) -> bool:
    """Create the folders above a path. Return False if the tree has a file or a symlink where one must be."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if not os.path.lexists(tree / parent):
            (tree / parent).mkdir()
        if not is_folder(tree / parent):
            return False
    return True


def _walk(tree: Path, should_enter: Callable[[str], bool]) -> Iterator[str]:
    """Yield the paths in a tree, except its .git, from which nothing is ever taken."""
    folders = [tree]
    while folders:
        for child in folders.pop().iterdir():
            path = str(child.relative_to(tree))
            if path == ".git":
                continue
            yield path
            if is_folder(child) and should_enter(path):
                folders.append(child)


def _fingerprint(path: Path) -> str:
    # It goes by content, since a file that setup only rewrote is still the repository's own.
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return _FOLDER_FINGERPRINT
    if stat.S_ISLNK(mode):
        return f"link {path.readlink()}"
    if not stat.S_ISREG(mode):
        return "special"
    with path.open("rb") as file:
        return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
