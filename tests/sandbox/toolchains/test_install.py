"""Missing toolchains are installed from a channel into a shared cache."""

import asyncio
import gc
import json
import secrets
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
import pytest

from app.doctor.host import check_network
from pullwright.config import AgentConfig
from pullwright.sandbox.base import CommandRequest, SandboxError
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.settings import parse_channel
from pullwright.sandbox.toolchains import store as store_module
from pullwright.sandbox.toolchains.provide import provide_toolchains
from pullwright.sandbox.toolchains.resolve import resolve_toolchains
from pullwright.sandbox.toolchains.store import AddedToolchains, InstallFailed, ToolchainStore
from pullwright.settings import Settings
from tests.support.conda_channel import channel_pages, downloads, node, package
from tests.support.repos import write


@pytest.fixture
def new_run(sandbox, scratch):
    """Returns the sandbox of a new run that has this channel."""

    def new_run(url):
        return replace(
            sandbox, added=AddedToolchains(ToolchainStore(parse_channel(url), scratch / "toolchains"))
        )

    return new_run


@pytest.fixture
def provide(tree):
    """Returns the sandbox for a Node project that asks for this version, and the warnings about it."""

    async def provide(sandbox, version, **config):
        write(tree, {"package.json": '{"scripts": {"test": "node t.js"}}', ".nvmrc": version})
        detection = detect(tree, AgentConfig(**config))
        provided = await provide_toolchains(sandbox, detection, AgentConfig(**config))
        return provided, (await resolve_toolchains(provided, detection)).warnings

    return provide


def closed_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


async def test_a_missing_release_is_installed_once_and_is_read_only(serve, new_run, provide, tree, scratch):
    password, token = secrets.token_hex(), secrets.token_hex()
    packages = node("90.1.0"), node("90.2.0", depends=["library"]), node("91.0.0"), package("library", "1")
    server = serve(channel_pages(*packages, package("ruby", "90.0"), prefix=f"/t/{token}"))
    url = f"http://me:{password}@{server.address}/t/{token}"
    write(tree, {"Gemfile": "ruby '90.0'"})  # no command uses it
    (first, warnings), (second, _) = await asyncio.gather(
        provide(new_run(url), "90", test="node t.js"), provide(new_run(url), "90", test="node t.js")
    )
    assert not warnings and first.identity == second.identity != new_run(url).identity
    assert sorted(downloads(server)) == ["library-1", "nodejs-90.2.0"]
    assert all("authorization" in map(str.lower, headers) for _, headers in server.requests)

    secrets_shown = f"env | grep -r -e {token} -e {password} . -"
    command = f'node; cd "$(node --prefix)"; (touch x; ls x script-ran) 2>/dev/null; {secrets_shown}'
    assert (await first.run(CommandRequest(tree, command))).output == "v90.2.0\n"

    server.requests.clear()
    later, warnings = await provide(new_run(url), "90.2.7", test="node t.js")
    assert (later.identity, server.requests) == (first.identity, [])
    assert warnings == [
        ".nvmrc asks for node 90.2.7, but the sandbox has 90.2.0, "
        "the nearest release that could be installed."
    ]


@pytest.mark.slow
async def test_a_resumed_run_gets_the_release_that_it_began_with(serve, new_run, provide, sandbox):
    server = serve(channel_pages(node("90.1.0"), node("90.2.0")))
    began, _ = await provide(new_run(server.url), "90.1.0")
    identity, store = began.identity, began.added.store
    store.discard(began.added.installed[0])
    assert not store.cached_versions("node")
    assert (await provide(new_run(server.url).pin(identity), "90"))[0].identity == identity
    # A run that began with the host's release keeps that too.
    assert (await provide(new_run(server.url).pin(sandbox.identity), "90"))[0].identity == sandbox.identity
    with pytest.raises(SandboxError, match=r"began with node 90\.1\.0, which cannot be installed"):
        await provide(sandbox.pin(identity), "90")


async def test_an_unreachable_channel_leaves_the_hosts_release_and_is_asked_once(
    new_run, provide, sandbox, no_host_proxy, monkeypatch
):
    address, password = closed_address(), secrets.token_hex()
    provided, [warning] = await provide(new_run(f"http://me:{password}@{address}/t/{password}"), "90")
    assert provided.identity == sandbox.identity
    assert f"It could not be installed: the mirror at {address} could not be read" in warning
    assert password not in warning
    monkeypatch.setattr(store_module, "_run_conda", None)
    assert "could not be read" in (await provide(provided, "91"))[1][0]


@pytest.mark.thorough
async def test_a_release_that_cannot_be_solved_or_run_is_passed_over(serve, new_run, provide, sandbox):
    packages = (
        node("90.1.0"),
        node("90.2.0", depends=["__glibc >=99"]),
        node("91.0.0", text="echo broken; false"),
    )
    run = new_run(serve(channel_pages(*packages)).url)
    assert "+node=90.1.0=" in (await provide(run, "90"))[0].identity
    provided, [warning] = await provide(run, "91")
    assert provided.identity == sandbox.identity
    assert "node 91.0.0 does not run in the sandbox: broken" in warning


