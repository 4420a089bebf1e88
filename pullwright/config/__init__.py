"""The models and the JSON Schema of a repository's own config file, `.github/pullwright.yml`.

It cannot set a URL or a key, or raise an operator's limit. The validators accept loose forms, such as one
value in place of a list, and the schema for editors allows the same.
"""

import re
from posixpath import normpath
from typing import Annotated, Any, Literal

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
    matches("", patterns)  # raises ValueError if they are too many to compile together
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
        problem = "should be one host or host:port with no wildcard, such as files.example.com"
        raise ValueError(problem) from None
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
        if not isinstance(data, dict) or not isinstance(name := data.get("name"), str):
            return data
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


_Checks = Annotated[list[_Text], BeforeValidator(_as_list)]


class ProjectConfig(_Section):
    """One project of a monorepo, with the commands that override detection."""

    path: _RepoPath
    setup: _Text | None = None
    build: _Text | None = None
    lint: _Text | None = None
    test: _Text | None = None
    checks: _Checks | None = None
    test_report: _Text | None = None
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


TOOLCHAIN_NAMES = ("python", "node", "go", "rust", "java", "ruby", "dotnet")


def _check_toolchain_names(versions: dict[str, str]) -> dict[str, str]:
    if unknown := [name for name in versions if name not in TOOLCHAIN_NAMES]:
        raise ValueError(f"{unknown[0]} is not one of {', '.join(TOOLCHAIN_NAMES)}")
    return versions


