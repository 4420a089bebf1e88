"""Tells new rule hits from old ones, by pairing the head's hits one to one with the base's."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import ge
from typing import NamedTuple

from pullwright.rules.matching import RuleHit

_MAX_CODE_BYTES = 10_000  # calls nest without end, so reading each one whole would take quadratic time
_CONTEXT_BYTES = 300
_MAX_COMPARISONS = 200_000  # in one pass; a hit that finds no partner within its share is reported

# What formatters add, drop and swap.
_WHITESPACE = b" \t\n\r\f"
_LAYOUT = _WHITESPACE + b"\\\"',;("
# A line break ends a statement unless a list of arguments is open.
_STATEMENT_END = re.compile(rb"[;{}]|(?<![(\[,\s])[ \t]*+\n")


class Exposure(NamedTuple):
    """How dangerous a hit is where it stands. If a change raises any of these, the hit is new."""

    ships: bool
    severity: int  # more is worse
    not_ignored: bool
    unknown_values: int
    request_values: int


@dataclass(frozen=True, eq=False)
class Occurrence:
    """A hit in the base's or the head's version of a changed file."""

    hit: RuleHit
    file: str  # the path in the head, for both versions
    position: int | None  # see `unchanged_position`
    exposure: Exposure

    @cached_property
    def code(self) -> tuple[str, bytes, int]:
        """The rule and the matched code, without its layout."""
        start, end = self.hit.span
        code = self.hit.code[start : min(end, start + _MAX_CODE_BYTES)]
        # Which rule finds a secret depends on how it is written, such as with or without quotes.
        is_secret = self.hit.rule.get("secret")
        rule = "secret" if is_secret else self.hit.rule["id"]
        layout = _WHITESPACE if is_secret else _LAYOUT + b")"
        return rule, code.translate(None, layout), max(end - start - _MAX_CODE_BYTES, 0)

    @cached_property
    def context(self) -> tuple[bytes, bytes]:
        """The rest of its statement, before and after it, without the layout."""
        code, (start, end) = self.hit.code, self.hit.span
        before = _STATEMENT_END.split(code[max(start - _CONTEXT_BYTES, 0) : start])[-1]
        after = _STATEMENT_END.split(code[end : end + _CONTEXT_BYTES], maxsplit=1)[0]
        return before.translate(None, _LAYOUT + b")"), after.translate(None, _LAYOUT)


def unchanged_position(line: int, changed: Sequence[int]) -> int | None:
    """Number a line among the unchanged ones, which gives it one number in both versions.

    `changed` is sorted. None for a line that is in it.
    """
    earlier = bisect_left(changed, line)
    return None if earlier < len(changed) and changed[earlier] == line else line - earlier


def new_occurrences(head: Sequence[Occurrence], base: Sequence[Occurrence]) -> list[Occurrence]:
    """Return the head's hits that have no partner in the base. A second copy of old code has none."""
    # The surest pairs come first, so that of two copies the one that was added is left over.
    passes: list[tuple[Callable[[Occurrence], Hashable], bool]] = [
        (lambda each: each.position is not None and (each.file, each.position, each.hit.rule["id"]), False),
        (lambda each: (each.file, each.code, each.context, each.exposure), True),
        (lambda each: (each.code, each.context, each.exposure), True),
        (lambda each: (each.file, each.code), True),
        (lambda each: each.code, True),
    ]
    head = sorted(head, key=lambda each: each.position is None)
    for key, compare_context in passes:
        if head and base:
            head, base = _remove_pairs(head, base, key, compare_context=compare_context)
    return list(head)


def _remove_pairs(
    head: Sequence[Occurrence],
    base: Sequence[Occurrence],
    key: Callable[[Occurrence], Hashable],
    *,
    compare_context: bool,
) -> tuple[list[Occurrence], list[Occurrence]]:
    """Pair hits that have the same key, and return what is left of each side. A false key pairs with none."""
    groups: dict[Hashable, deque[Occurrence]] = defaultdict(deque)
    for old in base:
        groups[key(old)].append(old)
    paired = set()
    for new in head:
        if not (new_key := key(new)):
            continue
        group = groups[new_key]
        for index, old in enumerate(islice(group, _MAX_COMPARISONS // len(head) + 1)):
            is_no_worse = all(map(ge, old.exposure, new.exposure))
            if is_no_worse and (not compare_context or _same_statement(old, new)):
                paired |= {old, new}
                del group[index]
                break
    return [each for each in head if each not in paired], [each for each in base if each not in paired]


def _same_statement(one: Occurrence, other: Occurrence) -> bool:
    """Return whether two hits' statements agree where both are seen.

    Line wrapping decides how much is seen.
    """
    (before, after), (other_before, other_after) = one.context, other.context
    same_start = before.endswith(other_before) or other_before.endswith(before)
    same_end = after.startswith(other_after) or other_after.startswith(after)
    return same_start and same_end
