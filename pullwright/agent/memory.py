"""Facts about a repository that outlive a run. The caller stores them, and gives them to the next `AgentState`."""

from collections.abc import Sequence

from pullwright.agent.state import AgentState
from pullwright.agent.task_text import visible_text
from pullwright.text import encodable

_MOST_FACTS = 20
_MOST_FROM_A_RUN = 5
_LONGEST = 240  # characters


def updated_facts(stored: Sequence[str], state: AgentState) -> list[str]:
    """What to store once a run has ended: `stored` and what the run learned, newest last.

    Every later run reads these, so they come only from a maintainer's task on trusted code whose tests ran.
    """
    proof = state.verification.proof if state.verification else None
    solved = state.ending and state.ending.status == "solved"
    if not (solved and proof and state.task.trusted) or proof.unverified or state.task.follow_up:
        return list(stored)
    flaky = [f"The test {name} was flaky." for name in proof.named("flaky")]
    said = (" ".join(visible_text(encodable(fact)).split()) for fact in [*state.learned, *flaky])
    new = [fact for fact in said if 0 < len(fact) <= _LONGEST][:_MOST_FROM_A_RUN]
    newest_first = {fact.lower().rstrip("."): fact for fact in reversed([*stored, *new])}
    return [*newest_first.values()][:_MOST_FACTS][::-1]
