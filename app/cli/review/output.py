"""Prints a review for a person at a terminal, with the code that each finding points at."""

from functools import cached_property

from rich.console import Console
from rich.text import Text

from app.terminal import escape_controls
from pullwright.code.changed_files import ChangedFile, load_changed_file
from pullwright.config.models import RepoConfig
from pullwright.git.diff import FileDiff, Side
from pullwright.privacy import is_private
from pullwright.review.findings import Evidence, Finding, Review
from pullwright.review.inputs import Change
from pullwright.review.redaction import Redactor
from pullwright.severity import Severity
from pullwright.text import count, visible

_SEVERITY_STYLES = {
    Severity.CRITICAL: "bold white on red",
    Severity.HIGH: "bold red",
    Severity.MEDIUM: "bold yellow",
    Severity.LOW: "cyan",
    Severity.INFO: "dim",
}
_VERDICT_STYLES = {"clean": "bold green", "has findings": "bold yellow"}
_CONTEXT_LINES = 2  # above and below a finding's own lines
_MAX_MARKED_LINES = 10
_MAX_LINE_CHARS = 200
_MAX_TEST_OUTPUT_LINES = 20  # counted from the end
_MAX_LIST_ROWS = 20


class SourceListings:
    """The code that findings point at. Secrets are masked, because the output often ends up in a CI log."""

    def __init__(self, change: Change, config: RepoConfig) -> None:
        self._change = change
        self._config = config
        self._diffs = {file.path: file for file in change.files}
        self._lines_cache: dict[tuple[str, Side], dict[int, str]] = {}

    def lines(self, finding: Finding) -> dict[int, str]:
        """Return the known lines of the finding's file, masked and by number. A private file has none."""
        if finding.path not in self._diffs or is_private(finding.path, self._config):
            return {}
        key = finding.path, finding.side
        if key not in self._lines_cache:
            file = self._files[finding.path]
            self._lines_cache[key] = {
                number: text
                for block in (file.old if finding.side == "LEFT" else file.new)
                for number, text in enumerate(self._redactor.mask_lines(block.lines), block.start)
            }
        return self._lines_cache[key]

    def current_line(self, finding: Finding) -> int:
        """Return the finding's line in the file as it is now. For a removed line, that is the line above."""
        diff = self._diffs.get(finding.path)
        if diff and finding.side == "LEFT":
            return max(line_after_change(diff, finding.line), 1)
        return finding.line

    def line_ending(self, path: str) -> str:
        diff = self._diffs.get(path)
        data = self._change.blobs.get(diff.new_blob or "", b"") if diff else b""
        return "\r\n" if data.partition(b"\n")[0].endswith(b"\r") else "\n"

    @cached_property
    def _files(self) -> dict[str, ChangedFile]:
        return {path: load_changed_file(diff, self._change.blobs) for path, diff in self._diffs.items()}

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(block for file in self._files.values() for block in file.new + file.old)


def line_after_change(diff: FileDiff, old_line: int) -> int:
    """Return an old line's number after the change. If it was removed, return that of the line above."""
    shift = 0
    for line in (line for hunk in diff.hunks for line in hunk.lines):
        if line.old == old_line:
            return line.new or old_line + shift - 1
        position_in_old_file = line.old or (line.new or 0) - shift
        if position_in_old_file > old_line:
            break
        shift += {"+": 1, "-": -1, " ": 0}[line.sign]
    return old_line + shift


def format_location(finding: Finding) -> str:
    return f"{finding.place} (old file)" if finding.side == "LEFT" else finding.place


def print_review(review: Review, listings: SourceListings) -> None:
    """Print the findings, then what else the review has to say, and last the verdict."""
    printer = _Printer()
    for finding in review.findings:
        _print_finding(printer, finding, listings)
    _print_not_reproduced(printer, review)
    if assessments := review.judgement.labelled():
        for label, assessment in assessments:
            printer.prose(f"{label}: {'yes' if assessment.ok else 'no'}. {assessment.note}", hanging_indent=2)
        printer.line()

    comments = [
        f"{comment.path}:{comment.line}: {', '.join(comment.rules)}" for comment in review.ignore_comments
    ]
    printer.titled_list(f"This change adds {count(len(comments), 'ignore comment')}:", comments)
    dropped = [
        f"{format_location(drop.finding)}: {drop.finding.title} ({drop.cause})" for drop in review.dropped
    ]
    printer.titled_list(f"Discarded {count(len(dropped), 'finding')}:", dropped)
    uncovered = review.without_code_rules
    title = f"No code rule covers {count(len(uncovered), 'source file')}, scanned for secrets only:"
    printer.titled_list(title, uncovered)
    skipped = [f"{file.path}: {file.reason}" for file in review.skipped]
    printer.titled_list(f"Skipped {count(len(skipped), 'file')}:", skipped)
    _print_verdict(printer, review)


