"""A review as a SARIF 2.1.0 log, in the subset that GitHub's code scanning reads."""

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

Json = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# The level, and a score in the band that GitHub shows under the same name.
_RANKS = {
    Severity.CRITICAL: ("error", "9.5"),
    Severity.HIGH: ("error", "8.0"),
    Severity.MEDIUM: ("warning", "5.5"),
    Severity.LOW: ("note", "2.0"),
    Severity.INFO: ("note", "0.1"),
}


def sarif_of(review: Review, listings: SourceListings) -> Json:
    rules: dict[str, Json] = {}
    seen: Counter[str] = Counter()
    results = []
    for finding in review.findings:
        rules.setdefault(_rule_id(finding), _rule(finding))
        seen[mark := _fingerprint(finding, listings)] += 1
        results.append(
            _result(finding, listings)
            | {"ruleIndex": list(rules).index(_rule_id(finding))}
            | {"partialFingerprints": {"pullwright/v1": f"{mark}:{seen[mark]}"}}
        )
    notices: list[Json] = [{"level": "error", "message": _message(cause)} for cause in review.causes]
    notices += [
        {"level": "note", "message": _message(f"Skipped: {file.reason}"), "locations": [_place(file.path)]}
        for file in review.skipped
    ]
    notices += [
        {"level": "note", "message": _message("No code rule covers this file."), "locations": [_place(path)]}
        for path in review.without_code_rules
    ]
    kept = {
        "ignore_comments",
        "status",
        "verdict",
        "summary",
        "model",
        "usage",
        "judgement",
        "not_reproduced",
    }
    run = {
        "tool": {
            "driver": {"name": "Pullwright", "version": version("pullwright"), "rules": [*rules.values()]}
        },
        "invocations": [
            {"executionSuccessful": review.status == "complete", "toolExecutionNotifications": notices}
        ],
        "results": results,
        "properties": review.model_dump(mode="json", include=kept),
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule_id(finding: Finding) -> str:
    """GitHub takes a security alert's severity from its rule, so the model's need one for each."""
    severity = f"/{finding.severity}" if finding.category == "security" else ""
    return finding.rule or f"model/{finding.category}{severity}"


def _rule(finding: Finding) -> Json:
    title, text = finding.title, finding.body
    if not finding.rule:
        title = f"Model review: {finding.category}"
        text = f"A language model read the change and reported this under {finding.category}."
    level, score = _RANKS[finding.severity]
    cwes = [f"external/cwe/cwe-{number}" for number in dict.fromkeys(re.findall(r"\bCWE-(\d+)", text))]
    return {
        "id": _rule_id(finding),
        "shortDescription": _message(title[:500]),
        "fullDescription": _message(text[:1000]),
        "help": _message(text),
        "defaultConfiguration": {"level": level},
        "properties": {"tags": [finding.category, *cwes]}
        | ({"security-severity": score} if finding.category == "security" else {}),
    }


def _result(finding: Finding, listings: SourceListings) -> Json:
    parts = [finding.title, finding.body]
    region = {"startLine": finding.start_line or finding.line, "endLine": finding.line}
    if finding.file_level:
        parts.append("This is about the file as a whole.")
    elif finding.side == "LEFT":  # SARIF knows only the file as it is now
        region = {"startLine": listings.line_now(finding)}
        parts.append(f"This is about line {finding.line} of the file before the change.")
    if finding.evidence:
        parts.append(f"Reproduced by a failing test, run with: {finding.evidence.command}")
    kept = {"severity", "category", "source", "confidence", "evidence", "reproduction"}
    result = {
        "ruleId": _rule_id(finding),
        "level": _RANKS[finding.severity][0],
        "message": _message("\n\n".join(parts)),
        "locations": [_place(finding.path, region=region)],
        "properties": finding.model_dump(mode="json", include=kept, exclude_none=True),
    }
    if finding.suggestion is not None and finding.side == "RIGHT":
        text = encodable(finding.suggestion).replace("\n", listings.line_ending(finding.path))
        replacement = {"deletedRegion": region, "insertedContent": {"text": text}}
        change = {"artifactLocation": _artifact(finding.path), "replacements": [replacement]}
        result["fixes"] = [{"description": _message("The suggested fix"), "artifactChanges": [change]}]
    return result


def _fingerprint(finding: Finding, listings: SourceListings) -> str:
    """The same when the line moves or the model words it anew. The line is masked, so no secret is hashed."""
    line = "".join(listings.lines(finding).get(finding.line, "").split())
    key = "\0".join([finding.rule or finding.category, finding.path, line])
    return hashlib.sha256(encodable(key).encode()).hexdigest()[:32]


def _place(path: str, **more: Json) -> Json:
    return {"physicalLocation": {"artifactLocation": _artifact(path), **more}}


def _artifact(path: str) -> Json:
    uri = quote(encode_path(path))
    return {"uri": f"file://{uri}"} if path.startswith("/") else {"uri": uri, "uriBaseId": "%SRCROOT%"}


def _message(text: str) -> Json:
    """Even in plain text, SARIF reads {0} as a placeholder and [a](b) as a link."""
    return {"text": encodable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
