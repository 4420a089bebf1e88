"""Turns what the model said into findings: real places only, no secrets, no repeats."""

import asyncio
import re

from pullwright.masking import MASK
from pullwright.review.answers import Remark
from pullwright.review.change import Change, split_lines
from pullwright.review.excerpts import CUT
from pullwright.review.findings import Finding, Side
from pullwright.review.naming import Names
from pullwright.review.redaction import Redactor
from pullwright.review.sources import Source

_LEAST_CONFIDENCE = 0.4
_TITLE_CHARACTERS = 200
_BODY_CHARACTERS = 4000
_MOST_LOOKUPS = 20
# What the prompt showed in place of the file's own text.
_STAND_INS = re.compile(rf"{re.escape(MASK)}|{re.escape(CUT)}|<U\+[0-9A-F]{{4}}>|&lt;\s*/?\s*untrusted")
# Models write "" for "none" as often as for "delete", and copy the prompt's line numbers and signs.
_NO_CODE = re.compile(r"\s*(?:null|None|N/A)?\s*\Z|\d+ \+")
_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)


async def vet(
    remarks: list[Remark], sources: list[Source], change: Change, redactor: Redactor
) -> tuple[list[Finding], int]:
    """The findings, and how many were dropped because their place does not exist."""
    if not remarks:
        return [], 0
    lengths = _lengths(sources)
    names = await asyncio.to_thread(Names, [source.file for source in sources], redactor)
    remarks = [_respelled(each, names, lengths) for each in remarks if each.confidence >= _LEAST_CONFIDENCE]
    unchanged = {remark.path for remark in remarks if (remark.path, "RIGHT") not in lengths}
    for path in sorted(unchanged)[:_MOST_LOOKUPS]:
        lengths[path, "RIGHT"] = await _length_at_head(path, change)
    real = [remark for remark in remarks if 1 <= remark.line <= lengths.get((remark.path, remark.side), 0)]
    findings = await asyncio.to_thread(lambda: [_finding(remark, redactor) for remark in real])
    return findings, len(remarks) - len(real)


def merge(findings: list[Finding]) -> list[Finding]:
    """Worst first, without exact repeats, and with the model's word on a rule's line added to the rule's."""
    distinct: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=worst_first):
        place = (finding.path, finding.side, finding.line)
        distinct.setdefault((*place, finding.rule or finding.title.casefold()), finding.model_copy())
    security = [finding for finding in distinct.values() if finding.category == "security"]
    by_rule = {(found.path, found.side, found.line): found for found in reversed(security) if found.rule}
    merged = []
    for finding in distinct.values():
        twin = by_rule.get((finding.path, finding.side, finding.line))
        if twin and finding.source == "model" and finding.category == "security":
            _absorb(twin, finding)
        else:
            merged.append(finding)
    return sorted(merged, key=worst_first)


def worst_first(finding: Finding) -> tuple[int, float, str, int]:
    return finding.severity.rank, -finding.confidence, finding.path, finding.line


def _absorb(rule: Finding, remark: Finding) -> None:
    """The two may be different faults after all, so the model's text is kept."""
    rule.body += f"\n\nThe model adds: {remark.title.rstrip('.')}. {remark.body}".rstrip()
    if remark.severity.at_least(rule.severity):
        rule.severity = remark.severity
    if rule.suggestion is None and remark.suggestion is not None:
        rule.start_line, rule.suggestion = remark.start_line, remark.suggestion


def _lengths(sources: list[Source]) -> dict[tuple[str, Side], int]:
    """The last line that is known to exist, in each file on each side."""
    lengths: dict[tuple[str, Side], int] = {}
    for source in sources:
        sides: dict[Side, list[int]] = {
            "LEFT": [block.end for block in source.old],
            "RIGHT": [block.end for block in source.new],
        }
        for side, ends in sides.items():
            lengths[source.path, side] = max([lengths.get((source.path, side), 0), *ends])
    return lengths


def _respelled(remark: Remark, names: Names, lengths: dict[tuple[str, Side], int]) -> Remark:
    """Mend the slips that leave no doubt about what was meant."""
    paths = names.meant(remark.path)
    path = next((path for path in paths if remark.line <= lengths.get((path, remark.side), 0)), paths[0])
    side: Side = "LEFT" if lengths.get((path, "RIGHT")) == 0 else remark.side
    mended: dict[str, object] = {"path": path, "side": side}
    if remark.start_line and remark.start_line <= (last := lengths.get((path, side), 0)) < remark.line:
        mended |= {"line": last, "suggestion": None}
    return remark.model_copy(update=mended)


async def _length_at_head(path: str, change: Change) -> int:
    is_plausible = path.isprintable() and len(path) < 1000
    return len(split_lines(await change.read(path) or b"")) if is_plausible else 0


def _finding(remark: Remark, redactor: Redactor) -> Finding:
    start = remark.start_line or remark.line
    is_sound = 1 <= start <= remark.line
    return Finding(
        path=remark.path,
        line=remark.line,
        start_line=start if is_sound and start < remark.line else None,
        side=remark.side,
        severity=remark.severity,
        category=remark.category,
        source="model",
        title=" ".join(redactor.text(remark.title).split())[:_TITLE_CHARACTERS],
        body=redactor.text(remark.body).strip()[:_BODY_CHARACTERS],
        suggestion=_suggestion(remark, redactor) if is_sound else None,
        confidence=remark.confidence,
    )


def _suggestion(remark: Remark, redactor: Redactor) -> str | None:
    if remark.suggestion is None or remark.side == "LEFT":
        return None
    text = remark.suggestion.replace("\r\n", "\n")
    # In Markdown a fence can be the very text that is meant.
    if (fenced := _FENCED.fullmatch(text.strip())) and not remark.path.endswith((".md", ".mdx")):
        text = fenced[1]
    text = redactor.text(text).removesuffix("\n")
    return None if _STAND_INS.search(text) or _NO_CODE.match(text) else text
