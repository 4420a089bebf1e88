"""Java, Ruby and .NET, on what their real runners left when record.py ran them."""

import json

import pytest

from pullwright.config import AgentConfig
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.languages.runner import Selection
from pullwright.sandbox.testing.plan import plan_tests
from pullwright.sandbox.testing.reports import build_test_run, read_reports
from pullwright.sandbox.tree import SourceTree
from tests.sandbox.languages.record import FOLDER
from tests.sandbox.languages.recorded_samples import RECORDED
from tests.sandbox.languages.samples import check_load_failures, check_results, check_selection
from tests.support.repos import write


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize(
    ("step", "verify"), [("all", check_results), ("chosen", check_selection), ("broken", check_load_failures)]
)
def test_the_planned_command_matches_the_recording_and_its_reports_parse(tree, scratch, name, step, verify):
    sample, recorded = RECORDED[name], json.loads((FOLDER / f"{name}.json").read_text())[step]
    write(tree, sample.files)
    selection = Selection([sample.selection[0]] if step == "chosen" else [])
    plan = plan_tests(SourceTree(tree), detect(tree, AgentConfig()).commands.test, selection)
    assert plan.invocation.shown == recorded["command"]

    (scratch / "reports").mkdir()
    write(scratch / "reports", recorded.pop("reports"))
    result = CommandResult(**recorded, seconds=0)
    found = read_reports(scratch / "reports", result)
    verify(build_test_run(result.model_copy(update={"output": found.output}), [(None, found)]), sample)
