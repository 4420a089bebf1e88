"""Queries the index for one tree: by path, and without the records of other commits."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from sqlite3 import Connection
from typing import Any, Literal

from pullwright.code.import_graph import ImportGraph
from pullwright.code.index.extraction import Chunk, Definition, FileLinks
from pullwright.code.index.records import MAX_CHUNKS, TOKENIZER
from pullwright.code.index.store import StaleIndex
from pullwright.text import encodable

ChunkId = tuple[str, int]  # a path, and a chunk's number in it

_DECODER = json.JSONDecoder()


class IndexSnapshot:
    """A read-only view of the index. It is valid while its connection is open, and again after `resume`."""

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
        return {
            path: [Chunk(*each) for each in chunks] for path, chunks in self._load_column_for_all("chunks")
        }

    @cached_property
    def links(self) -> dict[str, FileLinks]:
        return {path: FileLinks(*links) for path, links in self._load_column_for_all("links")}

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
                path
                for path in paths
                if json.dumps(name)[1:] in self._complete_column_text("definitions", path, "]")
            ]
        return [(path, each) for path in paths for each in self.definitions(path) if each.matches_name(name)]

    def find_references(self, identifier: str) -> dict[str, list[int]]:
        """Return the lines that use an identifier, by path. Only its own entry is decoded, of a file's
        hundreds.
        """
        key = json.dumps(identifier)
        found = {}
        for path in self.files_mentioning("used", identifier):
            text = self._complete_column_text("refs", path, "}")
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
        run(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.said USING fts5(text, tokenize='{TOKENIZER}')")
        run("CREATE VIRTUAL TABLE IF NOT EXISTS temp.heard USING fts5vocab(temp, said, instance)")
        run("DELETE FROM said")
        self._connection.executemany("INSERT INTO said (rowid, text) VALUES (?, ?)", enumerate(texts))
        terms: list[list[str]] = [[] for _ in texts]
        for number, term in run("SELECT doc, term FROM heard ORDER BY offset"):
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

    def _complete_column_text(self, column: str, path: str, last: str) -> str:
        """Return JSON text that will be searched and not decoded, checking that it was not cut short."""
        if not (text := self._column_text(column, path)).endswith(last):
            raise json.JSONDecodeError("cut short", text, len(text))
        return text

    def _load_column_for_all(self, column: str) -> Iterator[tuple[str, Any]]:
        stored = dict(self._connection.execute(f"SELECT id, {column} FROM facts"))
        return ((path, json.loads(stored.get(id_, ""))) for path, id_ in self._ids.items())


def _fts_phrase(text: str) -> str:
    return '"{}"'.format(encodable(text).replace('"', '""').replace("\0", " "))
