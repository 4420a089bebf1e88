"""The operator's limits and the removal of data, with two worker processes that have a disk each."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr
from redis import Redis

from app.demo import installed_app, simulator_settings
from pullwright.settings import Settings
from tests.scenarios.agent import posts, prepare, turns
from tests.scenarios.conftest import App, Project
from tests.support.calculator import FILES, GIVE_UP, finding, reviewed
from tests.support.model_server import HANG, ModelServer, call, say, text_of
from tests.support.openapi import validate
from tests.support.polling import until
from tests.support.repos import make_repo
from worker.git_cache import RepoCachePaths
from worker.queue.fleet import live_workers
from worker.store.keys import worker_key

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
EVAL = {"run.py": "def run(text):\n    return eval(text)\n"}
_numbers = itertools.count(1)


@contextmanager
def started(folder, **limits):
    with ModelServer() as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        settings = Settings(openai_base_url=model.url, **limits)
        with installed_app(settings, folder) as (github, stack), Redis.from_url(stack.redis_url) as redis:
            app = App(github, stack, model, folder)
            app.redis, app.disks = (
                redis,
                [simulator_settings(github, settings, folder / name) for name in ("data", "2")],
            )
            yield app


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with started(tmp_path_factory.mktemp("app"), **LIMITS) as app, (app.folder / "log2").open("wb") as log:
        settings = app.disks[1].model_copy(update={"redis_url": SecretStr(app.stack.redis_url)})
        command = [sys.executable, "-P", "-m", "app.cli", "worker", "--queue", "review"]
        with subprocess.Popen(command, env=settings.environment(), stderr=log) as app.second:
            try:
                until(lambda: app.redis.exists(worker_key("review", app.second.pid)))
                yield app
            finally:
                app.second.kill()


class Owned(Project):
    def __init__(self, app, folder, name, files=FILES):
        number = next(_numbers)
        self.app, self.clone = app, make_repo(folder / f"clone{number}", files, "main")
        self.repo = app.github.create_repo(f"{name}-{number}", self.clone)
        self.repo.grant("alice", "write")

    @property
    def title(self):
        return self.repo.check_runs and self.check.output.title


@pytest.fixture
def owned(app, tmp_path):
    return lambda name="acme/shop": Owned(app, tmp_path, name)


def counted(app, name, **labels):
    families = text_string_to_metric_families(app.api("GET", "/metrics").text)
    samples = (one for family in families for one in family.samples if one.name == f"pullwright_{name}")
    return sum(one.value for one in samples if labels.items() <= one.labels.items())


def spending(answer, tokens):
    return replace(answer, usage=(tokens, 1))


def test_a_repository_that_is_not_served_is_never_fetched_and_whoever_asks_is_told_once(app, owned):
    for shop in owned("acme/secret-keys"), owned("stranger/shop"):
        pull = shop.review(EVAL)
        assert (shop.runs("review"), shop.repo.check_runs, posts(pull)) == ([], [], [])
        shop.say(pull, "/agent review")
        shop.say(pull, "/review")
        for (post,) in posts(pull), posts(shop.ask()):
            assert "does not serve this repository" in post
        assert not posts(shop.ask(label="bug"))
    assert not app.github.git_requests + app.model.requests


def test_one_installation_cannot_starve_another_and_a_killed_worker_frees_its_slot(app, owned):
    go = threading.Event()

    def respond(request):
        if "slow.py" in text_of(request):
            go.wait(200)
        return reviewed()

    app.model.respond = respond
    first, *behind = (owned() for _ in range(3))
    first.change({"slow.py": "x = 1\n"})
    until(lambda: app.model.requests)
    for shop in behind:
        shop.change({"fast.py": "x = 1\n"})
    until(lambda: all(shop.title == "Waiting for its turn" for shop in behind))
    assert (behind[0].check.status, behind[0].check.conclusion) == ("in_progress", None)
    assert "limit of 1 review at a time" in behind[0].check.output.summary
    other = owned("other/shop")
    other.change({"fast.py": "x = 1\n"})
    until(lambda: other.title == "No findings")
    assert (counted(app, "runs_held_back", queue="review"), counted(app, "workers", queue="review")) == (2, 2)

    app.second.send_signal(signal.SIGSTOP)  # whichever has the slow review, the one that is restarted gets it
    (first_worker,) = [
        one for one in app.stored(lambda store: live_workers(store.redis)) if "agent" in one.lanes
    ]
    os.kill(first_worker.pid, signal.SIGKILL)
    until(lambda: sum("slow.py" in text_of(request) for request in app.model.requests) == 2, 150)
    app.second.send_signal(signal.SIGCONT)
    go.set()
    app.settle()
    for shop in first, *behind:
        assert [check.conclusion for check in shop.repo.check_runs] == ["success"]
    assert counted(app, "run_crashes_total") == 1
    validate(app.github.requests)


def test_when_the_days_runs_are_used_up_only_the_rules_run_and_it_is_said_once(app, owned):
    prepare(app)
    shop = owned()
    pull = shop.review({"a.py": "x = 0\n"})
    shop.ask(label="bug")  # no run of the agent's, so it costs nothing
    for number in 1, 2:
        shop.push(pull, {"a.py": f"x = {number}\n"})
    app.model.script(say({"answer": "Because.", "dismisses": False, "note": None}))
    shop.say(pull, "/agent ask Why?")
    assert [request["model"] for request in app.model.requests] == ["small"] * 3 + ["talker"]

    shop.push(pull, EVAL)
    shop.push(pull, {"a.py": "x = 9\n"})
    _, refused = pull.reviews
    assert "limit of 4 runs a day" in refused.body
    assert "python-eval" in refused.comments[0].body
    assert [check.conclusion for check in shop.repo.check_runs] == ["success"] * 3 + ["action_required"] * 2
    assert "limit of 4 runs a day" in shop.check.output.summary
    shop.say(pull, "/agent ask And now?")
    issue = shop.ask()
    for (post,) in posts(pull)[1:], posts(issue):
        assert "limit of 4 runs a day" in post
    assert len(app.model.requests) == 4
    order = {"issue_url": f"{app.github.url}/{shop.repo.full_name}/issues/{issue.number}"}
    token = app.api("GET", "/metrics").request.headers["Authorization"]
    again = httpx.post(
        f"{app.stack.url}/api/issues", json=order, headers={"Authorization": token}, timeout=60
    )
    assert again.status_code == 429

    app.redis.delete(*app.redis.keys(f"pullwright:daily:{shop.repo.id}:*"))  # the next day
    shop.say(pull, "/agent review")
    assert shop.check.conclusion == "neutral"
    assert "eval(text)" in text_of(app.model.requests[-1])


def test_a_review_stops_at_its_own_tokens_and_then_at_the_days(app, owned):
    app.model.script(spending(reviewed(finding("a.py", 1)), 149_900), spending(reviewed(), 50_000))
    shop = owned()
    pull = shop.review({"a.py": "x = 0\n"})
    assert (
        "limit of 150,000 tokens for one run" in pull.reviews[0].body
    )  # its finding was not put to the test
    shop.push(pull, {"b.py": "x = 0\n"})
    shop.push(pull, {"c.py": "x = 0\n"})
    assert shop.check.conclusion == "action_required"
    assert "limit of 200,000 tokens a day" in shop.check.output.summary
    assert len(app.model.requests) == 2


def test_agent_runs_take_turns_and_stop_at_their_money(app, owned):
    prepare(app)
    go = threading.Event()
    look = spending(call("read_file", path="calc.py"), 49_000)
    app.model.respond = lambda request: GIVE_UP if "Second" in text_of(request) else go.wait(200) and look
    first, second = owned(), owned("other/shop")
    issues = [
        first.repo.open_issue("First", "Add.", "alice"),
        second.repo.open_issue("Second", "Add.", "alice"),
    ]
    issues[0].label("agent", by="alice")
    until(lambda: turns(app), 150)
    issues[1].label("agent", by="alice")
    until(lambda: "limit of 1 agent run at a time" in "".join(posts(issues[1])))
    go.set()
    app.settle()

    (spent,), (later,) = map(posts, issues)
    assert "limit of $1.00 for one run" in spent.replace("\\", "")
    assert "That is all." in later
    assert [request["model"] for request in turns(app)] == ["large"] * 3
    cost = app.redis.hget(f"pullwright:run:{first.runs('agent')[0].id}:usage", "cost")
    assert float(cost) == pytest.approx(0.98002)


def test_runs_expire_but_dismissals_and_notes_stay_until_the_app_is_removed(app, owned):
    prepare(app)
    wrong, note = reviewed(finding("a.py", 1, severity="medium")), "Zero is a fine value here."
    app.model.handlers["review"] = lambda _: wrong
    app.model.script(say({"answer": "Understood.", "dismisses": True, "note": note}))
    shop, neighbour, stays = owned("leaving/shop"), owned("leaving/shop"), owned("other/shop")
    pull = shop.review({"a.py": "secret_recipe = 0\n"})
    pull.threads[0].reply("It is meant so.", by="alice")
    neighbour.review(EVAL)
    stays.review(EVAL)
    app.model.script(call("plan", goal="Add.", edits=["calc.py"], tests=[], risks=["Totals."], risk="high"))
    waiting = neighbour.ask()
    assert [run.status for run in neighbour.runs("agent")] == ["waiting"]

    old = shop.runs("review") + shop.runs("command")
    for run in old + neighbour.runs("agent"):
        run.finished_at = run.created_at = run.created_at - timedelta(days=31)
        app.redis.set(f"pullwright:run:{run.id}", run.model_dump_json())
        app.redis.zadd("pullwright:runs", {run.id: run.created_at.timestamp() * 1000})
    app.redis.delete("pullwright:expiry")
    until(lambda: "It waited for 30 days" in "".join(posts(waiting)))
    until(lambda: not shop.runs("review") + shop.runs("command"))
    assert not [key for run in old for key in app.redis.keys(f"pullwright:run:{run.id}*")]
    assert neighbour.runs("review")
    shop.say(pull, "/agent review full")
    assert (len(pull.threads), shop.title) == (1, "No open findings")
    assert note in text_of(app.model.asked("review")[-1])

    before = len(turns(app))
    app.model.script(HANG)
    shop.repo.open_issue("Adding is wrong", "Add.", "alice").label("agent", by="alice")
    until(lambda: len(turns(app)) > before, 150)
    for disk in app.disks:  # both workers have worked on both
        for each in shop, neighbour, stays:
            RepoCachePaths.of(disk, each.repo.id).git.mkdir(parents=True, exist_ok=True)
            RepoCachePaths.of(disk, each.repo.id).use_lock.touch()

    def is_kept(each):
        on_disk = [RepoCachePaths.of(disk, each.repo.id) for disk in app.disks]
        in_redis = app.redis.hexists("pullwright:repositories", each.repo.id)
        return in_redis or any(shelf.git.exists() or shelf.cache.exists() for shelf in on_disk)

    app.github.remove_from(shop.repo)
    until(lambda: not is_kept(shop))
    assert is_kept(neighbour)
    assert not traces(app, shop, note, "secret_recipe")

    late = app.github.deliveries[-1]
    app.github.install("leaving")
    shop.push(pull, {"b.py": "x = 0\n"})
    app.github.redeliver(late)
    until(lambda: not app.redis.exists("pullwright:removals"))
    assert shop.runs("review")

    app.github.uninstall("leaving")
    until(lambda: not is_kept(shop) and not is_kept(neighbour))
    assert not traces(app, shop) + traces(app, neighbour)
    assert is_kept(stays)
    assert traces(app, stays)


def traces(app, shop, *words):
    """The keys that name the repository or hold these words, but for the day's counts."""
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


