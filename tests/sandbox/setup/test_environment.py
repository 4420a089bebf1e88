"""What setup produces, and how other trees get it."""

import json
from contextlib import closing

import pytest

from tests.sandbox.support import CachedRepo
from tests.support.repos import git, make_repo, write

FILES = {"kept": "1", "rewritten": "1", "changed": "1", "lib/own": "1"}
SETUP = """
mkdir -p deps/a; echo dep >deps/a/f; echo made >lib/made; ln -s /etc/hosts link; mkfifo deps/pipe
printf 1 >rewritten; printf 2 >changed; echo tool >$VIRTUAL_ENV/tool; chmod 000 deps/a/f
"""


async def test_with_nothing_to_install_there_is_no_setup(prepare, tree):
    environment = await prepare({"src/mine.py": "print('imported')"}, env={"MODE": "test"})
    assert environment.setup is None
    assert (await environment.run(tree, "python -c 'import mine'; echo $MODE")).output == "imported\ntest\n"


async def test_a_failed_setup_returns_its_result(prepare):
    environment = await prepare({}, setup="echo why; false\necho never")
    setup = environment.setup
    assert (setup.command, setup.exit_code, setup.output) == ("echo why; false\necho never", 1, "why\n")


async def test_setups_downloads_are_cached_on_disk_and_not_kept(prepare, tree):
    setup = "mkdir $XDG_CACHE_HOME; touch $XDG_CACHE_HOME/download; stat -c %d $XDG_CACHE_HOME $VIRTUAL_ENV ~"
    environment = await prepare({"a.py": ""}, setup=setup)
    cache, dependencies, home = environment.setup.output.split()
    assert cache == dependencies != home
    assert not list(environment.folder.rglob("download"))


async def test_only_paths_that_setup_created_or_changed_count_as_produced(prepare):
    environment = await prepare(FILES, setup=SETUP)
    paths = [*FILES, "lib", "lib/", "lib/made", "deps", "deps/", "deps/later", "deps2", "link"]
    produced = [path for path in paths if environment.produced(path)]
    assert produced == ["changed", "lib/made", "deps", "deps/", "deps/later", "link"]


async def test_no_command_alters_what_another_tree_gets(prepare, tree, scratch):
    environment = await prepare(FILES, setup=SETUP)
    made = "deps/a/f lib/made $VIRTUAL_ENV/tool"
    spoil = f"chmod 644 deps/a/f; cat {made}; tee {made} <kept >/dev/null"
    assert "Read-only file system" in (await environment.run(tree, spoil)).output
    for other in (scratch / "second", scratch / "third"):
        write(other, FILES)
        await environment.copy_setup_output(other)
        assert (other / "changed").read_text() == "2"
        assert (other / "link").is_symlink()
        assert (await environment.run(other, spoil)).output.startswith("dep\nmade\ntool\n")


async def test_copying_setup_output_follows_no_symlink(prepare, scratch):
    environment = await prepare(FILES, setup=SETUP)
    outside, other = scratch / "outside", scratch / "other"
    write(outside, {"file": "mine"})
    other.mkdir()
    for name, target in {"lib": outside, "deps": outside, "changed": outside / "file"}.items():
        (other / name).symlink_to(target)
    await environment.copy_setup_output(other)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "mine"}
    assert (other / "deps/a").is_dir()


async def test_an_edit_of_the_same_size_and_time_is_run(prepare, tree):
    environment = await prepare({})
    script = (
        "for n in 1 2; do echo \"print($n)\" >m.py; touch -d @1000000000 m.py; python -c 'import m'; done"
    )
    assert (await environment.run(tree, script)).output == "1\n2\n"


def project(backend, name, more):
    return f"""
[build-system]
requires = {json.dumps(backend)}
build-backend = "{name}"
[project]
name = "sample"
dynamic = ["version"]
dependencies = ["six"]
{more}
"""


SCM = project(
    ["setuptools", "setuptools-scm"],
    "setuptools.build_meta",
    '[tool.setuptools_scm]\n[tool.setuptools]\npackage-dir = {"" = "lib"}',
)
VCS = project(
    ["hatchling", "hatch-vcs"],
    "hatchling.build",
    '[tool.hatch.version]\nsource = "vcs"',
)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("manifest", "folder", "setup"),
    [(SCM, "lib", "pip install -e ."), pytest.param(VCS, "src", None, marks=pytest.mark.thorough)],
    ids=["setuptools-scm", "hatch-vcs"],
)
async def test_an_editable_install_has_the_tags_version_and_runs_whichever_tree_is_mounted(
    sandbox, tmp_path, manifest, folder, setup
):
    module = f"{folder}/sample/__init__.py"
    clone = make_repo(tmp_path / "clone", {"pyproject.toml": manifest, module: "import six; print('base')"})
    git(clone, "tag", "v1.2.3")
    with closing(await CachedRepo(clone, tmp_path, sandbox, {"setup": setup}).open()) as checkouts:
        async with checkouts.fresh_copy(git(clone, "rev-parse", "HEAD")) as copy:
            script = "cd /; python -c \"import sample, importlib.metadata as m; print(m.version('sample'))\""
            assert (await copy.run(script)).output == "base\n1.2.3\n"
            write(copy.root, {module: "import six; print('other')"})
            assert (await copy.run(script)).output == "other\n1.2.3\n"
