"""Matches paths against .gitignore patterns, and walks a folder as git would, without running git."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import re2
from pathspec import GitIgnoreSpec

from pullwright.text import decode

_IgnoreFiles = list[tuple[str, GitIgnoreSpec]]  # each with its folder, which ends in a slash
UNREADABLE = "unreadable"


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Return whether the patterns select this path. Raises ValueError for a pattern that is not valid."""
    # macOS may store an accented letter as two characters, which git there reads as one.
    spellings = {path, unicodedata.normalize("NFC", path)}
    return bool(patterns) and any(map(_compile(tuple(patterns)).match_file, spellings))


def check_pattern(pattern: str) -> None:
    """Raise ValueError for a pattern that is not valid, also where git would silently skip it."""
    if not any(compiled.include is not None for compiled in _compile((pattern,)).patterns):
        raise ValueError("not a valid path pattern (it has a [ that is not closed)")


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except re.error as error:
        raise ValueError(
            f"not a valid path pattern ({error.msg}). Write brackets in a name as \\[ \\]"
        ) from None
    except re2.error:
        raise ValueError("too many path patterns, or too long a one") from None


def walk_files(folder: Path, root: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the full path of each file in `folder` with None, and of each skipped entry with the reason.

    Ignored entries are not yielded at all. Every ignore file from `root` down applies.
    """
    ignores: _IgnoreFiles = []
    if folder.is_relative_to(root):
        ignores += _read_ignore_file(_with_trailing_slash(root), ".git/info/exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            ignores += _read_ignore_file(_with_trailing_slash(parent))
    pending = [(_with_trailing_slash(folder), ignores)]
    while pending:
        prefix, ignores = pending.pop()
        try:
            entries = sorted(os.scandir(prefix), key=lambda entry: entry.name)
        except OSError:
            yield prefix, UNREADABLE
            continue
        if any(entry.name == ".gitignore" for entry in entries):
            ignores = ignores + _read_ignore_file(prefix)
        for entry in entries:
            if entry.name in (".git", "__pycache__") or _is_ignored(entry, ignores):
                continue
            reason = _skip_reason(entry)
            if reason or entry.is_file():
                yield entry.path, reason
            else:
                pending.append((f"{entry.path}/", ignores))


def _with_trailing_slash(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"


def _skip_reason(entry: os.DirEntry[str]) -> str | None:
    if entry.is_symlink():
        return "symbolic link"
    if not entry.is_dir():
        return None if entry.is_file() else "not a regular file"
    if entry.name == "node_modules" or os.access(f"{entry.path}/pyvenv.cfg", os.F_OK):
        return "installed packages"
    # It has a config of its own, which may exclude files.
    return "another repository" if os.access(f"{entry.path}/.git", os.F_OK) else None


def _read_ignore_file(prefix: str, name: str = ".gitignore") -> _IgnoreFiles:
    patterns = []
    with suppress(OSError):
        file = Path(prefix + name)
        for line in decode(file.read_bytes()).splitlines() if file.is_file() else []:
            with suppress(ValueError, re.error):  # git, too, skips a pattern that it cannot read
                GitIgnoreSpec.from_lines([line])
                patterns.append(line)
    return [(prefix, GitIgnoreSpec.from_lines(patterns))] if patterns else []


def _is_ignored(entry: os.DirEntry[str], ignores: _IgnoreFiles) -> bool:
    for prefix, spec in reversed(ignores):
        name = entry.path.removeprefix(prefix) + ("/" if entry.is_dir(follow_symlinks=False) else "")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
