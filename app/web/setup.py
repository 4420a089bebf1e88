"""The setup page for a first run: create the App from a manifest, choose a model, and install the App.

Only the browser that opened the printed link may use it, and only until setup is finished. It only adds
settings, and never changes one that is saved.
"""

import asyncio
import base64
import hmac
import ipaddress
import json
import re
import secrets
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import Any
from urllib.parse import quote, urlsplit

import structlog
from pydantic import BaseModel, Field, SecretStr, ValidationError
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from app.diagnostics import Diagnostic, failed, failed_with
from app.installation import load_manifest
from app.serve.setup_state import (
    AppDraft,
    CreatedApp,
    SetupState,
    close_setup,
    is_setup_open,
    load_setup_state,
    save_settings,
)
from app.web.auth import (
    Authenticator,
    Endpoint,
    Throttled,
    admin_token,
    admin_token_file,
    count_attempt,
    is_https,
    read_form,
    refuse_if_forged,
)
from app.web.pages import PRIVATE_HEADERS, error_page, render_page
from pullwright.errors import PullwrightError, UsageError, validation_message
from pullwright.masking import mask
from pullwright.processes import start_process
from pullwright.settings import Settings, env_name
from pullwright.settings.values import PrivateKey, WebUrl
from worker.github.models import VERSION_HEADER
from worker.redis import REDIS_OUTAGE_ERRORS, REDIS_TIMEOUT_SECONDS, Redis
from worker.store.runs import RunStore
from worker.store.webhooks import load_ignored_events

_MAX_DRAFTS = 20
# How often, and at what interval, the last page reloads while it waits for the first webhook.
_MAX_POLLS = 10
_POLL_SECONDS = 2
_MODEL_TEST_TIMEOUT_SECONDS = 180
_MODEL_TEST_COMMAND = (sys.executable, "-P", "-m", "app.cli", "doctor", "model", "--format", "json")
_COOKIE = "pullwright-setup"
_COOKIE_SECONDS = 86400
_Step = Callable[[Request, SetupState], Awaitable[Response]]
APP_FIELDS = ("public_url", "organisation", "github_url")
_MODEL_LABELS = {
    "openai_base_url": "Server URL",
    "openai_api_key": "API key",
    "model": "Model",
    "model_context": "Context window",
}
MODEL_FIELDS = tuple(_MODEL_LABELS)
_HOST = re.compile(r"([a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:\d{1,5})?")
_LOGIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}")
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_MAX_NAME_LENGTH = 34
_GITHUB_TIMEOUT_SECONDS = 30
logger = structlog.get_logger()


@dataclass
class SetupForm:
    values: dict[str, str]
    fixed: dict[str, str]  # for each field that the environment sets, the variable that overrules it
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, names: tuple[str, ...], settings: Settings, posted: Mapping[str, object]) -> "SetupForm":
        fixed = {name: env_name(name) for name in names if name in settings.model_fields_set}
        typed = {name: str(posted.get(name, "")).strip() for name in names}
        return cls(typed | {name: _display_value(getattr(settings, name)) for name in fixed}, fixed)

    @property
    def typed(self) -> dict[str, str]:
        """The values that the person entered, without empty or fixed fields."""
        return {name: value for name, value in self.values.items() if value and name not in self.fixed}

    def with_field_labels(self, check: Diagnostic) -> Diagnostic:
        """Reword a check's remedy to name this form's fields in place of environment variables."""
        labels = {
            env_name(name): f"“{label}”" for name, label in _MODEL_LABELS.items() if name not in self.fixed
        }
        remedy = re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), check.remedy or "")
        return replace(check, remedy=remedy)


class CodeExpired(PullwrightError):
    """GitHub does not know the code, so a retry cannot succeed."""


class RegisteredApp(BaseModel):
    """A new App with its credentials, as GitHub returns it."""

    id: int
    name: str = Field(min_length=1)
    html_url: WebUrl
    pem: PrivateKey
    webhook_secret: SecretStr | None

    def settings(self) -> dict[str, str]:
        assert self.webhook_secret
        return {
            "app_id": str(self.id),
            "private_key": base64.b64encode(self.pem.get_secret_value().encode()).decode(),
            "webhook_secret": self.webhook_secret.get_secret_value(),
        }


class _DoctorReport(BaseModel):
    checks: list[Diagnostic]


