"""The rules that hold for every API request."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.simulator.github import Simulator
from tests.simulator.support import PERMISSIONS, Api, assert_refused


def test_malformed_requests_are_refused(github, repo, api):
    repo.open_issue("Hello")
    assert_refused(api.send("GET", "", headers={"User-Agent": ""}), 403, "User-Agent")
    assert_refused(api.send("GET", "", headers={"X-GitHub-Api-Version": "2001-01-01"}), 400, "version")
    assert_refused(api.get(f"/repos/{repo.full_name}/"), 404, "Not Found")
    assert_refused(api.get(f"/repos/{repo.full_name}/pulls/"), 404, "Not Found")
    assert_refused(api.get("/repos/acme/absent"), 404, "Not Found")
    assert_refused(api.send("DELETE", "issues/1"), 404, "Not Found")
    assert_refused(api.send("POST", "issues/1/comments", content="{"), 400, "Problems parsing JSON")
    assert_refused(api.post("issues/1/comments"), 422, '"body" wasn\'t supplied')
    assert_refused(api.post("issues/1/comments", body=7), 422, "properties/body")
    assert_refused(httpx.get(repo.url, trust_env=False), 401, "Requires authentication")


def test_lists_come_in_pages_linked_by_repository_id(github, repo, api):
    issue = repo.open_issue("Busy")
    bodies = [issue.comment(f"Comment {number}").body for number in range(105)]

    pages = [api.get("issues/1/comments")]
    while link := pages[-1].links.get("next"):
        assert link["url"].startswith(f"{github.api_url}/repositories/{repo.id}/issues/1/comments?")
        pages.append(api.get(link["url"]))

    assert [len(page.json()) for page in pages] == [30, 30, 30, 15]
    assert [comment["body"] for page in pages for comment in page.json()] == bodies
    assert (set(pages[0].links), set(pages[-1].links)) == ({"next", "last"}, {"prev", "first"})
    largest = api.get("issues/1/comments", per_page=500)
    assert [len(largest.json()), len(api.get(largest.links["next"]["url"]).json())] == [100, 5]
    assert api.get("issues/1/comments", page=9).json() == []
    assert "Link" not in api.get("pulls").headers


def test_the_rate_limit_counts_down_refuses_and_resets(tmp_path, clone):
    with Simulator(tmp_path / "github", PERMISSIONS, [], rate_limit=2) as github:
        repo = github.create_repo("acme/shop", clone)
        api = Api(github, repo)
        answers = [api.get() for _ in range(3)]
        assert [answer.headers["x-ratelimit-remaining"] for answer in answers] == ["1", "0", "0"]
        assert answers[1].status_code == 200
        assert_refused(answers[2], 403, "API rate limit exceeded")
        github.advance_clock(3600)
        after = Api(github, repo).get()
        assert (after.status_code, after.headers["x-ratelimit-used"]) == (200, "1")
        assert int(after.headers["x-ratelimit-reset"]) > int(answers[2].headers["x-ratelimit-reset"])


def test_requests_are_recorded(github, repo):
    repo.open_issue("Hello")
    answer = Api(github, repo, permissions={"issues": "write"}).post("issues/1/comments", body="Hi")
    minted, posted = github.requests[-2:]
    assert (minted.status, minted.grants) == (201, None)
    assert (posted.method, posted.path) == ("POST", f"/repos/{repo.full_name}/issues/1/comments")
    assert (posted.status, posted.request, posted.response) == (201, {"body": "Hi"}, answer.json())
    assert posted.grants.permissions == {"issues": "write", "metadata": "read"}


@pytest.mark.parametrize(("after_effect", "kept"), [(False, ["3"]), (True, ["1", "2", "3"])])
def test_a_fault_is_injected_before_or_after_the_write(github, repo, api, after_effect, kept):
    issue = repo.open_issue("Hello")
    github.fail("POST", r"/issues/\d+/comments$", 502, times=2, after_effect=after_effect)
    assert api.get("issues/1/comments").status_code == 200
    assert [api.post("issues/1/comments", body=body).status_code for body in "123"] == [502, 502, 201]
    assert [comment.body for comment in issue.comments] == kept
    assert [request.injected for request in github.requests[-3:]] == [True, True, False]


def test_a_fault_can_have_its_own_body_and_headers(github, api):
    body = {"message": "You have exceeded a secondary rate limit"}
    github.fail("GET", "/pulls", 429, body=body, headers={"Retry-After": "7"})
    answer = api.get("pulls")
    assert (answer.status_code, answer.json(), answer.headers["retry-after"]) == (429, body, "7")


def test_people_and_the_app_can_act_at_once(repo, api, clone, pull):
    def act(number):
        if number % 2:
            return repo.open_issue("Hello").number
        return api.post("issues/1/comments", body="Hi").json()["id"]

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(act, range(40)))) == 40
    assert (len(pull.comments), [issue.number for issue in repo.issues]) == (20, list(range(2, 22)))


def test_the_server_stops_with_its_block_and_leaves_its_records(tmp_path):
    with Simulator(tmp_path, PERMISSIONS, []) as github:
        url = httpx.URL(github.url)
        idle = socket.create_connection((url.host, url.port))
        idle.sendall(b"GET /api/v3/app HTTP/1.1\r\nHost: github\r\n\r\n")
        assert idle.recv(12) == b"HTTP/1.1 403"
    with idle, idle.makefile("rb") as rest:
        assert b"User-Agent" in rest.read()  # returns only because the server hung up
    assert (len(github.requests), github.deliveries) == (1, [])
