"""Keeps the secrets that people paste into issues and comments out of the queue."""

from typing import Any

from pullwright.masking.secrets import mask

_TEXTS = ("title", "body", "text")


def has_text(fields: dict[str, Any]) -> bool:
    return any(fields.get(name) for name in _TEXTS)


def masked(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes and gives a job as JSON."""
    nested = {name: masked(value) for name, value in fields.items() if isinstance(value, dict)}
    return fields | nested | {name: _masked(fields[name]) for name in _TEXTS if fields.get(name)}


def _masked(text: str) -> str:
    if mask(text) == text:
        return text
    from pullwright.agent.task_text import visible_text  # seldom needed, so the receiver need not load it

    # A mask could swallow the start of an HTML comment, and so reveal what the labeller never saw.
    return visible_text(text)
