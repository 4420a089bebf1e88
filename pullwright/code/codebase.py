"""A tree of files with its index, the sources that its files come from, and the processes that parse them."""

import asyncio
import os
import pickle
import sys
import threading
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from pullwright.code.extraction import Definition
from pullwright.code.file_kinds import skip_reason
from pullwright.code.index import (
    IndexSnapshot,
    StaleIndex,
    add_records,
    index_database,
    mark_used,
    read_definitions,
)
from pullwright.code.notebooks import is_notebook, readable_text
from pullwright.code.records import IndexRecord, record_key
from pullwright.code.settings import IndexSettings
from pullwright.code.snippets import masked_lines
from pullwright.config import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.diff import SUBMODULE, SYMLINK
from pullwright.git.paths import decode_path, encode_path
from pullwright.git.repository import Repository, batches_by_size, blob_id
from pullwright.gitignore import UNREADABLE, walk_files
from pullwright.input_limits import MAX_INDEXED_BYTES
from pullwright.privacy import is_private
from pullwright.processes import start_process

_T = TypeVar("_T")
ProgressCallback = Callable[[str, int, int], None]  # called with the activity, the number done, and the total
_BATCH_BYTES = 1_500_000  # bounds memory, and what a killed process loses
_MAX_ATTEMPTS = 3
_MAX_INDEXED_NOTEBOOK_BYTES = 20_000_000  # nearly all of that is pictures, which are not indexed
_MIN_BYTES_PER_PROCESS = 500_000  # less work than this does not pay for starting one
# Not run with -m, since a record would then be pickled as a class of `__main__`.
_PARSER_PROGRAM = "from pullwright.code.records import serve; serve()"


class _FileInfo(NamedTuple):
    blob: str  # git's hash of the content
    size: int


class FileSource(Protocol):
    """Where the files to index come from: a git tree, or any folder."""

    files: dict[str, _FileInfo]

    async def scan(self) -> dict[str, str]:
        """Fill `files`, and return the paths that were skipped, with the reasons."""

    async def read(self, paths: Collection[str]) -> dict[str, bytes]:
        """Return the content of these files. Afterwards `files` describes what was read."""


