"""What every back end must do: isolate a command, and report how it ended."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pullwright.errors import UsageError
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import WORKSPACE, CommandRequest, Echo, Mount, SandboxError
from pullwright.sandbox.folders import remove_tree
from tests.support.privileges import UNPRIVILEGED, assert_unprivileged
from tests.support.repos import write


async def test_the_result_has_the_exit_status_and_both_streams_in_order(run):
    result = await run("pwd; echo two >/dev/stderr; echo three >/dev/stdout; cat; printf '\\377'; exit 7")
    assert result.output == f"{WORKSPACE}\ntwo\nthree\n\ufffd"
    assert (result.exit_code, result.ok, result.describe()) == (7, False, "exit status 7")


async def test_a_command_is_unprivileged_inside_and_outside(run, tree):
    assert_unprivileged(await run(f"touch made; {UNPRIVILEGED}"))
    assert (tree / "made").stat().st_uid != 0


async def test_the_host_environment_stays_out(sandbox, tree, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "planted")
    monkeypatch.setenv("FTP_PROXY", "planted")
    result = await sandbox.run(CommandRequest(tree, "env; cat /proc/*/environ", env={"GIVEN": "a 'b' $c"}))
    assert "GIVEN=a 'b' $c\n" in result.output
    assert "planted" not in result.output


async def test_a_repositorys_variables_reach_its_shell_and_nothing_before_it(sandbox, tree):
    # The loader complains once in each program that gets the variable.
    result = await sandbox.run(CommandRequest(tree, ":", env={"LD_PRELOAD": "/workspace/missing.so"}))
    assert result.output.count("missing.so") == 1


async def test_there_is_no_network_but_a_private_loopback(run, serve):
    server = serve({"/": b"hello"})
    result = await run(f"python3 -c \"import urllib.request as r; r.urlopen('{server.url}')\"")
    assert "Connection refused" in result.output
    assert server.requests == []
    own = "import socket as s; a = s.create_server(('localhost', 0)); s.create_connection(a.getsockname())"
    assert (await run(f'python3 -c "{own}"')).ok


async def test_tmp_and_home_are_empty_for_each_command(run):
    assert (await run("touch /tmp/a ~/a")).ok
    assert (await run("test ! -e /tmp/a -a ! -e ~/a")).ok


async def test_the_hosts_files_are_hidden(run, scratch):
    (scratch / "beside").touch()
    hidden = [scratch / "beside", os.environ["PULLWRIGHT_DATA_DIR"], __file__, "/etc/shadow"]
    hidden += ["/etc/ssl/private", "/var/lib", "/run/lock", Path(sys.prefix, "pyvenv.cfg")]
    hidden += [path for path in Path.home().glob(".*") if path.is_file()]
    result = await run("; ".join(f"test -e {path} && echo {path}" for path in hidden))
    assert result.output == ""


async def test_the_host_can_use_whatever_a_command_left(run, tree):
    assert (await run("mkdir -p a/b; echo old >a/b/f; chmod 000 a/b/f a/b a .")).ok
    assert (tree / "a/b/f").read_text() == "old\n"
    (tree / "a/b/f").write_text("new")
    shutil.rmtree(tree / "a")
    assert (await run("touch again")).ok


async def test_a_command_can_edit_what_the_host_made_or_replaced(run, tree):
    assert (await run("touch replaced")).ok
    write(tree, {"new/file": "1", "draft": "1"})
    (tree / "draft").chmod(0o600)
    (tree / "draft").replace(tree / "replaced")
    assert (await run("echo 2 >>new/file && echo 2 >>replaced && touch new/other")).ok
    assert (tree / "replaced").read_text() == (tree / "new/file").read_text() == "12\n"


async def test_cleanup_follows_no_symlink_and_survives_any_tree(run, tree, scratch):
    write(scratch, {"outside/file": "mine"})
    outside = scratch / "outside/file"
    outside.chmod(0o400)
    before = outside.stat()
    deep = "import os\nfor _ in range(1100): os.mkdir('deep'); os.chdir('deep')\nos.chmod('.', 0)"
    assert (await run(f'ln -s {outside} {outside.parent} . && mkfifo pipe && python3 -c "{deep}"')).ok
    assert (await run("true")).ok
    remove_tree(tree)
    assert not tree.exists()
    assert outside.stat() == before


@pytest.mark.parametrize(
    ("command", "cause"), [("echo \0", "character"), ("#" * 3_000_000, "too long")], ids=[0, 1]
)
async def test_an_impossible_command_is_a_usage_error(run, command, cause):
    with pytest.raises(UsageError, match=cause):
        await run(command)


async def test_a_failed_sandbox_is_not_taken_for_a_failed_command(sandbox, tree, run):
    with pytest.raises(SandboxError, match=r"did not start.*missing"):
        await sandbox.run(CommandRequest(tree, "true", mounts=[Mount(tree / "missing", "/extra")]))
    assert (await run("echo 'bwrap: no'; exit 1")).exit_code == 1


async def test_only_what_is_mounted_writable_can_be_changed(sandbox, settings, tree, scratch):
    # Podman's Docker API cannot take a comma or a quote.
    odd = scratch / ("a b: c" if settings.container.client == "docker" else 'a, "b": c')
    write(odd, {"kept/file": "1", "open/file": "1"})
    mounts = [Mount(odd / "kept", "/pullwright/kept"), Mount(odd / "open", "/pullwright/open", writable=True)]
    folders = "/ /usr /etc /pullwright/kept /pullwright/open"
    command = f"for f in {folders}; do touch $f/new 2>/dev/null && echo $f; done; cat /pullwright/kept/file"
    assert (await sandbox.run(CommandRequest(tree, command, mounts=mounts))).output == "/pullwright/open\n1"
    assert (odd / "open/new").exists()


async def test_a_command_has_an_ordinary_user_home_path_and_signals(sandbox, tree):
    own = "echo 'echo found' >/tmp/mine; chmod +x /tmp/mine; mine"
    signals = "python3 -c 'import signal as s; print(s.getsignal(s.SIGINT) == s.SIG_IGN)'"
    command = f"{own}; id -un; echo $HOME $CI; {signals}; echo caf\udce9 >name; kill -9 $$"
    result = await sandbox.run(CommandRequest(tree, command, path=["/tmp"]))
    assert result.output == "found\nsandbox\n/home/sandbox true\nFalse\n"
    assert (result.exit_code, result.limit) == (137, None)
    assert (tree / "name").read_bytes() == b"caf\xe9\n"


async def test_an_echo_gets_each_stream_while_the_command_runs(sandbox, tree):
    out, err = [], []
    echo = Echo(lambda data: (out.append(data), (tree / "seen").touch()), err.append)
    command = "echo one; until test -e seen; do sleep 0.01; done; echo two >&2"
    assert (await sandbox.run(CommandRequest(tree, command, echo=echo))).output == "one\ntwo\n"
    assert (b"".join(out), b"".join(err)) == (b"one\n", b"two\n")


async def test_an_echo_that_fails_ends_the_command(sandbox, tree):
    def closed(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await sandbox.run(CommandRequest(tree, "yes", echo=Echo(closed, closed)))


async def test_the_filter_is_the_only_way_out(settings, tree, serve):
    listed, other = serve({"/": b"hello"}), serve({"/": b"private"})
    sandbox = await open_sandbox(replace(settings, hosts=[listed.address]))
    fetch = "python3 -c \"import urllib.request as r; print(r.urlopen('{}').read().decode())\" 2>/dev/null"
    direct = f"(unset http_proxy HTTP_PROXY; {fetch.format(listed.url)})"
    command = f"{fetch.format(listed.url)}; {direct}; {fetch.format(other.url)}"
    result = await sandbox.run(CommandRequest(tree, command, network=True))
    assert result.output.startswith("hello\n")
    assert f"refused {other.address}" in result.output
    assert (len(listed.requests), other.requests) == (1, [])


async def test_a_large_tree_is_writable_and_counts_towards_the_disk_limit(run, tree):
    write(tree, {f"folder/{number}": "1" for number in range(400)})
    assert (await run("for f in folder/*; do echo 2 >>$f || exit; done")).ok
    assert (await run("true", disk_bytes=100_000)).limit == "disk"
