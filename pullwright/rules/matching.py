"""Matches the secret, custom and code rules against a block of lines. `scanner` decides what is reported."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from pullwright.code.changed_files import ChangedFile, LineBlock
from pullwright.config import CustomRule
from pullwright.masking import Secret, may_be_label, secret_rules
from pullwright.patterns import compile_re2, to_ascii_bytes
from pullwright.rules.regions import SourceRegion, comment_spans, split_into_regions
from pullwright.rules.rulebook import Pattern, Rule, RuleCheck
from pullwright.rules.targets import (
    NEXT,
    MatchTarget,
    Sanitizers,
    Span,
    TargetArgument,
    Value,
    concatenate,
    encode_for_patterns,
    unsanitized_parts,
)

_MAX_HITS_PER_LINE = 100  # of one rule; a minified line can have tens of thousands

# How much code a check reads. The bound keeps the time linear in the size of the file.
_NEAR_BYTES, _FAR_BYTES = 2000, 20_000


@dataclass(frozen=True, eq=False)
class RuleHit:
    """One match of a rule."""

    rule: dict[str, Any]
    line: int  # the first added line that causes it, or else its own first line
    first: int  # the lines of the whole call or setting
    last: int
    code: bytes  # the text that it was found in
    span: Span  # its place in `code`
    unknown_values: int = 0  # how many unescaped values reach it
    request_values: int = 0  # how many of those come from a request


class _LineMap:
    """Maps byte offsets in a block to line numbers."""

    def __init__(self, changed: ChangedFile, block: LineBlock, data: bytes) -> None:
        self._added = sorted(changed.added.intersection(range(block.start, block.end + 1)))
        self._first = block.start
        self._ends = list(accumulate([len(line) + 1 for line in data.split(b"\n")]))

    def at(self, offset: int) -> int:
        return self._first + bisect_right(self._ends, offset)

    def anchor(self, spans: list[Span]) -> int:
        """Return the first added line in these spans, or the line where the first one starts."""
        for start, end in spans:
            index = bisect_left(self._added, self.at(start))
            if index < len(self._added) and self._added[index] <= self.at(max(start, end - 1)):
                return self._added[index]
        return self.at(spans[0][0])


def secret_hits(changed: ChangedFile, block: LineBlock) -> Iterator[RuleHit]:
    """Yield a hit for each secret in a block, other than labels and examples in comments."""
    if not block.secrets:
        return
    rules = {rule["id"]: rule for rule in secret_rules()["rules"]}
    text = block.text
    data = to_ascii_bytes(text)
    lines = _LineMap(changed, block, data)
    spans = cache(lambda: comment_spans(changed.diff.path, changed.first_line, data))

    def is_illustration(secret: Secret) -> bool:
        """Return whether this is a made-up password in a comment. A generated one is a leak even there."""
        if rules[secret.rule]["real"] or _looks_generated(text[secret.start : secret.end]):
            return False
        count = bisect_right(spans(), (secret.start, len(text)))
        return count > 0 and secret.start < spans()[count - 1][1]

    for secret in block.secrets:
        if not (may_be_label(text, secret) or is_illustration(secret)):
            # The value alone identifies a secret, whatever code is around it.
            value = text[secret.start : secret.end].encode(errors="replace")
            line = lines.anchor([(secret.start, secret.end)])
            first, last = lines.at(secret.start), lines.at(secret.end - 1)
            yield RuleHit(rules[secret.rule] | {"secret": True}, line, first, last, value, (0, len(value)))


def _looks_generated(value: str) -> bool:
    kinds = (str.isdigit, str.islower, str.isupper)
    return len(value) >= 12 and all(any(map(kind, value)) for kind in kinds)


def custom_hits(rule: CustomRule, block: LineBlock) -> Iterator[RuleHit]:
    """Match one of the repository's own rules against each line."""
    pattern, data = compile_re2(rule.pattern), block.text.encode(errors="replace")
    described = {"id": rule.id, "severity": rule.severity, "custom": rule}
    offset = 0
    for number, line in enumerate(data.split(b"\n"), block.start):
        if found := pattern.search(line):
            # How far a pattern such as `.{100}` reaches depends on the layout, so only its start is kept.
            start = offset + found.start()
            yield RuleHit(described, number, number, number, data, (start, start))
        offset += len(line) + 1


