"""The receiver's routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from app.web.access import Access
from app.web.admin_token import admin_token
from app.web.api import Api
from app.web.dashboard import Dashboard
from app.web.door import Door
from app.web.metrics import metrics_route
from app.web.pages import not_found, static_files
from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker import metrics
from worker.queue.connection import connect


def create_application(settings: Settings) -> Starlette:
    if not settings.redis_url:
        raise UsageError("PULLWRIGHT_REDIS_URL is not set.")
    redis = connect(settings.redis_url.get_secret_value())
    door = Door(redis, settings)
    access = Access(redis, admin_token(settings))

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with redis, metrics.flushing(redis):
            yield

    routes = [
        Route("/webhook", door.webhook, methods=["POST"]),
        Route("/healthz", _alive),
        Route("/readyz", door.ready),
        metrics_route(redis, access),
        *Api(redis, access, settings).routes(),
        *Dashboard(redis, access, door, settings).routes(),
        *access.routes(),
        static_files(),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(access.bearer_middleware)],
        lifespan=lifespan,
        exception_handlers={404: not_found},
    )


async def _alive(_: Request) -> JSONResponse:
    return JSONResponse({"status": "alive"})
