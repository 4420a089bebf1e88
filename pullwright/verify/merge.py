"""Verifies a merge by comparing its tests with those of its two sides.

A merge adds no behaviour, so there is nothing to prove. It must only not break what both sides had.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pullwright.git.repository import Repository
from pullwright.sandbox.base import ServiceFailed
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.projects import WHOLE_REPO, Subproject, affected_projects, qualify_test_name
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import ROOT
from pullwright.text import count
from pullwright.verify.checks import CheckRunner
from pullwright.verify.compare import WHOLE_COMMAND, TreeResults, matches_test_name
from pullwright.verify.problems import check_problem
from pullwright.verify.project_prover import FLAKY_RERUNS
from pullwright.verify.proof import FAILING_OUTCOMES, CheckResult, CommandSource
from pullwright.verify.trials import Trial, combine_trials, command_sources, run_trial

_CONFLICT_MARKER = re.compile(rb"(?m)^(?:<{7,}|>{7,})(?: .*)?\r?$|^={7}\r?$")
_NOT_RUN = (None, "skipped")


@dataclass(frozen=True)
class MergeVerdict:
    """The build and test results on a merge, and either the problems that block it or a summary."""

    trial: Trial
    problems: list[str]
    summary: str | None
    checks: list[CheckResult]
    commands: list[CommandSource]


async def find_conflict_markers(
    repo: Repository, tree: str, parents: tuple[str, str], paths: Iterable[str]
) -> list[str]:
    """Return the paths that have conflict markers which neither side had, say as a heading's underline."""

    async def markers(rev: str, path: str) -> Counter[bytes]:
        return Counter(_CONFLICT_MARKER.findall(await repo.read(rev, path) or b""))

    ours, theirs = parents
    return [
        path
        for path in dict.fromkeys(paths)
        if await markers(tree, path) - await markers(ours, path) - await markers(theirs, path)
    ]


async def verify_merge(
    build_envs: BuildEnvs, tree: str, parents: tuple[str, str], declared_removed: Sequence[str] = ()
) -> MergeVerdict:
    """Check that `tree`, the merge of two commits, makes no check worse, and breaks or loses no test.

    Tests that are declared removed may be lost. Raises SetupFailed or ServiceFailed if the merge breaks the
    setup or a service.
    """
    projects = await _projects_affected_by_both(build_envs, tree, parents)
    merges = [_ProjectMerge(build_envs, project, tree, parents, declared_removed) for project in projects]
    trial = combine_trials({merge.project: await merge.run() for merge in merges})
    known = [project for project in projects if project in build_envs.projects]
    checks = await CheckRunner(build_envs).run(known, tree, parents)
    problems = list(filter(None, map(check_problem, checks)))
    problems += [problem for merge in merges for problem in merge.problems]
    summary = None if problems else _summarize(merges)
    return MergeVerdict(trial, problems, summary, checks, await command_sources(build_envs, known))


async def _projects_affected_by_both(
    build_envs: BuildEnvs, tree: str, parents: tuple[str, str]
) -> list[Subproject]:
    """Return the projects to test. One that only one side affects is exactly as it was on that side."""
    known, new = build_envs.projects, []
    if known != [WHOLE_REPO] and not build_envs.config.agent.projects:
        found = await find_projects(build_envs.repo, tree, build_envs.config, build_envs.folder)
        known_paths = {ROOT, *(project.path for project in known)}
        new = [project for project in found if project.path not in known_paths]
    projects = [*known, *new]
    for parent in parents:
        paths = [path for file in await build_envs.repo.diff(parent, tree) for path in file.paths]
        # A new project takes no file away from the old ones.
        reached = affected_projects(known, paths) | affected_projects([*known, *new], paths)
        projects = [project for project in projects if project in reached]
    return projects


