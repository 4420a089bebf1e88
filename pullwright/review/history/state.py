"""What is known of a pull request after its reviews so far.

Whether to approve or request changes.
"""

from collections import Counter
from typing import Literal

from pydantic import BaseModel

from pullwright.config.models import ReviewConfig
from pullwright.review.dedup import worst_first
from pullwright.review.findings import Finding, Review, Side
from pullwright.review.history.fingerprints import FileFingerprint, NormalizedCode
from pullwright.review.inputs import PriorFinding
from pullwright.severity import Severity

FindingState = Literal["open", "fixed", "dismissed", "not reproduced"]
DismissalKind = Literal["resolved", "thumbed down", "review dismissed", "explained"]


class TrackedFinding(BaseModel):
    """A finding that has been posted."""

    id: str
    finding: Finding  # in its first words, at its present place
    state: FindingState = "open"
    dismissal: tuple[DismissalKind, str] | None = None  # and by whom
    was_open: bool = True  # False if it was set aside from the start
    text: list[str]  # the content of its lines, as `lines.content` gives it
    gist: NormalizedCode | None = None
    edited: bool = False  # those lines are gone, so its place is that of the lines that replaced them
    in_diff: bool = True

    @property
    def tested(self) -> bool:
        return self.finding.reproduction is not None

    @property
    def is_current(self) -> bool:
        """Whether the model should be reminded of it."""
        return self.state != "fixed" and not (self.state == "not reproduced" and self.edited)

    def dismiss(self, how: DismissalKind, by: str) -> None:
        """Only a resolved thread can be taken back, so any other way overrules it."""
        if self.dismissal is None or self.dismissal[0] == "resolved":
            self.state, self.dismissal = "dismissed", (how, by)

    def reopen(self) -> None:
        """Its thread is no longer resolved."""
        if self.dismissal and self.dismissal[0] == "resolved":
            self.state, self.dismissal = "fixed" if self.edited else "open", None

    def as_prior(self) -> PriorFinding:
        finding = self.finding
        state: Literal["open", "dismissed"] = "open" if self.state == "open" else "dismissed"
        line = None if self.edited else finding.line
        return PriorFinding(self.id, finding.path, line, finding.title, finding.body, state, self.tested)


class ReviewHistory(BaseModel):
    head: str | None = None
    base: str | None = None  # the merge base
    setup: str = ""  # a digest of the config and the model's name
    last: Review | None = None  # without its findings
    patch: dict[str, FileFingerprint] = {}
    sketches: dict[tuple[str, Side], str] = {}  # of the files that were read or have a finding
    findings: list[TrackedFinding] = []

    def open_findings(self) -> list[TrackedFinding]:
        """Worst first."""
        found = (known for known in self.findings if known.state == "open")
        return sorted(found, key=lambda known: worst_first(known.finding))

    def count_by_state(self) -> Counter[FindingState]:
        return Counter(known.state for known in self.findings)

    def mark_all_unread(self) -> None:
        """The next review reads everything."""
        for file in self.patch.values():
            file.unread = list(range(len(file.hunks)))
        self.setup = ""

    def drop_fingerprints(self) -> bool:
        """Drops the digests, which are most of its size. False if there were none."""
        had_any = bool(self.patch or self.sketches)
        self.patch, self.sketches = {}, {}
        return had_any

    def current_review(self) -> Review:
        """The whole pull request's review, with every finding that is still open."""
        assert self.last
        return self.last.model_copy(update={"findings": [known.finding for known in self.open_findings()]})


ReviewEvent = Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"]


def blocking_findings(history: ReviewHistory, config: ReviewConfig) -> list[TrackedFinding]:
    bar = config.fail_on or Severity.HIGH
    return [known for known in history.open_findings() if known.finding.severity.at_least(bar)]


def choose_review_event(
    history: ReviewHistory, config: ReviewConfig, *, author_can_write: bool
) -> ReviewEvent:
    if not config.verdicts:
        return "COMMENT"
    if blocking_findings(history, config):
        return "REQUEST_CHANGES"
    review = history.current_review()
    thorough = review.status == "complete" and review.model is not None and review.reviewed > 0
    sound = not (review.fails_at(config.min_severity) or review.contradicts_description)
    return "APPROVE" if thorough and sound and author_can_write else "COMMENT"
