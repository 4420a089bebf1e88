"""Which public hosts setup reaches, on every back end. Each name here resolves to a server on loopback."""

from dataclasses import replace

import pytest

from pullwright.network.addresses import Endpoint
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.network import gateway, proxy
from pullwright.sandbox.setup.checkouts import SetupFailed
from tests.sandbox.support import CachedRepo
from tests.support.repos import git, make_repo

# The back ends share the gateway, so one test on each of them is enough.
only_bubblewrap = pytest.mark.parametrize("settings", ["bubblewrap"], indirect=True)

# Prints the name of each host in deps.lock that answers.
FETCH = """
import sys, urllib.request
for url in open("deps.lock").read().split():
    try:
        urllib.request.urlopen(url)
        print("reached", url.split("/")[2].split(".")[0])
    except OSError:
        sys.tracebacklimit = 0
        if url.endswith("needed"):
            raise
"""


@pytest.fixture
def internet(serve, monkeypatch):
    """One server that stands for every public host. `looked_up` has the names that were resolved."""
    server = serve({"/": b"", "/needed": b""})
    server.looked_up = set()

    async def public_addresses(target):
        server.looked_up.add(target.host)
        return ["127.0.0.1"]

    server.at = lambda *names: " ".join(f"http://{name}.test:{server.server_port}/" for name in names)
    monkeypatch.setattr(proxy, "_public_addresses", public_addresses)
    monkeypatch.setattr(gateway, "DEFAULT_HOSTS", [Endpoint("registry.test", server.server_port)])
    return server


@pytest.fixture
def make_project(settings, scratch, internet):
    async def make_project(wanted):
        files = {
            "fetch.py": FETCH,
            "deps.lock": wanted,
            "web/Gemfile.lock": f"GEM\n  remote: {internet.at('locked')}\n",
        }
        clone = make_repo(scratch / "clone", files)
        return CachedRepo(clone, scratch, await open_sandbox(settings), {"setup": "python3 fetch.py"})

    return make_project


def reached(result):
    return [line.split()[1] for line in result.output.splitlines() if line.startswith("reached ")]


@only_bubblewrap
async def test_the_base_reaches_allowed_hosts_and_allowing_another_installs_again(
    make_project, internet, settings
):
    project = await make_project(internet.at("registry", "locked", "extra", "unknown"))
    first = await project.open()
    assert reached(first.base.setup) == ["registry", "locked"]
    assert internet.looked_up == {"registry.test", "locked.test"}
    port = internet.server_port
    (warning,) = first.warnings
    assert f"setup_hosts: [extra.test:{port}, unknown.test:{port}]" in warning
    cached = await project.open()
    assert (cached.base.cached, cached.warnings) == (True, [warning])

    configured = await project.open(setup_hosts=[f"extra.test:{port}"])
    assert reached(configured.base.setup) == ["registry", "locked", "extra"]
    project.sandbox = await open_sandbox(replace(settings, hosts=["*"]))
    assert reached((await project.open()).base.setup) == ["registry", "locked", "extra", "unknown"]


async def test_a_changes_own_lock_file_and_config_allow_nothing(make_project, internet):
    project = await make_project(internet.at("locked"))
    checkouts = await project.open(setup_hosts=["extra.test"])
    change = {
        "deps.lock": internet.at("locked", "extra", "new") + "needed",
        "web/Gemfile.lock": f"GEM\n  remote: {internet.at('new')}\n",
        ".github/pullwright.yml": "agent: {setup_hosts: [new.test]}",
    }
    base = git(project.clone, "rev-parse", "HEAD")
    with pytest.raises(SetupFailed, match=r"refused new\.test:\d+: .* agent\.setup_hosts") as failure:
        await checkouts.install(
            await checkouts.repo.with_files(base, {path: text.encode() for path, text in change.items()})
        )
    assert reached(failure.value.result) == ["locked", "extra"]
    assert "new.test" not in internet.looked_up


@only_bubblewrap
async def test_neither_a_lock_file_nor_the_wildcard_opens_a_private_address(settings, scratch, serve):
    server = serve({"/needed": b""})
    files = {
        "fetch.py": FETCH,
        "deps.lock": f"{server.url}/needed",
        "Gemfile.lock": f"  remote: {server.url}",
    }
    sandbox = await open_sandbox(replace(settings, hosts=["*"]))
    project = CachedRepo(make_repo(scratch / "clone", files), scratch, sandbox, {"setup": "python3 fetch.py"})
    setup = (await project.open()).base.setup
    assert setup.describe().endswith(f"PULLWRIGHT_SANDBOX_HOSTS={server.address}")
    assert server.requests == []
