"""Tells which jobs of a started workflow run, and with which privileges."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pullwright.workflows.expressions import (
    UNKNOWN,
    OneOf,
    PartialObject,
    Values,
    alternatives,
    checks_status,
    interpolate,
    may_be_true,
    secret_names,
)
from pullwright.workflows.files import Workflow, as_dict, as_list, walk

# Any other label may belong to a self-hosted runner, which need not carry the label `self-hosted`.
_HOSTED_LABEL = re.compile(
    r"ubuntu-(latest|slim|\d\d\.04)(-arm)?"
    r"|windows-(latest|20\d\d|11)(-arm)?(-vs20\d\d)?(-arm(64)?)?"
    r"|macos-(latest|\d\d(\.\d+)?)(-(intel|large|xlarge|xl))?",
    re.IGNORECASE,
)
_FETCHES_CODE = re.compile(r"\bgh pr checkout\b|\bgit\b.*\b(checkout|clone|fetch|pull|switch)\b")
_MAX_NAMES_SHOWN = 5


@dataclass(frozen=True)
class TriggeredWorkflow:
    """One workflow, as started by one event."""

    workflow: Workflow
    event: str
    context: PartialObject
    siblings: Mapping[str, Workflow]  # the commit's workflows by path, which a job may call
    callers: tuple[str, ...] = ()  # the paths of the workflows through which this one is called

    def jobs(self) -> dict[str, dict[str, Any]]:
        """Return the jobs that neither their condition nor a skipped dependency rules out."""
        jobs = self.workflow.jobs
        skipped = {name.lower() for name, job in jobs.items() if not may_be_true(job.get("if"), self.context)}
        # A job is skipped along with any job that it needs, unless its condition calls a status function.
        needs = {
            name.lower(): {str(need).lower() for need in as_list(job.get("needs"))}
            for name, job in jobs.items()
            if not checks_status(job.get("if"))
        }
        while dependents := {name for name in needs.keys() - skipped if needs[name] & skipped}:
            skipped |= dependents
        return {name: job for name, job in jobs.items() if name.lower() not in skipped}

    def privileges(self, job: dict[str, Any]) -> Iterator[str]:
        """Yield a noun phrase for each privilege that the job holds."""
        context = PartialObject(self.context, matrix=_matrix_context(job, self.context))
        if not self.callers:  # a called workflow has only the secrets that its caller passes
            yield from _secret_privileges(job, self.workflow.document.get("env"))
        yield from self._token_privileges(job)
        if environment := job.get("environment"):
            yield f"the environment `{as_dict(environment).get('name', environment)}`"
        if "uses" in job:
            yield from self._called_privileges(job, context)
        else:
            yield from _runner_privileges(job.get("runs-on"), context)

    def checks_out_other_code(self, job: dict[str, Any]) -> bool:
        """Return whether the job may fetch a commit other than the one that its event runs on."""
        if "uses" in job:
            called = self._called_workflow(job, self.context)
            return not called or any(map(called.checks_out_other_code, called.jobs().values()))
        for step in map(as_dict, as_list(job.get("steps"))):
            is_checkout = "checkout" in str(step.get("uses", "")).lower()
            ref = as_dict(step.get("with")).get("ref")
            if (is_checkout and "${{" in str(ref)) or _FETCHES_CODE.search(str(step.get("run", ""))):
                return True
        return False

    def _token_privileges(self, job: dict[str, Any]) -> Iterator[str]:
        """Yield the privileges of the job's token. A job's `permissions` replace the workflow's.

        With neither, the token has the repository's default, which an App cannot read without the
        `administration` permission. It is assumed to be read-only, as in repositories made since 2023.
        """
        permissions = job.get("permissions")
        if permissions is None:
            permissions = self.workflow.document.get("permissions")
        if permissions is None:
            if self.event == "pull_request_target" and not self.callers:
                yield "a write token (the default for this event)"
        elif isinstance(permissions, dict):
            scopes = [str(name) for name, level in permissions.items() if level not in ("read", "none")]
            if writable := [name for name in scopes if name != "id-token"]:
                yield f"a write token ({_format_names(writable)})"
            if "id-token" in scopes:
                yield "OIDC (`id-token: write`)"
        elif permissions != "read-all":
            yield f"a write token and OIDC (`{permissions}`)"

    def _called_privileges(self, job: dict[str, Any], context: PartialObject) -> Iterator[str]:
        if not (called := self._called_workflow(job, context)):
            yield f"whichever runner `{job['uses']}` picks, which cannot be read here"
            return
        for inner in called.jobs().values():
            yield from called.privileges(inner)

    def _called_workflow(self, job: dict[str, Any], context: PartialObject) -> "TriggeredWorkflow | None":
        """Return the reusable workflow that the job calls, if it is in the same commit."""
        callers = (*self.callers, self.workflow.path)
        workflow = self.siblings.get(str(job["uses"]).removeprefix("./"))
        if not workflow or workflow.path in callers:
            return None
        declared = as_dict(workflow.triggers.get("workflow_call", {}).get("inputs"))
        defaults = {str(name).lower(): as_dict(spec).get("default") for name, spec in declared.items()}
        given = {str(name).lower(): value for name, value in as_dict(job.get("with")).items()}
        (inputs,) = interpolate(defaults | given, context)
        context = PartialObject(self.context, inputs=inputs)
        return replace(self, workflow=workflow, context=context, callers=callers)


def _secret_privileges(job: dict[str, Any], workflow_env: Any) -> Iterator[str]:
    """Describe the job's secrets. Steps' conditions are ignored: the runner gets every secret it names."""
    texts = (item for item in walk([workflow_env, job]) if isinstance(item, str))
    names = {name for text in texts for name in secret_names(text)}
    names.discard("GITHUB_TOKEN")  # `permissions` says what it can do
    if job.get("secrets") == "inherit":
        yield "all secrets (`secrets: inherit`)"
    elif "*" in names:
        yield "all secrets (the `secrets` context is read without a fixed name)"
    elif names:
        yield f"the secret{'s' if len(names) > 1 else ''} {_format_names(sorted(names))}"


def _matrix_context(job: dict[str, Any], context: PartialObject) -> Any:
    """Return the `matrix` context, in which each variable has any of the values that it is ever given."""
    strategy = job.get("strategy")
    if isinstance(strategy, str):
        return UNKNOWN
    matrices = interpolate(as_dict(strategy).get("matrix") or {}, context)
    if len(matrices) != 1 or not isinstance(matrix := matrices[0], dict):
        return UNKNOWN
    axes = {str(name).lower(): _possible_items(values) for name, values in matrix.items()}
    included = axes.pop("include", [])
    axes.pop("exclude", None)
    if not all(isinstance(entry, dict) for entry in included):
        return UNKNOWN
    variables = dict(axes)
    entries = [{str(name).lower(): value for name, value in entry.items()} for entry in included]
    for name in {name for entry in entries for name in entry}:
        added = [value for entry in entries for value in alternatives(entry.get(name))]
        # A variable that only `include` sets is null in the other combinations, if there are any.
        unset = [None] if axes else []
        variables[name] = [*axes.get(name, unset), *added]
    return {name: OneOf(values) for name, values in variables.items()}


def _possible_items(value: Any) -> Values:
    """Return every value that an item of an interpolated list may have."""
    items = (item for whole in alternatives(value) for item in as_list(whole))
    return [choice for item in items for choice in alternatives(item)]


def _runner_privileges(runs_on: Any, context: PartialObject) -> Iterator[str]:
    labels, groups = [], []
    for choice in interpolate(runs_on, context):
        if isinstance(choice, dict):
            labels += _possible_items(choice.get("labels"))
            groups += _possible_items(choice.get("group"))
        else:
            labels += _possible_items(choice)
    if UNKNOWN in labels or UNKNOWN in groups:
        yield "a runner that is chosen at run time, so may be self-hosted"
    if named := [str(group) for group in groups if group and group is not UNKNOWN]:
        yield f"a runner of the group {_format_names(named)}, which may be self-hosted"
    known = [str(label) for label in labels if label and label is not UNKNOWN]
    if custom := [label for label in known if not _HOSTED_LABEL.fullmatch(label)]:
        is_certain = "self-hosted" in map(str.lower, custom)
        runner = "a self-hosted runner" if is_certain else "a runner that may be self-hosted"
        yield f"{runner} ({_format_names(custom)})"


def _format_names(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MAX_NAMES_SHOWN} more" if len(distinct) > _MAX_NAMES_SHOWN else ""
    return ", ".join(f"`{name}`" for name in distinct[:_MAX_NAMES_SHOWN]) + more
