"""What set-up made or changed inside the tree, kept where no command can reach it."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from pullwright.sandbox import files

_FOLDER = "folder"


def inventory(tree: Path) -> dict[str, str]:
    return {path: _fingerprint(tree / path) for path in _walk(tree, lambda _: True)}


def changes(tree: Path, before: dict[str, str]) -> list[str]:
    """A new folder stands for all that is in it."""
    paths = _walk(tree, lambda folder: before.get(folder) == _FOLDER)
    return [path for path in paths if path not in before or before[path] != _fingerprint(tree / path)]


class Produced:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._copies: dict[str, Path] = {}

    async def keep(self, tree: Path, before: dict[str, str]) -> None:
        self._store.mkdir()
        for number, path in enumerate(await asyncio.to_thread(changes, tree, before)):
            self._copies[path] = self._store / str(number)
            await files.copy(tree / path, self._copies[path])

    def covers(self, path: str) -> bool:
        pure = PurePosixPath(path)
        return any(str(each) in self._copies for each in (pure, *pure.parents))

    async def copy_into(self, tree: Path) -> None:
        for path, copy in self._copies.items():
            if _make_parents(tree, path):
                await files.remove(tree / path)
                await files.copy(copy, tree / path)


def _make_parents(tree: Path, path: str) -> bool:
    """False if the tree has a file or a symlink where a folder must be."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if not os.path.lexists(tree / parent):
            (tree / parent).mkdir()
        if not files.is_folder(tree / parent):
            return False
    return True


def _walk(tree: Path, enter: Callable[[str], bool]) -> Iterator[str]:
    folders = [tree]
    while folders:
        for child in folders.pop().iterdir():
            path = str(child.relative_to(tree))
            yield path
            if files.is_folder(child) and enter(path):
                folders.append(child)


def _fingerprint(path: Path) -> str:
    """By content: a file that set-up only rewrote is still the repository's own."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return _FOLDER
    if stat.S_ISLNK(mode):
        return f"link {path.readlink()}"
    if not stat.S_ISREG(mode):
        return "special"
    with path.open("rb") as file:
        return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
