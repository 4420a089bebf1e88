"""No secret setting appears in a log, a post, a prompt, a stored run or a sandbox.

The fields are read from `Settings`, so a new one is covered without a change here. Every server echoes the
credentials that it was sent, and a user pastes them all into an issue.
"""

import base64
import codecs
import secrets
from urllib.parse import quote

import pytest
from pydantic import ValidationError

from pullwright.errors import UsageError
from pullwright.settings import Settings, env_name, load_settings
from tests.scenarios.harness import running_app
from tests.scenarios.helpers import agent_requests, bot_comments, prepare_for_agent, with_agent_config
from tests.support.calculator import FIX, PLAN, finish
from tests.support.cli import pullwright
from tests.support.model_server import ModelServer, call, calls, fail, results_of, say
from tests.support.polling import until
from tests.support.recording_server import RecordingServer
from tests.support.redis import RedisServer

pytestmark = pytest.mark.slow

# Masking would hide a leak into the sandbox, so what is found there comes back in rot13.
DUMP = "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rIs '' \"$HOME\" /tmp)"
HIDDEN = "tr '\\0' '\\n' | sort -u | tr 'a-zA-Z:=' 'n-za-mN-ZA-M  '"


def takes(field, value):
    try:
        Settings.model_validate({field: value})
    except ValidationError:
        return False
    return True


def is_url(field):
    return takes(field, "https://host.test") and not takes(field, "word")


SECRET = [field for field, facts in Settings.model_fields.items() if "Secret" in repr(facts.annotation)]
URLS = list(filter(is_url, Settings.model_fields))


class Planted:
    """Makes up secrets that no masking rule knows. `marks` has every spelling of each."""

    def __init__(self):
        self.values, self.marks = {}, {}

    def word(self, name, tail=""):
        word = self.marks[name] = "".join(secrets.choice("bcdfghjk") for _ in range(24)) + tail
        return word

    def url(self, name, address):
        password = self.word(f"{name} password", "/x")
        self.marks[f"{name} password as written"] = quote(password, safe="")
        self.marks[f"{name} login as sent"] = base64.b64encode(f"me:{password}".encode()).decode()
        return address.replace("://", f"://me:{quote(password, safe='')}@")

    def plant(self, field, address):
        if field not in URLS:
            word = self.word(field)
            fitting = [form for form in (word, f"{address}=me:{word}") if takes(field, form)]
            assert fitting, f"Add the form of {field} above."
            self.values[field] = fitting[0]
        elif takes(field, "https://me:password@host.test"):  # the last test has those that refuse a login
            self.values[field] = self.url(field, address)
            if takes(field, "https://host.test?key=word"):
                self.values[field] += f"?key={self.word(f'{field} query')}"

    def found_in(self, *places):
        text = repr(places)
        return [name for name, mark in self.marks.items() if mark in text]


def repeat(post):
    return 400, {"error": {"message": f"Refused {post.path} with {post.headers['Authorization']}"}}


@pytest.fixture(scope="module")
def planted():
    return Planted()


@pytest.fixture(scope="module")
def other():
    """A server that stands in for everything except GitHub, the model and Redis."""
    with RecordingServer(repeat) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def module_app(tmp_path_factory, planted, other):
    with ModelServer() as model, RedisServer() as redis:
        proxy = planted.url("proxy", other.url)
        for field in {*SECRET, *URLS} - {"private_key", "webhook_secret", "redis_url"}:
            planted.plant(field, model.url if field == "openai_base_url" else f"{other.url}/{field}")
        redis.client.config_set("requirepass", planted.word("redis_url"))
        with running_app(
            tmp_path_factory.mktemp("app"),
            model,
            env={"HTTPS_PROXY": proxy, "https_proxy": proxy},
            redis_url=redis.url.replace("://", f"://:{planted.marks['redis_url']}@"),
            embedding_model="e",
            log_level="debug",
            **planted.values,
        ) as app:
            planted.marks["webhook_secret"] = app.github.webhook_secret
            planted.marks["private_key"] = app.github.private_key.splitlines()[5]
            yield app


