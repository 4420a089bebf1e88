"""Setup, its cache and the rule for a changed tree, on every back end."""

from dataclasses import replace

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.setup.checkouts import SetupFailed
from tests.sandbox.support import CachedRepo
from tests.support.repos import git, make_repo

SETUP = """
python3 -c "import urllib.request as r; print(r.urlopen(open('deps.lock').read()).read().decode())" >got
mkdir node_modules; cat got >node_modules/package; cat got >/pullwright/dependencies/package; rm got
"""
SHOW = (
    "cat node_modules/package /pullwright/dependencies/package; touch /pullwright/dependencies/x 2>/dev/null"
)


async def test_an_install_is_cached_read_only_and_redone_for_a_change(settings, scratch, serve):
    index, other = serve({"/1": b"one", "/2": b"two"}), serve({})
    sandbox = await open_sandbox(replace(settings, hosts=[index.address]))
    clone = make_repo(scratch / "clone", {"deps.lock": f"{index.url}/1"})
    project, base = CachedRepo(clone, scratch, sandbox, {"setup": SETUP}), git(clone, "rev-parse", "HEAD")
    first = await project.open()
    assert first.base.setup.ok, first.base.setup.output
    checkouts = await project.open()

    async def installed(url):
        async with checkouts.fresh_copy(
            await checkouts.repo.with_files(base, {"deps.lock": url.encode()})
        ) as copy:
            result = await copy.run(SHOW)
            return result.output.split(), result.ok

    assert await installed(f"{index.url}/1") == (["one", "one"], False)
    assert await installed(f"{index.url}/2") == (["two", "two"], False)
    assert [path for path, _ in index.requests] == ["/1", "/2"]
    with pytest.raises(SetupFailed) as failure:
        await installed(other.url)
    assert "a changed tree reaches only" in failure.value.result.output
