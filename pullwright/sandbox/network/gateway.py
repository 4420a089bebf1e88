"""Gives a sandbox, which has no network of its own, access to the filtering proxy on its loopback."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pullwright.masking.secrets import mask
from pullwright.network.addresses import Endpoint
from pullwright.sandbox.base import CommandRequest, CommandResult, Mount, RunCommand, read_inside_script
from pullwright.sandbox.network.allowlist import DEFAULT_HOSTS
from pullwright.sandbox.network.credentials import CredentialInjector
from pullwright.sandbox.network.indexes import CA_VARIABLES, PackageIndexes, TrustedHosts, find_indexes
from pullwright.sandbox.network.proxy import FilteringProxy, RefusalReason
from pullwright.sandbox.scratch import scratch_folder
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


class NetworkGateway:
    """Runs the commands that need the network, for any back end."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.hosts = sorted(settings.hosts)
        self._registries = settings.registries
        self._withheld = settings.withheld
        self._operator_hosts = [
            parse_listed_host(host) for host in settings.hosts if host != _ANY_PUBLIC_HOST
        ]
        self._indexes: PackageIndexes | None = None

    @property
    def registries(self) -> list[str]:
        return sorted(registry.url for registry in self._registries)

    async def run(self, request: CommandRequest, run: RunCommand) -> CommandResult:
        """Run a command through `run`, with the proxy as its only way out."""
        if self._indexes is None:
            self._indexes = await find_indexes()
        indexes = self._indexes
        only = None
        if request.only_hosts is not None:
            only = [*self._operator_hosts, *map(Endpoint.parse, request.only_hosts)]
        trusted = TrustedHosts(self._operator_hosts, indexes)
        credentials = None
        async with contextlib.AsyncExitStack() as stack, scratch_folder() as private:
            if self._registries:
                credentials = await asyncio.to_thread(
                    CredentialInjector, self._registries, indexes.certificates
                )
                stack.push_async_callback(credentials.aclose)
                indexes = replace(indexes, certificates=credentials.certificates)
            allowed = self._allowed_hosts(request) if only is None else only
            proxy = FilteringProxy(trusted.covers, only, credentials, allowed)
            folder = _write_network_files(private / "network", indexes)
            connected = replace(
                request,
                command=f"{_START_BRIDGE}; {request.command}",
                env={**_network_variables(indexes), **request.env},
                mounts=[*request.mounts, Mount(folder, _MOUNT_POINT)],
            )
            async with proxy.listening(folder / "proxy.sock"):
                result = await run(connected)
        return await self._with_network_report(request, result, proxy, credentials)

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
        credentials: CredentialInjector | None,
    ) -> CommandResult:
        """Add to a result which hosts the command reached, and what it was denied."""
        notes = list(proxy.problems.values())
        if credentials:
            notes += credentials.problems.values()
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
    """Summarize the refused hosts, in one clause for each reason."""
    by_reason = {reason: [host for host in refused if refused[host] is reason] for reason in RefusalReason}
    return [
        f"the network filter {reason.explain(hosts[:_MAX_NAMED_HOSTS])}"
        for reason, hosts in by_reason.items()
        if hosts
    ]


def _write_network_files(folder: Path, indexes: PackageIndexes) -> Path:
    """Create the folder that the sandbox sees at `_MOUNT_POINT`."""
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


def _network_variables(indexes: PackageIndexes) -> dict[str, str]:
    """Return the variables that point package managers at the proxy, and at the host's indexes."""
    proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    # uv writes the address into its lock file as given, and the usual spelling has no last slash.
    python = [url.rstrip("/") for url in indexes.python]
    main, extra = " ".join(python[:1]), " ".join(python[1:])
    environment = {
        **dict.fromkeys(proxies, f"http://127.0.0.1:{_PROXY_PORT}"),
        **dict.fromkeys(CA_VARIABLES, f"{_MOUNT_POINT}/ca.pem" if indexes.certificates else ""),
        **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), main),
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), extra),
        "PIP_NO_INPUT": "1",  # or it would ask for a login, and crash
        "PIP_TRUSTED_HOST": " ".join(indexes.trusted_hosts),
        "NPM_CONFIG_USERCONFIG": f"{_MOUNT_POINT}/npmrc",
    }
    return {name: value for name, value in environment.items() if value}
