"""Cases in a file: those that `eval cases` prints, or SWE-bench instances."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from app.eval.cases import Case, changed_paths, short, sources_in, tests_in
from app.eval.history import read_commit
from app.terminal import note, read_input
from pullwright.errors import UsageError
from pullwright.git.errors import GitError
from pullwright.git.local import LocalRepository
from pullwright.git.repository import Repository
from pullwright.input_limits import MAX_TEXT_CHARACTERS, MB
from pullwright.text import count, decode
from pullwright.validation_errors import describe_validation_error

_MOST_BYTES = 500 * MB  # all of SWE-bench's test split fits
_GAP = re.compile(r"\s*")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARACTERS)]


class Saved(BaseModel):
    """What is left out is read from the commit."""

    model_config = ConfigDict(extra="forbid")

    commit: Text
    task: Text | None = None
    files: list[str] | None = None
    tests: list[str] | None = None


class Instance(BaseModel):
    instance_id: Text
    base_commit: Text
    problem_statement: Text
    patch: str | None = None
    test_patch: str | None = None


def saved_form(case: Case) -> dict[str, Any]:
    saved = Saved(commit=case.fixed, task=case.task, files=case.files, tests=case.tests)
    return case.instance or saved.model_dump()  # an instance's fix is no commit of the clone


async def read_cases(path: Path, clone: LocalRepository, repo: Repository, limit: int | None) -> list[Case]:
    """`repo` borrows from `clone`, and gets the trees that an instance's patches make."""
    cases, absent = [], 0
    for number, entry in enumerate(_entries(path), 1):
        try:
            if case := await _case(entry, clone, repo):
                cases.append(case)
            absent += not case
        except ValidationError as error:
            raise UsageError(f"{path}, case {number}: {describe_validation_error(error, 2)}.") from None
        except UsageError as error:
            raise UsageError(f"{path}, case {number}: {error}") from None
        if len(cases) == limit:
            break
    if absent:  # one file holds the instances of many repositories
        note(f"Left out: {count(absent, 'instance')} whose base_commit is not in {clone.root}.")
    if not cases:
        raise UsageError(f"{path} holds no case for {clone.root}.")
    [(id, times)] = Counter(case.id for case in cases).most_common(1)
    if times > 1:
        raise UsageError(f"{path} holds {id} {times} times. Keep one.")
    return cases


def _entries(path: Path) -> list[object]:
    """A JSON list, or objects one after another."""
    data = read_input(path, _MOST_BYTES)
    if len(data) > _MOST_BYTES:
        raise UsageError(f"{path} is larger than {_MOST_BYTES // MB} MB. Split it.")
    if data.startswith(b"PAR1"):
        raise UsageError(f"{path} is a Parquet file. Export it as JSON or JSON Lines.")
    text, end, decoder = decode(data).rstrip(), 0, json.JSONDecoder()
    entries: list[object] = []
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            advice = " Save cases with `eval cases --format json`." * (error.pos == 0)
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.{advice}") from None
        except (RecursionError, ValueError):
            raise UsageError(
                f"{path}: not valid JSON: it is nested too deeply, or has a huge number."
            ) from None
        entries += value if isinstance(value, list) else [value]
    return entries


async def _case(entry: object, clone: LocalRepository, repo: Repository) -> Case | None:
    if not isinstance(entry, dict):
        raise UsageError("it must be an object, with a `commit` or an `instance_id`.")
    if "instance_id" in entry:
        return await _from_instance(entry, repo)
    saved = Saved.model_validate(entry)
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
    return Case(short(commit.id), task, commit.parents[0], commit.id, files, tests)


async def _from_instance(entry: dict[str, object], repo: Repository) -> Case | None:
    instance = Instance.model_validate(entry)
    if not (base := await repo.resolve(f"{instance.base_commit}^{{commit}}")):
        return None
    tested = await _patched(repo, base, instance.test_patch, "test_patch")
    fixed = await _patched(repo, tested, instance.patch, "patch")
    paths, tests = await changed_paths(repo, tested, fixed), await changed_paths(repo, base, tested)
    # What `patch` changes is source even if it has a test's name, as django/test/client.py does.
    files = sorted({*sources_in(paths), *tests_in(paths)} - {*tests})
    return Case(instance.instance_id, instance.problem_statement, base, fixed, files, tests, entry)


async def _patched(repo: Repository, rev: str, patch: str | None, name: str) -> str:
    text = patch if patch and patch.strip() else ""
    try:
        return await repo.apply(rev, (text and text.removesuffix("\n") + "\n").encode())
    except GitError as error:
        raise UsageError(f"its {name} does not apply to its base_commit: {error}") from None
