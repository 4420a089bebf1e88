"""Tools with which the model plans the run and ends it."""

import posixpath

from pydantic import Field

from pullwright.agent.description import Description
from pullwright.agent.guardrails import violations
from pullwright.agent.state import Ending, Phase, Plan
from pullwright.agent.tools.base import Context, Tool
from pullwright.agent.verify import commit_change, verify


class MakePlan(Tool, Plan):
    """State what you will do, once you have read enough to know. Call it again if the plan changes."""

    function = "plan"
    phase = Phase.PLAN

    def target(self) -> str:
        return self.goal

    async def run(self, context: Context) -> str:
        context.state.plan = Plan.model_validate(self.model_dump())
        return "Plan recorded. Carry it out."


class Finish(Tool, Description):
    """Hand in your change, with its description for the pull request. It is then built and tested afresh."""

    function = "finish"
    phase = Phase.VERIFY
    needs_plan = True

    def target(self) -> str:
        return self.title()

    async def run(self, context: Context) -> str:
        state, workspace = context.state, context.workspace
        if (strays := _strays(context)) and not await violations(workspace):
            state.queried += strays
            state.phase = Phase.IMPLEMENT
            return (
                f"Not handed in yet. These new files are not in your plan: {', '.join(strays)}\n"
                "Delete any that are scratch files, then call finish again."
            )
        state.description = Description.model_validate(self.model_dump())
        commit = await commit_change(workspace.repo, state, context.author)
        state.verification = result = await verify(workspace, commit)
        if not result.problems:
            state.phase, state.ending = Phase.PUBLISH, Ending(status="solved")
            return "Verified."

        state.phase = Phase.DEBUG
        lines = [f"Not accepted. {result.problems[0]}", *result.problems[1:]]
        if result.failure:
            state.last_failure = result.failure
            changed = ", ".join(file.path for file in workspace.changes)
            lines += [
                f"`{result.failure.command}` ran on a fresh copy that held only your changes to: {changed}",
                result.failure.output.rstrip(),
            ]
        return "\n".join([*lines, "Put this right and call finish again, or call give_up."])


def _strays(context: Context) -> list[str]:
    state = context.state
    known = {
        *state.queried,
        *(posixpath.normpath(edit.path) for edit in (state.plan.edits if state.plan else [])),
    }
    return [
        file.path for file in context.workspace.changes if file.status == "added" and file.path not in known
    ]


class GiveUp(Tool):
    """End without a change, when the task is unclear, already done, or beyond what you are allowed to do."""

    function = "give_up"
    reason: str = Field(
        description="For the task's author: what you found, and what would let the task go on."
    )

    async def run(self, context: Context) -> str:
        context.state.ending = Ending(status="failed", reason=f"The agent gave up: {self.reason}")
        return self.reason
