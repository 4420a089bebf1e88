"""python -m bench.chaos [--events 1000] [--seed 1] [--keep FOLDER]"""

import argparse
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from bench.chaos.plan import make_plan
from bench.chaos.run import ChaosOutcome, run_chaos
from pullwright.sandbox.folders import scratch_folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos")
    parser.add_argument("--events", type=int, default=1000, help="at least 20")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder, for the logs and repositories")
    options = parser.parse_args()
    if options.events < 20:
        parser.error("--events must be at least 20")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    started = time.monotonic()

    def log(text: str) -> None:
        print(f"{time.monotonic() - started:4.0f} s  {text}", file=sys.stderr)

    with (
        nullcontext(options.keep) if options.keep else scratch_folder() as folder,
        run_chaos(make_plan(options.seed, options.events), options.seed, folder, log) as outcome,
    ):
        _report(outcome)
    log("done")
    return 0 if outcome.verdict.is_clean else 1


def _report(outcome: ChaosOutcome) -> None:
    for name, counts in outcome.figures.items():
        print(f"{name}: {', '.join(f'{kind} {count}' for kind, count in sorted(counts.items())) or 'none'}")
    verdict = outcome.verdict
    for name, entries in {
        "Failures shown on GitHub": verdict.failed,
        "Checks left in progress": verdict.in_progress,
        "Events lost": verdict.lost,
        "Results doubled": verdict.duplicated,
        "Sandboxes left": verdict.sandboxes,
    }.items():
        print(f"{name}: {len(entries)}", *entries, sep="\n  ")


if __name__ == "__main__":
    sys.exit(main())
