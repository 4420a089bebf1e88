"""Runs the security rules over a change, and turns their violations into findings. See docs/rules.md."""

from dataclasses import dataclass, field

from pullwright.code.changed_files import ChangedFile
from pullwright.config import CustomRule, RepoConfig, ReviewConfig
from pullwright.review.findings import Finding, IgnoreComment
from pullwright.review.inputs import Change
from pullwright.rules.scanner import RuleViolation, scan_revisions, scan_single_file


@dataclass(frozen=True)
class RuleFindings:
    """What the rules found in a change."""

    findings: list[Finding] = field(default_factory=list)
    ignore_comments: list[IgnoreComment] = field(default_factory=list)  # those that the change adds
    without_code_rules: list[str] = field(default_factory=list)  # source files that no code rule covers


async def scan_change(
    change: Change, files: list[ChangedFile], config: RepoConfig, *, trusted: bool, strict: bool = False
) -> RuleFindings:
    """Run the rules as `scan_revisions` does. Each gives at most one finding a line, and none quotes it."""
    result = await scan_revisions(
        files,
        config.review,
        repo=change.repo,
        base=change.base,
        head=change.head,
        attributes=change.attributes,
        trusted=trusted,
        strict=strict,
    )
    ignore_comments = [
        IgnoreComment(path=path, line=line, rules=rules, honoured=trusted)
        for (path, line), rules in result.ignored_rules.items()
    ]
    return RuleFindings(list(map(_to_finding, result.violations)), ignore_comments, result.without_code_rules)


def scan_file(file: ChangedFile, config: ReviewConfig, *, strict: bool = False) -> list[Finding]:
    """Run the rules over one file alone, so that only its path can exempt it."""
    return list(map(_to_finding, scan_single_file(file, config, strict=strict).violations))


def _to_finding(violation: RuleViolation) -> Finding:
    hit, rule = violation.hit, violation.hit.rule
    custom: CustomRule | None = rule.get("custom")
    if custom:
        return Finding(
            path=violation.path,
            line=hit.line,
            severity=violation.severity,
            category="maintainability",
            source="rule",
            rule=custom.id,
            title=custom.message.strip().partition("\n")[0],
            body=f"This line matches the repository's rule `{custom.id}`: {custom.message}",
            confidence=1,
        )
    body = f"{rule['explanation']} {rule['fix']} (CWE-{rule['cwe']})"
    if not violation.is_on_added_line:
        body += " The line itself is unchanged, but it was not a finding before this change."
    return Finding(
        path=violation.path,
        line=hit.line,
        extent=(hit.first, hit.last),
        severity=violation.severity,
        category="security",
        source="rule",
        rule=rule["id"],
        title=rule["title"],
        body=body,
        confidence=0.9,
    )
