"""Reads `.github/pullwright.yml`, and reports each error in it with its line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pullwright.config import RepoConfig
from pullwright.config.path_patterns import PATTERN_KEYS, count_patterns, scalar_as_written
from pullwright.errors import validation_message
from pullwright.git.repository import Repository
from pullwright.text import decode

CONFIG_PATHS = (".github/pullwright.yml", ".github/pullwright.yaml")
MAX_CONFIG_BYTES = 100_000
_MAX_NODES = 20_000
_MAX_CHARACTERS = 1_000_000
_MAX_DEPTH = 50
_MAX_PATTERNS = 5_000
_MAX_ERRORS = 50

_EXCLUDE_EVERYTHING = RepoConfig(exclude=["**"])

_Location = Sequence[str | int]


@dataclass(frozen=True)
class LoadedConfig:
    """A repository's config, with the errors that its file has."""

    config: RepoConfig = field(default_factory=RepoConfig)
    errors: list[str] = field(default_factory=list)

    @property
    def hides_everything(self) -> bool:
        """Whether every file is excluded, because errors leave the intended `exclude` unknown."""
        return bool(self.errors) and self.config.exclude == _EXCLUDE_EVERYTHING.exclude


async def load_config(repo: Repository, rev: str) -> LoadedConfig:
    """Read the config file at a revision. Without one, return the defaults."""
    for path in CONFIG_PATHS:
        if (data := await repo.read(rev, path, MAX_CONFIG_BYTES)) is not None:
            return parse_config(data, path)
    return LoadedConfig()


def parse_config(data: bytes, name: str) -> LoadedConfig:
    """Parse a config file.

    A file with errors gives the defaults and its own `exclude`. If that is in doubt too, all is excluded.
    """
    loaded = _parse(data, name)
    return replace(loaded, config=_recover_exclude(data)) if loaded.errors else loaded


def _parse(data: bytes, name: str) -> LoadedConfig:
    try:
        root, values = _parse_yaml(data)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = _quoting_hint(data, line)
        return LoadedConfig(errors=[f"{name}, line {line}: not valid YAML: {error.problem}{hint}"])
    except (yaml.YAMLError, ValueError) as error:
        return LoadedConfig(errors=[f"{name}: {str(error).splitlines()[0]}"])
    except (AttributeError, LookupError):  # how the library fails on `!!bool maybe`
        return LoadedConfig(errors=[f"{name}: not valid YAML: a value does not fit its `!!` tag"])
    except RecursionError:  # a long chain of merge keys
        return LoadedConfig(errors=[f"{name}: nested too deeply"])
    if root is None or values is None:
        return LoadedConfig()

    def with_location(details: ErrorDetails) -> str:
        key = ".".join(map(str, details["loc"]))
        prefix = f"{key}: " if key else ""
        return f"{name}, line {_line_of(root, details['loc'])}: {prefix}{_describe_error(details)}"

    errors = [
        f"{name}, line {key.start_mark.line + 1}: {key.value} is set twice" for key in _repeated_keys(root)
    ]
    config = RepoConfig()
    try:
        config = RepoConfig.model_validate(values)
    except ValidationError as error:
        errors += map(with_location, error.errors()[:_MAX_ERRORS])
    return LoadedConfig(config, errors[:_MAX_ERRORS])


def _quoting_hint(data: bytes, line: int) -> str:
    """Add advice to a YAML error on a line with a pattern, whose special characters YAML also uses."""
    text = "".join(decode(data).splitlines()[line - 1 : line])
    if re.search(r"[-:\[,] *[*!]|[^\s\[,]\{|- *[\[{].*[\]}]\S|\".*\\", text):
        return ". If this is a path pattern, put it in single quotes"
    return ""


def _parse_yaml(data: bytes) -> tuple[yaml.Node | None, Any]:
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError(f"larger than {MAX_CONFIG_BYTES // 1000} KB")
    text = decode(data)
    _check_nesting(text)
    if not (root := yaml.compose(text, yaml.SafeLoader)):
        return None, None
    _check_expansion(root)
    # Building the values resolves merge keys in place, so it gets a tree of its own.
    return root, _Loader(text).get_single_data()


