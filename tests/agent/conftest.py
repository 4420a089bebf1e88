"""Runs the agent on a real repository, with scripted replies from the model."""

from functools import partial

import pytest

from pullwright.agent.run import Agent
from pullwright.agent.state import AgentState, AgentTask
from pullwright.code.records import build_record
from pullwright.code.settings import IndexSettings
from pullwright.config.loader import load_config
from pullwright.git.local import LocalRepository
from pullwright.git.repository import Author
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.sandbox.folders import scratch_folder
from tests.agent.helpers import BUDGET, RecordedRun
from tests.support.calculator import FILES, GIVE_UP, reviewed
from tests.support.in_process import InProcessModel, InProcessSandbox
from tests.support.model_server import ModelServer
from tests.support.repos import make_repo
from tests.verify.conftest import cache_folder, real_sandbox, shared_installs

__all__ = ["cache_folder", "real_sandbox", "shared_installs"]


def with_default_replies(model):
    """Once its script has run out, the model gives up. Its reviews find nothing."""
    model.respond = lambda _: GIVE_UP
    model.handlers["review"] = lambda _: reviewed()
    return model


@pytest.fixture
def model():
    with InProcessModel(reasons=True) as model:
        yield with_default_replies(model)


@pytest.fixture
def server():
    """A model behind a real socket, for commands that run in another process."""
    with ModelServer(reasons=True) as server:
        yield with_default_replies(server)


@pytest.fixture
def in_process_parser(monkeypatch):
    """Builds the code index without starting a Python process for each run."""

    async def record(_, path, data):
        return build_record(path, data)

    monkeypatch.setattr("pullwright.code.codebase._ParserProcess.record", record)


@pytest.fixture
def solve(model, tmp_path, cache_folder, in_process_parser):
    """Runs the agent with a sandbox that runs nothing. A second call reuses the first one's repository."""

    async def solve(
        *replies, files=FILES, budget=BUDGET, state=None, plan_only=False, sandbox=None, **model_settings
    ):
        model.script(*replies)
        folder = tmp_path / "clone"
        clone = await LocalRepository.open(folder if folder.exists() else make_repo(folder, files))
        settings = ModelSettings("scripted", model.url, **model_settings)
        async with scratch_folder(tmp_path) as scratch, Model(settings) as client:
            repo, base = await clone.borrow(scratch / "git"), await clone.resolve("HEAD")
            run = RecordedRun(state or AgentState(task=AgentTask(title="Adding is wrong"), base=base))
            agent = Agent(
                repo=repo,
                folder=scratch,
                config=(await load_config(repo, base)).config,
                model=client,
                sandbox=sandbox or InProcessSandbox(),
                author=Author("A", "a@example.invalid"),
                budget=budget,
                observer=run,
                cache=cache_folder,
                index=IndexSettings(cache_folder / "index"),
            )
            await agent.solve(run.state, plan_only=plan_only)
            entries = await repo.entries(await repo.apply(base, run.state.patch))
            blobs = await repo.read_blobs(entry.id for entry in entries)
        run.files = {entry.path: blobs.get(entry.id) for entry in entries}
        run.modes = {entry.path: entry.mode for entry in entries}
        return run

    return solve


@pytest.fixture
def solve_in_sandbox(solve, real_sandbox):
    """Like `solve`, but commands and tests really run."""
    return partial(solve, sandbox=real_sandbox)
