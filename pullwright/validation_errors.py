"""Words what pydantic found wrong. Never with the value, which may be private."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails


def describe_validation_error(error: ValidationError, most: int = 1) -> str:
    """The first few, each after the path of its field."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, mistake["loc"])), validation_message(mistake)]))
        for mistake in error.errors()[:most]
    )


def validation_message(mistake: ErrorDetails) -> str:
    """For a caller that names the field in its own way."""
    return mistake["msg"].removeprefix("Value error, ")
