"""Sends setup's requests for the public Python and npm indexes to the operator's mirrors.

A lock file names the public index whatever mirror its reader uses, and some package managers take no setting
for one. So the proxy answers in the public index's name, and redirects each download to the mirror. Lock
files stay as they are, and the package manager checks their hashes as usual.
"""

import asyncio
import json
import re
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import h11
import httpx
from packageurl.contrib.purl2url import get_download_url, get_repo_url

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.network.addresses import Endpoint, is_public
from pullwright.sandbox.base import MB
from pullwright.sandbox.files import read_regular
from pullwright.sandbox.network import simple_index
from pullwright.sandbox.network.allowlist import DEFAULT_HOSTS, is_lock_file
from pullwright.sandbox.network.interception import ClientConnection, TlsInterception
from pullwright.sandbox.network.simple_index import JSON_PAGE_TYPE, ProjectFile
from pullwright.sandbox.settings import PrivateRegistry
from pullwright.sandbox.tree import SourceTree
from pullwright.text import decode

PYTHON_INDEX_HOST = Endpoint.parse(get_repo_url("pkg:pypi/name")).host
NPM_REGISTRY_HOST = Endpoint.parse(get_download_url("pkg:npm/name@1")).host
_HOST = r"[a-z0-9.-]{1,253}"
# The public Python index keeps each file under its hash, on a server that only lock files name.
_PYTHON_FILE_PATH = r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/"
_PYTHON_FILE_URL = re.compile(rf"https://({_HOST}){_PYTHON_FILE_PATH}")
_NPM_FILE_URL = re.compile(rf"https?://({_HOST})/(?:@[\w.-]{{1,214}}/)?[\w.-]{{1,214}}/-/")
_PROJECT_PAGE = re.compile(r"/simple/(\w[\w.-]{0,200})/?", re.ASCII)
_RELEASE_PAGE = re.compile(r"/pypi/(\w[\w.-]{0,200})/([\w.!+-]{1,100})/json/?", re.ASCII)
_MAX_LOCK_BYTES = 100 * MB  # of all lock files together
_MAX_FILE_HOSTS = 4
_MAX_PAGE_BYTES = 100 * MB
_MAX_CACHED_PAGES = 50
_TIMEOUT_SECONDS = 120


def is_public_index(url: str) -> bool:
    endpoint = Endpoint.parse(url)
    return any(host.covers(endpoint) for host in DEFAULT_HOSTS)


def public_npm_hosts(lock: str) -> list[str]:
    """Return the names under which a lock file's text reaches the public npm registry. Yarn has its own."""
    hosts = dict.fromkeys(host for host in _NPM_FILE_URL.findall(lock) if host.strip("."))
    return [host for host in hosts if is_public_index(f"https://{host}")]


@dataclass(frozen=True)
class MirrorRoutes:
    """Which public hosts the operator's mirrors stand for, in one tree."""

    python: Sequence[str]  # the mirrors' URLs, the main one first
    npm: Mapping[str, str]  # by npm's key: "registry" or "@scope:registry"
    python_file_hosts: Sequence[str]
    npm_hosts: Sequence[str]
    hide_from_uv: bool  # told of the mirror, uv would take the tree's lock file for outdated

    @classmethod
    def find(cls, tree: Path, python: Sequence[str], npm: Mapping[str, str]) -> "MirrorRoutes | None":
        """Read a tree's lock files, which blocks. Return None if the host uses the public indexes."""
        python = [] if any(map(is_public_index, python)) else python
        registry = npm.get("registry")
        # A cache that answers in the public registry's name must also serve the lock files that use Yarn's.
        if not registry or (is_public_index(registry) and not _needs_cache_for_yarn(tree, registry)):
            npm = {}
        if not python and not npm:
            return None
        file_hosts: list[str] = []
        npm_hosts, uv_locks, bytes_left = [NPM_REGISTRY_HOST], [], _MAX_LOCK_BYTES
        for path in filter(is_lock_file, map(str, SourceTree(tree).files)):
            data = read_regular(tree / path, bytes_left) or b""
            text, bytes_left = decode(data), bytes_left - len(data)
            file_hosts += dict.fromkeys(_PYTHON_FILE_URL.findall(text))
            npm_hosts += public_npm_hosts(text)
            if python and Path(path).name == "uv.lock":
                uv_locks.append(python[0].rstrip("/") in text)
        return cls(
            python,
            npm,
            python_file_hosts=list(dict.fromkeys(filter(_is_host_name, file_hosts)))[:_MAX_FILE_HOSTS],
            npm_hosts=list(dict.fromkeys(npm_hosts))[:_MAX_FILE_HOSTS],
            hide_from_uv=bool(uv_locks) and not any(uv_locks),
        )

    @property
    def mirror_by_host(self) -> dict[str, str]:
        mirrors: dict[str, str] = {}
        if self.python:
            mirrors |= dict.fromkeys([PYTHON_INDEX_HOST, *self.python_file_hosts], self.python[0])
        if self.npm:
            mirrors |= dict.fromkeys(self.npm_hosts, self.npm["registry"])
        return mirrors


