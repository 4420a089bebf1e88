"""Chooses a project's recipe: tries those that the repository offers on the base, until one finds tests.

The order is the workflows' test jobs, the task runners, and convention. The config overrides each of them,
key by key. If all fail, a `RecipeSearch` may look for another. The choice is cached.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename

from pullwright import progress
from pullwright.code.file_kinds import is_test
from pullwright.config import RepoConfig
from pullwright.git.repository import Repository
from pullwright.git.worktree import checkout
from pullwright.privacy import is_excluded_from_sandbox
from pullwright.sandbox.base import CommandResult, Sandbox, ServiceFailed
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages.detection import Detection, detect
from pullwright.sandbox.projects import Subproject
from pullwright.sandbox.recipe import CONVENTION_SOURCE, Recipe
from pullwright.sandbox.recipes.tasks import expand_task_calls, task_recipes
from pullwright.sandbox.recipes.workflows import workflow_checks, workflow_recipes, workspace_recipe
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.checkouts import Checkouts
from pullwright.sandbox.setup.recipe_cache import RecipeCache
from pullwright.sandbox.toolchains.resolve import available_versions
from pullwright.sandbox.tree import SourceTree, is_under

_WORKFLOWS = ".github/workflows/"
_ASSERTION = re.compile(r"(?i)assert|expect|\bwant")
_FEW_ERRORS = 2
_TASK_RUNNER = re.compile(r"\b(?:tox|nox|make)\b")
_MISSED_COVERAGE = re.compile(r"Required test coverage of [\d.]+% not reached")  # as pytest-cov says it
_COVERAGE_THRESHOLD = re.compile(r"--cov-fail-under[= ][^\s;&|)]+")
_NO_THRESHOLD = "--cov-fail-under=0"


@dataclass(frozen=True)
class RecipeTrial:
    """A recipe that was set up on the base, and what its build and tests gave, as far as they ran."""

    recipe: Recipe
    checkouts: Checkouts
    build: CommandResult | None = None
    tests: TestRun | None = None
    service_error: str = ""

    @property
    def failed_step(self) -> CommandResult | None:
        """The result of the setup or the build, if that failed."""
        return next((each for each in (self.checkouts.base.setup, self.build) if each and not each.ok), None)

    @property
    def found_tests(self) -> bool:
        """Whether tests ran by name, and got as far as their assertions.

        Under a wrong recipe, files do not load or every test raises an error. A bug can explain a few errors.
        """
        tests = self.tests
        if not tests or len(tests.passed) + len(tests.failed) == self._load_failures:
            return False
        errors = sum(each.at_load or not _ASSERTION.search(each.message) for each in tests.failures.values())
        return errors <= max(_FEW_ERRORS, len(tests.passed) + len(tests.failed) - errors)

    @property
    def is_convincing(self) -> bool:
        """Whether no other recipe is worth trying. Missing dependencies show as failures, often at import."""
        tests = self.tests
        return bool(tests and len(tests.passed) > len(tests.failed) and not self._load_failures)

    @property
    def score(self) -> tuple[int, bool, bool, bool]:
        """A value that is higher for a better trial."""
        tests = self.tests
        passed = len(tests.passed) if tests else 0
        return passed, self.found_tests, bool(tests and tests.result.ok), not self.failed_step

    @property
    def _load_failures(self) -> int:
        return sum(failure.at_load for failure in self.tests.failures.values()) if self.tests else 0

    def describe(self) -> str:
        """Say how far it got, as in "its setup failed (exit status 1)"."""
        if failed := self.failed_step:
            return f"its {'build' if failed is self.build else 'setup'} failed ({failed.describe()})"
        if self.service_error:
            return self.service_error.partition("\n")[0].rstrip(".:")
        if not self.tests:
            return "it has no test command"
        if not self.tests.named:
            return f"its test command named no tests ({self.tests.result.describe()})"
        return f"its tests gave: {self.tests.tally()}"


async def run_recipe(
    trial: RecipeTrial, base: str, project: Subproject, seconds: float | None = None
) -> RecipeTrial:
    """Build and test a fresh copy of the base with a recipe that has been set up, and add the results."""
    commands = trial.checkouts.base.for_project(project).commands
    if trial.failed_step or not commands.test:
        return trial
    try:
        async with trial.checkouts.fresh_copy(base, project) as copy:
            built = replace(trial, build=await copy.run(commands.build, seconds)) if commands.build else trial
            return built if built.failed_step else replace(built, tests=await copy.test(seconds=seconds))
    except ServiceFailed as error:
        return replace(trial, service_error=str(error))


def _without_coverage_threshold(recipe: Recipe) -> Recipe:
    """Turn off pytest-cov's threshold. Tests that the sandbox skips can put it out of reach of any change."""
    test = recipe.test and _COVERAGE_THRESHOLD.sub(_NO_THRESHOLD, recipe.test)
    options = f"{recipe.env.get('PYTEST_ADDOPTS', '')} {_NO_THRESHOLD}".strip()  # for one in a config file
    notes = [*recipe.notes, "The base does not reach its coverage threshold, so the tests run without it."]
    env = recipe.env | {"PYTEST_ADDOPTS": options}
    return recipe.model_copy(update={"test": test, "env": env, "notes": notes})


