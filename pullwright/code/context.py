"""The context that a model is given without asking: for a task, for a diff, and from instruction files."""

import asyncio
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest

from pullwright.code.codebase import Codebase
from pullwright.code.extraction import CALLABLES, CONTAINERS, Definition
from pullwright.code.file_kinds import is_test
from pullwright.code.index import IndexSnapshot
from pullwright.code.records import parse_definitions
from pullwright.code.search import SearchHit, search
from pullwright.code.snippets import (
    RowBudget,
    fold_bodies,
    list_paths,
    masked_lines,
    numbered_lines,
    row_tokens,
    signature_line,
)
from pullwright.code.tools import NameUse, find_uses, format_uses
from pullwright.config import RepoConfig
from pullwright.git.diff import SUBMODULE, SYMLINK, FileDiff
from pullwright.git.paths import folders_of
from pullwright.git.repository import GitEntry, Repository
from pullwright.input_limits import MAX_INDEXED_BYTES
from pullwright.privacy import is_private
from pullwright.text import count, decode

_REST_LEFT_OUT = "[The rest is left out.]"

_MAX_MATCHES = 8
_MAX_MATCHES_WITH_CODE = 4  # the best files, whose definitions and neighbours are shown too
_MAX_NEIGHBOURS = 5
_BUILD_FILE = re.compile(
    r"pyproject\.toml|setup\.(?:py|cfg)|package\.json|go\.mod|Cargo\.toml|pom\.xml|build\.gradle(?:\.kts)?"
    r"|Gemfile|composer\.json|CMakeLists\.txt|Makefile|[^/]+\.csproj"
)

_MAX_SHORT_FUNCTION_LINES = 40  # of a longer function only the signature is shown
_MAX_CALLERS = 5
_MAX_NAMES_PER_FILE = 20
_CONSTRUCTOR = re.compile(r"\.(?:__init__|constructor|__construct|initialize)$")  # called by its class's name

_AGENT_INSTRUCTIONS = re.compile(r"(?i)(.*/)?(?:agents|claude)\.md")
_CONTRIBUTING_GUIDE = re.compile(r"(?i)(?:\.github/|docs/)?contributing(?:\.(?:md|rst|txt|adoc))?")


@dataclass(frozen=True)
class _MatchDetails:
    definitions: list[Definition]
    neighbours: dict[str, list[str]]


async def task_context(code: Codebase, task: str, tokens: int) -> str:
    """Return what the agent is first shown of a repository: its files, and the best matches for the task.

    The text is masked and fits in `tokens`. It comes from the repository, so mark it as untrusted.
    """
    paths = sorted(await code.paths())
    hits = await search(code, task, _MAX_MATCHES * 4)
    best = [hit.path for hit in hits[:_MAX_MATCHES_WITH_CODE]]
    details = await code.query(lambda index: {path: _match_details(index, path, hits) for path in best})
    folders = {"", *(folder for path in details for folder in folders_of(path))}
    build_files = []
    for path in paths:
        name = path.rpartition("/")[2]
        if _BUILD_FILE.fullmatch(name) and path.removesuffix(name) in folders:
            build_files.append(path)
    lines = await code.lines([*details, *build_files])
    return await asyncio.to_thread(
        _format_task_context, paths, hits[:_MAX_MATCHES], details, build_files, lines, tokens
    )


def _match_details(index: IndexSnapshot, path: str, hits: list[SearchHit]) -> _MatchDetails:
    ranks = {hit.path: number for number, hit in enumerate(hits)}
    stem = _subject_name(path)
    importers = index.graph.importers(path)
    named_tests = [
        each for each in index.paths if _subject_name(each) == stem and is_test(each) and each != path
    ]
    neighbours = {
        "imports": index.graph.imports(path),
        "imported by": [each for each in importers if not is_test(each)],
        "tests": list(dict.fromkeys([*named_tests, *filter(is_test, importers)])),
    }
    for files in neighbours.values():
        files.sort(key=lambda each: (each not in named_tests, ranks.get(each, len(ranks))))
    return _MatchDetails(index.definitions(path), neighbours)


