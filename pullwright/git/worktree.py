"""Checks a tree out to a folder, and stores a folder as a tree, byte for byte. The folder may be untrusted.

`skip` is asked about files, and about folders with a trailing slash; a skipped folder is not entered.
"""

import asyncio
import hashlib
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from pullwright.git.diff import EXECUTABLE, FILE, SUBMODULE, SYMLINK
from pullwright.git.errors import GitError
from pullwright.git.origins import find_lfs_pointers
from pullwright.git.paths import decode_path, encode_path, folders_of, is_inside, join_records, split_records
from pullwright.git.process import run_git
from pullwright.git.repository import (
    GitEntry,
    LfsObjects,
    LfsPointer,
    Repository,
    Submodule,
    batches_by_size,
    blob_id,
)

_BATCH_BYTES = 32 * 1024 * 1024
_MAX_SUBMODULES = 100
_MAX_LFS_BYTES = 2 * 1024**3
_MAX_NAMED_PATHS = 5
_NO_ORIGIN = "there is nowhere to fetch it from"
_MAX_FILE_BYTES = 100 * 1024 * 1024  # GitHub refuses larger files
# Git also refuses the spellings that mean .git on Windows.
_DOT_GIT = re.compile(rb"(.*\\)?(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE | re.DOTALL)
_GITMODULES = re.compile(rb"(^|[/\\])(\.gitmodules|gitmod~[1-4]|gi7eba~\d)[. ]*($|[:/])", re.IGNORECASE)

SkipPath = Callable[[str], bool]
_MAX_DEPTH = 200
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True, slots=True)
class FolderSnapshot:
    """A folder stored as a tree, with the paths that could not be stored."""

    tree: str
    nested: list[str]  # each .git entry; a new folder that has one is left out whole
    oversized: list[str]  # files over 100 MB, which stay as they are in the base


def _skip_nothing(path: str) -> bool:
    return False


def is_entry_skipped(skip: SkipPath, path: str, mode: str) -> bool:
    """Return whether an entry of a tree is skipped, or any folder above it is."""
    return skip(f"{path}/" if mode == SUBMODULE else path) or any(map(skip, reversed(folders_of(path))))


async def checkout(
    repo: Repository, rev: str, folder: Path, skip: SkipPath = _skip_nothing
) -> list[GitEntry]:
    """Make the folder hold `rev` and nothing else. Skipped paths are neither written nor removed."""
    entries = await repo.entries(rev)
    await _check_out_entries(repo, entries, folder, skip)
    return entries


async def _check_out_entries(
    repo: Repository, entries: list[GitEntry], folder: Path, skip: SkipPath
) -> list[GitEntry]:
    """Check out the entries that are not skipped, and return those."""
    wanted = await asyncio.to_thread(_clear_for_checkout, folder, entries, skip)
    for batch in batches_by_size(wanted, lambda entry: entry.size, _BATCH_BYTES):
        blobs = await repo.read_blobs(entry.id for entry in batch if entry.mode != SUBMODULE)
        await asyncio.to_thread(_write_entries, folder, batch, blobs)
    return wanted


def _clear_for_checkout(folder: Path, entries: list[GitEntry], skip: SkipPath) -> list[GitEntry]:
    """Empty the folder, and return the entries to write."""
    wanted = []
    for entry in entries:
        name = encode_path(entry.path)
        if not is_inside(name) or any(_DOT_GIT.fullmatch(part) for part in name.split(b"/")):
            raise GitError(f"The tree holds a path that is unsafe to check out: {entry.path}")
        if not is_entry_skipped(skip, entry.path, entry.mode):
            wanted.append(entry)
    with _reporting_errors("make", bytes(folder)):
        folder.mkdir(parents=True, exist_ok=True)
    _clear_folder(folder, skip)
    return wanted


