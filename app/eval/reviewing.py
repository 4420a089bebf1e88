"""Has a past fix reviewed twice: in reverse, which brings its bug back, and as it was."""

from collections.abc import Collection
from functools import partial

from app.eval.bench import Bench
from app.eval.cases import Case, graft
from app.eval.results import Comment, Result, Reviewed
from pullwright.code.context import read_instruction_files
from pullwright.git.diff import FileDiff
from pullwright.git.repository import DEFAULT_AUTHOR
from pullwright.review.findings import Finding, Review
from pullwright.review.inputs import INSTRUCTION_TOKENS, Change, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.review.placement import anchor_findings
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings

_NEAR = 3  # lines
_FAULTS = ("bug", "security", "performance")


async def review_case(
    bench: Bench, case: Case, result: Result, without: Collection[str], sandbox: SandboxSettings
) -> None:
    """Fills `result` in."""
    repo = bench.repo
    # Neither side has the fix's tests or notes, which would name the bug.
    mended = await graft(repo, case.base, case.fixed, case.files)
    change, found = await _review(bench, case, mended, case.base, without, sandbox)
    if found.status == "complete" and not found.reviewed:
        result.reason = "None of its source files is reviewed: they are ignored, excluded or only moved."
        return
    result.bug = _as_posted(bench, change, found, has_bug=True)
    result.fix = _as_posted(
        bench, *await _review(bench, case, case.base, case.fixed, without, sandbox), has_bug=False
    )
    result.outcome = "found" if any(comment.on_the_bug for comment in result.bug.comments) else "missed"
    result.reason = " ".join(dict.fromkeys([*result.bug.causes, *result.fix.causes])) or None


async def _review(
    bench: Bench, case: Case, old: str, new: str, without: Collection[str], sandbox: SandboxSettings
) -> tuple[Change, Review]:
    """Both ways have the same title, so that it gives nothing away."""
    repo, title = bench.repo, f"Update {', '.join(path.rpartition('/')[2] for path in case.files)}"
    base = await repo.commit(await repo.tree(old), None, "Base", DEFAULT_AUTHOR)
    head = await repo.commit(await repo.tree(new), base, title, DEFAULT_AUTHOR)
    change = await Change.between(repo, base, head, title)
    options = ReviewOptions(
        index=bench.settings.index_settings(bench.cache),
        instructions=await read_instruction_files(
            repo, case.base, bench.config, INSTRUCTION_TOKENS, case.files
        ),
        sandbox=partial(open_sandbox, sandbox),
        cache=bench.cache,
        scratch=bench.folder,
        context="context" not in without,
        refute="refutation" not in without,
        reproduce="reproduction" not in without,
    )
    with bench.meter.working():
        return change, await review(change, bench.config, bench.model, options)


def _as_posted(bench: Bench, change: Change, found: Review, has_bug: bool) -> Reviewed:
    """What a pull request would show unfolded."""
    placed = anchor_findings(found.findings, change.files, bench.config.review)
    comments = [
        Comment(**finding.model_dump(), on_the_bug=has_bug and _is_on_the_bug(finding, change.files))
        for finding in (*placed.inline, *placed.outside, *placed.overflow)
    ]
    return Reviewed(comments=comments, causes=found.causes)


def _is_on_the_bug(finding: Finding, files: list[FileDiff]) -> bool:
    if finding.category not in _FAULTS:
        return False
    reach = range(finding.lines.start - _NEAR, finding.lines.stop + _NEAR)
    own = (file for file in files if file.path == finding.path)
    return any(number in reach for file in own for number in _changed_lines(file, finding.side == "LEFT"))


def _changed_lines(file: FileDiff, on_the_left: bool) -> set[int]:
    """A line that only the other side has is counted at the line before it."""
    numbers = set()
    for hunk in file.hunks:
        last = 0
        for line in hunk.lines:
            last = (line.old if on_the_left else line.new) or last
            if line.sign != " ":
                numbers.add(last)
    return numbers
