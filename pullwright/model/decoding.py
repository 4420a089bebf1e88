"""Reads JSON that a model or its server wrote."""

import json
from contextlib import suppress
from typing import Any

# Models often leave real newlines inside strings.
_DECODER = json.JSONDecoder(strict=False)


def decode_from(text: str, start: int) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Raises ValueError, and no other error."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        # NaN and half a surrogate pair decode, but could be neither saved nor sent back.
        clean = json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        return json.loads(clean), end
    except RecursionError:
        raise ValueError("nested too deeply") from None


def decode(text: str) -> Any:
    text = text.strip()
    value, end = decode_from(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def decode_nested(text: str) -> Any:
    """Also undoes a second encoding: a JSON string that itself holds JSON."""
    value = decode(text)
    if isinstance(value, str):
        with suppress(ValueError):
            return decode(value)
    return value
