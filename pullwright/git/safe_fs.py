"""File access in a folder that untrusted code writes to: no symlink is followed, and nothing blocks.

Names are relative to the root, whose own name is empty.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pullwright.git.diff import EXECUTABLE, SUBMODULE, SYMLINK
from pullwright.git.errors import GitError
from pullwright.git.paths import decode_path

SkipPath = Callable[[str], bool]

_MAX_DEPTH = 200
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def child(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def parents(name: bytes) -> Iterator[bytes]:
    while name := name.rpartition(b"/")[0]:
        yield name


def is_skipped(skip: SkipPath, name: bytes, *, is_folder: bool) -> bool:
    return skip(decode_path(name) + ("/" if is_folder else ""))


def is_skipped_with_parents(skip: SkipPath, name: bytes, *, is_folder: bool) -> bool:
    """Return whether the entry is skipped, or any folder above it is."""
    if is_skipped(skip, name, is_folder=is_folder):
        return True
    return any(is_skipped(skip, parent, is_folder=True) for parent in parents(name))


@contextmanager
def reporting_errors(action: str, name: bytes) -> Iterator[None]:
    """Turn a failure to `action` the entry `name` into a GitError that says so."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise GitError(f"Cannot {action} {decode_path(name) or 'the work tree'}: {cause}") from error


@contextmanager
def open_folder(root: Path, name: bytes, *, create: bool = False) -> Iterator[int]:
    """Open a folder one level at a time, following no symlink, and yield its descriptor."""
    parts = name.split(b"/") if name else []
    if len(parts) > _MAX_DEPTH:
        raise GitError(f"Folders in {decode_path(parts[0])} are nested more than {_MAX_DEPTH} deep.")
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(part, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def list_folder(descriptor: int) -> dict[bytes, os.stat_result]:
    return {os.fsencode(name): os.lstat(name, dir_fd=descriptor) for name in os.listdir(descriptor)}


@contextmanager
def open_file(descriptor: int, name: bytes) -> Iterator[BinaryIO]:
    """Open a regular file for reading, in the folder that `descriptor` refers to."""
    with os.fdopen(
        os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor), "rb"
    ) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError("it is no longer a regular file")
        yield file


def create(root: Path, name: bytes, mode: str, content: bytes) -> None:
    """Create a new entry, and the folders above it. It never writes to, or through, what is already there."""
    folder, _, leaf = name.rpartition(b"/")
    with reporting_errors("write", name), open_folder(root, folder, create=True) as descriptor:
        if mode == SUBMODULE:
            with suppress(FileExistsError):
                os.mkdir(leaf, dir_fd=descriptor)
        elif mode == SYMLINK:
            os.symlink(content, leaf, dir_fd=descriptor)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            permissions = 0o777 if mode == EXECUTABLE else 0o666
            with os.fdopen(os.open(leaf, flags, permissions, dir_fd=descriptor), "wb") as file:
                file.write(content)


def clear(root: Path, skip: SkipPath, folder: bytes = b"") -> bool:
    """Remove everything in `folder` that is not skipped, and return whether it is empty now."""
    empty = True
    with reporting_errors("clear", folder), open_folder(root, folder) as descriptor:
        with suppress(PermissionError):  # tools such as Go leave read-only folders
            os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IRWXU)
        for leaf, file_stat in list_folder(descriptor).items():
            name, is_folder = child(folder, leaf), stat.S_ISDIR(file_stat.st_mode)
            if is_skipped(skip, name, is_folder=is_folder) or (is_folder and not clear(root, skip, name)):
                empty = False
            else:
                (os.rmdir if is_folder else os.unlink)(leaf, dir_fd=descriptor)
    return empty
