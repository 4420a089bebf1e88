"""The HTTP server, and the web pages on which a signed-in person creates the App and installs it."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from app.simulator.api.ci import LOG_PATH, download_log
from app.simulator.api.gateway import ApiGateway
from app.simulator.base import API_PREFIX
from app.simulator.errors import ErrorResponse, not_found
from app.simulator.smart_http import SmartHttp
from app.simulator.world import World, read_manifest

_USER = "operator"  # who is signed in

_FormFields = list[tuple[str, str]]


def free_listener() -> socket.socket:
    """Return a socket that listens on a free loopback port."""
    # asyncio turns off Nagle's delay, 40 ms a request, only on sockets that name their protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    return listener


@contextmanager
def serving(world: World, listener: socket.socket, rate_limit: int) -> Iterator[None]:
    """Serve on a background thread for the length of the block.

    The socket already listens, so a request that comes before the thread is ready just waits.
    """
    methods = ["GET", "POST", "PATCH", "PUT", "DELETE"]
    gateway = ApiGateway(world, rate_limit)
    routes = [
        Route(API_PREFIX + "/{path:path}", gateway.handle, methods=methods),
        Route("/api/graphql", gateway.handle_graphql, methods=["POST"]),
        *_AppPages(world).routes(),
        Route(LOG_PATH, partial(download_log, world)),
        Route("/{owner}/{repo}/{endpoint:path}", SmartHttp(world).handle, methods=["GET", "POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers={ClientDisconnect: _on_disconnect})
    app.router.redirect_slashes = False

    async def delayed(scope: Scope, receive: Receive, send: Send) -> None:
        if world.traffic.latency:
            await asyncio.sleep(world.traffic.latency)
        await app(scope, receive, send)

    config = uvicorn.Config(
        delayed,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_keep_alive=3600,  # closing an idle connection would race with a client that reuses it
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="simulator", daemon=True)
    thread.start()
    try:
        yield
    finally:
        # uvicorn skips its shutdown when told to exit before it has started.
        while thread.is_alive() and not server.started:
            thread.join(0.01)
        server.should_exit = True
        thread.join()


def _on_disconnect(request: Request, error: Exception) -> Response:
    return Response(status_code=400)


class _AppPages:
    """GitHub's pages for creating an App from a manifest, and for installing it."""

    def __init__(self, world: World) -> None:
        self._world = world

    def routes(self) -> list[Route]:
        return [
            _route("/settings/apps/new", self._create, "POST"),
            _route("/organizations/{organization}/settings/apps/new", self._create, "POST"),
            _route("/apps/{slug}/installations/new", self._install, "GET", "POST"),
            # GitHub Enterprise Server's name for the same page.
            _route("/github-apps/{slug}/installations/new", self._install, "GET", "POST"),
        ]

    def _create(self, request: Request, form: _FormFields) -> Response:
        world, fields = self._world, dict(form)
        owner = request.path_params.get("organization", _USER)
        account = world.accounts.get(owner.lower())
        if "organization" in request.path_params and not (account and account.type == "Organization"):
            raise not_found()
        manifest = read_manifest(fields.get("manifest", ""))
        if "name" not in fields:
            return _page(
                "Create GitHub App",
                f'<input type="hidden" name="manifest" value="{escape(fields["manifest"])}">'
                f'<label>GitHub App name <input name="name" value="{escape(manifest.name)}"></label>'
                f"<button>Create GitHub App for {escape(owner)}</button>",
            )
        with world.acting_as(_USER):
            query = {"code": world.register(manifest, fields["name"], owner)}
        if "state" in request.query_params:
            query["state"] = request.query_params["state"]
        return RedirectResponse(f"{manifest.redirect_url}?{urlencode(query)}", 302)

    def _install(self, request: Request, form: _FormFields) -> Response:
        world, app = self._world, self._world.app
        if not app.registered or request.path_params["slug"] != app.slug:
            raise not_found()
        if request.method == "GET":
            choices = "".join(
                f'<label><input type="checkbox" name="repo" value="{repo.name}" checked>'
                f"{repo.full_name}</label>"
                for repo in world.repos_without_app(app.owner)
            )
            return _page(f"Install {app.name}", f"{choices}<button>Install</button>")
        installation = world.install(app.owner, _USER, [name for key, name in form if key == "repo"])
        if not app.setup_url:
            return _page(f"{app.name} was installed", "")
        return RedirectResponse(f"{app.setup_url}?installation_id={installation}&setup_action=install", 302)


def _route(path: str, handler: Callable[[Request, _FormFields], Response], *methods: str) -> Route:
    async def endpoint(request: Request) -> Response:
        form = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
        try:
            return await run_in_threadpool(handler, request, form)
        except ErrorResponse as error:
            return _page(str(error), "", error.status)

    return Route(path, endpoint, methods=list(methods))


def _page(title: str, form: str, status: int = 200) -> Response:
    text = escape(title)
    html = f'<!doctype html><title>{text}</title><h1>{text}</h1><form method="post">{form}</form>'
    return HTMLResponse(html, status)
