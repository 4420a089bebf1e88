"""Runs the rules over a change and decides which hits to report. See docs/rules.md.

The head version of each file is scanned first. The base version is then scanned for only those rules that had
a hit, and the two sides' hits are paired, so that only what the change introduces is reported.
"""

import asyncio
import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from operator import ge
from typing import NamedTuple

from pullwright.code.changed_files import ChangedFile
from pullwright.code.file_kinds import is_program, is_prose, skip_reason
from pullwright.config import ReviewConfig
from pullwright.git.repository import Repository
from pullwright.gitignore import matches
from pullwright.rules.code_targets import inline_test_lines
from pullwright.rules.exemptions import (
    RevisionFiles,
    find_newly_imported,
    find_shipping,
    is_copied_library,
    looks_exempt,
    minified_lines,
)
from pullwright.rules.matching import RuleHit, code_hits, custom_hits, secret_hits
from pullwright.rules.regions import split_into_regions
from pullwright.severity import Severity

_IGNORE_COMMENT = re.compile(r"(?i)pullwright: {0,3}ignore {0,3}\[([^\[\]]{1,500})\]")
_COMMENT_LINE = re.compile(r"\s*+(?:#|//|\{?/\*|\*|<!--|--|;)")

_MAX_CODE_BYTES = 10_000  # calls nest without end, so reading each one whole would take quadratic time
_CONTEXT_BYTES = 300
_MAX_COMPARISONS = 200_000  # in one pass; a hit that finds no partner within its share is reported
# What formatters add, drop and swap.
_WHITESPACE = b" \t\n\r\f"
_LAYOUT = _WHITESPACE + b"\\\"',;("
# A line break ends a statement unless a list of arguments is open.
_STATEMENT_END = re.compile(rb"[;{}]|(?<![(\[,\s])[ \t]*+\n")

_Attributes = Mapping[str, str]  # the text of each .gitattributes file, by folder
_PairingKey = Callable[["_Occurrence"], Hashable]


@dataclass(frozen=True)
class RuleViolation:
    """A rule hit that the change introduces, and that is to be reported."""

    path: str
    hit: RuleHit
    severity: Severity
    is_on_added_line: bool


@dataclass(frozen=True)
class ScanResult:
    """What the rules found in a change."""

    violations: list[RuleViolation] = field(default_factory=list)
    # The ids of the rules that the change newly ignores, by the path and line of the ignore comment.
    ignored_rules: dict[tuple[str, int], list[str]] = field(default_factory=dict)
    without_code_rules: list[str] = field(default_factory=list)  # source files that no code rule covers


class _Exposure(NamedTuple):
    """How dangerous a hit is where it stands. If a change raises any of these, the hit is new."""

    ships: bool
    severity: int  # more is worse
    not_ignored: bool
    unknown_values: int
    request_values: int


@dataclass(frozen=True, eq=False)
class _Occurrence:
    """A hit in the base's or the head's version of a changed file."""

    hit: RuleHit
    file: str  # the path in the head, for both versions
    position: int | None  # see `_unchanged_position`
    exposure: _Exposure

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


async def scan_revisions(
    files: Sequence[ChangedFile],
    config: ReviewConfig,
    *,
    repo: Repository | None,
    base: str | None,
    head: str | None,
    attributes: _Attributes,
    trusted: bool,
    strict: bool,
) -> ScanResult:
    """Run the rules over the files that changed from `base` to `head`. A patch has no repository.

    `trusted` says whether the author has write access; if not, ignore comments that the change adds are void.
    `strict` is for code that a model wrote, and adds the `strict-` rules.
    """
    head_files = RevisionFiles(repo, head, files)
    files = [*files, *await find_newly_imported(head_files, files)]
    scanner = await asyncio.to_thread(_Scanner, files, config, attributes, strict=strict)
    await asyncio.to_thread(scanner.scan_head)
    scanner.shipping_in_head = await find_shipping(head_files, scanner.head_files_with_hits())
    await asyncio.to_thread(scanner.scan_base)
    base_files = RevisionFiles(repo, base, (pair.base.file for pair in scanner.pairs))
    scanner.shipping_in_base = await find_shipping(base_files, scanner.base_files_with_hits())
    return await asyncio.to_thread(scanner.result, trusted=trusted)


def scan_single_file(file: ChangedFile, config: ReviewConfig, *, strict: bool) -> ScanResult:
    """Run the rules over one file alone, so that only its path can exempt it."""
    scanner = _Scanner([file], config, {}, strict=strict)
    scanner.scan_head()
    scanner.scan_base()
    return scanner.result(trusted=not strict)


