"""The cases that a command was asked for."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from app.eval.case_file import read_cases
from app.eval.cases import Case
from app.eval.history import MOST_LINES, MOST_SOURCES, find_cases
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository
from pullwright.git.origins import LocalOrigin
from pullwright.git.repository import Repository
from pullwright.sandbox.scratch import scratch_folder

_USUAL_LIMIT = 20


@dataclass(frozen=True)
class Choice:
    repo: Path
    limit: int | None
    grep: str | None
    file: Path | None


@dataclass(frozen=True)
class Chosen:
    clone: LocalRepository
    repo: Repository  # a scratch one
    cases: list[Case]
    grep: str | None

    @property
    def why_none(self) -> str:
        shallow = (self.clone.common_dir / "shallow").exists()
        which = f"whose message matches {self.grep!r} " if self.grep else ""
        return (
            f"Found no past fix {which}in {self.clone.root}. A fix changes tests and at most {MOST_LINES} "
            f"lines in {MOST_SOURCES} source files, and its title announces no other work."
        ) + " It is a shallow clone: git fetch --unshallow" * shallow


@asynccontextmanager
async def open_cases(choice: Choice) -> AsyncIterator[Chosen]:
    if choice.file and choice.grep:
        raise UsageError("--grep cannot be combined with --cases.")
    pattern = _compiled(choice.grep) if choice.grep else None
    clone = await LocalRepository.open(choice.repo)
    async with scratch_folder() as folder:
        # An origin with no default branch, or set-up could run on that, which has the fix.
        origin = LocalOrigin(clone.root, (clone.git_dir, clone.common_dir))
        repo = replace(await clone.borrow(folder / "git"), origin=origin)
        if choice.file:
            cases = await read_cases(choice.file, clone, repo, choice.limit)
        else:
            cases = await find_cases(repo, await clone.resolve("HEAD"), choice.limit or _USUAL_LIMIT, pattern)
        yield Chosen(clone, repo, cases, choice.grep)


def _compiled(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise UsageError(f"--grep: {text!r} is not a regular expression: {error}.") from None
