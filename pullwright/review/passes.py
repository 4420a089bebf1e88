"""The model's part of a review: it reads the diff, tries to refute what it found, and tests the worst."""

import asyncio
from collections.abc import Callable

from pullwright.model.errors import ContentFiltered, LimitReached
from pullwright.review.coverage import Coverage
from pullwright.review.dedup import deduplicate
from pullwright.review.findings import DroppedFinding, Finding, PassReport
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import MOST_WRAPPED, Batch, excerpt_of, pack
from pullwright.review.llm.prior_findings import really_fixed
from pullwright.review.llm.read import Prompter, Reader, Reading, sum_up
from pullwright.review.llm.refute import refute
from pullwright.review.llm.suggestions import with_sound_suggestion
from pullwright.review.llm.validate import vet
from pullwright.review.model_review import ModelReview
from pullwright.review.reproduce import reproduce
from pullwright.review.triage import Triage
from pullwright.severity import Severity
from pullwright.text import count

_TOO_LONG = (
    f"A file's long lines hold over {MOST_WRAPPED:,} characters, so they were cut for the model. "
    "If it needs no review, list it in `review.ignore`"
)
_UNPLACED = "The model reported a serious finding in a file that was not found, while it read other files"


async def run_passes(case: ReviewContext, triage: Triage, on_asking: Callable[[], None]) -> ModelReview:
    """What was and was not read goes in `triage.coverage`. After `on_asking` it mostly waits."""
    result = ModelReview(usage=case.inquiry.usage)
    judged = triage.is_whole and not case.change.whole_files
    prompter, batches = await asyncio.to_thread(_prepare, case, triage, judged)
    on_asking()
    reading = await Reader(case.inquiry, prompter).read(batches)
    _account(reading, triage.coverage, case)
    result.what_changed, result.judgement = await sum_up(case, reading.answers, judged and not reading.losses)

    vetted, result.dropped = await _validate(case, reading, triage)
    for finding in map(prompter.earlier.identified, await asyncio.to_thread(deduplicate, vetted)):
        result.findings.append(await with_sound_suggestion(finding, case.files))
    result.fixed = await really_fixed(case, prompter.earlier.fixed(reading.answers, result.findings))

    reports = []
    if case.options.refute:
        refutation = await refute(case, result.findings)
        result.findings = refutation.kept
        result.dropped += refutation.dropped
        reports.append(refutation.report)
    # A request for tests must not hang on the model's saying a finding again.
    spoken_of = {*result.fixed, *(finding.repeats for finding in result.findings)}
    unspoken = [finding for finding in case.options.retests if finding.repeats not in spoken_of]
    tested = await reproduce(case, deduplicate([*result.findings, *unspoken]))
    result.findings, result.not_reproduced, result.attempts = (
        tested.kept,
        tested.not_reproduced,
        tested.attempts,
    )
    result.passes = [report for report in (_context_report(case), *reports, tested.report) if report]
    return result


def _prepare(case: ReviewContext, triage: Triage, judged: bool) -> tuple[Prompter, list[Batch]]:
    prompter = Prompter(case, judged)
    excerpts = [excerpt_of(source, case.redactor, prompter.width) for source in triage.due]
    for excerpt in excerpts:
        if excerpt.cut:
            cause = _TOO_LONG
            triage.coverage.miss(excerpt.source.path, "partly reviewed: a long line was cut", cause)
    return prompter, pack(excerpts, prompter.room)


def _account(reading: Reading, coverage: Coverage, case: ReviewContext) -> None:
    coverage.read.update(excerpt.source.path for batch, _ in reading.answers for excerpt in batch)
    coverage.model_failed = bool(reading.losses)
    for batch, answer in reading.answers:
        if answer.malformed:
            cause = f"The model reported {count(answer.malformed, 'finding')} that could not be read"
            _distrust(batch, cause, coverage)
    for batch, error in reading.losses:
        cause, coverage.limited = case.line(error), isinstance(error, LimitReached)
        why = "blocked by a content filter" if isinstance(error, ContentFiltered) else coverage.failure
        for path in (excerpt.source.path for excerpt in batch):
            extent = "partly reviewed" if path in coverage.read else "not reviewed"
            coverage.miss(path, f"{extent}: {why}", cause)


async def _validate(
    case: ReviewContext, reading: Reading, triage: Triage
) -> tuple[list[Finding], list[DroppedFinding]]:
    reported = [(batch, remark) for batch, answer in reading.answers for remark in answer.findings]
    results = await vet([remark for _, remark in reported], triage.sources, case.change, case.redactor)
    kept, dropped = [], []
    for (batch, _), result in zip(reported, results, strict=True):
        if isinstance(result, Finding):
            kept.append(result)
            continue
        dropped.append(result)
        if result.finding.severity.at_least(Severity.HIGH):
            _distrust(batch, _UNPLACED, triage.coverage)
    return kept, dropped


def _distrust(batch: Batch, cause: str, coverage: Coverage) -> None:
    """Counts a batch whose answer lost a finding as unread, so that the next review reads it again."""
    coverage.model_failed = True
    for excerpt in batch:
        coverage.miss(excerpt.source.path, "partly reviewed: the model failed", cause)


def _context_report(case: ReviewContext) -> PassReport | None:
    inquiry = case.inquiry
    if case.context and case.context.failure:
        note = f"The code index failed: {case.line(case.context.failure).rstrip('.')}."
        return PassReport(
            name="context", state="partly ran" if inquiry.lookups > 1 else "did not run", note=note
        )
    if inquiry.lookups:
        return PassReport(
            name="context", state="ran", note=f"The model made {count(inquiry.lookups, 'look-up')}."
        )
    if inquiry.cannot_call:
        note = "The model takes no function calls, so it could look nothing up."
        return PassReport(name="context", state="did not run", note=note)
    return None
