"""What changed between two saves, and what became of the findings from before.

`pullwright review --watch`: the whole change once, then what each save changes.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from difflib import SequenceMatcher
from pathlib import Path

from watchfiles import awatch

from app.cli.review.output import SourceListings, follow, place_of
from app.cli.review.reviewer import LocalReviewer
from app.cli.review.target import LocalReviewInputs, ReviewTarget, open_inputs
from app.terminal import print_note
from pullwright.errors import PullwrightError
from pullwright.git.diff import FileDiff, Hunk, Line, text_lines
from pullwright.review.findings import Finding, Judgement, Review
from pullwright.review.inputs import Change, PriorFinding
from pullwright.text import count


def diff_between_saves(saved: Change, now: Change) -> Change:
    """Both are whole changes. A file that is back to what the base has is in neither `now` nor the result."""
    before = {file.path: file for file in saved.files}
    files, blobs = [], dict(now.blobs)
    for file in now.files:
        if not (earlier := before.get(file.path)):
            files.append(file)
            continue
        old, new = saved.blobs.get(earlier.new_blob or ""), now.blobs.get(file.new_blob or "")
        if old is None or new is None:  # removed, or not text
            files += [file] if (earlier.new_blob, earlier.kind) != (file.new_blob, file.kind) else []
        elif hunks := tuple(_hunks(text_lines(old), text_lines(new)) if old != new else ()):
            blobs[key := f"\0saved {file.path}"] = old
            files.append(replace(file, status="modified", hunks=hunks, old_path=None, old_blob=key))
    return replace(now, files=files, blobs=blobs, title="", description="", whole_files=False)


def _hunks(old: list[str], new: list[str]) -> Iterator[Hunk]:
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes():
        lines = []
        for kind, start, end, first, last in group:
            if kind == "equal":
                lines += [Line(" ", old[n], n + 1, n - start + first + 1) for n in range(start, end)]
            else:
                lines += [Line("-", old[n], n + 1, None) for n in range(start, end)]
                lines += [Line("+", new[n], None, n + 1) for n in range(first, last)]
        yield Hunk("", tuple(lines))


@dataclass(frozen=True)
class Standing:
    """Findings of earlier saves whose lines have not changed since."""

    findings: list[Finding] = field(default_factory=list)

    def after(self, step: Change, now: Change) -> "Standing":
        edited = {file.path: file for file in step.files}
        present = {file.path for file in now.files if file.status != "removed"}
        moved = (_moved(finding, edited.get(finding.path)) for finding in self.findings)
        return Standing([finding for finding in moved if finding and finding.path in present])

    def earlier(self) -> list[PriorFinding]:
        return [
            PriorFinding(str(number), finding.path, finding.line, finding.title, finding.body)
            for number, finding in enumerate(self.findings)
        ]

    def besides(self, review: Review) -> list[Finding]:
        """Those that the review neither saw mended nor reports again."""
        settled = {*review.fixed, *(finding.repeats for finding in review.findings)}
        again = {(finding.path, finding.line, finding.rule) for finding in review.findings}
        return [
            finding
            for number, finding in enumerate(self.findings)
            if str(number) not in settled and (finding.path, finding.line, finding.rule) not in again
        ]


def _moved(finding: Finding, file: FileDiff | None) -> Finding | None:
    if not file:
        return finding
    line, kept = follow(file, finding.line)
    return finding.model_copy(update={"line": line}) if kept and finding.side == "RIGHT" else None


Show = Callable[[Review, SourceListings], None]
_MOST_NAMES = 5


async def watch(target: ReviewTarget, reviewer: LocalReviewer, show: Show) -> None:
    """Until a signal ends it."""
    task = asyncio.ensure_future(_watch(target, reviewer, show))
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _watch(target: ReviewTarget, reviewer: LocalReviewer, show: Show) -> None:
    async with open_inputs(target) as subject:
        rounds = _Rounds(subject, reviewer, show)
        # The first review waits for the watcher's first tick, so that no save falls between the two.
        saves = awatch(
            *_folders(subject), rust_timeout=200, yield_on_timeout=True, ignore_permission_denied=True
        )
        await anext(saves)
        await rounds.first()
        print_note("Watching for saves. Ctrl-C stops.")
        async for events in saves:
            try:
                if events:
                    await rounds.next()
            except PullwrightError as error:  # such as a file that is gone for a moment
                print_note(f"This save was not reviewed: {error}")


class _Rounds:
    def __init__(self, subject: LocalReviewInputs, reviewer: LocalReviewer, show: Show) -> None:
        self._subject = subject
        self._reviewer = reviewer
        self._show = show
        self._seen = Change([])
        self._reviewed = Change([])  # behind `_seen` after the model has failed, so that it gets another try
        self._standing = Standing()

    async def first(self) -> None:
        change, skipped = await self._subject.read()
        self._seen = change = self._without_own_output(change)
        review = await self._reviewer.review(self._subject, change)
        self._finish(review.model_copy(update={"skipped": review.skipped + skipped}), change, Standing())

    async def next(self) -> None:
        now = self._without_own_output((await self._subject.read())[0])
        saved, present = diff_between_saves(self._seen, now), {file.path for file in now.files}
        # A file that went back to the base starts afresh.
        self._reviewed = replace(self._reviewed, files=[f for f in self._reviewed.files if f.path in present])
        self._seen, before = now, self._standing
        self._standing = standing = before.after(saved, now)
        if not saved.files:
            if gone := len(before.findings) - len(standing.findings):
                print_note(f"\n{datetime.now():%X} Gone with their files' changes: {count(gone, 'finding')}.")
            return
        step = diff_between_saves(self._reviewed, now)
        names = [file.path for file in step.files]
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        print_note(f"\n{datetime.now():%X} Changed: {', '.join(names[:_MOST_NAMES])}{more}")
        review = await self._reviewer.review(self._subject, step, standing.earlier())
        if sum(bool(f.rule) for f in standing.findings) < sum(bool(f.rule) for f in before.findings):
            # Lines that a save only moves or re-indents are no news to it, though their finding still holds.
            whole = await replace(self._reviewer, model=None).review(self._subject, now)
            standing = Standing([*(f for f in standing.findings if not f.rule), *whole.findings])
        # One save is too little to call untested or undocumented.
        self._finish(review.model_copy(update={"judgement": Judgement()}), step, standing)

    def _finish(self, review: Review, change: Change, standing: Standing) -> None:
        self._show(review, SourceListings(change, self._subject.config))
        if others := standing.besides(review):
            print_note("Still open from earlier saves:")
            for finding in others:
                print_note(f"  {place_of(finding)}: {finding.severity} {finding.title}")
        self._standing = Standing(others + review.findings)
        if not review.interrupted:
            self._reviewed = self._seen

    def _without_own_output(self, change: Change) -> Change:
        """Or output that is sent to a file in the tree would be reviewed without end."""
        root = self._subject.root
        return replace(change, files=[file for file in change.files if not _is_output(root / file.path)])


def _is_output(path: Path) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _folders(subject: LocalReviewInputs) -> set[Path]:
    """Never a file itself: many editors save by putting a new file in its place."""
    if not subject.target.is_whole_files:
        return {subject.root}
    return {path if path.is_dir() else path.parent for path in subject.paths}
