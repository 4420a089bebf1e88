"""The review of a change, from start to finish.

1. Triage decides which files the model reads (triage.py).
2. The security rules scan every file (rule_findings.py).
3. Meanwhile the model reads the diff, and its findings are validated, refuted and reproduced (llm/ and
   reproduce.py).
4. The findings of the rules and the model are deduplicated (dedup.py).
5. The coverage, which is what was and was not read, decides the review's status (coverage.py).

The caller then matches the findings with those of earlier reviews (history/), and anchors the new ones to
lines of the diff (placement.py).
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pullwright.config.models import RepoConfig
from pullwright.model.messages import Usage
from pullwright.review.dedup import deduplicate
from pullwright.review.findings import (
    DroppedFinding,
    Finding,
    Judgement,
    PassReport,
    ReproductionAttempt,
    Review,
)
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.rule_findings import RuleFindings, scan_change
from pullwright.review.triage import Triage, triage_change

if TYPE_CHECKING:  # a review without a model must not pay for importing openai
    from pullwright.model.client import Model


@dataclass
class _ModelResult:
    """What the model's passes add to a review. The fields mean the same as in `Review`."""

    findings: list[Finding] = field(default_factory=list)
    what_changed: str = ""
    judgement: Judgement = field(default_factory=Judgement)
    dropped: list[DroppedFinding] = field(default_factory=list)
    not_reproduced: list[Finding] = field(default_factory=list)
    attempts: list[ReproductionAttempt] = field(default_factory=list)
    passes: list[PassReport] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)


async def review(
    change: Change, config: RepoConfig, model: "Model | None", options: ReviewOptions | None = None
) -> Review:
    """Review a change. A failure of the model, index or sandbox is reported in the result, not raised."""
    options = options or ReviewOptions()
    triage = await asyncio.to_thread(triage_change, change, config, options)
    coverage = triage.coverage

    # The model is not told what the rules find, so they can run while we wait for it. They start only once
    # its prompts are built, which they would otherwise delay, since threads share one core.
    rules_may_start = asyncio.Event()

    async def run_rules() -> RuleFindings:
        await rules_may_start.wait()
        return await scan_change(change, triage.files, config, trusted=options.trusted)

    rules_task = asyncio.create_task(run_rules())
    try:
        by_model = _ModelResult()
        if not model:
            coverage.read.update(file.path for file in triage.reviewable)
        elif triage.to_read:
            by_model = await _run_model_passes(change, config, model, options, triage, rules_may_start.set)
        rules_may_start.set()
        by_rules = await rules_task
    finally:
        rules_task.cancel()

    findings = await asyncio.to_thread(deduplicate, by_rules.findings + by_model.findings)

    only_rules_ran = not model or coverage.status == "failed"
    result = Review(
        status=coverage.status,
        model=model.name if model else None,
        summary=coverage.summary(findings, by_model.what_changed if model else None),
        findings=findings,
        skipped=coverage.skipped_files(),
        usage=by_model.usage,
        causes=coverage.causes(),
        interrupted=coverage.model_failed,
        reviewed=coverage.reviewed_count,
        unread=sorted(coverage.missed),
        what_changed=by_model.what_changed,
        judgement=by_model.judgement,
        changed=triage.count_changed_files(),
        not_reproduced=by_model.not_reproduced,
        dropped=by_model.dropped,
        attempts=by_model.attempts,
        passes=by_model.passes,
        fixed=by_model.fixed,
        ignore_comments=by_rules.ignore_comments,
        without_code_rules=by_rules.without_code_rules if only_rules_ran else [],
    )
    if result.dropped:
        result.summary += f" Discarded: {result.describe_dropped()}."
    return result


async def _run_model_passes(
    change: Change,
    config: RepoConfig,
    model: "Model",
    options: ReviewOptions,
    triage: Triage,
    on_prompts_ready: Callable[[], None],
) -> _ModelResult:
    """Run the model's passes. What the model did and did not read is recorded in `triage.coverage`."""
    # These import the code index and the sandbox, which take longer to load than the rules take to run.
    from pullwright.review.llm.context import ReviewContext
    from pullwright.review.llm.prior_findings import PriorFindingList, confirm_fixed
    from pullwright.review.llm.read import read_diff, summarize
    from pullwright.review.llm.refute import refute
    from pullwright.review.llm.suggestions import with_fitted_suggestion
    from pullwright.review.llm.validate import validate
    from pullwright.review.reproduce import reproduce

    context = await ReviewContext.create(change, config, options, triage.files, model)
    prior = PriorFindingList(context)

    # Read: the model reads the diff in batches, reports findings, and says what the change does.
    reading = await read_diff(context, triage, prior, on_prompts_ready)
    what_changed, judgement = await summarize(context, reading)

    # Validate: each finding needs a real file, and each suggestion must fit into that file.
    findings, invalid = await validate(context, reading.responses, triage.coverage)
    findings = await asyncio.to_thread(deduplicate, findings)
    findings = [prior.resolve_repeat(finding) for finding in findings]
    findings = [await with_fitted_suggestion(finding, context.snippets) for finding in findings]

    # Refute: fresh conversations check the claims that prior findings are fixed, and then the new findings.
    fixed = await confirm_fixed(context, prior.claimed_fixed(reading.responses, findings))
    refutation = await refute(context, findings)

    # Reproduce: the most serious bugs get a test. A retest that was asked for runs even if the model did
    # not report the finding again.
    mentioned = {*fixed, *(finding.repeats for finding in refutation.kept)}
    retests = [finding for finding in options.retests if finding.repeats not in mentioned]
    reproduction = await reproduce(context, deduplicate([*refutation.kept, *retests]))

    reports = (context.tool_report(), refutation.report, reproduction.report)
    return _ModelResult(
        findings=reproduction.kept,
        what_changed=what_changed,
        judgement=judgement,
        dropped=invalid + refutation.dropped,
        not_reproduced=reproduction.disproved,
        attempts=reproduction.attempts,
        passes=[report for report in reports if report],
        fixed=fixed,
        usage=context.tool_loop.usage,
    )
