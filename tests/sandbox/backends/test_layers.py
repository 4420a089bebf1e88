"""A container gets the toolchains that its image lacks as a layer, which is built once."""

import gc
from dataclasses import replace

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.backends import layers, open_sandbox
from pullwright.sandbox.base import CommandRequest, SandboxError
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.settings import ContainerSettings, SandboxSettings, parse_channel
from pullwright.sandbox.toolchains.provide import provide_toolchains
from tests.support.conda_channel import channel_pages, downloads, node, package
from tests.support.container_engine import IMAGE
from tests.support.needs import need_program
from tests.support.repos import write

pytestmark = pytest.mark.heavy


@pytest.fixture
def client():
    return "podman"


@pytest.fixture
def channel(serve):
    return serve(channel_pages(node("90.1.0"), node("91.0.0"), package("python", "3.99.0", "python3")))


@pytest.fixture
def provide(client, engine, channel, scratch, tree):
    settings = SandboxSettings("container", container=ContainerSettings(client, images={"default": IMAGE}))
    settings = replace(
        settings, toolchain_channel=parse_channel(channel.url), toolchain_folder=scratch / "cache"
    )

    async def provide(files, pin=None, **config):
        write(tree, files)
        sandbox, config = (await open_sandbox(settings)).pin(pin), AgentConfig(**config)
        sandbox = await provide_toolchains(sandbox, detect(tree, config), config)
        assert not sandbox.added.problems
        return sandbox

    return provide


async def test_a_layer_is_built_once_and_again_for_a_resumed_run_that_lost_it(provide, engine, channel, tree):
    files = {"package.json": "{}", ".nvmrc": "90"}
    first, second = await provide(files), await provide(files)
    assert first.layer.image_id == second.layer.image_id != first.image.id
    result = await first.run(CommandRequest(tree, "node; echo $FROM_IMAGE; grep -c toolchains /proc/mounts"))
    assert result.output == "v90.1.0\nyes\n0\n"
    assert "planted" not in engine.podman("image", "inspect", first.layer.image_id)

    engine.podman("rmi", first.layer.image_id)
    resumed = await provide(files, pin=first.identity)
    assert resumed.identity == first.identity
    assert (await resumed.run(CommandRequest(tree, "node"))).output == "v90.1.0\n"
    assert downloads(channel) == ["nodejs-90.1.0"]


@pytest.mark.thorough
async def test_a_wrong_version_is_replaced_unless_the_repository_chose_the_image(provide, tree):
    files, test = (
        {"pyproject.toml": "", ".python-version": "3.99", ".nvmrc": "90"},
        "python3 t.py && node t.js",
    )
    both = await provide(files, test=test)
    assert (await both.run(CommandRequest(tree, "python3; node"))).output == "v3.99.0\nv90.1.0\n"
    chosen = await provide(files, test=test, image=IMAGE)
    assert [each.name for each in chosen.added.installed] == ["node"]


@pytest.mark.thorough
async def test_the_least_recently_used_layer_is_removed_once_no_run_has_it(provide, engine, monkeypatch):
    monkeypatch.setattr(layers, "_MAX_LAYERS", 1)
    old = (await provide({"package.json": "{}", ".nvmrc": "90"})).layer.image_id
    gc.collect()
    new = (await provide({".nvmrc": "91"})).layer.image_id
    images = engine.podman("images", "--quiet", "--no-trunc")
    assert new in images and old not in images


@pytest.mark.thorough
@pytest.mark.parametrize("client", ["docker"])
async def test_toolchains_are_mounted_where_no_layer_can_be_built(provide, engine, tree, monkeypatch):
    async def fail(*_):
        raise SandboxError("No space left.")

    need_program("docker", "docker.io")
    monkeypatch.setattr(layers, "_remove_evicted", fail)
    sandbox = await provide({"package.json": "{}", ".nvmrc": "90"})
    result = await sandbox.run(CommandRequest(tree, "node; grep -c 'toolchains/node .* ro,' /proc/mounts"))
    assert result.output == "v90.1.0\n1\n"
