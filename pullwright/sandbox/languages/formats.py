"""Reads the two report formats that most test runners can write: JUnit XML, and TAP versions 12 to 14."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from pullwright.sandbox.languages.runner import Outcome, ReportedTest, repository_path
from pullwright.text import decode, strip_terminal_codes

JUNIT, TAP = "JUnit XML", "TAP"  # as runners' names
_MAX_TITLE_CHARACTERS = 500
_MAX_MESSAGE_LINES = 200
_MAX_DEPTH = 20  # of suites that go into a name


def parse_report(data: bytes) -> tuple[str, list[ReportedTest]]:
    """Return the name of a report's format, and its tests. Raises ValueError if it is in neither format."""
    text = _decode(data)
    if text.lstrip().startswith("<"):
        return JUNIT, parse_junit(data)
    if not (streams := tap_streams(strip_terminal_codes(text))):
        raise ValueError("it is neither JUnit XML nor TAP")
    return TAP, [case for stream in streams for case in stream.cases]


def _decode(data: bytes) -> str:
    """Decode a report. Guessing the encoding is slow, so UTF-8 is tried first."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        return decode(data)
    return decode(data) if "\0" in text[:4] else text


# JUnit XML

# Producers copy a test's output into the report, with characters that XML does not allow.
_NOT_XML = re.compile(
    r"&#(?:27|x1[bB]);\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)
_SKIPPED_STATUSES = {"skipped", "skip", "disabled", "notrun", "ignored", "pending", "untested", "suppressed"}
_FAILED_STATUSES = {"failed", "fail", "failure", "error"}
# Attributes in which producers count the retries of one test.
_ATTEMPT_ATTRIBUTES = ("retry", "retries", "rerun")


def parse_junit(data: bytes) -> list[ReportedTest]:
    """Parse JUnit XML. A test's name is its class, or else its suites, and its own name, joined by " > ".

    Raises ValueError if the file is malformed, or is another kind of XML.
    """
    root = _parse_xml(data)
    if _tag(root) not in ("testsuites", "testsuite"):
        raise ValueError("it is XML, but has no <testsuite> at its top")
    cases: list[ReportedTest] = []
    last_attempts: dict[str, tuple[int, bool]] = {}  # by name: the index, and whether a retry follows
    for element, suites, file in _junit_entries(root):
        case = _junit_case(element, suites, file)
        is_attempt = any(element.get(key, "0") not in ("", "0") for key in _ATTEMPT_ATTRIBUTES)
        index, was_attempt = last_attempts.get(case.name, (None, False))
        # Without a sign of a retry, two tests of one name stay two, so that a pass cannot hide a failure.
        if index is not None and (is_attempt or was_attempt):
            cases[index] = case
        else:
            index = len(cases)
            cases.append(case)
        last_attempts[case.name] = index, any(_tag(child) == "rerun" for child in element)
    return cases


def _parse_xml(data: bytes) -> ElementTree.Element:
    text = _decode(data).lstrip()
    if "<!ENTITY" in re.split(r"<\w", re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", text), maxsplit=1)[0]:
        raise ValueError("it declares XML entities")
    try:
        try:
            return ElementTree.fromstring(data)
        except (ElementTree.ParseError, ValueError, LookupError):  # also for an encoding that expat lacks
            return ElementTree.fromstring(_NOT_XML.sub("", strip_terminal_codes(text)))
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _junit_entries(root: ElementTree.Element) -> Iterator[tuple[ElementTree.Element, list[str], str | None]]:
    """Yield each test, and each suite that has an error of its own, with its suites' names and its file."""
    pending: list[tuple[ElementTree.Element, list[str], str | None]] = [(root, [], None)]
    while pending:
        element, suites, file = pending.pop()
        file = element.get("file") or element.get("filename") or element.get("filepath") or file
        if _tag(element) == "testcase" or any(_tag(child) in ("error", "failure") for child in element):
            yield element, suites, file
        if _tag(element) != "testsuites" and (name := _title(element.get("name"))):
            suites = [*suites, name][-_MAX_DEPTH:]
        children = (
            child for child in reversed(element) if _tag(child) in ("testsuites", "testsuite", "testcase")
        )
        pending += [(child, suites, file) for child in children]


