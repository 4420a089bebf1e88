"""The receiver with the set-up page in front, which can give it new settings while it runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send

from app.web.application import create_application
from app.web.pages import not_found
from app.web.setup.gate import onward
from app.web.setup.progress import is_open
from app.web.setup.steps import Steps
from pullwright.settings import Settings
from worker.queue.connection import connect


class Receiver:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._application = create_application(settings)
        assert settings.redis_url  # or the line above had refused
        self._redis = connect(settings.redis_url.get_secret_value())
        routes = Steps(settings, self._redis, self._adopt).routes()
        self._setup = Starlette(routes=routes, lifespan=self._lifespan, exception_handlers={404: not_found})
        self._lives = asyncio.TaskGroup()
        self._ending = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"].startswith("/setup"):
            await self._setup(scope, receive, send)
        elif scope["path"] == "/" and is_open(self._settings):
            await onward()(scope, receive, send)
        else:
            await self._application(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async with self._redis, self._lives:
            await self._start(self._application)
            yield
            self._ending.set()

    async def _adopt(self, settings: Settings) -> None:
        settings.mask_secrets()
        await self._start(create_application(settings))

    async def _start(self, application: Starlette) -> None:
        """The one that it replaces stays open, for the requests that it is still answering."""
        started = asyncio.Event()

        async def live() -> None:
            async with application.router.lifespan_context(application):
                started.set()
                await self._ending.wait()

        self._lives.create_task(live())
        await started.wait()
        self._application = application
