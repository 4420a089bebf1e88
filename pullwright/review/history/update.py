"""Takes a review into a history: what is new, what was said before, and what is fixed.

Tells which findings of a review have been posted before, though lines move and words change.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from pullwright.review.findings import DroppedFinding, Finding, Judgement, Review, Side
from pullwright.review.history.fingerprints import FileFingerprint, digest, hunks_to_review
from pullwright.review.history.rebase import RebasedHistory
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.severity import Severity

Hunks = Mapping[str, Collection[int]]
_HELD_BACK = "In code that had been reviewed."


@dataclass
class HistoryUpdate:
    history: ReviewHistory
    new: list[TrackedFinding] = field(default_factory=list)  # to be posted
    not_reproduced: list[TrackedFinding] = field(default_factory=list)  # not reproduced, as of this review
    reproduced: list[TrackedFinding] = field(default_factory=list)  # posted before, and now shown by a test
    fixed: list[TrackedFinding] = field(default_factory=list)
    reopened: list[TrackedFinding] = field(default_factory=list)  # had been fixed
    repeats: list[Finding] = field(default_factory=list)
    suppressed: list[DroppedFinding] = field(
        default_factory=list
    )  # lesser finds in code that had been reviewed


def carry_over(history: ReviewHistory, passage: RebasedHistory) -> HistoryUpdate:
    """For a head with the same patch, which needs no review."""
    patch = _marked(passage, hunks_to_review(history.patch, passage.snapshot.patch))
    return HistoryUpdate(_moved(history, passage, passage.findings, patch))


def update_history(
    history: ReviewHistory, passage: RebasedHistory, review: Review, only: Hunks | None
) -> HistoryUpdate:
    """`only` is what the model was given; None for all. Uses up `passage`."""
    result = HistoryUpdate(history)
    reported = [*review.findings, *review.not_reproduced]
    matched = match(reported, passage)
    seen: set[str] = set()
    for index, finding in enumerate(reported):
        known = matched.get(index)
        if known and _is_revived(known, finding) and not known.was_open:
            passage.findings.remove(known)  # it has no thread to open again
            matched = {at: other for at, other in matched.items() if other is not known}
            result.new.append(_known(finding, passage, len(history.findings) + index))
        elif known:
            result.repeats.append(finding)
            if known.id not in seen:
                _renew(known, finding, passage, result)
            seen.add(known.id)
        elif only is not None and _is_afterthought(finding, passage, only):
            result.suppressed.append(
                DroppedFinding(finding=finding, cause="already reviewed", reason=_HELD_BACK)
            )
        else:
            known = _known(finding, passage, len(history.findings) + index)
            (result.new if known.state == "open" else result.not_reproduced).append(known)
    for known in passage.findings:
        if known.state == "open" and known.id not in seen and _is_fixed(known, review):
            known.state = "fixed"
            result.fixed.append(known)

    findings = list(
        {known.id: known for known in (*passage.findings, *result.new, *result.not_reproduced)}.values()
    )
    patch = _marked(passage, _still_unread(passage, review, only))
    result.history = _moved(history, passage, findings, patch)
    result.history.last = _as_a_whole(review, history.last if only is not None else None, patch)
    result.history.last.dropped = [*review.dropped, *result.suppressed]
    return result


def _known(finding: Finding, passage: RebasedHistory, number: int) -> TrackedFinding:
    version = passage.snapshot
    text = version.text_of(finding)
    return TrackedFinding(
        id=digest(finding.path, finding.rule or finding.title, text, version.change.head, number),
        finding=finding,
        state="not reproduced" if finding.is_disproved else "open",
        was_open=not finding.is_disproved,
        text=text,
        gist=version.gist_of(finding),
        in_diff=finding.path in version.files if finding.file_level else bool(version.hunks_at(finding)),
    )


def _is_revived(known: TrackedFinding, finding: Finding) -> bool:
    """A test that passed says nothing of code that has changed since."""
    has_grounds = known.edited or finding.evidence is not None
    return known.state == "not reproduced" and has_grounds and not finding.is_disproved


def _renew(known: TrackedFinding, finding: Finding, passage: RebasedHistory, result: HistoryUpdate) -> None:
    """It keeps its words, since they are what its thread shows."""
    fields = ["path", "side", "start_line", "line", "file_level", "rule"]
    if finding.file_level and finding.path == known.finding.path:
        fields = []  # it has no better place to offer
    if finding.severity.at_least(Severity.HIGH) and not known.finding.severity.at_least(finding.severity):
        fields.append("severity")  # or the check and the verdict would miss that it has become serious
    was_shown, revived = known.finding.evidence is not None and not known.edited, _is_revived(known, finding)
    if revived or (finding.reproduction and not was_shown):
        fields += ["reproduction", "evidence"]
    known.finding = known.finding.model_copy(update={name: getattr(finding, name) for name in fields})
    fresh = _known(known.finding, passage, 0)
    known.text, known.gist, known.in_diff, known.edited = fresh.text, fresh.gist, fresh.in_diff, False
    if known.state == "dismissed":
        return
    if finding.is_disproved and not was_shown:
        if known.state == "open":
            known.state = "not reproduced"
            result.not_reproduced.append(known)
    elif known.state == "fixed" or revived:
        known.state = "open"
        result.reopened.append(known)
    elif finding.evidence and not was_shown:
        result.reproduced.append(known)


def _is_afterthought(finding: Finding, passage: RebasedHistory, only: Hunks) -> bool:
    """Whether it is a lesser finding in unchanged lines of a hunk that the model was given again.

    A model finds something in any code, each time it looks. But it reaches lines that it was not given
    only by following the push's effects, so a finding there is news.
    """
    if finding.rule or finding.evidence or finding.severity.at_least(Severity.HIGH):
        return False
    if finding.file_level or passage.snapshot.hunks_at(finding).isdisjoint(only.get(finding.path, ())):
        return False
    file, moves = passage.reviewed_patch.get(finding.path), passage.moves(finding.path, finding.side)
    was_read = file is not None and file.unread is None
    return was_read and all(map(moves.is_settled, finding.lines))


def _is_fixed(known: TrackedFinding, review: Review) -> bool:
    """The rules always scan the whole change. The model's silence counts only for lines that were edited."""
    if known.finding.rule:
        return True
    return known.id in review.fixed or (known.edited and known.finding.path not in review.unread)


