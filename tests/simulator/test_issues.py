from tests.simulator.support import assert_refused


def test_an_issue_shows_what_people_did(repo, api):
    issue = repo.open_issue("Old", "", author="bob")
    assert api.get("issues/1").json()["body"] is None
    issue.edit(title="New", body="Details")
    issue.label("agent", by="alice")
    issue.close()

    shown = api.get("issues/1").json()
    assert (shown["title"], shown["body"], shown["state"]) == ("New", "Details", "closed")
    assert ([label["name"] for label in shown["labels"]], shown["user"]["login"]) == (["agent"], "bob")
    assert "pull_request" not in shown
    assert api.get("issues/2").status_code == 404


def test_a_pull_request_is_also_an_issue_with_another_id(repo, api, pull):
    as_issue, as_pull = api.get("issues/1").json(), api.get("pulls/1").json()
    assert as_issue["pull_request"]["url"] == as_pull["url"]
    assert as_issue["id"] != as_pull["id"]
    assert api.get(f"pulls/{repo.open_issue('Plain').number}").status_code == 404


def test_comments_show_their_author_and_edits(github, repo, api):
    issue = repo.open_issue("Hello")
    issue.comment("Mine", by="carol")
    posted = api.post("issues/1/comments", body="Working").json()
    github.advance_clock(5)
    edited = api.patch(f"issues/comments/{posted['id']}", body="Done").json()

    person, app = api.get("issues/1/comments").json()
    assert app == edited
    assert (person["user"]["type"], person["performed_via_github_app"]) == ("User", None)
    assert (app["user"]["type"], str(app["performed_via_github_app"]["id"])) == ("Bot", github.app_id)
    assert person["created_at"] == person["updated_at"]
    assert len(app["created_at"]) == len("2026-01-01T00:00:00Z")
    assert app["created_at"] < app["updated_at"]
    assert (issue.comments[1].history, issue.comments[1].body) == (["Working"], "Done")
    assert api.get("issues/1/comments", since=app["updated_at"]).json() == [app]
    assert api.get("issues/1/comments", since="yesterday").status_code == 422


def test_a_comment_must_have_a_body_that_fits(repo, api):
    issue = repo.open_issue("Hello")
    longest = "x" * 65_536
    path = f"issues/comments/{api.post('issues/1/comments', body=longest).json()['id']}"
    for body, text in ((longest + "x", "is too long (maximum is 65536 characters)"), (" ", "blank")):
        assert_refused(api.post("issues/1/comments", body=body), 422, text)
        assert_refused(api.patch(path, body=body), 422, text)
    assert [comment.body for comment in issue.comments] == [longest]
    assert api.patch("issues/comments/1", body="Hi").status_code == 404
