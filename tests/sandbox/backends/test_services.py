"""Services, in each back end."""

from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest, ResourceLimits, ServiceFailed
from tests.support.needs import need_program

BUBBLEWRAP_AND_PODMAN = pytest.mark.parametrize(
    "settings", ["bubblewrap", pytest.param("podman", marks=pytest.mark.heavy)], indirect=True
)
# It listens before it is ready.
SLOW = {
    "name": "slow",
    "port": 8123,
    "command": "perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 99); "
    "select undef, undef, undef, 0.3; mkdir qq($ENV{DATA}/warm); sleep 99'",
    "ready": "test -d $DATA/warm",
}


def with_services(tree, command, *services, **options):
    return CommandRequest(tree, command, services=AgentConfig(services=list(services)).services, **options)


def server_files():
    """Debian's PostgreSQL and Redis, as much as an image needs."""
    home = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parents[1]
    own = ["bin/initdb", "bin/postgres", "bin/psql", "lib/dict_snowball.so", "lib/plpgsql.so"]
    folders = [f"/usr/share/postgresql/{home.name}", "/usr/lib/locale/C.utf8", "/usr/share/zoneinfo/Etc"]
    data = [path for folder in folders for path in Path(folder).rglob("*")]
    return [*(home / name for name in own), *data, "/usr/bin/redis-server", "/usr/bin/redis-cli"]


@pytest.mark.heavy
@BUBBLEWRAP_AND_PODMAN
async def test_postgres_and_redis_answer_at_once_and_end_with_the_command(settings, tree, request):
    need_program("pg_ctlcluster", "postgresql")
    need_program("redis-cli", "redis-tools")
    if settings.kind == "container":
        engine = request.getfixturevalue("engine")
        engine.add_image(image := "localhost/servers:1", without=["python"], also=server_files())
        settings = replace(settings, container=replace(settings.container, images={"default": image}))
    command = (
        "set -- /usr/lib/postgresql/*/bin/psql; "
        "$1 postgres://shop:any@localhost:5544/shop-test -Atc 'select current_database()'; "
        "redis-cli -p 6400 dbsize; wait; exit 4"
    )
    variables = {"PATH": "/usr/bin:/bin", "POSTGRES_USER": "shop", "POSTGRES_DB": "shop-test"}
    services = {"name": "postgres", "port": 5544}, {"name": "redis", "port": 6400}
    result = await (await open_sandbox(settings)).run(with_services(tree, command, *services, env=variables))
    assert (result.output, result.exit_code, result.command) == ("shop-test\n0\n", 4, command)
    lines = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [line for line in lines if "-p 5544 -k /tmp" in line or line.startswith("redis-server *:6400")]


@BUBBLEWRAP_AND_PODMAN
async def test_another_service_is_waited_for_and_one_with_no_program_is_named(sandbox, tree):
    result = await sandbox.run(with_services(tree, "ls /tmp/services/slow", SLOW))
    assert (result.output, result.ok) == ("warm\n", True)

    with pytest.raises(ServiceFailed) as failure:
        await sandbox.run(
            with_services(tree, "touch ran", {"name": "mail", "port": 1025, "command": "no-such-mta"})
        )
    remedy = "Install it on the worker." if sandbox.on_host else "Set agent.image to an image that has it."
    first, output = str(failure.value).split("\n")
    assert first.startswith("The service mail in agent.services did not start: the sandbox lacks its program")
    assert remedy in first and "no-such-mta: command not found" in output
    assert not (tree / "ran").exists()
    if not sandbox.on_host:  # the usual image has no PostgreSQL
        with pytest.raises(ServiceFailed, match=r"(?s)lacks its program.*initdb"):
            await sandbox.run(with_services(tree, "true", "postgres"))


@pytest.mark.parametrize("settings", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize(
    ("service", "seconds", "cause"),
    [
        ({"command": "echo no licence >&2; exit 7"}, 60, "exit status 7. Its output ends:\nno licence"),
        ({"command": "sleep 99", "timeout": 1}, 60, "not ready on port 8000 within 1 s"),
        ({"command": "sleep 99"}, 1, r"stopped at the time limit \(1 s\) before it was ready"),
    ],
)
async def test_a_service_that_does_not_start_says_why(sandbox, tree, service, seconds, cause):
    with pytest.raises(ServiceFailed, match=cause):
        await sandbox.run(
            with_services(
                tree, "true", {"name": "api", "port": 8000} | service, limits=ResourceLimits(seconds)
            )
        )


@pytest.mark.parametrize(
    ("services", "message"),
    [
        (["mysql"], "mysql needs a command and a port; built in are postgres and redis"),
        ([{"name": "api", "command": "./api"}], "api needs a command and a port"),
        (["redis", {"name": "postgres", "port": 6379}], "port 6379 is given twice"),
        (["redis", {"name": "redis", "port": 6380}], "redis is given twice"),
        ([{"name": "../api", "command": "./api", "port": 8000}], "should match pattern"),
    ],
)
def test_an_invalid_list_of_services_is_explained(services, message):
    with pytest.raises(ValueError, match=message):
        AgentConfig(services=services)
