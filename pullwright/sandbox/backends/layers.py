"""Builds and caches the images that hold an ordinary image with toolchains on top.

A layer is made by copying installed toolchains into a container that never starts, and committing it. So
nothing runs in the build, no file of a repository enters it, and it needs no builder beside the engine.
"""

import asyncio
import hashlib
import json
import math
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pullwright import progress
from pullwright.sandbox.backends.engine import (
    NO_PROXY_OPTIONS,
    ContainerEngine,
    ContainerImage,
    local_image,
    owner_labels,
)
from pullwright.sandbox.base import SandboxError
from pullwright.sandbox.folders import FolderCache, LockedFolder
from pullwright.sandbox.toolchains.store import InstalledToolchain, exclusive_lock

_MAX_LAYERS = 16
_STEP_SECONDS = 600


@dataclass(frozen=True)
class ToolchainLayer:
    """An image with toolchains on top, which is not removed while this object lives."""

    image_id: str
    entry: LockedFolder  # an empty entry of a cache. The image goes when its entry does


async def get_layer(
    engine: ContainerEngine, base: ContainerImage, toolchains: Sequence[InstalledToolchain], folder: Path
) -> ToolchainLayer:
    """Return the image with these toolchains, building it if need be. Raises SandboxError or OSError."""
    key = hashlib.sha256(json.dumps([base.id, sorted(each.key for each in toolchains)]).encode()).hexdigest()
    # Workers with data folders of their own may share an engine, and must not remove each other's layers.
    owner = hashlib.sha256(f"{socket.gethostname()} {folder}".encode(errors="replace")).hexdigest()[:12]
    repository = f"localhost/pullwright-toolchains-{owner}"
    cache = FolderCache(folder, max_entries=_MAX_LAYERS, max_age_seconds=math.inf)
    entry, tag = cache.find(key), f"{repository}:{key[:32]}"
    image = await local_image(engine, tag) if entry else None
    if not (entry and image):
        async with exclusive_lock(folder.with_suffix(".lock")):
            entry = entry or cache.find(key) or await asyncio.to_thread(_create_entry, cache, key)
            image = await _build(engine, base, toolchains, tag)
            await _remove_evicted(engine, repository, folder)
    return ToolchainLayer(image.id, entry)


def _create_entry(cache: FolderCache, key: str) -> LockedFolder:
    draft = cache.draft()
    cache.publish(draft, key, size=0)
    return draft


async def _build(
    engine: ContainerEngine, base: ContainerImage, toolchains: Sequence[InstalledToolchain], tag: str
) -> ContainerImage:
    if image := await local_image(engine, tag):  # another worker was first
        return image
    name = f"pullwright-{secrets.token_hex(8)}"
    # With these labels, another worker removes the container if this one is killed.
    labels = [f"--label={label}={value}" for label, value in owner_labels(_STEP_SECONDS).items()]
    options = ["--pull=never", "--network=none", "--entrypoint=/bin/sh", *NO_PROXY_OPTIONS, *labels]
    contents = ", ".join(f"{each.name} {each.version}" for each in toolchains)
    with progress.step("toolchain", f"build an image with {contents}") as step:
        step.outcome = "failed"
        try:
            await engine.check("create", "--name", name, *options, base.id)
            for toolchain in toolchains:
                await engine.check("cp", str(toolchain.top_folder), f"{name}:/", seconds=_STEP_SECONDS)
            await engine.check("commit", name, tag, seconds=_STEP_SECONDS)
        finally:
            await asyncio.shield(engine.remove(name))
        step.outcome = "done"
    if image := await local_image(engine, tag):
        return image
    raise engine.failure("commit", "the image is not there afterwards")


async def _remove_evicted(engine: ContainerEngine, repository: str, folder: Path) -> None:
    kept = {entry.name[:32] for entry in folder.iterdir()}
    with suppress(SandboxError):  # the next build tries again
        tags = (await engine.call("images", "--format", "{{.Tag}}", repository)).stdout.split()
        for tag in set(tags) - kept:
            await engine.call("rmi", "--no-prune", f"{repository}:{tag}")
