"""The index's SQLite tables, which hold the records of many commits at once, and the queries for one tree."""

import fcntl
import json
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal

from pullwright.code.extraction import Chunk, Definition, FileLinks
from pullwright.code.import_graph import ImportGraph
from pullwright.code.languages import LANGUAGES
from pullwright.code.records import MAX_CHUNKS, TOKENIZER, IndexRecord
from pullwright.errors import PullwrightError
from pullwright.text import encodable

# Any other failure is treated as corruption, which shows as many different errors.
_NON_CORRUPTION_ERRORS = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN),
    *(sqlite3.SQLITE_PERM, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_BUSY),
)
_RETENTION_DAYS = 14  # since a record was last part of an indexed tree
# A row of `symbols` has its file's id. A row of `words` has that times MAX_CHUNKS, plus the chunk's number.
_SCHEMA = f"""
CREATE TABLE files (id INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, day INTEGER NOT NULL, left_out TEXT);
CREATE TABLE facts (id INTEGER PRIMARY KEY, links TEXT, chunks TEXT, definitions TEXT, refs TEXT);
CREATE VIRTUAL TABLE symbols USING fts5(defined, used, tokenize="unicode61 tokenchars '_$'", columnsize=0);
CREATE VIRTUAL TABLE words USING fts5(name, body, tokenize='{TOKENIZER}', columnsize=0);
CREATE VIRTUAL TABLE occurrences USING fts5vocab(words, instance)
"""

ChunkId = tuple[str, int]  # a path, and a chunk's number in it
_DECODER = json.JSONDecoder()


class StaleIndex(PullwrightError):
    """The database lacks something that it should hold. Fill it, and try again."""


