"""Lists the privileged CI that a push, and the pull request that it opens or updates, would start."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pullwright.agent.ci.workflows import TriggeredWorkflow
from pullwright.git.paths import decode_path, split_records
from pullwright.git.repository import Repository
from pullwright.workflows.expressions import UNKNOWN, PartialObject
from pullwright.workflows.files import (
    WORKFLOW_PATH,
    TriggerEvent,
    UnreadableWorkflow,
    Workflow,
)

# Their secrets and triggers are set outside the repository, so having the file is taken to mean both.
_OTHER_SYSTEMS = {
    "AppVeyor": r"\.?appveyor\.ya?ml",
    "AWS Amplify": r"amplify\.ya?ml",
    "AWS CodeBuild": r"buildspec[^/]*\.ya?ml",
    "Azure Pipelines": r"(([^/]+/)?\.?(azure-pipelines|vsts-ci)|\.(azure(devops)?/)?pipelines/).*\.ya?ml",
    "Bitbucket Pipelines": r"bitbucket-pipelines\.ya?ml",
    "Bitrise": r"bitrise\.ya?ml",
    "Buildkite": r"\.?buildkite(/.+|\.ya?ml|\.json)",
    "CircleCI": r"\.circleci/.+\.ya?ml",
    "Cirrus CI": r"\.cirrus\.(ya?ml|star)",
    "Codefresh": r"codefresh\.ya?ml",
    "Codemagic": r"codemagic\.ya?ml",
    "Drone": r"\.drone\.(ya?ml|jsonnet|star)",
    "GitLab CI": r"\.gitlab-ci\.ya?ml",
    "Google Cloud Build": r"cloudbuild[^/]*\.(ya?ml|json)",
    "Harness": r"\.harness/.+\.ya?ml",
    "Jenkins": r"([^/]+/){0,2}(Jenkinsfile([._-][^/]+)?|[^/]+\.jenkinsfile)",
    "Netlify": r"netlify\.toml",
    "Prow": r"\.prow(\.yaml|/.+)",
    "Semaphore": r"\.semaphore/.+\.ya?ml",
    "Taskcluster": r"\.taskcluster\.yml",
    "TeamCity": r"\.teamcity/.+",
    "Tekton": r"\.tekton/.+\.ya?ml",
    "Travis CI": r"\.travis\.ya?ml",
    "Vercel": r"vercel\.json",
    "Woodpecker": r"\.woodpecker(/.+)?\.ya?ml",
    "Zuul": r"\.?zuul(\.d/.+)?\.yaml",
}
_CI_FILE = "|".join([WORKFLOW_PATH, *(f"^(?:{pattern})$" for pattern in _OTHER_SYSTEMS.values())])
# The App's comments and checks, and other Apps' reactions to the push, fire these. They also fire without
# any push, and run the default branch's code, so only a job that fetches other code counts.
_INDIRECT_EVENTS = ("issue_comment", "check_run", "check_suite", "status")
# Hosting Apps fire these for the pushed commit, and its own workflows answer.
_DEPLOYMENT_EVENTS = ("deployment", "deployment_status")
_MAX_FILTERED_COMMITS = 1000  # GitHub ignores path filters for a larger push


@dataclass(frozen=True)
class PlannedPush:
    """A commit that is about to be pushed, and the pull request that it opens or updates."""

    repository: str  # owner/name
    actor: str  # the App's login
    commit: str
    parent: str  # the commit that it follows
    branch: str
    creates_branch: bool  # and opens the pull request
    base_branch: str
    base_commit: str
    default_branch: str
    default_commit: str
    assigns: bool = False  # whether the new pull request is assigned to someone
    is_reviewed: bool = False  # whether the App may post a review on the pull request


@dataclass
class _CommitCi:
    """The CI configuration in one commit."""

    workflows: dict[str, Workflow] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)  # a sentence for each file assumed to be privileged


async def find_privileged_ci(repo: Repository, push: PlannedPush) -> list[str]:
    """Return a sentence for each job or CI system that would start with privileges; none if it is safe."""
    commits = push.commit, push.base_commit, push.default_commit
    configs = {commit: await _read_ci(repo, commit) for commit in dict.fromkeys(commits)}
    pushed_commits = int(await repo.git("rev-list", "--count", f"{push.parent}..{push.commit}"))
    pushed_paths = None
    if pushed_commits <= _MAX_FILTERED_COMMITS:
        pushed_paths = await _changed_paths(repo, push.parent, push.commit)
    pull_paths = await _changed_paths(repo, await repo.merge_base(push.base_commit, push.commit), push.commit)
    head, base, default = (configs[commit] for commit in commits)
    events = list(_resulting_events(push, pushed_paths, pull_paths, head, base, default))
    jobs = await asyncio.to_thread(_describe_privileged_jobs, _triggered_workflows(push, events, default))
    assumed = [reason for config in configs.values() for reason in config.assumed]
    return list(dict.fromkeys([*jobs, *assumed]))


async def _read_ci(repo: Repository, commit: str) -> _CommitCi:
    config, entries = _CommitCi(), await repo.find_entries(commit, _CI_FILE)
    workflows = [entry for entry in entries if re.search(WORKFLOW_PATH, entry.path, re.IGNORECASE)]
    blobs = await repo.read_blobs(entry.id for entry in workflows)
    for entry in workflows:
        try:
            data = blobs.get(entry.id, b"")
            config.workflows[entry.path] = await asyncio.to_thread(Workflow.parse, entry.path, data)
        except UnreadableWorkflow as error:
            config.assumed.append(f"`{entry.path}` cannot be read ({error}), so is assumed to have secrets.")
    others = [entry.path for entry in entries if entry not in workflows]
    for system, pattern in _OTHER_SYSTEMS.items():
        if path := next(filter(re.compile(pattern, re.IGNORECASE).fullmatch, others), None):
            config.assumed.append(f"`{path}` configures {system}, which is assumed to have secrets.")
    return config


async def _changed_paths(repo: Repository, before: str, after: str) -> list[str]:
    listing = await repo.git("diff-tree", "-r", "-z", "--name-only", "--no-renames", before, after)
    return [decode_path(path) for path in split_records(listing)]


def _resulting_events(
    push: PlannedPush,
    pushed_paths: Sequence[str] | None,
    pull_paths: Sequence[str],
    head: _CommitCi,
    base: _CommitCi,
    default: _CommitCi,
) -> Iterator[tuple[TriggerEvent, list[_CommitCi]]]:
    """Yield each event that the push leads to, with the commits from which GitHub takes its workflows."""
    on_branch = _on_branch(push.branch) | {"head_ref": "", "base_ref": ""}
    payload = {"ref": f"refs/heads/{push.branch}", "pull_request": None, "action": None, "deleted": False}
    context = _context(push, "push", on_branch, payload)
    yield TriggerEvent("push", context, branch=push.branch, paths=pushed_paths), [head]
    if push.creates_branch:
        created = {"ref": push.branch, "ref_type": "branch", "pull_request": None}
        yield TriggerEvent("create", _context(push, "create", on_branch, created)), [head, default]

    # `draft` stays unknown: where drafts are not supported, an ordinary pull request is opened.
    owner = PartialObject(login=push.repository.partition("/")[0])
    repository = PartialObject(full_name=push.repository, owner=owner)
    pull = PartialObject(
        head=PartialObject(ref=push.branch, repo=repository),
        base=PartialObject(ref=push.base_branch, repo=repository),
        user=PartialObject(login=push.actor, type="Bot"),
        state="open",
        merged=False,
    )
    refs = {"head_ref": push.branch, "base_ref": push.base_branch}
    # The number is not known yet. No condition is likely to name it.
    on_merge = refs | {"ref": "refs/pull/0/merge", "ref_name": "0/merge", "ref_type": "branch"}
    actions = ["opened"] if push.creates_branch else ["synchronize"]
    if push.creates_branch and push.assigns:
        actions.append("assigned")
    # A merge commit has workflows from both sides. Older servers run `pull_request_target` on the base.
    for name, github, configs in (
        ("pull_request", on_merge, [head, base]),
        ("pull_request_target", refs | _on_branch(push.default_branch), [default]),
        ("pull_request_target", refs | _on_branch(push.base_branch), [base]),
    ):
        for action in actions:
            context = _context(push, name, github, {"action": action, "pull_request": pull, "label": None})
            yield TriggerEvent(name, context, action, push.base_branch, pull_paths), configs
    if push.is_reviewed:
        for name, action in ("pull_request_review", "submitted"), ("pull_request_review_comment", "created"):
            context = _context(push, name, on_merge, {"action": action, "pull_request": pull})
            yield TriggerEvent(name, context, action), [head, base]

    for name in _DEPLOYMENT_EVENTS:
        yield TriggerEvent(name, _context(push, name, {"actor": UNKNOWN}, {"sender": UNKNOWN})), [head]
    for name in _INDIRECT_EVENTS:
        others = _on_branch(push.default_branch) | {"actor": UNKNOWN}
        yield TriggerEvent(name, _context(push, name, others, {"sender": UNKNOWN})), [default]


def _on_branch(branch: str) -> dict[str, str]:
    return {"ref": f"refs/heads/{branch}", "ref_name": branch, "ref_type": "branch"}


def _context(
    push: PlannedPush, event: str, github: Mapping[str, object], payload: Mapping[str, object]
) -> PartialObject:
    """Return what is known of the contexts in which the event's expressions are evaluated."""
    full_name = push.repository
    owner, _, name = full_name.partition("/")
    repository = PartialObject(
        full_name=full_name, name=name, owner=PartialObject(login=owner), default_branch=push.default_branch
    )
    common = {"repository": repository, "sender": PartialObject(login=push.actor, type="Bot"), "inputs": None}
    known = {
        "event_name": event,
        "event": PartialObject(common, **payload),
        "repository": push.repository,
        "repository_owner": owner,
        "actor": push.actor,
    }
    return PartialObject(github=PartialObject(known, **github), inputs={})