def _still_unread(passage: RebasedHistory, review: Review, only: Hunks | None) -> Hunks:
    """Skipped files too, in case the config changes."""
    patch = passage.snapshot.patch
    given = {path: range(len(file.hunks)) for path, file in patch.items()} if only is None else only
    missed = {*review.unread, *(file.path for file in review.skipped)}
    return {path: hunks for path, hunks in given.items() if path in missed or not review.model}


def _marked(passage: RebasedHistory, unread: Hunks) -> dict[str, FileFingerprint]:
    return {
        path: file.model_copy(update={"unread": sorted(unread[path]) if path in unread else None})
        for path, file in passage.snapshot.patch.items()
    }


def _moved(
    history: ReviewHistory,
    passage: RebasedHistory,
    findings: list[TrackedFinding],
    patch: dict[str, FileFingerprint],
) -> ReviewHistory:
    version = passage.snapshot
    wanted: set[tuple[str, Side]] = {(path, "RIGHT") for path, file in patch.items() if file.unread is None}
    wanted |= {(known.finding.path, known.finding.side) for known in findings}
    sketches = {key: version.sketch(*key) for key in wanted}
    commits = {"head": version.change.head, "base": version.change.base}
    return history.model_copy(update={**commits, "patch": patch, "sketches": sketches, "findings": findings})


def _as_a_whole(review: Review, before: Review | None, patch: dict[str, FileFingerprint]) -> Review:
    """A review of some hunks, restated for the whole pull request."""
    changes: dict[str, object] = {name: [] for name in ("findings", "not_reproduced", "attempts")}
    if before and review.model:
        read = sum(file.unread is None or len(file.unread) < len(file.hunks) for file in patch.values())
        changes |= {
            "reviewed": read,
            "status": "partial" if review.status == "failed" and read else review.status,
            "what_changed": before.what_changed or review.what_changed,
            "judgement": before.judgement if review.judgement == Judgement() else review.judgement,
        }
    return review.model_copy(update=changes)


_NEAR = 3
_ALIKE, _RELATED = 0.6, 0.3  # shares of words in common
_FAULTS = {"bug", "security"}  # a model wavers between these two
_FILLER = {"the", "and", "this", "that", "with", "for", "when", "not", "are", "can", "will", "from", "line"}
# How sure a match is. From SAME_PLACE up, several findings can be the one known finding.
_MOVED, _NEARBY, _REPLACED, _SAME_PLACE, _NAMED = range(1, 6)


