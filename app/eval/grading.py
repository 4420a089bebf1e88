"""Runs a real fix's tests: to see that they show its bug, and then on the agent's change."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from app.eval.cases import Case, changed_paths, graft, tests_in
from pullwright.agent.workspace import Workspace
from pullwright.errors import PullwrightError
from pullwright.sandbox.checkouts import SetupFailed
from pullwright.sandbox.projects.affected import affected
from pullwright.sandbox.projects.model import Subproject
from pullwright.sandbox.projects.results import qualified
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.services import ServiceFailed
from pullwright.verify.trials import Trial, run_trial

_UNNAMED = "the test command"  # stands for all tests where the runner names none
_LAST_WORDS = 300  # characters

Tests = Mapping[Subproject, set[str]]


class Unusable(PullwrightError):
    """The case cannot tell a right change from a wrong one. The message says why."""


@dataclass(frozen=True)
class _Passing:
    """A project's tests that pass with the real fix."""

    required: set[str]
    # Another right change may lack these: they are inside the fix's source, or named anew in each run.
    optional: set[str]

    def missed_by(self, trial: Trial) -> set[str]:
        failed = trial.tests.failed if trial.tests else []
        return (self.required - _passed(trial)) | self.optional.intersection(failed)


@dataclass
class Grader:
    workspace: Workspace  # at the case's base
    case: Case
    _passing: dict[Subproject, _Passing] = field(default_factory=dict)

    async def calibrate(self) -> list[str]:
        """Gives the tests that fail before the real fix and pass after it, twice over. Raises Unusable."""
        workspace, case = self.workspace, self.case
        before, after = await self._with_its_tests(case.base), await self._with_its_tests(case.fixed)
        if not case.tests or before == after:
            raise Unusable("It does not change both code and tests.")
        projects = affected(workspace.projects, await changed_paths(workspace.repo, case.base, case.fixed))
        try:
            showing = {project: await self._showing(project, before, after) for project in projects}
            for project, names in showing.items():
                await self._check_dependencies(project, before, after, names)
        except SetupFailed as error:
            raise Unusable(f"{error} {_last_words(error.result.output)} See `agent.setup`.") from None
        except ServiceFailed as error:
            raise Unusable(str(error)) from None
        if not any(showing.values()):
            raise Unusable("No test fails before the real fix and passes after it.")
        return _names(showing)

    async def failing(self, tree: str) -> list[str]:
        """Of the tests that pass with the real fix. One that fails has a second try, as it may be flaky."""
        tree, left = await self._with_its_tests(tree), {}
        for project, passing in self._passing.items():
            try:
                left[project] = passing.missed_by(await run_trial(self.workspace, project, tree))
                if left[project]:
                    left[project] &= passing.missed_by(await run_trial(self.workspace, project, tree))
            except (SetupFailed, ServiceFailed):
                left[project] = passing.required
        return _names(left)

    async def _showing(self, project: Subproject, before: str, after: str) -> set[str]:
        setup = (await self.workspace.build_envs.of(project)).base.setup
        # The fix's would then fail too, but for want of the hosts that this one used.
        if setup and not setup.ok:
            raise SetupFailed(setup)
        fixed = await run_trial(self.workspace, project, after)
        if not (passed := _passed(fixed)):
            if not self._has_own_tests(project):
                return set()
            raise Unusable(_why_none_pass(fixed))
        broken = await run_trial(self.workspace, project, before)
        unlisted = passed - _listed(broken.tests)
        homes = fixed.tests.files if fixed.tests else {}
        names = _broken(broken, passed) - {name for name in unlisted if homes.get(name) in self.case.files}
        optional = unlisted - names
        if names:  # a test that fails at random would otherwise pass for the bug's
            chosen = sorted(names - {_UNNAMED})
            steady = names & _passed(await run_trial(self.workspace, project, after, chosen))
            passed -= names - steady
            names = _broken(await run_trial(self.workspace, project, before, chosen), steady)
            passed -= steady - names
        self._passing[project] = _Passing(passed - optional, optional)
        return names

    async def _check_dependencies(
        self, project: Subproject, before: str, after: str, names: set[str]
    ) -> None:
        """A new test may import a package that came with the fix, and which the agent cannot guess."""
        checkouts = await self.workspace.build_envs.of(project)
        old, new = await checkouts.files(before), await checkouts.files(after)
        paths = sorted({entry.path for entry in checkouts.installed.inputs.changed(old, new, "declared")})
        if not (names and paths):
            return
        code = await graft(self.workspace.repo, after, before, paths)
        if names - _passed(await run_trial(self.workspace, project, code, sorted(names - {_UNNAMED}))):
            raise Unusable(
                f"Its tests need the real fix's change to {', '.join(paths)}. "
                "If that only serves the tests, move it to the case's `tests`."
            )

    def _has_own_tests(self, project: Subproject) -> bool:
        cause = affected(self.workspace.projects, self.case.tests).get(project)
        return bool(cause and cause.kind == "changed")

    async def _with_its_tests(self, rev: str) -> str:
        """Every test file is the real fix's or else the base's, so that no change can alter its own grade."""
        repo, case = self.workspace.repo, self.case
        own = set(tests_in(await changed_paths(repo, case.base, rev))) - set(case.files)
        return await graft(repo, await graft(repo, rev, case.base, own), case.fixed, case.tests)


def _passed(trial: Trial) -> set[str]:
    if not (run := trial.tests):
        return set()
    return set(run.passed) if run.named else {_UNNAMED} if run.result.ok else set()


def _listed(run: TestRun | None) -> set[str]:
    return {_UNNAMED, *run.passed, *run.failed, *run.skipped} if run else set()


def _broken(trial: Trial, names: set[str]) -> set[str]:
    """Those of `names` that fail, or that a failure keeps from running."""
    if not (run := trial.tests):
        return set() if trial.built else names
    if run.broke_off or any(failure.at_load for failure in run.failures.values()):
        return names - {*run.passed, *run.skipped}
    return names.intersection(run.failed)


def _why_none_pass(trial: Trial) -> str:
    if trial.build and not trial.built:
        return f"The build fails with the real fix. {_last_words(trial.build.output)}"
    if not trial.tests:
        return "No test command was found. Set `agent.test`."
    return f"No test passes with the real fix. {_last_words(trial.tests.result.output)}"


def _last_words(output: str) -> str:
    return f"Its output ends: {output.strip()[-_LAST_WORDS:]}" if output.strip() else "It printed nothing."


def _names(tests: Tests) -> list[str]:
    return sorted(qualified(project, name) for project, names in tests.items() for name in names)