class Codebase:
    """One tree of files, without the private ones. It is safe for concurrent use.

    The index is built on the first query, and only files that it does not have yet are parsed.
    """

    def __init__(
        self,
        settings: IndexSettings,
        source: FileSource,
        config: RepoConfig,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.settings = settings
        self.progress = progress or (lambda *_: None)
        self.parsed = 0  # how many files this object has parsed
        # The files that are skipped for their path or size, with the reasons.
        # `IndexSnapshot.left_out` has those that are skipped for their content.
        self.left_out: dict[str, str] = {}
        self._source = source
        self._config = config
        self._database = index_database(settings.folder)
        self._paths: set[str] | None = None
        self._is_indexed = False
        self._lock = asyncio.Lock()
        self._snapshots: dict[object, IndexSnapshot] = {}  # the last one, under the state of the index's file
        self._query_lock = threading.Lock()

    @classmethod
    def at(cls, settings: IndexSettings, repo: Repository, rev: str, config: RepoConfig) -> Self:
        """Return the codebase of a commit or a tree."""
        return cls(settings, _GitTreeSource(repo, rev), config)

    async def paths(self) -> set[str]:
        """Return the paths of the files that may be read. This needs no index."""
        async with self._lock:
            if self._paths is None:
                self.left_out = await self._source.scan()
                self.left_out |= await asyncio.to_thread(lambda: dict(self._skipped_files()))
                self._paths = self._source.files.keys() - self.left_out.keys()
            return self._paths

    async def texts(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the unmasked text of those files that are in `paths()`, with a notebook as its script."""
        contents = await self._source.read((await self.paths()).intersection(paths))
        return await asyncio.to_thread(
            lambda: {path: readable_text(path, contents[path]) for path in contents}
        )

    async def lines(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Return files' lines, masked so that a model may see them."""
        texts = await self.texts(paths)
        return await asyncio.to_thread(lambda: {path: masked_lines(text) for path, text in texts.items()})

    async def query(self, function: Callable[[IndexSnapshot], _T]) -> _T:
        """Call `function` with the index in a thread, and again if the index turns out to be damaged."""
        paths = await self.paths()
        for tries_left in reversed(range(_MAX_ATTEMPTS)):
            try:
                async with self._lock:
                    if not self._is_indexed:
                        await self._index_missing_files(paths)
                        self._is_indexed = True
                return await asyncio.to_thread(self._run_query, function, paths)
            except StaleIndex:
                self._is_indexed = False
                if not tries_left:
                    raise
        raise AssertionError

    def cached_definitions(
        self, versions: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], list[Definition]]:
        """Look up versions (a path and a blob id) from any commit. This blocks, and indexes nothing."""
        with suppress(StaleIndex):
            if self._database.path.exists():
                with self._database.open() as connection:
                    found = {each: read_definitions(connection, record_key(*each)) for each in versions}
                return {each: definitions for each, definitions in found.items() if definitions is not None}
        return {}

    def _skipped_files(self) -> Iterator[tuple[str, str]]:
        for path in self._source.files:
            reason = "private" if is_private(path, self._config) else skip_reason(path)
            if reason and (reason != "vendored" or "/node_modules/" in f"/{path}"):
                yield path, reason

    def _run_query(self, function: Callable[[IndexSnapshot], _T], paths: Collection[str]) -> _T:
        with self._query_lock, self._database.open() as connection:
            stat = self._database.path.stat()
            state = stat.st_ino, stat.st_mtime_ns, stat.st_size
            if snapshot := self._snapshots.pop(state, None):
                snapshot.resume(connection)
            else:
                snapshot = IndexSnapshot(connection, {path: self._key(path) for path in paths})
            answer = function(snapshot)
            self._snapshots = {state: snapshot}
            return answer

    async def _index_missing_files(self, paths: Collection[str]) -> None:
        missing = await asyncio.to_thread(self._find_missing, paths)
        done = 0

        def count() -> None:
            nonlocal done
            done += 1
            self.parsed += 1
            self.progress("Indexing", done, len(missing))

        async with _ParserPool(sum(map(self._size, missing))) as parsers:
            parsed: dict[str, IndexRecord] = {}
            for batch in batches_by_size(missing, lambda path: self._size(path) + 200, _BATCH_BYTES):
                # The last batch is stored while this one is parsed.
                storing = asyncio.create_task(asyncio.to_thread(self._store, parsed))
                try:
                    files = await self._source.read(batch)
                    keys = {path: self._key(path) for path in batch}
                    records = await parsers.records(files, count)
                    parsed = {keys[path]: records[path] for path in batch}
                finally:
                    await storing
        await asyncio.to_thread(self._store, parsed)

    def _find_missing(self, paths: Collection[str]) -> list[str]:
        by_key = {self._key(path): path for path in paths}
        with self._database.open(write=True) as connection:
            return sorted(by_key[key] for key in mark_used(connection, by_key))

    def _store(self, records: dict[str, IndexRecord]) -> None:
        if records:
            with self._database.open(write=True) as connection:
                add_records(connection, records)

    def _size(self, path: str) -> int:
        return self._source.files[path].size

    def _key(self, path: str) -> str:
        return record_key(path, self._source.files[path].blob)


class _GitTreeSource:
    def __init__(self, repo: Repository, rev: str) -> None:
        self.files: dict[str, _FileInfo] = {}
        self._repo, self._rev = repo, rev

    async def scan(self) -> dict[str, str]:
        skipped = {}
        for entry in await self._repo.entries(self._rev):
            if entry.mode in (SYMLINK, SUBMODULE):
                skipped[entry.path] = "symbolic link" if entry.mode == SYMLINK else "submodule"
            elif entry.size > _max_bytes(entry.path):
                skipped[entry.path] = _too_large_reason(entry.path)
            else:
                self.files[entry.path] = _FileInfo(entry.id, entry.size)
        return skipped

    async def read(self, paths: Collection[str]) -> dict[str, bytes]:
        blobs = await self._repo.read_blobs(self.files[path].blob for path in paths)
        return {path: blobs[self.files[path].blob] for path in paths}


class FolderSource:
    """The files of a folder. Each is hashed on every scan: that is cheap, and timestamps can miss an edit."""

    def __init__(self, root: Path, data_dir: Path | None = None) -> None:
        """`data_dir` is Pullwright's own data folder, which is skipped if it lies inside `root`."""
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder.")
        self.files: dict[str, _FileInfo] = {}
        self._root = root.resolve()
        self._prefix = str(self._root).rstrip("/") + "/"
        self._data_dir_prefix: str | None = None
        if data_dir and self._root in data_dir.resolve().parents:
            self._data_dir_prefix = f"{data_dir.resolve()}/"

    async def scan(self) -> dict[str, str]:
        return await asyncio.to_thread(self._scan)

    async def read(self, paths: Collection[str]) -> dict[str, bytes]:
        return await asyncio.to_thread(lambda: {path: self._read_again(path) for path in paths})

    def _scan(self) -> dict[str, str]:
        skipped = {}
        for found, reason in walk_files(self._root, self._root):
            if found == self._prefix:
                raise UsageError(f"Cannot read the folder {self._root}.")
            path = decode_path(os.fsencode(found.removeprefix(self._prefix)))
            if self._data_dir_prefix and found.startswith(self._data_dir_prefix):
                continue
            data = None if reason else _read_file(found)
            if data is None:
                skipped[path] = reason or UNREADABLE
            elif len(data) > _max_bytes(path):
                skipped[path] = _too_large_reason(path)
            else:
                self.files[path] = _FileInfo(blob_id(data), len(data))
        return skipped

    def _read_again(self, path: str) -> bytes:
        """Read a file and update its hash, since it may have changed or gone after the scan."""
        data = _read_file(self._prefix + os.fsdecode(encode_path(path))) or b""
        self.files[path] = _FileInfo(blob_id(data), len(data))
        return data


def _max_bytes(path: str) -> int:
    return _MAX_INDEXED_NOTEBOOK_BYTES if is_notebook(path) else MAX_INDEXED_BYTES


def _too_large_reason(path: str) -> str:
    return f"over {_max_bytes(path) // 1_000_000} MB"


def _read_file(file: str) -> bytes | None:
    try:
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            return stream.read(min(os.fstat(stream.fileno()).st_size, _max_bytes(file)) + 1)
    except OSError:
        return None


class _ParserPool:
    """Parses on every core, in child processes, so that a grammar that hangs or crashes stops nothing.

    `multiprocessing` is not used: its children import from the current folder, which may be the repository.
    """

    def __init__(self, size: int) -> None:
        """`size` is the total number of bytes to parse."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._parsers = [_ParserProcess() for _ in range(min(cores, 1 + size // _MIN_BYTES_PER_PROCESS))]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(parser.stop() for parser in self._parsers))

    async def records(self, files: dict[str, bytes], on_each: Callable[[], None]) -> dict[str, IndexRecord]:
        records = {}

        async def work(parser: _ParserProcess, paths: Iterator[str]) -> None:
            for path in paths:
                records[path] = await parser.record(path, files[path])
                on_each()

        # Largest first, so that all finish at about the same time.
        pending = iter(sorted(files, key=lambda path: -len(files[path])))
        tasks = (work(parser, pending) for parser in self._parsers)
        for error in filter(None, await asyncio.gather(*tasks, return_exceptions=True)):
            raise error
        return records


class _ParserProcess:
    """One child process that runs `records.serve`. It is started on demand, and again after a crash."""

    _process: Process | None = None

    async def record(self, path: str, data: bytes) -> IndexRecord:
        # As plain text if its grammar fails. If that fails too, the fault is not the file's.
        if record := await self._request(path, data) or await self._request("plain.text", data):
            return record
        raise PullwrightError(f"Cannot index {path}: the parser's process keeps ending. Is memory short?")

    async def _request(self, path: str, data: bytes) -> IndexRecord | None:
        """Send one file to the process. Return None if the process died on it."""
        if not self._process:
            command = sys.executable, "-P", "-c", _PARSER_PROGRAM
            self._process = await start_process(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        process = self._process
        assert process.stdin and process.stdout
        request = pickle.dumps((path, data))
        try:
            process.stdin.write(len(request).to_bytes(4) + request)
            length = int.from_bytes(await process.stdout.readexactly(4))
            record: IndexRecord | str = pickle.loads(await process.stdout.readexactly(length))
        except (asyncio.IncompleteReadError, OSError):
            await self.stop()
            return None
        if isinstance(record, str):
            raise PullwrightError(f"The grammar for {path} is missing, or of another version: {record}")
        return record

    async def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate(b"")
