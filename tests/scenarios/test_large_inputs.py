"""A pull request that exceeds a size limit is reported as partly reviewed or not reviewed."""

from pullwright.input_limits import MAX_DIFF_LINES, MAX_FILE_BYTES
from tests.support.calculator import reviewed


def test_a_large_file_gives_a_partial_review_and_a_large_diff_is_refused(app, project):
    app.model.script(reviewed())
    shop = project()
    pull = shop.review(
        {"big.py": "x" * (MAX_FILE_BYTES + 1), "run.py": "def run(text):\n    return eval(text)\n"}
    )

    (review,) = pull.reviews
    assert [comment.path for comment in review.comments] == ["run.py"]
    assert "Partly reviewed" in review.body
    assert "`big.py`: larger than 10 MB" in review.body
    blocked = shop.check.conclusion
    assert blocked not in ("success", "neutral", "skipped")

    shop.push(pull, {"rows.txt": "\n" * (MAX_DIFF_LINES + 1)})
    assert (shop.check.head_sha, shop.check.conclusion) == (pull.head_sha, blocked)
    assert "The change is too large: its diff has more than 1,000,000 lines." in shop.check.output.summary
    assert (len(pull.reviews), len(app.model.requests)) == (1, 1)


def test_a_large_config_may_hide_an_exclude_so_only_the_rules_run(app, project):
    shop = project({".github/pullwright.yml": "#" * 1_000_000})
    pull = shop.review({"run.py": "def run(text):\n    return eval(text)\n"})
    assert [comment.path for comment in pull.reviews[0].comments] == ["run.py"]
    assert "larger than 100 KB" in shop.check.output.summary
    assert (shop.check.conclusion, app.model.requests) == ("action_required", [])