class _FileVersion:
    """The base or head version of a changed file, with its hits. Its text is the `new` side of `file`."""

    def __init__(self, file: ChangedFile, attributes: _Attributes, previous: "_FileVersion | None") -> None:
        self.file, self._attributes, self._previous = file, attributes, previous
        self.hits: list[RuleHit] = []
        self.inline_test_hits: set[RuleHit] = set()

    def scan(self, config: ReviewConfig, *, strict: bool, only: Collection[str] | None = None) -> None:
        """Collect the hits of all rules, or of those whose ids are in `only`."""
        file = self.file
        custom_rules = [rule for rule in config.rules if matches(file.path, rule.paths)]
        for block in file.new:
            hits = list(secret_hits(file, block))
            if not is_prose(file.path):
                hits += code_hits(file, block, strict=strict, only=only)
            hits += (hit for rule in custom_rules for hit in custom_hits(rule, block))
            hits = [hit for hit in hits if hit.rule["id"] not in config.disable_rules]
            # The other version's secret may be the same one, found by another rule.
            self.hits += (h for h in hits if only is None or h.rule["id"] in only or h.rule.get("secret"))
            is_inline_test = inline_test_lines(file.path, block)
            self.inline_test_hits.update(hit for hit in hits if is_inline_test(hit.line))

    def applicable_rules(self, config: ReviewConfig) -> tuple[object, ...]:
        """Return, for comparison, everything that the path decides about which rules apply."""
        path = self.file.path
        custom = [matches(path, rule.paths) for rule in config.rules]
        return _code_rulebooks(self.file), is_prose(path), skip_reason(path), self._is_library, custom

    def ships(self, shipping: Collection[str]) -> bool:
        """Return whether the file is part of the application, given the exempt-looking paths that are."""
        return not looks_exempt(self.file.path) or self.file.path in shipping

    @cached_property
    def changed_lines(self) -> list[int]:
        return sorted(self.file.added)

    @cached_property
    def ignore_comments(self) -> dict[tuple[int, str], tuple[int, ...]]:
        """The lines that each ignore comment covers, by the comment's own line and each rule it names."""
        comments: dict[tuple[int, str], tuple[int, ...]] = {}
        for block in self.file.new:
            for number, text in enumerate(block.lines, block.start):
                if "[" not in text:
                    continue
                for match in _IGNORE_COMMENT.finditer(text):
                    covered = (number, number + 1) if _COMMENT_LINE.match(text) else (number,)
                    comments.update({(number, rule.strip()): covered for rule in match[1].split(",")})
        return comments

    def ignore_comments_on(self, hit: RuleHit) -> set[tuple[int, str]]:
        """Return the ignore comments that cover a hit."""
        rule = hit.rule["id"]
        return {
            (comment_line, rule)
            for line in (hit.line, hit.first, hit.last)
            for comment_line in (line, line - 1)
            if line in self.ignore_comments.get((comment_line, rule), ())
        }

    def is_in_library(self, hit: RuleHit) -> bool:
        """Return whether a hit is in a copied library or in minified code.

        A change cannot turn the project's own file into a library: the previous version has to be one too.
        """
        previous = self._previous
        if previous and not (previous._is_library or previous._minified_lines):
            return False
        if self._is_library and (not previous or previous._is_library):
            return True
        return hit.line in self._minified_lines

    @cached_property
    def is_generated(self) -> bool:
        """Whether the path marks the file as generated, and did so before the change too."""
        by_path = skip_reason(self.file.path) in ("generated", "lock file")
        return by_path and (not self._previous or self._previous.is_generated)

    @cached_property
    def _is_library(self) -> bool:
        return is_copied_library(self.file, self._attributes)

    @cached_property
    def _minified_lines(self) -> set[int]:
        return minified_lines(self.file)


class _VersionPair(NamedTuple):
    base: _FileVersion
    head: _FileVersion


