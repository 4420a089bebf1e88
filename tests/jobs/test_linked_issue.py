"""Finding the issue that a pull request's description links to."""

import pytest

from worker.jobs.review.incremental import linked_issue_number


@pytest.mark.parametrize(
    ("description", "number"),
    [
        ("Fixes #12.", 12),
        ("See #3\n\nCLOSES: acme/shop#4", 4),
        ("Resolves https://github.com/Acme/Shop/issues/5", 5),
        ("Fixes other/repo#6", None),
        ("<!-- Write: Fixes #123 -->", None),
        ("prefixes #7", None),
    ],
)
def test_the_linked_issue_is_one_of_the_same_repository(description, number):
    assert linked_issue_number(description, "acme/shop") == number
