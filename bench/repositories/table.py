"""Writes the saved results as Markdown."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from bench.repositories.runs import Saved, VerifyReport
from bench.repositories.scores import NAMED_PERCENT, Score

_TARGET_PERCENT = 90  # 27 of 30
_MAX_CELL_CHARACTERS = 160
_UNKNOWN = "?"
_TEST_COLUMNS = (
    "Repository", "Commit", "Setup", "Test command from", "Named", "Passed", "Failed", "Own", "Share",
    "Caused by us", "Seconds", "Target",
)  # fmt: skip
_VERIFY_COLUMNS = ("Repository", "Newest fix", "Verdict", "Exit status", "Seconds", "Summary")


def target(total: int) -> int:
    """Return how many of so many repositories must meet the target."""
    return math.ceil(total * _TARGET_PERCENT / 100)


def tests_section(scores: Mapping[str, Score]) -> str:
    met = sum(not each.miss for each in scores.values())
    total = len(scores)
    lines = [
        _table(_TEST_COLUMNS, (_test_row(name, each) for name, each in scores.items())),
        "",
        f"Setup worked in {sum(each.setup_worked for each in scores.values())} of {total}. "
        f"{met} of {total} name at least {NAMED_PERCENT}% of their own tests with no failure caused by us. "
        f"The target of {target(total)} is {'met' if met >= target(total) else 'missed'}.",
    ]
    if any(each.own and not each.is_independent for each in scores.values()):
        lines += [
            "",
            "\\* Counted by running the detected command in Pullwright's sandbox, with no reporter added. "
            "That cannot show a wrong command, or a failure that the sandbox causes.",
        ]
    return "\n".join(lines)


def _test_row(name: str, score: Score) -> list[object]:
    report, run, percent = score.report, score.record.test, score.percent_named
    passed, failed = score.counts
    return [
        name,
        (score.record.commit or "")[:7],
        "worked" if score.setup_worked else "failed" if report else None,
        report.sources.get("test") if report else None,
        passed + failed,
        passed,
        failed,
        f"{score.own.ran}{'' if score.is_independent else '*'}" if score.own else None,
        None if percent is None else f"{math.floor(percent)}%",
        score.extra_failures,
        round(run.seconds) if run else None,
        f"missed: {score.miss}" if score.miss else "met",
    ]


def verify_section(results: Mapping[str, Saved]) -> str:
    rows = [_verify_row(name, saved) for name, saved in results.items()]
    verdicts = Counter(row[_VERIFY_COLUMNS.index("Verdict")] for row in rows)
    proven = verdicts.pop("proven", 0)
    others = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common())
    totals = f"`verify` proves the newest fix in {proven} of {len(rows)}."
    return f"{_table(_VERIFY_COLUMNS, rows)}\n\n{totals}" + (f" The others: {others}." if others else "")


def _verify_row(name: str, saved: Saved) -> list[object]:
    record = saved.record
    fix = f"{record.fix.head[:7]} ({record.fix.date}) {record.fix.title}" if record.fix else ""
    if not (run := record.verify):
        return [name, fix, "no fix found" if record.searched_for_fix and not fix else "not run", "", "", ""]
    report = saved.read("verify.json", VerifyReport)
    if run.exit_code is None:
        verdict, summary = "time limit", ""
    elif not report:
        verdict, summary = "no report", saved.text("verify.log").strip().rpartition("\n")[2]
    elif (
        run.exit_code or not report.proof
    ):  # a change with proof can still be refused, such as for a regression
        verdict, summary = "refused" if run.exit_code == 1 else "incomplete", " ".join(report.problems)
    else:
        verdict, summary = report.proof.verdict, report.proof.summary
    return [name, fix, verdict, run.exit_code, round(run.seconds), summary]


def _table(columns: tuple[str, ...], rows: Iterable[list[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    """Return a value as one line of plain text, since a repository chose some of it."""
    text = _UNKNOWN if value is None else " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)).split())
    if len(text) > _MAX_CELL_CHARACTERS:
        text = f"{text[:_MAX_CELL_CHARACTERS]}..."
    return re.sub(r"[\\|<\[`*_]", r"\\\g<0>", text)
