"""Evaluates GitHub Actions expressions when only part of their context is known.

An expression evaluates to the list of the values that it may have. Whatever cannot be worked out, including a
syntax that is not understood, is `UNKNOWN`, so a caller never takes a guess for a fact. A context may
also define a function, under a key such as `success()`.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from operator import ge, gt, le, lt
from typing import Any

UNKNOWN: Any = object()
Values = list[Any]

_MAX_VALUES = 1000
_MAX_FORMAT_SIZE = 10_000_000  # nested calls of format() would double a text without end
_STRING = r"'(?>[^']|'')*+'"
_EMBEDDED = re.compile(rf"\$\{{\{{((?:{_STRING}|[^'])*?)\}}\}}")
_TOKEN = re.compile(rf"{_STRING}|-?\d[\w.]*|[A-Za-z_][\w-]*|&&|\|\||[=!<>]=|\S")
_LITERALS = {"true": True, "false": False, "null": None}
_BINARY_OPERATORS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))  # by rising precedence
_ORDERINGS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_STATUS_FUNCTIONS = frozenset({"always", "cancelled", "failure", "success"})


class PartialObject(dict[str, Any]):
    """An object with more properties than are listed. A missing one is unknown, not null."""


@dataclass(frozen=True)
class OneOf:
    """A property that has any one of several values, such as a matrix variable."""

    values: Values


def interpolate(value: Any, context: PartialObject) -> Values:
    """Return the values that a YAML value may have once its `${{ }}` expressions are evaluated."""
    if isinstance(value, dict):
        return [{key: OneOf(interpolate(item, context)) for key, item in value.items()}]
    if isinstance(value, list):
        return [[OneOf(interpolate(item, context)) for item in value]]
    if not isinstance(value, str):
        return [value]
    parts = _EMBEDDED.split(value)
    if len(parts) == 3 and not (parts[0] + parts[2]).strip():
        return _evaluate(parts[1], context)
    pieces = [_evaluate(part, context) if index % 2 else [part] for index, part in enumerate(parts)]
    return _apply(lambda *texts: "".join(map(_as_text, texts)), pieces)


def interpolate_text(value: Any, context: PartialObject, unknown: str) -> str:
    """Return a YAML scalar as text, with `unknown` in place of each expression that has no single value."""
    if not isinstance(value, str):
        return unknown if isinstance(value, list | dict) else _as_text(value)
    parts = _EMBEDDED.split(value)
    for index in range(1, len(parts), 2):
        texts = _apply(_as_text, [_evaluate(parts[index], context)])
        parts[index] = texts[0] if len(texts) == 1 and texts[0] is not UNKNOWN else unknown
    return "".join(parts)


def may_be_true(condition: Any, context: PartialObject) -> bool:
    """Return whether an `if:` condition can hold."""
    if condition is None or condition == "":
        return True
    if isinstance(condition, str) and "${{" not in condition:
        values = _evaluate(condition, context)
    elif isinstance(condition, str) and not _EMBEDDED.fullmatch(condition):
        return True  # text around an expression, even a newline, makes it a non-empty string
    else:
        values = interpolate(condition, context)
    return any(value is UNKNOWN or _is_truthy(value) for value in values)


def checks_status(condition: Any) -> bool:
    """Return whether a condition calls a status function, which lets a job run after a skipped one."""
    return not _STATUS_FUNCTIONS.isdisjoint(_TOKEN.findall(str(condition).lower()))


def secret_names(text: str) -> Iterator[str]:
    """Yield the secrets that a string's expressions read, with `*` for a computed name or all of them."""
    for expression in _EMBEDDED.findall(text):
        tokens = _TOKEN.findall(expression)
        for index, token in enumerate(tokens):
            if token.lower() != "secrets" or tokens[index - 1 : index] == ["."]:
                continue
            match tokens[index + 1 : index + 4]:
                case [".", name, *_]:
                    yield name.upper()
                case ["[", name, "]"] if name.startswith("'"):
                    yield name[1:-1].upper()
                case _:
                    yield "*"


def alternatives(value: Any) -> Values:
    """Return the values that an item of an interpolated list or object may have."""
    return value.values if isinstance(value, OneOf) else [value]


def _evaluate(expression: str, context: PartialObject) -> Values:
    try:
        return _Parser(expression, context).parse()
    except (ValueError, IndexError, RecursionError):
        return [UNKNOWN]


