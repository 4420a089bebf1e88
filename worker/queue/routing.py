"""Which job a webhook event asks for. No I/O: what depends on a repository's config is left to the worker.

Only the fields that are needed are read, since real payloads often differ from GitHub's own schema.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, StrictStr, ValidationError

from pullwright.errors import UsageError
from worker.queue.messages import IssueJob, Job, ReviewJob
from worker.runs.encoding import describe_mistake

_ACTIONS = {
    "pull_request": ("opened", "reopened", "synchronize", "ready_for_review"),
    "issues": ("labeled",),
}
_COMMENT_EVENTS = ("issue_comment", "pull_request_review_comment")
_SURROGATE = re.compile("[\ud800-\udfff]")  # valid in JSON, but not in UTF-8
_FULL_NAME = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)

Id = Annotated[int, Field(strict=True, gt=0, lt=2**63)]
Text = Annotated[StrictStr, AfterValidator(lambda text: _SURROGATE.sub("\ufffd", text))]


class Malformed(UsageError):
    """The delivery is not one that GitHub would send."""


@dataclass(frozen=True)
class Ignored:
    reason: str


def _full_name(name: str) -> str:
    """It goes into URLs, so it must not be able to change their path."""
    if not _FULL_NAME.fullmatch(name):
        raise ValueError("must be owner/name")
    return name


class _Action(BaseModel):
    action: Text


class _Installation(BaseModel):
    id: Id


class _Repository(BaseModel):
    id: Id
    full_name: Annotated[StrictStr, AfterValidator(_full_name)]


class _Origin(BaseModel):
    installation: _Installation
    repository: _Repository

    def fields(self) -> dict[str, Any]:
        repository = self.repository
        return {
            "installation_id": self.installation.id,
            "repo_id": repository.id,
            "repo": repository.full_name,
        }


class _PullRequest(BaseModel):
    number: Id


class _PullRequestEvent(_Origin):
    pull_request: _PullRequest


class _Issue(BaseModel):
    number: Id
    title: Text
    body: Text | None = None
    updated_at: AwareDatetime


class _Label(BaseModel):
    name: Text


class _Sender(BaseModel):
    login: Text


class _LabelEvent(_Origin):
    issue: _Issue
    label: _Label
    sender: _Sender


def route(event: str, payload: dict[str, Any], run_id: str) -> Job | Ignored:
    try:
        return _route(event, payload, run_id)
    except ValidationError as error:
        raise Malformed(f"Not a valid {event} payload: {describe_mistake(error)}.") from None


def _route(event: str, payload: dict[str, Any], run_id: str) -> Job | Ignored:
    if event in _COMMENT_EVENTS and _sent_by_bot(payload):
        return Ignored("Comments by bots are ignored.")
    if event not in _ACTIONS:
        return Ignored(f"Nothing to do for {event}.")
    if (action := _Action.model_validate(payload).action) not in _ACTIONS[event]:
        return Ignored(f"Nothing to do for {event}.{action[:100]}.")
    if payload.get("installation") is None:
        return Ignored("The event names no installation: it was not sent to a GitHub App.")
    if event == "pull_request":
        pull = _PullRequestEvent.model_validate(payload)
        return ReviewJob(run_id=run_id, number=pull.pull_request.number, **pull.fields())
    if _sent_by_bot(payload):
        return Ignored("Labels added by bots are ignored.")
    return _issue_job(_LabelEvent.model_validate(payload), run_id)


def _issue_job(event: _LabelEvent, run_id: str) -> IssueJob:
    return IssueJob(
        run_id=run_id,
        number=event.issue.number,
        label=event.label.name,
        labeller=event.sender.login,
        labelled_at=event.issue.updated_at,
        title=event.issue.title,
        body=event.issue.body or "",
        **event.fields(),
    )


def _sent_by_bot(payload: dict[str, Any]) -> bool:
    """True of the App's own comments and labels too, so it never triggers itself."""
    match payload:
        case {"sender": {"type": "Bot"}}:
            return True
        case {"sender": {"login": str(login)}}:
            return login.endswith("[bot]")
    return False
