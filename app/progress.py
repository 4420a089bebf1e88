"""Shows the running step and its output on standard error.

A terminal gets the last lines of output, which give way to one line when the step ends. A pipe or a CI log
gets every line. Repository code writes that output, so it is masked and escaped.
"""

import codecs
import os
import re
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING

from app.terminal import escape_controls
from pullwright import progress
from pullwright.masking import MASK, mask
from pullwright.progress import Step
from pullwright.text import shorten, strip_terminal_codes

if TYPE_CHECKING:
    from rich.live import Live

# Gets the steps that have ended. The last may be the one that was interrupted.
InterruptHandler = Callable[[Sequence[Step]], None]

_TAIL_LINES = 10
_CONTEXT_LINES = 30  # a line may be a secret only because of one before it
_MAX_HELD_CHARACTERS = 64 * 1024  # of one line
_MAX_LINE_CHARACTERS = 2000
_MAX_COMMAND_CHARACTERS = 200
_MAX_LISTED_FAILURES = 20
_TICK_SECONDS = 0.125
_SILENCE_SECONDS = 30  # after which a log says that the step is still running
_OUTPUT_PREFIX = "  | "  # it also keeps a CI system from taking a line for a command
_LABELS = {"setup": "Setup", "test": "Tests", "toolchain": "Toolchain", "run": "Run"}
_KEY_START = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?!.*-----END)|BEGIN SSH2 ENCRYPTED PRIVATE KEY")
_KEY_END = re.compile(r"----[- ]END ")
_KEY_TEXT = re.compile(r"[A-Za-z0-9+/]{16,}=*|(?<![\w+/])[A-Za-z0-9+/]+=*(?=\W*$)")
_MAX_KEY_LINES = 200
# An unfinished line may hold half of a secret, so it is shown only if it is a runner's row of dots.
_ROW_OF_DOTS = re.compile(r"(?:[\w/.-]+\.py )?[.sxXFE]*\.[.sxXFE]*")


def is_live() -> bool:
    """Return whether standard error is a terminal, where a step's output is gone once the step ends."""
    return sys.stderr.isatty() and os.environ.get("TERM", "dumb") not in ("dumb", "unknown")


@contextmanager
def show_progress(on_interrupt: InterruptHandler | None = None) -> Iterator[None]:
    """Show progress while the body runs. After an interrupt, print what has finished so far.

    That happens as soon as the running step has stopped, before the body has cleaned up. `on_interrupt` is
    then called too, once. SIGTERM counts as Ctrl-C.
    """
    with _watch_interrupts() as was_interrupted:
        display = _Display(was_interrupted, on_interrupt)
        done = threading.Event()

        def keep_ticking() -> None:
            while not done.wait(_TICK_SECONDS):
                display.tick()

        ticker = threading.Thread(target=keep_ticking, daemon=True)
        ticker.start()
        try:
            with progress.listening(display):
                yield
        finally:
            done.set()
            ticker.join()
            display.close()


@contextmanager
def _watch_interrupts() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether Ctrl-C or SIGTERM has come.

    It watches the wake-up socket, since asyncio cancels its task on Ctrl-C only if it has the only handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    reader, writer = socket.socketpair()

    def was_interrupted() -> bool:
        with suppress(BlockingIOError):
            return not {signal.SIGINT, signal.SIGTERM}.isdisjoint(reader.recv(4096, socket.MSG_PEEK))
        return False

    with reader, writer, ExitStack() as restore:
        reader.setblocking(False)
        writer.setblocking(False)
        restore.callback(
            signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        )
        restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, interrupt))
        yield was_interrupted


