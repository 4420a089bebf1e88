"""Runs trusted programs on the host, outside any sandbox."""

import asyncio
import contextlib
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pullwright.processes import start_process
from pullwright.sandbox.base import SandboxError
from pullwright.text import clip

_QUERY_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class HostResult:
    ok: bool
    stdout: str
    stderr: str


async def run_on_host(*argv: str | Path, env: Mapping[str, str] | None = None) -> HostResult:
    """Run a program to its end. A cancellation kills it and its children."""
    # Started in the root folder, so that no tool picks up a repository's own settings.
    process = await start_process(
        *argv,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        cwd="/",
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )
    try:
        stdout, stderr = await process.communicate()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
        raise
    return HostResult(process.returncode == 0, os.fsdecode(stdout), stderr.decode(errors="replace"))


async def check_on_host(*argv: str | Path) -> None:
    """Run a program, and raise SandboxError if it fails."""
    result = await run_on_host(*argv)
    if not result.ok:
        raise SandboxError(f"{argv[0]} failed: {clip(result.stderr.strip(), 500)}")


async def query_host(*argv: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Return what an optional tool prints, or an empty string if it is missing, fails or times out."""
    try:
        result = await asyncio.wait_for(run_on_host(*argv, env=env), _QUERY_TIMEOUT_SECONDS)
    except OSError:
        return ""
    return result.stdout.strip() if result.ok else ""


def base_python() -> Path:
    """Return the interpreter that Pullwright's own virtual environment was made from."""
    named = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    return (named if named.exists() else Path(sys.executable)).resolve()
