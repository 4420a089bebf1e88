"""Selects the cases for a command: from the history, or from a file of saved cases or SWE-bench instances."""

import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from app.eval.cases import (
    MAX_CHANGED_LINES,
    MAX_SOURCE_FILES,
    EvalCase,
    changed_paths,
    find_cases,
    read_commit,
    short_id,
    sources_in,
    tests_in,
)
from app.terminal import print_note, read_input
from pullwright.errors import UsageError
from pullwright.git.errors import GitError
from pullwright.git.local import LocalRepository
from pullwright.git.origins import LocalOrigin
from pullwright.git.repository import Repository
from pullwright.input_limits import MAX_TEXT_CHARACTERS, MB
from pullwright.sandbox.folders import scratch_folder
from pullwright.text import count, decode
from pullwright.validation_errors import describe_validation_error

_DEFAULT_LIMIT = 20
_MAX_FILE_BYTES = 500 * MB  # all of SWE-bench's test split fits
_WHITESPACE = re.compile(r"\s*")

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARACTERS)]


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
            f"{MAX_CHANGED_LINES} lines in {MAX_SOURCE_FILES} source files, and its title announces no other "
            f"work.{advice}"
        )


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
    pattern = _compile_pattern(query.grep) if query.grep else None
    clone = await LocalRepository.open(query.repo)
    async with scratch_folder() as folder:
        # The origin has no default branch. Otherwise setup could run on that branch, which has the fix.
        origin = LocalOrigin(clone.root, (clone.git_dir, clone.common_dir))
        repo = replace(await clone.borrow(folder / "git"), origin=origin)
        if query.file:
            cases = await _read_cases(query.file, clone, repo, query.limit)
        else:
            cases = await find_cases(
                repo, await clone.resolve("HEAD"), query.limit or _DEFAULT_LIMIT, pattern
            )
        yield CaseSelection(clone, repo, cases, query.grep)


def _compile_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise UsageError(f"--grep: {text!r} is not a regular expression: {error}.") from None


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
            raise UsageError(
                f"{path}: not valid JSON: it is nested too deeply, or has a huge number."
            ) from None
        entries += value if isinstance(value, list) else [value]
    return entries


async def _parse_case(entry: object, clone: LocalRepository, repo: Repository) -> EvalCase | None:
    """Return the entry's case, or None for a SWE-bench instance of another repository."""
    if not isinstance(entry, dict):
        raise UsageError("it must be an object, with a `commit` or an `instance_id`.")
    if "instance_id" in entry:
        return await _from_instance(entry, repo)
    saved = _SavedCase.model_validate(entry)
    commit, task = await read_commit(repo, await clone.resolve(saved.commit))
    if not commit.parents:
        raise UsageError(f"{saved.commit} has no parent in this clone.")
    if not (task := saved.task or task):
        raise UsageError(f"{saved.commit} has no message. Give it a `task`.")
    paths = await changed_paths(repo, commit.parents[0], commit.id)
    unnamed = [path for path in paths if path not in (*(saved.files or []), *(saved.tests or []))]
    files = sources_in(unnamed) if saved.files is None else saved.files
    tests = tests_in(unnamed) if saved.tests is None else saved.tests
    if unknown := [path for path in (*files, *tests) if path not in paths]:
        raise UsageError(f"{saved.commit} does not change {unknown[0]}.")
    if both := [path for path in files if path in tests]:
        raise UsageError(f"{both[0]} is in both `files` and `tests`.")
    return EvalCase(short_id(commit.id), task, commit.parents[0], commit.id, files, tests)


async def _from_instance(entry: dict[str, object], repo: Repository) -> EvalCase | None:
    instance = _SweBenchInstance.model_validate(entry)
    if not (base := await repo.resolve(f"{instance.base_commit}^{{commit}}")):
        return None
    tested = await _apply_patch(repo, base, instance.test_patch, "test_patch")
    fixed = await _apply_patch(repo, tested, instance.patch, "patch")
    paths, tests = await changed_paths(repo, tested, fixed), await changed_paths(repo, base, tested)
    # What `patch` changes is source even if it has a test's name, as django/test/client.py does.
    files = sorted({*sources_in(paths), *tests_in(paths)} - {*tests})
    return EvalCase(instance.instance_id, instance.problem_statement, base, fixed, files, tests, entry)


async def _apply_patch(repo: Repository, rev: str, patch: str | None, name: str) -> str:
    text = patch.removesuffix("\n") + "\n" if patch and patch.strip() else ""
    try:
        return await repo.apply(rev, text.encode())
    except GitError as error:
        raise UsageError(f"its {name} does not apply to its base_commit: {error}") from None
