"""Grades the agent's change with the tests of the real fix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.eval.cases import EvalCase, changed_paths, graft, tests_in
from pullwright.agent.workspace import Workspace
from pullwright.errors import PullwrightError
from pullwright.sandbox.base import ServiceFailed
from pullwright.sandbox.projects import Subproject, affected_projects, qualify_test_name
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.verify.trials import Trial, run_trial

_UNNAMED = "the test command"  # stands for all tests where the runner names none
_OUTPUT_TAIL_CHARACTERS = 300


class UnusableCase(PullwrightError):
    """The case cannot tell a right change from a wrong one. The message says why."""


@dataclass(frozen=True)
class _ExpectedTests:
    """A project's tests that pass with the real fix."""

    required: set[str]
    # Another correct change may lack these: they are inside the fix's source, or get a new name in each run.
    optional: set[str]

    def missed_by(self, trial: Trial) -> set[str]:
        """Return the required tests that did not pass, and the optional ones that failed."""
        failed = trial.tests.failed if trial.tests else []
        return (self.required - _passed(trial)) | self.optional.intersection(failed)


@dataclass
class Grader:
    """Runs a real fix's tests: first to see that they show its bug, and then on the agent's change."""

    workspace: Workspace  # at the case's base
    case: EvalCase
    _expected: dict[Subproject, _ExpectedTests] = field(default_factory=dict)

    async def calibrate(self) -> list[str]:
        """List the tests that fail before the real fix and pass after it, in two runs out of two.

        Raise UnusableCase if there are none.
        """
        workspace, case = self.workspace, self.case
        before, after = await self._with_real_tests(case.base), await self._with_real_tests(case.fixed)
        if not case.tests or before == after:
            raise UnusableCase("It does not change both code and tests.")
        paths = await changed_paths(workspace.repo, case.base, case.fixed)
        projects = affected_projects(workspace.projects, paths)
        try:
            fail_to_pass = {each: await self._find_fail_to_pass(each, before, after) for each in projects}
            for project, names in fail_to_pass.items():
                await self._check_dependencies(project, before, after, names)
        except SetupFailed as error:
            raise UnusableCase(f"{error} {_output_tail(error.result.output)} See `agent.setup`.") from None
        except ServiceFailed as error:
            raise UnusableCase(str(error)) from None
        if not any(fail_to_pass.values()):
            raise UnusableCase("No test fails before the real fix and passes after it.")
        return _qualified_names(fail_to_pass)

    async def failing(self, tree: str) -> list[str]:
        """List the tests that pass with the real fix but fail twice on `tree`: one failure may be flaky."""
        tree, missed = await self._with_real_tests(tree), {}
        for project, expected in self._expected.items():
            try:
                missed[project] = expected.missed_by(await self._run(project, tree))
                if missed[project]:
                    missed[project] &= expected.missed_by(await self._run(project, tree))
            except (SetupFailed, ServiceFailed):
                missed[project] = expected.required
        return _qualified_names(missed)

    async def _find_fail_to_pass(self, project: Subproject, before: str, after: str) -> set[str]:
        """Return the project's tests that the real fix makes pass, and record all that a change must pass."""
        setup = (await self.workspace.build_envs.checkouts_for(project)).base.setup
        # Report the base's failure. The fix's setup would fail too, but only for lack of this one's hosts.
        if setup and not setup.ok:
            raise SetupFailed(setup)
        fixed = await self._run(project, after)
        if not (passed := _passed(fixed)):
            if not self._has_own_tests(project):
                return set()
            raise UnusableCase(_why_none_pass(fixed))
        broken = await self._run(project, before)
        unlisted = passed - _listed(broken.tests)
        file_of_test = fixed.tests.files if fixed.tests else {}
        inside_the_fix = {name for name in unlisted if file_of_test.get(name) in self.case.files}
        names = _failing_among(broken, passed) - inside_the_fix
        optional = unlisted - names
        if names:  # run them again: a flaky test would otherwise be taken for the bug's
            chosen = sorted(names - {_UNNAMED})
            stable = names & _passed(await self._run(project, after, chosen))
            passed -= names - stable
            names = _failing_among(await self._run(project, before, chosen), stable)
            passed -= stable - names
        self._expected[project] = _ExpectedTests(passed - optional, optional)
        return names

    async def _check_dependencies(
        self, project: Subproject, before: str, after: str, names: set[str]
    ) -> None:
        """Raise UnusableCase if the tests need a package that the fix added and the agent cannot guess."""
        checkouts = await self.workspace.build_envs.checkouts_for(project)
        old, new = await checkouts.files(before), await checkouts.files(after)
        paths = sorted({entry.path for entry in checkouts.installed.inputs.changed(old, new, "declared")})
        if not (names and paths):
            return
        code = await graft(self.workspace.repo, after, before, paths)
        if names - _passed(await self._run(project, code, sorted(names - {_UNNAMED}))):
            raise UnusableCase(
                f"Its tests need the real fix's change to {', '.join(paths)}. "
                "If that only serves the tests, move it to the case's `tests`."
            )

    async def _run(self, project: Subproject, tree: str, names: Sequence[str] = ()) -> Trial:
        return await run_trial(self.workspace.build_envs, project, tree, names)

    def _has_own_tests(self, project: Subproject) -> bool:
        cause = affected_projects(self.workspace.projects, self.case.tests).get(project)
        return bool(cause and cause.kind == "changed")

    async def _with_real_tests(self, rev: str) -> str:
        """Return `rev` with test files from the real fix or the base, so no change can alter its grade."""
        repo, case = self.workspace.repo, self.case
        edited_tests = set(tests_in(await changed_paths(repo, case.base, rev))) - set(case.files)
        return await graft(repo, await graft(repo, rev, case.base, edited_tests), case.fixed, case.tests)


def _passed(trial: Trial) -> set[str]:
    if not (run := trial.tests):
        return set()
    if run.named:
        return set(run.passed)
    return {_UNNAMED} if run.result.ok else set()


def _listed(run: TestRun | None) -> set[str]:
    return {_UNNAMED, *run.passed, *run.failed, *run.skipped} if run else set()


def _failing_among(trial: Trial, names: set[str]) -> set[str]:
    """Return those of `names` that fail, or that a failure keeps from running."""
    if not (run := trial.tests):
        return set() if trial.built else names
    if run.ended_early or any(failure.at_load for failure in run.failures.values()):
        return names - {*run.passed, *run.skipped}
    return names.intersection(run.failed)


def _why_none_pass(trial: Trial) -> str:
    if trial.build and not trial.built:
        return f"The build fails with the real fix. {_output_tail(trial.build.output)}"
    if not trial.tests:
        return "No test command was found. Set `agent.test`."
    return f"No test passes with the real fix. {_output_tail(trial.tests.result.output)}"


def _output_tail(output: str) -> str:
    tail = output.strip()[-_OUTPUT_TAIL_CHARACTERS:]
    return f"Its output ends: {tail}" if tail else "It printed nothing."


def _qualified_names(tests: Mapping[Subproject, set[str]]) -> list[str]:
    return sorted(qualify_test_name(project, name) for project, names in tests.items() for name in names)