def _junit_case(element: ElementTree.Element, suites: list[str], file: str | None) -> ReportedTest:
    title, group = _title(element.get("name")), _title(element.get("classname") or element.get("class"))
    # A class that says no more than "test", or repeats the name, does not tell two suites' tests apart.
    if group not in ("", "test") and not f" {title}".endswith(f" {group}"):
        groups = [group]
    else:
        groups = suites[:-1] if suites and title.startswith(f"{suites[-1]} ") else suites
    problems = [child for child in element if _tag(child) in ("failure", "error")]
    status = {(element.get(key) or "").lower() for key in ("status", "result")}
    skips = [child for child in element if _tag(child) == "skipped"]
    outcome: Outcome = "passed"
    if any(child.get("type") == "todo" for child in skips):
        outcome = "skipped"
    elif problems or status & _FAILED_STATUSES:
        outcome = "failed"
    elif skips or status & _SKIPPED_STATUSES:
        outcome = "skipped"
    return ReportedTest(
        name=" > ".join(filter(None, [*groups, title])) or "(no name)",
        outcome=outcome,
        message="\n".join(map(_problem_text, problems)),
        at_load=_tag(element) != "testcase" and element.find(".//{*}testcase") is None,
        file=repository_path(file) if file else None,
    )


def _problem_text(problem: ElementTree.Element) -> str:
    summary, details = (problem.get("message") or "").strip(), (problem.text or "").strip()
    return details if summary in details else f"{summary}\n{details}".strip()


def _title(text: str | None) -> str:
    return " ".join((text or "")[:_MAX_TITLE_CHARACTERS].split())


# TAP

_VERSION = re.compile(r"K?TAP version \d+")
_PLAN = re.compile(r"1\.\.(\d{1,9})(?:\s*#.*)?")
_POINT = re.compile(r"(not )?ok(?: +(\d{1,9})(?![\w.]))?(?: +(-(?: |$))?(.*))?")
_DIRECTIVE = re.compile(r"(?i)(?:^|\s)#\s*(?:(skip\S*|todo)(?![a-z]).*|(?:time=|in \d|timeout after \d).*)")
_SUBTEST = re.compile(r"# Subtest(?:: (.*))?")
# `prove` names each file, and says if it failed. Only with `-v` does it pass the file's TAP on.
_PROVE_HEADER = re.compile(r"(?:\[[\d:]+\] )?(\S+) \.{2,}(?: (ok)(?: +\d+ ms.*)?| (skipped): .*)?")
_PROVE_FAILURE = re.compile(r"Dubious, test returned .*|Failed \d+/\d+ subtests|No subtests run")
_DURATION = re.compile(r" in \d+ms$")  # which `bats --timing` adds to every name
_TOTAL = re.compile(r"# tests +\d+")
_SOURCE_FILE = re.compile(r"[\w./@-]+\.(?:[cm]?[jt]sx?|t|sh|bats|py|rb|pl|lua|php)")
_MAX_LINE_CHARACTERS = 4000


@dataclass
class TapStream:
    """The tests of one TAP document, and where its first and its last line start in the text."""

    start: int
    end: int
    cases: list[ReportedTest]


@dataclass
class _Point:
    """One `ok` or `not ok` line, with the lines after it if it failed."""

    indent: int
    titles: list[str]
    outcome: Outcome
    comment: tuple[int, str] | None = None  # the last comment before it, with that comment's offset
    lines: list[str] = field(default_factory=list)
    at_load: bool = False


def tap_streams(text: str, *, stopped: bool = False) -> list[TapStream]:
    """Find the TAP documents in a text that has no colour codes, and may hold other output too.

    A subtest is named "parent > child". If a document ends early, its last test is marked as crashed.
    `stopped` says that the run was stopped from outside, so the test that was running did not fail.
    """
    documents = [_TapDocument()]
    for found in re.finditer(r"[^\r\n]+", text):
        line = found[0][:_MAX_LINE_CHARACTERS].rstrip()
        if not line:
            continue
        if following := documents[-1].successor(line):
            if not documents[-1].is_tap:
                documents.pop()
            documents.append(following)
        documents[-1].read(line, found.start())
    return [
        TapStream(each.start or 0, each.end, each.cases(stopped=stopped and each is documents[-1]))
        for each in documents
        if each.is_tap
    ]