class _Loader(yaml.SafeLoader):
    """Loads path patterns as they were typed. An ambiguous one becomes the ValueError that says why."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text
        self._patterns: dict[yaml.Node, bool] = {}  # whether each is an item of a list
        self._expanded = 0  # braces let a small file stand for a huge number of patterns

    def construct_document(self, node: yaml.Node) -> Any:
        pairs = [pair for each in _walk(node) if isinstance(each, yaml.MappingNode) for pair in each.value]
        variables = {pair for key, env in pairs if key.value == "env" for pair in _walk(env)}
        for key, value in pairs:
            if key.value in PATTERN_KEYS and key not in variables:
                in_list = isinstance(value, yaml.SequenceNode)
                self._patterns |= dict.fromkeys(value.value if in_list else [value], in_list)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        # A folder called 2024.10 or 2024-01-31 is neither a number nor a date.
        is_text = node.tag.rpartition(":")[2] in ("str", "int", "float", "timestamp")
        if not (node in self._patterns and isinstance(node, yaml.ScalarNode) and is_text):
            return super().construct_object(node, deep)
        try:
            text = scalar_as_written(node, self._text, in_list=self._patterns[node])
            for line in text.splitlines():
                if self._expanded > _MAX_PATTERNS:
                    raise ValueError(f"more than {_MAX_PATTERNS:,} path patterns once braces are expanded")
                self._expanded += count_patterns(line)
        except ValueError as error:
            return error
        return text


def _check_nesting(text: str) -> None:
    """Reject deep nesting. This reads the parser's events, since building the tree would recurse."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested more than {_MAX_DEPTH} levels deep")


def _check_expansion(root: yaml.Node) -> None:
    """Reject a small file whose aliases expand to a huge or endless one."""
    values, characters = 1, 0
    for node in _walk(root):
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        else:  # counted before the walk expands them
            values += len(node.value) * (2 if isinstance(node, yaml.MappingNode) else 1)
        if values > _MAX_NODES:
            raise ValueError(f"more than {_MAX_NODES:,} values once its aliases are expanded")
        if characters > _MAX_CHARACTERS:
            raise ValueError(f"more than {_MAX_CHARACTERS:,} characters once its aliases are expanded")


def _walk(root: yaml.Node) -> Iterator[yaml.Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, yaml.MappingNode):
            pending += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            pending += node.value


def _repeated_keys(root: yaml.Node) -> Iterator[yaml.Node]:
    """Yield each key that is set twice. The YAML library would silently keep the last."""
    for node in _walk(root):
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    yield key
                seen.add(key.value)


def _recover_exclude(data: bytes) -> RepoConfig:
    """Return the defaults with the `exclude` of a file that has errors.

    A typo, even one that breaks the YAML, must not send excluded files to the model.
    """
    if len(data) > MAX_CONFIG_BYTES:
        return _EXCLUDE_EVERYTHING
    words = re.findall(r"[A-Za-z]+", re.sub(r"(?m)^[ \t]*#.*", "", decode(data)))
    mentions = sum(bool(get_close_matches(word.lower(), ["exclude"], cutoff=0.75)) for word in words)
    if not mentions:
        return RepoConfig()
    if mentions > 1:  # one may be a repeated, misspelt or misplaced key
        return _EXCLUDE_EVERYTHING
    try:
        return RepoConfig(exclude=_parse_yaml(data)[1]["exclude"])
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError, RecursionError):
        return _EXCLUDE_EVERYTHING


def _line_of(node: yaml.Node, location: _Location) -> int:
    """Return the line of the key or item that a validation error points at."""
    line = node.start_mark.line
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    line, node = key.start_mark.line, value
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1


def _describe_error(details: ErrorDetails) -> str:
    if details["type"] == "model_type":
        return "should hold `key: value` lines"
    if details["type"] != "extra_forbidden":
        return validation_message(details)
    *parents, key = details["loc"]
    suggestions = get_close_matches(str(key), _keys_under(parents), n=1)
    suggestions += [f"{section}.{key}" for section in ("review", "agent") if key in _keys_under([section])]
    return f"unknown key; did you mean {suggestions[0]}?" if suggestions else "unknown key"


def _keys_under(location: _Location) -> list[str]:
    section: type[BaseModel] = RepoConfig
    for part in location:
        if isinstance(part, str):
            kind: Any = section.model_fields[part].annotation
            section = get_args(kind)[0] if get_args(kind) else kind
    return list(section.model_fields)
