"""The git history that every sandbox gets: what git shows there, and what it must not hold."""

import os
from contextlib import closing

import pytest

from pullwright.config import AgentConfig, RepoConfig
from pullwright.errors import UsageError
from pullwright.git import history
from pullwright.git.local import LocalRepository
from pullwright.git.repository import blob_id
from pullwright.sandbox.setup.checkouts import Checkouts
from tests.rules.secret_examples import MATCHES
from tests.sandbox.support import edit
from tests.support.repos import commit, git, write

NODE = {"package.json": "{}"}  # spares each install the making of a venv
EVERY_OBJECT = "git cat-file --batch-all-objects --batch | tr -d '\\0'"
DESCRIBE = "git describe --tags --dirty"


async def run(checkouts, rev, command, **options):
    async with checkouts.fresh_copy(rev, **options) as copy:
        result = await copy.run(f"set -e -o pipefail; {command}")
    assert result.ok, result.output
    return result.output.strip()


@pytest.fixture
def run_on(scratch, sandbox):
    """Run a command on a commit of a clone, or with no `rev`, on its work tree."""

    async def run_on(clone, command, rev="HEAD", exclude=()):
        local, folder = await LocalRepository.open(clone), scratch / os.urandom(4).hex()
        repo = await local.borrow(folder / "git")
        base = await (local.resolve(rev) if rev else local.working_tree(repo))
        config = RepoConfig(exclude=list(exclude), agent=AgentConfig(setup=""))
        with closing(await Checkouts.open(repo, base, config, sandbox, folder)) as checkouts:
            return await run(checkouts, base, command)

    return run_on


async def test_git_shows_the_real_commits_and_tags_up_to_the_base_and_nothing_else(project, run_on):
    clone = project(NODE | {"a.txt": "one\n", "crlf.txt": "x\r\n", ".gitattributes": "* text\n"}).clone
    git(clone, "tag", "-a", "-m", "First", "v1")
    git(clone, "tag", "-a", "-m", "Of a tag", "nested", "v1")
    base = commit(clone, {"a.txt": "one\ntwo\n"}, "Second")
    git(clone, "checkout", "-b", "side", "v1")
    commit(clone, {"b.txt": "planted"}, "planted")
    git(clone, "tag", "planted-side")
    git(clone, "checkout", "main")
    commit(clone, {"a.txt": "one\ntwo\nplanted\n"}, "planted")
    git(clone, "tag", "-a", "-m", "planted", "planted-later")
    git(clone, "remote", "add", "origin", "https://example.invalid/planted")
    git(clone, "gc", "--quiet")

    for command in "log -p", "blame a.txt", "describe --match=v*":
        revision = command.replace(" ", f" {base} ", 1)
        assert await run_on(clone, f"git {command}", base) == git(clone, *revision.split())
    checks = "git diff-index --quiet HEAD; git status --porcelain; git fsck --no-dangling; git tag"
    assert await run_on(clone, checks, base) == "nested\nv1"
    assert "planted" not in await run_on(clone, f"{EVERY_OBJECT}; grep -ra '' .git", base)


async def test_no_revision_holds_a_private_file_under_any_of_its_names(project, run_on):
    def text(word):
        return "".join(f"line {number} of the {word} file\n" for number in range(9))

    clone = project(NODE | {"app.py": "one\n", "empty.txt": ""}).clone
    first = git(clone, "rev-parse", "HEAD")
    old = {"gone.pem": "planted 1", "copy.txt": "planted 1", "data/rows": "planted 2", "none.key": ""}
    old |= {"settings": text("a") + "planted 3", "old.env": text("b") + "planted 4"}
    commit(clone, old | {"tests/.env": "A=planted"})
    git(clone, "checkout", "-b", "side")
    commit(clone, {"deep/er/id_rsa": "planted 5", "settings": None, "conf": text("a") + "planted 6"}, "Side")
    git(clone, "checkout", "main")
    commit(clone, {"gone.pem": None, "copy.txt": None, "old.env": None, "new": text("b") + "planted 7"})
    git(clone, "merge", "--no-commit", "side")
    commit(clone, {"merged.key": "planted 8"})
    commit(clone, {"conf": None, ".env": text("a") + "planted 9", "new": text("b"), "tests/.env": "A=1"})
    commit(clone, {"app.py": "one\ntwo\n"}, "Last")
    git(clone, "tag", "-a", "-m", "Release", "v2")

    command = f"{DESCRIBE}; git status --porcelain; git fsck; git rev-list HEAD | sed -n '$=;$p'"
    assert (await run_on(clone, command, exclude=["data/"])).split() == ["v2", "7", first]
    command = f"git log -p -m; git blame app.py; git clone -q . /tmp/copy; {EVERY_OBJECT}; git ls-files"
    shown = await run_on(clone, command, exclude=["data/"])
    assert "+two" in shown and "empty.txt" in shown
    for hidden in "planted", "id_rsa", "rows", blob_id(b"planted 1")[:7]:
        assert hidden not in shown


