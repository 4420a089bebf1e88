"""Container images' names: which suit a toolchain, and which a repository may ask for."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pullwright.errors import UsageError
from pullwright.sandbox.base import ToolchainVersions
from pullwright.sandbox.settings import ContainerSettings
from pullwright.text import clip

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
_NAME = re.compile(
    rf"(?:{_NAME_PART}:\d+/)?{_NAME_PART}(?:/{_NAME_PART})*(?::\w[\w.-]*)?(?:@sha256:[0-9a-f]{{64}})?", re.A
)
_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9}){0,3}", re.A)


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
    return len(text) < 400 and bool(_NAME.fullmatch(text))


def image_candidates(
    settings: ContainerSettings, toolchains: ToolchainVersions, image: str | None
) -> list[str]:
    """Return the names of the images to try, the best first. Raises UsageError if `image` is not allowed.

    A version that no image has falls back to the toolchain's default version.
    """
    if image:
        return [_check_allowed(settings, image)]
    toolchain = next((name for name in toolchains if name in BUILT_IN_IMAGES), "default")
    template, default_version = _templates(settings)[toolchain], BUILT_IN_IMAGES[toolchain][1]
    asked = toolchains.get(toolchain) or ""
    versions = [asked, default_version] if _VERSION.fullmatch(asked) else [default_version]
    names = (_ImageName.parse(template.replace("{version}", version)) for version in versions)
    return list(dict.fromkeys(map(str, names)))


def _templates(settings: ContainerSettings) -> dict[str, str]:
    """Return each toolchain's image template. The operator's default image replaces the public ones."""
    default = settings.images.get("default")
    return {
        name: settings.images.get(name) or default or image for name, (image, _) in BUILT_IN_IMAGES.items()
    }


def _check_allowed(settings: ContainerSettings, image: str) -> str:
    if not is_image_name(image):
        raise UsageError(f"agent.image: {clip(image, 100)!r} is not the name of an image.")
    patterns = settings.allowed or _default_patterns(settings)
    name = _ImageName.parse(image)
    if not any(map(name.matches, patterns)):
        raise UsageError(
            f"agent.image: {image} is not allowed here. Choose from {', '.join(patterns)}, "
            "or ask the operator to add it to PULLWRIGHT_SANDBOX_ALLOWED_IMAGES."
        )
    return str(name)


def _default_patterns(settings: ContainerSettings) -> list[str]:
    """Return patterns that allow any tag of the images that the worker would choose by itself."""
    templates = _templates(settings).values()
    names = (_ImageName.parse(template.replace("{version}", "*")) for template in templates)
    return list(dict.fromkeys(f"{name.registry}/{name.path}" for name in names))


def _digest_or_tag(suffix: str) -> str:
    return suffix[suffix.index("@") :] if "@" in suffix else suffix