class _Parser:
    """A recursive descent parser that evaluates as it reads."""

    def __init__(self, expression: str, context: PartialObject) -> None:
        self._tokens: list[str] = _TOKEN.findall(expression)[::-1]
        self._context = context

    def parse(self) -> Values:
        values = self._binary()
        if self._tokens:
            raise ValueError(f"unexpected {self._tokens[-1]}")
        return values

    def _accept(self, *wanted: str) -> str | None:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in wanted else None

    def _expect(self, wanted: str) -> None:
        if not self._accept(wanted):
            raise ValueError(f"expected {wanted}")

    def _binary(self, level: int = 0) -> Values:
        if level == len(_BINARY_OPERATORS):
            return self._unary()
        left = self._binary(level + 1)
        while operator := self._accept(*_BINARY_OPERATORS[level]):
            left = _apply_operator(operator, left, self._binary(level + 1))
        return left

    def _unary(self) -> Values:
        if self._accept("!"):
            return _apply_predicate(lambda value: not _is_truthy(value), [self._unary()])
        values = self._primary()
        while opening := self._accept(".", "["):
            if self._accept("*"):
                keys = [UNKNOWN]
            else:
                keys = [self._tokens.pop()] if opening == "." else self._binary()
            if opening == "[":
                self._expect("]")
            found = _apply(_property, [values, keys])
            values = [value for item in found for value in alternatives(item)]
        return values

    def _primary(self) -> Values:
        token = self._tokens.pop()
        if token == "(":
            values = self._binary()
            self._expect(")")
            return values
        if token.startswith("'"):
            return [token[1:-1].replace("''", "'")]
        if token in _LITERALS:
            return [_LITERALS[token]]
        if not (token[0].isalpha() or token[0] == "_"):
            return [float(token)]
        if not self._accept("("):
            return alternatives(_property(self._context, token))
        arguments: list[Values] = []
        while not self._accept(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._binary())
        if callable(given := self._context.get(f"{token.lower()}()")):
            return _apply(given, arguments)
        return _call_function(token.lower(), arguments)


def _apply_operator(operator: str, left: Values, right: Values) -> Values:
    if operator in ("&&", "||"):
        stops_on = operator == "||"  # the truth value at which the operator short-circuits
        kept = [value for value in left if value is not UNKNOWN and _is_truthy(value) == stops_on]
        if len(kept) == len(left):
            return kept
        if UNKNOWN in left:
            kept.append(UNKNOWN if stops_on else False)
        return _distinct([*kept, *right])
    if operator in ("==", "!="):
        return _apply_predicate(lambda a, b: _equal(a, b) == (operator == "=="), [left, right])
    return _apply_predicate(partial(_compare, _ORDERINGS[operator]), [left, right])


def _call_function(name: str, arguments: list[Values]) -> Values:
    match name, len(arguments):
        case "contains", 2:
            return _apply_predicate(_contains, arguments)
        case "startswith", 2:
            return _apply_predicate(lambda text, start: _lower(text).startswith(_lower(start)), arguments)
        case "endswith", 2:
            return _apply_predicate(lambda text, end: _lower(text).endswith(_lower(end)), arguments)
        case "fromjson", 1:
            return _apply(lambda text: json.loads(_as_text(text)), arguments)
        case "format", count if count:
            return _apply(_format, arguments)
        case "case", count if count % 2:
            return _distinct(value for result in (*arguments[1::2], arguments[-1]) for value in result)
    return [True, False] if name in _STATUS_FUNCTIONS else [UNKNOWN]


def _apply(function: Callable[..., Any], arguments: list[Values]) -> Values:
    """Call the function with each combination of the arguments' values."""
    combinations = list(islice(product(*arguments), _MAX_VALUES + 1))
    if len(combinations) > _MAX_VALUES:
        return [UNKNOWN]
    results = []
    for values in combinations:
        try:
            results.append(UNKNOWN if UNKNOWN in values else function(*values))
        except (ValueError, IndexError):
            results.append(UNKNOWN)
    return _distinct(results)


def _apply_predicate(predicate: Callable[..., bool], arguments: list[Values]) -> Values:
    results = _apply(predicate, arguments)
    return [True, False] if UNKNOWN in results else results


def _distinct(values: Iterable[Any]) -> Values:
    return list({(type(value), repr(value)): value for value in values}.values())


def _property(owner: Any, key: Any) -> Any:
    if isinstance(owner, list):
        return UNKNOWN
    if not isinstance(owner, Mapping):
        return None
    missing = UNKNOWN if isinstance(owner, PartialObject) else None
    return next((owner[name] for name in owner if str(name).lower() == _lower(key)), missing)


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(_equal(item, part) for item in whole)
    return _lower(part) in _lower(whole)


def _format(template: Any, *values: Any) -> str:
    def fill(found: re.Match[str]) -> str:
        return _as_text(values[int(found[1])]) if found[1] else found[0][0]

    if len(_as_text(template)) * sum(len(str(value)) for value in values) > _MAX_FORMAT_SIZE:
        raise ValueError("the result may be too long")
    return re.sub(r"\{\{|\}\}|\{(\d+)\}", fill, _as_text(template))


def _equal(left: Any, right: Any) -> bool:
    """Compare as GitHub does: strings without regard to case, and differing types as numbers."""
    if isinstance(left, str) and isinstance(right, str):
        return left.lower() == right.lower()
    return _as_number(left) == _as_number(right)


def _compare(ordering: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return ordering(left.lower(), right.lower())
    return ordering(_as_number(left), _as_number(right))


def _as_number(value: Any) -> float:
    if isinstance(value, OneOf):
        raise ValueError("not a single value")
    try:
        return math.nan if isinstance(value, list | dict) else float(value or 0)
    except ValueError:
        return math.nan


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError("not a scalar")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _lower(value: Any) -> str:
    return _as_text(value).lower()


def _is_truthy(value: Any) -> bool:
    return isinstance(value, list | dict) or bool(value)
