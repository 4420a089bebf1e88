"""The container back end, which creates a new Docker or Podman container for each command."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from pullwright import progress
from pullwright.processes import start_process
from pullwright.sandbox.backends import guest
from pullwright.sandbox.backends.engine import (
    IMAGE_IDENTITY_PREFIX,
    NO_PROXY_OPTIONS,
    ContainerEngine,
    ContainerImage,
    find_pinned_image,
    first_available_image,
    owner_labels,
    remove_orphans,
)
from pullwright.sandbox.backends.layers import ToolchainLayer, get_layer
from pullwright.sandbox.base import (
    CommandRequest,
    CommandResult,
    Limit,
    Mount,
    OutputBuffer,
    ResourceLimits,
    SandboxError,
    Sink,
    ToolchainVersions,
    read_inside_script,
)
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.network.gateway import NetworkGateway
from pullwright.sandbox.settings import ContainerSettings, SandboxSettings, image_candidates
from pullwright.sandbox.toolchains.store import AddedToolchains, split_identity

_CONTROL_FOLDER = "/pullwright/control"
_STATUS_FILE = "/pullwright/status"
_INIT_PROCESSES = 2  # those of init.sh
_ISOLATION_OPTIONS = (
    "--network=none",
    "--ipc=private",
    "--cgroupns=private",
    "--hostname=sandbox",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",  # or SELinux would deny the tree
    "--read-only",
)
_LIFECYCLE_OPTIONS = (
    "--interactive",
    "--init=false",
    "--no-healthcheck",
    "--log-driver=none",
    "--pull=never",
    "--stop-timeout=0",
    "--workdir=/",
    "--entrypoint=/bin/sh",
)
_HEARTBEAT_SECONDS = 0.1
_LAST_OUTPUT_SECONDS = 5
_LIMITS_REPORTED_INSIDE: tuple[Limit, ...] = ("memory", "process", "CPU")
# An engine that cannot apply a limit only warns. Swap is the exception that many hosts have.
_DROPPED_LIMIT = re.compile(r"^(?!.*swap).*limit.*(discarded|ignored).*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class ContainerSandbox:
    """A `Sandbox` that runs each command in a container of its own."""

    engine: ContainerEngine
    settings: ContainerSettings
    gateway: NetworkGateway
    image: ContainerImage | None = None  # None until `for_toolchains` has chosen one
    added: AddedToolchains = field(default_factory=AddedToolchains)
    layer: ToolchainLayer | None = None  # the image with the added toolchains on top

    @classmethod
    async def open(cls, settings: SandboxSettings) -> "ContainerSandbox":
        """Return a sandbox whose engine answers and holds no orphaned container. Raises SandboxError."""
        engine = await ContainerEngine.find(settings.container.client)
        await remove_orphans(engine)
        return cls(
            engine,
            settings.container,
            NetworkGateway(settings),
            added=AddedToolchains.from_settings(settings),
        )

    @property
    def identity(self) -> str:
        return self.added.identity(self.image.identity) if self.image else "no image yet"

    @property
    def on_host(self) -> bool:
        return False

    @property
    def registries(self) -> Sequence[str]:
        return self.gateway.registries

    @property
    def hosts(self) -> Sequence[str]:
        return self.gateway.hosts

    def pin(self, identity: str | None) -> "ContainerSandbox":
        # A run that began under bubblewrap has no image to keep.
        if identity and identity.startswith(IMAGE_IDENTITY_PREFIX):
            return replace(
                self, image=None, layer=None, added=AddedToolchains(self.added.store, pinned=identity)
            )
        return self

    async def for_toolchains(
        self, toolchains: ToolchainVersions, image: str | None = None
    ) -> "ContainerSandbox":
        wanted = image_candidates(self.settings, toolchains, image)  # checks even a pinned run's choice
        if self.image:
            return self
        if self.added.pinned:
            identity, _ = split_identity(self.added.pinned)
            return replace(self, image=await find_pinned_image(self.engine, identity))
        return replace(self, image=await first_available_image(self.engine, wanted))

    async def with_toolchains(self, added: AddedToolchains) -> "ContainerSandbox":
        if list(added.installed) == list(self.added.installed):
            return replace(self, added=added)
        assert self.image and added.store
        layer = None
        if added.installed:
            try:
                layer = await get_layer(
                    self.engine, self.image, added.installed, added.store.folder / "layers"
                )
            except (SandboxError, OSError) as error:
                # Docker's client, for one, cannot commit through the API of an older Podman.
                progress.note(f"The toolchains are mounted, since their layer could not be built: {error}")
        return replace(self, added=added, layer=layer)

    async def run(self, request: CommandRequest) -> CommandResult:
        with_image, request = await self.for_toolchains({}), self.added.apply(request)
        if not self.layer:
            request = replace(request, mounts=[*request.mounts, *self.added.mounts])
        if request.network:
            return await self.gateway.run(request, with_image._run_isolated)
        if request.services:
            return await guest.run_with_services(request, with_image._run_isolated, on_host=False)
        return await with_image._run_isolated(request)

    async def _run_isolated(self, request: CommandRequest) -> CommandResult:
        assert self.image
        mounts, limits = guest.resolve_mounts(request), request.limits
        async with scratch_folder() as private:
            mounts += self._write_control_files(private, _command_script(request, self.image))
            writable = [mount.source for mount in mounts if mount.writable]
            arguments = self._create_arguments(self.image, mounts, limits)
            with (private / "status").open("rb") as status:
                process = _ContainerProcess(self.engine, request, writable, status, private)
                owner = guest.NOBODY if os.geteuid() == 0 and not self.engine.rootless else None
                return await guest.run_with_writable(
                    writable, owner, limits, lambda: process.run(arguments, self.settings.runtime)
                )

    def _create_arguments(
        self, image: ContainerImage, mounts: Sequence[Mount], limits: ResourceLimits
    ) -> list[str]:
        user, group = self._user
        runtime = [f"--runtime={self.settings.runtime}"] if self.settings.runtime else []
        return [
            *_ISOLATION_OPTIONS,
            *_LIFECYCLE_OPTIONS,
            *NO_PROXY_OPTIONS,
            f"--user={user}:{group}",
            *runtime,
            *(f"--label={name}={value}" for name, value in owner_labels(limits.seconds).items()),
            *self._limit_arguments(limits),
            *_mount_arguments(mounts, image, limits),
            self.layer.image_id if self.layer else image.id,
            f"{_CONTROL_FOLDER}/init.sh",
            f"{limits.cpu_seconds * 1e6:.0f}",
            str(limits.processes + _INIT_PROCESSES),
            str(limits.disk_bytes),
        ]

    @property
    def _user(self) -> tuple[int, int]:
        """The user and group that commands run as, so that the worker owns what they make."""
        if self.engine.rootless:
            return 0, 0  # a rootless engine maps the worker's user to root
        if os.geteuid() == 0:
            return guest.NOBODY, guest.NOBODY
        return os.geteuid(), os.getegid()

    def _write_control_files(self, private: Path, script: str) -> list[Mount]:
        """Write the container's scripts, its files in /etc and its status file, and return their mounts."""
        control = private / "control"
        control.mkdir()
        control.chmod(0o755)
        etc = guest.etc_files(*self._user)
        init = read_inside_script("init.sh")
        for name, text in {"init.sh": init, "command.sh": script, **etc}.items():
            (control / Path(name).name).write_bytes(os.fsencode(text))
            (control / Path(name).name).chmod(0o644)
        (private / "status").touch()
        mounts = [Mount(control / Path(name).name, name) for name in etc] + [Mount(control, _CONTROL_FOLDER)]
        return [*mounts, Mount(private / "status", _STATUS_FILE, writable=True)]

    def _limit_arguments(self, limits: ResourceLimits) -> list[str]:
        # init.sh reports which limit was hit; these stop a command that outruns it. gVisor takes some ten
        # threads of the host for each process, and dies if it is denied one.
        processes = 12 * limits.processes + 256 if self.settings.runtime else 2 * limits.processes
        return [
            f"--memory={limits.memory_bytes}",
            f"--memory-swap={limits.memory_bytes}",
            f"--cpus={min(self.settings.cpus, self.engine.cpus):g}",
            f"--pids-limit={processes}",
        ]


