"""The tool with which the model hands its change in."""

import asyncio
from contextlib import suppress

from pydantic import Field

from pullwright.agent import merging, risk, self_review, stuck, waiting
from pullwright.agent.description import Description
from pullwright.agent.guardrails import violations
from pullwright.agent.manifests import is_manifest
from pullwright.agent.proof.changed_tests import Changed, is_for_tests
from pullwright.agent.state import Ending, Phase, State, Verification
from pullwright.agent.tools.base import BadCall, Context, Tool
from pullwright.agent.tools.failures import failure_output
from pullwright.agent.tools.paths import locate
from pullwright.agent.verify import verify
from pullwright.prompts import render
from pullwright.review.inputs import ReviewOptions

_MOST_PROBLEMS = 12


class Finish(Tool, Description):
    """Hand in your change, with its description for the pull request. It is then tested and reviewed."""

    function = "finish"
    phase = Phase.VERIFY
    needs_plan = True
    learned: list[str] = Field(
        [], description="Lasting facts about this repository that would have saved you steps. Mostly null."
    )

    def target(self) -> str:
        return self.title()

    async def run(self, context: Context) -> str:
        await context.refresh()  # a failure shows again in verification
        formatted = await context.formatting.apply(context.workspace, context.state)
        if formatted:
            await context.record_changes()
        note = f"\nThe repository's formatter changed {', '.join(formatted)}." if formatted else ""
        return await self._hand_in(context) + note

    async def _hand_in(self, context: Context) -> str:
        state, workspace = context.state, context.workspace
        if doubts := await _doubts(context):
            state.phase = Phase.IMPLEMENT
            return f"Not handed in yet. Check this, then call finish again.\n{doubts}"
        state.description, state.learned = Description.model_validate(self.model_dump()), self.learned
        if state.merge:
            state.description = merging.described(state.merge, state.description)
        earlier, changed = state.verification, await Changed.read(workspace.repo, workspace.changes)
        state.verification = result = await verify(workspace, context.prover, state, changed)
        if result.problems:
            state.phase = Phase.DEBUG
            return _refusal(state, result, ", ".join(file.path for file in workspace.changes))

        result.lint, result.caveats = (
            list(context.linter.problems),
            [*context.caveats, *context.formatting.caveats],
        )
        result.review = (earlier.review if earlier and earlier.tree == result.tree else None) or (
            await self_review.review_own(workspace, state, context.model, _review_options(context))
        )
        if findings := self_review.to_send_back(state, result.review):
            state.phase = Phase.IMPLEMENT
            return render("agent/prompts/findings.md", findings=findings)

        assert state.plan
        summary = result.proof.summary if result.proof else result.merged
        others = self_review.risks(result.review)
        state.risk = await asyncio.to_thread(risk.of_diff, state.plan, changed.files, changed.texts, others)
        state.ending = waiting.for_diff(state, workspace.config.agent)
        if state.ending:
            return f"Verified, and shown to a maintainer for approval. {summary}"
        state.phase, state.ending = Phase.PUBLISH, Ending(status="solved")
        return f"Accepted. {summary}"


def _review_options(context: Context) -> ReviewOptions:
    task = context.state.task
    issue = "\n\n".join([task.title, task.body, *(said.text for said in context.state.guidance)])
    return ReviewOptions(
        index=context.index, instructions=context.instructions, issue=issue.strip(), reproduce=False
    )


def _refusal(state: State, result: Verification, changed: str) -> str:
    problems = result.problems
    more = [f"[and {len(problems) - _MOST_PROBLEMS} more]"] if len(problems) > _MOST_PROBLEMS else []
    lines = [f"Not accepted. {problems[0]}", *problems[1:_MOST_PROBLEMS], *more]
    proof, nudge = result.proof, ""
    # A failure that the base has too would only lead the model astray.
    if result.failure and (not proof or proof.unverified or proof.named("regression", "new failure")):
        state.last_failure = result.failure
        lines += [
            f"`{result.failure.command}` ran on a fresh copy with only your changes to: {changed}",
            failure_output(result.failure),
        ]
        nudge = stuck.after_failure(state, result.tests) if result.tests else ""
    return "\n".join([*lines, f"Put this right and call finish again, or call give_up.{nudge}"])


async def _doubts(context: Context) -> str:
    """What is most often a slip. Each is raised once."""
    state, workspace = context.state, context.workspace
    if await violations(workspace):
        return ""  # the refusal says more
    planned = set(state.plan.paths if state.plan else ())
    added = {file.path for file in workspace.changes if file.status == "added"}
    doubts = {
        path: f"{path} is new but not in your plan. Delete it if it is a scratch file."
        for path in added - planned
        if not is_for_tests(path) and not is_manifest(path)
    }
    for path in planned - workspace.files.keys():
        with suppress(BadCall, OSError):
            if locate(workspace, path).is_file():
                doubts[path] = f"{path} is in your plan, but git ignores it, so it would not be committed."
    fresh = sorted(path for path in doubts if f"file {path}" not in state.queried)
    state.queried += [f"file {path}" for path in fresh]
    return "\n".join(filter(None, [*map(doubts.get, fresh), await context.linter.report(workspace, state)]))
