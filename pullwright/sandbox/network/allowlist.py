"""The public hosts that setup may reach by default: the usual ones, and those that lock files name."""

import json
import re
from asyncio import to_thread
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from packageurl.contrib.purl2url import get_download_url, get_repo_url

from pullwright.git.repository import GitEntry, Repository
from pullwright.network.addresses import Endpoint
from pullwright.sandbox.base import MB
from pullwright.text import decode

# The package URL types whose public registries are allowed. Their addresses come from packageurl. The
# servers that pip's and npm's own indexes send downloads to are found by `TrustedHosts`.
_REGISTRY_TYPES = (
    "pypi",
    "npm",
    "golang",
    "cargo",
    "maven",
    "gem",
    "nuget",
    "composer",
    "hex",
    "pub",
    "conda",
)
# These serve their index, files and checksums from several names in one domain.
_WHOLE_DOMAIN_TYPES = ("golang", "cargo", "gem", "nuget", "composer", "hex")
_TOOLCHAIN_DOMAINS = ("gradle.org", "yarnpkg.com")
_TOOLCHAIN_DOWNLOADS = (
    *("www.python.org", "bootstrap.pypa.io", "install.python-poetry.org", "astral.sh", "releases.astral.sh"),
    *("nodejs.org", "get.pnpm.io", "bun.sh", "dl.deno.land"),
    *("go.dev", "dl.google.com"),
    *("static.rust-lang.org", "sh.rustup.rs"),
    *("api.foojay.io", "api.adoptium.net"),
    *("cache.ruby-lang.org", "getcomposer.org"),
    *("dot.net", "builds.dotnet.microsoft.com"),
    # Gradle, JDKs, uv's Pythons and most prebuilt native modules are release assets on GitHub.
    *("github.com", "codeload.github.com", "raw.githubusercontent.com"),
    *("objects.githubusercontent.com", "release-assets.githubusercontent.com"),
)


@dataclass(frozen=True)
class _Domain(Endpoint):
    """A host and all its subdomains."""

    def covers(self, target: Endpoint) -> bool:
        return f".{target.host}".endswith(f".{self.host}") and self.port == target.port


def _default_hosts() -> Iterator[Endpoint]:
    hosts, domains = list(_TOOLCHAIN_DOWNLOADS), list(_TOOLCHAIN_DOMAINS)
    for kind in _REGISTRY_TYPES:
        package = f"pkg:{kind}/example.com/name@1.0"
        if url := get_download_url(package) or get_repo_url(package):
            host = Endpoint.parse(url).host
            hosts.append(host)
            if kind in _WHOLE_DOMAIN_TYPES:
                domains.append(".".join(host.split(".")[-2:]))
    for port in 443, 80:
        yield from (Endpoint(host, port) for host in hosts)
        yield from (_Domain(domain, port) for domain in domains)


DEFAULT_HOSTS = tuple(_default_hosts())
# Go's module proxy redirects large modules there. Anyone can own a bucket, so only Go projects get it.
_GO_STORAGE = "https://storage.googleapis.com"

