"""Pull requests, and what people do to them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from app.simulator.clones import copy_commit
from app.simulator.diffs import Diff
from app.simulator.issues import Issue
from app.simulator.payloads.pulls import pull_json
from app.simulator.records import Review

if TYPE_CHECKING:
    from app.simulator.repos import Listing


@dataclass(frozen=True)
class Size:
    commits: int = 0
    additions: int = 0
    deletions: int = 0
    changed_files: int = 0


@dataclass(eq=False, kw_only=True)
class Pull(Issue):
    """`head` and `base` are branch names. `id` is the id of its issue, which is not `pull_id`."""

    pull_id: int
    head: str
    head_repo: Listing = field(repr=False)
    head_sha: str
    base: str
    base_sha: str
    """As on GitHub, the base's tip when the head last moved, which may not be its tip now."""
    draft: bool
    size: Size = field(default_factory=Size)
    reviews: list[Review] = field(default_factory=list)

    @property
    def from_fork(self) -> bool:
        return self.head_repo is not self.repo

    @property
    def head_label(self) -> str:
        return f"{self.head_repo.owner}:{self.head}"

    def push(self, source: Path, rev: str, by: str | None = None) -> str:
        """Move the head to `rev` of a local clone, by force if need be. Returns the commit's id."""
        if not self.from_fork:
            return self.repo.push(source, rev, self.head, by or self.user)
        with self._action(by):
            sha = copy_commit(source, rev, self.repo.git)
            self.synchronize(sha, by or self.user)
        return sha

    def ready_for_review(self, by: str | None = None) -> None:
        with self._action(by):
            self.draft = False
            self.announce("ready_for_review", by)

    def reopen(self, by: str | None = None) -> None:
        with self._action(by):
            if not self.from_fork:
                self.move_head(self.repo.branches().get(self.head, self.head_sha))
            self.closed_at = None
            self.announce("reopened", by)

    def synchronize(self, sha: str, by: str) -> None:
        before = self.head_sha
        if self.state == "open" and sha != before:
            self.move_head(sha)
            self.announce("synchronize", by, before=before, after=sha)

    def move_head(self, sha: str) -> None:
        self.repo.git.set_ref(f"refs/pull/{self.number}/head", sha)
        self.base_sha = self._base_tip()
        diff = self.diff(sha)
        commits = self.repo.git.commits(self.base_sha, sha)
        self.size = Size(len(commits), *diff.line_counts(), len(diff.files))
        self.head_sha = sha

    def contains(self, sha: str) -> bool:
        return sha == self.head_sha or sha in self.repo.git.commits(self.base_sha, self.head_sha)

    def diff(self, sha: str) -> Diff:
        return Diff(self.repo.git, self._base_tip(), sha)

    def announce(self, action: str, by: str | None, **details: object) -> None:
        self.updated_at = self.repo.world.clock.now()
        self.repo.announce(
            "pull_request",
            action,
            by or self.user,
            number=self.number,
            pull_request=pull_json(self),
            **details,
        )

    def _base_tip(self) -> str:
        return self.repo.branches().get(self.base, self.base_sha)
