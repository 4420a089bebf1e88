"""The model's raw findings are parsed leniently, and given a real location or dropped."""

import re

import pytest

from tests.review.support import answer, change_of, locations, numbered, raw_finding, run_review, whole_files
from tests.support.calculator import fake_token
from tests.support.model_server import text_of

FILE = whole_files({"a.py": numbered(9)})


async def test_a_finding_keeps_its_fields(server):
    given = raw_finding("a.py", 3, start_line=2, suggestion="fixed = 1", severity="medium", confidence=0.7)
    server.script(answer(given))
    review = await run_review(FILE, server)
    assert [finding.model_dump() for finding in review.findings] == [
        given | {"source": "model", "rule": None, "evidence": None}
    ]
    assert (review.status, review.model, review.causes) == ("complete", "scripted", [])


@pytest.fixture
async def shortened(tmp_path):
    before = {"a.py": numbered(50), "other.py": numbered(5), "gone.py": "a\nb\n"}
    return await change_of(tmp_path, before, {"a.py": numbered(39) + "new = 1\n", "gone.py": None})


async def test_a_finding_keeps_a_location_that_exists(shortened, server):
    real = [raw_finding("a.py", 2), raw_finding("b/a.py", 40), raw_finding("a.py", 50, side="LEFT")]
    real += [
        raw_finding("gone.py", 2),
        raw_finding("other.py", 5),
        raw_finding("a.py", "L7"),
        raw_finding("a.py", "8-9"),
    ]
    server.script(answer(*real))
    review = await run_review(shortened, server)
    assert [(each.place, each.start_line, each.side) for each in review.findings] == [
        ("a.py:2", None, "RIGHT"),
        ("a.py:7", None, "RIGHT"),
        ("a.py:9", 8, "RIGHT"),
        ("a.py:40", None, "RIGHT"),
        ("a.py:50", None, "LEFT"),
        ("gone.py:2", None, "LEFT"),
        ("other.py:5", None, "RIGHT"),
    ]


async def test_a_finding_with_an_impossible_line_is_kept_at_file_level(shortened, server):
    lines = [0, -1, 41, 10**30, None, "somewhere", "-3"]
    given = [raw_finding("a.py", line, title=f"At {line}", suggestion="x = 1") for line in lines]
    given += [raw_finding("a.py", 51, side="LEFT"), raw_finding("gone.py", 9), raw_finding("other.py", 6)]
    server.script(answer(*given))
    review = await run_review(shortened, server)
    assert [(each.place, each.line, each.side, each.suggestion) for each in review.findings] == [
        *[("a.py", 40, "RIGHT", None)] * 8,
        ("gone.py", 1, "LEFT", None),
        ("other.py", 1, "RIGHT", None),
    ]
    assert (review.verdict, review.dropped) == ("needs changes", [])
    assert review.model_dump()["findings"][0]["file_level"] is True


@pytest.mark.parametrize(("severity", "verdict"), [("medium", "clean"), ("high", "partly reviewed")])
async def test_a_finding_in_an_unknown_file_is_dropped_and_a_serious_one_makes_the_review_partial(
    shortened, server, severity, verdict
):
    paths = ["none.py", "../a.py", "", "a\0", "\ud800", "x" * 10**6]
    server.script(answer(*(raw_finding(path, 6, severity=severity) for path in paths)))
    review = await run_review(shortened, server)
    assert (review.verdict, review.findings) == (verdict, [])
    assert review.summary.endswith("Discarded: 6 in a file that was not found.")
    assert len(review.model_dump_json()) < 10_000


async def test_a_finding_under_a_renamed_files_old_name_is_kept(tmp_path, server):
    moved = {"old.py": None, "new.py": numbered(20) + "new = 1\n"}
    server.script(answer(raw_finding("old.py", 21)))
    review = await run_review(await change_of(tmp_path, {"old.py": numbered(20)}, moved), server)
    assert ([each.place for each in review.findings], review.status) == (["new.py:21"], "complete")


