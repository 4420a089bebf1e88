"""Which repositories get the operator's registry credentials."""

import secrets

import pytest

from app.local_config import clone_sandbox_settings
from pullwright.git.local import LocalRepository
from pullwright.settings import Settings
from tests.support.repos import git, make_repo


def settings(listed):
    credentials = f"https://packages.test/={secrets.token_hex()}"
    return Settings(registry_credentials=credentials, registry_public_repositories=listed)


@pytest.mark.parametrize(
    ("listed", "facts", "given"),
    [
        ("", {}, False),
        ("", {"private": True}, True),
        ("acme/shop", {}, True),
        ("other, ACME", {}, True),
        ("*", {}, True),
        ("acme/shop-*", {}, False),
        ("acme,!acme/shop", {}, False),
        ("!other", {}, False),
        ("*", {"private": True, "fork": True}, False),
    ],
)
def test_a_repository_must_be_private_or_listed(listed, facts, given):
    sandbox = settings(listed).sandbox_settings(["acme/shop"], **facts)
    assert (bool(sandbox.registries), bool(sandbox.withheld)) == (given, not given)


@pytest.mark.parametrize(
    ("remote", "given"),
    [
        (None, True),
        ("https://git.test/acme/shop.git", True),
        ("git@git.test:acme/shop", True),
        ("ssh://git@git.test:2222/acme/shop.git/", True),
        ("https://git.test/octo/shop.git", False),
    ],
)
async def test_a_clone_counts_as_public_unless_it_has_no_remote(remote, given, tmp_path):
    clone = make_repo(tmp_path / "clone", {"a": ""})
    if remote:
        git(clone, "remote", "add", "origin", remote)
    sandbox = clone_sandbox_settings(settings("acme/shop"), await LocalRepository.open(clone))
    assert bool(sandbox.registries) == given
