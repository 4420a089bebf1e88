"""What only bubblewrap has: a view of the host, and its toolchains."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import WORKSPACE, CommandRequest, SandboxError
from pullwright.sandbox.folders import remove_tree
from pullwright.sandbox.settings import SandboxSettings
from tests.support.needs import need_program
from tests.support.privileges import UNPRIVILEGED, assert_unprivileged
from tests.support.repos import write


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can do without a user namespace")
async def test_root_is_dropped_without_a_user_namespace_too(sandbox, tree):
    assert_unprivileged(await replace(sandbox, user_namespace=False).run(CommandRequest(tree, UNPRIVILEGED)))


async def test_only_the_tree_and_private_folders_are_writable(run):
    skipped = "-path /proc -o -path /dev/pts -o -path '/usr/*/*'"
    result = await run(f"find / \\( {skipped} -o -type d -writable -print \\) -prune 2>/dev/null")
    assert set(result.output.split()) == {WORKSPACE, "/tmp", "/dev/shm", "/home/sandbox"}
    assert "Read-only file system" in (await run("touch /usr/new")).output


async def test_a_private_folder_inside_a_system_folder_is_hidden(run, tree):
    folder = Path(os.__file__).parent / "wsgiref"
    assert "handlers.py" in (await run(f"ls {folder}")).output
    guarded = await open_sandbox(SandboxSettings("bubblewrap", [], private=[folder]))
    result = await guarded.run(CommandRequest(tree, f"ls -A {folder}; touch {folder}/new 2>/dev/null"))
    assert (result.output, result.ok) == ("", False)


@pytest.mark.parametrize("prefix", [".nvm/versions/node/v1", ".local"])
async def test_a_toolchain_in_a_closed_home_works_without_its_credentials(
    sandbox, scratch, tree, monkeypatch, prefix
):
    home = scratch / "home"
    node = home / prefix / "bin/node"
    secrets = [f"{prefix}/etc/npmrc", f"{prefix}/lib/node_modules/npm/npmrc", ".npmrc", ".local/bin/mine"]
    write(home, dict.fromkeys([*secrets, ".cargo/credentials.toml", ".local/share/data"], "planted"))
    write(node.parent, {"node": f"#!/bin/sh\necho {home / prefix}\n"})
    write(home / prefix, {"lib/node_modules/npm/cli": '#!/bin/sh\nbasename "$(realpath "$0")"\n'})
    (node.parent / "npm").symlink_to("../lib/node_modules/npm/cli")
    for path in home.rglob("*"):
        path.chmod(0o755)
    home.chmod(0o700)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{node.parent}:{os.environ['PATH']}")
    found = await open_sandbox(SandboxSettings())
    result = await found.run(
        CommandRequest(tree, f"node; npm; grep -rs planted {home}; touch {node} 2>/dev/null")
    )
    assert (result.output, result.ok) == (f"{home / prefix}\ncli\n", False)


async def test_python_and_node_work(prepare, tree):
    need_program("node", "nodejs")
    environment = await prepare({})
    result = await environment.run(tree, "python -c 'import ssl, sqlite3' && python3 -V && node -p 6*7")
    assert result.output == f"Python {sys.version.split()[0]}\n42\n"


def test_a_folder_without_permissions_is_removed(tree):
    write(tree, {"locked/file": ""})
    (tree / "locked").chmod(0)
    remove_tree(tree)
    assert not tree.exists()


async def test_no_sandbox_is_an_error_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write(tmp_path, {"bwrap": "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match=r"(?s)No permissions.*bubblewrap 0\.8.*A container would do"):
        await open_sandbox(SandboxSettings())
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    with pytest.raises(SandboxError, match="apt-get install bubblewrap"):
        await open_sandbox(SandboxSettings())


async def test_no_user_namespace_can_be_made(run):
    assert "unshare failed" in (await run("unshare --user true")).output


async def test_node_runs_under_a_small_memory_limit(run):
    need_program("node", "nodejs")
    assert (await run("node -e 'setTimeout(() => {}, 250)'", memory_bytes=256 * 2**20)).ok


@pytest.mark.parametrize(
    ("program", "answer", "needed", "secret"),
    [
        ("bin/go", "{}", "src/fmt/print.go", "env"),
        ("bin/rustc", "{}", "lib/rustlib/std", "credentials.toml"),
        ("bin/ruby", "{}", "lib/ruby/gems/rake", "etc/gemrc"),
        ("bin/java", "    java.home = {}", "conf/security/java.security", "settings.xml"),
        ("dotnet", "8.0.100 [{}/sdk]", "sdk/8.0.100/dotnet.dll", "corefx/cryptography/key.pfx"),
        ("bin/mvn", None, "bin/m2.conf", "conf/settings.xml"),
        ("bin/gradle", None, "lib/gradle-launcher-8.jar", "init.d/login.gradle"),
    ],
)
async def test_each_toolchain_is_mounted_read_only_and_without_its_settings(
    sandbox, scratch, tree, monkeypatch, program, answer, needed, secret
):
    """A version manager's shim answers for the program; one that is not asked is linked."""
    prefix, name = scratch / "home/tools/one", Path(program).name
    write(prefix, {program: f"#!/bin/sh\ncat {prefix / needed}\n", needed: "works", secret: "planted"})
    shim = scratch / "shims" / name
    shim.parent.mkdir()
    if answer:
        shim.write_text(f"#!/bin/sh\necho '{answer.format(prefix)}'\n")
    else:
        shim.symlink_to(prefix / program)
    for path in (shim, *prefix.rglob("*")):
        path.chmod(0o777)
    monkeypatch.setenv("HOME", str(scratch / "home"))
    monkeypatch.setenv("PATH", f"{shim.parent}:/usr/bin:/bin")
    found = await open_sandbox(SandboxSettings("bubblewrap"))
    command = f"{name}; grep -rs planted {prefix}; touch {prefix / needed} 2>/dev/null"
    result = await found.run(CommandRequest(tree, command))
    assert (result.output, result.ok) == ("works", False)
