"""Finds past fixes in a branch's history."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from app.eval.cases import Case, changed_paths, short, sources_in, tests_in
from app.eval.messages import is_other_work, says_fix, task_of
from pullwright.git.paths import split_records
from pullwright.git.repository import Repository
from pullwright.input_limits import TooLarge
from pullwright.text import decode

MOST_SOURCES = 5
MOST_LINES = 200  # added or removed, in those files
MOST_FILES = 30
_MOST_COMMITS = 20  # of a merged branch
_SETTINGS = (".yml", ".yaml", ".toml", ".json")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    message: str


async def find_cases(repo: Repository, tip: str, limit: int, pattern: re.Pattern[str] | None) -> list[Case]:
    """Newest first, in the order in which they reached the branch."""
    cases = []
    async for case in _Walk(repo, pattern).along(tip, []):
        cases.append(case)
        if len(cases) == limit:
            break
    return cases


async def read_commit(repo: Repository, id: str) -> tuple[Commit, str]:
    """With its task."""
    [commit] = await _log(repo, "-1", id)
    return commit, task_of(commit.message, await _merged(repo, commit, []))


@dataclass
class _Walk:
    repo: Repository
    pattern: re.Pattern[str] | None
    seen: set[tuple[str, ...]] = field(default_factory=set)

    async def along(self, tip: str, without: Sequence[str]) -> AsyncIterator[Case]:
        for commit in await _log(self.repo, "--first-parent", tip, *(f"^{id}" for id in without)):
            merged = await _merged(self.repo, commit, without)
            # A branch that was brought up to date has a merge with nothing of its own.
            if not commit.parents or (len(commit.parents) > 1 and not merged):
                continue
            if len(merged) <= _MOST_COMMITS and (case := await self._case(commit, merged)):
                yield case
                continue
            for side in commit.parents[1:]:
                async for case in self.along(side, [*without, commit.parents[0]]):
                    yield case

    async def _case(self, commit: Commit, merged: list[str]) -> Case | None:
        task, base = task_of(commit.message, merged), commit.parents[0]
        if not task or is_other_work(task) or (self.pattern and not self.pattern.search(task)):
            return None
        paths = await changed_paths(self.repo, base, commit.id)
        files, tests = sources_in(paths), tests_in(paths)
        has_code = any(not path.endswith(_SETTINGS) for path in files)
        if not (has_code and tests) or len(files) > MOST_SOURCES or len(paths) > MOST_FILES:
            return None
        try:
            changes = [file for file in await self.repo.diff(base, commit.id) if file.path in files]
        except TooLarge:
            return None
        if any(file.status != "modified" for file in changes) and not says_fix(task):
            return None  # a new or moved module is seldom a fix
        hunks = (hunk for file in changes for hunk in file.hunks)
        lines = tuple(line.sign + line.text for hunk in hunks for line in hunk.lines if line.sign != " ")
        if not 0 < len(lines) <= MOST_LINES or (*files, *lines) in self.seen:  # a backport counts once
            return None
        self.seen.add((*files, *lines))
        return Case(short(commit.id), task, base, commit.id, files, tests)


async def _merged(repo: Repository, commit: Commit, without: Sequence[str]) -> list[str]:
    """The messages of the commits that a merge brought, oldest first."""
    if len(commit.parents) < 2:
        return []
    known = (f"^{id}" for id in (commit.parents[0], *without))
    found = await _log(repo, "--no-merges", "--reverse", f"-{_MOST_COMMITS + 1}", commit.id, *known)
    return [each.message for each in found]


async def _log(repo: Repository, *arguments: str) -> list[Commit]:
    commits = []
    for record in split_records(await repo.git("log", "-z", "--format=%H %P%n%B", *arguments, "--")):
        ids, _, message = decode(record).partition("\n")
        id, *parents = ids.split()
        commits.append(Commit(id, parents, message))
    return commits