def test_metrics_and_logs_cover_all_processes(app, owned):
    app.model.respond = lambda _: spending(reviewed(), 1000)
    app.settle()
    names = ["runs_total", "run_seconds_count", "queue_seconds_count"]

    def figures():
        tokens = counted(app, "model_tokens_total", model="small", direction="input")
        return [counted(app, name, kind="review") for name in names] + [tokens / 1000]

    time.sleep(1.5)  # for what earlier tests have counted
    before, shops = figures(), [owned(name) for name in ("acme/shop", "other/shop") * 2]
    for shop in shops:
        shop.change({"a.py": "secret_recipe = eval(input())\n"})
    app.settle()
    until(lambda: figures() == pytest.approx([figure + 4 for figure in before]))

    text = app.log() + (app.folder / "log2").read_text()
    lines = [json.loads(line) for line in text.splitlines() if "restarting it" not in line]
    (run,) = shops[0].runs("review")
    own = [line for line in lines if line.get("run") == run.id]
    assert {"delivery queued", "run started", "fetch", "run succeeded"} <= {line["event"] for line in own}
    assert {line["delivery"] for line in own} == {run.delivery}
    for private in "secret_recipe", "a - b", "PRIVATE KEY", "ghs_", app.github.webhook_secret:
        assert private not in text
    assert not [line for line in lines if line["level"] in ("error", "critical")]


def test_a_review_that_runs_out_of_time_says_so_and_a_cache_that_is_too_large_goes(tmp_path):
    with started(tmp_path, model="small", review_max_seconds=2, cache_gb=0.00001) as app:
        app.model.respond = lambda _: HANG
        shop = Owned(app, tmp_path, "acme/shop")
        (review,) = shop.review(EVAL).reviews
        assert (shop.check.conclusion, shop.title[:12]) == ("action_required", "Not reviewed")
        assert "limit of 2 seconds for one run" in review.body
        assert "model failed" not in review.body
        until(lambda: "cache removed" in app.log() and not RepoCachePaths.all(app.disks[0]))
