"""Reads the arguments of a function call."""

from difflib import get_close_matches
from typing import Any

from pullwright.model.decoding import decode_nested
from pullwright.model.errors import InvalidAnswer
from pullwright.model.messages import Call
from pullwright.model.schema import full_schema
from pullwright.model.validation import T, validate


def parse_arguments(call: Call, shape: type[T]) -> T:
    """Raises InvalidAnswer, whose message tells the model how to mend the call."""
    parameters = list(full_schema(shape)["properties"])
    try:
        arguments = decode_arguments(call.arguments)
        _check_spelling(arguments, parameters)
        return validate(arguments, shape)
    except InvalidAnswer as error:
        takes = ", ".join(parameters) or "no arguments"
        raise InvalidAnswer(f"Bad arguments for {call.name}: {error}. It takes: {takes}.") from None


def decode_arguments(text: str) -> dict[str, Any]:
    try:
        value = decode_nested(text) if text.strip() else None
    except ValueError as error:
        raise InvalidAnswer(f"they are not valid JSON ({error})") from None
    if value in (None, "", []):
        return {}
    if not isinstance(value, dict):
        raise InvalidAnswer("they must be one JSON object")
    return value


def _check_spelling(arguments: dict[str, Any], parameters: list[str]) -> None:
    """An invented key is ignored, but ignoring a misspelt one would quietly do something else."""
    unset = [name for name in parameters if arguments.get(name) is None]
    for key, value in arguments.items():
        if key not in parameters and value is not None and (meant := get_close_matches(key, unset, 1)):
            raise InvalidAnswer(f"there is no `{key}`; use `{meant[0]}`")
