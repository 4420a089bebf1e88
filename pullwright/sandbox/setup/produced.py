"""Records what setup created or changed inside the tree, and keeps a copy where no command can reach it."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from pullwright.git.paths import decode_path, encode_path
from pullwright.sandbox.files import copy_path, is_folder, remove_path

_FOLDER_FINGERPRINT = "folder"


class ProducedPaths(BaseModel):
    """The paths that setup created or changed. A store folder holds a copy of each, named by its index."""

    paths: list[str] = []
    replaced: list[str] = []  # those of them that the tree had before

    @classmethod
    async def capture(cls, tree: Path, before: dict[str, str], store: Path) -> "ProducedPaths":
        """Copy into the new folder `store` all that differs from the tree's earlier fingerprints."""
        store.mkdir()
        paths = await asyncio.to_thread(_changed_paths, tree, before)
        for number, path in enumerate(paths):
            await copy_path(tree / path, store / str(number))
        existed = {decode_path(os.fsencode(path)): path in before for path in paths}
        return cls(paths=list(existed), replaced=[path for path in existed if existed[path]])

    @classmethod
    def union(cls, several: Iterable["ProducedPaths"]) -> "ProducedPaths":
        """Combine several lists, only to look paths up in. The indexes then belong to no store."""
        parts = list(several)
        return cls(
            paths=[path for part in parts for path in part.paths],
            replaced=[path for part in parts for path in part.replaced],
        )

    @cached_property
    def _path_set(self) -> frozenset[str]:
        return frozenset([*self.paths, *self.replaced])

    @cached_property
    def _replaced_set(self) -> frozenset[str]:
        return frozenset(self.replaced)

    def covers(self, path: str) -> bool:
        """Return whether setup created or changed this path, or a folder above it."""
        return not self._path_set.isdisjoint(with_parents(path))

    def replaces(self, path: str) -> bool:
        """Return whether setup changed this path, or a folder above it, which the tree had before."""
        return not self._replaced_set.isdisjoint(with_parents(path))

    def is_stored_in(self, store: Path) -> bool:
        """Return whether the store still has a copy of every path."""
        return all(os.path.lexists(store / str(number)) for number in range(len(self.paths)))

    async def copy_into(self, tree: Path, store: Path, without: Collection[str] = ()) -> None:
        """Copy the paths from the store into a tree, except those in `without`. No symlink is followed."""
        for number, stored_path in enumerate(self.paths):
            path = os.fsdecode(encode_path(stored_path))
            if stored_path not in without and _make_parents(tree, path):
                if os.path.lexists(tree / path):
                    await remove_path(tree / path)
                await copy_path(store / str(number), tree / path)

    def move_other_files(self, old: Path, new: Path) -> None:
        """Move from `old` to `new` all that `new` lacks and setup did not make, such as ignored files."""

        def is_in_both(path: str) -> bool:
            return is_folder(new / path) and not self.covers(decode_path(os.fsencode(path)))

        for path in list(_walk(old, is_in_both)):
            if not os.path.lexists(new / path) and not self.covers(decode_path(os.fsencode(path))):
                with suppress(PermissionError):  # a command made its folder read-only
                    (old / path).rename(new / path)


def fingerprint_tree(tree: Path) -> dict[str, str]:
    """Return a fingerprint of every path in the tree."""
    return {path: _fingerprint(tree / path) for path in _walk(tree, lambda _: True)}


def _changed_paths(tree: Path, before: dict[str, str]) -> list[str]:
    """Return the paths that differ from their earlier fingerprints. A new folder stands for its contents."""
    paths = _walk(tree, lambda folder: before.get(folder) == _FOLDER_FINGERPRINT)
    return [path for path in paths if path not in before or before[path] != _fingerprint(tree / path)]


def with_parents(path: str) -> Iterator[str]:
    """Yield a path, and then each folder above it."""
    path = path.rstrip("/")
    while path:
        yield path
        path = path.rpartition("/")[0]


def _make_parents(tree: Path, path: str) -> bool:
    """Create the folders above a path. Return False if the tree has a file or a symlink where one must be."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        if not os.path.lexists(tree / parent):
            (tree / parent).mkdir()
        if not is_folder(tree / parent):
            return False
    return True


def _walk(tree: Path, should_enter: Callable[[str], bool]) -> Iterator[str]:
    folders = [tree]
    while folders:
        for child in folders.pop().iterdir():
            path = str(child.relative_to(tree))
            yield path
            if is_folder(child) and should_enter(path):
                folders.append(child)


def _fingerprint(path: Path) -> str:
    # It goes by content, since a file that setup only rewrote is still the repository's own.
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return _FOLDER_FINGERPRINT
    if stat.S_ISLNK(mode):
        return f"link {path.readlink()}"
    if not stat.S_ISREG(mode):
        return "special"
    with path.open("rb") as file:
        return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
