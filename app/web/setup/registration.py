"""GitHub's manifest flow: what the browser takes there, and what its code is traded for."""

import base64
import secrets
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field, SecretStr, ValidationError

from app.manifest import load_manifest
from app.web.setup.progress import Draft
from pullwright.errors import PullwrightError
from pullwright.settings.values import PrivateKey, WebUrl
from worker.github.models import VERSION_HEADER

_LONGEST_NAME = 34
_SECONDS = 30


class Spent(PullwrightError):
    """GitHub does not know the code, and never will again."""


class Registered(BaseModel):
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


def creation_url(draft: Draft, state: str) -> str:
    account = f"/organizations/{draft.organisation}" if draft.organisation else ""
    return f"{draft.github_url}{account}/settings/apps/new?state={state}"


def manifest_for(draft: Draft, origin: str) -> dict[str, Any]:
    """The browser comes back to `origin`, where its cookie is. Only webhooks need the public URL."""
    manifest = load_manifest()
    # A name must be free on the whole of GitHub, where it can still be changed.
    name = f"{manifest.name} {draft.organisation or secrets.token_hex(2)}"[:_LONGEST_NAME]
    return manifest.model_dump() | {
        "name": name,
        "url": draft.public_url,
        "hook_attributes": {"url": f"{draft.public_url}/webhook", "active": True},
        "redirect_url": f"{origin}/setup/created",
        "setup_url": f"{origin}/setup/installed",
    }


async def convert(api_url: str, code: str) -> Registered:
    """GitHub gives the key only this once."""
    answer = await _send("POST", api_url, f"/app-manifests/{quote(code, safe='')}/conversions")
    try:
        return Registered.model_validate_json(answer)
    except ValidationError:
        raise PullwrightError(f"The answer from {api_url} does not describe an App.") from None


async def give_secret(api_url: str, app: Registered) -> None:
    """For an App that GitHub made with none, whose webhooks would all be refused."""
    from worker.github.auth import load_key, sign_in_as

    secret = secrets.token_hex(20)
    token = sign_in_as(str(app.id), load_key(app.pem.get_secret_value()))
    await _send(
        "PATCH", api_url, "/app/hook/config", {"secret": secret}, {"Authorization": f"Bearer {token}"}
    )
    app.webhook_secret = SecretStr(secret)


async def _send(
    method: str, api_url: str, path: str, body: object = None, headers: dict[str, str] | None = None
) -> bytes:
    """Its errors leave out the path, since the code in it is worth the App's key."""
    import httpx

    from pullwright.network.transport import OutboundTransport

    plain = {"Accept": "application/vnd.github+json", "User-Agent": "pullwright", **VERSION_HEADER}
    try:
        async with httpx.AsyncClient(
            transport=OutboundTransport(), timeout=_SECONDS, headers=plain
        ) as client:
            answer = await client.request(method, api_url + path, json=body, headers=headers)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
        raise PullwrightError(
            f"This machine could not reach {api_url}: {str(error).rstrip('.') or type(error).__name__}. "
            "Behind a proxy or with a private CA, `pullwright serve` needs `HTTPS_PROXY` or `SSL_CERT_FILE`."
        ) from None
    if method == "POST" and answer.status_code in (404, 422):
        raise Spent
    if not answer.is_success:
        raise PullwrightError(f"{api_url} answered with status {answer.status_code}.")
    return answer.content
