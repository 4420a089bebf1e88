"""The manifest flow, as a browser goes through it."""

import json

import httpx

from tests.simulator.support import EVENTS, PERMISSIONS


def post(url, **form):
    return httpx.post(url, data=form, trust_env=False, verify=False, timeout=60)


def manifest(github, **changes):
    """Return a manifest whose webhook goes to the simulator itself, which answers 404."""
    fields = {
        "url": github.url,
        "hook_attributes": {"url": f"{github.url}/webhook"},
        "redirect_url": f"{github.url}/back",
        "default_permissions": PERMISSIONS,
        "default_events": EVENTS,
    }
    return json.dumps({key: value for key, value in (fields | changes).items() if value is not None})


def register(github, account="", **changes):
    """Register an App, and return the code that fetches its credentials."""
    url = f"{github.url}{account}/settings/apps/new?state=s"
    back = httpx.URL(post(url, manifest=manifest(github, **changes), name="Our Bot").headers["Location"])
    assert (back.path, back.params["state"]) == ("/back", "s")
    return back.params["code"]


def convert(github, code):
    return post(f"{github.api_url}/app-manifests/{code}/conversions")
