"""The `Sandbox` protocol that every back end implements, with its request and result types."""

import importlib.resources
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from pullwright.config import Service
from pullwright.errors import PullwrightError
from pullwright.masking import mask

# Every tree is mounted here, so an editable install runs the code of whichever tree is mounted.
WORKSPACE = "/workspace"
MB = 1024**2
GB = 1024**3
Limit = Literal["time", "CPU", "memory", "process", "disk", "output"]
Sink = Callable[[bytes], None]
# The version that a repository asks for, such as "3.12", by toolchain. The leading toolchain comes first.
ToolchainVersions = Mapping[str, str | None]
_OUTPUT_HEAD_BYTES = 32 * 1024
_OUTPUT_TAIL_BYTES = 96 * 1024
# Projects force colour on. It costs a model tokens, and can split a secret so that masking misses it.
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


class SandboxError(PullwrightError):
    """The sandbox itself failed, not the command in it."""


class ServiceFailed(SandboxError):
    """A service did not start. The command did not run, so this must never be taken for a failed test."""


@dataclass(frozen=True)
class ResourceLimits:
    """The most that one command may use, with all its child processes."""

    seconds: float = 900
    cpu_seconds: float = 3600
    memory_bytes: int = 4 * GB
    processes: int = 1024  # threads count too
    disk_bytes: int = 10 * GB
    output_bytes: int = 16 * MB

    def describe(self, limit: Limit) -> str:
        """Return one limit's value with its unit, such as "900 s" or "4 GB"."""
        return {
            "time": f"{self.seconds:g} s",
            "CPU": f"{self.cpu_seconds:g} s",
            "memory": _format_size(self.memory_bytes),
            "process": str(self.processes),
            "disk": _format_size(self.disk_bytes),
            "output": _format_size(self.output_bytes),
        }[limit]


def _format_size(size: int) -> str:
    return f"{size / GB:g} GB" if size >= GB else f"{size / MB:g} MB"


class CommandResult(BaseModel):
    """How a command in the sandbox ended, and what it printed."""

    command: str
    exit_code: int
    output: str
    seconds: float
    limit: Limit | None = None  # the limit at which it was stopped
    limit_amount: str | None = None
    hosts: list[str] = Field([], exclude=True)  # the hosts that it reached through the network filter
    refusal: str = Field("", exclude=True)  # the hosts or credentials that it was denied, and the remedy

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.limit is None

    @property
    def not_found(self) -> bool:
        """Whether the shell found no such program."""
        return self.exit_code == 127

    def masked(self) -> "CommandResult":
        texts = {"command": self.command, "output": self.output, "refusal": self.refusal}
        return self.model_copy(update={field: mask(text) for field, text in texts.items()})

    def describe(self) -> str:
        """Say how the command ended, as in "exit status 1"."""
        refusal = f"; {self.refusal}" if self.refusal else ""
        if self.limit:
            amount = f" ({self.limit_amount})" if self.limit_amount else ""
            return f"stopped at the {self.limit} limit{amount}{refusal}"
        return f"exit status {self.exit_code}{refusal}"


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host that a command sees at `target`."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Echo:
    """Callbacks that get a command's output as it arrives. They may block."""

    stdout: Sink
    stderr: Sink


@dataclass(frozen=True)
class CommandRequest:
    """One shell command to run, with `tree` mounted as its working directory."""

    tree: Path
    command: str
    limits: ResourceLimits = field(default_factory=ResourceLimits)
    env: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()  # searched for programs before the toolchains
    mounts: Sequence[Mount] = ()
    network: bool = False  # whether it may reach the network, through the filter
    echo: Echo | None = None
    only_hosts: Sequence[str] | None = None  # with network: it reaches only these and the operator's hosts
    services: Sequence[Service] = ()  # without network: started first, on the sandbox's own loopback
    extra_hosts: Sequence[str] = ()  # with network: public hosts that it reaches besides the default ones
    on_output: Sink | None = None  # gets all output as it arrives, both streams in order. It must not block


RunCommand = Callable[[CommandRequest], Awaitable[CommandResult]]


class Sandbox(Protocol):
    """Runs untrusted commands in isolation from the host."""

    @property
    def identity(self) -> str:
        """A value that changes with the programs that commands see: an image's id, or a digest of tools."""

    @property
    def on_host(self) -> bool:
        """Whether commands run the host's programs, so that more of them can be mounted."""

    @property
    def registries(self) -> Sequence[str]:
        """The URLs of the private registries that setup can read."""

    @property
    def hosts(self) -> Sequence[str]:
        """The operator's list of hosts that setup may reach."""

    def pin(self, identity: str | None) -> "Sandbox":
        """Return a sandbox for a resumed run, which uses this very image, wherever its tag points now."""

    async def for_toolchains(self, toolchains: ToolchainVersions, image: str | None = None) -> "Sandbox":
        """Return the sandbox for one repository. Its programs stay the same for as long as it is kept.

        `image` is the repository's own choice. Raises UsageError if the operator does not allow it.
        """

    async def run(self, request: CommandRequest) -> CommandResult:
        """Run one command. However it ends, no process survives, and the host can change all its files."""


class OutputBuffer:
    """Holds output in bounded memory: the start, and more of the end, where commands report failures."""

    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = _OUTPUT_HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_OUTPUT_TAIL_BYTES:]

    def text(self) -> str:
        missing = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... {missing} bytes left out ...]\n" if missing else ""
        return _TERMINAL_CODE.sub(b"", self._head + gap.encode() + self._tail).decode(errors="replace")


def read_inside_script(name: str) -> str:
    """Return the text of one of the scripts in `inside/`."""
    return (importlib.resources.files("pullwright.sandbox.inside") / name).read_text(encoding="utf-8")


def describe_services(services: Sequence[Service]) -> str:
    """Return a sentence that tells a model which services its tests can use."""
    if not services:
        return ""
    named = ", ".join(f"{service.name} (port {service.port})" for service in services)
    return f"Each command gets new, empty services on 127.0.0.1: {named}. Their data ends with the command."