async def test_a_work_tree_is_shown_as_a_change_to_its_last_commit(project, run_on, scratch):
    clone = project(NODE | {"a.txt": "one\n"}).clone
    git(clone, "tag", "v1")
    write(clone, {"new.txt": ""})
    assert await run_on(clone, f"{DESCRIBE}; git status --porcelain", None) == "v1\n?? new.txt"
    write(clone, {"a.txt": "two\n"})
    assert await run_on(clone, DESCRIBE, None) == "v1-dirty"

    write(scratch / "unborn", NODE)
    git(scratch / "unborn", "init", "--object-format=sha256")
    assert await run_on(scratch / "unborn", "git status --porcelain; git ls-files", None) == "package.json"


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--depth=2", "v2-1 2"), ("--filter=blob:none", "v2-1 3"), ("--filter=tree:0", "v2-1 3")],
)
async def test_shallow_and_partial_clones_give_what_they_have(project, run_on, scratch, option, expected):
    clone = project(NODE | {"a.txt": "one\n", ".env": "A=planted"}).clone
    commit(clone, {"a.txt": "two\n"})
    git(clone, "tag", "v2")
    commit(clone, {"a.txt": "three\n"})
    git(clone, "config", "uploadpack.allowFilter", "true")
    git(scratch, "clone", option, clone.as_uri(), "partial")
    command = (
        f"echo $({DESCRIBE} | cut -d- -f1,2,4) $(git rev-list --count HEAD); git log -p; git blame a.txt"
    )
    shown = await run_on(scratch / "partial", f"{command}; {EVERY_OBJECT}")
    assert shown.startswith(f"{expected}\n") and "+three" in shown and "planted" not in shown


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_COMMITS", 2), ("MAX_OLD_BYTES", 25_000), ("MAX_REWRITTEN_BYTES", 1)]
)
async def test_a_long_history_is_cut_like_a_shallow_clone(project, run_on, monkeypatch, limit, value):
    clone = project(NODE | ({".env": "A=planted"} if "REWRITTEN" in limit else {})).clone
    for _ in range(5):
        commit(clone, {"random": os.urandom(10_000)})
    monkeypatch.setattr(history, limit, value)
    monkeypatch.setattr(history, "_COMMITS_AT_ONCE", 2)
    command = (
        "git fsck; git log -p >/dev/null; git rev-parse --is-shallow-repository; git rev-list --count HEAD"
    )
    assert (await run_on(clone, f"{command}; ! {EVERY_OBJECT} | grep -a planted")).split() == ["true", "3"]


async def test_a_trial_is_clean_and_keeps_the_bases_version_unless_it_is_one_more_commit(project):
    repo = project(NODE | {"a.txt": "one\n", ".env": "A=1"}, setup="mkdir made; touch made/x")
    git(repo.clone, "tag", "-a", "-m", "Release", "v1")
    with closing(await repo.open()) as checkouts:
        files = {"a.txt": b"two\n", "b/new.txt": b"new\n", "b/.env": b"A=planted"}
        tree = await checkouts.repo.with_files(git(repo.clone, "rev-parse", "HEAD"), files)
        command = "git diff --exit-code; git status --porcelain; git rev-list --count HEAD"
        shown = await run(checkouts, tree, f"{command}; {DESCRIBE}; git show HEAD:b/new.txt")
        assert shown.split() == ["1", "v1", "new"]
        assert "planted" not in await run(checkouts, tree, EVERY_OBJECT)
        assert await run(checkouts, tree, f"{command}; git fsck", committed=True) == "2"
        assert "planted" not in await run(checkouts, tree, EVERY_OBJECT, committed=True)


@pytest.mark.parametrize("tag", [["v1"], ["-a", "-m", "Release", "v1"]])
@pytest.mark.parametrize("is_shallow", [False, True])
async def test_a_test_that_clones_the_repository_gets_the_change(project, tag, is_shallow):
    repo = project(NODE | {"a.txt": "zero"}, setup="git describe --tags")
    base = commit(repo.clone, {"a.txt": "one"})
    git(repo.clone, "tag", *tag)
    if is_shallow:
        write(repo.clone, {".git/shallow": f"{base}\n"})
    with closing(await repo.open()) as checkouts:
        tree = await checkouts.repo.with_files(base, {"a.txt": b"two"})
        command = f"git clone -q . ~/c 2>~/log; cd ~/c; {DESCRIBE}; git rev-list --count @; cat a.txt"
        assert (await run(checkouts, tree, command)).split() == ["v1", "1" if is_shallow else "2", "two"]