def _write_entries(folder: Path, entries: list[GitEntry], blobs: dict[str, bytes]) -> None:
    for entry in entries:
        content = b"" if entry.mode == SUBMODULE else blobs[entry.id]
        _create_entry(folder, encode_path(entry.path), entry.mode, content)


@dataclass
class FullCheckout:
    """A checkout that includes submodules and LFS files, and records those that are missing."""

    written: list[str] = field(default_factory=list)  # the paths that were not skipped
    lfs_files: list[str] = field(default_factory=list)  # the LFS files that now hold their content
    _missing: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    _submodule_count: int = 0
    _lfs_bytes: int = 0

    @property
    def missing(self) -> list[str]:
        """One sentence for each reason why something is missing."""
        return [_describe_missing(kind, paths, reason) for (kind, reason), paths in self._missing.items()]

    async def check_out(
        self, repo: Repository, rev: str, root: Path, skip: SkipPath, prefix: str = ""
    ) -> None:
        """Check out a repository at `prefix` in `root`, and then each of its submodules in the same way."""

        def skipped(entry: GitEntry) -> bool:
            return is_entry_skipped(skip, prefix + entry.path, entry.mode)

        entries = await repo.entries(rev)
        written = await _check_out_entries(repo, entries, root / prefix, lambda path: skip(prefix + path))
        self.written += [prefix + entry.path for entry in written]
        pointers = await find_lfs_pointers(repo, entries)
        await self._fill_lfs_files(repo, {e: p for e, p in pointers.items() if not skipped(e)}, root, prefix)
        submodules = [entry for entry in entries if entry.mode == SUBMODULE and not skipped(entry)]
        declared = await _read_gitmodules(repo, entries) if submodules else {}
        for submodule in submodules:
            path = prefix + submodule.path
            try:
                inner = await self._open_submodule(repo, submodule, declared)
                # Fails on a symlink, which the checkout would follow if it were its root.
                with _reporting_errors("enter", encode_path(path)), _open_folder(root, encode_path(path)):
                    pass
                await self.check_out(inner, submodule.id, root, skip, f"{path}/")
            except GitError as error:
                self._missing["submodule", str(error).rstrip(".")].append(path)

    async def _open_submodule(
        self, repo: Repository, submodule: GitEntry, declared: dict[str, tuple[str, str]]
    ) -> Repository:
        self._submodule_count += 1
        if self._submodule_count > _MAX_SUBMODULES:
            raise GitError(f"only {_MAX_SUBMODULES} are fetched")
        if submodule.path not in declared:
            raise GitError(".gitmodules gives no address for it")
        if not repo.origin:
            raise GitError(_NO_ORIGIN)
        name, url = declared[submodule.path]
        digest = hashlib.sha256(encode_path(f"{submodule.id} {url}")).hexdigest()
        folder = repo.git_dir / "modules" / digest[:16]
        return await repo.origin.submodule(Submodule(name, submodule.path, url, submodule.id), folder)

    async def _fill_lfs_files(
        self, repo: Repository, files: dict[GitEntry, LfsPointer], root: Path, prefix: str
    ) -> None:
        wanted, found = set(), LfsObjects()
        for pointer in sorted(files.values(), key=lambda pointer: pointer.size):
            self._lfs_bytes += pointer.size
            if self._lfs_bytes <= _MAX_LFS_BYTES:
                wanted.add(pointer)
        if not repo.origin:
            found = dict.fromkeys(wanted, _NO_ORIGIN)
        elif wanted:
            found = await repo.origin.lfs_objects(wanted)
        for entry, pointer in files.items():
            source = found.get(pointer, f"only {_MAX_LFS_BYTES // 1024**3} GB are fetched")
            if isinstance(source, Path):
                await asyncio.to_thread(_overwrite_pointer, root, encode_path(prefix + entry.path), source)
                self.lfs_files.append(prefix + entry.path)
            else:
                self._missing["LFS file", source].append(prefix + entry.path)


