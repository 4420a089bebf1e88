"""The agent's tree, as its dependencies change."""

import pytest

from pullwright.agent.workspace import ChangeReverted
from pullwright.sandbox.setup.checkouts import SetupFailed
from tests.sandbox.support import SHOW_PACKAGE, edit
from tests.support.lfs import ATTRIBUTES, pointer, store_in
from tests.support.repos import commit, git, make_repo, write


async def package(workspace):
    return (await workspace.environment.run(workspace.root, SHOW_PACKAGE)).output


async def test_setup_runs_again_when_the_lock_file_is_edited_and_restored(locked, index):
    workspace = await locked.workspace()
    assert await edit(workspace, {"app.py": "edited = 1"}) is None
    write(workspace.root, {"build/mine": "kept", "node_modules/stale": ""})
    assert (await edit(workspace, {"deps.lock": f"{index.url}/2"})).ok
    assert await package(workspace) == "twotwo"
    assert (workspace.root / "build/mine").read_text() == "kept"
    assert not (workspace.root / "node_modules/stale").exists()
    assert await workspace.refresh() is None
    await workspace.capture([], set())
    assert [file.path for file in workspace.changes] == ["app.py", "deps.lock"]
    async with workspace.checkouts.fresh_copy(workspace.tree) as copy:
        assert (copy.root / "node_modules/package").read_text() == "two"
    await workspace.restore(b"")
    await workspace.refresh()
    assert await package(workspace) == "oneone"
    assert len(index.requests) == 2


async def test_after_a_failure_the_old_dependencies_stay_until_the_next_try(locked, index):
    workspace = await locked.workspace()
    assert "404" in (await edit(workspace, {"deps.lock": f"{index.url}/absent"})).output
    assert await edit(workspace, {"app.py": "edited = 1"}) is None
    assert (await package(workspace), len(index.requests)) == ("oneone", 2)
    with pytest.raises(SetupFailed):
        await workspace.checkouts.install(workspace.tree)
    assert (await edit(workspace, {"deps.lock": f"{index.url}/2"})).ok
    assert await package(workspace) == "twotwo"


async def test_a_pull_requests_head_is_a_changed_tree(locked, index):
    base = git(locked.clone, "rev-parse", "HEAD")
    git(locked.clone, "switch", "--quiet", "--create", "topic")
    commit(locked.clone, {"deps.lock": f"{index.url}/2"})
    workspace = await locked.workspace("topic", trusted=base)
    assert await package(workspace) == "twotwo"
    assert await workspace.refresh() is None
    assert len(locked.entries()) == 1


async def test_lfs_files_and_submodules_are_there_but_never_in_the_patch(project, scratch):
    sample = project({".gitattributes": ATTRIBUTES, "a.bin": pointer(b"large"), "b.bin": pointer(b"absent")})
    store_in(sample.clone, b"large")
    library = make_repo(scratch / "library", {"file": "inner"})
    git(sample.clone, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(sample.clone, {})
    workspace = await sample.workspace(setup="echo built >lib/made")
    assert [sentence.split(":")[0] for sentence in workspace.checkouts.warnings] == [
        "The LFS file b.bin is missing"
    ]
    result = await workspace.environment.run(workspace.root, "cat a.bin lib/file lib/made; touch a.bin")
    assert result.output == "largeinnerbuilt\n"
    await workspace.capture([], set())
    assert workspace.patch == b""
    with pytest.raises(ChangeReverted, match=r"a\.bin is stored in Git LFS"):
        await edit(workspace, {"a.bin": "edited"})
    assert (workspace.root / "a.bin").read_text() == "large"
    await edit(workspace, {"a.bin": None})
    assert [(file.path, file.status) for file in workspace.changes] == [("a.bin", "removed")]
