"""Webhooks as GitHub sends them."""

import hashlib
import hmac
import json
import uuid
from urllib.parse import urlencode

import httpx

SECRET = "It's a Secret" + " to Everybody"  # the one in GitHub's own example
FORM = "application/x-www-form-urlencoded"


def _origin():
    return {
        "installation": {"id": 11},
        "repository": {"id": 22, "full_name": "octo/widgets"},
        "sender": {"login": "mona", "type": "User"},
    }


def pull_request(**changes):
    return {"action": "opened", "pull_request": {"number": 7}, **_origin(), **changes}


def labelled(**changes):
    issue = {"number": 8, "title": "Fix it", "body": "Please.", "updated_at": "2026-01-02T03:04:05Z"}
    return {"action": "labeled", "issue": issue, "label": {"name": "agent"}, **_origin(), **changes}


def signature(body, secret=SECRET):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def client(url):
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60)


def deliver(http, payload, event="pull_request", guid=None, form=False, headers=None):
    """`payload` is a JSON value or the body itself. A header given as None is left out."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    if form:
        body = urlencode({"payload": body}).encode()
    sent = {
        "Content-Type": FORM if form else "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": guid or str(uuid.uuid4()),
        "X-Hub-Signature-256": signature(body),
    } | (headers or {})
    return http.post("/webhook", content=body, headers={k: v for k, v in sent.items() if v is not None})