def _command_script(request: CommandRequest, image: ContainerImage) -> str:
    # The image's own variables stay, since they say where its toolchain is.
    path = image.variables["PATH"].split(":") if "PATH" in image.variables else guest.SYSTEM_PATH
    variables = shlex.join(guest.env_arguments(request, path, image.variables))
    # The engine carries the two streams apart, and so would lose their order.
    merge = "" if request.echo else " 2>&1"
    shell = '"$(command -v bash || echo /bin/sh)"'
    return f"exec env -i {variables} {shell} -c {shlex.quote(request.command)}{merge}\n"


def _mount_arguments(mounts: Sequence[Mount], image: ContainerImage, limits: ResourceLimits) -> list[str]:
    size = guest.private_folder_size(limits)
    # A volume that the image declares would be room on the host's disk that nothing measures.
    folders = {*guest.PRIVATE_FOLDERS, *image.volumes} - {"/dev/shm", *(mount.target for mount in mounts)}
    arguments = [f"--shm-size={size}"]
    arguments += [f"--tmpfs={folder}:exec,nosuid,nodev,mode=1777,size={size}" for folder in sorted(folders)]
    for mount in mounts:
        fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
        if not mount.writable:
            fields.append("readonly")
        arguments.append("--mount=" + ",".join('"' + each.replace('"', '""') + '"' for each in fields))
    return arguments


