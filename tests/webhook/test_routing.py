"""Which job each webhook event leads to."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.needs import need_shared
from tests.webhook.deliveries import labelled, pull_request
from worker.messages import CommandJob, IssueJob, ReviewJob
from worker.webhooks.routing import Ignored, MalformedDelivery, route

TARGET = {"run_id": "r", "installation_id": 11, "repo_id": 22, "repo": "octo/widgets"}
BOT = {"login": "pullwright[bot]", "type": "Bot"}
SHA = "a" * 40


def commented(body, **fields):
    comment = {"id": 5, "body": body, "created_at": "2026-01-02T03:04:05Z", **fields}
    return pull_request(action="created", comment=comment, issue={"number": 7, "pull_request": {}})


def test_a_command_or_a_reply_in_a_thread_makes_a_job_with_the_signed_text():
    fields = {
        "number": 7,
        "on_pull": True,
        "comment_id": 5,
        "sender": "mona",
        "sent_at": "2026-01-02T03:04:05Z",
    }
    assert route("issue_comment", commented("/review"), "r") == CommandJob(body="/review", **fields, **TARGET)
    reply = route("pull_request_review_comment", commented("Why?", in_reply_to_id=3), "r")
    assert reply == CommandJob(body="Why?", thread=3, **fields, **TARGET)


def test_a_new_base_branch_asks_for_a_review():
    payload = pull_request(action="edited", changes={"base": {"ref": {"from": "main"}}})
    assert route("pull_request", payload, "r") == ReviewJob(number=7, **TARGET)


def test_a_merge_group_names_its_last_pull_request_in_its_branch():
    def routed(branch):
        group = {"head_sha": SHA, "head_ref": f"refs/heads/{branch}"}
        return route("merge_group", pull_request(action="checks_requested", merge_group=group), "r")

    wanted = ReviewJob(number=104, trigger="group", head=SHA, **TARGET)
    assert routed(f"gh-readonly-queue/release/pr-1-x/pr-104-{'b' * 40}") == wanted
    assert "names no pull request" in routed("main").reason


def test_a_rerun_on_a_fork_finds_its_pull_request_in_the_checks_own_id():
    payload = pull_request(action="rerequested", check_run={"head_sha": SHA, "external_id": "9:run"})
    wanted = ReviewJob(number=9, trigger="rerun", head=SHA, sender="mona", **TARGET)
    assert route("check_run", payload, "r") == wanted


@pytest.mark.parametrize("action", ["opened", "reopened", "synchronize", "ready_for_review"])
def test_drafts_and_bots_pull_requests_are_left_to_the_worker(action):
    payload = pull_request(action=action, pull_request={"number": 7, "draft": True}, sender=BOT)
    assert route("pull_request", payload, "r") == ReviewJob(number=7, **TARGET)


def test_any_label_makes_a_job_with_the_issues_text_at_that_time():
    payload = labelled(label={"name": "bug"})
    payload["issue"]["body"] = None
    at = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert route("issues", payload, "r") == IssueJob(
        number=8, label="bug", labeller="mona", labelled_at=at, title="Fix it", body="", **TARGET
    )


@pytest.mark.parametrize(
    ("event", "payload", "reason"),
    [
        ("ping", {"zen": "..."}, "Nothing to do for ping"),
        ("pull_request", pull_request(action="labeled"), "A label on a pull request starts nothing"),
        ("pull_request", pull_request(action="locked"), "Nothing to do for pull_request.locked"),
        ("issue_comment", labelled(action="edited"), "Write a new one"),
        ("pull_request", pull_request(action="edited", changes={"title": {}}), "leaves the base"),
        ("issue_comment", commented("Looks good"), "no command"),
        ("pull_request_review_thread", pull_request(action="resolved", sender=BOT), "by bots"),
        ("pull_request.opened", pull_request(action="closed"), "Nothing to do"),
        ("issues", labelled(action="opened"), "The agent's label does"),
        ("pull_request", pull_request(installation=None), "no installation"),
        ("issues", labelled(installation=None), "no installation"),
        ("issues", labelled(sender=BOT), "Labels added by bots"),
        ("issues", labelled(sender={"login": "pullwright[bot]"}), "Labels added by bots"),
        ("issue_comment", labelled(action="created", sender=BOT), "Comments by bots"),
        ("pull_request_review_comment", pull_request(action="created", sender=BOT), "Comments by bots"),
    ],
)
def test_an_ignored_event_says_why(event, payload, reason):
    assert reason in route(event, payload, "r").reason


@pytest.mark.parametrize("number", [None, True, "7", 7.5, 0, -1, 2**63, [7]])
def test_an_invalid_field_is_named(number):
    with pytest.raises(MalformedDelivery, match=r"pull_request\.number"):
        route("pull_request", pull_request(pull_request={"number": number}), "r")


@pytest.mark.parametrize("name", ["", "widgets", "../widgets", "octo/..", "a/b/c", "a/b\n", "a/b?c"])
def test_a_repository_name_that_would_change_a_url_is_refused(name):
    with pytest.raises(MalformedDelivery, match=r"repository\.full_name: must be owner/name"):
        route("pull_request", pull_request(repository={"id": 1, "full_name": name}), "r")


@pytest.mark.parametrize("name", ["octo/.github", "a_b/c-d.e", "octo/...", "o/-"])
def test_unusual_but_valid_repository_names_are_accepted(name):
    assert route("pull_request", pull_request(repository={"id": 1, "full_name": name}), "r").repo == name


TEXT = st.text(st.characters() | st.just("\ud800"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@settings(deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([("issues", labelled), ("pull_request", pull_request)]), JSON, st.booleans(), st.data()
)
def test_any_field_may_be_missing_or_hold_anything(kind, value, remove, data):
    event, payload = kind[0], kind[1]()
    parts = [payload, *(part for part in payload.values() if isinstance(part, dict))]
    part, key = data.draw(st.sampled_from([(part, key) for part in parts for key in part]))
    part[key] = value
    if remove:
        del part[key]
    try:
        routed = route(event, payload, "r")
    except MalformedDelivery as error:
        routed = Ignored(str(error))
    text = routed.reason if isinstance(routed, Ignored) else routed.model_dump_json()
    assert text.encode()  # fit to be stored or sent


def real_payload(name):
    """Load a payload that GitHub really sent."""
    payload = json.loads((need_shared("data/webhooks") / f"{name}.payload.json").read_text())
    return {"installation": {"id": 1}} | payload


def head(payload, ref="agent/1-x", fork=False):
    return {"ref": ref, "repo": {"id": payload["repository"]["id"] + fork}}


@pytest.mark.parametrize("name", ["workflow_run/completed.with-pull-requests", "check_run/completed"])
def test_only_failed_ci_on_an_agent_branch_of_the_repository_makes_a_job(name):
    event, payload = name.partition("/")[0], real_payload(name)

    def routed(conclusion, **branch):
        pulls = [{"number": 5, "head": head(payload, **branch)}]
        payload[event] |= {"conclusion": conclusion, "pull_requests": pulls}
        return route(event, payload, "r")

    job = routed("failure")
    assert (job.trigger, job.number, job.head) == ("ci", 5, payload[event]["head_sha"])
    for other in routed("cancelled"), routed("failure", ref="feature"), routed("failure", fork=True):
        assert isinstance(other, Ignored)


def test_only_a_review_that_requests_changes_makes_a_job():
    payload = real_payload("pull_request_review/submitted")
    payload["pull_request"]["head"] |= head(payload)
    assert isinstance(route("pull_request_review", payload, "r"), Ignored)
    payload["review"]["state"] = "changes_requested"
    job = route("pull_request_review", payload, "r")
    assert (job.trigger, job.source_id) == ("review", payload["review"]["id"])


def test_only_a_failed_status_on_the_tip_of_an_agent_branch_makes_a_job():
    sha, origin = "a" * 40, real_payload("check_run/completed")

    def routed(state, name="agent/1-x", tip=sha):
        status = {"id": 7, "sha": sha, "state": state, "updated_at": "2026-01-01T00:00:00Z"}
        branches = [{"name": name, "commit": {"sha": tip}}]
        known = {key: origin[key] for key in ("repository", "installation")}
        return route("status", {**status, **known, "branches": branches}, "r")

    assert routed("failure").branches == routed("error").branches == ["agent/1-x"]
    for other in routed("pending"), routed("failure", name="main"), routed("failure", tip="b" * 40):
        assert isinstance(other, Ignored)
