"""What the operator configures: the back end, its images and toolchains, and what setup may reach."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from pullwright.errors import UsageError
from pullwright.network.addresses import Endpoint
from pullwright.sandbox.base import ToolchainVersions
from pullwright.text import clip

BackendKind = Literal["auto", "bubblewrap", "container"]
ContainerClient = Literal["docker", "podman"]
_REGISTRY_FORMAT = "must be URL=USER:PASSWORD or URL=TOKEN, with an http(s) URL that has no login or query"
DEFAULT_CHANNEL = "conda-forge"
_CHANNEL_FORMAT = (
    f"must be {DEFAULT_CHANNEL}, none, or a mirror's URL that starts with https://, http:// or file:/// and "
    "has no query or space. In a login, write / ? # as %2F %3F %23"
)
_MIN_SECRET_LENGTH = 8  # a shorter one turns up in packages by chance
# By toolchain: the image, and the version for a repository that asks for none. Not the slim images,
# since setup needs git and a compiler.
BUILT_IN_IMAGES = {
    "python": ("python:{version}", "3"),
    "node": ("node:{version}", "lts"),
    "go": ("golang:{version}", "1"),
    "rust": ("rust:{version}", "1"),
    "java": ("maven:3-eclipse-temurin-{version}", "21"),
    "ruby": ("ruby:{version}", "3"),
    "dotnet": ("mcr.microsoft.com/dotnet/sdk:{version}", "8.0"),
    "default": ("buildpack-deps:{version}", "stable"),
}
_DOCKER_HUB = "docker.io"
_NAME_PART = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_IMAGE_NAME = re.compile(
    rf"(?:{_NAME_PART}:\d+/)?{_NAME_PART}(?:/{_NAME_PART})*(?::\w[\w.-]*)?(?:@sha256:[0-9a-f]{{64}})?", re.A
)
_IMAGE_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){0,3}", re.A)


@dataclass(frozen=True)
class ContainerSettings:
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
class ToolchainChannel:
    """The conda channel from which missing toolchains are installed."""

    address: str = field(repr=False)  # "conda-forge", or a mirror's URL without its login
    authorization: str = field(default="", repr=False)  # the value of the Authorization header

    @property
    def label(self) -> str:
        """The name to show. It leaves out a mirror's path, which may hold a token."""
        if self.address == DEFAULT_CHANNEL:
            return DEFAULT_CHANNEL
        host = urlsplit(self.address).netloc
        return f"the mirror at {host}" if host else "the local mirror"

    @property
    def secrets(self) -> list[str]:
        """The token in the path, where conda's convention puts it."""
        return re.findall(rf"/t/([^/]{{{_MIN_SECRET_LENGTH},}})/", self.address)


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
    # Missing toolchains are installed only if both of these are given.
    toolchain_channel: ToolchainChannel | None = None
    toolchain_folder: Path | None = None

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


def parse_channel(text: str) -> ToolchainChannel | None:
    """Parse PULLWRIGHT_TOOLCHAIN_CHANNEL. Raises ValueError, whose message quotes none of the text."""
    if text.lower() == "none":
        return None
    if text.lower() == DEFAULT_CHANNEL:
        return ToolchainChannel(DEFAULT_CHANNEL)
    try:
        url = urlsplit(text)
        is_web = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        raise ValueError(_CHANNEL_FORMAT) from None
    is_folder = url.scheme == "file" and not url.netloc and url.path.startswith("/")
    # An @ in the path means that a password holds a slash, and would be taken for the host and the path.
    if not (is_web or is_folder) or re.search(r"[^!-~]|[?#]", text) or (is_web and "@" in url.path):
        raise ValueError(_CHANNEL_FORMAT)
    login, _, host = url.netloc.rpartition("@")
    credential = unquote(login if ":" in login else f"{login}:").encode()
    authorization = f"Basic {base64.b64encode(credential).decode()}" if login else ""
    return ToolchainChannel(f"{url.scheme}://{host}{url.path.rstrip('/')}/", authorization)


