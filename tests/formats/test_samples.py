"""Every stored sample can be read in full, and its jobs resume."""

import json
from contextlib import contextmanager

import httpx
import pytest
from pydantic import BaseModel, SecretStr
from pydantic_core import to_jsonable_python

from app.serve.setup_state import load_setup_state
from app.web.auth import admin_token
from pullwright.settings import Settings, env_name
from tests.formats.github_dump import load_github
from tests.formats.kinds import PERSISTENT, kind_of
from tests.formats.redis_dump import load_keys, parse_keys
from tests.formats.sample import DATA_FILES, sample_environment, samples
from tests.formats.scenario import FACT, FALSE, NOTE, REAL
from tests.scenarios.helpers import agent_requests, bot_comments, prepare_for_agent
from tests.support import calculator
from tests.support.calculator import FIX, FIXED, GIVE_UP, finish
from tests.support.model_server import calls, text_of
from tests.support.polling import until
from tests.support.repos import git
from worker.redis import connect
from worker.store.codec import encode

each_sample = pytest.mark.parametrize("sample", samples(), ids=lambda sample: sample.name)


@contextmanager
def opened(sample, folder):
    with sample_environment(folder) as env:
        for name in DATA_FILES:
            (env.data / name).write_text(env.read_filled(sample / name))
        keys = parse_keys(env.read_filled(sample / "redis.txt"))
        load_keys(env.redis.client, keys)
        yield env, keys


def is_within(stored, read):
    """Return whether `read` holds all of `stored`. It may have more fields, and lists may be reordered."""
    if isinstance(stored, dict):
        return isinstance(read, dict) and all(
            name in read and is_within(stored[name], read[name]) for name in stored
        )
    if isinstance(stored, list):
        return (
            isinstance(read, list)
            and len(stored) == len(read)
            and all(any(is_within(item, other) for other in read) for item in stored)
        )
    return stored == read


def plain(value):
    return json.loads(encode(value))["value"] if isinstance(value, BaseModel) else to_jsonable_python(value)


@each_sample
async def test_every_stored_field_is_read_back(sample, tmp_path):
    with opened(sample, tmp_path) as (env, keys):
        async with connect(env.redis.url) as redis:
            for key, (_, entries) in keys.items():
                name, parts = kind_of(key)
                if (kind := PERSISTENT[name]).read:
                    read = list(map(plain, await kind.read(entries, redis, *parts)))
                    assert is_within(kind.stored(entries), read), f"{key} no longer opens whole"

        settings = Settings(data_dir=env.data).with_saved()
        values = {env_name(name): getattr(settings, name) for name in settings.model_fields_set}
        lines = settings.saved_file.read_text().splitlines()
        saved = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
        for name, text in (saved | {"PULLWRIGHT_PRIVATE_KEY": env.github.private_key}).items():
            value = values[name]
            assert (
                value.get_secret_value() if isinstance(value, SecretStr) else value
            ).strip() == text.strip()
        assert is_within(json.loads((env.data / "setup.json").read_text()), plain(load_setup_state(settings)))
        assert admin_token(settings) == env.placeholders["ADMIN_TOKEN"]


@each_sample
def test_the_stored_jobs_resume_and_finish(sample, tmp_path):
    with opened(sample, tmp_path) as (env, keys), env.app(workers=False, redelivery_seconds=0) as app:
        repos = load_github(app.github, json.loads(env.read_filled(sample / "github.json")), tmp_path)
        shop = repos["shop"]
        pulls = {pull.head: pull for pull in shop.pulls}
        solved, waiting, asked = shop.issues
        runs = [json.loads(its[0][1]) for key, (_, its) in keys.items() if kind_of(key)[0] == "run:ID"]
        check_dashboard(env, app, runs)

        prepare_for_agent(app)
        app.model.respond = lambda request: (
            calls(FIX, finish()) if waiting.title in text_of(request) else GIVE_UP
        )
        app.model.handlers["review"] = lambda request: (
            calculator.reviewed(REAL, FALSE) if "def mean" in text_of(request) else calculator.reviewed()
        )
        reviewed = pulls["stats"]
        before = repr((reviewed.reviews, reviewed.threads, reviewed.comments))
        app.stack.start_workers(env.settings(redelivery_seconds=0))
        waiting.comment("/agent approve", by="alice")
        shop.rerun(next(check for check in shop.check_runs if check.head_sha == reviewed.head_sha))
        until(lambda: not env.redis.client.exists("pullwright:later", "pullwright:removals"))
        app.wait_until_idle()

        # Each kind of queued job has done its work.
        for branch in "queued", "interrupted", "outage":
            checks = [check for check in shop.check_runs if check.head_sha == pulls[branch].head_sha]
            assert {check.status for check in checks} == {"completed"}
            # Its stored answer, which has a finding, counts for as long as the prompt stays the same.
            kept = branch == "interrupted" and "Fault in line 1" in checks[-1].output.summary
            assert checks[-1].conclusion == ("neutral" if kept else "success")
        assert "`/agent review full`" in "".join(bot_comments(solved))
        assert "agent" in repos["garden"].labels
        (first,) = (text for text in map(text_of, agent_requests(app)) if asked.body in text)
        assert FACT in first and "That is all." in bot_comments(asked)[-1]
        assert any("Please add a docstring." in text_of(turn) for turn in agent_requests(app))
        ended = {run.id: run for run in app.with_store(lambda store: store.recent(1000))}
        for run in runs:
            assert (run["id"] in ended) == (run["repo"] != "acme/attic")  # its removal was pending
            if run["status"] == "queued" and run["kind"] != "agent":
                assert ended[run["id"]].status in ("succeeded", "skipped"), ended[run["id"]]

        # The plan that waited is carried out by the same run.
        (run,) = (run for run in runs if run["status"] == "waiting")
        assert (
            ended[run["id"]].status == "succeeded"
            and "Opened draft pull request" in bot_comments(waiting)[-1]
        )
        assert git(shop.git_dir, "show", f"{shop.pulls[-1].head}:calc.py") == FIXED.strip()
        assert any("Keep it small." in text_of(turn) for turn in agent_requests(app))

        # The reviewed pull request was checked again, and nothing was said twice.
        checks = [check for check in shop.check_runs if check.head_sha == reviewed.head_sha]
        assert len(checks) == 2 and "Divides by one too few" in checks[-1].output.summary
        assert repr((reviewed.reviews, reviewed.threads, reviewed.comments)) == before
        (later,) = (text for text in map(text_of, app.model.asked("review")) if "d = 1" in text)
        assert NOTE in later

        pending = {dict(its)["body"] for key, (_, its) in keys.items() if kind_of(key)[0] == "outbox:ID"}
        until(lambda: pending <= {post.body.decode() for post in env.chat.posts})
        for key in env.redis.client.scan_iter():
            kind_of(key)


def check_dashboard(env, app, runs):
    with httpx.Client(base_url=app.stack.url, trust_env=False, timeout=60) as browser:
        browser.post(
            "/login", data={"token": env.placeholders["ADMIN_TOKEN"]}, headers={"Origin": app.stack.url}
        )

        def page(path):
            return browser.get(path).raise_for_status().text

        assert "acme/shop" in page("/") and NOTE in page("/notes")
        listed, shown = page("/runs"), "".join(page(f"/runs/{run['id']}") for run in runs)
        assert all(run["id"] in listed for run in runs)
        for part in "Divides by one too few", "Change one sign.", "return a + b":
            assert part in shown
