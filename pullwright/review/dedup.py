"""One finding for one fault, whoever saw it and however often."""

import re

from pullwright.review.findings import Finding

# How far apart a rule and the model may place one fault: where a query is built, and where it is run.
_NEAR = 3
_WORD = re.compile(r"[a-z][a-z0-9]{2,}")
_EMPTY_WORDS = re.compile(
    r"the|and|for|with(?:out)?|from|that|this|not|are|can|may|into|use[drs]?|using|when|values?|input|code"
    r"|call|possible|potential|unsafe|insecure|risk|vulnerability|built|python"
)


def deduplicate(findings: list[Finding]) -> list[Finding]:
    """Worst first, without repeats, and with the model's word on a rule's fault added to the rule's."""
    distinct: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=worst_first):
        place = (finding.path, finding.side, finding.line)
        distinct.setdefault((*place, finding.rule or finding.title.casefold()), finding.model_copy())
    by_rules: dict[str, list[Finding]] = {}
    for finding in distinct.values():
        if finding.rule:
            by_rules.setdefault(finding.path, []).append(finding)
    merged = []
    for finding in distinct.values():
        rules = by_rules.get(finding.path, []) if finding.source == "model" else []
        if twins := [rule for rule in rules if _same_fault(rule, finding)]:
            _absorb(min(twins, key=lambda rule: _gap(rule, finding)), finding)
        else:
            merged.append(finding)
    return sorted(merged, key=worst_first)


def worst_first(finding: Finding) -> tuple[int, float, str, int]:
    return finding.severity.rank, -finding.confidence, finding.path, finding.line


def _same_fault(rule: Finding, remark: Finding) -> bool:
    if remark.file_level or rule.side != remark.side or (gap := _gap(rule, remark)) > _NEAR:
        return False
    both_security = rule.category == remark.category == "security"
    if both_security and remark.line in _span(rule):
        return True
    shared = key_words(f"{rule.rule} {rule.title}") & key_words(remark.title)
    return len(shared) >= (1 if gap == 0 else 2) and (gap == 0 or both_security)


def _gap(one: Finding, other: Finding) -> int:
    return max(_span(one)[0] - _span(other)[-1], _span(other)[0] - _span(one)[-1], 0)


def _span(finding: Finding) -> range:
    return range(finding.extent[0], finding.extent[1] + 1) if finding.extent else finding.lines


def key_words(text: str) -> set[str]:
    return {word for word in _WORD.findall(text.lower()) if not _EMPTY_WORDS.fullmatch(word)}


def _absorb(rule: Finding, remark: Finding) -> None:
    """The two may be different faults after all, so the model's text is kept."""
    rule.body += f"\n\nThe model adds: {remark.title.rstrip('.')}. {remark.body}".rstrip()
    if remark.severity.at_least(rule.severity):
        rule.severity = remark.severity
    # The rule's last line stays, since it is what tells this finding from others across pushes.
    if rule.suggestion is None and remark.suggestion is not None and remark.line == rule.line:
        rule.start_line, rule.suggestion = remark.start_line, remark.suggestion
    if rule.evidence is None and remark.reproduction:
        rule.evidence, rule.reproduction = remark.evidence, remark.reproduction
    rule.repeats = rule.repeats or remark.repeats
