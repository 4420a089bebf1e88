"""What a rule can ask about, in the same terms for every language: match targets, and their values.

A `MatchTarget` is a call, a setting, a piece of text, a name or a line. The `Value` of each of its arguments
is what is known without running the code: pieces of literal text, with unknown parts between them.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

# How a value is spelled for the rules' patterns. rulebooks/common.yml gives these marks their names.
UNKNOWN, INPUT, HARMLESS, OR, NEXT = "\x01", "\x02", "\x03", "\x1e", "\x1f"
_MAX_PIECES = 100
_MAX_TEXT_LENGTH = 4000
_MAX_TRAIL_LENGTH = 300
_FORMAT_FIELD = re.compile(
    r"%%|\{\{|%(?:\((\w{1,40})\))?[-+#\d.$l]{0,8}([a-z])|\{(\w{0,40})(?:[!:.][^{}]{0,20})?\}"
)

# A table for `bytes.translate` that turns a comment into spaces, so that all else keeps its place.
BLANKING_TABLE = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
Span = tuple[int, int]  # in bytes
TargetForm = Literal["call", "setting", "text", "name", "line"]


@dataclass(frozen=True, slots=True)
class UnknownValue:
    """A part of a value that is not known until the code runs."""

    trail: str  # the variables and functions that it passed through, which show whether it was escaped
    is_input: bool = False  # it comes from a request
    joined_at: int | None = None  # where it was first built into text

    @property
    def mark(self) -> str:
        return INPUT if self.is_input else UNKNOWN


Value = tuple[str | UnknownValue, ...]


@dataclass(frozen=True, slots=True)
class Sanitizers:
    """The RE2 patterns that tell from an unknown value's trail whether it is harmless for one rule."""

    anywhere: Any
    in_quotes: Any  # functions that escape quotes but add none
    other_context: Any  # functions that match `anywhere` but escape for another language

    def covers(self, unknown: UnknownValue, *, is_quoted: bool) -> bool:
        """Return whether the value was escaped in a way that makes it harmless where it stands."""
        trail = unknown.trail.encode()
        if self.in_quotes and self.in_quotes.search(trail):
            return is_quoted
        if self.other_context:
            trail = self.other_context.sub(b" ", trail)
        return bool(self.anywhere and self.anywhere.search(trail))


@dataclass(frozen=True, slots=True)
class TargetArgument:
    """An argument of a call, or the value of a setting."""

    key: str  # its position, its keyword or "object". A setting's or text's one argument is "0"
    span: Span
    value: Callable[[], Value]  # evaluated only if a rule gets this far


@dataclass(frozen=True, slots=True)
class MatchTarget:
    """A place in a file that a rule's checks are matched against."""

    form: TargetForm
    name: str  # what is called, set or named, with dots. For text, the call that it is passed to
    span: Span
    head: Span  # where the name is written
    arguments: Callable[[], Sequence[TargetArgument]]
    code: bytes  # the file, with its comments blank
    block: Span  # the function or block around it
    conditions: bytes = b""  # of the `if` statements around it
    is_flat: bool = (
        False  # it is nested only a few levels deep, as a script or policy is, so it is read whole
    )
    header: bytes = b""  # the decorators and signature of the function around it
    stored_in: Callable[[], bytes] = bytes  # the names that its result is kept under, one a line


def text_target(
    form: TargetForm, name: str, head: Span, value: Span, code: bytes, block: Span
) -> MatchTarget:
    """Build a target for a format whose values are all plain text."""
    argument = TargetArgument("0", value, lambda: (code[slice(*value)].decode(errors="replace"),))
    span = min(head[0], value[0]), value[1]
    return MatchTarget(form, name, span, head, lambda: [argument], code, block, is_flat=True)


def unknown_parts(value: Value) -> list[UnknownValue]:
    return [piece for piece in value if isinstance(piece, UnknownValue)]


def has_input(value: Value) -> bool:
    """Return whether a part of the value comes from a request."""
    return any(each.is_input for each in unknown_parts(value))


def without_input(value: Value) -> Value:
    """Return the value with its parts from a request as parts of unknown origin."""
    return tuple(piece if isinstance(piece, str) else replace(piece, is_input=False) for piece in value)


