"""Reports what is running to whoever listens, such as a terminal. With no listener, nothing happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Step:
    """One command that is running."""

    kind: str  # such as "setup", "run", "test" or "toolchain"
    command: str | None  # None for a step too slight to show
    outcome: str = ""  # set by the caller before the step ends


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Say what the steps inside are for, as in "on the base". Stages nest."""
    yield


@contextmanager
def step(kind: str, command: str | None) -> Iterator[Step]:
    """Report that a command runs."""
    yield Step(kind, command)


def output(data: bytes) -> None:
    """Pass on what the running step has printed."""


def note(text: str) -> None:
    """Report a decision or a result that belongs to no step."""
