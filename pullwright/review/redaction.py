"""Masks a change's secrets in everything that goes to the model or comes from it.

This goes further than `pullwright.masking`, which sees one text at a time. A secret found in one file is
masked wherever else it is a literal, and so is any line that could come from the middle of a private key.
A file in a known language is also parsed, so that nobody can hide code by making it look like a secret.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import accumulate

import tree_sitter

from pullwright.code.changed_files import LineBlock
from pullwright.code.languages import language_of, parse_with_timeout
from pullwright.masking import (
    MAX_REPEATED_VALUES,
    Secret,
    Span,
    find_repeats,
    find_secrets,
    mask_spans,
    secret_rules,
    secret_values,
)
from pullwright.masking.syntax import LiteralChecker, reads_as_words
from pullwright.patterns import to_ascii_bytes
from pullwright.text import encodable

_KEY_BODY_LINE = re.compile(r"(?:(?<![\w+/])|(?<=\\n))[A-Za-z0-9+/]{60,80}+={0,2}(?![\w+/])")
_SHORT_KEY_LINE = re.compile(
    r"""(?m)^[ \t#*"']{0,40}+(?:b["'])?([A-Za-z0-9+/]{2,64}+={0,2})(?:\\[rn])*[ \t\r"',+\\]{0,8}$"""
)
_BARE_KEY_LINE = re.compile(r"(?m)^[ \t]*+((?>[A-Za-z0-9+/=]{4}){2,}+)\r?$")
_KEY_END = re.compile(r"\n[^\n]{0,40}-----END [A-Z0-9 ]{0,20}PRIVATE KEY")
_INTEGRITY_PREFIXES = ("sha384-", "sha512-")
_SHELL_SCRIPT = re.compile(r"\.(?:ba|z|k)?sh\n|\n#!.{0,100}\b(?:ba|da|z|k|a)?sh\b")
_NOTEBOOK_MAGIC = re.compile(r"(?m)^[ \t]*+[!%]")
_LINE = re.compile(r"[^\n]++")
_NAME = re.compile(r"[\w./]*?[A-Za-z_]")
_WORD = re.compile(r"\w++")
# The node types that the grammars use for data, and for code that is embedded in data.
_DATA_NODE = re.compile(
    r"comment|string|heredoc|nowdoc|text|char|regex|number|integer|float|int_literal|^word$|symbol|preproc_arg|uninterpreted"
)
_EMBEDDED_CODE_NODE = re.compile(r"interpolation$|substitution$|subshell|shell_command|command_name")
_VARIABLE_NODES = ("simple_expansion", "variable_name")


class Redactor:
    """Masks secrets in a text, including those that it has seen elsewhere in the change."""

    def __init__(self, code: Iterable[LineBlock], prose: str = "", tests: Iterable[LineBlock] = ()) -> None:
        """Collect the secrets in the changed code, the change's description and the changed tests.

        The last two raise no finding, so ordinary words that they call a password are not masked elsewhere.
        """
        unreported = (value for block in (LineBlock(1, [prose]), *tests) for value in _values_in(block))
        values = [value for block in code for value in _values_in(block)]
        values += [value for value in unreported if not reads_as_words(value)]
        self._values = list(dict.fromkeys(values))[:MAX_REPEATED_VALUES]

    def mask(self, text: str) -> str:
        """Mask prose, or code in an unknown language."""
        text = encodable(text)
        return mask_spans(text, self._secret_spans(text, find_secrets(text)))

    def mask_lines(self, lines: list[str]) -> list[str]:
        return self.mask("\n".join(lines)).split("\n") if lines else []

    def mask_file(self, path: str, blocks: Iterable[LineBlock]) -> dict[int, str]:
        """Return a file's masked lines, by number.

        Cut hunks from the result instead of masking each alone: a secret's name may be outside the hunk.
        """
        lines: dict[int, str] = {}
        for block in filter(lambda block: block.lines, blocks):
            text = encodable(block.text)
            secrets = block.secrets if text == block.text else find_secrets(text)
            spans = self._secret_spans(text, secrets)
            # A fragment may start inside a string, and would then be parsed inside out.
            if spans and block.start == 1 and (root := _parse(path, text)):
                always_masked = {span for secret in secrets for span in _spans_even_in_code(text, secret)}
                spans = [*always_masked, *_without_code(text, root, spans)]
            lines |= enumerate(mask_spans(text, spans).split("\n"), block.start)
        return lines

    def _secret_spans(self, text: str, secrets: list[Secret]) -> list[Span]:
        values = dict.fromkeys([*self._values, *secret_values(text, secrets)])
        found = [(secret.start, secret.end) for secret in secrets]
        return found + find_repeats(text, values) + _unmarked_key_lines(text)


