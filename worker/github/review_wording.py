"""A review's summary."""

from collections import Counter
from dataclasses import dataclass

from pullwright import markdown_escape
from pullwright.review.findings import Finding, IgnoreComment, PassReport, Review
from pullwright.review.history.state import ReviewEvent, ReviewHistory
from pullwright.review.history.update import HistoryUpdate
from pullwright.review.placement import Placement
from pullwright.severity import Severity
from pullwright.text import count
from worker.github.finding_wording import heading, listed, with_passing_tests
from worker.github.layout import bullets, folded, paragraphs, phrase, prose, small

WITHDRAWN = {
    "REQUEST_CHANGES": "No open finding calls for changes any more.",
    "APPROVE": "The approval does not hold for the pull request as it is now.",
}
_UNCHANGED = "Nothing has changed since the last review. `/agent review full` reads it all again."
_ON_REQUEST = (
    "**Not put to a test:** code from outside is run only on request. "
    "Someone with write access can have the serious findings tested with `/agent review`."
)


@dataclass(frozen=True)
class Round:
    """One review of a pull request."""

    advance: HistoryUpdate
    review: Review | None  # None if the patch was the same as before
    since: str | None = None  # the head of the review before
    may_run: bool = True  # the change's code


def headline(history: ReviewHistory) -> str:
    """Clean, has findings, partly reviewed and not reviewed must never look alike."""
    review = history.current_review()
    by_severity = Counter(finding.severity for finding in review.findings)
    tally = ", ".join(f"{number} {severity}" for severity, number in by_severity.items())
    if len(by_severity) == 1:
        tally = next(iter(by_severity))
    findings = f"{count(len(review.findings), 'finding')} ({tally})" if review.findings else ""
    if review.status == "failed":
        by_rules = findings and all(finding.rule for finding in review.findings)
        return "Not reviewed" + (findings and f", {'but the rules have' if by_rules else 'with'} {findings}")
    if review.status == "partial":
        return f"Partly reviewed, with {findings}" if findings else "Partly reviewed"
    if not findings and not review.reviewed:
        return "Nothing to review"
    none = "No open findings" if history.findings else "No findings"
    return (findings or none) + ("" if review.model else ", security rules only")


def review_body(round: Round, placement: Placement, event: ReviewEvent, *, inline: bool = True) -> str:
    """`placement` has the new findings. With `inline` off, all of them are in the body."""
    advance, review, whole = round.advance, round.review, round.advance.history.current_review()
    aside = [known.finding for known in advance.not_reproduced]
    outside = [finding for finding in placement.outside if not finding.file_level]
    passes = review.passes if review else []
    # A pass that fell short changes what the findings are worth, so it is not folded away.
    shortfalls = [_shortfall(each, round.may_run) for each in passes if each.state != "ran"]
    rows = [f"**Verdict:** {_verdict(whole, event)}", _progress(round), *_assessment(review), *shortfalls]
    return paragraphs(
        f"### {headline(advance.history)}",
        prose(review.what_changed, 1200) if review else _UNCHANGED,
        bullets(map(phrase, whole.causes), 3000),
        bullets(filter(None, rows), 5000),
        _section("Findings that GitHub would not take inline", [] if inline else placement.inline, 14_000),
        _section("About a file as a whole", [each for each in placement.outside if each.file_level], 5000),
        _section("Outside the diff, so not shown inline", outside, 7000),
        folded(
            f"{count(len(aside), 'suspected bug')} not reproduced",
            with_passing_tests(aside, review.attempts if review else [], 6000),
        ),
        folded(f"{len(placement.overflow)} more past the comment limit", listed(placement.overflow, 7000)),
        folded(count(len(placement.minor), "minor finding"), listed(placement.minor, 5000)),
        omissions(whole),
        folded(
            "How the findings were checked",
            bullets((phrase(each.note, 300) for each in passes if each.state == "ran"), 1000),
        ),
        _footer(advance.history, review),
    )