class _Scanner:
    """The steps of a scan that need no git, and so can run in a thread."""

    def __init__(
        self, files: Sequence[ChangedFile], config: ReviewConfig, attributes: _Attributes, *, strict: bool
    ) -> None:
        self._config, self._strict = config, strict
        self.pairs: list[_VersionPair] = []
        for file in files:
            if file.diff.kind == "submodule":
                continue
            base = _FileVersion(_reverse(file), attributes, None)
            head = _FileVersion(file, attributes, None if file.diff.status == "added" else base)
            if not self._is_plain_rename(base, head):
                self.pairs.append(_VersionPair(base, head))
        # The paths that ship although they look like tests or examples.
        self.shipping_in_head: Collection[str] = ()
        self.shipping_in_base: Collection[str] = ()

    def _is_plain_rename(self, base: _FileVersion, head: _FileVersion) -> bool:
        """Return whether the text and the rules for it stay the same. Moving a folder then costs nothing."""
        if head.file.added or base.file.added or looks_exempt(base.file.path):
            return False
        return base.applicable_rules(self._config) == head.applicable_rules(self._config)

    def scan_head(self) -> None:
        for pair in self.pairs:
            pair.head.scan(self._config, strict=self._strict)

    def head_files_with_hits(self) -> list[ChangedFile]:
        return [pair.head.file for pair in self.pairs if pair.head.hits]

    def scan_base(self) -> None:
        """Scan the base versions, but only for the rules that have a hit in the head."""
        rules = {occurrence.hit.rule["id"] for occurrence in self._head_occurrences}
        for pair in self.pairs:
            if rules and (pair.head.hits or pair.base.file.added):
                pair.base.scan(self._config, strict=self._strict, only=rules)

    def base_files_with_hits(self) -> list[ChangedFile]:
        """Return the base versions with hits that could be paired with one in the head.

        A file that stays exempt and loses no line is left out, since none of its hits went elsewhere.
        """
        files = []
        for pair in self.pairs:
            may_have_moved = pair.base.file.added or pair.head.file.diff.old_path
            if pair.base.hits and (pair.head.ships(self.shipping_in_head) or may_have_moved):
                files.append(pair.base.file)
        return files

    def result(self, *, trusted: bool) -> ScanResult:
        """Compare the hits of the head with those of the base, and return the new ones."""
        in_head = self._head_occurrences
        in_base = [
            each for pair in self.pairs for each in self._occurrences(pair, pair.base, self.shipping_in_base)
        ]
        new = set(_new_occurrences(in_head, in_base))
        # Old code is not reported, but an ignore comment that is put on it is still listed.
        ignored_in_head = [each for each in in_head if not each.exposure.not_ignored]
        ignored_in_base = [each for each in in_base if not each.exposure.not_ignored]
        newly_ignored = set(_new_occurrences(ignored_in_head, ignored_in_base))
        by_path = defaultdict(list)
        for occurrence in in_head:
            by_path[occurrence.file].append(occurrence)

        result = ScanResult()
        for pair in self.pairs:
            file = pair.head.file
            occurrences = by_path[file.path]
            reported = [
                each for each in occurrences if each in new and (each.exposure.not_ignored or not trusted)
            ]
            for hit in _deduplicate(reported, file):
                severity, is_added = self._severity(hit, pair.head), hit.line in file.added
                result.violations.append(RuleViolation(file.path, hit, severity, is_added))
            for line, rules in _new_ignore_comments(pair, occurrences, new | newly_ignored).items():
                result.ignored_rules[file.path, line] = rules
            if _lacks_code_rules(file):
                result.without_code_rules.append(file.path)
        return result

    @cached_property
    def _head_occurrences(self) -> list[_Occurrence]:
        return [
            each for pair in self.pairs for each in self._occurrences(pair, pair.head, self.shipping_in_head)
        ]

    def _occurrences(
        self, pair: _VersionPair, version: _FileVersion, shipping: Collection[str]
    ) -> Iterator[_Occurrence]:
        """Yield the hits that count in this version of the file, whether they are new or not."""
        for hit in version.hits:
            rule = hit.rule
            ships = version.ships(shipping) and hit not in version.inline_test_hits
            # Faults in copied or generated code are not the author's to fix, but a backdoor may hide there.
            is_own_code = not (version.is_generated or version.is_in_library(hit))
            counts_if_shipped = is_own_code or rule.get("backdoor") or rule.get("secret")
            counts_anywhere = rule.get("real") or rule.get("strict") or rule.get("custom")
            if counts_anywhere or (ships and counts_if_shipped):
                exposure = _Exposure(
                    ships=ships,
                    severity=-self._severity(hit, version).rank,
                    not_ignored=not version.ignore_comments_on(hit),
                    unknown_values=hit.unknown_values,
                    request_values=hit.request_values,
                )
                position = _unchanged_position(hit.line, version.changed_lines)
                yield _Occurrence(hit, pair.head.file.path, position, exposure)

    def _severity(self, hit: RuleHit, version: _FileVersion) -> Severity:
        rule = hit.rule
        override = rule.get("severity_in_prose") if is_prose(version.file.path) else None
        if self._strict:
            override = rule.get("severity_if_strict", override)
        severity = Severity(override or rule["severity"])
        # A custom rule with `paths` was aimed at the file by the maintainers.
        is_aimed = "custom" in rule and "paths" in rule["custom"].model_fields_set
        keeps_severity = self._strict or rule.get("real") or is_aimed
        if severity.at_least(Severity.HIGH) and not keeps_severity and version.is_in_library(hit):
            return Severity.MEDIUM
        return severity


