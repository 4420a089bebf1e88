"""Reads GitHub Actions workflows: whether an event starts one, which jobs run, and with which privileges."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import yaml

from pullwright.agent.ci.expressions import (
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
from pullwright.text import decode

WORKFLOW_PATH = r"^\.github/workflows/[^/]+\.ya?ml$"
_MAX_BYTES = 1_000_000
_MAX_VALUES = 200_000  # once aliases are expanded
_PULL_REQUEST_TYPES = ["opened", "synchronize", "reopened"]  # those that apply if `types` is absent
_PATTERN_PART = re.compile(r"(\\.|(?<![^/])\*\*/|\*\*|\[[^\]]+\]|.)([?+]?)", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
# Any other label may belong to a self-hosted runner, which need not carry the label `self-hosted`.
_HOSTED_LABEL = re.compile(
    r"ubuntu-(latest|slim|\d\d\.04)(-arm)?"
    r"|windows-(latest|20\d\d|11)(-arm)?(-vs20\d\d)?(-arm(64)?)?"
    r"|macos-(latest|\d\d(\.\d+)?)(-(intel|large|xlarge|xl))?",
    re.IGNORECASE,
)
_FETCHES_CODE = re.compile(r"\bgh pr checkout\b|\bgit\b.*\b(checkout|clone|fetch|pull|switch)\b")
_MAX_NAMES_SHOWN = 5


class _WorkflowLoader(yaml.SafeLoader):
    """Reads `on`, `yes` and `3.10` as strings. By PyYAML's YAML 1.1 rules they would be True and 3.1."""


_WorkflowLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "~|null|Null|NULL|",
    "int": "0|-?[1-9][0-9]{0,17}",
    "merge": "<<",
}.items():
    _WorkflowLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


class UnreadableWorkflow(ValueError):
    """The file is not a workflow that can be understood. The message says why."""


@dataclass(frozen=True)
class TriggerEvent:
    """Something that happens on GitHub and may start workflows."""

    name: str
    context: PartialObject
    action: str | None = None  # None: any activity type
    branch: str | None = None  # what `branches` filters are matched against. None: any
    paths: Sequence[str] | None = None  # what `paths` filters are matched against. None: any
    workflow: str | None = None  # for `workflow_run`, the name of the workflow that ran


@dataclass(frozen=True)
class Workflow:
    """A parsed workflow file."""

    path: str
    document: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, path: str, data: bytes) -> "Workflow":
        """Parse a file. Raises UnreadableWorkflow unless it has the outline of a workflow, or is empty."""
        if len(data) > _MAX_BYTES:
            raise UnreadableWorkflow("it is too large")
        try:
            document = yaml.load(decode(data), _WorkflowLoader) or {}
        except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f" on line {mark.line + 1}" if mark else ""
            raise UnreadableWorkflow(f"invalid YAML{where}") from None
        if sum(1 for _ in islice(_walk([document]), _MAX_VALUES + 1)) > _MAX_VALUES:
            raise UnreadableWorkflow("its aliases expand to too many values")
        jobs = (document.get("jobs") or {}) if isinstance(document, dict) else None
        if not isinstance(jobs, dict) or not all(isinstance(job, dict) for job in jobs.values()):
            raise UnreadableWorkflow("it does not have the form of a workflow")
        return cls(path, document)

    @property
    def name(self) -> str:
        return str(self.document.get("name") or self.path)

    @property
    def jobs(self) -> dict[str, dict[str, Any]]:
        return {str(name): job for name, job in _as_dict(self.document.get("jobs")).items()}

    @property
    def triggers(self) -> dict[str, dict[str, Any]]:
        """The filters of each event that the workflow listens to."""
        triggers: dict[str, dict[str, Any]] = {}
        for entry in _as_list(self.document.get("on")):
            named = entry if isinstance(entry, dict) else {str(entry): None}
            triggers |= {str(name).lower(): _as_dict(filters) for name, filters in named.items()}
        return triggers

    def starts_on(self, event: TriggerEvent) -> bool:
        if (filters := self.triggers.get(event.name)) is None:
            return False
        try:
            return all(
                passes(filters, event) for passes in (_type_passes, _branch_passes, _paths_pass, _name_passes)
            )
        except re.error:  # a filter that is not understood rules nothing out
            return True


