"""Decides which runs a proof needs, and makes them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pullwright.agent.workspace import Workspace
from pullwright.errors import PullwrightError
from pullwright.sandbox.backends.services import ServiceFailed
from pullwright.sandbox.base import ResourceLimits
from pullwright.sandbox.projects.model import Subproject
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import is_under
from pullwright.verify.changes import ChangeContents, belongs_to_tests
from pullwright.verify.compare import WHOLE_COMMAND, Comparison, TreeResults, align_names, parent_name
from pullwright.verify.controls import Controls, make_controls
from pullwright.verify.failure_history import FailureHistory, code_digest
from pullwright.verify.proof import (
    BROKEN_MEANINGS,
    FAILING_OUTCOMES,
    STEP_PREFIX,
    ControlOutcome,
    Proof,
    ProofRow,
)
from pullwright.verify.trials import BaselineCache, Trial, baseline_key, run_trial

_SPARE_SECONDS = 120
FLAKY_RERUNS = 5  # of the base, to show a test flaky; and of the change, for a test that may fail by chance
_FORGED = "a control test, made to fail, was not reported as failed, so the test report cannot be trusted."


@dataclass(frozen=True)
class DeclaredTests:
    """The existing tests that a plan says it removes, and those whose expected behaviour it changes."""

    removed: Sequence[str] = ()
    changed: Sequence[str] = ()


class ProjectProver:
    """For one project. The base's results are not saved with a run: on another machine they may differ."""

    def __init__(self, workspace: Workspace, project: Subproject) -> None:
        self._workspace = workspace
        self._project = project
        self._baseline: Trial | None = None
        self._accepted: dict[str, tuple[Trial, Proof]] = {}

    @property
    def base_cached(self) -> bool:
        return bool(self._baseline and self._baseline.cached)

    async def baseline(self, *, anew: bool = False) -> Trial:
        if self._baseline and not anew:
            return self._baseline
        sites, base = self._workspace.build_envs, self._workspace.base
        kept = BaselineCache(sites.cache) if sites.cache else None
        key = baseline_key(base, self._project, (await sites.checkouts_for(self._project)).installed)
        found = await asyncio.to_thread(kept.find, key) if kept and not anew else None
        try:
            self._baseline = found or await run_trial(self._workspace, self._project, base)
        except ServiceFailed as error:  # no change is to blame, so it is not for the model to mend
            raise PullwrightError(str(error)) from None
        if kept and not found:
            await asyncio.to_thread(kept.keep, key, self._baseline)
        return self._baseline

    async def prove(
        self, commit: str, changed: ChangeContents, declared: DeclaredTests, history: FailureHistory
    ) -> tuple[Trial, Proof, list[str]]:
        """Return the run on the commit, what it shows, and the problems that bar the commit.

        The failures that it sees are added to `history`.
        """
        if (key := repr((commit, declared))) in self._accepted:
            return *self._accepted[key], []
        code = await asyncio.to_thread(code_digest, changed.texts)
        check = _Check(self._workspace, self._project, await self.baseline(), commit, code, changed, history)
        after, proof, problems = await check.run(declared)
        # A change is never refused, nor a failure excused, on the word of an earlier run.
        doubted = problems or not _succeeded(after) or (after.tests and after.tests.failed)
        if (
            self.base_cached
            and doubted
            and _outcomes(check.base) != _outcomes(await self.baseline(anew=True))
        ):
            after, proof, problems = await replace(check, base=await self.baseline()).run(declared)
        if not problems:
            self._accepted = {key: (after, proof)}
        return after, proof, problems


