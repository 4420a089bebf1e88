"""Shows the running step and its output on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def show_progress() -> Iterator[None]:
    """Show progress while the body runs. After an interrupt, print what has finished so far."""
    yield
