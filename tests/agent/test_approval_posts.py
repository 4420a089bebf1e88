"""Whoever approves a diff can read all of it, or is told that they cannot."""

import pytest

from pullwright.agent.report import AgentReport
from pullwright.agent.state import Wait
from worker.render.agent import request_comments


def shown(patch):
    wait = Wait(kind="diff", hash="h", text="Why.")
    return request_comments(
        AgentReport(status="needs_input", wait=wait, patch=patch, files=["a.py"]), on_pull=False
    )


@pytest.mark.parametrize("filler", ["x", "語", "`", "@a ", "</details>"])
def test_a_long_diff_is_shown_whole_in_comments_that_github_takes(filler):
    lines = [f"+{number} {filler * 10}" for number in range(1500)]
    *pages, request = shown("\n".join(lines) + "\n")
    assert [line for page in pages for line in page.splitlines() if line.startswith("+")] == lines
    assert max(len(text.encode()) for text in [*pages, request]) < 65_000
    assert "above" in request


def test_a_diff_that_is_too_long_says_how_much_is_unseen():
    *pages, request = shown(f"+{'x' * 98}\n" * 2300)
    assert len(pages) == 10
    assert "its last 300 lines are not in the comments above" in request
