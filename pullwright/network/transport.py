"""An httpx transport that follows the proxy and CA settings."""

import ssl

import httpx

from pullwright.network.outbound import create_tls_context, proxy_for


class OutboundTransport(httpx.AsyncBaseTransport):
    """Making one blocks. It chooses for each request, since a redirect may lead to another host."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self._trust = tls or create_tls_context()
        self._routes: dict[str | None, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = proxy_for(str(request.url))
        if url not in self._routes:
            tls = self._trust if url and url.startswith("https:") else None
            proxy = httpx.Proxy(url, ssl_context=tls) if url else None
            self._routes[url] = httpx.AsyncHTTPTransport(verify=self._trust, proxy=proxy)
        return await self._routes[url].handle_async_request(request)

    async def aclose(self) -> None:
        while self._routes:
            await self._routes.popitem()[1].aclose()
