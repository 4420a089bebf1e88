import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.cli import PULLWRIGHT, pullwright
from tests.support.repos import write

FILES = {"shop/cache.py": "class Cache:\n    def evict(self):\n        pass\n", "logo.png": b"\0"}
MANY = {f"m{number}.py": f"def work_{number}():\n    pass\n" * 20 for number in range(60)}


def test_index_and_search_work_on_a_folder_without_changing_it(folder):
    write(folder, FILES | {"pullwright/__init__.py": "raise SystemExit(9)\n"})
    before = sorted(folder.rglob("*"))
    done = pullwright("index", cwd=folder)
    assert (done.stdout, done.stderr) == (
        "2 files in the index; read 3 new or changed.\nLeft out: binary (1).\n",
        "",
    )
    assert json.loads(pullwright("index", "--repo", folder, "--format", "json").stdout) == {
        "files": 2,
        "parsed": 0,
        "skipped": [{"path": "logo.png", "reason": "binary"}],
    }
    done = pullwright(
        "search", "--file", "-", "--format", "json", cwd=folder, stdin="evicting\r\n".encode("utf-16")
    )
    assert json.loads(done.stdout) == [
        {"path": "shop/cache.py", "score": 1.0, "symbols": [{"name": "Cache.evict", "line": 2}]}
    ]
    assert pullwright("search", "evict", "it", cwd=folder).stdout.split() == [
        *("1.00", "shop/cache.py:2", "2", "method", "Cache.evict")
    ]
    assert sorted(folder.rglob("*")) == before


def test_a_data_folder_inside_the_folder_is_not_indexed(folder):
    write(folder, FILES)
    done = pullwright("index", "--format", "json", cwd=folder, env={"PULLWRIGHT_DATA_DIR": "data"})
    again = pullwright("index", "--format", "json", cwd=folder, env={"PULLWRIGHT_DATA_DIR": "data"})
    assert json.loads(again.stdout) == json.loads(done.stdout) | {"parsed": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search"], "either a query, or --file"),
        (["search", " "], "The query is empty"),
        (["search", "--file", "gone.md"], "Cannot read gone.md"),
        (["search", "x", "--top", "0"], "--top"),
        (["index", "--repo", "gone"], "gone is not a folder"),
    ],
)
def test_bad_usage_exits_with_status_2_and_names_the_problem(folder, arguments, message):
    done = pullwright(*arguments, cwd=folder)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)


def test_several_processes_build_one_index(folder):
    write(folder, MANY)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: pullwright("search", "work_17", "--top", 1, cwd=folder), range(4)))
    assert [done.stdout.split()[:2] for done in results] == [["1.00", "m17.py:1"]] * 4
    assert pullwright("index", cwd=folder).stdout == "60 files in the index; read 0 new or changed.\n"


def test_a_terminal_shows_progress(folder):
    write(folder, MANY)
    ours, theirs = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen([*PULLWRIGHT, "index"], cwd=folder, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
    assert b"Indexing" in shown
    assert b"60/60" in shown