def interrupt(_: int, frame: FrameType | None) -> None:
    """Handle a signal as Ctrl-C is handled, even in a background job, which ignores Ctrl-C."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


class _OutputLines:
    """Turns a step's output into lines that are safe to show. Only whole lines are, however they arrive."""

    def __init__(self, hide: Callable[[str], str]) -> None:
        self.shown_at = time.monotonic()
        self._hide = hide
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""
        self._recent: deque[str] = deque(maxlen=_CONTEXT_LINES + _TAIL_LINES)
        self._key_lines_left = 0
        self._tail: list[str] | None = None  # kept until there is more output

    def add(self, data: bytes) -> list[str]:
        """Take in some output, and return the lines that it completes, masked and escaped."""
        context = [*self._recent]
        lines = self.store(data)
        return self._safe_lines([*context, *lines])[len(context) :] if lines else []

    def store(self, data: bytes) -> list[str]:
        """Take in some output, and return the lines that it completes, with only private keys masked."""
        *whole, unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        self._unfinished = unfinished[:_MAX_HELD_CHARACTERS]
        lines = [self._without_key(_as_displayed(line[:_MAX_HELD_CHARACTERS])) for line in whole]
        self._recent += lines
        self._tail = None
        return lines

    def finish(self, *, cut_off: bool) -> list[str]:
        """Return the last line, if no line break ended it. One that was cut off may hold half of a secret."""
        is_safe = not cut_off or _ROW_OF_DOTS.fullmatch(_as_displayed(self._unfinished))
        return self.add(b"\n") if self._unfinished and is_safe else []

    def tail(self) -> list[str]:
        """Return the last lines, masked and escaped."""
        if self._tail is None:
            self._tail = self._safe_lines([*self._recent]) if self._recent else []
            unfinished = _as_displayed(self._unfinished)[:_MAX_LINE_CHARACTERS]
            if _ROW_OF_DOTS.fullmatch(unfinished):
                self._tail.append(unfinished)
        return self._tail[-_TAIL_LINES:]

    def _safe_lines(self, lines: Sequence[str]) -> list[str]:
        masked = mask(self._hide("\n".join(lines))).split("\n")
        return [escape_controls(shorten(line, _MAX_LINE_CHARACTERS)) for line in masked]

    def _without_key(self, line: str) -> str:
        """Mask the lines of a private key as they come, since `mask` needs to see more of it."""
        if _KEY_END.search(line):
            was_in_key, self._key_lines_left = self._key_lines_left, 0
            line = re.sub(r"[A-Za-z0-9+/]+=*(?=\W*----[- ]END )", MASK, line) if was_in_key else line
        elif self._key_lines_left:
            is_key_text = re.search(r"[A-Za-z0-9+/]{16}|:|^\W*[A-Za-z0-9+/=]*\W*$", line)
            self._key_lines_left = self._key_lines_left - 1 if is_key_text or line.endswith("=") else 0
            line = _KEY_TEXT.sub(MASK, line) if self._key_lines_left else line
        if _KEY_START.search(line):
            self._key_lines_left = _MAX_KEY_LINES
        return line


def _as_displayed(line: str) -> str:
    """Return a line without colour codes, and without what a carriage return has overwritten."""
    return strip_terminal_codes(line).rstrip("\r").rpartition("\r")[2]


