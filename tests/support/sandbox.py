"""The real sandbox with default settings."""

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.settings import SandboxSettings
from tests.support.needs import need_program

_opened = []


async def default_sandbox():
    """Return one sandbox for the whole test process, since opening it probes every toolchain on the host."""
    need_program("bwrap", "bubblewrap")
    if not _opened:
        _opened.append(await open_sandbox(SandboxSettings()))
    return _opened[0]
