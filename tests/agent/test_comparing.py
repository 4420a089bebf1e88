"""What each combination of results means."""

import pytest

from pullwright.git.local import LocalRepository
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import AFTER_A_FAILURE, FailureDetail, StepResult, TestRun
from pullwright.verify.changes import ChangeContents
from pullwright.verify.compare import Comparison, TreeResults, align_names, matches_test_name
from pullwright.verify.failure_history import FailureHistory, code_digest
from pullwright.verify.trials import Trial
from tests.support.repos import make_repo

NAME = "a.py::t"


def side(outcomes):
    """A letter a run: passes, fails, skipped, absent (-), its file (i) or another (o) fails at import."""
    runs = []
    for outcome in outcomes:
        failed = {"f": [NAME], "i": ["a.py"], "o": ["b.py"]}.get(outcome, [])
        run = TestRun(
            result=CommandResult(command="", exit_code=len(failed), output="", seconds=0),
            named=True,
            passed=["c.py::other", *[NAME] * (outcome == "p")],
            skipped=[NAME] * (outcome == "s"),
            failed=failed,
            failures={name: FailureDetail(at_load=outcome != "f") for name in failed},
            files={NAME: "a.py", "a.py": "a.py", "b.py": "b.py", "c.py::other": "c.py"},
        )
        runs.append(run)
    return TreeResults(runs)


@pytest.mark.parametrize(
    ("base", "before", "after", "meaning"),
    [
        ("-", "f", "p", "proof"),
        ("-", "i", "p", "proof"),
        ("f", "f", "p", "proof"),
        ("i", "i", "p", "proof"),
        ("-", "p", "p", "passes either way"),
        ("f", "p", "p", "passes either way"),
        ("-", "-", "p", "unverified"),
        ("-", "o", "p", "unverified"),
        ("-", "s", "p", "unverified"),
        ("-", "f", "s", "unverified"),
        ("-", "f", "ff", "new failure"),
        ("s", "s", "ff", "new failure"),
        ("-", "fp", "p", "flaky"),
        ("-", "f", "pf", "new failure"),
        ("p", "p", "fp", "regression"),
        ("pf", "p", "fp", "flaky"),
        ("f", "f", "fp", "already failing"),
        ("p", "p", "ff", "regression"),
        ("p", "p", "fs", "regression"),
        ("p", "p", "s", "regression"),
        ("p", "p", "-", "regression"),
        ("p", "p", "i", "regression"),
        ("f", "f", "f", "already failing"),
        ("f", "-", "-", "removed while failing"),
        ("p", "p", "p", None),
        ("p", "i", "p", None),
        ("s", "s", "s", None),
    ],
)
def test_meaning(base, before, after, meaning):
    rows = {row.name: row.meaning for row in Comparison(side(base), side(before), side(after)).rows()}
    assert rows.get(NAME) == meaning


@pytest.mark.parametrize("before", ["-", "i"])
def test_what_already_fails_shows_the_bases_result_even_if_a_new_test_kept_it_from_running(before):
    (row,) = Comparison(side("f"), side(before), side("f")).rows()
    assert (row.before, row.meaning) == ("fails", "already failing")


def test_an_edited_test_is_never_given_the_result_of_its_old_text():
    rows = Comparison(side("p"), side("i"), side("p"), edited_tests={NAME}).rows()
    assert [(row.kind, row.before) for row in rows] == [("edited", "fails at import")]


@pytest.mark.parametrize(("still_broken", "meaning"), [(True, "unverified"), (False, "proof")])
def test_a_package_that_never_builds_explains_no_other_tests_absence(still_broken, meaning):
    before, after = side("o"), side("p")
    for run in *before.runs, *after.runs:
        run.files.clear()  # as in Go and Rust
    if still_broken:
        after.runs[0].failed, after.runs[0].failures = before.runs[0].failed, before.runs[0].failures
    assert {row.name: row.meaning for row in Comparison(before, before, after).rows()}[NAME] == meaning


@pytest.mark.parametrize(("limit", "meaning"), [("time", "unverified"), (None, "proof")])
def test_a_build_that_was_killed_is_no_failure_to_compile(limit, meaning):
    build = CommandResult(command="", exit_code=1, output="", seconds=0, limit=limit)
    [row] = Comparison(side("-"), TreeResults(Trial(build).runs), side("p")).rows()
    assert row.meaning == meaning


