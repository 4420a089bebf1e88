"""What an updated lock file may say of where its packages came from."""

import json

import pytest

from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.network.gateway import PackageIndexes
from pullwright.sandbox.network.mirror import NPM_REGISTRY_HOST
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.setup.lock_files import without_mirror

RESULT = CommandResult(command="relock", exit_code=0, output="", seconds=1, hosts=["mirror.test:443"])
INDEXES = PackageIndexes(["https://mirror.test/simple/"], [], {"registry": "https://mirror.test/npm/"}, "")


def npm_lock(**addresses):
    packages = {name: {"resolved": url, "integrity": "x"} for name, url in addresses.items()}
    return json.dumps({"packages": packages}, indent=2).encode()


def test_npms_lock_file_keeps_its_own_addresses_and_gains_no_mirror():
    old = {"old": "https://public.test/old/-/old-1.tgz"}
    new = old | {"new": "https://mirror.test/npm/new/-/new-1.tgz", "direct": "https://own.test/direct.tgz"}
    lock = json.loads(without_mirror("package-lock.json", npm_lock(**old), npm_lock(**new), RESULT, INDEXES))
    assert {name: each.get("resolved") for name, each in lock["packages"].items()} == new | {"new": None}


def test_another_lock_file_may_name_the_mirror_only_if_it_did():
    public, mirror = b'registry = "https://public.test/simple"', b'registry = "https://mirror.test/simple"'
    assert without_mirror("uv.lock", mirror, mirror * 2, RESULT, INDEXES) == mirror * 2
    with pytest.raises(SetupFailed) as failure:
        without_mirror("uv.lock", public, mirror, RESULT, INDEXES)
    assert "uv.lock cannot be updated here" in failure.value.result.output


def test_a_lock_file_with_no_address_yet_gains_no_mirror_either():
    with pytest.raises(SetupFailed):
        without_mirror("uv.lock", b"version = 1", b'registry = "https://mirror.test/simple"', RESULT, INDEXES)


@pytest.mark.parametrize("package", ["new/-/new-1.tgz", "@org/new/-/new-1.tgz"])
def test_yarns_lock_file_names_the_public_registry_for_a_package_from_the_mirror(package):
    old = f'  resolved "https://{NPM_REGISTRY_HOST}/old/-/old-1.tgz#1"\n'
    new = f'{old}  resolved "https://mirror.test/npm/{package}#2"\n'
    cleaned = without_mirror("yarn.lock", old.encode(), new.encode(), RESULT, INDEXES)
    assert cleaned.decode() == f'{old}  resolved "https://{NPM_REGISTRY_HOST}/{package}#2"\n'
