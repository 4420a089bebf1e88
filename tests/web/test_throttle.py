"""Guessing the admin token. The receiver trusts X-Forwarded-For from loopback."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from app.web.application import create_application
from pullwright.settings import Settings
from tests.webhook.deliveries import SECRET
from worker.store.auth import MAX_FAILURES_OVERALL, MAX_FAILURES_PER_ADDRESS, THROTTLE_WINDOW_SECONDS


def attempt(http, path, token, address="192.0.2.1"):
    headers = {"X-Forwarded-For": address}
    if path == "/login":
        return http.post(path, data={"token": token}, headers=headers)
    return http.get(path, headers=headers | {"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("path", ["/login", "/api/runs", "/metrics"])
def test_after_too_many_guesses_even_the_right_token_must_wait(site, anonymous, operator, path):
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: attempt(anonymous, path, f"guess-{n}").status_code, range(16)))
    assert answers.count(429) == 16 - MAX_FAILURES_PER_ADDRESS

    refused = attempt(anonymous, path, site.token)
    assert (refused.status_code, "Too many wrong tokens" in refused.text) == (429, True)
    assert 0 < int(refused.headers["Retry-After"]) <= THROTTLE_WINDOW_SECONDS
    assert operator.get("/runs", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 200
    assert attempt(anonymous, path, site.token, "192.0.2.2").status_code < 400

    for key in site.server.client.keys("pullwright:throttle:*"):
        assert site.server.client.ttl(key) > 0
        site.server.client.delete(key)
    assert attempt(anonymous, path, site.token).status_code < 400


def test_receivers_share_counts_and_ignore_an_untrusted_forwarded_header(site, anonymous, tmp_path):
    for _ in range(MAX_FAILURES_PER_ADDRESS):
        attempt(anonymous, "/api/runs", "guess", "2001:db8::1")
    settings = Settings(
        admin_token=site.token, webhook_secret=SECRET, redis_url=site.server.url, data_dir=tmp_path
    )
    with TestClient(create_application(settings), client=("2001:db8::2", 1)) as second:
        assert attempt(second, "/metrics", site.token, "192.0.2.9").status_code == 429


def test_the_overall_limit_exempts_addresses_that_have_had_the_right_token(site, anonymous):
    assert attempt(anonymous, "/metrics", site.token, "192.0.2.1").status_code == 200
    for number in range(MAX_FAILURES_OVERALL):
        assert attempt(anonymous, "/api/runs", "guess", f"198.51.100.{number}").status_code == 401
    assert attempt(anonymous, "/api/runs", site.token, "203.0.113.1").status_code == 429
    assert attempt(anonymous, "/metrics", site.token, "192.0.2.1").status_code == 200


def test_requests_without_a_guess_are_not_counted(site, anonymous):
    for _ in range(MAX_FAILURES_PER_ADDRESS + 1):
        assert anonymous.get("/api/runs").status_code == 401
        forged = anonymous.post("/login", data={"token": "guess"}, headers={"Sec-Fetch-Site": "cross-site"})
        assert forged.status_code == 403
    assert anonymous.post("/login", data={"token": site.token}).status_code == 303
