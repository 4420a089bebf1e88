"""What only containers have: images, runtimes, and an engine that outlives its workers."""

import asyncio
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pullwright.errors import UsageError
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.backends.engine import OWNER_LABEL, is_orphan, owner_labels
from pullwright.sandbox.base import MB, CommandRequest, ResourceLimits, SandboxError
from pullwright.sandbox.settings import ContainerSettings, SandboxSettings
from tests.support.container_engine import IMAGE, publish
from tests.support.needs import need_program
from tests.support.repos import write
from tests.support.sandbox_worker import worker

WAIT = "touch began; until test -e go; do sleep 0.05; done"


def container_settings(client, **more):
    return SandboxSettings(
        "container", container=ContainerSettings(client, **{"images": {"default": IMAGE}} | more)
    )


async def wait_until_started(tree):
    async with asyncio.timeout(120):
        while not (tree / "began").exists():
            await asyncio.sleep(0.02)


@pytest.fixture(scope="session")
def bare_image(started_engine):
    """A second image, with no Python."""
    name = "localhost/bare:1"
    started_engine.add_image(name, "ENV FROM_IMAGE=bare", "VOLUME /data", without=["python"])
    return name


async def which_image(sandbox, tree):
    return (await sandbox.run(CommandRequest(tree, "echo -n $FROM_IMAGE"))).output


async def test_the_engine_applies_the_limits_and_the_image_keeps_its_variables(client, engine, tree):
    sandbox = await open_sandbox(container_settings(client, cpus=0.5))
    request = CommandRequest(
        tree, f"echo $PATH; {WAIT}", ResourceLimits(memory_bytes=200 * MB, processes=50), path=["/first"]
    )
    running = asyncio.create_task(sandbox.run(request))
    await wait_until_started(tree)
    [made] = json.loads(engine.podman("inspect", *engine.containers()))
    (tree / "go").touch()
    assert (await running).output == "/first:/opt/image/bin:/usr/bin:/bin\n"
    host = made["HostConfig"]
    assert (host["Memory"], host["PidsLimit"], host["NetworkMode"]) == (200 * MB, 100, "none")
    assert host["CpuQuota"] / host["CpuPeriod"] == 0.5


async def test_a_run_keeps_its_image_when_the_tag_moves(client, engine, bare_image, tree):
    tag = f"localhost/moving-{client}:3.12"
    settings = container_settings(client, images={"python": tag.replace("3.12", "{version}")})
    engine.podman("tag", IMAGE, tag)
    first = await (await open_sandbox(settings)).for_toolchains({"python": "3.12"})
    engine.podman("tag", bare_image, tag)
    later = await open_sandbox(settings)
    resumed = await later.pin(first.identity).for_toolchains({"python": "3.12"})
    fresh = await later.pin("host:of-bubblewrap").for_toolchains({"python": "3.12"})
    assert [await which_image(each, tree) for each in (first, resumed, fresh)] == ["yes", "yes", "bare"]
    assert first.identity == resumed.identity != fresh.identity


async def test_a_repositorys_image_must_be_allowed_by_the_operator(client, bare_image, tree):
    fitted = await (await open_sandbox(container_settings(client, allowed=["localhost/b*"]))).for_toolchains(
        {}, bare_image
    )
    assert await which_image(fitted, tree) == "bare"
    with pytest.raises(UsageError, match="not allowed"):
        await (
            (await open_sandbox(container_settings(client)))
            .pin(fitted.identity)
            .for_toolchains({}, bare_image)
        )


async def test_an_unavailable_image_is_named_in_the_error(client, engine):
    engine.podman("tag", IMAGE, "localhost/only:lts")
    sandbox = await open_sandbox(container_settings(client, images={"default": "localhost/only:{version}"}))
    assert (await sandbox.for_toolchains({"node": "99"})).identity == (
        await sandbox.for_toolchains({"node": None})
    ).identity
    with pytest.raises(SandboxError, match=r"Cannot get the image localhost/only:1: .*blocked"):
        await sandbox.for_toolchains({"go": None})
    with pytest.raises(SandboxError, match=r"began with .* is gone"):
        await sandbox.pin(f"image:{'0' * 64}").for_toolchains({})


async def test_another_machine_pulls_the_pinned_image(client, engine, serve):
    pages = {}
    registry = serve(pages)
    name = publish(registry, f"pulled-{client}")
    sandbox = await open_sandbox(container_settings(client, images={"default": name}))
    identity = (await sandbox.for_toolchains({})).identity
    engine.podman("rmi", name)
    del pages[f"/v2/pulled-{client}/manifests/1"]
    assert (await sandbox.pin(identity).for_toolchains({})).identity == identity


async def test_setup_has_network_in_an_image_without_python(client, bare_image, tree, serve):
    server = serve({"/": b"hello" * 10_000})
    settings = replace(container_settings(client, images={"default": bare_image}), hosts=[server.address])
    fetch = (
        f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf 'GET {server.url}/ HTTP/1.0\\r\\n\\r\\n' >&3"
    )
    command = f"! command -v python3 && grep -q '^tmpfs /data' /proc/mounts && {{ {fetch}; cat <&3; }}"
    result = await (await open_sandbox(settings)).run(CommandRequest(tree, command, network=True))
    assert result.output.endswith("\r\n" + "hello" * 10_000)


