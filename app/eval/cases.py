"""Evaluation cases, which are past fixes: found in a branch's history, or read from a file."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from app.terminal import print_note, read_input
from pullwright.code.file_kinds import is_example, is_source, skip_reason
from pullwright.errors import UsageError, describe_validation_error
from pullwright.git.errors import GitError
from pullwright.git.local import LocalRepository
from pullwright.git.origins import LocalOrigin
from pullwright.git.paths import decode_path, split_records
from pullwright.git.repository import Repository
from pullwright.input_limits import MAX_TEXT_CHARACTERS, MB, TooLarge
from pullwright.sandbox.folders import scratch_folder
from pullwright.text import count, decode
from pullwright.verify.changes import belongs_to_tests, is_code

_MAX_SOURCE_FILES = 5
_MAX_CHANGED_LINES = 200  # added or removed, in those files
_MAX_FILES = 30
_ID_LENGTH = 12
_MAX_MERGED_COMMITS = 20  # a longer branch is not one fix
_CONFIG_SUFFIXES = (".yml", ".yaml", ".toml", ".json")
_MERGE_TITLE = re.compile(r"Merged? (?:pull request|branch|remote-tracking branch|tag|commit|in)\b.*")
_TRAILER = re.compile(
    r"(?im)^(?:[\w-]+-(?:by|id|on|url|link):|\(cherry picked from "
    r"|See merge request |# ?(?:Conflicts:|\t)).*\n?"
)
_FIX_WORD = re.compile(r"(?i)\b(?:(?:bug|hot)?fix(?:e[sd]|ing)?|bugs?|regression|crash\w*)\b")
# A title announces other work by its conventional commit type, or by its first word after a ticket or scope.
_OTHER_TYPE = re.compile(
    r"(?i)(?:feat(?:ure)?|refactor|perf|style|docs?|tests?|chore|build|ci)(?:\(.*?\))?!?:"
)
_OTHER_VERB = re.compile(
    r"(?i)(?:\[.*?\] *|[^:]{1,30}: +|.{1,40} -- )?(add|implement|introduce|refactor|rename|move|simplif"
    r"|deprecat|bump|upgrade|release|prepare|reformat|clean ?up|drop|speed up|optimi[sz]|revert)"
    r"(?:e?[sd]|e|y|ie[sd]|ped)?\b"
)
_DEFAULT_LIMIT = 20
_MAX_FILE_BYTES = 500 * MB  # all of SWE-bench's test split fits
_WHITESPACE = re.compile(r"\s*")
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARACTERS)]


@dataclass(frozen=True)
class EvalCase:
    """One past fix: its task, the commits before and after it, and the files that it changed."""

    id: str
    task: str
    base: str  # the commit that has the bug
    fixed: str  # a commit or a tree
    files: list[str]  # the fix's source files
    tests: list[str]
    instance: dict[str, object] | None = field(default=None, repr=False)  # of SWE-bench, as it was read

    @property
    def title(self) -> str:
        return self.task.strip().partition("\n")[0].strip()

    @property
    def digest(self) -> str:
        """A hash that changes when the case is edited. Result files store it, so keep its input as it is."""
        text = (
            f"Case(id={self.id!r}, task={self.task!r}, base={self.base!r}, fixed={self.fixed!r}, "
            f"files={self.files!r}, tests={self.tests!r})"
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class CaseQuery:
    """The command-line options that choose cases."""

    repo: Path
    limit: int | None
    grep: str | None
    file: Path | None


@dataclass(frozen=True)
class CaseSelection:
    """The chosen cases, with the repository that holds their commits."""

    clone: LocalRepository
    repo: Repository  # a scratch one
    cases: list[EvalCase]
    grep: str | None

    @property
    def why_empty(self) -> str:
        """The message for a history in which no case was found."""
        shallow = (self.clone.common_dir / "shallow").exists()
        which = f"whose message matches {self.grep!r} " if self.grep else ""
        advice = " It is a shallow clone: git fetch --unshallow" if shallow else ""
        return (
            f"Found no past fix {which}in {self.clone.root}. A fix changes tests and at most "
            f"{_MAX_CHANGED_LINES} lines in {_MAX_SOURCE_FILES} source files, and its title announces no "
            f"other work.{advice}"
        )


@dataclass(frozen=True)
class _Commit:
    id: str
    parents: list[str]
    message: str


class _SavedCase(BaseModel):
    """A case as `eval cases` prints it. Fields that are left out are read from the commit."""

    model_config = ConfigDict(extra="forbid")

    commit: _Text
    task: _Text | None = None
    files: list[str] | None = None
    tests: list[str] | None = None


class _SweBenchInstance(BaseModel):
    instance_id: _Text
    base_commit: _Text
    problem_statement: _Text
    patch: str | None = None
    test_patch: str | None = None


@asynccontextmanager
async def open_cases(query: CaseQuery) -> AsyncIterator[CaseSelection]:
    """Select the cases. Their scratch repository exists for the length of the block."""
    if query.file and query.grep:
        raise UsageError("--grep cannot be combined with --cases.")
    try:
        pattern = re.compile(query.grep, re.IGNORECASE) if query.grep else None
    except re.error as error:
        raise UsageError(f"--grep: {query.grep!r} is not a regular expression: {error}.") from None
    clone = await LocalRepository.open(query.repo)
    async with scratch_folder() as folder:
        # The origin has no default branch. Otherwise setup could run on that branch, which has the fix.
        origin = LocalOrigin(clone.root, (clone.git_dir, clone.common_dir))
        repo = replace(await clone.borrow(folder / "git"), origin=origin)
        if query.file:
            cases = await _read_cases(query.file, clone, repo, query.limit)
        else:
            cases = []
            async for case in _HistoryWalk(repo, pattern).cases_from(await clone.resolve("HEAD"), []):
                cases.append(case)
                if len(cases) == (query.limit or _DEFAULT_LIMIT):
                    break
        yield CaseSelection(clone, repo, cases, query.grep)


@dataclass
class _HistoryWalk:
    """Walks a branch's history, and remembers the changes that it has seen in order to deduplicate."""

    repo: Repository
    pattern: re.Pattern[str] | None
    seen: set[tuple[str, ...]] = field(default_factory=set)

    async def cases_from(self, tip: str, excluded: Sequence[str]) -> AsyncIterator[EvalCase]:
        """Yield the fixes on the first-parent line, newest first, and inside merges that are not one fix."""
        for commit in await _log(self.repo, "--first-parent", tip, *(f"^{id}" for id in excluded)):
            merged = await _merged_messages(self.repo, commit, excluded)
            # A branch that was brought up to date has a merge with nothing of its own.
            if not commit.parents or (len(commit.parents) > 1 and not merged):
                continue
            if len(merged) <= _MAX_MERGED_COMMITS and (case := await self._as_case(commit, merged)):
                yield case
                continue
            for side in commit.parents[1:]:
                async for case in self.cases_from(side, [*excluded, commit.parents[0]]):
                    yield case

    async def _as_case(self, commit: _Commit, merged: list[str]) -> EvalCase | None:
        task, base = task_of(commit.message, merged), commit.parents[0]
        if not task or is_other_work(task):
            return None
        if self.pattern and not self.pattern.search(task):
            return None
        paths = await changed_paths(self.repo, base, commit.id)
        files, tests = _sources_in(paths), tests_in(paths)
        has_code = any(not path.endswith(_CONFIG_SUFFIXES) for path in files)
        is_modest = len(files) <= _MAX_SOURCE_FILES and len(paths) <= _MAX_FILES
        if not (has_code and tests and is_modest):
            return None
        try:
            changes = [file for file in await self.repo.diff(base, commit.id) if file.path in files]
        except TooLarge:
            return None
        if any(file.status != "modified" for file in changes) and not _says_fix(task):
            return None  # a new or moved module is seldom a fix
        hunks = (hunk for file in changes for hunk in file.hunks)
        lines = tuple(line.sign + line.text for hunk in hunks for line in hunk.lines if line.sign != " ")
        if not 0 < len(lines) <= _MAX_CHANGED_LINES:
            return None
        content = (*files, *lines)
        if content in self.seen:  # a backport counts once
            return None
        self.seen.add(content)
        return EvalCase(commit.id[:_ID_LENGTH], task, base, commit.id, files, tests)