class SetupPages:
    """The routes under /setup."""

    def __init__(
        self, settings: Settings, redis: Redis, reload: Callable[[Settings], Awaitable[None]]
    ) -> None:
        """`reload` puts newly saved settings to use in this process."""
        self._settings, self._redis, self._reload = settings, redis, reload
        self._save_lock = asyncio.Lock()
        # Apps by their code. GitHub returns a key only once, so it is kept here in case saving it fails.
        self._unsaved: dict[str, RegisteredApp] = {}

    def routes(self) -> list[Route]:
        guarded = partial(_require_link, self._settings, self._redis)
        return [
            Route("/setup", guarded(self._show_current_step, mutates=False)),
            Route("/setup/app", guarded(self._confirm_manifest), methods=["GET", "POST"]),
            Route("/setup/created", guarded(self._receive_app)),
            Route("/setup/model", guarded(self._choose_model), methods=["GET", "POST"]),
            Route("/setup/installed", guarded(self._await_installation, mutates=False)),
        ]

    async def _show_current_step(self, request: Request, setup: SetupState) -> Response:
        settings = self._settings
        if request.query_params:  # the link, opened again
            return redirect_to_setup()
        if setup.finished:
            return self._render(request, "install", setup=setup)
        if settings.app_id:
            return self._model_page(request, setup, SetupForm.read(MODEL_FIELDS, settings, {}))
        drafts = list(setup.drafts.values())
        last_values = drafts[-1].model_dump() if drafts else {}
        return self._render(request, "app", form=SetupForm.read(APP_FIELDS, settings, last_values))

    async def _confirm_manifest(self, request: Request, _: SetupState) -> Response:
        """Save the first form as a draft, and show the manifest that will be posted to GitHub."""
        if self._settings.app_id or request.method != "POST":
            return redirect_to_setup()
        form = SetupForm.read(APP_FIELDS, self._settings, await read_form(request))
        if not (draft := read_draft(form)):
            return self._render(request, "app", 422, form=form)
        state = secrets.token_hex(16)
        async with self._save_lock:
            if setup := load_setup_state(self._settings):
                setup.drafts = dict([*setup.drafts.items(), (state, draft)][-_MAX_DRAFTS:])
                setup.save(self._settings)
        # Behind a proxy, only the browser knows its own address.
        origin = request.headers.get("Origin", "")
        if "://" not in origin:
            origin = str(request.base_url).removesuffix("/")
        manifest = manifest_for(draft, origin)
        values = {"manifest": manifest, "json": json.dumps(manifest), "draft": draft}
        values["action"] = creation_url(draft, state)
        return render_page(request, "setup/confirm.html", values, form_action=[draft.github_url])

    async def _receive_app(self, request: Request, _: SetupState) -> Response:
        """Handle GitHub's redirect after it has created the App."""
        code, state = (request.query_params.get(name, "") for name in ("code", "state"))
        async with self._save_lock:
            setup = load_setup_state(self._settings)
            if self._settings.app_id or not setup:
                return redirect_to_setup()
            if not (code.isalnum() and state in setup.drafts):
                return self._render(request, "not_created", 400, why="unknown")
            try:
                await self._save_app(setup, setup.drafts[state], code)
            except CodeExpired:
                return self._render(request, "not_created", 400, why="expired")
            except PullwrightError as error:
                return self._render(request, "not_created", 502, why=str(error))
        return redirect_to_setup()

    async def _save_app(self, setup: SetupState, draft: AppDraft, code: str) -> None:
        urls = draft.model_dump(exclude={"organisation", *self._settings.model_fields_set})
        api_url = self._settings.model_copy(update=urls).api_url
        if code not in self._unsaved:
            self._unsaved[code] = await exchange_code(api_url, code)
        app = self._unsaved[code]
        if not app.webhook_secret:
            await _set_webhook_secret(api_url, app)
        setup.app = CreatedApp(id=str(app.id), name=app.name, url=app.html_url)
        setup.save(self._settings)
        await self._save(urls | app.settings())
        self._unsaved.clear()
        logger.info("App created", app=app.name, id=app.id)

    async def _choose_model(self, request: Request, setup: SetupState) -> Response:
        if not self._settings.app_id or request.method != "POST":
            return redirect_to_setup()
        posted = await read_form(request)
        form = SetupForm.read(MODEL_FIELDS, self._settings, posted)
        skip = posted.get("action") == "skip"
        chosen = self._settings if skip else read_model(form, self._settings)
        if not chosen:
            return self._model_page(request, setup, form, status=422)
        try:
            chosen.model_settings()  # with incomplete ones, no worker would start
        except UsageError as error:
            return self._model_page(request, setup, form, [failed_with("Settings", error, "")], 422)
        wants_test = posted.get("action") not in ("skip", "save")
        checks = await _test_model(chosen) if wants_test else []
        if any(check.status == "failed" for check in checks):
            return self._model_page(request, setup, form, checks, 422)
        return await self._finish(request, {} if skip else form.typed, checks)

    async def _finish(self, request: Request, values: dict[str, str], checks: list[Diagnostic]) -> Response:
        async with self._save_lock:
            if (setup := load_setup_state(self._settings)) and is_setup_open(self._settings):
                await self._save(values)
                setup.checks, setup.drafts, setup.finished = checks, {}, True
                setup.save(self._settings)
                logger.info("setup closed")
        response = redirect_to_setup()
        with suppress(*REDIS_OUTAGE_ERRORS):  # the admin token still signs in
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await Authenticator(self._redis, admin_token(self._settings)).sign_in(request, response)
        return response

    async def _save(self, values: dict[str, str]) -> None:
        save_settings(self._settings, values)
        self._settings = self._settings.with_saved()
        await self._reload(self._settings)

    async def _await_installation(self, request: Request, setup: SetupState) -> Response:
        """Show whether the installation's webhook has arrived, and poll for a while if it has not."""
        if not setup.finished:
            return redirect_to_setup()
        arrived, ignored_reason = False, None
        with suppress(*REDIS_OUTAGE_ERRORS):
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                arrived = bool(await RunStore(self._redis).recent(1))
                ignored_reason = None if arrived else await self._why_ignored()
        polls_text = request.query_params.get("looks", "")[:3]
        polls = int(polls_text) + 1 if polls_text.isdecimal() else 1
        waiting = not (arrived or ignored_reason) and polls < _MAX_POLLS
        response = self._render(
            request, "installed", arrived=arrived, ignored_reason=ignored_reason, waiting=waiting
        )
        if waiting:
            response.headers["Refresh"] = f"{_POLL_SECONDS}; url=/setup/installed?looks={polls}"
        if arrived:
            close_setup(self._settings)
        return response

    async def _why_ignored(self) -> str | None:
        """Return why the installation's webhook made no run, such as that no repository is served."""
        ignored = (event for _, event in await load_ignored_events(self._redis))
        return next((event.reason for event in ignored if event.event.startswith("installation")), None)

    def _model_page(
        self,
        request: Request,
        setup: SetupState,
        form: SetupForm,
        checks: Sequence[Diagnostic] = (),
        status: int = 200,
    ) -> Response:
        shown = list(map(form.with_field_labels, checks))
        return self._render(
            request, "model", status, app=setup.app, form=form, labels=_MODEL_LABELS, checks=shown
        )

    def _render(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        settings = self._settings
        shared = {
            "proof": request.state.proof,
            "port": (request.scope.get("server") or ("", 8080))[1],
            "public_url": settings.public_url,
            "model": settings.model if settings.openai_api_key or settings.openai_base_url else None,
            "saved_file": settings.saved_file,
            "token_file": None if settings.admin_token else admin_token_file(settings),
        }
        return render_page(request, f"setup/{name}.html", shared | values, status)


def _require_link(settings: Settings, redis: Redis, step: _Step, *, mutates: bool = True) -> Endpoint:
    """Restrict a step to the browser that opened the link, and if it `mutates`, to an unfinished setup."""

    async def wrapper(request: Request) -> Response:
        state = load_setup_state(settings)
        if state is None or (state.finished and mutates):
            return _closed_page(request)
        try:
            if state.belongs_to(request.cookies.get(_COOKIE, "")):
                return await _run_step(request, state, step)
            token = request.query_params.get("token", "")
            if token and request.method == "GET" and not state.finished:
                if refusal := await _throttle(request, redis, is_correct=state.has_link(token)):
                    return refusal
                # Another request may have used the link meanwhile.
                state = load_setup_state(settings) or SetupState()
            return _redeem_link(request, state, settings)
        except OSError as error:
            advice = f"{settings.data_dir}: {error.strerror}. Fix that, then reload this page."
            return error_page(request, 500, "Nothing could be saved", advice)

    return wrapper


async def _run_step(request: Request, state: SetupState, step: _Step) -> Response:
    """Run the step, unless it is a POST without the CSRF token that its form carries as `proof`."""
    request.state.proof = hmac.digest(request.cookies[_COOKIE].encode(), b"form", "sha256").hex()
    if refusal := await refuse_if_forged(request, "proof", request.state.proof):
        return refusal
    return await step(request, state)


async def _throttle(request: Request, redis: Redis, *, is_correct: bool) -> Response | None:
    """Count an attempt at the link's token. Return an error page if it must not be answered."""
    try:
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
            await count_attempt(redis, request, "setup", is_correct=is_correct)
    except Throttled as throttled:
        response = error_page(request, 429, "Please wait", str(throttled))
        response.headers.update(throttled.headers)
        return response
    except REDIS_OUTAGE_ERRORS:
        return error_page(request, 503, "Redis is unavailable", "Open the link again when it is back.")
    return None


def _redeem_link(request: Request, state: SetupState, settings: Settings) -> Response:
    """Give the browser its cookie if it has the unused link, and otherwise say why it is locked out."""
    if state.finished:
        return _closed_page(request)
    token = request.query_params.get("token", "")
    cookie = state.redeem_link(token) if request.method == "GET" else None
    if not cookie:
        return render_page(request, "setup/locked.html", {"tried": bool(token), "used": not state.link}, 403)
    state.save(settings)
    response = redirect_to_setup()
    # Lax, since a Strict cookie is not sent when GitHub redirects the browser back.
    response.set_cookie(
        _COOKIE, cookie, _COOKIE_SECONDS, path="/setup", secure=is_https(request), httponly=True
    )
    return response


def redirect_to_setup() -> Response:
    """Redirect to /setup, which shows whichever step is next."""
    return RedirectResponse("/setup", 303, PRIVATE_HEADERS)


def _closed_page(request: Request) -> Response:
    advice = "An App is configured here. To check it, run `pullwright doctor`."
    return error_page(request, 410, "Setup is closed", advice)


def read_draft(form: SetupForm) -> AppDraft | None:
    """Return the App that the form describes, or record the form's errors and return None."""
    values, errors = form.values, form.errors
    github = _split_url(values["github_url"] or "github.com")
    public = _split_url(values["public_url"])
    organisation = values["organisation"].rstrip("/").rpartition("/")[2].removeprefix("@")
    if not github:
        errors["github_url"] = "Enter the server's address, such as https://github.example.com."
    if not public:
        errors["public_url"] = "Enter an address such as https://pullwright.example.com."
    elif github and not _can_reach(github[0], public[0]):
        errors["public_url"] = "GitHub cannot reach that address from the internet. Use a tunnel, as below."
    if organisation and not _LOGIN.fullmatch(organisation):
        errors["organisation"] = "Enter the name as it appears in the organisation's address, with no spaces."
    if errors or not (github and public):
        return None
    public_url = "".join(public).removesuffix("/webhook")
    return AppDraft(public_url=public_url, github_url=github[0], organisation=organisation)


def _split_url(text: str) -> tuple[str, str] | None:
    """Return the origin and path of a plain web address, or None if it is not one."""
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = parts.netloc.lower().replace("www.github.com", "github.com")
        has_extras = parts.query or parts.fragment
        is_plain = parts.port != 0 and not has_extras and re.fullmatch(r"[!-~]*", parts.path)
    except ValueError:
        return None
    if is_plain and parts.scheme in ("http", "https") and _HOST.fullmatch(host):
        return f"{'https' if host == 'github.com' else parts.scheme}://{host}", parts.path.rstrip("/")
    return None


def _can_reach(github: str, public: str) -> bool:
    """Tell whether GitHub could reach the public URL. An Enterprise Server may share its private network."""
    server, host = urlsplit(github).hostname or "", urlsplit(public).hostname or ""
    if server != "github.com" and not server.endswith(".ghe.com"):
        return True
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_NAMES)


