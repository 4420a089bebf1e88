import re

import pytest

from pullwright.config import RepoConfig
from pullwright.config.loader import load_config, parse_config
from pullwright.git.local import LocalRepository
from tests.support.needs import ROOT
from tests.support.repos import make_repo


def parse(text, encoding="utf-8"):
    return parse_config(text.encode(encoding), "c.yml")


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "review:\nagent:\n  test:\n"])
def test_an_empty_config_gives_the_defaults(text):
    loaded = parse(text)
    assert (loaded.config, loaded.errors) == (RepoConfig(), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_common_encodings_and_loose_forms_are_accepted(encoding):
    text = (
        "exclude: café/\r\nreview: {fail_on: HIGH}\r\nagent:\r\n  test: true\r\n  env: {N: 1, CI: true}\r\n"
    )
    config = parse(text, encoding).config
    assert (config.exclude, config.review.fail_on) == (["café/"], "high")
    assert (config.agent.test, config.agent.env) == ("true", {"N": "1", "CI": "true"})


@pytest.mark.parametrize("written", ["Be brief.", "[Be brief.]"])
def test_an_instruction_may_be_only_text(written):
    (instruction,) = parse(f"review:\n  instructions: {written}\n").config.review.instructions
    assert (instruction.paths, instruction.text) == (["**"], "Be brief.")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "review:\n  drafts: true\n  ignor: [a]\n",
            "line 3: review.ignor: unknown key; did you mean ignore?",
        ),
        ("fail_on: high\n", "line 1: fail_on: unknown key; did you mean review.fail_on?"),
        ("review:\n  fail_on: severe\n", "line 2: review.fail_on: Input should be 'critical', 'high'"),
        (
            "review:\n  max_comments: 99\n",
            "line 2: review.max_comments: Input should be less than or equal to 25",
        ),
        (
            "review:\n  rules:\n  - id: a\n    message: m\n    pattern: (\n",
            "line 5: review.rules.0.pattern: not a",
        ),
        ("review:\n  instructions: {txet: a, text: b}\n", "did you mean text?"),
        ("review: {drafts: true}\nreview: {}\n", "line 2: review is set twice"),
        ("exclude: '[z-a]'\n", "line 1: exclude.0: not a valid path pattern"),
        ("review: yes\n", "line 1: review: should hold `key: value` lines"),
        ("- a\n", "line 1: should hold `key: value` lines"),
        ("review:\n\tdrafts: true\n", "line 2: not valid YAML"),
        ("a: !!python/object:os.system {}\n", "line 1: not valid YAML"),
        ("1: 2\n", "line 1: 1: "),
        ("a: \x01\n", "unacceptable character"),
        ("a: &a [*a]\n", "once its aliases are expanded"),
        ("[" * 5000, "nested more than 50 levels deep"),
        ("a: &a [" + "*a," * 5000 + "]", "more than 20,000 values once"),
        ("a: [&a " + "x" * 20_000 + ",*a" * 60 + "]", "more than 1,000,000 characters once"),
        ("review: {ignore: '" + "*a" * 20_000 + "'}", "line 1: review.ignore.0: too many path patterns, or"),
        ("a: !!timestamp x", "does not fit its `!!` tag"),
        ("a: !!bool maybe", "does not fit its `!!` tag"),
        ("a: !!int ''", "does not fit its `!!` tag"),
        ("a: !!omap [{[a]: 1}]", "line 1: a: unknown key"),
        ("#" * 200_000, "larger than 100 KB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_is_reported_with_its_key_and_line(text, error):
    loaded = parse(text)
    assert error in loaded.errors[0]
    in_doubt = "exclude" in text or "larger than" in error
    assert loaded.config == RepoConfig(exclude=["**"] if in_doubt else [])


@pytest.mark.parametrize(
    "text",
    [
        "exclude: [data/, 'my files/**']\nreveiw: {}\n",
        "# What to exclude\nexclude: # private\n  - data/\n  - my files/** # too\nreview: {drafts: 7}\n",
        "{private: &p [data/, my files/**], exclude: *p}",
    ],
)
def test_an_error_elsewhere_keeps_exclude_in_force(text):
    loaded = parse(text)
    assert loaded.errors
    assert loaded.config == RepoConfig(exclude=["data/", "my files/**"])


@pytest.mark.parametrize(
    "text",
    [
        "exlude: [data/]",
        "Excludes: [data/]",
        "review:\n  exclude: [data/]",
        "exclude: [data/]\nexclude: [other/]",
        "exclude: [other/, 'data/[z-a]']",
        "exclude:\n- data/[ab]*\nreview:\n\tdrafts: true",
        "exclude [data/]",
        "#" * 100_001 + "\nexclude: [data/]",
    ],
    ids=lambda text: text[:30],
)
def test_an_ambiguous_exclude_hides_every_file(text):
    loaded = parse(text)
    assert (loaded.config.exclude, loaded.hides_everything) == (["**"], True)


def test_the_manuals_example_is_valid_and_has_every_key():
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)
    loaded = parse(example)
    assert loaded.errors == []
    for section in loaded.config, loaded.config.review, loaded.config.agent:
        assert not [key for key in type(section).model_fields if f"{key}:" not in example]


async def test_both_yml_and_yaml_file_names_are_read(tmp_path):
    clone = await LocalRepository.open(make_repo(tmp_path / "a", {".github/pullwright.yaml": "exclude: a"}))
    loaded = await load_config(await clone.borrow(tmp_path / "git"), await clone.resolve("HEAD"))
    assert loaded.config.exclude == ["a"]
