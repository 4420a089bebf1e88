"""Gives a sandbox, which has no network of its own, the filtering proxy and the host's package indexes.

The indexes are those that the host's own pip, uv and npm use. Their credentials are never passed on.
"""

import asyncio
import contextlib
import html
import json
import os
import re
import ssl
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.network.addresses import Endpoint
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.base import CommandRequest, CommandResult, Mount, RunCommand, read_inside_script
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.host import base_python, query_host
from pullwright.sandbox.network.allowlist import DEFAULT_HOSTS
from pullwright.sandbox.network.credentials import CredentialInjector
from pullwright.sandbox.network.mirror import MirrorRedirector, MirrorRoutes
from pullwright.sandbox.network.proxy import FilteringProxy, RefusalReason
from pullwright.sandbox.settings import SandboxSettings, parse_listed_host

_MOUNT_POINT = "/pullwright/network"
_PROXY_PORT = 3128
_ANY_PUBLIC_HOST = "*"
_MAX_NAMED_HOSTS = 5
_BRIDGE_ARGUMENTS = f"{_MOUNT_POINT}/proxy.sock {_PROXY_PORT}"
# The bridge forwards a loopback port to the proxy's unix socket. Some images have no Python.
_START_BRIDGE = (
    f"if command -v python3 >/dev/null; then python3 -I -S {_MOUNT_POINT}/bridge.py {_BRIDGE_ARGUMENTS}; "
    f"else perl {_MOUNT_POINT}/bridge.pl {_BRIDGE_ARGUMENTS}; fi || exit"
)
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
_PROBE_TIMEOUT_SECONDS = 10
_pip_built_in_index = ""


@dataclass(frozen=True)
class PackageIndexes:
    """Where the host's package managers download from, and which certificates they trust."""

    python: list[str]  # URLs, the main one first
    trusted_hosts: list[str]  # pip's `trusted-host`
    npm: dict[str, str]  # URLs by npm's key: "registry" or "@scope:registry"
    certificates: str  # in PEM format


class NetworkGateway:
    """Runs the commands that need the network, for any back end."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.hosts = sorted(settings.hosts)
        self._registries = settings.registries
        self._withheld = settings.withheld
        self._operator_hosts = [
            parse_listed_host(host) for host in settings.hosts if host != _ANY_PUBLIC_HOST
        ]
        # Read once for each sandbox, and no more rarely: a version manager can switch tools at any time.
        self._indexes: PackageIndexes | None = None

    @property
    def registries(self) -> list[str]:
        return sorted(registry.url for registry in self._registries)

    async def run(self, request: CommandRequest, run: RunCommand) -> CommandResult:
        """Run a command through `run`, with the proxy as its only way out."""
        indexes = self._indexes = self._indexes or await find_indexes()
        only = None
        if request.only_hosts is not None:
            only = [*self._operator_hosts, *map(Endpoint.parse, request.only_hosts)]
        trusted = TrustedHosts(self._operator_hosts, indexes)
        routes = await asyncio.to_thread(MirrorRoutes.find, request.tree, indexes.python, indexes.npm)
        credentials = mirrors = None
        async with contextlib.AsyncExitStack() as stack, scratch_folder() as private:
            if self._registries:
                credentials = await asyncio.to_thread(
                    CredentialInjector, self._registries, indexes.certificates
                )
                stack.push_async_callback(credentials.aclose)
                indexes = replace(indexes, certificates=credentials.certificates)
            if routes:
                mirrors = await asyncio.to_thread(
                    MirrorRedirector, routes, self._registries, indexes.certificates
                )
                stack.push_async_callback(mirrors.aclose)
                indexes = replace(indexes, certificates=mirrors.certificates)
            allowed = self._allowed_hosts(request) if only is None else only
            proxy = FilteringProxy(trusted.covers, only, credentials, allowed, mirrors)
            folder = _write_network_files(private / "network", indexes)
            connected = replace(
                request,
                command=f"{_START_BRIDGE}; {request.command}",
                env={**_network_variables(indexes, routes), **request.env},
                mounts=[*request.mounts, Mount(folder, _MOUNT_POINT)],
            )
            async with proxy.listening(folder / "proxy.sock"):
                result = await run(connected)
        problems = [
            problem for each in (proxy, credentials, mirrors) if each for problem in each.problems.values()
        ]
        return await self._with_network_report(request, result, proxy, problems)

    def _allowed_hosts(self, request: CommandRequest) -> list[Endpoint] | None:
        """Return the public hosts that a base's setup may reach, or None for all."""
        if _ANY_PUBLIC_HOST in self.hosts:
            return None
        return [*DEFAULT_HOSTS, *map(Endpoint.parse, request.extra_hosts)]

    async def _with_network_report(
        self,
        request: CommandRequest,
        result: CommandResult,
        proxy: FilteringProxy,
        notes: list[str],
    ) -> CommandResult:
        """Add to a result which hosts the command reached, and what it was denied."""
        tried = [] if result.ok else [*proxy.reached, *proxy.refused]
        withheld = sorted({self._withheld[target] for target in tried if target in self._withheld})
        notes += [f"pullwright: {reason}." for reason in withheld]
        problems = "".join(f"\n{problem}\n" for problem in notes)
        if problems and request.echo:
            await asyncio.to_thread(request.echo.stderr, problems.encode())
        output, hosts = result.output + problems, sorted(map(str, proxy.reached))
        refusal = mask("; ".join([*withheld, *_summarize_refusals(proxy.refused)]))
        return result.model_copy(
            update={"command": request.command, "output": output, "hosts": hosts, "refusal": refusal}
        )


