"""The operator's limits and data retention hold across two workers that each have their own disk."""

import json
import os
import signal
import threading
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.scenarios.harness import Project, running_app
from tests.scenarios.helpers import (
    EVAL,
    agent_requests,
    bot_comments,
    prepare_for_agent,
)
from tests.support.calculator import GIVE_UP, finding, reviewed
from tests.support.model_server import HANG, call, say, text_of
from tests.support.openapi import validate
from tests.support.polling import until
from worker.git_cache import RepoCachePaths
from worker.queue.health import live_workers
from worker.store.keys import worker_key

pytestmark = pytest.mark.slow

LIMITS = {
    "repositories": "acme, other, leaving, !acme/secret-*",
    "review_concurrency_per_installation": 1,
    "agent_concurrency": 1,
    "daily_runs": 4,
    "daily_tokens": 200_000,
    "review_max_tokens": 150_000,
    "agent_max_cost": 1,
    "prices": "small=1/2, large=10/10, talker=1/1",
    "model": "small",
    "agent_model": "large",
    "ask_model": "talker",
}


@pytest.fixture(scope="module")
def module_app(tmp_path_factory):
    """An App with a second review worker, `second`. `disks` has each worker's settings."""
    with running_app(tmp_path_factory.mktemp("app"), **LIMITS) as app:
        second_disk = app.folder / "second-disk"
        app.disks = [app.settings, app.settings.model_copy(update={"data_dir": second_disk})]
        app.second = app.start_worker("--queue", "review", data_dir=second_disk)
        until(lambda: app.redis.exists(worker_key("review", app.second.pid)))
        yield app


@pytest.fixture
def new_project(app, tmp_path_factory):
    """Make any number of projects, each with the owner and name prefix that it is given."""
    return lambda name="acme/shop": Project(app, tmp_path_factory.mktemp("clone"), name=name)


def check_title(shop):
    return shop.check.output.title if shop.repo.check_runs else None


def metric(app, name, **labels):
    """Return the sum of a Prometheus metric's samples that have these labels."""
    families = text_string_to_metric_families(app.api("GET", "/metrics").text)
    samples = (one for family in families for one in family.samples if one.name == f"pullwright_{name}")
    return sum(one.value for one in samples if labels.items() <= one.labels.items())


def with_usage(answer, tokens):
    return replace(answer, usage=(tokens, 1))


def test_an_unserved_repository_is_never_fetched_and_commands_get_one_refusal(app, new_project):
    for shop in new_project("acme/secret-keys"), new_project("stranger/shop"):
        pull = shop.review(EVAL)
        assert (shop.runs("review"), shop.repo.check_runs, bot_comments(pull)) == ([], [], [])
        shop.comment(pull, "/agent review")
        shop.comment(pull, "/review")
        for (post,) in bot_comments(pull), bot_comments(shop.label_issue()):
            assert "does not serve this repository" in post
        assert not bot_comments(shop.label_issue(label="bug"))
    assert not app.github.git_requests + app.model.requests


def test_one_installation_cannot_starve_another_and_a_killed_worker_frees_its_slot(app, new_project):
    go = threading.Event()

    def respond(request):
        if "slow.py" in text_of(request):
            go.wait(200)
        return reviewed()

    app.model.respond = respond
    first, *behind = (new_project() for _ in range(3))
    first.open_pull({"slow.py": "x = 1\n"})
    until(lambda: app.model.requests)
    for shop in behind:
        shop.open_pull({"fast.py": "x = 1\n"})
    until(lambda: all(check_title(shop) == "Waiting for its turn" for shop in behind))
    assert (behind[0].check.status, behind[0].check.conclusion) == ("in_progress", None)
    assert "limit of 1 review at a time" in behind[0].check.output.summary
    other = new_project("other/shop")
    other.open_pull({"fast.py": "x = 1\n"})
    until(lambda: check_title(other) == "No findings")
    assert (metric(app, "runs_held_back", queue="review"), metric(app, "workers", queue="review")) == (2, 2)

    app.second.send_signal(signal.SIGSTOP)  # whichever has the slow review, the one that is restarted gets it
    (first_worker,) = [
        one for one in app.with_store(lambda store: live_workers(store.redis)) if "agent" in one.lanes
    ]
    os.kill(first_worker.pid, signal.SIGKILL)
    until(lambda: sum("slow.py" in text_of(request) for request in app.model.requests) == 2, 150)
    app.second.send_signal(signal.SIGCONT)
    go.set()
    app.wait_until_idle()
    for shop in first, *behind:
        assert [check.conclusion for check in shop.repo.check_runs] == ["success"]
    assert metric(app, "run_crashes_total") == 1
    validate(app.github.requests)


