"""Encodes pydantic models as versioned JSON that gives back exactly what was saved.

pydantic's own JSON refuses bytes that are not UTF-8 (a binary patch) and lone surrogates (a file name
that is not UTF-8), and turns an infinite float into null.
"""

import base64
import json
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from pullwright.data_format import FORMAT_VERSION, require_known_format
from pullwright.errors import PullwrightError, describe_validation_error

ModelT = TypeVar("ModelT", bound=BaseModel)

_BYTES_TAG = "$bytes"  # marks bytes, in base64
_PAIRS_TAG = "$pairs"  # marks a dict whose keys cannot be those of a JSON object


class UnreadableValue(PullwrightError):
    """A stored value is damaged."""


def encode(value: BaseModel) -> bytes:
    stored = {"version": FORMAT_VERSION, "value": _pack(value.model_dump(by_alias=True, round_trip=True))}
    return json.dumps(stored, ensure_ascii=False).encode("utf-8", "surrogatepass")


def decode(data: bytes, model: type[ModelT]) -> ModelT:
    """Read what `encode` wrote. Raises NewerFormat or UnreadableValue if that is not possible."""
    try:
        match json.loads(data, object_hook=_unpack):
            case {"version": version, "value": value} if version == FORMAT_VERSION:
                return model.model_validate(value)
            case {"version": version} if version != FORMAT_VERSION:
                require_known_format(version, f"The saved {model.__name__}")
        cause = f"it is not in format version {FORMAT_VERSION}"
    except ValidationError as error:
        cause = describe_validation_error(error)
    except ValueError:
        cause = "it is not JSON"
    raise UnreadableValue(f"Cannot read the saved {model.__name__}: {cause}.")


def _pack(value: object) -> object:
    match value:
        case None | str() | int() | float():
            return value
        case bytes():
            return {_BYTES_TAG: base64.b64encode(value).decode()}
        case dict() if all(isinstance(key, str) and key not in (_BYTES_TAG, _PAIRS_TAG) for key in value):
            return {key: _pack(item) for key, item in value.items()}
        case dict():
            return {_PAIRS_TAG: _pack(list(value.items()))}
        case list() | tuple() | set() | frozenset():
            return [_pack(item) for item in value]
        case PurePath():
            return str(value)
    return to_jsonable_python(value)


def _unpack(value: dict[str, Any]) -> object:
    if _BYTES_TAG in value:
        return base64.b64decode(value[_BYTES_TAG])
    if _PAIRS_TAG in value:
        return {tuple(key) if isinstance(key, list) else key: item for key, item in value[_PAIRS_TAG]}
    return value
