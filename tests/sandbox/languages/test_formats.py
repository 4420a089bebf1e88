"""JUnit XML and TAP are read as their many producers write them."""

import pytest

from pullwright.sandbox.languages.formats import parse_junit, parse_report, tap_streams
from pullwright.text import strip_terminal_codes

MARKS = {"passed": "+", "failed": "-", "skipped": "~"}


def parse_tap(text):
    return [case for stream in tap_streams(strip_terminal_codes(text)) for case in stream.cases]


def summary(cases):
    return [MARKS[each.outcome] + each.name + " (load)" * each.at_load + "!" * each.crashed for each in cases]


TAPE = (
    "TAP version 13\n# adds\nok 1 should be equal\nnot ok 2 should be equal\n# SKIP later\n# other\nok 3 x\n"
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1..3\nok\nnot ok 2\nok 3 - 2 + 2\n", ["+test 1", "-test 2", "+2 + 2"]),
        ("noise\r\n\x1b[32mok 1 - a\x1b[0m\r\nokay\r\nnot ok 2 b\r\n1..2\r\n", ["+a", "-b"]),
        ("1..3\nok 1 a # skip no\nnot ok 2 b # TODO\nnot ok 3 c \\# SKIP\n", ["~a", "~b", "-c # SKIP"]),
        ("1..2\nok 1 a # time=1ms\nnot ok 2 issue #4\n", ["+a", "-issue #4"]),
        ("1..2\nok 1 a in 3ms\nok 2 b in 14ms\n", ["+a", "+b"]),
        ("1..2\nok 1 ends in 3ms\nok 2 b\n", ["+ends in 3ms", "+b"]),
        ("1..2\nnot ok 1 - a\n  ---\n  got: |\n    ok 9 - fake\n    ...\n  ...\nok 2 - b\n", ["-a", "+b"]),
        ("1..2\nnot ok 1 - a\n  ---\n  never: closed\nok 2 - b\n", ["-a", "+b"]),
        (
            "# Subtest: p\n    ok 1 - a\n    not ok 2 - b\n    1..2\nnot ok 1 - p\n1..1\n",
            ["+p > a", "-p > b"],
        ),
        ("1..1\n        ok 1 - c\n    ok 1 - b\nnot ok 1 - a\n", ["+a > b > c", "-a"]),
        ("1..1\n    not ok 1 - b\nnot ok 1 - a # TODO\n", ["~a > b"]),
        ("1..1\nnot ok 1 - p # time=2ms {\n    not ok 1 - a\n    1..1\n}\n", ["-p > a"]),
        ("1..3\nnot ok 1 - a {\n  ---\n  got: 1\n  ...\nok 2 - b {\nok 3 - c {\n", ["-a {", "+b {", "+c {"]),
        ("# Subtest: t/a.js\n    1..0\nnot ok 1 - t/a.js\n1..1\n", ["-t/a.js (load)"]),
        ("TAP version 14\n# Subtest: p\n    ok 1 - a\n", ["+p > a!"]),
        ("1..3\nok 1 - a\n", ["+a!"]),
        ("1..3\nok 1 - a\nBail out! no database\n", ["+a", "-Bail out!!"]),
        ("1..1\nok 1 a\nok 1 b\n1..1\nTAP version 14\n1..1\nok c\n1..0 # SKIP\n", ["+a", "+b", "+c"]),
        (f"{TAPE}\n1..3\n# tests 3\n# pass  2\n", ["-adds", "+other", "~later"]),
        ("TAP version 13\n# a\nok 1 x\n# b\nError: boom\n", ["+a", "-b!"]),
        ("TAP version 13\n# a remark\nok 1 - a\nok 2 - b\n1..2\n", ["+a", "+b"]),
        ("t/a.t .. \n1..1\nok 1 - x\nok\nt/b.t .. \nok 1 - x\n1..1\nok\n", ["+t/a.t > x", "+t/b.t > x"]),
        ("t/a.t ... ok\nt/bb.t .. \nNo subtests run \n", ["+t/a.t", "-t/bb.t (load)"]),
        ("ok\nok  \texample.com/a\t0.1s\nok 1 file checked\ntest_a (b.C) ... ok\nlint.sh ... ok\n", []),
    ],
)
def test_tap(text, expected):
    assert summary(parse_tap(text)) == expected


def test_a_tap_failure_has_its_diagnostics():
    first, second = parse_tap("1..2\nnot ok 1 a\n# got 3\nnot ok 2 b\n  ---\n  got: 4\n  ...\n")
    assert (first.message, second.message) == ("got 3", "got: 4")


def test_the_test_that_was_running_when_a_run_was_stopped_has_no_result():
    [stream] = tap_streams("TAP version 13\n# a\nok 1 x\n# b\nok 2 y\n", stopped=True)
    assert summary(stream.cases) == ["+a"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            '<testcase classname="a.B" name="c"><error/></testcase><testcase name="d"/>',
            ["-a.B > c", "+s > d"],
        ),
        (
            '<testsuite name="t"><testcase classname="test" name="a"><skipped/></testcase></testsuite>',
            ["~s > t > a"],
        ),
        ('<testcase classname="works" name="s works"/>', ["+s works"]),
        ('<testcase name="a" status="notrun"/><testcase name="b" status="fail"/>', ["~s > a", "-s > b"]),
        ('<testcase name="a"><flakyFailure/></testcase>', ["+s > a"]),
        ('<testcase name="a"><failure/><rerunFailure/></testcase>', ["-s > a"]),
        ('<testcase name="a"><failure/></testcase><testcase name="a" retry="1"/>', ["+s > a"]),
        ('<testcase name="a"><failure/></testcase><testcase name="a"/>', ["-s > a", "+s > a"]),
        (
            '<testcase name="a" retries="0"><failure/></testcase><testcase name="a" retries="0"/>',
            ["-s > a", "+s > a"],
        ),
        ('<testcase name="a"><skipped type="todo"/><failure/></testcase>', ["~s > a"]),
        ('<error message="cannot load"/>', ["-s (load)"]),
        ('<testcase name="a"><failure>\x1b[31m\0 &#27;</failure></testcase>', ["-s > a"]),
    ],
)
def test_junit(body, expected):
    assert (
        summary(parse_junit(f'<testsuites><testsuite name="s">{body}</testsuite></testsuites>'.encode()))
        == expected
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        '\r\n<?xml version="1.0"?>\r\n<testsuite xmlns="urn:x"><testcase name="größe"/></testsuite>',
        "1..1\r\nok 1 größe",
    ],
)
def test_a_report_is_read_however_it_was_saved(text, encoding):
    assert summary(parse_report(text.encode(encoding))[1]) == ["+größe"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<coverage/>", "no <testsuite>"),
        (b"<testsuite><testcase", "not well-formed"),
        (b'<!-- <a> --><!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "entities"),
        (b"", "neither"),
    ],
)
def test_another_file_is_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_report(data)


def test_deep_nesting_is_read():
    depth = 5000
    data = '<testsuite name="s">' * depth + '<testcase name="a"/>' + "</testsuite>" * depth
    assert [case.name[-5:] for case in parse_junit(data.encode())] == ["s > a"]
