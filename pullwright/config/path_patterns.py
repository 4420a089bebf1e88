"""Translates path patterns, as people write them in the config, into .gitignore's syntax.

A pattern that git reads differently from what was meant matches nothing, and a file that should be private
then goes to the model. So each form is translated if its meaning is clear, and rejected if it is not.
"""

import re
import unicodedata
from collections.abc import Iterator

import yaml

from pullwright.gitignore import check_pattern
from pullwright.text import shorten, visible

PATTERN_KEYS = ("exclude", "ignore", "paths", "auto_approve", "protected", "test_keys")

_MAX_EXPANSIONS = 256
_MAX_LINE = 1000  # the checks below take quadratic time
_QUOTES = {'"': '"', "'": "'", "`": "`", "\u201c": "\u201d", "\u2018": "\u2019", "\u201e": "\u201c"}
_ANY_QUOTE = (*_QUOTES, *_QUOTES.values())
_SEPARATORS = ",;\uff0c\uff1b\u3001"  # also as a Chinese or Japanese keyboard types them
_ZERO_WIDTH = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")  # they come with pasted text
# Any other backslash is Windows's separator. An opening bracket is escaped only if its partner is too.
_ESCAPE = r"\\[\]}) ,;'\"`]|\\\[(?=.*\\\])|\\\{(?=.*\\\})|\\\((?=.*\\\))|^\\[#!-]|(?<=/)\\[\[{(]"
_BRACKETS = r"(?<!\\)\[[^/]*?(?<!\\)\]+"
_COMPLETE = r"(?:[*/]|\.[A-Za-z]\w{0,7})"  # how a pattern ends, and a word within a file's name does not

_AMBIGUOUS_SPACES = (
    "may be one path or several. List each pattern on a line of its own, and write a space in a name as '\\ '"
)
_COMMON_MISTAKES = (
    (
        r"^/(?:(?:home|Users)/[\w.-]+/[\w.-]+/.|(?:mnt/)?[a-z]/Users/)",
        "looks like a path on your computer. Write it from the repository's root, with no leading /",
    ),
    (
        r"^(?:[A-Za-z]:[\\/]|~[\\/]|\\\\|\w+://)|(?:^|[\\/])\.\.(?:[\\/]|$)",
        "should be a path inside the repository",
    ),
    (r"\$\{|\$\(|^\$[A-Z_]+(?:[\\/]|$)|%[A-Za-z_]+%", "holds a variable, which is not expanded here"),
    (
        r"^\^|\$$|\||\.\+|\(\?|[?*+@!]\(.*\)|(?<![\\/*])(?<!^)\.\*[^\s]*\\\.|(?<!\*)\*\\\.|^\.\*[/\\]",
        "looks like a regular expression or an extended glob. Use *, ** and {a,b}",
    ),
    (r"^:|^(?:glob|re|regexp?|path):|:\s", "should be a pattern alone, with no prefix or key"),
    (r"^-", "starts with a dash. In a list, put a space after it; in a name, write '\\-'"),
    (r"\{\w+\.\.\w+\}", "has a range in braces. Write [1-3] or {1,2,3}"),
    (r"\[\w{2,}(?:,\s*\w{2,})+\]", "has a list in square brackets. Write it in braces, as {a,b}"),
    (r"[*/]:[\w.*]", "has a colon between two patterns. Write a comma"),
    (r"\[\[:\w+:\]", "has a named character class. Write a range, such as [0-9]"),
    (r"[\x00-\x08\x0a-\x1f\x7f]", "holds a control character"),
    (rf"{_COMPLETE}\s+[^\s(]|(?<!\\)\s(?:[*/!]|\.[\w/]|#\s)|\t", _AMBIGUOUS_SPACES),
)


