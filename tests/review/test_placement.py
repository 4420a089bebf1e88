"""Findings are anchored to lines of the diff that GitHub accepts comments on."""

import asyncio

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from app.simulator.git import GitDir, PullDiff
from pullwright.config import ReviewConfig
from pullwright.git.patch import parse_patch
from pullwright.review.findings import Finding
from pullwright.review.placement import anchor_findings
from tests.git.helpers import scratch_repository
from tests.review.support import raw_finding, whole_files
from tests.support.awkward import import_commits
from tests.support.repos import git

FILES = parse_patch(b"""\
--- a/a.py
+++ b/a.py
@@ -10,5 +10,5 @@
 ten
-old eleven
-old twelve
+eleven
+twelve
 thirteen
 fourteen
@@ -30,2 +30,3 @@
+thirty
 thirty-one
 thirty-two
""")


def finding(line, path="a.py", **details):
    return Finding(source="model", **raw_finding(path, line, **{"suggestion": "new"} | details))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (finding(11), ("RIGHT", None, 11, "new")),
        (finding(14, start_line=14), ("RIGHT", None, 14, "new")),
        (finding(13, start_line=11), ("RIGHT", 11, 13, "new")),
        (finding(11, suggestion=""), ("RIGHT", None, 11, "")),
        (finding(12, start_line=11, suggestion="eleven\ntwelve"), ("RIGHT", 11, 12, None)),
        (finding(11, start_line=10), ("RIGHT", 10, 11, None)),
        (finding(31, start_line=12), ("RIGHT", 30, 31, None)),
        (finding(20, start_line=13), ("RIGHT", 13, 14, None)),
        (finding(11, start_line=13), ("RIGHT", None, 11, None)),
        (finding(12, start_line=11, side="LEFT"), ("LEFT", 11, 12, None)),
        (finding(14, start_line=10, side="LEFT"), ("LEFT", 11, 12, None)),
        (finding(30, side="LEFT"), ("RIGHT", None, 31, None)),
    ],
)
def test_a_finding_is_anchored_to_the_part_of_its_range_in_one_hunk(given, expected):
    [placed] = anchor_findings([given], FILES, ReviewConfig()).inline
    assert (placed.side, placed.start_line, placed.line, placed.suggestion) == expected


@pytest.mark.parametrize(
    "given", [finding(9), finding(29, start_line=15), finding(32, side="LEFT"), finding(11, "other.py")]
)
def test_a_finding_outside_the_diff_gets_no_anchor(given):
    placement = anchor_findings([given], FILES, ReviewConfig())
    assert (placement.inline, placement.outside) == ([], [given])


@pytest.mark.parametrize(
    ("path", "text"),
    [("a.py", "a\n" * 20_000), ("a.py", "é" * 250_000), ("a.py", "a\0"), ("caf\\xe9.py", "a")],
    ids=["many lines", "many bytes", "binary", "name"],
)
def test_no_finding_is_anchored_in_a_file_that_github_shows_no_diff_for(path, text):
    change = whole_files({path: text, "café.py": "a\n" * 19_000})
    placement = anchor_findings([finding(1, path), finding(1, "café.py")], change.files, ReviewConfig())
    assert ([f.path for f in placement.inline], [f.path for f in placement.outside]) == (["café.py"], [path])


def test_the_worst_findings_are_inline_up_to_max_comments():
    severities = {10: "medium", 11: "low", 12: "critical", 13: "high", 99: "critical"}
    findings = [finding(line, severity=severity) for line, severity in severities.items()]
    placement = anchor_findings(findings, FILES, ReviewConfig(max_comments=2))
    lines = {name: [finding.line for finding in listed] for name, listed in vars(placement).items()}
    assert lines == {"inline": [12, 13], "outside": [99], "overflow": [10], "minor": [11]}


LINES = st.sampled_from([*"abcdefgh", "", "-", "@@ -1 +1 @@", "\\ x", "a\rb", "\f\u2028"])
EDITS = st.lists(
    st.tuples(st.integers(0, 40), st.integers(0, 4), st.lists(LINES, max_size=4)), min_size=1, max_size=4
)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anchors")
    git(folder, "init", "--quiet")
    return folder


@settings(
    phases=[Phase.generate],
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(LINES, min_size=25, max_size=40), EDITS, st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_github_accepts_every_anchor_and_no_finding_is_lost(clone, old, edits, ending, ends):
    """The simulator, which parses diffs independently, checks the anchors for random edits."""
    new = list(old)
    for start, length, lines in edits:
        new[start : start + length] = lines
    trees = [{b"a.py": (ending.join(lines) + ending * ends).encode()} for lines in (old, [*new, "end"])]
    base, head = import_commits(clone, dict(zip(["base", "head"], trees, strict=True)))

    async def compare():
        return await (await scratch_repository(clone, clone / "own.git")).diff(base, head)

    asked = [
        (side, line - span, line)
        for side in ("LEFT", "RIGHT")
        for line in range(1, 60)
        for span in (0, 2, 12)
        if line > span
    ]
    findings = [
        Finding(
            source="model",
            **raw_finding("a.py", line, start_line=start, side=side, title=str(n), suggestion="z"),
        )
        for n, (side, start, line) in enumerate(asked)
    ]
    config = ReviewConfig().model_copy(update={"max_comments": len(findings)})
    placement = anchor_findings(findings, asyncio.run(compare()), config)

    assert sorted(int(each.title) for each in placement.inline + placement.outside) == [*range(len(asked))]
    assert placement.inline
    github = PullDiff(GitDir(clone / ".git", "main"), base, head)
    for each in placement.inline:
        github.locate("a.py", (each.side, each.line), each.start_line and (each.side, each.start_line))
        side, first, last = asked[int(each.title)]
        if each.side == side:
            assert first <= (each.start_line or each.line) <= each.line <= last
        if each.suggestion:  # it replaces exactly the lines that it was written for
            assert ("RIGHT", each.start_line or each.line, each.line) == (side, first, last)
    for each in placement.outside:
        with pytest.raises(Exception, match="could not be resolved"):
            github.locate("a.py", (each.side, each.line), None)
