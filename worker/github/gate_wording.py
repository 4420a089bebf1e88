"""What is said of an override and of a merge group."""

from collections.abc import Mapping
from typing import Any

from pullwright import markdown_escape
from pullwright.text import count
from worker.github.layout import bullets, paragraphs, phrase

Result = dict[str, Any]  # the body that completes a check

NO_REASON = "Give the reason after the command, as in `/agent override The model is down; I read the diff.`"
NOT_OPEN = "The pull request is closed, so there is nothing to override."
NO_CHECK = "This head has no check to override yet. Wait for it, or start it with `/agent review`."
UNSEEN = "This head's check is newer than the comment, so it was not overridden. Look at it, and ask again."
PASSES = "The check does not hold up merging, so there is nothing to override."

_WORST_FIRST = ("failure", "action_required", "cancelled", "neutral", "success", "skipped")


def overridden(result: Result | None, by: str, reason: str, url: str) -> Result:
    """Never `success`, and what the review said stays in sight."""
    said = result["output"] if result else {"title": "Not reviewed", "summary": "The review gave no result."}
    note = f"**[Overridden]({url}) by {markdown_escape.code(by)}, for this commit alone:** {phrase(reason)}"
    output = {"title": f"{said['title']}; overridden by {by}", "summary": paragraphs(note, said["summary"])}
    return (result or {}) | {"conclusion": "neutral", "output": said | output}


def held_up_by(number: int, theirs: Result | None, own: Result) -> Result:
    """`theirs` is the result of another pull request with the same head, or None while it has none."""
    state = theirs["output"]["title"] if theirs else "Its review has not ended"
    summary = paragraphs(
        f"#{number} has the same head commit, and GitHub keeps one check for both. Mend or override it "
        "there, or close it and re-run this check.",
        f"This pull request's own result: {phrase(own['output']['title'])} (`{own['conclusion']}`).",
    )
    output = {"title": f"#{number} has the same commit: {state}", "summary": summary}
    return {"conclusion": theirs["conclusion"] if theirs else "action_required", "output": output}


def override_given(head: str) -> str:
    return f"**Overridden.** The check no longer holds up {head[:7]}. A later push is checked as usual."


def group_result(results: Mapping[int, Result]) -> Result:
    """Takes each pull request's result by its number. The worst stands for the group."""
    number, worst = min(results.items(), key=lambda pair: _rank(pair[1]))
    rows = (
        f"#{each}: {phrase(one['output']['title'])} (`{one['conclusion']}`)" for each, one in results.items()
    )
    others = f" (and {count(len(results) - 1, 'other pull request')})" if len(results) > 1 else ""
    summary = paragraphs(
        "Each pull request's own result. Their combination was not reviewed.",
        bullets(rows, 3000),  # what the longest summary leaves of GitHub's limit
        f"**#{number}**",
        worst["output"]["summary"],
    )
    title = f"#{number}: {worst['output']['title']}{others}"
    link = {"details_url": worst["details_url"]} if "details_url" in worst else {}
    return {"conclusion": worst["conclusion"], **link, "output": {"title": title, "summary": summary}}


def _rank(result: Result) -> tuple[int, bool]:
    """Among those that pass, one that was not reviewed must not hide behind one that has findings."""
    is_whole = not result["output"]["title"].startswith(("Not reviewed", "Partly reviewed"))
    return _WORST_FIRST.index(result["conclusion"]), is_whole
