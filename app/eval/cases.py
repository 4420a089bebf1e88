"""A past fix, as git holds it."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pullwright.code.file_kinds import is_example, is_source, skip_reason
from pullwright.git.paths import decode_path, split_records
from pullwright.git.repository import Repository
from pullwright.verify.changes import belongs_to_tests, is_code


@dataclass(frozen=True)
class Case:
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
        """Changes when the case is edited."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


def short(commit: str) -> str:
    return commit[:12]


def sources_in(paths: Iterable[str]) -> list[str]:
    code = (path for path in paths if is_source(path) and is_code(path))
    return [path for path in code if not (is_example(path) or skip_reason(path) or path.startswith("."))]


def tests_in(paths: Iterable[str]) -> list[str]:
    return list(filter(belongs_to_tests, paths))


async def changed_paths(repo: Repository, base: str, head: str) -> list[str]:
    """A renamed file counts under both names."""
    listing = await repo.git("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, head, "--")
    return list(map(decode_path, split_records(listing)))


async def graft(repo: Repository, onto: str, donor: str, paths: Collection[str]) -> str:
    """The tree of `onto`, with these paths as `donor` has them or lacks them."""
    held = {entry.path: (entry.mode, entry.id) for entry in await repo.entries(donor)}
    return await repo.with_entries(onto, {path: held.get(path) for path in paths})
