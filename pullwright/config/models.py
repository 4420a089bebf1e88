"""The models of a repository's config. It cannot set a URL or a key, or raise an operator's limit.

The validators accept loose forms, such as one value in place of a list. `json_schema` describes each key.
"""

import re
from posixpath import normpath
from typing import Annotated, Literal

import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from pullwright.config.path_patterns import translate_patterns
from pullwright.gitignore import matches
from pullwright.network.addresses import Endpoint
from pullwright.patterns import compile_re2
from pullwright.severity import Severity


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float | dict | ValueError) else value


def _lowercase(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _bool_as_text(value: object) -> object:
    """Turn a boolean back into text. YAML reads `true` as one, even as a command or a variable's value."""
    return str(value).lower() if isinstance(value, bool) else value


def _translate_patterns(value: object, as_text: ValidatorFunctionWrapHandler) -> str:
    """Translate one item into patterns, one a line. It stays one item, so that an error keeps its index."""
    if isinstance(value, ValueError):  # found in the YAML source
        raise value
    return "\n".join(translate_patterns(as_text(value)))


def _flatten_patterns(items: list[str]) -> list[str]:
    patterns = [pattern for item in items for pattern in item.splitlines()]
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        raise ValueError("a pattern with ! only takes back an earlier one. For all other paths, put ** first")
    # The last pattern that matches decides, so of two equal ones the later stays.
    patterns = list(dict.fromkeys(reversed(patterns)))[::-1]
    matches("", patterns)
    return patterns


def _check_re2_pattern(pattern: str) -> str:
    try:
        compile_re2(pattern)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a valid RE2 pattern ({reason})") from None
    return pattern


def _check_repo_path(path: str) -> str:
    path = path.strip().replace("\\", "/")
    plain = normpath(path)
    if not path or not path.isprintable() or plain.startswith("/") or plain.split("/")[0] == "..":
        raise ValueError("should be a path from the repository's root, such as packages/api")
    return plain


def _split_hosts(value: object) -> object:
    return re.findall(r"[^\s,]+", value) if isinstance(value, str) else _as_list(value)


def _check_public_host(text: str) -> str:
    try:
        endpoint = Endpoint.parse(text.strip())
    except ValueError:
        raise ValueError(
            "should be one host or host:port with no wildcard, such as files.example.com"
        ) from None
    if endpoint.is_local:
        raise ValueError("should be a public host; the operator lists others in PULLWRIGHT_SANDBOX_HOSTS")
    return str(endpoint)


_Hosts = Annotated[list[Annotated[str, AfterValidator(_check_public_host)]], BeforeValidator(_split_hosts)]
_RepoPath = Annotated[str, AfterValidator(_check_repo_path)]
_Text = Annotated[str, BeforeValidator(_bool_as_text)]
_Names = Annotated[list[str], BeforeValidator(_as_list)]
_Globs = Annotated[
    list[Annotated[str, WrapValidator(_translate_patterns)]],
    BeforeValidator(_as_list),
    AfterValidator(_flatten_patterns),
]
_Severity = Annotated[Severity, BeforeValidator(_lowercase)]


class _Section(BaseModel):
    """A part of the config, in which an unknown key is an error and an empty one means its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


class Instruction(_Section):
    """Text that the reviewing model is given for certain paths."""

    paths: _Globs = ["**"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_text(cls, data: object) -> object:
        return {"text": data} if isinstance(data, str) else data


class CustomRule(_Section):
    """A repository's own rule: a pattern that is reported on each added line that it matches."""

    id: str
    pattern: Annotated[str, AfterValidator(_check_re2_pattern)]
    paths: _Globs = ["**"]
    severity: _Severity = Severity.MEDIUM
    message: str


class ReviewConfig(_Section):
    """The `review` section."""

    enabled: bool = True
    drafts: bool = False
    ignore: _Globs = []
    ignore_authors: _Names = []
    min_severity: _Severity = Severity.MEDIUM
    # GitHub starts to fail or throttle reviews near 30 comments.
    max_comments: int = Field(25, ge=0, le=25)
    fail_on: _Severity | None = None
    on_incomplete: Annotated[Literal["block", "neutral"], BeforeValidator(_lowercase)] = "block"
    shadow: bool = False
    verdicts: bool = False
    reproduce: bool = True
    instructions: Annotated[list[Instruction], BeforeValidator(_as_list)] = []
    rules: Annotated[list[CustomRule], BeforeValidator(_as_list)] = []
    disable_rules: _Names = []


_BUILT_IN_SERVICES = {"postgres": 5432, "redis": 6379}


class Service(_Section):
    """A server that the tests need, which is started inside the sandbox."""

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")
    command: _Text | None = None  # None for a built-in one
    port: int = Field(default_factory=int, ge=1024, le=65535)  # given, or filled in below
    ready: _Text | None = None
    timeout: int = Field(60, ge=1, le=600)

    @model_validator(mode="before")
    @classmethod
    def _fill_in_built_in_service(cls, data: object) -> object:
        data = {"name": data} if isinstance(data, str) else data
        if not isinstance(data, dict) or not isinstance(data.get("name"), str):
            return data
        name = data["name"]
        if name in _BUILT_IN_SERVICES:
            return data | {"port": _BUILT_IN_SERVICES[name]} if data.get("port") is None else data
        if not data.get("command") or data.get("port") is None:
            raise ValueError(
                f"{name} needs a command and a port; built in are {' and '.join(_BUILT_IN_SERVICES)}"
            )
        return data


def _check_distinct_services(services: list[Service]) -> list[Service]:
    names = [service.name for service in services]
    ports = [f"port {service.port}" for service in services]
    for values in names, ports:
        if repeated := [value for value in values if values.count(value) > 1]:
            raise ValueError(f"{repeated[0]} is given twice")
    return services


class ProjectConfig(_Section):
    """One project of a monorepo, with the commands that override detection."""

    path: _RepoPath
    setup: _Text | None = None
    build: _Text | None = None
    lint: _Text | None = None
    test: _Text | None = None
    image: str | None = None
    timeout: int | None = Field(None, ge=1, le=3600)
    depends_on: Annotated[list[_RepoPath], BeforeValidator(_as_list)] = []

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_path(cls, data: object) -> object:
        return {"path": data} if isinstance(data, str) else data


def _check_distinct_projects(projects: list[ProjectConfig]) -> list[ProjectConfig]:
    paths = [project.path for project in projects]
    if twice := next((path for path in paths if paths.count(path) > 1), None):
        raise ValueError(f"{twice} is listed twice")
    return projects


class AgentConfig(_Section):
    """The `agent` section."""

    enabled: bool = True
    label: str = "agent"
    base: str | None = None
    setup: _Text | None = None
    setup_hosts: _Hosts = []
    build: _Text | None = None
    lint: _Text | None = None
    test: _Text | None = None
    format: _Text | None = None
    image: str | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], _Text] = {}
    services: Annotated[
        list[Service], BeforeValidator(_as_list), AfterValidator(_check_distinct_services)
    ] = []
    projects: Annotated[
        list[ProjectConfig], BeforeValidator(_as_list), AfterValidator(_check_distinct_projects)
    ] = []
    approval: Annotated[Literal["low", "medium", "high", "never"], BeforeValidator(_lowercase)] = "high"
    auto_approve: _Globs = []
    trust_ci: bool = False
    protected: _Globs = []
    test_keys: _Globs = []
    max_steps: int = Field(50, ge=1)


class RepoConfig(_Section):
    """A whole config file. The defaults are those of a repository that has none."""

    exclude: _Globs = []
    review: ReviewConfig = ReviewConfig()
    agent: AgentConfig = AgentConfig()
