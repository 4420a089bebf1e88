"""Java, Ruby and .NET, on what their real runners left when record.py ran them."""

import json

import pytest

from pullwright.config.models import AgentConfig
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.detect import detect
from pullwright.sandbox.reports import read_cases
from pullwright.sandbox.results import run_of
from pullwright.sandbox.runners import plan_tests
from pullwright.sandbox.runners.plan import Selection
from pullwright.sandbox.toolchains.project import Project
from tests.sandbox.toolchains.record import FOLDER
from tests.sandbox.toolchains.recorded_samples import RECORDED
from tests.sandbox.toolchains.samples import check, check_broken, check_chosen
from tests.support.repos import write


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize(
    ("step", "verify"), [("all", check), ("chosen", check_chosen), ("broken", check_broken)]
)
def test_the_recorded_command_is_still_ours_and_its_results_are_named(tree, scratch, name, step, verify):
    sample, recorded = RECORDED[name], json.loads((FOLDER / f"{name}.json").read_text())[step]
    write(tree, sample.files)
    selection = Selection([sample.chosen[0]] if step == "chosen" else [])
    plan = plan_tests(Project(tree), detect(tree, AgentConfig()).commands.test, selection)
    assert plan.shown == recorded["command"]

    (scratch / "reports").mkdir()
    write(scratch / "reports", recorded.pop("reports"))
    result = CommandResult(**recorded, seconds=0)
    found = read_cases(scratch / "reports", result)
    verify(run_of(result.model_copy(update={"output": found.output}), [(None, found)]), sample)