@pytest.mark.parametrize(
    ("equipped", "meaning"),
    [
        ("f", "proof"),
        ("i", "proof"),
        ("p", "passes without the code"),
        ("-", "unverified"),
        ("s", "unverified"),
    ],
)
def test_a_proof_must_also_fail_with_the_new_dependencies(equipped, meaning):
    [row] = Comparison(side("-"), side("i"), side("p"), with_dependencies=side(equipped)).rows()
    assert row.meaning == meaning


def test_a_name_that_differs_from_run_to_run_is_not_a_lost_test():
    [row] = Comparison(side("p"), side("-"), side("-"), unstable_names={NAME}).rows()
    assert row.meaning == "flaky"


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("tests/a.py::T::test_x[1.5-a::b]", "test_x"),
        ("a.T.test_x", "test_x"),
        ("a.test.js > group > test of x.y", "test of x.y"),
        ("example.com/m/pkg::TestX", "TestX"),
        ("pkg.T#testX", "testX"),
    ],
)
def test_a_plan_names_a_test_wholly(name, own):
    assert [matches_test_name(name, "tests/a.py", said) for said in (name, own, "tests/a.py")] == [True] * 3
    assert not any(
        matches_test_name(name, "tests/a.py", said) for said in ("", "test", "tests", "x", "*", "py")
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("T::test_a", "def test_a(\n    x,\n):\n    check()\n\ndef test_ab():\n    other()\n"),
        (
            "f > adds up",
            "it('adds up', () => {\n  check();\n});\nit('adds up more', () => {\n  other();\n});\n",
        ),
        ("T#adds", "@Test\nvoid adds()\n{\n    check();\n}\nvoid more()\n{\n    other();\n}\n"),
    ],
)
def test_a_test_is_edited_only_if_its_own_text_changes(name, text):
    def edited(word):
        return ChangeContents([], {}, {"tests/a": (text, text.replace(word, "skip"))}).edited_tests(
            [name], {}
        )

    assert (edited("check"), edited("other")) == ({name}, set())


@pytest.mark.parametrize(
    ("base", "original", "declared", "meaning"),
    [
        ("p", "p", [], "proof"),
        ("p", "f", [], "undeclared change of behaviour"),
        ("f", "f", [], "undeclared change of behaviour"),
        ("i", "f", [], "undeclared change of behaviour"),
        ("p", "i", ["other"], "undeclared change of behaviour"),
        ("p", "-", [], "undeclared change of behaviour"),
        ("p", "f", ["t"], "change of behaviour"),
        ("p", "i", ["a.py"], "change of behaviour"),
        ("p", "fp", ["t"], "regression"),
        ("-", "-", [], "proof"),
    ],
)
def test_an_edited_test_is_judged_by_its_original_too(base, original, declared, meaning):
    found = Comparison(
        side(base), side("f"), side("p"), {NAME}, original=side(original), declared_changed=declared
    )
    assert {row.name: row.meaning for row in found.rows()}[NAME] == meaning


def ran(passed=(), failed=(), steps=()):
    result = CommandResult(command="", exit_code=len(failed), output="", seconds=0)
    return TestRun(result=result, named=True, passed=passed, failed=failed, steps=steps)


@pytest.mark.parametrize("case", ["a.py::t[{}]", "a.T.t (n={})", "m/p::t/{}"])
def test_a_new_case_that_replaces_an_old_one_is_no_proof(case):
    old, new = case.format(1), case.format(2)
    sides = [TreeResults([run]) for run in (ran([old]), ran([], [new]), ran([new]))]
    rows = Comparison(*sides, original=TreeResults([ran([], [old])]), declared_changed=["t"]).rows()
    assert [(row.meaning, row.original) for row in rows] == [
        ("change of behaviour", None),
        ("removed as planned", "fails"),
    ]


@pytest.mark.parametrize(
    ("now", "edited", "original_passes", "meaning"),
    [
        (["t[rows0-3]", "t[rows1-0]"], True, True, None),
        (["t[rows0-3]", "t[rows1-0]"], True, False, "undeclared change of behaviour"),
        (["t[rows0-3]", "t[rows1-0]"], False, True, "regression"),
        (["other"], True, True, "regression"),
    ],
)
def test_a_case_that_gets_another_number_is_judged_by_its_original(now, edited, original_passes, meaning):
    old = ["t[rows0-0]"]
    base, after = TreeResults([ran(old)]), TreeResults([ran(now)])
    original = base if original_passes else TreeResults([ran([], old)])
    rows = Comparison(base, after, after, old if edited else (), original=original).rows()
    assert {row.name: row.meaning for row in rows}.get(old[0]) == meaning


