"""Extracts a file's definitions, references and imports from its syntax tree, with a query in `queries/`.

What a query may capture:
- `@definition.KIND` with `@name` (or a C `@declarator` that holds the name), and optionally `@body`, where
  the signature ends, and `@scope`, the type that it belongs to. Of two patterns for a name, the first counts.
- `@wrapper` around a definition and `@attribute` above it, which count as part of it.
- `@comment`, and `@docstring` with the `@docstring.statement` that opens a body.
- `@reference`, in a pattern of its own.
- `@import` with an optional `@import.member`; `@import.relative`; `@export`; `@namespace`.
A first line `; inherits: NAME` puts another language's query first.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node, Query, QueryCursor

from pullwright.code.languages import Language, load_grammar

CONTAINERS = frozenset(("class", "struct", "interface", "trait", "enum", "impl", "module"))
CALLABLES = frozenset(("function", "method", "prototype", "macro"))
VALUES = frozenset(("variable", "constant", "field"))

_Captures = dict[str, list[Node]]
_MAX_TEXT_LENGTH = 1000  # characters of a signature or a doc comment
_MAX_DEFINITION_DEPTH = 20  # definitions nested further are skipped, or their names would grow without end
_MAX_NODE_DEPTH = 2000  # a query takes minutes over a tree that is tens of thousands deep
_COMMENT_MARKS = re.compile(r"^[ \t]*(?:/\*+|\*+(?!/)|//[/!]?|#+) ?|\s*\*/\s*$", re.MULTILINE)
_GENERICS = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\.prototype\b|[*&()\s]")


class Definition(NamedTuple):
    """A function, class, variable or other named thing in a file, with its lines."""

    kind: str
    name: str  # qualified within its file, with dots in every language: `Cache.get`
    line: int  # of the name
    first: int  # with decorators and the comment above
    signature_end: int  # the signature's last line
    last: int
    parent: int | None  # its place in the file's definitions, which are in the order of the text
    signature: str
    doc: str

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def matches_name(self, name: str) -> bool:
        """Return whether `name` is this definition's name, with or without its outer parts."""
        return self.name == name or self.name.endswith(f".{name}")


class FileLinks(NamedTuple):
    """What a file imports, exports and declares, as the import graph needs it."""

    imports: list[str]  # as written; a leading `./` marks one that is relative though it does not say so
    exports: list[str]
    namespaces: list[str]  # that it declares; for a manifest such as go.mod, the package's name
    language: str = ""  # a script's name does not tell


class Chunk(NamedTuple):
    """Lines that are searched as one: a definition, a part of a long one, or what lies between them."""

    first: int
    last: int
    size: int  # in characters, without spaces
    definition: int | None


class FileFacts(NamedTuple):
    """What is known of one file. It depends on the content and the language alone, never on the folder."""

    definitions: list[Definition]
    references: dict[str, list[int]]  # the lines of each identifier, other than where it is defined
    links: FileLinks


def enclosing_definition(definitions: list[Definition], line: int) -> Definition | None:
    """Return the innermost definition that contains a line."""
    return next((each for each in reversed(definitions) if each.first <= line <= each.last), None)


