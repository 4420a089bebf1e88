"""Compares one project's tests on a merge with those on its two sides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pullwright.agent.state import Merge
from pullwright.agent.workspace import Workspace
from pullwright.sandbox.backends.services import ServiceFailed
from pullwright.sandbox.projects.model import Subproject, qualify_test_name
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.text import count
from pullwright.verify.compare import WHOLE_COMMAND, TreeResults, matches_test_name
from pullwright.verify.project_prover import FLAKY_RERUNS
from pullwright.verify.proof import FAILING_OUTCOMES
from pullwright.verify.trials import Trial, run_trial

_NOT_RUN = (None, "skipped")


@dataclass
class MergeCheck:
    workspace: Workspace
    project: Subproject
    merge: Merge
    may_go: Sequence[str]  # what the plan says is removed

    problems: list[str] = field(default_factory=list)  # they bar the merge
    remarks: list[str] = field(default_factory=list)
    unverified: str | None = None  # why its tests show nothing

    async def run(self) -> Trial:
        """Gives the run on the merge. Raises SetupFailed and ServiceFailed."""
        if self.project not in self.workspace.projects:
            self.unverified = f"{self.project.name} is new, and the base has no set-up for it."
            return Trial()
        if not await self.workspace.build_envs.is_set_up(self.project):
            self.unverified = "set-up fails on the base."
            return Trial()
        after = await run_trial(self.workspace, self.project, self.workspace.tree)
        sides = await self._on_the_sides()
        if step := _broke_off(after):
            self.unverified = f"the {step} fails, as it did before the merge."
            failed = {name for side in sides for name in _failing(TreeResults(side.runs))}
            self.problems += [
                f"{qualify_test_name(self.project, name)} fails after the merge, and on neither side."
                for name in _failing(TreeResults(after.runs))
                if name not in failed and name != WHOLE_COMMAND and step == "test command"
            ]
            if step not in map(_broke_off, sides):
                self.problems.append(f"The {step} fails after the merge, and on neither side.")
        elif not (after.tests and after.tests.named):
            self.unverified = "no test is known to have run."
            if any(side.tests and side.tests.passed for side in sides):
                self.problems.append("The test command named its tests before the merge, and now names none.")
        else:
            await self._compare(after, [TreeResults(side.runs) for side in sides])
        return after

    async def _compare(self, after: Trial, sides: list[TreeResults]) -> None:
        known = {name for side in sides for name in _failing(side)}
        now = TreeResults(after.runs)
        if set(_failing(now)) - known:  # once more, in case it is chance
            now = TreeResults(
                [*after.runs, *(await run_trial(self.workspace, self.project, self.workspace.tree)).runs]
            )
        # A test that fails only sometimes is excused only if it does so before the merge too.
        for _ in range(FLAKY_RERUNS):
            if not set(now.named("flaky")) - known:
                break
            known |= {name for ran in await self._on_the_sides() for name in _failing(TreeResults(ran.runs))}
        failing, lost = _failing(now), await self._lost(sides, now)
        self.problems += [
            f"{qualify_test_name(self.project, name)} fails at times after the merge, and on neither side."
            for name in now.named("flaky")
            if name not in known
        ]
        for name in (name for name in failing if name not in known):
            self.problems.append(
                f"{qualify_test_name(self.project, name)} fails after the merge, and on neither side."
            )
        for name, file in lost.items():
            shown = qualify_test_name(self.project, name)
            if not any(said == shown or matches_test_name(name, file, said) for said in self.may_go):
                self.problems.append(f"{shown} passed before the merge, and no longer runs.")
        tally = Counter(now.results.values())
        self.unverified = now.incomplete or (None if tally["passes"] else "no test passed.")
        counts = {
            "failed before the merge too": len(failing),
            "failed once and then passed": tally["flaky"],
            "went with the conflicts": len(lost),
        }
        self.remarks = [f"{count(number, 'test')} {what}." for what, number in counts.items() if number]

    async def _lost(self, sides: list[TreeResults], now: TreeResults) -> dict[str, str | None]:
        """Tests, with their files, that passed on a side and do not run now, though no side dropped them."""
        lost, fork = {}, None
        for side, other in sides, sides[::-1]:
            for name, result in side.results.items():
                if result != "passes" or now.result(name, side) not in _NOT_RUN:
                    continue
                if other.results.get(name) in _NOT_RUN:  # this side added it, or the other dropped it
                    if fork is None:
                        parted = await self.workspace.repo.merge_base(self.merge.head, self.merge.tip)
                        fork = TreeResults((await self._tried(parted)).runs)
                    if not fork.runs or fork.results.get(name) not in _NOT_RUN:
                        continue
                lost[name] = side.files.get(name)
        # Some tests are named anew on every run.
        steady = {
            name
            for ran in (await self._on_the_sides() if lost else ())
            for name in TreeResults(ran.runs).results
        }
        return {name: file for name, file in lost.items() if name in steady}

    async def _on_the_sides(self) -> list[Trial]:
        return [await self._tried(rev) for rev in (self.merge.head, self.merge.tip)]

    async def _tried(self, rev: str) -> Trial:
        """A commit that cannot be set up excuses nothing."""
        try:
            return await run_trial(self.workspace, self.project, rev)
        except (SetupFailed, ServiceFailed):
            return Trial()


def _failing(side: TreeResults) -> list[str]:
    return side.named(*FAILING_OUTCOMES)


def _broke_off(ran: Trial) -> str | None:
    """The step that failed, if no named test accounts for that."""
    if not ran.built:
        return "build"
    return "test command" if ran.tests and ran.tests.ended_early else None