# Looks for a recipe with `try_recipe`, and returns the trial of one that works.
RecipeSearch = Callable[["RecipeChooser"], Awaitable[RecipeTrial | None]]


@dataclass
class RecipeChooser:
    """Chooses the recipe of one project's build environment, and sets it up."""

    repo: Repository
    base: str
    config: RepoConfig  # with the build environment's own settings applied
    project: Subproject
    sandbox: Sandbox
    folder: Path
    cache: Path | None
    seconds: float | None  # a time limit for a trial's build and tests
    members: Sequence[str] = ()  # the paths of all the projects that share the build environment
    trials: list[RecipeTrial] = field(default_factory=list)
    convention: Recipe = field(init=False)  # with the versions and the checks that CI has
    # A search sets this if a request failed, which says nothing about the project.
    is_search_cut_short: bool = field(init=False, default=False)
    # A package's `build` script often makes a site or a bundle, which its tests do not use.
    _build_is_optional: bool = field(init=False, default=False)

    async def choose(
        self, default_commit: str | None, search: RecipeSearch | None, *, use_cache: bool
    ) -> RecipeTrial:
        """Return the best recipe, set up even if that failed. The caller closes its checkouts."""
        self.folder.mkdir(parents=True, exist_ok=True)
        chosen = None
        try:
            chosen = await self._choose(default_commit or self.base, search, use_cache=use_cache)
            return chosen
        finally:
            for trial in self.trials:
                if not chosen or trial.checkouts is not chosen.checkouts:
                    trial.checkouts.close()

    async def try_recipe(self, recipe: Recipe) -> RecipeTrial:
        """Set a recipe up, and run its build and tests on a fresh copy of the base."""
        with progress.stage(f"recipe from {recipe.source}"):
            trial = await self._set_up(recipe)
            self.trials.append(trial)
            self.trials[-1] = await run_recipe(trial, self.base, self.project, self.seconds)
        return self.trials[-1]

    async def _choose(
        self, default_commit: str, search: RecipeSearch | None, *, use_cache: bool
    ) -> RecipeTrial:
        candidates = await self._read_candidates(default_commit)
        if self._is_workspace or self._is_fully_configured:
            return await self._set_up(candidates[0])

        cache = await RecipeCache.open(self.cache, self.repo, self.base, self._cache_inputs(candidates))
        if search and not await self._has_test_files():
            search = None
        if use_cache and (cached := await cache.get(must_have_searched=bool(search))):
            return await self._set_up(cached)
        earlier = await cache.last_found()
        has_choice = len(candidates) > 1 or earlier or search or self._build_is_optional
        if use_cache and not has_choice:
            return await self._set_up(candidates[0])

        best = await self._best_of(candidates)
        if earlier and not best.found_tests:  # its files have changed, but it may well still work
            earlier.checks = self.convention.checks
            best = max(best, await self.try_recipe(earlier), key=lambda trial: trial.score)
        needs_search = not best.found_tests and not self._is_config_to_blame(best)
        if self.seconds and any(trial.tests and trial.tests.result.limit for trial in self.trials):
            search = None  # with more time than the caller allows, a recipe may well work
        if search and needs_search:
            best = await search(self) or best
        best = self._with_notes_on_others(best)
        # A failed setup and a reached limit may be the network's or the machine's doing.
        is_repeatable = not best.failed_step and not (best.tests and best.tests.result.limit)
        searched = bool(search) and not self.is_search_cut_short
        if is_repeatable or (searched and needs_search):
            await cache.put(best.recipe, works=best.found_tests, searched=searched)
        return best

    async def _best_of(self, candidates: Sequence[Recipe]) -> RecipeTrial:
        """Return the first convincing trial, or else the best. Of equal ones, the earlier wins."""
        for number, recipe in enumerate(candidates, 1):
            trial = await self.try_recipe(recipe)
            if self._build_is_optional and recipe.build is None and trial.build and not trial.build.ok:
                notes = [*recipe.notes, "The build fails on the base, and the tests run without it."]
                trial = await self.try_recipe(recipe.model_copy(update={"build": "", "notes": notes}))
            if trial.is_convincing and trial.tests and _MISSED_COVERAGE.search(trial.tests.result.output):
                self.trials[-1] = replace(trial, tests=None)  # so that it does not win a tie
                trial = await self.try_recipe(_without_coverage_threshold(trial.recipe))
            if trial.is_convincing:
                break
            if number < len(candidates):
                progress.note(f"Trying the next recipe after that from {recipe.source}: {trial.describe()}.")
        return max(self.trials, key=lambda trial: trial.score)

    def _is_config_to_blame(self, trial: RecipeTrial) -> bool:
        """Return whether a trial stopped at something that the config sets, and no recipe can replace."""
        agent = self.config.agent
        if trial.failed_step:
            return (agent.build if trial.failed_step is trial.build else agent.setup) is not None
        return bool(agent.services) if trial.service_error else agent.test is not None

    def _with_notes_on_others(self, best: RecipeTrial) -> RecipeTrial:
        """Record in the chosen recipe why those before it were passed over."""
        before = self.trials[: next(at for at, trial in enumerate(self.trials) if trial is best)]
        notes = [
            f"The recipe from {trial.recipe.source} was not used: {trial.describe()}."
            for trial in before
            if trial.recipe.source != best.recipe.source
        ]
        # The list is extended in place, since the environment that was set up shows this very recipe.
        best.recipe.notes.extend(note for note in notes if note not in best.recipe.notes)
        return best

    async def _set_up(self, recipe: Recipe) -> RecipeTrial:
        agent = self.config.agent
        settings = {"env": recipe.env | agent.env, "services": agent.services or recipe.services}
        config = self.config.model_copy(update={"agent": agent.model_copy(update=settings)})
        folder = self.folder / f"recipe-{len(self.trials)}"
        folder.mkdir(exist_ok=True)
        checkouts = await Checkouts.open(
            self.repo, self.base, config, self.sandbox, folder, self.cache, self.project.build_env, recipe
        )
        return RecipeTrial(recipe, checkouts)

    @property
    def _is_workspace(self) -> bool:
        """Whether the build environment serves a workspace's members, which have commands of their own."""
        return self.project.build_env.toolchain is not None

    @property
    def _is_fully_configured(self) -> bool:
        return self.config.agent.setup is not None and self.config.agent.test is not None

    async def _read_candidates(self, default_commit: str) -> list[Recipe]:
        """Return the distinct recipes that the repository offers, in the order in which they are tried."""
        self.convention = Recipe(source=CONVENTION_SOURCE)
        has_workflows = any(
            entry.path.startswith(_WORKFLOWS) for entry in await self.repo.entries(default_commit)
        )
        may_call_tasks = _TASK_RUNNER.search(self.config.agent.test or "")
        if self._is_fully_configured and not has_workflows and not may_call_tasks:
            return [self.convention]  # which saves a checkout

        async with scratch_folder(self.folder) as folder:
            root = definitions = folder / "base"
            await checkout(self.repo, self.base, root, self._is_excluded)
            if default_commit != self.base:
                definitions = folder / "default"
                await checkout(self.repo, default_commit, definitions, self._is_not_for_workflows)
            detection = await asyncio.to_thread(self._detect, root, self.convention)
            has_build = detection.commands.build and detection.sources["build"] == CONVENTION_SOURCE
            self._build_is_optional = bool(has_build) and detection.toolchains[0].name == "node"
            available = await available_versions(self.sandbox, [each.name for each in detection.toolchains])
            candidates = await asyncio.to_thread(self._read_recipes, SourceTree(definitions), root, available)
            if may_call_tasks and (expanded := await asyncio.to_thread(self._expand_config, root, available)):
                return [expanded]
            if self._is_fully_configured:
                return [self.convention]
            if self._is_workspace:
                return [self._workspace_recipe(candidates[0], detection.commands.setup)]
            return await asyncio.to_thread(self._distinct, root, candidates)

    def _workspace_recipe(self, first: Recipe, conventional_setup: str | None) -> Recipe:
        """Return convention, with what the members of a workspace take from the first recipe."""
        recipe = self.convention.model_copy(update={"env": first.env, "services": first.services})
        recipe.notes = first.notes
        for member in first.members.values():
            member.env = {
                name: text for name, text in member.env.items() if name not in self.config.agent.env
            }
        recipe.members = first.members
        # CI chooses among Python's optional dependencies. Node's managers install them all.
        if self.project.build_env.toolchain == "python" and first.setup and conventional_setup:
            recipe.source = f"{CONVENTION_SOURCE}, then {first.source}"
            # No other recipe is tried for a workspace, so a failure here must not end its setup.
            recipe.setup = f"{conventional_setup} && {{ ( {first.setup}\n) || true; }}"
        return recipe

    def _read_recipes(self, definitions: SourceTree, root: Path, available: dict[str, str]) -> list[Recipe]:
        tree = SourceTree(root).subtree(self.project.build_env.folder)
        available = available | self.config.agent.toolchains
        if toolchain := self.project.build_env.toolchain:
            combined = workspace_recipe(definitions, tree, available, toolchain, self.members)
            from_workflows = [combined] if combined else []
        else:
            from_workflows = workflow_recipes(definitions, tree, available)
        # CI's versions and checks hold even where its commands do not work here.
        checks = workflow_checks(definitions, tree, available, self.members)
        versions = from_workflows[0].versions if from_workflows else {}
        unread = [f"{path} could not be read: {error}" for path, error in definitions.parse_errors.items()]
        self.convention = Recipe(source=CONVENTION_SOURCE, checks=checks)
        from_tasks = task_recipes(tree, available | versions | self.config.agent.toolchains)
        recipes = [*from_workflows, *from_tasks, self.convention]
        for recipe in recipes:
            if checks or from_workflows:  # otherwise the task runner is all that is known of CI
                recipe.checks = checks
            if versions and not recipe.versions:
                recipe.versions, recipe.versions_source = versions, from_workflows[0].source
            recipe.notes = [*recipe.notes, *unread]
        return recipes

    def _expand_config(self, root: Path, available: dict[str, str]) -> Recipe | None:
        """Replace a configured call of tox or nox, which would install as it runs, with what it does."""
        agent, convention = self.config.agent, self.convention
        tree = SourceTree(root).subtree(self.project.build_env.folder)
        versions = available | convention.versions | agent.toolchains
        recipe = expand_task_calls(tree, agent.test or "", agent.env, versions)
        if not recipe or not recipe.test:
            return None
        setup = agent.setup and "\n".join(dict.fromkeys(filter(None, [agent.setup, recipe.setup])))
        commands = {"setup": (recipe.setup or "") if agent.setup is None else setup, "test": recipe.test}
        self.config = self.config.model_copy(update={"agent": agent.model_copy(update=commands)})
        recipe.checks = convention.checks
        if not recipe.versions:
            recipe.versions, recipe.versions_source = convention.versions, convention.versions_source
        recipe.notes.append(f"The configured `{agent.test}` is run as {recipe.source} defines it.")
        return recipe

    def _distinct(self, root: Path, candidates: Sequence[Recipe]) -> list[Recipe]:
        """Drop each recipe that comes to the same as an earlier one, once the config is applied."""
        by_effect: dict[str, Recipe] = {}
        for recipe in candidates:
            commands = self._detect(root, recipe).commands
            effect = [commands, recipe.env | self.config.agent.env, recipe.services, recipe.versions]
            by_effect.setdefault(repr(effect), recipe)
        return list(by_effect.values())

    def _detect(self, root: Path, recipe: Recipe) -> Detection:
        build_env = self.project.build_env
        return detect(root, self.config.agent, build_env.folder, build_env.toolchain, recipe)

    def _cache_inputs(self, candidates: Sequence[Recipe]) -> tuple[object, object]:
        """Return what identifies the project, and all that the choice depends on besides files."""
        keys = {"setup", "build", "test", "test_report"}
        keys |= {"env", "services", "toolchains", "image", "setup_hosts"}
        settings = self.config.agent.model_dump(mode="json", include=keys)
        network = [list(self.sandbox.hosts), list(self.sandbox.registries)]
        recipes = [recipe.model_dump(mode="json") for recipe in candidates]
        return self.project.build_env.folder, [settings, self.config.exclude, network, recipes]

    async def _has_test_files(self) -> bool:
        paths = (entry.path for entry in await self.repo.entries(self.base))
        return any(is_under(path, self.project.path) and is_test(path) for path in paths)

    def _is_excluded(self, path: str) -> bool:
        return is_excluded_from_sandbox(path, self.config)

    def _is_not_for_workflows(self, path: str) -> bool:
        """Return whether a file is neither a workflow nor a local action."""
        is_wanted = path.endswith("/") or path.startswith(".github/") or basename(path).startswith("action.y")
        return not is_wanted or self._is_excluded(path)
