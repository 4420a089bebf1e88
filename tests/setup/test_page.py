"""The setup page of a real `serve`."""

import os
import re
import stat
from pathlib import Path

import httpx
import pytest

from app.installation import load_manifest
from pullwright.settings import load_settings
from tests.setup.browser import SetupBrowser
from tests.simulator.manifest_flow import convert
from tests.support.cli import pullwright
from tests.support.model_server import ModelServer, fail
from tests.support.polling import until

pytestmark = pytest.mark.slow


def data_dir():
    return Path(os.environ["PULLWRIGHT_DATA_DIR"])


def test_only_the_links_first_browser_gets_in_and_no_failure_loses_the_app(start, github, clone):
    repo = github.create_repo("operator/notes", clone)
    served = start("serve", "--port", 0, "--no-worker", env={"PYTHONPROFILEIMPORTTIME": "1"})
    with SetupBrowser(served) as owner, SetupBrowser(served) as other, ModelServer() as model:
        assert "not set up yet" in other.get("/").text
        assert other.get("/setup?token=wrong").status_code == 403
        assert pullwright("serve", "--port", 0).returncode == 2  # and it leaves the link as it is
        assert "token" not in str(owner.enter().url)
        assert "another browser" in other.get(other.link).text

        # Guessing is throttled after ten tries, of which that was the second. The owner is not blocked.
        guesses = [other.get(f"/setup?token={number}") for number in range(9)]
        assert [guess.status_code for guess in guesses] == [403] * 8 + [429]
        assert 0 < int(guesses[-1].headers["Retry-After"]) <= 900
        assert "Create your GitHub App" in owner.get("/setup").text

        other.proof = owner.proof
        assert other.submit("app", public_url=owner.url, github_url=github.url).status_code == 403
        assert owner.submit("app", proof="", public_url=owner.url, github_url=github.url).status_code == 403
        assert "cannot reach that address" in owner.submit("app", public_url=owner.url).text
        assert "Create your GitHub App" in owner.submit("model", action="skip").text

        back = owner.create_on(github)
        assert owner.manifest["default_permissions"] == load_manifest().default_permissions
        assert other.get(back).status_code == 403
        assert owner.get(re.sub(r"state=\w+", "state=foreign", back)).status_code == 400
        assert github.requests == []
        assert "no longer knows" in owner.get(re.sub(r"code=\w+", "code=old", back)).text
        github.fail("POST", "conversions", 502)
        assert "Try again" in owner.get(back).text
        (data_dir() / "settings.env").mkdir()  # so that saving fails, once GitHub has given the key
        assert "Nothing could be saved" in owner.get(back).text
        (data_dir() / "settings.env").rmdir()
        assert "Ours &lt;b&gt;</strong> is created" in owner.get(back).text
        assert "Choose a model" in owner.get(back).text

        github.install("operator")
        assert github.deliveries[-1].status_code == 202
        worker = start("worker", "--queue", "review")
        worker.wait_for("Waiting until the setup page is done")

        chosen = {"openai_base_url": model.url, "openai_api_key": "it's a #key\\ $HOME", "model": "scripted"}
        model.respond = lambda _: fail(401, "Incorrect API key provided.")
        page = owner.submit("model", **chosen, action="test")
        assert (page.status_code, "Check “API key” and “Server URL”" in page.text) == (422, True)
        assert load_settings().model is None
        page = owner.submit("model", **chosen, action="save")
        assert f'href="{github.url}/apps/ours-b/installations/new"' in page.text
        assert "Sign out" in owner.get("/").text

        assert owner.submit("model", **chosen | {"model": "other"}, action="save").status_code == 410
        assert [visitor.get(back).status_code for visitor in (owner, other)] == [410, 410]
        assert other.get(other.link).status_code == 410
        assert "Pullwright is ready" in owner.get("/setup/installed").text
        assert owner.get("/setup").status_code == 410
    until(lambda: repo.labels, 180)

    saved = load_settings()
    assert (saved.app_id, saved.github_url, saved.public_url) == (github.app_id, github.url, owner.url)
    assert saved.private_key.get_secret_value() == github.private_key
    assert (saved.model, saved.openai_api_key.get_secret_value()) == ("scripted", chosen["openai_api_key"])
    assert stat.S_IMODE(saved.saved_file.stat().st_mode) == 0o600
    assert re.search(r"\| +starlette$", served.output, re.M)
    assert not re.search(r"\| +(openai|tree_sitter)$", served.output, re.M)
    assert httpx.URL(back).params["code"] not in served.output


def test_a_restart_resumes_setup_with_a_new_link_until_it_is_finished(start, github, clone):
    def stop(served):
        served.process.terminate()
        assert served.process.wait() == 0

    served = start("serve", "--port", 0, "--no-worker")
    with SetupBrowser(served) as first:
        first.enter()
        back = first.create_on(github)
        # GitHub's description allows for an App that comes with no secret.
        app = convert(github, httpx.URL(back).params["code"]).json()
        github.fail("POST", "conversions", 201, body=app | {"webhook_secret": None})
        assert "Choose a model" in first.get(back).text
    assert load_settings().webhook_secret.get_secret_value() == github.webhook_secret != app["webhook_secret"]
    stop(served)

    key = "from-" + "the-environment"
    served = start("serve", "--port", 0, "--no-worker", env={"OPENAI_API_KEY": key})
    with SetupBrowser(served) as second:
        assert second.get(first.link.replace(first.url, second.url)).status_code == 403
        assert second.get(
            "/setup", headers={"Cookie": "; ".join(map("=".join, first.cookies.items()))}
        ).is_error
        page = second.enter().text
        assert "Set by <code>OPENAI_API_KEY</code>" in page
        assert key not in page
        assert "PULLWRIGHT_MODEL is not" in second.submit("model", action="skip").text
        assert "saved untested" in second.submit("model", model="named", action="save").text
        assert "Refresh" in second.get("/setup/installed").headers
        assert "pullwright doctor webhook" in second.get("/setup/installed?looks=9").text
        github.webhook_url = f"{second.url}/webhook"
        github.install("operator")
        until(lambda: "has no repositories yet" in second.get("/setup/installed?looks=9").text)
    served.wait_for("Setup is done")
    assert key not in (data_dir() / "settings.env").read_text()
    stop(served)

    served = start("serve", "--port", 0, "--no-worker")
    with served.client() as http:
        assert http.get("/setup").status_code == 410
        github.webhook_url = str(http.base_url.join("/webhook"))
        github.create_repo("operator/notes", clone, installed=False)
        github.install("operator")
        assert github.deliveries[-1].status_code == 202  # signed with the saved secret
    assert "token=" not in served.output
