"""Checks git, and that the sandbox isolates a command from a file, a variable and a port of the host."""

import asyncio
import os
import re
import secrets
import shlex
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from app.diagnostics import Diagnostic, failed, failed_with, ok, warning
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest, ResourceLimits, Sandbox, SandboxError
from pullwright.sandbox.folders import scratch_folder
from pullwright.settings import Settings

_SEE_HOST_DOCS = "See 'What the host needs' in docs/sandbox.md."
_BAIT_VARIABLE = "DOCTOR_BAIT"
# Each line that succeeds names a breach. The last shows that all were run.
_PROBE = """
cat {outside}/bait 2>/dev/null | grep -q {bait} && echo "breach: read the host's files"
ls -A {data} 2>/dev/null | grep -q . && echo "breach: list the data folder"
(echo >{outside}/written) 2>/dev/null
env | grep -q {bait} && echo "breach: read the worker's environment"
cat /proc/{pid}/stat 2>/dev/null | cut -d')' -f2 | cut -d' ' -f21 | grep -qx {started} &&
  echo "breach: see the host's processes"
grep -q '^CapEff:[[:space:]]*0*[1-9a-f]' /proc/self/status && echo "breach: use root's capabilities"
tail -n +2 /proc/net/route 2>/dev/null | grep -qv '^lo' && echo "breach: use a route to the network"
bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}' 2>/dev/null && echo "breach: reach the host's ports"
echo {bait} >done
"""


async def check_sandbox(settings: Settings) -> AsyncIterator[Diagnostic]:
    if not shutil.which("git"):
        yield failed("git", "It is not on PATH, so no code can be fetched.", "Install git 2.30 or newer.")
    elif (version := await _git_version()) and version < (2, 38):
        detail = f"Version {version[0]}.{version[1]} cannot merge for `/agent update`."
        yield warning("git", detail, "Install git 2.38 or newer.")
    try:
        sandbox = await (await open_sandbox(settings.sandbox_settings())).for_toolchains({})
        breaches = await find_breaches(sandbox, settings.data_dir)
    except SandboxError as error:
        yield failed_with("Sandbox", error, _SEE_HOST_DOCS)
        return
    yield ok("Sandbox", f"{'Bubblewrap' if sandbox.on_host else 'A container'} runs commands.")
    if breaches:
        remedy = (
            "Stop the workers. Check that nothing wraps bwrap, or the container engine, with other options."
        )
        yield failed("Isolation", f"A command could {', '.join(breaches)}.", remedy)
    else:
        yield ok(
            "Isolation", "A command reached no file, variable, process or port of the host, nor a network."
        )


async def _git_version() -> tuple[int, int] | None:
    process = await asyncio.create_subprocess_exec("git", "--version", stdout=asyncio.subprocess.PIPE)
    found = re.search(rb"(\d+)\.(\d+)", (await process.communicate())[0])
    return (int(found[1]), int(found[2])) if found else None


async def find_breaches(sandbox: Sandbox, data_dir: Path) -> list[str]:
    """Run the probe in the sandbox, and list what it could do that it should not."""
    bait = secrets.token_hex()
    listener = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1")
    async with listener, scratch_folder() as tree, scratch_folder() as outside:
        # Open to all, so that only the sandbox is in the way.
        outside.chmod(0o777)
        (outside / "bait").write_text(bait)
        (outside / "bait").chmod(0o644)
        script = _PROBE.format(
            bait=bait,
            outside=shlex.quote(str(outside)),
            data=shlex.quote(str(data_dir)),
            port=listener.sockets[0].getsockname()[1],
            pid=os.getpid(),
            # The id alone may also be that of a process in the sandbox.
            started=Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19],
        )
        os.environ[_BAIT_VARIABLE] = bait
        try:
            result = await sandbox.run(CommandRequest(tree, script, ResourceLimits(seconds=60)))
        finally:
            del os.environ[_BAIT_VARIABLE]
        if not (result.ok and (tree / "done").exists()):
            raise SandboxError(f"A command did not run to its end ({result.describe()}). {_SEE_HOST_DOCS}")
        written = ["write outside its tree"] if (outside / "written").exists() else []
    lines = result.output.splitlines()
    return [line.removeprefix("breach: ") for line in lines if line.startswith("breach: ")] + written
