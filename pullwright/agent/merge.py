"""Merges a pull request's base into it, and verifies the result against both sides.

The run's base is git's own merge, with the base branch's version of each file that conflicts. So the run's
patch holds the resolutions alone, and only they are held to the guardrails, rated and reviewed.
"""

import re
from collections import Counter
from datetime import UTC, datetime

from pullwright.agent.description import Description
from pullwright.agent.guardrails import is_protected
from pullwright.agent.state import AgentResult, AgentState, Merge, Phase, Verification
from pullwright.agent.workspace import Workspace
from pullwright.code.file_kinds import skip_reason
from pullwright.config.models import RepoConfig
from pullwright.git.diff import EXECUTABLE, FILE
from pullwright.git.repository import DEFAULT_AUTHOR, Repository, add_parent, merge_commits, take_paths_from
from pullwright.privacy import exclude_moved_files, is_private
from pullwright.sandbox.backends.services import ServiceFailed
from pullwright.sandbox.projects.discovery import find_projects
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject
from pullwright.sandbox.projects.selection import affected_projects
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import ROOT
from pullwright.verify.merge import MergeCheck
from pullwright.verify.trials import combine_trials

_MARKER = re.compile(rb"(?m)^(?:<{7,}|>{7,})(?: .*)?\r?$|^={7}\r?$")
# Fixed, so that every worker makes the same starting point. It is never pushed.
_SCAFFOLD = "Merge", DEFAULT_AUTHOR, datetime(2000, 1, 1, tzinfo=UTC)


async def prepare_merge(repo: Repository, head: str, tip: str) -> tuple[str, str, list[str]]:
    """The commit that a run starts from, the tree with conflict markers, and the files that conflict."""
    made = await merge_commits(repo, head, tip)
    tree = await take_paths_from(repo, made.tree, made.conflicts, tip)
    return await add_parent(repo, await repo.commit(tree, head, *_SCAFFOLD), tip), made.tree, made.conflicts


async def find_unresolvable_conflicts(repo: Repository, merging: Merge, config: RepoConfig) -> dict[str, str]:
    """The conflicts that it must leave to a person, each with the reason."""
    if not merging.conflicts:
        return {}
    fork = await repo.merge_base(merging.head, merging.tip)
    config = exclude_moved_files(await repo.diff(fork, merging.marked), config)
    sides = [
        entry for rev in (merging.head, merging.tip, merging.marked) for entry in await repo.entries(rev)
    ]
    entries = [entry for entry in sides if entry.path in merging.conflicts]
    blobs = await repo.read_blobs(entry.id for entry in entries)
    found = {}
    for entry in entries:
        if is_private(entry.path, config) or is_protected(entry.path, config.agent):
            found[entry.path] = "protected or private"
        elif entry.mode not in (FILE, EXECUTABLE):
            found[entry.path] = "a link or a submodule"
        elif b"\0" in (content := blobs[entry.id]) or content.startswith(b"version https://git-lfs"):
            found[entry.path] = "binary"
        elif skip_reason(entry.path) == "lock file":
            found[entry.path] = "a lock file"
    return found


def describe_merge(merging: Merge, said: Description | None = None) -> Description:
    """The title is always ours. `said` is the model's account of the conflicts."""
    title = {"type": "chore", "scope": None, "subject": f"merge {merging.source} into {merging.target}"}
    if said:
        return said.model_copy(update=title)
    return Description.model_validate({**title, "why": "There were no conflicts.", "changes": []})


async def end_without_the_model(workspace: Workspace, state: AgentState, caveats: list[str]) -> AgentResult:
    assert state.merge
    state.description = describe_merge(state.merge)
    state.verification = result = await verify_merge(workspace, state)
    result.caveats = caveats
    if result.problems:
        state.last_failure = result.failure
        reason = f"{state.merge.source} merges without conflicts, but the result does not work."
        return AgentResult(status="failed", reason=reason)
    state.phase = Phase.PUBLISH
    return AgentResult(status="solved")


async def verify_merge(workspace: Workspace, state: AgentState) -> Verification:
    """A merge adds no behaviour, so there is nothing to prove. It must break nothing that both sides had."""
    assert state.merge
    merging, result = state.merge, Verification(tree=workspace.tree)
    if marked := await _still_marked(workspace, merging):
        result.problems = [f"{path} still has conflict markers." for path in marked]
        return result
    may_go = state.plan.removed_tests if state.plan else []
    checks = [MergeCheck(workspace, each, merging, may_go) for each in await _at_stake(workspace, merging)]
    try:
        trials = {check.project: await check.run() for check in checks}
    except SetupFailed as error:
        result.setup = error.result.masked()
        result.problems = [f"After the merge, the repository's set-up fails: {error.result.describe()}."]
        return result
    except ServiceFailed as error:
        result.problems = [str(error)]
        return result
    ran = combine_trials(trials)
    result.build, result.tests = ran.build, ran.tests
    result.problems = [problem for check in checks for problem in check.problems]
    if not result.problems:
        result.merged = _verdict(checks)
    return result


async def _at_stake(workspace: Workspace, merging: Merge) -> list[Subproject]:
    """A project that only one side affects is just as it was on that side."""
    known, new = workspace.projects, []
    if known != [WHOLE_REPO] and not workspace.config.agent.projects:
        found = await find_projects(
            workspace.repo, workspace.tree, workspace.config, workspace.build_envs.folder
        )
        new = [project for project in found if project.path not in (ROOT, *(each.path for each in known))]
    projects = [*known, *new]
    for side in merging.head, merging.tip:
        changes = await workspace.repo.diff(side, workspace.tree)
        paths = [path for each in changes for path in each.paths]
        # A new project takes no file away from the old ones.
        reached = affected_projects(known, paths) | affected_projects([*known, *new], paths)
        projects = [project for project in projects if project in reached]
    return projects


def _verdict(checks: list[MergeCheck]) -> str:
    if not checks:
        return "Nothing to verify: no project is affected by both sides, so no test ran."
    doubts = [check.unverified for check in checks if check.unverified]
    if doubts and len(checks) > 1:
        doubts = [f"the tests of {len(doubts)} of the {len(checks)} affected projects could not run or tell."]
    verdict = f"Unverified: {doubts[0]}" if doubts else "Verified: the merge breaks no test."
    return " ".join([verdict, *(remark for check in checks for remark in check.remarks)])


async def _still_marked(workspace: Workspace, merging: Merge) -> list[str]:
    """Lines that a side had already, such as a heading's underline, do not count."""
    marked = []
    for path in dict.fromkeys([*merging.conflicts, *(file.path for file in workspace.changes)]):
        revs = workspace.tree, merging.head, merging.tip
        now, ours, theirs = [
            Counter(_MARKER.findall(await workspace.repo.read(rev, path) or b"")) for rev in revs
        ]
        marked += [path] if now - ours - theirs else []
    return marked
