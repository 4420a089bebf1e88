"""Tells code from comments and strings, well enough to keep the rules out of both."""

from bisect import bisect_left
from dataclasses import dataclass

from pullwright.masking import compile_re2, one_byte_each
from pullwright.review.paths import Language

# Every token may lack its end. Else a line full of openers would be searched again from each of them.
_QUOTED = "|".join(rf"{quote}(?:[^{quote}\\\r\n]|\\.)*{quote}?" for quote in "\"'")
_TRIPLE_QUOTED = "|".join(rf"{quote * 3}(?:[^\\]|\\.)*?(?:{quote * 3}|\\?\z)" for quote in "\"'")
_TEMPLATE = r"`(?:[^`\\]|\\.)*`?"
# A slash starts a regular expression only where no value comes before it.
_ESCAPE_OR_CLASS = r"\\.|\[(?:[^\]\\\r\n]|\\.)*\]?"
_REGEX_BODY = rf"(?:{_ESCAPE_OR_CLASS}|[^*/\\\[\r\n])(?:{_ESCAPE_OR_CLASS}|[^/\\\[\r\n])*"
_REGEX = rf"(?:[=(,:!&|?;]|=>|\breturn) ?/{_REGEX_BODY}/?"
# The first group is a comment, the second a string.
_TOKENS = {
    "python": compile_re2(rf"(?s)(#[^\r\n]*)|((?i:\b(?:fr?|rf))?(?:{_TRIPLE_QUOTED}|{_QUOTED}))"),
    "javascript": compile_re2(rf"(?s)(//[^\r\n]*|/\*.*?(?:\*/|\z))|({_TEMPLATE}|{_QUOTED}|{_REGEX})"),
}
_FIELD = compile_re2(r"\{[^{}]*\}?")
_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


@dataclass(frozen=True)
class Code:
    text: bytes  # a byte for each character, with comments blanked
    string_edges: list[int]  # the start and end of each string, in order

    def in_string(self, offset: int) -> bool:
        """A string's first character is not inside it."""
        return bisect_left(self.string_edges, offset) % 2 == 1


def lex(text: str, language: Language, *, from_top: bool) -> Code:
    """A hunk may start inside a string. Unless `from_top`, no token may therefore run on to the next line."""
    if language == "javascript":
        text = text.replace("\u2028", "\r").replace("\u2029", "\r")
    data = one_byte_each(text)
    blanked, edges, offset = bytearray(data), [], 0
    for piece in [data] if from_top else data.split(b"\n"):
        for token in _TOKENS[language].finditer(piece):
            start, end = offset + token.start(), offset + token.end()
            if token.lastindex == 1:
                blanked[start:end] = data[start:end].translate(_BLANKS)
            else:
                edges += _string_edges(data[start:end], start)
        offset += len(piece) + 1
    return Code(bytes(blanked), edges)


def _string_edges(token: bytes, start: int) -> list[int]:
    if token[-1] not in b"\"'`/":
        return []  # it never closes, so it may be an apostrophe in markup
    # The fields of an f-string or a template are code.
    has_fields = token[:2].lower().startswith((b"f", b"rf", b"`"))
    fields = [start + edge for field in _FIELD.finditer(token) for edge in field.span()] if has_fields else []
    last = start + len(token) - 1
    return [start, *(min(edge, last) for edge in fields), last]
