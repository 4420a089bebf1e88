"""The code that findings point at, fit to print: output often ends up in a CI log.

Prints a review for a person at a terminal.
"""

from functools import cached_property

from rich.console import Console
from rich.text import Text

from app.terminal import escape_controls
from pullwright.code.changed_files import ChangedFile, load_changed_file
from pullwright.config.models import RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.privacy import is_private
from pullwright.review.findings import Evidence, Finding, Review, Side
from pullwright.review.inputs import Change
from pullwright.review.redaction import Redactor
from pullwright.severity import Severity
from pullwright.text import count, visible


class SourceListings:
    def __init__(self, change: Change, config: RepoConfig) -> None:
        self._change = change
        self._config = config
        self._files = {file.path: file for file in change.files}
        self._lines: dict[tuple[str, Side], dict[int, str]] = {}

    def lines(self, finding: Finding) -> dict[int, str]:
        """Those of its file that are known, by number, with secrets masked. None of a private file."""
        key = finding.path, finding.side
        if finding.path not in self._files or is_private(finding.path, self._config):
            return {}
        if key not in self._lines:
            source = self._sources[finding.path]
            self._lines[key] = {
                number: text
                for block in (source.old if finding.side == "LEFT" else source.new)
                for number, text in enumerate(self._redactor.lines(block.lines), block.start)
            }
        return self._lines[key]

    def line_now(self, finding: Finding) -> int:
        """For a finding on a removed line, the line above the gap."""
        file = self._files.get(finding.path)
        return max(follow(file, finding.line)[0], 1) if file and finding.side == "LEFT" else finding.line

    def line_ending(self, path: str) -> str:
        file = self._files.get(path)
        data = self._change.blobs.get(file.new_blob or "", b"") if file else b""
        return "\r\n" if data.partition(b"\n")[0].endswith(b"\r") else "\n"

    @cached_property
    def _sources(self) -> dict[str, ChangedFile]:
        return {path: load_changed_file(file, self._change.blobs) for path, file in self._files.items()}

    @cached_property
    def _redactor(self) -> Redactor:
        blocks = (block for source in self._sources.values() for block in source.new + source.old)
        return Redactor(blocks, "")


def follow(file: FileDiff, old: int) -> tuple[int, bool]:
    """Where an old line is after the change, and whether it is still there. If not, the line above."""
    shift = 0
    for line in (line for hunk in file.hunks for line in hunk.lines):
        if line.old == old:
            return (line.new, True) if line.new else (old + shift - 1, False)
        if (line.old or (line.new or 0) - shift) > old:
            break
        shift += {"+": 1, "-": -1, " ": 0}[line.sign]
    return old + shift, True


_STYLES = {
    Severity.CRITICAL: "bold white on red",
    Severity.HIGH: "bold red",
    Severity.MEDIUM: "bold yellow",
    Severity.LOW: "cyan",
    Severity.INFO: "dim",
}
_VERDICTS = {"clean": "bold green", "has findings": "bold yellow"}
_AROUND = 2  # lines of a frame on each side
_MOST_MARKED = 10
_LONGEST_LINE = 200
_MOST_OUTPUT = 20  # lines, from the end
_MOST_LISTED = 20


def print_review(review: Review, listings: SourceListings) -> None:
    page = _Page()
    for finding in review.findings:
        _finding(page, finding, listings)
    _set_aside(page, review)
    if assessments := review.judgement.labelled():
        for label, assessment in assessments:
            page.prose(f"{label}: {'yes' if assessment.ok else 'no'}. {assessment.note}", hang=2)
        page.line()
    ignored = [f"{each.path}:{each.line}: {', '.join(each.rules)}" for each in review.ignore_comments]
    page.listing(f"This change adds {count(len(ignored), 'ignore comment')}:", ignored)
    dropped = [f"{place_of(each.finding)}: {each.finding.title} ({each.cause})" for each in review.dropped]
    page.listing(f"Discarded {count(len(dropped), 'finding')}:", dropped)
    uncovered = review.without_code_rules
    page.listing(
        f"No code rule covers {count(len(uncovered), 'source file')}, scanned for secrets only:", uncovered
    )
    skipped = [f"{file.path}: {file.reason}" for file in review.skipped]
    page.listing(f"Skipped {count(len(skipped), 'file')}:", skipped)
    _summary(page, review)


