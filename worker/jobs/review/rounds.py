"""Has the engine review what is new at a head, and takes the result into the pull request's history."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from pullwright.errors import PullwrightError
from pullwright.review.findings import Finding, Review
from pullwright.review.history.fingerprints import digest, hunks_to_review, is_same_patch
from pullwright.review.history.rebase import HeadSnapshot, RebasedHistory, RevertDetector, has_lost_edits
from pullwright.review.history.state import ReviewHistory
from pullwright.review.history.update import HistoryUpdate, carry_over, update_history
from pullwright.review.inputs import Change, RevertedLines, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.scratch import remove_tree
from pullwright.text import count
from worker.github.review_wording import Round, headline
from worker.jobs.context import JobContext, job_sandbox_settings
from worker.jobs.review.inputs import Subject, background
from worker.jobs.review.showing import show_review
from worker.runs.store import RunLog

_MAX_DROPPED_FILES = 100  # each is read from the head with a git call of its own


@dataclass(frozen=True)
class Wish:
    asked: bool  # by someone with write access, in a comment or with the re-run button
    awaits_reply: bool
    full: bool
    trusted: bool  # the code is from people with write access
    may_run: bool  # the change's code, in a sandbox


def setup_of(context: JobContext, subject: Subject) -> str:
    config = subject.loaded.config.model_dump_json(exclude_defaults=True, exclude={"agent"})
    return digest(config, context.model and context.model.name)


async def play_round(
    context: JobContext, subject: Subject, history: ReviewHistory, wish: Wish
) -> tuple[Round, Change]:
    change, setup = await subject.change(context), setup_of(context, subject)
    version = await _version(change, [known.finding for known in history.findings])
    passage = await asyncio.to_thread(RebasedHistory, history, version)
    wants_tests = wish.asked and wish.may_run and subject.loaded.config.review.reproduce
    retests = _untested(passage) if wants_tests and context.model else []
    settled = history.setup == setup and not history.current_review().interrupted
    if settled and not (wish.full or retests) and is_same_patch(history.patch, version.patch):
        await context.run.step("review", "The patch is the same as the last one that was reviewed.")
        return Round(await asyncio.to_thread(carry_over, history, passage), None, history.head), change

    only: dict[str, set[int]] | None = None
    undone: list[RevertedLines] = []
    if history.last and not wish.full:
        only = hunks_to_review(passage.reviewed_patch, version.patch)
        for finding in retests:
            only.setdefault(finding.path, set()).update(version.hunks_at(finding))
        if context.model and has_lost_edits(passage.reviewed_patch, version.patch):
            reverts = await _reverts(context, history, passage)
            undone = await asyncio.to_thread(_readable, reverts, history) if reverts else []
            # Any of the rest may rely on what was taken back, so the model reads all of it again.
            if not reverts or await asyncio.to_thread(reverts.has_reverts_outside, only):
                await context.run.step("review", "Part of the change was taken back, so all of it is read.")
                only = None
    options = replace(
        await _options(context, subject, passage, wish), hunks_to_read=only, reverted=undone, retests=retests
    )
    result = await _review(context, subject, change, options)
    version.unchanged_files |= await _unchanged_files(change, [*result.findings, *result.not_reproduced])
    step = await asyncio.to_thread(update_history, history, passage, result, only)
    step.history.setup = setup
    await _record(context.run, result, step)
    return Round(step, result, history.head, wish.may_run), change


async def _reverts(
    context: JobContext, history: ReviewHistory, passage: RebasedHistory
) -> RevertDetector | None:
    """Compares with the head that was last reviewed. Failing that it gives None, which counts as a revert."""
    git, version = context.git, passage.snapshot
    dropped = {passage.new_path(path) for path in history.patch} - version.files.keys()
    if not (history.base and history.head) or len(dropped) > _MAX_DROPPED_FILES:
        return None
    try:
        if not await git.repo.resolve(f"{history.head}^{{commit}}"):  # after a force-push, on another worker
            await git.fetch_one("reviewed", history.head)
        previous = await Change.between(git.repo, history.base, history.head)
    except PullwrightError:
        return None
    version.unchanged_files |= {path: await version.change.read(path) or b"" for path in dropped}
    return await asyncio.to_thread(RevertDetector, previous, passage)


def _readable(reverts: RevertDetector, history: ReviewHistory) -> list[RevertedLines]:
    """Leaves out files that the model did not read then, such as lock files."""
    read = {path for path, file in history.patch.items() if file.unread is None}
    return [each for each in reverts.reverted_lines() if each.source.path in read]


async def _options(
    context: JobContext, subject: Subject, passage: RebasedHistory, wish: Wish
) -> ReviewOptions:
    sandbox = await job_sandbox_settings(context, fork=not subject.own_branch)
    return replace(
        await background(context, subject, passage.snapshot.change) if context.model else ReviewOptions(),
        prior_findings=[known.as_prior() for known in passage.findings if known.is_current],
        trusted=wish.trusted,
        sandbox=partial(open_sandbox, sandbox) if wish.may_run else None,
    )


async def _review(context: JobContext, subject: Subject, change: Change, options: ReviewOptions) -> Review:
    folder = context.settings.work_dir / context.run.id
    try:
        return await review(change, subject.loaded.config, context.model, replace(options, scratch=folder))
    finally:
        await asyncio.to_thread(remove_tree, folder)  # with what an attempt that was killed left


def _untested(passage: RebasedHistory) -> list[Finding]:
    """The model's serious findings that are open, in the diff, and have had no test."""
    return [
        known.finding.model_copy(update={"repeats": known.id})
        for known in passage.findings
        if known.state == "open"
        and not (known.tested or known.edited)
        and known.finding.source == "model"
        and known.finding.is_serious_bug
        and passage.snapshot.hunks_at(known.finding)
    ]


async def _version(change: Change, findings: list[Finding]) -> HeadSnapshot:
    return await asyncio.to_thread(HeadSnapshot, change, await _unchanged_files(change, findings))


async def _unchanged_files(change: Change, findings: list[Finding]) -> dict[str, bytes]:
    paths = {finding.path for finding in findings} - {file.path for file in change.files}
    return {path: await change.read(path) or b"" for path in paths}


async def _record(run: RunLog, result: Review, step: HistoryUpdate) -> None:
    """All that is not posted can be looked up in the run."""
    await run.save("result", result)
    await show_review(run, result, step)
    for dropped in (*result.dropped, *step.suppressed):
        await run.step("dropped", f"{_named(dropped.finding)}\n{dropped.finding.body}\nWhy: {dropped.reason}")
    for attempt in result.attempts:
        ran = attempt.evidence
        test = f"\n{ran.test}\n$ {ran.command}\n{ran.output}" if ran else ""
        await run.step(
            attempt.outcome, f"{attempt.path}:{attempt.line} {attempt.title}\n{attempt.reason}{test}"
        )
    repeats = f"; {count(len(step.repeats), 'repeat')} not posted" if step.repeats else ""
    await run.step("review", headline(step.history) + repeats)


def _named(finding: Finding) -> str:
    return f"{finding.place} {finding.title}"
