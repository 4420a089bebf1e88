"""Starts a container engine for tests: Podman with a private store and socket, and one small image."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.folders import scratch_folder
from tests.support.needs import missing, need_program

IMAGE = "localhost/pullwright-test:1"
PYTHON = "/usr/bin/python3"
PROGRAMS = (
    "sh bash env cat chmod find git grep head id ln ls mkdir mkfifo perl rm seq setsid sleep touch true yes"
)
PERL_MODULES = "use IO::Socket; print for values %INC, @DynaLoader::dl_shared_objects"

# The limits that Podman sets by default are above what a nested root may grant.
CONTAINERS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"""
STORAGE = '[storage]\ndriver = "{driver}"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
# No test may reach a public registry.
REGISTRIES = (
    "".join(
        f'[[registry]]\nlocation = "{name}"\nblocked = true\n'
        for name in ("docker.io", "mcr.microsoft.com", "localhost")
    )
    + '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'
)


@dataclass
class Engine:
    """A running Podman service."""

    folder: Path
    variables: dict  # with these, both clients use this engine and no other

    @property
    def environment(self):
        return {
            name: value for name, value in os.environ.items() if name != "CONTAINER_HOST"
        } | self.variables

    def select(self, monkeypatch):
        """Point the Docker and Podman clients of this test at this engine."""
        monkeypatch.delenv("CONTAINER_HOST", raising=False)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def podman(self, *arguments):
        done = subprocess.run(
            ["podman", *map(str, arguments)], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def containers(self):
        return self.podman("ps", "--all", "--format", "{{.Names}}").split()

    def add_image(self, name, *changes, without=(), also=()):
        archive = self.folder / "image.tar"
        write_tree(archive, without, also)
        self.podman("import", *(f"--change={change}" for change in changes), archive, name)
        archive.unlink()


def publish(server, name):
    """Turn a server from `tests.support.registry` into a registry with one empty image. Return its name."""

    def offer(place, kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        server.pages[f"/v2/{name}/{place}/{digest}"] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

    class Registry(server.RequestHandlerClass):
        def reply(self, status, body):
            super().reply(status, body, **{"Content-Type": "application/vnd.oci.image.manifest.v1+json"})

    server.RequestHandlerClass = Registry
    layer = offer("blobs", "layer.v1.tar", bytes(1024))
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = json.dumps({"os": "linux", "author": name, "rootfs": rootfs}).encode()
    parts = {"config": offer("blobs", "config.v1+json", config), "layers": [layer]}
    manifest = json.dumps({"schemaVersion": 2, **parts}).encode()
    offer("manifests", "manifest.v1+json", manifest)
    server.pages.update({"/v2/": b"{}", f"/v2/{name}/manifests/1": manifest})
    return f"{server.address}/{name}:1"


@contextlib.contextmanager
def running_engine():
    for program in ("podman", "runc", "perl"):
        need_program(program)
    if os.geteuid():
        missing("needs root, to start a container engine with limits")
    with scratch_folder() as folder:  # a short path, for the sockets' sake
        variables = {"DOCKER_HOST": f"unix://{folder}/engine.sock", "DOCKER_CONFIG": str(folder / "docker")}
        for variable, text in {
            "CONTAINERS_CONF": CONTAINERS.format(folder=folder),
            "CONTAINERS_STORAGE_CONF": STORAGE.format(folder=folder, driver=storage_driver(folder)),
            "CONTAINERS_REGISTRIES_CONF": REGISTRIES,
        }.items():
            (folder / variable).write_text(text)
            variables[variable] = str(folder / variable)
        (folder / "docker").mkdir()
        (folder / "docker/config.json").write_text('{"proxies": {"default": {"ftpProxy": "planted"}}}')
        engine = Engine(folder, variables)
        engine.add_image(IMAGE, "ENV FROM_IMAGE=yes", "ENV PATH=/opt/image/bin:/usr/bin:/bin")
        command = ["podman", "system", "service", "--time=0", variables["DOCKER_HOST"]]
        # Podman leaves a file named `oom` in its folder when a container runs out of memory.
        with subprocess.Popen(
            command, cwd=folder, env=engine.environment, stderr=subprocess.DEVNULL
        ) as service:
            try:
                while not (folder / "engine.sock").exists():
                    assert service.poll() is None, "podman system service ended"
                    time.sleep(0.02)
                yield engine
            finally:
                engine.podman("rm", "--all", "--force", "--time=0")
                service.terminate()
                service.wait()
                subprocess.run(["umount", folder / "store/overlay"], capture_output=True)


def storage_driver(folder):
    """Choose "overlay" unless the folder is on one already. "vfs" copies the image for each container."""
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", folder], text=True)
    return "vfs" if "overlay" in kind else "overlay"


def write_tree(archive, without, also):
    """Write an image's files: a few programs and their libraries. A distribution would take minutes."""
    paths = {shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS.split()}
    paths.update(subprocess.check_output(["/usr/bin/perl", "-le", PERL_MODULES], text=True).split())
    paths.update(map(str, also))
    if "python" not in without:
        library = Path(subprocess.check_output([PYTHON, "-Ic", "import os; print(os.__file__)"], text=True))
        unused = re.compile(r"/(test|config-[^/]*|lib2to3|pydoc_data|idlelib|distutils)/|sitecustomize")
        paths.add(PYTHON)
        paths.update(str(path) for path in library.parent.rglob("*.*") if not unused.search(str(path)))
    binaries = [path for path in paths if path.endswith(".so") or "/bin/" in path]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    paths.update(re.findall(r"(/\S+) \(0x", linked))
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in sorted(filter(os.path.isfile, paths)):
            tar.add(path)
        link = tarfile.TarInfo("bin")
        link.type, link.linkname = tarfile.SYMTYPE, "usr/bin"
        tar.addfile(link)
