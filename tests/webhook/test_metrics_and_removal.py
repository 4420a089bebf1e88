"""Delivery metrics across receivers, and the removal of data after an uninstall."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.needs import need_shared
from tests.support.polling import until
from tests.webhook.deliveries import deliver, pull_request


def scrape(http):
    token = (http.log.parent / "admin-token").read_text().strip()
    return http.get("/metrics", headers={"Authorization": f"Bearer {token}"})


def samples(http):
    families = text_string_to_metric_families(scrape(http).text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_any_receiver_reports_the_deliveries_of_all_also_of_one_that_has_stopped(
    receiver, start_receiver, redis
):
    assert receiver.get("/metrics").status_code == 401
    queued, refused = (
        ("pullwright_deliveries_total", *labels) for labels in [("202", "queued"), ("401", "refused")]
    )
    before = samples(receiver)
    with start_receiver() as other:
        for http in receiver, other, other:
            deliver(http, pull_request())
        until(
            lambda: samples(receiver).get(queued) == samples(other).get(queued) == before.get(queued, 0) + 3
        )
        deliver(other, pull_request(), headers={"X-Hub-Signature-256": "wrong"})
    after = samples(receiver)
    assert after[refused] == before.get(refused, 0) + 1
    assert after["pullwright_queue_jobs", "review", "waiting"] == 3
    assert after["pullwright_workers", "review"] == 0


@pytest.mark.parametrize(
    ("event", "action", "listed"),
    [
        ("installation", "deleted", "repositories"),
        ("installation_repositories", "removed", "repositories_removed"),
    ],
)
def test_githubs_own_examples_schedule_a_removal(receiver, redis, event, action, listed):
    payload = json.loads(need_shared(f"data/webhooks/{event}/{action}.payload.json").read_text())
    assert [deliver(receiver, payload, event).status_code for _ in range(2)] == [202, 202]
    (removal,) = map(json.loads, redis.zrange("pullwright:removals", 0, -1))
    assert removal["repo_ids"] == [repo["id"] for repo in payload[listed]] != []
    assert removal["installation_id"] == payload["installation"]["id"]


def test_a_removal_that_names_no_installation_is_malformed(receiver, redis):
    answer = deliver(receiver, {"action": "deleted"}, "installation")
    assert (answer.status_code, "installation" in answer.json()["reason"]) == (400, True)
    assert not redis.exists("pullwright:removals")


def test_another_events_body_cannot_be_sent_again_as_an_uninstall(receiver, redis):
    """The signature covers the body, but not the event's name."""
    comment_deleted = pull_request(action="deleted", comment={"id": 5})
    assert deliver(receiver, comment_deleted, "installation").status_code == 400
    assert not redis.exists("pullwright:removals")
