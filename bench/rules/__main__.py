"""Counts the security rules' true and false alarms, against ruff and bandit. README.md has the method.

python -m bench.rules tuning|second|held-out [--cache FOLDER]
"""

import argparse
import csv
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.rules.alarms import Alarm, bandit, measure
from bench.rules.packages import SETS, unpacked

TOOLS = ("pullwright", "ruff", "bandit")


def key(alarm: Alarm) -> tuple[str, str, int, str | None]:
    return alarm.package, alarm.path, alarm.line, alarm.kind


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "pullwright-bench-rules"))
    options = parser.parse_args()
    cache, packages = options.cache.resolve(), SETS[options.set]
    cache.mkdir(parents=True, exist_ok=True)
    bandit(cache)  # installed once, before the threads need it
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(partial(measure, cache=cache), packages))
    alarms = sorted({alarm for result in results for alarm in result.alarms if alarm.kind})
    with Path(__file__).with_name(f"{options.set}.tsv").open(newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        verdicts = {(row["package"], row["path"], int(row["line"]), row["kind"]): row for row in rows}

    if unlabelled := sorted({key(alarm) for alarm in alarms} - set(verdicts)):
        folders = {package.name: unpacked(package, package.new, cache) for package in packages}
        for package, path, line, kind in unlabelled:
            tools = ",".join(alarm.tool for alarm in alarms if key(alarm) == (package, path, line, kind))
            code = (folders[package] / path).read_text(errors="replace").split("\n")[line - 1].strip()
            print(package, path, line, kind, tools, code[:160], sep="\t")
        sys.exit(f"{len(unlabelled)} alarms have no verdict in {options.set}.tsv.")

    true = {alarm for alarm in alarms if verdicts[key(alarm)]["verdict"] != "false"}
    intended = {alarm for alarm in true if verdicts[key(alarm)]["verdict"] == "intended"}
    print("| Tool | Added lines | All alarms | Of our kinds | True (intended) | False | False in 20,000 |")
    print("| --- |" + " ---: |" * 6)
    for tool in TOOLS:
        lines = sum(result.added if tool == "pullwright" else result.added_python for result in results)
        every = len({alarm for result in results for alarm in result.alarms if alarm.tool == tool})
        own, right, meant = (sum(each.tool == tool for each in among) for among in (alarms, true, intended))
        false, rate = own - right, (own - right) / lines * 20_000
        print(f"| {tool} | {lines:,} | {every} | {own} | {right} ({meant}) | {false} | {rate:.2f} |")

    # Tools name different lines of one call, so alarms on one fault share its `fault` line.
    def faults(tools: tuple[str, ...]) -> set[tuple[str, str, str, str | None]]:
        return {(a.package, a.path, verdicts[key(a)]["fault"], a.kind) for a in true if a.tool in tools}

    ours, theirs = faults(TOOLS[:1]), faults(TOOLS[1:])
    print(
        f"\nCaught {len(ours & theirs)} of the peers' {len(theirs)} true alarms; {len(ours - theirs)} more."
    )
    for fault in sorted(theirs - ours):
        print("Missed:", *fault)
    print()
    for alarm in (alarm for alarm in alarms if alarm.tool == "pullwright"):
        print(*key(alarm), verdicts[key(alarm)]["verdict"], verdicts[key(alarm)]["reason"], sep="\t")


if __name__ == "__main__":
    main()
