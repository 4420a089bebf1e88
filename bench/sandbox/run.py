"""Times one sandboxed command against a bare `bwrap true`. Exits with 1 if it misses the target."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from pullwright.errors import PullwrightError
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest, Sandbox, SandboxError
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.settings import ContainerSettings, SandboxSettings

BARE = "bare `bwrap true`"
SIZES = (0, 100, 1000, 10_000)
JUDGED = "bubblewrap, 100 files"
Case = Callable[[], Awaitable[None]]


async def bare() -> None:
    # Blocking, so that the baseline pays for no event loop.
    subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], check=True)  # noqa: ASYNC221


async def command(sandbox: Sandbox, tree: Path) -> None:
    result = await sandbox.run(CommandRequest(tree, "true"))
    if not result.ok:
        raise SandboxError(f"`true` failed: {result.output}")


def make_tree(folder: Path, size: int) -> Path:
    folder.mkdir()
    for number in range(size):
        (folder / str(number // 20)).mkdir(exist_ok=True)
        (folder / str(number // 20) / f"{number}.py").write_text("pass\n")
    return folder


async def measure(cases: dict[str, Case], rounds: int) -> dict[str, list[float]]:
    """Time the cases in turn, so that a change of load affects them all. The first round only warms up."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            started = time.perf_counter()
            await case()
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: each[1:] for name, each in times.items()}


async def main(rounds: int, image: str | None) -> int:
    sandbox = await open_sandbox(SandboxSettings("bubblewrap"))
    with scratch_folder() as scratch:
        trees = {size: make_tree(scratch / str(size), size) for size in SIZES}
        cases: dict[str, Case] = {BARE: bare}
        cases |= {f"bubblewrap, {size:,} files": partial(command, sandbox, trees[size]) for size in SIZES}
        times = await measure(cases, rounds)
        if image:
            settings = SandboxSettings("container", container=ContainerSettings(images={"default": image}))
            fitted = await (await open_sandbox(settings)).for_toolchains({})
            case = partial(command, fitted, trees[100])
            times |= await measure({"container, 100 files": case}, max(rounds // 10, 3))
    medians = {name: statistics.median(each) for name, each in times.items()}
    print("| Case | Median, ms | Fastest, ms | Times bare |\n| --- | --- | --- | --- |")
    for name, median in medians.items():
        print(f"| {name} | {median:.1f} | {min(times[name]):.1f} | {median / medians[BARE]:.1f} |")
    target = 2 * medians[BARE] + 20
    met = medians[JUDGED] <= target
    print(f"\nTarget for {JUDGED}: {target:.1f} ms, {'met' if met else 'MISSED'}.")
    print(f"{rounds} rounds, user {os.geteuid()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.")
    return 0 if met else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--image", help="also time a container of this image, in Docker or Podman")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        sys.exit(asyncio.run(main(options.rounds, options.image)))
    except PullwrightError as error:
        sys.exit(str(error))