@dataclass
class _Check:
    """One attempt to prove a commit in one project."""

    workspace: Workspace
    project: Subproject
    base: Trial
    commit: str
    code: str  # the change's digest, without comments and layout
    changed: ChangeContents
    history: FailureHistory
    seconds: float = field(init=False, default=0)  # the time limit for a tree that is half old and half new

    async def run(self, declared: DeclaredTests) -> tuple[Trial, Proof, list[str]]:
        base, after, changed = self.base, await self._trial(self.commit), self.changed
        proof = Proof(
            on_base=base.tests.tally() if base.tests else None,
            edited_files=changed.edited_files(),
            runner_config=changed.runner_config(),
        )
        if after.build and not after.build.ok:
            proof.unverified = f"the build fails{'' if base.built else ', as on the base'}, so no test ran."
            return after, proof, [f"The build failed: {after.build.describe()}."] if base.built else []
        if after.tests and _is_empty(after.tests) and not self._has_tests():
            after = Trial(after.build)  # some runners fail for want of a test
        if not after.tests:
            proof.unverified = "no tests were run, as none were found and `agent.test` is not set."
            return after, proof, []
        # Without the change, a test of an endless loop never ends.
        self.seconds = min(
            _SPARE_SECONDS + 3 * after.tests.result.seconds, self.project.timeout or ResourceLimits.seconds
        )
        found = await self._rerun_failures(await self._first_comparison(after.tests, declared))
        tests = after.tests
        if found.base.steps.get(WHOLE_COMMAND) == "flaky":
            tests = next((run for run in found.after.runs if not run.ended_early), tests)
        if tests.ended_early or not tests.named:
            proof.unverified, barred = _without_names(base, tests)
            if tests.result.ok:
                found = await self._with_original_tests(found)
            proof.rows = found.step_rows()
            problems = [barred] if barred else []
        else:
            found = await self._compare(found, proof)
            problems = []
            if proof.control == "not failed":
                proof.unverified = _FORGED
                problems = [
                    f"{_FORGED.capitalize()} Source code must not write that report, end the test process, "
                    "or alter the runner or its assertions."
                ]
        self._remember(found)
        return replace(after, tests=tests), proof, [*problems, *filter(None, map(_problem, proof.rows))]

    async def _compare(self, found: Comparison, proof: Proof) -> Comparison:
        """Make the remaining runs for a command that names its tests, and fill in the proof."""
        found = await self._with_original_tests(found)
        found = await self._without_the_change(found, proof)
        proof.rows = found.rows()
        listed = {row.name for row in proof.rows}
        proof.unchanged = sum(name not in listed for name in found.after.runs[0].passed)
        if not any(run.passed for run in found.after.runs):
            proof.unverified = (
                "no test passed." if found.after.runs[0].failed else "the test command ran no test."
            )
        else:
            proof.unverified = found.incomplete
        return found

    async def _trial(self, rev: str, names: Sequence[str] = (), seconds: float | None = None) -> Trial:
        trial = await run_trial(self.workspace, self.project, rev, names, seconds)
        return replace(trial, tests=align_names(trial.tests, self.base.tests)) if trial.tests else trial

    async def _runs_on(self, tree: str, names: Sequence[str] = ()) -> list[TestRun]:
        """Run the tests on a tree that we made."""
        try:
            return (await self._trial(tree, names, self.seconds)).runs
        except SetupFailed as error:  # no test failed, so none is proof
            return [TestRun(result=error.result)]

    def _has_tests(self) -> bool:
        own = (path for path in self.changed.texts if is_under(path, self.project.path))
        return self.project.has_tests or any(map(belongs_to_tests, own))

    async def _first_comparison(self, after: TestRun, declared: DeclaredTests) -> Comparison:
        project = self.project.name
        base = TreeResults(self.base.runs, known_flaky=set(self.history.flaky_on_base.get(project, ())))
        return Comparison(
            base,
            base,
            TreeResults([after], self.history.failures(project, self.commit, self.code)),
            await asyncio.to_thread(self.changed.edited_tests, base.results, base.files),
            declared.removed,
            may_change=declared.changed,
            edited_paths=[
                path for path in self.changed.texts if belongs_to_tests(path) or path.endswith(".rs")
            ],
        )

    def _remember(self, found: Comparison) -> None:
        project, old = self.project.name, set(found.base.named(*FAILING_OUTCOMES))
        failed = sorted(found.after.named(*FAILING_OUTCOMES, "flaky"), key=old.__contains__)
        self.history.record(
            project, self.commit, self.code, failed=failed, intermittent=found.after.named("flaky")
        )
        self.history.record_flaky_on_base(project, found.base.named("flaky"))

    async def _again(self, found: Comparison) -> Comparison:
        """Run the whole suite on the change again. Alone, a test broken through another would pass."""
        return replace(found, after=found.after.plus((await self._trial(self.commit)).runs))

    async def _rerun_failures(self, found: Comparison) -> Comparison:
        """Check that new failures are steady, and that tests which failed earlier now pass steadily."""
        first = found.after.runs[0]
        if first.result.limit:
            return found
        broken = [row for row in found.rows() if row.meaning in BROKEN_MEANINGS]
        crashed = _succeeded(self.base) and first.ended_early
        if crashed or any(row.after == "fails" for row in broken):
            found = await self._again(found)
        elif not broken:
            suspects = self.history.suspects(self.project.name, self.code)
            watched = {*suspects}.intersection(found.after.named("passes")) - {*found.base.named("flaky")}
            for _ in range(FLAKY_RERUNS if any(map(suspects.get, watched)) else bool(watched)):
                found = await self._again(found)
                if not watched <= {*found.after.named("passes")}:
                    break
        is_missing = found.renamed_cases or any(row.after == "gone" and not row.is_step for row in broken)
        if is_missing and not first.ended_early:
            again = (await self._trial(self.workspace.base)).tests
            if again and not again.ended_early:
                unsteady = found.base.results.keys() - TreeResults([again]).results.keys()
                found = replace(found, unsteady=unsteady)
        return await self._rerun_base(found)

    async def _rerun_base(self, found: Comparison) -> Comparison:
        """Run the base until each test that is flaky with the change is shown to be flaky there too."""
        for _ in range(FLAKY_RERUNS):
            regressions = [row.after for row in found.rows() if row.meaning == "regression"]
            # A steady regression bars the change whatever the base does.
            if set(regressions) != {"flaky"}:
                break
            base = found.base.plus((await self._trial(self.workspace.base)).runs)
            found = replace(found, base=base, before=base if found.before is found.base else found.before)
        return found

    async def _with_original_tests(self, found: Comparison) -> Comparison:
        """Run the base's version of the test files against the change."""
        repo = self.workspace.repo
        tree = await self.changed.with_original_tests(repo, self.commit)
        if tree == await repo.tree(self.commit) or any(
            row.meaning in BROKEN_MEANINGS for row in found.rows()
        ):
            return found
        if tree == await repo.tree(self.workspace.base):
            return replace(found, original=found.base)
        # It is another tree, and a lucky retry must not erase its failures either.
        project, code = self.project.name, f"{self.code} with the base's tests"
        original = TreeResults(await self._runs_on(tree), self.history.failures(project, tree, code))
        found = replace(found, original=original)
        if any(row.meaning == "undeclared change of behaviour" for row in found.rows()):
            original = original.plus(await self._runs_on(tree))
        failed = original.named(*FAILING_OUTCOMES, "flaky")
        self.history.record(project, tree, code, failed=failed, intermittent=original.named("flaky"))
        return await self._rerun_base(replace(found, original=original))

    async def _without_the_change(self, found: Comparison, proof: Proof) -> Comparison:
        workspace, repo, changed = self.workspace, self.workspace.repo, self.changed
        tree = await changed.tests_alone(repo, workspace.base)
        if tree == await repo.tree(self.commit):  # only tests changed, so only chance could make a difference
            return replace(found, before=found.after)
        if tree != await repo.tree(workspace.base):
            found = replace(found, before=TreeResults(await self._runs_on(tree)))
        rows = found.rows()
        names = [row.name for row in rows if row.meaning == "proof"]
        if not names or any(map(_problem, rows)):
            return found
        # A test or a build that fails at random would otherwise pass for proof one time in four.
        found = replace(found, before=found.before.plus(await self._runs_on(tree, names)))
        proof.control, passed_again = await self._control(found, names)
        if proof.control == "not failed":
            return found
        if not passed_again:
            found = await self._rerun_base(await self._again(found))
        if equipment := changed.equipment():
            tree = await changed.tests_alone(repo, workspace.base, equipment)
            found = replace(found, equipped=TreeResults(await self._runs_on(tree, names)))
        return found

    async def _control(self, found: Comparison, proofs: list[str]) -> tuple[ControlOutcome, bool]:
        """Run the suite with control tests. Also return whether that run confirms what passed in the first.

        A control fails only after its own code has passed, so this run doubles as the proof's second run.
        """
        first = found.after.runs[0]
        # The report under check could name wrong files, so that no test is found to edit.
        files = first.files | found.base.files | found.before.files
        outcome, controls, run = await self._run_controls(self.commit, first, proofs, files)
        # A repository may have its own way of recording failed assertions, which no change is to blame for.
        if outcome == "not failed" and self.base.tests:
            on_base, _, _ = await self._run_controls(
                self.workspace.base, self.base.tests, [], found.base.files
            )
            outcome = "unavailable" if on_base == "not failed" else outcome
        if outcome != "failed" or not run:
            return outcome, False
        marked = {name for name, failure in run.failures.items() if controls.marker in failure.message}
        parents = {name for name in run.failed if any(each.startswith(f"{name} > ") for each in marked)}
        passed = {*run.passed, *marked, *parents}
        return outcome, {*proofs} <= passed and ({*run.failed} - passed).isdisjoint(first.passed)

    async def _run_controls(
        self, rev: str, first: TestRun, proofs: list[str], files: Mapping[str, str]
    ) -> tuple[ControlOutcome, Controls, TestRun | None]:
        """Make a control of a proof and of a test in each step, and run the suite with them."""
        repo, passed = self.workspace.repo, set(first.passed)
        steps = [[name for name in step.tests if name in passed] for step in first.steps] or [first.passed]
        parents = [parent for name in proofs if (parent := parent_name(name)) in passed]
        controls = await make_controls(repo, rev, self.project.path, [[*proofs, *parents], *steps], files)
        if not controls.tests:
            return "unavailable", controls, None
        runs = await self._runs_on(await repo.with_files(rev, controls.files))
        side = TreeResults(runs)
        results = [side.results.get(name) for name in controls.tests]
        if "passes" not in results and "fails" in results:
            return "failed", controls, runs[0]
        # A linter or a compiler may have refused our edit.
        not_run = not runs or runs[0].result.limit or {*side.unloaded} - {*first.failed}
        return "unavailable" if not_run and "passes" not in results else "not failed", controls, None


