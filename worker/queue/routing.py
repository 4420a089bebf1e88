"""What a webhook event asks for. No I/O: what depends on a repository's config is left to the worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from pullwright.errors import UsageError
from pullwright.validation_errors import describe_validation_error
from worker.command_syntax import COMMAND_LINE
from worker.github.markers import pull_number_of_check, pull_number_of_queue_branch
from worker.housekeeping.repositories import Removal
from worker.queue import agent_events, events
from worker.queue.messages import CommandJob, InstallJob, IssueJob, Job, NamedRepo, ReviewJob, SeenIssue

Payload = dict[str, Any]


class Malformed(UsageError):
    """The delivery is not one that GitHub would send."""


@dataclass(frozen=True)
class Ignored:
    reason: str


@dataclass(frozen=True)
class _Route:
    actions: tuple[str, ...]
    job: Callable[[Payload, str], Job | Ignored]
    not_from_bots: str | None = None  # what the event is called, if a bot's is ignored


def route(event: str, payload: Payload, run_id: str) -> Job | Removal | Ignored:
    try:
        return _route(event, payload, run_id)
    except ValidationError as error:
        raise Malformed(f"Not a valid {event} payload: {describe_validation_error(error)}.") from None


def _route(event: str, payload: Payload, run_id: str) -> Job | Removal | Ignored:
    if event not in _ROUTES:
        return Ignored(f"Nothing to do for {event}.")
    action = "" if event == "status" else events.Action.model_validate(payload).action  # it has none
    if (event, action) in _REMOVALS:
        return _removal(event, payload)
    if not (found := next((each for each in _ROUTES[event] if action in each.actions), None)):
        return Ignored(_INSTEAD.get((event, action), f"Nothing to do for {event}.{action[:100]}."))
    if payload.get("installation") is None:
        return Ignored("The event names no installation: it was not sent to a GitHub App.")
    if found.not_from_bots and _sent_by_bot(payload):
        return Ignored(f"{found.not_from_bots} by bots are ignored.")
    return found.job(payload, run_id)


def _push(payload: Payload, run_id: str) -> Job | Ignored:
    changes = payload.get("changes")
    if payload["action"] == "edited" and not (isinstance(changes, dict) and "base" in changes):
        return Ignored("The edit leaves the base branch as it was.")
    event = events.PullRequestEvent.model_validate(payload)
    pull = event.pull_request
    head = pull.head.sha if pull.head else None
    return ReviewJob(run_id=run_id, number=pull.number, head=head, before=event.before, **event.fields())


def _feedback(payload: Payload, run_id: str) -> Job | Ignored:
    match payload:
        case {"review": {"user": {"type": "User"}}} | {
            "thread": {"comments": [{"user": {"type": "User"}}, *_]}
        }:
            return Ignored("The review or thread is a person's, not the App's.")
    event = events.PullRequestEvent.model_validate(payload)
    return ReviewJob(run_id=run_id, number=event.pull_request.number, trigger="feedback", **event.fields())


def _rerun(payload: Payload, run_id: str) -> Job:
    event = events.CheckEvent.model_validate(payload)
    check = event.check
    number = pull_number_of_check(check.external_id or "") or next(
        (pull.number for pull in check.pull_requests), 0
    )
    asked = {"head": check.head_sha, "sender": event.sender.login}
    return ReviewJob(run_id=run_id, number=number, trigger="rerun", **asked, **event.fields())


def _group(payload: Payload, run_id: str) -> Job | Ignored:
    event = events.MergeGroupEvent.model_validate(payload)
    group = event.merge_group
    if not (number := pull_number_of_queue_branch(group.head_ref)):
        return Ignored("The merge group's branch names no pull request.")
    return ReviewJob(run_id=run_id, number=number, trigger="group", head=group.head_sha, **event.fields())


def _label(payload: Payload, run_id: str) -> Job:
    event = events.LabelEvent.model_validate(payload)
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


def _issue_comment(payload: Payload, run_id: str) -> Job | Ignored:
    event = events.IssueCommentEvent.model_validate(payload)
    if (issue := event.issue).pull_request is not None:
        return _comment(event, run_id=run_id, number=issue.number, on_pull=True)
    # The agent works only on an issue with a label, and any comment there may answer its question.
    seen = SeenIssue(title=issue.title, body=issue.body or "")
    return _comment(event, bool(issue.labels), run_id=run_id, number=issue.number, on_pull=False, issue=seen)


def _review_comment(payload: Payload, run_id: str) -> Job | Ignored:
    event = events.ReviewCommentEvent.model_validate(payload)
    thread = event.comment.in_reply_to_id or event.comment.id
    return _comment(event, run_id=run_id, number=event.pull_request.number, on_pull=True, thread=thread)


def _comment(event: events.CommentEvent, may_answer: bool = False, **place: Any) -> Job | Ignored:
    """Only a first sift. Reading the Markdown takes too long for the receiver."""
    comment, body = event.comment, event.comment.body or ""
    if not (may_answer or comment.in_reply_to_id or COMMAND_LINE.search(body)):
        return Ignored("The comment holds no command.")
    return CommandJob(
        comment_id=comment.id,
        sender=event.sender.login,
        body=body,
        sent_at=comment.created_at,
        **place,
        **event.fields(),
    )


def _install(payload: Payload, run_id: str) -> Job | Ignored:
    event = events.InstallationEvent.model_validate(payload)
    if not (repos := [NamedRepo(id=one.id, full_name=one.full_name) for one in event.repositories or []]):
        return Ignored("The installation has no repositories yet.")
    place = {"installation_id": event.installation.id, "repo_id": repos[0].id, "number": 0}
    return InstallJob(run_id=run_id, repo=repos[0].full_name, repositories=repos, **place)


def _removal(name: str, payload: Payload) -> Removal:
    event = events.RemovalEvent.model_validate(payload)
    ids = [repo.id for repo in event.repositories_removed or event.repositories or []]
    return Removal(installation_id=event.installation.id, repo_ids=ids, uninstalled=name == "installation")


def _for_agent(shape: type[agent_events.AgentEvent]) -> Callable[[Payload, str], Job | Ignored]:
    return lambda payload, run_id: shape.model_validate(payload).job(run_id) or Ignored(shape.otherwise)


def _sent_by_bot(payload: Payload) -> bool:
    """True of the App's own comments and labels too, so it never triggers itself."""
    match payload:
        case {"sender": {"type": "Bot"}}:
            return True
        case {"sender": {"login": str(login)}}:
            return login.endswith("[bot]")
    return False


