"""Notifications are sent to a webhook endpoint that only a corporate proxy can reach."""

import hmac
import re
import secrets
import threading

import pytest

from tests.scenarios.harness import running_app
from tests.scenarios.helpers import bot_comments, prepare_for_agent
from tests.support.calculator import FIX, fake_token, finish
from tests.support.corporate_proxy import CertificateAuthority, CorporateProxy, forward
from tests.support.model_server import call, calls, no_credit
from tests.support.polling import until
from tests.support.recording_server import RecordingServer

pytestmark = pytest.mark.slow

SECRET = secrets.token_hex(16)
LOUD = "<!channel> @here <https://example.test|click> & *now*"


@pytest.fixture(scope="module")
def receiver():
    with RecordingServer() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def module_app(tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("app")
    authority = CertificateAuthority(folder)
    with CorporateProxy(authority, {"chat.test": forward(receiver.url)}) as proxy:
        env = {"HTTPS_PROXY": proxy.url, "https_proxy": proxy.url, "SSL_CERT_FILE": str(authority.file)}
        with running_app(folder, env=env, notify_url="https://chat.test/in/", notify_secret=SECRET) as app:
            yield app


@pytest.fixture(autouse=True)
def _prepare(app, receiver):
    prepare_for_agent(app)
    receiver.posts.clear()


def test_waiting_success_and_failure_send_signed_and_escaped_notifications(app, project, receiver):
    receiver.answer = lambda _: (200, "ok")
    token = fake_token()
    app.model.script(call("ask", question=f"Which one, {LOUD}?"))
    shop = project()
    issue = shop.label_issue(title=f"Tell {LOUD} {token}")
    until(lambda: receiver.posts)
    app.model.script(calls(call("plan", goal="Add.", edits=["calc.py"]), FIX, finish()), no_credit())
    shop.comment(issue, "Integers.")
    shop.comment(issue, "/agent help")
    shop.comment(issue, "/agent ask Why?")
    until(lambda: len(receiver.posts) >= 3)

    waits, done, failed = (post.json for post in receiver.posts)
    assert [each["event"] for each in (waits, done, failed)] == [
        "agent.waiting",
        "agent.succeeded",
        "command.failed",
    ]
    (run,) = shop.runs("agent")
    url = f"{app.github.url}/{run.repo}/issues/1"
    facts = {"id": run.id, "kind": "agent", "repo": run.repo, "number": 1, "status": "succeeded", "url": url}
    assert done["run"].pop("title").endswith("& *now* [masked]")
    assert done["run"] == facts | {"reason": run.reason}
    assert LOUD in waits["run"]["reason"]
    assert waits["text"] == f"The agent's run on <{url}|{run.repo}#1> waits for a person."
    assert "credit" in failed["run"]["reason"]
    _, title, question = (block["text"] for block in waits["blocks"])
    for words in title, question:
        assert words["type"] == "plain_text" and "*now*" in words["text"]
        assert not re.search(r"[<>]|@here|://|example\.test", words["text"])
    assert len({post.json["id"] for post in receiver.posts}) == 3
    for post in receiver.posts:
        signature = hmac.digest(SECRET.encode(), post.body, "sha256").hex()
        assert post.headers["X-Pullwright-Signature-256"] == f"sha256={signature}"
        assert (post.path, post.headers["X-Pullwright-Delivery"]) == ("/in/", post.json["id"])
        assert token.encode() not in post.body


def test_a_slow_failing_endpoint_delays_no_run_and_the_notification_is_retried(app, project, receiver):
    released, answers = threading.Event(), iter([503, 200, 200])
    receiver.answer = lambda _: (released.wait(60) and next(answers), "")
    shop = project()
    pull = shop.review({"a.py": "a = 1\n"})
    until(lambda: receiver.posts)
    shop.comment(pull, "/agent help")
    assert (shop.check.conclusion, len(bot_comments(pull)), len(receiver.posts)) == ("success", 1, 1)
    released.set()
    until(lambda: len(receiver.posts) == 2)
    first, again = receiver.posts
    assert (first.json["event"], first.body) == ("review.succeeded", again.body)
