"""Connections to Redis, directly or through Sentinel, and the errors that mean it is unreachable.

Outside `store` and `queue`, code imports the client's type from here and only passes the client on.
"""

import asyncio
import time
from typing import Any

from redis.asyncio import ConnectionPool
from redis.asyncio import Redis as Redis
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError as RedisError

from pullwright.settings.values import RedisAddress
from worker.base.interrupts import being_cancelled

REDIS_TIMEOUT_SECONDS = 8  # how long callers wait for an answer
# OSError includes the TimeoutError of a Redis that accepts connections and never answers.
REDIS_OUTAGE_ERRORS = (RedisError, OSError)

_CONNECT_TIMEOUT_SECONDS = 5
_SENTINEL_TIMEOUT_SECONDS = 2
_MASTER_CACHE_SECONDS = 1


def connect(url: str) -> Redis:
    """Return a client that connects on first use, and again after a failure.

    Callers set their own timeouts. There is no `socket_timeout`, because with one redis-py can swallow a
    cancellation on Python 3.11.
    """
    address = RedisAddress.parse(url)
    options: dict[str, Any] = {"socket_connect_timeout": _CONNECT_TIMEOUT_SECONDS, **parse_url(address.url)}
    if url.startswith("rediss"):
        # redis-py 5 would accept a certificate for any other name.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return Redis.from_pool(_SentinelPool(address, options) if address.service else _Pool(**options))


def describe_outage(error: BaseException) -> str:
    """Return the cause of an outage as a phrase. A timeout has no message of its own."""
    return str(error).rstrip(".") or "no answer in time"


class _Pool(ConnectionPool):
    async def ensure_connection(self, connection: AbstractConnection) -> None:
        """Check a connection in a way that lets a cancelled job still write, as it must to be requeued.

        redis-py tests a connection with a timeout of zero. Before Python 3.11.3 (Debian 12 has 3.11.2),
        that raises CancelledError in a task that is being cancelled.
        """
        check = super().ensure_connection(connection)
        await (asyncio.create_task(check) if being_cancelled() else check)


class _SentinelPool(_Pool):
    """A pool of connections to whichever server Sentinel names as the master now.

    redis-py's own pool asks only when it connects, so it goes on writing to a master that has been replaced.
    """

    def __init__(self, address: RedisAddress, options: dict[str, Any]) -> None:
        super().__init__(**options)
        shared = {name: value for name, value in options.items() if name.startswith(("ssl_", "connection_"))}
        self._service = address.service
        self._sentinels = [
            Redis.from_pool(_Pool(host=host, port=port, **address.sentinel_login, **shared))
            for host, port in address.sentinels
        ]
        self._master = "", 0
        self._master_expires_at = 0.0

    async def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() > self._master_expires_at:
            self._master = await self._find_master()
            self._master_expires_at = time.monotonic() + _MASTER_CACHE_SECONDS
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
        """Ask each Sentinel in turn. One that fails is asked last the next time."""
        cause = ""
        for sentinel in list(self._sentinels):
            try:
                async with asyncio.timeout(_SENTINEL_TIMEOUT_SECONDS):
                    address = await sentinel.execute_command(
                        "SENTINEL", "get-master-addr-by-name", self._service
                    )
                if address:
                    return address[0].decode(), int(address[1])
                cause = "it does not know that service"
            except REDIS_OUTAGE_ERRORS as error:
                cause = describe_outage(error)
            self._sentinels.remove(sentinel)
            self._sentinels.append(sentinel)
        raise RedisConnectionError(f"no Sentinel names a master for {self._service} ({cause})")
