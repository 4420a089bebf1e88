"""Reviews and their inline comments."""

from typing import Literal

from pydantic import ConfigDict, Field

from app.simulator.diffs import Diff
from app.simulator.errors import review_refused
from app.simulator.payloads.pulls import listed_pull_json, review_comment_json, review_json
from app.simulator.pulls import Pull
from app.simulator.records import Review, ReviewComment
from app.simulator.rest.paging import page_of
from app.simulator.rest.pulls import find_pull
from app.simulator.rest.routing import BODY_TOO_LONG, MAX_BODY_CHARACTERS, Call, Reply, Route, Shape

BARRED_ON_OWN = {
    "APPROVE": "Can not approve your own pull request",
    "REQUEST_CHANGES": "Can not request changes on your own pull request",
}


class NewComment(Shape):
    """`position`, which GitHub is retiring, is refused like any unknown field."""

    model_config = ConfigDict(extra="forbid")

    path: str
    body: str
    line: int
    side: Literal["LEFT", "RIGHT"] = "RIGHT"
    start_line: int | None = None
    start_side: Literal["LEFT", "RIGHT"] = "RIGHT"


class NewReview(Shape):
    commit_id: str | None = None
    body: str = ""
    event: Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"] | None = None
    comments: list[NewComment] = Field(default=[])


def list_reviews(call: Call) -> Reply:
    pull = find_pull(call)
    return page_of(call, pull.reviews, lambda review: review_json(pull, review))


def list_review_comments(call: Call) -> Reply:
    pull = find_pull(call)
    posted = [(review, comment) for review in pull.reviews if review.event for comment in review.comments]
    return page_of(call, posted, lambda pair: review_comment_json(pull, *pair))


def create_review(call: Call) -> Reply:
    world, pull, new = call.world, find_pull(call), call.body(NewReview)
    _check_review(pull, new, world.app.login)
    commit = pull.head_sha if new.commit_id is None else new.commit_id
    if not pull.contains(commit):
        raise review_refused("The commitOID is not part of the pull request")
    diff = pull.diff(commit)
    comments = [_place(comment, diff, world.next_id()) for comment in new.comments]
    review = Review(
        world.next_id(), world.app.login, new.body, new.event, commit, comments, world.clock.now()
    )
    pull.reviews.append(review)
    if review.event:
        _announce(pull, review)
    return Reply(review_json(pull, review))


def _check_review(pull: Pull, new: NewReview, reviewer: str) -> None:
    if any(review.event is None and review.user == reviewer for review in pull.reviews):
        raise review_refused("User can only have one pending review per pull request")
    if pull.user == reviewer and new.event in BARRED_ON_OWN:
        raise review_refused(BARRED_ON_OWN[new.event])
    _check_body(new.body, required=new.event in ("COMMENT", "REQUEST_CHANGES"))


def _check_body(body: str, required: bool) -> None:
    if required and not body.strip():
        raise review_refused("Body can't be blank")
    if len(body) > MAX_BODY_CHARACTERS:
        raise review_refused(BODY_TOO_LONG)


def _place(new: NewComment, diff: Diff, number: int) -> ReviewComment:
    _check_body(new.body, required=True)
    start = None if new.start_line is None else (new.start_side, new.start_line)
    return ReviewComment(
        id=number,
        path=new.path,
        body=new.body,
        line=new.line,
        side=new.side,
        start_line=new.start_line,
        start_side=new.start_side if start else None,
        diff_hunk=diff.locate(new.path, (new.side, new.line), start),
    )


def _announce(pull: Pull, review: Review) -> None:
    shown = review_json(pull, review)
    shown["state"] = shown["state"].lower()  # only in webhooks
    about = listed_pull_json(pull)
    pull.repo.announce("pull_request_review", "submitted", review.user, review=shown, pull_request=about)
    for comment in review.comments:
        shown = review_comment_json(pull, review, comment)
        pull.repo.announce(
            "pull_request_review_comment", "created", review.user, comment=shown, pull_request=about
        )


PULL = "/repos/{owner}/{repo}/pulls/{pull_number:int}"
ROUTES = [
    Route("GET", PULL + "/reviews", list_reviews, "pull_requests=read"),
    Route("POST", PULL + "/reviews", create_review, "pull_requests=write"),
    Route("GET", PULL + "/comments", list_review_comments, "pull_requests=read"),
]
