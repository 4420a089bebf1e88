"""Authenticates as the GitHub App, and creates and caches its short-lived installation tokens."""

import time
from dataclasses import dataclass
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pullwright.errors import UsageError
from worker.github.models import InstallationToken
from worker.github.transport import Transport, with_retries

_MIN_TOKEN_SECONDS = 600  # a long git fetch must not outlive its token


@dataclass(frozen=True)
class TokenScope:
    """The repository and the permissions that an installation token is limited to."""

    installation_id: int
    repo_id: int
    permissions: tuple[tuple[str, str], ...]


class GitHubApp:
    """Makes requests as the App itself, and hands out installation tokens."""

    def __init__(self, transport: Transport, app_id: str, private_key: str) -> None:
        self.transport = transport
        self._id = app_id
        self._key = load_private_key(private_key)
        self._login: str | None = None
        self._token_cache: dict[TokenScope, InstallationToken] = {}

    async def login(self) -> str:
        """Return the login of the App's bot account."""
        if self._login is None:
            app = await self.request("GET", "/app")
            self._login = f"{app['slug']}[bot]"
        return self._login

    async def token(self, scope: TokenScope) -> str:
        """Return a cached token for the scope, or a new one if the cached one expires soon."""
        deadline = time.time() + _MIN_TOKEN_SECONDS
        self._token_cache = {
            key: token for key, token in self._token_cache.items() if token.expires_at.timestamp() > deadline
        }
        token = self._token_cache.get(scope) or await self.create_token(scope)
        self._token_cache[scope] = token
        return token.token

    async def create_token(self, scope: TokenScope) -> InstallationToken:
        """Create a token without caching it."""
        path = f"/app/installations/{scope.installation_id}/access_tokens"
        limits = {"repository_ids": [scope.repo_id], "permissions": dict(scope.permissions)}
        return InstallationToken.model_validate(await self.request("POST", path, limits))

    def evict_token(self, scope: TokenScope) -> None:
        self._token_cache.pop(scope, None)

    async def request(self, method: str, path: str, body: object = None) -> Any:
        """Like `response`, but return the parsed JSON body."""
        return (await self.response(method, path, body)).json()

    async def response(self, method: str, path: str, body: object = None) -> httpx.Response:
        """Send a request as the App itself. It is retried, so it must be idempotent."""
        return await with_retries(lambda: self.transport.send(method, path, self.jwt(), body))

    def jwt(self) -> str:
        return create_app_jwt(self._id, self._key)


def create_app_jwt(app_id: str, key: RSAPrivateKey) -> str:
    # GitHub allows ten minutes. A minute's slack at both ends allows for clock skew.
    now = int(time.time())
    return jwt.encode({"iss": app_id, "iat": now - 60, "exp": now + 540}, key, algorithm="RS256")


def load_private_key(pem: str) -> RSAPrivateKey:
    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise UsageError("PULLWRIGHT_PRIVATE_KEY: not an RSA private key. Use the App's whole .pem file.")
    return key
