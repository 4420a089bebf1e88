"""Tells the model what earlier reviews found, and reads what it says of that.

Checks the model's word that an earlier finding is fixed, since a false one would let a check pass.
"""

from collections.abc import Iterable

from pullwright.model.errors import ModelError
from pullwright.prompts import render
from pullwright.review.dedup import keywords
from pullwright.review.findings import Finding
from pullwright.review.inputs import PriorFinding
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import Batch, is_quoted
from pullwright.review.llm.schemas import FixCheckResponse, FollowUpReviewResponse, ReviewResponse
from pullwright.review.llm.tools import Prompt
from pullwright.text import shorten, visible

_NEAR = 15  # lines
_CHARACTERS = 5000
_TITLE_CHARACTERS = 120
_BODY_CHARACTERS = 200


class EarlierFindings:
    """The model knows them as E1, E2 and so on."""

    def __init__(self, case: ReviewContext) -> None:
        self._case = case
        self._known = {
            f"E{number}": earlier
            for number, earlier in enumerate(case.options.prior_findings, 1)
            if not case.files.is_private(earlier.path)
        }
        self.limit = min(_CHARACTERS, case.inquiry.budget // 4) if self._known else 0

    def __bool__(self) -> bool:
        return bool(self._known)

    def listing(self, paths: set[str]) -> str:
        return "\n".join(self._rows(paths).values())

    def identified(self, finding: Finding) -> Finding:
        """With the caller's id for the model's, unless the two are too unlike: a repeat is never posted."""
        earlier = self._known.get((finding.repeats or "").strip().upper())
        repeats = earlier.id if earlier and _may_repeat(finding, earlier) else None
        return finding.model_copy(update={"repeats": repeats})

    def fixed(
        self, answers: Iterable[tuple[Batch, ReviewResponse]], findings: list[Finding]
    ) -> dict[PriorFinding, Batch]:
        """Those that the model calls fixed, if they were open and shown, and it did not also repeat them."""
        repeated = {finding.repeats for finding in findings}
        claimed = {}
        for batch, answer in answers:
            named = (
                {name.strip().upper() for name in answer.fixed or []}
                if isinstance(answer, FollowUpReviewResponse)
                else ()
            )
            for name in self._rows({excerpt.source.path for excerpt in batch}) if named else ():
                earlier = self._known[name]
                if name in named and earlier.state == "open" and earlier.id not in repeated:
                    claimed[earlier] = batch
        return claimed

    def _rows(self, paths: set[str]) -> dict[str, str]:
        """Those in these files first. Others follow if they may be fixed here, or have moved here."""
        rows, room = {}, self.limit
        for name, earlier in sorted(self._known.items(), key=lambda pair: pair[1].path not in paths):
            if earlier.path in paths or earlier.state == "open" or earlier.line is None:
                row = f"{name} ({earlier.state}) {self._describe(earlier, earlier.path in paths)}"
                if (room := room - len(row) - 1) < 0:
                    break
                rows[name] = row
        return rows

    def _describe(self, earlier: PriorFinding, at_length: bool) -> str:
        line = self._case.line
        place = visible(line(earlier.path)) + (f":{earlier.line}" if earlier.line else "")
        body = line(earlier.body, _BODY_CHARACTERS) if at_length else ""
        return f"{place} {line(earlier.title, _TITLE_CHARACTERS).rstrip('.')}. {body}".rstrip()


def _may_repeat(finding: Finding, earlier: PriorFinding) -> bool:
    if finding.path != earlier.path:
        return earlier.line is None  # its lines are gone, and may have moved here
    if earlier.line is None or abs(finding.line - earlier.line) <= _NEAR:
        return True
    return len(keywords(f"{finding.title} {finding.body}") & keywords(f"{earlier.title} {earlier.body}")) > 1


_MAX_FIX_CHECKS = 25
_MARGIN = 15
_MAX_CODE_CHARS = 24_000


async def really_fixed(case: ReviewContext, claimed: dict[PriorFinding, Batch]) -> list[str]:
    """The ids of those that hold. `claimed` has, for each, the batch in which the model saw the fix."""
    gone = [earlier.id for earlier in claimed if earlier.line is None]
    standing = [(earlier, earlier.line) for earlier in claimed if earlier.line][:_MAX_FIX_CHECKS]
    if not standing:
        return sorted(gone)
    share = min(_MAX_CODE_CHARS, case.inquiry.budget) // len(standing)
    claims = []
    for earlier, line in standing:
        text = case.line(f"{visible(earlier.path)}, line {line}: {earlier.title}. {earlier.body}", 800)
        here = await case.files.around(earlier.path, range(line, line + 1), _MARGIN)
        # The fix may be far from the finding, or in another file.
        parts = sorted(claimed[earlier], key=lambda excerpt: excerpt.source.path != earlier.path)
        seen = set(here.split("\n"))
        rows = (row for part in parts for row in part.text.split("\n") if row not in seen)
        new = shorten("\n".join(rows), share // 2)
        claims.append({"text": text, "code": f"{shorten(here, share)}\n\nOther recent changes:\n{new}"})
    user = render("review/prompts/claims_user.md", background="", claims=claims)
    prompt = Prompt(render("review/prompts/confirm_fixed_system.md"), user)
    try:
        answer = await case.inquiry.ask(prompt, FixCheckResponse)
    except ModelError:
        return sorted(gone)
    shown = [*(claim["code"] for claim in claims), *prompt.found]
    held = {check.id for check in answer.checks if check.mended and is_quoted(check.quote, shown)}
    return sorted(gone + [earlier.id for number, (earlier, _) in enumerate(standing, 1) if number in held])
