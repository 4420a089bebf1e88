"""`pullwright review --watch`: reviews the whole change once, and then what each save changes.

Findings are carried from save to save by `pullwright.review.history`, as they are from push to push.
"""

import asyncio
import itertools
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from difflib import SequenceMatcher
from pathlib import Path

from watchfiles import awatch

from app.cli.review.output import SourceListings, format_location
from app.cli.review.reviewer import LocalReviewer, LocalReviewInputs, ReviewTarget, open_inputs
from app.terminal import print_note
from pullwright.errors import PullwrightError
from pullwright.git.diff import FileDiff, Hunk, Line, Side, text_lines
from pullwright.review.findings import Finding, Judgement, Review, worst_first
from pullwright.review.history.rebase import HeadSnapshot, RebasedHistory
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from pullwright.review.history.update import carry_over, start_tracking
from pullwright.review.inputs import Change
from pullwright.review.triage import list_paths
from pullwright.text import count

ShowReview = Callable[[Review, SourceListings], None]

_MAX_LISTED_PATHS = 5


async def watch_saves(target: ReviewTarget, reviewer: LocalReviewer, show: ShowReview) -> None:
    """Review each save, until a signal stops the command."""
    task = asyncio.ensure_future(_watch(target, reviewer, show))
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _watch(target: ReviewTarget, reviewer: LocalReviewer, show: ShowReview) -> None:
    async with open_inputs(target) as inputs:
        session = _WatchSession(inputs, reviewer, show)
        folders = _folders_to_watch(inputs)
        saves = awatch(*folders, rust_timeout=200, yield_on_timeout=True, ignore_permission_denied=True)
        # The first review waits for the watcher's first tick, so that no save falls between the two.
        await anext(saves)
        await session.review_whole_change()
        print_note("Watching for saves. Ctrl-C stops.")
        async for events in saves:
            try:
                if events:
                    await session.review_save()
            except PullwrightError as error:  # such as a file that is gone for a moment
                print_note(f"This save was not reviewed: {error}")


def _folders_to_watch(inputs: LocalReviewInputs) -> set[Path]:
    """Return folders and never files, because many editors save by replacing the file with a new one."""
    if not inputs.target.is_whole_files:
        return {inputs.root}
    return {path if path.is_dir() else path.parent for path in inputs.paths}


class _WatchSession:
    """What has been reviewed and found since the command started."""

    def __init__(self, inputs: LocalReviewInputs, reviewer: LocalReviewer, show: ShowReview) -> None:
        self._inputs = inputs
        self._reviewer = reviewer
        self._show = show
        self._history = ReviewHistory()  # holds only open findings
        self._serials = itertools.count()
        self._last_saved = Change([])
        # This stays behind `_last_saved` when the model fails, so that the next review retries its part.
        self._last_reviewed = Change([])

    async def review_whole_change(self) -> None:
        change, skipped = await self._inputs.read()
        rebased = await self._advance_to(self._without_own_output(change), saved=[])
        review = await self._reviewer.review(self._inputs, self._last_saved)
        review.skipped += skipped
        self._show(review, SourceListings(self._last_saved, self._inputs.config))
        self._record(rebased, review)

    async def review_save(self) -> None:
        change, _ = await self._inputs.read()
        change = self._without_own_output(change)
        saved, open_before = diff_between_saves(self._last_saved, change).files, self._history.findings
        rebased = await self._advance_to(change, saved)
        if not saved:
            if gone := len(open_before) - len(rebased.findings):
                _print_event(f"Gone with their files' changes: {count(gone, 'finding')}.")
            return

        unreviewed = diff_between_saves(self._last_reviewed, change)
        _print_event(f"Changed: {list_paths([file.path for file in unreviewed.files], _MAX_LISTED_PATHS)}")
        prior_findings = [tracked.as_prior() for tracked in rebased.findings]
        review = await self._reviewer.review(self._inputs, unreviewed, prior_findings)
        review.judgement = Judgement()  # one save is too little to call untested or undocumented
        self._show(review, SourceListings(unreviewed, self._inputs.config))

        had_rule_findings = {tracked.finding.path for tracked in open_before if tracked.finding.rule}
        if paths := had_rule_findings.intersection(file.path for file in saved):
            await self._rescan(rebased, paths)
        self._record(rebased, review)

    async def _advance_to(self, change: Change, saved: list[FileDiff]) -> RebasedHistory:
        """Move the history onto a new save. A finding ends here if the save rewrote or deleted its line.

        A pull request's finding survives a reindented or moved line. Here that may well be the fix, and
        there is no thread to resolve by hand.
        """
        present = {file.path for file in change.files if file.status != "removed"}
        diffs = {file.path: file for file in saved}
        on_side: dict[Side, list[TrackedFinding]] = {"LEFT": [], "RIGHT": []}
        for tracked in self._history.findings:
            finding = tracked.finding
            if finding.path in present and not _is_rewritten(finding, diffs.get(finding.path)):
                on_side[finding.side].append(tracked)
        history = self._history.model_copy(update={"findings": on_side["RIGHT"]})
        rebased = await asyncio.to_thread(lambda: RebasedHistory(history, HeadSnapshot(change)))
        # Removed lines are numbered as in an earlier save, so findings on the left cannot be moved.
        rebased.findings = [tracked for tracked in rebased.findings if not tracked.edited] + on_side["LEFT"]
        self._history = carry_over(history, rebased).history
        self._last_saved = change
        # A file that went back to the base is reviewed from scratch if it changes again.
        self._last_reviewed = _only_files(self._last_reviewed, {file.path for file in change.files})
        return rebased

    async def _rescan(self, rebased: RebasedHistory, paths: set[str]) -> None:
        """Replace the rule findings in these files with those of a full scan.

        The review of a save does not report a line that was only moved or reindented, but its finding holds.
        """
        rules_only = replace(self._reviewer, model=None)
        scan = await rules_only.review(self._inputs, _only_files(self._last_saved, paths))
        by_model = [tracked for tracked in rebased.findings if not tracked.finding.rule]
        by_rules = [old for old in rebased.findings if old.finding.rule and old.finding.path not in paths]
        by_rules += self._track(rebased, scan.findings)
        rebased.findings = by_model + sorted(by_rules, key=lambda tracked: worst_first(tracked.finding))

    def _record(self, rebased: RebasedHistory, review: Review) -> None:
        """Print the earlier findings that the review neither fixes nor repeats, and add its own to them."""
        settled = {*review.fixed, *(finding.repeats for finding in review.findings)}
        shown = set(map(_finding_key, review.findings))
        still_open = [
            tracked
            for tracked in rebased.findings
            if tracked.id not in settled and _finding_key(tracked.finding) not in shown
        ]
        if still_open:
            print_note("Still open from earlier saves:")
        for finding in (tracked.finding for tracked in still_open):
            print_note(f"  {format_location(finding)}: {finding.severity} {finding.title}")
        rebased.findings = still_open + self._track(rebased, review.findings)
        self._history = carry_over(self._history, rebased).history
        if not review.interrupted:
            self._last_reviewed = self._last_saved

    def _track(self, rebased: RebasedHistory, findings: list[Finding]) -> list[TrackedFinding]:
        """Track each finding by the one line that the list of open findings shows."""
        at_one_line = (finding.moved_to(finding.line, finding.line) for finding in findings)
        return [start_tracking(finding, rebased.snapshot, next(self._serials)) for finding in at_one_line]

    def _without_own_output(self, change: Change) -> Change:
        """Leave out a file that this command's output is redirected to, which would be reviewed forever."""
        root = self._inputs.root
        return replace(change, files=[file for file in change.files if not _is_own_output(root / file.path)])


