"""Runs the agent on a user's clone, and leaves the result on a new branch."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from app.local.config import clone_sandbox_settings, usable, with_work_tree_exclude
from app.local.solve_input import resumed
from app.terminal import note
from pullwright.agent.description import branch_names, check_branch_prefix_is_free
from pullwright.agent.memory import updated_facts
from pullwright.agent.report import AgentReport, build_report
from pullwright.agent.run import Agent, commit_change
from pullwright.agent.state import AgentState, AgentTask
from pullwright.agent.task_text import visible_text
from pullwright.config.loader import load_config
from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository
from pullwright.model.client import Model
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.scratch import scratch_folder
from pullwright.settings import NO_MODEL, Settings
from pullwright.text import decode

_FACTS = "facts.txt"


@dataclass(frozen=True)
class Terminal:
    indent: str = ""

    async def save(self, state: AgentState) -> None:
        """A local run is not taken up again, so there is nothing to keep."""

    async def log(self, name: str, detail: str, more: str = "") -> None:
        note(f"{self.indent}{name:<10} {detail}")


async def solve_locally(
    text: str, path: Path, settings: Settings, plan_only: bool, approve: bool
) -> AgentReport:
    title, _, body = visible_text(text).partition("\n")
    if not title:
        raise UsageError("The task is empty.")
    clone = await LocalRepository.open(path)
    check_branch_prefix_is_free(await clone.branches())
    if not (model_settings := settings.model_settings("agent")):
        raise UsageError(NO_MODEL)
    async with scratch_folder() as folder, Model(model_settings) as model:
        repo = await clone.borrow(folder / "git")
        default = await clone.resolve(await clone.default_branch())
        config = with_work_tree_exclude(usable(await load_config(repo, default)), clone.root)
        base = await clone.resolve(config.agent.base or "HEAD")
        if not config.agent.base and await clone.working_tree(repo) != await repo.tree(base):
            note("The agent starts from HEAD: it does not see your uncommitted changes.")
        sandbox = await open_sandbox(clone_sandbox_settings(settings, clone))
        author = await clone.author()
        cache = settings.cache_dir_for(str(clone.root))
        agent = Agent(
            repo=repo,
            folder=folder,
            config=config,
            model=model,
            sandbox=sandbox,
            author=author,
            budget=settings.agent_budget(),
            observer=Terminal(),
            cache=cache,
            index=settings.index_settings(cache),
            default_commit=default,
        )
        state = AgentState(task=AgentTask(title=title, body=body.strip()), base=base, facts=_facts(cache))
        while not state.ending or await resumed(state, approve):
            async with scratch_folder(folder) as own:
                await replace(agent, folder=own).solve(state, plan_only=plan_only)
        report = build_report(state)
        if report.status == "solved":
            taken = await clone.branches()
            report.branch = next(name for name in branch_names(title) if name not in taken)
            await clone.add_branch(repo, await commit_change(repo, state, author), report.branch)
            _remember(cache, state)
    return report


def _facts(cache: Path) -> list[str]:
    with suppress(OSError):
        return [line for line in decode((cache / _FACTS).read_bytes()).splitlines() if line.strip()]
    return []


def _remember(cache: Path, state: AgentState) -> None:
    stored = _facts(cache)  # afresh, as another run may have added some
    if (facts := updated_facts(stored, state)) == stored:
        return
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=cache, delete=False) as file:
            file.writelines(f"{fact}\n" for fact in facts)
        Path(file.name).replace(cache / _FACTS)
        note(f"{'remembered':<10} in {cache / _FACTS}")
    except OSError as error:
        note(f"What the run learned could not be kept in {cache}: {error.strerror}.")