async def checkout_full(
    repo: Repository, rev: str, folder: Path, skip: SkipPath = _skip_nothing
) -> FullCheckout:
    """Check out `rev` with its submodules and LFS files.

    One that cannot be fetched stays an empty folder or a pointer, and is named in the result's `missing`.
    """
    result = FullCheckout()
    await result.check_out(repo, rev, folder, skip)
    return result


async def _read_gitmodules(repo: Repository, entries: list[GitEntry]) -> dict[str, tuple[str, str]]:
    """Return each submodule's name and URL, by its path."""
    blob = next((entry.id for entry in entries if entry.path == ".gitmodules"), None)
    if not blob:
        return {}
    listing = await repo.git("config", "--no-includes", "--blob", blob, "--list", "-z", ok=(0, 1, 128))
    records = (decode_path(record).partition("\n") for record in split_records(listing))
    settings = {key: value for key, _, value in records}
    sections = [key.removesuffix(".path") for key in settings if key.endswith(".path")]
    return {
        settings[f"{section}.path"].rstrip("/"): (section.removeprefix("submodule."), url)
        for section in sections
        if (url := settings.get(f"{section}.url"))
    }


def _overwrite_pointer(root: Path, name: bytes, source: Path) -> None:
    folder, _, leaf = name.rpartition(b"/")
    with (
        _reporting_errors("write", name),
        _open_folder(root, folder) as parent,
        source.open("rb") as content,
        os.fdopen(os.open(leaf, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW, dir_fd=parent), "wb") as file,
    ):
        shutil.copyfileobj(content, file)


def _describe_missing(kind: str, paths: list[str], reason: str) -> str:
    if len(paths) == 1:
        return f"The {kind} {paths[0]} is missing: {reason}."
    more = f" and {len(paths) - _MAX_NAMED_PATHS} more" if len(paths) > _MAX_NAMED_PATHS else ""
    return f"The {kind}s {', '.join(paths[:_MAX_NAMED_PATHS])}{more} are missing. For each, {reason}."


async def snapshot(
    repo: Repository, base: str, folder: Path, skip: SkipPath = _skip_nothing
) -> FolderSnapshot:
    """Store the folder as a tree, without what git cannot hold. Skipped paths stay as they are in `base`."""
    entries = await repo.entries(base)
    with repo.temp_dir() as temp_dir:
        scan = await asyncio.to_thread(_FolderScan, folder, entries, skip, temp_dir, repo.object_format)
        await asyncio.to_thread(scan.walk, b"", tracked=True)
        while scan.undecided:
            await asyncio.to_thread(scan.decide, await _find_ignored(repo, scan))
        tree = await _write_tree(repo, base, scan, temp_dir)
    return FolderSnapshot(tree, sorted(scan.nested), sorted(scan.oversized))


