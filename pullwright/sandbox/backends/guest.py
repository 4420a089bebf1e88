"""What all back ends share: the machine that a command finds, its limits, and services such as PostgreSQL.

Limits apply to a sandbox as a whole, so watchdogs check them. Resource limits bind only single processes, and
RLIMIT_AS breaks Node.
"""

import asyncio
import contextlib
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from pullwright.config import Service
from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.sandbox.base import (
    WORKSPACE,
    CommandRequest,
    CommandResult,
    Limit,
    Mount,
    ResourceLimits,
    RunCommand,
    SandboxError,
    ServiceFailed,
    read_inside_script,
)
from pullwright.sandbox.files import (
    change_owner,
    disk_usage,
    idle_disk_usage,
    read_regular,
    restore_owner_access,
)
from pullwright.sandbox.folders import scratch_folder

NOBODY = 65534
_HOME = "/home/sandbox"
PRIVATE_FOLDERS = ("/tmp", "/dev/shm", _HOME)
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
KILLED_EXIT_CODE = 137
COMMAND_TOO_LONG = "The command is too long. Put it in a script and run that."
_ENVIRONMENT = {"HOME": _HOME, "USER": "sandbox", "LANG": "C.UTF-8", "TERM": "dumb", "CI": "true"}
_MAX_ARGUMENT_BYTES = 128 * 1024  # Linux's limit
_PROCESS_POLL_SECONDS = 0.1
_DISK_POLL_SECONDS = 0.5
_SERVICES_FOLDER = "/pullwright/services"
_PROGRAM_NOT_FOUND = "127"  # a shell's exit status
_MAX_LOG_LINES = 6
_MAX_LOG_CHARACTERS = 800
# PostgreSQL listens before it takes connections.
_READY_CHECKS = {"postgres": 'grep -q ^ready "$DATA/postmaster.pid"'}


def etc_files(user: int, group: int) -> dict[str, str]:
    """Return the text of the files in /etc that name the sandbox's user and host, by path."""
    return {
        "/etc/passwd": f"sandbox:x:{user}:{group}::{_HOME}:/bin/sh\n"
        f"nobody:x:{NOBODY}:{NOBODY}::{_HOME}:/bin/sh\n",
        "/etc/group": f"sandbox:x:{group}:\nnogroup:x:{NOBODY}:\n",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }


