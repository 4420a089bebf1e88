import pytest

from pullwright.config import ReviewConfig
from pullwright.git.parse import parse_patch
from pullwright.review.findings import Finding
from pullwright.review.placement import place
from tests.review.support import files, remark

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
    return Finding(source="model", **remark(path, line, **{"suggestion": "new"} | details))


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
def test_anchors(given, expected):
    [placed] = place([given], FILES, ReviewConfig()).inline
    assert (placed.side, placed.start_line, placed.line, placed.suggestion) == expected


@pytest.mark.parametrize(
    "given", [finding(9), finding(29, start_line=15), finding(32, side="LEFT"), finding(11, "other.py")]
)
def test_outside_the_diff(given):
    placement = place([given], FILES, ReviewConfig())
    assert (placement.inline, placement.outside) == ([], [given])


@pytest.mark.parametrize(
    ("path", "text"),
    [("a.py", "a\n" * 20_000), ("a.py", "é" * 250_000), ("a.py", "a\0"), ("caf\\xe9.py", "a")],
    ids=["many lines", "many bytes", "binary", "name"],
)
def test_files_that_take_no_comments(path, text):
    change = files({path: text, "café.py": "a\n" * 19_000})
    placement = place([finding(1, path), finding(1, "café.py")], change.files, ReviewConfig())
    assert ([f.path for f in placement.inline], [f.path for f in placement.outside]) == (["café.py"], [path])


def test_worst_first_up_to_the_cap():
    severities = {10: "medium", 11: "low", 12: "critical", 13: "high", 99: "critical"}
    findings = [finding(line, severity=severity) for line, severity in severities.items()]
    placement = place(findings, FILES, ReviewConfig(max_comments=2))
    lines = {name: [finding.line for finding in listed] for name, listed in vars(placement).items()}
    assert lines == {"inline": [12, 13], "outside": [99], "overflow": [10], "minor": [11]}