def all_of_redis(app):
    until(lambda: not app.redis.keys("arq:job:*") and not app.redis.keys("pullwright:outbox"))
    read = {
        b"string": app.redis.get,
        b"stream": app.redis.xrange,
        b"hash": app.redis.hgetall,
        b"set": app.redis.smembers,
    }
    read |= {
        b"list": lambda key: app.redis.lrange(key, 0, -1),
        b"zset": lambda key: app.redis.zrange(key, 0, -1),
    }
    return {key: read[kind](key) for key in app.redis.scan_iter() if (kind := app.redis.type(key)) in read}


def test_no_secret_is_in_a_log_a_post_a_prompt_a_stored_run_or_a_sandbox(app, project, planted, other):
    prepare_for_agent(app)
    pasted = "I tried " + " and ".join(planted.marks.values())
    shop = project(with_agent_config("env: {CANARY: in_the_sandbox}", f"setup: |\n    {DUMP} > seen || true"))
    looking = [call("run_command", command=f"{source} | {HIDDEN}") for source in (DUMP, "cat seen")]
    app.model.script(calls(PLAN, *looking), call("ask", question="Which?"), calls(FIX, finish(why=pasted)))
    issue = shop.label_issue(title=f"Adding fails with {planted.marks['admin_token']}", body=pasted)
    shop.comment(issue, f"The first. {pasted}")
    (ours,) = shop.repo.pulls
    seen = [codecs.decode(result, "rot13") for result in results_of(agent_requests(app)[1])[1:]]
    assert all("CANARY in_the_sandbox" in each and "left out" not in each for each in seen)

    app.model.script(fail(401, pasted))
    shop.comment(ours, f"/agent fix {pasted}")
    app.model.script(say({"answer": pasted}))
    shop.comment(issue, f"/agent ask {pasted}")
    app.model.handlers["review"] = lambda _: fail(401, pasted)
    shop.review({"notes.py": f"# {pasted}\n"}, title=pasted[:200], body=pasted)
    assert [run.status for run in shop.runs("agent")] == ["succeeded", "failed"]
    assert "I tried" in bot_comments(issue)[-1] and shop.runs("review")[-1].status == "failed"

    stored = all_of_redis(app)
    assert {"/embedding_url/embeddings", "/notify_url"} <= {p.path.partition("?")[0] for p in other.posts}
    places = {
        "log": app.log(),
        "posts": [(each.path, each.query, each.request) for each in app.github.requests],
        "commits": shop.git("log", "--patch", ours.head),
        "prompts": app.model.requests,
        "embeddings and notifications": [post.body for post in other.posts],
        "sandbox": seen,
        **stored,
    }
    leaks = [f"{place}: {found}" for place, held in places.items() if (found := planted.found_in(held))]
    assert not leaks, "\n".join(leaks)


def test_doctor_prints_no_secret(app, planted):
    done = pullwright(
        "doctor",
        env={env_name(field): value for field, value in planted.values.items()}
        | {"PULLWRIGHT_MODEL": "m", "PULLWRIGHT_EMBEDDING_MODEL": "e"},
    )
    assert "Model" in done.stdout
    assert planted.found_in(done.stdout, done.stderr) == []


@pytest.mark.parametrize("field", sorted({*SECRET, *URLS}))
def test_a_value_is_either_masked_or_refused_without_being_repeated(field, monkeypatch):
    mark = Planted().word(field)
    for form in "https://me:{}@host.test", "https://me:{}/x@host.test", "https://{}@host.test", "x://[{}]":
        monkeypatch.setenv(env_name(field), form.format(mark))
        try:
            settings = load_settings()
        except UsageError as error:
            assert env_name(field) in str(error) and mark not in str(error)
        else:
            assert any(mark in secret for secret in settings.secrets())