def pass_through(value: Value, function: str) -> Value:
    """Return what a function makes of a request's value: its text stays, and a list becomes one unknown."""
    if any(isinstance(piece, str) and NEXT in piece for piece in value):
        value = tuple(each for each in unknown_parts(value) if each.is_input)[:1]
    return tuple(
        piece
        if isinstance(piece, str)
        else replace(piece, trail=f"{function[-100:]}( {piece.trail}"[:_MAX_TRAIL_LENGTH])
        for piece in value
    )


def flatten_list(items: Value) -> Value:
    """Return the text that a list's items are joined into."""
    return tuple(piece.replace(NEXT, " ") if isinstance(piece, str) else piece for piece in items)


def unknown_value(trail: str, *, is_input: bool = False) -> Value:
    """Return a value that is wholly unknown."""
    return (UnknownValue(trail[:_MAX_TRAIL_LENGTH], is_input),)


def concatenate(values: Iterable[Value], between: str = "") -> Value:
    """Join values. The result is bounded in size, so that no chain of assignments can keep doubling it."""
    pieces: list[str | UnknownValue] = []
    for number, value in enumerate(values):
        for piece in (between, *value) if number and between else value:
            if isinstance(piece, str) and pieces and isinstance(last := pieces[-1], str):
                pieces[-1] = _shorten(last + piece)
            elif len(pieces) < _MAX_PIECES:
                pieces.append(_shorten(piece) if isinstance(piece, str) else piece)
    return tuple(pieces)


def one_of(values: Iterable[Value]) -> Value:
    """Return a value that may be any of these. Unknown ones come first, next to the text before them."""
    return concatenate(sorted(values, key=lambda value: not unknown_parts(value)), OR)


def mark_joined(value: Value, offset: int) -> Value:
    """Record `offset` as the place where the unknown parts were first built into text."""
    return tuple(
        replace(piece, joined_at=offset)
        if isinstance(piece, UnknownValue) and piece.joined_at is None
        else piece
        for piece in value
    )


def fill_template(template: Value, positional: Sequence[Value], named: dict[str, Value]) -> Value:
    """Fill in `%s` and `{}` fields. An argument that no field takes is added at the end."""
    waiting = dict(enumerate(positional[:_MAX_PIECES]))
    pieces: list[Value] = []
    for piece in template:
        done = 0
        for field in _FORMAT_FIELD.finditer(piece) if isinstance(piece, str) else ():
            if field[0] in ("%%", "{{"):
                continue
            key = field[1] or field[3] or ""
            if key.isdigit() and int(key) < len(positional):
                value = positional[int(key)]
                waiting.pop(int(key), None)
            elif key and not key.isdigit():
                value = named.get(key) or unknown_value(key)
            else:
                value = waiting.pop(next(iter(waiting))) if waiting else unknown_value("")
            is_number = field[2] and field[2] in "diufx"
            pieces += [(field.string[done : field.start()],), (HARMLESS,) if is_number else value]
            done = field.end()
        pieces.append((piece[done:] if isinstance(piece, str) else piece,))
    return concatenate([*pieces, *waiting.values()])


def field_names(template: Value) -> list[str]:
    """Return the names of a template's `{name}` fields."""
    texts = (piece for piece in template if isinstance(piece, str))
    return [field[3] for text in texts for field in _FORMAT_FIELD.finditer(text) if field[3]][:_MAX_PIECES]


def unsanitized_parts(value: Value, safe: Sanitizers) -> list[UnknownValue]:
    """Return the unknown parts that were not escaped for where they stand."""
    return unknown_parts(tuple(_apply_sanitizers(value, safe)))


def encode_for_patterns(value: Value, safe: Sanitizers) -> bytes:
    """Return the value as the rules' patterns see it, with a mark in place of each unknown part."""
    pieces = _apply_sanitizers(value, safe)
    return "".join(piece if isinstance(piece, str) else piece.mark for piece in pieces).encode()


def _apply_sanitizers(value: Value, safe: Sanitizers) -> Iterator[str | UnknownValue]:
    """Yield the pieces, with the harmless mark in place of each unknown part that is properly escaped."""
    single = double = 0
    for piece in value:
        if isinstance(piece, str):
            single, double = single + piece.count("'"), double + piece.count('"')
            yield piece
        else:
            is_quoted = single % 2 == 1 or double % 2 == 1
            yield HARMLESS if safe.covers(piece, is_quoted=is_quoted) else piece


def _shorten(text: str) -> str:
    half = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:half] + text[-half:]
