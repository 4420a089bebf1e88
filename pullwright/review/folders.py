"""Collects the files that a user names for review, in a repository or outside one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from pullwright.errors import UsageError
from pullwright.git.paths import decode_path
from pullwright.review.findings import Skipped
from pullwright.text import decode

Ignores = list[tuple[Path, GitIgnoreSpec]]


@dataclass(frozen=True)
class Collection:
    contents: dict[str, bytes] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)


def collect(paths: Sequence[Path], root: Path) -> Collection:
    """`paths` are resolved. What .gitignore ignores is left out of a folder, but read if it is named."""
    collection = Collection()
    for path in paths:
        above = [folder for folder in reversed(path.parents) if folder.is_relative_to(root)]
        try:
            ignores = [ignore for folder in above for ignore in _ignores_in(folder)]
            for found, reason in _walk(path, ignores) if path.is_dir() else [(path, None)]:
                if reason:
                    collection.skipped.append(Skipped(path=name_of(found, root), reason=reason))
                else:
                    collection.contents[name_of(found, root)] = found.read_bytes()
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    return collection


def name_of(path: Path, root: Path) -> str:
    return decode_path(os.fsencode(path.relative_to(root) if path.is_relative_to(root) else path))


def _walk(folder: Path, ignores: Ignores) -> Iterator[tuple[Path, str | None]]:
    """Each file, and each thing that is passed over with the reason why."""
    ignores = ignores + _ignores_in(folder)
    for path in sorted(folder.iterdir()):
        if path.name in (".git", "__pycache__") or _is_ignored(path, ignores):
            continue
        if (reason := _why_passed_over(path)) or path.is_file():
            yield path, reason
        else:
            yield from _walk(path, ignores)


def _why_passed_over(path: Path) -> str | None:
    if path.is_symlink():
        return "symbolic link"
    if not path.is_dir():
        return None if path.is_file() else "not a regular file"
    if path.name == "node_modules" or (path / "pyvenv.cfg").exists():
        return "installed packages"
    # It has a config of its own, which may exclude files.
    return "another repository" if (path / ".git").exists() else None


def _ignores_in(folder: Path) -> Ignores:
    file = folder / ".gitignore"
    patterns = []
    for line in decode(file.read_bytes()).splitlines() if file.is_file() else []:
        with suppress(ValueError):  # git, too, passes over a pattern that it cannot read
            GitIgnoreSpec.from_lines([line])
            patterns.append(line)
    return [(folder, GitIgnoreSpec.from_lines(patterns))] if patterns else []


def _is_ignored(path: Path, ignores: Ignores) -> bool:
    for folder, spec in reversed(ignores):
        verdict = spec.check_file(f"{path.relative_to(folder)}{'/' if path.is_dir() else ''}").include
        if verdict is not None:
            return verdict
    return False
