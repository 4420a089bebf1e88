"""A real clone, cache and sandbox. `index` is a server that setup downloads from, and so counts installs."""

import asyncio

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings
from pullwright.sandbox.setup.file_access import records_access
from tests.sandbox.support import CachedRepo
from tests.support.repos import make_repo

# Each line of deps.lock is an address, and what it serves is the installed package.
INSTALLER = r"""
for url in $(cat deps.lock); do
    exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}
    printf 'GET %s HTTP/1.0\r\n\r\n' "$url" >&3
    response=$(cat <&3)
    [[ $response == "HTTP/1."?" 200"* ]] || { echo "$response"; exit 1; }
    package+=${response#*$'\r\n\r\n'}
done
mkdir -p node_modules
printf %s "$package" | tee node_modules/package >/pullwright/dependencies/package
"""


@pytest.fixture
def project(scratch, sandbox):
    def project(files, sandbox=sandbox, **config):
        return CachedRepo(make_repo(scratch / "clone", files), scratch, sandbox, config)

    return project


@pytest.fixture
def index(serve):
    return serve({"/1": b"one", "/2": b"two"})


@pytest.fixture(scope="session")
def loopback_sandbox(sandbox):
    """A sandbox whose setup may reach the tests' own servers."""
    return asyncio.run(open_sandbox(SandboxSettings("auto", ["127.0.0.1"])))


@pytest.fixture
def access_times(scratch):
    if not records_access(scratch):
        pytest.skip("the temporary folder is mounted noatime")


@pytest.fixture
def locked(project, index, loopback_sandbox, access_times):
    """A project whose setup installs what deps.lock names."""
    files = {"install.bash": INSTALLER, "deps.lock": f"{index.url}/1", "app.py": "", "hook.sh": ""}
    files["package.json"] = "{}"  # as a Node project, it spares each install the making of a venv
    # Setup neither names hook.sh nor reads it while it is empty, so that the cache's key does not cover it.
    return project(files, loopback_sandbox, setup="bash install.bash; test ! -s h*k.sh || . ./h*k.sh")
