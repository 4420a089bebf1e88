"""Tools with which the model plans the run and ends it."""

import posixpath
from contextlib import suppress

from pydantic import Field

from pullwright.agent.description import Description
from pullwright.agent.guardrails import violations
from pullwright.agent.state import Ending, Phase, Plan, State
from pullwright.agent.tools.base import BadCall, Context, Tool
from pullwright.agent.tools.failures import failure_output
from pullwright.agent.tools.paths import locate
from pullwright.agent.verify import commit_change, verify
from pullwright.sandbox.base import WORKSPACE


class MakePlan(Tool, Plan):
    """State what you will do, once you have read enough to know. Call it again if the plan changes."""

    function = "plan"
    phase = Phase.PLAN

    def target(self) -> str:
        return self.goal

    async def run(self, context: Context) -> str:
        context.state.plan = Plan.model_validate(self.model_dump())
        await context.record_changes(*_planned(context.state))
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
        if (doubts := _doubts(context)) and not await violations(workspace):
            state.queried += doubts
            state.phase = Phase.IMPLEMENT
            return "\n".join(
                ["Not handed in yet. Check these files, then call finish again.", *doubts.values()]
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
                failure_output(result.failure),
            ]
        return "\n".join([*lines, "Put this right and call finish again, or call give_up."])


class GiveUp(Tool):
    """End without a change, when the task is unclear, already done, or beyond what you are allowed to do."""

    function = "give_up"
    reason: str = Field(
        description="For the task's author: what you found, and what would let the task go on."
    )

    async def run(self, context: Context) -> str:
        context.state.ending = Ending(status="failed", reason=f"The agent gave up: {self.reason}")
        return self.reason


def _planned(state: State) -> set[str]:
    return (
        {posixpath.normpath(edit.path).removeprefix(f"{WORKSPACE}/") for edit in state.plan.edits}
        if state.plan
        else set()
    )


def _doubts(context: Context) -> dict[str, str]:
    """By path, where the commit and the plan differ in a way that is most often a slip."""
    workspace, planned = context.workspace, _planned(context.state)
    added = {file.path for file in workspace.changes if file.status == "added"}
    doubts = {
        path: f"{path} is new but not in your plan. Delete it if it is a scratch file."
        for path in added - planned
    }
    for path in planned - workspace.files.keys():
        with suppress(BadCall, OSError):
            if locate(workspace, path).is_file():
                doubts[path] = f"{path} is in your plan, but git ignores it, so it would not be committed."
    return {path: doubts[path] for path in sorted(doubts) if path not in context.state.queried}
