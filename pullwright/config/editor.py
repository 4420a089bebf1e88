"""Adds keys to the `agent` section of a config file, and leaves every other character as it is."""

import json
from collections.abc import Mapping
from textwrap import indent

import yaml

from pullwright.errors import UsageError

_NO_LINE_LIMIT = 10**6


class _Dumper(yaml.SafeDumper):
    """Writes YAML as people do: indented lists, and a script of several lines as a block."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def add_agent_keys(text: str, values: Mapping[str, object], comments: Mapping[str, str]) -> str:
    """Return a valid config's text with these keys added under `agent`, each below its comment, if any.

    The keys must be missing or null. Raises UsageError if the file's layout does not allow the edit.
    """
    line_end = "\r\n" if "\r\n" in text else "\n"
    edited = text.replace("\r\n", "\n")
    before = yaml.safe_load(edited) or {}
    for key, value in values.items():
        edited = _with_key(edited, ["agent", key], value, comments.get(key, ""))
    try:
        is_intact = yaml.safe_load(edited) == before | {"agent": (before.get("agent") or {}) | dict(values)}
    except yaml.YAMLError:
        is_intact = False
    if not is_intact:
        raise UsageError(
            f"The config's layout cannot be edited safely. Add this to it:\n{_dump({'agent': values})}"
        )
    return edited.replace("\n", line_end)


def _with_key(text: str, path: list[str], value: object, comment: str) -> str:
    """Return the text with a value at a path of keys, whose start may exist already."""
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:  # an earlier edit went wrong, which the caller reports
        return text
    if not isinstance(node, yaml.MappingNode):  # the file is empty, or has only comments
        return _insert_lines(text, len(text), _block(path, value, comment), 0)
    while found := next(((key, child) for key, child in node.value if key.value == path[0]), None):
        key, child = found
        if not isinstance(child, yaml.MappingNode) or len(path) == 1:
            return _fill_null(text, node, key, child, path, value, comment)
        node, path = child, path[1:]
    if node.flow_style:
        opening = text.index("{", node.start_mark.index) + 1
        pair = json.dumps(_nested(path, value), ensure_ascii=False)[1:-1]
        return f"{text[:opening]}{pair}{', ' if node.value else ''}{text[opening:]}"
    return _insert_lines(
        text, _end_of(node), _block(path, value, comment), node.value[0][0].start_mark.column
    )


def _fill_null(
    text: str,
    parent: yaml.MappingNode,
    key: yaml.Node,
    null: yaml.Node,
    path: list[str],
    value: object,
    comment: str,
) -> str:
    """Give a value to a key that is present but empty."""
    start, end = null.start_mark.index, null.end_mark.index
    if parent.flow_style:
        return f"{text[:start]} {json.dumps(_nested(path[1:], value), ensure_ascii=False)}{text[end:]}"
    line_start = text.rfind("\n", 0, key.start_mark.index) + 1
    own_comment, _, rest = text[end:].partition("\n")
    lines = "\n".join(filter(None, [own_comment.strip(), _block(path, value, comment)]))
    return text[:line_start] + indent(lines, " " * key.start_mark.column) + rest


def _end_of(node: yaml.Node) -> int:
    """Return where a node's last value ends. Its own end mark lies past the comments on the next key."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return node.end_mark.index


def _insert_lines(text: str, after: int, lines: str, column: int) -> str:
    """Insert whole lines at the first line break from an offset on."""
    if text and not text.endswith("\n"):
        text += "\n"
    at = text.find("\n", max(after - 1, 0)) + 1
    return text[:at] + indent(lines, " " * column) + text[at:]


def _block(path: list[str], value: object, comment: str) -> str:
    lines = _dump({path[-1]: value})
    if comment:
        lines = f"# {' '.join(comment.split())}\n{lines}"
    for key in reversed(path[:-1]):
        lines = f"{key}:\n{indent(lines, '  ')}"
    return lines


def _nested(path: list[str], value: object) -> object:
    return {path[0]: _nested(path[1:], value)} if path else value


def _dump(values: Mapping[str, object]) -> str:
    plain = json.loads(json.dumps(values))  # without shared objects, which would become anchors
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NO_LINE_LIMIT)
