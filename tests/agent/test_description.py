"""Titles, commit messages, branch names and pull request templates."""

import re
from itertools import islice

import pytest

from pullwright.agent.description import Description, branch_names, find_template
from pullwright.agent.report import AgentReport
from pullwright.agent.state import Plan, Risk, RiskReason, SelfReview, Verification
from pullwright.config import RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.recipe import MODEL_SOURCE
from pullwright.verify.proof import CheckResult, CommandSource, Proof, ProofRow
from tests.support.repos import make_repo
from worker.render.pull_request import pull_description


def test_the_title_and_message_are_conventional_whatever_the_model_wrote():
    description = Description(
        type="fix",
        scope="My API",
        subject="fix(api): stop\nthe crash.",
        why="Why.",
        changes=["One."],
        breaking="None",
    )
    assert description.commit_message("#7") == "fix(my-api): stop the crash\n\nWhy.\n\n- One.\n\nRefs: #7\n"
    assert len(description.model_copy(update={"subject": "x" * 300}).title()) == 100


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Fix: crash in `parse()`!", "agent/7-fix-crash-in-parse"),
        ("Größe ../..lock @{", "agent/7-groe-lock"),
        ("修复崩溃", "agent/7-task"),
        ("word " * 20, "agent/7-" + "-".join(["word"] * 8)),
        ("x" * 99, "agent/7-" + "x" * 40),
    ],
)
def test_a_branch_name_is_a_short_slug_with_numbered_fallbacks(title, name):
    assert list(islice(branch_names(title, 7), 2)) == [name, f"{name}-2"]


TEMPLATE = """<!-- Thanks! Closes #9
## Not a heading -->
## Description
Please say what this does, @maintainer.

### Related issue
Fixes # (issue)

## Type of change
- [ ] Bug fix
- [x] I have signed the CLA

How has this been tested?
---

**Rollback plan**
```
# no heading either
```
"""
DESCRIPTION = Description(
    type="fix",
    subject="add",
    why="It subtracted.",
    changes=["Use a plus."],
    breaking="Sums differ.",
    sections=[{"heading": "## rollback plan:", "text": "Revert it, @someone."}],
)


def test_the_description_follows_the_template():
    body = pull_description(DESCRIPTION, AgentReport(status="solved", files=["a"]), "Closes #1", TEMPLATE)
    _, *pieces = re.split(r"(?m)^(#+ .*)$", body)
    sections = {heading: text.strip() for heading, text in zip(pieces[::2], pieces[1::2], strict=True)}
    assert [*sections] == [
        *("## Description", "### Related issue", "## Type of change", "## How has this been tested?"),
        *("### Rollback plan", "## Breaking change"),
    ]
    assert sections["## Description"].startswith("It subtracted.\n\n- Use a plus.")
    assert sections["### Related issue"] == "Closes #1"
    assert sections["## Type of change"] == "- [ ] Bug fix\n- [ ] I have signed the CLA"
    assert sections["## How has this been tested?"].startswith("**No tests were run:**")
    assert sections["### Rollback plan"].startswith("Revert it")
    assert " @someone" not in body


@pytest.mark.parametrize("template", ["Thank you!", "- [ ] Tests pass", "## Notes"])
def test_a_template_never_pushes_the_evidence_out(template):
    body = pull_description(DESCRIPTION, AgentReport(status="solved"), "Closes #1", template)
    assert all(part in body for part in ("It subtracted.", "Use a plus.", "No tests were run", "Closes #1"))


async def test_a_template_is_found_where_github_looks_for_it(tmp_path):
    cases = [
        ({"docs/pull_request_template.md": "docs", ".github/PULL_REQUEST_TEMPLATE.md": "ours\r\n"}, "ours"),
        ({".github/PULL_REQUEST_TEMPLATE/a.md": "only", "lib/pull_request_template.md": "no"}, "only"),
        ({".github/PULL_REQUEST_TEMPLATE/a.md": "a", ".github/PULL_REQUEST_TEMPLATE/b.md": "b"}, ""),
    ]
    for number, (files, text) in enumerate(cases):
        clone = await LocalRepository.open(make_repo(tmp_path / str(number), files))
        repo = await clone.borrow(tmp_path / f"git{number}")
        assert await find_template(repo, await clone.resolve("HEAD"), RepoConfig()) == text


@pytest.mark.parametrize("filler", ["&", "😀", "`|\n", "@a"])
def test_a_description_with_everything_fits_githubs_limit_and_keeps_its_table(filler):
    text = filler * 3000
    row = ProofRow(name=text, kind="edited", before="fails at import", after="passes", meaning="proof")
    verification = Verification(
        build=CommandResult(command=text, exit_code=0, output="", seconds=0),
        proof=Proof(rows=[row] * 99, edited_files=[text[:99]] * 99, explanation=text),
        review=SelfReview(note=text),
        checks=[CheckResult(command=text, source=text, state="not run", reason=text)] * 30,
        commands=[
            CommandSource(kind="test", command=text, source=source) for source in [text, MODEL_SOURCE] * 15
        ],
    )
    report = AgentReport(
        status="solved",
        verification=verification,
        files=[text[:99]] * 99,
        plan=Plan(goal="", edits=[]),
        risk=Risk.of([RiskReason(level="high", text=text)] * 30),
    )
    sections = [{"heading": f"H{number}", "text": text} for number in range(30)]
    long = dict.fromkeys(("why", "breaking", "not_done"), text)
    description = Description(type="fix", subject="add", changes=[text[:200]] * 30, sections=sections, **long)
    template = "".join(f"## H{number}\n- [ ] {text[:50]}\n" for number in range(30))
    body = pull_description(description, report, "Closes #1", template)
    assert len(body.encode()) < 64_000
    rows = [line for line in body.split("\n") if line.endswith("| proof |")]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [5] * 25
