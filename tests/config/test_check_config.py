import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from app.cli import _build
from pullwright.config import config_schema
from pullwright.config.loader import parse_config
from tests.support.cli import pullwright
from tests.support.needs import ROOT
from tests.support.repos import write


def check(*arguments):
    """In this process, which is quicker."""
    return CliRunner().invoke(_build(["check-config"]), ["check-config", *map(str, arguments)])


def test_every_mistake_is_named_and_the_status_is_2():
    done = pullwright("check-config", "-", stdin=b"review:\n  ignor: a\n  fail_on: severe\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "line 2: review.ignor: unknown key; did you mean ignore?" in done.stderr
    assert "line 3: review.fail_on" in done.stderr


def test_it_finds_the_repositorys_file_from_any_folder_and_says_which_is_not_read(tmp_path):
    write(tmp_path, {".git/HEAD": "", "src/a.py": "", "pullwright.yml": ""})
    done = check("--repo", tmp_path / "src")
    assert (done.exit_code, "the defaults apply" in done.stdout) == (0, True)
    assert "move it to .github/pullwright.yml" in done.stderr

    write(tmp_path, {".github/pullwright.yaml": "wrong: 1"})
    assert check(tmp_path).exit_code == 2
    (tmp_path / ".github/pullwright.yml").write_bytes("\ufeffexclude: data/\r\n".encode())
    done = check("--repo", tmp_path / "src", "--format", "json")
    assert (done.exit_code, json.loads(done.stdout)["config"]["exclude"]) == (0, ["data/"])
    assert "pullwright.yaml is not read" in done.stderr


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/pullwright.schema.json").read_text())
    Draft7Validator.check_schema(published)
    renew = "scripts/run check-config --schema >docs/pullwright.schema.json"
    assert published == json.loads(check("--schema").stdout), f"Run: {renew}"


(EXAMPLE,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)
VALID = [
    EXAMPLE,
    "",
    "review:\nagent:\n  test:\n",
    "exclude: data/\nreview: {fail_on: HIGH, ignore_authors: bot, instructions: {text: Look., paths: api/}}",
    "agent: {test: true, base: 2.0, approval: Never, env: {N: 1, CI: true}}",
    "review: {instructions: Be brief.}",
    "agent: {services: redis}",
    "agent: {format: true, services: {name: api, command: true, port: 8000, ready: true}}",
    "agent: {services: [{name: postgres, port: 5433}, {name: api, command: ./api, port: 8000}]}",
    "review: {instructions: [Be brief., {text: Look., paths: api/}]}",
    "exclude: 2024\nreview: {on_incomplete: Neutral}",
]
INVALID = [
    "- a",
    "reveiw: {}",
    "review: {fail_on: severe}",
    "review: {max_comments: 26}",
    "review: {drafts: [true]}",
    "review: {rules: [{id: a, pattern: b}]}",
    "review: {instructions: [{text: a, path: b}]}",
    "agent: {env: {not a name: 1}}",
    "agent: {env: {A: [1]}}",
    "agent: {protected: {a: b}}",
    "agent: {services: {name: api, command: ./api, port: 80}}",
]


@pytest.mark.parametrize("text", VALID + INVALID, ids=lambda text: text[:30])
def test_the_schema_and_the_reader_agree(text):
    by_schema = Draft7Validator(config_schema()).is_valid(yaml.safe_load(text))
    assert by_schema == (not parse_config(text.encode(), "c.yml").errors) == (text in VALID)
