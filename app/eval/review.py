"""Scores the reviewer on a past fix, both in reverse, which brings the bug back, and as it was."""

from collections.abc import Collection
from functools import partial

from app.eval.cases import EvalCase, graft
from app.eval.context import EvalContext
from app.eval.results import CaseResult, EvalComment, EvalReview
from pullwright.code.context import read_instruction_files
from pullwright.git.diff import FileDiff
from pullwright.git.repository import DEFAULT_AUTHOR
from pullwright.review.findings import Finding, Review
from pullwright.review.inputs import INSTRUCTION_TOKENS, Change, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.review.placement import anchor_findings
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings

_MAX_LINE_DISTANCE = 3
_BUG_CATEGORIES = ("bug", "security", "performance")


async def review_case(
    context: EvalContext,
    case: EvalCase,
    result: CaseResult,
    without: Collection[str],
    sandbox: SandboxSettings,
) -> None:
    """Review the case in both directions, and record the outcome in `result`."""
    repo = context.repo
    # Neither side has the fix's tests or notes, which would name the bug.
    fixed = await graft(repo, case.base, case.fixed, case.files)
    change, found = await _review(context, case, fixed, case.base, without, sandbox)
    if found.status == "complete" and not found.reviewed:
        result.reason = "None of its source files is reviewed: they are ignored, excluded or only moved."
        return
    result.bug = _as_posted(context, change, found, has_bug=True)
    change, found = await _review(context, case, case.base, case.fixed, without, sandbox)
    result.fix = _as_posted(context, change, found, has_bug=False)
    result.outcome = "found" if any(comment.on_the_bug for comment in result.bug.comments) else "missed"
    result.reason = " ".join(dict.fromkeys([*result.bug.causes, *result.fix.causes])) or None


async def _review(
    context: EvalContext,
    case: EvalCase,
    old: str,
    new: str,
    without: Collection[str],
    sandbox: SandboxSettings,
) -> tuple[Change, Review]:
    """Review the change from `old` to `new`. Both directions get the same title, which reveals nothing."""
    repo, title = context.repo, f"Update {', '.join(path.rpartition('/')[2] for path in case.files)}"
    base = await repo.commit(await repo.tree(old), None, "Base", DEFAULT_AUTHOR)
    head = await repo.commit(await repo.tree(new), base, title, DEFAULT_AUTHOR)
    change = await Change.between(repo, base, head, title)
    options = ReviewOptions(
        index=context.settings.index_settings(context.cache),
        instructions=await read_instruction_files(
            repo, case.base, context.config, INSTRUCTION_TOKENS, case.files
        ),
        sandbox=partial(open_sandbox, sandbox),
        cache=context.cache,
        scratch=context.folder,
        context="context" not in without,
        refute="refutation" not in without,
        reproduce="reproduction" not in without,
    )
    with context.meter.measuring():
        return change, await review(change, context.config, context.model, options)


def _as_posted(context: EvalContext, change: Change, found: Review, *, has_bug: bool) -> EvalReview:
    """Keep the findings that a pull request would show without being expanded."""
    placed = anchor_findings(found.findings, change.files, context.config.review)
    comments = [
        EvalComment(**finding.model_dump(), on_the_bug=has_bug and _is_on_the_bug(finding, change.files))
        for finding in (*placed.inline, *placed.outside, *placed.overflow)
    ]
    return EvalReview(comments=comments, causes=found.causes)


def _is_on_the_bug(finding: Finding, files: list[FileDiff]) -> bool:
    if finding.category not in _BUG_CATEGORIES:
        return False
    nearby = range(finding.lines.start - _MAX_LINE_DISTANCE, finding.lines.stop + _MAX_LINE_DISTANCE)
    changed: set[int] = set()
    for file in files:
        if file.path == finding.path:
            changed |= _changed_lines(file, left_side=finding.side == "LEFT")
    return any(number in nearby for number in changed)


def _changed_lines(file: FileDiff, *, left_side: bool) -> set[int]:
    """Return the changed lines of one side. A line of the other side counts as the line before it."""
    numbers = set()
    for hunk in file.hunks:
        last = 0
        for line in hunk.lines:
            last = (line.old if left_side else line.new) or last
            if line.sign != " ":
                numbers.add(last)
    return numbers
