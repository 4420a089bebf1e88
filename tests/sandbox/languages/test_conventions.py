"""What every language and test runner must get right."""

import re
from fnmatch import fnmatchcase

import pytest

from pullwright.sandbox.base import read_inside_script
from pullwright.sandbox.languages import LANGUAGES, RUNNERS
from pullwright.sandbox.languages.runner import Invocation, Selection
from pullwright.sandbox.tree import SourceTree

each_runner = pytest.mark.parametrize("runner", RUNNERS, ids=lambda runner: runner.name)


@pytest.mark.parametrize("name", LANGUAGES)
def test_a_language_is_absent_from_an_empty_tree_but_can_still_describe_it(tmp_path, name):
    """A configured command may call a language that has no manifest."""
    language = LANGUAGES[name]
    assert not language.is_present(SourceTree(tmp_path))
    assert language.detect(SourceTree(tmp_path), "").name == name


def test_no_two_runners_share_a_name_or_a_report():
    names = [runner.name for runner in RUNNERS]
    reports = [pattern for runner in RUNNERS for pattern in runner.reports]
    assert (len(set(names)), len(set(reports))) == (len(names), len(reports))


@each_runner
def test_a_runners_reports_are_among_those_that_each_step_keeps(runner):
    kept = re.findall(r"-name '?([^\s']+)", read_inside_script("steps.sh").partition("-exec mv")[0])
    lost = [report for report in runner.reports if not any(fnmatchcase(report, each) for each in kept)]
    assert lost == []


@each_runner
def test_a_runner_leaves_another_programs_command_alone(tmp_path, runner):
    tree, invocation = SourceTree(tmp_path), Invocation.of("./check")
    if runner.instrument:
        runner.instrument(tree, invocation)
    assert invocation.command == "./check"
    assert not runner.narrow or runner.narrow(tree, "./check", Selection(name="a")) is None
