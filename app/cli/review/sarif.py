"""Converts a review to a SARIF 2.1.0 log, in the subset that GitHub's code scanning reads."""

import hashlib
import re
from collections import Counter
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from app.cli.review.output import SourceListings
from pullwright.git.paths import encode_path
from pullwright.review.findings import Finding, Review
from pullwright.severity import Severity
from pullwright.text import encodable

_Json = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# For each severity: SARIF's level, and a security score in the band that GitHub shows under the same name.
_LEVELS_AND_SCORES = {
    Severity.CRITICAL: ("error", "9.5"),
    Severity.HIGH: ("error", "8.0"),
    Severity.MEDIUM: ("warning", "5.5"),
    Severity.LOW: ("note", "2.0"),
    Severity.INFO: ("note", "0.1"),
}
# The fields that SARIF has no place for, which go in `properties`.
_REVIEW_PROPERTIES = {
    "ignore_comments",
    "status",
    "verdict",
    "summary",
    "model",
    "usage",
    "judgement",
    "not_reproduced",
}
_FINDING_PROPERTIES = {"severity", "category", "source", "confidence", "evidence", "reproduction"}


def to_sarif(review: Review, listings: SourceListings) -> _Json:
    """Return the log, with one run."""
    rules: dict[str, _Json] = {}
    occurrences: Counter[str] = Counter()
    results = []
    for finding in review.findings:
        rule_id, fingerprint = _rule_id(finding), _fingerprint(finding, listings)
        rules.setdefault(rule_id, _rule(finding))
        occurrences[fingerprint] += 1
        result = _result(finding, listings)
        result["ruleIndex"] = list(rules).index(rule_id)
        result["partialFingerprints"] = {"pullwright/v1": f"{fingerprint}:{occurrences[fingerprint]}"}
        results.append(result)
    driver = {"name": "Pullwright", "version": version("pullwright"), "rules": list(rules.values())}
    invocation = {
        "executionSuccessful": review.status == "complete",
        "toolExecutionNotifications": _notifications(review),
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "results": results,
        "properties": review.model_dump(mode="json", include=_REVIEW_PROPERTIES),
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _notifications(review: Review) -> list[_Json]:
    def note(path: str, text: str) -> _Json:
        return {"level": "note", "message": _message(text), "locations": [_location(path)]}

    return [
        *({"level": "error", "message": _message(cause)} for cause in review.causes),
        *(note(file.path, f"Skipped: {file.reason}") for file in review.skipped),
        *(note(path, "No code rule covers this file.") for path in review.without_code_rules),
    ]


def _rule_id(finding: Finding) -> str:
    if finding.rule:
        return finding.rule
    if finding.category == "security":
        # GitHub takes a security alert's severity from its rule, so each severity needs a rule of its own.
        return f"model/security/{finding.severity}"
    return f"model/{finding.category}"


def _rule(finding: Finding) -> _Json:
    title, text = finding.title, finding.body
    if not finding.rule:
        title = f"Model review: {finding.category}"
        text = f"A language model read the change and reported this under {finding.category}."
    level, score = _LEVELS_AND_SCORES[finding.severity]
    cwe_tags = [f"external/cwe/cwe-{number}" for number in dict.fromkeys(re.findall(r"\bCWE-(\d+)", text))]
    properties: _Json = {"tags": [finding.category, *cwe_tags]}
    if finding.category == "security":
        properties["security-severity"] = score
    return {
        "id": _rule_id(finding),
        "shortDescription": _message(title[:500]),
        "fullDescription": _message(text[:1000]),
        "help": _message(text),
        "defaultConfiguration": {"level": level},
        "properties": properties,
    }


def _result(finding: Finding, listings: SourceListings) -> _Json:
    paragraphs = [finding.title, finding.body]
    region = {"startLine": finding.lines.start, "endLine": finding.line}
    if finding.file_level:
        paragraphs.append("This is about the file as a whole.")
    elif finding.side == "LEFT":  # SARIF can only point into the file as it is now
        region = {"startLine": listings.current_line(finding)}
        paragraphs.append(f"This is about line {finding.line} of the file before the change.")
    if finding.evidence:
        paragraphs.append(f"Reproduced by a failing test, run with: {finding.evidence.command}")
    level, _ = _LEVELS_AND_SCORES[finding.severity]
    result = {
        "ruleId": _rule_id(finding),
        "level": level,
        "message": _message("\n\n".join(paragraphs)),
        "locations": [_location(finding.path, region=region)],
        "properties": finding.model_dump(mode="json", include=_FINDING_PROPERTIES, exclude_none=True),
    }
    if finding.suggestion is not None and finding.side == "RIGHT":
        text = encodable(finding.suggestion).replace("\n", listings.line_ending(finding.path))
        replacement = {"deletedRegion": region, "insertedContent": {"text": text}}
        change = {"artifactLocation": _artifact_location(finding.path), "replacements": [replacement]}
        result["fixes"] = [{"description": _message("The suggested fix"), "artifactChanges": [change]}]
    return result


def _fingerprint(finding: Finding, listings: SourceListings) -> str:
    """Return a hash that stays the same when the line moves or the model rewords the finding.

    The line is masked first, so that no secret is hashed.
    """
    line = "".join(listings.lines(finding).get(finding.line, "").split())
    key = "\0".join([finding.rule or finding.category, finding.path, line])
    return hashlib.sha256(encodable(key).encode()).hexdigest()[:32]


def _location(path: str, **fields: _Json) -> _Json:
    return {"physicalLocation": {"artifactLocation": _artifact_location(path), **fields}}


def _artifact_location(path: str) -> _Json:
    uri = quote(encode_path(path))
    return {"uri": f"file://{uri}"} if path.startswith("/") else {"uri": uri, "uriBaseId": "%SRCROOT%"}


def _message(text: str) -> _Json:
    """Escape a message. Even in plain text, SARIF reads {0} as a placeholder and [a](b) as a link."""
    return {"text": encodable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