@dataclass
class _ProjectMerge:
    """Compares one project's tests on a merge with those on its two sides."""

    build_envs: BuildEnvs
    project: Subproject
    tree: str
    parents: tuple[str, str]
    declared_removed: Sequence[str]

    # Filled in by `run`.
    problems: list[str] = field(default_factory=list)  # these block the merge
    notes: list[str] = field(default_factory=list)
    unverified: str | None = None  # why its tests show nothing

    async def run(self) -> Trial:
        """Make the comparison, and return the trial of the merge."""
        if self.project not in self.build_envs.projects:
            self.unverified = f"{self.project.name} is new, and the base has no setup for it."
            return Trial()
        if not await self.build_envs.is_set_up(self.project):
            self.unverified = "setup fails on the base."
            return Trial()
        trial = await run_trial(self.build_envs, self.project, self.tree)
        sides = await self._run_sides()
        if stage := _failed_stage(trial):
            self.unverified = f"the {stage} fails, as it did before the merge."
            if stage == "test command":
                self._report_new_failures(TreeResults(trial.runs), _failing_in(sides) | {WHOLE_COMMAND})
            if stage not in map(_failed_stage, sides):
                self.problems.append(f"The {stage} fails after the merge, and on neither side.")
        elif not (trial.tests and trial.tests.named):
            self.unverified = "no test is known to have run."
            if any(side.tests and side.tests.passed for side in sides):
                self.problems.append(
                    "The test command reported individual results before the merge, but none after it."
                )
        else:
            await self._compare_tests(trial, sides)
        return trial

    async def _compare_tests(self, trial: Trial, sides: list[Trial]) -> None:
        excused, results = _failing_in(sides), TreeResults(trial.runs)
        if _failing_in([trial]) - excused:  # run once more, in case the failure is flaky
            results = results.with_runs((await run_trial(self.build_envs, self.project, self.tree)).runs)
        # A flaky test is excused only if it also fails before the merge.
        flaky = results.names_with("flaky")
        for _ in range(FLAKY_RERUNS):
            if excused.issuperset(flaky):
                break
            excused |= _failing_in(await self._run_sides())
        lost = await self._find_lost_tests([TreeResults(side.runs) for side in sides], results)

        self.problems += [
            f"{qualify_test_name(self.project, name)} sometimes fails after the merge, and on neither side."
            for name in flaky
            if name not in excused
        ]
        self._report_new_failures(results, excused)
        for name, file in lost.items():
            shown = qualify_test_name(self.project, name)
            is_declared = any(matches_test_name(name, file, given) for given in self.declared_removed)
            if not is_declared and shown not in self.declared_removed:
                self.problems.append(f"{shown} passed before the merge, and no longer runs.")

        totals = Counter(results.tests.values())
        self.unverified = results.incomplete or (None if totals["passes"] else "no test passed.")
        counts = {
            "failed before the merge too": len(results.names_with(*FAILING_OUTCOMES)),
            "failed once and then passed": totals["flaky"],
            "had to be removed to resolve the conflicts": len(lost),
        }
        self.notes = [f"{count(number, 'test')} {what}." for what, number in counts.items() if number]

    def _report_new_failures(self, results: TreeResults, excused: set[str]) -> None:
        self.problems += [
            f"{qualify_test_name(self.project, name)} fails after the merge, and on neither side."
            for name in results.names_with(*FAILING_OUTCOMES)
            if name not in excused
        ]

    async def _find_lost_tests(self, sides: list[TreeResults], results: TreeResults) -> dict[str, str | None]:
        """Return the tests, with their files, that passed on a side, no longer run, and no side removed."""
        lost, merge_base = {}, None
        for side, other in sides, sides[::-1]:
            for name, outcome in side.tests.items():
                if outcome != "passes" or results.outcome_of(name, side) not in _NOT_RUN:
                    continue
                if other.tests.get(name) in _NOT_RUN:  # this side added it, or the other removed it
                    if merge_base is None:
                        commit = await self.build_envs.repo.merge_base(*self.parents)
                        merge_base = TreeResults((await self._run_commit(commit)).runs)
                    if not merge_base.runs or merge_base.tests.get(name) not in _NOT_RUN:
                        continue
                lost[name] = side.files.get(name)
        if not lost:
            return {}
        # Some tests get a new name on every run, and so only seem to be lost.
        stable = {name for side in await self._run_sides() for name in TreeResults(side.runs).tests}
        return {name: file for name, file in lost.items() if name in stable}

    async def _run_sides(self) -> list[Trial]:
        return [await self._run_commit(parent) for parent in self.parents]

    async def _run_commit(self, commit: str) -> Trial:
        """Test a commit from before the merge. One that cannot be set up excuses no failure."""
        try:
            return await run_trial(self.build_envs, self.project, commit)
        except (SetupFailed, ServiceFailed):
            return Trial()


def _failing_in(trials: Iterable[Trial]) -> set[str]:
    return {name for trial in trials for name in TreeResults(trial.runs).names_with(*FAILING_OUTCOMES)}


def _failed_stage(trial: Trial) -> str | None:
    """Return "build" or "test command" if that failed in a way that no failed test explains."""
    if not trial.built:
        return "build"
    return "test command" if trial.tests and trial.tests.ended_early else None


def _summarize(merges: list[_ProjectMerge]) -> str:
    if not merges:
        return "Nothing to verify: no project is affected by both sides, so no test ran."
    reasons = [merge.unverified for merge in merges if merge.unverified]
    if not reasons:
        verdict = "Verified: the merge breaks no test."
    elif len(merges) == 1:
        verdict = f"Unverified: {reasons[0]}"
    else:
        share = f"{len(reasons)} of the {len(merges)} affected projects"
        verdict = f"Unverified: the tests of {share} could not run or were inconclusive."
    return " ".join([verdict, *(note for merge in merges for note in merge.notes)])
