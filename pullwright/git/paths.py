r"""File names as text. Git's are bytes; ours must survive JSON, prompts and logs.

A byte that is not UTF-8 is spelled \xe9. A backslash that would be mistaken for such a spelling is
itself spelled \x5c, so no two files share a name.
"""

import re
from collections.abc import Iterable

_SPELLING = re.compile(rb"\\(x(?:[89a-f][0-9a-f]|5c))")


def decode_path(name: bytes) -> str:
    return _SPELLING.sub(rb"\\x5c\1", name).decode(errors="backslashreplace")


def encode_path(path: str) -> bytes:
    """Turn a path back into the exact bytes that it came from."""
    name = path.encode(errors="surrogateescape")
    return _SPELLING.sub(lambda spelling: bytes([int(spelling[1][1:], 16)]), name)


def is_inside(name: bytes) -> bool:
    """Return whether this is a plain relative path, which cannot lead out of a folder."""
    return b"\0" not in name and not {b"", b".", b".."}.intersection(name.split(b"/"))


def folders_of(path: str) -> list[str]:
    """Return the folders above a path, outermost first. Each ends in a slash."""
    return [path[: index + 1] for index, character in enumerate(path) if character == "/"]


def with_folders(paths: Iterable[str]) -> set[str]:
    """Return the paths together with every folder above them."""
    return {each for path in paths for each in (path, *folders_of(path))}


def join_records(records: Iterable[bytes]) -> bytes:
    """Join records as input for git's -z option."""
    return b"".join(record + b"\0" for record in records)


def split_records(output: bytes) -> list[bytes]:
    """Split the output of git's -z option into records."""
    return output.split(b"\0")[:-1]