def private_folder_size(limits: ResourceLimits) -> int:
    """Return the size in bytes of each of the private folders, which are held in memory."""
    return min(limits.disk_bytes, limits.memory_bytes // 2)


def env_arguments(request: CommandRequest, path: Sequence[str], inherited: Mapping[str, str]) -> list[str]:
    """Return a command's variables as arguments for `env`. Raises UsageError if no shell would take them."""
    environment = {**inherited, **_ENVIRONMENT, "PATH": ":".join([*request.path, *path]), **request.env}
    assignments = [f"{name}={value}" for name, value in environment.items()]
    for text in (*assignments, request.command):
        _check_argument(text)
    return assignments


def _check_argument(argument: str) -> None:
    try:
        data = os.fsencode(argument)
    except UnicodeError:
        data = b"\0"
    if b"\0" in data:
        raise UsageError("The command or a variable holds a character that no shell takes.")
    if len(data) >= _MAX_ARGUMENT_BYTES:
        raise UsageError(COMMAND_TOO_LONG)


def resolve_mounts(request: CommandRequest) -> list[Mount]:
    """Return all of a request's mounts, the tree first, with their sources resolved."""
    if not request.tree.is_dir():
        raise SandboxError(f"The sandbox's work tree is missing: {request.tree}")
    mounts = [Mount(request.tree, WORKSPACE, writable=True), *request.mounts]
    for mount in mounts:
        if not mount.source.exists():
            raise SandboxError(f"The sandbox did not start: {mount.source} is missing.")
    return [replace(mount, source=mount.source.resolve()) for mount in mounts]


async def run_with_writable(
    writable: Sequence[Path],
    user: int | None,
    limits: ResourceLimits,
    run: Callable[[], Awaitable[CommandResult]],
) -> CommandResult:
    """Run a command that writes in these folders, and leave them usable by the host afterwards.

    `user` is whom a root worker's commands run as. The disk limit is checked once more at the end.
    """
    if user is not None:
        await change_owner(writable, user)
    try:
        result = await run()
    finally:
        if user is None:
            await asyncio.shield(restore_owner_access(writable))
    if not result.limit and await idle_disk_usage(writable) >= limits.disk_bytes:
        result.limit = "disk"
    if result.limit:
        result.limit_amount = limits.describe(result.limit)
    return result


async def watch_processes(init: psutil.Process, limits: ResourceLimits) -> Limit:
    """Return the limit that the processes under `init` exceed, once they do."""
    while True:
        await asyncio.sleep(_PROCESS_POLL_SECONDS)
        if limit := await asyncio.to_thread(_exceeded_limit, init, limits):
            return limit


async def watch_disk(folders: Sequence[Path], limits: ResourceLimits) -> Limit:
    """Return once the folders fill the disk limit."""
    pause = _DISK_POLL_SECONDS
    while True:
        await asyncio.sleep(pause)
        started = time.monotonic()
        if await disk_usage(folders) >= limits.disk_bytes:
            return "disk"
        # A big tree is measured less often, so that measuring takes a small share of a core.
        pause = _DISK_POLL_SECONDS + 5 * (time.monotonic() - started)


def _exceeded_limit(init: psutil.Process, limits: ResourceLimits) -> Limit | None:
    try:
        processes = [init, *init.children(recursive=True)]
    except psutil.NoSuchProcess:
        return None
    threads, cpu, resident = 0, 0.0, 0
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            cpu += times.user + times.system + times.children_user + times.children_system
            threads += process.num_threads()
            resident += process.memory_info().rss
    if threads > limits.processes:
        return "process"
    if cpu > limits.cpu_seconds:
        return "CPU"
    # The cheap figure counts shared pages once for each process, so the exact one decides.
    if resident > limits.memory_bytes and sum(map(_proportional_memory, processes)) > limits.memory_bytes:
        return "memory"
    return None


def _proportional_memory(process: psutil.Process) -> int:
    try:
        try:
            return int(process.memory_full_info().pss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    except psutil.Error:
        return 0


async def run_with_services(request: CommandRequest, run: RunCommand, *, on_host: bool) -> CommandResult:
    """Start fresh services on the sandbox's loopback, and then the command. Raises ServiceFailed."""
    async with scratch_folder() as private:
        folder = _write_service_scripts(private / "services", request.services)
        arguments = [str(part) for each in request.services for part in (each.name, each.port, each.timeout)]
        start = shlex.join(["sh", f"{_SERVICES_FOLDER}/start", *arguments])
        mounts = [*request.mounts, Mount(folder, _SERVICES_FOLDER, writable=True)]
        result = await run(replace(request, command=f"{start} || exit; {request.command}", mounts=mounts))
        for service in request.services:
            if not result.ok and read_regular(folder / f"{service.name}.starting") is not None:
                raise ServiceFailed(mask(_explain_service_failure(service, folder, result, on_host=on_host)))
    return result.model_copy(update={"command": request.command})


def _write_service_scripts(folder: Path, services: Sequence[Service]) -> Path:
    scripts = {"start": read_inside_script("services.sh")}
    for service in services:
        default_check = "" if service.command else _READY_CHECKS.get(service.name, "")
        scripts[f"{service.name}.run"] = service.command or read_inside_script(f"{service.name}.sh")
        scripts[f"{service.name}.ready"] = service.ready or default_check
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    return folder


def _explain_service_failure(service: Service, folder: Path, result: CommandResult, *, on_host: bool) -> str:
    def read(kind: str) -> str:
        return (read_regular(folder / f"{service.name}.{kind}") or b"").decode(errors="replace").strip()

    status = read("status")[:3]
    if result.limit:
        cause = f"the command was {result.describe()} before it was ready."
    elif status == _PROGRAM_NOT_FOUND:
        remedy = "Install it on the worker." if on_host else "Set agent.image to an image that has it."
        cause = f"the sandbox lacks its program. {remedy}"
    elif status:
        cause = f"it ended with exit status {status}."
    else:
        cause = f"it was not ready on port {service.port} within {service.timeout} s."
    log_tail = "\n".join(mask(read("log")).splitlines()[-_MAX_LOG_LINES:])[-_MAX_LOG_CHARACTERS:]
    output = f" Its output ends:\n{log_tail}" if log_tail else ""
    return f"The service {service.name} in agent.services did not start: {cause}{output}"
