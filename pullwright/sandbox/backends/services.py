"""Runs a command with fresh servers, such as PostgreSQL, on its sandbox's loopback. They end with it."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pullwright.config.models import Service
from pullwright.masking.secrets import mask
from pullwright.sandbox.base import (
    CommandRequest,
    CommandResult,
    Mount,
    RunCommand,
    SandboxError,
    read_inside_script,
)
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.scratch import scratch_folder

_MOUNT_POINT = "/pullwright/services"
_PROGRAM_NOT_FOUND = "127"  # a shell's exit status
_MAX_LOG_LINES = 6
_MAX_LOG_CHARACTERS = 800
# PostgreSQL listens before it takes connections.
_READY_CHECKS = {"postgres": 'grep -q ^ready "$DATA/postmaster.pid"'}


class ServiceFailed(SandboxError):
    """A service did not start. The command did not run, so this must never be taken for a failed test."""


def describe_services(services: Sequence[Service]) -> str:
    """Return a sentence that tells a model which services its tests can use."""
    if not services:
        return ""
    named = ", ".join(f"{service.name} (port {service.port})" for service in services)
    return f"Each command gets new, empty services on 127.0.0.1: {named}. Their data ends with the command."


async def run_with_services(request: CommandRequest, run: RunCommand, *, on_host: bool) -> CommandResult:
    """Start the request's services, and then its command, through `run`. Raises ServiceFailed."""
    async with scratch_folder() as private:
        folder = _write_scripts(private / "services", request.services)
        arguments = [str(part) for each in request.services for part in (each.name, each.port, each.timeout)]
        start = shlex.join(["sh", f"{_MOUNT_POINT}/start", *arguments])
        mounts = [*request.mounts, Mount(folder, _MOUNT_POINT, writable=True)]
        result = await run(replace(request, command=f"{start} || exit; {request.command}", mounts=mounts))
        for service in request.services:
            if not result.ok and read_regular(folder / f"{service.name}.starting") is not None:
                raise ServiceFailed(mask(_explain_failure(service, folder, result, on_host=on_host)))
    return result.model_copy(update={"command": request.command})


def _write_scripts(folder: Path, services: Sequence[Service]) -> Path:
    """Create the folder that the sandbox sees at `_MOUNT_POINT`."""
    scripts = {"start": read_inside_script("services.sh")}
    for service in services:
        if service.command:
            start, ready = service.command, service.ready or ""
        else:
            start = read_inside_script(f"{service.name}.sh")
            ready = service.ready or _READY_CHECKS.get(service.name, "")
        scripts[f"{service.name}.run"] = start
        scripts[f"{service.name}.ready"] = ready
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    return folder


def _explain_failure(service: Service, folder: Path, result: CommandResult, *, on_host: bool) -> str:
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
