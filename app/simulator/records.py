"""What the App posts on a pull request, under the field names of GitHub's API."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ReviewComment:
    id: int
    path: str
    body: str
    line: int
    side: str
    start_line: int | None
    start_side: str | None
    diff_hunk: str = field(repr=False)


@dataclass(frozen=True)
class Review:
    id: int
    user: str
    body: str
    event: str | None
    """None while the review is pending."""
    commit_id: str
    comments: list[ReviewComment]
    created_at: str


@dataclass
class CheckOutput:
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class CheckRun:
    id: int
    name: str
    head_sha: str
    started_at: str
    status: str = "queued"
    conclusion: str | None = None
    completed_at: str | None = None
    external_id: str = ""
    details_url: str | None = None
    output: CheckOutput = field(default_factory=CheckOutput)
    actions: list[dict[str, str]] = field(default_factory=list)
