"""The hosts that set-up may reach even at a private address."""

import asyncio
import contextlib
import html
import re
import ssl
from collections.abc import Sequence

import httpx

from pullwright.errors import UsageError
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.network.addresses import Endpoint
from pullwright.sandbox.network.indexes import Indexes

_DOWNLOAD_LINK = re.compile(r'(?:href=|"tarball":\s*)"([^"]+\.(?:whl|tar\.gz|tgz)[^"]*)"')
_ASK_SECONDS = 10


class Listing:
    """The operator's hosts, the host's indexes, and the servers that those send downloads to."""

    def __init__(self, hosts: Sequence[Endpoint], indexes: Indexes) -> None:
        # The page of a small package that any mirror has. Set-up has no say in which page is read.
        self._unasked = [f"{url}pip/" for url in indexes.python] + [
            f"{url}ms" for url in indexes.npm.values()
        ]
        self._listed = {*hosts, *map(Endpoint.parse, self._unasked)}
        self._certificates = indexes.certificates
        self._used: set[Endpoint] = set()
        self._asking = asyncio.Lock()

    async def covers(self, target: Endpoint) -> bool:
        if not self._has(target):
            await self._ask_used_indexes()
        if listed := self._has(target):
            self._used.add(target)
        return listed

    def _has(self, target: Endpoint) -> bool:
        return any(listed.covers(target) for listed in self._listed)

    async def _ask_used_indexes(self) -> None:
        async with self._asking:
            for page in [page for page in self._unasked if Endpoint.parse(page) in self._used]:
                with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, OSError, UsageError):
                    await self._list_download_hosts(page)
                    self._unasked.remove(page)

    async def _list_download_hosts(self, page: str) -> None:
        trust = await asyncio.to_thread(ssl.create_default_context, cadata=self._certificates or None)
        async with httpx.AsyncClient(
            transport=OutboundTransport(trust), follow_redirects=True, timeout=_ASK_SECONDS
        ) as client:
            listing = await client.get(page, headers={"Accept": "text/html, application/json;q=0.9"})
            self._list_route(listing)
            if links := _DOWNLOAD_LINK.findall(listing.text):
                link = listing.url.join(html.unescape(links[-1]))
                self._listed.add(Endpoint.parse(str(link)))
                async with client.stream("GET", link) as download:
                    self._list_route(download)

    def _list_route(self, response: httpx.Response) -> None:
        self._listed.update(Endpoint.parse(str(step.url)) for step in (*response.history, response))