def _check_version(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("should be in quotes, since YAML reads 3.10 as 3.1")
    if not re.search(r"\d", str(value)):
        raise ValueError("should be a version or a range, such as '3.12' or '>=20'")
    return value


_Version = Annotated[str, Field(max_length=100), BeforeValidator(_check_version)]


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
    checks: _Checks | None = None
    test_report: _Text | None = None
    format: _Text | None = None
    toolchains: Annotated[dict[str, _Version], AfterValidator(_check_toolchain_names)] = {}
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


# The JSON Schema.

_Schema = dict[str, Any]
_DESCRIPTIONS = {
    "exclude": "Paths that are never shown to a model, as in .gitignore.",
    "review": "How pull requests are reviewed.",
    "review.enabled": "Whether pull requests are reviewed.",
    "review.drafts": "Whether drafts are reviewed too.",
    "review.ignore": "Paths that are not sent to the model. The rules still scan them.",
    "review.ignore_authors": "Logins whose pull requests are not reviewed.",
    "review.min_severity": "Lower findings go in the summary, folded.",
    "review.max_comments": "The most inline comments in one review.",
    "review.fail_on": "The severity at which the check fails.",
    "review.on_incomplete": "With neutral, a review that could not finish does not hold up merging.",
    "review.shadow": "Record reviews and post nothing.",
    "review.verdicts": "Approve or request changes, not only comment.",
    "review.reproduce": "Try to show serious bugs with a failing test.",
    "review.instructions": "What the reviewer is told about certain paths.",
    "review.rules": "Patterns of your own, in RE2's syntax.",
    "review.disable_rules": "Ids of built-in rules that are not to run.",
    "agent": "How issues become pull requests.",
    "agent.enabled": "Whether the label starts a run.",
    "agent.label": "The label that starts a run.",
    "agent.base": "The branch that pull requests go into. By default, the default branch.",
    "agent.setup": "The command that installs dependencies. Detected unless given.",
    "agent.setup_hosts": "Further public hosts that dependency install may reach.",
    "agent.build": "The command that builds. Detected unless given.",
    "agent.lint": "The command that lints. Detected unless given.",
    "agent.test": "The command that runs the tests. Detected unless given.",
    "agent.checks": "Lint, format and type checks that must not get worse. Detected unless given.",
    "agent.test_report": "A glob of the JUnit XML or TAP files that the test command writes.",
    "agent.format": "The command that formats the files given to it. Detected unless given.",
    "agent.toolchains": "The version of each toolchain, such as python or node. Detected unless given.",
    "agent.image": "The image for the container sandbox.",
    "agent.env": "Variables for every command. Not for secrets.",
    "agent.services": "Servers that the tests need, such as postgres or redis.",
    "agent.services.name": "postgres and redis need nothing else.",
    "agent.services.command": "The command that starts it. $PORT is its port, and $DATA an empty folder.",
    "agent.services.port": "Where it listens on 127.0.0.1.",
    "agent.services.ready": "A command that succeeds once it is ready, if an open port is not enough.",
    "agent.services.timeout": "Seconds that it may take to start.",
    "agent.projects": "The projects of a monorepo. Detected unless given.",
    "agent.projects.path": "Its folder, in which its commands run.",
    "agent.projects.timeout": "Seconds for its build, and for its tests.",
    "agent.projects.depends_on": "Projects, folders and files that it needs, besides those in its manifests.",
    "agent.approval": "The lowest risk at which a plan waits for a person.",
    "agent.auto_approve": "A plan that stays within these paths does not wait.",
    "agent.trust_ci": "Push without approval even if that starts CI with secrets.",
    "agent.protected": "Paths that the agent may not change, besides the built-in ones.",
    "agent.test_keys": "The .env and key files that tests need, besides those committed in test folders.",
    "agent.max_steps": "Model replies before a run waits for approval to go on.",
}
# YAML reads the command `true` as a boolean.
_COMMANDS = ("setup", "build", "lint", "test", "format", "command", "ready")


def config_schema() -> _Schema:
    """Return the schema that is published as docs/pullwright.schema.json."""
    strict = RepoConfig.model_json_schema()
    loose = _nullable(_loosen(strict, strict.get("$defs", {}), ""))
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Pullwright config", **loose}


def _loosen(node: _Schema, definitions: _Schema, key: str) -> _Schema:
    """Widen a part of pydantic's schema to the loose forms. `key` is its dotted path in the config."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | node
    dropped = ("$ref", "$defs", "title", "description")
    node = {name: part for name, part in node.items() if name not in dropped}
    if "anyOf" in node:
        options = [_loosen(one, definitions, key) for one in node.pop("anyOf") if one != {"type": "null"}]
        return node | (options[0] if len(options) == 1 else {"anyOf": options})
    if "enum" in node:
        spellings = (str.lower, str.title, str.upper)
        return node | {"enum": [spelled(value) for spelled in spellings for value in node["enum"]]}
    match node.get("type"):
        case "object":
            return _loosen_section(node, definitions, key)
        case "array":
            item = _loosen(node.pop("items"), definitions, key)
            if key in ("review.instructions", "agent.services", "agent.projects"):
                item["type"] = ["object", "string"]
            return {"anyOf": [node | {"items": item}, item]}
        case "string":
            types = ["string", "number", "boolean"] if key.endswith(_COMMANDS) else ["string", "number"]
            return node | {"type": types}
    return node


def _loosen_section(node: _Schema, definitions: _Schema, key: str) -> _Schema:
    node.pop("default", None)
    if patterns := node.get("patternProperties"):
        anything = {"type": ["string", "number", "boolean"]}
        return node | {"patternProperties": dict.fromkeys(patterns, anything), "additionalProperties": False}
    properties = {}
    for name, strict in node.get("properties", {}).items():
        path = f"{key}.{name}".lstrip(".")
        part = _loosen(strict, definitions, path)
        described = {"description": _DESCRIPTIONS[path]} if path in _DESCRIPTIONS else {}
        properties[name] = described | (part if name in node.get("required", ()) else _nullable(part))
    return node | {"properties": properties}


def _nullable(node: _Schema) -> _Schema:
    """Also allow null, since a key with nothing after it means its default."""
    if "anyOf" in node:
        return node | {"anyOf": [*node["anyOf"], {"type": "null"}]}
    kinds = node["type"] if isinstance(node["type"], list) else [node["type"]]
    return node | {"type": [*kinds, "null"]} | ({"enum": [*node["enum"], None]} if "enum" in node else {})
