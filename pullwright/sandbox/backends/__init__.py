"""The back ends that run one command in isolation: bubblewrap, and Docker or Podman."""

import sys

from pullwright.sandbox.backends.bubblewrap import BubblewrapSandbox
from pullwright.sandbox.backends.container import ContainerSandbox
from pullwright.sandbox.base import Sandbox, SandboxError
from pullwright.sandbox.settings import SandboxSettings


async def open_sandbox(settings: SandboxSettings) -> Sandbox:
    """Return a working sandbox, or raise SandboxError. "auto" takes containers only if bubblewrap fails."""
    if sys.platform != "linux":
        raise SandboxError("The sandbox needs Linux. Run Pullwright in a Linux virtual machine.")
    if settings.needs_containers:
        return await ContainerSandbox.open(settings)
    try:
        return await BubblewrapSandbox.open(settings)
    except SandboxError as bubblewrap_error:
        if settings.kind == "bubblewrap":
            raise
        try:
            return await ContainerSandbox.open(settings)
        except SandboxError as container_error:
            raise SandboxError(
                f"{bubblewrap_error}\nA container would do instead. {container_error}"
            ) from None
