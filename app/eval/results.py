"""An evaluation's results, and the files in which they are checkpointed after each case."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TextIO

from pydantic import BaseModel, ValidationError

from app.eval.cases import EvalCase
from app.terminal import read_input
from pullwright.errors import UsageError
from pullwright.input_limits import MB
from pullwright.model.messages import Usage
from pullwright.severity import Severity
from pullwright.text import decode
from pullwright.validation_errors import describe_validation_error

_FORMAT_VERSION = 1
_MAX_FILE_BYTES = 500 * MB

EvalKind = Literal["review", "solve"]


class EvalComment(BaseModel):
    """A finding that the reviewer would have posted."""

    path: str
    line: int
    severity: Severity
    category: str
    title: str
    body: str
    on_the_bug: bool = False


class EvalReview(BaseModel):
    """The outcome of one review."""

    comments: list[EvalComment]  # those that would be posted
    causes: list[str] = []  # why it is not complete


class CaseResult(BaseModel):
    """The outcome of one case. `eval solve` fills in the patch and tests, and `eval review` the reviews."""

    id: str
    digest: str
    title: str
    outcome: Literal["solved", "wrong", "not solved", "cut short", "found", "missed", "set aside"]
    reason: str | None = None
    usage: Usage = Usage()
    cost: float | None = None  # in dollars, if the model has a price
    seconds: float = 0  # of the agent or the reviewer, without the grading

    patch: str = ""  # if the agent offered one
    fail_to_pass: list[str] = []
    failing: list[str] = []  # with that patch

    bug: EvalReview | None = None  # the fix in reverse
    fix: EvalReview | None = None


class EvalResults(BaseModel):
    """The content of a result file."""

    version: int = _FORMAT_VERSION
    kind: EvalKind
    model: str
    without: list[str] = []  # the passes that were switched off
    settings: str  # a digest of everything else that decides a result
    cases: list[CaseResult] = []

    @property
    def label(self) -> str:
        return f"{self.model} without {', '.join(self.without)}" if self.without else self.model

    def has_same_settings(self, other: "EvalResults") -> bool:
        return self.model_dump(exclude={"cases"}) == other.model_dump(exclude={"cases"})


def load_results(path: Path) -> EvalResults:
    """Read a result file, or raise UsageError if it is something else or from a later release."""
    try:
        value = json.loads(decode(read_input(path, _MAX_FILE_BYTES)))
        version = value.get("version") if isinstance(value, dict) else None
        if isinstance(version, int) and version > _FORMAT_VERSION:
            raise UsageError(
                f"{path} has format version {version}, and this release reads up to {_FORMAT_VERSION}."
            )
        return EvalResults.model_validate(value)
    except ValidationError as error:
        problem = describe_validation_error(error) if isinstance(value, dict) else "it is not a JSON object"
    except (ValueError, RecursionError):
        problem = "it is not JSON"
    raise UsageError(f"{path} is not a result file of `eval review` or `eval solve`: {problem}.")


@dataclass(frozen=True)
class EvalCheckpoint:
    """The result and prediction files. They are rewritten after each case, so a later run can resume."""

    path: Path
    results: EvalResults  # also those of cases that this run did not choose
    cases: Sequence[EvalCase]
    predictions: Path | None

    @classmethod
    def open(
        cls,
        path: Path,
        empty: EvalResults,
        cases: Sequence[EvalCase],
        predictions: Path | None,
        *,
        fresh: bool,
    ) -> Self:
        """Read the results so far. The caller holds the locks on both files until its last `add`.

        It writes at once, so that a path which cannot be written costs no model call.
        """
        # It is read even with `fresh`, so that another kind of file is never replaced.
        stored = load_results(path) if path.exists() and path.stat().st_size else empty
        if not fresh and not stored.has_same_settings(empty):
            raise UsageError(
                f"{path} holds `eval {stored.kind}` of {stored.label}, and this run differs in its command, "
                "model, passes, settings or config. Name another file, or replace it with --fresh."
            )
        if predictions and not _may_be_replaced(predictions):
            raise UsageError(f"{predictions} holds something other than predictions. Name another file.")
        checkpoint = cls(path, empty if fresh else stored, cases, predictions)
        checkpoint._write()
        return checkpoint

    @property
    def selected_results(self) -> EvalResults:
        """The results of this run's cases, in the order of the cases."""
        done = {result.digest: result for result in self.results.cases}
        return self.results.model_copy(
            update={"cases": [done[case.digest] for case in self.cases if case.digest in done]}
        )

    def pending_cases(self) -> list[EvalCase]:
        """List the cases that have no result, and then those to retry.

        A case is retried if it was set aside before any model call, since the network may have failed.
        """
        done = {result.digest: result for result in self.results.cases}
        retryable = {
            digest for digest, each in done.items() if each.outcome == "set aside" and not each.usage.calls
        }
        new = [case for case in self.cases if case.digest not in done]
        return new + [case for case in self.cases if case.digest in retryable]

    def add(self, result: CaseResult) -> None:
        self.results.cases = [*(each for each in self.results.cases if each.id != result.id), result]
        self._write()

    def _write(self) -> None:
        _write_atomically(self.path, json.dumps(self.results.model_dump(mode="json"), indent=2) + "\n")
        if self.predictions:  # in SWE-bench's format
            rows = (
                {"instance_id": each.id, "model_name_or_path": self.results.model, "model_patch": each.patch}
                for each in self.selected_results.cases
            )
            _write_atomically(self.predictions, "".join(f"{json.dumps(row)}\n" for row in rows))


@contextmanager
def lock_file(path: Path, option: str) -> Iterator[None]:
    """Lock `path` against other runs. If one holds the lock, raise a UsageError that suggests `option`.

    The lock is on a file beside it, since each save replaces `path`. The system releases it when its
    process dies, so a file that a killed run leaves behind locks nothing.
    """
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write {path}: it is not a plain file.")
    lock = path.with_name(f".{path.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock_handle = _acquire(lock)
    except BlockingIOError:
        raise UsageError(
            f"Another `pullwright eval` is writing {path}. Wait for it, or name another file with {option}."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    with lock_handle:
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _acquire(lock: Path) -> TextIO:
    while True:
        file = lock.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        # The last holder may have removed the file after it was opened here.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                return file
        file.close()


def _may_be_replaced(predictions: Path) -> bool:
    """Tell whether the file is missing, empty or predictions, and so not another run's results or cases."""
    try:
        with predictions.open("rb") as file:
            return all("model_patch" in json.loads(line) for line in file if line.strip())
    except FileNotFoundError:
        return True
    except (OSError, ValueError, TypeError, RecursionError):
        return False


def _write_atomically(path: Path, text: str) -> None:
    """Replace a file, so that an interruption leaves either the old content or the new."""
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
