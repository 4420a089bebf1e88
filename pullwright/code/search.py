"""Ranks files and symbols by how well they match a question or a whole issue.

The score is a weighted sum of signals, none specific to a repository or a language: shared words (BM25), what
the query mentions (symbols, paths, tracebacks and messages), imports, and optionally embeddings.
"""

import heapq
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

from pullwright.code.codebase import Codebase
from pullwright.code.extraction import VALUES, Definition
from pullwright.code.file_kinds import is_example, is_test, skip_reason
from pullwright.code.index import ChunkId, IndexSnapshot
from pullwright.code.languages import language_of
from pullwright.code.records import split_identifiers
from pullwright.errors import PullwrightError
from pullwright.text import encodable

_MAX_QUERY_LENGTH = 30_000  # characters; a pasted log is cut in the middle
_COMMENT = re.compile(r"<!--.{0,2000}?-->", re.DOTALL)  # what an issue template told the author
_URL = re.compile(r"\b\w{2,9}://\S+")
_PATH = re.compile(r"(?<![\w.@/\\-])[\w.@/\\-]{1,300}\.[A-Za-z]\w{0,5}\b")
_NAME = re.compile(r"(?<![\w$])[A-Za-z_$][\w$]*(?:(?:\.|::|#|->|\\)[A-Za-z_$][\w$]*)*")
_NAME_SEPARATOR = re.compile(r"\.|::|#|->|\\")
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_LOOKS_LIKE_CODE = re.compile(r"[_.$]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
_FILE = r"(?P<path>[^\s\"'(),:]{1,300}\.[A-Za-z]\w{0,5})"
# Each with whether the innermost frame comes last.
_MAX_FRAME_DISTANCE = 1500  # in characters; frames that are further apart belong to different tracebacks
_FRAMES = (
    (re.compile(r'File "(?P<path>[^"\n]{1,300})",? (?:line \d+,? )?in (?P<name>[\w<>.]+)'), True),
    (re.compile(rf"(?m)^(?:File )?(?:[A-Z]:)?{_FILE}(?::\d+:?)? in (?P<name>[\w<>.]+)"), True),
    (re.compile(rf"\bat (?P<name>[\w$.<>/]{{1,300}}) ?\((?:[A-Z]:|file://)?{_FILE}:\d+"), False),
    (re.compile(rf"\bat (?P<name>[\w.<>`]{{1,300}})\([^()\n]{{0,300}}\) in (?:[A-Z]:)?{_FILE}:line"), False),
    (re.compile(rf"(?<![^\s(]){_FILE}(?::\d+|\(\d+\))(?::in [`'](?P<name>[\w#.]+))?"), False),
)

# Each signal runs from 0 to 1.
WEIGHTS = {
    "file": 1.0,
    "chunk": 1.0,
    "path words": 0.5,
    "symbols": 0.5,
    "named paths": 0.5,
    "traceback": 0.5,
    "quotes": 0.5,
    "imports": 0.1,
    "meaning": 0.5,
}
_MAX_LEADERS = 5  # files that pass some of their score along their imports
_MAX_SYMBOLS = 3
_TEST_WORDS = ("test", "tests", "spec")

_Key = TypeVar("_Key")
_K1, _B = 1.2, 0.75  # BM25's customary values
_TITLE_WEIGHT = 3  # a title's word counts as this many
_NAME_WEIGHT = 2  # as does a word in a definition's name, besides its place in the body
_MAX_TERMS = 400
_STOP_WORDS = """
    a about also am an and are as at be been but by can could did do does for from had has have how i if in
    into is it its me my of on or our should so that the their them then there these they this those to too
    us was we were what when where which while who why will with would you your
"""

_MAX_NAMES = 300
_MAX_PHRASES = 400
_PHRASE_WORDS = 5
_MAX_FILES_PER_PHRASE = 3  # a phrase in more files than this says nothing


class StackFrame(NamedTuple):
    path: str
    function: str  # may be empty
    depth: int  # 0 is where it failed


class QueryName(NamedTuple):
    """A word in the query that may be an identifier."""

    text: str  # with dots between its parts
    in_title: bool
    is_code: bool  # by its form or its place; else it may be a plain word


@dataclass(frozen=True)
class SearchQuery:
    """A parsed query. Its first line is the title."""

    title: str
    body: str
    paths: list[str]
    frames: list[StackFrame]
    names: list[QueryName]


@dataclass(frozen=True)
class SearchHit:
    path: str
    score: float  # 1 for the best
    symbols: list[Definition]  # best first
    line: int  # where its best chunk starts


async def search(
    code: Codebase, text: str, top: int = 10, under: str = "", *, strict: bool = False
) -> list[SearchHit]:
    """Return the `top` best files in the folder `under`. Unless `strict`, failing embeddings are skipped."""
    query = parse_query(text)
    similarities: dict[ChunkId, float] = {}
    if code.settings.embeddings:
        from pullwright.code.embeddings import score_similar_chunks

        try:
            similarities = await score_similar_chunks(code, f"{query.title}\n{query.body}")
        except PullwrightError as error:
            if strict:
                raise
            logging.getLogger(__name__).warning("Searching by words alone. %s", error)
    return await code.query(lambda index: Ranking(index, query, similarities).best(top, under))


def parse_query(text: str) -> SearchQuery:
    if len(text) > _MAX_QUERY_LENGTH:
        text = f"{text[: _MAX_QUERY_LENGTH // 2]}\n{text[-_MAX_QUERY_LENGTH // 2 :]}"
    text = _COMMENT.sub("", encodable(text).replace("\r\n", "\n")).strip()
    frames = _parse_frames(text)
    framed = {frame.path for frame in frames}
    paths = [path for path in map(_forward_slashes, _PATH.findall(text)) if path not in framed]
    for url in _URL.findall(text):
        paths += map(_forward_slashes, _PATH.findall(url.partition("://")[2]))
    title, _, body = _URL.sub(" ", text).partition("\n")
    found = [*_parse_names(body, in_title=False), *_parse_names(title, in_title=True)]
    names = {name.text: name for name in sorted(found)}  # a name's strongest mention sorts last
    return SearchQuery(title, body, list(dict.fromkeys(paths)), frames, list(names.values()))


def _forward_slashes(path: str) -> str:
    return re.sub(r"[\\/]+", "/", path)


def _parse_frames(text: str) -> list[StackFrame]:
    frames: dict[int, StackFrame] = {}
    for pattern, innermost_last in _FRAMES:
        found = [match for match in pattern.finditer(text) if match.end("path") not in frames]
        depth, previous = 0, None
        for match in reversed(found) if innermost_last else found:
            is_near = previous is not None and abs(match.start() - previous) < _MAX_FRAME_DISTANCE
            depth = depth + 1 if is_near else 0
            previous = match.start()
            function = _NAME_SEPARATOR.split(match["name"] or "")[-1]
            frames[match.end("path")] = StackFrame(_forward_slashes(match["path"]), function, depth)
    return list(frames.values())


def _parse_names(text: str, *, in_title: bool) -> list[QueryName]:
    in_code = {name for code in _CODE.findall(text) for name in _NAME.findall(code)}
    names = []
    for match in _NAME.finditer(text):
        name = _NAME_SEPARATOR.sub(".", match[0])
        is_called = text.startswith("(", match.end())
        is_code = match[0] in in_code or is_called or bool(_LOOKS_LIKE_CODE.search(name))
        if is_code or in_title or name[0].isupper():
            names.append(QueryName(name, in_title, is_code))
    return names


class Ranking:
    """Every signal's scores for one query."""

    def __init__(
        self, index: IndexSnapshot, query: SearchQuery, similarities: Mapping[ChunkId, float]
    ) -> None:
        self._index, self._similarities = index, similarities
        term_weights = _term_weights(index, query)
        file_scores, self._chunk_scores = _score_content(index, term_weights)
        self._mentions = _Mentions(index, query)
        self._wants_tests = any(name.in_title and name.text.lower() in _TEST_WORDS for name in query.names)
        # Whoever types just a name wants its definition. An issue names much in passing.
        symbol_boost = 1 if query.body.strip() else 3
        self._signals = {
            "file": _normalize(file_scores),
            "chunk": _normalize(_best_chunks(self._chunk_scores)),
            "path words": _normalize(_score_paths(index, term_weights)),
            "symbols": {path: symbol_boost * score for path, score in self._mentions.symbols().items()},
            "named paths": self._mentions.paths(),
            "traceback": self._mentions.frames(),
            "quotes": self._mentions.phrases(),
            "meaning": _best_chunks(similarities),
        }

    def best(self, top: int, under: str = "", weights: Mapping[str, float] = WEIGHTS) -> list[SearchHit]:
        priors = {
            path: _prior(path, wants_tests=self._wants_tests)
            for path in self._index.paths
            if f"{path}/".startswith(f"{under}/".lstrip("/"))
        }
        scores: dict[str, float] = defaultdict(float)
        for name, signal in self._signals.items():
            for path in signal.keys() & priors.keys():
                scores[path] += weights[name] * signal[path]
        # A test that matches well points at the code that it tests, so this comes before the priors.
        for path, share in _spread_along_imports(self._index, scores).items():
            if path in priors:
                scores[path] += weights["imports"] * share
        final = _normalize({path: score * priors[path] for path, score in scores.items() if score > 0})
        best = heapq.nsmallest(top, final, key=lambda path: (-final[path], path))

        chunks = defaultdict(float, _normalize(self._chunk_scores))
        for chunk_id, similarity in self._similarities.items():
            chunks[chunk_id] += weights["meaning"] * similarity
        return [_build_hit(self._index, path, final[path], chunks, self._mentions) for path in best]


def _prior(path: str, *, wants_tests: bool) -> float:
    """Weigh a file. Tests and documents repeat an issue's words more than the code at fault does."""
    if skip_reason(path):
        return 0.4
    if is_test(path):
        return 1 if wants_tests else 0.6
    return 1 if language_of(path) and not is_example(path) else 0.6


def _spread_along_imports(index: IndexSnapshot, scores: Mapping[str, float]) -> dict[str, float]:
    """Pass the best files' scores on to what they import. A file that imports few says more about each."""
    shares: dict[str, float] = defaultdict(float)
    for leader in heapq.nlargest(_MAX_LEADERS, sorted(scores), key=scores.__getitem__):
        imported = index.graph.imports(leader)
        for path in imported:
            shares[path] += scores[leader] / len(imported) ** 0.5
    return _normalize(shares)


def _best_per_path(scores: Iterable[tuple[str, float]]) -> dict[str, float]:
    best: dict[str, float] = {}
    for path, score in scores:
        if score > best.get(path, 0):
            best[path] = score
    return best


def _best_chunks(chunks: Mapping[ChunkId, float]) -> dict[str, float]:
    return _best_per_path((path, score) for (path, _), score in chunks.items())


def _normalize(scores: Mapping[_Key, float]) -> dict[_Key, float]:
    highest = max(scores.values(), default=0) or 1
    return {key: score / highest for key, score in scores.items()}


def _term_weights(index: IndexSnapshot, query: SearchQuery) -> dict[str, float]:
    """Weigh the query's words. One that a log repeats a hundred times is not a hundred times as telling."""
    texts = [split_identifiers(query.title), split_identifiers(query.body), _STOP_WORDS]
    title, body, stop_words = index.terms(texts)
    counts = Counter(title + body)
    keywords = [term for term in counts if len(term.encode()) > 1 and term not in stop_words] or list(counts)
    return {
        term: math.log(counts[term]) + (_TITLE_WEIGHT if term in title else 1)
        for term in keywords[:_MAX_TERMS]
    }


def _score_content(
    index: IndexSnapshot, weights: dict[str, float]
) -> tuple[dict[str, float], dict[ChunkId, float]]:
    """Score files and chunks by the words that they share with the query."""
    by_path = index.chunks.items()
    files = _Bm25({path: sum(chunk.size for chunk in each) for path, each in by_path})
    chunks = _Bm25({(path, n): chunk.size for path, each in by_path for n, chunk in enumerate(each)})
    for term, weight in weights.items():
        in_files: dict[str, int] = defaultdict(int)
        in_chunks = {}
        for chunk_id, in_name, in_body in index.occurrences(term):
            in_files[chunk_id[0]] += in_body
            in_chunks[chunk_id] = in_body + _NAME_WEIGHT * in_name
        files.add(in_files, weight)
        chunks.add(in_chunks, weight)
    return files.scores, chunks.scores


def _score_paths(index: IndexSnapshot, weights: dict[str, float]) -> dict[str, float]:
    paths = list(index.paths)
    folders, names = zip(*map(_folder_and_name, paths), strict=True) if paths else ((), ())
    matching: dict[str, dict[str, float]] = defaultdict(dict)
    for texts, share in (folders, 0.5), (names, 1.0):
        for path, terms in zip(paths, index.terms([split_identifiers(text) for text in texts]), strict=True):
            for term in weights.keys() & terms:
                matching[term][path] = share / (len(terms) ** 0.5 if texts is names else 1)
    scores: dict[str, float] = defaultdict(float)
    for term, shares in matching.items():
        for path, share in shares.items():
            scores[path] += weights[term] * _idf(len(shares), len(paths)) * share
    return scores


def _folder_and_name(path: str) -> tuple[str, str]:
    """Split a path. A file that stands for its folder, such as `__init__.py`, takes the folder's name."""
    folder, _, name = path.rpartition("/")
    stem = name.rpartition(".")[0] or name
    if stem in ("__init__", "index", "mod"):
        folder, _, stem = folder.rpartition("/")
    return folder, stem


class _Bm25(Generic[_Key]):
    def __init__(self, sizes: dict[_Key, int]) -> None:
        self.scores: dict[_Key, float] = defaultdict(float)
        mean = sum(sizes.values()) / (len(sizes) or 1) or 1
        self._norms = {key: _K1 * (1 - _B + _B * size / mean) for key, size in sizes.items()}

    def add(self, counts: dict[_Key, int], weight: float) -> None:
        weight *= _idf(len(counts), len(self._norms))
        for key, count in counts.items():
            self.scores[key] += weight * count / (count + self._norms[key])


def _idf(matching: int, total: int) -> float:
    """Return the inverse document frequency of a term that `matching` of `total` documents have."""
    return math.log(1 + (total - matching + 0.5) / (matching + 0.5))


class _Mentions:
    """Scores files from 0 to 1 by what the query names or quotes. Files that fit one mention share it."""

    def __init__(self, index: IndexSnapshot, query: SearchQuery) -> None:
        self._index = index
        self._query = query
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in index.paths:
            self._by_name[_module_path(path).rpartition("/")[2]].append(path)
        # The score of each definition that is mentioned. `symbols` and `frames` fill this in.
        self.definitions: dict[tuple[str, Definition], float] = defaultdict(float)

    def symbols(self) -> dict[str, float]:
        """Score files by the definitions that the query names."""
        for name in sorted(self._query.names, key=_name_strength, reverse=True)[:_MAX_NAMES]:
            for found, exactness in self._matching_definitions(name):
                files = {path for path, _ in found}
                for path, definition in found:
                    strength = _name_strength(name) * exactness / len(files)
                    strength *= 0.3 if definition.kind in VALUES else 1
                    self.definitions[path, definition] = max(self.definitions[path, definition], strength)
        return _noisy_or((path, strength) for (path, _), strength in self.definitions.items())

    def paths(self) -> dict[str, float]:
        """Score files whose path or module the query names."""
        evidence = [
            (path, 0.9 / len(found)) for found in map(self._files, self._query.paths) for path in found
        ]
        for name in self._query.names:
            found = self._modules(name.text) if "." in name.text else []
            evidence += [(path, _name_strength(name) / len(found)) for path in found]
        return _best_per_path(evidence)

    def frames(self) -> dict[str, float]:
        """Score files by the query's tracebacks, with the innermost frame highest."""
        evidence = []
        for frame in self._query.frames:
            found = self._files(frame.path)
            for path in found:
                strength = 1 / (1 + frame.depth / 3) / len(found)
                evidence.append((path, strength))
                for each in self._index.definitions(path):
                    if each.short_name == frame.function:
                        self.definitions[path, each] = max(self.definitions[path, each], strength)
        return _best_per_path(evidence)

    def phrases(self) -> dict[str, float]:
        """Score files by quoted messages and lines, in runs of words, since a message has values in it."""
        lines = split_identifiers(f"{self._query.title}\n{self._query.body}").split("\n")
        runs = (re.findall(r"[^\W_]+", line.lower()) for line in lines)
        phrases = dict.fromkeys(
            " ".join(words[start : start + _PHRASE_WORDS])
            for words in runs
            for start in range(len(words) - _PHRASE_WORDS + 1)
        )
        step = len(phrases) // _MAX_PHRASES + 1
        evidence = []
        for phrase in list(phrases)[::step]:
            files = {path for path, _ in self._index.chunks_containing(phrase)}
            if len(files) <= _MAX_FILES_PER_PHRASE:
                evidence += [(path, 0.2 / len(files)) for path in files]
        return _noisy_or(evidence)

    def _matching_definitions(self, name: QueryName) -> Iterable[tuple[list[tuple[str, Definition]], float]]:
        """Yield definitions and how exactly they match. `a.B.c` may name `B.c`; its parts count for less."""
        parts = name.text.split(".")[-4:]
        if len(parts) > 1 and (found := self._index.find_definitions(".".join(parts[-2:]))):
            yield found, 1
            return
        for part in parts:
            if len(part) > 2 and len(self._index.files_mentioning("defined", part)) <= 20:
                yield self._index.find_definitions(part), 1 if part == parts[-1] else 0.7

    def _files(self, written: str) -> list[str]:
        """Return the files that share the longest ending with a path from another machine."""
        name = written.rpartition("/")[2]
        same_module = self._by_name.get(_module_path(written).rpartition("/")[2], [])
        shared = {path: _shared_ending(path, written) for path in same_module if path.endswith(name)}
        best = max(shared.values(), default=0)
        longest = [path for path in shared if shared[path] == best]
        # If their folders differ, one name in common is chance.
        return [path for path in longest if best > 1 or "/" not in written or "/" not in path]

    def _modules(self, dotted: str) -> list[str]:
        """Return the files of the longest module path that a dotted name starts with."""
        parts = dotted.split(".")
        for count in range(len(parts), 1, -1):
            ending = "/" + "/".join(parts[:count])
            same_name = self._by_name.get(parts[count - 1], [])
            if found := [path for path in same_name if f"/{_module_path(path)}".endswith(ending)]:
                return found
        return []


def _name_strength(name: QueryName) -> float:
    if name.in_title:
        return 0.8 if name.is_code else 0.3
    return 0.3 if name.is_code else 0.1


def _module_path(path: str) -> str:
    return re.sub(r"(?:/__init__|/index|/mod)?\.\w+$", "", path)


def _shared_ending(one: str, other: str) -> int:
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _noisy_or(evidence: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Combine each path's scores as independent probabilities, so that each further one adds less."""
    scores: dict[str, float] = defaultdict(float)
    for path, strength in evidence:
        scores[path] += (1 - scores[path]) * strength
    return scores


def _build_hit(
    index: IndexSnapshot, path: str, score: float, chunks: Mapping[ChunkId, float], mentions: _Mentions
) -> SearchHit:
    definitions = index.definitions(path)
    scored = [(chunks.get((path, number), 0), chunk) for number, chunk in enumerate(index.chunks[path])]
    symbols = {each: mentions.definitions.get((path, each), 0) for each in definitions}
    best = {chunk.definition: value for value, chunk in sorted(scored, key=lambda entry: entry[0])}
    for number, value in best.items():
        if number is not None:
            symbols[definitions[number]] += value
    leading = heapq.nlargest(_MAX_SYMBOLS, symbols, key=symbols.__getitem__)
    line = max(scored, key=lambda entry: entry[0])[1].first if scored else 1
    return SearchHit(path, score, [each for each in leading if symbols[each] > symbols[leading[0]] / 2], line)
