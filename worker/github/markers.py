"""The identifiers by which the App recognises its own posts and checks, and the merge queue's branches.

A marker is an HTML comment, which GitHub does not display. It counts only on a post's first line, because
that line never holds other people's text. Markers and external ids are a stored format: posts and checks
outlive the release that made them.
"""

import re

CHECK_NAME = "Pullwright"

_MERGE_QUEUE_BRANCH = re.compile(
    r"(?:refs/heads/)?gh-readonly-queue/.+/pr-([1-9][0-9]{0,17})-[0-9a-f]{40,64}"
)


def marker(kind: str, key: str) -> str:
    return f"<!-- pullwright:{kind}:{key} -->"


def reply_marker(key: int | str) -> str:
    """Return a reply's marker. `key` is the answered comment's id, or names a message that is sent once."""
    return marker("reply", str(key))


def with_markers(body: str, *markers: str) -> str:
    return f"{''.join(markers)}\n\n{body}"


def has_marker(body: str, wanted: str) -> bool:
    return wanted in body.partition("\n")[0]


def finding_id_of(body: str) -> str | None:
    """Return the id of the finding that a comment was posted for, if any."""
    match = re.match(r"<!-- pullwright:finding:(\w+) -->", body)
    return match[1] if match else None


def check_external_id(number: int, run_id: str) -> str:
    """Return the `external_id` for a review's check run.

    It holds the pull request's number because, for a fork, GitHub's events about a check leave that out.
    """
    return f"{number}:{run_id}"


def pull_number_of_check(external_id: str) -> int | None:
    match = re.match(r"([0-9]{1,18}):", external_id)
    return int(match[1]) if match else None


def run_id_of_check(external_id: str) -> str:
    return external_id.partition(":")[2]


def is_review_check(name: str, external_id: str | None) -> bool:
    return name == CHECK_NAME and bool(pull_number_of_check(external_id or ""))


def group_external_id(number: int) -> str:
    """Return the `external_id` for the check run of a merge group that ends with this pull request."""
    return f"group:{number}"


def pull_number_of_group(external_id: str) -> int | None:
    match = re.fullmatch(r"group:([0-9]{1,18})", external_id)
    return int(match[1]) if match else None


def pull_number_of_queue_branch(branch: str) -> int | None:
    """Return the pull request for which GitHub's merge queue made this branch.

    Nothing else in a `merge_group` event names a pull request.
    """
    match = _MERGE_QUEUE_BRANCH.fullmatch(branch)
    return int(match[1]) if match else None
