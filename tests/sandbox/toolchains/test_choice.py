"""Which release of a channel's is taken, and how the channel is configured."""

import base64
import secrets

import pytest

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.sandbox.languages.base import VersionRequirement
from pullwright.sandbox.toolchains.choice import Need
from pullwright.sandbox.toolchains.packages import PACKAGE_SPECS
from pullwright.settings import load_settings

OFFERED = {
    "python": "2.7.15 3.8.20 3.9.23 3.12.3 3.12.9 3.12.15 3.13.16 3.15.1",
    "node": "18.20.5 20.9.0 20.11.0 20.12.2 20.20.2 22.22.3 24.16.0 26.10.0",
    "ruby": "2.7.2 3.1.0 3.1.2 3.3.3 3.3.6",
    "rust": "1.85.0 1.90.0 1.96.0",
    "dotnet": "8.0.100 8.0.204 8.0.408 9.0.203",
    "postgres": "9.6.9 17.10 18.6",
}


@pytest.mark.parametrize(
    "name, wanted, own, expected",
    [
        ("python", None, None, "3.12.15"),
        ("python", "3", None, "3.12.15"),
        ("python", "3.12.9", "3.11.7", "3.12.9"),
        ("python", "3.12.4", "3.11.7", "3.12.9"),
        ("python", ">=3.12", "3.11.7", "3.12.15"),
        ("python", ">3.13", "3.11.7", "3.15.1"),
        ("python", "3.7", "3.11.7", "3.9.23"),
        ("python", "3.7", "3.9.2", None),
        ("node", "v20.11.1", "18.1.0", "20.11.0"),
        ("node", "24.x", "20.20.2", "24.16.0"),
        ("node", "^18 || ^24", "20.20.2", "24.16.0"),
        ("node", "19", "20.1.0", None),
        ("node", "95", "20.20.2", "26.10.0"),
        ("node", "95", "30.0.0", None),
        ("ruby", "3.0", None, "3.1.2"),
        ("ruby", "3.3.3", "3.3.6", "3.3.3"),
        ("rust", "nightly-2024-01-01", "1.80.0", None),
        ("rust", "nightly", None, "1.90.0"),
        ("dotnet", "8.0.201", "8.0.408", "8.0.204"),
        ("postgres", None, None, "18.6"),
    ],
)
def test_the_nearest_release_is_taken_unless_the_sandboxs_own_is_as_good(name, wanted, own, expected):
    need = Need(name, wanted and VersionRequirement(wanted, "a file", PACKAGE_SPECS[name].precision))
    best = need.ranked(OFFERED[name].split())[0]
    assert (best if not need.is_met_by(own) and need.improves_on(best, own) else None) == expected


def channel_of(monkeypatch, value):
    monkeypatch.setenv("PULLWRIGHT_TOOLCHAIN_CHANNEL", value)
    return load_settings().sandbox_settings().toolchain_channel


def test_the_channel_is_conda_forge_unless_it_is_turned_off(monkeypatch):
    assert channel_of(monkeypatch, "none") is None
    monkeypatch.delenv("PULLWRIGHT_TOOLCHAIN_CHANNEL")
    assert load_settings().sandbox_settings().toolchain_channel.address == "conda-forge"


def test_a_mirrors_login_and_token_are_secrets(monkeypatch):
    password, token = secrets.token_hex(), secrets.token_hex()
    channel = channel_of(monkeypatch, f"https://me:{password}%2F@mirror.test/t/{token}/forge")
    assert channel.address == f"https://mirror.test/t/{token}/forge/"
    assert base64.b64decode(channel.authorization.split()[1]).decode() == f"me:{password}/"
    assert (channel.label, repr(channel)) == ("the mirror at mirror.test", "ToolchainChannel()")
    shown = mask(f"{password}/ {token}", load_settings().secrets())
    assert password not in shown and token not in shown


@pytest.mark.parametrize(
    "value",
    [
        "other-channel",
        "/srv/forge",
        "ftp://a.test/{}",
        "https://",
        "https://me:1/{}@a.test",
        "https://a.test?{}",
    ],
)
def test_any_other_channel_is_refused_without_being_repeated(monkeypatch, value):
    password = secrets.token_hex()
    with pytest.raises(
        UsageError, match=r"PULLWRIGHT_TOOLCHAIN_CHANNEL.*must be conda-forge, none, or"
    ) as error:
        channel_of(monkeypatch, value.format(password))
    assert password not in str(error.value)


@pytest.mark.parametrize(("source", "is_met"), [(".python-version", True), ("agent.toolchains", False)])
def test_only_the_config_insists_on_one_release_of_a_series(source, is_met):
    assert Need("python", VersionRequirement("3.11.9", source)).is_met_by("3.11.2") is is_met
    assert Need("python", VersionRequirement("3.11", source)).is_met_by("3.11.2")
