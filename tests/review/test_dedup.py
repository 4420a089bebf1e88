"""Findings about the same problem are merged, whether they come from the model or a rule."""

import pytest

from tests.review.support import answer, locations, numbered, raw_finding, run_review, whole_files


async def test_duplicate_findings_are_merged(server):
    same = raw_finding(
        "a.py", 1, category="security", title="Injection", severity="critical", suggestion="int(x)"
    )
    server.script(answer(same, raw_finding("a.py", 1), raw_finding("a.py", 2), raw_finding("a.py", 2)))
    review = await run_review(whole_files({"a.py": "eval(x)\nb = 1\n"}), server)
    assert locations(review) == [("a.py", 1), ("a.py", 1), ("a.py", 2)]
    merged = review.findings[0]
    assert (merged.rule, merged.severity, merged.suggestion) == ("python-eval", "critical", "int(x)")
    assert "Injection" in merged.body


@pytest.mark.parametrize(
    ("line", "details", "merges"),
    [
        (2, {"title": "SQL injection through name", "category": "security"}, True),
        (3, {"title": "The query is open to SQL injection", "category": "bug"}, True),
        (3, {"title": "Anyone can steer this", "category": "security"}, True),
        (2, {"title": "The caller is not authorised", "category": "security"}, False),
        (3, {"title": "The cursor is never closed", "category": "bug"}, False),
        (9, {"title": "SQL injection through name", "category": "security"}, False),
    ],
)
async def test_a_rule_and_the_model_reporting_one_problem_give_one_finding(server, line, details, merges):
    code = (
        'def find(db, name):\n    name = name.strip()\n    db.execute(f"SELECT * FROM t WHERE a = {name}")\n'
    )
    server.script(answer(raw_finding("a.py", line, **details)))
    review = await run_review(whole_files({"a.py": code + numbered(9)}), server)
    assert sorted(finding.source for finding in review.findings) == (
        ["rule"] if merges else ["model", "rule"]
    )
    assert any(details["title"] in finding.body for finding in review.findings) == merges