def _triggered_workflows(
    push: PlannedPush, events: Iterable[tuple[TriggerEvent, list[_CommitCi]]], default: _CommitCi
) -> Iterator[TriggeredWorkflow]:
    """Yield the workflows that the events start, then those that follow them through `workflow_run`."""
    pending, chained = list(events), set()
    while pending:
        event, configs = pending.pop(0)
        for config in configs:
            for workflow in config.workflows.values():
                if not workflow.starts_on(event):
                    continue
                yield TriggeredWorkflow(workflow, event.name, event.context, config.workflows)
                if event.name not in _INDIRECT_EVENTS and (workflow.name, event.name) not in chained:
                    chained.add((workflow.name, event.name))
                    pending.append((_workflow_run_event(push, workflow, event), [default]))


def _workflow_run_event(push: PlannedPush, workflow: Workflow, cause: TriggerEvent) -> TriggerEvent:
    # Further down a chain, the run that is followed was itself on the default branch.
    branch = None if cause.name == "workflow_run" else push.branch
    run = PartialObject(name=workflow.name, event=cause.name, head_branch=branch or UNKNOWN)
    context = _context(push, "workflow_run", _on_branch(push.default_branch), {"workflow_run": run})
    return TriggerEvent("workflow_run", context, branch=branch, workflow=workflow.name)


def _describe_privileged_jobs(runs: Iterable[TriggeredWorkflow]) -> list[str]:
    events: dict[tuple[str, str, str], dict[str, None]] = {}
    for run in runs:
        for name, job in run.jobs().items():
            if run.event in _INDIRECT_EVENTS and not run.checks_out_other_code(job):
                continue
            if privileges := "; ".join(dict.fromkeys(run.privileges(job))):
                events.setdefault((run.workflow.path, name, privileges), {})[f"`{run.event}`"] = None
    return [
        f"`{path}`, job `{job}`, runs on {' and '.join(names)} with {privileges}."
        for (path, job, privileges), names in events.items()
    ]