def _summarize_refusals(refused: Mapping[Endpoint, RefusalReason]) -> list[str]:
    by_reason = {reason: [host for host in refused if refused[host] is reason] for reason in RefusalReason}
    return [
        f"the network filter {reason.explain(hosts[:_MAX_NAMED_HOSTS])}"
        for reason, hosts in by_reason.items()
        if hosts
    ]


def _write_network_files(folder: Path, indexes: PackageIndexes) -> Path:
    contents = {
        "bridge.py": read_inside_script("bridge.py"),
        "bridge.pl": read_inside_script("bridge.pl"),
        "ca.pem": indexes.certificates,
        "npmrc": "".join(f"{key}={url}\n" for key, url in indexes.npm.items()),
    }
    folder.mkdir()
    folder.chmod(0o755)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o644)
    return folder


def _network_variables(indexes: PackageIndexes, routes: MirrorRoutes | None) -> dict[str, str]:
    """Return the variables that point package managers at the proxy, and at the host's indexes."""
    proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    # uv writes the address into its lock file as given, and the usual spelling has no last slash.
    python = [url.rstrip("/") for url in indexes.python]
    main, extra = " ".join(python[:1]), " ".join(python[1:])
    environment = {
        **dict.fromkeys(proxies, f"http://127.0.0.1:{_PROXY_PORT}"),
        **dict.fromkeys(CA_VARIABLES, f"{_MOUNT_POINT}/ca.pem" if indexes.certificates else ""),
        "PIP_INDEX_URL": main,
        "UV_DEFAULT_INDEX": "" if routes and routes.hide_from_uv else main,
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), extra),
        "PIP_NO_INPUT": "1",  # or it would ask for a login, and crash
        "PIP_TRUSTED_HOST": " ".join(indexes.trusted_hosts),
        "NPM_CONFIG_USERCONFIG": f"{_MOUNT_POINT}/npmrc",
    }
    return {name: value for name, value in environment.items() if value}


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


async def _query_pip(*arguments: str) -> str:
    plain = {"COLUMNS": "1000", "NO_COLOR": "1"}
    output = await query_host(base_python(), "-I", "-m", "pip", *arguments, env=plain)
    return output or await query_host("pip3", *arguments, env=plain)


async def _pip_settings() -> dict[str, str]:
    listing = await _query_pip("config", "list")
    settings = {}
    for section in ("global", "install", ":env:"):  # later ones win
        for key, value in re.findall(rf"^{section}\.([\w-]+)=['\"](.*)['\"]$", listing, re.MULTILINE):
            settings[key] = value.replace("\\n", " ").strip()
    return settings


async def _pip_default_index() -> str:
    """Return the index that is built into pip. Asking is slow, and the answer never changes."""
    global _pip_built_in_index
    if not _pip_built_in_index:
        usage = await _query_pip("install", "--help")
        found = re.search(r"--index-url <url>.*?\(default:?\s+(\S+?)\)", usage, re.DOTALL)
        _pip_built_in_index = found[1] if found else ""
    return _pip_built_in_index


async def _npm_settings() -> dict[str, Any]:
    try:
        return dict(json.loads(await query_host("npm", "config", "list", "--json", "--no-update-notifier")))
    except ValueError:
        return {}


def _uv_indexes() -> tuple[list[str], list[str]]:
    """Return uv's main indexes and its extra ones. uv has no command that prints its settings."""
    main = [os.environ.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    extra = [url for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for url in os.environ.get(name, "").split()]
    for settings in _uv_config_files():
        for section in (settings, settings.get("pip", {})):
            main.append(section.get("index-url", ""))
            extra += section.get("extra-index-url", [])
        for index in settings.get("index", []):
            if not index.get("explicit"):
                urls = main if index.get("default") else extra
                urls.append(index.get("url", ""))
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
