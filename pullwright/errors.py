"""The base classes of all errors, whose messages name the cause and are safe to show to a user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # pydantic is slow to load
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class PullwrightError(Exception):
    """An expected failure that stops the work."""


class TransientError(PullwrightError):
    """A failure that is likely to clear up, so work that can be resumed is retried later."""


class UsageError(PullwrightError):
    """An argument, a setting or an input file is wrong."""


def describe_validation_error(error: "ValidationError", limit: int = 1) -> str:
    """Describe the first `limit` problems by field. The rejected values are left out: they may be private."""
    problems = []
    for details in error.errors()[:limit]:
        field = ".".join(map(str, details["loc"]))
        problems.append(": ".join(filter(None, [field, validation_message(details)])))
    return "; ".join(problems)


def validation_message(details: "ErrorDetails") -> str:
    """Return one problem without its field's name, for a caller that names the field in its own way."""
    return details["msg"].removeprefix("Value error, ")
