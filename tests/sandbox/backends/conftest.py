"""The contract is each test that takes `sandbox` or `run`: it runs against every back end."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import ContainerSettings, SandboxSettings
from tests.support.container_engine import IMAGE, running_engine
from tests.support.needs import need_program

CLIENTS = [pytest.param(client, marks=pytest.mark.heavy) for client in ("podman", "docker")]


@pytest.fixture(scope="session")
def started_engine():
    with running_engine() as engine:
        yield engine


@pytest.fixture
def engine(started_engine, monkeypatch):
    started_engine.select(monkeypatch)
    yield started_engine
    assert started_engine.containers() == []


@pytest.fixture(params=CLIENTS)
def client(request, engine):
    need_program(request.param, {"docker": "docker.io"}.get(request.param))
    return request.param


@pytest.fixture(params=["bubblewrap", *CLIENTS])
def settings(request):
    if request.param == "bubblewrap":
        need_program("bwrap", "bubblewrap")
        return SandboxSettings("bubblewrap")
    need_program(request.param, {"docker": "docker.io"}.get(request.param))
    request.getfixturevalue("engine")
    return SandboxSettings("container", container=ContainerSettings(request.param, images={"default": IMAGE}))


@pytest.fixture(scope="session")
def opened():
    return {}


@pytest.fixture
def sandbox(settings, opened):
    async def fitted():
        return await (await open_sandbox(settings)).for_toolchains({})

    key = settings.container.client
    if key not in opened:
        with ThreadPoolExecutor() as thread:  # clear of the test's own event loop
            opened[key] = thread.submit(asyncio.run, fitted()).result()
    return opened[key]
