"""The second pass: fresh conversations check, from the code, each new finding and each claim of a fix."""

import asyncio
from dataclasses import dataclass

from pullwright.model.errors import LimitReached, ModelError, ModelUnavailable
from pullwright.model.tokens import estimate_tokens
from pullwright.prompts import render
from pullwright.review.findings import DroppedFinding, Finding, PassReport, Review
from pullwright.review.inputs import PriorFinding
from pullwright.review.llm.context import Prompt, ReviewContext
from pullwright.review.llm.excerpts import Batch, quotes_shown_code
from pullwright.review.llm.schemas import FixCheckResponse, RefutationResponse
from pullwright.text import count, shorten, visible

_MAX_FINDINGS = 40
_MAX_CLAIMS_PER_REQUEST = 6
_MAX_TOKENS_PER_REQUEST = 8000
_SNIPPET_MARGINS = (25, 10, 3)  # lines around a finding; the largest that fits is used

_MAX_FIX_CHECKS = 25
_MAX_FIX_CLAIM_CHARS = 800
_MAX_FIX_CODE_CHARS = 24_000  # for all the fix checks together
_FIX_SNIPPET_MARGIN = 15


@dataclass
class _Claim:
    """A finding as the second pass sees it, and what the pass decided."""

    finding: Finding
    text: str
    code: str
    is_checked: bool = False
    refutation: str = ""  # the reason, if it was refuted


async def refute(context: ReviewContext, review: Review) -> None:
    """Drop the findings that the model refutes with a quote of real code. They must be worst first."""
    # A repeat is not posted, so it needs no check. But one that moved to another file may still be posted.
    posted = {(prior.id, prior.path) for prior in context.options.prior_findings}
    new = [finding for finding in review.findings if (finding.repeats, finding.path) not in posted]
    if not (new and context.options.refute):
        return

    max_tokens = min(_MAX_TOKENS_PER_REQUEST, context.tool_loop.prompt_budget // 2)
    claims = [await _make_claim(context, finding, max_tokens) for finding in new[:_MAX_FINDINGS]]
    last_error: ModelError | None = None

    async def check(group: list[_Claim]) -> None:
        nonlocal last_error
        try:
            if not isinstance(last_error, ModelUnavailable):
                await _check_claims(context, group)
        except ModelError as error:
            last_error = error

    await asyncio.gather(*map(check, _group_claims([claim for claim in claims if claim.code], max_tokens)))
    refuted = [claim for claim in claims if claim.refutation]
    review.dropped += [DroppedFinding(finding=claim.finding, reason=claim.refutation) for claim in refuted]
    refuted_ids = {id(claim.finding) for claim in refuted}
    review.findings = [finding for finding in review.findings if id(finding) not in refuted_ids]
    checked = sum(claim.is_checked for claim in claims)
    review.passes.append(_report(len(new), checked, len(refuted), last_error))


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


async def _check_claims(context: ReviewContext, claims: list[_Claim]) -> None:
    """Ask for a ruling on each claim, and record it in the claim. Raises ModelError."""
    background = context.background({claim.finding.path for claim in claims})
    user = render("review/prompts/claims_user.md", background=background, claims=claims)
    prompt = Prompt(render("review/prompts/refute_system.md"), user)
    response = await context.tool_loop.ask(prompt, RefutationResponse)
    quotable = [*(claim.code for claim in claims), *prompt.tool_results, context.notes]
    for number, claim in enumerate(claims, 1):
        rulings = [ruling for ruling in response.rulings if ruling.id == number]
        if any(not ruling.refuted for ruling in rulings):
            claim.is_checked = True
        elif rulings and rulings[0].reason.strip() and quotes_shown_code(rulings[0].quote, quotable):
            claim.is_checked = True
            claim.refutation = f"Refuted: {context.one_line(rulings[0].reason)}"


def _report(total: int, checked: int, dropped: int, error: ModelError | None) -> PassReport:
    cause = "the model gave no usable answer"
    if isinstance(error, LimitReached):
        cause = str(error).rstrip(".")
    elif isinstance(error, ModelUnavailable):
        cause = "the model was unavailable"
    elif checked == _MAX_FINDINGS:
        cause = f"only the worst {_MAX_FINDINGS} are checked"
    done = f"A second pass checked {count(checked, 'finding')} and dropped {dropped}." if checked else ""
    not_done = f"{count(total - checked, 'finding')} had no second check: {cause}." if checked < total else ""
    return PassReport.from_notes("refutation", done, not_done)


async def confirm_fixed(context: ReviewContext, claimed: dict[PriorFinding, Batch]) -> list[str]:
    """Return the ids of the claimed fixes that hold up. A false one would let the check run pass.

    A finding whose lines are gone needs no confirmation. For any other, a fresh conversation must quote the
    code that fixes it.
    """
    confirmed = [prior.id for prior in claimed if prior.line is None]
    to_check = [prior for prior in claimed if prior.line][:_MAX_FIX_CHECKS]
    if not to_check:
        return sorted(confirmed)

    max_chars = min(_MAX_FIX_CODE_CHARS, context.tool_loop.prompt_budget) // len(to_check)
    claims = [await _make_fix_claim(context, prior, claimed[prior], max_chars) for prior in to_check]
    user = render("review/prompts/claims_user.md", background="", claims=claims)
    prompt = Prompt(render("review/prompts/confirm_fixed_system.md"), user)
    try:
        response = await context.tool_loop.ask(prompt, FixCheckResponse)
    except ModelError:
        return sorted(confirmed)
    shown = [*(claim["code"] for claim in claims), *prompt.tool_results]
    fixed = {check.id for check in response.checks if check.mended and quotes_shown_code(check.quote, shown)}
    confirmed += [prior.id for number, prior in enumerate(to_check, 1) if number in fixed]
    return sorted(confirmed)


async def _make_fix_claim(
    context: ReviewContext, prior: PriorFinding, batch: Batch, max_chars: int
) -> dict[str, str]:
    """Return the finding's text, and the code by which to judge whether it is fixed."""
    assert prior.line
    text = f"{visible(prior.path)}, line {prior.line}: {prior.title}. {prior.body}"
    snippet = await context.snippets.around(
        prior.path, range(prior.line, prior.line + 1), _FIX_SNIPPET_MARGIN
    )
    # The fix may be far from the finding, or in another file, so the rest of the batch is shown too.
    own_file_first = sorted(batch, key=lambda excerpt: excerpt.path != prior.path)
    in_snippet = set(snippet.split("\n"))
    rows = (row for excerpt in own_file_first for row in excerpt.text.split("\n") if row not in in_snippet)
    other_changes = shorten("\n".join(rows), max_chars // 2)
    return {
        "text": context.one_line(text, _MAX_FIX_CLAIM_CHARS),
        "code": f"{shorten(snippet, max_chars)}\n\nOther recent changes:\n{other_changes}",
    }
