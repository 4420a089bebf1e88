"""The security pass: runs the rules over a change, and reports the hits that are new. See docs/rules.md."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pullwright.code.kinds import is_program, is_prose, skip_reason
from pullwright.config import CustomRule, RepoConfig, ReviewConfig
from pullwright.globs import matches
from pullwright.review.findings import Finding, IgnoreComment
from pullwright.review.inputs import Change
from pullwright.review.security.baseline import Exposure, Occurrence, new_occurrences, unchanged_position
from pullwright.review.security.hits import Hit, code_hits, custom_hits, secret_hits
from pullwright.review.security.inline_tests import inline_tests
from pullwright.review.security.libraries import is_library, minified_lines
from pullwright.review.security.pieces import pieces_of
from pullwright.review.security.shipping import Tree, find_newly_imported, find_shipping, looks_exempt
from pullwright.review.sources import Source
from pullwright.severity import Severity

_IGNORE = re.compile(r"(?i)pullwright: {0,3}ignore {0,3}\[([^\[\]]{1,500})\]")
_COMMENT_LINE = re.compile(r"\s*+(?:#|//|\{?/\*|\*|<!--|--|;)")


@dataclass(frozen=True)
class Scan:
    """What the rules found in a change."""

    findings: list[Finding] = field(default_factory=list)
    ignore_comments: list[IgnoreComment] = field(default_factory=list)  # those that the change adds
    without_code_rules: list[str] = field(default_factory=list)  # source files that no code rule covers


async def scan_change(
    change: Change, sources: list[Source], config: RepoConfig, *, trusted: bool, strict: bool = False
) -> Scan:
    """Run the rules over a change. A rule gives at most one finding on a line, and none quotes the file.

    `trusted` says whether the author has write access; if not, ignore comments that the change adds are void.
    `strict` is for code that a model wrote, and adds the `strict-` rules.
    """
    head_tree = Tree(change.repo, change.head, sources)
    sources = [*sources, *await find_newly_imported(head_tree, sources)]
    scanner = await asyncio.to_thread(_Scanner, sources, config.review, change.attributes, strict=strict)
    await asyncio.to_thread(scanner.scan_head)
    scanner.head_ships = await find_shipping(head_tree, scanner.head_files_with_hits())
    await asyncio.to_thread(scanner.scan_base)
    base_tree = Tree(change.repo, change.base, (file.base.source for file in scanner.files))
    scanner.base_ships = await find_shipping(base_tree, scanner.base_files_with_hits())
    return await asyncio.to_thread(scanner.result, trusted=trusted)


def scan(source: Source, config: ReviewConfig, *, strict: bool = False) -> list[Finding]:
    """Run the rules over one file alone, so that only its path can exempt it."""
    scanner = _Scanner([source], config, {}, strict=strict)
    scanner.scan_head()
    scanner.scan_base()
    return scanner.result(trusted=not strict).findings


class _Version:
    """One version of a changed file, which is the `new` side of `source`."""

    def __init__(self, source: Source, attributes: Mapping[str, str], before: "_Version | None") -> None:
        self.source, self._attributes, self._before = source, attributes, before
        self.hits: list[Hit] = []
        self.inline_test_hits: set[Hit] = set()

    def scan(self, config: ReviewConfig, *, strict: bool, only: Collection[str] | None = None) -> None:
        source = self.source
        custom = [rule for rule in config.rules if matches(source.path, rule.paths)]
        for block in source.new:
            hits = list(secret_hits(source, block))
            if not is_prose(source.path):
                hits += code_hits(source, block, strict=strict, only=only)
            hits += (hit for rule in custom for hit in custom_hits(rule, block))
            hits = [hit for hit in hits if hit.rule["id"] not in config.disable_rules]
            # The other version's secret may be the same one, found by another rule.
            self.hits += (h for h in hits if only is None or h.rule["id"] in only or h.rule.get("secret"))
            is_inline_test = inline_tests(source.path, block)
            self.inline_test_hits.update(hit for hit in hits if is_inline_test(hit.line))

    def treatment(self, config: ReviewConfig) -> tuple[object, ...]:
        """Return all that the path decides about which rules apply."""
        path = self.source.path
        custom = [matches(path, rule.paths) for rule in config.rules]
        return _rulebooks(self.source), is_prose(path), skip_reason(path), self._is_library, custom

    @cached_property
    def changed_lines(self) -> list[int]:
        return sorted(self.source.added)

    @cached_property
    def comments(self) -> dict[tuple[int, str], tuple[int, ...]]:
        """The lines that an ignore comment covers, by its own line and each rule that it names."""
        comments: dict[tuple[int, str], tuple[int, ...]] = {}
        for block in self.source.new:
            for number, text in enumerate(block.lines, block.start):
                for found in _IGNORE.finditer(text) if "[" in text else ():
                    lines = (number, number + 1) if _COMMENT_LINE.match(text) else (number,)
                    comments.update({(number, rule.strip()): lines for rule in found[1].split(",")})
        return comments

    def comments_on(self, hit: Hit) -> set[tuple[int, str]]:
        lines, rule = (hit.line, hit.first, hit.last), hit.rule["id"]
        return {
            (at, rule)
            for line in lines
            for at in (line, line - 1)
            if line in self.comments.get((at, rule), ())
        }

    def in_library(self, hit: Hit) -> bool:
        """A change cannot make the project's own file a library: the version before has to be one too."""
        before = self._before
        if before and not (before._is_library or before._minified_lines):
            return False
        if self._is_library and (not before or before._is_library):
            return True
        return hit.line in self._minified_lines

    @cached_property
    def _is_library(self) -> bool:
        return is_library(self.source, self._attributes)

    @cached_property
    def _minified_lines(self) -> set[int]:
        return minified_lines(self.source)

    @cached_property
    def is_generated(self) -> bool:
        """Whether the path says so, and did before the change."""
        by_path = skip_reason(self.source.path) in ("generated", "lock file")
        return by_path and (not self._before or self._before.is_generated)


