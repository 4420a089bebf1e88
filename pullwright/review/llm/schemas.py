"""The shape of the model's answer. The schema is strict; the reading is not, since many servers ignore it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from pullwright.model.parsing import Shape
from pullwright.review.findings import Category, Side
from pullwright.severity import Severity

# Not the fields' defaults, since those would make them optional in the schema.
_UNSTATED = {
    "start_line": None,
    "side": "RIGHT",
    "body": "",
    "category": "bug",
    "confidence": 0.6,
    "suggestion": None,
}
_SEVERITY_WORDS = {
    **dict.fromkeys(("blocker", "fatal"), "critical"),
    **dict.fromkeys(("major", "error", "severe"), "high"),
    **dict.fromkeys(("moderate", "warning"), "medium"),
    **dict.fromkeys(("minor", "nit", "trivial"), "low"),
    **dict.fromkeys(("informational", "note"), "info"),
}
_CONFIDENCE_WORDS = {"high": 0.9, "medium": 0.6, "low": 0.3}
_LINES = re.compile(r"[^\d-]{0,8}(\d{1,9})(?:\.0|\D{1,6}(\d{1,9}))?\D{0,2}")


# A finding that has not been vetted. A docstring here would go to the model with the schema.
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
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = _UNSTATED | {key: value for key, value in data.items() if value is not None}
        for key, spell in (("side", str.upper), ("severity", str.lower), ("category", str.lower)):
            if isinstance(data.get(key), str):
                data[key] = spell(data[key].strip())
        data["severity"] = _SEVERITY_WORDS.get(str(data.get("severity")), data.get("severity"))
        if data.get("category") not in get_args(Category):
            data["category"] = _UNSTATED["category"]
        if isinstance(word := data.get("confidence"), str):
            data["confidence"] = _CONFIDENCE_WORDS.get(word.lower(), word)
        # A line that cannot be read must not cost the finding. 0 is no line, which keeps it at file level.
        starts, ends = _line_numbers(data["start_line"]), _line_numbers(data.get("line")) or [0]
        data["start_line"], data["line"] = next(iter(starts + ends[:-1]), None), ends[-1]
        return data

    @field_validator("confidence")
    @classmethod
    def _as_share(cls, confidence: float) -> float:
        share = confidence / 100 if confidence > 10 else confidence
        return min(share, 1) if share > 0 else 0


def _line_numbers(value: object) -> list[int]:
    """The one or two numbers in a line or a range, such as 12, "L12", "12-14" or [12, 14]."""
    if isinstance(value, int):
        return [value]
    found = _LINES.fullmatch(str(value))
    return [int(number) for number in found.groups() if number] if found else []


class RawFollowUpFinding(RawFinding):
    repeats: str | None = None

    @field_validator("repeats", mode="before")
    @classmethod
    def _an_id_or_nothing(cls, repeats: Any) -> str | None:
        return repeats if isinstance(repeats, str) else None


class RawAssessment(BaseModel):
    on: Literal["as_described", "tested", "documented", "focused"]
    ok: bool
    note: str


class SummaryResponse(BaseModel):
    model_config = ConfigDict(title="overview")

    summary: str
    judgement: list[RawAssessment] | None = None

    @field_validator("judgement", mode="before")
    @classmethod
    def _keep_readable_opinions(cls, opinions: Any) -> list[RawAssessment]:
        return readable(opinions, RawAssessment)


class ReviewResponse(BaseModel):
    model_config = ConfigDict(title="review")
    _remark: ClassVar[type[RawFinding]] = RawFinding

    findings: Sequence[RawFinding]
    summary: str
    judgement: list[RawAssessment] | None = None
    _malformed: int = PrivateAttr(0)

    @property
    def malformed(self) -> int:
        """How many findings could not be read, and were left out."""
        return self._malformed

    @model_validator(mode="wrap")
    @classmethod
    def _keep_the_readable(
        cls, data: Any, validate: ModelWrapValidatorHandler["ReviewResponse"]
    ) -> "ReviewResponse":
        if not isinstance(data, dict) or not isinstance(data.get("findings"), list):
            return validate(data)
        remarks = readable(data["findings"], cls._remark)
        # If none can be read, the answer must fail: an empty list would pass for a clean review.
        mended = {
            "findings": remarks or data["findings"],
            "summary": data.get("summary") or "",
            "judgement": readable(data.get("judgement"), RawAssessment),
        }
        answer = validate(data | mended)
        answer._malformed = len(data["findings"]) - len(remarks)
        return answer


# For a change that has been reviewed before.
class FollowUpReviewResponse(ReviewResponse):
    _remark = RawFollowUpFinding

    findings: Sequence[RawFollowUpFinding]
    fixed: list[str] | None = None

    @field_validator("fixed", mode="before")
    @classmethod
    def _ids_alone(cls, fixed: Any) -> list[str]:
        return [each for each in fixed if isinstance(each, str)] if isinstance(fixed, list) else []


def readable(items: Any, shape: type[Shape]) -> list[Shape]:
    """Those of the items that have the shape."""
    found = []
    for item in items if isinstance(items, list) else []:
        with suppress(ValidationError):
            found.append(shape.model_validate(item))
    return found


class QuestionResponse(BaseModel):
    model_config = ConfigDict(title="reply")

    answer: str

    @field_validator("answer")
    @classmethod
    def _says_something(cls, answer: str) -> str:
        if not answer.strip():
            raise ValueError("it is empty")
        return answer


class ThreadResponse(QuestionResponse):
    dismisses: bool | None = None
    note: str | None = None


class FixCheck(BaseModel):
    id: int
    reason: str = ""
    mended: bool
    quote: str | None = None


class FixCheckResponse(BaseModel):
    model_config = ConfigDict(title="mending")

    checks: list[FixCheck]


class Ruling(BaseModel):
    id: int
    reason: str
    refuted: bool
    quote: str | None = None


class RefutationResponse(BaseModel):
    model_config = ConfigDict(title="refutation")

    rulings: list[Ruling]

    @field_validator("rulings", mode="before")
    @classmethod
    def _keep_the_readable(cls, rulings: Any) -> Any:
        return readable(rulings, Ruling) or rulings


class ConfirmationResponse(BaseModel):
    model_config = ConfigDict(title="confirmation")

    reason: str = ""
    as_stated: bool


class ReproductionResponse(BaseModel):
    model_config = ConfigDict(title="reproduction")

    test: str | None
    path: str | None = None
    name: str | None = None
    fails_with: str | None = None
    fix: str | None = None
