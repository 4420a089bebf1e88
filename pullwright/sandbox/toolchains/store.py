"""The cache of installed toolchains, which all repositories and workers of one data folder share.

An entry is one release of one toolchain. It never changes, and it stays locked while a sandbox refers to it.
"""

import asyncio
import fcntl
import hashlib
import json
import math
import os
import platform
import re
import sys
import time
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pullwright import progress
from pullwright.masking import mask
from pullwright.processes import start_process
from pullwright.sandbox.base import GB, CommandRequest, Mount, SandboxError
from pullwright.sandbox.files import disk_usage
from pullwright.sandbox.folders import FolderCache, LockedFolder, scratch_folder
from pullwright.sandbox.settings import SandboxSettings, ToolchainChannel
from pullwright.sandbox.toolchains.packages import PACKAGE_SPECS, TOOLCHAINS
from pullwright.text import clip

_FORMAT_VERSION = 1  # of an entry's folder
_MAX_ENTRIES = 40
_MAX_BYTES = 10 * GB
_MAX_INSTALLS = 12  # in one run, whatever its projects and changes ask for
_LIST_SECONDS = 300
_INSTALL_SECONDS = 900
_LIST_MAX_AGE_SECONDS = 24 * 3600
_LOCK_POLL_SECONDS = 0.2
_RELEASE_FILE = "release"
_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){0,3}", re.ASCII)  # no pre-release


class InstallFailed(SandboxError):
    """A toolchain could not be installed. The message is a clause that gives the reason."""


class Unsolvable(InstallFailed):
    """This release cannot be installed on this machine, though another may be."""


@dataclass(frozen=True)
class InstalledToolchain:
    """One release of a toolchain in the cache, which is not evicted while this object lives."""

    name: str
    version: str
    key: str  # stands for the release, its packages and its channel
    entry: LockedFolder

    @property
    def target(self) -> str:
        """The folder in which commands see it."""
        return f"{TOOLCHAINS}/{self.name}"

    @property
    def files(self) -> Path:
        """The folder of the host that holds it. The entry is laid out like the root of a sandbox."""
        return self.entry.path / self.target.lstrip("/")

    @property
    def top_folder(self) -> Path:
        """The folder to copy into the root of an image."""
        return self.entry.path / Path(self.target).parts[1]


class ToolchainStore:
    """Finds and installs toolchains for one run."""

    def __init__(self, channel: ToolchainChannel, folder: Path) -> None:
        self.channel = channel
        self.folder = folder
        self._cache = FolderCache(folder / "installed", None, _MAX_ENTRIES, _MAX_BYTES, math.inf)
        self._installs = 0
        self._list_failure = ""  # remembered, so that a run waits for a dead channel only once

    def find(self, name: str, version: str) -> InstalledToolchain | None:
        """Return a release if it is in the cache."""
        key = self._key(name, version)
        entry = self._cache.find(key)
        return InstalledToolchain(name, version, key, entry) if entry else None

    def discard(self, toolchain: InstalledToolchain) -> None:
        """Remove a release that does not work, unless another run is using it."""
        self._cache.discard(toolchain.entry)

    def cached_versions(self, name: str) -> list[str]:
        """Return the versions of a toolchain that are in the cache."""
        versions = []
        for file in self._cache.folder.glob(f"*/{_RELEASE_FILE}"):
            with suppress(OSError, ValueError):  # evicted meanwhile, or damaged
                version = file.read_text(encoding="ascii")
                if file.parent.name == self._key(name, version):
                    versions.append(version)
        return versions

    async def offered_versions(self, name: str) -> list[str]:
        """Return the versions of a toolchain that the channel has, as of today. Raises InstallFailed."""
        file = self.folder / "versions" / self._key(name, "")
        with suppress(OSError, ValueError):
            if time.time() - file.stat().st_mtime < _LIST_MAX_AGE_SECONDS:
                return _plain_versions(json.loads(file.read_bytes()))
        if self._list_failure:
            raise InstallFailed(self._list_failure)
        try:
            with progress.step("toolchain", f"look for {name} in {self.channel.label}") as step:
                step.outcome = "failed"
                answer = await self._call_conda(name, _LIST_SECONDS)
                step.outcome = "done"
        except InstallFailed as error:
            self._list_failure = f"{self.channel.label} could not be read: {error}"
            raise InstallFailed(self._list_failure) from None
        with suppress(OSError):  # half a list is no JSON, and is fetched again
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(answer["versions"]))
        return _plain_versions(answer["versions"])

    async def install(self, name: str, version: str) -> InstalledToolchain:
        """Return a release from the cache, installing it first if need be. Raises InstallFailed."""
        if name not in PACKAGE_SPECS or not _VERSION.fullmatch(version):
            raise InstallFailed("there is no such release")
        if found := self.find(name, version):
            return found
        if self._installs >= _MAX_INSTALLS:
            raise InstallFailed(f"one run installs at most {_MAX_INSTALLS} toolchains")
        with progress.step("toolchain", f"install {name} {version} from {self.channel.label}") as step:
            step.outcome = "failed"
            try:
                async with exclusive_lock(self.folder / f"{name}.lock"):
                    installed = self.find(name, version) or await self._download(name, version)
            except OSError as error:
                raise InstallFailed(f"the cache of toolchains cannot be written: {error.strerror}") from None
            step.outcome = "done"
        return installed

    async def _download(self, name: str, version: str) -> InstalledToolchain:
        self._installs += 1
        try:
            draft = await asyncio.to_thread(self._cache.draft)
        except SandboxError:
            raise InstallFailed("the cache of toolchains cannot be written") from None
        toolchain = InstalledToolchain(name, version, self._key(name, version), draft)
        try:
            await self._call_conda(name, _INSTALL_SECONDS, toolchain)
            (draft.path / _RELEASE_FILE).write_text(version, encoding="ascii")
            await asyncio.to_thread(self._cache.publish, draft, toolchain.key, await disk_usage([draft.path]))
        except BaseException:
            await asyncio.shield(asyncio.to_thread(self._cache.discard, draft))
            raise
        return toolchain

    async def _call_conda(
        self, name: str, seconds: float, toolchain: InstalledToolchain | None = None
    ) -> dict[str, Any]:
        """Have conda.py install a toolchain, or else list its versions. Raises InstallFailed."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Downloads go into the draft, so that their files can be linked, and are swept with it.
            async with scratch_folder(toolchain.entry.path if toolchain else None) as scratch:
                request = {
                    "channel": self.channel.address,
                    "authorization": self.channel.authorization,
                    "index_cache": str(self.folder / "index"),
                    "scratch": str(scratch),
                    "name": name,
                    "version": toolchain and toolchain.version,
                    "prefix": toolchain and str(toolchain.files),
                }
                async with asyncio.timeout(seconds):
                    answer = await _run_conda(request)
        except TimeoutError:
            raise InstallFailed(f"it took more than {seconds:g} s") from None
        except OSError as error:
            raise InstallFailed(f"the cache of toolchains cannot be written: {error.strerror}") from None
        if "error" in answer:
            # rattler's messages hold whole URLs, and a mirror's may have a token in its path.
            reason = re.sub(r"https?://[^\s)'\"]+", self.channel.label, " ".join(answer["error"].split()))
            kind = Unsolvable if answer.get("unsolvable") else InstallFailed
            raise kind(clip(mask(reason), 300).rstrip("."))
        return answer

    def _key(self, name: str, version: str) -> str:
        spec = PACKAGE_SPECS[name]
        packages = [spec.package, version, spec.also, spec.without, spec.links, spec.scripts]
        parts = [_FORMAT_VERSION, self.channel.address, platform.machine(), packages]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _plain_versions(listed: object) -> list[str]:
    return [each for each in listed if _VERSION.fullmatch(str(each))] if isinstance(listed, list) else []


@asynccontextmanager
async def exclusive_lock(path: Path) -> AsyncIterator[None]:
    """Wait until no other process holds the lock, so that runs which start together do a job once."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield


