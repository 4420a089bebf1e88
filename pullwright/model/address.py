"""Where requests go and what they are signed with, kept apart so that no URL or error holds a secret.

Azure's portal shows several kinds of address. Its v1 API serves every deployment, in both wire formats.
"""

import re
from base64 import b64encode
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from pullwright.errors import UsageError
from pullwright.masking.secrets import MASK, mask
from pullwright.model.settings import ModelSettings

# URLs, which may be private or signed; account ids; keys that the server has only half hidden.
_PRIVATE = re.compile(r"\w{2,9}://\S+|\b(?:sk|org|proj)[-_][\w*.-]{6,}|[\w-]{0,99}\*{3,}[\w-]*")
_ENDPOINT = re.compile(r"/(chat/completions|responses|embeddings)$")  # of a URL that was pasted whole
_MAX_QUOTE_LENGTH = 300
_MIN_SECRET_LENGTH = 4

_AZURE_RESOURCE = re.compile(r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_DATED_API_PATH = re.compile(r"(.*)/deployments/[^/]+|(.*/openai)")


class ModelAddress:
    def __init__(self, settings: ModelSettings) -> None:
        parts = _to_azure_v1(urlsplit(settings.url))
        key = (settings.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(
                "OPENAI_API_KEY holds a line break or a character that no key has. Copy it again."
            )
        path = _ENDPOINT.sub("", parts.path.rstrip("/"))
        root = _dated_api_root(path, parts.query)
        self._deployment = None if root is None else settings.name
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path if root is None else root}"
        self.query = dict(parse_qsl(parts.query))  # such as Azure's api-version
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self.headers = {"api-key": key} if key and _wants_key_header(parts) else {}
        if login or (key and not self.headers):
            self.headers["Authorization"] = f"Basic {login}" if login else f"Bearer {key}"
        signed = [value for name, value in self.query.items() if name != "api-version"]
        secrets = (key, login, password or user, parts.password or "", *signed)
        self._secrets = sorted(
            (one for one in secrets if len(one) >= _MIN_SECRET_LENGTH), key=len, reverse=True
        )

    def path_of(self, endpoint: str) -> str:
        return _dated_api_path(endpoint, self._deployment) if self._deployment else endpoint

    def quote(self, text: str) -> str:
        """A server's or a model's words as one short line that is safe to show."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        line = " ".join(_PRIVATE.sub(MASK, mask(text)).split()).rstrip(".")
        return line if len(line) <= _MAX_QUOTE_LENGTH else f"{line[:_MAX_QUOTE_LENGTH]}..."


def _to_azure_v1(url: SplitResult) -> SplitResult:
    """Any address of an Azure resource, as that of its v1 API. Others stay as they are."""
    if not _AZURE_RESOURCE.fullmatch(url.hostname or ""):
        return url
    project = re.match(r"/api/projects/[^/]+", url.path)
    return url._replace(path=f"{project[0] if project else ''}/openai/v1", query="")


def _dated_api_root(path: str, query: str) -> str | None:
    """The path up to the deployments, if this is a gateway to the dated API."""
    found = _DATED_API_PATH.fullmatch(path) if "api-version=" in query else None
    return (found[1] or found[2] or "") if found else None


def _dated_api_path(endpoint: str, deployment: str) -> str:
    """The dated API ignores the body's `model`, except for Responses."""
    return endpoint if endpoint == "/responses" else f"/deployments/{quote(deployment, safe='')}{endpoint}"


def _wants_key_header(url: SplitResult) -> bool:
    """The dated API and API Management expect a key as `api-key`, as Azure's own client sends it."""
    return "api-version=" in url.query or (url.hostname or "").endswith(".azure-api.net")
