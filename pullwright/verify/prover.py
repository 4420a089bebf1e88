"""Proves a change: runs the tests and checks of each project that it affects, and combines the results."""

from collections.abc import Collection
from dataclasses import replace

from pullwright import progress
from pullwright.sandbox.base import ServiceFailed
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.projects import (
    WHOLE_REPO,
    AffectedReason,
    Subproject,
    affected_projects,
    qualify_test_name,
)
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import ROOT, is_under
from pullwright.verify.changes import ChangeContents, is_manifest
from pullwright.verify.checks import CheckRunner
from pullwright.verify.problems import check_problem
from pullwright.verify.project_prover import DeclaredTests, ProjectProver, ProofResult
from pullwright.verify.proof import (
    CheckResult,
    ControlOutcome,
    FailureHistory,
    ProjectResult,
    Proof,
    ProofRow,
)
from pullwright.verify.trials import Trial, combine_trials, command_sources

_CONTROLS_WORST_FIRST: tuple[ControlOutcome, ...] = ("not failed", "unavailable", "failed")


class Prover:
    """Proves changes to one base commit.

    The projects and their commands come from `build_envs`, so a change has no say in which of them are
    tested, or how.
    """

    def __init__(self, build_envs: BuildEnvs, base: str) -> None:
        self._build_envs = build_envs
        self._base = base
        self._provers = {project: ProjectProver(build_envs, base, project) for project in build_envs.projects}
        self._checks = CheckRunner(build_envs)

    async def baseline(self, projects: Collection[Subproject]) -> Trial:
        """Return the base's results for these projects, skipping those whose setup fails."""
        usable = [project for project in projects if await self._build_envs.is_set_up(project)]
        return combine_trials({project: await self._provers[project].baseline() for project in usable})

    async def prove(
        self, tree: str, declared: DeclaredTests, history: FailureHistory, checks_base: str | None = None
    ) -> ProofResult:
        """Prove the change from the base to `tree`, and add the failures that are seen to `history`.

        The checks are compared with those on `checks_base`, if that is given.
        """
        repo = self._build_envs.repo
        change = await ChangeContents.read(repo, await repo.diff(self._base, tree))
        try:
            if self._build_envs.projects == [WHOLE_REPO]:
                result = await self._prove_project(WHOLE_REPO, tree, change, declared, history)
            else:
                result = await self._prove_monorepo(tree, change, declared, history)
            checks = await self.run_checks(tree, checks_base)
        except SetupFailed as error:
            problem = f"With your change, the repository's setup fails: {error.result.describe()}."
            proof = Proof(unverified="setup fails with the change, so no test ran.")
            return ProofResult(Trial(), proof, [problem], setup=error.result.masked())
        except ServiceFailed as error:  # its command may run code that the change has broken
            return ProofResult(Trial(), Proof(unverified="a service fails with the change."), [str(error)])
        failed = list(filter(None, map(check_problem, checks)))
        not_run = sum(check.state == "not run" for check in checks)
        return replace(
            result,
            proof=result.proof.model_copy(update={"failed_checks": len(failed), "checks_not_run": not_run}),
            problems=[*failed, *result.problems],
            checks=checks,
            commands=await command_sources(self._build_envs, await self._affected_projects(tree)),
        )

    async def run_checks(self, tree: str, base: str | None = None) -> list[CheckResult]:
        """Run the checks of the projects that `tree` affects. Raises SetupFailed or ServiceFailed."""
        return await self._checks.run(await self._affected_projects(tree), tree, [base or self._base])

    async def _affected_projects(self, tree: str) -> list[Subproject]:
        paths = [path for file in await self._build_envs.repo.diff(self._base, tree) for path in file.paths]
        return list(affected_projects(self._build_envs.projects, paths))

    async def _prove_monorepo(
        self, tree: str, change: ChangeContents, declared: DeclaredTests, history: FailureHistory
    ) -> ProofResult:
        projects = list(self._build_envs.projects)
        # A new project takes no file away from the old ones, or it could keep their tests from running.
        causes = affected_projects(projects, change.texts)
        for project in await self._find_new_projects(tree, change):
            projects.append(project)
            causes[project] = AffectedReason("changed", project.path)
            self._provers[project] = ProjectProver(self._build_envs, self._base, project)
        change = replace(change, project_folders=[project.path for project in projects])

        results = {}
        for project in causes:
            with progress.stage(project.name):
                results[project] = await self._prove_project(project, tree, change, declared, history)
        summaries = {
            project: self._summarize(project, causes[project], results[project]) for project in causes
        }
        proof = _combine_proofs({project: result.proof for project, result in results.items()})
        proof.unverified = proof.unverified or _why_unverified(list(summaries.values()))
        proof.edited_files, proof.runner_config = change.edited_test_files(), change.runner_config()
        proof.projects = [
            summaries.get(project) or ProjectResult(name=project.name, state="left out")
            for project in projects
        ]
        trial = combine_trials({project: result.trial for project, result in results.items()})
        problems = [
            f"In {project.name}: {problem}"
            for project, result in results.items()
            for problem in result.problems
        ]
        return ProofResult(trial, proof, problems)

    async def _find_new_projects(self, tree: str, change: ChangeContents) -> list[Subproject]:
        """Return the projects that the change touches and that the build environments do not know."""
        build_envs = self._build_envs
        if build_envs.config.agent.projects:  # the config lists them all
            return []
        base_is_a_change = self._base != build_envs.base  # a pull request's head may have added a project
        if not (base_is_a_change or any(map(is_manifest, change.texts))):
            return []
        found = await find_projects(build_envs.repo, tree, build_envs.config, build_envs.folder)
        known = {ROOT, *(project.path for project in build_envs.projects)}
        return [
            project
            for project in found
            if project.path not in known and any(is_under(path, project.path) for path in change.texts)
        ]

    async def _prove_project(
        self,
        project: Subproject,
        tree: str,
        change: ChangeContents,
        declared: DeclaredTests,
        history: FailureHistory,
    ) -> ProofResult:
        if all(known.build_env != project.build_env for known in self._build_envs.projects):
            return ProofResult(Trial(), Proof(unverified="it is new, and the base has no setup for it."))
        setup = (await self._build_envs.checkouts_for(project)).base.setup
        if setup and not setup.ok:
            subject = "the repository's" if project == WHOLE_REPO else "its"
            proof = Proof(unverified=f"{subject} setup fails on the base.")
            return ProofResult(Trial(), proof, setup=setup.masked())
        prefix = f"{project.name}: "
        declared = replace(
            declared,
            removed=[name.removeprefix(prefix) for name in declared.removed],
            changed=[name.removeprefix(prefix) for name in declared.changed],
        )
        return await self._provers[project].prove(tree, change, declared, history)

    def _summarize(self, project: Subproject, cause: AffectedReason, result: ProofResult) -> ProjectResult:
        tests, proof = result.trial.tests, result.proof
        summary = ProjectResult(
            name=project.name,
            state="verified",
            cause=cause.kind,
            subject=cause.subject,
            command=tests.result.command if tests else None,
            result=tests.tally() if tests else None,
            on_base=proof.on_base,
            base_cached=self._provers[project].is_baseline_cached,
        )
        if not project.has_tests and result.trial.built and not tests:
            summary.state = "no tests"
        elif proof.unverified:
            summary.state, summary.unverified = "unverified", proof.unverified
        return summary