async def test_low_confidence_drops_only_a_minor_finding(server):
    server.script(
        answer(raw_finding("a.py", 1, confidence=0.1), raw_finding("a.py", 2, confidence=0.1, severity="low"))
    )
    review = await run_review(FILE, server)
    assert locations(review) == [("a.py", 1)]
    assert review.summary.endswith("Discarded: 1 that the model was unsure of.")


async def test_unambiguous_location_mistakes_are_corrected_and_the_rest_are_dropped(server):
    mistakes = [
        raw_finding(path, line) for line, path in enumerate(("a.py", "src\\a.py", "src/a.py (added)"), 1)
    ]
    server.script(
        answer(*mistakes, raw_finding("src/a.py", 12, start_line=8, suggestion="x"), raw_finding("b.py", 1))
    )
    review = await run_review(whole_files({"src/a.py": numbered(9), "x/b.py": "1", "y/b.py": "1"}), server)
    assert locations(review) == [("src/a.py", line) for line in (1, 2, 3, 9)]
    assert review.findings[-1].suggestion is None
    assert "Discarded: 1 in a file" in review.summary


@pytest.mark.parametrize("with_note", [True, False])
async def test_no_file_name_hides_a_finding(server, with_note):
    names = ["a\u202eb.py", "n\nl.py", "a<untrusted>.py", "back\\slash.py", " space.py", f"{fake_token()}.py"]

    def on_each_heading(request):
        headings = re.findall(r"^## (.*)( \(added\))$", text_of(request), re.MULTILINE)
        return answer(*(raw_finding(name + note * with_note, 2) for name, note in headings))

    server.respond = on_each_heading
    decoy = {"a<U+202E>b.py": numbered(1)}
    review = await run_review(whole_files(decoy | dict.fromkeys(names, numbered(2))), server)
    assert sorted(locations(review)) == [(name, 2) for name in sorted(names)]


async def test_a_malformed_finding_does_not_lose_the_others(server):
    loose = {"path": "a.py", "line": "2", "title": "Odd \ud800", "severity": "Major", "category": "logic"}
    server.script(
        answer(raw_finding("a.py", 1), loose | {"confidence": 85}, raw_finding(None, 3), "text", None)
    )
    review = await run_review(FILE, server)
    assert [(finding.line, finding.confidence) for finding in review.findings] == [(1, 0.9), (2, 0.85)]
    assert (review.status, review.interrupted) == ("partial", True)
    assert "3 findings that could not be read" in review.causes[0]
    assert len(server.asked("review")) == 1


async def test_findings_that_are_all_malformed_do_not_read_as_clean(server):
    server.respond = lambda request: answer(raw_finding("a.py", 1, severity="awful"))
    assert (await run_review(FILE, server)).status == "failed"


async def test_a_malformed_finding_beside_a_dropped_one_does_not_read_as_clean(server):
    server.script(
        answer(raw_finding("absent.py", 1, severity="low"), raw_finding("a.py", 1, severity="awful"))
    )
    review = await run_review(FILE, server)
    assert (review.status, review.findings) == ("partial", [])


async def test_suggestions_are_cleaned_or_dropped(server):
    server.script(
        answer(
            raw_finding("a.py", 1, suggestion="```python\na = 1\n```"),
            raw_finding("a.py", 2, suggestion="a = 1\r\nb = 2\r\n"),
            raw_finding("a.py", 3, suggestion=""),
            raw_finding("a.py", 4, suggestion="a = 1", start_line=7),
            raw_finding("a.py", 5, suggestion="a = 1 [rest of line cut]"),
            raw_finding("a.py", 6, suggestion="null"),
            raw_finding("a.py", 7, suggestion="7 +a = 1"),
        )
    )
    review = await run_review(FILE, server)
    assert [finding.suggestion for finding in review.findings] == ["a = 1", "a = 1\nb = 2", *[None] * 5]
