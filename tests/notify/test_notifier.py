"""Sending notifications and retrying them, with a real Redis and a real receiver."""

import time

import pytest
from structlog.testing import capture_logs

from pullwright.settings import Settings
from tests.support.corporate_proxy import CertificateAuthority
from tests.support.recording_server import RecordingServer
from tests.support.redis import RedisServer
from worker.base.clock import now
from worker.notify import Notifier
from worker.redis import connect
from worker.store.runs import QUEUED_BEHIND_REASON, Run

DUE = "pullwright:outbox"


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def redis(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.client.flushall()
    async with connect(server.url) as redis:
        yield redis


def run(status="failed", kind="agent", reason=None):
    place = {"repo": "acme/shop", "number": 1, "delivery": "d"}
    return Run(id="r", kind=kind, status=status, reason=reason, finished_at=now(), **place)


@pytest.mark.parametrize(
    ("status", "headers", "delays"),
    [
        (204, {}, []),
        (500, {}, [1, 10, 60, 300, 900]),
        (429, {"Retry-After": "120"}, [120, 120, 120, 300, 900]),
        (429, {"Retry-After": "9" * 5000}, [900] * 5),
        (404, {}, []),
        (307, {"Location": "/elsewhere"}, []),
    ],
)
async def test_retries_back_off_are_bounded_and_work_from_any_worker(redis, status, headers, delays):
    with RecordingServer(lambda _: (status, "", headers)) as receiver, capture_logs() as logs:
        settings, seen = Settings(notify_url=receiver.url), []
        await Notifier(redis, settings).notify(run())
        while await Notifier(redis, settings).send_next():
            for member, due in await redis.zrange(DUE, 0, -1, withscores=True):
                seen.append(due - time.time())
                await redis.zadd(DUE, {member: 0})
    assert seen == pytest.approx(delays, abs=3)
    assert len(receiver.posts) == len(delays) + 1
    assert "X-Pullwright-Signature-256" not in receiver.posts[0].headers
    assert [log["event"] for log in logs][-1:] == ([] if status == 204 else ["notification given up"])
    assert await redis.keys() == []


async def test_only_the_chosen_events_are_sent_and_each_wait_is_a_message_of_its_own(redis):
    with RecordingServer() as receiver:
        notifier = Notifier(redis, Settings(notify_url=receiver.url, notify_events="agent.waiting"))
        for each in (
            run(),
            run("waiting", reason=QUEUED_BEHIND_REASON),
            run("skipped"),
            run("succeeded", "review"),
        ):
            await notifier.notify(each)
        for reason in "Approve?", "@.&" * 5000:
            await notifier.notify(run("waiting", reason=reason))
        while await notifier.send_next():
            pass
    short, long = (post.json for post in receiver.posts)
    assert (short["run"]["reason"], short["id"] != long["id"]) == ("Approve?", True)
    assert len(long["blocks"][-1]["text"]["text"]) <= 3000  # or Slack refuses it


async def test_an_untrusted_certificate_is_logged_without_the_url(redis, tmp_path):
    with RecordingServer(tls=CertificateAuthority(tmp_path).serving()) as receiver, capture_logs() as logs:
        notifier = Notifier(redis, Settings(notify_url=f"{receiver.url}/private"))
        await notifier.notify(run())
        await notifier.send_next()
    assert (receiver.posts, "SSL_CERT_FILE" in repr(logs), "private" in repr(logs)) == ([], True, False)


async def test_notify_does_not_raise_when_redis_is_unreachable(tmp_path):
    async with connect(f"unix://{tmp_path}/gone") as redis:
        with capture_logs() as logs:
            await Notifier(redis, Settings(notify_url="https://chat.test/in")).notify(run())
    assert [log["event"] for log in logs] == ["notification lost"]
