"""The building blocks of an API endpoint: its route, its request and reply, and pagination.

gateway.py applies the rules for every request. The other modules hold the endpoints.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from starlette.routing import compile_path

from app.simulator.auth import SimToken
from app.simulator.base import Json
from app.simulator.errors import ErrorResponse, not_found
from app.simulator.world import SimRepo, World

T = TypeVar("T")
REPO_PATH = "/repos/{owner}/{repo}"
# What a route may need in place of a permission.
APP_JWT = "the App's JWT"
ANYONE = "no credentials"
ANY_TOKEN = "any installation token"
MAX_BODY_CHARACTERS = 65_536
BODY_TOO_LONG = f"Body is too long (maximum is {MAX_BODY_CHARACTERS} characters)"
_DEFAULT_PAGE_SIZE = 30
_MAX_PAGE_SIZE = 100


class RequestBody(BaseModel):
    """The base of all request bodies. As on GitHub, "1" is not a number, and null differs from absent."""

    model_config = ConfigDict(strict=True)

    @field_validator("*")
    @classmethod
    def _refuse_null(cls, value: object) -> object:
        if value is None:
            raise ValueError("nil is not allowed")
        return value


BodyT = TypeVar("BodyT", bound=RequestBody)


@dataclass
class ApiCall:
    """One API request. The gateway fills in `params` and `token` as it checks it."""

    world: World
    method: str
    path: str
    query: dict[str, str]
    content: bytes
    params: dict[str, Any] = field(default_factory=dict)
    token: SimToken | None = None

    @property
    def repo(self) -> SimRepo:
        repo = self.world.repos.get(f"{self.params['owner']}/{self.params['repo']}".lower())
        if repo is None:
            raise not_found()
        return repo

    def body(self, model: type[BodyT]) -> BodyT:
        """Parse the request's body, or raise the error that GitHub would give."""
        try:
            return model.model_validate_json(self.content or b"{}")
        except ValidationError as error:
            problem = error.errors()[0]
        if problem["type"] == "json_invalid":
            raise ErrorResponse(400, "Problems parsing JSON")
        place = "/".join(map(str, problem["loc"]))
        if problem["type"] == "missing":
            raise ErrorResponse(422, f'Invalid request.\n\n"{place}" wasn\'t supplied.')
        raise ErrorResponse(422, f"Invalid request.\n\nFor 'properties/{place}', {problem['msg']}.")


@dataclass
class ApiReply:
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Route:
    """One endpoint: its method and path, its handler, and the credentials that it needs."""

    def __init__(self, method: str, path: str, handler: Callable[[ApiCall], ApiReply], needs: str) -> None:
        """`needs` is APP_JWT, ANYONE, ANY_TOKEN, or a value of X-Accepted-GitHub-Permissions (`;` is or)."""
        self.method = method
        self.handler = handler
        self.needs = needs
        self._pattern, self.path, self._convertors = compile_path(path)

    def match(self, method: str, path: str) -> dict[str, Any] | None:
        """Return the path's parameters, or None if the request is not for this route."""
        found = self._pattern.fullmatch(path)
        if not found or method != self.method:
            return None
        return {name: self._convertors[name].convert(text) for name, text in found.groupdict().items()}


def first_or_404(matches: Iterable[T]) -> T:
    for match in matches:
        return match
    raise not_found()


def page_of(call: ApiCall, items: Sequence[T], to_json: Callable[[T], Json], key: str = "") -> ApiReply:
    """Reply with one page of `items` and links to the others. With `key`, wrap it beside their total."""
    size = page_size(call)
    page = _query_number(call, "page", 1)
    last = math.ceil(len(items) / size)
    relations: dict[str, int] = {}
    if page < last:
        relations |= {"next": page + 1, "last": last}
    if page > 1:
        relations |= {"prev": page - 1, "first": 1}
    link = ", ".join(f'<{_page_url(call, number)}>; rel="{name}"' for name, number in relations.items())
    listed = [to_json(item) for item in items[(page - 1) * size : page * size]]
    body = {"total_count": len(items), key: listed} if key else listed
    return ApiReply(body, headers={"Link": link} if link else {})


def page_size(call: ApiCall) -> int:
    return min(_query_number(call, "per_page", _DEFAULT_PAGE_SIZE), _MAX_PAGE_SIZE)


def _query_number(call: ApiCall, name: str, default: int) -> int:
    """Return a positive query parameter. Like GitHub, ignore a value that cannot be used."""
    text = call.query.get(name, "")
    return int(text) if text.isdecimal() and int(text) > 0 else default


def _page_url(call: ApiCall, page: int) -> str:
    query = urlencode({**call.query, "page": page})
    if "repo" not in call.params:
        return f"{call.world.api_url}{call.path}?{query}"
    below_repo = quote(call.path.split("/", 4)[4])
    return f"{call.world.api_url}/repositories/{call.repo.id}/{below_repo}?{query}"
