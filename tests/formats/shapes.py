"""The fields and types of all that is stored, one a line, so that a change shows as a short diff."""

import json

from pydantic import TypeAdapter

from app.serve.setup_state import SetupState
from tests.formats.kinds import LASTING

_WORDING = ("title", "description", "default", "discriminator")


def shapes():
    roots = {name: kind.shape for name, kind in LASTING.items() if kind.shape} | {"setup.json": SetupState}
    tops, shared = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(shape)) for name, shape in roots.items()]
    )
    lines = [f"{name} = {_type(schema)}" for (name, _), schema in tops.items()]
    for name, schema in shared["$defs"].items():
        if "properties" not in schema:
            lines.append(f"{_short(name)} = {_type(schema)}")
        for field, its in schema.get("properties", {}).items():
            lines.append(
                f"{_short(name)}.{field}{'' if field in schema.get('required', ()) else '?'}: {_type(its)}"
            )
    return sorted(lines)


def _short(name):
    return name.rpartition("/")[2].replace("__", ".")


def _type(schema):
    if isinstance(schema, list):
        return "[" + ", ".join(map(_type, schema)) + "]"
    if not isinstance(schema, dict):
        return json.dumps(schema)
    if "$ref" in schema:
        return _short(schema["$ref"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, choices))
    details = [f"{name}={_type(schema[name])}" for name in sorted(schema) if name not in (*_WORDING, "type")]
    return schema.get("type", "any") + (f"({', '.join(details)})" if details else "")