def test_past_the_daily_run_limit_only_the_rules_run_and_one_review_says_so(app, new_project):
    prepare_for_agent(app)
    shop = new_project()
    pull = shop.review({"a.py": "x = 0\n"})
    shop.label_issue(label="bug")  # no run of the agent's, so it costs nothing
    for number in 1, 2:
        shop.push(pull, {"a.py": f"x = {number}\n"})
    app.model.script(say({"answer": "Because.", "dismisses": False, "note": None}))
    shop.comment(pull, "/agent ask Why?")
    assert [request["model"] for request in app.model.requests] == ["small"] * 3 + ["talker"]

    shop.push(pull, EVAL)
    shop.push(pull, {"a.py": "x = 9\n"})
    _, refused = pull.reviews
    assert "limit of 4 runs a day" in refused.body
    assert "python-eval" in refused.comments[0].body
    assert [check.conclusion for check in shop.repo.check_runs] == ["success"] * 3 + ["action_required"] * 2
    assert "limit of 4 runs a day" in shop.check.output.summary
    shop.comment(pull, "/agent ask And now?")
    issue = shop.label_issue()
    for (post,) in bot_comments(pull)[1:], bot_comments(issue):
        assert "limit of 4 runs a day" in post
    assert len(app.model.requests) == 4
    body = {"issue_url": f"{app.github.url}/{shop.repo.full_name}/issues/{issue.number}"}
    assert app.api("POST", "/api/issues", json=body).status_code == 429

    app.redis.delete(*app.redis.keys(f"pullwright:daily:{shop.repo.id}:*"))  # the next day
    shop.comment(pull, "/agent review")
    assert shop.check.conclusion == "neutral"
    assert "eval(text)" in text_of(app.model.requests[-1])


def test_reviews_stop_at_the_token_limit_of_a_run_and_then_of_the_day(app, new_project):
    app.model.script(with_usage(reviewed(finding("a.py", 1)), 149_900), with_usage(reviewed(), 50_000))
    shop = new_project()
    pull = shop.review({"a.py": "x = 0\n"})
    # The tokens ran out before its finding could be checked.
    assert "limit of 150,000 tokens for one run" in pull.reviews[0].body
    shop.push(pull, {"b.py": "x = 0\n"})
    shop.push(pull, {"c.py": "x = 0\n"})
    assert shop.check.conclusion == "action_required"
    assert "limit of 200,000 tokens a day" in shop.check.output.summary
    assert len(app.model.requests) == 2


def test_agent_runs_obey_the_concurrency_and_cost_limits(app, new_project):
    prepare_for_agent(app)
    go = threading.Event()
    look = with_usage(call("read_file", path="calc.py"), 49_000)
    app.model.respond = lambda request: GIVE_UP if "Second" in text_of(request) else go.wait(200) and look
    first, second = new_project(), new_project("other/shop")
    issues = [
        first.repo.open_issue("First", "Add.", "alice"),
        second.repo.open_issue("Second", "Add.", "alice"),
    ]
    issues[0].label("agent", by="alice")
    until(lambda: agent_requests(app), 150)
    issues[1].label("agent", by="alice")
    until(lambda: "limit of 1 agent run at a time" in "".join(bot_comments(issues[1])))
    go.set()
    app.wait_until_idle()

    (spent,), (later,) = map(bot_comments, issues)
    assert "limit of $1.00 for one run" in spent.replace("\\", "")
    assert "That is all." in later
    assert [request["model"] for request in agent_requests(app)] == ["large"] * 3
    cost = app.redis.hget(f"pullwright:run:{first.runs('agent')[0].id}:usage", "cost")
    assert float(cost) == pytest.approx(0.98002)


