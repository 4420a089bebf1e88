"""Real payloads, pointed at a branch of the agent's."""

import json

import pytest

from tests.support.needs import need_shared
from worker.webhooks.routing import Ignored, route


def real(name):
    payload = json.loads((need_shared("data/webhooks") / f"{name}.payload.json").read_text())
    return {"installation": {"id": 1}} | payload


def head(payload, ref="agent/1-x", fork=False):
    return {"ref": ref, "repo": {"id": payload["repository"]["id"] + fork}}


@pytest.mark.parametrize("name", ["workflow_run/completed.with-pull-requests", "check_run/completed"])
def test_only_red_ci_on_an_agent_branch_of_the_repository_makes_a_job(name):
    event, payload = name.partition("/")[0], real(name)

    def routed(conclusion, **branch):
        pulls = [{"number": 5, "head": head(payload, **branch)}]
        payload[event] |= {"conclusion": conclusion, "pull_requests": pulls}
        return route(event, payload, "r")

    job = routed("failure")
    assert (job.trigger, job.number, job.head) == ("ci", 5, payload[event]["head_sha"])
    for other in routed("cancelled"), routed("failure", ref="feature"), routed("failure", fork=True):
        assert isinstance(other, Ignored)


def test_only_a_review_that_requests_changes_makes_a_job():
    payload = real("pull_request_review/submitted")
    payload["pull_request"]["head"] |= head(payload)
    assert isinstance(route("pull_request_review", payload, "r"), Ignored)
    payload["review"]["state"] = "changes_requested"
    job = route("pull_request_review", payload, "r")
    assert (job.trigger, job.source_id) == ("review", payload["review"]["id"])


def test_only_a_red_status_on_the_tip_of_an_agent_branch_makes_a_job():
    sha, origin = "a" * 40, real("check_run/completed")

    def routed(state, name="agent/1-x", tip=sha):
        status = {"id": 7, "sha": sha, "state": state, "updated_at": "2026-01-01T00:00:00Z"}
        branches = [{"name": name, "commit": {"sha": tip}}]
        known = {key: origin[key] for key in ("repository", "installation")}
        return route("status", {**status, **known, "branches": branches}, "r")

    assert routed("failure").branches == routed("error").branches == ["agent/1-x"]
    for other in routed("pending"), routed("failure", name="main"), routed("failure", tip="b" * 40):
        assert isinstance(other, Ignored)
