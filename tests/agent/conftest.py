"""The agent with a real repository, sandbox and model client. Only the model's replies are scripted."""

import asyncio
from dataclasses import dataclass, field

import pytest

from pullwright.agent.budget import AgentBudget
from pullwright.agent.run import Agent
from pullwright.agent.state import AgentState, AgentTask
from pullwright.code.settings import IndexSettings
from pullwright.config.loader import load_config
from pullwright.git.local import LocalRepository
from pullwright.git.repository import Author
from pullwright.model.client import Model
from pullwright.model.messages import ToolResult
from pullwright.model.settings import ModelSettings
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.settings import SandboxSettings
from tests.support.calculator import FILES, GIVE_UP, reviewed
from tests.support.model_server import ModelServer
from tests.support.needs import need_program
from tests.support.repos import make_repo

BUDGET = AgentBudget(steps=100, seconds=250, tokens=10**7)


@dataclass
class Run:
    state: AgentState
    saved: list = field(default_factory=list)
    entries: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # what would be committed
    modes: dict = field(default_factory=dict)

    async def save(self, state):
        self.saved.append(state.model_copy(deep=True))

    async def log(self, name, detail, more=""):
        self.entries.append((name, detail))

    @property
    def results(self):
        return [message.text for message in self.state.messages if isinstance(message, ToolResult)]


@pytest.fixture
def server():
    with ModelServer(reasons=True) as server:
        server.respond = lambda _: GIVE_UP
        server.handlers["review"] = lambda _: reviewed()
        yield server


@pytest.fixture(scope="session")
def default_sandbox():
    need_program("bwrap", "bubblewrap")
    return asyncio.run(open_sandbox(SandboxSettings()))


@pytest.fixture
def solve(server, tmp_path, default_sandbox):
    async def solve(
        *replies, files=FILES, budget=BUDGET, state=None, plan_only=False, sandbox=None, **model_settings
    ):
        server.script(*replies)
        folder = tmp_path / "clone"
        clone = await LocalRepository.open(folder if folder.exists() else make_repo(folder, files))
        settings = ModelSettings("scripted", server.url, **model_settings)
        async with scratch_folder(tmp_path) as scratch, Model(settings) as model:
            repo, base = await clone.borrow(scratch / "git"), await clone.resolve("HEAD")
            config = (await load_config(repo, base)).config
            run = Run(state or AgentState(task=AgentTask(title="Adding is wrong"), base=base))
            sandbox = sandbox or default_sandbox
            author, cache = Author("A", "a@example.invalid"), tmp_path / "cache"
            index = IndexSettings(cache / "index")
            agent = Agent(repo, scratch, config, model, sandbox, author, budget, run, cache, index)
            await agent.solve(run.state, plan_only=plan_only)
            entries = await repo.entries(await repo.apply(base, run.state.patch))
            blobs = await repo.read_blobs(entry.id for entry in entries)
        run.files = {entry.path: blobs.get(entry.id) for entry in entries}
        run.modes = {entry.path: entry.mode for entry in entries}
        return run

    return solve