class _ContainerProcess:
    """Runs one container: creates it, reads its output, enforces its limits, and removes it."""

    def __init__(
        self,
        engine: ContainerEngine,
        request: CommandRequest,
        writable: Sequence[Path],
        status: BinaryIO,
        private: Path,
    ) -> None:
        """`status` is the file to which inside/init.sh reports. `private` is a throwaway folder."""
        self._engine = engine
        self._request = request
        self._writable = writable
        self._status = status
        self._private = private
        self._name = f"pullwright-{secrets.token_hex(8)}"
        self._output = OutputBuffer()
        self._client: Process | None = None
        self._readers: list[asyncio.Task[None]] = []
        self._output_exceeded = asyncio.Event()

    async def run(self, arguments: Sequence[str], runtime: str | None) -> CommandResult:
        # Never interrupted: the engine would go on, and make the container after we had removed it.
        creating = asyncio.create_task(self._create(arguments, runtime))
        try:
            await asyncio.shield(creating)
            started = time.monotonic()
            limit = await self._start_and_wait()
            seconds = time.monotonic() - started
            limit = limit or await self._reported_limit()
        finally:
            await _finish_despite_cancellation(asyncio.create_task(self._remove(creating)))
        assert self._client and self._client.returncode is not None
        return CommandResult(
            command=self._request.command,
            exit_code=guest.KILLED_EXIT_CODE if limit else self._client.returncode,
            output=self._output.text(),
            seconds=seconds,
            limit=limit,
        )

    async def _create(self, arguments: Sequence[str], runtime: str | None) -> None:
        result = await self._engine.call("create", "--name", self._name, *arguments)
        if not result.ok:
            raise SandboxError(f"The sandbox did not start: {self._engine.failure('create', result.stderr)}")
        if dropped := _DROPPED_LIMIT.search(result.stderr):
            raise SandboxError(f"The container engine cannot hold a command to its limits: {dropped[0]}")
        if runtime:
            # Podman's Docker API accepts any runtime, and then uses its usual one.
            for made in await self._engine.inspect("container", self._name) or [{}]:
                used = made.get("OCIRuntime") or made.get("HostConfig", {}).get("Runtime") or ""
                if Path(used).name != Path(runtime).name:
                    raise SandboxError(f"The container engine ignores PULLWRIGHT_SANDBOX_RUNTIME={runtime}.")

    async def _start_and_wait(self) -> Limit | None:
        """Start the container, and wait until it ends or exceeds a limit that is measured outside it."""
        argv = [self._engine.client, "start", "--attach", "--interactive", self._name]
        # When memory runs out, Podman's monitor leaves a file named `oom` in the client's folder.
        client = self._client = await start_process(
            *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=self._private, start_new_session=True
        )
        assert client.stdin and client.stdout and client.stderr
        echo, limits = self._request.echo, self._request.limits
        self._readers = [
            asyncio.create_task(self._read(client.stdout, echo.stdout if echo else None)),
            asyncio.create_task(self._read(client.stderr, echo.stderr if echo else None)),
        ]
        endings = [
            self._wait_for_exit(client),
            self._wait_for_output_limit(),
            guest.watch_disk(self._writable, limits),
            self._send_heartbeats(client.stdin),
        ]
        tasks = [asyncio.create_task(ending) for ending in endings]
        try:
            done, _ = await asyncio.wait(tasks, timeout=limits.seconds, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                return "time"
            exceeded = [task.result() for task in done]
            return next(filter(None, exceeded), None)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, stream: asyncio.StreamReader, sink: Sink | None) -> None:
        while data := await stream.read(65536):
            if self._output_exceeded.is_set():
                continue
            self._output.add(data)
            progress.output(data)
            if self._request.on_output:
                self._request.on_output(data)
            if self._output.size > self._request.limits.output_bytes:
                self._output_exceeded.set()
            if sink:
                await asyncio.to_thread(sink, data)

    async def _wait_for_exit(self, client: Process) -> Limit | None:
        done, _ = await asyncio.wait(self._readers, return_when=asyncio.FIRST_EXCEPTION)
        for reader in done:
            reader.result()
        await client.wait()
        return None

    async def _send_heartbeats(self, stdin: asyncio.StreamWriter) -> None:
        """Send init.sh a line at each beat, on which it checks the limits.

        Once the command has ended, the container waits for its input to close, because a line sent to a
        container that has gone is an error of the engine.
        """
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            if "ended" in self._status_words():
                stdin.close()
            elif not stdin.is_closing():
                stdin.write(b"\n")

    def _status_words(self) -> list[str]:
        return os.pread(self._status.fileno(), 4096, 0).decode(errors="replace").split()

    async def _wait_for_output_limit(self) -> Limit:
        await self._output_exceeded.wait()
        return "output"

    async def _reported_limit(self) -> Limit | None:
        """Return the limit that the container itself hit. Raises SandboxError if it ended abnormally."""
        words = self._status_words()
        for limit in _LIMITS_REPORTED_INSIDE:
            if limit in words:
                return limit
        if "ended" in words:
            return None
        # Under gVisor, running out of memory ends the whole container at once.
        if any(each["State"]["OOMKilled"] for each in await self._engine.inspect("container", self._name)):
            return "memory"
        what = "was ended from outside" if "started" in words else "did not start"
        raise SandboxError(f"The sandbox {what}: {self._output.text().strip()[-1000:] or 'no reason given'}")

    async def _remove(self, creating: asyncio.Task[None]) -> None:
        await asyncio.gather(creating, return_exceptions=True)
        client = self._client
        if client and client.stdin:
            client.stdin.close()
        try:
            # Ending the client would leave the container running.
            await self._engine.remove(self._name)
        finally:
            if client:
                await self._close_client(client)

    async def _close_client(self, client: Process) -> None:
        await asyncio.wait(self._readers, timeout=_LAST_OUTPUT_SECONDS)
        for reader in self._readers:
            reader.cancel()
        ended = await asyncio.gather(*self._readers, return_exceptions=True)
        if any(ended):
            with contextlib.suppress(ProcessLookupError):
                client.kill()
        await client.communicate()


async def _finish_despite_cancellation(task: asyncio.Task[None]) -> None:
    """Wait for a task. If the caller is cancelled, that takes effect only afterwards."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