@pytest.mark.parametrize(
    ("base", "after", "meaning"),
    [
        ("passed", "failed", "regression"),
        ("passed", "not run", "regression"),
        ("failed", "unfinished", "regression"),
        ("passed", None, "regression"),
        ("failed", "failed", "already failing"),
        ("not run", "not run", "unverified"),
        ("not run", "failed", "new failure"),
        ("failed", "passed", None),
    ],
)
def test_a_step_that_names_no_tests_is_compared_by_its_status(base, after, meaning):
    old, new = (
        TreeResults([ran([NAME], steps=[StepResult(command="lint", state=state)] if state else [])])
        for state in (base, after)
    )
    assert [row.meaning for row in Comparison(old, old, new).rows()] == [meaning] * bool(meaning)


def test_tests_that_a_step_may_have_skipped_are_unknown_and_no_change_of_behaviour():
    rest = [StepResult(command=f"just test{AFTER_A_FAILURE}", state="not run", required=False)]
    whole, stopped = TreeResults([ran([NAME, "later"])]), TreeResults([ran([], [NAME], rest)])
    assert "may stop at a failure" in Comparison(stopped, stopped, stopped).incomplete
    assert Comparison(stopped, stopped, whole).incomplete is None
    found = Comparison(whole, whole, whole, original=stopped, declared_changed=[NAME])
    assert [row.name for row in found.rows() if row.original] == [NAME]
    assert "may stop at a failure" in found.incomplete


def test_a_new_test_does_not_take_the_name_of_an_old_one_in_a_later_step():
    def steps(first, second):
        return [
            StepResult(command="a", state="failed", tests=first),
            StepResult(command="b", state="failed", tests=second),
        ]

    base, after = ran([], ["t"], steps([], ["t"])), ran(["t (step 2)"], ["t"], steps(["t"], ["t (step 2)"]))
    run = align_names(after, base)
    assert (run.passed, run.failed) == (["t"], ["t (step 1)"])


@pytest.mark.parametrize(
    ("edit", "same"),
    [
        ({"a.py": ("", "# why\nif a:\n\n  b( )  # so\nc()\n")}, True),
        ({"README.md": ("", "More.")}, True),
        ({"b.py": ("x = 1", "x = 1  # one")}, True),
        ({"a.py": ("", "if a:\n    b()\n    c()\n")}, False),
        ({"data.txt": ("", " ")}, False),
    ],
)
def test_a_flaky_failure_outlasts_an_edit_that_changes_no_code(edit, same):
    texts, history = {"a.py": ("", "if a:\n    b()\nc()\n")}, FailureHistory()
    history.record(".", "one", code_digest(texts), failed=["steady", "flaky"], intermittent=["flaky"])
    assert history.failures(".", "one", code_digest(texts)) == {"steady", "flaky"}
    assert history.failures(".", "two", code_digest(texts | edit)) == ({"flaky"} if same else set())
    assert history.suspects(".", code_digest(texts | edit)) == {"steady": same, "flaky": True}


async def test_the_original_tests_include_fixtures_snapshots_and_rusts_modules(tmp_path):
    def rust(code, test):
        return f"fn {code}() {{}}\n\n#[cfg(test)]\nmod tests {{\n    fn {test}() {{}}\n}}\n"

    edited = ["calc.py", "conftest.py", "tests/helper.py", "ui/__snapshots__/a.snap", "jest.setup.js"]
    old = dict.fromkeys([*edited, "tests/test_gone.py"], "old") | {"src/lib.rs": rust("old", "old")}
    new = dict.fromkeys(edited, "new") | {"tests/conftest.py": "added", "src/lib.rs": rust("new", "new")}
    clone = await LocalRepository.open(make_repo(tmp_path / "clone", old))
    repo, base = await clone.borrow(tmp_path / "git"), await clone.resolve("HEAD")
    files = {path: text.encode() for path, text in new.items()} | {"tests/test_gone.py": None}
    change = await repo.with_files(base, files)

    changed = await ChangeContents.read(repo, await repo.diff(base, change))
    tree = await changed.change_with_original_tests(repo, change)
    assert [file.path for file in await repo.diff(base, tree)] == ["calc.py", "src/lib.rs"]
    assert (await repo.read(tree, "src/lib.rs")).split() == rust("new", "old").encode().split()
