"""Asks GitHub about the App itself, once and with no retry."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker.github.auth import GitHubApp
from worker.github.errors import Unanswered
from worker.github.transport import open_transport


@dataclass(frozen=True)
class AppApi:
    app: GitHubApp

    async def get(self, path: str) -> Any:
        return (await self.page(path))[0]

    async def page(self, url: str) -> tuple[Any, str | None]:
        """With the address of the next one."""
        answer = await self.app.transport.send("GET", url, self.app.jwt())
        try:
            return answer.json(), answer.links.get("next", {}).get("url")
        except ValueError:
            raise Unanswered(f"The answer to GET {answer.url.path} is a page, not JSON") from None


@asynccontextmanager
async def open_api(settings: Settings) -> AsyncIterator[AppApi]:
    if not (settings.app_id and settings.private_key):
        raise UsageError("The App's id and key are not set.")
    async with open_transport(settings.api_url) as transport:
        yield AppApi(GitHubApp(transport, settings.app_id, settings.private_key.get_secret_value()))


def settings_page(settings: Settings, app: dict[str, Any]) -> str:
    owner = app.get("owner") or {}
    account = f"/organizations/{owner['login']}" if owner.get("type") == "Organization" else ""
    return f"{settings.github_url}{account}/settings/apps/{app['slug']}"
