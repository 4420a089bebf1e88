"""Measures `pullwright index` on Django 5.2's Python files, against Aider's RepoMap and bare parsing.

Downloads the wheel, and installs Aider in an environment of its own.
"""

import argparse
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

AIDER = "aider-chat==0.86.2"
BARE = """
import pathlib, sys, tree_sitter, tree_sitter_python
parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_python.language()))
for file in pathlib.Path(sys.argv[1]).rglob("*.py"):
    parser.parse(file.read_bytes())
"""
# Tokens are guessed, which spares Aider the seconds that loading its model library takes.
REPO_MAP = """
import pathlib, sys, types
from aider.io import InputOutput
from aider.repomap import RepoMap
model = types.SimpleNamespace(token_count=lambda text: len(text) // 4)
files = [str(file) for file in pathlib.Path(sys.argv[1]).rglob("*.py")]
assert RepoMap(root=sys.argv[1], main_model=model, io=InputOutput(pretty=False)).get_repo_map([], files)
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def cost(*command, env=()):
    """Run a command and measure it, with its child processes."""
    before, started, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env=os.environ | dict(env), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(cpu, time.monotonic() - started, peak / 1e6)


def prepare(cache):
    """Install Aider and download Django. Return Aider's Python and Django's files."""
    python = cache / "aider/bin/python"
    if not (cache / "aider/bin/aider").exists():
        subprocess.run([sys.executable, "-m", "venv", cache / "aider"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", AIDER], check=True)
    subprocess.run(
        [python, "-m", "pip", "download", "-q", "--no-deps", "-d", cache, "django==5.2"], check=True
    )
    with zipfile.ZipFile(next(cache.glob("[Dd]jango-5.2-*.whl"))) as wheel:
        return python, {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".py")}


def lay_out(folder, files, copy=None):
    """Write the files. Each copy gets its own identifiers, so that nothing is shared and the vocabulary
    grows.
    """
    for name, data in files.items():
        if copy:
            data = re.sub(rb"\b(def|class) (\w+)", rb"\1 \2_c%d" % copy, data) + b"# %d\n" % copy
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def one_round(scratch, aider):
    one, ten = scratch / "one", scratch / "ten"
    for stale in [scratch / "data", *one.glob(".aider*")]:
        shutil.rmtree(stale, ignore_errors=True)

    def index(folder):
        command = Path(sys.executable).with_name("pullwright"), "index", "--repo", folder
        return cost(
            *command, env={"PULLWRIGHT_DATA_DIR": str(scratch / "data"), "PULLWRIGHT_EMBEDDING_MODEL": ""}
        )

    costs = {"bare parsing": cost(sys.executable, "-c", BARE, one), "cold": index(one)}
    with (one / "django/db/models/query.py").open("a") as file:
        file.write("# edited\n")
    costs |= {"after one edit": index(one), "ten times the files": index(ten)}
    return costs | {"Aider, cold": cost(aider, "-c", REPO_MAP, one)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the downloads")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    aider, files = prepare(options.cache)
    with tempfile.TemporaryDirectory() as name:
        lay_out(Path(name, "one"), files)
        for copy in range(10):
            lay_out(Path(name, "ten", str(copy)), files, copy)
        rounds = [one_round(Path(name), aider) for _ in range(options.rounds)]
    costs = {
        what: Cost(*map(statistics.median, zip(*(each[what] for each in rounds), strict=True)))
        for what in rounds[0]
    }
    print(f"{len(files)} files, {len(os.sched_getaffinity(0))} cores, medians of {options.rounds}")
    for what, each in costs.items():
        print(f"{what:22}{each.cpu:7.2f} CPU s{each.wall:7.2f} s{each.megabytes:6.0f} MB")
    for what, baseline, target in (
        ("cold", "Aider, cold", 0.4),
        ("cold", "bare parsing", 4),
        ("after one edit", "cold", 0.2),
        ("ten times the files", "cold", 12),
    ):
        print(f"{what} / {baseline}: {costs[what].cpu / costs[baseline].cpu:.2f} (at most {target})")
    print(f"cores busy, cold: {costs['cold'].cpu / costs['cold'].wall:.2f}")


if __name__ == "__main__":
    main()
