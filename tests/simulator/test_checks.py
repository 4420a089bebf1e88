from tests.simulator.support import assert_refused
from tests.support.repos import commit

NOTE = {"path": "cart.py", "start_line": 1, "end_line": 1, "annotation_level": "notice", "message": "Look"}
BUTTON = {"label": "Fix", "identifier": "fix", "description": "Fix it"}


def output(**changes):
    return {"title": "Title", "summary": "Summary", **changes}


def test_a_conclusion_completes_a_run_and_annotations_append(repo, api, pull):
    created = api.post("check-runs", name="Review", head_sha=pull.head_sha, external_id="run-1")
    assert (created.status_code, created.json()["status"]) == (201, "queued")
    assert [about["number"] for about in created.json()["pull_requests"]] == [1]
    path = f"check-runs/{created.json()['id']}"

    api.patch(path, status="in_progress", output=output(annotations=[NOTE] * 50))
    done = api.patch(path, conclusion="neutral", output=output(title="Done", annotations=[NOTE])).json()

    [check] = repo.check_runs
    assert (check.status, check.conclusion, check.external_id) == ("completed", "neutral", "run-1")
    assert (check.output.title, done["output"]["annotations_count"]) == ("Done", 51)
    assert done["completed_at"] >= done["started_at"]
    assert api.patch("check-runs/1", status="queued").status_code == 404


def test_an_invalid_check_run_is_rejected_without_any_effect(repo, api, pull):
    good = {"name": "Review", "head_sha": pull.head_sha}
    created = api.post("check-runs", **good, output=output(summary="x" * 65_535)).json()
    for change, text in (
        ({"status": "completed"}, '"conclusion" wasn\'t supplied'),
        ({"completed_at": "2026-01-01T00:00:00Z"}, '"conclusion" wasn\'t supplied'),
        ({"conclusion": "stale"}, "conclusion"),
        ({"status": "waiting"}, "status"),
        ({"started_at": "noon"}, "started_at"),
        ({"output": {"title": "Title"}}, "summary"),
        ({"output": {"summary": "Summary"}}, "title"),
        ({"output": output(summary="é" * 32_768)}, "summary exceeds a maximum bytesize of 65535"),
        ({"output": output(text="x" * 65_536)}, "text exceeds a maximum bytesize of 65535"),
        ({"output": output(annotations=[NOTE] * 51)}, "annotations"),
        ({"output": output(annotations=[NOTE | {"title": "x" * 256}])}, "title"),
        ({"output": output(annotations=[NOTE | {"message": "x" * 65_536}])}, "message"),
        ({"output": output(annotations=[NOTE | {"end_line": 2, "start_column": 1}])}, "single line"),
        ({"actions": [BUTTON] * 4}, "actions"),
        ({"actions": [BUTTON | {"label": "x" * 21}]}, "label"),
    ):
        assert_refused(api.post("check-runs", **good | change), 422, text)
        assert_refused(api.patch(f"check-runs/{created['id']}", **change), 422, text)
    for sha in ("f" * 40, "main"):
        assert_refused(api.post("check-runs", name="Review", head_sha=sha), 422, "No commit found for SHA")
    assert_refused(api.post("check-runs", head_sha=pull.head_sha), 422, '"name" wasn\'t supplied')
    assert api.get("commits/feature/check-runs", filter="all").json()["check_runs"] == [created]


def test_lists_show_the_latest_run_of_each_name_unless_asked(github, repo, api, clone):
    sha = repo.push(clone, commit(clone, {"more": ""}), "agent/1")
    old, lint, new = (
        api.post("check-runs", name=name, head_sha=sha).json()["id"] for name in ("Review", "Lint", "Review")
    )

    def ids(ref=sha, **query):
        return [check["id"] for check in api.get(f"commits/{ref}/check-runs", **query).json()["check_runs"]]

    assert ids() == ids("agent/1") == ids("heads/agent/1") == ids(app_id=github.app_id) == [new, lint]
    assert ids(check_name="Review", filter="all") == [new, old]
    assert ids("main") == ids(app_id=1) == ids(status="completed") == []
    page = api.get(f"commits/{sha}/check-runs", filter="all", per_page=2)
    assert (page.json()["total_count"], len(page.json()["check_runs"])) == (3, 2)
    assert [check["id"] for check in api.get(page.links["next"]["url"]).json()["check_runs"]] == [old]
    assert_refused(api.get("commits/absent/check-runs"), 422, "No commit found")


def test_a_run_on_a_fork_names_no_pull_request(repo, api, clone):
    pull = repo.open_pull(clone, commit(clone, {"more": ""}), fork=True)
    assert api.post("check-runs", name="Review", head_sha=pull.head_sha).json()["pull_requests"] == []
