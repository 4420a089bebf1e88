"""Builds JSON schemas from pydantic models, in the form that every provider's strict mode accepts."""

import json
from functools import cache
from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]

# Some providers refuse these keywords, so the model is told in words and pydantic enforces them.
_BOUNDS = {
    "minimum": "At least {}.",
    "maximum": "At most {}.",
    "exclusiveMinimum": "More than {}.",
    "exclusiveMaximum": "Less than {}.",
    "minItems": "Fewest items: {}.",
    "maxItems": "Most items: {}.",
    "minLength": "Fewest characters: {}.",
    "maxLength": "Most characters: {}.",
    "pattern": "Matches {}",
}


@cache
def full_schema(shape: type[BaseModel]) -> Schema:
    """Return pydantic's schema with its references inlined, which rules out recursive shapes."""
    schema = shape.model_json_schema()
    return _inline_references(schema, schema.pop("$defs", {}))


@cache
def strict_schema(shape: type[BaseModel]) -> Schema:
    """Return the schema to send. Every field is required; one that has a default may be null instead."""
    return _strict_type(full_schema(shape))


def schema_name(shape: type[BaseModel]) -> str:
    """Return the name under which a schema is sent: its configured title, or "answer"."""
    return shape.model_config.get("title") or "answer"


def union_members(schema: Schema) -> list[Schema]:
    """Return the members of a union, or the schema alone if it is not one."""
    members: list[Schema] = schema.get("anyOf", [schema])
    return members


def _inline_references(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name not in definitions:
            raise TypeError(f"{name} contains itself, which not every provider accepts")
        others = {other: value for other, value in definitions.items() if other != name}
        return _inline_references(definitions[name], others) | schema
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "items" in schema:
        schema["items"] = _inline_references(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {
            key: _inline_references(part, definitions) for key, part in schema["properties"].items()
        }
    if members := schema.pop("oneOf", None) or schema.get("anyOf"):
        schema["anyOf"] = [
            one for member in members for one in union_members(_inline_references(member, definitions))
        ]
    return schema


def _strict_field(schema: Schema, *, optional: bool = False) -> Schema:
    members = [_strict_type(member) for member in union_members(schema)]
    if optional and {"type": "null"} not in members:
        members.append({"type": "null"})
    strict = members[0] if len(members) == 1 else {"anyOf": members}
    description = _description(schema)
    return strict | {"description": description} if description else strict


def _strict_type(schema: Schema) -> Schema:
    kind = schema.get("type")
    if kind == "object" and "properties" in schema:
        required = schema.get("required", [])
        fields = {
            key: _strict_field(part, optional=key not in required)
            for key, part in schema["properties"].items()
        }
        return {"type": kind, "properties": fields, "required": list(fields), "additionalProperties": False}
    if kind == "array" and "items" in schema:
        return {"type": kind, "items": _strict_field(schema["items"])}
    if kind in (None, "object", "array"):
        raise TypeError(f"A strict schema has no dictionaries, tuples or untyped values: {schema}")
    return {key: schema[key] for key in ("type", "enum") if key in schema}


def _description(schema: Schema) -> str:
    notes = [schema.get("description", "")]
    for member in union_members(schema):
        notes += [words.format(member[bound]) for bound, words in _BOUNDS.items() if bound in member]
    if schema.get("default") not in (None, "", []):
        notes.append(f"Null means {json.dumps(schema['default'])}.")
    return " ".join(filter(None, notes))