class _FolderScan:
    """Finds how a folder differs from a tree. Git never sees the folder, only the copies that this makes.

    The walk goes in rounds. Each round stops at untracked names, and git then says which of them are ignored.
    """

    def __init__(
        self, root: Path, base: list[GitEntry], skip: SkipPath, temp_dir: Path, object_format: str
    ) -> None:
        self._root = root
        self._skip = skip
        self._temp_dir = temp_dir
        self._object_format = object_format
        self._unseen = {encode_path(entry.path): entry for entry in base}
        self._tracked_folders = {folder for name in self._unseen for folder in _parents(name)}
        self.skeleton = temp_dir / "skeleton"  # the folders and .gitignore files found so far
        self.skeleton.mkdir()
        self.undecided: dict[bytes, os.stat_result] = {}
        self.changed: list[tuple[bytes, str, str]] = []  # name, mode, and its copy's name in `temp_dir`
        self.nested: list[str] = []
        self.oversized: list[str] = []

    def decide(self, ignored: set[bytes]) -> None:
        """Go on with the undecided names that are not ignored."""
        undecided, self.undecided = self.undecided, {}
        for name, file_stat in undecided.items():
            if name in ignored:
                continue
            if stat.S_ISDIR(file_stat.st_mode):
                self.walk(name, tracked=False)
            else:
                folder = name.rpartition(b"/")[0]
                with _reporting_errors("read", name), _open_folder(self._root, folder) as descriptor:
                    self._compare(descriptor, name, file_stat, None)

    def removed(self) -> list[str]:
        """Return the paths in the base that the walk did not find."""
        return [
            entry.path
            for entry in self._unseen.values()
            if not is_entry_skipped(self._skip, entry.path, entry.mode)
        ]

    def walk(self, folder: bytes, *, tracked: bool) -> None:
        with _reporting_errors("read", folder), _open_folder(self._root, folder) as descriptor:
            listing = _list_folder(descriptor)
            if self._remove_dot_git(folder, listing) and not tracked:
                return
            self._copy_ignore_file(descriptor, folder, listing)
            for leaf, file_stat in listing.items():
                name = _child(folder, leaf)
                if not _is_skipped(self._skip, name, is_folder=stat.S_ISDIR(file_stat.st_mode)):
                    with _reporting_errors("read", name):
                        self._visit(descriptor, name, file_stat)

    def _visit(self, descriptor: int, name: bytes, file_stat: os.stat_result) -> None:
        entry = self._unseen.get(name)
        if stat.S_ISDIR(file_stat.st_mode):
            if name in self._tracked_folders:
                self.walk(name, tracked=True)
            elif entry and entry.mode == SUBMODULE:
                self._visit_submodule(name)
            else:
                _create_entry(self.skeleton, name, SUBMODULE, b"")  # for patterns that match only folders
                self.undecided[name] = file_stat
        elif not _git_can_hold(name, file_stat):
            return
        elif entry:
            self._compare(descriptor, name, file_stat, self._unseen.pop(name))
        else:
            self.undecided[name] = file_stat

    def _visit_submodule(self, name: bytes) -> None:
        del self._unseen[name]
        with _open_folder(self._root, name) as descriptor:
            listing = _list_folder(descriptor)
        self._remove_dot_git(name, listing)

    def _remove_dot_git(self, folder: bytes, listing: dict[bytes, os.stat_result]) -> bool:
        """Move any .git from the listing to `nested`, and return whether there was one."""
        found = [leaf for leaf in listing if _DOT_GIT.fullmatch(leaf)]
        names = {_child(folder, leaf): stat.S_ISDIR(listing.pop(leaf).st_mode) for leaf in found}
        nested = [name for name in names if not _is_skipped(self._skip, name, is_folder=names[name])]
        self.nested += map(decode_path, nested)
        return bool(nested)

    def _copy_ignore_file(self, descriptor: int, folder: bytes, listing: dict[bytes, os.stat_result]) -> None:
        file_stat = listing.get(b".gitignore")
        if file_stat and stat.S_ISREG(file_stat.st_mode) and file_stat.st_size <= _MAX_FILE_BYTES:
            with _open_file(descriptor, b".gitignore") as file:
                rules = file.read(file_stat.st_size)
            _create_entry(self.skeleton, _child(folder, b".gitignore"), FILE, rules)

    def _compare(
        self, descriptor: int, name: bytes, file_stat: os.stat_result, entry: GitEntry | None
    ) -> None:
        """Copy a file to the temporary folder if it differs from its entry in the base."""
        leaf = name.rpartition(b"/")[2]
        if stat.S_ISLNK(file_stat.st_mode):
            mode, content = SYMLINK, os.readlink(leaf, dir_fd=descriptor)
        elif file_stat.st_size > _MAX_FILE_BYTES and not (entry and entry.size == file_stat.st_size):
            self.oversized.append(decode_path(name))
            return
        else:
            mode = EXECUTABLE if file_stat.st_mode & stat.S_IXUSR else FILE
            with _open_file(descriptor, leaf) as file:
                content = file.read(file_stat.st_size)
        if not entry or (entry.mode, entry.id) != (mode, blob_id(content, self._object_format)):
            copy = str(len(self.changed))
            (self._temp_dir / copy).write_bytes(content)
            self.changed.append((name, mode, copy))