@pytest.mark.slow
async def test_a_change_may_ask_for_another_release_but_a_run_installs_only_so_many(
    serve, new_run, provide, monkeypatch
):
    monkeypatch.setattr(store_module, "_MAX_INSTALLS", 2)
    server = serve(channel_pages(*(node(f"{series}.0.0") for series in (90, 91, 92))))
    base, _ = await provide(new_run(server.url), "90")
    assert (await provide(base, ">=90"))[0].identity == base.identity
    assert "+node=91.0.0=" in (await provide(base, "91"))[0].identity
    await provide(base, "92")
    assert downloads(server) == ["nodejs-90.0.0", "nodejs-91.0.0"]


@pytest.mark.thorough
async def test_the_cache_evicts_only_what_no_run_is_using(serve, scratch, monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_ENTRIES", 1)
    server = serve(channel_pages(node("1.0"), node("2.0"), node("3.0")))
    store = ToolchainStore(parse_channel(server.url), scratch)
    in_use = await store.install("node", "1.0")
    await store.install("node", "2.0")
    gc.collect()
    await store.install("node", "3.0")
    assert sorted(store.cached_versions("node")) == ["1.0", "3.0"]
    assert (in_use.files / "bin/node").exists()


@pytest.mark.slow
async def test_a_package_that_differs_from_its_checksum_is_refused(serve, scratch):
    pages = channel_pages(node("1.0")) | {"/noarch/nodejs-1.0-0.tar.bz2": node("1.0", text="other")[1]}
    store = ToolchainStore(parse_channel(serve(pages).url), scratch)
    with pytest.raises(InstallFailed):
        await store.install("node", "1.0")
    assert not list((scratch / "installed").iterdir())


@pytest.mark.parametrize("name, version", [("node", "1 --x"), ("node", "*"), ("node", "1\n"), ("other", "1")])
async def test_only_a_known_name_and_a_plain_version_reach_the_solver(scratch, name, version):
    with pytest.raises(InstallFailed, match="no such release"):
        await ToolchainStore(parse_channel("file:///nowhere"), scratch).install(name, version)


INSTALL = """
import asyncio, pathlib, sys
from pullwright.sandbox.settings import parse_channel
from pullwright.sandbox.toolchains.store import ToolchainStore
asyncio.run(ToolchainStore(parse_channel(sys.argv[1]), pathlib.Path(sys.argv[2])).install("node", "1.0"))
"""


@pytest.mark.slow
async def test_a_worker_that_is_killed_while_it_downloads_leaves_nothing_behind(serve, scratch):
    server, downloading, killed = serve(channel_pages(node("1.0"))), threading.Event(), threading.Event()

    class Stalling(server.RequestHandlerClass):
        def do_GET(self):
            if "tar" in self.path and not killed.is_set():
                downloading.set()
                killed.wait()
            else:
                super().do_GET()

    def kill_while_downloading():
        with subprocess.Popen([sys.executable, "-c", INSTALL, server.url, scratch]) as worker:
            assert downloading.wait(100)
            [installer] = psutil.Process(worker.pid).children()
            worker.kill()
        while installer.is_running() and installer.status() != psutil.STATUS_ZOMBIE:
            killed.wait(0.01)
        killed.set()

    server.RequestHandlerClass = Stalling
    await asyncio.to_thread(kill_while_downloading)
    store = ToolchainStore(parse_channel(server.url), scratch)
    assert store.cached_versions("node") == []
    installed = await store.install("node", "1.0")
    assert list((scratch / "installed").iterdir()) == [installed.entry.path]


@pytest.mark.heavy
async def test_a_real_node_from_conda_forge_runs_a_projects_tests(new_run, prepare, sandbox, tree):
    own = await sandbox.run(CommandRequest(tree, "node --version"))
    series = "22" if own.output.startswith("v24") else "24"
    test = f"require('node:test')('runs', () => require('assert').match(process.version, /^v{series}/))"
    files = {"package.json": json.dumps({"scripts": {"test": "node --test"}}), "a.test.js": test}
    environment = await prepare(files | {".nvmrc": series}, new_run("conda-forge"))
    assert not environment.toolchains.warnings
    assert (await environment.test(tree)).passed == ["a.test.js > runs"]


@pytest.mark.thorough
async def test_doctor_reads_a_mirror(serve, scratch, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    working = serve(channel_pages(package("python", "3.12.0"))).url
    for url, status in ((working, "ok"), (f"http://{closed_address()}", "warning")):
        found = [each async for each in check_network(Settings(data_dir=scratch, toolchain_channel=url))]
        assert (found[0].name, found[0].status) == ("Toolchains", status)
