"""Comparing lint, format and type checks with the base, with commands that really run."""

import json

from pullwright.verify.checks import CheckRunner
from tests.support.calculator import FIXED
from tests.verify.helpers import CONFIG, SUM, UNTESTED_BUG, ZERO, suite

NO_NOTES = "! grep -Hn TODO *.py"


def config(*checks, **more):
    return {CONFIG: json.dumps({"agent": {"test": "python -m unittest", "checks": checks, **more}})}


async def run_checks(open_build_envs, files, change, *other_sides):
    async with open_build_envs(files) as build_envs:
        repo, base = build_envs.repo, build_envs.base
        trees = [
            await repo.with_files(base, {path: text.encode() for path, text in each.items()})
            for each in (change, *other_sides)
        ]
        return await CheckRunner(build_envs).run(build_envs.projects, trees[0], [base, *trees[1:]])


async def test_a_proof_does_not_stand_if_a_check_newly_fails_even_if_the_change_drops_it(prove):
    change = {"calc.py": FIXED + "# TODO\n", "test_calc.py": suite(test_zero=ZERO, test_sum=SUM)}
    result = await prove(UNTESTED_BUG | config(NO_NOTES), change | config())
    assert result.proof.names_with("proof") == ["test_calc.T.test_sum"]
    assert (result.proof.verdict, result.proof.summary) == (
        "unproven",
        "Not proven: the change fails 1 check.",
    )
    assert result.problems[0].endswith("exit status 1.\n  calc.py:3:# TODO")


async def test_a_proof_says_that_a_check_could_not_run(prove):
    change = {"calc.py": FIXED, "test_calc.py": suite(test_zero=ZERO, test_sum=SUM)}
    proof = (await prove(UNTESTED_BUG | config("no-such-linter", NO_NOTES), change)).proof
    assert proof.verdict == "proven"
    assert proof.summary.endswith("passed with it. 1 check could not run, so CI may still fail.")


async def test_only_a_check_that_gets_worse_has_failed(open_build_envs):
    states = {
        "sed -i s/TODO/done/ a.py": "passed",  # and the next check must not see that
        "git diff --exit-code HEAD": "passed",
        "! grep -Hn ' TODO' a.py": "failed",
        "! grep -Hn ' OLD' a.py": "already failing",
        "mktemp -u; false": "already failing",
        "cat words; false": "failed",
        "echo warning: ENOTFOUND; ! grep -q two words": "failed",
        "touch /pullwright/dependencies/hooks": "not run",
        "no-such-linter a.py": "not run",
        "python -m no_such_linter": "not run",
        "echo 'fatal: Could not resolve host: example.invalid'; false": "not run",
    }
    files = {"a.py": " OLD\n TODO\n", "words": "one\n"} | config(*states)
    checks = await run_checks(
        open_build_envs, files, {"a.py": "\n OLD\n TODO\n TODO\n", "words": "one\ntwo\n"}
    )
    assert {check.command: check.state for check in checks} == states
    assert [error for check in checks for error in check.new_errors] == [
        "a.py:4: TODO",
        "two",
        "warning: ENOTFOUND",
    ]


async def test_a_check_that_reaches_the_time_limit_is_not_run(open_build_envs):
    files = {"lib/test_a.py": ""} | config(projects=[{"path": "lib", "timeout": 1, "checks": ["sleep 60"]}])
    (check,) = await run_checks(open_build_envs, files, {"lib/a.py": ""})
    assert (check.state, "time limit" in check.reason) == ("not run", True)


async def test_a_merge_fails_only_on_an_error_that_neither_side_has(open_build_envs):
    files = {"a.py": " TODO\n"} | config("! grep -Hn TODO a.py b.py", NO_NOTES)
    theirs = {"a.py": "", "b.py": " TODO\n"}
    checks = await run_checks(
        open_build_envs, files | {"b.py": ""}, {"b.py": " TODO\n", "c.py": " TODO\n"}, theirs
    )
    assert [(check.state, check.new_errors) for check in checks] == [
        ("already failing", []),
        ("failed", ["c.py:1: TODO"]),
    ]
