"""Prints a review for a person at a terminal."""

from rich.console import Console
from rich.text import Text

from app.terminal import harmless
from pullwright.review.findings import Finding, Review
from pullwright.severity import Severity
from pullwright.text import count, visible

_STYLES = {
    Severity.CRITICAL: "bold white on red",
    Severity.HIGH: "bold red",
    Severity.MEDIUM: "bold yellow",
    Severity.LOW: "cyan",
    Severity.INFO: "dim",
}


def print_review(review: Review) -> None:
    console = Console()
    for finding in review.findings:
        _print_finding(console, finding)
    if review.skipped:
        _line(console, Text(f"Skipped {count(len(review.skipped), 'file')}:", "bold"))
        for file in review.skipped:
            _line(console, Text(f"  {visible(file.path)}: {file.reason}", "dim"))
        console.print()
    _line(console, Text(visible(review.summary), "bold" if review.status == "complete" else "bold red"))
    for cause in review.causes:
        _line(console, Text(f"  {visible(cause)}"))
    if review.model and review.usage.calls:
        tokens = review.usage.input_tokens + review.usage.output_tokens
        used = f"{review.model}: {count(review.usage.calls, 'call')}, {tokens:,} tokens"
        _line(console, Text(visible(used), "dim"))


def _print_finding(console: Console, finding: Finding) -> None:
    place = f"{visible(finding.path)}:{finding.line}" + (" (old file)" if finding.side == "LEFT" else "")
    origin = finding.rule or f"{finding.category}, {finding.confidence:.0%} sure"
    severity = (finding.severity.value, _STYLES[finding.severity])
    title = f" {visible(finding.title)} "
    _line(console, Text.assemble((place, "bold"), ": ", severity, title, (f"[{visible(origin)}]", "dim")))
    for line in Text(harmless(finding.body)).wrap(console, max(min(console.width, 100) - 2, 20)):
        _line(console, Text(f"  {line.plain}".rstrip()))
    if finding.suggestion is not None:
        lines = f"lines {finding.start_line}-{finding.line}" if finding.start_line else f"line {finding.line}"
        _line(console, Text(f"  Replace {lines} with:", "dim"))
        for text in finding.suggestion.split("\n"):
            _line(console, Text(f"    {visible(text)}", "green"))
    console.print()


def _line(console: Console, text: Text) -> None:
    """Never wrapped, so that paths and code can be copied."""
    console.print(text, soft_wrap=True)
