"""The bubblewrap back end, which runs the host's own toolchains in new namespaces."""

import asyncio
import contextlib
import errno
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from pullwright import progress
from pullwright.errors import UsageError
from pullwright.sandbox.backends import guest
from pullwright.sandbox.backends.host_view import HostView, find_host_view, parent_arguments
from pullwright.sandbox.base import (
    WORKSPACE,
    CommandRequest,
    CommandResult,
    Limit,
    Mount,
    OutputBuffer,
    ResourceLimits,
    SandboxError,
    Sink,
    ToolchainVersions,
)
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.network.gateway import NetworkGateway
from pullwright.sandbox.settings import SandboxSettings
from pullwright.sandbox.toolchains.store import AddedToolchains

# The first thing to run in the sandbox, whose standard input is the status socket. The line that it sends
# tells a failed command from a failed sandbox. It then waits for the worker's reply, because
# `--die-with-parent` misses a worker that dies while the sandbox starts: the command would run unwatched.
HANDSHAKE = "echo started >&0; read -r reply || exit; exec </dev/null"

_INNER_BWRAP = "/pullwright/bwrap"
_USER_NAMESPACE = ("--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000")
_ETC_FILES = guest.etc_files(1000, 1000)
# If memory runs out between two polls of the watchdog, the kernel is to kill the command, not the worker.
_LAUNCH = (
    f'echo 1000 2>/dev/null >/proc/self/oom_score_adj; cd {WORKSPACE} || exit; {HANDSHAKE}; exec env -i "$@"'
)
_IDENTITY_PREFIX = "host:"
_IDENTITY_TOOLS = ("python3", "node", "go", "rustc", "java", "ruby", "dotnet", "cc", "ldd")
_REMEDY = (
    "It needs bubblewrap 0.8 or later, and a host that lets this user create namespaces. "
    "In a container, or on Ubuntu 24.04 and later, see 'What the host needs' in docs/sandbox.md."
)

# Files to create in the sandbox, by path: each with its text, or the host's file to copy.
_InjectedFiles = Mapping[str, str | Path]


