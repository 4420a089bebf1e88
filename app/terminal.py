"""Reading what the user names, and writing what they see."""

import sys
from pathlib import Path

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.text import encodable, visible


def read_input(path: Path) -> bytes:
    """A file that the user named; `-` is standard input."""
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def harmless(text: str) -> str:
    """Text from a model or a file, with no way to send the terminal a control sequence."""
    return "\n".join(map(visible, encodable(text).replace("\r\n", "\n").split("\n")))


def note(text: str) -> None:
    print(harmless(mask(text)), file=sys.stderr, flush=True)
