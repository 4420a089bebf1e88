"""Tells the model what earlier reviews found, and checks its claims that a finding is repeated or fixed."""

from collections.abc import Iterable

from pullwright.model.errors import ModelError
from pullwright.prompts import render
from pullwright.review.dedup import keywords
from pullwright.review.findings import Finding
from pullwright.review.inputs import PriorFinding
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import Batch, quotes_shown_code
from pullwright.review.llm.schemas import FixCheckResponse, FollowUpReviewResponse, ReviewResponse
from pullwright.review.llm.tools import Prompt
from pullwright.text import shorten, visible

_MAX_REPEAT_DISTANCE = 15  # in lines
_MAX_LIST_CHARS = 5000
_MAX_TITLE_CHARS = 120
_MAX_BODY_CHARS = 200

_MAX_FIX_CHECKS = 25
_MAX_CLAIM_CHARS = 800
_MAX_CODE_CHARS = 24_000  # for all the fix checks together
_SNIPPET_MARGIN = 15


class PriorFindingList:
    """The prior findings as the model sees them: labelled E1, E2 and so on, and none in a private file."""

    def __init__(self, context: ReviewContext) -> None:
        self._context = context
        self._by_label = {
            f"E{number}": prior
            for number, prior in enumerate(context.options.prior_findings, 1)
            if not context.snippets.is_private(prior.path)
        }
        self._max_chars = min(_MAX_LIST_CHARS, context.tool_loop.prompt_budget // 4)

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def render(self, paths: set[str]) -> str:
        """Render the list for the prompt of a batch with these files."""
        return "\n".join(self._rows(paths).values())

    def resolve_repeat(self, finding: Finding) -> Finding:
        """Replace the label in `repeats` with the prior finding's id.

        An implausible claim is cleared instead, because a repeat is never posted.
        """
        prior = self._by_label.get(_normalize_label(finding.repeats or ""))
        repeats = prior.id if prior and _may_repeat(finding, prior) else None
        return finding.model_copy(update={"repeats": repeats})

    def claimed_fixed(
        self, responses: Iterable[tuple[Batch, ReviewResponse]], findings: list[Finding]
    ) -> dict[PriorFinding, Batch]:
        """Return the prior findings that the model says are fixed, each with the batch in which it said so.

        A claim counts only if the finding is open, was listed for that batch, and is not among `findings`.
        """
        repeated = {finding.repeats for finding in findings}
        claimed = {}
        for batch, response in responses:
            if not isinstance(response, FollowUpReviewResponse) or not response.fixed:
                continue
            labels = set(map(_normalize_label, response.fixed))
            for label in self._rows({excerpt.path for excerpt in batch}):
                prior = self._by_label[label]
                if label in labels and prior.state == "open" and prior.id not in repeated:
                    claimed[prior] = batch
        return claimed

    def _rows(self, paths: set[str]) -> dict[str, str]:
        """Return the rows that fit, by label, starting with the findings in these files."""
        rows, chars_left = {}, self._max_chars
        for label, prior in sorted(self._by_label.items(), key=lambda pair: pair[1].path not in paths):
            is_in_batch = prior.path in paths
            # A finding in another file matters if this batch may fix it, or its code may have moved here.
            if is_in_batch or prior.state == "open" or prior.line is None:
                row = f"{label} ({prior.state}) {self._describe(prior, with_body=is_in_batch)}"
                chars_left -= len(row) + 1
                if chars_left < 0:
                    break
                rows[label] = row
        return rows

    def _describe(self, prior: PriorFinding, *, with_body: bool) -> str:
        one_line = self._context.one_line
        path = visible(one_line(prior.path))
        location = f"{path}:{prior.line}" if prior.line else path
        title = one_line(prior.title, _MAX_TITLE_CHARS).rstrip(".")
        body = one_line(prior.body, _MAX_BODY_CHARS) if with_body else ""
        return f"{location} {title}. {body}".rstrip()


def _normalize_label(label: str) -> str:
    return label.strip().upper()


def _may_repeat(finding: Finding, prior: PriorFinding) -> bool:
    if prior.line is None:
        return True  # its lines are gone, and may have moved anywhere
    if finding.path != prior.path:
        return False
    if abs(finding.line - prior.line) <= _MAX_REPEAT_DISTANCE:
        return True
    shared = keywords(f"{finding.title} {finding.body}") & keywords(f"{prior.title} {prior.body}")
    return len(shared) >= 2


async def confirm_fixed(context: ReviewContext, claimed: dict[PriorFinding, Batch]) -> list[str]:
    """Return the ids of the claimed fixes that hold up. A false one would let the check run pass.

    A finding whose lines are gone needs no confirmation. For any other, a fresh conversation must quote the
    code that fixes it.
    """
    confirmed = [prior.id for prior in claimed if prior.line is None]
    to_check = [prior for prior in claimed if prior.line][:_MAX_FIX_CHECKS]
    if not to_check:
        return sorted(confirmed)

    max_chars = min(_MAX_CODE_CHARS, context.tool_loop.prompt_budget) // len(to_check)
    claims = [await _make_claim(context, prior, claimed[prior], max_chars) for prior in to_check]
    prompt = Prompt(
        system=render("review/prompts/confirm_fixed_system.md"),
        user=render("review/prompts/claims_user.md", background="", claims=claims),
    )
    try:
        response = await context.tool_loop.ask(prompt, FixCheckResponse)
    except ModelError:
        return sorted(confirmed)
    shown = [*(claim["code"] for claim in claims), *prompt.tool_results]
    numbers = {
        check.id for check in response.checks if check.mended and quotes_shown_code(check.quote, shown)
    }
    confirmed += [prior.id for number, prior in enumerate(to_check, 1) if number in numbers]
    return sorted(confirmed)


async def _make_claim(
    context: ReviewContext, prior: PriorFinding, batch: Batch, max_chars: int
) -> dict[str, str]:
    """Return the finding's text, and the code by which to judge whether it is fixed."""
    assert prior.line
    text = f"{visible(prior.path)}, line {prior.line}: {prior.title}. {prior.body}"
    snippet = await context.snippets.around(prior.path, range(prior.line, prior.line + 1), _SNIPPET_MARGIN)
    # The fix may be far from the finding, or in another file, so the rest of the batch is shown too.
    own_file_first = sorted(batch, key=lambda excerpt: excerpt.path != prior.path)
    in_snippet = set(snippet.split("\n"))
    rows = (row for excerpt in own_file_first for row in excerpt.text.split("\n") if row not in in_snippet)
    other_changes = shorten("\n".join(rows), max_chars // 2)
    return {
        "text": context.one_line(text, _MAX_CLAIM_CHARS),
        "code": f"{shorten(snippet, max_chars)}\n\nOther recent changes:\n{other_changes}",
    }
