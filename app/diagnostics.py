"""The result of one check of the installation, as `doctor` prints it and the setup page shows it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """What was checked, what was found and, for a failure or a warning, how to fix it."""

    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str | None = None


def ok(name: str, detail: str) -> Diagnostic:
    return Diagnostic(name, "ok", detail)


def warning(name: str, detail: str, remedy: str) -> Diagnostic:
    return Diagnostic(name, "warning", detail, remedy)


def failed(name: str, detail: str, remedy: str) -> Diagnostic:
    return Diagnostic(name, "failed", detail, remedy)


def skipped(name: str, detail: str) -> Diagnostic:
    return Diagnostic(name, "skipped", detail)


def failed_with(name: str, error: Exception, default_remedy: str) -> Diagnostic:
    """Make a failure from an engine error, whose first sentence is the cause and the rest the remedy."""
    text = " ".join(str(error).split())
    # A cause may end with a quotation in brackets, which has sentences of its own.
    remedy_start = text.rfind("). ") + 2 if "). " in text else text.find(". ") + 1
    cause, remedy = text[:remedy_start], text[remedy_start:].strip()
    if cause and remedy:
        return failed(name, cause, remedy)
    return failed(name, text, default_remedy)
