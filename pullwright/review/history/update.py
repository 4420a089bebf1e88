"""Adds a review to a history: decides which findings are new, which are repeats and which are fixed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from pullwright.git.diff import Side
from pullwright.review.findings import DroppedFinding, Finding, Judgement, Review
from pullwright.review.history.fingerprints import FileFingerprint, digest, hunks_to_review
from pullwright.review.history.rebase import HeadSnapshot, HunkIndexes, RebasedHistory
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.severity import Severity

_MAX_DISTANCE = 3  # in lines
# Thresholds for the share of words that two findings have in common.
_SIMILAR = 0.6
_RELATED = 0.3
_INTERCHANGEABLE_CATEGORIES = {"bug", "security"}  # models waver between these two
_STOP_WORDS = re.compile(r"the|and|this|that|with|for|when|not|are|can|will|from|line")


@dataclass
class HistoryUpdate:
    """The updated history, and what one review changed in it."""

    history: ReviewHistory
    new: list[TrackedFinding] = field(default_factory=list)  # to be posted
    not_reproduced: list[TrackedFinding] = field(default_factory=list)  # disproved by a test in this review
    reproduced: list[TrackedFinding] = field(default_factory=list)  # posted before, and now shown by a test
    fixed: list[TrackedFinding] = field(default_factory=list)
    reopened: list[TrackedFinding] = field(default_factory=list)  # had been fixed or disproved
    repeats: list[Finding] = field(default_factory=list)  # already tracked, so not posted again
    suppressed: list[DroppedFinding] = field(default_factory=list)  # minor, in code that was reviewed before


def carry_over(history: ReviewHistory, rebased: RebasedHistory) -> HistoryUpdate:
    """Move the history to a new head without a review, as when the patch has not changed."""
    snapshot = rebased.snapshot
    unread = hunks_to_review(history.patch, snapshot.patch)
    return HistoryUpdate(_history_at(history, snapshot, rebased.findings, unread))


def update_history(
    history: ReviewHistory, rebased: RebasedHistory, review: Review, hunks_read: HunkIndexes | None
) -> HistoryUpdate:
    """Add a review of the new head to the history.

    `hunks_read` are the hunks that the model was given, or None if it was given all of them. The findings
    of `rebased` are changed in place, so it cannot be used again.
    """
    update, snapshot = HistoryUpdate(history), rebased.snapshot
    reported = [*review.findings, *review.not_reproduced]
    matches = _match_findings(reported, rebased)
    seen_again: set[str] = set()
    for index, finding in enumerate(reported):
        tracked, serial = matches.get(index), len(history.findings) + index
        if tracked and _is_revived(tracked, finding) and not tracked.was_open:
            # It was never posted, so it has no thread to reopen, and starts again as a new finding.
            rebased.findings.remove(tracked)
            matches = {other: match for other, match in matches.items() if match is not tracked}
            update.new.append(start_tracking(finding, snapshot, serial))
        elif tracked:
            update.repeats.append(finding)
            if tracked.id not in seen_again:
                _record_repeat(tracked, finding, snapshot, update)
            seen_again.add(tracked.id)
        elif hunks_read is not None and _is_minor_in_reviewed_code(finding, rebased, hunks_read):
            reason = "In code that had been reviewed."
            update.suppressed.append(DroppedFinding(finding=finding, cause="already reviewed", reason=reason))
        elif finding.is_disproved:
            update.not_reproduced.append(start_tracking(finding, snapshot, serial))
        else:
            update.new.append(start_tracking(finding, snapshot, serial))

    for tracked in rebased.findings:
        if tracked.state == "open" and tracked.id not in seen_again and _is_fixed(tracked, review):
            tracked.state = "fixed"
            update.fixed.append(tracked)

    by_id = {tracked.id: tracked for tracked in (*rebased.findings, *update.new, *update.not_reproduced)}
    previous = history.last if hunks_read is not None else None
    unread = _still_unread(snapshot, review, hunks_read)
    update.history = _history_at(history, snapshot, list(by_id.values()), unread)
    update.history.last = _for_whole_change(review, previous, update.history.patch)
    update.history.last.dropped = [*review.dropped, *update.suppressed]
    return update


def start_tracking(finding: Finding, snapshot: HeadSnapshot, serial: int) -> TrackedFinding:
    """Wrap a new finding. `serial` keeps the ids of otherwise identical findings apart."""
    text = snapshot.hashes_at(finding)
    return TrackedFinding(
        id=digest(finding.path, finding.rule or finding.title, text, snapshot.change.head, serial),
        finding=finding,
        state="not reproduced" if finding.is_disproved else "open",
        was_open=not finding.is_disproved,
        text=text,
        gist=snapshot.code_fingerprint_at(finding),
        in_diff=snapshot.is_in_diff(finding),
    )


def _is_revived(tracked: TrackedFinding, repeat: Finding) -> bool:
    """Return whether a disproved finding counts again, because the code changed or a test now shows it."""
    has_new_grounds = tracked.edited or repeat.evidence is not None
    return tracked.state == "not reproduced" and has_new_grounds and not repeat.is_disproved


def _record_repeat(
    tracked: TrackedFinding, repeat: Finding, snapshot: HeadSnapshot, update: HistoryUpdate
) -> None:
    """Update a tracked finding from its repeat. It keeps its wording, which is what its thread shows."""
    old = tracked.finding
    was_reproduced = old.evidence is not None and not tracked.edited
    is_revived = _is_revived(tracked, repeat)

    copied = ["path", "side", "start_line", "line", "file_level", "rule"]
    if repeat.file_level and repeat.path == old.path:
        copied = []  # the repeat has no better location to offer
    if repeat.severity.at_least(Severity.HIGH) and not old.severity.at_least(repeat.severity):
        copied.append("severity")  # or the check and the verdict would miss that it has become serious
    if is_revived or (repeat.reproduction and not was_reproduced):
        copied += ["reproduction", "evidence"]
    tracked.finding = old.model_copy(update={name: getattr(repeat, name) for name in copied})
    tracked.text = snapshot.hashes_at(tracked.finding)
    tracked.gist = snapshot.code_fingerprint_at(tracked.finding)
    tracked.in_diff = snapshot.is_in_diff(tracked.finding)
    tracked.edited = False

    if tracked.state == "dismissed":
        return
    if repeat.is_disproved and not was_reproduced:
        if tracked.state == "open":
            tracked.state = "not reproduced"
            update.not_reproduced.append(tracked)
    elif tracked.state == "fixed" or is_revived:
        tracked.state = "open"
        update.reopened.append(tracked)
    elif repeat.evidence and not was_reproduced:
        update.reproduced.append(tracked)


def _is_minor_in_reviewed_code(finding: Finding, rebased: RebasedHistory, hunks_read: HunkIndexes) -> bool:
    """Return whether this is a minor finding in unchanged lines of a hunk that the model was given again.

    A model finds something in any code, each time it looks. But it reaches lines that it was not given
    only by following the effects of the push, so a finding there is worth posting.
    """
    if finding.rule or finding.evidence or finding.file_level or finding.severity.at_least(Severity.HIGH):
        return False
    if rebased.snapshot.hunks_at(finding).isdisjoint(hunks_read.get(finding.path, ())):
        return False
    file = rebased.reviewed_patch.get(finding.path)
    was_read = file is not None and file.unread is None
    line_map = rebased.line_map(finding.path, finding.side)
    return was_read and all(map(line_map.is_unchanged_with_context, finding.lines))


def _is_fixed(tracked: TrackedFinding, review: Review) -> bool:
    """Return whether an open finding that the review did not repeat counts as fixed."""
    if tracked.finding.rule:
        return True  # the rules always scan the whole change
    # The model's silence counts only for lines that were edited, in a file that it read.
    was_edited_and_read = tracked.edited and tracked.finding.path not in review.unread
    return was_edited_and_read or tracked.id in review.fixed


def _still_unread(snapshot: HeadSnapshot, review: Review, hunks_read: HunkIndexes | None) -> HunkIndexes:
    """Return the hunks that the model did not read. Skipped files count, in case the config changes."""
    if hunks_read is None:
        hunks_read = {path: range(len(file.hunks)) for path, file in snapshot.patch.items()}
    missed = {*review.unread, *(file.path for file in review.skipped)}
    return {path: hunks for path, hunks in hunks_read.items() if path in missed or not review.model}


def _history_at(
    history: ReviewHistory, snapshot: HeadSnapshot, findings: list[TrackedFinding], unread: HunkIndexes
) -> ReviewHistory:
    """Return a copy of the history at the new head, with the line hashes that the next review will need."""
    patch = {
        path: file.model_copy(update={"unread": sorted(unread[path]) if path in unread else None})
        for path, file in snapshot.patch.items()
    }
    needed: set[tuple[str, Side]] = {(path, "RIGHT") for path in patch if path not in unread}
    needed |= {(tracked.finding.path, tracked.finding.side) for tracked in findings}
    sketches = {key: snapshot.line_hashes(*key) for key in needed}
    commits = {"head": snapshot.change.head, "base": snapshot.change.base}
    return history.model_copy(update={**commits, "patch": patch, "sketches": sketches, "findings": findings})


def _for_whole_change(review: Review, previous: Review | None, patch: dict[str, FileFingerprint]) -> Review:
    """Return the review to store: without findings, and combined with `previous` if that is given."""
    stored = review.model_copy(update={"findings": [], "not_reproduced": [], "attempts": []})
    if previous and review.model:
        stored.reviewed = sum(
            file.unread is None or len(file.unread) < len(file.hunks) for file in patch.values()
        )
        if review.status == "failed" and stored.reviewed:
            stored.status = "partial"
        stored.what_changed = previous.what_changed or review.what_changed
        if review.judgement == Judgement():
            stored.judgement = previous.judgement
    return stored


# Deduplication across reviews: recognises a tracked finding although its lines moved or its wording changed.


class _Match(IntEnum):
    """How certain it is that a finding repeats a tracked one, from least to most."""

    NONE = 0
    MOVED = 1  # the same code, somewhere else
    NEARBY = 2  # similar wording, a few lines away or at file level
    REPLACED = 3  # on the lines that replaced the tracked finding's
    SAME_LINES = 4  # from here up, several findings can repeat the same tracked one
    NAMED = 5  # the model says that it is a repeat


def _match_findings(findings: Sequence[Finding], rebased: RebasedHistory) -> dict[int, TrackedFinding]:
    """Return the tracked finding that each finding repeats, by its index in `findings`."""
    ranked = []
    for index, tracked_index in _candidate_pairs(findings, rebased):
        finding, tracked = findings[index], rebased.findings[tracked_index]
        if match := _compare(finding, tracked, rebased):
            similarity, distance = _similarity(finding, tracked.finding), _distance(finding, tracked.finding)
            best_first = (-match, tracked.state == "fixed", -similarity, distance)
            ranked.append((best_first, index, tracked_index, match))

    matches: dict[int, TrackedFinding] = {}
    taken = set()
    for _, index, tracked_index, match in sorted(ranked):
        if index not in matches and (tracked_index not in taken or match >= _Match.SAME_LINES):
            matches[index] = rebased.findings[tracked_index]
            taken.add(tracked_index)
    return matches


def _candidate_pairs(findings: Sequence[Finding], rebased: RebasedHistory) -> Iterator[tuple[int, int]]:
    """Yield the indexes of the findings and tracked findings that could match, to avoid comparing all."""
    by_id = {tracked.id: index for index, tracked in enumerate(rebased.findings)}
    by_line, by_text = defaultdict(set), defaultdict(set)
    by_file, file_level_by_file = defaultdict(set), defaultdict(set)
    for index, tracked in enumerate(rebased.findings):
        old = tracked.finding
        for line in range(old.lines.start - _MAX_DISTANCE, old.lines.stop + _MAX_DISTANCE):
            by_line[old.path, line].add(index)
        by_file[old.path].add(index)
        if old.file_level:
            file_level_by_file[old.path].add(index)
        if tracked.edited:
            by_text[tuple(tracked.text)].add(index)

    for index, new in enumerate(findings):
        candidates = set(by_file[new.path] if new.file_level else file_level_by_file[new.path])
        candidates |= by_text[tuple(rebased.snapshot.hashes_at(new))]
        for line in new.lines:
            candidates |= by_line[new.path, line]
        if new.repeats in by_id:
            candidates.add(by_id[new.repeats])
        yield from ((index, tracked_index) for tracked_index in candidates)


def _compare(new: Finding, tracked: TrackedFinding, rebased: RebasedHistory) -> _Match:
    old, text = tracked.finding, rebased.snapshot.hashes_at(new)
    if not (new.rule and old.rule):
        if new.severity.at_least(Severity.HIGH) and _is_far_worse(new, old):
            return _Match.NONE  # however alike they are, a minor finding must not hide a serious one
        shares_code = set(text) <= set(tracked.text) or set(tracked.text) <= set(text)
        if new.repeats == tracked.id and (new.path == old.path or shares_code):
            return _Match.NAMED
    if new.file_level or old.file_level:
        is_repeat = new.path == old.path and _similarity(new, old) >= _SIMILAR
        return _Match.NEARBY if is_repeat else _Match.NONE
    if new.side != old.side or (new.rule and old.rule and new.rule != old.rule):
        return _Match.NONE
    if tracked.edited:
        return _compare_with_edited(new, old, has_same_code=text == tracked.text)
    return _compare_with_unedited(new, tracked, rebased)


def _compare_with_edited(new: Finding, old: Finding, *, has_same_code: bool) -> _Match:
    """Compare with a tracked finding whose lines are gone: they were either rewritten in place or moved."""
    is_related = bool(new.rule and old.rule) or _similarity(new, old) >= _RELATED
    if new.path == old.path and _distance(new, old) == 0:
        is_repeat = is_related or (has_same_code and _is_same_kind(new, old))
        return _Match.REPLACED if is_repeat else _Match.NONE
    return _Match.MOVED if has_same_code and is_related else _Match.NONE


def _compare_with_unedited(new: Finding, tracked: TrackedFinding, rebased: RebasedHistory) -> _Match:
    """Compare with a tracked finding whose lines are still there."""
    old = tracked.finding
    if new.path != old.path:
        return _Match.NONE
    are_both_rules = bool(new.rule and old.rule)
    similarity = 1 if are_both_rules else _similarity(new, old)
    distance = _distance(new, old)
    is_on_new_lines = all(map(rebased.line_map(new.path, new.side).is_new, new.lines))
    if distance == 0:
        is_on_same_code = not is_on_new_lines or tracked.id in rebased.reformatted
        is_reworded = _is_same_kind(new, old) and (is_on_same_code or similarity >= _RELATED)
        return _Match.SAME_LINES if is_reworded or similarity >= _SIMILAR else _Match.NONE
    if are_both_rules or is_on_new_lines:
        return _Match.NONE  # the same mistake in a second place is a finding of its own
    return _Match.NEARBY if distance <= _MAX_DISTANCE and similarity >= _SIMILAR else _Match.NONE


def _is_same_kind(new: Finding, old: Finding) -> bool:
    """Return whether the category and severity agree. A nit on a line must not hide a serious bug in it."""
    categories = {new.category, old.category}
    has_same_category = len(categories) == 1 or categories == _INTERCHANGEABLE_CATEGORIES
    return has_same_category and not _is_far_worse(new, old)


def _is_far_worse(new: Finding, old: Finding) -> bool:
    return old.severity.rank - new.severity.rank >= 2


def _distance(one: Finding, other: Finding) -> int:
    """Return how many lines apart two findings are, or 0 if they overlap."""
    return max(one.lines[0] - other.line, other.lines[0] - one.line, 0)


def _similarity(one: Finding, other: Finding) -> float:
    """Return the Dice coefficient of the words in the titles or in the whole texts, whichever is higher."""
    titles = _word_stems(one.title), _word_stems(other.title)
    whole_texts = _word_stems(f"{one.title} {one.body}"), _word_stems(f"{other.title} {other.body}")
    return max(2 * len(a & b) / (len(a) + len(b) or 1) for a, b in (titles, whole_texts))


@lru_cache(maxsize=1024)
def _word_stems(text: str) -> frozenset[str]:
    """Return the words cut to five letters, which is enough stemming for this purpose."""
    words = re.findall(r"[^\W_]{3,}|\d+", text.lower())
    return frozenset(word[:5] for word in words if not _STOP_WORDS.fullmatch(word))