def extract_facts(
    language: Language, source: bytes, root: Node, *, with_references: bool = True
) -> FileFacts:
    """Run the language's query over `root`, the syntax tree of the UTF-8 `source`."""
    cursor = QueryCursor(_query(language, with_references=with_references))
    cursor.set_max_start_depth(_MAX_NODE_DEPTH)
    file = _FactCollector(source)
    references = []
    found: dict[int, tuple[int, str, Node, _Captures]] = {}
    for pattern, match in cursor.matches(root):
        if "reference" in match:
            references += match["reference"]
        elif kind := next((key for key in match if key.startswith("definition.")), None):
            name = match["name"][0] if "name" in match else _declarator_name(match["declarator"][0])
            if pattern <= found.get(name.start_byte, (pattern,))[0] and not name.is_missing:
                found[name.start_byte] = (pattern, kind, name, match)
        else:
            file.record(match)

    definitions = file.definitions([entry[1:] for entry in found.values()])
    named = {name.end_byte for _, _, name, _ in found.values()}
    lines = defaultdict(list)
    for node in references:
        start, end = node.byte_range
        if end not in named and start < end:
            lines[source[start:end]].append(node.start_point[0] + 1)
    imports, exports, namespaces = (
        list(dict.fromkeys(names))
        for names in (file.imports, file.exports or _public_names(language, definitions), file.namespaces)
    )
    return FileFacts(
        definitions,
        {name.decode(errors="replace"): sorted(set(rows)) for name, rows in lines.items()},
        FileLinks(imports, exports, namespaces, language.name),
    )


@cache
def _query(language: Language, *, with_references: bool) -> Query:
    text = _query_text(language.name)
    query = Query(load_grammar(language.grammar), text)
    if not with_references:
        for pattern in range(query.pattern_count):
            start, end = query.start_byte_for_pattern(pattern), query.end_byte_for_pattern(pattern)
            if re.search(rb"(?m)^[^;\n]*@reference\b", text.encode()[start:end]):
                query.disable_pattern(pattern)
    return query


def _query_text(name: str) -> str:
    text = (Path(__file__).parent / "queries" / f"{name}.scm").read_text(encoding="utf-8")
    inherited = re.match(r"; inherits: (\w+)", text)
    return _query_text(inherited[1]) + text if inherited else text


def _declarator_name(node: Node) -> Node:
    """Return the name in a C declarator, which hides it inside pointers, brackets and parameters."""
    while node.type.endswith("declarator") and node.named_child_count:
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    return node


def _public_names(language: Language, definitions: list[Definition]) -> list[str]:
    return [
        each.name
        for each in definitions
        if language.public is not None
        and (each.parent is None or definitions[each.parent].kind == "module")
        and each.kind != "method"
        and re.match(language.public, f"{each.short_name}\t{each.signature}")
    ]


def _last_line(node: Node) -> int:
    """Return the number of a node's last line. Some nodes include the line break after them."""
    row, column = node.end_point
    return row + 1 if column or row == node.start_point[0] else row


