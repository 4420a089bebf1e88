"""GitHub's manifest flow: the manifest that the browser takes there, and the code that it brings back."""

import base64
import secrets
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field, SecretStr, ValidationError

from app.manifest import load_manifest
from app.serve.setup_state import AppDraft
from pullwright.errors import PullwrightError
from pullwright.settings.values import PrivateKey, WebUrl
from worker.github.models import VERSION_HEADER

_MAX_NAME_LENGTH = 34
_TIMEOUT_SECONDS = 30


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


def creation_url(draft: AppDraft, state: str) -> str:
    """Return the page on GitHub to which the browser posts the manifest."""
    account = f"/organizations/{draft.organisation}" if draft.organisation else ""
    return f"{draft.github_url}{account}/settings/apps/new?state={state}"


def manifest_for(draft: AppDraft, origin: str) -> dict[str, Any]:
    """Build the manifest. The browser returns to `origin`, where its cookie is; webhooks go to the public
    URL.
    """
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
    response = await _send("POST", api_url, f"/app-manifests/{quote(code, safe='')}/conversions")
    try:
        return RegisteredApp.model_validate_json(response)
    except ValidationError:
        raise PullwrightError(f"The answer from {api_url} does not describe an App.") from None


async def set_webhook_secret(api_url: str, app: RegisteredApp) -> None:
    """Give a secret to an App that GitHub created without one. Its webhooks would all be refused."""
    from worker.github.auth import create_app_jwt, load_private_key

    secret = secrets.token_hex(20)
    token = create_app_jwt(str(app.id), load_private_key(app.pem.get_secret_value()))
    await _send(
        "PATCH", api_url, "/app/hook/config", {"secret": secret}, {"Authorization": f"Bearer {token}"}
    )
    app.webhook_secret = SecretStr(secret)


async def _send(
    method: str, api_url: str, path: str, body: object = None, headers: dict[str, str] | None = None
) -> bytes:
    """Call GitHub's API. Errors leave out the path, since the code in it is as secret as the App's key."""
    import httpx

    from pullwright.network.transport import OutboundTransport

    default_headers = {"Accept": "application/vnd.github+json", "User-Agent": "pullwright", **VERSION_HEADER}
    try:
        async with httpx.AsyncClient(
            transport=OutboundTransport(), timeout=_TIMEOUT_SECONDS, headers=default_headers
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
