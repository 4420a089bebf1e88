"""The product's own check of a change. It takes the model's word for nothing."""

from pullwright.agent.guardrails import violations
from pullwright.agent.state import State, Verification
from pullwright.agent.workspace import Workspace
from pullwright.git.repository import Author, Repository
from pullwright.masking import mask
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import TestRun


async def commit_change(repo: Repository, state: State, author: Author) -> str:
    """The same state always gives the same commit, on any machine."""
    assert state.description
    tree = await repo.apply(state.base, state.patch)
    message = state.description.commit_message(state.task.reference)
    return await repo.commit(tree, state.base, message, author, state.started)


async def verify(workspace: Workspace, commit: str) -> Verification:
    """`commit` holds the workspace's tree. The commands are the base's."""
    if problems := await violations(workspace):
        return Verification(problems=problems)
    if not workspace.changes:
        return Verification(problems=["Nothing was changed."])

    environment = workspace.environment
    result = Verification()
    async with workspace.clean_copy(commit) as tree:
        environment.pin_commands(tree)
        if environment.commands.build:
            result.build = masked(await environment.run(tree, environment.commands.build))
            if not result.build.ok:
                result.problems = [f"The build failed: {result.build.describe()}."]
                return result
        if environment.commands.test:
            result.tests = masked_run(await environment.test(tree))
            result.problems = [problem] if (problem := result.tests.problem) else []
    return result


def masked(result: CommandResult) -> CommandResult:
    return result.model_copy(update={"command": mask(result.command), "output": mask(result.output)})


def masked_run(run: TestRun) -> TestRun:
    """Parameters end up in the names of tests."""
    names = {kind: list(map(mask, getattr(run, kind))) for kind in ("passed", "failed", "skipped")}
    return run.model_copy(update={"result": masked(run.result), **names})
