"""Creating the App from a manifest, installing it, and the record of its deliveries."""

import pytest

from app.simulator.errors import ErrorResponse
from app.simulator.github import Simulator
from tests.simulator.manifest_flow import convert, manifest, post, register
from tests.simulator.support import EVENTS, PERMISSIONS, Api, app_jwt, ask_for_token, assert_refused, send


@pytest.fixture
def github(tmp_path):
    with Simulator(tmp_path / "github") as github:
        yield github


def test_a_bad_manifest_or_an_unknown_organisation_creates_nothing(github):
    for changes, problem in (
        ({"url": None}, "url: Field required"),
        ({"hook_attributes": {}}, "hook_attributes.url"),
        ({"default_events": ["installation"]}, "Default events unsupported"),
        ({"default_events": ["workflow_run"]}, "not supported by permissions"),
    ):
        answer = post(f"{github.url}/settings/apps/new", manifest=manifest(github, **changes), name="A")
        assert (answer.status_code, problem in answer.text) == (422, True)
    elsewhere = f"{github.url}/organizations/nobody/settings/apps/new"
    assert post(elsewhere, manifest=manifest(github), name="A").status_code == 404
    assert send(github, "GET", "/app", app_jwt(github)).status_code == 401


def test_a_code_works_once(github):
    code = register(github)
    app = convert(github, code).json()
    assert (app["slug"], app["owner"]["login"], app["events"]) == ("our-bot", "operator", EVENTS)
    assert (app["pem"], app["webhook_secret"]) == (github.private_key, github.webhook_secret)
    assert convert(github, code).status_code == 404


def test_a_code_lasts_an_hour(github):
    code = register(github)
    github.advance_clock(3600)
    assert convert(github, code).status_code == 404


def test_installing_is_a_separate_step_and_each_delivery_is_recorded(github, repo, clone):
    register(github, "/organizations/acme")
    repo.open_issue("Not sent")
    assert send(github, "GET", "/app/installations", app_jwt(github)).json() == []
    with pytest.raises(ErrorResponse, match="private"):
        github.install("others")
    github.install("acme")
    later = github.create_repo("acme/later", clone, installed=False)
    assert github.install("acme") == repo.installation_id == later.installation_id
    ping, created, added = github.deliveries
    assert [one["id"] for one in created.payload["repositories"]] == [repo.id]
    assert [one["id"] for one in added.payload["repositories_added"]] == [later.id]

    assert send(github, "POST", f"/app/hook/deliveries/{ping.id}/attempts", app_jwt(github)).is_success
    assert len(github.deliveries) == 4
    first = send(github, "GET", "/app/hook/deliveries?per_page=3", app_jwt(github))
    last = send(github, "GET", first.links["next"]["url"], app_jwt(github))
    assert "next" not in last.links
    assert [(one["guid"], one["redelivery"], one["status_code"]) for one in first.json() + last.json()] == [
        (one.guid, again, 404)
        for one, again in [(ping, True), (added, False), (created, False), (ping, False)]
    ]

    api = Api(github, repo)
    assert api.post("labels", name="agent").status_code == 201
    assert_refused(api.post("labels", name="Agent"), 422, "already_exists")
    github.change_app(PERMISSIONS | {"actions": "read"}, EVENTS)
    assert_refused(ask_for_token(github, repo, permissions={"actions": "read"}), 422, "not granted")
    github.suspend(repo.installation_id)
    assert_refused(ask_for_token(github, repo), 403, "suspended")
