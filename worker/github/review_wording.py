"""All that is posted about a pull request: the review, its comments and the check."""

from collections import Counter
from typing import Any

from pullwright import inert
from pullwright.config import ReviewConfig
from pullwright.config_file import LoadedConfig
from pullwright.review.findings import Finding, Review
from pullwright.review.placement import Placement
from pullwright.text import count
from worker.github.layout import bullets, folded, paragraphs, phrase, prose, small

_LONGEST_SUGGESTION = 8000


def headline(review: Review) -> str:
    """Clean, has findings, partly reviewed and not reviewed must never look alike."""
    by_severity = Counter(finding.severity for finding in review.findings)
    tally = ", ".join(f"{number} {severity}" for severity, number in by_severity.items())
    findings = f"{count(len(review.findings), 'finding')} ({tally})" if review.findings else ""
    if review.status == "failed":
        return f"Not reviewed, but the rules have {findings}" if findings else "Not reviewed"
    if review.status == "partial":
        return f"Partly reviewed, with {findings}" if findings else "Partly reviewed"
    if not findings and not review.reviewed:
        return "Nothing to review"
    return (findings or "No findings") + ("" if review.model else ", security rules only")


def inline_comment(finding: Finding) -> dict[str, Any]:
    anchor: dict[str, Any] = {"path": finding.path, "line": finding.line, "side": finding.side}
    if finding.start_line:
        anchor |= {"start_line": finding.start_line, "start_side": finding.side}
    source = f"rule {inert.code(finding.rule)}" if finding.rule else f"model, {finding.confidence:.0%} sure"
    body = paragraphs(
        _title(finding),
        prose(finding.body),
        _suggestion(finding.suggestion),
        small(finding.category, source),
    )
    return {**anchor, "body": body}


def review_body(review: Review, placement: Placement, head: str, *, inline: bool = True) -> str:
    """With `inline` off, the comments that GitHub would not take are in the body."""
    usage = review.usage
    skipped = (f"{inert.code(file.path)}: {phrase(file.reason)}" for file in review.skipped)
    return paragraphs(
        f"### {headline(review)}",
        prose(review.summary, 1200),
        bullets(map(phrase, review.causes), 3000),
        _section("Findings that GitHub would not take inline", [] if inline else placement.inline, 22_000),
        _section("Not shown inline: outside the diff that GitHub shows", placement.outside, 11_000),
        folded(f"{len(placement.overflow)} more past the comment limit", _list(placement.overflow, 9000)),
        folded(count(len(placement.minor), "minor finding"), _list(placement.minor, 6000)),
        folded(f"{count(len(review.skipped), 'file')} skipped", bullets(skipped, 5000)),
        small(
            head[:7],
            f"{count(review.reviewed, 'file')} reviewed",
            inert.code(review.model) if review.model else "no model is configured",
            f"{usage.input_tokens + usage.output_tokens:,} tokens" if usage.calls else "",
        ),
    )


def check_result(
    review: Review, loaded: LoadedConfig, url: str, unposted: str | None = None
) -> dict[str, Any]:
    """`unposted` is the review's body, if GitHub would not take it as a review."""
    summary = paragraphs(
        prose(review.summary, 1200),
        bullets(map(phrase, review.causes), 3000),
        bullets((f"{_place(finding)} {_title(finding)}" for finding in review.findings), 30_000),
        _config_remarks(loaded),
        "GitHub refused the review, so it follows here." if unposted else "",
    )
    output = {"title": headline(review), "summary": summary or headline(review)}
    if unposted:
        output["text"] = unposted
    return {"conclusion": _conclusion(review, loaded.config.review), "details_url": url, "output": output}


def check_skipped(reason: str) -> dict[str, Any]:
    return {"conclusion": "skipped", "output": {"title": "Skipped", "summary": phrase(reason)}}


def check_not_reviewed(cause: str, config: ReviewConfig, url: str) -> dict[str, Any]:
    summary = paragraphs(phrase(cause, 2000), "To try again, push a commit or reopen the pull request.")
    output = {"title": "Not reviewed", "summary": summary}
    return {"conclusion": _incomplete(config), "details_url": url, "output": output}


def _conclusion(review: Review, config: ReviewConfig) -> str:
    if review.fails_at(config.fail_on):
        return "failure"
    if review.status != "complete":
        return _incomplete(config)
    return "neutral" if review.findings else "success"


def _incomplete(config: ReviewConfig) -> str:
    return "action_required" if config.on_incomplete == "block" else "neutral"


def _config_remarks(loaded: LoadedConfig) -> str:
    return paragraphs(
        "**The repository's config has mistakes, so the defaults were used.**" if loaded.errors else "",
        bullets(map(phrase, [*loaded.errors, *loaded.notices])),
    )


def _suggestion(text: str | None) -> str:
    """A suggestion is committed as it stands, so one that would need disarming is left out instead."""
    if text is None or len(text) > _LONGEST_SUGGESTION or not inert.is_harmless(text):
        return ""
    return inert.fence(text, "suggestion")


def _title(finding: Finding) -> str:
    return f"**{finding.severity.capitalize()}:** {phrase(finding.title, 200)}"


def _place(finding: Finding) -> str:
    return inert.code(f"{finding.path}:{finding.line}") + (" (old file)" if finding.side == "LEFT" else "")


def _section(heading: str, findings: list[Finding], limit: int) -> str:
    return paragraphs(f"**{heading}**", _list(findings, limit)) if findings else ""


def _list(findings: list[Finding], limit: int) -> str:
    # Bodies shrink before any finding is left out.
    room = max(min(limit // max(len(findings), 1) - 300, 2000), 100)
    items = (paragraphs(f"{_place(item)} {_title(item)}", prose(item.body, room)) for item in findings)
    return bullets(items, limit)
