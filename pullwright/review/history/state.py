"""The stored state of a change's reviews, and the verdict that follows from it.

These models are stored, so their field names and literal values must not change.
"""

from collections import Counter
from typing import Literal

from pydantic import BaseModel

from pullwright.config import ReviewConfig
from pullwright.git.diff import Side
from pullwright.review.findings import Finding, Review, worst_first
from pullwright.review.history.fingerprints import CodeFingerprint, FileFingerprint
from pullwright.review.inputs import PriorFinding
from pullwright.severity import Severity

FindingState = Literal["open", "fixed", "dismissed", "not reproduced"]
DismissalKind = Literal["resolved", "thumbed down", "review dismissed", "explained"]
ReviewEvent = Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"]


class TrackedFinding(BaseModel):
    """A finding that has been reported, and is followed from one revision to the next."""

    id: str
    finding: Finding  # with its original wording, at its current location
    state: FindingState = "open"
    dismissal: tuple[DismissalKind, str] | None = None  # how it was dismissed, and by which login
    was_open: bool = True  # False if a test disproved it before it was ever posted
    text: list[str]  # the `content_hashes` of its lines
    gist: CodeFingerprint | None = None  # recognises its lines after they are reformatted
    edited: bool = False  # its lines are gone, so it now points at the lines that replaced them
    in_diff: bool = True

    @property
    def tested(self) -> bool:
        return self.finding.reproduction is not None

    @property
    def is_current(self) -> bool:
        """Whether the model should be reminded of this finding in the next review."""
        has_outdated_test = self.state == "not reproduced" and self.edited
        return self.state != "fixed" and not has_outdated_test

    def dismiss(self, kind: DismissalKind, login: str) -> None:
        """Mark the finding as dismissed. Only "resolved" can be undone, so any other kind replaces it."""
        if self.dismissal is None or self.dismissal[0] == "resolved":
            self.state, self.dismissal = "dismissed", (kind, login)

    def reopen(self) -> None:
        """Undo a dismissal by resolving, because the finding's thread is no longer resolved."""
        if self.dismissal and self.dismissal[0] == "resolved":
            self.state = "fixed" if self.edited else "open"
            self.dismissal = None

    def as_prior(self) -> PriorFinding:
        return PriorFinding(
            id=self.id,
            path=self.finding.path,
            line=None if self.edited else self.finding.line,
            title=self.finding.title,
            body=self.finding.body,
            state="open" if self.state == "open" else "dismissed",
            tested=self.tested,
        )


class ReviewHistory(BaseModel):
    """What the reviews of a change have read and found so far."""

    head: str | None = None  # the last commit that was reviewed
    base: str | None = None  # its merge base
    setup: str = ""  # a digest of the config and the model's name
    last: Review | None = None  # the latest review, without its findings
    patch: dict[str, FileFingerprint] = {}
    # The `hash_lines` of each file that was read or has a finding, by path and side.
    sketches: dict[tuple[str, Side], str] = {}
    findings: list[TrackedFinding] = []

    def open_findings(self) -> list[TrackedFinding]:
        """Return the open findings, worst first."""
        still_open = (tracked for tracked in self.findings if tracked.state == "open")
        return sorted(still_open, key=lambda tracked: worst_first(tracked.finding))

    def count_by_state(self) -> Counter[FindingState]:
        return Counter(tracked.state for tracked in self.findings)

    def current_review(self) -> Review:
        """Return the latest review, with every finding of the whole change that is still open."""
        assert self.last
        findings = [tracked.finding for tracked in self.open_findings()]
        return self.last.model_copy(update={"findings": findings})

    def mark_all_unread(self) -> None:
        """Make the next review read the whole change again."""
        for file in self.patch.values():
            file.unread = list(range(len(file.hunks)))
        self.setup = ""

    def drop_fingerprints(self) -> bool:
        """Drop the patch and line hashes, which are most of the history's size. Return whether it had any."""
        had_any = bool(self.patch or self.sketches)
        self.patch, self.sketches = {}, {}
        return had_any


def blocking_findings(history: ReviewHistory, config: ReviewConfig) -> list[TrackedFinding]:
    """Return the open findings that are severe enough to request changes for."""
    threshold = config.fail_on or Severity.HIGH
    return [tracked for tracked in history.open_findings() if tracked.finding.severity.at_least(threshold)]


def choose_review_event(
    history: ReviewHistory, config: ReviewConfig, *, author_can_write: bool
) -> ReviewEvent:
    """Decide whether a review should approve, request changes or only comment."""
    if not config.verdicts:
        return "COMMENT"
    if blocking_findings(history, config):
        return "REQUEST_CHANGES"
    review = history.current_review()
    model_read_everything = review.status == "complete" and review.model is not None and review.reviewed > 0
    has_objections = review.fails_at(config.min_severity) or review.contradicts_description
    return "APPROVE" if author_can_write and model_read_everything and not has_objections else "COMMENT"
