import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from app.simulator.github import Simulator
from tests.simulator.support import PERMISSIONS, Api
from tests.support.needs import need_shared
from tests.support.repos import commit


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        if status := self.server.answer():
            self.send_response_only(status)
            self.end_headers()


@pytest.fixture
def receiver(github, repo):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.answer = [], lambda: 202
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        github.webhook_url = f"http://127.0.0.1:{server.server_port}/webhook"
        yield server
        github.webhook_url = None
        sent(github, repo)
        server.shutdown()
        thread.join()


def sent(github, repo):
    return [each for each in github.deliveries if each.payload["repository"]["id"] == repo.id]


def story(github, repo):
    return [f"{each.event}.{each.action} by {each.payload['sender']['login']}" for each in sent(github, repo)]


def test_a_delivery_is_signed_and_has_arrived_when_the_action_returns(github, repo, receiver):
    repo.open_issue("Grüße")
    [(headers, body)] = receiver.received
    [delivery] = sent(github, repo)

    signature = hmac.new(github.webhook_secret.encode(), body, hashlib.sha256).hexdigest()
    assert headers["X-Hub-Signature-256"] == f"sha256={signature}"
    assert (headers["X-GitHub-Event"], headers["X-GitHub-Delivery"]) == ("issues", delivery.guid)
    assert headers["X-GitHub-Hook-Installation-Target-ID"] == github.app_id
    assert headers["User-Agent"].startswith("GitHub-Hookshot/")
    assert (json.loads(body), delivery.status_code) == (delivery.payload, 202)
    assert delivery.payload["installation"]["id"] == repo.installation_id
    assert "Grüße".encode() in body


def test_each_action_on_an_issue_sends_its_webhook(github, repo, receiver):
    issue = repo.open_issue("Old", "First", author="bob", labels=["bug"])
    issue.label("agent", by="alice")
    issue.label("agent", by="alice")
    issue.edit(body="Second")
    issue.comment("Hi", by="carol").edit("Hello")
    issue.close(by="alice")

    assert story(github, repo) == [
        "issues.opened by bob",
        "issues.labeled by bob",
        "issues.labeled by alice",
        "issues.edited by bob",
        "issue_comment.created by carol",
        "issue_comment.edited by carol",
        "issues.closed by alice",
    ]
    opened, _, labeled, edited, *_ = (each.payload for each in sent(github, repo))
    assert [label["name"] for label in opened["issue"]["labels"]] == ["bug"]
    assert (labeled["label"]["name"], labeled["issue"]["body"]) == ("agent", "First")
    assert edited["changes"] == {"body": {"from": "First"}}


@pytest.mark.parametrize("fork", [False, True])
def test_each_action_on_a_pull_request_sends_its_webhook(github, repo, receiver, clone, fork):
    first, second = commit(clone, {"a": ""}), commit(clone, {"b": ""})
    pull = repo.open_pull(clone, first, draft=True, fork=fork)
    pull.push(clone, second)
    pull.push(clone, second)
    pull.ready_for_review()
    pull.close()
    pull.reopen()

    actions = ["opened", "synchronize", "ready_for_review", "closed", "reopened"]
    assert story(github, repo) == [f"pull_request.{action} by alice" for action in actions]
    payloads = [each.payload for each in sent(github, repo)]
    assert (payloads[1]["before"], payloads[1]["after"]) == (first, second)
    assert [each["pull_request"]["draft"] for each in payloads] == [True, True, False, False, False]


def test_the_apps_own_actions_send_webhooks(github, repo, receiver, api, clone):
    commit(clone, {"a": ""})
    api.git(clone, "push", "HEAD:refs/heads/agent")
    api.post("pulls", title="Ours", head="agent", base="main")
    sha = commit(clone, {"b": ""})
    api.git(clone, "push", "HEAD:agent")
    comment = api.post("issues/1/comments", body="Working").json()
    api.patch(f"issues/comments/{comment['id']}", body="Done")
    api.post("pulls/1/reviews", event="COMMENT", body="The App does not subscribe to reviews")
    api.post("check-runs", name="Review", head_sha=sha, conclusion="success")

    events = [
        "pull_request.opened",
        "pull_request.synchronize",
        "issue_comment.created",
        "issue_comment.edited",
        "check_run.created",
        "check_run.completed",
    ]
    assert story(github, repo) == [f"{event} by {github.bot_login}" for event in events]
    assert {each.payload["sender"]["type"] for each in sent(github, repo)} == {"Bot"}


def test_only_subscribed_events_are_sent(github, receiver, clone, tmp_path):
    with Simulator(tmp_path, PERMISSIONS, ["pull_request_review", "pull_request_review_comment"]) as other:
        other.webhook_url = github.webhook_url
        repo = other.create_repo("acme/shop", clone)
        repo.open_pull(clone, commit(clone, {"a": "1\n"})).comment("Hi")
        comments = [{"path": "a", "line": 1, "body": "Look"}]
        Api(other, repo).post("pulls/1/reviews", event="COMMENT", body="Summary", comments=comments)
        review, comment = other.deliveries
    assert (review.event, review.payload["review"]["state"]) == ("pull_request_review", "commented")
    assert (comment.event, comment.payload["comment"]["body"]) == ("pull_request_review_comment", "Look")


def test_a_receiver_may_call_the_api_before_it_answers(github, repo, receiver, api):
    def comment_once():
        if len(receiver.received) == 1:
            return api.post("issues/1/comments", body="Seen").status_code
        return 202

    receiver.answer = comment_once
    repo.open_issue("Hello")
    assert [each.status_code for each in sent(github, repo)] == [201, 202]


@pytest.mark.parametrize("status", [503, None])
def test_a_failed_delivery_is_repeated_only_on_request(github, repo, receiver, status):
    receiver.answer = lambda: status
    repo.open_issue("Old")
    receiver.answer = lambda: 202
    [failed] = sent(github, repo)
    repo.issues[0].title = "New"
    again = github.redeliver(failed)

    assert sent(github, repo) == [failed, again]
    assert (failed.status_code, again.status_code, again.redelivery) == (status, 202, True)
    first, second = ((headers["X-GitHub-Delivery"], body) for headers, body in receiver.received)
    assert first == second


def test_without_a_url_nothing_is_sent(github, repo):
    repo.open_issue("Hello")
    assert sent(github, repo) == []


def test_payloads_have_the_keys_of_real_ones(github, repo, receiver, clone, pull):
    pull.push(clone, commit(clone, {"more": ""}))
    issue = repo.open_issue("Hello", labels=["bug"])
    issue.comment("Hi").edit("Hello")
    assert len(sent(github, repo)) == 6
    for delivery in sent(github, repo):
        real = json.loads(
            need_shared(f"data/webhooks/{delivery.event}/{delivery.action}.payload.json").read_bytes()
        )
        assert set(delivery.payload) == set(real) | {"installation"}
        for part in set(real) & {"pull_request", "issue", "comment", "label", "sender"}:
            assert set(real[part]) <= set(delivery.payload[part]), part
