"""`pullwright review --watch`: reviews the whole change once, and then what each save changes.

Findings are carried from save to save by `pullwright.review.history`, as they are from push to push.
"""

import asyncio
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
from app.cli.review.reviewer import LocalReviewer
from app.cli.review.target import LocalReviewInputs, ReviewTarget, open_inputs
from app.terminal import print_note
from pullwright.errors import PullwrightError
from pullwright.git.diff import Hunk, Line, text_lines
from pullwright.review.dedup import deduplicate
from pullwright.review.findings import Finding, Judgement, Review
from pullwright.review.history.rebase import HeadSnapshot, RebasedHistory
from pullwright.review.history.state import ReviewHistory
from pullwright.review.history.update import carry_over, update_history
from pullwright.review.inputs import Change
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
        self._history = ReviewHistory()
        self._last_saved = Change([])
        # This stays behind `_last_saved` when the model fails, so that the next review retries its part.
        self._last_reviewed = Change([])

    async def review_whole_change(self) -> None:
        change, skipped = await self._inputs.read()
        self._last_saved = change = self._without_own_output(change)
        review = await self._reviewer.review(self._inputs, change)
        review.skipped += skipped
        self._show(review, SourceListings(change, self._inputs.config))
        self._record(await self._rebase_onto(change), review, review.findings)

    async def review_save(self) -> None:
        change, _ = await self._inputs.read()
        change = self._without_own_output(change)
        has_new_lines = bool(diff_between_saves(self._last_saved, change).files)
        self._last_saved = change
        # A file that went back to the base is reviewed from scratch if it changes again.
        self._last_reviewed = _only_files(self._last_reviewed, {file.path for file in change.files})
        rebased = await self._rebase_onto(change)
        if not has_new_lines:
            self._carry_over(rebased)
            return

        save = diff_between_saves(self._last_reviewed, change)
        _print_event(f"Changed: {_list_paths([file.path for file in save.files])}")
        prior_findings = [tracked.as_prior() for tracked in rebased.findings if tracked.is_current]
        review = await self._reviewer.review(self._inputs, save, prior_findings)
        review.judgement = Judgement()  # one save is too little to call untested or undocumented
        listings = SourceListings(save, self._inputs.config)
        self._show(review, listings)

        shown = [_on_current_lines(finding, listings) for finding in review.findings]
        older_rule_findings = await self._older_rule_findings(rebased, save)
        self._record(rebased, review, deduplicate(shown + older_rule_findings))
        self._print_still_open(shown)

    async def _rebase_onto(self, change: Change) -> RebasedHistory:
        return await asyncio.to_thread(lambda: RebasedHistory(self._history, HeadSnapshot(change)))

    def _carry_over(self, rebased: RebasedHistory) -> None:
        """Handle a save that changed nothing, or only took files back to the base."""
        open_before = len(self._still_open())
        self._history = carry_over(self._history, rebased).history
        if gone := open_before - len(self._still_open()):
            _print_event(f"Gone with their files' changes: {count(gone, 'finding')}.")

    async def _older_rule_findings(self, rebased: RebasedHistory, save: Change) -> list[Finding]:
        """Return the rule findings of earlier saves that still hold.

        The history takes a rule finding as fixed unless it is reported again, but the review of a save
        reports only what is new. So if the save touches a file that has one, its files are scanned again.
        """
        by_rules = [
            tracked for tracked in rebased.findings if tracked.state == "open" and tracked.finding.rule
        ]
        saved_paths = {file.path for file in save.files}
        findings = [
            tracked.finding
            for tracked in by_rules
            if not tracked.edited and tracked.finding.path not in saved_paths
        ]
        if any(tracked.finding.path in saved_paths for tracked in by_rules):
            rules_only = replace(self._reviewer, model=None)
            rescan = await rules_only.review(self._inputs, _only_files(self._last_saved, saved_paths))
            findings += rescan.findings
        return findings

    def _record(self, rebased: RebasedHistory, review: Review, findings: list[Finding]) -> None:
        review = review.model_copy(update={"findings": findings})
        self._history = update_history(self._history, rebased, review, hunks_read=None).history
        if not review.interrupted:
            self._last_reviewed = self._last_saved

    def _still_open(self) -> list[Finding]:
        """Return the open findings whose lines have not changed since they were reported."""
        return [tracked.finding for tracked in self._history.open_findings() if not tracked.edited]

    def _print_still_open(self, just_shown: list[Finding]) -> None:
        shown = {(finding.place, finding.rule) for finding in just_shown}
        others = [finding for finding in self._still_open() if (finding.place, finding.rule) not in shown]
        if others:
            print_note("Still open from earlier saves:")
        for finding in others:
            print_note(f"  {format_location(finding)}: {finding.severity} {finding.title}")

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
                lines += [
                    Line(" ", old[i], i + 1, j + 1) for i, j in zip(old_indexes, new_indexes, strict=True)
                ]
            else:
                lines += [Line("-", old[i], i + 1, None) for i in old_indexes]
                lines += [Line("+", new[j], None, j + 1) for j in new_indexes]
        yield Hunk("", tuple(lines))


def _on_current_lines(finding: Finding, listings: SourceListings) -> Finding:
    """Move a finding off lines that the save removed, since the history knows only the base and the head."""
    if finding.side == "RIGHT":
        return finding
    line = listings.current_line(finding)
    return finding.moved_to(line, line, side="RIGHT")


def _only_files(change: Change, paths: set[str]) -> Change:
    return replace(change, files=[file for file in change.files if file.path in paths])


def _is_own_output(path: Path) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _list_paths(paths: list[str]) -> str:
    listed = ", ".join(paths[:_MAX_LISTED_PATHS])
    remaining = len(paths) - _MAX_LISTED_PATHS
    return f"{listed} and {remaining} more" if remaining > 0 else listed


def _print_event(text: str) -> None:
    print_note(f"\n{datetime.now():%X} {text}")
