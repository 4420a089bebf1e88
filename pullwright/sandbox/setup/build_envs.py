"""Sets up the build environments of a repository's projects, each when it is first needed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pullwright.config import RepoConfig
from pullwright.git.repository import Repository
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.projects import BuildEnv, Subproject
from pullwright.sandbox.setup.checkouts import Checkouts
from pullwright.sandbox.setup.environment import (
    WorkingCopy,
)


@dataclass
class BuildEnvs:
    """The build environments of a repository's projects at one commit, each set up when it is first needed.

    The caller closes this, and removes `folder`.
    """

    repo: Repository
    base: str
    config: RepoConfig
    projects: list[Subproject]
    sandbox: Sandbox
    folder: Path
    cache: Path | None = None
    # The sandbox's identity for each project. It is filled in as they are set up, and binds a resumed run.
    pins: dict[str, str] = field(default_factory=dict)
    opened: dict[BuildEnv, Checkouts] = field(default_factory=dict)

    async def checkouts_for(self, project: Subproject) -> Checkouts:
        """Return the checkouts of a project's build environment, even if its setup failed."""
        build_env = project.build_env
        if build_env not in self.opened:
            name = next(each.name for each in (*self.projects, project) if each.build_env == build_env)
            folder = self.folder / f"env-{len(self.opened)}"
            folder.mkdir(parents=True, exist_ok=True)
            sandbox, config = self.sandbox.pin(self.pins.get(name)), build_env.apply_settings(self.config)
            self.opened[build_env] = await Checkouts.open(
                self.repo, self.base, config, sandbox, folder, self.cache, build_env
            )
            self.pins[name] = self.opened[build_env].base.context.sandbox.identity
        return self.opened[build_env]

    async def is_set_up(self, project: Subproject) -> bool:
        """Set the project up if need be, and return whether that succeeded."""
        setup = (await self.checkouts_for(project)).base.setup
        return not setup or setup.ok

    @asynccontextmanager
    async def fresh_copy(self, project: Subproject, rev: str) -> AsyncIterator[WorkingCopy]:
        """Provide a temporary checkout of `rev` for a project. Raises SetupFailed."""
        checkouts = await self.checkouts_for(project)
        async with checkouts.fresh_copy(rev, project) as copy:
            yield copy

    @property
    def warnings(self) -> list[str]:
        """What the build environments so far have had to do without."""
        found = ([*each.warnings, *each.base.toolchains.warnings] for each in self.opened.values())
        return list(dict.fromkeys(warning for warnings in found for warning in warnings))

    def close(self) -> None:
        for checkouts in self.opened.values():
            checkouts.close()
