"""What the operator configures: the back end, the hosts that setup may reach, and private registries."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from pullwright.errors import UsageError
from pullwright.network.addresses import Endpoint

BackendKind = Literal["auto", "bubblewrap", "container"]
ContainerClient = Literal["docker", "podman"]
_REGISTRY_FORMAT = "must be URL=USER:PASSWORD or URL=TOKEN, with an http(s) URL that has no login or query"
_MIN_SECRET_LENGTH = 8  # a shorter one turns up in packages by chance


@dataclass(frozen=True)
class ContainerSettings:
    """The settings of the container back end."""

    client: ContainerClient | None = None  # by default, the first whose engine answers
    runtime: str | None = None  # such as runsc, which is gVisor
    cpus: float = 2
    images: Mapping[str, str] = field(default_factory=dict)  # by toolchain, in place of the built-in ones
    allowed: Sequence[str] = ()  # patterns for `agent.image`; without any, other tags of those images


@dataclass(frozen=True)
class PrivateRegistry:
    """A private package registry, and the credential with which setup may read from it."""

    scheme: str
    endpoint: Endpoint
    path: str  # ends with a slash
    credential: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.endpoint}{self.path}"

    @property
    def authorization(self) -> str:
        """The value of the Authorization header."""
        if ":" in self.credential:
            return f"Basic {base64.b64encode(self.credential.encode()).decode()}"
        return f"Bearer {self.credential}"

    @property
    def secrets(self) -> list[str]:
        """The credential as it is configured and as it is sent. Some registries take a token as the user."""
        user, _, password = self.credential.partition(":")
        forms = dict.fromkeys([password or user, self.authorization.partition(" ")[2]])
        return [form for form in forms if len(form) >= _MIN_SECRET_LENGTH]

    def contains(self, target: str) -> bool:
        """Return whether a request's path and query lie under the registry, however a server decodes them."""
        path = target.partition("?")[0]
        segments = re.split(r"[/\\]", unquote(unquote(path)))
        goes_up = any(segment.partition(";")[0].strip() == ".." for segment in segments)
        return f"{path}/".startswith(self.path) and not goes_up


@dataclass(frozen=True)
class SandboxSettings:
    """All that `open_sandbox` needs."""

    kind: BackendKind = "auto"
    hosts: Sequence[str] = ()  # setup may reach these even at a private address; * is any public host
    private: Sequence[Path] = ()  # folders that stay hidden even if they lie inside a system folder
    container: ContainerSettings = field(default_factory=ContainerSettings)
    registries: Sequence[PrivateRegistry] = ()  # setup's reads from these are authenticated
    # The registries whose credentials this run does not get, each with the reason.
    withheld: Mapping[Endpoint, str] = field(default_factory=dict)

    @property
    def needs_containers(self) -> bool:
        """Whether bubblewrap will not do. An operator who names a runtime counts on its protection."""
        return self.kind == "container" or bool(self.container.runtime)


def parse_listed_host(text: str) -> Endpoint:
    """Parse one entry of PULLWRIGHT_SANDBOX_HOSTS. Raises UsageError."""
    try:
        return Endpoint.parse(text)
    except ValueError:
        raise UsageError(f"PULLWRIGHT_SANDBOX_HOSTS: {text!r} is not a host, host:port or *.") from None


def parse_registries(text: str) -> list[PrivateRegistry]:
    """Parse PULLWRIGHT_REGISTRY_CREDENTIALS, whose entries are separated by commas or line breaks.

    Raises ValueError, whose message quotes none of the text.
    """
    registries: list[PrivateRegistry] = []
    for number, entry in enumerate(filter(str.strip, re.split(r"[,\n]", text)), 1):
        try:
            registry = _parse_registry(entry)
        except ValueError:
            raise ValueError(f"entry {number} {_REGISTRY_FORMAT}") from None
        if any(each.url == registry.url for each in registries):
            raise ValueError(f"entry {number} repeats an earlier URL")
        registries.append(registry)
    return registries


def _parse_registry(entry: str) -> PrivateRegistry:
    address, _, credential = (part.strip() for part in entry.partition("="))
    url = urlsplit(address)
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", address):
        raise ValueError
    # Two entries that ran together would send the second credential to the first registry.
    if "@" in url.netloc or {"?", "#"} & set(address) or "://" in credential:
        raise ValueError
    is_login = ":" in credential and credential != ":" and credential.isprintable()
    if not (is_login or re.fullmatch(r"[!-9;-~]+", credential)):
        raise ValueError
    return PrivateRegistry(url.scheme, Endpoint.parse(address), f"{url.path.rstrip('/')}/", credential)
