"""Plain httpx and git clients of the simulator."""

import base64
import functools
import os
import subprocess
import time

import httpx
import jwt
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support.repos import GIT_ENV

PERMISSIONS = {"contents": "write", "pull_requests": "write", "issues": "write", "checks": "write"}
EVENTS = ["pull_request", "issues", "issue_comment"]


@functools.cache
def _load_key(pem):
    return load_pem_private_key(pem.encode(), None)


def app_jwt(github, key=None, algorithm="RS256", **changes):
    """A claim given as None is left out."""
    now = int(time.time())
    claims = {"iss": github.app_id, "iat": now - 60, "exp": now + 540} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key or _load_key(github.private_key), algorithm)


def send(github, method, path, credentials, **options):
    headers = {"Authorization": f"Bearer {credentials}"} | options.pop("headers", {})
    # Without verify=False each call would load the CA store, for a server that has no TLS.
    with httpx.Client(base_url=github.api_url, trust_env=False, verify=False, timeout=60) as client:
        return client.request(method, path, headers=headers, **options)


def ask_for_token(github, repo, **narrowing):
    path = f"/app/installations/{repo.installation_id}/access_tokens"
    return send(github, "POST", path, app_jwt(github), json=narrowing)


class Api:
    """One installation token. A path that does not start with / is taken below the repository."""

    def __init__(self, github, repo, **narrowing):
        self.github, self.repo = github, repo
        self.token = ask_for_token(github, repo, **narrowing).raise_for_status().json()["token"]

    def send(self, method, path, **options):
        if not path.startswith(("/", "http")):
            path = f"/repos/{self.repo.full_name}/{path}".rstrip("/")
        return send(self.github, method, path, self.token, **options)

    def get(self, path="", **query):
        return self.send("GET", path, params=query or None)

    def post(self, path, /, **body):
        return self.send("POST", path, json=body)

    def patch(self, path, /, **body):
        return self.send("PATCH", path, json=body)

    def git(self, folder, command, *arguments, config=()):
        """Run fetch, push or ls-remote against the repository, and return the finished process."""
        basic = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        settings = [f"http.extraHeader=Authorization: Basic {basic}", "http.proxy=", *config]
        options = [word for setting in settings for word in ("-c", setting)]
        return subprocess.run(
            ["git", *options, command, f"{self.github.url}/{self.repo.full_name}.git", *arguments],
            cwd=folder,
            env=os.environ | GIT_ENV | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"},
            capture_output=True,
            text=True,
        )


def assert_refused(response, status, text):
    body = response.json()
    assert response.status_code == status, body
    assert text in f"{body['message']} {body.get('errors')}"
