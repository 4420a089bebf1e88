"""The tool with which the model states its plan, which is checked against the tree.

The tool with which the model hands its change in.

Tools with which the model stops short of a change.
"""

import asyncio
from contextlib import suppress

from pydantic import Field

from pullwright.agent import approval, gates, merge, risk, stuck
from pullwright.agent.description import Description
from pullwright.agent.engines.builtin.tools.base import (
    AgentContext,
    Tool,
    ToolError,
    locate,
    locate_for_change,
    no_such_file,
    relative,
    visible_files,
)
from pullwright.agent.engines.builtin.tools.execute import failure_output
from pullwright.agent.gates import verify
from pullwright.agent.guardrails import find_violations
from pullwright.agent.state import AgentResult, AgentState, Phase, Plan, PlannedEdit, Verification
from pullwright.agent.workspace import Workspace
from pullwright.prompts import render
from pullwright.review.inputs import ReviewOptions
from pullwright.verify.changes import ChangeContents, belongs_to_tests, is_manifest
from pullwright.verify.compare import matches_test_name
from pullwright.verify.trials import run_trials


class MakePlan(Tool, Plan):
    """State what you will do, once you have read enough to know. Call it again if the plan changes."""

    function = "plan"
    phase = Phase.PLAN

    def target(self) -> str:
        return self.goal

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        edits, mistakes = [], []
        for edit in self.edits:
            try:
                edits += _checked(edit, workspace)
            except ToolError as error:
                mistakes.append(str(error))
        mistakes += [] if self.edits else ["`edits` is empty. If no file needs to change, call already_done."]
        mistakes += [] if self.goal.strip() else ["`goal` is empty."]
        if mistakes:
            raise ToolError(f"The plan was not recorded. {' '.join(mistakes)}")
        state.plan, state.replan = Plan.model_validate(self.model_dump() | {"edits": edits}), False
        state.risk = risk.rate_plan(state.plan)
        await context.record_changes(*state.plan.paths)
        state.ending = approval.wait_for_plan_approval(state, workspace.config.agent)
        if state.ending:
            return f"Plan recorded, of {state.risk.level} risk.\nUnless a maintainer objects, carry it out."
        return "Plan recorded. Carry it out."


