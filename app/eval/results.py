"""What an evaluation found, as its result file holds it."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from app.terminal import read_input
from pullwright.errors import UsageError
from pullwright.input_limits import MB
from pullwright.model.messages import Usage
from pullwright.severity import Severity
from pullwright.text import decode
from pullwright.validation_errors import describe_validation_error

VERSION = 1
_MOST_BYTES = 500 * MB

Kind = Literal["review", "solve"]


class Comment(BaseModel):
    path: str
    line: int
    severity: Severity
    category: str
    title: str
    body: str
    on_the_bug: bool = False


class Reviewed(BaseModel):
    comments: list[Comment]  # those that would be posted
    causes: list[str] = []  # why it is not complete


class Result(BaseModel):
    id: str
    digest: str
    title: str
    outcome: Literal["solved", "wrong", "not solved", "cut short", "found", "missed", "set aside"]
    reason: str | None = None
    usage: Usage = Usage()
    cost: float | None = None  # in dollars, if the model has a price
    seconds: float = 0  # of the agent or the reviewer, without the grading

    patch: str = ""  # if the agent offered one
    fail_to_pass: list[str] = []
    failing: list[str] = []  # with that patch

    bug: Reviewed | None = None  # the fix in reverse
    fix: Reviewed | None = None


class Results(BaseModel):
    version: int = VERSION
    kind: Kind
    model: str
    without: list[str] = []  # the passes that were switched off
    settings: str  # a digest of all else that decides a result
    cases: list[Result] = []

    @property
    def label(self) -> str:
        return f"{self.model} without {', '.join(self.without)}" if self.without else self.model

    def is_like(self, other: "Results") -> bool:
        return self.model_dump(exclude={"cases"}) == other.model_dump(exclude={"cases"})


def load(path: Path) -> Results:
    try:
        value = json.loads(decode(read_input(path, _MOST_BYTES)))
        version = value.get("version") if isinstance(value, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise UsageError(f"{path} has format version {version}, and this release reads up to {VERSION}.")
        return Results.model_validate(value)
    except ValidationError as error:
        problem = describe_validation_error(error) if isinstance(value, dict) else "it is not a JSON object"
    except (ValueError, RecursionError):
        problem = "it is not JSON"
    raise UsageError(f"{path} is not a result file of `eval review` or `eval solve`: {problem}.")
