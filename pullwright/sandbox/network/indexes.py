"""The package indexes that the host's own pip, uv and npm use, which setup is given too.

Their credentials are never passed on.
"""

import asyncio
import contextlib
import html
import json
import os
import re
import shutil
import ssl
import time
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from pullwright.errors import UsageError
from pullwright.network.addresses import Endpoint
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.host import base_python, query_host

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_DOWNLOAD_LINK = re.compile(r'(?:href=|"tarball":\s*)"([^"]+\.(?:whl|tar\.gz|tgz)[^"]*)"')
_PIP_CONFIG_FILE = re.compile(r"^For variant '\w+', will try loading '(.+)'$", re.MULTILINE)
# The variables that say which pip and npm run, what their settings are, and where their config files lie.
_TOOL_VARIABLE = re.compile(r"(?i)(?:PIP|NPM_CONFIG|XDG)_.*|PATH|HOME|PREFIX|DESTDIR")
_PLAIN_OUTPUT = {"COLUMNS": "1000", "NO_COLOR": "1"}
_PROBE_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class PackageIndexes:
    """Where the host's package managers download from, and which certificates they trust."""

    python: list[str]  # URLs, the main one first
    trusted_hosts: list[str]  # pip's `trusted-host`
    npm: dict[str, str]  # URLs by npm's key: "registry" or "@scope:registry"
    certificates: str  # in PEM format


class _SettingsCache:
    """Remembers one tool's settings until a file or a variable that they come from changes.

    Asking pip and npm takes most of a CPU-second, which every install would otherwise pay.
    """

    def __init__(self) -> None:
        self._settings: dict[str, Any] | None = None
        self._sources: Sequence[str] = ()
        self._fingerprint: object = None

    def get(self) -> dict[str, Any] | None:
        return self._settings if self._fingerprint == _fingerprint(self._sources) else None

    def put(self, settings: dict[str, Any], sources: Sequence[str], asked_at_ns: int) -> None:
        """Keep the settings, unless a file was changed so lately that the tool may have missed it."""
        variables, change_times = _fingerprint(sources)
        if all(changed_at < asked_at_ns for changed_at in change_times if changed_at):
            self._settings, self._sources, self._fingerprint = settings, sources, (variables, change_times)


_pip_cache = _SettingsCache()
_npm_cache = _SettingsCache()
_pip_built_in_index = ""


async def find_indexes() -> PackageIndexes:
    """Read the indexes and certificates from the settings of the host's pip, uv and npm."""
    pip, npm = await asyncio.gather(_pip_settings(), _npm_settings())
    uv_main, uv_extra = _uv_indexes()
    pip_default = "" if "index-url" in pip else await _pip_default_index()
    main = _urls_without_logins([pip.get("index-url", ""), *uv_main, pip_default])[:1]
    registries = {
        key: _urls_without_logins([str(npm[key])]) for key in npm if key.split(":")[-1] == "registry"
    }
    ca_files = [*map(os.environ.get, CA_VARIABLES), pip.get("cert"), npm.get("cafile")]
    return PackageIndexes(
        python=_urls_without_logins([*main, *pip.get("extra-index-url", "").split(), *uv_main, *uv_extra]),
        trusted_hosts=pip.get("trusted-host", "").split(),
        npm={key: urls[0] for key, urls in registries.items() if urls},
        certificates=await asyncio.to_thread(_read_certificates, ca_files),
    )


