"""Runs a command with fresh servers on its sandbox's loopback. They end with the sandbox."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from pullwright.config.models import Service
from pullwright.masking.secrets import mask
from pullwright.sandbox.base import CommandResult, Mount, Request, SandboxError
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.scratch import scratch_folder

_FOLDER = "/pullwright/services"
_NOT_FOUND = "127"  # a shell's exit status
_LOG_LINES, _LOG_CHARACTERS = 6, 800
# PostgreSQL listens before it takes connections.
_READY = {"postgres": 'grep -q ^ready "$DATA/postmaster.pid"'}


class ServiceFailed(SandboxError):
    """The command did not run, so this must never be taken for a test that fails."""


def advice(services: Sequence[Service]) -> str:
    """For a model that writes tests."""
    if not services:
        return ""
    named = ", ".join(f"{service.name} (port {service.port})" for service in services)
    return f"Each command gets new, empty services on 127.0.0.1: {named}. Their data ends with the command."


async def run_with_services(
    request: Request, run: Callable[[Request], Awaitable[CommandResult]], on_host: bool
) -> CommandResult:
    """Raises ServiceFailed."""
    async with scratch_folder() as private:
        folder = _furnish(private / "services", request.services)
        arguments = [str(part) for each in request.services for part in (each.name, each.port, each.timeout)]
        start = shlex.join(["sh", f"{_FOLDER}/start", *arguments])
        mounts = [*request.mounts, Mount(folder, _FOLDER, writable=True)]
        result = await run(replace(request, command=f"{start} || exit; {request.command}", mounts=mounts))
        for service in request.services:
            if not result.ok and read_regular(folder / f"{service.name}.starting") is not None:
                raise ServiceFailed(mask(_explain(service, folder, result, on_host)))
    return result.model_copy(update={"command": request.command})


def _furnish(folder: Path, services: Sequence[Service]) -> Path:
    inside = files("pullwright.sandbox.inside")
    scripts = {"start": (inside / "services.sh").read_text(encoding="utf-8")}
    for each in services:
        scripts[f"{each.name}.run"] = each.command or (inside / f"{each.name}.sh").read_text(encoding="utf-8")
        scripts[f"{each.name}.ready"] = each.ready or ("" if each.command else _READY.get(each.name, ""))
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    return folder


def _explain(service: Service, folder: Path, result: CommandResult, on_host: bool) -> str:
    def read(kind: str) -> str:
        return (read_regular(folder / f"{service.name}.{kind}") or b"").decode(errors="replace").strip()

    if result.limit:
        cause = f"the command was {result.describe()} before it was ready."
    elif (status := read("status")[:3]) == _NOT_FOUND:
        remedy = "Install it on the worker." if on_host else "Set agent.image to an image that has it."
        cause = f"the sandbox lacks its program. {remedy}"
    elif status:
        cause = f"it ended with exit status {status}."
    else:
        cause = f"it was not ready on port {service.port} within {service.timeout} s."
    said = "\n".join(mask(read("log")).splitlines()[-_LOG_LINES:])[-_LOG_CHARACTERS:]
    output = f" Its output ends:\n{said}" if said else ""
    return f"The service {service.name} in agent.services did not start: {cause}{output}"
