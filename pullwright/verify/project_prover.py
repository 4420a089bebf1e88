"""Proves a change in one project: decides which test runs the proof needs, and makes them.

The tests run on the base and on the change. As needed, they then also run:

1. again, to tell consistent failures from flaky ones;
2. on the change with the base's test files, to catch a test that was weakened;
3. on the base with the change's test files, where a test must fail to count as proof;
4. with control tests, to catch a forged test report;
5. with the new dependencies and runner settings but not the new code, which must not be enough to pass.

If the run of step 3 is killed, the new tests run one at a time, since one of them may hang without the fix.
"""

import asyncio
import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pullwright import progress
from pullwright.errors import PullwrightError
from pullwright.sandbox.base import CommandResult, ResourceLimits, ServiceFailed
from pullwright.sandbox.projects import Subproject
from pullwright.sandbox.results import NO_NAMES_WARNING, TestRun
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import is_under
from pullwright.verify.changes import ChangeContents, belongs_to_tests
from pullwright.verify.compare import WHOLE_COMMAND, Comparison, TreeResults, align_names, parent_name
from pullwright.verify.controls import Controls, make_controls
from pullwright.verify.problems import blocking_problem, explain_missing_results
from pullwright.verify.proof import (
    BROKEN_MEANINGS,
    FAILING_OUTCOMES,
    CheckResult,
    CommandSource,
    ControlOutcome,
    FailureHistory,
    Proof,
    ProofRow,
    code_digest,
)
from pullwright.verify.trials import BaselineCache, Trial, baseline_key, run_trial

# How often the base is rerun to show that a test is flaky, and the change to rule out a lucky pass.
FLAKY_RERUNS = 5
_TIMEOUT_MARGIN_SECONDS = 120
_MAX_SINGLE_RUNS = 5  # in the search for the test that hangs or crashes
_CRASH_STATUSES = (128 + signal.SIGABRT, 128 + signal.SIGSEGV)
_FORGED_REPORT = (
    "a control test, made to fail, was not reported as failed, so the test report cannot be trusted."
)


@dataclass(frozen=True)
class DeclaredTests:
    """The existing tests that, according to its author, a change removes or gives new expectations."""

    removed: Sequence[str] = ()
    changed: Sequence[str] = ()
    has_plan: bool = True  # if not, whatever the change does to the tests is listed instead of refused


NO_PLAN = DeclaredTests(has_plan=False)


@dataclass(frozen=True)
class ProofResult:
    """The build and test results with a change, the proof, and the problems that block the change."""

    trial: Trial
    proof: Proof
    problems: Sequence[str] = ()
    setup: CommandResult | None = None  # only if it failed
    checks: Sequence[CheckResult] = ()
    commands: Sequence[CommandSource] = ()


class ProjectProver:
    """Proves changes in one project.

    The base's results are kept in memory and in this machine's cache. They are not saved with a run, since
    they may differ on another machine.
    """

    def __init__(self, build_envs: BuildEnvs, base: str, project: Subproject) -> None:
        self._build_envs = build_envs
        self._base = base
        self._project = project
        self._baseline: Trial | None = None
        self._last_accepted: tuple[str, DeclaredTests, ProofResult] | None = None

    @property
    def is_baseline_cached(self) -> bool:
        return bool(self._baseline and self._baseline.cached)

    async def baseline(self, *, refresh: bool = False) -> Trial:
        """Return the base's results, running its tests if they are not cached or `refresh` is set."""
        if self._baseline and not refresh:
            return self._baseline
        build_envs = self._build_envs
        cache = BaselineCache(build_envs.cache) if build_envs.cache else None
        checkouts = await build_envs.checkouts_for(self._project)
        key = baseline_key(self._base, self._project, checkouts.installed)
        if cache and not refresh and (cached := await asyncio.to_thread(cache.get, key)):
            self._baseline = cached
            return cached
        try:
            with progress.stage("on the base"):
                self._baseline = await run_trial(build_envs, self._project, self._base)
        except ServiceFailed as error:  # no change is to blame, so this must not read as a problem with one
            raise PullwrightError(str(error)) from None
        if cache:
            await asyncio.to_thread(cache.put, key, self._baseline)
        return self._baseline

    async def prove(
        self, tree: str, change: ChangeContents, declared: DeclaredTests, history: FailureHistory
    ) -> ProofResult:
        """Prove the change that leads to `tree`, and add the failures that are seen to `history`."""
        if self._last_accepted and self._last_accepted[:2] == (tree, declared):
            return self._last_accepted[2]
        baseline, digest = await self.baseline(), await asyncio.to_thread(code_digest, change.texts)
        attempt = _ProofAttempt(
            self._build_envs, self._project, self._base, baseline, tree, change, digest, declared, history
        )
        result = await attempt.run()
        # A cached baseline alone never rejects a change or excuses a failure.
        if self.is_baseline_cached and not _is_clean(result):
            baseline = await self.baseline(refresh=True)
            if _outcomes(baseline) != _outcomes(attempt.baseline):
                result = await replace(attempt, baseline=baseline).run()
        if not result.problems:
            self._last_accepted = tree, declared, result
        return result


