"""Runs the examples that each rule lists in its YAML file."""

import pytest

from pullwright.code.changed_files import load_changed_file
from pullwright.code.languages import Language
from pullwright.config import ReviewConfig
from pullwright.masking import secret_rules
from pullwright.review.rule_findings import scan_file
from pullwright.rules.rulebook import RULEBOOKS, load_rulebook
from pullwright.severity import Severity
from tests.review.support import whole_files

PATHS = {
    "python": ["a.py"],
    "javascript": ["a.js", "a.tsx"],
    "go": ["a.go"],
    "rust": ["a.rs"],
    "java": ["A.java"],
    "c": ["a.c", "a.cpp"],
    "ruby": ["a.rb"],
    "csharp": ["A.cs"],
    "php": ["a.php"],
    "shell": ["a.sh"],
    "dockerfile": ["Dockerfile"],
    "terraform": ["main.tf"],
    "workflow": [".github/workflows/test.yml"],
    "text": ["Makefile"],
}
RULES = [
    (language, rule.data) for language in RULEBOOKS for rule in load_rulebook(language, strict=True).rules
]
EACH = [pytest.param(PATHS[language], rule, id=f"{language}-{rule['id']}") for language, rule in RULES]


def found(path, code, strict):
    change = whole_files({path: code})
    return [
        each.rule
        for each in scan_file(load_changed_file(change.files[0], change.blobs), ReviewConfig(), strict=strict)
    ]


def test_a_language_with_no_rules_of_its_own_gets_those_for_any_text(monkeypatch):
    plain = Language("plain", ".plain", "tree_sitter_python", "dotted")
    monkeypatch.setattr("pullwright.rules.regions.language_of", lambda *_: plain)
    assert found("a.plain", "eval(text)  # \u202e\n", False) == ["bidi-control"]


def test_every_rule_is_described():
    assert sorted(PATHS) == RULEBOOKS
    rules = [rule for _, rule in RULES] + secret_rules()["rules"]
    ids = [rule["id"] for rule in rules if not rule.get("strict")]
    assert len(set(ids)) == len(ids)
    for rule in rules:
        assert rule["cwe"] > 0 and rule["severity"] in list(Severity)
        assert rule["title"] and rule["explanation"] and rule["fix"]
    assert all(rule["matches"] and rule["passes"] for _, rule in RULES)


@pytest.mark.parametrize(("paths", "rule"), EACH)
def test_each_rule_agrees_with_its_own_examples(paths, rule):
    expected = {code: [rule["id"]] for code in rule["matches"]} | {code: [] for code in rule["passes"]}
    results = [(path, code, found(path, code, "strict" in rule)) for path in paths for code in expected]
    assert [result for result in results if result[2] != expected[result[1]]] == []