def scalar_as_written(node: yaml.ScalarNode, source: str, *, in_list: bool) -> str:
    """Return the text of a YAML value that holds patterns, with the line breaks that YAML folds away.

    Raises ValueError if YAML's reading leaves the meaning in doubt.
    """
    written, text = source[node.start_mark.index : node.end_mark.index], str(node.value)
    if node.style == '"' and re.search(r"\\[0abtnvfreNLP_]", written.replace("\\\\", "")):
        raise ValueError("YAML reads a backslash between double quotes as an escape. Write / in its place")
    if node.style == "|":
        return text
    lines = written.splitlines()[1:] if node.style == ">" else written.splitlines()
    if node.style == ">" or len(lines) > 1:
        if node.style in ("'", '"'):
            lines = written[written.index(node.style) + 1 : -1].splitlines()
        # YAML joins the lines with a space, so each one is found again by its number of words.
        words, counts = text.split(), [len(line.split()) for line in lines]
        if len(words) != sum(counts):
            raise ValueError("is continued over several lines. List each pattern on a line of its own")
        remaining = iter(words)
        text = "".join(" ".join(next(remaining) for _ in range(count)) + "\n" for count in counts)
    if node.style == ">" or not (node.style or in_list):
        for pattern in _patterns_in(text):
            if re.search(r"(?<!\\)\s", re.sub(r"\{.*\}|^!\s*", "", pattern)) and pattern[0] not in _QUOTES:
                raise ValueError(f"{_quote_for_message(pattern)} {_AMBIGUOUS_SPACES}")
    return text


def count_patterns(line: str) -> int:
    """Return how many patterns a line stands for once its braces are expanded."""
    try:
        return sum(len(_expand_braces(pattern)) for pattern in _patterns_in(line))
    except ValueError:  # `translate_patterns` reports it
        return _MAX_EXPANSIONS


def translate_patterns(text: str) -> list[str]:
    """Return the .gitignore patterns that one config value stands for. Raises ValueError."""
    patterns = []
    for line in _pattern_lines(text):
        parts = _split_patterns(line)
        for part in parts:
            try:
                patterns += _translate_one(part)
            except ValueError as error:
                raise ValueError(f"{_quote_for_message(part)} {error}") from None
        if len(parts) > 1 and not re.search(rf"(?:{_COMPLETE}|['\"`\]}}])\s*[,;]|[,;]\s*[*/!.'\"]", line):
            # The comma may also be part of one name, as in `clients/Smith, John.csv`.
            whole = re.sub(r"(?<!\\)[,;]", r"\\\g<0>", line)
            if whole != line and "{" not in line:
                patterns += _translate_one(whole)
    for pattern in patterns:
        check_pattern(pattern)
    return patterns


def _patterns_in(text: str) -> Iterator[str]:
    return (pattern for line in _pattern_lines(text) for pattern in _split_patterns(line))


def _pattern_lines(text: str) -> Iterator[str]:
    """Yield the lines without comments and list markers, which YAML leaves in a block of text."""
    text = unicodedata.normalize("NFC", _ZERO_WIDTH.sub("", text))
    for line in map(str.strip, text.splitlines()):
        if len(line) > _MAX_LINE:
            raise ValueError(
                f"too many path patterns, or too long a one, on one line (over {_MAX_LINE} characters)"
            )
        if "\n" in text:
            line = re.sub(r"(?:^|(?<!\\)\s+)#.*", "", line)
        line = re.sub(r"^-\s+", "", line)
        listed = re.fullmatch(r"\[([^\[\]]*)\],?", line)
        if listed and re.search(r"[,/*'\"]", listed[1]):
            line = listed[1].strip()
        if line:
            yield line


def _split_patterns(line: str) -> list[str]:
    """Split at the commas that are outside quotes, braces and brackets."""
    parts, start, depth, closing_quote = [], 0, 0, None
    for token in re.finditer(r"\\[,;]|.", line):
        character = token[0]
        if closing_quote:
            closing_quote = None if character == closing_quote else closing_quote
        elif character in _QUOTES and not line[start : token.start()].strip():
            closing_quote = _QUOTES[character]
        elif character in "{[":
            depth += 1
        elif character in "}]":
            depth = max(depth - 1, 0)
        elif character in _SEPARATORS and not depth:
            parts.append(line[start : token.start()])
            start = token.end()
    return [part.strip() for part in (*parts, line[start:]) if part.strip()]


