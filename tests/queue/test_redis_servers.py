"""Real servers with passwords, TLS and Sentinel."""

import asyncio
import secrets
import signal
import socket
import subprocess
from contextlib import suppress
from urllib.parse import quote

import pytest

from app.serve.builtin_redis import find_server
from app.serve.stack import running_stack
from pullwright.errors import UsageError
from pullwright.settings import Settings
from tests.queue.harness import eventually
from tests.support.needs import need_program
from tests.support.polling import until
from tests.webhook.deliveries import SECRET, client, deliver, pull_request
from worker.jobs.runner import consume
from worker.queue.health import check_redis
from worker.redis import REDIS_OUTAGE_ERRORS, connect
from worker.store.runs import Outcome, RunStore

PASSWORD, SENTINELS = f"{secrets.token_hex(8)}/@#", secrets.token_hex(8)


class Servers:
    """All speak only TLS, with a certificate for 127.0.0.1 alone."""

    def __init__(self, folder):
        self.folder, self.processes, self.cert = folder, {}, folder / "cert.pem"
        making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command = [need_program("openssl"), *making.split(), *names.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    def start(self, *lines, sentinel=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        tls = [f"tls-{name}-file {self.cert}" for name in ("cert", "ca-cert")]
        tls += [f"tls-key-file {self.folder}/key.pem", "tls-auth-clients no", "tls-replication yes"]
        config = self.folder / f"{port}.conf"
        config.write_text("\n".join(["port 0", "bind 127.0.0.1", f"tls-port {port}", *tls, *lines, ""]))
        command = [find_server(), config, *["--sentinel"] * sentinel]
        self.processes[port] = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(lambda: self._listens(port))
        return port

    def redis(self, *lines):
        login = [f'{name} "{PASSWORD}"' for name in ("requirepass", "masterauth")]
        return self.start(*login, 'save ""', "repl-diskless-sync-delay 0", *lines)

    def url(self, port, password=PASSWORD, host="127.0.0.1"):
        return f"rediss://:{quote(password, safe='')}@{host}:{port}/2?ssl_ca_certs={self.cert}"

    def _listens(self, port):
        assert self.processes[port].poll() is None, "the server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def servers(tmp_path):
    servers = Servers(tmp_path)
    yield servers
    for process in servers.processes.values():
        process.kill()
        process.wait()


async def has(redis, run_id, status):
    with suppress(*REDIS_OUTAGE_ERRORS):
        run = await asyncio.wait_for(RunStore(redis).get(run_id), 2)
        return run and run.status == status


async def test_a_password_and_tls_are_both_checked(servers):
    port = servers.redis("user app on >s3cret ~pullwright:* +@all")
    await check_redis(servers.url(port))
    await check_redis(servers.url(port, "s3cret").replace("//", "//app"))
    strict = servers.url(servers.redis("tls-auth-clients yes"))
    await check_redis(f"{strict}&ssl_certfile={servers.cert}&ssl_keyfile={servers.folder}/key.pem")
    for url, cause in [
        (strict, "Cannot use the Redis"),
        (servers.url(port, "wrong-password"), "invalid username-password"),
        (servers.url(port).partition("?")[0], "certificate verify failed"),
        (servers.url(port, host="localhost"), "not valid for 'localhost'"),
        (servers.url(port) + "&sl_typo=1", "sl_typo"),
    ]:
        with pytest.raises(UsageError, match=cause) as error:
            await check_redis(url)
        assert PASSWORD[:8] not in str(error.value)


@pytest.mark.slow
async def test_the_receiver_and_a_worker_follow_sentinel_when_the_master_hangs(servers, tmp_path):
    master = servers.redis()
    replica = servers.redis(f"replicaof 127.0.0.1 {master}")
    async with connect(servers.url(master)) as redis:

        async def is_copied():
            return (await redis.info("replication")).get("slave0", {}).get("state") == "online"

        await eventually(is_copied)
    watch = [f"monitor jobs 127.0.0.1 {master} 1", f'auth-pass jobs "{PASSWORD}"']
    watch += ["down-after-milliseconds jobs 3000", "failover-timeout jobs 10000"]
    sentinel = servers.start(f"requirepass {SENTINELS}", *(f"sentinel {x}" for x in watch), sentinel=True)
    dead = servers.start(sentinel=True)
    servers.processes[dead].kill()
    url = servers.url(f"{dead},127.0.0.1:{sentinel}/jobs").replace("rediss", "rediss+sentinel", 1)
    with pytest.raises(UsageError, match=r"no Sentinel names a master for jobs .*(?i:authenticat)"):
        await check_redis(url)
    url += f"&sentinel_password={SENTINELS}"
    with pytest.raises(UsageError, match="does not know that service"):
        await check_redis(url.replace("/jobs", "/others"))

    settings = Settings(redis_url=url, webhook_secret=SECRET, data_dir=tmp_path / "data")
    assert {PASSWORD, SENTINELS} <= set(settings.secrets())
    began, failed_over = [], asyncio.Event()

    async def handle(job, log):
        began.append(log.id)
        await failed_over.wait()
        return Outcome("succeeded")

    with (
        (tmp_path / "log").open("wb") as log,
        running_stack(settings, log=log) as stack,
        client(stack.url) as http,
    ):
        worker = asyncio.create_task(consume(settings, ["review"], handle))
        async with connect(url) as redis, connect(servers.url(replica)) as copy:
            first = deliver(http, pull_request()).json()["run_id"]
            await eventually(lambda: has(copy, first, "running"))
            servers.processes[master].send_signal(signal.SIGSTOP)
            await eventually(lambda: asyncio.to_thread(lambda: http.get("/readyz").is_success))
            second = deliver(http, pull_request()).json()["run_id"]
            failed_over.set()
            for run_id in first, second:
                await eventually(lambda run_id=run_id: has(redis, run_id, "succeeded"))
            assert await has(copy, second, "succeeded")
            servers.processes[master].kill()  # or TLS would wait for its goodbye
        worker.cancel()
        await asyncio.wait([worker])
    assert set(began) == {first, second}
    assert PASSWORD[:8] not in (tmp_path / "log").read_text()
