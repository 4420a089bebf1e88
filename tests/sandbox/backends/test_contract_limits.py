"""What every back end must do: enforce each limit, and leave no process behind."""

import asyncio
import random

import psutil
import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import MB
from tests.support.sandbox_worker import worker

HOLD = "python3 -c \"import time; a = b'x' * {} * 2**20; time.sleep(600)\""


@pytest.mark.parametrize(
    ("command", "limits", "description"),
    [
        ("trap '' TERM; sleep 600", {"seconds": 0.2}, "time limit (0.2 s)"),
        ("sleep 600", {"seconds": 0}, "time limit (0 s)"),
        ("while :; do :; done", {"cpu_seconds": 0.2}, "CPU limit (0.2 s)"),
        ("while :; do /bin/true; done", {"cpu_seconds": 0.2}, "CPU limit (0.2 s)"),
        (HOLD.format(100), {"memory_bytes": 64 * MB}, "memory limit (64 MB)"),
        (
            f"for i in 1 2 3; do {HOLD.format(30)} & done; wait",
            {"memory_bytes": 64 * MB},
            "memory limit (64 MB)",
        ),
        ("for i in $(seq 30); do sleep 600 & done; wait", {"processes": 20}, "process limit (20)"),
        ("head -c 3M /dev/urandom >big", {"disk_bytes": 2 * MB}, "disk limit (2 MB)"),
        (
            "for f in a b c; do head -c 1M /dev/urandom >$f; done; sleep 600",
            {"disk_bytes": 2 * MB},
            "disk limit (2 MB)",
        ),
        ("yes", {"output_bytes": MB}, "output limit (1 MB)"),
    ],
)
async def test_each_limit_is_hit_and_named(run, command, limits, description):
    result = await run(command, **limits)
    assert (result.describe(), result.ok) == (f"stopped at the {description}", False)


async def test_the_kernel_stops_forks_that_outrun_the_watchdog(run):
    forks = "import os, time\nfor n in range(100):\n  print(n, flush=True)\n  os.fork() or time.sleep(600)"
    result = await run(f'python3 -c "{forks}"', processes=10)
    assert not result.ok
    assert "\n20\n" not in result.output


@pytest.mark.parametrize("folder", ["/tmp", "~", "/dev/shm"])
async def test_private_folders_have_a_size_limit(run, folder):
    result = await run(f"for f in a b c; do head -c 1M /dev/zero >{folder}/$f; done", disk_bytes=2 * MB)
    assert "No space left on device" in result.output


async def test_long_output_keeps_its_start_and_end(run):
    result = await run("seq 300000")
    assert result.ok
    assert result.output.startswith("1\n2\n")
    assert result.output.endswith("299999\n300000\n")
    assert "bytes left out" in result.output
    assert len(result.output) < 140_000


class Daemon:
    """A process that leaves its session and its parent, and can be told from any other."""

    def __init__(self):
        self.argv = ["sleep", f"600.{random.randrange(10**12)}"]
        self.command = (
            f"(setsid {' '.join(self.argv)} >/dev/null 2>&1 &); until test -e go; do sleep 0.01; done"
        )

    def running(self):
        return any(process.info["cmdline"] == self.argv for process in psutil.process_iter(["cmdline"]))

    async def wait(self, running):
        async with asyncio.timeout(60):
            while self.running() != running:
                await asyncio.sleep(0.01)


@pytest.mark.parametrize("ending", ["exit", "cancel", "limit"])
async def test_nothing_outlives_the_command(run, tree, ending):
    daemon = Daemon()
    task = asyncio.create_task(
        run(daemon.command + ("; yes" if ending == "limit" else ""), output_bytes=1000)
    )
    await daemon.wait(running=True)
    if ending == "cancel":
        task.cancel()
    else:
        (tree / "go").touch()
    await asyncio.wait([task])
    assert task.cancelled() if ending == "cancel" else task.result().ok == (ending == "exit")
    assert not daemon.running()


async def test_a_command_that_times_out_really_dies(run, tree):
    daemon = Daemon()
    result = await run(f"trap '' TERM HUP; touch began; {daemon.command}", seconds=0.5)
    while not (tree / "began").exists():  # a slow machine needs longer to begin
        result = await run(result.command, seconds=2 * result.seconds)
    assert (result.limit, result.exit_code) == ("time", 137)
    assert not daemon.running()


async def test_an_early_cancellation_leaves_nothing(run, sandbox):
    daemon = Daemon()
    for milliseconds in range(25) if sandbox.on_host else range(0, 700, 100):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run(daemon.command), milliseconds / 1000)
    async with asyncio.timeout(60):
        while any(
            daemon.command in (each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])
        ):
            await asyncio.sleep(0.01)
    assert not daemon.running()


async def test_nothing_outlives_a_killed_worker(settings, tree):
    daemon = Daemon()
    async with worker(settings, tree, daemon.command):
        await daemon.wait(running=True)
    await daemon.wait(running=False)
    await open_sandbox(settings)  # removes a stopped container, which the engine's fixture checks
