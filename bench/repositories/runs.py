"""Runs Pullwright's command line on one clone, and saves what it prints."""

import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from bench.repositories.fixes import Fix, git, newest_fix

_CLEARED_PREFIXES = ("PULLWRIGHT_", "OPENAI_", "ANTHROPIC_")
_KEPT_PREFIXES = ("PULLWRIGHT_SANDBOX", "PULLWRIGHT_TOOLCHAIN_", "PULLWRIGHT_REGISTRY_")
_CLEANUP_SECONDS = 30
_Model = TypeVar("_Model", bound=BaseModel)
_INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)


class Run(BaseModel):
    """How one call of the program ended."""

    exit_code: int | None  # None if it reached the time limit
    seconds: float


class Record(BaseModel):
    """What has been run on one clone. Each run's output is in files beside this record."""

    commit: str | None = None
    test: Run | None = None
    plain: Run | None = None  # the detected test command, with no reporter added
    fix: Fix | None = None
    searched_for_fix: bool = False
    verify: Run | None = None


class SandboxReport(BaseModel):
    """The keys of `sandbox --test --format json` that the benchmark reads."""

    step: str
    exit_code: int
    passed: list[str]
    failed: list[str]
    skipped: list[str]
    runner: str | None = None
    commands: dict[str, object] = {}
    sources: dict[str, str | None] = {}
    name: str | None = None
    projects: list["SandboxReport"] = []


class _Proof(BaseModel):
    verdict: str
    summary: str


class VerifyReport(BaseModel):
    """The keys of `verify --format json` that the benchmark reads."""

    proof: _Proof | None
    problems: list[str]


@dataclass(frozen=True)
class Saved:
    """The folder that holds one clone's results."""

    folder: Path

    def read(self, name: str, model: type[_Model]) -> _Model | None:
        """Return a JSON file's content, or None if it is absent or the program did not finish it."""
        try:
            return model.model_validate_json((self.folder / name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def text(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    @property
    def record(self) -> Record:
        return self.read("record.json", Record) or Record()

    def update(self, **fields: object) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "record.json").write_text(
            self.record.model_copy(update=fields).model_dump_json(indent=2)
        )


@dataclass(frozen=True)
class Program:
    """The Pullwright under test, which has no model."""

    command: list[str]
    data_dir: Path
    time_limit: float

    def run(self, clone: Path, arguments: list[str], stdout: Path, stderr: Path) -> Run:
        env = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_KEPT_PREFIXES) or not name.startswith(_CLEARED_PREFIXES)
        }
        env["PULLWRIGHT_DATA_DIR"] = str(self.data_dir)
        started = time.monotonic()
        with stdout.open("ab") as output, stderr.open("ab") as errors:
            process = subprocess.Popen(
                [*self.command, *arguments],
                cwd=clone,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )
        exit_code = self._wait(process)
        if exit_code in _INTERRUPTED:
            raise KeyboardInterrupt  # Ctrl-C reached the program too; its result is partial
        return Run(exit_code=exit_code, seconds=round(time.monotonic() - started, 1))

    def _wait(self, process: subprocess.Popen[bytes]) -> int | None:
        try:
            return process.wait(self.time_limit)
        except subprocess.TimeoutExpired:
            process.terminate()
        try:
            process.wait(_CLEANUP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        return None


def start_record(clone: Path, saved: Saved) -> None:
    """Record the clone's commit, and forget any results of another commit."""
    commit = git(clone, "rev-parse", "HEAD").strip()
    if saved.record.commit != commit:
        saved.update(**dict(Record(commit=commit)))


def run_tests(program: Program, clone: Path, saved: Saved) -> None:
    saved.update(test=None, plain=None)
    files = _empty_files(saved, "test.json", "test.log")
    saved.update(test=program.run(clone, ["sandbox", "--test", "--format", "json"], *files))


def run_plain_tests(program: Program, clone: Path, saved: Saved) -> None:
    """Run each project's detected commands as they are, so that the runner prints its own summary."""
    report = saved.read("test.json", SandboxReport)
    if not report or report.step != "test":
        return
    [log] = _empty_files(saved, "plain.log")
    runs = []
    for project in report.projects or [report]:
        steps = [f"({command}\n)" for key in ("build", "test") if (command := project.commands.get(key))]
        choice = ["--project", project.name] if project.name else []
        runs.append(program.run(clone, ["sandbox", *choice, "--", "sh", "-c", " && ".join(steps)], log, log))
    codes = [run.exit_code for run in runs]
    worst = None if None in codes else next(filter(None, codes), 0)
    saved.update(plain=Run(exit_code=worst, seconds=sum(run.seconds for run in runs)))


def run_verify(program: Program, clone: Path, saved: Saved) -> None:
    fix = newest_fix(clone)
    saved.update(fix=fix, searched_for_fix=True, verify=None)
    if fix:
        files = _empty_files(saved, "verify.json", "verify.log")
        arguments = ["verify", "--base", fix.base, "--head", fix.head, "--format", "json"]
        saved.update(verify=program.run(clone, arguments, *files))


def _empty_files(saved: Saved, *names: str) -> list[Path]:
    paths = [saved.folder / name for name in names]
    for path in paths:
        path.write_bytes(b"")
    return paths