def _git_can_hold(name: bytes, file_stat: os.stat_result) -> bool:
    if stat.S_ISLNK(file_stat.st_mode):
        return not _GITMODULES.search(name)  # update-index would drop it without failing
    return stat.S_ISREG(file_stat.st_mode)


async def _find_ignored(repo: Repository, scan: _FolderScan) -> set[bytes]:
    env = {"GIT_DIR": str(repo.git_dir), "GIT_WORK_TREE": str(scan.skeleton)}
    names = join_records(b"./" + name for name in scan.undecided)  # a leading colon would be magic
    arguments = "check-ignore", "--no-index", "--stdin", "-z"
    output = await run_git(*arguments, cwd=scan.skeleton, env=env, stdin=names, ok=(0, 1))
    return {name.removeprefix(b"./") for name in split_records(output)}


async def _write_tree(repo: Repository, base: str, scan: _FolderScan, temp_dir: Path) -> str:
    entries: dict[str, tuple[str, str] | None] = dict.fromkeys(await asyncio.to_thread(scan.removed))
    if scan.changed:
        copies = "".join(f"{temp_dir.name}/{copy}\n" for _, _, copy in scan.changed).encode()
        blobs = await repo.git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=copies)
        for (name, mode, _), blob in zip(scan.changed, blobs.decode().split(), strict=True):
            entries[decode_path(name)] = mode, blob
    return await repo.with_entries(base, entries)


# File access in a folder that untrusted code writes to: no symlink is followed, and nothing blocks.
# Names are relative to the root, whose own name is empty.


def _child(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def _parents(name: bytes) -> Iterator[bytes]:
    while name := name.rpartition(b"/")[0]:
        yield name


def _is_skipped(skip: SkipPath, name: bytes, *, is_folder: bool) -> bool:
    return skip(decode_path(name) + ("/" if is_folder else ""))


@contextmanager
def _reporting_errors(action: str, name: bytes) -> Iterator[None]:
    """Turn a failure to `action` the entry `name` into a GitError that says so."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise GitError(f"Cannot {action} {decode_path(name) or 'the work tree'}: {cause}") from error


@contextmanager
def _open_folder(root: Path, name: bytes, *, create: bool = False) -> Iterator[int]:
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


def _list_folder(descriptor: int) -> dict[bytes, os.stat_result]:
    return {os.fsencode(name): os.lstat(name, dir_fd=descriptor) for name in os.listdir(descriptor)}


@contextmanager
def _open_file(descriptor: int, name: bytes) -> Iterator[BinaryIO]:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.fdopen(os.open(name, flags, dir_fd=descriptor), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError("it is no longer a regular file")
        yield file


def _create_entry(root: Path, name: bytes, mode: str, content: bytes) -> None:
    """Create a new entry, and the folders above it. It never writes to, or through, what is already there."""
    folder, _, leaf = name.rpartition(b"/")
    with _reporting_errors("write", name), _open_folder(root, folder, create=True) as descriptor:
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


def _clear_folder(root: Path, skip: SkipPath, folder: bytes = b"") -> bool:
    """Remove everything in `folder` that is not skipped, and return whether it is empty now."""
    empty = True
    with _reporting_errors("clear", folder), _open_folder(root, folder) as descriptor:
        with suppress(PermissionError):  # tools such as Go leave read-only folders
            os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IRWXU)
        for leaf, file_stat in _list_folder(descriptor).items():
            name, is_folder = _child(folder, leaf), stat.S_ISDIR(file_stat.st_mode)
            if _is_skipped(skip, name, is_folder=is_folder) or (
                is_folder and not _clear_folder(root, skip, name)
            ):
                empty = False
            else:
                (os.rmdir if is_folder else os.unlink)(leaf, dir_fd=descriptor)
    return empty
