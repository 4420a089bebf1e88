"""A review's result. Its JSON form is what `pullwright review --format json` prints."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from pullwright.model.messages import Usage
from pullwright.severity import Severity

Category = Literal["security", "bug", "performance", "maintainability", "testing", "style"]
Side = Literal["LEFT", "RIGHT"]
ReproductionOutcome = Literal["reproduced", "not reproduced", "inconclusive"]
ReviewStatus = Literal["complete", "partial", "failed"]
DropCause = Literal["refuted", "low confidence", "unknown file", "already reviewed"]
ReviewVerdict = Literal["clean", "has findings", "needs changes", "partly reviewed", "not reviewed"]

_DROP_CAUSES: dict[DropCause, str] = {
    "refuted": "refuted by a second pass",
    "low confidence": "that the model was unsure of",
    "unknown file": "in a file that was not found",
    "already reviewed": "below high severity in code that was reviewed before",
}


class Evidence(BaseModel):
    """A test that the product ran."""

    path: str
    test: str
    command: str
    output: str  # on the head
    passes_on: Literal["fix", "base"] | None = None  # set if it shows the bug
    fix: str | None = None  # what replaced the finding's lines, if it passes on that


class Finding(BaseModel):
    path: str
    line: int
    start_line: int | None = None
    side: Side = "RIGHT"
    severity: Severity
    category: Category
    source: Literal["rule", "model"]
    rule: str | None = None
    title: str
    body: str
    suggestion: str | None = None  # replaces the lines from start_line to line
    confidence: float
    evidence: Evidence | None = None  # only if reproduced
    reproduction: ReproductionOutcome | None = Field(default=None, exclude_if=lambda value: value is None)
    # The id of the earlier finding that this one is, by the model's word.
    repeats: str | None = Field(default=None, exclude_if=lambda value: value is None)
    # The model named no line that exists, so the finding is about the file. `line` is then a stand-in.
    file_level: bool = Field(default=False, exclude_if=lambda value: not value)
    # For a rule: the first and last line of all that it matched, such as a call over several lines.
    extent: tuple[int, int] | None = Field(default=None, exclude=True)

    @property
    def lines(self) -> range:
        return range(self.start_line or self.line, self.line + 1)

    @property
    def place(self) -> str:
        """Where it is, for people to read."""
        return self.path if self.file_level else f"{self.path}:{self.line}"

    @property
    def is_serious_bug(self) -> bool:
        """Worth a test, which needs lines to put a fix in."""
        is_fault = self.category in ("bug", "security")
        return self.severity.at_least(Severity.HIGH) and is_fault and not self.file_level

    @property
    def is_disproved(self) -> bool:
        """Its test passed. For security that is not enough: one input that does no harm rules out no hole."""
        return self.reproduction == "not reproduced" and self.category != "security"

    def at(self, first: int, last: int, **changes: str | None) -> "Finding":
        """A copy on these lines."""
        return self.model_copy(
            update={"start_line": first if first < last else None, "line": last, **changes}
        )


class SkippedFile(BaseModel):
    path: str
    reason: str


class IgnoreComment(BaseModel):
    """A `pullwright: ignore[...]` comment that the change itself adds."""

    path: str
    line: int
    rules: list[str]
    honoured: bool  # False if the author has no write access


class DroppedFinding(BaseModel):
    """A finding of the model that was discarded."""

    finding: Finding
    cause: DropCause = "refuted"
    reason: str


class ReproductionAttempt(BaseModel):
    """One try at reproducing a finding."""

    path: str
    line: int
    title: str
    outcome: ReproductionOutcome
    reason: str
    evidence: Evidence | None = None  # None if no test was run


class Assessment(BaseModel):
    ok: bool
    note: str


class Judgement(BaseModel):
    """The model's view of the change as a whole. None where it could not tell, or nothing applies."""

    as_described: Assessment | None = None
    tested: Assessment | None = None
    documented: Assessment | None = None
    focused: Assessment | None = None  # one change, not several

    def labelled(self) -> list[tuple[str, Assessment]]:
        labels = {
            "Does what it says": self.as_described,
            "Tested": self.tested,
            "Documented": self.documented,
            "One change": self.focused,
        }
        return [(label, assessment) for label, assessment in labels.items() if assessment]


class ChangedFiles(BaseModel):
    """Counted from the diff. No test is run for this."""

    code: int = 0
    tests: int = 0


class PassReport(BaseModel):
    name: Literal["context", "refutation", "reproduction"]
    state: Literal["ran", "partly ran", "did not run"]
    note: str  # a sentence


class Review(BaseModel):
    status: ReviewStatus  # how much was reviewed, not how good the code is
    model: str | None  # None when only the rules ran
    summary: str
    findings: list[Finding]  # worst first
    skipped: list[SkippedFile]
    usage: Usage
    causes: list[str] = []  # why the status is not complete, a sentence each
    interrupted: bool = False  # the model failed somewhere, so another try may get further
    reviewed: int = 0  # files that were read: by the model, or by the rules when there is no model
    unread: list[str] = []  # files that needed the model and were not wholly read
    what_changed: str = ""  # the model's account alone, which `summary` starts with
    judgement: Judgement = Judgement()
    changed: ChangedFiles = ChangedFiles()
    not_reproduced: list[Finding] = []  # taken out of `findings`, since their tests passed on the head
    dropped: list[DroppedFinding] = []  # summaries count them
    attempts: list[ReproductionAttempt] = []
    passes: list[PassReport] = []  # those that had something to do
    fixed: list[str] = []  # ids of open earlier findings that the model saw mended
    ignore_comments: list[IgnoreComment] = []
    without_code_rules: list[str] = []  # if only the rules ran: source files that no code rule covers

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> ReviewVerdict:
        if self.status != "complete":
            return "partly reviewed" if self.status == "partial" else "not reviewed"
        if self.fails_at(Severity.HIGH):
            return "needs changes"
        return "has findings" if self.findings else "clean"

    @property
    def contradicts_description(self) -> bool:
        """The model judged that the change does not do what it says."""
        return bool(self.judgement.as_described and not self.judgement.as_described.ok)

    def describe_dropped(self) -> str:
        """Counts the discarded findings by cause, as in "2 refuted, 1 in a file that was not found"."""
        causes = Counter(each.cause for each in self.dropped)
        return ", ".join(f"{number} {_DROP_CAUSES[cause]}" for cause, number in causes.items())

    def fails_at(self, severity: Severity | None) -> bool:
        return severity is not None and any(finding.severity.at_least(severity) for finding in self.findings)