def code_hits(
    changed: ChangedFile, block: LineBlock, *, strict: bool, only: Collection[str] | None
) -> Iterator[RuleHit]:
    """Run the built-in code rules, or those of them whose ids are in `only`."""
    data = block.text.encode(errors="replace")
    lines = _LineMap(changed, block, data)
    for region in split_into_regions(changed.diff.path, changed.first_line, data, strict=strict):
        rules = [rule for rule in region.book.rules if only is None or rule.data["id"] in only]
        renamed = region.book.renamed(region.data) if rules else {}
        offsets = {rule: rule.candidates(region.data, renamed) for rule in rules}
        candidates = {rule: found for rule, found in offsets.items() if found}
        if candidates:
            yield from _region_hits(region, candidates, lines)


def _region_hits(
    region: SourceRegion, candidates: dict[Rule, list[int]], lines: _LineMap
) -> Iterator[RuleHit]:
    matcher = _Matcher()
    counts: Counter[tuple[Rule, int]] = Counter()
    offsets = sorted({at for found in candidates.values() for at in found})
    for offset, target in region.find_targets(offsets):
        start, end, shift = offset + target.span[0], offset + target.span[1], region.offset + offset
        first, last = lines.at(region.offset + start), lines.at(region.offset + end - 1)
        for rule, found in candidates.items():
            index = bisect_left(found, start)
            if index == len(found) or found[index] >= end:
                continue
            if first == last and counts[rule, first] >= _MAX_HITS_PER_LINE:
                continue
            for causes in matcher.find_faults(rule, target, offset):
                line = lines.anchor([(shift + begin, shift + stop) for begin, stop in causes])
                span = causes[0] if rule.data.get("each") else target.span
                counts[rule, line] += 1
                if counts[rule, line] == _MAX_HITS_PER_LINE:  # it stands for the rest of the line
                    newline = target.code.find(b"\n", span[1])
                    span = (span[0], newline if newline >= 0 else len(target.code))
                unknown, from_request = _count_values(rule, target, causes)
                yield RuleHit(rule.data, line, first, last, target.code, span, unknown, from_request)


def _count_values(rule: Rule, target: MatchTarget, causes: list[Span]) -> tuple[int, int]:
    """Count the unescaped values in the arguments that cause a hit, and those from a request among them."""
    arguments = (
        argument
        for argument in target.arguments()
        if any(start <= argument.span[0] and argument.span[1] <= end for start, end in causes[1:])
    )
    parts = (part for argument in arguments for part in unsanitized_parts(argument.value(), rule.safe))
    values = {(part.trail, part.is_input) for part in parts}
    return len(values), sum(is_input for _, is_input in values)


