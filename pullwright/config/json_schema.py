"""Generates the JSON Schema of the config, for editors. It allows the same loose forms as the loader."""

from typing import Any

from pullwright.config.models import RepoConfig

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
    "agent.format": "The command that formats the files given to it. Detected unless given.",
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
    "agent.test_keys": "The .env and key files that tests need. No others are put in a sandbox.",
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
    node = {
        name: part for name, part in node.items() if name not in ("$ref", "$defs", "title", "description")
    }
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
