"""The second pass: a fresh conversation tries to show, from the code, that each finding is wrong."""

import asyncio
from dataclasses import dataclass, field

from pullwright.model.errors import LimitReached, ModelError, ModelUnavailable
from pullwright.model.tokens import estimate_tokens
from pullwright.prompts import render
from pullwright.review.findings import DroppedFinding, Finding, PassReport
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.excerpts import is_quoted
from pullwright.review.llm.schemas import RefutationResponse
from pullwright.review.llm.tools import Prompt
from pullwright.text import count

_MOST_FINDINGS = 40
_IN_A_REQUEST = 6
_MOST_TOKENS = 8000
_MARGINS = (25, 10, 3)


@dataclass(frozen=True)
class _Claim:
    finding: Finding
    text: str
    code: str


@dataclass
class Refutation:
    kept: list[Finding] = field(default_factory=list)
    dropped: list[DroppedFinding] = field(default_factory=list)
    report: PassReport | None = None


async def refute(case: ReviewContext, findings: list[Finding]) -> Refutation:
    """`findings` are the model's, worst first. One is dropped only on a ruling that quotes real code."""
    # One that is called a repeat from another file may yet be posted as new.
    posted = {(earlier.id, earlier.path) for earlier in case.options.prior_findings}
    new = [finding for finding in findings if (finding.repeats, finding.path) not in posted]
    if not new:
        return Refutation(findings)
    room = min(_MOST_TOKENS, case.inquiry.budget // 2)
    claims = [await _claim(case, finding, room) for finding in new[:_MOST_FINDINGS]]
    refuter = _Refuter(case)
    groups = _grouped([claim for claim in claims if claim.code], room)
    await asyncio.gather(*map(refuter.examine, groups))
    reasons = refuter.refuted
    kept = [finding for finding in findings if id(finding) not in reasons]
    dropped = [DroppedFinding(finding=each, reason=reasons[id(each)]) for each in new if id(each) in reasons]
    return Refutation(kept, dropped, _report(len(new), refuter))


class _Refuter:
    def __init__(self, case: ReviewContext) -> None:
        self._case = case
        self.refuted: dict[int, str] = {}  # the reason, by the finding's identity
        self.checked = 0
        self.failure: ModelError | None = None

    async def examine(self, claims: list[_Claim]) -> None:
        if isinstance(self.failure, ModelUnavailable):
            return
        background = self._case.background({claim.finding.path for claim in claims})
        user = render("review/prompts/claims_user.md", background=background, claims=claims)
        prompt = Prompt(render("review/prompts/refute_system.md"), user)
        try:
            answer = await self._case.inquiry.ask(prompt, RefutationResponse)
        except ModelError as error:
            self.failure = error
            return
        shown = [*(claim.code for claim in claims), *prompt.found, self._case.texts["notes"]]
        for number, claim in enumerate(claims, 1):
            rulings = [ruling for ruling in answer.rulings if ruling.id == number]
            if any(not ruling.refuted for ruling in rulings):
                self.checked += 1
            elif rulings and rulings[0].reason.strip() and is_quoted(rulings[0].quote, shown):
                self.checked += 1
                self.refuted[id(claim.finding)] = f"Refuted: {self._case.line(rulings[0].reason)}"


async def _claim(case: ReviewContext, finding: Finding, room: int) -> _Claim:
    for margin in _MARGINS:
        code = await case.files.around(finding.path, finding.lines, margin, finding.side)
        if estimate_tokens(code) < room // 2:
            break
    return _Claim(finding, case.claim(finding), code)


def _grouped(claims: list[_Claim], room: int) -> list[list[_Claim]]:
    groups: list[list[_Claim]] = []
    free = 0
    for claim in sorted(claims, key=lambda claim: (claim.finding.path, claim.finding.line)):
        size = estimate_tokens(claim.text + claim.code)
        if size > free or len(groups[-1]) == _IN_A_REQUEST:
            groups.append([])
            free = room
        groups[-1].append(claim)
        free -= size
    return groups


def _report(total: int, refuter: _Refuter) -> PassReport:
    result = f"A second pass checked {count(refuter.checked, 'finding')} and dropped {len(refuter.refuted)}."
    if refuter.checked == total:
        return PassReport(name="refutation", state="ran", note=result)
    cause = "the model gave no usable ruling"
    if isinstance(refuter.failure, LimitReached):
        cause = str(refuter.failure).rstrip(".")
    elif isinstance(refuter.failure, ModelUnavailable):
        cause = "the model was unavailable"
    elif refuter.checked == _MOST_FINDINGS:
        cause = f"it takes the worst {_MOST_FINDINGS}"
    rest = f"{count(total - refuter.checked, 'finding')} had no second check: {cause}."
    if refuter.checked:
        return PassReport(name="refutation", state="partly ran", note=f"{result} {rest}")
    return PassReport(name="refutation", state="did not run", note=rest)
