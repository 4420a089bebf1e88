"""Compares Pullwright with PR-Agent. Prints the table of docs/performance.md, which has the method."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from platformdirs import user_cache_path

from app.installation import load_manifest
from app.simulator.github import Simulator
from bench.peer import measurements
from bench.peer.testbed import RELEASES, Testbed

MEASUREMENTS = {measure.__name__: measure for measure in measurements.ALL}


def figure(value, unit=""):
    digits = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:#.{2 + (value >= 1)}g}"
    return f"{digits} {unit}".replace(" /", "/").strip()


def check_target(row):
    """Return a row's target in words, and whether it is met."""
    if row.ceiling:
        return f"at most {row.ceiling} in all", row.ours <= row.ceiling
    if row.max_ratio:
        return f"at most {row.max_ratio}", row.ours <= row.max_ratio * row.against
    if row.min_ratio:
        return f"at least {row.min_ratio}", row.ours >= row.min_ratio * row.against
    return "none", True


def line(row):
    target, is_met = check_target(row)
    if row.against is None:
        return f"| {row.what} | {figure(row.ours, row.unit)} | | | {target} |"
    against = f"{figure(row.against, row.unit)} ({row.name})".replace(" (PR-Agent)", "")
    cells = row.what, figure(row.ours, row.unit), against, figure(row.ours / row.against)
    return f"| {' | '.join(cells)} | {target}{'' if is_met else ': **missed**'} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.peer", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(MEASUREMENTS)}; default: all")
    parser.add_argument("--cache", type=Path, default=user_cache_path("pullwright-bench-peer"))
    parser.add_argument("--peer-python", help="Python 3.12 or later, to install PR-Agent with")
    parser.add_argument("--releases", type=int, choices=range(1, len(RELEASES) + 1), default=len(RELEASES))
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASUREMENTS):
        parser.error(f"no measurement is named {unknown.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that both programs are stopped too
    options.cache = options.cache.resolve()
    options.cache.mkdir(parents=True, exist_ok=True)
    manifest, load, started, table = load_manifest(), os.getloadavg()[0], time.monotonic(), []
    permissions, events = manifest.default_permissions, manifest.default_events
    with (
        tempfile.TemporaryDirectory() as scratch,
        Simulator(Path(scratch, "github"), permissions, events, rate_limit=10**6) as github,
    ):
        testbed = Testbed(github, Path(scratch), options)
        for name in options.names or MEASUREMENTS:
            for row in MEASUREMENTS[name](testbed):
                table.append(row)
                print(f"{time.monotonic() - started:4.0f} s {line(row)}", file=sys.stderr)
    print(f"{len(os.sched_getaffinity(0))} cores, with a load of {load:.1f} at the start.\n", file=sys.stderr)
    print("| | Pullwright | PR-Agent, or as named | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    print(*map(line, table), sep="\n")
    sys.exit(not all(check_target(row)[1] for row in table))


if __name__ == "__main__":
    main()
