"""The calls that a job makes on one repository. Each thing is created once, however often it is asked for."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from pullwright.git.errors import GitError, RemoteUnauthorized, RemoteUnreachable
from pullwright.git.remote import Remote
from pullwright.git.repository import Author
from worker.github.auth import GitHubApp, Scope
from worker.github.errors import Rejected
from worker.github.markers import CHECK_NAME, has_marker, with_markers
from worker.github.models import CheckRun, Comment, Issue, Post, Pull, Repo, User
from worker.github.once import Once
from worker.github.session import Session
from worker.github.shadow import ShadowGuard
from worker.github.transport import git_failure
from worker.github.twins import Twins
from worker.runs.lease import confirm_leases

P = TypeVar("P", bound=Post)


class RepoClient:
    def __init__(
        self, app: GitHubApp, scope: Scope, name: str, web_url: str, shadow: ShadowGuard | None = None
    ) -> None:
        """With `shadow`, every write and push raises ShadowMode while the repository is in that mode."""
        self.session = Session(
            app, scope, name, tracked=True, before_write=shadow.before_write if shadow else None
        )
        self._shadow = shadow
        self._twins = Twins(self.session)
        self._app = app
        self._name = name
        self._web_url = web_url
        self.has_finished_a_check = False
        self._writers: dict[str, bool] = {}

    async def repository(self) -> Repo:
        found = await self.session.get("")
        await self._confirm_identity(found)
        return Repo.model_validate(found)

    async def pull(self, number: int) -> Pull:
        found = await self.session.get(f"pulls/{number}")
        await self._confirm_identity(found["base"]["repo"])
        return Pull.model_validate(found)

    async def _confirm_identity(self, repo: dict[str, Any]) -> None:
        """Any token can read a public repository that has taken over the name."""
        if repo["id"] != self.session.scope.repo_id:
            await self.session.confirm_place()

    async def issue(self, number: int) -> Issue:
        return Issue.model_validate(await self.session.get(f"issues/{number}"))

    async def comments(self, number: int) -> list[Comment]:
        return list(map(Comment.model_validate, await self.session.pages(f"issues/{number}/comments")))

    async def reviews(self, number: int) -> list[Post]:
        return list(map(Post.model_validate, await self.session.pages(f"pulls/{number}/reviews")))

    async def review_comments(self, number: int) -> list[Comment]:
        return list(map(Comment.model_validate, await self.session.pages(f"pulls/{number}/comments")))

    async def can_write(self, login: str) -> bool:
        """Asks GitHub once a job."""
        if login not in self._writers:
            self._writers[login] = await self._has_write_access(login)
        return self._writers[login]

    async def _has_write_access(self, login: str) -> bool:
        try:
            access = await self.session.get(f"collaborators/{quote(login, safe='')}/permission")
        except Rejected as error:
            if error.status == 404:
                return False
            raise
        return access["permission"] in ("write", "admin")

    async def login(self) -> str:
        return await self._app.login()

    async def own(self, posts: Sequence[P]) -> list[P]:
        login = await self.login()
        return [post for post in posts if post.user.login == login]

    async def marked(self, posts: Sequence[P], marker: str) -> P | None:
        return next(iter(await self._all_marked(posts, marker)), None)

    async def _all_marked(self, posts: Sequence[P], marker: str) -> list[P]:
        """Anyone can paste a marker, so it counts only on what the App wrote."""
        return [post for post in await self.own(posts) if has_marker(post.body, marker)]

    async def author(self) -> Author:
        """Who the App's commits are by, in the form that GitHub links to it."""
        bot = User.model_validate(await self.session.get(f"/users/{quote(await self._app.login())}"))
        return Author(bot.login, f"{bot.id}+{bot.login}@users.noreply.{httpx.URL(self._web_url).host}")

    async def remote(self) -> Remote:
        return await self._remote(self.session, fresh=False)

    async def push_remote(self) -> Remote:
        """A token that can write code is made for one push, and is not kept."""
        if self._shadow:
            await self._shadow.check(fresh=True)  # an agent may have worked for an hour since the last look
        return await self._remote(self.session.allowed(contents="write"), fresh=True)

    async def post_review(self, number: int, marker: str, review: dict[str, Any]) -> Post:
        async def find() -> list[Post]:
            return await self._all_marked(await self.reviews(number), marker)

        once = Once(self.session, find, Post.model_validate, partial(self._twins.review, number))
        return await once.create(f"pulls/{number}/reviews", review)

    async def post_comment(self, number: int, marker: str, text: str, thread: int | None = None) -> Comment:
        """Puts the marker on it. `thread` is the id of a review thread's first comment, to reply there."""
        path = f"pulls/{number}/comments/{thread}/replies" if thread else f"issues/{number}/comments"

        async def find() -> list[Comment]:
            return await self._all_marked(
                await (self.review_comments if thread else self.comments)(number), marker
            )

        once = Once(
            self.session, find, Comment.model_validate, self._twins.reply if thread else self._twins.comment
        )
        return await once.create(path, {"body": with_markers(text, marker)})

    async def react(self, comment_id: int, content: str, *, in_thread: bool = False) -> None:
        path = f"{_comment_path(comment_id, in_thread)}/reactions"
        await self.session.repeatable("POST", path, {"content": content})

    async def dismiss_review(self, number: int, review_id: int, message: str) -> None:
        path = f"pulls/{number}/reviews/{review_id}/dismissals"
        await self.session.repeatable("PUT", path, {"message": message})

    async def edit_review(self, number: int, review_id: int, body: str) -> None:
        await self.session.repeatable("PUT", f"pulls/{number}/reviews/{review_id}", {"body": body})

    async def edit_comment(self, comment_id: int, body: str, *, in_thread: bool = False) -> None:
        await self.session.repeatable("PATCH", _comment_path(comment_id, in_thread), {"body": body})

    async def open_pull(self, marker: str, pull: dict[str, Any]) -> Pull:
        async def find() -> list[Pull]:
            found = await self.session.pages(
                "pulls", head=f"{self._name.split('/')[0]}:{pull['head']}", state="all"
            )
            return await self._all_marked(list(map(Pull.model_validate, found)), marker)

        return await Once(self.session, find, Pull.model_validate, None).create("pulls", pull)

    async def checks(self, sha: str) -> list[CheckRun]:
        path = f"commits/{sha}/check-runs"
        found = await self.session.pages(path, "check_runs", check_name=CHECK_NAME, filter="all")
        return list(map(CheckRun.model_validate, found))

    async def start_check(self, sha: str, external_id: str, *, tried: bool = True) -> CheckRun:
        """If the caller knows that it has not `tried` before, the first try need not look."""

        async def find() -> list[CheckRun]:
            return [check for check in await self.checks(sha) if check.external_id == external_id]

        check = {"name": CHECK_NAME, "head_sha": sha, "external_id": external_id, "status": "in_progress"}
        once = Once(self.session, find, CheckRun.model_validate, partial(self._twins.check, CHECK_NAME))
        return await once.create("check-runs", check, fresh=not tried)

    async def finish_check(self, check: CheckRun, result: dict[str, Any]) -> None:
        await self.session.repeatable("PATCH", f"check-runs/{check.id}", {"status": "completed", **result})
        self.has_finished_a_check = True

    async def _remote(self, session: Session, fresh: bool) -> Remote:
        async def rescue(error: GitError, is_last: bool) -> str:
            if isinstance(error, RemoteUnreachable):
                if is_last or error.throttled:
                    raise git_failure(error) from None
            elif is_last:
                await session.confirm_place()
                raise error
            elif isinstance(error, RemoteUnauthorized):
                self._app.forget_token(session.scope)
            return await token()

        async def token() -> str:
            made = await session.token(fresh=fresh)
            if fresh:
                await confirm_leases()
            return made

        return Remote(f"{self._web_url}/{self._name}.git", await token(), rescue=rescue)


def _comment_path(comment_id: int, in_thread: bool) -> str:
    return f"{'pulls' if in_thread else 'issues'}/comments/{comment_id}"
