"""Repositories, and what people do in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from app.simulator.base import BaseRepo, RepoInfo
from app.simulator.ci import SimCheckRun, SimCi, check_run_json
from app.simulator.errors import SimulatorError, invalid_field, validation_failed
from app.simulator.git import copy_commit
from app.simulator.issues import SimIssue, label_json
from app.simulator.pulls import MergeQueue, SimPull

PERMISSION_OF_ROLE = {
    "read": "read",
    "triage": "read",
    "write": "write",
    "maintain": "write",
    "admin": "admin",
}


@dataclass(eq=False, kw_only=True, repr=False)
class SimRepo(BaseRepo):
    """A repository with its issues, pull requests and checks."""

    supports_drafts: bool = True
    labels: dict[str, str] = field(default_factory=dict)  # those that the App made, with their descriptions
    issues: list[SimIssue] = field(default_factory=list)
    pulls: list[SimPull] = field(default_factory=list)
    check_runs: list[SimCheckRun] = field(default_factory=list)
    _forks: dict[str, RepoInfo] = field(default_factory=dict)

    @cached_property
    def ci(self) -> SimCi:
        return SimCi(self, self.pulls, self.check_runs)

    @cached_property
    def merge_queue(self) -> MergeQueue:
        return MergeQueue(self)

    def grant(self, login: str, role: str) -> None:
        """Give a person a role in the repository."""
        if role not in PERMISSION_OF_ROLE:
            raise SimulatorError(f"{role!r} is not a role. Choose from {', '.join(PERMISSION_OF_ROLE)}")
        with self.world.lock:
            self.roles[self.world.account(login).login] = role

    def open_issue(
        self, title: str, body: str | None = None, author: str = "bob", labels: Sequence[str] = ()
    ) -> SimIssue:
        """Open an issue. `labels` are added in the author's name, as an issue template adds them."""
        with self.world.acting_as(author):
            now = self.world.clock.now()
            issue = SimIssue(
                repo=self,
                id=self.world.next_id(),
                number=self._next_number(),
                title=title,
                body=body or None,
                user=author,
                created_at=now,
                updated_at=now,
                labels=list(labels),
            )
            self.issues.append(issue)
            issue.send_event("opened", author)
            for name in labels:
                issue.send_event("labeled", author, label=label_json(self, name))
        return issue

    def open_pull(
        self,
        source: Path,
        rev: str,
        branch: str = "feature",
        base: str | None = None,
        title: str = "Change the code",
        body: str | None = None,
        author: str = "alice",
        *,
        draft: bool = False,
        fork: bool | str = False,
    ) -> SimPull:
        """Push `rev` of a clone to `branch`, and open a pull request for it.

        `fork` names the owner of a fork to open it from. True means the author's own fork.
        """
        with self.world.acting_as(author):
            sha = copy_commit(source, rev, self.git)
            head_repo: RepoInfo = self
            if fork:
                head_repo = self._fork_of(author if fork is True else fork)
            return self.create_pull(
                head_repo, branch, sha, base or self.default_branch, title, body, author=author, draft=draft
            )

    def create_pull(
        self,
        head_repo: RepoInfo,
        head: str,
        sha: str,
        base: str,
        title: str,
        body: str | None,
        *,
        author: str,
        draft: bool,
    ) -> SimPull:
        """Open a pull request, under the same rules for people and for the App."""
        self._check_new_pull(head_repo, head, sha, base)
        if draft and not self.supports_drafts:
            raise validation_failed(
                "PullRequest", "Draft pull requests are not supported in this repository."
            )
        if head_repo is self:
            self.git.set_ref(f"refs/heads/{head}", sha)
        now = self.world.clock.now()
        pull = SimPull(
            repo=self,
            id=self.world.next_id(),
            pull_id=self.world.next_id(),
            number=self._next_number(),
            title=title,
            body=body or None,
            user=author,
            created_at=now,
            updated_at=now,
            head=head,
            head_repo=head_repo,
            head_sha=sha,
            base=base,
            base_sha=self.branches()[base],
            draft=draft,
        )
        pull.move_head(sha)
        self.pulls.append(pull)
        pull.send_event("opened", author)
        return pull

    def rerun(self, check: SimCheckRun, by: str = "alice", *, suite: bool = False) -> None:
        """Press "Re-run" on a check, or with `suite` "Re-run all checks". The check stays as it is."""
        with self.world.acting_as(by):
            payload = check_run_json(self.ci, check)
            if suite:
                suite_payload = payload["check_suite"] | {
                    key: payload[key] for key in ("head_sha", "pull_requests", "app")
                }
                self.send_event("check_suite", "rerequested", by, check_suite=suite_payload)
            else:
                self.send_event("check_run", "rerequested", by, check_run=payload)

    def follow_branches(self, by: str) -> None:
        """Bring open pull requests up to date after a push."""
        branches = self.branches()
        for pull in self.pulls:
            if not pull.from_fork and pull.head in branches:
                pull.synchronize(branches[pull.head], by)

    def _check_new_pull(self, head_repo: RepoInfo, head: str, sha: str, base: str) -> None:
        base_sha = self.branches().get(base)
        if base_sha is None:
            raise invalid_field("PullRequest", "base")
        for pull in self.pulls:
            if (pull.state, pull.head_repo, pull.head, pull.base) == ("open", head_repo, head, base):
                raise validation_failed(
                    "PullRequest", f"A pull request already exists for {pull.head_label}."
                )
        merge_base = self.git.merge_base(base_sha, sha)
        if merge_base is None:
            raise validation_failed("PullRequest", f"The {head} branch has no history in common with {base}")
        if merge_base == sha or (head_repo, head) == (self, base):
            raise validation_failed("PullRequest", f"No commits between {base} and {head}")

    def _fork_of(self, owner: str) -> RepoInfo:
        fork = RepoInfo(
            self.world, self.world.next_id(), owner, self.name, self.default_branch, self.private, fork=True
        )
        return self._forks.setdefault(owner, fork)

    def _next_number(self) -> int:
        return len(self.issues) + len(self.pulls) + 1
