"""Knows what well-known actions, service containers and job containers do. None of them is ever run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pullwright.config import Service
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import parse_version
from pullwright.sandbox.recipes.workflows.script import resolve_path
from pullwright.sandbox.tree import SourceTree, first_match

_VERSION_INPUTS = {
    "python": ("python-version", "python_version"),
    "node": ("node-version", "node_version"),
    "go": ("go-version",),
    "java": ("java-version",),
    "ruby": ("ruby-version",),
    "dotnet": ("dotnet-version",),
    "rust": ("toolchain",),
}
_IMAGE_LANGUAGES = {"golang": "go", "openjdk": "java", "eclipse-temurin": "java"}
_SERVICE_NAMES = {"postgres": r"postgres|postgis|pgvector|timescale", "redis": r"redis|valkey"}
# These provide a toolchain or a package manager, or keep and report results.
_HARMLESS = re.compile(
    r"^actions/|^github/|step-security/|codecov|coveralls|cache|upload|report|summary|matcher|annotat|comment|tmate"
    r"|setup-(?:uv|ruby|gradle|dotnet)|toolchain|poetry|pdm|hatch|/nox$|pnpm/|corepack|alls-green|changed-files|filter"
)
_INSTALLS_DEPENDENCIES = re.compile(r"install|conda|mamba|pixi|bootstrap|prepare|setup(?:-env\w*)?$")


@dataclass(frozen=True)
class ActionEffect:
    """What stands in for an action."""

    script: str = ""  # commands that do the same
    versions: Mapping[str, str] = field(default_factory=dict)
    service: Service | None = None
    installs_dependencies: bool = False  # so that convention's setup must stand in for it
    is_known: bool = True


def action_effect(uses: str, inputs: Mapping[str, str], repository: SourceTree) -> ActionEffect:
    """Return what stands in for an action of another repository."""
    name, _, revision = uses.lower().partition("@")
    if name.endswith("/rust-toolchain") and re.fullmatch(r"nightly|beta|1\.[\d.]+", revision):
        inputs = {"toolchain": revision, **inputs}
    if runtime := first_match(r"^node@(.+)", inputs.get("runtime", "")):  # as pnpm's action takes it
        inputs = {"node-version": runtime, **inputs}
    versions = {
        language: version
        for language, keys in _VERSION_INPUTS.items()
        for key in keys
        if (version := toolchain_version(language, inputs.get(key) or _file_version(inputs, key, repository)))
    }
    if (script := _equivalent_script(name, inputs)) is not None:
        return ActionEffect(script, versions)
    if service := built_in_service(name.partition("/")[2]):
        return ActionEffect(service=service)
    is_harmless = bool(_HARMLESS.search(name)) and not name.endswith("-install")
    installs = inputs.get("bundler-cache") == "true" or (
        not is_harmless and bool(_INSTALLS_DEPENDENCIES.search(name))
    )
    return ActionEffect(versions=versions, installs_dependencies=installs, is_known=is_harmless)


def _equivalent_script(name: str, inputs: Mapping[str, str]) -> str | None:
    version = first_match(r"^v?(\d[\d.]*)$", inputs.get("version", ""))
    pin, source = f"@{version}" if version else "", inputs.get("src", ".")
    match name.split("/"):
        case ["pre-commit", "action"] | [_, "prek-action"]:
            return f"pre-commit run {inputs.get('extra_args', inputs.get('extra-args', ''))}"
        case [_, "ruff-action"]:
            return f"uvx ruff{pin} {inputs.get('args', 'check')} {source}"
        case ["psf", "black"]:
            return f"uvx black{pin} {inputs.get('options', '--check --diff')} {source}"
        case ["isort", "isort-action"]:
            options = inputs.get("configuration", "--check-only --diff")
            return f"uvx isort {options} {inputs.get('sort-paths', '.')}"
        case ["actions-rs", "cargo"]:
            return f"cargo {inputs.get('command', '')} {inputs.get('args', '')}"
        case ["pnpm", "action-setup"] if inputs.get("run_install", "false") not in ("false", "null", ""):
            return "pnpm install"
        case ["oven-sh", "setup-bun"]:
            return "npm install --global bun"
        case [_, "retry" | "wretry.action"] if "command" in inputs:
            return inputs["command"]
        case [_, "xvfb-action" | "setup-xvfb" | "headless-gui"]:
            return inputs.get("run", "")
    return None


def _file_version(inputs: Mapping[str, str], key: str, repository: SourceTree) -> str:
    """Return the version in go.mod, or in a file that holds nothing else. Detection reads other manifests."""
    path = resolve_path(".", inputs.get(f"{key}-file") or "/")
    if path and path.endswith("go.mod"):  # whose version is only a minimum to detection
        text = repository.text(path)
        return first_match(r"(?m)^toolchain go([\d.]+)", text) or first_match(r"(?m)^go ([\d.]+)", text) or ""
    return first_match(r"\A\s*(\S+)\s*\Z", repository.text(path)) or "" if path else ""


def toolchain_version(language: str, text: str) -> str | None:
    """Return the version that a `setup-*` input names, or None if it leaves the choice open."""
    # Of several, the last is the default. One that cannot be provided, such as PyPy, is passed over.
    versions = (_single_version(language, line.strip().lower()) for line in reversed(text.splitlines()))
    return next(filter(None, versions), None)


def _single_version(language: str, text: str) -> str | None:
    releases = LANGUAGES[language].releases
    if language == "node" and (alias := re.fullmatch(r"lts(?:/\*|/-(\d))?|latest|current|node", text)):
        return str(max(map(int, releases.series)) - 2 * int(alias[1] or 0))
    found = re.fullmatch(
        r"(?:v|[~^]|ruby-|python|cpython-)?(\d{1,3}(?:\.\d{1,4}){0,2})(?:\.[x*])*(?:-dev)?", text
    )
    if not found:
        return None
    version = "8" if language == "java" and found[1] == "1.8" else found[1]
    names_series = version.count(".") >= releases.series[0].count(".")
    return version if names_series and parse_version(version) >= releases.oldest else None


def image_versions(image: str) -> dict[str, str]:
    """Return the toolchain version in an image's name, such as `python:3.12-slim`."""
    name, _, tag = image.rpartition("/")[2].partition(":")
    language = _IMAGE_LANGUAGES.get(name, name)
    version = toolchain_version(language, tag.partition("-")[0]) if language in LANGUAGES else None
    return {language: version} if version else {}


def built_in_service(text: str, ports: list[str] | None = None) -> Service | None:
    """Return the built-in service that an image or an action provides, on the port that it is mapped to."""
    name = next((name for name, pattern in _SERVICE_NAMES.items() if re.search(pattern, text)), None)
    if not name:
        return None
    service = Service.model_validate(name)
    mapped = first_match(rf"\b(\d{{4,5}}):{service.port}\b", " ".join(ports or ()))
    return (
        service.model_copy(update={"port": int(mapped)})
        if mapped and 1024 <= int(mapped) <= 65535
        else service
    )
