"""Reports what is running to whoever listens, such as a terminal. With no listener, nothing happens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

_Value = TypeVar("_Value")


@dataclass(eq=False)
class Step:
    """One command that is running, or has run."""

    kind: str  # such as "setup", "run", "test" or "toolchain"
    command: str | None  # None for a step too slight to show
    outcome: str = ""  # set by the caller before the step ends
    stages: tuple[str, ...] = ()  # the outermost first
    failures: list[str] = field(default_factory=list)  # the names of the tests that failed in it
    result: object = None  # what the caller made of it, such as a test run, which may be partial
    hide: Callable[[str], str] = str  # masks the repository's own secrets, in one line or in several
    finished: bool = False  # it ended by itself, and not by an error or a cancellation
    started_at: float = field(default_factory=time.monotonic)
    ended_at: float | None = None

    @property
    def seconds(self) -> float:
        return (self.ended_at or time.monotonic()) - self.started_at


class ProgressListener(Protocol):
    """Is told of each step that has a command. It may be called from any thread."""

    def started(self, step: Step) -> None: ...

    def printed(self, step: Step, data: bytes) -> None: ...

    def ended(self, step: Step) -> None: ...

    def noted(self, text: str) -> None: ...


_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)
_stages: ContextVar[tuple[str, ...]] = ContextVar("stages", default=())
_hide: ContextVar[Callable[[str], str]] = ContextVar("hide", default=str)
_step: ContextVar[Step | None] = ContextVar("step", default=None)


@contextmanager
def _set(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def listening(listener: ProgressListener | None) -> Iterator[None]:
    """Report to this listener what the body, and the tasks that it starts, do. None keeps them silent."""
    with _set(_listener, listener):
        yield


def is_listened_to() -> bool:
    """Return whether anyone listens. If not, work that is only for display can be spared."""
    return _listener.get() is not None


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Say what the steps inside are for, as in "on the base". Stages nest."""
    with _set(_stages, (*_stages.get(), title)):
        yield


@contextmanager
def masking(hide: Callable[[str], str]) -> Iterator[None]:
    """Have this function mask all that is shown of the steps inside."""
    with _set(_hide, hide):
        yield


@contextmanager
def step(kind: str, command: str | None) -> Iterator[Step]:
    """Report that a command runs."""
    running = Step(kind, command, stages=_stages.get(), hide=_hide.get())
    listener = _listener.get() if command else None
    if listener:
        listener.started(running)
    try:
        with _set(_step, running):
            yield running
        running.finished = True
    finally:
        running.ended_at = time.monotonic()
        if listener:
            listener.ended(running)


def output(data: bytes) -> None:
    """Pass on what the running step has printed."""
    listener, running = _listener.get(), _step.get()
    if listener and running and running.command and running.ended_at is None:
        listener.printed(running, data)


def note(text: str) -> None:
    """Report a decision or a result that belongs to no step."""
    if listener := _listener.get():
        listener.noted(text)
