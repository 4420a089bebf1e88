"""The index's SQLite tables, and how records get in and out of them. It holds many commits' files at once."""

import fcntl
import json
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from sqlite3 import Connection

from pullwright.code.index.extraction import Definition
from pullwright.code.index.records import MAX_CHUNKS, TOKENIZER, IndexRecord
from pullwright.code.languages import LANGUAGES
from pullwright.errors import PullwrightError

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
        """Yield a connection for one transaction. A file lock ensures that it is never deleted under a
        reader.
        """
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
    """Return the index that is kept in a folder."""
    return CacheDatabase(folder / "index.sqlite", _SCHEMA, _index_version())


@cache
def _index_version() -> int:
    """Hash all the code that shapes a record, so that nobody has to remember to raise a version number."""
    here = Path(__file__).parent
    ours = sorted([*here.glob("*.py"), *here.parent.glob("queries/*.scm")])
    ours += [here.parent / name for name in ("languages.py", "notebooks.py", "../text.py")]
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
