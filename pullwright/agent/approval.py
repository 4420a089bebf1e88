"""Where a run stops for a person, and the ways to take it on again.

These only change the state, and need no sandbox or model. Save it, then give it to `Agent.solve`.
"""

import hashlib
from collections.abc import Sequence
from typing import Literal

from pullwright.agent.risk import reaches
from pullwright.agent.state import AgentResult, AgentState, Approvals, Guidance, Phase, Wait
from pullwright.config.models import AgentConfig
from pullwright.errors import UsageError
from pullwright.git.patch import parse_patch
from pullwright.gitignore import matches
from pullwright.masking.secrets import mask
from pullwright.prompts import render
from pullwright.text import clip, count, encodable, visible

_LONGEST_GUIDANCE = 6000  # characters
_MAX_CI_REASONS = 20
_PRIVILEGED_CI = "Pushing would start CI that has privileges, on code that nobody has read."


class CommandNotApplicable(UsageError):
    """The order does not fit the run as it stands. The state is unchanged."""


def approve(state: AgentState, hash: str) -> None:
    """`hash` is that of the wait which the person saw."""
    if not (wait := state.wait):
        raise CommandNotApplicable("Nothing is waiting for approval.")
    if wait.kind == "question":
        raise CommandNotApplicable("The run is waiting for an answer to its question, not for approval.")
    if wait.hash != hash:
        raise CommandNotApplicable(
            "What was approved is no longer what is waiting. Read it again, then approve."
        )
    state.ending = None
    if wait.kind == "steps":
        state.steps_granted_at = state.steps
        return
    if state.plan and state.risk:  # a merge without conflicts has neither
        paths = state.plan.paths if wait.kind == "plan" else _changed_paths(state)
        state.cleared = Approvals(
            paths=sorted({*state.cleared.paths, *paths}),
            reasons=[*state.cleared.reasons, *state.risk.reasons],
        )
    if wait.kind == "diff":
        state.phase, state.ending = Phase.PUBLISH, AgentResult(status="solved")


def answer(state: AgentState, text: str) -> None:
    if not (wait := state.wait) or wait.kind != "question":
        raise CommandNotApplicable("The run has not asked a question.")
    _guide(state, text, wait.text)


def revise(state: AgentState, text: str) -> None:
    """For a run that waits for anything, or that is still working: the model must then plan again."""
    if state.ending and not state.wait:
        raise CommandNotApplicable("The run has ended.")
    if state.wait and state.merge and not state.merge.conflicts:
        raise CommandNotApplicable(
            "The merge has no conflicts, so there is nothing to revise. Approve or stop it."
        )
    if state.wait and state.wait.kind == "question":
        answer(state, text)
    else:
        _guide(state, text, None)


def _guide(state: AgentState, text: str, question: str | None) -> None:
    if not text.strip():
        raise CommandNotApplicable("The answer is empty." if question else "Say what should change.")
    shown = clip(mask(encodable(text.strip())), _LONGEST_GUIDANCE)
    worded = render("agent/prompts/guidance.md", text=shown, question=question)
    state.guidance.append(Guidance(text=worded, revises=question is None))
    state.ending, state.steps_granted_at = None, state.steps


def wait_for_answer(state: AgentState, question: str) -> AgentResult:
    return _waiting(state, "question", question)


def wait_for_more_steps(state: AgentState, limit: int) -> AgentResult:
    return _waiting(state, "steps", f"The limit of {count(limit, 'step')} was reached.")


def wait_for_plan_approval(state: AgentState, config: AgentConfig) -> AgentResult | None:
    """None if the work may go on."""
    assert state.plan
    if not _needs_approval(state, state.plan.paths, config):
        return None
    return _waiting(state, "plan", _too_risky(state, "plan", config), state.plan.model_dump_json())


def wait_for_diff_approval(state: AgentState, config: AgentConfig) -> AgentResult | None:
    """None if the change may be pushed."""
    if not state.task.trusted:
        why = "A push starts the repository's CI, and someone without write access wrote some of the task."
    elif _needs_approval(state, _changed_paths(state), config):
        why = _too_risky(state, "finished change", config)
    else:
        return None
    return _waiting(state, "diff", why, state.patch.hex())


def explain_ci_wait(reasons: Sequence[str], has_unapproved_commits: bool) -> str:
    """Return the text of a wait for privileged CI: one line that says why, then a line for each reason."""
    earlier = "The branch also has earlier commits by the agent that nobody approved: read those too."
    setting = "`agent.trust_ci: true` turns this check off."
    lines = [visible(reason) for reason in reasons[:_MAX_CI_REASONS]]
    if len(reasons) > _MAX_CI_REASONS:
        lines.append(f"And {len(reasons) - _MAX_CI_REASONS} more.")
    why = " ".join([_PRIVILEGED_CI, *([earlier] if has_unapproved_commits else []), setting])
    return "\n".join([why, *lines])


def hold_for_ci(state: AgentState, explanation: str) -> None:
    """Make a finished change wait for approval, or add the explanation to the wait that it already has."""
    if not (wait := state.wait):
        state.phase, state.ending = Phase.VERIFY, _waiting(state, "diff", explanation, state.patch.hex())
    elif state.ending and not is_held_for_ci(state):
        state.ending.reason = wait.text = f"{wait.text} {explanation}"


def is_held_for_ci(state: AgentState) -> bool:
    return bool(state.wait and state.wait.kind == "diff" and _PRIVILEGED_CI in state.wait.text)


def _needs_approval(state: AgentState, paths: Sequence[str], config: AgentConfig) -> bool:
    assert state.risk
    if not reaches(state.risk.level, config.approval):
        return False
    if not (asked := [path for path in paths if not matches(path, config.auto_approve)]):
        return False
    serious = (reason for reason in state.risk.reasons if reaches(reason.level, config.approval))
    return not set(asked) <= set(state.cleared.paths) or any(r not in state.cleared.reasons for r in serious)


def _too_risky(state: AgentState, what: str, config: AgentConfig) -> str:
    assert state.risk
    beyond = ", and goes beyond what was approved" if state.cleared.paths else ""
    rule = f"Approval is needed from {config.approval} risk up (`agent.approval`)."
    return f"The {what} is of {state.risk.level} risk{beyond}. {rule}"


def _changed_paths(state: AgentState) -> list[str]:
    return [path for file in parse_patch(state.patch) for path in file.paths]


def _waiting(
    state: AgentState, kind: Literal["question", "plan", "diff", "steps"], text: str, subject: str = ""
) -> AgentResult:
    # With the step, so that an old approval never fits a later wait that reads the same.
    shown = repr((kind, state.base, state.steps, text, subject))
    digest = hashlib.sha256(shown.encode(errors="replace")).hexdigest()[:16]
    return AgentResult(status="waiting", reason=text, wait=Wait(kind=kind, hash=digest, text=text))
