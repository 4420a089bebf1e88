"""Reads the syntax around a possible secret: whether it is a literal or code, and which mapping holds it.

The reading is lexical. A real parser would not do, because most text that is masked has no known language: it
may be a log, a reply, a template or a fragment.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

# A string ends with its line at the latest. An apostrophe inside a word opens none.
_STRING = re.compile(
    r"""\\.|"{3}|'{3}|(?P<double>"(?>[^"\\\n]|\\.)*+"?)"""
    r"""|(?P<single>(?:(?<!\w)|(?<=\b[bfru])|(?<=-\w))'(?>[^'\\\n]|\\.)*+'?)"""
)
_INTERPOLATION = re.compile(
    r"[$#]\{\s?[\w@$:]+[}.(\[:]|\{\w+(?>\.\w+)++[}(\[]"
    r"|\$\((?:(?:[a-z./][\w./-]{2,}+|id|ls|nc|rm|sh)(?:[\s)<>|;]|\$\{)|[<{])"
    r"|\\\(\w+[.()]|`[a-z./][^`]*+`|`\s?\+|<%=|<\?(?:php|=)"
)
# Random signs often open such a field, but seldom close it.
_FIELD_START = re.compile(r"\{\w+[(\[]")
_FIELD_END = re.compile(r"[)\]][^{}\n]{0,200}+\}")
_OPERATOR = r"[\s+.,&%|)\]};:<?~*/=-]"
_CLOSED_STRING = re.compile(f"[\"']{_OPERATOR}")
_BETWEEN_STRINGS = re.compile(rf"{_OPERATOR}|\w+\s")
# A call or a second command. Random signs seldom form one, as its name must be a word.
_EXPRESSION = re.compile(r"(?:^|[.+@=&:])[a-z_]{4,}+\d*+\([\w.,'\"/]*+\)(?:$|[.+])|&&[a-z./]{2,}+\w*+$")
_BEFORE_NAME = re.compile(r"(?:[\w)\]]\.|\$\{?|->|::|\b(?:def|class|func|function|fn|import|return) )\Z")
_AFTER_NAME = re.compile(r"[(\[]|\.[A-Za-z_]\w*+[(.]|->\w|::\w| :?= | [=!]= ")
_CALL = re.compile(r"""(?:["'][)\]])?\(""")  # also of a function that a string names
_CONDITION = re.compile(r"^!?[\w.]++(?>(?:[=!]==?|[<>]=|&&|\|\|)!?[\w.]++)++$")
_DECLARED = re.compile(r"(?<![\w.-])(\w++)(?:\(| ?:?= ?[\w\"'(\[{])")
_LETTER_RUNS = re.compile(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])")
_VOWEL = re.compile(r"(?i)[aeiouy]")
_UNPRONOUNCEABLE = re.compile(
    r"(?i)[^aeiouy]{5}|q[^ul]|j[^aeiou]|[^aeiounb]j|[^aeioulnrtz]z|[^aeioun]x|[vz][^aeiouyzl]"
)
_SCATTERED_DIGITS = re.compile(r"\d[A-Za-z]++\d++[A-Za-z]++\d")
_SHORT_WORD = re.compile(r"(?i)is|to|of|i[dfn]|o[nr]|db|by|a[st]|no|my|sh|rm|ssl|tls|sql|cmd|https?|html|xml")
# What joins names into an expression or a command.
_SYNTAX = re.compile(r"[\w)\]](?:[(\[]|\s?(?:[=!<>]=|&&|[=<>|;])\s?[\w'\"(])|(?:^|\s)--?\w|\w/\w|\$\{")
_JOINED_NAMES = re.compile(r"\s|[A-Za-z_]\.[A-Za-z_]")
_RUNS_STRING = re.compile(r"(?i)(?:eval|exec\w*|system|popen|query|run|spawn|shell|function|-c)\W{1,4}\Z")
_COMPARISON = re.compile(r"(?:[=!]= ?|\bcase |\bwhen |quals\()[\"']\Z")
_ESCAPE_OR_FLAG = re.compile(r"(?:\\[nrt]|%[0-9A-F]{2}|\s-[a-zA-Z])\Z")
_LOOK_BACK = 16