def _subject_name(path: str) -> str:
    """Return a name that is the same for a file and for the test that is named after it."""
    return re.sub(r"^test_?|[._]?(?:tests?|spec)$", "", path.rpartition("/")[2].rpartition(".")[0].lower())


def _format_task_context(
    paths: list[str],
    hits: list[SearchHit],
    details: dict[str, _MatchDetails],
    build_files: list[str],
    lines: dict[str, list[str]],
    tokens: int,
) -> str:
    budget = RowBudget(tokens)
    rows = budget.take("## Files", list_paths(paths, tokens // 3).split("\n"), tokens // 5, "[And more.]")
    matches = _format_matches(hits, details)
    rows += budget.take("## Best matches for the task, by search", matches, tokens // 5)

    # The build files come last in the text, but take their share of the budget before the definitions do.
    build_rows = []
    for path in build_files[:3]:
        share = tokens // 8 // len(build_files[:3])
        build_rows += budget.take(f"## {path}", filter(str.strip, lines[path]), share, _REST_LEFT_OUT)

    # The files take turns, so that one cannot use all the room.
    by_file = [[(hit.path, symbol) for symbol in hit.symbols] for hit in hits[:_MAX_MATCHES_WITH_CODE]]
    shown: dict[str, list[Definition]] = defaultdict(list)
    for path, symbol in filter(None, chain.from_iterable(zip_longest(*by_file))):
        if any(other.first <= symbol.last and symbol.first <= other.last for other in shown[path]):
            continue
        body = numbered_lines(lines[path], symbol.first, symbol.last)
        if sum(map(row_tokens, body)) > tokens // 4:
            others = [other for other in details[path].definitions if other != symbol]
            body = fold_bodies(lines[path], others, symbol.first, symbol.last)
        cut_note = f"[It ends at line {symbol.last}.]"
        rows += budget.take(f"## {path}: {symbol.name}", body, tokens // 4, cut_note)
        shown[path].append(symbol)
    return "\n".join(rows + build_rows)


def _format_matches(hits: list[SearchHit], details: dict[str, _MatchDetails]) -> Iterator[str]:
    for hit in hits:
        symbols = ", ".join(f"{symbol.name} (line {symbol.line})" for symbol in hit.symbols)
        yield f"{hit.path}: {symbols}" if symbols else hit.path
    for path, match in details.items():
        for relation, files in match.neighbours.items():
            unlisted = len(files) - _MAX_NEIGHBOURS
            more = f" and {count(unlisted, 'other')}" if unlisted > 0 else ""
            if files:
                yield f"{path}, {relation}: {', '.join(files[:_MAX_NEIGHBOURS])}{more}"


async def diff_context(
    code: Codebase, files: Sequence[FileDiff], blobs: Mapping[str, bytes], tokens: int
) -> dict[str, str]:
    """Return, by path, what a reviewer is shown besides a diff: the enclosing functions, and the callers.

    The text is masked and fits in `tokens` in all. It is kept small, since more makes reviews worse.
    `code` is the head, and `blobs` has both sides of `files`. The repository is indexed only if a signature
    has changed or a function has gone.
    """
    text_files = [file for file in files if file.kind == "text" or (file.kind == "binary" and file.hunks)]
    changes = await _parse_changes(code, text_files, blobs)
    budget = RowBudget(tokens)
    rows: dict[str, list[str]] = {change.path: [] for change in changes}
    added = {(file.path, line.new) for file in files for line in file.added()}
    altered = [(change, name) for change in changes for name in islice(change.altered, _MAX_NAMES_PER_FILE)]
    for change, name in altered:
        if budget.left <= tokens // 2:
            break
        heading, uses = await code.query(partial(_find_callers, change, name, added))
        if uses:
            more = [f"[And {len(uses) - _MAX_CALLERS} more.]"] if len(uses) > _MAX_CALLERS else []
            rows[change.path] += budget.take(heading, await format_uses(code, uses[:_MAX_CALLERS]) + more)

    def add_enclosing_functions() -> None:
        for done, change in enumerate(changes):
            fair_share = budget.left // (len(changes) - done)
            rows[change.path] += change.enclosing_rows(budget, max(fair_share, min(budget.left, 150)))

    await asyncio.to_thread(add_enclosing_functions)
    return {path: "\n".join(shown) for path, shown in rows.items() if shown}


async def _parse_changes(
    code: Codebase, files: list[FileDiff], blobs: Mapping[str, bytes]
) -> list["_ParsedChange"]:
    """Parse each file's two versions. Once the head must be indexed anyway, the rest come from the index."""
    changes: list[_ParsedChange] = []

    def read(*, until_altered: bool) -> None:
        rest = files[len(changes) :]
        cached = code.cached_definitions((file.path, blob) for file in rest for blob in file.blobs)
        for file in rest:
            changes.append(_ParsedChange(file, blobs, cached))
            if until_altered and changes[-1].altered:
                return

    await asyncio.to_thread(read, until_altered=True)
    if len(changes) < len(files):
        await code.query(lambda _: None)  # builds the index
        await asyncio.to_thread(read, until_altered=False)
    return changes


def _find_callers(
    change: "_ParsedChange", name: str, added: set[tuple[str, int | None]], index: IndexSnapshot
) -> tuple[str, list[NameUse]]:
    """Return a heading and the unchanged lines that use a function which was altered or removed."""
    is_gone = change.altered[name]
    if is_gone and _re_exports(index, change.path, name):
        return "", []
    called = _CONSTRUCTOR.sub("", name)
    uses = find_uses(index, called, {change.path})
    definers = index.files_mentioning("defined", called.rpartition(".")[2])
    is_unique = len(definers) <= (0 if is_gone else 1)
    uses = [use for use in uses if (use.is_linked or is_unique) and (use.path, use.line) not in added]
    what = "is gone" if is_gone else "has a new signature"
    if uses and is_gone:
        # It may have moved, or another file may define the name too. Callers that reach one are unaffected.
        elsewhere = {path for path, each in index.find_definitions(name) if each.kind != "prototype"}
        if elsewhere:
            unaffected = {use.path for use in find_uses(index, called, elsewhere) if use.is_linked}
            uses = [use for use in uses if use.path not in unaffected]
            what = "is gone from this file"
    return f"{name} {what}. Unchanged lines that use the name:", uses


def _re_exports(index: IndexSnapshot, path: str, name: str) -> bool:
    """Return whether the file imports or exports the name, so that others still find it there."""
    if name not in index.references(path):
        return False
    links = index.links_of(path)
    return name in links.exports or any(each.endswith((f".{name}", f"::{name}")) for each in links.imports)


class _ParsedChange:
    """A changed file's definitions, and the functions whose signature the change alters or removes."""

    def __init__(
        self, file: FileDiff, blobs: Mapping[str, bytes], cached: Mapping[tuple[str, str], list[Definition]]
    ) -> None:
        def definitions(blob: str | None, text: str) -> list[Definition]:
            found = cached.get((file.path, blob or ""))
            return parse_definitions(file.path, text) if found is None else found

        self.path = file.path
        self._file = file
        old, self._text = map(decode, file.versions(blobs))
        is_new = file.status == "added" or max(len(old), len(self._text)) > MAX_INDEXED_BYTES
        before = [] if is_new else definitions(file.old_blob, old)
        self._definitions = [] if is_new else definitions(file.new_blob, self._text)
        now = {(each.name, each.signature) for each in self._definitions}
        names = {name for name, _ in now}
        # For each function whose old signature is gone, whether its name is gone too.
        self.altered = {
            each.name: each.name not in names
            for each in before
            if each.kind in CALLABLES and (each.name, each.signature) not in now
        }

    def enclosing_rows(self, budget: RowBudget, max_tokens: int) -> list[str]:
        """Return the lines of the changed definitions that the hunks do not already show."""
        in_hunks = {line.new for hunk in self._file.hunks for line in hunk.lines}
        touched = self._touched_definitions()
        partly_shown = [each for each in touched if not in_hunks.issuperset(range(each.line, each.last + 1))]
        if not partly_shown:
            return []
        lines = masked_lines(self._text)
        wanted: set[int] = set()
        for each in partly_shown:
            is_short = each.last - each.line < _MAX_SHORT_FUNCTION_LINES
            last = each.last if is_short else each.signature_end
            wanted.update(range(each.line, last + 1))
        rows = [row for number in sorted(wanted - in_hunks) for row in numbered_lines(lines, number, number)]
        if sum(map(row_tokens, rows)) > max_tokens - 20:
            unseen = [each for each in partly_shown if each.line not in in_hunks]
            rows = [f"{each.line}\t{signature_line(lines, each)}" for each in unseen]
        return budget.take("Around the hunks:", rows, max_tokens)

    def _touched_definitions(self) -> list[Definition]:
        changed = set()
        for hunk in self._file.hunks:
            line = next((line.new for line in hunk.lines if line.new), 1)
            for each in hunk.lines:
                line = each.new or line
                if each.sign != " ":
                    changed.add(line)
        return [
            each
            for each in self._definitions
            if each.kind not in CONTAINERS and not changed.isdisjoint(range(each.first, each.last + 1))
        ]


async def read_instruction_files(
    repo: Repository, rev: str, config: RepoConfig, tokens: int, paths: Iterable[str] = ()
) -> str:
    """Return a repository's AGENTS.md, CLAUDE.md and contributing guide, masked and each under its name.

    `rev` must be the default branch's. Instruction files in the folders above `paths` are included too.
    """
    listed = await repo.find_entries(rev, r"agents\.md|claude\.md|contributing")
    if any(entry.mode == SYMLINK for entry in listed):  # it may lead anywhere
        listed = await repo.entries(rev)
    entries = {entry.path: entry for entry in listed}
    folders = {"", *(folder for path in paths for folder in folders_of(path))}
    matches = filter(None, map(_AGENT_INSTRUCTIONS.fullmatch, entries))
    names = [match.string for match in matches if (match[1] or "") in folders]
    names.sort(key=lambda name: (name.count("/"), name.lower()))
    names += sorted(filter(_CONTRIBUTING_GUIDE.fullmatch, entries), key=len)[:1]
    found = {name: entry for name in names if (entry := await _follow_symlink(repo, entries, name, config))}
    blobs = await repo.read_blobs(entry.id for entry in found.values())
    files: dict[str, bytes] = {}
    for name, entry in found.items():
        if blobs[entry.id] not in files.values():  # a copy or a link is shown once, under its first name
            files[name] = blobs[entry.id]
    return await asyncio.to_thread(_format_instruction_files, files, tokens)


async def _follow_symlink(
    repo: Repository, entries: dict[str, GitEntry], name: str, config: RepoConfig
) -> GitEntry | None:
    """Return the readable file that `name` is or links to. CLAUDE.md is often a link to AGENTS.md."""
    entry: GitEntry | None = entries[name]
    if entry and entry.mode == SYMLINK:
        target = decode((await repo.read_blobs([entry.id]))[entry.id])
        entry = entries.get(posixpath.normpath(posixpath.join(posixpath.dirname(name), target)))
    if not entry or entry.mode in (SYMLINK, SUBMODULE) or entry.size > MAX_INDEXED_BYTES:
        return None
    return None if is_private(name, config) or is_private(entry.path, config) else entry


def _format_instruction_files(files: dict[str, bytes], tokens: int) -> str:
    budget = RowBudget(tokens)
    rows = []
    for number, (name, data) in enumerate(files.items(), 1):
        # The first must not crowd out the rest. A contributing guide is mostly about forks and chat rooms.
        max_tokens = budget.left if number == len(files) else budget.left * 2 // 3
        max_tokens = max_tokens // 2 if _CONTRIBUTING_GUIDE.fullmatch(name) else max_tokens
        lines = (line[:1000] for line in masked_lines(decode(data)) if line.strip())
        rows += budget.take(f"## {name}", lines, max_tokens, _REST_LEFT_OUT)
    return "\n".join(rows)
