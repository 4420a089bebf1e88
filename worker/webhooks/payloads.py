"""The fields that are read from webhook payloads.

The models hold no more than is needed, because real payloads often differ from GitHub's schema.
"""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, AwareDatetime, BaseModel, Field, StrictStr

from pullwright.input_limits import MAX_TEXT_CHARACTERS

# The conclusions of a check or workflow, and the states of a commit status, that the agent tries to fix.
FAILED_CONCLUSIONS = ("failure", "timed_out")
FAILED_STATES = ("failure", "error")
AGENT_BRANCH_PREFIX = "agent/"

_SURROGATE = re.compile("[\ud800-\udfff]")  # valid in JSON, but not in UTF-8
_FULL_NAME = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


def _check_text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"is longer than {MAX_TEXT_CHARACTERS:,} characters")
    return _SURROGATE.sub("\ufffd", text)


def _check_full_name(name: str) -> str:
    """Refuse a repository name that could change the path of the URLs that it goes into."""
    if not _FULL_NAME.fullmatch(name):
        raise ValueError("must be owner/name")
    return name


_Id = Annotated[int, Field(strict=True, gt=0, lt=2**63)]
_Sha = Annotated[StrictStr, Field(pattern=r"^[0-9a-f]{40,64}$")]
_Text = Annotated[StrictStr, AfterValidator(_check_text)]


class _WithId(BaseModel):
    id: _Id


class _Repository(BaseModel):
    id: _Id
    full_name: Annotated[StrictStr, AfterValidator(_check_full_name)]


class _Sender(BaseModel):
    login: _Text


class _Label(BaseModel):
    name: _Text


class ActionPayload(BaseModel):
    action: _Text


class RepoPayload(BaseModel):
    """The fields of every event that is about one repository."""

    installation: _WithId
    repository: _Repository

    def target(self, run_id: str, number: int) -> dict[str, Any]:
        """Return the fields that every job has, for that issue or pull request of this repository."""
        return {
            "run_id": run_id,
            "number": number,
            "installation_id": self.installation.id,
            "repo_id": self.repository.id,
            "repo": self.repository.full_name,
        }


# Installations


class InstallationPayload(BaseModel):
    installation: _WithId
    repositories: list[_Repository] | None = Field(
        None, validation_alias=AliasChoices("repositories_added", "repositories")
    )


class _FullInstallation(_WithId):
    # The signature covers only the body, not the event's name. Requiring this field keeps the body of
    # another event, such as a deleted comment, from passing for an uninstall.
    app_id: _Id


class RemovalPayload(BaseModel):
    installation: _FullInstallation
    repositories: list[_WithId] | None = None
    repositories_removed: list[_WithId] | None = None


# Events that lead to a review


class _Head(BaseModel):
    sha: _Sha


class _PullRequest(BaseModel):
    number: _Id
    head: _Head | None = None


class PullRequestPayload(RepoPayload):
    pull_request: _PullRequest
    before: _Sha | None = None


class _MergeGroup(BaseModel):
    head_sha: _Sha
    head_ref: _Text


class MergeGroupPayload(RepoPayload):
    merge_group: _MergeGroup


class _RerunCheck(BaseModel):
    head_sha: _Sha
    external_id: _Text | None = None
    pull_requests: list[_PullRequest] = []


class RerunPayload(RepoPayload):
    check: _RerunCheck = Field(validation_alias=AliasChoices("check_run", "check_suite"))
    sender: _Sender


# Comments


class _Comment(BaseModel):
    id: _Id
    body: _Text | None = None
    created_at: AwareDatetime
    in_reply_to_id: _Id | None = None


class CommentPayload(RepoPayload):
    comment: _Comment
    sender: _Sender


class _CommentedIssue(BaseModel):
    number: _Id
    pull_request: dict[str, Any] | None = None  # set if the "issue" is a pull request
    title: _Text = ""
    body: _Text | None = None
    labels: list[Any] = []


class IssueCommentPayload(CommentPayload):
    issue: _CommentedIssue


class ReviewCommentPayload(CommentPayload):
    pull_request: _PullRequest


# Events that start or stop the agent


class _LabelledIssue(BaseModel):
    number: _Id
    title: _Text
    body: _Text | None = None
    updated_at: AwareDatetime


class LabelPayload(RepoPayload):
    issue: _LabelledIssue
    label: _Label
    sender: _Sender


class _IssueOrPull(BaseModel):
    number: _Id
    updated_at: AwareDatetime


class WithdrawalPayload(RepoPayload):
    """A label was removed, or an issue or pull request was closed."""

    subject: _IssueOrPull = Field(validation_alias=AliasChoices("issue", "pull_request"))
    label: _Label | None = None


class _BranchRepo(BaseModel):
    id: int


class _Branch(BaseModel):
    ref: _Text
    repo: _BranchRepo | None = None


class _PullWithBranch(BaseModel):
    number: _Id
    head: _Branch

    def may_be_agents(self, repo_id: int) -> bool:
        """Return whether its branch looks like one of the agent's. The worker checks its own record."""
        return self.head.ref.startswith(AGENT_BRANCH_PREFIX) and self.head.repo == _BranchRepo(id=repo_id)


class _Review(BaseModel):
    id: _Id
    state: _Text
    body: _Text | None = None
    submitted_at: AwareDatetime


class ReviewPayload(RepoPayload):
    review: _Review
    pull_request: _PullWithBranch
    sender: _Sender


class CiResult(BaseModel):
    """What a completed workflow run and a completed check run have in common."""

    id: _Id
    head_sha: _Sha
    conclusion: _Text | None = None
    pull_requests: list[_PullWithBranch | None] | None = None

    def failed_agent_pull(self, repo_id: int) -> int | None:
        """Return the number of the pull request, if CI failed on one that may be the agent's."""
        if self.conclusion not in FAILED_CONCLUSIONS:
            return None
        pulls = filter(None, self.pull_requests or [])
        return next((pull.number for pull in pulls if pull.may_be_agents(repo_id)), None)


class _WorkflowRun(CiResult):
    updated_at: AwareDatetime


class WorkflowRunPayload(RepoPayload):
    workflow_run: _WorkflowRun


class _App(BaseModel):
    slug: _Text | None = None


class _CheckRun(CiResult):
    name: _Text
    app: _App
    external_id: _Text | None = None
    completed_at: AwareDatetime


class CheckRunPayload(RepoPayload):
    check_run: _CheckRun


class _Commit(BaseModel):
    sha: _Text | None = None


class _BranchTip(BaseModel):
    name: _Text
    commit: _Commit


class StatusPayload(RepoPayload):
    id: _Id
    sha: _Sha
    state: _Text
    updated_at: AwareDatetime
    branches: list[_BranchTip]
