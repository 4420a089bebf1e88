"""Lists the fields and types of all stored data, one to a line, so that a change shows as a short diff."""

import json
import re
from collections import defaultdict

from pydantic import TypeAdapter

from app.serve.setup_state import SetupState
from tests.formats.kinds import PERSISTENT

_WORDING = ("title", "description", "default", "discriminator")


def shapes():
    roots = {name: kind.shape for name, kind in PERSISTENT.items() if kind.shape} | {"setup.json": SetupState}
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


def without_class_names(lines):
    """Rewrite the lines of `shapes` as one line for each path into the data. A class's name is not stored."""
    roots, members = {}, defaultdict(dict)
    for line in lines:
        if field := re.fullmatch(r"([\w.]+)\.(\w+\??): (.*)", line):
            members[field[1]][field[2]] = field[3]
        elif alias := re.fullmatch(r"(_?[A-Z]\w*) = (.*)", line):
            members[alias[1]]["="] = alias[2]
        else:
            name, _, type_text = line.partition(" = ")
            roots[name] = type_text

    def expand(path, type_text, enclosing):
        classes = []

        def number(match):
            if match[0] not in members:
                return match[0]
            classes.append(match[0])
            return f"<{len(classes)}>"

        yield f"{path}: " + re.sub(r'"[^"]*"|[\w.]+', number, type_text)
        for position, name in enumerate(classes, 1):
            if name not in enclosing:
                for field, its_type in members[name].items():
                    yield from expand(f"{path}<{position}>.{field}", its_type, {*enclosing, name})

    return {line for name, type_text in roots.items() for line in expand(name, type_text, set())}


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
