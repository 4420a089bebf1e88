"""Runs the real scripts in a small project that needs no package index."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.needs import ROOT
from tests.support.repos import write

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import shutil

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("pullwright-1-py3-none-any.whl", wheel_directory)
    return "pullwright-1-py3-none-any.whl"
"""
COMMAND = """
import json, os, sys

def main():
    import locked
    print(json.dumps([locked.VERSION, os.getcwd(), sys.argv[1:], sys.stdin.read()]))
    return 5
"""
SYSTEM = (
    *("git", "bwrap", "redis-server", "node", "npm", "go", "cargo", "gcc", "python3-config", "pdb3"),
    *("openssl", "perl", "chromium", "podman", "runc", "docker", "redis-cli", "caddy", "systemd-analyze"),
    "pg_ctlcluster",
)


def make_wheel(folder, name, version, files, entry_points=""):
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


class Machine:
    """A checkout, and a PATH that holds only what the test puts on it."""

    def __init__(self, folder):
        self.folder, self.root, self.bin = folder, folder / "a checkout", folder / "bin"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        write(self.root, {"pyproject.toml": PYPROJECT, "backend.py": BACKEND})
        script = "[console_scripts]\npullwright = command:main\n"
        make_wheel(self.root, "pullwright", 1, {"command.py": COMMAND}, script)
        self.lock(1)
        self.bin.mkdir()
        for name in ("bash", "dirname", "readlink", "nproc"):
            (self.bin / name).symlink_to(shutil.which(name))
        (self.bin / "python3.13").symlink_to(os.path.realpath(sys.executable))
        self.program("python3", "exit 1")  # too old
        for name in SYSTEM:
            self.program(name)

    def lock(self, version, digest=None):
        files = {"locked.py": f"VERSION = {version}", "pytest.py": COMMAND + "main()"}
        wheel = make_wheel(self.folder, "locked", version, files)
        digest = digest or hashlib.sha256(wheel.read_bytes()).hexdigest()
        write(self.root, {"requirements.lock": f"locked @ {wheel.as_uri()} --hash=sha256:{digest}\n"})

    def program(self, name, script=""):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def run(self, script, *arguments):
        return subprocess.run(
            [self.root / "scripts" / script, *arguments],
            env={"PATH": str(self.bin), "HOME": str(self.folder), "PIP_CONFIG_FILE": os.devnull},
            cwd=self.folder,
            input="typed",
            capture_output=True,
            text=True,
        )


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path.resolve())


@pytest.fixture
def fake_uv(machine):
    """A machine with a fake uv, for tests of when packages are installed and not of how."""
    machine.program("uv", 'echo "$*" >> "$HOME/uv.log"')
    return machine


@pytest.mark.thorough  # it builds an environment
def test_two_first_runs_at_once_make_one_environment_with_pip(machine):
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: machine.run("run", "review", "a b"), range(2)))
    for done in runs:
        assert done.returncode == 5, done.stderr
        assert json.loads(done.stdout) == [1, str(machine.folder), ["review", "a b"], "typed"]
    assert sorted("Making" in done.stderr for done in runs) == [False, True]

    done = machine.run("test", "--all", "-k", "a b")
    _, folder, arguments, _ = json.loads(done.stdout)
    assert (folder, arguments[-3:], done.stderr) == (str(machine.root), ["--all", "-k", "a b"], "")


@pytest.mark.heavy  # it builds an environment
def test_a_wrong_hash_is_refused_and_the_next_run_recovers(machine):
    machine.lock(1, digest="0" * 64)
    done = machine.run("run")
    assert (done.returncode, done.stdout) == (2, "")
    assert "HASHES" in done.stderr
    assert "Traceback" not in done.stderr
    machine.lock(2)
    assert json.loads(machine.run("run").stdout)[0] == 2


@pytest.mark.parametrize("change", ["lock", "place", "python"])
def test_the_environment_is_rebuilt_only_after_a_change(fake_uv, change):
    assert "Making" in fake_uv.run("setup").stderr
    assert "--require-hashes" in (fake_uv.folder / "uv.log").read_text()
    (fake_uv.root / ".venv/stale").touch()
    assert fake_uv.run("setup").stderr == ""
    if change == "lock":
        fake_uv.lock(2)
    elif change == "place":
        fake_uv.root = fake_uv.root.rename(fake_uv.folder / "moved")
    else:
        (fake_uv.root / ".venv/bin/python").unlink()
    assert "Making" in fake_uv.run("setup").stderr
    assert (fake_uv.root / ".venv/bin/python").exists()
    assert not (fake_uv.root / ".venv/stale").exists()


def test_a_missing_python_is_reported(machine):
    (machine.bin / "python3.13").unlink()
    done = machine.run("run")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Python 3.11 or later" in done.stderr


def test_a_package_that_cannot_be_installed_is_named_and_setup_continues(fake_uv):
    for name in ("bwrap", "node"):
        (fake_uv.bin / name).unlink()
    for arguments, packages in [([], "bubblewrap"), (["--all"], "bubblewrap nodejs")]:
        done = fake_uv.run("setup", *arguments)
        assert (done.returncode, done.stdout) == (0, "")
        assert f"sudo apt-get install {packages}\n" in done.stderr


@pytest.mark.parametrize("had_redis", [False, True])
def test_only_root_installs_packages_and_only_newly_installed_services_are_stopped(fake_uv, had_redis):
    (fake_uv.bin / "redis-server").unlink()
    calls = fake_uv.folder / "calls"
    for name in ("apt-get", "invoke-rc.d", "update-rc.d", "systemctl"):
        fake_uv.program(name, f'echo {name} "$*" >> "$HOME/calls"; echo chatter')
    fake_uv.program("dpkg-query", f"{'true' if had_redis else '[ -e $HOME/calls ]'} && printf installed")
    done = fake_uv.run("setup")
    assert (done.returncode, done.stdout) == (0, "")
    if os.geteuid() != 0:
        assert not calls.exists()
        assert "sudo apt-get install redis-server" in done.stderr
        return
    _, install, *rest = calls.read_text().splitlines()
    assert install.endswith("install --yes --no-install-recommends redis-server")
    stops = ["invoke-rc.d {} stop", "update-rc.d {} disable", "systemctl disable {}"]
    assert rest == ([] if had_redis else [line.format("redis-server") for line in stops])