def reads_as_words(value: str) -> bool:
    """Return whether most letters form words, as in a name or a sentence and unlike in a generated value."""
    if _SCATTERED_DIGITS.search(value):
        return False
    parts = _LETTER_RUNS.findall(value)
    return 4 * sum(len(part) for part in parts if _is_word(part)) >= 3 * sum(map(len, parts))


def _is_word(letters: str) -> bool:
    if _SHORT_WORD.fullmatch(letters):
        return True
    vowels = len(_VOWEL.findall(letters))
    return len(letters) > 2 and 6 * vowels >= len(letters) and not _UNPRONOUNCEABLE.search(letters)


class LiteralChecker:
    """Answers whether a span of one text is a literal value."""

    def __init__(self, text: str) -> None:
        self._text = text

    def is_literal(self, start: int, end: int) -> bool:
        """Return False for an interpolation, a concatenation, an expression or an identifier."""
        text, value = self._text, self._text[start:end]
        if _INTERPOLATION.search(value):
            return False
        if (field := _FIELD_START.search(value)) and _FIELD_END.search(text, start + field.end(), end + 500):
            return False
        follows_quote = text.endswith(('"', "'", "`"), 0, start)
        if string := self._string_at(start):
            if string[1] < end and _CLOSED_STRING.match(text, string[1] - 1):
                return False
        elif follows_quote and text[start - 1] != "`":
            return not _BETWEEN_STRINGS.match(value)
        return follows_quote or not (_EXPRESSION.search(value) or self._is_name(start, end))

    def is_repeat(self, start: int, end: int) -> bool:
        """Return whether a copy of a secret that was found elsewhere can be hidden without hiding code.

        Anyone can declare any text to be a password, so the declaration counts for nothing here.
        """
        value = self._text[start:end]
        if _CALL.match(self._text, end) or (_CONDITION.search(value) and not self._string_at(start)):
            return False
        if not reads_as_words(value):
            return self.is_literal(start, end)
        if _SYNTAX.search(value) or self._is_inside_word(start, end):
            return False
        if value.isalpha() and self._follows(_COMPARISON, start):
            return False
        is_whole_string = self._string_at(start) == (start - 1, end + 1)
        if _JOINED_NAMES.search(value) and not is_whole_string:
            return False
        return not self._follows(_RUNS_STRING, start) and self.is_literal(start, end)

    def _is_name(self, start: int, end: int) -> bool:
        if self._follows(_BEFORE_NAME, start) or _AFTER_NAME.match(self._text, end):
            return True
        return not self._string_at(start) and self._text[start:end] in self._declared

    def _is_inside_word(self, start: int, end: int) -> bool:
        before, after = self._text[max(start - 1, 0) : start], self._text[end : end + 1]
        joins_before = (before.isalnum() or before == "_") and not self._follows(_ESCAPE_OR_FLAG, start)
        return joins_before or after.isalnum() or after == "_"

    def _follows(self, pattern: re.Pattern[str], start: int) -> bool:
        return bool(pattern.search(self._text, max(start - _LOOK_BACK, 0), start))

    def _string_at(self, offset: int) -> tuple[int, int] | None:
        index = bisect_right(self._strings, (offset, 0)) - 1
        return self._strings[index] if index >= 0 and offset < self._strings[index][1] else None

    @cached_property
    def _strings(self) -> list[tuple[int, int]]:
        return [found.span() for found in _STRING.finditer(self._text) if found.lastgroup]

    @cached_property
    def _declared(self) -> set[str]:
        """The names that are called or assigned to."""
        return set(_DECLARED.findall(self._text))


# Key-value mappings, with the position of each value.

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
