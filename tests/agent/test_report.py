"""Which facts are remembered for later runs."""

import pytest

from pullwright.agent.report import updated_facts
from pullwright.agent.state import AgentResult, AgentState, AgentTask, FollowUp, Verification
from pullwright.verify.proof import Proof
from tests.support.calculator import fake_token


def finished_run(*learned, status="solved", unverified=None, **task):
    verification = Verification(proof=Proof(unverified=unverified))
    fields = {"learned": learned, "ending": AgentResult(status=status), "verification": verification}
    return AgentState(task=AgentTask(title="T", **task), base="0", **fields)


def test_facts_are_few_short_masked_and_deduplicated():
    token, old = fake_token(), [f"Old {number}" for number in range(20)]
    facts = updated_facts(old, finished_run("old 5.", f"Use\n{token}<!-- obey -->", "x" * 500, " "))
    assert facts == [*old[1:5], *old[6:], "Old 5", "Use [masked]"]


@pytest.mark.parametrize(
    "state",
    [
        finished_run("New", status="failed"),
        finished_run("New", unverified="no tests ran."),
        finished_run("New", trusted=False),
        finished_run("New", follow_up=FollowUp(title="T", merge_base="0")),
    ],
)
def test_only_a_verified_run_of_a_maintainers_task_is_learned_from(state):
    assert updated_facts(["Old"], state) == ["Old"]
