"""An httpx transport that follows the proxy and CA settings."""

import ssl

import httpx

from pullwright.network import create_tls_context, proxy_for


class OutboundTransport(httpx.AsyncBaseTransport):
    """Chooses the proxy for each request, since a redirect may lead to another host. Creating one blocks."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self._tls = tls or create_tls_context()
        self._by_proxy: dict[str | None, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = proxy_for(str(request.url))
        if url not in self._by_proxy:
            tls = self._tls if url and url.startswith("https:") else None
            proxy = httpx.Proxy(url, ssl_context=tls) if url else None
            self._by_proxy[url] = httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
        return await self._by_proxy[url].handle_async_request(request)

    async def aclose(self) -> None:
        while self._by_proxy:
            await self._by_proxy.popitem()[1].aclose()