class _Matcher:
    """Decides whether targets break rules. One matcher sees the targets of one region, in order."""

    def __init__(self) -> None:
        self._checks: dict[tuple[Rule, str, str], list[RuleCheck]] = {}
        self._in_file: dict[tuple[int, int], bool] = {}
        self._reported: set[tuple[Rule, int, int | None]] = set()

    def find_faults(self, rule: Rule, target: MatchTarget, offset: int) -> list[list[Span]]:
        """Return, for each way in which the target breaks the rule, the spans of the code that causes it."""
        for check in self._checks_for(rule, target):
            if not self._fits_surroundings(check, target, offset):
                continue
            found = _match_arguments(check, target, rule.safe)
            if found is None:
                continue
            values = [value for _, value in found]
            if rule.data.get("once") and not self._is_first_report(rule, offset, values):
                return []
            written = _has_spans(check, target)
            if rule.data.get("each"):
                return [[span] for span in written]
            return [[target.head, *(span for span, _ in found), *written[:1]]]
        return []

    def _checks_for(self, rule: Rule, target: MatchTarget) -> list[RuleCheck]:
        key = rule, target.form, target.name
        if key not in self._checks:
            same_form = (check for check in rule.checks if check.form == target.form)
            self._checks[key] = [check for check in same_form if check.name.fullmatch(target.name.encode())]
        return self._checks[key]

    def _fits_surroundings(self, check: RuleCheck, target: MatchTarget, offset: int) -> bool:
        """Return whether the target meets all of the check's conditions other than those on its arguments."""
        start, end = target.span
        own = _own_code(target) if check.has or check.lacks else b""
        block_start, block_end = target.block
        around = target.code[max(block_start, start - _NEAR_BYTES) : min(block_end, start + _NEAR_BYTES)]
        names = target.stored_in() if check.stored_in or check.not_stored_in else b""
        wanted = (
            (check.has, own),
            (check.near, around),
            (check.header, target.header),
            (check.stored_in, names),
        )
        unwanted = (
            (check.lacks, own),
            (check.not_near, around),
            (check.not_after, target.code[end : end + _FAR_BYTES] if check.not_after else b""),
            (check.not_stored_in, names),
            (check.not_if, target.conditions),
            (check.not_named, target.name.encode()),
        )
        return (
            all(pattern.search(text) for pattern, text in wanted if pattern)
            and not any(pattern.search(text) for pattern, text in unwanted if pattern)
            and (not check.file_has or self._file_has(check.file_has, target, offset))
            and not (check.file_lacks and self._file_has(check.file_lacks, target, offset))
        )

    def _file_has(self, pattern: Pattern, target: MatchTarget, offset: int) -> bool:
        key = id(pattern), offset
        if key not in self._in_file:
            self._in_file[key] = bool(pattern.search(target.code))
        return self._in_file[key]

    def _is_first_report(self, rule: Rule, offset: int, values: list[Value]) -> bool:
        """Return whether these values are new. A query is reported where it is built, not where it goes."""
        parts = (part for value in values for part in unsanitized_parts(value, rule.safe))
        keys = {(rule, offset, part.joined_at) for part in parts}
        is_new = not keys or not keys <= self._reported
        self._reported |= {key for key in keys if key[2] is not None}
        return is_new


def _own_code(target: MatchTarget) -> bytes:
    """Return a target's code. Calls can nest without end, so of a call only the start is read."""
    start, end = target.span
    return target.code[start : end if target.is_flat else min(end, start + _NEAR_BYTES)]


def _has_spans(check: RuleCheck, target: MatchTarget) -> list[Span]:
    """Return where the check's `has` pattern matches in the target."""
    found = check.has.finditer(_own_code(target)) if check.has else ()
    return [(target.span[0] + match.start(), target.span[0] + match.end()) for match in found]


def _match_arguments(
    check: RuleCheck, target: MatchTarget, safe: Sanitizers
) -> list[tuple[Span, Value]] | None:
    """Return the arguments that satisfy the check's `args`, or None if it does not match."""
    found = []
    given = target.arguments() if check.args or check.not_args else ()
    for keys, pattern in check.args.items():
        if not (fitting := _matching_argument(given, keys, pattern, safe)):
            return None
        found.append(fitting)
    refused = any(_matching_argument(given, keys, pattern, safe) for keys, pattern in check.not_args.items())
    return None if refused else found


def _matching_argument(
    arguments: Sequence[TargetArgument], keys: str, pattern: Pattern, safe: Sanitizers
) -> tuple[Span, Value] | None:
    """Return the first argument under one of `keys`, such as `0|url`, whose value matches the pattern.

    The key `all` stands for the positional arguments together.
    """
    if keys == "all" and (listed := [each for each in arguments if each.key.isdigit()]):
        span = (listed[0].span[0], listed[-1].span[1])
        arguments = [TargetArgument(keys, span, lambda: concatenate((each.value() for each in listed), NEXT))]
    for argument in arguments:
        if argument.key in keys.split("|"):
            value = argument.value()
            if pattern.search(encode_for_patterns(value, safe)):
                return argument.span, value
    return None
