"""The second pass: a fresh conversation tries to show, from the code, that each finding is wrong."""

import asyncio
from dataclasses import dataclass, field

from pullwright.model.errors import LimitReached, ModelError, ModelUnavailable
from pullwright.model.tokens import estimate_tokens
from pullwright.prompts import render
from pullwright.review.findings import DroppedFinding, Finding, PassReport
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import quotes_shown_code
from pullwright.review.llm.schemas import RefutationResponse
from pullwright.review.llm.tools import Prompt
from pullwright.text import count

_MAX_FINDINGS = 40
_MAX_CLAIMS_PER_REQUEST = 6
_MAX_TOKENS_PER_REQUEST = 8000
_SNIPPET_MARGINS = (25, 10, 3)  # lines around a finding; the largest that fits is used


@dataclass
class RefutationResult:
    """The findings that survived the second pass, and those that it dropped."""

    kept: list[Finding]
    dropped: list[DroppedFinding] = field(default_factory=list)
    report: PassReport | None = None  # None if the pass had nothing to do


@dataclass
class _Claim:
    """A finding as the second pass sees it, and what the pass decided."""

    finding: Finding
    text: str
    code: str
    is_checked: bool = False
    refutation: str | None = None  # the reason, if it was refuted


async def refute(context: ReviewContext, findings: list[Finding]) -> RefutationResult:
    """Drop the findings that the model refutes with a quote of real code. `findings` must be worst first."""
    # A repeat is not posted, so it needs no check. But one that moved to another file may still be posted.
    posted = {(prior.id, prior.path) for prior in context.options.prior_findings}
    new = [finding for finding in findings if (finding.repeats, finding.path) not in posted]
    if not (new and context.options.refute):
        return RefutationResult(findings)

    max_tokens = min(_MAX_TOKENS_PER_REQUEST, context.tool_loop.prompt_budget // 2)
    claims = [await _make_claim(context, finding, max_tokens) for finding in new[:_MAX_FINDINGS]]
    groups = _group_claims([claim for claim in claims if claim.code], max_tokens)
    refuter = _Refuter(context)
    await asyncio.gather(*map(refuter.check, groups))

    dropped = [
        DroppedFinding(finding=claim.finding, reason=claim.refutation) for claim in claims if claim.refutation
    ]
    refuted = {id(claim.finding) for claim in claims if claim.refutation}
    kept = [finding for finding in findings if id(finding) not in refuted]
    checked = sum(claim.is_checked for claim in claims)
    return RefutationResult(kept, dropped, _report(len(new), checked, len(dropped), refuter.last_error))


async def _make_claim(context: ReviewContext, finding: Finding, max_tokens: int) -> _Claim:
    for margin in _SNIPPET_MARGINS:
        code = await context.snippets.around(finding.path, finding.lines, margin, finding.side)
        if estimate_tokens(code) < max_tokens // 2:
            break
    return _Claim(finding, context.describe_claim(finding), code)


def _group_claims(claims: list[_Claim], max_tokens: int) -> list[list[_Claim]]:
    """Split the claims into one group for each request, keeping neighbours together."""
    groups: list[list[_Claim]] = []
    free_tokens = 0
    for claim in sorted(claims, key=lambda claim: (claim.finding.path, claim.finding.line)):
        tokens = estimate_tokens(claim.text + claim.code)
        if tokens > free_tokens or len(groups[-1]) == _MAX_CLAIMS_PER_REQUEST:
            groups.append([])
            free_tokens = max_tokens
        groups[-1].append(claim)
        free_tokens -= tokens
    return groups


class _Refuter:
    """Sends groups of claims to the model, and stops once the model is unavailable."""

    def __init__(self, context: ReviewContext) -> None:
        self._context = context
        self.last_error: ModelError | None = None

    async def check(self, claims: list[_Claim]) -> None:
        """Ask for a ruling on each claim, and record it in the claim."""
        if isinstance(self.last_error, ModelUnavailable):
            return
        context = self._context
        background = context.background({claim.finding.path for claim in claims})
        prompt = Prompt(
            system=render("review/prompts/refute_system.md"),
            user=render("review/prompts/claims_user.md", background=background, claims=claims),
        )
        try:
            response = await context.tool_loop.ask(prompt, RefutationResponse)
        except ModelError as error:
            self.last_error = error
            return
        quotable = [*(claim.code for claim in claims), *prompt.tool_results, context.notes]
        for number, claim in enumerate(claims, 1):
            rulings = [ruling for ruling in response.rulings if ruling.id == number]
            if any(not ruling.refuted for ruling in rulings):
                claim.is_checked = True
            elif rulings and rulings[0].reason.strip() and quotes_shown_code(rulings[0].quote, quotable):
                claim.is_checked = True
                claim.refutation = f"Refuted: {context.one_line(rulings[0].reason)}"


def _report(total: int, checked: int, dropped: int, error: ModelError | None) -> PassReport:
    done = f"A second pass checked {count(checked, 'finding')} and dropped {dropped}."
    if checked == total:
        return PassReport(name="refutation", state="ran", note=done)
    if isinstance(error, LimitReached):
        cause = str(error).rstrip(".")
    elif isinstance(error, ModelUnavailable):
        cause = "the model was unavailable"
    elif checked == _MAX_FINDINGS:
        cause = f"only the worst {_MAX_FINDINGS} are checked"
    else:
        cause = "the model gave no usable answer"
    not_done = f"{count(total - checked, 'finding')} had no second check: {cause}."
    if checked:
        return PassReport(name="refutation", state="partly ran", note=f"{done} {not_done}")
    return PassReport(name="refutation", state="did not run", note=not_done)
