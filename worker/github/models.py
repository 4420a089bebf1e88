"""The few fields that we read from GitHub's responses. Strict models would reject valid responses."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

VERSION_HEADER = {"X-GitHub-Api-Version": "2022-11-28"}  # the API version that these models describe

_TextOrEmpty = Annotated[str, BeforeValidator(lambda value: value or "")]


class GitHubUser(BaseModel):
    id: int
    login: str


# GitHub returns null for an account that was deleted.
_UserOrGhost = Annotated[GitHubUser, BeforeValidator(lambda user: user or {"id": 0, "login": "ghost"})]


class Repo(BaseModel):
    full_name: str
    default_branch: str
    private: bool = False  # also true of an internal repository


class RepoLocation(BaseModel):
    """The installation and the name under which the App reaches a repository."""

    installation_id: int
    repo: str  # owner/name


class InstallationToken(BaseModel):
    token: str
    expires_at: datetime
    repositories: list[Repo] = []  # the repositories that the token is limited to


class PullHead(BaseModel):
    sha: str
    ref: str = ""
    repo: Repo | None = None  # None once a fork is deleted


class PullBase(BaseModel):
    ref: str
    repo: Repo


class Post(BaseModel):
    """The fields that comments, reviews and pull requests have in common."""

    id: int
    user: _UserOrGhost
    body: _TextOrEmpty = ""
    html_url: str


class Pull(Post):
    number: int
    state: str
    title: str
    draft: bool = False
    head: PullHead
    base: PullBase

    @property
    def is_from_fork(self) -> bool:
        """Whether the head branch is in another repository, which may have been deleted since."""
        return self.head.repo is None or self.head.repo.full_name != self.base.repo.full_name


class Comment(Post):
    created_at: datetime
    updated_at: datetime
    in_reply_to_id: int | None = None  # in a review thread, the id of the thread's first comment
    pull_request_review_id: int | None = None
    path: str | None = None
    line: int | None = None  # None once the comment is outdated

    def is_in_thread(self, first_comment_id: int) -> bool:
        return first_comment_id in (self.id, self.in_reply_to_id)

    def was_seen_by(self, login: str, moment: datetime) -> bool:
        """Return whether the comment already had its present text when `login` made a request at `moment`."""
        # GitHub's times are whole seconds. Within the same second, only one's own comments are certain.
        return self.updated_at <= moment if self.user.login == login else self.updated_at < moment


class Label(BaseModel):
    name: str


class Issue(BaseModel):
    user: _UserOrGhost
    state: str
    labels: list[Label]
    title: str
    body: _TextOrEmpty = ""


class CheckRun(BaseModel):
    id: int
    external_id: _TextOrEmpty = ""
    started_at: datetime | None = None
    conclusion: str | None = None
    status: str = ""
    html_url: _TextOrEmpty = ""
