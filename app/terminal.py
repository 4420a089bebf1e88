"""Input and output for the commands: reading files that the user names, and printing untrusted text."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from pullwright.errors import UsageError
from pullwright.input_limits import MAX_TEXT_CHARACTERS
from pullwright.masking import mask
from pullwright.text import decode, encodable, visible


@dataclass(frozen=True)
class TerminalObserver:
    """Prints the steps of an agent run as they happen."""

    indent: str = ""

    async def save(self, state: object) -> None:
        """Keep no checkpoint, since a local run is never resumed."""

    async def log(self, name: str, detail: str, more: str = "") -> None:
        print_note(f"{self.indent}{name:<10} {detail}")


def read_input(path: Path, max_bytes: int) -> bytes:
    """Read a file that the user named, or standard input for `-`.

    At most `max_bytes` + 1 bytes are read, so that the caller can tell that the file is too large.
    """
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            return file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(file: Path | None, argument: str, what: str) -> str:
    """Return a task or a query from `file`, or else `argument`. Error messages call it `what`."""
    text = decode(read_input(file, 4 * (MAX_TEXT_CHARACTERS + 1))) if file else argument
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UsageError(f"The {what} is longer than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return text


def escape_controls(text: str) -> str:
    """Escape control characters, so that text from a model or a file cannot command the terminal."""
    return "\n".join(map(visible, encodable(text).replace("\r\n", "\n").split("\n")))


def print_note(text: str) -> None:
    """Print to standard error, with secrets masked and control characters escaped."""
    print(escape_controls(mask(text)), file=sys.stderr, flush=True)
