"""Whether GitHub's webhooks arrive, by GitHub's own record."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from app.doctor.app_api import open_api, settings_page
from app.doctor.checks import Check, failed, ok, skipped, warning
from app.doctor.github import SET_UP
from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker.github.errors import GitHubError, Rejected

_UNREACHED = "Check that `pullwright serve` is running, and that your tunnel or proxy forwards to its port."
_WRONG_PLACE = "The webhook URL must be the final address, end in /webhook, and lead to Pullwright."
_REMEDIES = {
    400: "Something between GitHub and Pullwright removes the X-GitHub- headers.",
    401: "Give the App and PULLWRIGHT_WEBHOOK_SECRET the same secret. A proxy must not change the body.",
    403: "A proxy or firewall turns GitHub away. Let POST /webhook through without a login.",
    413: "Let your proxy take bodies of up to 25 MB.",
    503: f"Redis was down or full, or no receiver was running. {_UNREACHED}",
} | dict.fromkeys((301, 302, 307, 308, 404, 405), _WRONG_PLACE)

Json = dict[str, Any]


async def examine(settings: Settings) -> AsyncIterator[Check]:
    if not settings.webhook_secret:
        remedy = "Set it to the secret on the App's settings page." if settings.app_id else SET_UP
        yield failed(
            "Webhook secret", "Not set: PULLWRIGHT_WEBHOOK_SECRET. All webhooks are refused.", remedy
        )
    page = None
    try:
        async with open_api(settings) as api:
            page = settings_page(settings, await api.get("/app"))
            yield _address(settings, await api.get("/app/hook/config"), page)
            yield _deliveries(await api.get("/app/hook/deliveries?per_page=100"), f"{page}/advanced")
    except (GitHubError, UsageError) as error:
        if page and isinstance(error, Rejected) and error.status == 404:
            yield _address(settings, {}, page)
        elif page:
            yield failed("Deliveries", f"{str(error).rstrip('.')}.", f"Look at {page}/advanced.")
        else:
            yield skipped("Deliveries", "GitHub shows them only to an App whose key works.")


def _address(settings: Settings, config: Json, page: str) -> Check:
    name, url = "Webhook URL", config.get("url")
    expected = f"{settings.public_url or 'https://YOUR-ADDRESS'}/webhook"
    remedy = f"Set it to {expected} at {page}."
    if not url:
        return failed(name, "The App has no active webhook.", remedy)
    if not urlsplit(url).path.endswith("/webhook"):
        return warning(name, f"{url} does not end in /webhook.", remedy)
    if settings.public_url and url != expected:
        return warning(
            name, f"{url} is not below PULLWRIGHT_PUBLIC_URL.", f"{remedy} Or change the variable."
        )
    if str(config.get("insecure_ssl")) == "1":
        return warning(name, f"GitHub does not verify the certificate of {url}.", f"Turn that on at {page}.")
    return ok(name, url)


def _deliveries(attempts: list[Json], page: str) -> Check:
    """Newest first. The first ping comes before the App knows its secret, so a failed one is no loss."""
    name = "Deliveries"
    attempts = [one for one in attempts if _arrived(one) or one["event"] != "ping"]
    if not attempts:
        return warning(name, "GitHub has sent none lately.", "Open a pull request, then run this again.")
    sent = {one["guid"] for one in attempts}
    lost = sent - {one["guid"] for one in attempts if _arrived(one)}
    if not lost:
        return ok(
            name, f"{len(sent)} arrived and none was lost. The newest came at {attempts[0]['delivered_at']}."
        )
    newest = next(one for one in attempts if one["guid"] in lost)
    detail = (
        f"{len(lost)} of the last {len(sent)} failed, most recently {newest['event']} "
        f"at {newest['delivered_at']}: {newest['status']}."
    )
    again = f"Redeliver the failed ones at {page}."
    if _arrived(attempts[0]):
        return warning(name, f"{detail} They arrive now.", again)
    cause = "Give it a valid certificate." if "certificate" in newest["status"].lower() else _UNREACHED
    return failed(name, detail, f"{_REMEDIES.get(newest['status_code'], cause)} {again}")


def _arrived(attempt: Json) -> bool:
    return attempt["status_code"] in range(200, 300)