async def _merged_messages(repo: Repository, commit: _Commit, excluded: Sequence[str]) -> list[str]:
    """Return the messages of the commits that a merge brought in, oldest first."""
    if len(commit.parents) < 2:
        return []
    known = (f"^{id}" for id in (commit.parents[0], *excluded))
    found = await _log(repo, "--no-merges", "--reverse", f"-{_MAX_MERGED_COMMITS + 1}", commit.id, *known)
    return [each.message for each in found]


async def _log(repo: Repository, *arguments: str) -> list[_Commit]:
    commits = []
    for record in split_records(await repo.git("log", "-z", "--format=%H %P%n%B", *arguments, "--")):
        ids, _, message = decode(record).partition("\n")
        id, *parents = ids.split()
        commits.append(_Commit(id, parents, message))
    return commits


def task_of(message: str, merged: Sequence[str] = ()) -> str:
    """Make a task from a commit's message and those that it `merged`, without trailers or git's title."""
    first, _, rest = message.strip().partition("\n")
    own = rest if merged and _MERGE_TITLE.fullmatch(first) else message
    parts = (_TRAILER.sub("", text.replace("\r\n", "\n")).strip() for text in (own, *merged))
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def is_other_work(task: str) -> bool:
    """Tell whether the title announces other work. Many fixes never say "fix", so silence is no sign."""
    if _OTHER_TYPE.match(task):
        return True
    if not (verb := _OTHER_VERB.match(task)):
        return False
    return verb[1].lower() == "revert" or not _says_fix(task)


