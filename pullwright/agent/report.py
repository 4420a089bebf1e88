"""The report of a run that has ended or is waiting. People are shown it, and `solve` prints it as JSON."""

import re
from typing import Literal

from pydantic import BaseModel, Field

from pullwright.agent.state import AgentState, FixAttempt, Plan, Risk, Verification, Wait
from pullwright.git.patch import parse_patch
from pullwright.masking import mask
from pullwright.model.messages import Usage
from pullwright.privacy import is_credential_file
from pullwright.sandbox.base import CommandResult
from pullwright.text import decode_lines, encodable


class AgentReport(BaseModel):
    """The outcome of a run, with secrets masked. It is stored, and is part of the documented JSON output."""

    version: Literal[1] = 1
    status: Literal["solved", "failed", "planned", "already_done", "needs_input"]
    reason: str | None = None
    cut_short: bool = False  # the model or the sandbox failed, so this says nothing about the task
    wait: Wait | None = None  # set if the status is "needs_input"
    branch: str | None = None
    patch: str = ""
    plan: Plan | None = None
    risk: Risk | None = None
    verification: Verification | None = None
    usage: Usage = Field(default_factory=Usage)
    steps: int = 0
    files: list[str] = []
    actions: list[str] = []
    attempts: list[FixAttempt] = []
    # The last command that failed, if the run failed or ran out of steps.
    failure: CommandResult | None = None


def build_report(state: AgentState) -> AgentReport:
    """Return the report for a state that has an ending."""
    assert state.ending
    is_unfinished = state.ending.status == "failed" or (state.wait and state.wait.kind == "steps")
    report = AgentReport(
        status="needs_input" if state.ending.status == "waiting" else state.ending.status,
        wait=state.wait,
        reason=state.ending.reason,
        cut_short=state.ending.cut_short,
        patch=readable_patch(state.patch),
        plan=state.plan,
        risk=state.risk,
        verification=state.verification,
        usage=state.usage,
        steps=state.steps,
        files=[file.path for file in parse_patch(state.patch)],
        actions=state.actions,
        attempts=state.attempts,
        failure=state.last_failure if is_unfinished else None,
    )
    return AgentReport.model_validate(_mask_strings(report.model_dump()))


def readable_patch(patch: bytes) -> str:
    """Return a patch as text. An .env or key file keeps only its header, as masking could miss a secret."""
    parts = []
    for section in re.split(rb"(?m)^(?=diff --git )", patch):
        paths = (path for file in parse_patch(section) for path in file.paths)
        header = section.partition(b"\n")[0] + b"\n"
        parts.append(header if any(map(is_credential_file, paths)) else section)
    return "".join("\n".join(decode_lines(part.split(b"\n"))) for part in parts)


def _mask_strings(value: object) -> object:
    match value:
        case str():
            return mask(encodable(value))
        case dict():
            return {key: _mask_strings(item) for key, item in value.items()}
        case list():
            return [_mask_strings(item) for item in value]
    return value
