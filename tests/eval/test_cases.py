"""Finding cases in a history, and reading them from a file."""

import json

import pytest

from app.eval.cases import CaseQuery, is_other_work, open_cases, serialize_case, task_of
from pullwright.errors import UsageError
from tests.support.cli import pullwright
from tests.support.repos import commit, git, make_repo


async def cases_of(clone, file=None, limit=None, grep=None):
    async with open_cases(CaseQuery(clone, limit, grep, file)) as chosen:
        return chosen.cases


async def tasks(clone, **choice):
    return [case.task for case in await cases_of(clone, **choice)]


@pytest.fixture
def plain(tmp_path):
    return make_repo(tmp_path / "plain", {f"src/{name}.py": "x = 0\n" for name in "abcdef"})


def fix(clone, name, message, text="x = 1\n"):
    return commit(clone, {f"src/{name}.py": text, f"tests/test_{name}.py": text}, message)


def test_the_command_needs_no_model_and_gives_the_newest_first(clone):
    done = pullwright("eval", "cases", "--repo", clone, "--limit", "2", "--format", "json")
    [half, nothing] = json.loads(done.stdout)
    sha = git(clone, "rev-parse", "HEAD~")
    assert half == {"commit": sha, "task": "Fix half", "files": ["calc.py"], "tests": ["test_half.py"]}
    assert nothing["task"] == "Fix nothing"


def test_a_history_without_fixes_is_explained(plain):
    done = pullwright("eval", "cases", "--repo", plain, "--grep", "crash", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)) == (0, [])
    assert "Found no past fix whose message matches 'crash'" in done.stderr


async def test_only_modest_changes_to_both_code_and_tests_are_cases(plain):
    fix(plain, "a", "Clamp the index\n\nIt ran over.\n\nSigned-off-by: A <a@example.invalid>")
    commit(plain, {"src/b.py": "x = 2\n"}, "Fix without a test")
    commit(plain, {"tests/test_b.py": "", "README.md": "", "docs/conf.py": "x\n"}, "Fix the docs")
    commit(plain, {"tests/test_b.py": "x\n", "tox.toml": "x = 1\n"}, "Fix the settings")
    fix(plain, "c", "Fix very much", "x = 1\n" * 200)
    commit(plain, {f"src/{name}.py": "x = 9\n" for name in "abcdef"} | {"tests/test_d.py": ""}, "Fix all")
    fix(plain, "e", "Add a feature")
    fix(plain, "new", "Count words")
    assert await tasks(plain) == ["Clamp the index\n\nIt ran over."]


async def test_a_merged_branch_is_one_case(plain):
    git(plain, "switch", "-c", "topic")
    commit(plain, {"tests/test_a.py": "x\n"}, "Show the bug")
    git(plain, "switch", "main")
    base = fix(plain, "b", "Fix b")
    git(plain, "switch", "topic")
    git(plain, "merge", "main", "-m", "Merge branch 'main' into topic")
    commit(plain, {"src/a.py": "x = 1\n"}, "Use one")
    git(plain, "switch", "main")
    git(plain, "merge", "--no-ff", "topic", "-m", "Merge pull request #7 from x/topic\n\nFix a")

    merged, single = await cases_of(plain)
    assert (merged.task, merged.base) == ("Fix a\n\nShow the bug\n\nUse one", base)
    assert (merged.files, merged.tests, single.task) == (["src/a.py"], ["tests/test_a.py"], "Fix b")


async def test_a_large_branch_is_searched_and_a_backport_counts_once(plain):
    git(plain, "switch", "-c", "stable")
    fix(plain, "a", "Fix a, backported")
    fix(plain, "b", "Fix b")
    fix(plain, "c", "Rewrite c", "x = 1\n" * 300)
    git(plain, "switch", "main")
    fix(plain, "a", "Fix a")
    git(plain, "merge", "stable", "-m", "Merge branch 'stable'")
    assert await tasks(plain) == ["Fix b", "Fix a, backported"]
    assert await tasks(plain, grep="fix b") == ["Fix b"]


async def test_the_oldest_commit_of_a_shallow_clone_is_not_a_case(clone, tmp_path):
    git(tmp_path, "clone", "--depth=3", clone.as_uri(), "shallow")
    assert await tasks(tmp_path / "shallow") == ["Fix half"]


