"""Pull requests."""

from app.simulator.errors import invalid_field, not_found, validation_failed
from app.simulator.payloads.pulls import listed_pull_json, pull_json
from app.simulator.pulls import Pull
from app.simulator.rest.paging import page_of
from app.simulator.rest.routing import BODY_TOO_LONG, MAX_BODY_CHARACTERS, Call, Reply, Route, Shape

MAX_TITLE_CHARACTERS = 256


class NewPull(Shape):
    title: str
    head: str
    base: str
    body: str = ""
    draft: bool = False


def find_pull(call: Call) -> Pull:
    for pull in call.repo.pulls:
        if pull.number == call.params["pull_number"]:
            return pull
    raise not_found()


def get_pull(call: Call) -> Reply:
    return Reply(pull_json(find_pull(call)))


def list_pulls(call: Call) -> Reply:
    state = call.query.get("state", "open")
    if state not in ("open", "closed", "all"):
        raise invalid_field("PullRequest", "state")
    pulls = [pull for pull in call.repo.pulls if state in (pull.state, "all")]
    owner, colon, branch = call.query.get("head", "").partition(":")
    if colon:  # without OWNER: GitHub ignores the filter and lists everything
        pulls = [
            pull for pull in pulls if (pull.head_repo.owner.lower(), pull.head) == (owner.lower(), branch)
        ]
    if "base" in call.query:
        pulls = [pull for pull in pulls if pull.base == call.query["base"]]
    return page_of(call, pulls if call.query.get("direction") == "asc" else pulls[::-1], listed_pull_json)


def create_pull(call: Call) -> Reply:
    repo, new = call.repo, call.body(NewPull)
    _check_text(new)
    owner, _, head = new.head.rpartition(":")
    sha = repo.branches().get(head)
    if sha is None or owner.lower() not in ("", repo.owner.lower()):
        raise invalid_field("PullRequest", "head")
    pull = repo.propose(
        repo, head, sha, new.base, new.title, new.body, author=call.world.app.login, draft=new.draft
    )
    return Reply(pull_json(pull), 201)


def _check_text(new: NewPull) -> None:
    if not new.title.strip():
        raise invalid_field("PullRequest", "title")
    if len(new.title) > MAX_TITLE_CHARACTERS:
        raise validation_failed("Issue", f"title is too long (maximum is {MAX_TITLE_CHARACTERS} characters)")
    if len(new.body) > MAX_BODY_CHARACTERS:
        raise validation_failed("Issue", BODY_TOO_LONG)


PULLS = "/repos/{owner}/{repo}/pulls"
ROUTES = [
    Route("GET", PULLS, list_pulls, "pull_requests=read"),
    Route("POST", PULLS, create_pull, "pull_requests=write"),
    Route("GET", PULLS + "/{pull_number:int}", get_pull, "pull_requests=read; contents=read"),
]
