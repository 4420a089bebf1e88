"""Runs git in isolation, with no setting, hook or helper of the user, the machine or a repository."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import Process
from collections.abc import Collection, Mapping
from pathlib import Path

from pullwright.git.errors import GitError
from pullwright.processes import start_process
from pullwright.text import clip

_TIMEOUT_SECONDS = 600.0
_STOP_GRACE_SECONDS = 2.0
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "TMPDIR")
_ENVIRONMENT = {
    "LC_ALL": "C",  # failures are told apart by their English wording
    "HOME": os.devnull,  # no .gitconfig, ignore file, attributes or .netrc
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_ALLOW_PROTOCOL": "none",
}
_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",  # git before 2.36 would run "false" as a program
    "credential.helper": "",
    "gc.auto": "0",
    "maintenance.auto": "false",
}


def inherited_env(names: Collection[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


async def run_git(
    *arguments: str | bytes,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    config: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    ok: Collection[int] = (0,),
    timeout: float = _TIMEOUT_SECONDS,
    max_bytes: int | None = None,
) -> bytes:
    """Return git's output; raise GitError, with git's own words, unless its exit status is in `ok`.

    Once git has written more than `max_bytes` it is stopped, and the first `max_bytes` + 1 are returned.
    """
    command = f"git {os.fsdecode(arguments[0])}"
    try:
        process = await start_process(
            "git",
            *arguments,
            cwd=cwd,
            env=_environment(env or {}, config or {}),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # so that its helpers can be stopped with it
        )
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError) and error.filename == "git"
        cause = "git is not on PATH; install git 2.30 or newer" if missing else error
        raise GitError(f"Cannot run {command}: {cause}") from error
    communication = asyncio.create_task(
        process.communicate(stdin) if max_bytes is None else _communicate_bounded(process, stdin, max_bytes)
    )
    try:
        output, stderr = await asyncio.wait_for(asyncio.shield(communication), timeout)
    except TimeoutError:
        raise GitError(f"{command} was stopped after {timeout:g} seconds") from None
    finally:
        await _stop_process_group(process.pid, communication)
    was_truncated = max_bytes is not None and len(output) > max_bytes
    if process.returncode not in ok and not was_truncated:
        message = clip(stderr.decode(errors="replace").strip(), 2000)
        raise GitError(f"{command} failed: {message or f'exit status {process.returncode}'}")
    return output


async def _communicate_bounded(process: Process, stdin: bytes, max_bytes: int) -> tuple[bytes, bytes]:
    """Do what `Process.communicate` does, but stop git once it has written more than `max_bytes`."""
    assert process.stdin
    assert process.stdout
    assert process.stderr
    process.stdin.write(stdin)
    process.stdin.close()  # once it is all written
    output, stderr = await asyncio.gather(
        _read_bounded(process.stdout, max_bytes, process.pid), process.stderr.read()
    )
    await process.wait()
    return output, stderr


async def _read_bounded(stream: asyncio.StreamReader, max_bytes: int, group: int) -> bytes:
    try:
        output = await stream.readexactly(max_bytes + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGTERM)
    await stream.read()  # the little that was under way
    return output


def _environment(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    # This variable is how git hands -c options to its children. Unlike arguments, other users cannot
    # read it, and unlike GIT_CONFIG_COUNT, git 2.30 knows it.
    settings = (f"{key}={value}".replace("'", r"'\''") for key, value in {**_CONFIG, **config}.items())
    parameters = " ".join(f"'{setting}'" for setting in settings)
    return {**inherited_env(_INHERITED), **_ENVIRONMENT, **env, "GIT_CONFIG_PARAMETERS": parameters}


async def _stop_process_group(group: int, communication: asyncio.Task[tuple[bytes, bytes]]) -> None:
    # SIGTERM comes first because it lets git remove its lock files.
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if not communication.done() or communication.cancelled():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal_number)
            await asyncio.wait([communication], timeout=_STOP_GRACE_SECONDS)
