"""Pools of connections to one Redis, or to whichever one Sentinel names as the master."""

import asyncio
import time
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import ConnectionError as RedisConnectionError

from pullwright.settings.values import RedisAddress
from worker.cancelling import being_cancelled
from worker.outages import OUTAGES, describe_outage

CONNECT_SECONDS = 5
_SENTINEL_SECONDS = 2  # for one Sentinel's answer
_TRUST_SECONDS = 1  # for how long that answer holds


def open_pool(url: str) -> ConnectionPool:
    address = RedisAddress.parse(url)
    options: dict[str, Any] = {"socket_connect_timeout": CONNECT_SECONDS, **parse_url(address.url)}
    if url.startswith("rediss"):
        # redis-py 5 would accept a certificate for any other name.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return _SentinelPool(address, options) if address.service else _Pool(**options)


class _Pool(ConnectionPool):
    async def ensure_connection(self, connection: AbstractConnection) -> None:
        """Lets a cancelled job still write, as it must to be handed back.

        redis-py tests a connection with a timeout of zero. Before Python 3.11.3 (Debian 12 has 3.11.2),
        that raises CancelledError in a task that is being cancelled.
        """
        check = super().ensure_connection(connection)
        await (asyncio.create_task(check) if being_cancelled() else check)


class _SentinelPool(_Pool):
    """redis-py's own asks only when it connects, so it goes on writing to a master that has been replaced."""

    def __init__(self, address: RedisAddress, options: dict[str, Any]) -> None:
        super().__init__(**options)
        shared = {name: value for name, value in options.items() if name.startswith(("ssl_", "connection_"))}
        self._service = address.service
        self._sentinels = [
            Redis.from_pool(_Pool(host=host, port=port, **address.sentinel_login, **shared))
            for host, port in address.sentinels
        ]
        self._master = "", 0
        self._trusted_until = 0.0

    async def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() > self._trusted_until:
            self._master = await self._find_master()
            self._trusted_until = time.monotonic() + _TRUST_SECONDS
        return await super().get_connection(*arguments, **options)

    async def ensure_connection(self, connection: AbstractConnection) -> None:
        assert isinstance(connection, Connection)
        if (connection.host, connection.port) != self._master:
            await connection.disconnect(nowait=True)
            connection.host, connection.port = self._master
        await super().ensure_connection(connection)

    async def disconnect(self, inuse_connections: bool = True) -> None:
        for sentinel in self._sentinels:
            await sentinel.connection_pool.disconnect(inuse_connections)
        await super().disconnect(inuse_connections)

    async def _find_master(self) -> tuple[str, int]:
        cause = ""
        for sentinel in list(self._sentinels):
            try:
                async with asyncio.timeout(_SENTINEL_SECONDS):
                    found = await sentinel.execute_command(
                        "SENTINEL", "get-master-addr-by-name", self._service
                    )
                if found:
                    return found[0].decode(), int(found[1])
                cause = "it does not know that service"
            except OUTAGES as error:
                cause = describe_outage(error)
            self._sentinels.remove(sentinel)
            self._sentinels.append(sentinel)
        raise RedisConnectionError(f"no Sentinel names a master for {self._service} ({cause})")