def omissions(review: Review) -> str:
    """Lists what the findings leave out: all that was ignored, discarded, skipped or covered by no rule."""
    ignored, uncovered = review.ignore_comments, review.without_code_rules
    unrefuted = (heading(each.finding) for each in review.dropped if each.cause != "refuted")
    skipped = (f"{markdown_escape.code(file.path)}: {phrase(file.reason)}" for file in review.skipped)
    return paragraphs(
        f"**This change adds {count(len(ignored), 'ignore comment')}**" if ignored else "",
        bullets(map(_ignore_comment, ignored), 2000),
        f"**Discarded findings:** {review.describe_dropped()}." if review.dropped else "",
        folded("Those that were not refuted", bullets(unrefuted, 1500)),
        folded(
            f"{count(len(uncovered), 'source file')} that no code rule covers, scanned for secrets only",
            bullets(map(markdown_escape.code, uncovered), 1500),
        ),
        folded(f"{count(len(review.skipped), 'file')} skipped", bullets(skipped, 3000)),
    )


def _ignore_comment(comment: IgnoreComment) -> str:
    text = f"{markdown_escape.code(f'{comment.path}:{comment.line}')} for {markdown_escape.code(', '.join(comment.rules)[:200])}"
    return text if comment.honoured else f"{text}: not honoured, as the author has no write access"


def _verdict(whole: Review, event: ReviewEvent) -> str:
    serious = sum(finding.severity.at_least(Severity.HIGH) for finding in whole.findings)
    if event != "COMMENT":
        return "approved" if event == "APPROVE" else "changes requested"
    if whole.status != "complete":
        return f"{whole.verdict}, so faults may have been missed"
    if serious:
        return f"needs changes, for {count(serious, 'serious finding')}"
    if not whole.reviewed and not whole.findings:
        return "none, as no file was read"
    found = "nothing serious" if whole.findings else "no faults found"
    if whole.contradicts_description:
        return f"{found}, but it may not do what it says"
    return found if whole.model else f"{found}, as far as the security rules can tell"


def _progress(round: Round) -> str:
    if not round.since:
        return ""
    advance = round.advance
    numbers = {
        "fixed": len(advance.fixed),
        "back again": len(advance.reopened),
        "still open": len(advance.history.open_findings()) - len(advance.new) - len(advance.reopened),
    }
    parts = [f"{len(advance.new) or 'nothing'} new", *(f"{n} {name}" for name, n in numbers.items() if n)]
    shown = (f"\n- {heading(known.finding)}" for known in advance.reproduced[:5])
    since = "the last review" if round.since == advance.history.head else round.since[:7]
    return f"**Since {since}:** {', '.join(parts)}{''.join(shown)}"


def _assessment(review: Review | None) -> list[str]:
    if not review:
        return []
    rows = [
        f"**{label}:** {'yes' if found.ok else 'no'}{found.note and '. '}{phrase(found.note, 250)}"
        for label, found in review.judgement.labelled()
    ]
    if (changed := review.changed).code:
        tests = f"and {count(changed.tests, 'test file')}" if changed.tests else "but no test file"
        rows.append(f"**Test coverage:** changes {count(changed.code, 'code file')} {tests}")
    return rows


def _shortfall(report: PassReport, may_run: bool) -> str:
    if report.name == "reproduction" and not may_run:
        return _ON_REQUEST
    return f"**{report.name.capitalize()} {report.state}.** {phrase(report.note, 300)}"


def _section(title: str, findings: list[Finding], limit: int) -> str:
    return paragraphs(f"**{title}**", listed(findings, limit)) if findings else ""


def _footer(history: ReviewHistory, review: Review | None) -> str:
    model = history.current_review().model
    tokens = review.usage.tokens if review else 0
    return small(
        (history.head or "")[:7],
        f"{count(review.reviewed, 'file')} reviewed" if review else "",
        markdown_escape.code(model) if model else "no model is configured",
        f"{tokens:,} tokens" if model else "",
    )