def _translate_one(pattern: str) -> list[str]:
    quoted = len(pattern) > 1 and _QUOTES.get(pattern[0]) == pattern[-1] and pattern[-1] not in pattern[1:-1]
    if quoted:
        pattern = pattern[1:-1].strip()
    if pattern.startswith(_ANY_QUOTE) or (pattern.endswith(_ANY_QUOTE) and pattern[-2:-1] != "\\"):
        raise ValueError("has a stray quote, or no comma between two patterns")
    negation, pattern = ("!", pattern[1:].strip()) if pattern.startswith("!") else ("", pattern)
    if not pattern:
        raise ValueError("names no path")
    translated = []
    for option in _expand_braces(pattern):
        if quoted:
            option = re.sub(r"(?<!\\)[ ,;]", r"\\\g<0>", option)
        for regex, problem in _COMMON_MISTAKES:
            if re.search(regex, option):
                raise ValueError(problem)
        translated += [negation + spelling for spelling in _possible_readings(_normalize(option))]
        # In a .gitignore file these backslashes are escapes, so that reading is kept too.
        if re.search(r"^\\\.|.\\[#!]", option):
            translated.append(negation + option)
    return translated


def _expand_braces(pattern: str) -> list[str]:
    expanded, pending = [], [pattern]
    while pending:
        each = pending.pop()
        if group := re.search(r"(?<![$])(?<!\\(?=\{.*\\\}))\{([^{}]*,[^{}]*)(?<!\\)\}", each):
            options = reversed(group[1].split(","))
            pending += [each[: group.start()] + one.strip() + each[group.end() :] for one in options]
        elif each.count("{") != each.count("}") and not re.search(r"\\[{}]", each):
            raise ValueError("has a brace that is not closed or not opened")
        elif each:
            expanded.append(each)
        if len(expanded) + len(pending) > _MAX_EXPANSIONS:
            raise ValueError(f"stands for more than {_MAX_EXPANSIONS} patterns")
    return expanded


def _normalize(pattern: str) -> str:
    """Rewrite a path as a shell, Windows or another tool spells it into the spelling that git knows."""
    pattern = re.sub(rf"({_ESCAPE})|\\", lambda found: found[1] or "/", pattern)
    pattern = re.sub(r"/+", "/", re.sub(r"(?<![^/])\.(?:/|$)", "/", pattern))
    pattern = re.sub(r"(?<![^/])(?:\.\.\.$|\*{3,})", "**", pattern)  # Go writes pkg/...
    # In GitHub's own path filters, `**.js` matches at any depth. In git it is `*.js`.
    pattern = re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern)
    if re.search(r"[^/*]\*\*+[^/*]", pattern):
        raise ValueError("has ** inside a name. Write * for one folder, or /**/ for any depth")
    return "**" if pattern == "/" else re.sub(r"^#", r"\\#", pattern)


def _possible_readings(pattern: str) -> list[str]:
    """Return the pattern in each reading that it has, since every one of them may be the one meant."""

    def escaped(found: re.Match[str]) -> str:
        return re.sub(r"[\[\]]", r"\\\g<0>", found[0])

    pattern = re.sub(r"(?<!\\)\[(?:\[|\.\.\.)[^/\\\]]*\]+", escaped, pattern)  # [...slug] is never a class
    readings = [
        pattern,
        # Brackets are a character class to git, and part of the name in a route such as app/[id]/page.tsx.
        re.sub(rf"(?<![^/]){_BRACKETS}(?=[/.]|$)", escaped, pattern),
        re.sub(_BRACKETS, escaped, pattern),
    ]
    # Braces with no comma are a choice of one, or part of the name, as in {{cookiecutter.name}}.
    readings += [re.sub(r"(?<![\\{])\{([^{}]+)\}(?!\})", r"\1", each) for each in readings]
    return list(dict.fromkeys(readings))


def _quote_for_message(pattern: str) -> str:
    return f"'{visible(shorten(pattern, 60))}'"
