"""Turns a file's bytes into the record that the index stores: its facts, and its chunks for search."""

import gc
import json
import math
import pickle
import re
import signal
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tree_sitter import QueryError

from pullwright.code.extraction import (
    CONTAINERS,
    VALUES,
    Chunk,
    Definition,
    FileFacts,
    FileLinks,
    extract_facts,
)
from pullwright.code.languages import Language, language_of
from pullwright.code.notebooks import is_notebook, readable_text, without_outputs
from pullwright.text import elide, is_minified

# The files that give a folder the name under which other code imports it.
_MANIFESTS = {
    "go.mod": r'(?m)^module\s+"?([^\s"]+)',
    "package.json": r'"name"\s*:\s*"([^"]+)"',
    "Cargo.toml": r'(?m)^\[package\].*\n(?:(?!\[).*\n)*?name\s*=\s*"([^"]+)"',
}
MAX_CHUNKS = 1 << 16
_MAX_CHUNK_LINES = 60

TOKENIZER = "porter unicode61"
# Led by the capital, since a pattern that starts with a look-behind is tried at every character.
_CAMEL_CASE_BOUNDARY = re.compile(r"[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]))")
# Chinese and Japanese have no spaces, so each character counts as a word.
_CJK_CHARACTER = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")

_MAX_CPU_SECONDS = 20  # for one file; the signal's default action ends the process


class IndexRecord(NamedTuple):
    left_out: str | None = None  # why the file is not indexed
    # As JSON:
    definitions: str = "[]"
    references: str = "{}"
    links: str = "[[], [], []]"
    chunks: str = "[]"
    # For the full-text tables:
    defined: str = ""
    used: str = ""
    texts: tuple[tuple[str, str], ...] = ()  # each chunk's name and body


def record_key(path: str, blob: str) -> str:
    """Return the key of a file's record: `blob`, which is git's hash of it, and how its name has it read."""
    name = path.rpartition("/")[2]
    if is_notebook(name):
        return f"{blob} notebook"
    if language := language_of(name):
        return f"{blob} {language.name}"
    if name in _MANIFESTS:
        return f"{blob} {name}"
    has_suffix = "." in name[1:]  # without one, a file may be a script, which its first line tells
    return f"{blob} {has_suffix}"


def parse_facts(path: str, text: str) -> FileFacts:
    """Parse a file with no time limit. Of a manifest, only the package's name is read."""
    if language := _detect_language(path, text):
        source = text.encode(errors="replace")
        return extract_facts(language, source, language.parse(source).root_node)
    pattern = _MANIFESTS.get(path.rpartition("/")[2])
    return FileFacts([], {}, FileLinks([], [], re.findall(pattern, text[:10_000])[:1] if pattern else []))


def parse_definitions(path: str, text: str) -> list[Definition]:
    """Parse a file's definitions in this process. A file that takes too long has none."""
    language = _detect_language(path, text)
    if not language:
        return []
    source = text.encode(errors="replace")
    root = language.parse_with_timeout(source)
    return extract_facts(language, source, root, with_references=False).definitions if root else []


def build_record(path: str, data: bytes) -> IndexRecord:
    """Build a file's record. That of a binary or minified file only says why it is left out."""
    text = readable_text(path, data)
    text = without_outputs(text) if is_notebook(path) else text
    if "\0" in text[:8000]:
        return IndexRecord("binary")
    lines = list(map(elide, text.removesuffix("\n").split("\n")))
    if is_minified(lines) and not path.endswith((".md", ".rst", ".txt", ".ipynb")):
        return IndexRecord("minified")
    facts = parse_facts(path, text)
    chunks = list(split_into_chunks(lines, facts.definitions))[:MAX_CHUNKS]
    texts = []
    for chunk, body in chunks:
        name = "" if chunk.definition is None else facts.definitions[chunk.definition].name
        texts.append((split_identifiers(name), split_identifiers(body)))
    return IndexRecord(
        definitions=_to_json(facts.definitions),
        references=_to_json(facts.references),
        links=_to_json(facts.links),
        chunks=_to_json([chunk for chunk, _ in chunks]),
        defined=" ".join({each.short_name for each in facts.definitions}),
        used=" ".join(facts.references),
        texts=tuple(texts),
    )


def _detect_language(path: str, text: str) -> Language | None:
    return language_of(path, text[:200].partition("\n")[0])


def _to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def split_into_chunks(lines: list[str], definitions: list[Definition]) -> Iterator[tuple[Chunk, str]]:
    """Yield the chunks that are searched, with their text. No line is in two, and blank ones are left out."""
    owners: list[int | None] = [None] * len(lines)
    for index, each in enumerate(definitions):
        if _gets_own_chunk(each, definitions):
            last = min(each.last, len(lines))
            owners[each.first - 1 : last] = [index] * (last - each.first + 1)
    done = 0
    for owner, run in groupby(owners):
        length = len(list(run))
        parts = math.ceil(length / _MAX_CHUNK_LINES)
        step = math.ceil(length / parts)  # so that the parts are of equal length
        for start in range(done, done + length, step):
            end = min(start + step, done + length)
            text = "\n".join(lines[start:end])
            if text.strip():
                yield Chunk(start + 1, end, len(text) - text.count(" "), owner), text
        done += length


def _gets_own_chunk(definition: Definition, definitions: list[Definition]) -> bool:
    """A short value stays with its neighbours, and a helper with the short function that holds it."""
    if definition.kind in VALUES and definition.last - definition.first < 5:
        return False
    outer = definitions[definition.parent] if definition.parent is not None else None
    return not outer or outer.kind in CONTAINERS or outer.last - outer.first >= _MAX_CHUNK_LINES


def split_identifiers(text: str) -> str:
    """Prepare text for the full-text index: `parseHTTPResponse` becomes `parse HTTP Response`.

    The index itself splits at underscores, folds case and stems.
    """
    text = text if text.isascii() else _CJK_CHARACTER.sub(r" \g<0> ", text)
    return _CAMEL_CASE_BOUNDARY.sub(lambda capital: f" {capital[0]}", text)


def serve() -> None:
    """Build records as the child process of `codebase._ParserProcess`, until standard input is closed.

    A request is a path and bytes, and its answer is a record. Each is pickled, and follows its length.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    gc.set_threshold(500_000)  # a file makes very many objects, and no cycles
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while length := int.from_bytes(requests.read(4)):
        path, data = pickle.loads(requests.read(length))
        signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_CPU_SECONDS)
        try:
            answer = pickle.dumps(build_record(path, data))
        except (QueryError, ImportError) as error:  # no fault of the file's
            answer = pickle.dumps(str(error))
        answers.write(len(answer).to_bytes(4) + answer)
        answers.flush()
