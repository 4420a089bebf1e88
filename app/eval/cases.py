"""An evaluation case, which is a past fix, and how to find such fixes in a branch's history."""

import hashlib
import re
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from pullwright.code.file_kinds import is_example, is_source, skip_reason
from pullwright.git.paths import decode_path, split_records
from pullwright.git.repository import Repository
from pullwright.input_limits import TooLarge
from pullwright.text import decode
from pullwright.verify.changes import belongs_to_tests, is_code

MAX_SOURCE_FILES = 5
MAX_CHANGED_LINES = 200  # added or removed, in those files
_MAX_FILES = 30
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
class PastCommit:
    id: str
    parents: list[str]
    message: str


async def find_cases(
    repo: Repository, tip: str, limit: int, pattern: re.Pattern[str] | None
) -> list[EvalCase]:
    """Return up to `limit` fixes whose task matches `pattern`, the last to reach the branch first."""
    cases = []
    async for case in _HistoryWalk(repo, pattern).cases_from(tip, []):
        cases.append(case)
        if len(cases) == limit:
            break
    return cases


async def read_commit(repo: Repository, id: str) -> tuple[PastCommit, str]:
    """Return a commit, and the task that its message describes."""
    [commit] = await _log(repo, "-1", id)
    return commit, task_of(commit.message, await _merged_messages(repo, commit, []))


@dataclass
class _HistoryWalk:
    """Walks a branch's history, and remembers the changes that it has seen in order to deduplicate."""

    repo: Repository
    pattern: re.Pattern[str] | None
    seen: set[tuple[str, ...]] = field(default_factory=set)

    async def cases_from(self, tip: str, excluded: Sequence[str]) -> AsyncIterator[EvalCase]:
        """Yield the fixes on the first-parent line. A merge that is not one fix is searched inside."""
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

    async def _as_case(self, commit: PastCommit, merged: list[str]) -> EvalCase | None:
        task, base = task_of(commit.message, merged), commit.parents[0]
        if not task or is_other_work(task):
            return None
        if self.pattern and not self.pattern.search(task):
            return None
        paths = await changed_paths(self.repo, base, commit.id)
        files, tests = sources_in(paths), tests_in(paths)
        has_code = any(not path.endswith(_CONFIG_SUFFIXES) for path in files)
        is_modest = len(files) <= MAX_SOURCE_FILES and len(paths) <= _MAX_FILES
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
        if not 0 < len(lines) <= MAX_CHANGED_LINES:
            return None
        content = (*files, *lines)
        if content in self.seen:  # a backport counts once
            return None
        self.seen.add(content)
        return EvalCase(short_id(commit.id), task, base, commit.id, files, tests)


async def _merged_messages(repo: Repository, commit: PastCommit, excluded: Sequence[str]) -> list[str]:
    """Return the messages of the commits that a merge brought in, oldest first."""
    if len(commit.parents) < 2:
        return []
    known = (f"^{id}" for id in (commit.parents[0], *excluded))
    found = await _log(repo, "--no-merges", "--reverse", f"-{_MAX_MERGED_COMMITS + 1}", commit.id, *known)
    return [each.message for each in found]


async def _log(repo: Repository, *arguments: str) -> list[PastCommit]:
    commits = []
    for record in split_records(await repo.git("log", "-z", "--format=%H %P%n%B", *arguments, "--")):
        ids, _, message = decode(record).partition("\n")
        id, *parents = ids.split()
        commits.append(PastCommit(id, parents, message))
    return commits


def task_of(message: str, merged: Sequence[str] = ()) -> str:
    """Make a task from a commit's message and those of the commits that it `merged`.

    Trailers and git's own merge title are left out.
    """
    first, _, rest = message.strip().partition("\n")
    own = rest if merged and _MERGE_TITLE.fullmatch(first) else message
    parts = (_TRAILER.sub("", text.replace("\r\n", "\n")).strip() for text in (own, *merged))
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def is_other_work(task: str) -> bool:
    """Tell whether the title announces something other than a fix.

    Many fixes never use the word "fix", so its absence rules nothing out.
    """
    if _OTHER_TYPE.match(task):
        return True
    if not (verb := _OTHER_VERB.match(task)):
        return False
    return verb[1].lower() == "revert" or not _says_fix(task)


def _says_fix(task: str) -> bool:
    return bool(_FIX_WORD.search(task.partition("\n")[0]))


def short_id(commit: str) -> str:
    return commit[:12]


def sources_in(paths: Iterable[str]) -> list[str]:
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