_MAX_LOCK_BYTES = 100 * MB  # of all lock files together
_URL = r"""https?://[^\s"'<>\\]+"""
# Only the fields that say where a package comes from count. Lock files also copy home pages, funding links
# and deprecation notices, which a package's author chooses.
_JSON_LOCKS = (
    *("package-lock.json", "npm-shrinkwrap.json", "Pipfile.lock"),
    *("composer.lock", "Package.resolved", "deno.lock"),
)
_JSON_SOURCES = {"resolved", "version", "tarball", "url", "git", "file", "location", "repositoryURL"}
_JSON_METADATA = {"funding", "support", "authors", "extra", "license", "licenses", "engines", "bin"}
_TEXT_LOCKS = {
    ("yarn.lock",): rf'^ +(?:resolved|resolution:) "?(?:\S*?[@+=])??({_URL})',
    ("pnpm-lock.yaml",): rf"""(?:^ +resolution: \{{(?:[^\n]*, )?|^ +)(?:tarball|repo): ['"]?({_URL})""",
    ("bun.lock",): rf'^ +"[^"\n]+": \["(?:[^"\n]+", "|[^"\n]+?@(?:git\+)?)({_URL})',
    ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Cargo.lock"): (
        rf"""(?:^|[{{,] ?)(?:url|git|index|registry|source) = ["'](?:\w+\+)?({_URL})"""
    ),
    ("Gemfile.lock", "gems.locked", "*.gemfile.lock"): rf"^ +remote: ({_URL})",
    ("*requirements*.txt", "*requirements*.lock", "*constraints*.txt", "requirements/*.txt"): (
        rf"^[^#\n]*?({_URL})"
    ),
    ("pixi.lock", "conda-lock.yml", "pubspec.lock"): rf'^[ -]+(?:url|conda|pypi): "?(?:git\+)?({_URL})',
    ("mix.lock",): rf'\{{:git, "({_URL})',
    ("go.sum", "go.work.sum"): r"^([a-z0-9.-]+)[/ ]",
}


async def lock_file_hosts(repo: Repository, files: Iterable[GitEntry]) -> list[str]:
    """Return the `host:port` of each server that the lock files among `files` download from."""
    locks = [file for file in files if is_lock_file(file.path)]
    sizes = await repo.sizes(lock.id for lock in locks)
    chosen, bytes_left = [], _MAX_LOCK_BYTES
    for lock in sorted(locks, key=lambda lock: lock.path.count("/")):
        if lock.id in sizes and sizes[lock.id] <= bytes_left:
            chosen.append(lock)
            bytes_left -= sizes[lock.id]
    blobs = await repo.read_blobs(lock.id for lock in chosen)

    def parse_all() -> set[str]:
        return {host for lock in chosen for host in hosts_in_lock_file(lock.path, decode(blobs[lock.id]))}

    return sorted(await to_thread(parse_all))


def hosts_in_lock_file(path: str, text: str) -> set[str]:
    """Return the `host:port` of each server that one lock file downloads from."""
    hosts = set()
    for origin in {"/".join(url.split("/", 3)[:3]).rstrip(",}") for url in _download_urls(path, text)}:
        with suppress(ValueError):  # such as a host that is a variable
            hosts.add(str(Endpoint.parse(origin)))
    return hosts


def is_lock_file(path: str) -> bool:
    return any(_matches_name(path, names) for names in (_JSON_LOCKS, *_TEXT_LOCKS))


def _matches_name(path: str, names: Iterable[str]) -> bool:
    name = path.rpartition("/")[2]
    return any(
        fnmatchcase(f"/{path}", f"*/{each}") if "/" in each else fnmatchcase(name, each) for each in names
    )


def _download_urls(path: str, text: str) -> list[str]:
    if _matches_name(path, _JSON_LOCKS):
        try:
            return list(_json_urls(json.loads(text)))
        except (ValueError, RecursionError):
            return []  # its package manager cannot read it either, and will say so
    if _matches_name(path, ["yarn.lock"]):
        # Yarn 2 and later percent-encode the URL of a package from another registry.
        text = re.sub(r"__archiveUrl=\S+", lambda found: unquote(found[0]), text)
    pattern = next((pattern for names, pattern in _TEXT_LOCKS.items() if _matches_name(path, names)), None)
    found = re.findall(pattern, text, re.MULTILINE) if pattern else []
    if path.endswith(".sum"):
        # A module that the proxy does not have is fetched from the host that its path starts with.
        return [_GO_STORAGE, *(f"https://{host}" for host in found)]
    return found


def _json_urls(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if key == "remote":  # Deno lists its downloads as keys
                yield from _json_urls(name, "url")
            elif name not in _JSON_METADATA:
                yield from _json_urls(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _json_urls(item, key)
    elif isinstance(value, str) and key in _JSON_SOURCES:
        yield from re.findall(rf"^(?:git\+)?({_URL})", value)