@dataclass
class _ProofAttempt:
    """One attempt to prove a change against one baseline. Each step returns an extended `Comparison`."""

    build_envs: BuildEnvs
    project: Subproject
    base: str
    baseline: Trial
    tree: str
    change: ChangeContents
    digest: str  # the change's `code_digest`
    declared: DeclaredTests
    history: FailureHistory
    _mixed_tree_timeout: float = field(init=False, default=0)  # in seconds
    _has_ample_time: bool = field(init=False, default=False)  # so that only a hang can reach that timeout

    async def run(self) -> ProofResult:
        trial = await self._run_trial("with the change", self.tree)
        proof = Proof(
            on_base=self.baseline.tests.tally() if self.baseline.tests else None,
            edited_files=self.change.edited_test_files(),
            runner_config=self.change.runner_config(),
        )
        if trial.build and not trial.build.ok:
            if not self.baseline.built:
                proof.unverified = "the build fails, as on the base, so no test ran."
                return ProofResult(trial, proof)
            proof.unverified = "the build fails, so no test ran."
            return ProofResult(trial, proof, [f"The build failed: {trial.build.describe()}."])
        if trial.tests and _ran_no_tests(trial.tests) and not self._has_tests():
            trial = Trial(trial.build)  # some runners fail when they find no test
        if not (tests := trial.tests):
            proof.unverified = "no tests were run, as none were found and `agent.test` is not set."
            return ProofResult(trial, proof)

        # The test for an endless loop never ends on a tree that lacks the fix.
        ample = _TIMEOUT_MARGIN_SECONDS + round(3 * tests.result.seconds)
        self._mixed_tree_timeout = min(ample, self.project.timeout or ResourceLimits.seconds)
        self._has_ample_time = self._mixed_tree_timeout == ample
        comparison = await self._rerun_failures(await self._compare_with_base(tests))
        if comparison.base.steps.get(WHOLE_COMMAND) == "flaky":
            tests = next((run for run in comparison.after.runs if not run.ended_early), tests)
        if tests.ended_early or not tests.named:
            problem = await self._prove_by_steps(comparison, tests, proof)
        else:
            problem = await self._prove_by_tests(comparison, proof)
        problems = [problem, *self._blocking_problems(proof.rows)]
        return ProofResult(replace(trial, tests=tests), proof, list(filter(None, problems)))

    async def _prove_by_steps(self, comparison: Comparison, tests: TestRun, proof: Proof) -> str | None:
        """Fill in the proof for a command that reported no individual results, and return any problem."""
        proof.unverified, problem = explain_missing_results(self.baseline.tests, tests)
        if tests.result.ok:
            comparison = await self._run_original_tests(comparison)
        proof.rows = comparison.step_rows()
        self._record_failures(comparison)
        return problem

    async def _prove_by_tests(self, comparison: Comparison, proof: Proof) -> str | None:
        """Make the remaining runs, fill in the proof, and return any problem that no row shows."""
        comparison = await self._run_original_tests(comparison)
        comparison = await self._run_without_change(comparison, proof)
        self._record_failures(comparison)
        proof.rows = comparison.rows()
        runs, listed = comparison.after.runs, {row.name for row in proof.rows}
        proof.unchanged = sum(name not in listed for name in runs[0].passed)
        if proof.control == "not failed":
            proof.unverified = _FORGED_REPORT
            return (
                f"{_FORGED_REPORT.capitalize()} Source code must not write that report, "
                "end the test process, or alter the runner or its assertions."
            )
        if any(run.passed for run in runs):
            proof.unverified = comparison.incomplete
        else:
            proof.unverified = "no test passed." if runs[0].failed else "the test command ran no test."
        return None

    async def _compare_with_base(self, tests: TestRun) -> Comparison:
        project = self.project.name
        base = TreeResults(self.baseline.runs, known_flaky=set(self.history.flaky_on_base.get(project, ())))
        return Comparison(
            base=base,
            before=base,
            after=TreeResults([tests], self.history.failures(project, self.tree, self.digest)),
            edited_tests=await asyncio.to_thread(self.change.edited_tests, base.tests, base.files),
            edited_paths=self.change.paths_with_tests(),
            declared_removed=self.declared.removed,
            declared_changed=self.declared.changed,
            has_plan=self.declared.has_plan,
            changed_code={path for path in self.change.texts if not belongs_to_tests(path)},
        )

    async def _rerun_failures(self, comparison: Comparison) -> Comparison:
        """Check that new failures are consistent, and that tests which failed earlier now always pass."""
        first = comparison.after.runs[0]
        if first.result.limit:
            return comparison
        rows = comparison.rows()
        broken = [row for row in rows if row.meaning in BROKEN_MEANINGS]
        # Without a plan, a lost test is no failure, but it must not be put down to an edit that it never had.
        removed = [
            row
            for row in rows
            if row.meaning == "removed"
            and (row.name not in comparison.edited_tests or parent_name(row.name) != row.name)
        ]
        crashed = _tests_succeeded(self.baseline) and first.ended_early
        if crashed or any(row.after == "fails" for row in broken):
            comparison = await self._rerun_change(comparison)
        elif not broken:
            comparison = await self._rerun_earlier_failures(comparison)
        lost_a_test = any(row.after == "gone" and not row.is_step for row in (*broken, *removed))
        if (lost_a_test or comparison.renamed_cases) and not first.ended_early:
            comparison = await self._find_unstable_names(comparison)
        return await self._rerun_base(comparison)

    async def _rerun_earlier_failures(self, comparison: Comparison) -> Comparison:
        """Rerun the change if a test that failed earlier now passes: once, or more if it seems flaky."""
        suspects = self.history.suspects(self.project.name, self.digest)
        watched = suspects.keys() & comparison.after.names_with("passes")
        watched -= set(comparison.base.names_with("flaky"))
        if not watched:
            return comparison
        for _ in range(FLAKY_RERUNS if any(suspects[name] for name in watched) else 1):
            comparison = await self._rerun_change(comparison)
            if not watched.issubset(comparison.after.names_with("passes")):
                break
        return comparison

    async def _find_unstable_names(self, comparison: Comparison) -> Comparison:
        """Rerun the base to find the tests that get a new name on each run, and so only seem to be gone."""
        rerun = (await self._run_trial("on the base again", self.base)).tests
        if not rerun or rerun.ended_early:
            return comparison
        unstable = comparison.base.tests.keys() - TreeResults([rerun]).tests.keys()
        return replace(comparison, unstable_names=unstable)

    async def _rerun_change(self, comparison: Comparison) -> Comparison:
        """Rerun the whole suite on the change. A test that another test breaks would pass if run alone."""
        trial = await self._run_trial("with the change again", self.tree)
        return replace(comparison, after=comparison.after.with_runs(trial.runs))

    async def _rerun_base(self, comparison: Comparison) -> Comparison:
        """Rerun the base until each test that is flaky with the change is shown to be flaky there too."""
        for _ in range(FLAKY_RERUNS):
            regressions = {row.after for row in comparison.rows() if row.meaning == "regression"}
            if regressions != {"flaky"}:  # a consistent regression blocks the change whatever the base does
                break
            base = comparison.base.with_runs((await self._run_trial("on the base again", self.base)).runs)
            before = base if comparison.before is comparison.base else comparison.before
            comparison = replace(comparison, base=base, before=before)
        return comparison

    async def _run_original_tests(self, comparison: Comparison) -> Comparison:
        """Run the base's version of the test files against the change."""
        repo = self.build_envs.repo
        tree = await self.change.change_with_original_tests(repo, self.tree)
        if tree == await repo.tree(self.tree):
            return comparison
        if any(row.meaning in BROKEN_MEANINGS for row in comparison.rows()):
            return comparison
        if tree == await repo.tree(self.base):
            return replace(comparison, original=comparison.base)
        # This tree has its own failure history, which a lucky retry must not erase either.
        project, digest = self.project.name, f"{self.digest} with the base's tests"
        stage = "the base's tests with the change"
        original = TreeResults(
            await self._run_mixed_tree(stage, tree), self.history.failures(project, tree, digest)
        )
        rows = replace(comparison, original=original).rows()
        # A test whose own source is not edited may have failed there by chance.
        is_unexplained = any(row.original and row.name not in comparison.edited_tests for row in rows)
        if is_unexplained or self._blocking_problems(rows):
            original = original.with_runs(await self._run_mixed_tree(f"{stage} again", tree))
        failed = original.names_with(*FAILING_OUTCOMES, "flaky")
        self.history.record(project, tree, digest, failed=failed, intermittent=original.names_with("flaky"))
        return await self._rerun_base(replace(comparison, original=original))

    async def _run_without_change(self, comparison: Comparison, proof: Proof) -> Comparison:
        """Run the change's tests on the base's code, and confirm those that look like proof."""
        repo = self.build_envs.repo
        tree = await self.change.base_with_new_tests(repo, self.base)
        if tree == await repo.tree(self.tree):  # only tests changed, so only chance could make a difference
            return replace(comparison, before=comparison.after)
        stage = "the new tests without the change"
        if tree != await repo.tree(self.base):
            comparison = replace(comparison, before=TreeResults(await self._run_mixed_tree(stage, tree)))
        comparison = await self._find_hang_or_crash(comparison, tree)
        rows = comparison.rows()
        proving = [row.name for row in rows if row.meaning == "proof"]
        if not proving or self._blocking_problems(rows):
            return comparison

        # A test or a build that fails at random would otherwise pass for proof one time in four.
        if not _was_killed(comparison.before.runs[1:]):  # which was the second time already
            again = await self._run_mixed_tree(f"{stage} again", tree, proving)
            comparison = replace(comparison, before=comparison.before.with_runs(again))
        proof.control, passed_again = await self._check_controls(comparison, proving)
        if proof.control == "not failed":
            return comparison
        if not passed_again:
            comparison = await self._rerun_base(await self._rerun_change(comparison))
        if paths := self.change.dependency_and_runner_files():
            tree = await self.change.base_with_new_tests(repo, self.base, also=paths)
            runs = await self._run_selected("with only the new dependencies", tree, proving)
            comparison = replace(comparison, with_dependencies=TreeResults(runs))
        return comparison

    async def _find_hang_or_crash(self, comparison: Comparison, tree: str) -> Comparison:
        """If the run without the change was killed before any proof, run the new tests one at a time."""
        if not _was_killed(comparison.before.runs[:1]) or comparison.before is comparison.base:
            return comparison
        rows = comparison.rows()
        if self._blocking_problems(rows):
            return comparison
        unfinished = [row.name for row in rows if (row.before, row.after) == ("not run", "passes")]
        for name in unfinished[:_MAX_SINGLE_RUNS]:
            if any(row.meaning == "proof" for row in comparison.rows()):
                break
            runs = await self._run_selected("one new test without the change", tree, [name])
            comparison = replace(comparison, before=comparison.before.with_runs(runs))
        return comparison

    async def _run_selected(self, stage: str, tree: str, names: Sequence[str]) -> list[TestRun]:
        """Run some tests on a tree without the fix. A single test that hangs or crashes there has failed."""
        runs = await self._run_mixed_tree(stage, tree, names)
        if len(names) > 1 or not _was_killed(runs) or names[0] in TreeResults(runs).tests:
            return runs
        if runs[0].result.limit == "time" and not self._has_ample_time:
            return runs
        return [runs[0].model_copy(update={"failed": [*runs[0].failed, *names]})]

    async def _check_controls(
        self, comparison: Comparison, proving: list[str]
    ) -> tuple[ControlOutcome, bool]:
        """Run the suite with control tests. Also return whether that run confirms what passed in the first.

        A control fails only after its own code has passed, so this run doubles as the proof's second run.
        """
        first = comparison.after.runs[0]
        # The report that is being checked could name wrong files, so that no test is found to edit.
        files = first.files | comparison.base.files | comparison.before.files
        outcome, controls, run = await self._run_controls(self.tree, first, proving, files)
        # A repository may have its own way of recording failed assertions, which is not the change's fault.
        if outcome == "not failed" and self.baseline.tests:
            on_base, *_ = await self._run_controls(self.base, self.baseline.tests, [], comparison.base.files)
            if on_base == "not failed":
                outcome = "unavailable"
        if outcome != "failed" or not run:
            return outcome, False
        marked = {name for name, failure in run.failures.items() if controls.marker in failure.message}
        suites = {name for name in run.failed if any(test.startswith(f"{name} > ") for test in marked)}
        passed = {*run.passed, *marked, *suites}
        really_failed = set(run.failed) - passed
        return outcome, passed.issuperset(proving) and really_failed.isdisjoint(first.passed)

    async def _run_controls(
        self, rev: str, first: TestRun, proving: list[str], files: Mapping[str, str]
    ) -> tuple[ControlOutcome, Controls, TestRun | None]:
        """Turn one proving test, and one test of each step, into controls, and run the suite with them."""
        repo, passed = self.build_envs.repo, set(first.passed)
        steps = [[name for name in step.tests if name in passed] for step in first.steps] or [first.passed]
        parents = [parent for parent in map(parent_name, proving) if parent in passed]
        controls = await make_controls(repo, rev, self.project.path, [[*proving, *parents], *steps], files)
        if not controls.tests:
            return "unavailable", controls, None
        runs = await self._run_mixed_tree(
            "a control that must fail", await repo.with_files(rev, controls.files)
        )
        results = TreeResults(runs)
        outcomes = [results.tests.get(name) for name in controls.tests]
        if "passes" in outcomes:
            return "not failed", controls, None
        if "fails" in outcomes:
            return "failed", controls, runs[0]
        # A linter or a compiler may have rejected our edit.
        did_not_run = not runs or runs[0].result.limit or set(results.import_failures) - set(first.failed)
        return "unavailable" if did_not_run else "not failed", controls, None

    async def _run_trial(
        self, stage: str, rev: str, names: Sequence[str] = (), seconds: float | None = None
    ) -> Trial:
        with progress.stage(stage):
            trial = await run_trial(self.build_envs, self.project, rev, names, seconds)
        if trial.tests and self.baseline.tests and self.baseline.tests.named:
            # The runner does give names, so if there are none, it broke and its remedy would mislead.
            trial.tests.warnings = [text for text in trial.tests.warnings if text != NO_NAMES_WARNING]
        return replace(trial, tests=align_names(trial.tests, self.baseline.tests)) if trial.tests else trial

    async def _run_mixed_tree(self, stage: str, tree: str, names: Sequence[str] = ()) -> list[TestRun]:
        """Run the tests on a tree that the proof made, which is neither the base nor the change."""
        try:
            return (await self._run_trial(stage, tree, names, self._mixed_tree_timeout)).runs
        except SetupFailed as error:  # no test failed, so none counts as proof
            return [TestRun(result=error.result)]

    def _blocking_problems(self, rows: Iterable[ProofRow]) -> list[str]:
        return [text for row in rows if (text := blocking_problem(row, has_plan=self.declared.has_plan))]

    def _has_tests(self) -> bool:
        own_paths = (path for path in self.change.texts if is_under(path, self.project.path))
        return self.project.has_tests or any(map(belongs_to_tests, own_paths))

    def _record_failures(self, comparison: Comparison) -> None:
        project, after = self.project.name, comparison.after
        on_base = set(comparison.base.names_with(*FAILING_OUTCOMES))
        # New failures go first, since the history keeps only so many names.
        failed = sorted(after.names_with(*FAILING_OUTCOMES, "flaky"), key=lambda name: name in on_base)
        flaky = after.names_with("flaky")
        self.history.record(project, self.tree, self.digest, failed=failed, intermittent=flaky)
        self.history.record_flaky_on_base(project, comparison.base.names_with("flaky"))


def _tests_succeeded(trial: Trial) -> bool:
    return bool(trial.tests and trial.tests.result.ok)


def _was_killed(runs: Sequence[TestRun]) -> bool:
    """Return whether the last of these runs reached a limit or crashed."""
    return any(run.result.limit or run.result.exit_code in _CRASH_STATUSES for run in runs[-1:])


def _is_clean(result: ProofResult) -> bool:
    """Return whether there is no problem, and no failure that the baseline would have to excuse."""
    tests = result.trial.tests
    return bool(tests and tests.result.ok and not tests.failed and not result.problems)


def _outcomes(trial: Trial) -> object:
    """Return the parts of a trial that a proof depends on, for comparing with another trial."""
    return trial.built, _tests_succeeded(trial), TreeResults(trial.runs).tests


def _ran_no_tests(run: TestRun) -> bool:
    return not (run.passed or run.failed or run.skipped or run.result.limit)