@pytest.mark.parametrize(
    ("title", "other"),
    [
        ("feat(api)!: fix the names", True),
        ("Add a median", True),
        ("cli: added --quiet", True),
        ("Refs #12 -- Simplified the parser.", True),
        ('Revert "Fix a"', True),
        ("Add a lock to fix the race", False),
        ("Fixed #12 -- Added a missing check.", False),
        ("fix: add the missing comma", False),
        ("Address the overflow", False),
        ("Handle an empty list", False),
    ],
)
def test_a_title_can_rule_a_commit_out(title, other):
    assert is_other_work(title) == other


def test_a_task_leaves_out_merge_titles_and_trailers():
    merge = "Merge branch 'x' into 'main'\n\nFix it\n\nSee merge request a/b!1\n# Conflicts:\n#\ta.py\n"
    assert task_of(merge, ["Fix it\r\n\r\n(cherry picked from commit 123)\r\n"]) == "Fix it"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("as_lines", [True, False])
async def test_cases_can_be_edited_and_passed_back(clone, tmp_path, encoding, as_lines):
    entries = [{"commit": "HEAD~3", "task": "2 + 3 gives -1, naïvely"}, {"commit": "HEAD~", "tests": []}]
    text = "\r\n".join(map(json.dumps, entries)) if as_lines else json.dumps(entries, ensure_ascii=False)
    (tmp_path / "cases").write_text(text + "\r\n", encoding=encoding)
    add, half = await cases_of(clone, tmp_path / "cases")
    assert (add.task, add.files, add.tests) == ("2 + 3 gives -1, naïvely", ["calc.py"], ["test_add.py"])
    assert (half.task, half.tests) == ("Fix half", [])


INSTANCE = {"instance_id": "a__b-1", "base_commit": "0" * 40, "problem_statement": "It fails."}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no case"),
        ("1234abcd  Fix add", "line 1: not valid JSON"),
        ('[\n{"commit": "HEAD",}]', "line 2: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("PAR1", "Parquet"),
        (["HEAD"], "case 1: it must be an object"),
        ([{"commit": "HEAD~"}, {"commit": "HEAD~2", "test": []}], "case 2: .*test"),
        ([{"commit": "HEAD~", "task": " "}], "case 1: .*task"),
        ([{"commit": "nowhere"}], "'nowhere' names no commit"),
        ([{"commit": "HEAD~4"}], "has no parent"),
        ([{"commit": "HEAD~", "files": ["clac.py"]}], "does not change clac.py"),
        ([{"commit": "HEAD~", "files": ["calc.py"], "tests": ["calc.py"]}], "in both"),
        ([{"commit": "HEAD~"}, {"commit": "main~"}], "2 times"),
        ([INSTANCE], "holds no case"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_bad_file_is_refused_with_its_cause(clone, tmp_path, content, cause):
    (tmp_path / "cases").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UsageError, match=cause):
        await cases_of(clone, tmp_path / "cases")


async def test_source_with_a_tests_name_can_be_the_fix(plain, tmp_path):
    fixed = commit(plain, {"src/tests.py": "x = 1\n", "tests/test_a.py": "x\n"}, "Fix it")
    patches = {"patch": "src", "test_patch": "tests"}
    instance = INSTANCE | {name: git(plain, "show", "--", path) for name, path in patches.items()}
    instance["base_commit"] = git(plain, "rev-parse", "HEAD~")
    (tmp_path / "cases").write_text(json.dumps([{"commit": fixed, "files": ["src/tests.py"]}, instance]))
    cases = await cases_of(plain, tmp_path / "cases")
    assert [(case.files, case.tests) for case in cases] == [(["src/tests.py"], ["tests/test_a.py"])] * 2

    (tmp_path / "cases").write_text(json.dumps(list(map(serialize_case, cases))))
    assert await cases_of(plain, tmp_path / "cases") == cases


async def test_an_instance_whose_patch_does_not_apply_is_named(clone, tmp_path):
    instance = INSTANCE | {
        "base_commit": git(clone, "rev-parse", "HEAD"),
        "patch": git(clone, "show", "HEAD~"),
    }
    (tmp_path / "cases").write_text(json.dumps(instance))
    with pytest.raises(UsageError, match="case 1: its patch does not apply"):
        await cases_of(clone, tmp_path / "cases")
