"""What every sandbox back end takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from pullwright.config.models import Service
from pullwright.errors import PullwrightError
from pullwright.masking.secrets import mask

# Every tree is mounted here, so an editable install runs the code of whichever tree is mounted.
WORKSPACE = "/workspace"
MB = 1024**2
GB = 1024**3

Limit = Literal["time", "CPU", "memory", "process", "disk", "output"]
Sink = Callable[[bytes], None]
# By toolchain, the leading one first: the version that the repository asks for, such as "3.12".
Versions = Mapping[str, str | None]


class SandboxError(PullwrightError):
    """The sandbox itself failed, not the command in it."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 900
    cpu_seconds: float = 3600
    memory_bytes: int = 4 * GB
    processes: int = 1024  # threads count too
    disk_bytes: int = 10 * GB
    output_bytes: int = 16 * MB

    def amount(self, limit: Limit) -> str:
        return {
            "time": f"{self.seconds:g} s",
            "CPU": f"{self.cpu_seconds:g} s",
            "memory": _size(self.memory_bytes),
            "process": str(self.processes),
            "disk": _size(self.disk_bytes),
            "output": _size(self.output_bytes),
        }[limit]


def _size(size: int) -> str:
    return f"{size / GB:g} GB" if size >= GB else f"{size / MB:g} MB"


class CommandResult(BaseModel):
    command: str
    exit_code: int
    output: str
    seconds: float
    limit: Limit | None = None
    limit_amount: str | None = None
    hosts: list[str] = Field([], exclude=True)  # those that it reached through the filter
    refusal: str = Field("", exclude=True)  # the hosts or credentials that it was denied, and what to do

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.limit is None

    @property
    def not_found(self) -> bool:
        """The shell found no such program."""
        return self.exit_code == 127

    def masked(self) -> "CommandResult":
        texts = {"command": self.command, "output": self.output, "refusal": self.refusal}
        return self.model_copy(update={field: mask(text) for field, text in texts.items()})

    def describe(self) -> str:
        refusal = f"; {self.refusal}" if self.refusal else ""
        if self.limit:
            amount = f" ({self.limit_amount})" if self.limit_amount else ""
            return f"stopped at the {self.limit} limit{amount}{refusal}"
        return f"exit status {self.exit_code}{refusal}"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Echo:
    """Where output also goes as it arrives. A sink may block."""

    stdout: Sink
    stderr: Sink


@dataclass(frozen=True)
class Request:
    """One shell command, run in `tree`."""

    tree: Path
    command: str
    limits: Limits = field(default_factory=Limits)
    env: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()  # searched before the toolchains
    mounts: Sequence[Mount] = ()
    network: bool = False  # through the filter
    echo: Echo | None = None
    only_hosts: Sequence[str] | None = None  # with network: no hosts but these and the operator's
    services: Sequence[Service] = ()  # without network: started first, on the sandbox's own loopback
    extra_hosts: Sequence[str] = ()  # with network: public hosts besides the default ones


class Sandbox(Protocol):
    @property
    def identity(self) -> str:
        """Changes with the programs that commands see: an image's id, or a digest of the host's tools."""
        ...

    @property
    def on_host(self) -> bool:
        """Whether commands run the host's programs, so that more of them can be mounted."""
        ...

    @property
    def registries(self) -> Sequence[str]:
        """The URLs of the private registries that set-up can read."""
        ...

    @property
    def hosts(self) -> Sequence[str]:
        """The operator's list of hosts that set-up may reach."""
        ...

    def pin(self, identity: str | None) -> "Sandbox":
        """For a resumed run: `fit` then gives the image with this identity, wherever its tag points now."""
        ...

    async def fit(self, toolchains: Versions, image: str | None = None) -> "Sandbox":
        """The sandbox for one repository. Its programs stay the same for as long as it is kept.

        `image` is the repository's own choice. One that the operator does not allow is a UsageError.
        """
        ...

    async def run(self, request: Request) -> CommandResult:
        """However this ends, nothing is left running. The host can change all that the command left."""
        ...
