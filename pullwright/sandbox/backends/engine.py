"""Drives Docker or Podman, images and orphans included, using only what both clients understand."""

import asyncio
import contextlib
import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pullwright.sandbox.base import SandboxError
from pullwright.sandbox.host import HostResult, run_on_host
from pullwright.sandbox.settings import ContainerClient
from pullwright.text import clip

IMAGE_IDENTITY_PREFIX = "image:"
OWNER_LABEL = "pullwright.owner"
DEADLINE_LABEL = "pullwright.deadline"
# Both clients hand the host's proxies, logins and all, to a container that does not set its own.
_PROXY_VARIABLES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
NO_PROXY_OPTIONS = [f"--env={spelling}=" for name in _PROXY_VARIABLES for spelling in (name, name.upper())]

_CALL_TIMEOUT_SECONDS = 120
_PULL_TIMEOUT_SECONDS = 1200
_GRACE_SECONDS = 3600  # for a slow engine, and for clocks that disagree


@dataclass(frozen=True)
class ContainerEngine:
    """A Docker or Podman engine that answers."""

    client: str  # the path of the command-line client
    cpus: int = 1
    rootless: bool = False

    @classmethod
    async def find(cls, wanted: ContainerClient | None) -> "ContainerEngine":
        """Return the wanted client's engine, or else the first that answers. Raises SandboxError."""
        names = [wanted] if wanted else list(get_args(ContainerClient))
        problems = []
        for client in filter(None, map(shutil.which, names)):
            try:
                return await cls(client)._with_info()
            except SandboxError as error:
                problems.append(str(error))
        if problems:
            raise SandboxError("\n".join(["No container engine answers.", *problems]))
        raise SandboxError(f"The container sandbox needs {' or '.join(names)} on the PATH.")

    async def _with_info(self) -> "ContainerEngine":
        result = await self.call("info", "--format", "{{json .}}")
        try:
            info = json.loads(result.stdout)
            if machine := info.get("host"):  # Podman's layout
                return ContainerEngine(self.client, machine["cpus"], machine["security"]["rootless"])
            if info["NCPU"]:
                rootless = "name=rootless" in (info["SecurityOptions"] or [])
                return ContainerEngine(self.client, info["NCPU"], rootless)
            # Docker's client describes an engine that it cannot reach, too.
            raise self.failure("info", " ".join(info["ServerErrors"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self.failure("info", result.stderr or result.stdout) from None

    async def call(self, *arguments: str, seconds: float = _CALL_TIMEOUT_SECONDS) -> HostResult:
        """Run the client. Raises SandboxError if it cannot start or times out, but not if it fails."""
        try:
            return await asyncio.wait_for(run_on_host(self.client, *arguments), seconds)
        except TimeoutError:
            raise self.failure(arguments[0], f"no answer in {seconds:g} s") from None
        except OSError as error:
            raise self.failure(arguments[0], str(error)) from None

    async def check(self, *arguments: str, seconds: float = _CALL_TIMEOUT_SECONDS) -> HostResult:
        """Run the client, and raise SandboxError if it fails."""
        result = await self.call(*arguments, seconds=seconds)
        if not result.ok:
            raise self.failure(arguments[0], result.stderr)
        return result

    def failure(self, action: str, reason: str) -> SandboxError:
        last_lines = "\n".join(reason.strip().splitlines()[-3:])
        return SandboxError(f"`{self.client.rpartition('/')[2]} {action}` failed: {clip(last_lines, 600)}")

    async def inspect(self, kind: str, *names: str) -> list[dict[str, Any]]:
        """Describe those of the named images or containers that exist."""
        result = await self.call(kind, "inspect", *names)
        try:
            return list(json.loads(result.stdout) or [])
        except ValueError:
            return []

    async def containers(self, condition: str) -> list[str]:
        """Return the ids of the containers that match a filter."""
        return (await self.check("ps", "--all", "--quiet", "--filter", condition)).stdout.split()

    async def remove(self, name: str) -> None:
        """Remove a container, and return once its processes and files are gone."""
        for _ in range(3):  # an engine refuses while the container is starting, or being removed
            result = await self.call("rm", "--force", "--volumes", name)
            if result.ok or not await self.containers(f"name={name}"):
                return
            await asyncio.sleep(0.5)
        raise self.failure("rm", result.stderr)


@dataclass(frozen=True)
class ContainerImage:
    """An image that the engine has."""

    id: str
    source: str  # a name with a digest, by which another machine can pull it; empty for a local build
    variables: Mapping[str, str]
    volumes: Sequence[str]

    @property
    def identity(self) -> str:
        return f"{IMAGE_IDENTITY_PREFIX}{self.id} {self.source}".strip()


async def first_available_image(engine: ContainerEngine, names: Sequence[str]) -> ContainerImage:
    """Return the first of these images that the engine has, or can pull. Raises SandboxError."""
    problems = []
    for name in names:
        try:
            return await local_image(engine, name) or await _pull(engine, name)
        except SandboxError as error:
            problems.append(f"Cannot get the image {name}: {error}")
    raise SandboxError("\n".join(problems))


async def find_pinned_image(engine: ContainerEngine, identity: str) -> ContainerImage:
    """Return the image that a resumed run began with, pulling it by its digest if need be."""
    image_id, _, source = identity.removeprefix(IMAGE_IDENTITY_PREFIX).partition(" ")
    image, reason = await local_image(engine, image_id), ""
    if not image and source:
        try:
            await _pull(engine, source)
            image = await local_image(engine, image_id)
        except SandboxError as error:
            reason = f"\n{error}"
    if not image:
        raise SandboxError(
            f"The image that this run began with ({source or image_id}) is gone. Start afresh.{reason}"
        )
    return ContainerImage(image_id, source, image.variables, image.volumes)


async def _pull(engine: ContainerEngine, name: str) -> ContainerImage:
    await engine.check("pull", "--quiet", name, seconds=_PULL_TIMEOUT_SECONDS)
    if image := await local_image(engine, name):
        return image
    raise engine.failure("pull", "the image is not there afterwards")


async def local_image(engine: ContainerEngine, name: str) -> ContainerImage | None:
    for found in await engine.inspect("image", name):
        config = found.get("Config") or {}
        return ContainerImage(
            found["Id"].removeprefix("sha256:"),
            min(found.get("RepoDigests") or [""]),
            dict(entry.partition("=")[::2] for entry in config.get("Env") or []),
            list(config.get("Volumes") or []),
        )
    return None


def owner_labels(seconds: float) -> dict[str, str]:
    """Return the labels by which another worker can tell that a container's worker is gone."""
    return {
        OWNER_LABEL: f"{_pid_namespace_id()}/{os.getpid()}/{_start_time(os.getpid())}",
        DEADLINE_LABEL: f"{time.time() + seconds + _GRACE_SECONDS:.0f}",
    }


async def remove_orphans(engine: ContainerEngine) -> None:
    """Remove the containers whose worker was killed. Workers on several machines may share an engine."""
    ids = await engine.containers(f"label={OWNER_LABEL}")
    if not ids:
        return
    for container in await engine.inspect("container", *ids):
        if is_orphan(container["Config"]["Labels"]):
            with contextlib.suppress(SandboxError):  # one that is stuck must not stop all work
                await engine.remove(container["Name"].lstrip("/"))


def is_orphan(labels: Mapping[str, str]) -> bool:
    """Return whether the container with these labels has lost its worker.

    A worker in our own process namespace is looked up. Any other is given until the container's deadline.
    """
    try:
        namespace, pid, start_time = labels[OWNER_LABEL].split("/")
        if namespace == _pid_namespace_id():
            return _start_time(int(pid)) != start_time
        return time.time() > float(labels[DEADLINE_LABEL])
    except (KeyError, ValueError):
        return False


def _pid_namespace_id() -> str:
    """Return a value that two processes share only if they see each other, under the same ids."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}.{Path('/proc/self/ns/pid').stat().st_ino}.{os.geteuid()}"


def _start_time(pid: int) -> str | None:
    """Return a live process's start, which tells it from a reuse of its id, in ticks that no clock moves."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else fields[19].decode()
