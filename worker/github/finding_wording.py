"""How one finding is shown: as an inline comment, or as an item of a list."""

from pathlib import PurePosixPath
from typing import Any

from pullwright import markdown_escape
from pullwright.review.findings import Evidence, Finding, ReproductionAttempt
from worker.github.layout import bullets, folded, output, paragraphs, phrase, prose, small
from worker.github.markers import has_marker, marker, with_markers

_LONGEST_SUGGESTION = 8000
_TESTED = marker("tested", "1")
_LANGUAGES = {".rs": "rust", ".rb": "ruby", ".cs": "csharp", ".mjs": "js", ".cjs": "js"}


def inline_comment(finding: Finding, finding_id: str) -> dict[str, Any]:
    anchor: dict[str, Any] = {"path": finding.path, "line": finding.line, "side": finding.side}
    if finding.start_line:
        anchor |= {"start_line": finding.start_line, "start_side": finding.side}
    return {**anchor, "body": _comment(finding, finding_id)}


def with_test_result(body: str, finding: Finding, finding_id: str) -> str | None:
    """A comment whose finding was tested after it was posted. None if there is nothing to add."""
    if has_marker(body, _TESTED) or not _test_result(finding):
        return None
    is_offered = _suggestion(finding.suggestion) in body  # not if it did not fit the comment's lines
    return _comment(finding if is_offered else finding.model_copy(update={"suggestion": None}), finding_id)


def _comment(finding: Finding, finding_id: str) -> str:
    source = (
        f"rule {markdown_escape.code(finding.rule)}"
        if finding.rule
        else f"model, {finding.confidence:.0%} sure"
    )
    suggestion, test = _suggestion(finding.suggestion), _test_result(finding)
    if suggestion and finding.evidence and finding.evidence.fix == finding.suggestion:
        test = _proof(finding.evidence, "passes with the suggestion")
    body = paragraphs(title(finding), prose(finding.body), suggestion, test, small(finding.category, source))
    marks = [marker("finding", finding_id), *([_TESTED] if test else [])]
    return with_markers(body, *marks)


def title(finding: Finding) -> str:
    shown = " · Reproduced" if finding.evidence else ""
    return f"**{finding.severity.capitalize()}{shown}:** {phrase(finding.title, 200)}"


def heading(finding: Finding) -> str:
    place = markdown_escape.code(finding.place) + (" (old file)" if finding.side == "LEFT" else "")
    return f"{place} {title(finding)}"


def listed(findings: list[Finding], limit: int) -> str:
    # Bodies and tests shrink before any finding is left out.
    share = limit // max(len(findings), 1) - 300
    room = max(min(share, 2000), 100)
    items = (
        paragraphs(heading(item), prose(item.body, room), _short_proof(item.evidence, share - room))
        for item in findings
    )
    return bullets(items, limit)


def with_passing_tests(findings: list[Finding], attempts: list[ReproductionAttempt], limit: int) -> str:
    """Findings that were set aside. A test shows only that one input works, so the reader gets to see it."""
    tests = {(each.path, each.line): each.evidence for each in attempts if each.outcome == "not reproduced"}
    room = limit // max(len(findings), 1) // 3
    items = []
    for finding in findings:
        ran = tests.get((finding.path, finding.line))
        test = output(ran.test, room, _language(ran)) if ran else ""
        said = f"A test written to show this passes{':' if test else '.'}"
        items.append(paragraphs(heading(finding), prose(finding.body, room), said, test))
    return bullets(items, limit)


def _language(evidence: Evidence) -> str:
    suffix = PurePosixPath(evidence.path).suffix
    return _LANGUAGES.get(suffix, suffix.removeprefix("."))


def _short_proof(evidence: Evidence | None, room: int) -> str:
    return _proof(evidence, limit=min(room // 8, 4000)) if evidence and room > 2000 else ""


def _test_result(finding: Finding) -> str:
    if finding.evidence:
        return _proof(finding.evidence)
    if finding.reproduction == "not reproduced":
        return "**Not reproduced.** A test written to show this passes."
    return ""


def _proof(evidence: Evidence, passes: str | None = None, limit: int = 3000) -> str:
    language = _language(evidence)
    fix = "" if passes else output(evidence.fix or "", limit // 2, language)
    passes = passes or ("passes on the base" if evidence.passes_on == "base" else "passes with a fix")
    details = paragraphs(
        markdown_escape.code(evidence.path[:300]),
        output(evidence.test, limit, language),
        output(f"$ {evidence.command}\n{evidence.output}", limit),
        fix and "The fix, in place of the finding's lines:",
        fix,
    )
    return paragraphs(
        f"**Reproduced.** Pullwright ran a test that fails on this change and {passes}.",
        folded("The test and its output", details),
    )


def _suggestion(text: str | None) -> str:
    """A suggestion is committed as it stands, so one that would need disarming is left out instead."""
    if text is None or len(text.encode()) > _LONGEST_SUGGESTION or not markdown_escape.is_harmless(text):
        return ""
    return markdown_escape.fence(text, "suggestion")