def _needs_cache_for_yarn(tree: Path, registry: str) -> bool:
    """Return whether a tree has a lock file of Yarn, and the public registry is at a private address here."""
    if not any(path.name == "yarn.lock" for path in SourceTree(tree).files):
        return False
    try:
        found = socket.getaddrinfo(Endpoint.parse(registry).host, None, type=socket.SOCK_STREAM)
    except OSError:
        return False
    return not any(is_public(str(entry[4][0])) for entry in found)


def _is_host_name(host: str) -> bool:
    return bool(re.fullmatch(r"(?:[a-z0-9][a-z0-9-]{0,62}\.)+[a-z]{2,63}", host))


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""

    @classmethod
    def redirect(cls, url: str) -> "_Reply":
        return cls(307, [("location", str(httpx.URL(url)))])

    @classmethod
    def of_json(cls, data: object, kind: str) -> "_Reply":
        return cls(200, [("content-type", kind)], json.dumps(data).encode())


_NOT_FOUND = _Reply(404, body=b"pullwright: the worker's package mirror does not have this.\n")


class MirrorRedirector:
    """Answers setup's requests to the public indexes from the operator's mirrors."""

    def __init__(
        self, routes: MirrorRoutes, registries: Sequence[PrivateRegistry], certificates: str
    ) -> None:
        """Create the CA, which blocks. `certificates` are those that the host's package managers trust."""
        self.problems: dict[str, str] = {}  # the first of each kind
        self._routes = routes
        self._registries = sorted(registries, key=lambda registry: -len(registry.path))
        self._interception = TlsInterception("mirror", routes.mirror_by_host, certificates)
        self.certificates = self._interception.certificates  # for the sandbox to trust
        self._client = httpx.AsyncClient(
            transport=self._interception.transport, follow_redirects=True, timeout=_TIMEOUT_SECONDS
        )
        self._pages: dict[str, list[ProjectFile]] = {}
        self._linked_hosts: set[str | None] = set()  # public ones to which the mirror itself sends downloads

    async def aclose(self) -> None:
        await self._client.aclose()

    async def mirror_for(
        self, target: Endpoint, is_trusted: Callable[[Endpoint], Awaitable[bool]]
    ) -> Endpoint | None:
        """Return the mirror that stands for a host, if any."""
        url = self._routes.mirror_by_host.get(target.host)
        if not url or target.port not in (80, 443) or target.host in self._linked_hosts:
            return None
        mirror = Endpoint.parse(url)
        await is_trusted(mirror)  # records it as used, so that its download hosts are found
        # The operator has listed the host, or the mirror itself sends downloads there.
        return None if await is_trusted(target) else mirror

    async def serve(
        self, target: Endpoint, head: bytes | None, reader: StreamReader, writer: StreamWriter
    ) -> None:
        """Answer one connection's requests. `head` starts a plain HTTP request, and is None for a tunnel."""

        async def answer(client: ClientConnection, request: h11.Request, _body: bytes) -> None:
            try:
                reply = await self._reply(target.host, request)
            except (httpx.HTTPError, httpx.InvalidURL, ValueError, UsageError) as error:
                problem = self._record_problem("failure", f"could not be read: {str(error) or 'no answer'}")
                reply = _Reply(502, body=problem.encode())
            headers = [*reply.headers, ("content-length", str(len(reply.body)))]
            body = [] if request.method == b"HEAD" else [h11.Data(reply.body)]
            await client.send(
                h11.Response(status_code=reply.status, headers=headers), *body, h11.EndOfMessage()
            )

        await self._interception.serve(head, reader, writer, answer, use_tls=target.port == 443)

    async def _reply(self, host: str, request: h11.Request) -> _Reply:
        target = request.target.decode("ascii")
        path = unquote(urlsplit(target).path)
        if self._routes.npm and host in self._routes.npm_hosts:
            scope = path.lstrip("/").partition("/")[0]
            registry = self._routes.npm.get(f"{scope}:registry", self._routes.npm["registry"])
            return _Reply.redirect(registry + target.lstrip("/"))
        if host != PYTHON_INDEX_HOST:
            return await self._python_file(path.rpartition("/")[2])
        if found := _PROJECT_PAGE.fullmatch(path):
            name = simple_index.normalize_name(found[1])
            if JSON_PAGE_TYPE.encode() not in dict(request.headers).get(b"accept", b""):
                return _Reply.redirect(f"{self._routes.python[0]}{name}/")
            files = [
                file | {"url": self._public_url(file["url"])} for file in await self._project_files(name)
            ]
            return (
                _Reply.of_json(simple_index.json_page(name, files), JSON_PAGE_TYPE) if files else _NOT_FOUND
            )
        if found := _RELEASE_PAGE.fullmatch(path):
            name = simple_index.normalize_name(found[1])
            if page := simple_index.release_page(name, found[2], await self._project_files(name)):
                return _Reply.of_json(page, "application/json")
        return _NOT_FOUND

    def _public_url(self, url: str) -> str:
        """Return a file's public address, which a lock file should get, if the mirror's reveals it."""
        path = re.search(rf"{_PYTHON_FILE_PATH}[^/]+$", urlsplit(url).path)
        hosts = self._routes.python_file_hosts
        return f"https://{hosts[0]}{path[0]}" if path and hosts else url

    async def _python_file(self, requested: str) -> _Reply:
        filename = requested.removesuffix(".metadata")
        for name in simple_index.project_names(filename):
            for file in await self._project_files(name) if _PROJECT_PAGE.fullmatch(f"/simple/{name}") else ():
                if file["filename"] == filename:
                    return self._redirect_to_file(file["url"], suffix=requested[len(filename) :])
        self._record_problem("missing", f"does not have {filename[:200]!r}, which a lock file names.")
        return _NOT_FOUND

    def _redirect_to_file(self, link: str, suffix: str) -> _Reply:
        url = urlsplit(link)
        reply = _Reply.redirect(url._replace(path=url.path + suffix).geturl())
        if url.hostname not in self._routes.python_file_hosts:
            return reply
        # The client would come back here for ever. Its next connection is filtered like any other.
        self._linked_hosts.add(url.hostname)
        return replace(reply, headers=[*reply.headers, ("connection", "close")])

    async def _project_files(self, name: str) -> list[ProjectFile]:
        """Return a project's files on the first of the mirrors that has any."""
        if name in self._pages:
            return self._pages[name]
        for index in self._routes.python:
            if files := await self._read_page(f"{index}{name}/"):
                if len(self._pages) >= _MAX_CACHED_PAGES:
                    del self._pages[next(iter(self._pages))]
                self._pages[name] = files
                return files
        return []

    async def _read_page(self, url: str) -> list[ProjectFile]:
        headers = {"Accept": f"{JSON_PAGE_TYPE}, text/html;q=0.5"}
        endpoint, path = Endpoint.parse(url), urlsplit(url).path
        logins = [each for each in self._registries if each.endpoint == endpoint and each.contains(path)]
        if logins:
            headers["Authorization"] = logins[0].authorization
        async with self._client.stream("GET", url, headers=headers) as response:
            if response.status_code == 404:
                return []
            if not response.is_success:
                raise ValueError(f"it answered {response.status_code}")
            page = bytearray()
            async for data in response.aiter_bytes():
                page += data
                if len(page) > _MAX_PAGE_BYTES:
                    raise ValueError("a page is too large")
        text = page.decode("utf-8-sig", errors="replace")
        files = await asyncio.to_thread(simple_index.parse_page, str(response.url), text)
        if logins and any(secret in json.dumps(files) for secret in logins[0].secrets):
            raise ValueError("its answer holds the credential")
        return files

    def _record_problem(self, kind: str, problem: str) -> str:
        secrets = [secret for registry in self._registries for secret in registry.secrets]
        return self.problems.setdefault(kind, mask(f"pullwright: the package mirror {problem}", secrets))
