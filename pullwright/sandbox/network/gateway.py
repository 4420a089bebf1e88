"""Runs a command that has no network of its own with the filtering proxy on its loopback."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from pullwright.masking.secrets import mask
from pullwright.sandbox.base import CommandResult, Mount, Request
from pullwright.sandbox.network.addresses import Endpoint, listed_host
from pullwright.sandbox.network.allowlist import DEFAULT_HOSTS
from pullwright.sandbox.network.indexes import CA_VARIABLES, Indexes, find_indexes
from pullwright.sandbox.network.listing import Listing
from pullwright.sandbox.network.logins import Logins
from pullwright.sandbox.network.proxy import Proxy, Refusal
from pullwright.sandbox.network.registries import Registry
from pullwright.sandbox.scratch import scratch_folder

_FOLDER = "/pullwright/network"
_PORT = 3128
_ANY_PUBLIC_HOST = "*"
_MAX_NAMED_HOSTS = 5
_ENDS = f"{_FOLDER}/proxy.sock {_PORT}"
# Some images have no Python.
_BRIDGE = (
    f"if command -v python3 >/dev/null; then python3 -I -S {_FOLDER}/bridge.py {_ENDS}; "
    f"else perl {_FOLDER}/bridge.pl {_ENDS}; fi || exit"
)


class Gateway:
    def __init__(
        self, hosts: Sequence[str], registries: Sequence[Registry], withheld: Mapping[Endpoint, str]
    ) -> None:
        self.hosts = sorted(hosts)
        self._registries = registries
        self._withheld = withheld
        self._hosts = [listed_host(host) for host in hosts if host != _ANY_PUBLIC_HOST]
        self._indexes: Indexes | None = None

    @property
    def registries(self) -> list[str]:
        return sorted(registry.url for registry in self._registries)

    async def run(
        self, request: Request, run: Callable[[Request], Awaitable[CommandResult]]
    ) -> CommandResult:
        indexes = self._indexes = self._indexes or await find_indexes()
        only = (
            None if request.only_hosts is None else [*self._hosts, *map(Endpoint.parse, request.only_hosts)]
        )
        listing, logins = Listing(self._hosts, indexes), None
        async with contextlib.AsyncExitStack() as stack, scratch_folder() as private:
            if self._registries:
                logins = await asyncio.to_thread(Logins, self._registries, indexes.certificates)
                stack.push_async_callback(logins.aclose)
                indexes = replace(indexes, certificates=logins.certificates)
            proxy = Proxy(listing.covers, only, logins, only if only is not None else self._allowed(request))
            folder = _furnish(private / "network", indexes)
            connected = replace(
                request,
                command=f"{_BRIDGE}; {request.command}",
                env={**_environment(indexes), **request.env},
                mounts=[*request.mounts, Mount(folder, _FOLDER)],
            )
            async with proxy.listening(folder / "proxy.sock"):
                result = await run(connected)
        noted = [*proxy.problems.values(), *(logins.problems.values() if logins else ())]
        tried = [] if result.ok else [*proxy.reached, *proxy.refused]
        withheld = sorted({self._withheld[target] for target in tried if target in self._withheld})
        noted += [f"pullwright: {reason}." for reason in withheld]
        problems = "".join(f"\n{problem}\n" for problem in noted)
        if problems and request.echo:
            await asyncio.to_thread(request.echo.stderr, problems.encode())
        output, hosts = result.output + problems, sorted(map(str, proxy.reached))
        refusal = mask("; ".join([*withheld, *_refusals(proxy.refused)]))
        return result.model_copy(
            update={"command": request.command, "output": output, "hosts": hosts, "refusal": refusal}
        )

    def _allowed(self, request: Request) -> list[Endpoint] | None:
        """Return the public hosts that a base's set-up may reach, or None for all."""
        if _ANY_PUBLIC_HOST in self.hosts:
            return None
        return [*DEFAULT_HOSTS, *map(Endpoint.parse, request.extra_hosts)]


def _refusals(refused: Mapping[Endpoint, Refusal]) -> list[str]:
    """Summarize the refused hosts, in one clause for each reason."""
    by_reason = {reason: [host for host in refused if refused[host] is reason] for reason in Refusal}
    return [
        f"the network filter {reason.explain(hosts[:_MAX_NAMED_HOSTS])}"
        for reason, hosts in by_reason.items()
        if hosts
    ]


def _furnish(folder: Path, indexes: Indexes) -> Path:
    inside = files("pullwright.sandbox.inside")
    contents = {
        **{name: (inside / name).read_text(encoding="utf-8") for name in ("bridge.py", "bridge.pl")},
        "ca.pem": indexes.certificates,
        "npmrc": "".join(f"{key}={url}\n" for key, url in indexes.npm.items()),
    }
    folder.mkdir()
    folder.chmod(0o755)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o644)
    return folder


def _environment(indexes: Indexes) -> dict[str, str]:
    proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    # uv writes the address into its lock file as given, and the usual spelling has no last slash.
    python = [url.rstrip("/") for url in indexes.python]
    main, extra = " ".join(python[:1]), " ".join(python[1:])
    environment = {
        **dict.fromkeys(proxies, f"http://127.0.0.1:{_PORT}"),
        **dict.fromkeys(CA_VARIABLES, f"{_FOLDER}/ca.pem" if indexes.certificates else ""),
        **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), main),
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), extra),
        "PIP_NO_INPUT": "1",  # or it would ask for a login, and crash
        "PIP_TRUSTED_HOST": " ".join(indexes.trusted_hosts),
        "NPM_CONFIG_USERCONFIG": f"{_FOLDER}/npmrc",
    }
    return {name: value for name, value in environment.items() if value}
