"""Choosing a sandbox."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pullwright.sandbox.base import Sandbox, SandboxError
from pullwright.sandbox.bubblewrap import Bubblewrap


async def open_sandbox(
    kind: Literal["auto", "bubblewrap", "container"], hosts: Sequence[str], private: Sequence[Path] = ()
) -> Sandbox:
    """A sandbox that has just run a command.

    Set-up may reach `hosts` even at a private address. `private` folders, such as the data folder, stay
    hidden even if they lie inside a system folder.
    """
    if kind == "container":
        raise SandboxError("The container sandbox is not in this version. Set PULLWRIGHT_SANDBOX=bubblewrap.")
    if sys.platform != "linux":
        raise SandboxError("The sandbox needs Linux. Run Pullwright in a Linux virtual machine.")
    return await Bubblewrap.open(hosts, private)