def read_model(form: SetupForm, settings: Settings) -> Settings | None:
    """Return the settings as they would be with the form saved, or record its errors and return None."""
    values, errors = form.values, form.errors
    if not values["model"]:
        errors["model"] = "Enter the model's name."
    if not (values["openai_api_key"] or values["openai_base_url"]):
        errors["openai_api_key"] = "Enter a key for OpenAI, or the URL of another server."
    for name, value in form.typed.items():
        if not (value.isascii() and value.isprintable()):
            errors[name] = "This holds a line break or an unusual character. Copy it again."
    try:
        typed = Settings.model_validate(form.typed)
    except ValidationError as error:
        for problem in error.errors():
            text = validation_message(problem).partition(", unable")[0]
            errors[str(problem["loc"][0])] = re.sub(r"^(Input |(?=[a-z]))", "This ", f"{text}.")
    return None if errors else settings.model_copy(update={name: getattr(typed, name) for name in form.typed})


def _display_value(value: object) -> str:
    """Return a setting without its secrets. A URL may hold a password, or a signature in its query."""
    return "********" if isinstance(value, SecretStr) else re.sub(r"(?<=//)[^/]*@|\?.*", "", str(value))


async def _test_model(settings: Settings) -> list[Diagnostic]:
    """Run `pullwright doctor model` in a subprocess, since the receiver must not load the model's client."""
    child = await start_process(
        *_MODEL_TEST_COMMAND, env=settings.environment(), stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    try:
        report, stderr = await asyncio.wait_for(child.communicate(), _MODEL_TEST_TIMEOUT_SECONDS)
    except TimeoutError:
        detail = f"No answer in {_MODEL_TEST_TIMEOUT_SECONDS} seconds."
        return [failed("Model", detail, "If it was still loading, try again.")]
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    try:
        return _DoctorReport.model_validate_json(report).checks
    except ValidationError:
        output = mask(stderr.decode(errors="replace").strip(), settings.secrets())[-300:]
        return [failed("Model", f"The test ended with status {child.returncode}. {output}", "Try again.")]


def creation_url(draft: AppDraft, state: str) -> str:
    """Return the page on GitHub to which the browser posts the manifest."""
    account = f"/organizations/{draft.organisation}" if draft.organisation else ""
    return f"{draft.github_url}{account}/settings/apps/new?state={state}"


def manifest_for(draft: AppDraft, origin: str) -> dict[str, Any]:
    """Build the manifest. The browser returns to `origin`, where its cookie is, not to the public URL."""
    manifest = load_manifest()
    # The name must be unique on all of GitHub. The person can still change it there.
    name = f"{manifest.name} {draft.organisation or secrets.token_hex(2)}"[:_MAX_NAME_LENGTH]
    return manifest.model_dump() | {
        "name": name,
        "url": draft.public_url,
        "hook_attributes": {"url": f"{draft.public_url}/webhook", "active": True},
        "redirect_url": f"{origin}/setup/created",
        "setup_url": f"{origin}/setup/installed",
    }


async def exchange_code(api_url: str, code: str) -> RegisteredApp:
    """Exchange the code for the App's credentials. GitHub returns the key only this once."""
    response = await _call_github("POST", api_url, f"/app-manifests/{quote(code, safe='')}/conversions")
    try:
        return RegisteredApp.model_validate_json(response)
    except ValidationError:
        raise PullwrightError(f"The answer from {api_url} does not describe an App.") from None


async def _set_webhook_secret(api_url: str, app: RegisteredApp) -> None:
    """Give a secret to an App that GitHub created without one. Its webhooks would all be refused."""
    from worker.github.app_client import create_app_jwt, load_private_key

    secret = secrets.token_hex(20)
    token = create_app_jwt(str(app.id), load_private_key(app.pem.get_secret_value()))
    headers = {"Authorization": f"Bearer {token}"}
    await _call_github("PATCH", api_url, "/app/hook/config", {"secret": secret}, headers)
    app.webhook_secret = SecretStr(secret)


async def _call_github(
    method: str, api_url: str, path: str, body: object = None, headers: dict[str, str] | None = None
) -> bytes:
    """Call GitHub's API. Errors leave out the path, since the code in it is as secret as the App's key."""
    import httpx

    from pullwright.network.transport import OutboundTransport

    default_headers = {"Accept": "application/vnd.github+json", "User-Agent": "pullwright", **VERSION_HEADER}
    try:
        async with httpx.AsyncClient(
            transport=OutboundTransport(), timeout=_GITHUB_TIMEOUT_SECONDS, headers=default_headers
        ) as client:
            response = await client.request(method, api_url + path, json=body, headers=headers)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
        raise PullwrightError(
            f"This machine could not reach {api_url}: {str(error).rstrip('.') or type(error).__name__}. "
            "Behind a proxy or with a private CA, `pullwright serve` needs `HTTPS_PROXY` or `SSL_CERT_FILE`."
        ) from None
    if method == "POST" and response.status_code in (404, 422):
        raise CodeExpired
    if not response.is_success:
        raise PullwrightError(f"{api_url} answered with status {response.status_code}.")
    return response.content