def _checked(edit: PlannedEdit, workspace: Workspace) -> list[PlannedEdit]:
    """With the path as git has it, and the action that the base calls for."""
    if not edit.path.strip() or "*" in edit.path:
        raise ToolError(f"{edit.path!r} is not one file's path.")
    found = locate_for_change(workspace, edit.path, follow=False)
    path = relative(workspace, found)
    if found.is_dir() and not found.is_symlink():
        if edit.action != "delete":
            raise ToolError(f"{edit.path} is a folder. Name each file.")
        return [edit.model_copy(update={"path": each}) for each in visible_files(workspace, path)]
    changes = workspace.changes
    added = any(file.path == path and file.status in ("added", "renamed") for file in changes)
    gone = any(path == (file.path if file.status == "removed" else file.old_path) for file in changes)
    on_base = gone or (path in workspace.files and not added)
    if edit.action in ("modify", "delete") and not (on_base or found.exists()):
        raise ToolError(f"{no_such_file(workspace, path)} If it is to be new, give the action `create`.")
    action = "delete" if edit.action == "delete" else "modify" if on_base else "create"
    return [edit.model_copy(update={"path": path, "action": action})]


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

    async def run(self, context: AgentContext) -> str:
        await context.refresh()  # a failure shows again in verification
        formatted = await context.formatting.apply(context.workspace, context.state)
        if formatted:
            await context.record_changes()
        note = f"\nThe repository's formatter changed {', '.join(formatted)}." if formatted else ""
        return await self._hand_in(context) + note

    async def _hand_in(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        if doubts := await _doubts(context):
            state.phase = Phase.IMPLEMENT
            return f"Not handed in yet. Check this, then call finish again.\n{doubts}"
        state.description, state.learned = Description.model_validate(self.model_dump()), self.learned
        if state.merge:
            state.description = merge.describe_merge(state.merge, state.description)
        earlier, changed = state.verification, await ChangeContents.read(workspace.repo, workspace.changes)
        state.verification = result = await verify(workspace, context.prover, state, changed)
        if result.problems:
            state.phase = Phase.DEBUG
            return _refusal(state, result, ", ".join(file.path for file in workspace.changes))

        result.lint, result.caveats = (
            list(context.linter.problems),
            [*context.caveats, *context.formatting.caveats],
        )
        result.review = (earlier.review if earlier and earlier.tree == result.tree else None) or (
            await gates.review_own(workspace, state, context.model, _review_options(context))
        )
        if findings := gates.to_send_back(state, result.review):
            state.phase = Phase.IMPLEMENT
            return render("agent/prompts/findings.md", findings=findings)

        assert state.plan
        summary = result.proof.summary if result.proof else result.merged
        others = gates.risks(result.review)
        state.risk = await asyncio.to_thread(risk.rate_diff, state.plan, changed.files, changed.texts, others)
        state.ending = approval.wait_for_diff_approval(state, workspace.config.agent)
        if state.ending:
            return f"Verified, and shown to a maintainer for approval. {summary}"
        state.phase, state.ending = Phase.PUBLISH, AgentResult(status="solved")
        return f"Accepted. {summary}"


def _review_options(context: AgentContext) -> ReviewOptions:
    task = context.state.task
    issue = "\n\n".join([task.title, task.body, *(said.text for said in context.state.guidance)])
    return ReviewOptions(
        index=context.index, instructions=context.instructions, issue=issue.strip(), reproduce=False
    )


def _refusal(state: AgentState, result: Verification, changed: str) -> str:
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


async def _doubts(context: AgentContext) -> str:
    """What is most often a slip. Each is raised once."""
    state, workspace = context.state, context.workspace
    if await find_violations(workspace):
        return ""  # the refusal says more
    planned = set(state.plan.paths if state.plan else ())
    added = {file.path for file in workspace.changes if file.status == "added"}
    doubts = {
        path: f"{path} is new but not in your plan. Delete it if it is a scratch file."
        for path in added - planned
        if not belongs_to_tests(path) and not is_manifest(path)
    }
    for path in planned - workspace.files.keys():
        with suppress(ToolError, OSError):
            if locate(workspace, path).is_file():
                doubts[path] = f"{path} is in your plan, but git ignores it, so it would not be committed."
    fresh = sorted(path for path in doubts if f"file {path}" not in state.queried)
    state.queried += [f"file {path}" for path in fresh]
    return "\n".join(filter(None, [*map(doubts.get, fresh), await context.linter.report(workspace, state)]))


class Ask(Tool):
    """Ask the task's author, if the task is unclear and the repository does not settle it. This is slow."""

    function = "ask"
    question: str = Field(
        min_length=3, description="All that you need to know, with the choices that you see."
    )

    def target(self) -> str:
        return self.question

    async def run(self, context: AgentContext) -> str:
        context.state.ending = approval.wait_for_answer(context.state, self.question)
        return "The question was passed on."


class AlreadyDone(Tool):
    """End without a change, because the repository already does what the task asks."""

    function = "already_done"
    reason: str = Field(description="Where it is done, by file and line, and how you checked.")
    tests: list[str] = Field([], description="The names of tests that show it, if there are any.")

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        if state.merge:
            raise ToolError(
                "The merge is not made yet. Resolve its conflicts and call finish, or call give_up."
            )
        if kept := [file.path for file in workspace.changes if not belongs_to_tests(file.path)]:
            raise ToolError(
                f"You have changed {', '.join(kept)}. Call finish to hand that in, or undo it first."
            )
        projects = [*workspace.affected] or [each for each in workspace.projects if each.has_tests]
        base = await context.prover.baseline(projects)
        ran = await run_trials(workspace, workspace.tree, projects) if workspace.changes else base
        run = ran.tests
        passed = [(name, run.files.get(name)) for name in run.passed] if run else []
        if missing := [
            said for said in self.tests if not any(matches_test_name(*test, said) for test in passed)
        ]:
            raise ToolError(f"No test of this name passes: {', '.join(missing)}. Give whole names, or null.")
        known = base.tests.failed if base.tests else []
        if run and (added := [name for name in run.failed if name not in known]):
            raise ToolError(f"It does not look done: {added[0]} fails. Undo your tests if they are wrong.")
        state.verification = Verification(tree=workspace.tree, build=ran.build, tests=run)
        shown = f" These tests pass: {', '.join(self.tests)}." if self.tests else ""
        state.ending = AgentResult(status="already_done", reason=f"{self.reason}{shown}")
        return self.reason


class GiveUp(Tool):
    """End without a change, when the task cannot be done, or is beyond what you are allowed to do."""

    function = "give_up"
    reason: str = Field(
        description="For the task's author: what you found, and what would let the task go on."
    )

    async def run(self, context: AgentContext) -> str:
        context.state.ending = AgentResult(status="failed", reason=f"The agent gave up: {self.reason}")
        return self.reason
