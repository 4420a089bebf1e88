"""Our own reviewer reads the change before anyone else has to.

The product's own check of a change. It takes the model's word for nothing.
"""

import asyncio

from pullwright.agent.description import Description
from pullwright.agent.guardrails import find_violations
from pullwright.agent.merge import verify_merge
from pullwright.agent.state import AgentState, RiskReason, SelfReview, Verification
from pullwright.agent.workspace import Workspace
from pullwright.code.changed_files import load_changed_file
from pullwright.config.models import RepoConfig
from pullwright.masking.secrets import secret_rules
from pullwright.model.client import Model
from pullwright.review.findings import Finding
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.review.rule_findings import scan_change
from pullwright.sandbox.backends.services import ServiceFailed
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.severity import Severity
from pullwright.verify.changes import ChangeContents, is_code
from pullwright.verify.project_prover import DeclaredTests
from pullwright.verify.prover import Prover

_MOST_ROUNDS = 2  # a model can always find one more thing


async def review_own(
    workspace: Workspace, state: AgentState, model: Model, options: ReviewOptions
) -> SelfReview:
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
    sources = await asyncio.to_thread(list, (load_changed_file(file, change.blobs) for file in change.files))
    scan = await scan_change(change, sources, config, trusted=False, strict=True)
    return [finding for finding in scan.findings if finding.rule not in secrets]


def to_send_back(state: AgentState, result: SelfReview) -> list[Finding]:
    """Each goes back once. One that the model then leaves in is shown to people."""
    fresh = [
        finding
        for finding in result.findings
        if _key(finding) not in state.queried and (finding.rule or state.reviews < _MOST_ROUNDS)
    ]
    state.queried += map(_key, fresh)
    state.reviews += any(not finding.rule for finding in fresh)
    return fresh


def risks(result: SelfReview) -> list[RiskReason]:
    texts = {
        f"It keeps code that the {'rules flag' if finding.rule else 'review flags'} in {finding.path}: "
        f"{finding.title.rstrip('.')}.": finding
        for finding in result.findings
    }
    return [
        RiskReason(level="high" if finding.rule else "medium", text=text) for text, finding in texts.items()
    ]


def _key(finding: Finding) -> str:
    return f"finding {finding.path} {finding.rule or finding.title}"


_ASKED = "proof"  # in `State.queried`
_CHANGES_BEHAVIOUR = ("fix", "feat")
_WAY_OUT = "If no test can show this change, call finish again and say why in `no_proof`."


async def verify(
    workspace: Workspace, prover: Prover, state: AgentState, changed: ChangeContents
) -> Verification:
    """Checks the workspace's tree, which is the commit's."""
    assert state.plan
    assert state.description
    if problems := await find_violations(workspace):
        return Verification(tree=workspace.tree, problems=problems)
    if state.merge:
        return await verify_merge(workspace, state)
    if not workspace.changes:
        advice = "Nothing was changed. If nothing needs to be, call already_done."
        return Verification(tree=workspace.tree, problems=[advice])
    declared = DeclaredTests(state.plan.removed_tests, state.plan.changed_tests)
    try:
        trial, proof, problems = await prover.prove(workspace.tree, changed, declared, state.failure_history)
    except SetupFailed as error:
        problem = f"With your change, the repository's set-up fails: {error.result.describe()}."
        return Verification(tree=workspace.tree, problems=[problem], setup=error.result.masked())
    except ServiceFailed as error:  # its command may run code that the change has broken
        return Verification(tree=workspace.tree, problems=[str(error)])
    if proof.verdict != "proven":
        proof = proof.model_copy(update={"explanation": state.description.no_proof})
    result = Verification(
        tree=workspace.tree, problems=problems, build=trial.build, tests=trial.tests, proof=proof
    )
    if not problems and any(map(is_code, changed.texts)):
        result.problems = _lacking(result, state.description, _ASKED in state.queried)
        state.queried += [_ASKED] if result.problems else []
    return result


def _lacking(result: Verification, description: Description, asked: bool) -> list[str]:
    """Why a change without proof goes back. An explanation lets it through, but never makes it proven.

    Some models fill in every field, so one that comes before the facts were shown does not count.
    """
    proof = result.proof
    if not proof or proof.verdict == "proven" or (asked and description.no_proof):
        return []
    if proof.unverified:
        if not result.failure and not (result.tests and result.tests.named):
            return []  # there is no suite, or one that names nothing: the model cannot mend that
        return [f"Nothing shows that the change works: {proof.unverified}", _WAY_OUT]
    if description.type not in _CHANGES_BEHAVIOUR:
        return []
    idle = proof.named("passes either way")
    found = [f"{name} passes without your change too, so it proves nothing." for name in idle]
    found += [
        f"{name} passes with only your changes to dependencies or the runner's settings, so it does not "
        "show a change in the code."
        for name in proof.named("passes without the code")
    ]
    found += [
        f"{name} was edited to expect the new behaviour, so it is no proof by itself. Add a new test."
        for name in proof.named("change of behaviour")
    ]
    found += [f"{name} is flaky, so it proves nothing." for name in proof.named("flaky")]
    found += [
        f"{row.name} proves nothing (without your change: {row.before}; with it: {row.after})."
        for row in proof.rows
        if row.meaning == "unverified" and row.kind == "new"
    ]
    if description.no_proof and not found:
        return []
    need = (
        "No test fails without your change and passes with it. Add one, in a test file that the runner finds."
    )
    return [*found, need, _WAY_OUT]
