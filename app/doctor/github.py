"""The App's key, permissions, events and installations."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from app.doctor.app_api import AppApi, open_api, settings_page
from app.doctor.checks import Check, failed, ok, warning
from app.manifest import load_manifest
from app.serve.preflight import missing_for_workers
from pullwright.errors import UsageError
from pullwright.settings import Settings
from pullwright.text import count
from worker.github.errors import GitHubError, RateLimited, Rejected

SET_UP = "Run `pullwright serve` and open the link that it prints, or see docs/github-app.md."
_LEVELS = ("", "read", "write", "admin")
_NAMED = 5


async def examine(settings: Settings) -> AsyncIterator[Check]:
    if missing := missing_for_workers(settings):
        yield failed("App key", f"Not set: {', '.join(missing)}.", SET_UP)
        return
    try:
        async with open_api(settings) as api:
            app = await api.get("/app")
            yield ok(
                "App key", f"GitHub accepts it: {app['name']} (id {app['id']}) at {settings.github_url}."
            )
            page = f"{settings_page(settings, app)}/permissions"
            yield _permissions(app["permissions"], page)
            yield _events(app["events"], page)
            async for check in _installations(api, app):
                yield check
    except UsageError as error:
        yield failed("App key", str(error), "Generate a private key on the App's settings page.")
    except GitHubError as error:
        yield _unusable(settings, error)


def _unusable(settings: Settings, error: GitHubError) -> Check:
    detail = f"{str(error).rstrip('.')}."
    if isinstance(error, RateLimited):
        return failed("GitHub", detail, "Try again then.")
    if isinstance(error, Rejected) and "claim ('" in detail:
        return failed("App key", detail, "This machine's clock is wrong. Turn on time synchronisation.")
    if isinstance(error, Rejected) and (error.status == 401 or "integration not found" in detail.lower()):
        remedy = (
            f"PULLWRIGHT_APP_ID and PULLWRIGHT_PRIVATE_KEY must be of one App at {settings.github_url}. "
            "Its settings page shows the id, and makes a new key."
        )
        return failed("App key", detail, remedy)
    if "CERTIFICATE" in detail:
        return failed("GitHub", detail, "For a private CA, set SSL_CERT_FILE.")
    remedy = f"Check that the API is at {settings.api_url} (PULLWRIGHT_GITHUB_URL), and HTTPS_PROXY."
    return failed("GitHub", detail, remedy)


def _lacking(held: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    return [
        f"{name}: {level}"
        for name, level in wanted.items()
        if _LEVELS.index(held.get(name, "")) < _LEVELS.index(level)
    ]


def _permissions(held: Mapping[str, str], page: str) -> Check:
    wanted = load_manifest().default_permissions
    if lacking := _lacking(held, wanted):
        remedy = f"Grant that at {page}. Each installation's owner must then accept it."
        return failed("Permissions", f"The App lacks {', '.join(lacking)}.", remedy)
    if extra := _lacking(wanted, held):
        risk = " GitHub would let its key change workflows." * ("workflows" in held)
        detail = f"The App has more than it needs: {', '.join(extra)}.{risk}"
        return warning("Permissions", detail, f"Remove that at {page}.")
    return ok("Permissions", f"The {len(wanted)} that it needs, and no more.")


def _events(subscribed: list[str], page: str) -> Check:
    wanted = load_manifest().default_events
    if lacking := [event for event in wanted if event not in subscribed]:
        return failed("Events", f"The App is not sent {', '.join(lacking)}.", f"Subscribe at {page}.")
    return ok("Events", f"Subscribed to all {len(wanted)}.")


async def _installations(api: AppApi, app: dict[str, Any]) -> AsyncIterator[Check]:
    installations, url = await api.page("/app/installations?per_page=100")
    while url:
        more, url = await api.page(url)
        installations += more
    if not installations:
        remedy = f"Install it at {app['html_url']}/installations/new."
        yield failed("Installations", "The App is not installed anywhere.", remedy)
    # What the App itself lacks has been said above.
    wanted = load_manifest().default_permissions
    offered = {
        name: level for name, level in wanted.items() if not _lacking(app["permissions"], {name: level})
    }
    working = []
    for one in installations:
        account = one["account"].get("login") or one["account"]["slug"]  # the latter is an enterprise's
        if one.get("suspended_at"):
            yield failed("Installations", f"Suspended on {account}.", f"Unsuspend it at {one['html_url']}.")
        elif lacking := _lacking(one["permissions"], offered):
            remedy = f"An owner must accept the request at {one['html_url']}."
            yield failed("Installations", f"{account} has not accepted {', '.join(lacking)}.", remedy)
        else:
            working.append((account, one["id"]))
    if working:
        await _try_token(api, working[0][1])
        names = ", ".join(account for account, _ in working[:_NAMED]) + ", ..." * (len(working) > _NAMED)
        yield ok("Installations", f"{count(len(working), 'account')}: {names}. GitHub issues tokens.")


async def _try_token(api: AppApi, installation: int) -> None:
    send, least = api.app.transport.send, {"permissions": {"metadata": "read"}}
    answer = await send("POST", f"/app/installations/{installation}/access_tokens", api.app.jwt(), least)
    await send("DELETE", "/installation/token", answer.json()["token"])
