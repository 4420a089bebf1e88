"""Finds the JSON in an answer. When in doubt it fails: a wrong guess could read as "nothing found".

Reads the arguments of a function call.

Fits a model's JSON to a shape: forgiving where the meaning is plain, clear where it is not.

Reads JSON that a model or its server wrote.
"""

import json
import re
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pullwright.model.errors import InvalidAnswer
from pullwright.model.messages import ToolCall
from pullwright.model.schema import Schema, full_schema, union_members
from pullwright.validation_errors import describe_validation_error

_THINKING = re.compile(r"\A\s*<(think|thinking|thought)>.*?(?:</\1>|\Z)\s*", re.DOTALL)
# Some chat templates put the opening tag in the prompt. Inside a JSON string, neither of these can follow.
_THINKING_END = re.compile(r'</think>(?=\r?\n| *\{"\w)')
_OBJECT_START = re.compile(r'\{\s*"')

Shape = TypeVar("Shape", bound=BaseModel)
_JSON_TYPES = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number", str: "string"}
_MEANT_AS_JSON = re.compile(r"""\s*\[\s*["'{]""")
_MAX_REPORTED_ERRORS = 8

# Models often leave real newlines inside strings.
_DECODER = json.JSONDecoder(strict=False)


def strip_thinking(text: str) -> str:
    """Servers with no reasoning parser leave the model's thoughts in front of its answer."""
    return _THINKING.sub("", text)


def parse_answer(text: str, shape: type[Shape]) -> Shape:
    properties = full_schema(shape)["properties"]
    # A field that defaults to null is an extra, which a weak model may leave out.
    fields = dict.fromkeys(
        key for key, part in properties.items() if part.get("default", True) is not None
    ).keys()
    found = [value for value in _find_json_values(text) if isinstance(value, dict) and fields & value.keys()]
    if not found:
        raise InvalidAnswer(f"it holds no JSON object with the keys {', '.join(fields)}")
    answer = found[0]
    if any(other != answer for other in found):
        raise InvalidAnswer("it holds more than one JSON object")
    if (missing := fields - answer.keys()) and answer.keys() - properties.keys():
        # The content is probably under a key of the model's own, and a default would hide that.
        raise InvalidAnswer(f"it has unknown keys and lacks {', '.join(sorted(missing))}")
    return _validate(answer, shape)


def _find_json_values(text: str) -> list[Any]:
    with suppress(ValueError):
        return [_decode_nested_json(text)]
    text = _THINKING_END.split(text, maxsplit=1)[-1]
    values, position = [], 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = _decode_json_at(text, start.start())
        except ValueError as error:
            # Searching on would find the pieces of a broken answer and take one for the whole.
            raise InvalidAnswer(f"it is not valid JSON ({error})") from None
        values.append(value)
    return values


def parse_arguments(call: ToolCall, shape: type[Shape]) -> Shape:
    """Raises InvalidAnswer, whose message tells the model how to mend the call."""
    parameters = list(full_schema(shape)["properties"])
    try:
        arguments = decode_arguments(call.arguments)
        _check_spelling(arguments, parameters)
        return _validate(arguments, shape)
    except InvalidAnswer as error:
        takes = ", ".join(parameters) or "no arguments"
        raise InvalidAnswer(f"Bad arguments for {call.name}: {error}. It takes: {takes}.") from None


def decode_arguments(text: str) -> dict[str, Any]:
    try:
        value = _decode_nested_json(text) if text.strip() else None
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


def _validate(value: dict[str, Any], shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate(_coerce(value, full_schema(shape)))
    except ValidationError as error:
        raise InvalidAnswer(describe_validation_error(error, _MAX_REPORTED_ERRORS)) from None


def _coerce(value: Any, schema: Schema) -> Any:
    kinds = [member.get("type") for member in union_members(schema)]
    if isinstance(value, str) and "string" not in kinds:
        value = _unquote(value, kinds)
    if isinstance(value, str | dict) and _JSON_TYPES[type(value)] not in kinds and "array" in kinds:
        # A list whose JSON is broken must be reported, not taken for one item.
        value = value if isinstance(value, str) and _MEANT_AS_JSON.match(value) else [value]
    fitting = [
        member for member in union_members(schema) if member.get("type") == _JSON_TYPES.get(type(value))
    ]
    return _coerce_parts(value, fitting[0]) if len(fitting) == 1 else value


def _unquote(text: str, kinds: list[Any]) -> Any:
    if not text.strip():
        return None
    with suppress(ValueError):
        value = decode_json(text)
        if value is None or isinstance(value, str | dict) or _JSON_TYPES[type(value)] in kinds:
            return value
    return text


def _coerce_parts(value: Any, schema: Schema) -> Any:
    if isinstance(value, list):
        return [_coerce(item, schema.get("items", {})) for item in value]
    if isinstance(value, dict):
        fields, required = schema.get("properties", {}), schema.get("required", [])
        coerced = {key: _coerce(part, fields[key]) if key in fields else part for key, part in value.items()}
        nullable = {key: None for key in required if {"type": "null"} in union_members(fields[key])}
        # A strict schema has no way to leave a field out, so null stands for its default.
        return nullable | {key: part for key, part in coerced.items() if part is not None or key in required}
    if isinstance(value, str) and value not in schema.get("enum", [value]):
        return next((name for name in schema["enum"] if name.lower() == value.strip().lower()), value)
    return value


def decode_json(text: str) -> Any:
    text = text.strip()
    value, end = _decode_json_at(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _decode_nested_json(text: str) -> Any:
    """Also undoes a second encoding: a JSON string that itself holds JSON."""
    value = decode_json(text)
    if isinstance(value, str):
        with suppress(ValueError):
            return decode_json(value)
    return value


def _decode_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Raises ValueError, and no other error."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        # NaN and half a surrogate pair decode, but could be neither saved nor sent back.
        clean = json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        return json.loads(clean), end
    except RecursionError:
        raise ValueError("nested too deeply") from None
