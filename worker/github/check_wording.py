"""The check, which speaks for the whole pull request."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pullwright import markdown_escape
from pullwright.config.loader import LoadedConfig
from pullwright.config.models import ReviewConfig
from pullwright.review.findings import Review
from pullwright.review.history.state import ReviewHistory, TrackedFinding
from worker.github.finding_wording import heading
from worker.github.layout import bullets, folded, paragraphs, phrase, prose
from worker.github.review_wording import headline, omissions

_ALL_HIDDEN = "The config's `exclude` could not be read, so no file was shown to the model."
_DISMISSALS = {
    "resolved": "resolved",
    "thumbed down": "thumbed down",
    "review dismissed": "dismissed with its review",
    "explained": "called wrong",
}


def check_result(
    history: ReviewHistory,
    loaded: LoadedConfig,
    url: str,
    unposted: str | None = None,
    resolvers: Mapping[str, str] | None = None,
    retry_at: datetime | None = None,
) -> dict[str, Any]:
    """`unposted` is the review's body, if GitHub would not take it as a review.

    `resolvers` says, by a finding's id, who resolved its thread without having write access.
    """
    review = history.current_review()
    if loaded.hides_everything and had_nothing_to_read(review) and review.skipped:
        cause = " ".join([_ALL_HIDDEN, *loaded.errors])
        return check_not_reviewed(cause, loaded.config.review, url, "mend the config and re-run this check")
    if loaded.hides_everything and review.skipped:
        review = review.model_copy(update={"status": "failed", "causes": [_ALL_HIDDEN, *review.causes]})
    settled = [known for known in history.findings if known.state != "open"]
    tally = ", ".join(
        f"{number} {state}" for state, number in history.count_by_state().items() if state != "open"
    )
    summary = paragraphs(
        prose(review.what_changed, 1200),
        bullets(map(phrase, review.causes), 3000),
        next_try(retry_at) if retry_at else "",
        _why_nothing(review) if had_nothing_to_read(review) else "",
        bullets((_open(known, resolvers or {}) for known in history.open_findings()), 30_000),
        folded(tally, bullets(map(_settled, settled), 10_000)),
        omissions(review),
        _config_remarks(loaded),
        "GitHub refused the review, so it follows here." if unposted else "",
    )
    output = {"title": headline(history), "summary": summary or headline(history)}
    if unposted:
        output["text"] = unposted
    return {"conclusion": _conclusion(review, loaded.config.review), "details_url": url, "output": output}


def had_nothing_to_read(review: Review) -> bool:
    return review.status == "complete" and not review.reviewed and not review.findings


def next_try(due: datetime) -> str:
    return f"What is missing will be tried again at {due:%H:%M} UTC on {due.day} {due:%B}."


def check_skipped(reason: str) -> dict[str, Any]:
    return {"conclusion": "skipped", "output": {"title": "Skipped", "summary": phrase(reason)}}


def check_cancelled(reason: str) -> dict[str, Any]:
    return {"conclusion": "cancelled", "output": {"title": "Not reviewed", "summary": phrase(reason)}}


def check_not_reviewed(
    cause: str, config: ReviewConfig, url: str, remedy: str = "re-run this check or comment `/agent review`"
) -> dict[str, Any]:
    summary = paragraphs(phrase(cause, 2000), f"To try again, {remedy}.")
    output = {"title": "Not reviewed", "summary": summary}
    return {"conclusion": _incomplete(config), "details_url": url, "output": output}


def check_cut_short(cause: str, config: ReviewConfig, url: str, history: ReviewHistory) -> dict[str, Any]:
    """A review that broke off does not clear what an earlier one found."""
    result = check_not_reviewed(cause, config, url)
    if not (history.last and history.current_review().fails_at(config.fail_on)):
        return result
    earlier = bullets((heading(known.finding) for known in history.open_findings()), 30_000)
    summary = paragraphs(result["output"]["summary"], "Still open from an earlier review:", earlier)
    return result | {"conclusion": "failure", "output": result["output"] | {"summary": summary}}


def _why_nothing(review: Review) -> str:
    if review.skipped:
        return "Every changed file is ignored or needs no review, and no finding is open."
    return "The pull request changes nothing."


def _open(known: TrackedFinding, resolvers: Mapping[str, str]) -> str:
    if login := resolvers.get(known.id):
        why = f"{markdown_escape.code(login)} resolved its thread, but dismissing it takes write access"
        return f"{heading(known.finding)} (still open: {why})"
    return heading(known.finding)


def _settled(known: TrackedFinding) -> str:
    fate: str = known.state
    if known.dismissal:
        how, login = known.dismissal
        fate = f"{_DISMISSALS[how]} by {markdown_escape.code(login)}"
    return f"{heading(known.finding)} ({fate})"


def _conclusion(review: Review, config: ReviewConfig) -> str:
    if review.fails_at(config.fail_on):
        return "failure"
    if review.status != "complete":
        return _incomplete(config)
    return "neutral" if review.findings else "success" if review.reviewed else "skipped"


def _incomplete(config: ReviewConfig) -> str:
    return "action_required" if config.on_incomplete == "block" else "neutral"


def _config_remarks(loaded: LoadedConfig) -> str:
    return paragraphs(
        "**The repository's config has mistakes, so the defaults were used.** "
        "`fail_on` and `on_incomplete` stay as they were last read."
        if loaded.errors
        else "",
        bullets(map(phrase, loaded.errors)),
    )