@dataclass(frozen=True)
class CacheDatabase:
    """A SQLite file that is only a cache: shared by processes, and discarded if damaged or outdated."""

    path: Path
    schema: str
    version: int

    @contextmanager
    def open(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection for one transaction. Our own lock keeps the file from deletion during a read."""
        try:
            with self._lock(exclusive=write), closing(sqlite3.connect(self.path)) as connection, connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                if version != self.version:
                    if version:
                        raise sqlite3.DatabaseError("another version made it")
                    if not write:
                        raise StaleIndex(f"{self.path} is empty.")
                    connection.executescript(f"BEGIN; {self.schema}; PRAGMA user_version = {self.version}")
                yield connection
        except (sqlite3.Error, json.JSONDecodeError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NON_CORRUPTION_ERRORS:
                raise PullwrightError(f"Cannot use the index in the data folder: {error}.") from None
            self._discard()
            raise StaleIndex(f"The index in the data folder is damaged: {error}.") from None

    def _discard(self) -> None:
        with self._lock(exclusive=True):
            for ending in "-journal", "":
                Path(f"{self.path}{ending}").unlink(missing_ok=True)

    @contextmanager
    def _lock(self, *, exclusive: bool) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            file = self.path.with_suffix(".lock").open("a")
        except OSError as error:
            raise PullwrightError(f"Cannot keep an index in PULLWRIGHT_DATA_DIR: {error.strerror}.") from None
        with file:
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield


def today() -> int:
    """Return the day's number, which marks when a row was last used."""
    return int(time.time() // 86400)


def index_database(folder: Path) -> CacheDatabase:
    return CacheDatabase(folder / "index.sqlite", _SCHEMA, _index_version())


@cache
def _index_version() -> int:
    """Hash all the code that shapes a record, so that nobody has to remember to raise a version number."""
    here = Path(__file__).parent
    modules = "index.py", "records.py", "extraction.py", "languages.py", "notebooks.py", "../text.py"
    ours = [*(here / name for name in modules), *sorted(here.glob("queries/*.scm"))]
    specs = (find_spec(language.grammar.partition(":")[0]) for language in LANGUAGES)
    folders = (Path(spec.origin).parent for spec in specs if spec and spec.origin)
    grammars = [file.stat().st_size for folder in folders for file in sorted(folder.glob("_binding*"))]
    return zlib.crc32(b"".join([*map(Path.read_bytes, ours), repr(grammars).encode()])) >> 1 or 1


def mark_used(connection: Connection, keys: Collection[str]) -> set[str]:
    """Mark these keys as in use, evict what has long been unused, and return the keys that have no record."""
    now = today()
    stored = connection.execute("SELECT key, id, day FROM files").fetchall()
    used = [(now, id_) for key, id_, day in stored if day != now and key in keys]
    connection.executemany("UPDATE files SET day = ? WHERE id = ?", used)
    for id_ in (id_ for key, id_, day in stored if day < now - _RETENTION_DAYS and key not in keys):
        for table in "files", "facts", "symbols":
            connection.execute(f"DELETE FROM {table} WHERE rowid = ?", (id_,))
        first = id_ * MAX_CHUNKS
        connection.execute("DELETE FROM words WHERE rowid >= ? AND rowid < ?", (first, first + MAX_CHUNKS))
    return set(keys) - {key for key, _, _ in stored}


def read_definitions(connection: Connection, key: str) -> list[Definition] | None:
    """Return a record's definitions, or None if there is no such record or its file was left out."""
    row = connection.execute("SELECT definitions FROM facts JOIN files USING (id) WHERE key = ?", (key,))
    return next(([Definition(*each) for each in json.loads(text)] for (text,) in row), None)


def add_records(connection: Connection, records: Mapping[str, IndexRecord]) -> None:
    """Store records by key. One that another process has added meanwhile is skipped."""
    for key, record in records.items():
        insert = "INSERT OR IGNORE INTO files (key, day, left_out) VALUES (?, ?, ?)"
        added = connection.execute(insert, (key, today(), record.left_out))
        id_ = added.lastrowid
        if not added.rowcount or not id_ or record.left_out:
            continue
        facts = (id_, record.links, record.chunks, record.definitions, record.references)
        connection.execute("INSERT INTO facts VALUES (?, ?, ?, ?, ?)", facts)
        symbols = (id_, record.defined, record.used)
        connection.execute("INSERT INTO symbols (rowid, defined, used) VALUES (?, ?, ?)", symbols)
        chunks = ((row, *texts) for row, texts in enumerate(record.texts, id_ * MAX_CHUNKS))
        connection.executemany("INSERT INTO words (rowid, name, body) VALUES (?, ?, ?)", chunks)


class IndexSnapshot:
    """A read-only view of one tree in the index, valid while its connection is open and after `resume`."""

    def __init__(self, connection: Connection, keys: Mapping[str, str]) -> None:
        self._connection = connection
        self._ids: dict[str, int] = {}
        self._paths: dict[int, list[str]] = defaultdict(list)  # several, if they have the same content
        self._definitions: dict[str, list[Definition]] = {}
        self.left_out: dict[str, str] = {}
        stored = {key: rest for key, *rest in connection.execute("SELECT key, id, left_out FROM files")}
        for path, key in sorted(keys.items()):
            if key not in stored:
                raise StaleIndex("The index keeps losing files. Is another version of Pullwright using it?")
            id_, reason = stored[key]
            if reason:
                self.left_out[path] = reason
            else:
                self._ids[path] = id_
                self._paths[id_].append(path)
        self.paths = self._ids.keys()

    def resume(self, connection: Connection) -> None:
        """Continue with another connection to the same, unchanged index, keeping what is cached."""
        self._connection = connection

    def definitions(self, path: str) -> list[Definition]:
        if path not in self._definitions:
            self._definitions[path] = [Definition(*each) for each in self._load_column("definitions", path)]
        return self._definitions[path]

    def references(self, path: str) -> dict[str, list[int]]:
        """Return the lines on which a file uses each identifier."""
        return dict(self._load_column("refs", path))

    @cached_property
    def chunks(self) -> dict[str, list[Chunk]]:
        return {path: [Chunk(*each) for each in chunks] for path, chunks in self._load_all("chunks")}

    @cached_property
    def links(self) -> dict[str, FileLinks]:
        return {path: FileLinks(*links) for path, links in self._load_all("links")}

    def links_of(self, path: str) -> FileLinks:
        """Return one file's links, without loading those of all files."""
        if "links" in vars(self) and path in self._ids:
            return self.links[path]
        return FileLinks(*self._load_column("links", path) or ([], [], []))

    @cached_property
    def graph(self) -> ImportGraph:
        return ImportGraph(self)

    def find_definitions(self, name: str) -> list[tuple[str, Definition]]:
        """Return each definition of a name with its path. The name may be qualified, as in `Cache.get`."""
        paths = self.files_mentioning("defined", name.rpartition(".")[2])
        if "." in name:  # hundreds of files may define a `get`, and decoding them all is slow
            paths = [
                path for path in paths if json.dumps(name)[1:] in self._checked_text("definitions", path, "]")
            ]
        return [(path, each) for path in paths for each in self.definitions(path) if each.matches_name(name)]

    def find_references(self, identifier: str) -> dict[str, list[int]]:
        """Return the lines that use an identifier, by path. Of a file's many entries, only it is decoded."""
        key = json.dumps(identifier)
        found = {}
        for path in self.files_mentioning("used", identifier):
            text = self._checked_text("refs", path, "}")
            at = max(text.find(f"{{{key}:["), text.find(f",{key}:["))
            if at >= 0:
                found[path] = _DECODER.raw_decode(text, at + len(key) + 2)[0]
        return found

    def files_mentioning(self, how: Literal["defined", "used"], identifier: str) -> list[str]:
        """Return the files that define or use an identifier. This is quick, but ignores case."""
        query = "SELECT rowid FROM symbols WHERE symbols MATCH ?"
        rows = self._connection.execute(query, (f"{how}: {_fts_phrase(identifier)}",))
        return sorted(path for (id_,) in rows for path in self._paths.get(id_, ()))

    def terms(self, texts: list[str]) -> list[list[str]]:
        """Return each text's words as the index has them. Only SQLite knows how it stems."""
        run = self._connection.execute
        run(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.texts USING fts5(text, tokenize='{TOKENIZER}')")
        run("CREATE VIRTUAL TABLE IF NOT EXISTS temp.terms USING fts5vocab(temp, texts, instance)")
        run("DELETE FROM texts")
        self._connection.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(texts))
        terms: list[list[str]] = [[] for _ in texts]
        for number, term in run("SELECT doc, term FROM terms ORDER BY offset"):
            terms[number].append(term)
        return terms

    def occurrences(self, term: str) -> Iterator[tuple[ChunkId, int, int]]:
        """Yield each chunk that has the term, with how often it does in its name and in its body."""
        query = (
            "SELECT doc, sum(col = 'name'), sum(col = 'body') FROM occurrences WHERE term = ? GROUP BY doc"
        )
        for row, in_name, in_body in self._connection.execute(query, (term,)):
            for path in self._paths.get(row // MAX_CHUNKS, ()):
                yield (path, row % MAX_CHUNKS), in_name, in_body

    def chunks_containing(self, phrase: str) -> list[ChunkId]:
        """Return the chunks in which these words occur in this order."""
        rows = self._connection.execute("SELECT rowid FROM words WHERE body MATCH ?", (_fts_phrase(phrase),))
        return [
            (path, row % MAX_CHUNKS) for (row,) in rows for path in self._paths.get(row // MAX_CHUNKS, ())
        ]

    def _load_column(self, column: str, path: str) -> Any:
        return json.loads(self._column_text(column, path)) if path in self._ids else []

    def _column_text(self, column: str, path: str) -> str:
        """Return a column's JSON text. A missing row reads as broken JSON, and so as a damaged index."""
        row = self._connection.execute(f"SELECT {column} FROM facts WHERE id = ?", (self._ids[path],))
        return str((row.fetchone() or [""])[0])

    def _checked_text(self, column: str, path: str, last: str) -> str:
        """Return JSON text that will be searched and not decoded, checking that it was not cut short."""
        if not (text := self._column_text(column, path)).endswith(last):
            raise json.JSONDecodeError("cut short", text, len(text))
        return text

    def _load_all(self, column: str) -> Iterator[tuple[str, Any]]:
        stored = dict(self._connection.execute(f"SELECT id, {column} FROM facts"))
        return ((path, json.loads(stored.get(id_, ""))) for path, id_ in self._ids.items())


def _fts_phrase(text: str) -> str:
    return '"{}"'.format(encodable(text).replace('"', '""').replace("\0", " "))
