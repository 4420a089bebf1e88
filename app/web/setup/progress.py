"""How far set-up has come, and whose it is. It is a file, since `serve`, receiver and workers all read it."""

import hashlib
import hmac
import secrets
import time
from pathlib import Path

from pydantic import BaseModel, ValidationError

from app.doctor.checks import Check
from app.web.setup.saving import write_private
from pullwright.data_format import FORMAT_VERSION, require_known_format
from pullwright.settings import Settings


class Draft(BaseModel):
    """An App that the browser has been sent to GitHub to create."""

    public_url: str
    github_url: str
    organisation: str = ""


class Created(BaseModel):
    id: str
    name: str
    url: str


class _Versioned(BaseModel):
    version: int = FORMAT_VERSION


class Progress(_Versioned):
    link: str = ""  # the digest of the printed token, until it is used
    visitor: str = ""  # the digest of the cookie that was given for it
    drafts: dict[str, Draft] = {}  # by the `state` that GitHub hands back
    app: Created | None = None
    checks: list[Check] = []  # of the model that was saved
    finished: bool = False  # from then on the page changes nothing

    def has_link(self, token: str) -> bool:
        return _matches(token, self.link)

    def admit(self, token: str) -> str | None:
        """Trades the link's token, once, for a cookie."""
        if not self.has_link(token):
            return None
        cookie = secrets.token_urlsafe(32)
        self.link, self.visitor = "", _digest(cookie)
        return cookie

    def belongs_to(self, cookie: str) -> bool:
        return _matches(cookie, self.visitor)

    def save(self, settings: Settings) -> None:
        write_private(_path(settings), self.model_dump_json().encode())


def load_progress(settings: Settings) -> Progress | None:
    try:
        stored = _path(settings).read_bytes()
        require_known_format(_Versioned.model_validate_json(stored).version, str(_path(settings)))
        return Progress.model_validate_json(stored)
    except (OSError, ValidationError):
        return None


def is_needed(settings: Settings) -> bool:
    """Nothing of an App is set, or the page made this one and was left before the model."""
    if not (settings.app_id or settings.private_key or settings.webhook_secret):
        return True
    progress = load_progress(settings) or Progress()
    begun = progress.app is not None and progress.app.id == settings.app_id
    return begun and not (progress.finished or settings.model)


def is_open(settings: Settings) -> bool:
    progress = load_progress(settings)
    return progress is not None and not progress.finished


def once_closed(settings: Settings) -> Settings:
    """Waits for the page, and gives the settings with all that it saved."""
    while is_open(settings):
        time.sleep(0.2)
    settings = settings.with_saved()
    settings.mask_secrets()
    return settings


def open_page(settings: Settings) -> str:
    """Gives the token for a new link. Earlier links and cookies stop working."""
    token, before = secrets.token_hex(24), load_progress(settings) or Progress()
    app = before.app if settings.app_id else None
    Progress(link=_digest(token), drafts=before.drafts, app=app).save(settings)
    return token


def close_page(settings: Settings) -> None:
    if _path(settings).exists():  # on a read-only disk, removing fails even if there is no file
        load_progress(settings)  # raises for a later release's
        _path(settings).unlink(missing_ok=True)


def _path(settings: Settings) -> Path:
    return settings.data_dir / "setup.json"


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _matches(secret: str, digest: str) -> bool:
    return hmac.compare_digest(_digest(secret), digest)