class _Printer:
    """Prints styled text. All output goes through here, so none can contain a control sequence."""

    def __init__(self) -> None:
        self._console = Console()

    def line(self, *parts: tuple[str, str]) -> None:
        """Print `(text, style)` parts on one line. It is not wrapped, so paths and code can be copied."""
        text = Text.assemble(*((visible(text), style) for text, style in parts))
        self._console.print(text, soft_wrap=True)

    def prose(self, text: str, indent: int = 0, hanging_indent: int = 0, style: str = "") -> None:
        width = max(min(self._console.width, 100) - indent - hanging_indent, 20)
        for index, line in enumerate(Text(escape_controls(text)).wrap(self._console, width)):
            margin = " " * (indent + hanging_indent if index else indent)
            self.line((f"{margin}{line.plain}".rstrip(), style))

    def titled_list(self, title: str, rows: list[str]) -> None:
        """Print the first rows under a title, or nothing if there are none."""
        if not rows:
            return
        self.line((title, "bold"))
        for row in rows[:_MAX_LIST_ROWS]:
            self.line((f"  {row}", "dim"))
        if len(rows) > _MAX_LIST_ROWS:
            self.line((f"  and {len(rows) - _MAX_LIST_ROWS} more, which --format json lists", "dim"))
        self.line()

    def code(self, lines: list[str], style: str = "") -> None:
        for line in lines:
            self.line((f"    {line}".expandtabs(4).rstrip(), style))


def _print_finding(printer: _Printer, finding: Finding, listings: SourceListings) -> None:
    origin = finding.rule or f"{finding.category}, {finding.confidence:.0%} sure"
    printer.line(
        (format_location(finding), "bold"),
        (": ", ""),
        (finding.severity.value, _SEVERITY_STYLES[finding.severity]),
        (f" {finding.title} ", ""),
        (f"[{origin}]", "dim"),
    )
    if not finding.file_level:
        _print_code_frame(printer, finding, listings.lines(finding))
    printer.prose(finding.body, indent=2)
    if finding.suggestion is not None:
        lines = f"lines {finding.start_line}-{finding.line}" if finding.start_line else f"line {finding.line}"
        printer.line((f"  Replace {lines} with:", "dim"))
        printer.code(finding.suggestion.split("\n"), "green")
    if finding.evidence:
        _print_evidence(printer, finding.evidence)
    elif finding.reproduction == "not reproduced":
        printer.line(("  Not reproduced: a test written to show it passes.", "dim"))
    printer.line()


def _print_code_frame(printer: _Printer, finding: Finding, lines: dict[int, str]) -> None:
    """Print the finding's lines, marked, between their neighbours. The middle of a long range is left out."""
    first, last = finding.lines.start, finding.line
    numbers = [
        number for number in range(first - _CONTEXT_LINES, last + _CONTEXT_LINES + 1) if number in lines
    ]
    width = len(str(max(numbers, default=0)))
    hidden = range(first + _MAX_MARKED_LINES // 2, last - _MAX_MARKED_LINES // 2 + 1)
    for number in numbers:
        if number not in hidden:
            text, is_marked = lines[number].expandtabs(4), first <= number <= last
            if len(text) > _MAX_LINE_CHARS:
                text = f"{text[:_MAX_LINE_CHARS]} [line cut]"
            printer.line(
                ("  > " if is_marked else "    ", "bold red"),
                (f"{number:>{width}} |", "dim"),
                (f" {text}".rstrip(), "bold" if is_marked else "dim"),
            )
        elif number == hidden.start:
            printer.line((f"    {' ' * width} | ...", "dim"))


def _print_evidence(printer: _Printer, evidence: Evidence) -> None:
    passes = {"fix": ", and passes with the suggested fix", "base": ", and passes on the base", None: ""}
    printer.line(
        ("  Reproduced.", "bold magenta"), (f" This test fails here{passes[evidence.passes_on]}:", "")
    )
    printer.code([evidence.path], "dim")
    printer.code(evidence.test.rstrip().splitlines())
    printer.line((f"  $ {evidence.command}", "dim"))
    output = evidence.output.rstrip().splitlines()
    if len(output) > _MAX_TEST_OUTPUT_LINES:
        output = ["...", *output[-_MAX_TEST_OUTPUT_LINES:]]
    printer.code(output, "red")


def _print_not_reproduced(printer: _Printer, review: Review) -> None:
    """Print the findings whose tests passed, and the attempts that showed nothing either way."""
    if review.not_reproduced:
        printer.line(("Not reproduced, since a test written to show each one passes:", "bold"))
        for finding in review.not_reproduced:
            printer.line((f"  {format_location(finding)}: {finding.title}", "dim"))
        printer.line()
    if inconclusive := [attempt for attempt in review.attempts if attempt.outcome == "inconclusive"]:
        printer.line(("Neither reproduced nor ruled out:", "bold"))
        for attempt in inconclusive:
            text = f"{attempt.path}:{attempt.line}: {attempt.reason}"
            printer.prose(text, indent=2, hanging_indent=2, style="dim")
        printer.line()


def _print_verdict(printer: _Printer, review: Review) -> None:
    printer.line((review.verdict.capitalize(), _VERDICT_STYLES.get(review.verdict, "bold red")))
    printer.prose(review.summary, indent=2)
    for cause in review.causes:
        printer.line((f"  {cause}", "red"))
    for report in review.passes:
        if report.state != "ran":
            printer.prose(report.note, indent=2, style="dim")
    if review.model and review.usage.calls:
        usage = review.usage
        printer.line((f"  {review.model}: {count(usage.calls, 'call')}, {usage.tokens:,} tokens", "dim"))
