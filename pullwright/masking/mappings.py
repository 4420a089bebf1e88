"""Reads the key-value mappings in YAML, JSON and similar text, with the position of each value.

A real parser would not do: the text may be a template, a fragment, or the output of a command.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_QUOTED = r"""(?:"(?>[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
# What grep, cat -n or a diff puts before a line.
_LISTING = r"(?:[\w./-]{1,200}?\.\w{1,5}[:-](?:\d++[:-])?| *+\d++(?:\t|[:-](?=[^ ]|  )| [ +])|\+)?"
_LINE = re.compile(rf"(?m)^{_LISTING}(?P<indent>[ ]*+(?P<dash>(?>-(?:[ ]++|(?=\r?$)))*+))(?P<rest>[^\n]*+)")
_KEY = re.compile(rf"""({_QUOTED}|[\w./$][^\s:"']*+)[ ]*+:(?:[ \t]++|\r?$)(?>(?:&|!!)\S++[ ]*+)*+""")
_SCALAR = re.compile(rf"{_QUOTED}|(?:[^\s#]\S*+(?>[ ]++[^\s#]\S*+)*+)?")
_BLOCK_SCALAR = re.compile(r"[|>][+\d-]{0,2}")
_VARIABLE = re.compile(r"\$?[a-z]{2,}+\d{0,3}+(?>(?:[A-Z]|[_.][A-Za-z])[a-z]{2,}+\d{0,3}+)++(?:V\d)?")
_TOKEN = re.compile(
    rf"(?P<key>{_QUOTED}|[\w.-]++)(?:\s*+(?P<sign>=>|[:=])\s*+"
    rf"(?:(?P<value>{_QUOTED})|(?P<open>\{{)|(?<=: )(?P<bare>[^\s,{{}}\[\]\"']{{1,8000}}+)(?=,|[ ]?\}}))?)?"
    r"|\\.|(?P<brace>[{}])"
)


@dataclass(frozen=True, slots=True)
class MappingEntry:
    """A key and the span of its value. A block scalar gives one entry for each of its lines."""

    key: str
    start: int
    end: int
    in_block: bool = False


@dataclass(slots=True)
class TextMapping:
    """A mapping found in text, with its scalar entries."""

    key: str = ""  # under which its parent holds it
    parent: "TextMapping | None" = None
    entries: list[MappingEntry] = field(default_factory=list)


def find_mappings(text: str) -> Iterator[TextMapping]:
    """Yield each mapping that has scalar values, whether indentation or braces delimit it."""
    found = _find_by_indentation(text) + (_find_by_braces(text) if "{" in text else [])
    return (mapping for mapping in found if mapping.entries)


def _find_by_indentation(text: str) -> list[TextMapping]:
    """Find the mappings in YAML-like text, keeping a stack of those that are open at each indent."""
    found: list[TextMapping] = []
    stack: list[tuple[int, TextMapping]] = []
    key, value_is_below = "", False
    in_block = False
    in_braces: set[int] = set()
    for line in _LINE.finditer(text):
        rest, at, indent = line["rest"].rstrip(), line.start("rest"), len(line["indent"])
        if in_block and rest and indent > stack[-1][0]:
            stack[-1][1].entries.append(MappingEntry(key, at, at + len(rest), in_block=True))
            continue
        if rest.startswith(("#", "{{")) or not (rest or line["dash"]):
            continue
        in_block = False
        pair = _KEY.match(text, at, line.end())
        if value_is_below and not pair and not line["dash"] and indent > stack[-1][0]:
            stack[-1][1].entries.append(_scalar_entry(key, text, at, line.end()))
            continue
        value_is_below = False
        # A list item ends the mappings in the item before it. A separator or prose ends its own level.
        floor = indent if pair else indent - 1
        if line["dash"]:
            floor = line["indent"].index("-")
        while stack and stack[-1][0] > floor:
            stack.pop()
        if not pair:
            continue
        if not stack or stack[-1][0] < indent:
            found.append(TextMapping(key, stack[-1][1]) if stack else TextMapping())
            stack.append((indent, found[-1]))
        key = pair[1].strip("\"'")
        entry = _scalar_entry(key, text, pair.end(), line.end())
        # Such commas are those of JSON or of code, where a value without quotes is an expression.
        if rest.endswith(","):
            in_braces.add(id(stack[-1][1]))
        in_block = bool(_BLOCK_SCALAR.fullmatch(text, entry.start, entry.end))
        value_is_below = entry.start == entry.end
        if not in_block and not value_is_below:
            stack[-1][1].entries.append(entry)
        if text.startswith("{", pair.end()) and not text.startswith("{{", pair.end()):
            # A flow mapping, which only indentation links to its parent.
            found.append(TextMapping(key, stack[-1][1]))
            tokens = _TOKEN.finditer(text, pair.end(), line.end())
            found[-1].entries += filter(None, map(_entry_of_token, tokens))
    return [mapping for mapping in found if id(mapping) not in in_braces]


def _scalar_entry(key: str, text: str, start: int, line_end: int) -> MappingEntry:
    scalar = _SCALAR.match(text, start, line_end)
    end = scalar.end() if scalar else start
    is_quoted = end - start >= 2 and text[start] in "\"'" and text[end - 1] == text[start]
    return MappingEntry(key, start + is_quoted, end - is_quoted)


def _find_by_braces(text: str) -> list[TextMapping]:
    """Find the mappings in JSON, HCL and similar text."""
    stack = [TextMapping()]
    found = []
    for token in _TOKEN.finditer(text):
        if token["open"] or token["brace"] == "{":
            found.append(TextMapping((token["key"] or "").strip("\"'"), stack[-1]))
            stack.append(found[-1])
        elif token["brace"] and len(stack) > 1:
            stack.pop()
        elif entry := _entry_of_token(token):
            stack[-1].entries.append(entry)
    return found


def _entry_of_token(token: re.Match[str]) -> MappingEntry | None:
    if token["value"]:
        return MappingEntry(token["key"].strip("\"'"), token.start("value") + 1, token.end("value") - 1)
    # Between braces, a value without quotes is data in YAML but a variable in code.
    if token["bare"] and not _VARIABLE.fullmatch(token["bare"]):
        return MappingEntry(token["key"].strip("\"'"), *token.span("bare"))
    return None
