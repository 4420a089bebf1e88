"""Git works on a tree's history under every back end, whichever user its commands run as."""

from contextlib import closing

from tests.sandbox.support import CachedRepo
from tests.support.repos import git, make_repo


async def test_git_describes_a_clean_tree_and_cannot_change_the_shared_history(sandbox, scratch):
    clone = make_repo(scratch / "clone", {"a.txt": "one\n", ".env": "A=1"})
    git(clone, "tag", "v1")
    project = CachedRepo(clone, scratch, sandbox, {"setup": "git describe --tags --dirty"})
    with closing(await project.open()) as checkouts:
        async with checkouts.fresh_copy(git(clone, "rev-parse", "HEAD")) as copy:
            result = await copy.run(
                "git diff-index HEAD; git show HEAD:a.txt; touch /pullwright/history/x 2>&-"
            )
    assert (checkouts.base.setup.output, result.output, result.ok) == ("v1\n", "one\n", False)