def match(findings: Sequence[Finding], passage: RebasedHistory) -> dict[int, TrackedFinding]:
    """The known finding that each repeats, by its place in `findings`."""
    texts = [passage.snapshot.text_of(finding) for finding in findings]
    by_line, by_text = defaultdict(set), defaultdict(set)
    by_file, file_level = defaultdict(set), defaultdict(set)
    by_id = {known.id: number for number, known in enumerate(passage.findings)}
    for number, known in enumerate(passage.findings):
        for line in range(known.finding.lines.start - _NEAR, known.finding.lines.stop + _NEAR):
            by_line[known.finding.path, line].add(number)
        by_file[known.finding.path].add(number)
        if known.finding.file_level:
            file_level[known.finding.path].add(number)
        if known.edited:
            by_text[tuple(known.text)].add(number)
    pairs = []
    for index, (finding, text) in enumerate(zip(findings, texts, strict=True)):
        named = {by_id[finding.repeats]} if finding.repeats in by_id else set()
        named |= by_file[finding.path] if finding.file_level else file_level[finding.path]
        near = (by_line[finding.path, line] for line in finding.lines)
        for number in named.union(by_text[tuple(text)], *near):
            known = passage.findings[number]
            if sureness := _sureness(finding, text, known, passage):
                likeness, distance = _likeness(finding, known.finding), _distance(finding, known.finding)
                pairs.append((-sureness, known.state == "fixed", -likeness, distance, index, number))
    matched: dict[int, TrackedFinding] = {}
    taken = set()
    for doubt, *_, index, number in sorted(pairs):
        if index not in matched and (number not in taken or -doubt >= _SAME_PLACE):
            matched[index] = passage.findings[number]
            taken.add(number)
    return matched


def _sureness(new: Finding, text: list[str], known: TrackedFinding, passage: RebasedHistory) -> int:
    old = known.finding
    by_rule = bool(new.rule and old.rule)
    if not by_rule and new.severity.at_least(Severity.HIGH) and old.severity.rank - new.severity.rank >= 2:
        return 0  # however alike they are, a minor finding must not hide a serious one
    if new.repeats == known.id and not by_rule and (new.path == old.path or _overlaps(text, known.text)):
        return _NAMED
    if new.file_level or old.file_level:
        return _NEARBY if new.path == old.path and _likeness(new, old) >= _ALIKE else 0
    return _sureness_by_place(new, text, known, passage)


def _sureness_by_place(new: Finding, text: list[str], known: TrackedFinding, passage: RebasedHistory) -> int:
    old = known.finding
    by_rule = bool(new.rule and old.rule)
    if new.side != old.side or (by_rule and new.rule != old.rule):
        return 0
    likeness = 1 if by_rule else _likeness(new, old)
    distance = _distance(new, old) if new.path == old.path else None
    if known.edited:
        if distance == 0 and (text == known.text or likeness >= _RELATED):
            return _REPLACED if likeness >= _RELATED or _is_same_kind(new, old) else 0
        return _MOVED if text == known.text and likeness >= _RELATED else 0
    moves = passage.moves(new.path, new.side)
    is_fresh = all(map(moves.is_new, new.lines)) and not (distance == 0 and known.id in passage.restyled)
    if distance == 0:
        is_same = _is_same_kind(new, old) and (likeness >= _RELATED or not is_fresh)
        return _SAME_PLACE if is_same or likeness >= _ALIKE else 0
    if by_rule or distance is None or is_fresh:
        return 0  # the same fault in a second place is a finding of its own
    return _NEARBY if distance <= _NEAR and likeness >= _ALIKE else 0


def _overlaps(text: list[str], other: list[str]) -> bool:
    return set(text) <= set(other) or set(other) <= set(text)


def _is_same_kind(new: Finding, old: Finding) -> bool:
    """A remark on a line must not hide a far worse fault in it."""
    related = new.category == old.category or {new.category, old.category} == _FAULTS
    return related and old.severity.rank - new.severity.rank < 2


def _distance(one: Finding, other: Finding) -> int:
    """0 if their lines overlap."""
    return max(one.lines[0] - other.line, other.lines[0] - one.line, 0)


def _likeness(one: Finding, other: Finding) -> float:
    titles = _words(one.title), _words(other.title)
    wholes = _words(f"{one.title} {one.body}"), _words(f"{other.title} {other.body}")
    return max(2 * len(a & b) / (len(a) + len(b) or 1) for a, b in (titles, wholes))


@lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    """Cut to five letters, which is stemming enough."""
    return frozenset(word[:5] for word in re.findall(r"[^\W_]{3,}|\d+", text.lower()) if word not in _FILLER)
