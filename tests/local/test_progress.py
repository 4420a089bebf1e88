"""Progress goes to standard error, masked and escaped, and an interrupt gives the results so far."""

import io
import json
import signal
import subprocess
import sys
from secrets import token_hex, token_urlsafe

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.progress import show_progress
from pullwright import progress
from pullwright.sandbox.testing.log_tail import follow_logs
from tests.support.cli import PULLWRIGHT
from tests.support.repos import make_repo
from tests.support.sandbox import default_sandbox


def show(output, size=1000):
    with show_progress(), progress.stage("on the base"), progress.step("test", "npm test") as step:
        for start in range(0, len(output), size):
            progress.output(output[start : start + size])
        step.outcome = "2 passed"


def test_a_pipe_gets_each_step_and_its_output_as_plain_lines(capsys):
    show("größe\r\n10%\r\x1b[32m100%\x1b[0m\n\x1b]0;title\x07::error::x\nlast".encode(), size=1)
    printed = capsys.readouterr()
    *lines, summary = printed.err.splitlines()
    assert lines == [
        "Tests, on the base: npm test",
        "  | größe",
        "  | 100%",
        "  | <U+001B>]0;title<U+0007>::error::x",
        "  | last",
    ]
    assert (summary.partition(" [")[0], printed.out) == ("Tests, on the base: npm test -> 2 passed", "")


def test_output_outside_a_step_is_not_shown(capsys):
    with show_progress():
        progress.output(b"v20\n")
        with progress.step("setup", None):
            progress.output(b"quiet\n")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("prefix", ["", "# "])
def test_secrets_are_masked_wherever_the_output_is_split(capsys, size, prefix):
    token = f"ghp_{token_hex(18)}"
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(*formats).decode().splitlines()
    show("".join(f"{prefix}{line}\n" for line in [f"using {token}", *key, "all is well"]).encode(), size)
    shown = capsys.readouterr().err
    assert not [secret for secret in (token[:12], *key[1:-1]) if secret in shown]
    assert "all is well" in shown


def test_a_terminal_gets_a_tail_without_unfinished_lines(monkeypatch):
    terminal, half = io.StringIO(), token_urlsafe(12)
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(), progress.step("setup", "npm ci"):
        progress.output("".join(f"line {number}.\n" for number in range(50)).encode() + half.encode())
        with progress.step("run", "another"):  # which draws both
            pass
    shown = terminal.getvalue()
    assert ("line 49." in shown, "line 1." in shown, half in shown) == (True, False, False)
    assert shown.splitlines()[-1].partition("Setup: ")[2].startswith("npm ci -> done")


async def test_a_log_is_shown_once_although_it_is_renamed(tmp_path, capsys):
    with show_progress(), progress.step("test", "go test"):
        async with follow_logs(tmp_path):
            (tmp_path / "output.log").write_text('{"Action": "output", "Output": "second\\n"}\n')
            (tmp_path / "output.log.1").write_text("first\n")
            (tmp_path / "output.log.2").hardlink_to(tmp_path / "output.log")
    assert capsys.readouterr().err.splitlines()[1:-1] == ["  | first", "  | second"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupt_gives_the_results_so_far_as_json(tmp_path, stop):
    await default_sandbox()
    files = {
        ".github/pullwright.yml": "agent: {build: 'true', test: sh t.sh}",
        "t.sh": "echo 1..3; echo ok 1 - a; echo not ok 2 - b; sleep 600",
    }
    argv = [*PULLWRIGHT, "sandbox", "--test", "--format", "json", "--repo", make_repo(tmp_path / "r", files)]
    status, stdout, stderr = interrupt(["env", "--default-signal", *argv], "  | not ok 2 - b\n", stop)
    expected = {"interrupted": True, "exit_code": 130, "step": "test", "passed": ["a"], "failed": ["b"]}
    assert (status, json.loads(stdout).items() >= expected.items()) == (130, True), stdout
    assert "Interrupted. So far:\n  Run: true -> exit status 0" in stderr


def interrupt(argv, after_line, stop):
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert after_line in process.stderr
        finally:
            process.send_signal(stop)
        stdout, stderr = process.communicate()
    return process.returncode, stdout, stderr