def _combine_proofs(proofs: dict[Subproject, Proof]) -> Proof:
    """Join the projects' tables. One test report that cannot be trusted makes the whole unverified."""
    rows = [_qualify_row(project, row) for project, proof in proofs.items() for row in proof.rows]
    controls = {proof.control for proof in proofs.values()}
    forged = (proof.unverified for proof in proofs.values() if proof.control == "not failed")
    return Proof(
        rows=sorted(rows, key=lambda row: row.rank),
        unchanged=sum(proof.unchanged for proof in proofs.values()),
        unverified=next(forged, None),
        control=next((outcome for outcome in _CONTROLS_WORST_FIRST if outcome in controls), None),
    )


def _qualify_row(project: Subproject, row: ProofRow) -> ProofRow:
    name = f"{row.name} (in {project.name})" if row.is_step else qualify_test_name(project, row.name)
    return row.model_copy(update={"name": name})


def _why_unverified(projects: list[ProjectResult]) -> str | None:
    """Return why the change as a whole is unverified. A proof in one project does not cover another."""
    if not projects:
        return "the change affects no project, so no test ran."
    if len(projects) == 1 and projects[0].unverified:
        return projects[0].unverified
    if any(project.state == "unverified" and project.cause == "changed" for project in projects):
        return "the tests of a changed project could not run or were inconclusive."
    if all(project.state != "verified" for project in projects):
        return "no project that the change affects has tests that could run."
    return None
