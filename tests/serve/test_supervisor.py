"""The supervisor, with shell scripts as its children."""

import os
import re

import psutil
import pytest

from app.serve.supervisor import ChildProcess, Supervisor
from pullwright.errors import PullwrightError, UsageError
from tests.serve.processes import has_ended
from tests.support.polling import until


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


def shell(name, script, is_ready):
    return ChildProcess(name, ["/bin/sh", "-c", script], os.environ, is_ready)


def test_children_stop_in_the_reverse_order(log):
    script = "trap 'echo $NAME stopped; exit' TERM; echo $NAME ready; sleep 3600 & wait"
    with log.open("ab") as file, Supervisor(file) as supervisor:
        for name in ("first", "second"):
            supervisor.start(shell(name, f"NAME={name}; {script}", lambda _, n=name: n in log.read_text()))
    assert log.read_text().splitlines() == ["first ready", "second ready", "second stopped", "first stopped"]


def test_a_child_that_keeps_dying_is_restarted_with_backoff(log, tmp_path):
    script = f"echo ready; until [ -e '{tmp_path}/die' ]; do sleep 0.05; done; exit 7"
    with log.open("ab") as file, Supervisor(file) as supervisor:
        supervisor.start(shell("It", script, lambda _: bool(log.read_text())))
        (tmp_path / "die").touch()
        until(lambda: log.read_text().count("restarting") >= 3)
    assert re.findall(r"status 7; restarting it in (\S+) s", log.read_text())[:3] == ["0.25", "0.5", "1"]


def test_a_childs_own_subprocesses_end_with_it(log):
    with log.open("ab") as file, Supervisor(file) as supervisor:
        supervisor.start(shell("It", "sleep 3600 & echo $!; wait", lambda _: bool(log.read_text())))
        grandchild = psutil.Process(int(log.read_text()))
    assert until(lambda: has_ended(grandchild))


def test_a_child_that_is_killed_while_starting_is_restarted_and_so_is_one_that_needed_it(log, tmp_path):
    store = f"mkdir '{tmp_path}/first' && kill -9 $$; echo store is up; exec sleep 3600"
    user = f"mkdir '{tmp_path}/second' && exit 2; echo user is up; exec sleep 3600"
    with log.open("ab") as file, Supervisor(file) as supervisor:
        supervisor.start(shell("Store", store, lambda _: "store is up" in log.read_text()))
        supervisor.start(shell("User", user, lambda _: "user is up" in log.read_text()))
    assert "Store was killed by signal 9; restarting" in log.read_text()
    assert "User exited with status 2; restarting" in log.read_text()


@pytest.mark.parametrize(("status", "kind", "restarts"), [(1, PullwrightError, 2), (2, UsageError, 0)])
def test_a_child_that_cannot_start_stops_the_others(status, kind, restarts, capfd):
    started = []
    with (
        pytest.raises(kind, match=f"Bad exited with status {status} while starting"),
        Supervisor() as supervisor,
    ):
        supervisor.start(
            shell("Good", "exec sleep 3600", lambda pid: not started.append(psutil.Process(pid))),
            shell("Bad", f"exit {status}", lambda _: False),
        )
    assert has_ended(started[0])
    assert capfd.readouterr().err.count("restarting") == restarts
