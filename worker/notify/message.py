"""What is sent: `text` and `blocks` for Slack, and the rest for programs."""

import hashlib
import json
from urllib.parse import quote

from pullwright.settings import Settings
from pullwright.text import visible
from worker.runs.record import Run

_SUBJECTS = {"agent": "The agent's run on", "review": "The review of", "command": "A command on"}
_VERBS = {"waiting": "waits for a person", "succeeded": "has finished", "failed": "has failed"}
_LONGEST_TEXT = 1000  # made inert it can double, and Slack refuses a section of over 3,000 characters
# Slack's mentions and links need < and >. A word joiner keeps a client from finding one in bare text.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u2060", "&": "&\u2060", ".": ".\u2060"})


def event_of(run: Run) -> str:
    return f"{run.kind}.{run.status}"


def message_id(run: Run) -> str:
    """A run can wait more than once."""
    return hashlib.sha256(f"{run.id} {run.status} {run.finished_at}".encode()).hexdigest()[:32]


def message(run: Run, title: str | None, settings: Settings) -> bytes:
    """`title` and the run's reason are masked already. They are people's or a model's words."""
    url, name = f"{settings.github_url}/{quote(run.repo)}", run.repo
    if run.number:
        url, name = (
            f"{url}/{'pull' if run.kind == 'review' else 'issues'}/{run.number}",
            f"{name}#{run.number}",
        )
    headline = f"{_SUBJECTS[run.kind]} <{url}|{name}> {_VERBS[run.status]}."
    title, reason = _shortened(title), _shortened(run.reason)
    sections: list[dict[str, object]] = [{"type": "mrkdwn", "text": headline, "verbatim": True}]
    sections += [
        {"type": "plain_text", "text": _inert(text), "emoji": False} for text in (title, reason) if text
    ]
    facts = run.model_dump(include={"id", "kind", "repo", "number", "status"})
    body = {
        "version": 1,
        "id": message_id(run),
        "event": event_of(run),
        "at": run.model_dump(mode="json")["finished_at"],
        "run": facts | {"title": title, "reason": reason, "url": url},
        "text": headline,
        "blocks": [{"type": "section", "text": section} for section in sections],
        "unfurl_links": False,
    }
    return json.dumps(body).encode()


def _shortened(text: str | None) -> str | None:
    text = "\n".join(map(visible, (text or "").strip().splitlines()))
    return (text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…") or None


def _inert(text: str) -> str:
    return text.translate(_INERT).replace("://", ":\u2060//")
