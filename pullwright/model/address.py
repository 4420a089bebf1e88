"""Works out a model server's URL and credentials, including the forms that Azure's portal shows."""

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
    """Where requests go, and their credentials. These are kept apart, so that no URL or error holds one."""

    def __init__(self, settings: ModelSettings) -> None:
        url = _to_azure_v1(urlsplit(settings.url))
        key = (settings.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(
                "OPENAI_API_KEY holds a line break or a character that no key has. Copy it again."
            )

        path = _ENDPOINT.sub("", url.path.rstrip("/"))
        dated_root = _dated_api_root(path, url.query)
        self._deployment: str | None = None
        if dated_root is not None:
            path, self._deployment = dated_root, settings.name
        self.url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
        self.query = dict(parse_qsl(url.query))  # such as Azure's api-version

        user, password = unquote(url.username or ""), unquote(url.password or "")
        login = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self.headers = {"api-key": key} if key and _wants_key_header(url) else {}
        if login:
            self.headers["Authorization"] = f"Basic {login}"
        elif key and not self.headers:
            self.headers["Authorization"] = f"Bearer {key}"

        signatures = [value for name, value in self.query.items() if name != "api-version"]
        secrets = (key, login, password or user, url.password or "", *signatures)
        long_enough = (secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH)
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def path_of(self, endpoint: str) -> str:
        """Return the request path for an endpoint such as `/chat/completions`."""
        return _dated_api_path(endpoint, self._deployment) if self._deployment else endpoint

    def quote(self, text: str) -> str:
        """Return a server's or a model's words as one short line that is safe to show."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        line = " ".join(_PRIVATE.sub(MASK, mask(text)).split()).rstrip(".")
        return line if len(line) <= _MAX_QUOTE_LENGTH else f"{line[:_MAX_QUOTE_LENGTH]}..."


def _to_azure_v1(url: SplitResult) -> SplitResult:
    """Turn any address of an Azure resource into that of its v1 API. Other addresses stay as they are.

    The v1 API serves every deployment, in both wire formats.
    """
    if not _AZURE_RESOURCE.fullmatch(url.hostname or ""):
        return url
    project = re.match(r"/api/projects/[^/]+", url.path)
    return url._replace(path=f"{project[0] if project else ''}/openai/v1", query="")


def _dated_api_root(path: str, query: str) -> str | None:
    """Return the path up to the deployments if this is a gateway to Azure's dated API, or else None."""
    match = _DATED_API_PATH.fullmatch(path)
    if not match or "api-version=" not in query:
        return None
    return match[1] or match[2] or ""


def _dated_api_path(endpoint: str, deployment: str) -> str:
    """Put the deployment in the path. Except for Responses, the dated API ignores the body's `model`."""
    return endpoint if endpoint == "/responses" else f"/deployments/{quote(deployment, safe='')}{endpoint}"


def _wants_key_header(url: SplitResult) -> bool:
    """Return whether to send the key as `api-key`, which Azure's dated API and API Management expect."""
    return "api-version=" in url.query or (url.hostname or "").endswith(".azure-api.net")
