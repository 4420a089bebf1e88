"""Parses workflow files, and tells whether an event starts a workflow."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import yaml

from pullwright.text import decode
from pullwright.workflows.expressions import PartialObject

WORKFLOW_PATH = r"^\.github/workflows/[^/]+\.ya?ml$"
_MAX_BYTES = 1_000_000
_MAX_VALUES = 200_000  # once aliases are expanded
_PULL_REQUEST_TYPES = ["opened", "synchronize", "reopened"]  # those that apply if `types` is absent
_PATTERN_PART = re.compile(r"(\\.|(?<![^/])\*\*/|\*\*|\[[^\]]+\]|.)([?+]?)", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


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
        document = load_document(data)
        jobs = (document.get("jobs") or {}) if isinstance(document, dict) else None
        if not isinstance(jobs, dict) or not all(isinstance(job, dict) for job in jobs.values()):
            raise UnreadableWorkflow("it does not have the form of a workflow")
        return cls(path, document)

    @property
    def name(self) -> str:
        return str(self.document.get("name") or self.path)

    @property
    def jobs(self) -> dict[str, dict[str, Any]]:
        return {str(name): job for name, job in as_dict(self.document.get("jobs")).items()}

    @property
    def triggers(self) -> dict[str, dict[str, Any]]:
        """The filters of each event that the workflow listens to."""
        triggers: dict[str, dict[str, Any]] = {}
        for entry in as_list(self.document.get("on")):
            named = entry if isinstance(entry, dict) else {str(entry): None}
            triggers |= {str(name).lower(): as_dict(filters) for name, filters in named.items()}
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


def load_document(data: bytes) -> Any:
    """Parse the YAML of a workflow or an action. Raises UnreadableWorkflow."""
    if len(data) > _MAX_BYTES:
        raise UnreadableWorkflow("it is too large")
    try:
        document = yaml.load(decode(data), _WorkflowLoader) or {}
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}" if mark else ""
        raise UnreadableWorkflow(f"invalid YAML{where}") from None
    if sum(1 for _ in islice(walk([document]), _MAX_VALUES + 1)) > _MAX_VALUES:
        raise UnreadableWorkflow("its aliases expand to too many values")
    return document


def _type_passes(filters: dict[str, Any], event: TriggerEvent) -> bool:
    default = _PULL_REQUEST_TYPES if event.name in ("pull_request", "pull_request_target") else [event.action]
    return event.action is None or event.action in (as_list(filters.get("types")) or default)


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
    names = [str(name).lower() for name in as_list(filters.get("workflows"))]
    if event.workflow is None or not names:
        return True
    return event.workflow.lower() in names or _matches_patterns(names, event.workflow.lower())


def _filter_passes(filters: dict[str, Any], key: str, name: str) -> bool:
    wanted, ignored = as_list(filters.get(key)), as_list(filters.get(f"{key}-ignore"))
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


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return a list for a key that takes either one value or several."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def walk(value: Any) -> Iterator[Any]:
    """Yield a YAML value and everything in it, keys included, in the order of the file."""
    pending = [value]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, dict | list | tuple):
            pending += reversed(item.items() if isinstance(item, dict) else item)
