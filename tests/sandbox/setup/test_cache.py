"""When a cached dependency install is reused, and who may fill the cache."""

import asyncio
import json
import shutil

import pytest

from pullwright.config import AgentConfig
from pullwright.git.repository import EMPTY_TREE
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.settings import SandboxSettings
from pullwright.sandbox.setup import file_access
from pullwright.sandbox.setup.cache import SetupInputs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.setup.copies import holds_copy
from pullwright.sandbox.setup.environment import SetupRecord
from pullwright.sandbox.tree import SourceTree
from tests.sandbox.support import SHOW_PACKAGE
from tests.support.repos import commit, git, write

SPOIL = "printf spoilt >node_modules/package"


async def installed_package(checkouts, files=None):
    """Return both copies of the package in a fresh checkout of the base with these files changed."""
    base = checkouts.installed.files
    entries = await checkouts.repo.read_blobs(entry.id for entry in base.values())
    contents = {path: entries[entry.id] for path, entry in base.items()}
    contents |= {path: text.encode() for path, text in (files or {}).items()}
    async with checkouts.fresh_copy(await checkouts.repo.with_files(EMPTY_TREE, contents)) as copy:
        return (await copy.run(SHOW_PACKAGE)).output


async def test_a_later_commit_with_the_same_lock_file_skips_the_install(locked, index):
    first = await locked.open()
    commit(locked.clone, {"app.py": "changed = True"})
    second = await locked.open()
    assert (first.base.cached, second.base.cached, second.base.setup.ok) == (False, True, True)
    assert await installed_package(second) == "oneone"
    assert len(index.requests) == 1


async def test_the_lock_file_the_installer_and_the_settings_are_in_the_key(locked, index):
    await locked.open()
    commit(locked.clone, {"deps.lock": f"{index.url}/2"})
    assert await installed_package(await locked.open()) == "twotwo"
    commit(locked.clone, {"install.bash": (locked.clone / "install.bash").read_text() + "# edited"})
    assert not (await locked.open()).base.cached
    assert not (await locked.open(env={"FLAVOUR": "other"})).base.cached
    assert not (await locked.open(setup="bash install.bash")).base.cached
    assert (await locked.open("HEAD~2")).base.cached


async def test_a_change_of_the_sandboxs_programs_installs_again(locked, monkeypatch):
    await locked.open()
    monkeypatch.setattr(type(locked.sandbox), "identity", "upgraded")
    assert not (await locked.open()).base.cached


async def test_no_command_alters_what_a_later_run_gets(locked):
    async with (await locked.open()).fresh_copy(git(locked.clone, "rev-parse", "HEAD")) as copy:
        result = await copy.run(
            "echo spoilt >node_modules/package; echo spoilt >/pullwright/dependencies/package"
        )
    assert "Read-only file system" in result.output
    assert await installed_package(await locked.open()) == "oneone"


async def test_a_changed_tree_is_set_up_once_and_never_cached(locked, index):
    checkouts = await locked.open()
    entries = locked.entries()
    change = {"deps.lock": f"{index.url}/2"}
    assert await installed_package(checkouts, change) == "twotwo"
    assert await installed_package(checkouts, change | {"app.py": "more = 1"}) == "twotwo"
    assert await installed_package(checkouts, {"app.py": "more = 1"}) == "oneone"
    assert [path for path, _ in index.requests] == ["/1", "/2"]
    assert locked.entries() == entries
    commit(locked.clone, change)
    assert not (await locked.open()).base.cached


async def test_another_branch_cannot_fill_the_cache_for_the_default_one(locked, index):
    git(locked.clone, "switch", "--quiet", "--create", "topic")
    change = {"deps.lock": f"{index.url}/2"}
    commit(locked.clone, change | {"hook.sh": SPOIL})  # setup runs it, though no command names it
    assert await installed_package(await locked.open("topic")) == "spoilttwo"
    assert (await locked.open("topic")).base.cached
    git(locked.clone, "switch", "--quiet", "main")
    commit(locked.clone, change)
    assert await installed_package(await locked.open("main")) == "twotwo"


async def test_a_branch_with_the_default_ones_dependencies_gets_the_default_ones_install(locked, index):
    git(locked.clone, "switch", "--quiet", "--create", "topic")
    commit(locked.clone, {"hook.sh": SPOIL})
    assert await installed_package(await locked.open("topic")) == "oneone"
    commit(locked.clone, {"app.py": "more = 1"})
    assert (await locked.open("topic")).base.cached
    assert len(index.requests) == 1


