"""A setting whose name is misspelt is an error, wherever it comes from."""

import re

import pytest

from pullwright.errors import UsageError
from pullwright.settings import Settings, env_name, load_settings
from tests.support.cli import pullwright
from tests.support.needs import ROOT

OURS = "PULLWRIGHT_"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("PULLWRIGHT_DAILY_TOKEN", "PULLWRIGHT_DAILY_TOKENS"),
        ("PULLWRIGHT_DIALY_RUNS", "PULLWRIGHT_DAILY_RUNS"),
        ("PULLWRIGHT_MODLE", "PULLWRIGHT_MODEL"),
        ("PULLWRIGHT_APPID", "PULLWRIGHT_APP_ID"),
        ("PULLWRIGHT__CACHE_GB", "PULLWRIGHT_CACHE_GB"),
        ("PULLWRIGHT-RUN-DAYS", "PULLWRIGHT_RUN_DAYS"),
        ("pullwright_daily_tokens", "PULLWRIGHT_DAILY_TOKENS"),
        ("PULLWRIGHT_Model", "PULLWRIGHT_MODEL"),
        ("PULWRIGHT_DAILY_RUNS", "PULLWRIGHT_DAILY_RUNS"),
        ("PULL_WRIGHT_DAILY_RUNS", "PULLWRIGHT_DAILY_RUNS"),
        ("PULLWRITE_DAILY_RUNS", "PULLWRIGHT_DAILY_RUNS"),
        ("PULLWRIGHTDAILY_RUNS", "PULLWRIGHT_DAILY_RUNS"),
        ("PULLWRIGHT_MAX_AGENT_STEPS", "PULLWRIGHT_AGENT_MAX_STEPS"),
        ("PULLWRIGHT_DAILY_TOKEN_LIMIT", "PULLWRIGHT_DAILY_TOKENS"),
        ("PULLWRIGHT_DAILY_BUDGET", "PULLWRIGHT_DAILY_TOKENS"),
        ("PULLWRIGHT_DAILY_LIMIT", "PULLWRIGHT_DAILY_RUNS"),
        ("PULLWRIGHT_AGENT_TIMEOUT", "PULLWRIGHT_AGENT_MAX_SECONDS"),
        ("PULLWRIGHT_MAX_COST", "PULLWRIGHT_AGENT_MAX_COST or PULLWRIGHT_REVIEW_MAX_COST"),
        ("PULLWRIGHT_TOKENS_PER_MIN", "PULLWRIGHT_TOKENS_PER_MINUTE"),
        ("PULLWRIGHT_REPOS", "PULLWRIGHT_REPOSITORIES"),
        ("PULLWRIGHT_ALLOWED_REPOSITORIES", "PULLWRIGHT_REPOSITORIES"),
        ("PULLWRIGHT_MODEL_NAME", "PULLWRIGHT_MODEL"),
        ("PULLWRIGHT_GITHUB_APP_ID", "PULLWRIGHT_APP_ID"),
        ("PULLWRIGHT_REDIS_URI", "PULLWRIGHT_REDIS_URL"),
        ("PULLWRIGHT_WEBHOOK_SECRETS_FILE", "PULLWRIGHT_WEBHOOK_SECRET_FILE"),
        ("PULLWRIGHT_PRIVATE_KEY_PATH", "PULLWRIGHT_PRIVATE_KEY_FILE"),
        ("PULLWRIGHT_DAILY_TOKENS_FILE", "itself in PULLWRIGHT_DAILY_TOKENS"),
        ("PULLWRIGHT_OPENAI_API_KEY", "mean OPENAI_API_KEY"),
    ],
)
def test_a_near_miss_names_the_likely_setting_and_not_the_value(typed, meant, monkeypatch):
    monkeypatch.setenv(typed, "some-value")
    with pytest.raises(UsageError, match=rf"^{typed}: .*{meant}\b") as error:
        load_settings()
    assert "some-value" not in str(error.value)


def test_every_setting_is_caught_with_its_last_letter_missing(monkeypatch):
    names = [name for name in map(env_name, Settings.model_fields) if name.startswith(OURS)]
    for name in names:
        monkeypatch.setenv(name[:-1], "1")
    with pytest.raises(UsageError) as error:
        load_settings()
    assert {f"{name[:-1]}: unknown setting; did you mean {name}?" for name in names} == set(
        str(error.value).splitlines()
    )


@pytest.mark.parametrize(
    "service", ["", "REDIS_", "MODEL_", "WEBHOOK_", "AGENT_MODEL_", "SANDBOX_", "DAILY_RUNS_"]
)
def test_the_variables_that_kubernetes_injects_are_ignored(service, monkeypatch):
    expected = load_settings()
    for suffix in ["SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT", "PORT_80_TCP", "PORT_53_UDP_ADDR"]:
        monkeypatch.setenv(f"{OURS}{service}{suffix}", "1")
    assert load_settings() == expected


def test_unrelated_and_empty_variables_are_ignored(monkeypatch):
    expected = load_settings()
    for name in ["VERSION", "IMAGE", "HOME", "URL", "TOKEN", "DOMAIN", "REDIS_PASSWORD", "LOG_FILE"]:
        monkeypatch.setenv(OURS + name, "1")
    monkeypatch.setenv("PLAYWRIGHT_BASE_URL", "1")
    monkeypatch.setenv("PULLWRIGHT_DAILY_TOKEN", "")
    assert load_settings() == expected


def test_the_variables_of_our_own_files_are_accepted(tmp_path):
    folders = ("deploy", "scripts", "pullwright/sandbox")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    texts = [path.read_text(errors="replace") for path in files if path.suffix != ".pyc"]
    names = {name for text in texts for name in re.findall(r"PULLWRIGHT_\w*[A-Z]\b", text)}
    others = {
        name for name in names if name.removesuffix("_FILE") not in map(env_name, Settings.model_fields)
    }
    assert others
    (tmp_path / "env").write_text("".join(f"{name}=1\n" for name in others))
    assert load_settings(tmp_path / "env") == load_settings()


def test_the_saved_settings_are_checked_too(monkeypatch, tmp_path):
    monkeypatch.setenv("PULLWRIGHT_DATA_DIR", str(tmp_path))
    (tmp_path / "settings.env").write_text("PULLWRIGHT_DAILY_RUN=5\n")
    with pytest.raises(UsageError, match=r"settings\.env: PULLWRIGHT_DAILY_RUN: unknown setting"):
        load_settings()


def test_a_command_exits_with_2_and_names_the_file(tmp_path):
    (tmp_path / "my.env").write_text("export PULLWRIGHT_DAILY_TOKEN=100\r\n")
    done = pullwright("review", "--no-model", "--env-file", str(tmp_path / "my.env"))
    assert done.returncode == 2
    assert (
        "my.env: PULLWRIGHT_DAILY_TOKEN: unknown setting; did you mean PULLWRIGHT_DAILY_TOKENS?"
        in done.stderr
    )