def _urls_without_logins(urls: Iterable[str]) -> list[str]:
    """Return the web addresses among these, once each, with no login or query."""
    cleaned = []
    for url in urls:
        try:
            Endpoint.parse(url)
            parts = urlsplit(url)
        except ValueError:
            continue
        if parts.scheme in ("http", "https"):
            cleaned.append(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/")
    return list(dict.fromkeys(cleaned))


def _pip_programs() -> list[list[str | Path]]:
    """Return the ways to run pip, in the order in which they are asked."""
    return [[base_python(), "-I", "-m", "pip"], ["pip3"]]


async def _pip_settings() -> dict[str, str]:
    if (cached := _pip_cache.get()) is not None:
        return cached
    asked_at_ns = time.time_ns()
    config_files: list[str] = []
    for pip in _pip_programs():
        # With --verbose, pip also names the files that it looks for.
        output = await query_host(*pip, "config", "list", "--verbose", env=_PLAIN_OUTPUT)
        config_files += _PIP_CONFIG_FILE.findall(output)
        listing = _PIP_CONFIG_FILE.sub("", output).strip()
        if listing:
            break
    settings = _parse_pip_settings(listing)
    if config_files:
        chosen_file = os.environ.get("PIP_CONFIG_FILE", "")
        _pip_cache.put(settings, [*config_files, chosen_file, shutil.which("pip3") or ""], asked_at_ns)
    return settings


def _parse_pip_settings(listing: str) -> dict[str, str]:
    settings = {}
    for section in ("global", "install", ":env:"):  # later ones win
        for key, value in re.findall(rf"^{section}\.([\w-]+)=['\"](.*)['\"]$", listing, re.MULTILINE):
            settings[key] = value.replace("\\n", " ").strip()
    return settings


async def _pip_default_index() -> str:
    """Return the index that is built into pip. Asking is slow, and the answer never changes."""
    global _pip_built_in_index
    for pip in _pip_programs():
        if _pip_built_in_index:
            break
        usage = await query_host(*pip, "install", "--help", env=_PLAIN_OUTPUT)
        found = re.search(r"--index-url <url>.*?\(default:?\s+(\S+?)\)", usage, re.DOTALL)
        _pip_built_in_index = found[1] if found else ""
    return _pip_built_in_index


async def _npm_settings() -> dict[str, Any]:
    if (cached := _npm_cache.get()) is not None:
        return cached
    asked_at_ns = time.time_ns()
    output = await query_host("npm", "config", "list", "--json", "--no-update-notifier")
    try:
        settings = dict(json.loads(output))
    except ValueError:
        return {}
    if "userconfig" in settings and "globalconfig" in settings:
        # npm runs in the root folder, and takes the .npmrc there for a project's.
        config_files = [str(settings["userconfig"]), str(settings["globalconfig"]), "/.npmrc"]
        _npm_cache.put(settings, [*config_files, shutil.which("npm") or ""], asked_at_ns)
    return settings


def _fingerprint(paths: Sequence[str]) -> tuple[dict[str, str], list[int | None]]:
    """Return the variables that pip and npm read, and when each of these files last changed."""
    variables = {name: value for name, value in os.environ.items() if _TOOL_VARIABLE.fullmatch(name)}
    return variables, [_change_time(path) for path in paths]


def _change_time(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116 - Path would take an empty string for "."
    except OSError:
        return None


def _uv_indexes() -> tuple[list[str], list[str]]:
    """Return uv's main indexes and its extra ones. uv has no command that prints its settings."""
    main = [os.environ.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    extra = [url for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for url in os.environ.get(name, "").split()]
    for settings in _uv_config_files():
        for section in (settings, settings.get("pip", {})):
            main.append(section.get("index-url", ""))
            extra += section.get("extra-index-url", [])
        for index in settings.get("index", []):
            if index.get("explicit"):
                continue
            if index.get("default"):
                main.append(index.get("url", ""))
            else:
                extra.append(index.get("url", ""))
    name_prefix = re.compile(r"^[\w.-]+=")
    return [name_prefix.sub("", url) for url in main], [name_prefix.sub("", url) for url in extra]


def _uv_config_files() -> Iterable[dict[str, Any]]:
    folders = [os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "/etc/xdg", "/etc"]
    chosen = os.environ.get("UV_CONFIG_FILE")
    paths = [Path(chosen)] if chosen else [Path(folder, "uv", "uv.toml") for folder in folders]
    for path in paths:
        try:
            yield tomllib.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            continue


def _read_certificates(paths: Iterable[str | None]) -> str:
    """Return only the certificates in these files, since a PEM file may hold a private key too."""
    found = []
    for path in dict.fromkeys(filter(None, [ssl.get_default_verify_paths().openssl_cafile, *paths])):
        try:
            found += _CERTIFICATE.findall(Path(path).read_text(encoding="latin-1"))
        except OSError:
            continue
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))


class TrustedHosts:
    """The hosts that setup may reach even at a private address.

    They are the operator's hosts, the host's indexes, and the servers that those send downloads to. An index
    is probed for its download servers only once setup has used it.
    """

    def __init__(self, hosts: Sequence[Endpoint], indexes: PackageIndexes) -> None:
        # The pages of small packages that any mirror has. Setup has no say in which page is read.
        self._unprobed_pages = [f"{url}pip/" for url in indexes.python]
        self._unprobed_pages += [f"{url}ms" for url in indexes.npm.values()]
        self._hosts = {*hosts, *map(Endpoint.parse, self._unprobed_pages)}
        self._ca_data = indexes.certificates
        self._used: set[Endpoint] = set()
        self._probe_lock = asyncio.Lock()

    async def covers(self, target: Endpoint) -> bool:
        """Return whether the target is trusted, and if so record that setup has used it."""
        if not self._has(target):
            await self._probe_used_indexes()
        is_trusted = self._has(target)
        if is_trusted:
            self._used.add(target)
        return is_trusted

    def _has(self, target: Endpoint) -> bool:
        return any(host.covers(target) for host in self._hosts)

    async def _probe_used_indexes(self) -> None:
        async with self._probe_lock:
            for page in [page for page in self._unprobed_pages if Endpoint.parse(page) in self._used]:
                with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, OSError, UsageError):
                    await self._add_download_hosts(page)
                    self._unprobed_pages.remove(page)

    async def _add_download_hosts(self, page: str) -> None:
        tls = await asyncio.to_thread(ssl.create_default_context, cadata=self._ca_data or None)
        async with httpx.AsyncClient(
            transport=OutboundTransport(tls), follow_redirects=True, timeout=_PROBE_TIMEOUT_SECONDS
        ) as client:
            listing = await client.get(page, headers={"Accept": "text/html, application/json;q=0.9"})
            self._add_redirect_hosts(listing)
            if links := _DOWNLOAD_LINK.findall(listing.text):
                link = listing.url.join(html.unescape(links[-1]))
                self._hosts.add(Endpoint.parse(str(link)))
                async with client.stream("GET", link) as download:
                    self._add_redirect_hosts(download)

    def _add_redirect_hosts(self, response: httpx.Response) -> None:
        self._hosts.update(Endpoint.parse(str(step.url)) for step in (*response.history, response))