class _FactCollector:
    """Collects the query's captures in one file, and builds its definitions from them."""

    def __init__(self, source: bytes) -> None:
        self.imports: list[str] = []
        self.exports: list[str] = []
        self.namespaces: list[str] = []
        self._source = source
        self._comments: list[tuple[int, int]] = []
        self._above: dict[int, tuple[Node, bool]] = {}  # by last line; True for a comment
        self._wrappers: dict[int, Node] = {}  # by last byte
        self._docstrings: dict[int, Node] = {}  # by their statement's first byte

    def record(self, match: _Captures) -> None:
        """Record a match that is neither a definition nor a reference."""
        if nodes := match.get("comment") or match.get("attribute"):
            node = nodes[0]
            if "comment" in match:
                self._comments.append(node.byte_range)
            column = node.start_point[1]
            if column < 200 and not self._source[node.start_byte - column : node.start_byte].strip():
                self._above[_last_line(node)] = (node, "comment" in match)
        elif "docstring" in match:
            self._docstrings[match["docstring.statement"][0].start_byte] = match["docstring"][0]
        elif "wrapper" in match:
            self._wrappers.setdefault(match["wrapper"][0].end_byte, match["wrapper"][0])
        elif "import" in match:
            module = self._text(match["import"][0]).strip("\"'`")
            member = self._text(match["import.member"][0]) if "import.member" in match else ""
            self.imports.append(f"{module}.{member}" if member and module[-1:] != "." else module + member)
        elif "import.relative" in match:
            self.imports.append(f"./{self._text(match['import.relative'][0]).lstrip('/')}")
        else:
            self.exports += map(self._text, match.get("export", ()))
            self.namespaces += map(self._text, match.get("namespace", ()))

    def definitions(self, found: list[tuple[str, Node, _Captures]]) -> list[Definition]:
        """Build the definitions in the order of the text, each linked to the one around it."""
        found.sort(key=lambda entry: (entry[2][entry[0]][0].start_byte, -entry[2][entry[0]][0].end_byte))
        self._comments.sort()
        definitions: list[Definition] = []
        around: list[tuple[int, int, int]] = []  # where the bodies that we are in start and end, and whose
        for capture, name, match in found:
            node = match[capture][0]
            while around and around[-1][1] <= node.start_byte:
                around.pop()
            if len(around) < _MAX_DEFINITION_DEPTH:
                parents = (index for start, _, index in reversed(around) if start <= node.start_byte)
                parent = next(parents, None)
                # In C++, `Lock lock(mutex);` in a function reads as a prototype.
                is_local = parent is not None and definitions[parent].kind in CALLABLES
                if is_local and capture == "definition.prototype":
                    continue
                definitions.append(self._definition(capture, name, match, parent, definitions))
                if "body" in match:
                    around.append((match["body"][0].start_byte, node.end_byte, len(definitions) - 1))
        return definitions

    def _definition(
        self, capture: str, name: Node, match: _Captures, parent: int | None, earlier: list[Definition]
    ) -> Definition:
        node, kind = match[capture][0], capture.removeprefix("definition.")
        outer = earlier[parent] if parent is not None else None
        own = ".".join(map(self._name, [*match.get("scope", ()), name]))
        in_type = outer and outer.kind in CONTAINERS and outer.kind != "module"
        if kind == "function" and ("." in own or in_type):
            kind = "method"

        body = match["body"][0].start_byte if "body" in match else node.end_byte
        header = self._without_comments(node.start_byte, max(body, name.end_byte))
        wrapper = self._wrappers.get(node.end_byte, node)
        is_wrapped = wrapper is not node and wrapper == node.parent
        first, comment = self._leading_comments((wrapper if is_wrapped else node).start_point[0] + 1)
        docstring = self._docstrings.get(body) if kind in CALLABLES | CONTAINERS else None
        return Definition(
            kind,
            f"{outer.name}.{own}" if outer else own,
            name.start_point[0] + 1,
            first,
            node.start_point[0] + 1 + header.rstrip().count("\n"),
            _last_line(node),
            parent,
            " ".join(header.split()).rstrip(" :={;")[:_MAX_TEXT_LENGTH],
            (self._text(docstring) if docstring else comment).strip()[:_MAX_TEXT_LENGTH],
        )

    def _leading_comments(self, first: int) -> tuple[int, str]:
        """Go up over the attributes and comments above a line. Return the line reached, and the comments."""
        comments = []
        while first - 1 in self._above:
            node, is_comment = self._above[first - 1]
            first = node.start_point[0] + 1
            if is_comment:
                comments.append(self._text(node).rstrip())
        return first, _COMMENT_MARKS.sub("", "\n".join(reversed(comments)))

    def _without_comments(self, start: int, end: int) -> str:
        end, pieces = min(end, start + 10 * _MAX_TEXT_LENGTH), []
        first, last = bisect_left(self._comments, (start,)), bisect_left(self._comments, (end,))
        for begin, stop in self._comments[first:last]:
            pieces += [self._source[start:begin], b"\n" * self._source.count(b"\n", begin, stop)]
            start = stop
        return b"".join([*pieces, self._source[start:end]]).decode(errors="replace")

    def _name(self, node: Node) -> str:
        text = self._text(node)[:200]
        if text.isidentifier() or "operator" in text:
            return text.replace("::", ".")
        return _GENERICS.sub("", _GENERICS.sub("", text)).replace("::", ".").strip("\"'.:") or text

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")
