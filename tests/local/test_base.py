"""A checkout with no base to compare with is an error, and the fetch that it names gets one."""

import re
import shlex

import pytest

from app.cli.review.reviewer import ReviewTarget, open_inputs
from pullwright.errors import UsageError
from tests.support.repos import commit, git, make_repo, write

FETCH = "fetch --quiet --no-tags"
NEW = "init --quiet --initial-branch=master .; remote add origin URL"
TOPIC = "+refs/heads/topic:refs/remotes/origin/topic"
CHECKOUTS = {
    "depth 1": "clone --depth=1 --branch=topic URL .",
    "deeper": "clone --depth=3 --branch=topic URL .",
    "single branch": "clone --single-branch --branch=topic URL .",
    "another remote": "clone --depth=1 --origin=up --branch=topic URL .; checkout --detach",
    "no merge base": "clone --depth=1 --no-single-branch --branch=topic URL .",
    "detached": "clone --single-branch --branch=topic URL .; checkout --detach",
    "a tag": "clone --depth=1 --branch=candidate URL .",
    "actions, push": f"{NEW}; {FETCH} --depth=1 origin {TOPIC}; checkout -B topic origin/topic",
    "actions, pull request": (
        f"{NEW}; {FETCH} --depth=1 origin +refs/pull/7/merge:refs/remotes/pull/7/merge; checkout pull/7/merge"
    ),
    "gitlab": f"{NEW}; {FETCH} --depth=20 origin {TOPIC} +topic:refs/pipelines/9; checkout refs/pipelines/9",
    "one commit": f"{NEW}; {FETCH} --depth=1 origin refs/pull/7/merge; reset --hard FETCH_HEAD",
    "one branch in full": f"{NEW}; {FETCH} origin topic; reset --hard FETCH_HEAD",
    "one branch checked out": f"{NEW}; {FETCH} origin topic; checkout topic",
    "one branch under another name": f"{NEW}; {FETCH} origin topic; checkout -b build FETCH_HEAD",
    "one ref in full": f"{NEW}; {FETCH} origin refs/pull/7/merge; reset --hard FETCH_HEAD",
}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    folder = make_repo(tmp_path_factory.mktemp("origin"), {"a.py": "a = 1\n"})
    git(folder, "tag", "v1")
    git(folder, "checkout", "--quiet", "-b", "topic")
    commit(folder, {"b.py": "b = 1\n"})
    git(folder, "tag", "candidate", commit(folder, {"c.py": "c = 1\n"}))
    git(folder, "checkout", "--quiet", "--detach", "v1")
    git(folder, "update-ref", "refs/pull/8/head", commit(folder, {"replaced.py": "x = 1\n"}))
    git(folder, "checkout", "--quiet", "main")
    commit(folder, {"later.py": "x = 1\n"})
    git(folder, "checkout", "--quiet", "--detach")
    git(folder, "merge", "--quiet", "--no-edit", "topic")
    git(folder, "update-ref", "refs/pull/7/merge", "HEAD")
    git(folder, "checkout", "--quiet", "main")
    return folder


def check_out(folder, origin, commands):
    for command in commands.split("; "):
        git(folder, *(origin.as_uri() if word == "URL" else word for word in command.split()))
    return folder


async def changed(clone, base=None, head=None, watch=False):
    async with open_inputs(ReviewTarget(clone, [], base=base, head=head, watch=watch)) as inputs:
        return [file.path for file in (await inputs.read())[0].files]


async def follow_advice(clone, **options):
    with pytest.raises(UsageError) as error:
        await changed(clone, **options)
    git(clone, *shlex.split(re.search("`git (fetch .*?)`", str(error.value))[1]))


@pytest.mark.parametrize("name", CHECKOUTS)
async def test_a_ci_checkout_says_what_to_fetch(origin, tmp_path, name):
    clone = check_out(tmp_path, origin, CHECKOUTS[name])
    write(clone, {"build.log": "What a build leaves is not the change.\n"})
    with pytest.raises(UsageError, match="no base to compare with"):
        await changed(clone, watch=True)
    (clone / "build.log").unlink()
    with pytest.raises(UsageError, match="no base to compare with"):
        await changed(clone, head="HEAD")
    await follow_advice(clone)
    assert await changed(clone) == ["b.py", "c.py"]


@pytest.mark.parametrize(
    "base", ["main", "origin/main", "refs/heads/main", "v1", "HEAD~2", "pull/8/head", "SHA"]
)
async def test_a_base_that_was_not_fetched_works_after_the_fetch(origin, tmp_path, base):
    clone = check_out(tmp_path, origin, CHECKOUTS["actions, push"])
    base = git(origin, "rev-parse", "refs/pull/8/head") if base == "SHA" else base
    await follow_advice(clone, base=base)
    assert await changed(clone, base) == ["b.py", "c.py"]


@pytest.mark.parametrize("commands", ["clone --depth=1 URL .", "clone --single-branch URL ."])
async def test_an_incomplete_clone_of_the_default_branch_has_only_its_edits(origin, tmp_path, commands):
    clone = check_out(tmp_path, origin, commands)
    assert await changed(clone, watch=True) == []
    write(clone, {"a.py": "a = 2\n"})
    assert await changed(clone) == ["a.py"]
    git(clone, "checkout", ".")
    await follow_advice(clone)
    assert await changed(clone, "HEAD~1") == ["later.py"]


async def test_a_detached_head_needs_commits_of_its_own(origin, tmp_path):
    clone = check_out(tmp_path, origin, "clone URL .")
    assert await changed(clone) == []
    git(clone, "checkout", "--detach")
    with pytest.raises(UsageError, match=r"origin/main already has every commit of HEAD.*--base"):
        await changed(clone)
    git(clone, "checkout", "origin/topic")
    assert await changed(clone) == ["b.py", "c.py"]


@pytest.mark.parametrize("remote", [False, True])
async def test_a_new_repository_needs_no_base_for_what_is_uncommitted(origin, tmp_path, remote):
    clone = check_out(tmp_path, origin, "init --initial-branch=work" + "; remote add origin URL" * remote)
    write(clone, {"a.py": "a = 1\n"})
    assert await changed(clone) == ["a.py"]
    commit(clone, {})
    with pytest.raises(UsageError, match=r"no default branch.*--base"):
        await changed(clone)
    write(clone, {"b.py": "b = 1\n"})
    assert await changed(clone) == ["b.py"]
