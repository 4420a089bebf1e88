"""The pages. A saved setting is never changed here, only added."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from redis.asyncio import Redis
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from app.doctor.checks import Check, failure_of
from app.web.access import Access, read_form
from app.web.admin_token import admin_token, token_file
from app.web.pages import page
from app.web.setup import gate, registration
from app.web.setup.forms import APP_FIELDS, MODEL_FIELDS, MODEL_LABELS, Form, read_draft, read_model
from app.web.setup.progress import Created, Draft, Progress, close_page, is_open, load_progress
from app.web.setup.saving import save_settings
from app.web.setup.trial import try_model
from pullwright.errors import PullwrightError, UsageError
from pullwright.settings import Settings
from worker.outages import ANSWER_SECONDS, OUTAGES
from worker.runs.ignored import ignored_events
from worker.runs.store import RunStore

_DRAFTS = 20
_LOOKS, _LOOK_SECONDS = 10, 2  # for the first webhook

logger = structlog.get_logger()


class Steps:
    def __init__(
        self, settings: Settings, redis: Redis, adopt: Callable[[Settings], Awaitable[None]]
    ) -> None:
        """`adopt` puts new settings to use in this process."""
        self._settings, self._redis, self._adopt = settings, redis, adopt
        self._saving = asyncio.Lock()
        self._unsaved: dict[str, registration.Registered] = {}  # by code, so that a reload can still save it

    def routes(self) -> list[Route]:
        guarded = partial(gate.guarded, self._settings, self._redis)
        return [
            Route("/setup", guarded(self._current, changes=False)),
            Route("/setup/app", guarded(self._propose), methods=["GET", "POST"]),
            Route("/setup/created", guarded(self._created)),
            Route("/setup/model", guarded(self._choose_model), methods=["GET", "POST"]),
            Route("/setup/installed", guarded(self._installed, changes=False)),
        ]

    async def _current(self, request: Request, progress: Progress) -> Response:
        settings = self._settings
        if request.query_params:  # the link, opened again
            return gate.onward()
        if progress.finished:
            return self._page(request, "install", progress=progress)
        if settings.app_id:
            return self._model_page(request, progress, Form.read(MODEL_FIELDS, settings, {}))
        last = [draft.model_dump() for draft in progress.drafts.values()][-1:] or [{}]
        return self._page(request, "app", form=Form.read(APP_FIELDS, settings, last[0]))

    async def _propose(self, request: Request, _: Progress) -> Response:
        if self._settings.app_id or request.method != "POST":
            return gate.onward()
        form = Form.read(APP_FIELDS, self._settings, await read_form(request))
        if not (draft := read_draft(form)):
            return self._page(request, "app", 422, form=form)
        state = secrets.token_hex(16)
        async with self._saving:
            if progress := load_progress(self._settings):
                progress.drafts = dict([*progress.drafts.items(), (state, draft)][-_DRAFTS:])
                progress.save(self._settings)
        # Behind a proxy, only the browser knows its own address.
        origin = request.headers.get("Origin", "")
        manifest = registration.manifest_for(draft, origin if "://" in origin else str(request.base_url)[:-1])
        values = {"manifest": manifest, "json": json.dumps(manifest), "draft": draft}
        values["action"] = registration.creation_url(draft, state)
        return page(request, "setup/confirm.html", values, form_action=[draft.github_url])

    async def _created(self, request: Request, _: Progress) -> Response:
        code, state = (request.query_params.get(name, "") for name in ("code", "state"))
        async with self._saving:
            progress = load_progress(self._settings)
            if self._settings.app_id or not progress:
                return gate.onward()
            if not (code.isalnum() and state in progress.drafts):
                return self._page(request, "not_created", 400, why="foreign")
            try:
                await self._save_app(progress, progress.drafts[state], code)
            except registration.Spent:
                return self._page(request, "not_created", 400, why="spent")
            except PullwrightError as error:
                return self._page(request, "not_created", 502, why=str(error))
        return gate.onward()

    async def _save_app(self, progress: Progress, draft: Draft, code: str) -> None:
        places = draft.model_dump(exclude={"organisation", *self._settings.model_fields_set})
        api_url = self._settings.model_copy(update=places).api_url
        app = self._unsaved[code] = self._unsaved.get(code) or await registration.convert(api_url, code)
        if not app.webhook_secret:
            await registration.give_secret(api_url, app)
        progress.app = Created(id=str(app.id), name=app.name, url=app.html_url)
        progress.save(self._settings)
        await self._save(places | app.settings())
        self._unsaved.clear()
        logger.info("App created", app=app.name, id=app.id)

    async def _choose_model(self, request: Request, progress: Progress) -> Response:
        if not self._settings.app_id or request.method != "POST":
            return gate.onward()
        posted = await read_form(request)
        form, skip = Form.read(MODEL_FIELDS, self._settings, posted), posted.get("action") == "skip"
        if not (chosen := self._settings if skip else read_model(form, self._settings)):
            return self._model_page(request, progress, form, status=422)
        try:
            chosen.model_settings()  # or no worker would start
        except UsageError as error:
            return self._model_page(request, progress, form, [failure_of("Settings", error, "")], 422)
        checks = [] if skip or posted.get("action") == "save" else await try_model(chosen)
        if any(check.status == "failed" for check in checks):
            return self._model_page(request, progress, form, checks, 422)
        return await self._finish(request, {} if skip else form.typed, checks)

    async def _finish(self, request: Request, values: dict[str, str], checks: list[Check]) -> Response:
        async with self._saving:
            if (progress := load_progress(self._settings)) and is_open(self._settings):
                await self._save(values)
                progress.checks, progress.drafts, progress.finished = checks, {}, True
                progress.save(self._settings)
                logger.info("set-up closed")
        response = gate.onward()
        with suppress(*OUTAGES):  # the admin token still signs in
            async with asyncio.timeout(ANSWER_SECONDS):
                await Access(self._redis, admin_token(self._settings)).sign_in(request, response)
        return response

    async def _save(self, values: dict[str, str]) -> None:
        save_settings(self._settings, values)
        self._settings = self._settings.with_saved()
        await self._adopt(self._settings)

    async def _installed(self, request: Request, progress: Progress) -> Response:
        if not progress.finished:
            return gate.onward()
        arrived, unused, looks = False, None, request.query_params.get("looks", "")[:3]
        with suppress(*OUTAGES):
            async with asyncio.timeout(ANSWER_SECONDS):
                arrived = bool(await RunStore(self._redis).recent(1))
                unused = None if arrived else await self._why_unused()
        looked = int(looks) + 1 if looks.isdecimal() else 1
        waiting = not (arrived or unused) and looked < _LOOKS
        response = self._page(request, "installed", arrived=arrived, unused=unused, waiting=waiting)
        if waiting:
            response.headers["Refresh"] = f"{_LOOK_SECONDS}; url=/setup/installed?looks={looked}"
        if arrived:
            close_page(self._settings)
        return response

    async def _why_unused(self) -> str | None:
        """An installation with no repository that is served makes no run, although its webhook has come."""
        ignored = (one for _, one in await ignored_events(self._redis))
        return next((one.reason for one in ignored if one.event.startswith("installation")), None)

    def _model_page(
        self,
        request: Request,
        progress: Progress,
        form: Form,
        checks: Sequence[Check] = (),
        status: int = 200,
    ) -> Response:
        shown = list(map(form.reworded, checks))
        return self._page(
            request, "model", status, app=progress.app, form=form, labels=MODEL_LABELS, checks=shown
        )

    def _page(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        settings = self._settings
        shared = {
            "proof": request.state.proof,
            "port": (request.scope.get("server") or ("", 8080))[1],
            "public_url": settings.public_url,
            "model": settings.model if settings.openai_api_key or settings.openai_base_url else None,
            "saved_file": settings.saved_file,
            "token_file": None if settings.admin_token else token_file(settings),
        }
        return page(request, f"setup/{name}.html", shared | values, status)
