"""Reading what the user names, and writing what they see."""

import sys
from contextlib import nullcontext
from pathlib import Path

from pullwright.errors import UsageError
from pullwright.input_limits import MAX_TEXT_CHARACTERS
from pullwright.masking.secrets import mask
from pullwright.text import decode, encodable, visible


def read_input(path: Path, most: int) -> bytes:
    """A file that the user named; `-` is standard input. Cut to `most` + 1 bytes."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(file: Path | None, argument: str, what: str) -> str:
    """A task or a query, from its file or else from the command line."""
    text = decode(read_input(file, 4 * (MAX_TEXT_CHARACTERS + 1))) if file else argument
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UsageError(f"The {what} is longer than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return text


def harmless(text: str) -> str:
    """Text from a model or a file, with no way to send the terminal a control sequence."""
    return "\n".join(map(visible, encodable(text).replace("\r\n", "\n").split("\n")))


def note(text: str) -> None:
    print(harmless(mask(text)), file=sys.stderr, flush=True)
