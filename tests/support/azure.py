"""Serves the scripted model as an Azure OpenAI resource, with its deployments, URL styles and errors."""

import re
import secrets
from urllib.parse import parse_qs, urlsplit

from tests.support.model_server import ModelServer, raw

_PATH = re.compile(r"/openai(?:(/v1)|/deployments/([^/]+))?(/chat/completions|/responses)")


def _error(status, code, message, /, **more):
    return raw(status, {"error": {"code": code, "message": message, **more}})


def blocked_prompt():
    """Return Azure's error for a prompt that its content filter blocked."""
    verdict = {"jailbreak": {"detected": True, "filtered": True}}
    inner = {"code": "ResponsibleAIPolicyViolation", "content_filter_result": verdict}
    message = "The prompt triggered the content management policy."
    return _error(400, "content_filter", message, param="prompt", status=400, innererror=inner)


class AzureServer(ModelServer):
    """A `ModelServer` that checks Azure's paths, key and deployment names.

    `reached` records the URL style ("v1" or "dated") and the deployment of each request that got to a model.
    """

    def __init__(self, *deployments):
        super().__init__()
        self.deployments, self.key, self.reached = deployments, secrets.token_hex(16), []

    @property
    def resource(self):
        return self.url.removesuffix("/v1")

    def reset(self):
        super().reset()
        self.reached.clear()

    def answer(self, path, headers, request):
        url = urlsplit(path)
        route = _PATH.fullmatch(url.path)
        v1, named, endpoint = route.groups() if route else (None, None, None)
        dated = "api-version" in parse_qs(url.query) and bool(named) != (endpoint == "/responses")
        if not (route and (v1 or dated)):
            return _error(404, "404", "Resource not found")
        if headers["api-key"] != self.key and not (v1 and headers["Authorization"] == f"Bearer {self.key}"):
            return _error(401, "401", "Access denied: the subscription key is invalid.")
        deployment = named or request["model"]
        if deployment not in self.deployments:
            return _error(404, "DeploymentNotFound", "No such deployment exists for this resource.")
        self.reached.append(("v1" if v1 else "dated", deployment))
        return super().answer(f"/v1{endpoint}", headers, request)
