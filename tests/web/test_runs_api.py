"""Listing, following, cancelling and retrying runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from app.web import api as run_events
from tests.support.calculator import fake_token
from tests.webhook.deliveries import deliver, labelled
from worker.queue.health import QueueDepth, queue_depths
from worker.store import runs
from worker.store.keys import RUNS_KEY
from worker.store.run_context import RunContext, save_details
from worker.store.runs import load_titles_and_usage


def ids(api, **query):
    answer = api.get("/api/runs", params=query).json()
    return [run["id"] for run in answer["runs"]], answer["next"]


def events(answer):
    fields = {}
    for line in answer.iter_lines():
        if name := line.partition(": ")[0]:
            fields[name] = line.partition(": ")[2]
        elif not line and fields:
            yield fields["event"], fields.get("id"), json.loads(fields["data"])
            fields = {}


def test_pages_hold_each_run_once_while_runs_come_and_go(site, api):
    redis, made = site.server.client, sorted((site.add_run() for _ in range(6)), reverse=True)
    redis.zadd(RUNS_KEY, dict.fromkeys(made, 1_700_000_000_000.125))  # all in one instant
    first, cursor = ids(api, limit=2)
    site.add_run()
    redis.zrem(RUNS_KEY, first[-1])
    second, cursor = ids(api, limit=2, cursor=cursor)
    third, cursor = ids(api, limit=2, cursor=cursor)
    assert (first + second + third, cursor) == (made, None)


def test_runs_are_filtered_by_repository_status_and_kind(site, api):
    old, failed = site.add_run(), site.add_run(number=2, status="failed")
    other = site.add_run("acme/other", status="skipped")
    site.server.client.set(f"pullwright:run:{site.add_run()}", '{"version": 2}')
    assert ids(api) == ([other, failed, old], None)
    assert ids(api, repo="ACME/shop", status="") == ([failed, old], None)
    assert ids(api, repo="acme/shop#1")[0] == [old]
    assert ids(api, repo="https://github.com/acme/shop/pull/2/files#top")[0] == [failed]
    assert ids(api, status="failed,skipped")[0] == [other, failed]
    assert ids(api, kind="agent") == ids(api, repo="\0 é") == ([], None)


def test_a_long_search_stops_early_and_returns_a_cursor(site, monkeypatch):
    monkeypatch.setattr(runs, "_LIST_BATCH_SIZE", 2)
    monkeypatch.setattr(runs, "_MAX_RUNS_SCANNED", 2)
    wanted, _, _, _ = (site.add_run(number=number) for number in range(1, 5))
    first, cursor = site.do(lambda redis: runs.list_runs(redis, runs.RunFilter(number=1), 5))
    second, _ = site.do(lambda redis: runs.list_runs(redis, runs.RunFilter(number=1), 5, cursor))
    assert (first, [run.id for run in second]) == ([], [wanted])


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "limit=²", "cursor=nan-a", "status=ok", "kind=x"])
def test_a_bad_parameter_is_named(api, query):
    answer = api.get(f"/api/runs?{query}")
    assert (answer.status_code, answer.json()["reason"].split()[0]) == (400, query.partition("=")[0])


def test_steps_come_live_and_resume_where_they_stopped(site, api):
    run_id = site.add_run(status="running")
    path = f"/api/runs/{run_id}/events"
    site.step(run_id, "one", "two\nlines")
    with api.stream("GET", path) as answer:
        stream = events(answer)
        assert answer.headers["Content-Type"].startswith("text/event-stream")
        assert (next(stream)[2]["detail"], next(stream)[2]["status"]) == ("two\nlines", "running")
        site.step(run_id, "two")
        _, place, step = next(stream)
        assert step["name"] == "two"
        site.do(lambda redis: save_details(RunContext(redis, run_id), title="Named"))
        assert next(stream)[2]["title"] == "Named"
    site.step(run_id, "three")
    site.change(run_id, status="failed", reason="Why.")
    with api.stream("GET", path, headers={"Last-Event-ID": place}) as answer:
        rest = [(kind, data.get("name") or data["status"]) for kind, _, data in events(answer)]
    assert rest == [("step", "three"), ("run", "failed"), ("end", "failed")]
    assert api.get(f"/api/runs/{run_id}").json()["steps"][1] == step
    assert api.get(path, params={"after": "9" * 30 + "-0"}).status_code == 400


def test_an_event_does_not_pair_a_new_revision_with_an_old_title(site, monkeypatch):
    run_id = site.add_run(status="running")

    async def read_then_rename(redis, run_ids):
        found = await load_titles_and_usage(redis, run_ids)
        await save_details(RunContext(redis, run_id), title="Named")
        return found

    async def first_event(redis):
        async with aclosing(run_events._events(redis, run_id, "0-0")) as stream:
            return json.loads((await anext(stream)).data)

    monkeypatch.setattr(run_events, "load_titles_and_usage", read_then_rename)
    event = site.do(first_event)
    assert (event["title"], event["revision"]) == (None, 0)


def test_a_queued_run_is_cancelled_at_once_and_retried_once_with_no_secret_kept(site, api):
    payload, secret = labelled(), fake_token()
    payload["issue"] |= {"title": f"Leaked {secret}", "body": f"It is {secret}"}
    run_id = deliver(api, payload, "issues").json()["run_id"]
    path = f"/api/runs/{run_id}"
    assert site.do(queue_depths)["agent"] == QueueDepth(1, 0, 0)
    assert api.post(f"{path}/retry").status_code == 409

    answer = api.post(f"{path}/cancel")
    assert (answer.status_code, answer.json()) == (202, {"run_id": run_id, "status": "cancelled"})
    assert site.do(queue_depths)["agent"] == QueueDepth(0, 0, 0)
    assert api.post(f"{path}/cancel").status_code == 409

    with ThreadPoolExecutor() as threads:
        answers = sorted(threads.map(api.post, [f"{path}/retry"] * 4), key=lambda each: each.status_code)
    assert [each.status_code for each in answers] == [202, 409, 409, 409]
    again = api.get(answers[0].headers["Location"]).json()
    assert (again["retry_of"], again["status"], again["kind"]) == (run_id, "queued", "agent")
    redis = site.server.client
    stored = str([redis.mget(redis.keys()), api.get(path).json()])
    assert "Leaked" in stored
    assert secret not in stored


def test_a_run_that_a_worker_has_just_taken_is_only_told_to_stop(site, api):
    run_id = site.add_run()
    site.server.client.set(f"arq:in-progress:{run_id}", 1)
    assert api.post(f"/api/runs/{run_id}/cancel").json()["status"] == "queued"
    assert site.do(lambda redis: RunContext(redis, run_id).stop_reason())
    assert site.do(queue_depths)["review"] == QueueDepth(0, 1, 0)


def test_only_an_issue_on_the_configured_github_is_accepted(api):
    paths = ["a/b/pull/1", "a/b/issues/0", "a/../issues/1", "../b/issues/1", "a/b/issues/1/x", "a/b/issues/١"]  # noqa: RUF001
    urls = [f"https://github.com/{path}" for path in paths] + ["", "https://[", 7]
    urls += [f"https://{host}/a/b/issues/1" for host in ("a.example", "github.com@a.example")]
    bodies = [json.dumps({"issue_url": url}) for url in urls] + ["", "[]", "{}", "[" * 9000, b"\xff"]
    assert {api.post("/api/issues", content=body).status_code for body in bodies} == {400}
    answer = api.post("/api/issues", json={"issue_url": "https://GitHub.com/a/b/issues/1/#issuecomment-2"})
    assert (answer.status_code, "PULLWRIGHT_APP_ID" in answer.text) == (503, True)