class _TapDocument:
    """Reads one TAP document, line by line."""

    def __init__(self, file: str | None = None, outcome: Outcome | None = None) -> None:
        self._file_outcome = outcome  # as `prove` gave it
        self._file_problems: list[str] = []
        self.start: int | None = None
        self.end = 0
        self._file = file
        self._points: list[_Point] = []  # a subtest's points are replaced when their parent's line comes
        self._numbers: list[int | None] = []  # of the points at the top level
        self._planned: int | None = None
        self._has_version = self._plan_is_last = self._has_dash = self._has_total = False
        self._has_subtests = self._is_cut_short = False
        self._bail_out: str | None = None
        self._comment: tuple[int, str] | None = None
        self._skipped: list[str] = []  # the tests that a comment says are skipped
        self._open: list[tuple[int, int, str]] = []  # subtests: indent, index of the first point, title
        self._buffered: dict[int, re.Match[str]] = {}  # by indent: a parent that comes before its subtests
        self._last_brace: int | None = None  # the indentation of the last line, if it is such a point
        self._failure: _Point | None = None  # the point that the next lines explain
        self._yaml_indent: int | None = None
        self._follows_point = False

    @property
    def is_tap(self) -> bool:
        """Whether this is TAP, and not just output in which a line starts with "ok"."""
        is_numbered = self._numbers[:2] == [1, 2] or (self._numbers[:1] == [1] and self._has_dash)
        return self._has_version or self._planned is not None or is_numbered or bool(self._file_outcome)

    def successor(self, line: str) -> "_TapDocument | None":
        """Return a new document if this line starts one."""
        count = len(self._numbers)
        if header := _PROVE_HEADER.fullmatch(line):
            outcome: Outcome | None = "passed" if header[2] else "skipped" if header[3] else None
            # Many scripts print lines such as "checking.sh ... ok".
            is_file = header[1].endswith(".t") or (not outcome and _SOURCE_FILE.fullmatch(header[1]))
            starts = bool(is_file) and not self._is_running
            return _TapDocument(repository_path(header[1]), outcome) if starts else None
        if self._file and line == "ok" and self._planned == count:
            return _TapDocument()  # the verdict of `prove`, and no test
        if _VERSION.fullmatch(line):
            starts = self.start is not None
        elif plan := _PLAN.fullmatch(line):
            starts = self._planned is not None or count not in (0, int(plan[1]))
            self._is_cut_short |= starts and self._planned is None
        elif point := _POINT.fullmatch(line):
            is_full = self._planned is not None and count >= self._planned
            starts = self._plan_is_last or self._bail_out is not None
            starts |= (count > 0 and point[2] == "1") or (is_full and not point[2])
        else:
            return None
        return _TapDocument() if starts else None

    @property
    def _is_running(self) -> bool:
        """Whether a document that no harness introduced has not reached its plan yet."""
        return not self._file and self.is_tap and self._planned != len(self._numbers)

    def read(self, line: str, offset: int) -> None:
        text = line.lstrip()
        indent = len(line) - len(text)
        if self._last_brace is not None and text:
            opens_subtest = text == "}" or (indent > self._last_brace and text != "---")
            self._settle_brace(opens_subtest=opens_subtest)
        follows_point, self._follows_point = self._follows_point, False
        if self._yaml_indent is not None and indent >= self._yaml_indent:
            if text == "..." and indent == self._yaml_indent:
                self._yaml_indent = None
            else:
                self._explain(line[self._yaml_indent :])
            return
        self._yaml_indent = None
        if text == "---" and indent and follows_point:
            self._yaml_indent = indent
        elif self._read_syntax(text, indent):
            self.start, self.end = offset if self.start is None else self.start, offset
        elif _TOTAL.fullmatch(line):
            self._has_total = True
        else:
            if line.startswith("# ") and self._planned is None:
                self._comment = offset, _title(line[2:])
                if line.startswith("# SKIP "):
                    self._skipped.append(_title(line.removeprefix("# SKIP ")))
                if self._has_version and not self._has_dash:  # in tape's dialect it starts the next test
                    self._failure = None
            if not self._plan_is_last and (indent or line.startswith("#")):
                self._explain(text.removeprefix("#").removeprefix(" "))

    def _read_syntax(self, text: str, indent: int) -> bool:
        """Read a line that gives the document its structure. Return False for any other."""
        if point := _POINT.fullmatch(text):
            if text.endswith(" {"):
                self._buffered[indent], self._last_brace = point, indent
            else:
                self._add_point(point, indent)
        elif text == "}" and indent in self._buffered:
            self._add_point(self._buffered.pop(indent), indent, suffix=" {")
        elif plan := _PLAN.fullmatch(text):
            if not indent:
                self._planned, self._plan_is_last = int(plan[1]), bool(self._numbers)
        elif subtest := _SUBTEST.fullmatch(text):
            self._has_subtests = True
            self._open = [*self._open[-_MAX_DEPTH:], (indent, len(self._points), _title(subtest[1]))]
        elif text.lower().startswith("bail out!"):
            self._bail_out = text
        elif self._file and _PROVE_FAILURE.fullmatch(text):
            self._file_outcome = "failed"
            self._file_problems.append(text)
        elif self._file_outcome and _PROVE_HEADER.fullmatch(text):
            pass
        elif not indent and _VERSION.fullmatch(text):
            self._has_version = True
        else:
            return False
        return True

    def _settle_brace(self, *, opens_subtest: bool) -> None:
        """Add the point on the last line after all, if its brace was only the end of its title."""
        indent, self._last_brace = self._last_brace, None
        if indent is not None and not opens_subtest:
            self._add_point(self._buffered.pop(indent), indent)

    def _add_point(self, line: re.Match[str], indent: int, suffix: str = "") -> None:
        failed, number, dash, description = line.groups(default="")
        description = description.removesuffix(suffix)
        outcome: Outcome = "failed" if failed else "passed"
        if directive := _DIRECTIVE.search(description):
            description = description[: directive.start()]
            outcome = "skipped" if directive[1] else outcome
        if not indent:
            self._numbers.append(int(number) if number else None)
        title = _title(re.sub(r"\\([#\\])", r"\1", description)) or f"test {number or len(self._numbers)}"
        point = _Point(indent, [title], outcome, self._comment)
        self._has_dash |= bool(dash)
        self._open = [each for each in self._open if each[0] < indent]
        self._follows_point, self._failure = True, point if outcome == "failed" else None
        first = len(self._points)
        while first and self._points[first - 1].indent > indent:
            first -= 1
        children = self._points[first:]
        for child in children:
            child.indent, child.titles = indent, [title, *child.titles[-_MAX_DEPTH:]]
            if outcome == "skipped" and child.outcome == "failed":
                child.outcome = "skipped"
        # A parent is listed only if its subtests do not tell the whole story.
        if not children or (outcome == "failed" and all(child.outcome != "failed" for child in children)):
            point.at_load = outcome == "failed" and self._is_test_file(title, indent)
            self._points.append(point)

    def _is_test_file(self, title: str, indent: int) -> bool:
        return self._has_subtests and not indent and bool(_SOURCE_FILE.fullmatch(title))

    def _explain(self, line: str) -> None:
        if self._failure and len(self._failure.lines) < _MAX_MESSAGE_LINES:
            self._failure.lines.append(line)

    def cases(self, *, stopped: bool) -> list[ReportedTest]:
        self._settle_brace(opens_subtest=stopped)
        for _, first, title in reversed(self._open):
            for point in self._points[first:]:
                point.titles.insert(0, title)
        if self._planned is None:
            is_in_prove = self._file and self._numbers
            ended_early = self._has_version or self._is_cut_short or bool(self._open or is_in_prove)
        else:
            ended_early = len(self._numbers) < self._planned
        points = self._points
        if all(_DURATION.search(point.titles[-1]) for point in points):
            for point in points:
                point.titles[-1] = _DURATION.sub("", point.titles[-1])
        if self._names_tests_in_comments:
            points = self._group_by_comment(crashed=ended_early and not stopped, stopped=ended_early)
        if self._bail_out is not None:
            points.append(_Point(0, ["Bail out!"], "failed", lines=[self._bail_out]))
        if self._file_outcome and all(point.outcome != "failed" for point in points):
            at_load = bool(points) or "No subtests run" in self._file_problems
            points.append(_Point(0, [], self._file_outcome, lines=self._file_problems, at_load=at_load))
        cases = [*map(self._case, points)]
        if cases and (ended_early or self._bail_out is not None):
            cases[-1].crashed = not stopped
        return cases

    @property
    def _names_tests_in_comments(self) -> bool:
        """Whether this is tape's dialect, in which a comment names a test, and each point is an assertion."""
        first = self._points[0].comment if self._points else self._comment
        is_unfinished = self._planned is None and not self._has_dash
        has_form = self._has_version and not self._has_subtests and (self._has_total or is_unfinished)
        return has_form and first is not None

    def _group_by_comment(self, *, crashed: bool, stopped: bool) -> list[_Point]:
        tests: dict[tuple[int, str] | None, _Point] = {}
        for point in self._points:
            title = (point.comment or (0, ""))[1]
            test = tests.setdefault(point.comment, _Point(0, [title.removeprefix("TODO ")], "skipped"))
            if point.outcome == "failed":
                test.lines += [*point.titles, *point.lines]
            if point.outcome != "skipped" and test.outcome != "failed":
                test.outcome = point.outcome
        if crashed and self._comment:
            test = tests.setdefault(self._comment, _Point(0, [self._comment[1]], "failed"))
            test.outcome = "failed"
            test.lines.append("The process ended during this test.")
        elif stopped:
            tests.pop(self._comment, None)
        return [*tests.values(), *(_Point(0, [title], "skipped") for title in self._skipped)]

    def _case(self, point: _Point) -> ReportedTest:
        titles = [self._file, *point.titles] if self._file else point.titles
        is_in_file = (len(titles) > 1 or point.at_load) and _SOURCE_FILE.fullmatch(titles[0])
        file = self._file or (repository_path(titles[0]) if is_in_file else None)
        return ReportedTest(
            name=" > ".join(filter(None, [file, *titles[1:]] if file else titles)),
            outcome=point.outcome,
            message="\n".join(point.lines[:_MAX_MESSAGE_LINES]),
            at_load=point.at_load,
            file=file,
        )
