"""Proves a change in each project that it affects, and makes one proof of that."""

from collections.abc import Collection
from dataclasses import replace

from pullwright.agent.workspace import Workspace
from pullwright.sandbox.projects.discovery import find_projects
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject, qualify_test_name
from pullwright.sandbox.projects.selection import AffectedReason, affected_projects
from pullwright.sandbox.tree import ROOT, is_under
from pullwright.verify.changes import ChangeContents, is_manifest
from pullwright.verify.failure_history import FailureHistory
from pullwright.verify.project_prover import DeclaredTests, ProjectProver
from pullwright.verify.proof import ControlOutcome, ProjectResult, Proof, ProofRow
from pullwright.verify.trials import Trial, combine_trials

Outcome = tuple[Trial, Proof, list[str]]
_WORST_FIRST: tuple[ControlOutcome, ...] = ("not failed", "unavailable", "failed")


class Prover:
    """A change has no say in which of the base's projects are tested, or how."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._provers = {project: ProjectProver(workspace, project) for project in workspace.projects}

    async def baseline(self, projects: Collection[Subproject]) -> Trial:
        usable = [project for project in projects if await self._workspace.build_envs.is_set_up(project)]
        return combine_trials({project: await self._provers[project].baseline() for project in usable})

    async def prove(
        self, commit: str, changed: ChangeContents, declared: DeclaredTests, history: FailureHistory
    ) -> Outcome:
        """The runs on the commit, what they show, and the problems that bar the commit."""
        projects = self._workspace.projects
        if projects == [WHOLE_REPO]:
            return await self._provers[WHOLE_REPO].prove(commit, changed, declared, history)
        # A new project takes no file away from the old ones, or it could keep their tests from running.
        causes, new = affected_projects(projects, changed.texts), await self._new_projects(commit, changed)
        causes |= {project: AffectedReason("changed", project.path) for project in new}
        self._provers |= {project: ProjectProver(self._workspace, project) for project in new}
        projects = [*projects, *new]
        changed = replace(changed, folders=[project.path for project in projects])
        trials: dict[Subproject, Trial] = {}
        proofs: dict[Subproject, Proof] = {}
        problems: list[str] = []
        for project in causes:
            trials[project], proofs[project], found = await self._prove(
                project, commit, changed, declared, history
            )
            problems += [f"In {project.name}: {problem}" for problem in found]
        checks = {each: self._checked(each, causes[each], trials[each], proofs[each]) for each in causes}
        controls = {proof.control for proof in proofs.values()}
        forged = next((each.unverified for each in proofs.values() if each.control == "not failed"), None)
        proof = Proof(
            rows=[
                row.model_copy(update={"name": _row_name(project, row)})
                for project, proof in proofs.items()
                for row in proof.rows
            ],
            unchanged=sum(proof.unchanged for proof in proofs.values()),
            unverified=forged or _doubt([*checks.values()]),
            control=next((each for each in _WORST_FIRST if each in controls), None),
            edited_files=changed.edited_files(),
            runner_config=changed.runner_config(),
            projects=[
                checks.get(each) or ProjectResult(name=each.name, state="left out") for each in projects
            ],
        )
        proof.rows.sort(key=lambda row: row.rank)
        return combine_trials(trials), proof, problems

    async def _new_projects(self, commit: str, changed: ChangeContents) -> list[Subproject]:
        workspace = self._workspace
        follows_up = workspace.base != workspace.build_envs.base
        if workspace.config.agent.projects or not (follows_up or any(map(is_manifest, changed.texts))):
            return []
        found = await find_projects(workspace.repo, commit, workspace.config, workspace.build_envs.folder)
        known = {ROOT, *(project.path for project in workspace.projects)}
        touched = (each for each in found if any(is_under(path, each.path) for path in changed.texts))
        return [project for project in touched if project.path not in known]

    async def _prove(
        self,
        project: Subproject,
        commit: str,
        changed: ChangeContents,
        declared: DeclaredTests,
        history: FailureHistory,
    ) -> Outcome:
        if all(each.build_env != project.build_env for each in self._workspace.projects):
            return Trial(), Proof(unverified="it is new, and the base has no set-up for it."), []
        if not await self._workspace.build_envs.is_set_up(project):
            return Trial(), Proof(unverified="its set-up fails on the base."), []
        removed, edited = (
            [said.removeprefix(f"{project.name}: ") for said in names]
            for names in (declared.removed, declared.changed)
        )
        return await self._provers[project].prove(commit, changed, DeclaredTests(removed, edited), history)

    def _checked(
        self, project: Subproject, cause: AffectedReason, after: Trial, proof: Proof
    ) -> ProjectResult:
        has_none = not project.has_tests and after.built and not after.tests
        return ProjectResult(
            name=project.name,
            state="no tests" if has_none else "unverified" if proof.unverified else "verified",
            cause=cause.kind,
            subject=cause.subject,
            command=after.tests.result.command if after.tests else None,
            result=after.tests.tally() if after.tests else None,
            on_base=proof.on_base,
            base_cached=self._provers[project].base_cached,
            unverified=None if has_none else proof.unverified,
        )


def _row_name(project: Subproject, row: ProofRow) -> str:
    return f"{row.name} (in {project.name})" if row.is_step else qualify_test_name(project, row.name)


def _doubt(checks: list[ProjectResult]) -> str | None:
    """A proof in one project does not speak for another that was changed."""
    if not checks:
        return "the change affects no project, so no test ran."
    if len(checks) == 1 and checks[0].unverified:
        return checks[0].unverified
    if any(each.state == "unverified" and each.cause == "changed" for each in checks):
        return "the tests of a project that was changed could not run or tell."
    if all(each.state != "verified" for each in checks):
        return "no project that the change affects has tests that could run."
    return None
