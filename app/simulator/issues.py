"""Issues and their comments: what people do to them, and their JSON."""

from __future__ import annotations

import zlib
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import quote

from app.simulator.base import BaseRepo, Json, SimReaction, node_id, user_json, via_app_json

_REACTIONS = ["+1", "-1", "laugh", "hooray", "confused", "heart", "rocket", "eyes"]


@dataclass(eq=False, kw_only=True)
class SimIssue:
    """An issue. In its methods, `by` names who acts, and defaults to the author.

    Access is not checked: that is the App's job.
    """

    is_pull_request: ClassVar[bool] = False

    repo: BaseRepo = field(repr=False)
    id: int
    number: int
    title: str
    body: str | None
    user: str
    created_at: str
    updated_at: str
    closed_at: str | None = None
    labels: list[str] = field(default_factory=list)
    assignees: list[str] = field(default_factory=list)
    comments: list[SimComment] = field(default_factory=list)

    @property
    def state(self) -> str:
        return "closed" if self.closed_at else "open"

    @property
    def is_draft(self) -> bool:
        return False

    def label(self, name: str, by: str | None = None) -> None:
        with self._acting_as(by):
            if name not in self.labels:
                self.labels.append(name)
                self.send_event("labeled", by, label=label_json(self.repo, name))

    def unlabel(self, name: str, by: str | None = None) -> None:
        with self._acting_as(by):
            self.labels.remove(name)
            self.send_event("unlabeled", by, label=label_json(self.repo, name))

    def edit(self, title: str | None = None, body: str | None = None, by: str | None = None) -> None:
        with self._acting_as(by):
            changes = {}
            if title is not None:
                changes["title"], self.title = {"from": self.title}, title
            if body is not None:
                changes["body"], self.body = {"from": self.body or ""}, body or None
            self.send_event("edited", by, changes=changes)

    def comment(self, body: str, by: str | None = None) -> SimComment:
        with self._acting_as(by):
            world = self.repo.world
            now = world.clock.now()
            comment = SimComment(self, world.next_id(), body, by or self.user, now, now)
            self.comments.append(comment)
            comment.send_event("created", comment.user)
        return comment

    def close(self, by: str | None = None) -> None:
        with self._acting_as(by):
            self.closed_at = self.repo.world.clock.now()
            self.send_event("closed", by)

    def reopen(self, by: str | None = None) -> None:
        with self._acting_as(by):
            self.closed_at = None
            self.send_event("reopened", by)

    def send_event(self, action: str, by: str | None, **details: object) -> None:
        self.updated_at = self.repo.world.clock.now()
        self.repo.send_event("issues", action, by or self.user, issue=issue_json(self), **details)

    def _acting_as(self, by: str | None) -> AbstractContextManager[None]:
        return self.repo.world.acting_as(by or self.user)


@dataclass(eq=False)
class SimComment:
    """A comment in the conversation of an issue or a pull request."""

    issue: SimIssue = field(repr=False)
    id: int
    body: str
    user: str
    created_at: str
    updated_at: str
    history: list[str] = field(default_factory=list)  # the bodies that it had before, oldest first
    reactions: list[SimReaction] = field(default_factory=list)

    def edit(self, body: str, by: str | None = None) -> None:
        world = self.issue.repo.world
        with world.acting_as(by or self.user):
            self.history.append(self.body)
            self.body = body
            self.updated_at = world.clock.now()
            self.send_event("edited", by or self.user, changes={"body": {"from": self.history[-1]}})

    def send_event(self, action: str, by: str, **details: object) -> None:
        self.issue.updated_at = self.updated_at
        self.issue.repo.send_event(
            "issue_comment", action, by, issue=issue_json(self.issue), comment=comment_json(self), **details
        )


def label_json(repo: BaseRepo, name: str) -> Json:
    number = zlib.crc32(f"{repo.id}/{name}".encode())
    return {
        "id": number,
        "node_id": node_id("Label", number),
        "url": f"{repo.url}/labels/{quote(name, safe='')}",
        "name": name,
        "color": "ededed",
        "default": False,
        "description": "",
        "archived_at": None,
        "archived_by": None,
    }


def conversation_json(issue: SimIssue) -> Json:
    """Return the fields that an issue and a pull request share."""
    repo = issue.repo
    assignees = [user_json(repo.world, login) for login in issue.assignees]
    return {
        "number": issue.number,
        "title": issue.title,
        "body": issue.body,
        "state": issue.state,
        "user": user_json(repo.world, issue.user),
        "author_association": repo.association(issue.user),
        "labels": [label_json(repo, name) for name in issue.labels],
        "locked": False,
        "active_lock_reason": None,
        "assignee": assignees[0] if assignees else None,
        "assignees": assignees,
        "milestone": None,
        "comments": len(issue.comments),
        "comments_url": f"{repo.url}/issues/{issue.number}/comments",
        "html_url": _html_url(issue),
        "created_at": issue.created_at,
        "updated_at": issue.updated_at,
        "closed_at": issue.closed_at,
    }


def issue_json(issue: SimIssue) -> Json:
    repo = issue.repo
    url = f"{repo.url}/issues/{issue.number}"
    payload = {
        **conversation_json(issue),
        "id": issue.id,
        "node_id": node_id("Issue", issue.id),
        "url": url,
        "repository_url": repo.url,
        "labels_url": url + "/labels{/name}",
        "events_url": url + "/events",
        "timeline_url": url + "/timeline",
        "reactions": _reactions_json(url, []),
        "draft": issue.is_draft,
        "performed_via_github_app": via_app_json(repo.world, issue.user),
    }
    if issue.is_pull_request:
        payload["pull_request"] = {
            "url": f"{repo.url}/pulls/{issue.number}",
            "html_url": _html_url(issue),
            "diff_url": _html_url(issue) + ".diff",
            "patch_url": _html_url(issue) + ".patch",
            "merged_at": None,
        }
    return payload


def comment_json(comment: SimComment) -> Json:
    issue, repo = comment.issue, comment.issue.repo
    url = f"{repo.url}/issues/comments/{comment.id}"
    return {
        "id": comment.id,
        "node_id": node_id("IssueComment", comment.id),
        "url": url,
        "html_url": f"{_html_url(issue)}#issuecomment-{comment.id}",
        "issue_url": f"{repo.url}/issues/{issue.number}",
        "body": comment.body,
        "user": user_json(repo.world, comment.user),
        "author_association": repo.association(comment.user),
        "performed_via_github_app": via_app_json(repo.world, comment.user),
        "reactions": _reactions_json(url, [reaction.content for reaction in comment.reactions]),
        "created_at": comment.created_at,
        "updated_at": comment.updated_at,
    }


def _reactions_json(url: str, given: list[str]) -> Json:
    counts = {content: given.count(content) for content in _REACTIONS}
    return {"url": f"{url}/reactions", "total_count": len(given), **counts}


def _html_url(issue: SimIssue) -> str:
    return f"{issue.repo.html_url}/{'pull' if issue.is_pull_request else 'issues'}/{issue.number}"