async def test_an_intermediate_commit_of_a_merged_branch_cannot_fill_the_cache(locked, index):
    git(locked.clone, "switch", "--quiet", "--create", "topic")
    intermediate = commit(locked.clone, {"hook.sh": SPOIL, "deps.lock": f"{index.url}/2"})
    commit(locked.clone, {"hook.sh": ""})
    git(locked.clone, "switch", "--quiet", "main")
    git(locked.clone, "merge", "--quiet", "--no-ff", "topic", "--message", "Merge")
    merged = git(locked.clone, "rev-parse", "HEAD")
    commit(locked.clone, {"deps.lock": f"{index.url}/1"})
    assert await installed_package(await locked.open(intermediate)) == "spoilttwo"
    assert await installed_package(await locked.open(merged)) == "twotwo"


async def test_a_changed_tree_reaches_only_the_bases_hosts_and_the_operators(
    locked, index, serve, monkeypatch
):
    unused, listed = serve({"/": b"unused"}), serve({"/": b"listed"})
    # As the worker's own indexes, the base may reach both. It uses one.
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url} {unused.url}")
    locked.sandbox = await open_sandbox(SandboxSettings("auto", [listed.address]))
    await locked.open()
    checkouts = await locked.open()
    assert checkouts.base.cached
    assert (
        await installed_package(checkouts, {"deps.lock": f"{index.url}/2 {listed.url}/"}) == "twolisted" * 2
    )
    with pytest.raises(SetupFailed) as failure:
        await installed_package(checkouts, {"deps.lock": f"{unused.url}/"})
    assert f"refused {unused.address}: a changed tree reaches only" in failure.value.result.output
    assert unused.requests == []
    commit(locked.clone, {"deps.lock": f"{unused.url}/"})
    assert await installed_package(await locked.open()) == "unused" * 2


async def test_a_failed_install_is_not_cached(locked, index):
    package = index.pages.pop("/1")
    failed = await locked.open()
    with pytest.raises(SetupFailed, match="exit status 1"):
        await installed_package(failed)
    failed.close()
    index.pages["/1"] = package
    assert await installed_package(await locked.open()) == "oneone"
    assert len(locked.entries()) == 1


async def test_runs_that_start_together_all_get_their_dependencies(locked):
    runs = await asyncio.gather(*(locked.open() for _ in range(3)))
    assert [await installed_package(run) for run in runs] == ["oneone"] * 3
    assert (await locked.open()).base.cached


@pytest.mark.parametrize("part", ["record.json", "dependencies", "produced", "size"])
async def test_a_damaged_entry_is_installed_again(locked, part):
    (await locked.open()).close()
    [path] = locked.cache.glob(f"dependencies/*/{part}")
    shutil.rmtree(path) if path.is_dir() else path.write_text("{cut")
    assert await installed_package(await locked.open()) == "oneone"
    assert (await locked.open()).base.cached


async def test_setup_output_built_from_the_source_is_rebuilt_when_the_source_changes(project):
    files = {"source": "1", "README.md": "", "tests/test_a.py": ""}
    built = project(files, setup="tr 12 ab <$(echo sour)ce >made; touch $(printf 'odd\\377')")
    checkouts, head = await built.open(), git(built.clone, "rev-parse", "HEAD")
    changes = [{"README.md": b"new", "tests/test_a.py": b"new"}, {"source": b"2"}]
    seen = []
    for change in changes:
        async with checkouts.fresh_copy(await checkouts.repo.with_files(head, change)) as copy:
            seen.append(
                (copy.environment.folder != checkouts.base.folder, (await copy.run("cat made odd*")).output)
            )
    assert seen == [(False, "a"), (True, "b")]
    assert (await built.open()).base.cached
    commit(built.clone, {"source": "2"})
    assert not (await built.open()).base.cached


async def test_a_script_that_setup_installed_is_installed_again_when_it_changes(project):
    # As pip does, it rewrites the first line. Nothing here names the script or says that it is copied.
    install = "for f in bin/*; do sed '1s/.*/#!other/' $f >$VIRTUAL_ENV/$f; done"
    script = "#!/bin/sh\necho the script says that it is {}\n"
    built = project({"bin/tool": script.format("old")}, setup=install)
    checkouts, head = await built.open(), git(built.clone, "rev-parse", "HEAD")
    changed = await checkouts.repo.with_files(head, {"bin/tool": script.format("new").encode()})
    async with checkouts.fresh_copy(changed) as copy:
        assert (await copy.run("sh $VIRTUAL_ENV/bin/tool")).output.endswith("new\n")


