"""Our own reviewer reads the change before anyone else has to."""

import asyncio

from pullwright.agent.risk import Reason
from pullwright.agent.state import SelfReview, State
from pullwright.agent.workspace import Workspace
from pullwright.config import RepoConfig
from pullwright.masking import secret_rules
from pullwright.model.client import Model
from pullwright.review.findings import Finding
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.review.scanning import scan_change
from pullwright.review.sources import source_of
from pullwright.severity import Severity

_MOST_ROUNDS = 2  # a model can always find one more thing


async def review_own(workspace: Workspace, state: State, model: Model, options: ReviewOptions) -> SelfReview:
    assert state.description
    said = state.description
    change = await Change.between(workspace.repo, state.base, workspace.tree, said.title(), said.why)
    by_rules = await _strictly(change, workspace.config)
    result = await review(change, workspace.config, model, options)
    state.usage.add(result.usage)
    findings = [*by_rules, *(finding for finding in result.findings if finding.source == "model")]
    return SelfReview(
        findings=[finding for finding in findings if finding.severity.at_least(Severity.HIGH)],
        note=None if result.status == "complete" else " ".join(result.causes) or "It did not finish.",
    )


async def _strictly(change: Change, config: RepoConfig) -> list[Finding]:
    """Run the rules with the strict ones added. Secrets are left to the guardrails, which refuse them."""
    secrets = {rule["id"] for rule in secret_rules()["rules"]}
    sources = await asyncio.to_thread(list, (source_of(file, change.blobs) for file in change.files))
    scan = await scan_change(change, sources, config, trusted=False, strict=True)
    return [finding for finding in scan.findings if finding.rule not in secrets]


def to_send_back(state: State, result: SelfReview) -> list[Finding]:
    """Each goes back once. One that the model then leaves in is shown to people."""
    fresh = [
        finding
        for finding in result.findings
        if _key(finding) not in state.queried and (finding.rule or state.reviews < _MOST_ROUNDS)
    ]
    state.queried += map(_key, fresh)
    state.reviews += any(not finding.rule for finding in fresh)
    return fresh


def risks(result: SelfReview) -> list[Reason]:
    texts = {
        f"It keeps code that the {'rules flag' if finding.rule else 'review flags'} in {finding.path}: "
        f"{finding.title.rstrip('.')}.": finding
        for finding in result.findings
    }
    return [Reason(level="high" if finding.rule else "medium", text=text) for text, finding in texts.items()]


def _key(finding: Finding) -> str:
    return f"finding {finding.path} {finding.rule or finding.title}"
