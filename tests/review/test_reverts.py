"""Detection of what a push reverted in a pull request, with real git."""

import pytest

from pullwright.git.local import LocalRepository
from pullwright.review.history.fingerprints import hunks_to_review
from pullwright.review.history.rebase import HeadSnapshot, RebasedHistory, RevertDetector
from pullwright.review.history.state import ReviewHistory
from pullwright.review.inputs import Change
from tests.review.support import answer, numbered, prompts, run_review
from tests.support.calculator import fake_token
from tests.support.repos import commit, git, make_repo

BASE = numbered(60)
START = {"a.py": BASE, "old.py": numbered(9, "old")}


def edited(**lines):
    """Replace lines of BASE: `_10="x\
    "` replaces line 10.
    """
    text = BASE
    for name, line in lines.items():
        text = text.replace(f"value_{name[1:]} = {name[1:]}\n", line)
    return text


ROUTE = {"_40": "route()\n"}
CHECK = {"_10": "value_10 = 10\ncheck()\n"}
BOTH = {"a.py": edited(**ROUTE, **CHECK)}
ONLY_ROUTE = {"a.py": edited(**ROUTE)}


async def compare(folder, first, second, new_base=None):
    """Both pushes are given as edits of their base."""
    clone = make_repo(folder / "clone", START)
    base = git(clone, "rev-parse", "HEAD")
    old_head = commit(clone, first)
    git(clone, "reset", "--hard", base)
    later_base = commit(clone, new_base) if new_base else base
    head = commit(clone, second)
    repo = await (await LocalRepository.open(clone)).borrow(folder / "git")
    previous, change = (
        await Change.between(repo, base, old_head),
        await Change.between(repo, later_base, head),
    )
    snapshot = HeadSnapshot(
        change, {file.path: await change.read(file.path) or b"" for file in previous.files}
    )
    rebased = RebasedHistory(ReviewHistory(base=base, patch=HeadSnapshot(previous).patch), snapshot)
    return RevertDetector(previous, rebased), hunks_to_review(rebased.reviewed_patch, snapshot.patch), change


@pytest.mark.parametrize(
    ("first", "second", "new_base", "reverted"),
    [
        (BOTH, ONLY_ROUTE, None, ["+check()"]),
        (BOTH, {"a.py": edited(**ROUTE, _25="other()\n")}, None, ["+check()"]),
        (BOTH, ONLY_ROUTE, {"b.py": "b = 1\n"}, ["+check()"]),
        (BOTH, {"a.py": "import os\n" + edited(**ROUTE)}, {"a.py": "import os\n" + BASE}, ["+check()"]),
        (ONLY_ROUTE | {"auth.py": "check()\n"}, ONLY_ROUTE, None, ["+check()"]),
        ({"a.py": edited(**ROUTE, _10="")}, ONLY_ROUTE, None, ["-value_10 = 10"]),
        (ONLY_ROUTE | {"old.py": None}, ONLY_ROUTE, None, [f"-old_{n} = {n}" for n in range(1, 10)]),
        (ONLY_ROUTE | {"old.py": None, "new.py": START["old.py"]}, ONLY_ROUTE, None, []),
        ({"a.py": edited(**ROUTE, _10="", _11="value_11 = 11\nvalue_10 = 10\n")}, ONLY_ROUTE, None, []),
    ],
    ids=[
        "a hunk",
        "beside a new hunk",
        "in a rebase",
        "in a rebase that shifts it",
        "a new file",
        "a removed line",
        "a removed file",
        "a rename",
        "a new order",
    ],
)
async def test_a_revert_is_detected(tmp_path, first, second, new_base, reverted):
    reverts, to_review, _ = await compare(tmp_path, first, second, new_base)
    assert reverts.has_reverts_outside(to_review)
    assert [line.sign + line.text for each in reverts.reverted_lines() for line in each.lines] == reverted


@pytest.mark.parametrize(
    ("first", "second", "new_base", "reverted"),
    [
        (BOTH, {"a.py": edited(**CHECK, _40="route(2)\n")}, None, ["+route()"]),
        (BOTH, BOTH, {"a.py": edited(**CHECK)}, []),
        (ONLY_ROUTE | {"auth.py": "check()\n"}, ONLY_ROUTE, {"auth.py": "check()\n"}, []),
        (ONLY_ROUTE | {"old.py": None}, ONLY_ROUTE, {"old.py": None}, []),
        (BOTH, {"a.py": None, "b.py": BOTH["a.py"]}, None, []),
    ],
    ids=["an edit", "a hunk that was merged", "a file that was merged", "a merged removal", "a rename"],
)
async def test_an_edit_or_a_merge_into_the_base_is_not_a_revert(tmp_path, first, second, new_base, reverted):
    reverts, to_review, _ = await compare(tmp_path, first, second, new_base)
    assert not reverts.has_reverts_outside(to_review)
    assert [line.sign + line.text for each in reverts.reverted_lines() for line in each.lines] == reverted


async def test_the_model_sees_reverted_lines_but_no_secret_or_private_file(tmp_path, server):
    token = fake_token()
    first = ONLY_ROUTE | {"auth.py": f"check('{token}')\n", "private/list.py": "customers = 1\n"}
    reverts, _, change = await compare(tmp_path, first, ONLY_ROUTE)
    server.script(answer())
    await run_review(change, server, {"exclude": ["private"]}, reverted=list(reverts.reverted_lines()))
    assert "In auth.py:\n+check('[masked]')" in prompts(server)
    assert [word for word in (token, "customers", "list.py") if word in prompts(server)] == []
