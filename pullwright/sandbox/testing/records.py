"""Reads what `inside/steps.sh` records: which steps started, how they ended, and what each printed.

Repository code can write anything in their place.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.files import is_folder, read_regular
from pullwright.text import strip_terminal_codes

WHOLE_COMMAND = 0  # the number of the step that holds all others
_MAX_STEPS = 2000
# The output after this terminal code comes from the step with this number.
_STEP_MARK = re.compile(r"\x1b\[\?7;(\d{1,9})z")


@dataclass(frozen=True)
class StepRecord:
    """What is known of a step that started. Times are those of files, in nanoseconds."""

    folder: Path
    id: int  # its index among the plan's steps
    parent: int  # the number of the step that called it
    exit_code: int | None
    started_at: int
    ended_at: int | None


def read_records(reports: Path, step_count: int) -> dict[int, StepRecord]:
    """Read the steps' records by number, which is the order in which they started."""
    records = {}
    for number in range(1, _MAX_STEPS if step_count and is_folder(reports / "steps") else 0):
        folder = reports / "steps" / str(number)
        if not is_folder(folder):
            break
        match _read_numbers(folder / "id"):
            case [step_id, parent] if step_id < step_count:
                status = _read_numbers(folder / "status")
                records[number] = StepRecord(
                    folder=folder,
                    id=step_id,
                    parent=parent if parent in records else WHOLE_COMMAND,
                    exit_code=status[0] if status else None,
                    started_at=(folder / "id").lstat().st_mtime_ns,
                    ended_at=(folder / "status").lstat().st_mtime_ns if status else None,
                )
    return records


def read_expected(reports: Path, step_count: int) -> list[int]:
    """Return the ids of the steps that had to run."""
    ids = _read_numbers(reports / "steps" / "expected") if is_folder(reports / "steps") else []
    return [step_id for step_id in dict.fromkeys(ids) if step_id < step_count]


def _read_numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(rb"\d{1,9}", read_regular(path) or b"")]


def lineage(number: int, records: Mapping[int, StepRecord]) -> list[int]:
    """Return a step's number, and then those of the steps that called it."""
    numbers = [number]
    while numbers[-1] in records:
        numbers.append(records[numbers[-1]].parent)
    return numbers


def split_output(output: str, records: Mapping[int, StepRecord]) -> list[tuple[int, str]]:
    """Return the output in pieces without colour codes, each with the number of the step that printed it."""
    parts = _STEP_MARK.split(output)
    numbers = [WHOLE_COMMAND, *map(int, parts[1::2])]
    return [
        (number if number in records else WHOLE_COMMAND, strip_terminal_codes(text))
        for number, text in zip(numbers, parts[::2], strict=True)
    ]
