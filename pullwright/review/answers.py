"""The shape of the model's answer. The schema is strict; the reading is not, since many servers ignore it."""

from contextlib import suppress
from typing import Any, get_args

from pydantic import (
    BaseModel,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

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


# A finding that has not been vetted. A docstring here would go to the model with the schema.
class Remark(BaseModel):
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
        return data

    @field_validator("confidence")
    @classmethod
    def _as_share(cls, confidence: float) -> float:
        share = confidence / 100 if confidence > 10 else confidence
        return min(share, 1) if share > 0 else 0


class Answer(BaseModel):
    findings: list[Remark]
    summary: str
    _malformed: int = PrivateAttr(0)

    @property
    def malformed(self) -> int:
        """How many findings could not be read, and were left out."""
        return self._malformed

    @model_validator(mode="wrap")
    @classmethod
    def _keep_the_readable(cls, data: Any, validate: ModelWrapValidatorHandler["Answer"]) -> "Answer":
        if not isinstance(data, dict) or not isinstance(data.get("findings"), list):
            return validate(data)
        readable = []
        for finding in data["findings"]:
            with suppress(ValidationError):
                readable.append(Remark.model_validate(finding))
        # If none can be read, the answer must fail: an empty list would pass for a clean review.
        answer = validate({"findings": readable or data["findings"], "summary": data.get("summary") or ""})
        answer._malformed = len(data["findings"]) - len(readable)
        return answer