def _succeeded(trial: Trial) -> bool:
    return bool(trial.tests and trial.tests.result.ok)


def _outcomes(trial: Trial) -> object:
    return trial.built, _succeeded(trial), TreeResults(trial.runs).results


def _is_empty(run: TestRun) -> bool:
    return not (run.passed or run.failed or run.skipped or run.result.limit)


def _without_names(base: Trial, after: TestRun) -> tuple[str, str | None]:
    """Why nothing is shown, and the problem if the base did better."""
    named_before = bool(base.tests and base.tests.passed)
    if after.result.ok:
        problem = (
            "The test command named its tests on the base, and now names none." if named_before else None
        )
        return "the test command succeeded, but names no tests, so it is not known what ran.", problem
    failure = after.result.describe()
    was_as_bad = not base.tests or base.tests.ended_early or not (named_before or base.tests.result.ok)
    lost = base.tests and not after.result.limit and not set(base.tests.passed) <= set(after.passed)
    if was_as_bad and not lost:
        return f"the test command failed ({failure}), as it does on the base.", None
    return f"the test command failed ({failure}).", f"The tests failed: {failure}."


def _problem(row: ProofRow) -> str | None:
    """Return why this row bars the change, if it does."""
    name = f"The step `{row.name.removeprefix(STEP_PREFIX)}`" if row.is_step else row.name
    name = "The test command" if row.name == WHOLE_COMMAND else name
    if row.meaning == "undeclared change of behaviour":
        return (
            f"{name} passes only with your edits to the tests (as the base has it: {row.original}). Keep the "
            "old behaviour; or, if the task changes it, call plan again with the test or its file in "
            "`changed_tests`."
        )
    if row.meaning not in BROKEN_MEANINGS:
        return None
    if row.after == "flaky":
        return (
            f"{name} both failed and passed with your change, and was not shown to be flaky on the base. "
            "Remove the cause: calling finish again does not clear a failure."
        )
    if row.after == "not run":
        return f"{name} ran on the base, and does not run to its end with your change."
    if row.meaning == "new failure":
        return f"{name} {row.after} with your change."
    if row.after in ("gone", "skipped"):
        return (
            f"{name} passed on the base and is now {row.after}. Restore it; or, if the task "
            "requires this, call plan again with it in `removed_tests`."
        )
    return f"{name} passed on the base and now {row.after}."
