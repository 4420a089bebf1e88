"""Reviews a change: the rules over every file, and the model over those that need it."""

import asyncio
from typing import TYPE_CHECKING

from pullwright.config.models import RepoConfig
from pullwright.review.dedup import deduplicate
from pullwright.review.findings import Review
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.model_review import ModelReview
from pullwright.review.rule_findings import RuleFindings, scan_change
from pullwright.review.triage import Triage, triage

if TYPE_CHECKING:  # a review by the rules alone does not pay for loading openai
    from pullwright.model.client import Model


async def review(
    change: Change, config: RepoConfig, model: "Model | None", options: ReviewOptions | None = None
) -> Review:
    """A model, index or sandbox that fails shows in the result, never as an exception."""
    options = options or ReviewOptions()
    triaged = await asyncio.to_thread(triage, change, config, options)
    coverage = triaged.coverage
    # The model is not told what the rules find, so they run while it is waited for. Any sooner, they would
    # hold up its prompts, since threads share one core.
    idle = asyncio.Event()
    scanning = asyncio.create_task(_by_the_rules(change, config, options, triaged, idle))
    try:
        by_model = await _by_the_model(change, config, model, options, triaged, idle)
        idle.set()
        scan = await scanning
        findings = await asyncio.to_thread(deduplicate, scan.findings + by_model.findings)
    finally:
        scanning.cancel()
    rules_only = not model or coverage.status == "failed"
    result = Review(
        status=coverage.status,
        model=model.name if model else None,
        summary=coverage.summary(findings, by_model.what_changed if model else None),
        findings=findings,
        skipped=coverage.skipped(),
        usage=by_model.usage,
        causes=coverage.causes(),
        interrupted=coverage.model_failed,
        reviewed=coverage.reviewed,
        unread=sorted(coverage.missed),
        what_changed=by_model.what_changed,
        judgement=by_model.judgement,
        changed=triaged.changed,
        not_reproduced=by_model.not_reproduced,
        dropped=by_model.dropped,
        attempts=by_model.attempts,
        passes=by_model.passes,
        fixed=by_model.fixed,
        ignore_comments=scan.ignore_comments,
        without_code_rules=scan.without_code_rules if rules_only else [],
    )
    if result.dropped:
        result.summary += f" Discarded: {result.describe_dropped()}."
    return result


async def _by_the_rules(
    change: Change, config: RepoConfig, options: ReviewOptions, triaged: Triage, idle: asyncio.Event
) -> RuleFindings:
    await idle.wait()
    return await scan_change(change, triaged.sources, config, trusted=options.trusted)


async def _by_the_model(
    change: Change,
    config: RepoConfig,
    model: "Model | None",
    options: ReviewOptions,
    triaged: Triage,
    idle: asyncio.Event,
) -> ModelReview:
    if not model:
        triaged.coverage.read.update(source.path for source in triaged.reviewable)
    if not (model and triaged.due):
        return ModelReview()
    # Imported here: the index and the sandbox take longer to load than the rules take to run.
    from pullwright.review.llm.context import ReviewContext
    from pullwright.review.passes import run_passes

    case = await ReviewContext.open(change, config, options, triaged.sources, model)
    return await run_passes(case, triaged, idle.set)