class _Page:
    """All text goes through here, so none can send the terminal a control sequence."""

    def __init__(self) -> None:
        self._console = Console()

    def line(self, *parts: tuple[str, str]) -> None:
        """Never wrapped, so that paths and code can be copied."""
        text = Text.assemble(*((visible(text), style) for text, style in parts))
        self._console.print(text, soft_wrap=True)

    def prose(self, text: str, indent: int = 0, hang: int = 0, style: str = "") -> None:
        width = max(min(self._console.width, 100) - indent - hang, 20)
        for number, line in enumerate(Text(escape_controls(text)).wrap(self._console, width)):
            self.line((f"{' ' * (indent + (hang if number else 0))}{line.plain}".rstrip(), style))

    def listing(self, title: str, rows: list[str]) -> None:
        if not rows:
            return
        self.line((title, "bold"))
        for row in rows[:_MOST_LISTED]:
            self.line((f"  {row}", "dim"))
        if len(rows) > _MOST_LISTED:
            self.line((f"  and {len(rows) - _MOST_LISTED} more, which --format json lists", "dim"))
        self.line()

    def code(self, lines: list[str], style: str = "") -> None:
        for line in lines:
            self.line((f"    {line}".expandtabs(4).rstrip(), style))


def _finding(page: _Page, finding: Finding, listings: SourceListings) -> None:
    page.line(
        (place_of(finding), "bold"),
        (": ", ""),
        (finding.severity.value, _STYLES[finding.severity]),
        (f" {finding.title} ", ""),
        (f"[{finding.rule or f'{finding.category}, {finding.confidence:.0%} sure'}]", "dim"),
    )
    if not finding.file_level:
        _frame(page, finding, listings.lines(finding))
    page.prose(finding.body, indent=2)
    if finding.suggestion is not None:
        lines = f"lines {finding.start_line}-{finding.line}" if finding.start_line else f"line {finding.line}"
        page.line((f"  Replace {lines} with:", "dim"))
        page.code(finding.suggestion.split("\n"), "green")
    if finding.evidence:
        _evidence(page, finding.evidence)
    elif finding.reproduction == "not reproduced":
        page.line(("  Not reproduced: a test written to show it passes.", "dim"))
    page.line()


def _frame(page: _Page, finding: Finding, lines: dict[int, str]) -> None:
    first, last = finding.start_line or finding.line, finding.line
    numbers = [number for number in range(first - _AROUND, last + _AROUND + 1) if number in lines]
    width = len(str(max(numbers, default=0)))
    hidden = range(first + _MOST_MARKED // 2, last - _MOST_MARKED // 2 + 1)
    for number in numbers:
        if number not in hidden:
            text, marked = lines[number].expandtabs(4), first <= number <= last
            cut = " [line cut]" if len(text) > _LONGEST_LINE else ""
            page.line(
                ("  > " if marked else "    ", "bold red"),
                (f"{number:>{width}} |", "dim"),
                (f" {text[:_LONGEST_LINE]}{cut}".rstrip(), "bold" if marked else "dim"),
            )
        elif number == hidden.start:
            page.line((f"    {' ' * width} | ...", "dim"))


def _evidence(page: _Page, evidence: Evidence) -> None:
    passes = {"fix": ", and passes with the suggested fix", "base": ", and passes on the base", None: ""}
    page.line(("  Reproduced.", "bold magenta"), (f" This test fails here{passes[evidence.passes_on]}:", ""))
    page.code([evidence.path], "dim")
    page.code(evidence.test.rstrip().splitlines())
    page.line((f"  $ {evidence.command}", "dim"))
    output = evidence.output.rstrip().splitlines()
    page.code([*(["..."] if len(output) > _MOST_OUTPUT else []), *output[-_MOST_OUTPUT:]], "red")


def _set_aside(page: _Page, review: Review) -> None:
    """Findings whose tests passed, and tries that showed nothing either way."""
    if review.not_reproduced:
        page.line(("Not reproduced, since a test written to show each one passes:", "bold"))
        for finding in review.not_reproduced:
            page.line((f"  {place_of(finding)}: {finding.title}", "dim"))
        page.line()
    if open_ended := [attempt for attempt in review.attempts if attempt.outcome == "inconclusive"]:
        page.line(("Neither reproduced nor ruled out:", "bold"))
        for attempt in open_ended:
            page.prose(f"{attempt.path}:{attempt.line}: {attempt.reason}", indent=2, hang=2, style="dim")
        page.line()


def _summary(page: _Page, review: Review) -> None:
    page.line((review.verdict.capitalize(), _VERDICTS.get(review.verdict, "bold red")))
    page.prose(review.summary, indent=2)
    for cause in review.causes:
        page.line((f"  {cause}", "red"))
    for step in review.passes:
        if step.state != "ran":
            page.prose(step.note, indent=2, style="dim")
    if review.model and review.usage.calls:
        tokens = review.usage.tokens
        page.line((f"  {review.model}: {count(review.usage.calls, 'call')}, {tokens:,} tokens", "dim"))


def place_of(finding: Finding) -> str:
    return finding.place + (" (old file)" if finding.side == "LEFT" else "")