@dataclass(frozen=True)
class BubblewrapSandbox:
    """A `Sandbox` that runs each command under bwrap."""

    bwrap: str
    shell: str
    view: HostView
    gateway: NetworkGateway
    user: int | None  # whom a root worker's commands run as
    user_namespace: bool = True
    added: AddedToolchains = field(default_factory=AddedToolchains)

    @classmethod
    async def open(cls, settings: SandboxSettings) -> "BubblewrapSandbox":
        """Return a sandbox that has just run a trial command. Raises SandboxError."""
        bwrap = shutil.which("bwrap")
        if not bwrap:
            raise SandboxError("The sandbox needs bubblewrap. Run `sudo apt-get install bubblewrap`.")
        shell = shutil.which("bash", path=os.pathsep.join(guest.SYSTEM_PATH)) or "/bin/sh"
        user = guest.NOBODY if os.geteuid() == 0 else None
        sandbox = cls(bwrap, shell, await find_host_view(settings.private), NetworkGateway(settings), user)
        problem = await sandbox._self_test()
        if problem and user is not None:
            # Root can do without a user namespace on a host that denies them to everyone else.
            sandbox = replace(sandbox, user_namespace=False)
            problem = await sandbox._self_test()
        if problem:
            raise SandboxError(f"{problem}\n{_REMEDY}")
        return replace(sandbox, added=AddedToolchains.from_settings(settings))

    @property
    def identity(self) -> str:
        digest = hashlib.sha256()
        for tool in _IDENTITY_TOOLS:
            if found := shutil.which(tool, path=os.pathsep.join(self.view.path)):
                program = Path(found).resolve()
                status = program.stat()
                digest.update(os.fsencode(f"{program} {status.st_size} {status.st_mtime_ns}\n"))
        return self.added.identity(f"{_IDENTITY_PREFIX}{digest.hexdigest()}")

    @property
    def on_host(self) -> bool:
        return True

    @property
    def registries(self) -> Sequence[str]:
        return self.gateway.registries

    @property
    def hosts(self) -> Sequence[str]:
        return self.gateway.hosts

    def pin(self, identity: str | None) -> "BubblewrapSandbox":
        if identity and identity.startswith(_IDENTITY_PREFIX):
            return replace(self, added=AddedToolchains(self.added.store, pinned=identity))
        return self

    async def for_toolchains(
        self, toolchains: ToolchainVersions, image: str | None = None
    ) -> "BubblewrapSandbox":
        """Return this sandbox, since commands always get the host's toolchains."""
        return self

    async def with_toolchains(self, added: AddedToolchains) -> "BubblewrapSandbox":
        return replace(self, added=added)

    async def run(self, request: CommandRequest) -> CommandResult:
        request = self.added.apply(replace(request, mounts=[*request.mounts, *self.added.mounts]))
        if request.network:
            return await self.gateway.run(request, self._run_isolated)
        if request.services:
            return await guest.run_with_services(request, self._run_isolated, on_host=True)
        return await self._run_isolated(request)

    async def _self_test(self) -> str | None:
        """Run a trivial command, and return why that failed, if it did."""
        async with scratch_folder() as tree:
            try:
                result = await self.run(CommandRequest(tree, "true"))
            except SandboxError as error:
                return str(error)
        return None if result.ok else f"The sandbox cannot run a command: {result.output.strip()}"

    async def _run_isolated(self, request: CommandRequest) -> CommandResult:
        mounts = guest.resolve_mounts(request)
        writable = [mount.source for mount in mounts if mount.writable]
        arguments = [
            *self._isolation_arguments(),
            *self._mount_arguments(mounts, request.limits),
            "--",
            *self._launch_command(request),
        ]
        process = BwrapProcess(request, writable, self.user)
        files: _InjectedFiles = {**_ETC_FILES, **{str(path): path for path in self.view.copied}}
        return await guest.run_with_writable(
            writable, self.user, request.limits, lambda: process.run(self.bwrap, arguments, files)
        )

    def _isolation_arguments(self) -> list[str]:
        arguments = [
            "--unshare-pid",
            "--unshare-net",
            "--unshare-ipc",
            "--unshare-uts",
            "--unshare-cgroup-try",
        ]
        arguments += ["--hostname", "sandbox", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        if self.user is None:
            return [*arguments, *_USER_NAMESPACE]
        # Root does the mounts, which may lie under its own home, and keeps just enough to stop being root.
        return [*arguments, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"]

    def _mount_arguments(self, mounts: Sequence[Mount], limits: ResourceLimits) -> list[str]:
        arguments = ["--proc", "/proc", "--dev", "/dev"]
        size = guest.private_folder_size(limits)
        for folder in guest.PRIVATE_FOLDERS:
            arguments += parent_arguments(Path(folder))
            arguments += ["--perms", "1777", "--size", str(size), "--tmpfs", folder]
        arguments += self.view.arguments
        if self.user is not None:
            mounts = [*mounts, Mount(Path(self.bwrap), _INNER_BWRAP)]
        for mount in mounts:
            kind = "--bind" if mount.writable else "--ro-bind"
            arguments += [*parent_arguments(Path(mount.target)), kind, str(mount.source), mount.target]
        return [*arguments, "--remount-ro", "/dev", "--remount-ro", "/"]

    def _launch_command(self, request: CommandRequest) -> list[str]:
        # The environment is set last, so that a repository's LD_PRELOAD cannot reach what still runs as root.
        limits = request.limits
        # The watchdog reports which limit was hit. These stop a command that would outrun it.
        backstops = ["prlimit", f"--nproc={2 * limits.processes}", f"--fsize={limits.disk_bytes}", "--core=0"]
        variables = guest.env_arguments(request, self.view.path, {})
        shell = ["/bin/sh", "-c", _LAUNCH, "sh", *variables, self.shell, "-c", request.command]
        return [*self._drop_root_command(), *backstops, *shell]

    def _drop_root_command(self) -> list[str]:
        if self.user is None:
            return []
        argv = ["setpriv", f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        argv += ["--inh-caps=-all", "--bounding-set=-all"]
        if self.user_namespace:
            # In a user namespace of its own, a sandbox has its own count of processes, and can make no other.
            argv += [_INNER_BWRAP, *_USER_NAMESPACE, "--dev-bind", "/", "/", "--"]
        return argv


class BwrapProcess:
    """Runs bwrap once: reads the command's output, enforces its limits, and waits until it is gone."""

    def __init__(self, request: CommandRequest, writable: Sequence[Path], user: int | None) -> None:
        self._request = request
        self._writable = writable
        self._user = user
        self._output = OutputBuffer()
        self._status = b""
        self._init: psutil.Process | None = None
        self._watchers: list[asyncio.Task[Limit]] = []
        self._limit: Limit | None = None
        self._stopped = False

    async def run(self, bwrap: str, arguments: Sequence[str], files: _InjectedFiles) -> CommandResult:
        limits, started = self._request.limits, time.monotonic()
        with contextlib.ExitStack() as parent_ends:
            status, outputs = self._start(bwrap, arguments, files, parent_ends)
            readers = [asyncio.create_task(self._read_output(*output)) for output in outputs]
            status_reader = asyncio.create_task(self._read_status(status))
            timer = asyncio.get_running_loop().call_later(limits.seconds, self._stop, "time")
            try:
                done, _ = await asyncio.wait([*readers, status_reader], return_when=asyncio.FIRST_EXCEPTION)
                for reader in done:
                    reader.result()
            except BaseException:
                self._stop(None)
                # A sandbox that is just starting can be ended only once bwrap has named its init process.
                await asyncio.wait([status_reader])
                raise
            finally:
                timer.cancel()
                await self._finish([*readers, status_reader])
        if b"started" not in self._status and not self._limit:
            raise SandboxError(f"The sandbox did not start: {self._output.text().strip()}")
        code = self._process.returncode
        return CommandResult(
            command=self._request.command,
            exit_code=guest.KILLED_EXIT_CODE if self._limit or code < 0 else code,
            output=self._output.text(),
            seconds=time.monotonic() - started,
            limit=self._limit,
        )

    def _start(
        self, bwrap: str, arguments: Sequence[str], files: _InjectedFiles, parent_ends: contextlib.ExitStack
    ) -> tuple[int, list[tuple[int, Sink | None]]]:
        """Start bwrap. Return the status socket, and each output pipe with the sink that echoes it."""
        echo = self._request.echo
        with contextlib.ExitStack() as child_ends:
            worker_side, sandbox_side = socket.socketpair()
            worker_side.setblocking(False)
            status = parent_ends.enter_context(worker_side).fileno()
            status_end = child_ends.enter_context(sandbox_side).fileno()
            stdout, stdout_end = self._pipe(parent_ends, child_ends)
            # One pipe keeps the two streams in order; only an echo needs them apart.
            stderr, stderr_end = self._pipe(parent_ends, child_ends) if echo else (stdout, stdout_end)
            argv, passed = [bwrap, "--info-fd", str(status_end)], [status_end]
            for path, content in files.items():
                with contextlib.suppress(FileNotFoundError):  # uninstalled since the worker started
                    descriptor = _open_for_reading(content)
                    passed.append(descriptor)
                    child_ends.callback(os.close, descriptor)
                    argv += parent_arguments(Path(path))
                    argv += ["--perms", "0644", "--file", str(descriptor), path]
            try:
                self._process = subprocess.Popen(
                    [*argv, *arguments],
                    stdin=status_end,
                    stdout=stdout_end,
                    stderr=stderr_end,
                    pass_fds=passed,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )
            except OSError as error:
                if error.errno == errno.E2BIG:
                    raise UsageError(guest.COMMAND_TOO_LONG) from None
                raise SandboxError(f"The sandbox did not start: {error}") from None
        if echo:
            return status, [(stdout, echo.stdout), (stderr, echo.stderr)]
        return status, [(stdout, None)]

    def _pipe(self, parent_ends: contextlib.ExitStack, child_ends: contextlib.ExitStack) -> tuple[int, int]:
        read_end, write_end = os.pipe()
        parent_ends.callback(os.close, read_end)
        child_ends.callback(os.close, write_end)
        os.set_blocking(read_end, False)
        if self._user is not None:
            os.fchown(write_end, self._user, self._user)  # or the command could not open /dev/stderr
        return read_end, write_end

    async def _read_output(self, pipe: int, sink: Sink | None) -> None:
        while data := await _read_pipe(pipe):
            self._output.add(data)
            progress.output(data)
            if self._request.on_output:
                self._request.on_output(data)
            if self._output.size > self._request.limits.output_bytes:
                self._stop("output")
            if sink:
                await asyncio.to_thread(sink, data)

    async def _read_status(self, status: int) -> None:
        """Read bwrap's JSON, which names the init process, and then answer the sandbox's handshake."""
        # A sandbox that is killed before it reads the reply breaks the connection.
        with contextlib.suppress(ConnectionError):
            while data := await _read_pipe(status):
                before, self._status = self._status, (self._status + data)[:4096]
                if b"}" in self._status and b"}" not in before:
                    info = json.loads(self._status[: self._status.index(b"}") + 1])
                    self._start_watchers(info["child-pid"])
                if b"started" in self._status and b"started" not in before:
                    os.write(status, b"\n")

    def _start_watchers(self, pid: int) -> None:
        try:
            self._init = psutil.Process(pid)
        except psutil.NoSuchProcess:
            return
        limits = self._request.limits
        for watch in (guest.watch_processes(self._init, limits), guest.watch_disk(self._writable, limits)):
            self._watchers.append(asyncio.create_task(watch))
            self._watchers[-1].add_done_callback(self._on_watcher_done)
        if self._stopped:
            self._kill()

    def _on_watcher_done(self, watcher: asyncio.Task[Limit]) -> None:
        """Stop the command, also if the watcher failed, so that nothing runs unwatched."""
        if not watcher.cancelled():
            self._stop(None if watcher.exception() else watcher.result())

    def _stop(self, limit: Limit | None) -> None:
        self._limit = self._limit or limit
        self._stopped = True
        self._kill()

    def _kill(self) -> None:
        """Kill the init process, with which the kernel ends every process of the sandbox."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._init:
                self._init.kill()
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)

    async def _finish(self, readers: Sequence[asyncio.Task[None]]) -> None:
        for task in (*readers, *self._watchers):
            task.cancel()
        await asyncio.gather(*readers, *self._watchers, return_exceptions=True)
        while self._process.poll() is None or self._is_init_alive():
            await asyncio.sleep(0.001)
        for watcher in self._watchers:
            if not watcher.cancelled() and (error := watcher.exception()):
                raise SandboxError(f"The sandbox's limits could not be checked: {error!r}")

    def _is_init_alive(self) -> bool:
        if self._init is None:
            return False
        try:
            return self._init.is_running() and self._init.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def _open_for_reading(content: str | Path) -> int:
    if isinstance(content, Path):
        return os.open(content, os.O_RDONLY)
    read_end, write_end = os.pipe()
    os.write(write_end, content.encode())
    os.close(write_end)
    return read_end


async def _read_pipe(pipe: int) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe, readable.set)
    try:
        while True:
            await readable.wait()
            readable.clear()
            with contextlib.suppress(BlockingIOError):
                return os.read(pipe, 65536)
    finally:
        loop.remove_reader(pipe)


def kill_orphaned_sandboxes() -> None:
    """Kill the sandboxes that bwrap leaves behind when their worker is killed just as they start.

    `--die-with-parent` holds for a sandbox's init process only once the sandbox has started. If bwrap's first
    process dies earlier, the init process lives on without it.
    """
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):  # it has ended, or is another user's
            if _is_ours(process) and _is_init(process) and not _is_ours(psutil.Process(process.ppid())):
                process.kill()


def _is_ours(process: psutil.Process) -> bool:
    return process.name() == "bwrap" and any(HANDSHAKE in argument for argument in process.cmdline())


def _is_init(process: psutil.Process) -> bool:
    """Return whether a process has the id 1 in its own process namespace, which `NSpid` lists last."""
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return any(line.startswith("NSpid:") and line.split()[-1] == "1" for line in status)