def test_runs_expire_but_dismissals_and_notes_stay_until_the_app_is_removed(app, new_project):
    prepare_for_agent(app)
    wrong, note = reviewed(finding("a.py", 1, severity="medium")), "Zero is a fine value here."
    app.model.handlers["review"] = lambda _: wrong
    app.model.script(say({"answer": "Understood.", "dismisses": True, "note": note}))
    shop, neighbour, stays = (
        new_project("leaving/shop"),
        new_project("leaving/shop"),
        new_project("other/shop"),
    )
    pull = shop.review({"a.py": "secret_recipe = 0\n"})
    pull.threads[0].reply("It is meant so.", by="alice")
    neighbour.review(EVAL)
    stays.review(EVAL)
    app.model.script(call("plan", goal="Add.", edits=["calc.py"], tests=[], risks=["Totals."], risk="high"))
    waiting = neighbour.label_issue()
    assert [run.status for run in neighbour.runs("agent")] == ["waiting"]

    old = shop.runs("review") + shop.runs("command")
    for run in old + neighbour.runs("agent"):
        run.finished_at = run.created_at = run.created_at - timedelta(days=31)
        app.redis.set(f"pullwright:run:{run.id}", run.model_dump_json())
        app.redis.zadd("pullwright:runs", {run.id: run.created_at.timestamp() * 1000})
    app.redis.delete("pullwright:expiry")
    until(lambda: "It waited for 30 days" in "".join(bot_comments(waiting)))
    until(lambda: not shop.runs("review") + shop.runs("command"))
    assert not [key for run in old for key in app.redis.keys(f"pullwright:run:{run.id}*")]
    assert neighbour.runs("review")
    shop.comment(pull, "/agent review full")
    assert (len(pull.threads), check_title(shop)) == (1, "No open findings")
    assert note in text_of(app.model.asked("review")[-1])

    before = len(agent_requests(app))
    app.model.script(HANG)
    shop.repo.open_issue("Adding is wrong", "Add.", "alice").label("agent", by="alice")
    until(lambda: len(agent_requests(app)) > before, 150)
    for disk in app.disks:  # both workers have worked on both
        for each in shop, neighbour, stays:
            RepoCachePaths.of(disk, each.repo.id).git.mkdir(parents=True, exist_ok=True)
            RepoCachePaths.of(disk, each.repo.id).use_lock.touch()

    def is_kept(each):
        on_disk = [RepoCachePaths.of(disk, each.repo.id) for disk in app.disks]
        in_redis = app.redis.hexists("pullwright:repositories", each.repo.id)
        return in_redis or any(paths.git.exists() or paths.cache.exists() for paths in on_disk)

    app.github.remove_from(shop.repo)
    until(lambda: not is_kept(shop))
    assert is_kept(neighbour)
    assert not keys_mentioning(app, shop, note, "secret_recipe")

    late = app.github.deliveries[-1]
    app.github.install("leaving")
    shop.push(pull, {"b.py": "x = 0\n"})
    app.github.redeliver(late)
    until(lambda: not app.redis.exists("pullwright:removals"))
    assert shop.runs("review")

    app.github.uninstall("leaving")
    until(lambda: not is_kept(shop) and not is_kept(neighbour))
    assert not keys_mentioning(app, shop) + keys_mentioning(app, neighbour)
    assert is_kept(stays)
    assert keys_mentioning(app, stays)


def keys_mentioning(app, shop, *words):
    """Return the keys that name the repository or hold these words, except daily counts and deliveries."""
    redis, found = app.redis, []
    read = {b"string": redis.get, b"stream": redis.xrange, b"hash": redis.hgetall, b"set": redis.smembers}
    read |= {b"zset": lambda key: redis.zrange(key, 0, -1), b"none": str}
    for key in redis.keys("*"):
        text = f"{key.decode()}: {read[redis.type(key)](key)}"
        marks = [f":{shop.repo.id}:", f"'{shop.repo.id}'", f"'{shop.repo.id}:", shop.repo.full_name, *words]
        if any(mark in text for mark in marks) and not key.startswith(
            (b"pullwright:daily", b"pullwright:deli")
        ):
            found.append(key)
    return found


def test_metrics_and_logs_cover_all_processes(app, new_project):
    app.model.respond = lambda _: with_usage(reviewed(), 1000)
    app.wait_until_idle()
    names = ["runs_total", "run_seconds_count", "queue_seconds_count"]

    def figures():
        tokens = metric(app, "model_tokens_total", model="small", direction="input")
        return [metric(app, name, kind="review") for name in names] + [tokens / 1000]

    time.sleep(1.5)  # for what earlier tests have counted
    before, shops = figures(), [new_project(name) for name in ("acme/shop", "other/shop") * 2]
    for shop in shops:
        shop.open_pull({"a.py": "secret_recipe = eval(input())\n"})
    app.wait_until_idle()
    until(lambda: figures() == pytest.approx([figure + 4 for figure in before]))

    text = app.log()
    lines = [json.loads(line) for line in text.splitlines() if "restarting it" not in line]
    (run,) = shops[0].runs("review")
    own = [line for line in lines if line.get("run") == run.id]
    assert {"delivery queued", "run started", "fetch", "run succeeded"} <= {line["event"] for line in own}
    assert {line["delivery"] for line in own} == {run.delivery}
    for private in "secret_recipe", "a - b", "PRIVATE KEY", "ghs_", app.github.webhook_secret:
        assert private not in text
    assert not [line for line in lines if line["level"] in ("error", "critical")]


def test_a_review_timeout_is_reported_and_an_oversized_cache_is_evicted(tmp_path):
    with running_app(tmp_path, model="small", review_max_seconds=2, cache_gb=0.00001) as app:
        app.model.respond = lambda _: HANG
        shop = Project(app, tmp_path / "clone")
        (review,) = shop.review(EVAL).reviews
        assert (shop.check.conclusion, check_title(shop)[:12]) == ("action_required", "Not reviewed")
        assert "limit of 2 seconds for one run" in review.body
        assert "model failed" not in review.body
        until(lambda: "cache removed" in app.log() and not RepoCachePaths.all(app.settings))
