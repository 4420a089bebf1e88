import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.serve.conftest import serve, start  # noqa: F401
from tests.support.needs import ROOT, need_program
from tests.support.redis import RedisServer
from tests.webhook.deliveries import deliver, pull_request

pytestmark = pytest.mark.slow


def script(name, folder, stdin=b""):
    return subprocess.run([ROOT / "deploy" / name, folder], input=stdin, capture_output=True)


def test_a_backup_of_a_running_app_restores_into_another_folder(serve, tmp_path):  # noqa: F811
    need_program("redis-cli", "redis-tools")
    old, new = Path(os.environ["PULLWRIGHT_DATA_DIR"]), tmp_path / "new"
    stopped = script("backup", old)
    assert (stopped.returncode, stopped.stdout) == (2, b"")
    assert b"no Redis answers" in stopped.stderr

    (old / "settings.env").write_text("PULLWRIGHT_RUN_DAYS=7\n")
    with serve("--no-worker").client() as http:
        run = deliver(http, pull_request(), guid="before").json()["run_id"]
    archive = script("backup", old).stdout

    for broken in b"", b"no archive" * 200, archive[:1600]:
        refused = script("restore", new, broken)
        assert (refused.returncode, b"not a whole backup" in refused.stderr) == (2, True)
        assert not [path for path in new.rglob("*") if path.is_file()]
    assert b"nothing is overwritten" in script("restore", old, archive).stderr
    assert script("restore", new, archive).returncode == 0

    assert (new / "settings.env").read_text() == "PULLWRIGHT_RUN_DAYS=7\n"
    assert not [path for path in (new, *new.rglob("*")) if path.stat().st_mode & 0o077]
    token = {"Authorization": f"Bearer {(old / 'admin-token').read_text().strip()}"}
    with serve("--no-worker", env={"PULLWRIGHT_DATA_DIR": str(new)}).client() as http:
        assert http.get(f"/api/runs/{run}", headers=token).json()["status"] == "queued"
        assert deliver(http, pull_request(), guid="before").json()["status"] == "duplicate"


def test_the_documented_kubernetes_commands_restore_redis():
    need_program("redis-cli", "redis-tools")
    backup, restore = re.findall(r"redis-0 -- (.*) [<>]redis\.rdb", (ROOT / "docs/deployment.md").read_text())
    with RedisServer() as server:
        socket = Path(server.url.removeprefix("unix://"))

        def in_pod(line, stdin=b""):
            line = line.replace("/data", str(socket.parent)).replace("redis-cli", f"redis-cli -s {socket}")
            return subprocess.check_output(line, shell=True, input=stdin)

        server.client.config_set("repl-diskless-sync-delay", 0)
        server.client.set("before", 1)
        snapshot = in_pod(backup)
        server.client.set("after", 1)
        in_pod(restore, snapshot)
        server.kill()
        server.start()
        assert server.client.keys() == ["before"]
