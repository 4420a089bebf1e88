"""Finds the jobs that a change starts, with the entries of their matrices, and has their steps read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pullwright.sandbox.recipes.workflows.limits import Budget, TooComplex, check_size
from pullwright.sandbox.recipes.workflows.matrix import (
    OTHER_SYSTEM,
    Entry,
    VersionPreference,
    known_value,
    matrix_entries,
)
from pullwright.sandbox.recipes.workflows.operations import CommandResolver
from pullwright.sandbox.recipes.workflows.steps import (
    RUNNER_VARIABLES,
    JobRun,
    StepReader,
    event_context,
    github_for_conditions,
)
from pullwright.sandbox.tree import SourceTree
from pullwright.workflows.expressions import PartialObject, may_be_true
from pullwright.workflows.files import (
    WORKFLOW_PATH,
    TriggerEvent,
    UnreadableWorkflow,
    Workflow,
    as_dict,
    as_list,
)

_MAX_NESTING = 4  # of reusable workflows
_EVENTS = ("pull_request", "pull_request_target", "merge_group", "push")  # the most telling first
# A condition that holds only once someone has asked for the job.
_NEEDS_LABEL = re.compile(r"(?<!!)contains\(\s*github\.event\.pull_request\.labels[^|]*$")


@dataclass(frozen=True)
class _Call:
    """How a job comes to run: through an event, and perhaps through jobs that call its workflow."""

    workflow: Workflow
    event: str | None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    entry: Entry = field(default_factory=dict)
    key: str = ""
    title: str = ""
    files: tuple[str, ...] = ()
    is_optional: bool = False


@dataclass
class JobReader:
    """Reads all jobs. `definitions` has the workflows and local actions, and `repository` all else."""

    definitions: SourceTree
    repository: SourceTree
    preference: VersionPreference
    _workflows: dict[str, Workflow] = field(default_factory=dict)
    _budget: Budget = field(default_factory=Budget)

    def read(self) -> list[list[JobRun]]:
        """Return the runs of each job, with its best matrix entry first.

        What cannot be read is left out, and named in the `parse_errors` of `definitions`.
        """
        for name in self.definitions.names(".github/workflows"):
            if re.match(WORKFLOW_PATH, path := f".github/workflows/{name}"):
                self._load(path)
        jobs: dict[str, list[JobRun]] = {}
        for workflow in self._workflows.values():
            for name in workflow.jobs:
                try:
                    runs = self._runs_for_a_change(workflow, name)
                except (TooComplex, UnreadableWorkflow, RecursionError):
                    self.definitions.parse_errors[workflow.path] = "a job is too large, or calls itself"
                    continue
                for run in runs:
                    jobs.setdefault(f"{workflow.path} {run.key}", []).append(run)
        return list(jobs.values())

    def _load(self, path: str) -> None:
        try:
            self._budget.spend()
            workflow = Workflow.parse(path, self.definitions.text(path).encode(errors="replace"))
            check_size(workflow.document)
        except (TooComplex, UnreadableWorkflow) as error:
            self.definitions.parse_errors[path] = str(error) or "it is too large"
        else:
            self._workflows[path] = workflow

    def _runs_for_a_change(self, workflow: Workflow, name: str) -> list[JobRun]:
        """Return a job's runs for the first event that has any. Many run only for a change's push."""
        found = (list(self._runs(workflow, name, _Call(workflow, event))) for event in _events(workflow))
        return next(filter(None, found), [])

    def _runs(self, workflow: Workflow, name: str, call: _Call) -> Iterator[JobRun]:
        self._budget.spend()
        job = workflow.jobs[name]
        context = PartialObject(event_context(call.event), inputs=_inputs(workflow, call.inputs))
        if not may_be_true(job.get("if"), PartialObject(context, github=github_for_conditions(call.event))):
            return
        call = replace(
            call,
            key=f"{call.key} {name}",
            title=f"{call.title} {name} {job.get('name', '')}",
            files=(*call.files, workflow.path),
            is_optional=call.is_optional or bool(_NEEDS_LABEL.search(str(job.get("if"))[:2000])),
        )
        for entry in matrix_entries(job, context, self.preference):
            inner = PartialObject(context, matrix=entry)
            if OTHER_SYSTEM.search(str(known_value(job.get("runs-on"), inner))):
                continue
            may_fail = known_value(job.get("continue-on-error"), inner) is True
            own = replace(call, entry=call.entry | entry, is_optional=call.is_optional or may_fail)
            if "uses" in job:
                yield from self._called_runs(job, own, inner)
            else:
                yield self._run(workflow, name, own, inner)

    def _called_runs(self, job: dict[str, Any], call: _Call, context: PartialObject) -> Iterator[JobRun]:
        """Yield the runs of a reusable workflow, unless it is in another repository."""
        called = self._workflows.get(str(job["uses"]).removeprefix("./"))
        if called and called.path not in call.files and len(call.files) < _MAX_NESTING:
            call = replace(call, inputs=as_dict(known_value(as_dict(job.get("with")), context)))
            for name in called.jobs:
                yield from self._runs(called, name, call)

    def _run(self, workflow: Workflow, name: str, call: _Call, context: PartialObject) -> JobRun:
        versions, budget = dict(self.preference.available), Budget(self._budget.deadline)
        resolver = CommandResolver(self.repository, versions, RUNNER_VARIABLES, budget, {*call.files})
        source = f"{workflow.path}, job {re.sub(r'[^A-Za-z0-9_-]', '?', name[:100])}"
        run = JobRun(
            source, call.key, call.title, call.workflow, call.event, call.entry, resolver, call.is_optional
        )
        job = workflow.jobs[name]
        defaults = [as_dict(as_dict(each.get("defaults")).get("run")) for each in (workflow.document, job)]
        steps = StepReader(self.definitions, run, context, defaults[0] | defaults[1])
        steps.start_containers(job)
        for holder in (workflow.document, as_dict(job.get("container")), job):
            steps.env |= steps.texts(holder.get("env"), steps.scope(context, steps.env))
        steps.read(as_list(job.get("steps")), context, {})
        return run


def _events(workflow: Workflow) -> list[str | None]:
    """Return the events of a change that start a workflow, or else None if anything else starts it."""
    push = workflow.triggers.get("push", {})
    is_for_tags = "tags" in push and not push.keys() & {"branches", "branches-ignore"}
    events: list[str | None] = []
    for name in _EVENTS:
        actions = ["opened", "synchronize"] if name.startswith("pull_request") else [None]
        is_started = any(workflow.starts_on(TriggerEvent(name, PartialObject(), each)) for each in actions)
        if is_started and not (name == "push" and is_for_tags):
            events.append(name)
    return events or ([None] if workflow.triggers.keys() - {"workflow_call"} else [])


def _inputs(workflow: Workflow, given: Mapping[str, Any]) -> dict[str, Any]:
    declared = as_dict(workflow.triggers.get("workflow_call", {}).get("inputs"))
    return {str(name): as_dict(each).get("default") for name, each in declared.items()} | dict(given)