def parse_registries(text: str) -> list[PrivateRegistry]:
    """Parse PULLWRIGHT_REGISTRY_CREDENTIALS. Raises ValueError, whose message quotes none of the text."""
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


@dataclass(frozen=True)
class _ImageName:
    """An image's full name, as Docker reads it. Podman would seek a short name in several registries."""

    registry: str
    path: str
    suffix: str  # ":tag", "@digest", both or neither

    @classmethod
    def parse(cls, text: str) -> "_ImageName":
        registry, slash, rest = text.partition("/")
        names_registry = slash and (registry == "localhost" or "." in registry or ":" in registry)
        if not names_registry:
            registry, rest = _DOCKER_HUB, text
        path = re.split("[:@]", rest)[0]
        official = registry == _DOCKER_HUB and "/" not in path
        return cls(registry, f"library/{path}" if official else path, rest[len(path) :])

    def __str__(self) -> str:
        return f"{self.registry}/{self.path}{self.suffix}"

    def matches(self, pattern: str) -> bool:
        """Return whether one of the operator's patterns allows this image."""
        if pattern == "*":
            return True
        wanted = _ImageName.parse(pattern)
        # Beside a digest the engine ignores the tag, so only the digest says what would run.
        suffix = _digest_or_tag(self.suffix) or ":latest"
        wanted_suffix = _digest_or_tag(wanted.suffix) or "*"
        pairs = ((self.registry, wanted.registry), (self.path, wanted.path), (suffix, wanted_suffix))
        return all(fnmatchcase(*pair) for pair in pairs)


def is_image_name(text: str) -> bool:
    return len(text) < 400 and bool(_IMAGE_NAME.fullmatch(text))


def image_candidates(
    settings: ContainerSettings, toolchains: ToolchainVersions, image: str | None
) -> list[str]:
    """Return the names of the images to try, the best first. Raises UsageError if `image` is not allowed.

    A version that no image has falls back to the toolchain's default version.
    """
    if image:
        return [_check_image_allowed(settings, image)]
    toolchain = next((name for name in toolchains if name in BUILT_IN_IMAGES), "default")
    template, default_version = _image_templates(settings)[toolchain], BUILT_IN_IMAGES[toolchain][1]
    asked = toolchains.get(toolchain) or ""
    versions = [asked, default_version] if _IMAGE_VERSION.fullmatch(asked) else [default_version]
    names = (_ImageName.parse(template.replace("{version}", version)) for version in versions)
    return list(dict.fromkeys(map(str, names)))


def _image_templates(settings: ContainerSettings) -> dict[str, str]:
    """Return each toolchain's image template. The operator's default image replaces the public ones."""
    default = settings.images.get("default")
    return {
        name: settings.images.get(name) or default or image for name, (image, _) in BUILT_IN_IMAGES.items()
    }


def _check_image_allowed(settings: ContainerSettings, image: str) -> str:
    if not is_image_name(image):
        raise UsageError(f"agent.image: {clip(image, 100)!r} is not the name of an image.")
    patterns = settings.allowed or _default_image_patterns(settings)
    name = _ImageName.parse(image)
    if not any(map(name.matches, patterns)):
        raise UsageError(
            f"agent.image: {image} is not allowed here. Choose from {', '.join(patterns)}, "
            "or ask the operator to add it to PULLWRIGHT_SANDBOX_ALLOWED_IMAGES."
        )
    return str(name)


def _default_image_patterns(settings: ContainerSettings) -> list[str]:
    """Return patterns that allow any tag of the images that the worker would choose by itself."""
    templates = _image_templates(settings).values()
    names = (_ImageName.parse(template.replace("{version}", "*")) for template in templates)
    return list(dict.fromkeys(f"{name.registry}/{name.path}" for name in names))


def _digest_or_tag(suffix: str) -> str:
    return suffix[suffix.index("@") :] if "@" in suffix else suffix
