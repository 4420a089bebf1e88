"""A repository's projects at one commit, each set up when it is first needed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pullwright.config.models import RepoConfig
from pullwright.git.repository import Repository
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.checkouts import Checkouts
from pullwright.sandbox.environment import Copy
from pullwright.sandbox.projects.model import Site, Subproject


@dataclass
class Sites:
    """The caller closes this, and removes `folder`."""

    repo: Repository
    base: str
    config: RepoConfig
    projects: list[Subproject]
    sandbox: Sandbox
    folder: Path
    cache: Path | None = None
    # The sandbox's identity for each project. It is filled in as they are set up, and binds a resumed run.
    pins: dict[str, str] = field(default_factory=dict)
    opened: dict[Site, Checkouts] = field(default_factory=dict)

    async def of(self, project: Subproject) -> Checkouts:
        """Also if its set-up failed."""
        site = project.site
        if site not in self.opened:
            name = next(each.name for each in (*self.projects, project) if each.site == site)
            folder = self.folder / f"site-{len(self.opened)}"
            folder.mkdir(parents=True, exist_ok=True)
            sandbox, config = self.sandbox.pin(self.pins.get(name)), site.configured(self.config)
            self.opened[site] = await Checkouts.open(
                self.repo, self.base, config, sandbox, folder, self.cache, site
            )
            self.pins[name] = self.opened[site].base.sandbox.identity
        return self.opened[site]

    async def is_set_up(self, project: Subproject) -> bool:
        setup = (await self.of(project)).base.setup
        return not setup or setup.ok

    @asynccontextmanager
    async def fresh(self, project: Subproject, rev: str) -> AsyncIterator[Copy]:
        """Raises SetupFailed."""
        async with (await self.of(project)).fresh(rev, project) as copy:
            yield copy

    @property
    def warnings(self) -> list[str]:
        """What the sandboxes so far have lacked."""
        found = ([*each.missing, *each.base.kit.warnings] for each in self.opened.values())
        return list(dict.fromkeys(warning for warnings in found for warning in warnings))

    def close(self) -> None:
        for checkouts in self.opened.values():
            checkouts.close()