# Where people may well have expected a run.
_INSTEAD = {
    ("issues", "opened"): "Opening an issue starts nothing. The agent's label does.",
    ("issues", "assigned"): "Assigning an issue starts nothing. The agent's label does.",
    ("issues", "reopened"): "Reopening an issue starts nothing. Put the agent's label on it anew.",
    ("issues", "edited"): "Editing an issue starts nothing. Put the agent's label on it anew.",
    ("pull_request", "labeled"): "A label on a pull request starts nothing. Comment `/agent help` there.",
    ("pull_request", "review_requested"): "Requesting a reviewer starts nothing. Comment `/review`.",
    ("issue_comment", "edited"): "An edited comment is not read again. Write a new one.",
    ("pull_request_review_comment", "edited"): "An edited comment is not read again. Write a new one.",
}
_REMOVALS = (("installation", "deleted"), ("installation_repositories", "removed"))
_withdrawal = _for_agent(agent_events.WithdrawalEvent)
_ROUTES = {
    "pull_request": [
        _Route(("opened", "reopened", "synchronize", "ready_for_review", "edited"), _push),
        _Route(("closed",), _withdrawal),
    ],
    "pull_request_review": [
        _Route(("dismissed",), _feedback, "Dismissals"),
        _Route(("submitted",), _for_agent(agent_events.ReviewEvent), "Reviews"),
    ],
    "pull_request_review_thread": [_Route(("resolved", "unresolved"), _feedback, "Threads resolved")],
    "pull_request_review_comment": [_Route(("created",), _review_comment, "Comments")],
    "issue_comment": [_Route(("created",), _issue_comment, "Comments")],
    "issues": [_Route(("labeled",), _label, "Labels added"), _Route(("unlabeled", "closed"), _withdrawal)],
    "check_run": [
        _Route(("rerequested",), _rerun),
        _Route(("completed",), _for_agent(agent_events.ForeignCheckEvent)),
    ],
    "installation": [_Route(("created",), _install)],
    "installation_repositories": [_Route(("added",), _install)],
    "merge_group": [_Route(("checks_requested",), _group)],
    "check_suite": [_Route(("rerequested",), _rerun)],
    "status": [_Route(("",), _for_agent(agent_events.StatusEvent))],
    "workflow_run": [_Route(("completed",), _for_agent(agent_events.WorkflowEvent))],
}