def _reverse(changed: ChangedFile) -> ChangedFile:
    """Return the change that undoes this one: its new side is the base, and it adds the removed lines."""
    diff = changed.diff
    if diff.kind == "binary" and not diff.hunks:
        kept = {line for block in changed.new for line in block.lines}
        old_lines = (each for block in changed.old for each in enumerate(block.lines, block.start))
        removed = {number for number, line in old_lines if line not in kept}
    else:
        removed = {line.old for hunk in diff.hunks for line in hunk.lines if line.old and line.sign == "-"}
    at_old_path = replace(diff, path=diff.old_path or diff.path)
    return replace(changed, diff=at_old_path, old=changed.new, new=changed.old, added=frozenset(removed))


def _deduplicate(occurrences: list[_Occurrence], file: ChangedFile) -> list[RuleHit]:
    """Keep one hit for each fault in a file."""
    hits = list({(each.hit.line, each.hit.rule["id"]): each.hit for each in occurrences}.values())
    last_of_rule = {hit.rule["id"]: hit for hit in sorted(hits, key=lambda hit: hit.line in file.added)}
    hits = [hit for hit in hits if not hit.rule.get("one_a_file") or last_of_rule[hit.rule["id"]] is hit]
    # A strict rule says nothing new where an ordinary one has found the same fault.
    ordinary = {(hit.line, hit.rule.get("cwe")) for hit in hits if not hit.rule.get("strict")}
    return [hit for hit in hits if not (hit.rule.get("strict") and (hit.line, hit.rule["cwe"]) in ordinary)]


def _new_ignore_comments(
    pair: _VersionPair, occurrences: list[_Occurrence], new: Collection[_Occurrence]
) -> dict[int, list[str]]:
    """Return the rules that the change newly ignores, by the line of the comment."""
    base, head = pair.base, pair.head
    if not head.ignore_comments:
        return {}
    in_use = {comment for each in occurrences for comment in head.ignore_comments_on(each.hit)}
    added = {comment for each in occurrences if each in new for comment in head.ignore_comments_on(each.hit)}
    # A comment that covers no hit is old if it takes the place of one that was removed.
    removed = Counter(rule for line, rule in base.ignore_comments if line in base.file.added)
    for line, rule in sorted(head.ignore_comments, key=lambda comment: comment not in in_use):
        if line in head.file.added and (line, rule) not in added:
            removed[rule] -= 1
            if removed[rule] < 0 and (line, rule) not in in_use:
                added.add((line, rule))
    by_line = defaultdict(list)
    for line, rule in head.ignore_comments:
        if (line, rule) in added:
            by_line[line].append(rule)
    return by_line


def _lacks_code_rules(changed: ChangedFile) -> bool:
    """Return whether this is changed, hand-written code in a language that has no rules."""
    is_code = is_program(changed.path) or changed.first_line.startswith("#!")
    is_edited = changed.diff.status != "removed" and (changed.diff.hunks or changed.added)
    return bool(is_code and is_edited) and not skip_reason(changed.path) and not _code_rulebooks(changed)


def _code_rulebooks(file: ChangedFile) -> set[str]:
    """Return the names of the file's rulebooks, other than the one for plain text, which every file gets."""
    regions = split_into_regions(file.path, file.first_line, b"", strict=False)
    return {region.book.name for region in regions} - {"text"}


def _unchanged_position(line: int, changed: Sequence[int]) -> int | None:
    """Number a line among the unchanged ones, which gives it one number in both versions.

    `changed` is sorted. None for a line that is in it.
    """
    earlier = bisect_left(changed, line)
    return None if earlier < len(changed) and changed[earlier] == line else line - earlier


def _new_occurrences(head: Sequence[_Occurrence], base: Sequence[_Occurrence]) -> list[_Occurrence]:
    """Pair the hits one to one, and return the head's that are left. A second copy of old code is new."""
    # The surest pairs come first, so that of two copies the one that was added is left over.
    passes: list[tuple[_PairingKey, bool]] = [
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
    head: Sequence[_Occurrence], base: Sequence[_Occurrence], key: _PairingKey, *, compare_context: bool
) -> tuple[list[_Occurrence], list[_Occurrence]]:
    """Pair hits that have the same key, and return what is left of each side. A false key pairs with none."""
    groups: dict[Hashable, deque[_Occurrence]] = defaultdict(deque)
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


def _same_statement(one: _Occurrence, other: _Occurrence) -> bool:
    """Return whether two hits' statements agree where both are seen, which depends on line wrapping."""
    (before, after), (other_before, other_after) = one.context, other.context
    same_start = before.endswith(other_before) or other_before.endswith(before)
    same_end = after.startswith(other_after) or other_after.startswith(after)
    return same_start and same_end
