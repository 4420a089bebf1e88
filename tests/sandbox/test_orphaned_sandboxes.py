"""Bubblewrap sandboxes whose worker dies just as they start."""

import asyncio
import os
import socket
import subprocess

import psutil
import pytest

from pullwright.sandbox.backends.bubblewrap import HANDSHAKE, BwrapProcess, kill_orphaned_sandboxes
from pullwright.sandbox.base import CommandRequest
from tests.support.needs import need_program
from tests.support.polling import until


def start_orphan(command, tag):
    """Start a sandbox as if its worker had died, so that nobody reads what bwrap says of its child."""
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [
        "bwrap",
        "--info-fd",
        str(writer),
        "--unshare-all",
        "--die-with-parent",
        "--ro-bind",
        "/",
        "/",
    ]
    subprocess.run([*arguments, "sh", "-c", command, tag], pass_fds=[writer], start_new_session=True)
    os.close(writer)


def tagged(tag):
    return [each for each in psutil.process_iter(["cmdline"]) if tag in (each.info["cmdline"] or [])]


def test_a_sandbox_orphaned_at_its_start_is_killed_but_another_programs_is_not(tmp_path):
    need_program("bwrap", "bubblewrap")
    ours, theirs = f"{tmp_path}/ours", f"{tmp_path}/theirs"
    try:
        start_orphan(HANDSHAKE, ours)
        start_orphan("true", theirs)
        kill_orphaned_sandboxes()
        until(lambda: not tagged(ours), 20)
        assert len(tagged(theirs)) == 1
    finally:
        for process in tagged(ours) + tagged(theirs):
            process.kill()


def test_a_command_that_outlives_bwraps_first_process_is_killed(tmp_path):
    need_program("bwrap", "bubblewrap")
    tag = str(tmp_path)
    # Leaving out --die-with-parent has the same effect as setting it too late.
    arguments = ["bwrap", "--unshare-all", "--new-session", "--ro-bind", "/", "/"]
    command = ["sh", "-c", "echo running; sleep 3600; :", tag, HANDSHAKE]
    with subprocess.Popen([*arguments, *command], stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"running\n"
            first.kill()
            first.wait()
            assert tagged(tag)
            kill_orphaned_sandboxes()
            until(lambda: not tagged(tag), 20)
        finally:
            for process in tagged(tag):
                process.kill()


@pytest.mark.parametrize("replies", [True, False])
async def test_a_command_runs_only_if_the_worker_answers_the_handshake(sandbox, tree, monkeypatch, replies):
    """A killed worker's sockets stay open for a while, so a write that succeeds does not show it alive."""
    read_status = BwrapProcess._read_status

    async def read_without_replying(self, status):
        with socket.socket(fileno=os.dup(status)) as connection:
            connection.shutdown(socket.SHUT_WR)
        await read_status(self, status)

    if not replies:
        monkeypatch.setattr(BwrapProcess, "_read_status", read_without_replying)
    await sandbox.run(CommandRequest(tree, "touch ran"))
    assert (tree / "ran").exists() == replies


async def test_a_running_sandbox_is_left_alone(sandbox, tree):
    running = asyncio.create_task(sandbox.run(CommandRequest(tree, "sleep 0.5")))
    while not running.done():
        await asyncio.to_thread(kill_orphaned_sandboxes)
    assert running.result().ok
