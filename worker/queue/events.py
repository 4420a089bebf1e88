"""The fields that are read from webhooks. No more, since real payloads often differ from GitHub's schema."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, AwareDatetime, BaseModel, Field, StrictStr

from pullwright.input_limits import MAX_TEXT_CHARACTERS

_SURROGATE = re.compile("[\ud800-\udfff]")  # valid in JSON, but not in UTF-8
_FULL_NAME = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)

Id = Annotated[int, Field(strict=True, gt=0, lt=2**63)]
Sha = Annotated[StrictStr, Field(pattern=r"^[0-9a-f]{40,64}$")]


def _text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"is longer than {MAX_TEXT_CHARACTERS:,} characters")
    return _SURROGATE.sub("\ufffd", text)


Text = Annotated[StrictStr, AfterValidator(_text)]


def _full_name(name: str) -> str:
    """It goes into URLs, so it must not be able to change their path."""
    if not _FULL_NAME.fullmatch(name):
        raise ValueError("must be owner/name")
    return name


class Action(BaseModel):
    action: Text


class _Installation(BaseModel):
    id: Id


class _Repository(BaseModel):
    id: Id
    full_name: Annotated[StrictStr, AfterValidator(_full_name)]


class Origin(BaseModel):
    installation: _Installation
    repository: _Repository

    def fields(self) -> dict[str, Any]:
        repository = self.repository
        return {
            "installation_id": self.installation.id,
            "repo_id": repository.id,
            "repo": repository.full_name,
        }


class InstallationEvent(BaseModel):
    installation: _Installation
    repositories: list[_Repository] | None = Field(
        None, validation_alias=AliasChoices("repositories_added", "repositories")
    )


class _Removed(BaseModel):
    id: Id


class _WholeInstallation(_Installation):
    """The event's name is not signed. This keeps a deleted comment's body from passing for an uninstall."""

    app_id: Id


class RemovalEvent(BaseModel):
    installation: _WholeInstallation
    repositories: list[_Removed] | None = None
    repositories_removed: list[_Removed] | None = None


class _Head(BaseModel):
    sha: Sha


class _PullRequest(BaseModel):
    number: Id
    head: _Head | None = None


class PullRequestEvent(Origin):
    pull_request: _PullRequest
    before: Sha | None = None


class _Issue(BaseModel):
    number: Id
    title: Text
    body: Text | None = None
    updated_at: AwareDatetime


class _Label(BaseModel):
    name: Text


class _Sender(BaseModel):
    login: Text


class LabelEvent(Origin):
    issue: _Issue
    label: _Label
    sender: _Sender


class _Comment(BaseModel):
    id: Id
    body: Text | None = None
    created_at: AwareDatetime
    in_reply_to_id: Id | None = None


class _Conversation(BaseModel):
    number: Id
    pull_request: dict[str, Any] | None = None
    title: Text = ""
    body: Text | None = None
    labels: list[Any] = []


class CommentEvent(Origin):
    comment: _Comment
    sender: _Sender


class IssueCommentEvent(CommentEvent):
    issue: _Conversation


class ReviewCommentEvent(CommentEvent):
    pull_request: _PullRequest


class _MergeGroup(BaseModel):
    head_sha: Sha
    head_ref: Text


class MergeGroupEvent(Origin):
    merge_group: _MergeGroup


class _Check(BaseModel):
    head_sha: Sha
    external_id: Text | None = None
    pull_requests: list[_PullRequest] = []


class CheckEvent(Origin):
    check: _Check = Field(validation_alias=AliasChoices("check_run", "check_suite"))
    sender: _Sender
