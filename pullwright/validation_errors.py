"""Describes pydantic's validation errors. The rejected value is never included, since it may be private."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails


def describe_validation_error(error: ValidationError, limit: int = 1) -> str:
    """Describe the first `limit` problems, each after the path of its field."""
    problems = []
    for details in error.errors()[:limit]:
        field = ".".join(map(str, details["loc"]))
        problems.append(": ".join(filter(None, [field, validation_message(details)])))
    return "; ".join(problems)


def validation_message(details: ErrorDetails) -> str:
    """Return one problem without its field's name, for a caller that names the field in its own way."""
    return details["msg"].removeprefix("Value error, ")
