"""Runs setup, and then runs commands and tests with the dependencies that it installed."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from pullwright.config.models import AgentConfig
from pullwright.errors import UsageError
from pullwright.sandbox.base import (
    WORKSPACE,
    CommandRequest,
    CommandResult,
    Echo,
    Mount,
    ResourceLimits,
    Sandbox,
)
from pullwright.sandbox.files import remove_path
from pullwright.sandbox.languages.base import DEPENDENCIES, Commands
from pullwright.sandbox.languages.detection import Detection
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.folder_cache import LockedFolder
from pullwright.sandbox.setup.produced import ProducedPaths, fingerprint_tree
from pullwright.sandbox.setup.toolchains import ResolvedToolchains, resolve_toolchains
from pullwright.sandbox.testing.run import run_tests
from pullwright.sandbox.tree import command_in_folder, display_command

_RECORD_FILE = "record.json"


class SetupRecord(BaseModel):
    """What one run of setup did. It is stored beside what setup installed."""

    setup: CommandResult | None = None  # None if there was nothing to install
    hosts: list[str] = []  # the hosts that setup reached
    refusal: str = ""  # what it was denied. A setup that succeeds may have skipped a download
    produced: ProducedPaths = ProducedPaths()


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

    @property
    def variables(self) -> dict[str, str]:
        return {**self.toolchains.variables, **self.config.env}

    async def for_detection(self, detection: Detection) -> "SetupContext":
        """Return the context for another tree of the same run, which keeps this sandbox."""
        toolchains = await resolve_toolchains(self.sandbox, detection)
        return replace(self, detection=detection, toolchains=toolchains)

    def request(self, tree: Path, command: str, folder: Path, *, writable: bool = False) -> CommandRequest:
        """Return the request for a command, with the dependencies that are installed in `folder` mounted."""
        mounts = [*self.toolchains.mounts, Mount(folder / "dependencies", DEPENDENCIES, writable=writable)]
        return CommandRequest(tree, command, self.limits, self.variables, self.toolchains.path, mounts)

    async def run_setup(self, tree: Path, folder: Path, *, relock: bool = False) -> CommandResult:
        """Run the setup script in `tree`, installing into `folder`. `relock` also updates lock files."""
        (folder / "dependencies").mkdir()
        command = self.detection.relock if relock else self.detection.commands.setup
        request = self.request(tree, self.detection.setup_script(relock=relock), folder, writable=True)
        configured = self.config.setup_hosts
        request = replace(
            request,
            network=bool(command),
            extra_hosts=[*self.lock_hosts, *configured],
            only_hosts=None if self.only_hosts is None else [*self.only_hosts, *configured],
        )
        result = await self.sandbox.run(request)
        return result.model_copy(update={"command": command or result.command})

    async def install(self, tree: Path, folder: Path) -> SetupRecord:
        """Run setup in `tree`, and keep all that it made in `folder`."""
        if not self.detection.commands.setup:
            result = await self.run_setup(tree, folder)
            record = SetupRecord(setup=None if result.ok else result)
        else:
            before = await asyncio.to_thread(fingerprint_tree, tree)
            result = await self.run_setup(tree, folder)
            record = SetupRecord(setup=result, hosts=result.hosts, refusal=result.refusal)
            if ".git" not in before:
                await remove_path(tree / ".git")
            if result.limit != "disk":
                record.produced = await ProducedPaths.capture(tree, before, folder / "produced")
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
    def sandbox(self) -> Sandbox:
        return self.context.sandbox

    @property
    def commands(self) -> Commands:
        return self.project.commands or self.detection.commands

    @property
    def toolchains(self) -> ResolvedToolchains:
        return self.context.toolchains

    @property
    def setup(self) -> CommandResult | None:
        """The result of the setup command, or None if there was nothing to install."""
        return self.record.setup

    def for_project(self, project: Subproject) -> "Environment":
        """Return this environment with another project's commands and folder."""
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
        if not services:
            request = replace(request, services=())
        result = await self.sandbox.run(replace(request, echo=echo))
        return result.model_copy(update={"command": display_command(self.project.path, command)})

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
        request = self._request(tree, self.commands.test, seconds)
        selection = Selection(paths, name, names)
        return await run_tests(self.sandbox, request, selection, self.context.scratch, self.project.path)

    def _request(self, tree: Path, command: str, seconds: float | None) -> CommandRequest:
        request = self.context.request(tree, command, self.folder)
        request = replace(request, services=self.context.config.services)
        build_env = self.project.build_env
        if build_env.toolchain == "node" and self.project.path != build_env.folder:
            # A workspace's member has programs of its own, besides those at the workspace's root.
            member_programs = f"{WORKSPACE}/{self.project.path}/node_modules/.bin"
            request = replace(request, path=[member_programs, *request.path])
        if seconds is None:
            seconds = self.project.timeout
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
