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
from pullwright.sandbox.setup.environment import WorkingCopy
from pullwright.sandbox.setup.recipe_choice import RecipeChooser, RecipeSearch, RecipeTrial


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
    default_commit: str | None = None  # the default branch's, from which workflows are read. None: the base
    search: RecipeSearch | None = None  # looks for a recipe where the repository's own all fail
    trial_seconds: float | None = None  # a time limit for trying a recipe, in place of the project's
    reuse_choices: bool = True  # if not, recipes are tried again even if the cache says which one works
    trials: dict[Subproject, RecipeTrial] = field(default_factory=dict)  # of the chosen recipes, if tried

    async def checkouts_for(self, project: Subproject) -> Checkouts:
        """Return the checkouts of a project's build environment, even if its setup failed."""
        build_env = project.build_env
        if build_env not in self.opened:
            name = next(each.name for each in (*self.projects, project) if each.build_env == build_env)
            chooser = RecipeChooser(
                repo=self.repo,
                base=self.base,
                config=build_env.apply_settings(self.config),
                project=project,
                sandbox=self.sandbox.pin(self.pins.get(name)),
                folder=self.folder / f"env-{len(self.opened)}",
                cache=self.cache,
                seconds=self.trial_seconds,
                members=[each.path for each in self.projects if each.build_env == build_env],
            )
            chosen = await chooser.choose(self.default_commit, self.search, use_cache=self.reuse_choices)
            self.opened[build_env] = chosen.checkouts
            self.pins[name] = chosen.checkouts.base.context.sandbox.identity
            if chosen.build or chosen.tests:
                self.trials[project] = chosen
        return self.opened[build_env]

    def take_trial(self, project: Subproject, rev: str) -> RecipeTrial | None:
        """Return the run of the base that chose a project's recipe, which saves the caller one. Only once."""
        return self.trials.pop(project, None) if rev == self.base else None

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
