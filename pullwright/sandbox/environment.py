"""A repository that is set up once, and then runs commands and tests on any of its trees."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pullwright.config import AgentConfig
from pullwright.errors import UsageError
from pullwright.sandbox import files
from pullwright.sandbox.base import WORKSPACE, CommandResult, Echo, Limits, Mount, Request, Sandbox
from pullwright.sandbox.detect import Commands, detect_commands
from pullwright.sandbox.produced import Produced, inventory
from pullwright.sandbox.results import TestRun, read_reports
from pullwright.sandbox.runners import REPORTS, Selection, plan_tests
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.toolchains import node, python
from pullwright.sandbox.toolchains.project import Project

_VARIABLES = {
    "VIRTUAL_ENV": python.VENV,
    "UV_PROJECT_ENVIRONMENT": python.VENV,
    # Cached bytecode would hide an edit of the same size that is made within the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}
_PATH = (f"{python.VENV}/bin", f"{WORKSPACE}/node_modules/.bin")


class Environment:
    def __init__(
        self, sandbox: Sandbox, scratch: Path, config: AgentConfig, commands: Commands, limits: Limits
    ) -> None:
        self.commands = commands
        self.setup: CommandResult | None = None
        self._sandbox = sandbox
        self._scratch = scratch
        self._variables = _VARIABLES | config.env
        self._limits = limits
        self._venv = Mount(scratch / "venv", python.VENV)
        self._produced = Produced(scratch / "produced")
        self._scripts: dict[str, dict[str, str]] = {}

    @classmethod
    async def prepare(
        cls,
        sandbox: Sandbox,
        base_tree: Path,
        scratch: Path,
        config: AgentConfig,
        limits: Limits | None = None,
    ) -> "Environment":
        """Run set-up in `base_tree`. Its output goes under `scratch`, which the caller removes."""
        commands = await asyncio.to_thread(detect_commands, base_tree, config)
        scratch.mkdir(parents=True, exist_ok=True)
        own = Path(tempfile.mkdtemp(prefix="environment-", dir=scratch))
        environment = cls(sandbox, own, config, commands, limits or Limits())
        environment._scripts = await asyncio.to_thread(node.all_scripts, Project(base_tree))
        await environment._set_up(base_tree)
        return environment

    async def _set_up(self, tree: Path) -> None:
        self._venv.source.mkdir()
        request = replace(
            self._request(tree, python.make_venv(Project(tree))), mounts=[replace(self._venv, writable=True)]
        )
        made = await self._sandbox.run(request)
        setup = self.commands.setup
        if not made.ok:
            self.setup = made
        elif setup:
            before = await asyncio.to_thread(inventory, tree)
            steps = [f"{step} || exit" for step in python.preparation(Project(tree), setup)]
            script = "\n".join([*steps, "set -e", "(", setup, ")", python.completion()])
            result = await self._sandbox.run(replace(request, command=script, network=True))
            self.setup = result.model_copy(update={"command": setup})
            if ".git" not in before:
                await files.remove(tree / ".git")
            if result.limit != "disk":
                await self._produced.keep(tree, before)

    def produced(self, path: str) -> bool:
        """Whether set-up made or changed this path in the tree, or a folder above it."""
        return self._produced.covers(path)

    async def furnish(self, tree: Path) -> None:
        """Give another checkout its own copy of what set-up put in the tree."""
        await self._produced.copy_into(tree)

    def pin_commands(self, tree: Path) -> None:
        """Make `npm test` and the like mean in this tree what they meant in the base."""
        node.restore_scripts(Project(tree), self._scripts)

    async def run(
        self, tree: Path, command: str, seconds: float | None = None, echo: Echo | None = None
    ) -> CommandResult:
        return await self._sandbox.run(replace(self._request(tree, command, seconds), echo=echo))

    async def test(
        self, tree: Path, paths: Sequence[str] = (), name: str | None = None, seconds: float | None = None
    ) -> TestRun:
        if not self.commands.test:
            raise UsageError("No test command was found. Set agent.test in .github/pullwright.yml.")
        plan = plan_tests(Project(tree), self.commands.test, Selection(paths, name))
        variables = dict(self._variables)
        for variable, options in plan.options.items():
            variables[variable] = f"{variables.get(variable, '')} {options}".strip()
        async with scratch_folder(self._scratch) as reports:
            for file, text in plan.files.items():
                (reports / file).write_text(text, encoding="utf-8")
            mounts = [self._venv, Mount(reports, REPORTS, writable=True)]
            request = replace(self._request(tree, plan.command, seconds), env=variables, mounts=mounts)
            result = await self._sandbox.run(request)
            result.command = plan.shown
            return await asyncio.to_thread(read_reports, reports, result)

    def _request(self, tree: Path, command: str, seconds: float | None = None) -> Request:
        limits = self._limits if seconds is None else replace(self._limits, seconds=seconds)
        return Request(tree, command, limits, self._variables, _PATH, [self._venv])
