"""A command's output, in bounded memory."""

import re

_HEAD_BYTES = 32 * 1024
_TAIL_BYTES = 96 * 1024
# Projects force colour on. It costs a model tokens, and can split a secret so that it is not found.
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


class Output:
    """Keeps the start, and more of the end, where commands report failures."""

    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = _HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_TAIL_BYTES:]

    def text(self) -> str:
        missing = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... {missing} bytes left out ...]\n" if missing else ""
        return _TERMINAL_CODE.sub(b"", self._head + gap.encode() + self._tail).decode(errors="replace")
