"""Decodes text in whatever encoding it was saved, and shortens it for people and for models."""

import re
from collections.abc import Sequence

# Left to try every encoding it knows, chardet often picks a rare one for a short text.
_ENCODINGS = ("utf-8", "utf-8-sig", "cp1252", "cp1251", "gb18030", "cp932", "cp949", "big5")
_WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_DECLARATION = re.compile(rb"coding[:=]|charset=")
_INVISIBLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

ELIDED = "characters of data left out]"  # how every note that `elide` leaves ends
_MIN_DATA_RUN = 200
_DATA_RUN_PREFIX = 16  # the start of a run often says what it is
_NUMBER = r"[-+]?+(?:0[xX][0-9a-fA-F]++|(?:\d++\.?+\d*+|\.\d++)(?>[eE][-+]?\d++)?+)[fFlLuU]{0,2}+"
# No alternative can hold a name next to a bracket, a dot or an equals sign, so none holds a call or an
# assignment. Each starts only at the start of a run, which keeps the search linear.
_DATA_RUN = re.compile(
    # An SVG path, a list of numbers, escaped bytes, one very long word, or padding.
    r"(?<=[\"'`>])\s?[Mm](?>[-+\d.,\s]++|[ACHLMQSTVZachlmqstvzEe]{1,2}+(?![A-Za-z_(=\[])){20,}+"
    rf"|(?<![\w.])(?:{_NUMBER}[\s,;:\[\]{{}}\"]++){{9,}}{_NUMBER}(?![\w.])"
    r"|(?>\\x[0-9a-fA-F]{2}|\\[0-7]{3}|%[0-9a-fA-F]{2}){50,}+"
    r"|(?<![\w+/-])(?P<word>(?>[\w+/-]|\\[n/]|%2[BbFf]){200,}+)"
    r"|[ \t]{200,}+",
    re.ASCII,
)


def encoding_of(data: bytes, *, wide: bool = True) -> str:
    """Return the name of the codec that reads `data`. With `wide` off, it is never UTF-16 or UTF-32."""
    import chardet  # imported late, since many commands decode nothing

    may_be_wide = wide and b"\0" in data
    sample = data if may_be_wide else _without_ascii_lines(data)
    detected = chardet.detect(
        sample,
        max_bytes=len(sample) or 1,
        include_encodings=("ascii", *_ENCODINGS, *(_WIDE_ENCODINGS if wide else ())),
        compat_names=False,
        no_match_encoding="utf-8",
    )["encoding"]
    return "utf-8" if detected in (None, "ascii") else str(detected)


def _without_ascii_lines(data: bytes) -> bytes:
    """Keep the lines that tell encodings apart. chardet mistakes code with a few comments for English."""
    lines = enumerate(data.split(b"\n"))
    kept = (line for at, line in lines if not line.isascii() or (at < 2 and _DECLARATION.search(line)))
    return b"".join(line + b"\n" for line in kept)


def decode(data: bytes) -> str:
    """Turn bytes into text. A byte that the encoding does not have becomes U+FFFD, so this never fails."""
    return data.decode(encoding_of(data), "replace")


def decode_lines(lines: Sequence[bytes]) -> list[str]:
    """Decode lines of one file that were split as bytes, as git splits them, keeping their number."""
    data = b"\n".join(lines)
    return data.decode(encoding_of(data, wide=False), "replace").split("\n") if lines else []


def clip(text: str, limit: int) -> str:
    """Keep about `limit` characters: the start, and more of the end, where commands report failures."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters left out ...]\n{text[head - limit :]}"


def shorten(text: str, limit: int) -> str:
    """Keep the first `limit` characters, and say that there was more."""
    return text if len(text) <= limit else f"{text[:limit]} [and more]"


def is_minified(lines: Sequence[str]) -> bool:
    """Return whether lines are long on average. One long line does not make an ordinary file minified."""
    lengths = list(map(len, lines))
    return bool(lengths) and max(lengths) >= 1000 and sum(lengths) / len(lengths) >= 300


def indent_of(line: str) -> str:
    """Return the spaces and tabs that the line starts with."""
    return line[: len(line) - len(line.lstrip(" \t"))]


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def encodable(text: str) -> str:
    """Replace lone surrogates, which file names and model output can hold but UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def visible(text: str) -> str:
    """Spell out the characters that could fake a line break or reorder what is shown."""
    return _INVISIBLE.sub(lambda character: f"<U+{ord(character[0]):04X}>", text)


def strip_terminal_codes(text: str) -> str:
    """Remove the escape sequences that colour a command's output or move the cursor."""
    return _TERMINAL_CODE.sub("", text)


def elide(line: str) -> str:
    """Replace long runs of data in a line with a short note, so that a model reads the code around them.

    Data means base64, hexadecimal, SVG paths, lists of numbers and padding. Code is never touched.
    """
    return _DATA_RUN.sub(_elide_run, line) if len(line) >= _MIN_DATA_RUN else line


def _elide_run(run: re.Match[str]) -> str:
    text = run[0]
    if len(text) < _MIN_DATA_RUN or (run["word"] and not _is_encoded(text)):
        return text
    return f"{text[:_DATA_RUN_PREFIX]}[{len(text) - _DATA_RUN_PREFIX} {ELIDED}"


def _is_encoded(word: str) -> bool:
    """Tell base64 or hexadecimal from a long sum or a path, whose names and operators are in its alphabet."""
    if word.isalnum():
        return True
    capitals, operators = sum(map(str.isupper, word)), sum(map(word.count, "+-_"))
    return capitals >= len(word) / 5 and operators <= len(word) / 14