def _says_fix(task: str) -> bool:
    return bool(_FIX_WORD.search(task.partition("\n")[0]))


def serialize_case(case: EvalCase) -> dict[str, Any]:
    """Return the JSON from which `--cases` reads the case back."""
    saved = _SavedCase(commit=case.fixed, task=case.task, files=case.files, tests=case.tests)
    return case.instance or saved.model_dump()  # an instance's fix is no commit of the clone


async def _read_cases(
    path: Path, clone: LocalRepository, repo: Repository, limit: int | None
) -> list[EvalCase]:
    """Read cases from a file. `repo` borrows from `clone`, and gets the trees of instances' patches."""
    cases, absent = [], 0
    for number, entry in enumerate(_read_entries(path), 1):
        try:
            if case := await _parse_case(entry, clone, repo):
                cases.append(case)
            else:
                absent += 1
        except ValidationError as error:
            raise UsageError(f"{path}, case {number}: {describe_validation_error(error, 2)}.") from None
        except UsageError as error:
            raise UsageError(f"{path}, case {number}: {error}") from None
        if len(cases) == limit:
            break
    if absent:  # one file holds the instances of many repositories
        print_note(f"Left out: {count(absent, 'instance')} whose base_commit is not in {clone.root}.")
    if not cases:
        raise UsageError(f"{path} holds no case for {clone.root}.")
    [(id, times)] = Counter(case.id for case in cases).most_common(1)
    if times > 1:
        raise UsageError(f"{path} holds {id} {times} times. Keep one.")
    return cases


def _read_entries(path: Path) -> list[object]:
    """Parse the file as a JSON list, or as objects one after another."""
    data = read_input(path, _MAX_FILE_BYTES)
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_FILE_BYTES // MB} MB. Split it.")
    if data.startswith(b"PAR1"):
        raise UsageError(f"{path} is a Parquet file. Export it as JSON or JSON Lines.")
    text, end, decoder = decode(data).rstrip(), 0, json.JSONDecoder()
    entries: list[object] = []
    while (gap := _WHITESPACE.match(text, end)) and gap.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            advice = " Save cases with `eval cases --format json`." if error.pos == 0 else ""
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.{advice}") from None
        except (RecursionError, ValueError):
            cause = "it is nested too deeply, or has a huge number"
            raise UsageError(f"{path}: not valid JSON: {cause}.") from None
        entries += value if isinstance(value, list) else [value]
    return entries