async def test_the_agent_sees_its_own_change_and_nothing_in_its_git_folder_counts(project, scratch):
    tamper = "git config core.fsmonitor 'touch {0}'; git tag mine; echo '*' >.git/info/exclude"
    repo = project(NODE | {"a.txt": "one\n"}, setup=tamper.format("setup"))
    trusted = git(repo.clone, "rev-parse", "HEAD")
    commit(repo.clone, {"theirs.txt": ""}, "The pull request")
    with closing(await repo.workspace(trusted=trusted)) as workspace:
        await edit(workspace, {"a.txt": "two\n", "new.txt": "new\n"})
        command = "git tag; git log -1 --format=%s; git diff --name-only; touch /pullwright/history/x 2>&-"
        result = await workspace.environment.run(workspace.root, command)
        assert (result.output, result.ok) == ("The pull request\na.txt\nnew.txt\n", False)
        with pytest.raises(UsageError, match="protected"):
            workspace.resolve(".git/config")

        outside = scratch / "outside"
        write(outside, {"index": "kept"})
        commands = (
            tamper.format(outside / "ran"),
            f"rm -rf .git; ln -s {outside} .git",
            "rm .git; mkfifo .git",
        )
        for number, command in enumerate(commands):
            assert (await workspace.environment.run(workspace.root, f"{command}; touch {number}")).ok
            await workspace.capture([], set())
        assert (workspace.changed_paths, workspace.nested_repos) == (["0", "1", "2", "a.txt", "new.txt"], [])
        assert {path.name: path.read_text() for path in outside.iterdir()} == {"index": "kept"}
        assert await run(workspace.checkouts, workspace.base, "git tag; git status --porcelain") == ""


async def test_a_version_that_setup_takes_from_git_follows_tags_and_commits(project):
    repo = project(NODE | {"a.txt": ""}, setup="git describe --tags >/pullwright/dependencies/version")

    async def installed():
        with closing(await repo.open()) as checkouts:
            version = await run(
                checkouts, git(repo.clone, "rev-parse", "HEAD"), "cat /pullwright/dep*/version"
            )
            return version[:4], checkouts.base.cached

    git(repo.clone, "tag", "v1")
    assert [await installed(), await installed()] == [("v1", False), ("v1", True)]
    assert len(list((repo.cache / "history").iterdir())) == 1
    commit(repo.clone, {"a.txt": "two"})
    assert await installed() == ("v1-1", False)
    git(repo.clone, "tag", "v2")
    assert await installed() == ("v2", False)


async def test_secrets_that_only_old_commits_hold_are_masked_for_the_model(project):
    examples = [example for listed in MATCHES.values() for example in listed]
    repo = project(NODE, setup="")
    files = {f"old/{number}": template.format(secret) for number, (template, secret) in enumerate(examples)}
    commit(repo.clone, files)
    commit(repo.clone, dict.fromkeys(files))
    with closing(await repo.workspace()) as workspace:
        shown = await workspace.mask((await workspace.environment.run(workspace.root, "git show")).output)
    assert shown.count("deleted file") == len(examples)
    lines = (line.strip() for _, secret in examples for line in secret.split("\n") if "-----" not in line)
    assert [line for line in lines if len(line) >= 10 and line in shown] == []


async def test_a_damaged_old_commit_leaves_only_the_last_one(project, run_on):
    clone = project(NODE).clone
    lost = git(clone, "rev-parse", "HEAD")
    head = commit(clone, {"a.txt": ""})
    (clone / ".git/objects" / lost[:2] / lost[2:]).unlink()
    assert await run_on(clone, "git rev-list HEAD; git status --porcelain") == head


async def test_what_setup_rewrote_is_no_change_until_the_agent_edits_it(project):
    repo = project(NODE | {"a.lock": "", "b.txt": ""}, setup="echo more | tee a.lock b.txt 'new [1]'")
    with closing(await repo.workspace()) as workspace:

        async def status():
            return (await workspace.environment.run(workspace.root, "git status --porcelain")).output

        write(workspace.root, {workspace.environment.detection.outputs[0].strip("/*") + "/built": ""})
        assert await status() == ""
        write(workspace.root, {"b.txt": "edited"})
        await workspace.capture(["b.txt"], set())
        assert await status() == " M b.txt\n"