async def _run_conda(request: Mapping[str, object]) -> dict[str, Any]:
    # The request goes through a pipe, since any user can read a command line.
    argv = [sys.executable, "-P", "-m", "pullwright.sandbox.toolchains.conda"]
    # Nothing of the operator's own conda or rattler settings applies.
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("RATTLER", "CONDA"))
    }
    process = await start_process(
        *argv,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        cwd="/",
        env=variables,
        start_new_session=True,
        limit=GB,
    )
    try:
        return await _converse(process, request)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate(b"")


async def _converse(process: Process, request: Mapping[str, object]) -> dict[str, Any]:
    assert process.stdin and process.stdout
    process.stdin.write(f"{json.dumps(request)}\n".encode())
    last = b""
    async for last in process.stdout:
        if last.startswith(b"{"):
            return dict(json.loads(last))
        if last.startswith(b"Downloading"):
            progress.output(last)
    return {"error": f"the installer ended early. {last.decode(errors='replace')}"}


@dataclass(frozen=True)
class AddedToolchains:
    """The toolchains that one sandbox has besides its own, and the store from which it can get more."""

    store: ToolchainStore | None = None  # None if the operator has turned installing off
    installed: Sequence[InstalledToolchain] = ()
    # By toolchain: the requirement that was last looked into, so that a run answers it in one way only.
    settled: Mapping[str, str | None] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)  # by toolchain: why it could not be installed
    pinned: str | None = None  # the identity of the sandbox that a resumed run began with

    @classmethod
    def from_settings(cls, settings: SandboxSettings) -> "AddedToolchains":
        channel, folder = settings.toolchain_channel, settings.toolchain_folder
        return cls(ToolchainStore(channel, folder) if channel and folder else None)

    def identity(self, own: str) -> str:
        """Return the identity of a sandbox whose own programs have the identity `own`."""
        return " +".join([own, *(f"{each.name}={each.version}={each.key[:12]}" for each in self.installed)])

    @property
    def mounts(self) -> list[Mount]:
        return [Mount(each.files, each.target) for each in self.installed]

    def apply(self, request: CommandRequest) -> CommandRequest:
        """Return a request whose commands find these toolchains before the sandbox's own."""
        path = [f"{each.target}/{PACKAGE_SPECS[each.name].programs}" for each in self.installed]
        variables = {
            name: value
            for each in self.installed
            for name, value in PACKAGE_SPECS[each.name].variables(each.target, each.version).items()
        }
        return replace(request, path=[*request.path, *path], env={**variables, **request.env})


def split_identity(identity: str) -> tuple[str, dict[str, str]]:
    """Return the identity of a sandbox's own programs, and the version of each toolchain that was added."""
    own, *added = identity.split(" +")
    return own, {name: version for name, version, _ in (each.split("=") for each in added)}
