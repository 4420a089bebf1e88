"""Checks that each kind of traffic gets through the proxy and trusts the CA.

The requests carry no credentials: any response from the far end shows that the route is open.
"""

import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from urllib.parse import urlsplit

import httpx

from app.diagnostics import Diagnostic, failed, ok, skipped
from pullwright.git.errors import GitError, RemoteUnauthorized
from pullwright.git.remote import Remote, list_remote_branches
from pullwright.git.repository import Repository
from pullwright.model.address import ModelAddress
from pullwright.model.settings import ModelSettings
from pullwright.network.outbound import create_tls_context, has_proxy, private_ca, proxy_for, without_login
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest, ResourceLimits, SandboxError
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.network.gateway import find_indexes
from pullwright.settings import Settings
from pullwright.text import clip

_TIMEOUT_SECONDS = 20
_SETUP_CHECK = "Set-up"
_FETCH_SCRIPT = f"""
import sys, urllib.error, urllib.request
try:
    urllib.request.urlopen(sys.argv[1], timeout={_TIMEOUT_SECONDS})
except urllib.error.HTTPError:
    pass
except OSError as error:
    sys.exit(str(error))
"""
_Probe = Callable[[str], Awaitable[str | None]]  # takes a URL, and returns what went wrong


async def check_network(settings: Settings) -> AsyncIterator[Diagnostic]:
    """Try the routes to GitHub, the model and the package index, if a proxy or private CA is set."""
    if not (has_proxy() or private_ca()):
        yield skipped("Network", "No proxy or private CA is set.")
        return
    async with httpx.AsyncClient(
        transport=OutboundTransport(create_tls_context()), timeout=_TIMEOUT_SECONDS
    ) as client:
        get = partial(_probe_http, client)
        routes: list[tuple[str, str, _Probe]] = [
            ("GitHub's API", settings.api_url, get),
            ("git", f"{settings.github_url}/pullwright/doctor.git", _probe_git),
            ("Git LFS", f"{settings.github_url}/pullwright/doctor.git/info/lfs", get),
        ]
        if model := settings.model_settings():
            routes.append(("Model server", ModelAddress(model).url, get))
        if isinstance(endpoint := settings.index_settings(settings.data_dir).embeddings, ModelSettings):
            routes.append(("Embeddings", ModelAddress(endpoint).url, get))
        for name, url, probe in routes:
            yield await _check_route(name, url, probe)
    if not (indexes := (await find_indexes()).python):
        yield skipped(_SETUP_CHECK, "This machine's pip names no index to try.")
        return
    try:
        yield await _check_route(_SETUP_CHECK, f"{indexes[0]}pip/", partial(_probe_from_sandbox, settings))
    except SandboxError:
        yield skipped(_SETUP_CHECK, "There is no sandbox with Python to try it from.")


async def _check_route(name: str, url: str, probe: _Probe) -> Diagnostic:
    host, proxy = urlsplit(url).hostname or "", proxy_for(url)
    route = f"through {without_login(proxy)}" if proxy else "directly"
    if problem := await probe(url):
        cause = clip(" ".join(problem.split()), 300).rstrip(".")
        return failed(
            name, f"{host} was not reached {route}: {cause}.", _remedy(problem, url, proxied=bool(proxy))
        )
    return ok(name, f"{host} answers {route}.")


def _remedy(problem: str, url: str, *, proxied: bool) -> str:
    """Suggest a fix. The patterns cover both Python's and curl's words for each fault."""
    host, variable = urlsplit(url).hostname, f"{urlsplit(url).scheme.upper()}_PROXY"
    if re.search(r"mismatch|does not match|no alternative certificate|has expired", problem):
        return (
            f"The certificate must be valid now, and for {host}. Check the address and this machine's clock."
        )
    if "certificate" in problem.lower():
        signer = f"{host}, or the proxy's own" if proxied else host
        return f"Set SSL_CERT_FILE to a PEM file that holds the CA which signs {signer}."
    if not proxied:
        cause = "If it needs the proxy, take it out of NO_PROXY and" if has_proxy() else "Behind a proxy,"
        return f"Check the address. {cause} set {variable}."
    if re.search(r"(?<![:\w])407\b", problem):
        return (
            f"The proxy wants a login, or a different one. Put USER:PASSWORD@ before the host in {variable}."
        )
    if re.search(r"(?<![:\w])(403|50[234])\b", problem):
        return f"Have the proxy allow {host}. If it is inside your network, add it to NO_PROXY."
    return f"Check the proxy's address and port in {variable}, and that it is running."


async def _probe_http(client: httpx.AsyncClient, url: str) -> str | None:
    try:
        async with client.stream("GET", url) as response:
            # With plain HTTP there is no tunnel, so the proxy's refusal looks like the server's answer.
            refused = response.status_code in (407, 502, 503, 504)
            return f"status {response.status_code}" if refused else None
    except (httpx.HTTPError, OSError) as error:
        return str(error) or type(error).__name__


async def _probe_git(url: str) -> str | None:
    async with scratch_folder() as folder:
        try:
            await list_remote_branches(
                await Repository.create(folder / "git"), Remote(url, timeout=_TIMEOUT_SECONDS)
            )
        except RemoteUnauthorized:
            return None
        except GitError as error:
            return None if "not found" in str(error) else str(error).rpartition("': ")[2]
    return None


async def _probe_from_sandbox(settings: Settings, url: str) -> str | None:
    sandbox = await (await open_sandbox(settings.sandbox_settings())).for_toolchains({})
    command = shlex.join(["python3", "-I", "-c", _FETCH_SCRIPT, url])
    async with scratch_folder() as tree:
        result = await sandbox.run(
            CommandRequest(tree, command, ResourceLimits(seconds=3 * _TIMEOUT_SECONDS), network=True)
        )
    if result.exit_code == 127:
        raise SandboxError(result.describe())
    # The network filter's own message names the cause better than the program's error does.
    _, filter_prefix, cause = result.output.rpartition("pullwright: the network filter ")
    if filter_prefix:
        return cause
    if result.ok:
        return None
    return result.output or result.describe()
