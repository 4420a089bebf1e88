"""Runs child processes, restarts those that die with exponential backoff, and stops them in order."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from app.serve import pdeathsig
from pullwright.errors import PullwrightError, UsageError

_MIN_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30  # a child that lived this long starts again from the minimum
_START_TIMEOUT_SECONDS = 300  # Redis may have a long file to replay
_MAX_START_ATTEMPTS = 3
_STOP_TIMEOUT_SECONDS = 20
_BAD_USAGE_STATUS = 2
_STANDARD_ERROR = 2


@dataclass(frozen=True)
class ChildProcess:
    """How to start one supervised process, and how to tell that it is ready."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    is_ready: Callable[[int], bool]  # given its process id
    descriptors: Sequence[int] = ()


class Supervisor:
    """Keeps child processes running. Leaving the `with` block stops them, in reverse order of their start."""

    def __init__(self, log: IO[Any] | None = None) -> None:
        self._log = log.fileno() if log else _STANDARD_ERROR
        self._monitors: list[_Monitor] = []
        self._any_restarted = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for monitor in reversed(self._monitors):
            monitor.stop()

    def start(self, *children: ChildProcess) -> None:
        """Start the children and wait until all are ready. Raise if one keeps dying or is misconfigured."""
        monitors = [_Monitor(child, self._log, self._any_restarted) for child in children]
        for monitor in monitors:
            self._monitors.append(monitor)
            monitor.start()
        for monitor in monitors:
            monitor.wait_until_ready()


class _Monitor(threading.Thread):
    """A thread that runs one child and restarts it.

    Linux ties a child to the thread that started it, so each child needs a thread that outlives it.
    """

    def __init__(self, child: ChildProcess, log: int, any_restarted: threading.Event) -> None:
        super().__init__(name=child.name, daemon=True)
        self._child = child
        self._log = log
        self._any_restarted = any_restarted
        self._process: subprocess.Popen[bytes] | None = None
        self._spawning = threading.Lock()
        self._stopping = threading.Event()
        self._was_ready = False
        self._last_exit = ""

    def run(self) -> None:
        backoff = _MIN_BACKOFF_SECONDS
        for attempt in itertools.count(1):
            started = time.monotonic()
            self._last_exit = self._run_once()
            # A worker also refuses to start while Redis is unreachable, which another child's death explains.
            is_misconfigured = self._rejected_settings and not self._any_restarted.is_set()
            is_hopeless = attempt >= _MAX_START_ATTEMPTS or is_misconfigured
            if self._stopping.is_set() or (is_hopeless and not self._was_ready):
                return
            self._any_restarted.set()
            if time.monotonic() - started > _MAX_BACKOFF_SECONDS:
                backoff = _MIN_BACKOFF_SECONDS
            message = f"{self.name} {self._last_exit}; restarting it in {backoff:g} s.\n"
            with suppress(OSError):  # a full disk or a closed pipe must not end supervision
                os.write(self._log, message.encode())
            self._stopping.wait(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not (self._process and self._child.is_ready(self._process.pid)):
            self.join(0.05)
            if not self.is_alive():
                error_type = UsageError if self._rejected_settings else PullwrightError
                raise error_type(f"{self.name} {self._last_exit} while starting.")
            if time.monotonic() > deadline:
                raise PullwrightError(f"{self.name} was not ready after {_START_TIMEOUT_SECONDS} seconds.")
        self._was_ready = True

    def stop(self) -> None:
        with self._spawning:
            self._stopping.set()
        if self._process:
            self._process.terminate()
            self.join(_STOP_TIMEOUT_SECONDS)
            self._process.kill()
            self.join()

    @property
    def _rejected_settings(self) -> bool:
        return bool(self._process and self._process.returncode == _BAD_USAGE_STATUS)

    def _run_once(self) -> str:
        """Run the child until it ends, and describe how it ended."""
        with self._spawning:
            if self._stopping.is_set():
                return "was stopped"
            try:
                process = self._process = self._spawn()
            except OSError as error:
                return f"could not be run ({error.strerror})"
        status = process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # whatever it left behind
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", pdeathsig.__file__, str(os.getpid()), *self._child.command],
            env=self._child.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=self._child.descriptors,
            start_new_session=True,  # or Ctrl-C would reach Redis before the workers have requeued their jobs
        )
