"""Loads and compiles the rules in rulebooks/*.yml. docs/rules.md describes the format."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any, get_args

import yaml

from pullwright.patterns import compile_pattern, compile_re2
from pullwright.rules.targets import Sanitizers, TargetForm

Pattern = Any  # RE2's, for bytes
_MAX_ALIASES = 500
_FOLDER = files("pullwright.rules").joinpath("rulebooks")
RULEBOOKS = sorted(
    {file.name.removesuffix(".yml") for file in _FOLDER.iterdir() if file.name.endswith(".yml")} - {"common"}
)


@dataclass(frozen=True)
class RuleCheck:
    """One way in which a target can break a rule. Every condition that is set must hold."""

    form: TargetForm
    name: Pattern
    args: dict[str, Pattern]
    not_args: dict[str, Pattern]
    has: Pattern = None
    lacks: Pattern = None
    near: Pattern = None
    not_near: Pattern = None
    not_after: Pattern = None
    not_if: Pattern = None
    not_named: Pattern = None
    header: Pattern = None
    stored_in: Pattern = None
    not_stored_in: Pattern = None
    file_has: Pattern = None
    file_lacks: Pattern = None


@dataclass(frozen=True, eq=False)
class Rule:
    """A compiled rule. `find` locates candidates cheaply, and `checks` confirm them."""

    data: dict[str, Any]  # as in the YAML file, with the defaults of its kind
    find: Pattern
    safe: Sanitizers
    checks: list[RuleCheck]

    def candidates(self, data: bytes, renamed: dict[bytes, bytes]) -> list[int]:
        """Return the offsets at which the rule may match. `renamed` maps aliases to their functions."""
        offsets = [match.start() for match in self.find.finditer(data)]
        if names := [new for new, old in renamed.items() if self.find.search(old + b"(")]:
            calls = compile_re2(rf"\b(?:{b'|'.join(names).decode()})\(")
            offsets = sorted({*offsets, *(match.start() for match in calls.finditer(data))})
        return offsets


@dataclass(frozen=True)
class Rulebook:
    """One language's rules, and the patterns that describe how data flows in that language."""

    name: str
    rules: list[Rule]
    inputs: Pattern  # names whose value comes from a request
    not_inputs: Pattern  # parts of a request that the server chose, such as an upload's temporary path
    handlers: Pattern  # a function's header, `{{next}}` and a parameter that comes from a request
    parameter_types: Pattern  # a parameter that matches a named group goes by the group's name
    numbers: Pattern  # names and calls that give a number
    number_types: Pattern
    harmless_calls: Pattern  # as they are written
    wrappers: Pattern  # functions whose result is made of their arguments
    validators: Pattern  # tests that only harmless text passes: the one group that matches is the variable
    converters: Pattern  # functions whose result comes from a request if an argument does
    methods: Pattern  # methods whose result is made of their object
    renaming: Pattern  # gives a function a new name: its groups are the two names

    def candidates(self, data: bytes) -> list[int]:
        """Return the offsets at which any rule may match."""
        return sorted({offset for rule in self.rules for offset in rule.candidates(data, {})})

    def renamed(self, data: bytes) -> dict[bytes, bytes]:
        """Map each alias to the name that it stands for.

        Only aliases that may be called are kept: most matches are prose, and each rule tries each alias.
        """
        found = islice(self.renaming.finditer(data), _MAX_ALIASES) if self.renaming else ()
        pairs = ([name for name in match.groups() if name] for match in found)
        names = {new: old for one, other in pairs for new, old in ((one, other), (other, one))}
        return {new: old for new, old in names.items() if new + b"(" in data}


@cache
def load_rulebook(name: str, *, strict: bool = False) -> Rulebook:
    """Return a language's rulebook. `strict` adds the rules for code that a model wrote."""
    common, own = _read_yaml("common"), _read_yaml(name)
    parts = common["parts"] | own.get("parts", {})
    described = [common["kinds"].get(rule.get("kind"), {}) | rule for rule in own["rules"]]
    rules = [_compile_rule(rule, parts) for rule in described if strict or not rule.get("strict")]
    flow = common["flow"] | own.get("flow", {})
    patterns = {key: source and compile_pattern(source, parts) for key, source in flow.items()}
    return Rulebook(name, rules, **patterns)


@cache
def _read_yaml(name: str) -> dict[str, Any]:
    text = _FOLDER.joinpath(f"{name}.yml").read_bytes()
    data: dict[str, Any] = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return data


def _compile_rule(data: dict[str, Any], parts: dict[str, str]) -> Rule:
    keys = ("safe", "safe_in_quotes", "not_safe")
    safe = Sanitizers(*(compile_pattern(data[key], parts) if key in data else None for key in keys))
    checks = [_compile_check(data.get("every_check", {}) | check, parts) for check in data["checks"]]
    return Rule(data, compile_pattern(data["find"], parts), safe, checks)


def _compile_check(data: dict[str, Any], parts: dict[str, str]) -> RuleCheck:
    [form] = (form for form in get_args(TargetForm) if form in data)
    name = compile_pattern(data.pop(form), parts)
    if "value" in data:
        data["args"] = {0: data.pop("value")}
    args, not_args = (
        {str(key): compile_pattern(source, parts) for key, source in data.pop(side, {}).items()}
        for side in ("args", "not_args")
    )
    patterns = {key: compile_pattern(source, parts) for key, source in data.items()}
    return RuleCheck(form, name, args, not_args, **patterns)