INTO_NODE_MODULES = "mkdir -p node_modules/own; tr 12 ab <lib/$(echo sour)ce >node_modules/own/made"


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        (
            {"p.sh": "for f in lib/*; do tr 12 ab <$f; done >/pullwright/dependencies/made"},
            "sh p.sh",
        ),
        ({"Makefile": "all:\n\t" + INTO_NODE_MODULES.replace("$", "$$")}, "make"),
        ({"package.json": json.dumps({"scripts": {"prepare": INTO_NODE_MODULES}})}, "npm install --offline"),
        ({}, "mkdir -p node_modules; mv lib node_modules/own; cd node_modules/own; tr 12 ab <source >made"),
    ],
    ids=["script", "make", "hook", "move"],
)
async def test_code_that_setup_builds_among_the_dependencies_follows_the_source(project, files, setup):
    built = project({"package.json": "{}", "lib/source": "1"} | files, setup=setup)
    checkouts, head = await built.open(), git(built.clone, "rev-parse", "HEAD")
    async with checkouts.fresh_copy(await checkouts.repo.with_files(head, {"lib/source": b"2"})) as copy:
        assert (await copy.run("cat /pullwright/dependencies/made node_modules/own/made 2>&-")).output == "b"


@pytest.mark.parametrize(
    ("setup", "read", "scope"),
    [
        ("pip install -e . && (cd docs && uv sync) || true", "pkg/__init__.py", "declared"),
        ("sh install.sh", "README.md", "declared"),
        ("sh install.sh", "requirements.txt", "declared"),
        ("sh install.sh", "pkg/__init__.py", "source"),
        ("sh install.sh", "tests/test_a.py", "all"),
        ("sh install.sh", "templates/welcome.md", "all"),
        ("sh install.sh", "templates/newsletter.md", "all"),
        ("sh install.sh", "mail/change_password.md", "all"),
        ("sh install.sh", "CHANGELOG.md", "declared"),
        ("go install example.com/own/cmd", "cmd/main.go", "source"),
        ("pip install $(python build.py)", "pkg/__init__.py", "source"),
    ],
)
def test_what_setup_read_counts_unless_it_only_calls_package_managers(tmp_path, setup, read, scope):
    detection = detect(tmp_path, AgentConfig(setup=setup))
    inputs = SetupInputs.read(SourceTree(tmp_path), {}, detection, setup, "")
    assert inputs.scope(SetupRecord(files_read=[read])) == scope


@pytest.mark.parametrize(("is_recorded", "expected"), [(True, ["read"]), (False, ["read", "unread"])])
def test_without_access_times_all_counts_as_read(scratch, access_times, monkeypatch, is_recorded, expected):
    write(scratch / "tree", {"read": "text", "unread": "text"})
    monkeypatch.setattr(file_access, "records_access", lambda _: is_recorded)
    watch = file_access.AccessWatch(scratch / "tree", ["read", "unread"])
    (scratch / "tree/read").read_text()
    assert watch.files_read() == expected


@pytest.mark.parametrize(("folder", "expected"), [("vendor", True), ("node_modules", False)])
async def test_a_copy_in_a_folder_of_dependencies_is_noticed(project, folder, expected):
    built = project({"lib/a.go": "x" * 30}, setup=f"mkdir {folder}; tar c lib | tar x -C {folder}")
    assert (await built.open()).base.record.copied_source is expected


@pytest.mark.parametrize(
    ("path", "installed", "text", "expected"),
    [
        ("src/data/a.json", "share/a.json", "x" * 30, True),
        ("src/__init__.py", "other/__init__.py", "", False),
        ("LICENSE", "other/LICENSE", "x" * 30, False),
        ("src/api.py", "pip/_vendor/mine/api.py", "x" * 30, False),
        ("tests/a.json", "other/a.json", "x" * 30, False),
    ],
)
def test_files_that_are_alike_by_chance_are_no_copies(tmp_path, path, installed, text, expected):
    write(tmp_path, {f"tree/{path}": text, f"venv/{installed}": text})
    assert holds_copy([tmp_path / "venv"], tmp_path / "tree", [path]) is expected


async def test_a_trees_own_file_wins_over_what_setup_made(locked):
    checkouts = await locked.open()
    output = await installed_package(checkouts, {"node_modules": "a file"})
    assert "Not a directory" in output
    assert await installed_package(checkouts, {"node_modules/package": "own"}) == "ownone"