@dataclass(frozen=True)
class _File:
    base: _Version
    head: _Version


class _Scanner:
    """The steps of a scan that need no git. The base is read only for rules that have a hit in the head."""

    def __init__(
        self, sources: Sequence[Source], config: ReviewConfig, attributes: Mapping[str, str], *, strict: bool
    ) -> None:
        self._config, self._strict = config, strict
        self.files = []
        for source in sources:
            if source.file.kind != "submodule":
                base = _Version(_reversed(source), attributes, None)
                is_new = source.file.status == "added"
                file = _File(base, _Version(source, attributes, None if is_new else base))
                if not self._is_plain_rename(file):
                    self.files.append(file)
        # The paths that ship although they look like tests or examples.
        self.head_ships: Collection[str] = ()
        self.base_ships: Collection[str] = ()

    def _is_plain_rename(self, file: _File) -> bool:
        """Return whether the text and the rules for it stay the same. Moving a folder then costs nothing."""
        base, head = file.base, file.head
        if head.source.added or base.source.added or looks_exempt(base.source.path):
            return False
        return base.treatment(self._config) == head.treatment(self._config)

    def scan_head(self) -> None:
        for file in self.files:
            file.head.scan(self._config, strict=self._strict)

    def head_files_with_hits(self) -> list[Source]:
        return [file.head.source for file in self.files if file.head.hits]

    def scan_base(self) -> None:
        rules = {each.hit.rule["id"] for each in self._in_head}
        for file in self.files:
            if rules and (file.head.hits or file.base.source.added):
                file.base.scan(self._config, strict=self._strict, only=rules)

    def base_files_with_hits(self) -> list[Source]:
        """Leaves out a file that stays exempt and has the same hits, since none of them went elsewhere."""
        return [
            file.base.source
            for file in self.files
            if file.base.hits
            and (
                self._ships(file.head, self.head_ships)
                or file.base.source.added
                or file.head.source.file.old_path
            )
        ]

    def result(self, *, trusted: bool) -> Scan:
        in_base = [
            each for file in self.files for each in self._occurrences(file, file.base, self.base_ships)
        ]
        new = set(new_occurrences(self._in_head, in_base))
        # Old code is not reported, but a comment that is put on it is still listed.
        ignored = [each for each in self._in_head if not each.exposure.not_ignored]
        was_ignored = [each for each in in_base if not each.exposure.not_ignored]
        newly_ignored = set(new_occurrences(ignored, was_ignored))
        by_file = defaultdict(list)
        for each in self._in_head:
            by_file[each.file].append(each)
        result = Scan()
        for file in self.files:
            source, occurrences = file.head.source, by_file[file.head.source.path]
            reported = [
                each for each in occurrences if each in new and (each.exposure.not_ignored or not trusted)
            ]
            result.findings.extend(self._finding(hit, file.head) for hit in _distinct(reported, source))
            for line, rules in _added_comments(file, occurrences, new | newly_ignored).items():
                result.ignore_comments.append(
                    IgnoreComment(path=source.path, line=line, rules=rules, honoured=trusted)
                )
            if _lacks_code_rules(source):
                result.without_code_rules.append(source.path)
        return result

    @cached_property
    def _in_head(self) -> list[Occurrence]:
        return [each for file in self.files for each in self._occurrences(file, file.head, self.head_ships)]

    def _ships(self, version: _Version, exceptions: Collection[str]) -> bool:
        return not looks_exempt(version.source.path) or version.source.path in exceptions

    def _occurrences(
        self, file: _File, version: _Version, exceptions: Collection[str]
    ) -> Iterator[Occurrence]:
        """Yield the hits that count in this version of the file, whether they are new or not."""
        for hit in version.hits:
            rule = hit.rule
            ships = self._ships(version, exceptions) and hit not in version.inline_test_hits
            # Faults in copied or generated code are not the author's to fix, but a backdoor may hide there.
            is_own = not (version.is_generated or version.in_library(hit))
            counts_anywhere = rule.get("real") or rule.get("strict") or rule.get("custom")
            if counts_anywhere or (ships and (is_own or rule.get("backdoor") or rule.get("secret"))):
                exposure = Exposure(
                    ships=ships,
                    severity=-self._severity(hit, version).rank,
                    not_ignored=not version.comments_on(hit),
                    unknown_values=hit.unknown_values,
                    request_values=hit.request_values,
                )
                position = unchanged_position(hit.line, version.changed_lines)
                yield Occurrence(hit, file.head.source.path, position, exposure)

    def _severity(self, hit: Hit, version: _Version) -> Severity:
        rule = hit.rule
        name = rule.get("severity_in_prose") if is_prose(version.source.path) else None
        name = rule.get("severity_if_strict", name) if self._strict else name
        severity = Severity(name or rule["severity"])
        # A custom rule with `paths` was aimed at the file by the maintainers.
        is_aimed = "custom" in rule and "paths" in rule["custom"].model_fields_set
        keeps_severity = self._strict or rule.get("real") or is_aimed
        if severity.at_least(Severity.HIGH) and not keeps_severity and version.in_library(hit):
            return Severity.MEDIUM
        return severity

    def _finding(self, hit: Hit, version: _Version) -> Finding:
        rule, path, severity = hit.rule, version.source.path, self._severity(hit, version)
        custom: CustomRule | None = rule.get("custom")
        if custom:
            return Finding(
                path=path,
                line=hit.line,
                severity=severity,
                category="maintainability",
                source="rule",
                rule=custom.id,
                title=custom.message.strip().partition("\n")[0],
                body=f"This line matches the repository's rule `{custom.id}`: {custom.message}",
                confidence=1,
            )
        body = f"{rule['explanation']} {rule['fix']} (CWE-{rule['cwe']})"
        if hit.line not in version.source.added:
            body += " The line itself is unchanged, but it was not a finding before this change."
        return Finding(
            path=path,
            line=hit.line,
            extent=(hit.first, hit.last),
            severity=severity,
            category="security",
            source="rule",
            rule=rule["id"],
            title=rule["title"],
            body=body,
            confidence=0.9,
        )


