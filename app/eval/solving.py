"""Gives the agent a past fix's task, and grades what it offers."""

from contextlib import closing
from dataclasses import replace

from app.eval.bench import Bench
from app.eval.cases import Case
from app.eval.grading import Grader, Unusable
from app.eval.results import Result
from app.local.solve import Terminal
from pullwright.agent import approval
from pullwright.agent.report import build_report
from pullwright.agent.run import Agent
from pullwright.agent.state import AgentState, AgentTask
from pullwright.agent.task_text import visible_text
from pullwright.agent.workspace import Workspace
from pullwright.git.repository import DEFAULT_AUTHOR, Repository
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.scratch import scratch_folder
from pullwright.text import count

_MOST_NAMES = 50


async def solve_case(bench: Bench, case: Case, result: Result, sandbox: Sandbox, predicting: bool) -> None:
    """Fills `result` in. With `predicting`, the agent also gets the cases that cannot be graded here."""
    folder = bench.folder / "grading"
    folder.mkdir()
    workspace = await Workspace.open(bench.repo, case.base, bench.config, sandbox, folder, bench.cache)
    with closing(workspace):
        grader = Grader(workspace, case)
        try:
            result.fail_to_pass = (await grader.calibrate())[:_MOST_NAMES]
        except Unusable as error:
            result.reason = str(error)
            if not predicting:
                return
        state = await _attempt(bench, case, sandbox)
        report = build_report(state)
        if report.status == "solved":
            result.patch = state.patch.decode(errors="replace")
        if not result.fail_to_pass:
            return
        if report.status != "solved":
            result.outcome, result.reason = "cut short" if report.cut_short else "not solved", report.reason
        elif failing := await grader.failing(await bench.repo.apply(case.base, state.patch)):
            result.outcome, result.failing = "wrong", failing[:_MOST_NAMES]
            result.reason = f"It fails {count(len(failing), 'test')} of the real fix, first {failing[0]}."
        else:
            result.outcome = "solved"


async def _attempt(bench: Bench, case: Case, sandbox: Sandbox) -> AgentState:
    """Every plan and diff is approved. A question, or the step limit, ends the run."""
    repo, base = await _sealed(bench, case.base)
    title, _, body = visible_text(case.task).partition("\n")
    state = AgentState(task=AgentTask(title=title, body=body.strip()), base=base)
    agent = Agent(
        repo=repo,
        folder=bench.folder,
        config=bench.config,
        model=bench.model,
        sandbox=sandbox,
        author=DEFAULT_AUTHOR,
        budget=bench.settings.agent_budget(),
        observer=Terminal(indent="    "),
        cache=bench.cache,
        index=bench.settings.index_settings(bench.cache),
    )
    with bench.meter.working():
        while not state.ending:
            async with scratch_folder(bench.folder) as own:
                await replace(agent, folder=own).solve(state)
            if state.wait and state.wait.kind in ("plan", "diff"):
                approval.approve(state, state.wait.hash)
    return state


async def _sealed(bench: Bench, commit: str) -> tuple[Repository, str]:
    """A repository that holds this commit's files and nothing else, so no tool can reach the fix."""
    repo = await Repository.create(bench.folder / "sealed", bench.repo.object_format)
    tree = await bench.repo.tree(commit)
    pack = await bench.repo.git("pack-objects", "--revs", "--stdout", "--quiet", stdin=f"{tree}\n".encode())
    await repo.git("index-pack", "--stdin", stdin=pack)
    return replace(repo, origin=bench.repo.origin), await repo.commit(tree, None, "Base", DEFAULT_AUTHOR)
