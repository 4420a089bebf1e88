"""Decides which facts about a repository are remembered for later runs. The caller stores them."""

from collections.abc import Sequence

from pullwright.agent.state import AgentState
from pullwright.agent.task_text import visible_text
from pullwright.text import encodable

_MAX_FACTS = 20
_MAX_FACTS_PER_RUN = 5
_MAX_FACT_CHARACTERS = 240


def updated_facts(stored: Sequence[str], state: AgentState) -> list[str]:
    """Return the stored facts plus those that a finished run learned, deduplicated, newest last.

    Every later run reads these, so they come only from a maintainer's task on trusted code whose tests ran.
    """
    proof = state.verification.proof if state.verification else None
    is_solved = state.ending and state.ending.status == "solved"
    is_trusted = state.task.trusted and not state.task.follow_up
    if not (is_solved and is_trusted and proof and not proof.unverified):
        return list(stored)
    flaky = [f"The test {name} was flaky." for name in proof.names_with("flaky")]
    cleaned = (" ".join(visible_text(encodable(fact)).split()) for fact in [*state.learned, *flaky])
    new = [fact for fact in cleaned if 0 < len(fact) <= _MAX_FACT_CHARACTERS][:_MAX_FACTS_PER_RUN]
    newest_first = {fact.lower().rstrip("."): fact for fact in reversed([*stored, *new])}
    return [*newest_first.values()][:_MAX_FACTS][::-1]
