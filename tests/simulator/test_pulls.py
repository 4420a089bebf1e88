import pytest

from app.simulator.errors import SimulatorError
from tests.simulator.support import assert_refused
from tests.support.repos import commit, make_repo


def test_the_app_opens_a_draft(github, repo, api, clone):
    sha = repo.push(clone, commit(clone, {"cart.py": "total = 1\ntax = 0\n"}), "agent/1-tax")
    answer = api.post("pulls", title="Add tax", head="agent/1-tax", base="main", body="Why", draft=True)

    [pull], shown = repo.pulls, answer.json()
    assert answer.status_code == 201
    assert (pull.title, pull.body, pull.draft, pull.user) == ("Add tax", "Why", True, github.bot_login)
    assert (pull.head, pull.head_sha, pull.base) == ("agent/1-tax", sha, "main")
    assert (shown["head"]["sha"], shown["base"]["sha"]) == (sha, repo.branches()["main"])
    assert [shown[name] for name in ("commits", "additions", "deletions", "changed_files")] == [1, 2, 1, 1]


def test_an_invalid_new_pull_request_gets_githubs_error(repo, api, clone, pull, tmp_path):
    repo.push(clone, "HEAD", "free")
    repo.push(clone, "HEAD~", "same")
    repo.push(make_repo(tmp_path / "unrelated", {"other": ""}), "HEAD", "unrelated")
    repo.supports_drafts = False
    good = {"title": "Change", "head": "acme:free", "base": "main"}
    for change, text in (
        ({"head": "feature"}, "A pull request already exists for acme:feature."),
        ({"head": "absent"}, "'field': 'head', 'code': 'invalid'"),
        ({"head": "rival:free"}, "'field': 'head', 'code': 'invalid'"),
        ({"base": "absent"}, "'field': 'base', 'code': 'invalid'"),
        ({"head": "same"}, "No commits between main and same"),
        ({"head": "unrelated"}, "no history in common"),
        ({"draft": True}, "Draft pull requests are not supported in this repository."),
        ({"title": ""}, "'field': 'title'"),
        ({"title": "x" * 257}, "title is too long"),
        ({"body": "x" * 65_537}, "is too long (maximum is 65536 characters)"),
    ):
        assert_refused(api.post("pulls", **good | change), 422, text)
    assert repo.pulls == [pull]
    assert api.post("pulls", **good).status_code == 201
    pull.close()
    assert api.post("pulls", **good | {"head": "feature"}).status_code == 201


def test_a_persons_invalid_pull_request_names_the_cause_and_changes_nothing(repo, clone, pull):
    before = repo.branches()
    with pytest.raises(SimulatorError, match="already exists"):
        repo.open_pull(clone, commit(clone, {"more": ""}))
    with pytest.raises(SimulatorError, match="No commits between main and empty"):
        repo.open_pull(clone, before["main"], branch="empty")
    assert repo.branches() == before


def test_lists_filter_by_head_and_state(repo, api, clone, pull):
    repo.open_pull(clone, "HEAD", branch="feature", author="carol", fork=True)
    repo.open_pull(clone, "HEAD", branch="old").close()

    def numbers(**query):
        return [pull["number"] for pull in api.get("pulls", **query).json()]

    assert (numbers(), numbers(state="closed"), numbers(state="all")) == ([2, 1], [3], [3, 2, 1])
    assert (numbers(head="acme:feature"), numbers(head="carol:feature")) == ([1], [2])
    assert (numbers(head="acme:old"), numbers(head="acme:old", state="all")) == ([], [3])
    assert numbers(head="old") == [2, 1]
    assert (numbers(base="other"), numbers(base="main", direction="asc")) == ([], [1, 2])
    assert api.get("pulls", state="merged").status_code == 422


def test_a_closed_pull_request_follows_its_branch_only_once_reopened(api, clone, pull):
    before = pull.head_sha
    pull.close()
    after = pull.push(clone, commit(clone, {"more": ""}))
    assert api.get("pulls/1").json()["head"]["sha"] == before
    pull.reopen()
    assert api.get("pulls/1").json()["head"]["sha"] == after
