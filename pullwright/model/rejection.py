"""A request that got no answer, in one form for all the ways in which servers say so."""

import re
from dataclasses import dataclass
from typing import Any

# Not a part of a name or a date, such as a model's.
_NUMBER = re.compile(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)")
_MOST_CHARACTERS = 4000
_ERROR_STATUSES = range(400, 600)


@dataclass
class Rejection(Exception):
    status: int
    message: str = ""  # the server's words: untrusted, and they may hold a secret
    details: str = ""  # the error's other fields, as `name=value`
    retry_after: float | None = None

    @classmethod
    def from_body(cls, status: int, body: Any, retry_after: float | None = None) -> "Rejection":
        error = _error_in(body)
        message = error.pop("message", None) or error.pop("detail", None) or ""
        details = " ".join(f"{name}={value}" for name, value in error.items() if value is not None)
        return cls(status, str(message)[:_MOST_CHARACTERS], details[:_MOST_CHARACTERS], retry_after)

    @classmethod
    def inside_success(cls, body: Any) -> "Rejection":
        """A gateway that has already sent 200 puts the real status in the error's code, if anywhere."""
        code = _error_in(body).get("code")
        return cls.from_body(code if isinstance(code, int) and code in _ERROR_STATUSES else 502, body)

    def find(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, f"{self.message} {self.details}", re.IGNORECASE | re.DOTALL)

    def numbers(self) -> list[int]:
        return [int(number) for number in _NUMBER.findall(self.message)]


def holds_error(body: Any) -> bool:
    body = _unlisted(body)
    return isinstance(body, dict) and bool(body.get("error") or body.get("object") == "error")


def _unlisted(body: Any) -> Any:
    """Gemini wraps its error in an array."""
    return body[0] if isinstance(body, list) and body else body


def _error_in(body: Any) -> dict[str, Any]:
    body = _unlisted(body)
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or body
    return dict(error) if isinstance(error, dict) else {"message": body.get("message") or error}
