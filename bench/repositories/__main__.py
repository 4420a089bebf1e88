"""Sets up, tests and verifies each clone in a folder, with no config and no model. README.md has the method.

python -m bench.repositories FOLDER [--own FILE] [--out DIR]
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from bench.repositories import runs
from bench.repositories.fixes import git
from bench.repositories.runs import Program, Saved
from bench.repositories.scores import OwnResult, score
from bench.repositories.table import target, tests_section, verify_section


class BadInput(Exception):
    """An option or a file that cannot be used."""


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.repositories", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help="holds the clones")
    add("--own", type=Path, metavar="FILE", help="the results of the repositories' own test commands")
    add("--out", type=Path, metavar="DIR", help="keeps the results, and adds to those that it holds")
    add("--only", nargs="+", metavar="NAME", help="runs only these clones")
    add("--jobs", type=positive, default=1, help="clones at a time (default: 1)")
    add("--time-limit", type=positive, default=1200, metavar="SECONDS", help="for each run (default: 1200)")
    add("--program", metavar="COMMAND", help="default: the pullwright beside this Python")
    add("--data-dir", type=Path, metavar="DIR", help="keeps Pullwright's caches (default: a new folder)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--no-verify", action="store_true", help="runs only setup and the tests")
    mode("--verify-only", action="store_true", help="runs only verify")
    mode("--no-run", action="store_true", help="prints the tables from the results in --out")
    return parser


def find_clones(folder: Path) -> dict[str, Path]:
    paths = sorted((each.parent for each in folder.glob("*/.git")), key=lambda path: path.name.casefold())
    if not paths:
        raise BadInput(f"{folder} holds no git clone.")
    for path in paths:
        try:
            git(path, "rev-parse", "--verify", "HEAD")
        except subprocess.CalledProcessError as error:
            raise BadInput(f"{path} has no commit that git can read: {error.stderr.strip()}") from None
    return {path.name: path.resolve() for path in paths}


def read_own_results(path: Path | None) -> dict[str, OwnResult]:
    try:
        return (
            TypeAdapter(dict[str, OwnResult]).validate_python(json.loads(path.read_bytes())) if path else {}
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}") from None


def make_program(options: argparse.Namespace, scratch: Path) -> Program:
    name, *arguments = shlex.split(options.program or "") or [
        str(Path(sys.executable).with_name("pullwright"))
    ]
    if not (path := shutil.which(name)):
        raise BadInput(f"There is no program {name}. Name one with --program.")
    data_dir = (options.data_dir or scratch / "data").resolve()
    if (data_dir / "settings.env").exists():
        raise BadInput(f"{data_dir} holds settings, which may name a model. Use another --data-dir.")
    return Program([str(Path(path).absolute()), *arguments], data_dir, options.time_limit)


def measure(
    clone: Path,
    options: argparse.Namespace,
    program: Program,
    out: Path,
    own: dict[str, OwnResult],
    name: str,
) -> None:
    saved = Saved(out / name)
    runs.start_record(clone, saved)
    if not options.verify_only:
        runs.run_tests(program, clone, saved)
        if not score(saved, own.get(name)).is_independent:
            runs.run_plain_tests(program, clone, saved)
        print(f"{name}: {score(saved, own.get(name)).miss or 'met'}", file=sys.stderr)
    if not options.no_verify:
        runs.run_verify(program, clone, saved)
        print(f"{name}: verify done", file=sys.stderr)


def run(options: argparse.Namespace, scratch: Path) -> int:
    """Measure the clones, print the tables, and return the exit status."""
    clones, own = find_clones(options.folder), read_own_results(options.own)
    if unknown := sorted(set(options.only or ()) - set(clones)):
        raise BadInput(f"{options.folder} has no clone named {', '.join(unknown)}.")
    out = (options.out or scratch / "results").resolve()
    chosen = [name for name in clones if name in (options.only or clones)]
    if not options.no_run:
        task = partial(measure, options=options, program=make_program(options, scratch), out=out, own=own)
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(lambda name: task(clones[name], name=name), chosen))

    results = {name: Saved(out / name) for name in chosen}
    scores = {name: score(saved, own.get(name)) for name, saved in results.items()}
    was_tested = any(each.record.test for each in scores.values())
    sections = [tests_section(scores)] if was_tested else []
    if any(each.record.searched_for_fix for each in scores.values()):
        sections.append(verify_section(results))
    if not sections:
        raise BadInput("There are no results of these clones. Name the folder of an earlier run with --out.")
    print("\n\n".join(sections))
    return int(was_tested and sum(not each.miss for each in scores.values()) < target(len(scores)))


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="pullwright-bench-", ignore_cleanup_errors=True) as scratch:
        try:
            return run(options, Path(scratch))
        except (BadInput, OSError) as error:
            parser.error(str(error))
        except KeyboardInterrupt:
            return 130


if __name__ == "__main__":
    sys.exit(main())