def _type_passes(filters: dict[str, Any], event: TriggerEvent) -> bool:
    default = _PULL_REQUEST_TYPES if event.name in ("pull_request", "pull_request_target") else [event.action]
    return event.action is None or event.action in (_as_list(filters.get("types")) or default)


def _branch_passes(filters: dict[str, Any], event: TriggerEvent) -> bool:
    if event.branch is None:
        return True
    has_branch_filter = "branches" in filters or "branches-ignore" in filters
    if event.name == "push" and not has_branch_filter and (filters.get("tags") or filters.get("tags-ignore")):
        return False
    return _filter_passes(filters, "branches", event.branch)


def _paths_pass(filters: dict[str, Any], event: TriggerEvent) -> bool:
    return not event.paths or any(_filter_passes(filters, "paths", path) for path in event.paths)


def _name_passes(filters: dict[str, Any], event: TriggerEvent) -> bool:
    names = [str(name).lower() for name in _as_list(filters.get("workflows"))]
    if event.workflow is None or not names:
        return True
    return event.workflow.lower() in names or _matches_patterns(names, event.workflow.lower())


def _filter_passes(filters: dict[str, Any], key: str, name: str) -> bool:
    wanted, ignored = _as_list(filters.get(key)), _as_list(filters.get(f"{key}-ignore"))
    return _matches_patterns(wanted, name) if wanted else not _matches_patterns(ignored, name)


def _matches_patterns(patterns: Sequence[Any], name: str) -> bool:
    """Match GitHub's filter patterns. The last one that matches decides, and `!` negates it."""
    texts = [str(pattern) for pattern in patterns]
    matched = bool(texts) and texts[0].startswith("!")
    for pattern in texts:
        if re.fullmatch(_pattern_to_regex(pattern.removeprefix("!")), name, re.DOTALL):
            matched = not pattern.startswith("!")
    return matched


def _pattern_to_regex(pattern: str) -> str:
    """Translate a filter pattern. Unlike in a glob, `?` and `+` repeat the character before them."""
    parts = []
    for atom, repeat in _PATTERN_PART.findall(pattern):
        if atom in _WILDCARDS:
            parts.append(_WILDCARDS[atom])
        elif atom.startswith("[") and len(atom) > 1:  # a character class
            parts.append(atom + repeat)
        else:
            parts.append(re.escape(atom[-1]) + repeat)
    return "".join(parts)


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
            name.lower(): {str(need).lower() for need in _as_list(job.get("needs"))}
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
            yield f"the environment `{_as_dict(environment).get('name', environment)}`"
        if "uses" in job:
            yield from self._called_privileges(job, context)
        else:
            yield from _runner_privileges(job.get("runs-on"), context)

    def checks_out_other_code(self, job: dict[str, Any]) -> bool:
        """Return whether the job may fetch a commit other than the one that its event runs on."""
        if "uses" in job:
            called = self._called_workflow(job, self.context)
            return not called or any(map(called.checks_out_other_code, called.jobs().values()))
        for step in map(_as_dict, _as_list(job.get("steps"))):
            is_checkout = "checkout" in str(step.get("uses", "")).lower()
            ref = _as_dict(step.get("with")).get("ref")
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
        declared = _as_dict(workflow.triggers.get("workflow_call", {}).get("inputs"))
        defaults = {str(name).lower(): _as_dict(spec).get("default") for name, spec in declared.items()}
        given = {str(name).lower(): value for name, value in _as_dict(job.get("with")).items()}
        (inputs,) = interpolate(defaults | given, context)
        context = PartialObject(self.context, inputs=inputs)
        return replace(self, workflow=workflow, context=context, callers=callers)


def _secret_privileges(job: dict[str, Any], workflow_env: Any) -> Iterator[str]:
    """Describe the job's secrets. Steps' conditions are ignored: the runner gets every secret it names."""
    texts = (item for item in _walk([workflow_env, job]) if isinstance(item, str))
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
    matrices = interpolate(_as_dict(strategy).get("matrix") or {}, context)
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
    items = (item for whole in alternatives(value) for item in _as_list(whole))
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


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_list(value: Any) -> list[Any]:
    """Return a list for a key that takes either one value or several."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _walk(value: Any) -> Iterator[Any]:
    """Yield a YAML value and everything in it, keys included, in the order of the file."""
    pending = [value]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, dict | list | tuple):
            pending += reversed(item.items() if isinstance(item, dict) else item)