class _Display:
    """Listens to progress, and writes it to standard error."""

    def __init__(self, was_interrupted: Callable[[], bool], on_interrupt: InterruptHandler | None) -> None:
        self._was_interrupted = was_interrupted
        self._on_interrupt = on_interrupt
        self._lock = threading.RLock()
        self._is_live = is_live()
        self._live: Live | None = None
        self._running: dict[Step, _OutputLines] = {}
        self._ended: list[Step] = []
        self._has_reported_interrupt = False

    def started(self, step: Step) -> None:
        with self._lock:
            self._running[step] = _OutputLines(step.hide)
            if self._is_live:
                self._redraw()
            else:
                self._write(_title(step))

    def printed(self, step: Step, data: bytes) -> None:
        with self._lock:
            if self._is_live:
                self._running[step].store(data)
            else:
                self._write_output(step, self._running[step].add(data))

    def ended(self, step: Step) -> None:
        with self._lock:
            if not self._is_live:
                self._write_output(step, self._running[step].finish(cut_off=not step.finished))
            del self._running[step]
            self._ended.append(step)
            self._redraw()
            self._write(_summary(step))
            self._report_interrupt()

    def noted(self, text: str) -> None:
        with self._lock:
            self._write(escape_controls(mask(text)))

    def tick(self) -> None:
        """Keep the elapsed time current, and notice an interrupt that comes between two steps."""
        with self._lock:
            self._redraw()
            for step, lines in self._running.items():
                if not self._is_live and time.monotonic() - lines.shown_at > _SILENCE_SECONDS:
                    lines.shown_at = time.monotonic()
                    self._write(f"{_title(step)} (still running, {_duration(step)})")
            self._report_interrupt()

    def close(self) -> None:
        with self._lock:
            self._running.clear()
            self._redraw()
            self._report_interrupt()

    def _report_interrupt(self) -> None:
        if self._running or self._has_reported_interrupt or not self._was_interrupted():
            return
        self._has_reported_interrupt = True
        self._write("\nInterrupted. So far:" if self._ended else "\nInterrupted before any step ran.")
        for step in self._ended:
            self._write(f"  {_summary(step)}")
            for name in step.failures[:_MAX_LISTED_FAILURES]:
                self._write(f"    Failed: {_one_line(name)}")
            if (more := len(step.failures) - _MAX_LISTED_FAILURES) > 0:
                self._write(f"    and {more} more")
        if self._on_interrupt:
            self._on_interrupt(self._ended)

    def _write_output(self, step: Step, lines: Sequence[str]) -> None:
        if lines:
            self._running[step].shown_at = time.monotonic()
            self._write("\n".join(f"{_OUTPUT_PREFIX}{line}".rstrip() for line in lines))

    def _write(self, text: str) -> None:
        # A closed pipe must not cost the user the result. GitHub Actions obeys `##[` anywhere in a line.
        with suppress(OSError):
            print(text.replace("##[", "## ["), file=sys.stderr, flush=True)

    def _redraw(self) -> None:
        """Draw the running steps at the bottom of a terminal. Whatever else is printed goes above them."""
        if not self._running and self._live:
            self._live.update("")
            self._live.stop()
            self._live = None
        if not (self._running and self._is_live):
            return
        from rich.console import Console, Group
        from rich.live import Live
        from rich.text import Text

        if not self._live:
            console = Console(stderr=True, force_terminal=True, force_interactive=True, soft_wrap=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        width, height = self._live.console.size
        room = max(height // len(self._running) - 2, 1)
        rows = []
        for step, lines in self._running.items():
            rows.append(Text(f"[{_duration(step)}] {_title(step)}", "bold"))
            rows += [Text(f"{_OUTPUT_PREFIX}{line}".expandtabs(), "dim") for line in lines.tail()[-room:]]
        for row in rows:
            row.truncate(width - 1, overflow="ellipsis")
        self._live.update(Group(*rows), refresh=True)


def _title(step: Step) -> str:
    """Name a step, as in "Tests, on the base: npm test"."""
    label = ", ".join([_LABELS.get(step.kind, step.kind.capitalize()), *step.stages])
    return f"{_one_line(label)}: {_one_line(step.hide(step.command or ''))}"


def _summary(step: Step) -> str:
    outcome = step.outcome or ("done" if step.finished else "stopped")
    return f"{_title(step)} -> {_one_line(outcome, _MAX_LINE_CHARACTERS)} [{_duration(step)}]"


def _one_line(text: str, limit: int = _MAX_COMMAND_CHARACTERS) -> str:
    lines = (" ".join(line.split()) for line in mask(text).replace("\\\n", " ").split("\n"))
    return escape_controls(shorten("; ".join(filter(None, lines)), limit))


def _duration(step: Step) -> str:
    minutes, seconds = divmod(round(step.seconds), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
