"""Reads and resolves the App's review threads. Only GraphQL says whether a thread is resolved."""

from dataclasses import dataclass, field
from typing import Any

from worker.github.markers import finding_id_of
from worker.github.session import RepoSession

_FEEDBACK_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved resolvedBy { login }
        comments(first: 1) { nodes { fullDatabaseId body viewerDidAuthor
          reactions(first: 20, content: THUMBS_DOWN) { nodes { user { login } } } } } } }
    reviews(last: 100) {
      nodes { fullDatabaseId reactions(first: 20, content: THUMBS_DOWN) { nodes { user { login } } } } }
    timelineItems(last: 100, itemTypes: [REVIEW_DISMISSED_EVENT]) {
      nodes { ... on ReviewDismissedEvent { actor { __typename login } review { fullDatabaseId } } } } } }
}"""
_RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { id } } }"
_UNRESOLVE = "mutation($id: ID!) { unresolveReviewThread(input: {threadId: $id}) { thread { id } } }"


@dataclass(frozen=True)
class FindingThread:
    """A review thread that the App opened for a finding."""

    id: str
    comment_id: int  # of the first comment, which holds the finding
    body: str
    resolved: bool
    resolved_by: str | None  # None for an account that was deleted
    thumbs_down: list[str]  # logins


@dataclass(frozen=True)
class ReviewFeedback:
    """What people have done with the reviews on a pull request."""

    threads: dict[str, FindingThread] = field(default_factory=dict)  # by finding id
    dismissed_by: dict[int, str | None] = field(default_factory=dict)  # a login, by review id
    thumbs_down: dict[int, list[str]] = field(default_factory=dict)  # logins, by review id


async def read_feedback(session: RepoSession, number: int) -> ReviewFeedback:
    owner, name = session.name.split("/")
    feedback = ReviewFeedback()
    cursor = None
    while True:
        data = await session.graphql(_FEEDBACK_QUERY, owner=owner, name=name, number=number, after=cursor)
        pull = data["repository"]["pullRequest"]
        for event in _nodes(pull["timelineItems"]):
            if event.get("review"):
                feedback.dismissed_by[int(event["review"]["fullDatabaseId"])] = _login(event["actor"])
        for review in _nodes(pull["reviews"]):
            feedback.thumbs_down[int(review["fullDatabaseId"])] = _thumbs_down(review)
        for thread in _nodes(pull["reviewThreads"]):
            for first_comment in _nodes(thread["comments"]):
                if first_comment["viewerDidAuthor"] and (finding_id := finding_id_of(first_comment["body"])):
                    feedback.threads[finding_id] = _parse_thread(thread, first_comment)
        page = pull["reviewThreads"]["pageInfo"]
        if not page["hasNextPage"]:
            return feedback
        cursor = page["endCursor"]


async def set_resolved(session: RepoSession, thread: FindingThread, *, resolved: bool) -> None:
    """Resolve or reopen a thread."""
    # GitHub requires a token that can write code for this. That token is used for nothing else.
    writer = session.with_permissions(contents="write", pull_requests="write")
    await writer.graphql(_RESOLVE if resolved else _UNRESOLVE, id=thread.id)


def _parse_thread(thread: Any, first_comment: Any) -> FindingThread:
    return FindingThread(
        id=thread["id"],
        comment_id=int(first_comment["fullDatabaseId"]),
        body=first_comment["body"],
        resolved=thread["isResolved"],
        resolved_by=_login(thread["resolvedBy"]),
        thumbs_down=_thumbs_down(first_comment),
    )


def _thumbs_down(post: Any) -> list[str]:
    logins = (_login(reaction["user"]) for reaction in _nodes(post["reactions"]))
    return [login for login in logins if login]


def _nodes(connection: Any) -> list[Any]:
    return [node for node in connection["nodes"] or [] if node]


def _login(account: Any) -> str | None:
    """Return the login as REST spells it. GraphQL gives a bot's bare slug, which a person may have too."""
    if not account:
        return None
    suffix = "[bot]" if account.get("__typename") == "Bot" else ""
    return f"{account['login']}{suffix}"
