import argparse
import inspect
import urllib.request

import pytest

from pullwright import masking
from pullwright.masking import MASK, find_secrets, mask, register_secret, secret_rules
from pullwright.patterns import to_ascii_bytes
from tests.rules.secret_examples import MATCHES, PASSES, django_key, github_token, key_lines, made_up, pem


def cases(examples):
    return [
        pytest.param(rule, example, id=f"{rule}-{number}")
        for rule, listed in examples.items()
        for number, example in enumerate(listed)
    ]


def test_every_rule_has_examples():
    assert [rule["id"] for rule in secret_rules()["rules"]] == list(MATCHES) == list(PASSES)


@pytest.mark.parametrize(("rule", "example"), cases(MATCHES))
def test_a_secret_is_found_and_nothing_else_is_masked(rule, example):
    template, secret = example
    text = template.format(secret)
    assert [(found.rule, text[found.start : found.end]) for found in find_secrets(text)] == [(rule, secret)]
    assert mask(text) == template.format("\n".join([MASK] * (secret.count("\n") + 1)))
    assert find_secrets(mask(text)) == []


def test_the_prefilter_lets_through_every_pattern_that_matches():
    texts = [template.format(secret) for listed in MATCHES.values() for template, secret in listed]
    matched = set()
    for text in texts:
        for spelled in text, text.upper(), text.lower(), text.swapcase(), text.title():
            data = to_ascii_bytes(spelled)
            forms = {form for form in masking._secret_patterns() if form.pattern.search(data)}
            assert forms <= set(masking._candidate_patterns(data)), spelled
            matched |= forms
    assert matched == set(masking._secret_patterns())
    assert len(masking._candidate_patterns(b"return total + 1")) < len(matched) / 4


@pytest.mark.parametrize(("rule", "text"), cases(PASSES))
def test_what_only_looks_like_a_secret_is_not_masked(rule, text):
    assert find_secrets(text) == []
    assert mask(text) == text


@pytest.mark.parametrize("template", ["SECRET_KEY = '{}'", "SECRET_KEY={}"])
@pytest.mark.parametrize(("prefix", "allowed"), [("django-insecure-", 0), ("", 10)])
def test_random_symbols_are_not_mistaken_for_a_placeholder(template, prefix, allowed):
    masked = [mask(template.format(prefix + django_key())) for _ in range(1000)]
    assert sum(text != template.format(MASK) for text in masked) <= allowed


@pytest.mark.parametrize("module", [argparse, urllib.request])
def test_ordinary_code_is_not_garbled(module):
    source = inspect.getsource(module).replace("geheim$parole", "")
    assert mask(source) == source


def test_offsets_survive_other_scripts_and_broken_text():
    assert mask(f"日本語 🙂 \udcff {github_token()} é") == f"日本語 🙂 \udcff {MASK} é"


def test_a_registered_value_is_masked_whatever_it_looks_like():
    value, lines = f"plain words {made_up(8)}", f"{made_up(10)}\n{made_up(10)}"
    for secret in (value, lines + "\n", "none", ""):
        register_secret(secret)
    assert mask(f"a {value} b {value}\n{lines}\nnone") == f"a {MASK} b {MASK}\n{MASK}\n{MASK}\nnone"


def test_overlapping_secrets_leave_no_piece_behind():
    token = github_token()
    assert mask(f"<{token} tail>", also=[f"{token[-5:]} tail"]) == f"<{MASK}>"


def test_no_line_of_a_random_key_is_mistaken_for_code():
    keys = [pem(key_lines(size)) for size in range(601, 1501, 3)]
    assert [key for key in keys if set(mask(key).split("\n")) != {MASK}] == []
