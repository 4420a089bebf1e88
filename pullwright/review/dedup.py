"""Deduplicates the findings of one review, so that each problem is reported once.

Findings that repeat those of an earlier review are matched in history/update.py.
"""

import re
from collections import defaultdict

from pullwright.review.findings import Finding, worst_first

# How many lines apart a rule and the model may report one problem: one may point at where a query is built,
# and the other at where it is run.
_MAX_GAP = 3
_WORD = re.compile(r"[a-z][a-z0-9]{2,}")
_STOP_WORDS = re.compile(
    r"the|and|for|with(?:out)?|from|that|this|not|are|can|may|into|use[drs]?|using|when|values?|input|code"
    r"|call|possible|potential|unsafe|insecure|risk|vulnerability|built|python"
)


def deduplicate(findings: list[Finding]) -> list[Finding]:
    """Return copies of the findings without duplicates, worst first.

    If the model and a rule report the same problem, the model's finding is merged into the rule's.
    """
    distinct: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=worst_first):
        key = (finding.path, finding.side, finding.line, finding.rule or finding.title.casefold())
        distinct.setdefault(key, finding.model_copy())

    rule_findings: dict[str, list[Finding]] = defaultdict(list)
    for finding in distinct.values():
        if finding.rule:
            rule_findings[finding.path].append(finding)

    kept = []
    for finding in distinct.values():
        candidates = rule_findings[finding.path] if finding.source == "model" else []
        duplicates = [by_rule for by_rule in candidates if _is_same_problem(by_rule, finding)]
        if duplicates:
            nearest = min(duplicates, key=lambda by_rule: _gap(by_rule, finding))
            _merge_into(nearest, finding)
        else:
            kept.append(finding)
    return sorted(kept, key=worst_first)


def keywords(text: str) -> set[str]:
    """Return the words of a title or body that can tell one problem from another."""
    return {word for word in _WORD.findall(text.lower()) if not _STOP_WORDS.fullmatch(word)}


def _is_same_problem(by_rule: Finding, by_model: Finding) -> bool:
    gap = _gap(by_rule, by_model)
    if by_model.file_level or by_rule.side != by_model.side or gap > _MAX_GAP:
        return False
    both_security = by_rule.category == by_model.category == "security"
    if both_security and by_model.line in _matched_lines(by_rule):
        return True
    shared = keywords(f"{by_rule.rule} {by_rule.title}") & keywords(by_model.title)
    if gap == 0:
        return len(shared) >= 1
    return both_security and len(shared) >= 2


def _gap(one: Finding, other: Finding) -> int:
    """Return how many lines apart two findings are, or 0 if they overlap."""
    first, second = _matched_lines(one), _matched_lines(other)
    return max(first[0] - second[-1], second[0] - first[-1], 0)


def _matched_lines(finding: Finding) -> range:
    return range(finding.extent[0], finding.extent[1] + 1) if finding.extent else finding.lines


def _merge_into(by_rule: Finding, by_model: Finding) -> None:
    """Add the model's finding to the rule's. Its text is kept, in case they are different problems."""
    by_rule.body += f"\n\nThe model adds: {by_model.title.rstrip('.')}. {by_model.body}".rstrip()
    if by_model.severity.at_least(by_rule.severity):
        by_rule.severity = by_model.severity
    # The rule's last line must stay, since it identifies the finding across pushes.
    if by_rule.suggestion is None and by_model.suggestion is not None and by_model.line == by_rule.line:
        by_rule.start_line, by_rule.suggestion = by_model.start_line, by_model.suggestion
    if by_rule.evidence is None and by_model.reproduction:
        by_rule.evidence, by_rule.reproduction = by_model.evidence, by_model.reproduction
    by_rule.repeats = by_rule.repeats or by_model.repeats