async def test_orphaned_containers_are_removed_and_a_live_workers_is_not(client, engine, scratch):
    settings, trees = container_settings(client), [scratch / "live", scratch / "killed"]
    for tree in trees:
        tree.mkdir()
    async with worker(settings, trees[0], WAIT) as live:
        await wait_until_started(trees[0])
        [kept] = engine.containers()
        async with worker(settings, trees[1], WAIT):
            await wait_until_started(trees[1])
        engine.podman("create", "--name=unrelated", "--network=none", IMAGE, "true")
        assert len(engine.containers()) == 3
        await open_sandbox(settings)
        assert set(engine.containers()) == {kept, "unrelated"}
        engine.podman("rm", "unrelated")
        (trees[0] / "go").touch()
        assert await live.wait() == 0


def test_a_container_of_another_machine_is_an_orphan_only_after_its_deadline():
    ours, late = owner_labels(900), owner_labels(-10_000)
    place, pid, birth = ours[OWNER_LABEL].split("/")
    elsewhere = {OWNER_LABEL: "another-machine/1/1"}
    assert not any(map(is_orphan, (ours, late, ours | elsewhere, {OWNER_LABEL: "unknown"})))
    assert is_orphan(late | elsewhere)
    assert is_orphan(ours | {OWNER_LABEL: f"{place}/{pid}/{int(birth) - 1}"})  # the id was reused


async def test_a_container_killed_from_outside_is_a_sandbox_error(client, engine, tree):
    running = asyncio.create_task(
        (await open_sandbox(container_settings(client))).run(CommandRequest(tree, WAIT))
    )
    await wait_until_started(tree)
    engine.podman("kill", *engine.containers())
    with pytest.raises(SandboxError, match="ended from outside"):
        await running


async def test_a_heartbeat_as_the_command_ends_does_not_change_the_result(client, tree, monkeypatch):
    monkeypatch.setattr("pullwright.sandbox.backends.container._HEARTBEAT_SECONDS", 0.001)
    sandbox = await open_sandbox(container_settings(client))
    for _ in range(3):
        result = await sandbox.run(CommandRequest(tree, "echo done; exit 3"))
        assert (result.output, result.exit_code) == ("done\n", 3)


async def test_a_runtime_is_used_or_the_command_does_not_run(client, tree):
    settings = replace(container_settings(client, runtime="no-such-runtime"), kind="auto")
    with pytest.raises(SandboxError, match="no-such-runtime"):
        await (await open_sandbox(settings)).run(CommandRequest(tree, "touch ran"))
    assert not (tree / "ran").exists()


@pytest.mark.heavy
async def test_the_named_runtime_starts_the_container(engine, scratch, tree):
    write(scratch, {"own-runtime": f'#!/bin/sh\ntouch {scratch}/used\nexec {shutil.which("runc")} "$@"\n'})
    (scratch / "own-runtime").chmod(0o755)
    sandbox = await open_sandbox(container_settings("podman", runtime=str(scratch / "own-runtime")))
    assert await which_image(sandbox, tree) == "yes"
    assert (scratch / "used").exists()


@pytest.mark.heavy
async def test_running_out_of_memory_leaves_no_file_on_the_host(engine, scratch, tree, monkeypatch):
    def oom_files():
        return [path.stat() for path in (Path("/oom"), Path("oom"), tree / "oom") if path.exists()]

    monkeypatch.chdir(scratch)
    before = oom_files()
    hog = CommandRequest(tree, "python3 -c \"b'x' * 2**28\"", ResourceLimits(memory_bytes=64 * MB))
    assert (await (await open_sandbox(container_settings("podman"))).run(hog)).limit == "memory"
    assert oom_files() == before


@pytest.mark.heavy
async def test_auto_takes_a_container_only_where_bubblewrap_fails(engine, scratch, tree, monkeypatch):
    need_program("bwrap", "bubblewrap")
    settings = replace(container_settings(None), kind="auto")
    assert (await open_sandbox(settings)).on_host
    write(scratch, {"bin/bwrap": "#!/bin/sh\nexit 1\n"})
    (scratch / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{scratch}/bin:{os.environ['PATH']}")
    assert await which_image(await open_sandbox(settings), tree) == "yes"
    with pytest.raises(SandboxError, match="needs bubblewrap"):
        await open_sandbox(replace(settings, kind="bubblewrap"))


async def test_an_engine_that_does_not_answer_is_named(client, scratch, monkeypatch):
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{scratch}/absent.sock")
    with pytest.raises(
        SandboxError, match=rf"(?s)No container engine answers.*`{client} info`.*absent\.sock"
    ):
        await open_sandbox(container_settings(client))


async def test_an_engine_that_drops_a_limit_is_refused(client, scratch, tree, monkeypatch):
    warning = "WARNING: Your kernel does not support PIDs limit capabilities. PIDs limit discarded."
    script = f'#!/bin/sh\n[ "$1" = create ] && echo "{warning}" >&2\nexec {shutil.which(client)} "$@"\n'
    write(scratch, {f"bin/{client}": script})
    (scratch / "bin" / client).chmod(0o755)
    monkeypatch.setenv("PATH", f"{scratch}/bin:{os.environ['PATH']}")
    with pytest.raises(SandboxError, match=r"cannot hold a command to its limits.*PIDs"):
        await (await open_sandbox(container_settings(client))).run(CommandRequest(tree, "true"))