def diff_between_saves(previous: Change, current: Change) -> Change:
    """Return what differs between two versions of a change against the same base.

    A file that is back to what the base has is not in `current`, and so not in the result either.
    """
    previous_files = {file.path: file for file in previous.files}
    files, blobs = [], dict(current.blobs)
    for file in current.files:
        before = previous_files.get(file.path)
        if not before:
            files.append(file)
            continue
        old, new = previous.blobs.get(before.new_blob or ""), current.blobs.get(file.new_blob or "")
        if old is None or new is None:  # removed, or not text
            if (before.new_blob, before.kind) != (file.new_blob, file.kind):
                files.append(file)
        elif old != new and (hunks := tuple(_diff_lines(text_lines(old), text_lines(new)))):
            old_blob = f"\0saved {file.path}"
            blobs[old_blob] = old
            files.append(replace(file, status="modified", hunks=hunks, old_path=None, old_blob=old_blob))
    return replace(current, files=files, blobs=blobs, title="", description="", whole_files=False)


def _diff_lines(old: list[str], new: list[str]) -> Iterator[Hunk]:
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes():
        lines = []
        for operation, old_start, old_end, new_start, new_end in group:
            old_indexes, new_indexes = range(old_start, old_end), range(new_start, new_end)
            if operation == "equal":
                lines += [Line(" ", old[i], i + 1, i + 1 + new_start - old_start) for i in old_indexes]
            else:
                lines += [Line("-", old[i], i + 1, None) for i in old_indexes]
                lines += [Line("+", new[j], None, j + 1) for j in new_indexes]
        yield Hunk("", tuple(lines))


def _is_rewritten(finding: Finding, save: FileDiff | None) -> bool:
    """Return whether a save of the file ends the finding. Any save ends one that is about removed lines."""
    if not save:
        return False
    removed = {line.old for hunk in save.hunks for line in hunk.lines if line.sign == "-"}
    return finding.side == "LEFT" or finding.line in removed


def _finding_key(finding: Finding) -> tuple[str, int, str | None]:
    return finding.path, finding.line, finding.rule


def _only_files(change: Change, paths: set[str]) -> Change:
    return replace(change, files=[file for file in change.files if file.path in paths])


def _is_own_output(path: Path) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _print_event(text: str) -> None:
    print_note(f"\n{datetime.now():%X} {text}")
