"""A review's result. Its JSON form is what `pullwright review --format json` prints."""

from typing import Literal

from pydantic import BaseModel

from pullwright.model.messages import Usage
from pullwright.severity import Severity

Category = Literal["security", "bug", "performance", "maintainability", "testing", "style"]
Side = Literal["LEFT", "RIGHT"]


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
    evidence: None = None


class Skipped(BaseModel):
    path: str
    reason: str


class Review(BaseModel):
    status: Literal["complete", "partial", "failed"]  # how much was reviewed, not how good the code is
    model: str | None  # None when only the rules ran
    summary: str
    findings: list[Finding]  # worst first
    skipped: list[Skipped]
    usage: Usage
    causes: list[str] = []  # why the status is not complete, a sentence each
    interrupted: bool = False  # the model failed somewhere, so another try may get further
    reviewed: int = 0  # files that were read: by the model, or by the rules when there is no model

    def fails_at(self, severity: Severity | None) -> bool:
        return severity is not None and any(finding.severity.at_least(severity) for finding in self.findings)
