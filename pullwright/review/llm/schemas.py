"""The shapes in which the model answers.

The schemas that it is sent are strict. Parsing is lenient, because many servers ignore the schema.
Titles and field names are part of what the model is sent, and so would a nested class's docstring be.
The classes are therefore described in comments.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, get_args

from pydantic import (
    BaseModel,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from pullwright.git.diff import Side
from pullwright.model.structured import Shape
from pullwright.review.findings import Category
from pullwright.severity import Severity

# These are not the fields' own defaults, which would make the fields optional in the schema.
_FINDING_DEFAULTS = {
    "start_line": None,
    "side": "RIGHT",
    "body": "",
    "category": "bug",
    "confidence": 0.6,
    "suggestion": None,
}
_SEVERITY_SYNONYMS = {
    **dict.fromkeys(("blocker", "fatal"), "critical"),
    **dict.fromkeys(("major", "error", "severe"), "high"),
    **dict.fromkeys(("moderate", "warning"), "medium"),
    **dict.fromkeys(("minor", "nit", "trivial"), "low"),
    **dict.fromkeys(("informational", "note"), "info"),
}
_CONFIDENCE_WORDS = {"high": 0.9, "medium": 0.6, "low": 0.3}
_LINE_OR_RANGE = re.compile(r"[^\d-]{0,8}(\d{1,9})(?:\.0|\D{1,6}(\d{1,9}))?\D{0,2}")


# A finding as the model wrote it. validate.py turns it into a `Finding`.
class RawFinding(BaseModel):
    path: str
    line: int
    start_line: int | None
    side: Side
    title: str
    body: str
    severity: Severity
    category: Category
    confidence: float
    suggestion: str | None

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = _FINDING_DEFAULTS | {key: value for key, value in data.items() if value is not None}
        for key, fix_case in (("side", str.upper), ("severity", str.lower), ("category", str.lower)):
            if isinstance(data.get(key), str):
                data[key] = fix_case(data[key].strip())
        data["severity"] = _SEVERITY_SYNONYMS.get(str(data.get("severity")), data.get("severity"))
        if data["category"] not in get_args(Category):
            data["category"] = _FINDING_DEFAULTS["category"]
        if isinstance(data["confidence"], str):
            data["confidence"] = _CONFIDENCE_WORDS.get(data["confidence"].lower(), data["confidence"])
        # An unreadable line must not lose the finding. Line 0 does not exist, so it ends up at file level.
        *range_start, data["line"] = _parse_line_numbers(data.get("line")) or [0]
        starts = _parse_line_numbers(data["start_line"]) or range_start
        data["start_line"] = starts[0] if starts else None
        return data

    @field_validator("confidence")
    @classmethod
    def _as_fraction(cls, confidence: float) -> float:
        fraction = confidence / 100 if confidence > 10 else confidence
        return min(fraction, 1) if fraction > 0 else 0


# A finding in a change that has been reviewed before. `repeats` is a label such as "E1".
class RawFollowUpFinding(RawFinding):
    repeats: str | None = None

    @field_validator("repeats", mode="before")
    @classmethod
    def _ignore_non_string(cls, repeats: Any) -> str | None:
        return repeats if isinstance(repeats, str) else None


# One aspect of the model's judgement of the whole change.
class RawAssessment(BaseModel):
    on: Literal["as_described", "tested", "documented", "focused"]
    ok: bool
    note: str


# The review of one batch of the diff.
class ReviewResponse(BaseModel, title="review"):
    _finding_type: ClassVar[type[RawFinding]] = RawFinding

    findings: Sequence[RawFinding]
    summary: str
    judgement: list[RawAssessment] | None = None
    _malformed_count: int = PrivateAttr(0)

    @property
    def malformed_count(self) -> int:
        """The number of findings that could not be parsed, and were left out."""
        return self._malformed_count

    @model_validator(mode="wrap")
    @classmethod
    def _drop_malformed(
        cls, data: Any, validate: ModelWrapValidatorHandler["ReviewResponse"]
    ) -> "ReviewResponse":
        if not isinstance(data, dict) or not isinstance(data.get("findings"), list):
            return validate(data)
        findings = _valid_items(data["findings"], cls._finding_type)
        cleaned = {
            # If every finding is malformed, validation must fail: an empty list would read as a clean review.
            "findings": findings or data["findings"],
            "summary": data.get("summary") or "",
            "judgement": _valid_items(data.get("judgement"), RawAssessment),
        }
        response = validate(data | cleaned)
        response._malformed_count = len(data["findings"]) - len(findings)
        return response


# The review of one batch when there are prior findings. `fixed` holds their labels.
class FollowUpReviewResponse(ReviewResponse):
    _finding_type = RawFollowUpFinding

    findings: Sequence[RawFollowUpFinding]
    fixed: list[str] | None = None

    @field_validator("fixed", mode="before")
    @classmethod
    def _keep_strings(cls, fixed: Any) -> list[str]:
        return [label for label in fixed if isinstance(label, str)] if isinstance(fixed, list) else []


# The summary of a change that was read in several batches.
class SummaryResponse(BaseModel, title="overview"):
    summary: str
    judgement: list[RawAssessment] | None = None

    @field_validator("judgement", mode="before")
    @classmethod
    def _drop_malformed(cls, assessments: Any) -> list[RawAssessment]:
        return _valid_items(assessments, RawAssessment)


# Whether one finding is refuted. `id` is its number in the prompt.
class Ruling(BaseModel):
    id: int
    reason: str
    refuted: bool
    quote: str | None = None


class RefutationResponse(BaseModel, title="refutation"):
    rulings: list[Ruling]

    @field_validator("rulings", mode="before")
    @classmethod
    def _drop_malformed(cls, rulings: Any) -> Any:
        return _valid_items(rulings, Ruling) or rulings


# Whether one prior finding is fixed. `id` is its number in the prompt.
class FixCheck(BaseModel):
    id: int
    reason: str = ""
    mended: bool
    quote: str | None = None


class FixCheckResponse(BaseModel, title="mending"):
    checks: list[FixCheck]


# A test that should reproduce a finding.
class ReproductionResponse(BaseModel, title="reproduction"):
    test: str | None
    path: str | None = None
    name: str | None = None
    fails_with: str | None = None
    fix: str | None = None


# Whether such a test failed for the reason that the finding gives.
class ConfirmationResponse(BaseModel, title="confirmation"):
    reason: str = ""
    as_stated: bool


# The answer to a person's question.
class QuestionResponse(BaseModel, title="reply"):
    answer: str

    @field_validator("answer")
    @classmethod
    def _reject_blank(cls, answer: str) -> str:
        if not answer.strip():
            raise ValueError("it is empty")
        return answer


# The answer to a person's reply in a finding's thread.
class ThreadResponse(QuestionResponse):
    dismisses: bool | None = None
    note: str | None = None


def _parse_line_numbers(value: object) -> list[int]:
    """Return the one or two numbers in a line or a range, such as 12, "L12", "12-14" or [12, 14]."""
    if isinstance(value, int):
        return [value]
    match = _LINE_OR_RANGE.fullmatch(str(value))
    return [int(number) for number in match.groups() if number] if match else []


def _valid_items(items: Any, shape: type[Shape]) -> list[Shape]:
    """Parse the items of a list, and leave out those that do not have the shape."""
    valid = []
    for item in items if isinstance(items, list) else []:
        with suppress(ValidationError):
            valid.append(shape.model_validate(item))
    return valid
