"""What the model's passes add to a review. Apart from them, so that the rules alone need not load them."""

from dataclasses import dataclass, field

from pullwright.model.messages import Usage
from pullwright.review.findings import DroppedFinding, Finding, Judgement, PassReport, ReproductionAttempt


@dataclass
class ModelReview:
    findings: list[Finding] = field(default_factory=list)
    what_changed: str = ""
    judgement: Judgement = field(default_factory=Judgement)
    dropped: list[DroppedFinding] = field(default_factory=list)
    not_reproduced: list[Finding] = field(default_factory=list)
    attempts: list[ReproductionAttempt] = field(default_factory=list)
    passes: list[PassReport] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