def _reversed(source: Source) -> Source:
    """Return the change that undoes this one: its new side is the base, and it adds the removed lines."""
    file = source.file
    if file.kind == "binary" and not file.hunks:
        kept = {line for block in source.new for line in block.lines}
        lines = (each for block in source.old for each in enumerate(block.lines, block.start))
        removed = {number for number, line in lines if line not in kept}
    else:
        removed = {line.old for hunk in file.hunks for line in hunk.lines if line.old and line.sign == "-"}
    old_file = replace(file, path=file.old_path or file.path)
    return replace(source, file=old_file, old=source.new, new=source.old, added=frozenset(removed))


def _distinct(occurrences: list[Occurrence], source: Source) -> list[Hit]:
    """Keep one hit for each fault in a file."""
    hits = list({(each.hit.line, each.hit.rule["id"]): each.hit for each in occurrences}.values())
    last = {hit.rule["id"]: hit for hit in sorted(hits, key=lambda hit: hit.line in source.added)}
    hits = [hit for hit in hits if not hit.rule.get("one_a_file") or last[hit.rule["id"]] is hit]
    # A strict rule says nothing new where an ordinary one has found the same fault.
    serious = {(hit.line, hit.rule.get("cwe")) for hit in hits if not hit.rule.get("strict")}
    return [hit for hit in hits if not (hit.rule.get("strict") and (hit.line, hit.rule["cwe"]) in serious)]


def _added_comments(
    file: _File, occurrences: list[Occurrence], new: Collection[Occurrence]
) -> dict[int, list[str]]:
    """Return the rules that the change newly ignores, by the line of the comment."""
    base, head = file.base, file.head
    if not head.comments:
        return {}
    in_use = {comment for each in occurrences for comment in head.comments_on(each.hit)}
    added = {comment for each in occurrences if each in new for comment in head.comments_on(each.hit)}
    # A comment that covers no hit is old if it takes the place of one that was removed.
    removed = Counter(rule for line, rule in base.comments if line in base.source.added)
    for line, rule in sorted(head.comments, key=lambda comment: comment not in in_use):
        if line in head.source.added and (line, rule) not in added:
            removed[rule] -= 1
            if removed[rule] < 0 and (line, rule) not in in_use:
                added.add((line, rule))
    by_line = defaultdict(list)
    for line, rule in head.comments:
        if (line, rule) in added:
            by_line[line].append(rule)
    return by_line


def _lacks_code_rules(source: Source) -> bool:
    is_code = is_program(source.path) or source.first_line.startswith("#!")
    is_changed = source.file.status != "removed" and (source.file.hunks or source.added)
    if not (is_code and is_changed) or skip_reason(source.path):
        return False
    return not _rulebooks(source)


def _rulebooks(source: Source) -> set[str]:
    """Return the names of the file's code rulebooks. Every file gets the one for plain text."""
    pieces = pieces_of(source.path, source.first_line, b"", strict=False)
    return {piece.book.name for piece in pieces} - {"text"}
