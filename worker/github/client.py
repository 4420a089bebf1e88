"""The calls that a job makes on one repository. Each thing is created once, however often it is asked for."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx

from pullwright.git.remote import Remote
from pullwright.git.repository import Author
from worker.github.auth import GitHubApp, Scope
from worker.github.errors import Rejected
from worker.github.markers import has_marker
from worker.github.models import CheckRun, Comment, Issue, Post, Pull, Repo, User
from worker.github.transport import persistently

T = TypeVar("T")
P = TypeVar("P", bound=Post)

CHECK_NAME = "Pullwright"


class RepoClient:
    def __init__(self, app: GitHubApp, scope: Scope, name: str, web_url: str) -> None:
        self._app = app
        self._scope = scope
        self._name = name
        self._path = f"/repos/{name}"
        self._web_url = web_url

    async def repository(self) -> Repo:
        return Repo.model_validate(await self._get(self._path))

    async def pull(self, number: int) -> Pull:
        return Pull.model_validate(await self._get(f"{self._path}/pulls/{number}"))

    async def issue(self, number: int) -> Issue:
        return Issue.model_validate(await self._get(f"{self._path}/issues/{number}"))

    async def comments(self, number: int) -> list[Comment]:
        return list(map(Comment.model_validate, await self._list(f"issues/{number}/comments")))

    async def reviews(self, number: int) -> list[Post]:
        return list(map(Post.model_validate, await self._list(f"pulls/{number}/reviews")))

    async def can_write(self, login: str) -> bool:
        try:
            access = await self._get(f"{self._path}/collaborators/{quote(login, safe='')}/permission")
        except Rejected as error:
            if error.status == 404:
                return False
            raise
        return access["permission"] in ("write", "admin")

    async def own(self, posts: Sequence[P]) -> list[P]:
        login = await self._app.login()
        return [post for post in posts if post.user.login == login]

    async def marked(self, posts: Sequence[P], marker: str) -> P | None:
        """Anyone can paste a marker, so it counts only on what the App wrote."""
        return next((post for post in await self.own(posts) if has_marker(post.body, marker)), None)

    async def author(self) -> Author:
        """Who the App's commits are by, in the form that GitHub links to it."""
        bot = User.model_validate(await self._get(f"/users/{quote(await self._app.login())}"))
        return Author(bot.login, f"{bot.id}+{bot.login}@users.noreply.{httpx.URL(self._web_url).host}")

    async def remote(self, *, renew: bool = False) -> Remote:
        if renew:
            self._app.forget_token(self._scope)
        return self._remote(await self._app.token(self._scope))

    async def push_remote(self) -> Remote:
        """The only token that can write code is made for one push, and is not kept."""
        scope = replace(self._scope, permissions=(("contents", "write"),))
        return self._remote((await self._app.fresh_token(scope)).token)

    async def post_review(self, number: int, marker: str, review: dict[str, Any]) -> Post:
        async def find() -> Post | None:
            return await self.marked(await self.reviews(number), marker)

        return await self._create_once(find, f"pulls/{number}/reviews", review, Post.model_validate)

    async def post_comment(self, number: int, marker: str, body: str) -> Comment:
        async def find() -> Comment | None:
            return await self.marked(await self.comments(number), marker)

        path = f"issues/{number}/comments"
        return await self._create_once(find, path, {"body": body}, Comment.model_validate)

    async def edit_comment(self, comment_id: int, body: str) -> None:
        await self._patch(f"issues/comments/{comment_id}", {"body": body})

    async def open_pull(self, marker: str, pull: dict[str, Any]) -> Pull:
        async def find() -> Pull | None:
            found = await self._list("pulls", head=f"{self._name.split('/')[0]}:{pull['head']}", state="all")
            return await self.marked(list(map(Pull.model_validate, found)), marker)

        return await self._create_once(find, "pulls", pull, Pull.model_validate)

    async def start_check(self, sha: str, external_id: str) -> CheckRun:
        async def find() -> CheckRun | None:
            found = await self._list(
                f"commits/{sha}/check-runs", "check_runs", check_name=CHECK_NAME, filter="all"
            )
            checks = map(CheckRun.model_validate, found)
            return next((check for check in checks if check.external_id == external_id), None)

        check = {"name": CHECK_NAME, "head_sha": sha, "external_id": external_id, "status": "in_progress"}
        return await self._create_once(find, "check-runs", check, CheckRun.model_validate)

    async def finish_check(self, check: CheckRun, result: dict[str, Any]) -> None:
        await self._patch(f"check-runs/{check.id}", {"status": "completed", **result})

    def _remote(self, token: str) -> Remote:
        return Remote(f"{self._web_url}/{self._name}.git", token)

    async def _create_once(
        self, find: Callable[[], Awaitable[T | None]], path: str, body: object, parse: Callable[[Any], T]
    ) -> T:
        """A write that timed out or gave a 502 may have worked, so every try looks first."""

        async def attempt() -> T:
            return await find() or parse((await self._send("POST", f"{self._path}/{path}", body)).json())

        return await persistently(attempt)

    async def _patch(self, path: str, body: object) -> None:
        await persistently(lambda: self._send("PATCH", f"{self._path}/{path}", body))

    async def _get(self, url: str) -> Any:
        return (await self._read(url)).json()

    async def _list(self, path: str, key: str | None = None, /, **query: str) -> list[Any]:
        items = []
        url: str | None = f"{self._path}/{path}?{urlencode({**query, 'per_page': 100})}"
        while url:
            page = await self._read(url)
            items += page.json()[key] if key else page.json()
            url = page.links.get("next", {}).get("url")
        return items

    async def _read(self, url: str) -> httpx.Response:
        return await persistently(lambda: self._send("GET", url))

    async def _send(self, method: str, url: str, body: object = None) -> httpx.Response:
        token = await self._app.token(self._scope)
        try:
            return await self._app.transport.send(method, url, token, body)
        except Rejected as error:
            if error.status != 401:
                raise
        self._app.forget_token(self._scope)
        return await self._app.transport.send(method, url, await self._app.token(self._scope), body)
