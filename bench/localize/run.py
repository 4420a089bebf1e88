"""Measures how often search finds the files that an issue's real fix changed, against whole-file BM25.

Needs ../shared/data/localize, and downloads the wheels that it names.
"""

import argparse
import asyncio
import importlib.util
import json
import sys
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from pullwright.code.codebase import Codebase, FolderSource
from pullwright.code.search import WEIGHTS, Ranking, parse_query, search
from pullwright.code.settings import IndexSettings
from pullwright.config import RepoConfig

DATA = Path(__file__).parents[3] / "shared/data/localize"
CUTS = (1, 5, 10)


def half_of(case):
    return "held out" if zlib.crc32(case["id"].encode()) % 2 else "development"


def load_baseline():
    spec = importlib.util.spec_from_file_location("bm25_baseline", DATA / "bm25_baseline.py")
    module = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(module)
    return module


async def rankings(issue, code, semantic, ablate):
    """Return each method's ten best paths."""

    def without_each(index):
        ranking = Ranking(index, parse_query(issue), {})
        signals = [name for name in WEIGHTS if name != "meaning"]
        return {f"  without {name}": ranking.best(10, weights=WEIGHTS | {name: 0}) for name in signals}

    found = {"Pullwright": await search(code, issue)}
    if semantic:
        found["  with embeddings"] = await search(semantic, issue, strict=True)
    if ablate:
        found |= await code.query(without_each)
    return {method: [hit.path for hit in hits] for method, hits in found.items()}


async def measure(options):
    baseline = load_baseline()
    releases = defaultdict(list)
    for case in map(json.loads, (DATA / "cases.jsonl").read_text(encoding="utf-8").splitlines()):
        is_wanted = not options.development or half_of(case) == "development"
        if is_wanted and case["package"] not in options.skip:
            releases[case["package"], case["version"]].append(case)
    results = defaultdict(lambda: defaultdict(list))
    for (package, version), cases in sorted(releases.items()):
        print(package, version, file=sys.stderr)
        wheel = baseline.wheel(options.cache / "wheels", package, version)
        folder = options.cache / "trees" / wheel.stem
        if not folder.exists():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
        bm25 = baseline.Index(wheel)
        code, semantic = (
            Codebase(
                IndexSettings(options.cache / "index" / package, model), FolderSource(folder), RepoConfig()
            )
            for model in (None, options.embeddings)
        )
        for case in cases:
            ours = await rankings(case["issue"], code, options.embeddings and semantic, options.ablate)
            for method, paths in {"BM25": bm25.rank(case["issue"]), **ours}.items():
                hits = [set(case["files"]) <= set(paths[:cut]) for cut in CUTS]
                for group in "all", half_of(case), "Django" if package == "django" else "not Django":
                    results[group][method].append(hits)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder for wheels and indexes")
    parser.add_argument("--embeddings", metavar="MODEL", help="also rank with this local model")
    parser.add_argument("--ablate", action="store_true", help="also rank without each signal in turn")
    parser.add_argument("--development", action="store_true", help="leave the held-out half unseen")
    parser.add_argument("--skip", metavar="PACKAGE", action="append", default=[], help="leave a package out")
    options = parser.parse_args()
    if not DATA.is_dir():
        return print("Skipped: ../shared/data/localize is absent.")
    for group, methods in sorted(asyncio.run(measure(options)).items()):
        print(
            f"\n{group}, {len(methods['BM25'])} cases".ljust(29)
            + "".join(f"{f'Acc@{cut}':>8}" for cut in CUTS)
        )
        for method, hits in methods.items():
            print(
                f"{method:28}"
                + "".join(f"{100 * sum(column) / len(hits):8.1f}" for column in zip(*hits, strict=True))
            )
    return None


if __name__ == "__main__":
    main()
