"""Which release of a toolchain a repository gets."""

import pytest

from tests.support.needs import need_program
from tests.support.repos import write


@pytest.fixture
def nvm(scratch, monkeypatch):
    """Three releases of Node, of which only `--version` works."""
    need_program("node", "nodejs")
    for version in ("v90.1.0", "v90.10.0", "v91.0.0"):
        prefix = scratch / "nvm/versions/node" / version
        write(prefix, {"bin/node": f"#!/bin/sh\necho {version}", "etc/npmrc": "token"})
        (prefix / "bin/node").chmod(0o755)
    monkeypatch.setenv("NVM_DIR", str(scratch / "nvm"))
    return scratch / "nvm"


async def test_the_newest_installed_release_that_fits_is_mounted_without_its_settings(prepare, tree, nvm):
    environment = await prepare({"package.json": "{}", ".nvmrc": "90"})
    assert (environment.toolchains.versions, environment.toolchains.warnings) == ({"node": "90.10.0"}, [])
    result = await environment.run(tree, f"node --version; ls {nvm}/versions/node/*")
    assert result.output == "v90.10.0\nbin\n"


async def test_a_release_that_is_not_installed_gives_a_warning(prepare, nvm):
    toolchains = (await prepare({"package.json": "{}", ".nvmrc": "95"})).toolchains
    assert toolchains.warnings == [
        f".nvmrc asks for node 95, but the sandbox has {toolchains.versions['node']}."
    ]
    assert not toolchains.mounts


async def test_an_image_that_bubblewrap_cannot_use_gives_a_warning(prepare):
    toolchains = (await prepare({}, image="python:3.12")).toolchains
    assert toolchains.warnings == ["agent.image is ignored: this worker uses bubblewrap."]