def _without_code(text: str, root: tree_sitter.Node, spans: list[Span]) -> list[Span]:
    """Return the spans without those of their lines in which the syntax tree shows code."""
    code = _code_tokens(text, root, sorted(spans))

    def has_code(start: int, end: int) -> bool:
        index = bisect_right(code, start, key=lambda token: token[1])
        return index < len(code) and code[index][0] < end

    kept = []
    for span in spans:
        lines = [line.span() for line in _LINE.finditer(text, *span)]
        data = [line for line in lines if not has_code(*line)]
        kept += [span] if data == lines else data
    return kept


def _code_tokens(text: str, root: tree_sitter.Node, spans: list[Span]) -> list[Span]:
    """Return, in order, the names and keywords that touch these sorted spans."""
    furthest_ends = list(accumulate((end for _, end in spans), max))
    word_counts = cache(lambda: Counter(_WORD.findall(text)))
    broken_rows = _rows_with_errors(root)
    tokens = []
    stack = [(root, root)]
    while stack:
        node, parent = stack.pop()
        index = bisect_right(furthest_ends, node.start_byte)
        if index == len(spans) or spans[index][0] >= node.end_byte:
            continue
        if node.child_count:
            stack += [(child, node) for child in reversed(node.children)]
            continue
        token = text[node.start_byte : node.end_byte]
        # Where parsing failed, the tree cannot overrule the patterns that found the secret.
        if node.start_point.row in broken_rows or parent.is_error or not _NAME.match(token):
            continue
        if parent.type in _VARIABLE_NODES:
            # A variable that occurs only once is really part of a password, after an unescaped dollar sign.
            is_code = word_counts()[token] > 1
        elif (parent.type, node.type) == ("concatenation", "variable_name"):
            is_code = False  # the shell's grammar gives this type to the first word in ${NAME:-two-words}
        else:
            is_code = bool(_EMBEDDED_CODE_NODE.search(parent.type)) or not _DATA_NODE.search(node.type)
        if is_code:
            tokens.append((node.start_byte, node.end_byte))
    return tokens


def _rows_with_errors(root: tree_sitter.Node) -> set[int]:
    rows: set[int] = set()
    stack = [root]
    while stack:
        node = stack.pop()
        if node.is_error or node.is_missing:
            rows.update(range(node.start_point.row, node.end_point.row + 1))
        elif node.has_error:
            stack += node.children
    return rows


def _parse(path: str, text: str) -> tree_sitter.Node | None:
    if path.lower().endswith(".ipynb") and _NOTEBOOK_MAGIC.search(text):
        return None  # its shell commands would be read as Python, and their passwords as variables
    first_line = text.partition("\n")[0]
    if language := language_of(path, first_line):
        return language.parse_with_timeout(to_ascii_bytes(text))
    if _SHELL_SCRIPT.search(f"{path}\n{first_line}"):
        return parse_with_timeout("tree_sitter_bash", to_ascii_bytes(text))
    return None


def _spans_even_in_code(text: str, secret: Secret) -> list[Span]:
    """Return the parts of a secret that are masked even where they parse as code.

    A provider's token or a private key parses as names or commands if it is pasted without quotes. Such a
    secret is always reported too, so it cannot be used to hide code unnoticed.
    """
    if secret.rule == "private-key":
        lines = _BARE_KEY_LINE.finditer(text, secret.start, secret.end)
        return [line.span(1) for line in lines if not reads_as_words(line[1])]
    is_provider_token = any(rule["real"] for rule in secret_rules()["rules"] if rule["id"] == secret.rule)
    if is_provider_token and not reads_as_words(text[secret.start : secret.end]):
        return [(secret.start, secret.end)]
    return []


def _values_in(block: LineBlock) -> list[str]:
    return secret_values(block.text, block.secrets)


def _unmarked_key_lines(text: str) -> list[Span]:
    """Return the lines that may belong to a private key whose BEGIN or END line is not in the text."""
    literals = LiteralChecker(text)
    spans = [
        candidate.span()
        for candidate in _KEY_BODY_LINE.finditer(text)
        if _looks_random(candidate[0])
        and not text.endswith(_INTEGRITY_PREFIXES, 0, candidate.start())
        and literals.is_literal(*candidate.span())
    ]
    if not spans and "PRIVATE KEY" not in text:
        return []
    # A key's last line is short, so only its neighbours give it away.
    last_line = text.rfind("\n") + 1
    ends_after_key = bool(spans) and text.count("\n", spans[-1][1]) == 1
    for line in _SHORT_KEY_LINE.finditer(text):
        is_last = _KEY_END.match(text, line.end()) or (ends_after_key and line.start() == last_line)
        is_ordinary_word = line[1].isalpha() and line[1][1:].islower()
        if is_last and len(line[1]) % 4 == 0 and not is_ordinary_word:
            spans.append(line.span(1))
    return spans


def _looks_random(text: str) -> bool:
    """Return whether this is not a hexadecimal hash, an alphabet, or a long name or path."""
    lacks_mixed_case = text.islower() or text.isupper() or text.isdigit()
    is_alphabet = "abcdefgh" in text
    return not (lacks_mixed_case or is_alphabet or reads_as_words(text))