async def _parse_case(entry: object, clone: LocalRepository, repo: Repository) -> EvalCase | None:
    """Return the entry's case, or None for a SWE-bench instance of another repository."""
    if not isinstance(entry, dict):
        raise UsageError("it must be an object, with a `commit` or an `instance_id`.")
    if "instance_id" in entry:
        return await _from_instance(entry, repo)
    saved = _SavedCase.model_validate(entry)
    [commit] = await _log(repo, "-1", await clone.resolve(saved.commit))
    if not commit.parents:
        raise UsageError(f"{saved.commit} has no parent in this clone.")
    task = saved.task or task_of(commit.message, await _merged_messages(repo, commit, []))
    if not task:
        raise UsageError(f"{saved.commit} has no message. Give it a `task`.")
    paths = await changed_paths(repo, commit.parents[0], commit.id)
    unnamed = [path for path in paths if path not in (*(saved.files or []), *(saved.tests or []))]
    files = _sources_in(unnamed) if saved.files is None else saved.files
    tests = tests_in(unnamed) if saved.tests is None else saved.tests
    if unknown := [path for path in (*files, *tests) if path not in paths]:
        raise UsageError(f"{saved.commit} does not change {unknown[0]}.")
    if both := [path for path in files if path in tests]:
        raise UsageError(f"{both[0]} is in both `files` and `tests`.")
    return EvalCase(commit.id[:_ID_LENGTH], task, commit.parents[0], commit.id, files, tests)


async def _from_instance(entry: dict[str, object], repo: Repository) -> EvalCase | None:
    instance = _SweBenchInstance.model_validate(entry)
    if not (base := await repo.resolve(f"{instance.base_commit}^{{commit}}")):
        return None
    tested = await _apply_patch(repo, base, instance.test_patch, "test_patch")
    fixed = await _apply_patch(repo, tested, instance.patch, "patch")
    paths, tests = await changed_paths(repo, tested, fixed), await changed_paths(repo, base, tested)
    # What `patch` changes is source even if it has a test's name, as django/test/client.py does.
    files = sorted({*_sources_in(paths), *tests_in(paths)} - {*tests})
    return EvalCase(instance.instance_id, instance.problem_statement, base, fixed, files, tests, entry)


async def _apply_patch(repo: Repository, rev: str, patch: str | None, name: str) -> str:
    text = patch.removesuffix("\n") + "\n" if patch and patch.strip() else ""
    try:
        return await repo.apply(rev, text.encode())
    except GitError as error:
        raise UsageError(f"its {name} does not apply to its base_commit: {error}") from None


def _sources_in(paths: Iterable[str]) -> list[str]:
    code = (path for path in paths if is_source(path) and is_code(path))
    return [path for path in code if not (is_example(path) or skip_reason(path) or path.startswith("."))]


def tests_in(paths: Iterable[str]) -> list[str]:
    return list(filter(belongs_to_tests, paths))


async def changed_paths(repo: Repository, base: str, head: str) -> list[str]:
    """List the paths that differ. A renamed file counts under both names."""
    listing = await repo.git("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, head, "--")
    return list(map(decode_path, split_records(listing)))


async def graft(repo: Repository, onto: str, donor: str, paths: Collection[str]) -> str:
    """Return the tree of `onto` with `paths` taken from `donor`. Paths that `donor` lacks are removed."""
    donor_entries = {entry.path: (entry.mode, entry.id) for entry in await repo.entries(donor)}
    return await repo.with_entries(onto, {path: donor_entries.get(path) for path in paths})
