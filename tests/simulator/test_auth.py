import re
import time
from datetime import datetime

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.simulator.support import PERMISSIONS, Api, app_jwt, ask_for_token, assert_refused, send


def test_the_app_reads_itself_with_its_jwt(github):
    app = send(github, "GET", "/app", app_jwt(github)).json()
    assert (str(app["id"]), f"{app['slug']}[bot]") == (github.app_id, github.bot_login)
    assert app["permissions"] == PERMISSIONS | {"metadata": "read"}
    assert send(github, "GET", "/app", app_jwt(github, iss=app["client_id"])).status_code == 200


@pytest.mark.parametrize(
    ("claim", "seconds_ahead", "text"),
    [
        ("exp", -5, "('exp') must be a numeric value representing the future time"),
        ("exp", None, "('exp') must be a numeric value representing the future time"),
        ("exp", 1200, "('exp') is too far in the future"),
        ("iat", 400, "('iat') must be an Integer"),
        ("iat", None, "('iat') must be an Integer"),
    ],
)
def test_a_jwt_with_a_wrong_time_is_refused(github, claim, seconds_ahead, text):
    value = seconds_ahead and int(time.time()) + seconds_ahead
    assert_refused(send(github, "GET", "/app", app_jwt(github, **{claim: value})), 401, text)


def test_only_the_apps_own_rs256_jwt_counts(github, api):
    for wrong in (
        app_jwt(github, key=rsa.generate_private_key(65537, 2048)),
        app_jwt(github, algorithm="RS512"),
        app_jwt(github, iss="1"),
        app_jwt(github, iss=None),
        api.token,
    ):
        assert_refused(send(github, "GET", "/app", wrong), 401, "could not be decoded")
    wrong_scheme = {"Authorization": f"token {app_jwt(github)}"}
    assert send(github, "GET", "/app", "", headers=wrong_scheme).status_code == 401


def test_a_jwt_is_not_accepted_as_an_installation_token(github, repo):
    assert_refused(send(github, "GET", f"/repos/{repo.full_name}", app_jwt(github)), 401, "Bad credentials")


def test_a_token_has_the_long_format_and_expires_after_an_hour(github, repo):
    now = datetime.fromisoformat(repo.open_issue("What time is it?").created_at)
    answer = ask_for_token(github, repo).json()
    assert re.fullmatch(rf"ghs_{github.app_id}_[\w-]+\.[\w-]+\.[\w-]{{300,}}", answer["token"])
    assert (datetime.fromisoformat(answer["expires_at"]) - now).total_seconds() >= 3600

    api = Api(github, repo)
    github.advance_clock(3000)
    assert api.get().status_code == 200
    github.advance_clock(600)
    assert_refused(api.get(), 401, "Bad credentials")
    assert Api(github, repo).get().status_code == 200


def test_tokens_can_be_revoked_and_expired(github, repo, api):
    other = Api(github, repo)
    assert api.send("DELETE", "/installation/token").status_code == 204
    assert (api.get().status_code, other.get().status_code) == (401, 200)
    github.expire_tokens()
    assert other.get().status_code == 401


def test_a_token_cannot_exceed_the_installation(github, repo, clone):
    for permissions in ({"workflows": "write"}, {"metadata": "write"}):
        answer = ask_for_token(github, repo, permissions=permissions)
        assert_refused(answer, 422, "The permissions requested are not granted to this installation.")
    foreign = github.create_repo("rival/store", clone)
    for narrowing in (
        {"repositories": ["store"]},
        {"repositories": [repo.full_name]},
        {"repository_ids": [repo.id, foreign.id]},
    ):
        assert_refused(ask_for_token(github, repo, **narrowing), 422, "at least one repository")
    assert send(github, "POST", "/app/installations/1/access_tokens", app_jwt(github)).status_code == 404
    assert_refused(Api(github, repo).get("/repos/rival/store"), 404, "Not Found")


def test_a_narrowed_token_sees_only_its_repositories(github, repo, clone):
    github.create_repo("acme/private", clone)
    public = github.create_repo("acme/public", clone, private=False)
    public.open_issue("Hello")
    for narrowing in ({"repositories": [repo.name]}, {"repository_ids": [repo.id]}):
        api = Api(github, repo, **narrowing)
        assert api.get().status_code == 200
        assert github.requests[-1].grants.repositories == [repo.full_name]
        assert api.get("/repos/acme/private").status_code == 404
        assert api.get("/repos/acme/public").status_code == 200
        assert api.post("/repos/acme/public/issues/1/comments", body="Hi").status_code == 403


@pytest.mark.parametrize(
    ("method", "path", "accepted"),
    [
        ("GET", "issues/1", "issues=read"),
        ("GET", "issues/1/comments", "issues=read; pull_requests=read"),
        ("POST", "issues/1/comments", "issues=write; pull_requests=write"),
        ("PATCH", "issues/comments/1", "issues=write; pull_requests=write"),
        ("GET", "pulls", "pull_requests=read"),
        ("POST", "pulls", "pull_requests=write"),
        ("GET", "pulls/1", "pull_requests=read; contents=read"),
        ("GET", "pulls/1/reviews", "pull_requests=read"),
        ("POST", "pulls/1/reviews", "pull_requests=write"),
        ("GET", "pulls/1/comments", "pull_requests=read"),
        ("POST", "check-runs", "checks=write"),
        ("PATCH", "check-runs/1", "checks=write"),
        ("GET", "commits/main/check-runs", "checks=read"),
    ],
)
def test_each_route_names_the_permission_that_it_needs(github, repo, method, path, accepted):
    too_little = {"metadata": "read"} if method == "GET" else dict.fromkeys(PERMISSIONS, "read")
    answer = Api(github, repo, permissions=too_little).send(method, path)
    assert_refused(answer, 403, "Resource not accessible by integration")
    assert answer.headers["X-Accepted-GitHub-Permissions"] == accepted
    for choice in accepted.split("; "):
        enough = Api(github, repo, permissions=dict([choice.split("=")]))
        assert enough.send(method, path).status_code in (200, 404, 422)


@pytest.mark.parametrize(("private", "stranger"), [(True, "none"), (False, "read")])
def test_roles_map_to_permissions(github, clone, private, stranger):
    repo = github.create_repo(f"acme/roles-{stranger}", clone, private=private)
    api = Api(github, repo)
    for role, permission in {
        "admin": "admin",
        "maintain": "write",
        "write": "write",
        "triage": "read",
    }.items():
        repo.grant("alice", role)
        answer = api.get("collaborators/Alice/permission").json()
        assert (answer["permission"], answer["role_name"]) == (permission, role)
    repo.open_issue("Hello", author="mallory")
    assert api.get("collaborators/mallory/permission").json()["permission"] == stranger
    assert_refused(api.get("collaborators/nobody/permission"), 404, "nobody is not a user")


def test_the_bot_is_a_user_with_an_id_of_its_own(github, api):
    bot = api.get(f"/users/{github.bot_login}").json()
    assert (bot["login"], bot["type"]) == (github.bot_login, "Bot")
    assert str(bot["id"]) != github.app_id
    assert api.get(bot["url"]).json() == bot
    assert api.get("/users/nobody").status_code == 404
