"""Extracts from a question or an issue what may point at code: paths, stack frames and names."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pullwright.text import encodable

_MAX_QUERY_LENGTH = 30_000  # characters; a pasted log is cut in the middle
_COMMENT = re.compile(r"<!--.{0,2000}?-->", re.DOTALL)  # what an issue template told the author
_URL = re.compile(r"\b\w{2,9}://\S+")
_PATH = re.compile(r"(?<![\w.@/\\-])[\w.@/\\-]{1,300}\.[A-Za-z]\w{0,5}\b")
_NAME = re.compile(r"(?<![\w$])[A-Za-z_$][\w$]*(?:(?:\.|::|#|->|\\)[A-Za-z_$][\w$]*)*")
_NAME_SEPARATOR = re.compile(r"\.|::|#|->|\\")
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_LOOKS_LIKE_CODE = re.compile(r"[_.$]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
_FILE = r"(?P<path>[^\s\"'(),:]{1,300}\.[A-Za-z]\w{0,5})"
# Each with whether the innermost frame comes last.
_FRAMES = (
    (re.compile(r'File "(?P<path>[^"\n]{1,300})",? (?:line \d+,? )?in (?P<name>[\w<>.]+)'), True),
    (re.compile(rf"(?m)^(?:File )?(?:[A-Z]:)?{_FILE}(?::\d+:?)? in (?P<name>[\w<>.]+)"), True),
    (re.compile(rf"\bat (?P<name>[\w$.<>/]{{1,300}}) ?\((?:[A-Z]:|file://)?{_FILE}:\d+"), False),
    (re.compile(rf"\bat (?P<name>[\w.<>`]{{1,300}})\([^()\n]{{0,300}}\) in (?:[A-Z]:)?{_FILE}:line"), False),
    (re.compile(rf"(?<![^\s(]){_FILE}(?::\d+|\(\d+\))(?::in [`'](?P<name>[\w#.]+))?"), False),
)


class StackFrame(NamedTuple):
    """A frame of a traceback in the query."""

    path: str
    function: str  # may be empty
    depth: int  # 0 is where it failed


class QueryName(NamedTuple):
    """A word in the query that may be an identifier."""

    text: str  # with dots between its parts
    in_title: bool
    is_code: bool  # by its form or its place; else it may be a plain word


@dataclass(frozen=True)
class SearchQuery:
    """A parsed query. Its first line is the title."""

    title: str
    body: str
    paths: list[str]
    frames: list[StackFrame]
    names: list[QueryName]


def parse_query(text: str) -> SearchQuery:
    if len(text) > _MAX_QUERY_LENGTH:
        text = f"{text[: _MAX_QUERY_LENGTH // 2]}\n{text[-_MAX_QUERY_LENGTH // 2 :]}"
    text = _COMMENT.sub("", encodable(text).replace("\r\n", "\n")).strip()
    frames = _parse_frames(text)
    framed = {frame.path for frame in frames}
    paths = [
        path for path in dict.fromkeys(map(_normalize_slashes, _PATH.findall(text))) if path not in framed
    ]
    paths += [
        _normalize_slashes(path)
        for url in _URL.findall(text)
        for path in _PATH.findall(url.partition("://")[2])
    ]
    title, _, body = _URL.sub(" ", text).partition("\n")
    names = {
        name.text: name
        for name in sorted([*_parse_names(body, in_title=False), *_parse_names(title, in_title=True)])
    }
    return SearchQuery(title, body, list(dict.fromkeys(paths)), frames, list(names.values()))


def _normalize_slashes(path: str) -> str:
    return re.sub(r"[\\/]+", "/", path)


def _parse_frames(text: str) -> list[StackFrame]:
    frames: dict[int, StackFrame] = {}
    for pattern, innermost_last in _FRAMES:
        found = [match for match in pattern.finditer(text) if match.end("path") not in frames]
        # Frames that are far apart belong to different tracebacks.
        depth, previous = 0, None
        for match in reversed(found) if innermost_last else found:
            is_near = previous is not None and abs(match.start() - previous) < 1500
            depth = depth + 1 if is_near else 0
            previous = match.start()
            function = _NAME_SEPARATOR.split(match["name"] or "")[-1]
            frames[match.end("path")] = StackFrame(_normalize_slashes(match["path"]), function, depth)
    return list(frames.values())


def _parse_names(text: str, *, in_title: bool) -> list[QueryName]:
    in_code = {name for code in _CODE.findall(text) for name in _NAME.findall(code)}
    names = []
    for match in _NAME.finditer(text):
        name = _NAME_SEPARATOR.sub(".", match[0])
        is_called = text.startswith("(", match.end())
        is_code = match[0] in in_code or is_called or bool(_LOOKS_LIKE_CODE.search(name))
        if is_code or in_title or name[0].isupper():
            names.append(QueryName(name, in_title, is_code))
    return names
