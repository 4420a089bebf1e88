"""Signing in, and what is refused without it."""

import re

import pytest

PAGES = ["/", "/runs", "/runs/1", "/runs/1/events", "/ignored", "/notes"]
FORMS = ["/runs/1/retry", "/runs/1/cancel", "/notes/1-1/remove", "/logout"]


def csrf(http):
    return re.search(r'name="csrf" value="(\w+)"', http.get("/").text)[1]


def test_pages_need_a_session_and_a_session_does_not_open_the_api(anonymous, operator):
    answers = [*map(anonymous.get, PAGES), *map(anonymous.post, FORMS)]
    assert {(each.status_code, each.headers["Location"][:6]) for each in answers} == {(303, "/login")}
    for http in anonymous, operator:
        answers = [http.get(f"/api/runs{path}") for path in ("", "/1", "/1/events")]
        answers += [http.post(f"/api/{path}") for path in ("runs/1/retry", "runs/1/cancel", "issues")]
        assert {each.status_code for each in answers} == {401}


def test_only_the_token_signs_in(site, anonymous):
    tries = [{"data": {"token": text}} for text in ("", "wrong", "é", "x" * 100_000)]
    tries += [{"json": {"token": site.token}}, {"params": {"token": site.token}}]
    tries += [{"data": {"token": site.token}, "headers": {"Sec-Fetch-Site": "cross-site"}}]
    assert {anonymous.post("/login", **each).status_code for each in tries} == {403}
    assert not anonymous.cookies


def test_the_cookie_is_secure_holds_no_token_and_expires_at_sign_out(site, anonymous, operator):
    secure = anonymous.post("/login", data={"token": site.token}, headers={"X-Forwarded-Proto": "https"})
    cookie = secure.headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert {"httponly", "secure", "samesite=lax", "path=/"} <= set(cookie.lower().split("; "))
    session = operator.cookies["pullwright"]
    assert site.token not in cookie
    assert session not in str(site.server.client.keys())

    copied = {"Cookie": f"pullwright={session}"}
    assert anonymous.get("/", headers=copied).status_code == 200
    operator.post("/logout", data={"csrf": csrf(operator)})
    assert anonymous.get("/", headers=copied).status_code == 303


@pytest.mark.parametrize(
    ("asked", "given"),
    [("/runs?status=failed", "/runs?status=failed")]
    + [
        (elsewhere, "/")
        for elsewhere in ("//a.example", "/\\a.example", "https://a.example", "/\t/a.example")
    ],
)
def test_sign_in_redirects_only_to_a_local_path(site, anonymous, asked, given):
    answer = anonymous.post("/login", params={"next": asked}, data={"token": site.token})
    assert answer.headers["Location"] == given


def test_a_form_needs_the_csrf_token_of_its_own_session(site, anonymous, operator):
    run_id = site.add_run()
    anonymous.post("/login", data={"token": site.token})
    path, own = f"/runs/{run_id}/cancel", {"csrf": csrf(operator)}
    tries = [
        {},
        {"data": {"csrf": csrf(anonymous)}},
        {"data": own, "headers": {"Sec-Fetch-Site": "same-site"}},
    ]
    assert {operator.post(path, **each).status_code for each in tries} == {403}
    assert operator.get(path).status_code == 405
    assert site.change(run_id).status == "queued"
    assert operator.post(path, data=own).status_code == 303
    assert site.change(run_id).status == "cancelled"


def test_every_page_and_error_page_has_the_content_security_policy(operator):
    expected = {"/": 200, "/runs": 200, "/ignored": 200, "/notes": 200, "/runs/absent": 404, "/absent": 404}
    expected |= {"/?days=0": 400, "/runs?status=odd": 400, "/runs?cursor=odd": 400}
    for path, status in expected.items():
        answer = operator.get(path, headers={"Accept": "text/html"})
        policy = answer.headers["Content-Security-Policy"]
        assert (answer.status_code, answer.headers["Cache-Control"]) == (status, "no-store")
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_without_redis_a_page_says_so(site, operator, api):
    site.server.kill()
    try:
        answers = operator.get("/"), api.get("/api/runs")
    finally:
        site.server.start()
    assert [(each.status_code, "Redis is unavailable" in each.text) for each in answers] == [(503, True)] * 2
