"""Writes a run's results, reads the selection of tests, and tells a suite from a run that a test starts."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[2]
WORKSPACE = "/workspace/"
MAX_MESSAGE_CHARACTERS = 20_000
# Memory addresses and temporary paths differ from run to run.
UNSTABLE = re.compile(r" at 0x[0-9a-f]+|(?<=/tmp/)[\w.-]+")

_encode = json.JSONEncoder().encode  # bound now, since a test may patch `json`
_run_numbers = itertools.count()
_running_threads: set[int] = set()


def read_selection() -> dict[str, Any] | None:
    """Return the paths, the part of a name and the whole names to run, or None if the run is not narrowed."""
    file = FOLDER / "selection.json"
    return json.loads(file.read_bytes()) if file.exists() else None


def subtest_name(test: str, label: str) -> str:
    return test + " ".join(["", *UNSTABLE.sub("", label).split()])[:200]


def ancestors() -> Iterator[int]:
    """Yield the processes that led to this one, the nearest first."""
    process = os.getppid()
    with contextlib.suppress(OSError, ValueError, IndexError):
        while process > 1:
            yield process
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])


def is_inside_suite() -> bool:
    """Return whether this thread or process was started by a suite that is running.

    A file marks that suite's process. A variable would not reach a program that a test gives its own.
    """
    if _running_threads & {threading.get_ident(), threading.main_thread().ident}:
        return True
    return any((FOLDER / f"running.{process}").exists() for process in ancestors())


@contextlib.contextmanager
def running_suite() -> Iterator[None]:
    """Mark this process as running tests, so that no runner that they start is reported."""
    marker, thread = FOLDER / f"running.{os.getpid()}", threading.get_ident()
    _running_threads.add(thread)
    with contextlib.suppress(OSError):
        marker.touch()
    try:
        yield
    finally:
        _running_threads.discard(thread)
        with contextlib.suppress(OSError):
            marker.unlink()


def is_started_by_script() -> bool:
    """Return whether one of the project's Python scripts started this process as a program of its own."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return False
    for process in ancestors():
        with contextlib.suppress(OSError):
            program, *arguments = Path(f"/proc/{process}/cmdline").read_bytes().split(b"\0")
            scripts = (each for each in arguments if each.endswith(b".py") and b"/pullwright/" not in each)
            if b"python" in program and any(scripts):
                return True
    return False


class Report:
    """The results of one run. Each is written at once to a live file, and all of them when the run ends."""

    def __init__(self, runner: str) -> None:
        self.cases: list[dict[str, object]] = []
        self.process = os.getpid()
        self.path = FOLDER / f"{runner}-{self.process:08}-{next(_run_numbers):06}.json"
        # Opened now, since a test may patch `open` or fake the file system.
        self.live = (FOLDER / f"live-{self.process}.jsonl").open("ab", buffering=0)

    def add(self, name: str, outcome: str, message: str = "", **details: object) -> None:
        if len(message) > MAX_MESSAGE_CHARACTERS:
            half = MAX_MESSAGE_CHARACTERS // 2
            message = f"{message[:half]}\n...\n{message[-half:]}"
        case = {"name": encodable(name), "outcome": outcome, "message": encodable(message), **details}
        self.cases.append(case)
        with contextlib.suppress(OSError, ValueError):  # a test closed the file
            self.live.write(f"{_encode(case)}\n".encode())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.live.close()
        if os.getpid() == self.process:  # and not a copy that a test forked
            self.path.write_bytes(_encode(self.cases).encode())


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
