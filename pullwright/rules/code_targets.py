"""Finds the match targets in source code, from its syntax tree.

Where a file does not parse, the statement around each candidate is cut out and parsed alone.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate

from tree_sitter import Node

from pullwright.code.changed_files import LineBlock
from pullwright.code.languages import parse_with_timeout
from pullwright.rules import nodes
from pullwright.rules.evaluation import APPENDERS, FORMATTERS, Evaluator, NameResolver
from pullwright.rules.outline import NodeContext, Outline, Scope, has_target
from pullwright.rules.rulebook import Rulebook
from pullwright.rules.targets import MatchTarget, Span, TargetArgument, TargetForm

# How many stores on either side of a target are searched for its result. This keeps the time linear.
_MAX_NEARBY_STORES = 15
_WORD = re.compile(rb"\w+")
_CAPITAL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")

# Bash's grammar takes quadratic memory on a broken pipeline, after its last read, where no deadline helps.
_MAX_PIPES = 2000
_MAX_STATEMENT_BYTES = 2000
_BRACKET = re.compile(rb"[()]")
_NAME_BEFORE = re.compile(rb"[\w.$:>-]*")

_RUST_TEST_ATTRIBUTE = re.compile(
    rb"#\[(?:cfg\((?:test\)|all\(test,[^\]\n]{0,200})|(?:\w+::)?test(?:\([^\]\n]{0,200})?)\]"
)

_Given = list[Node] | None  # a target's values. None for a call, whose arguments are read only if a rule asks


def find_code_targets(
    data: bytes, grammar: str, book: Rulebook, candidates: list[int]
) -> Iterator[tuple[int, MatchTarget]]:
    """Yield the targets around the candidate offsets, each with the offset that its spans count from."""
    unparsed = candidates
    if root := _parse(grammar, data):
        if not (root.has_error or has_target(root, candidates)):
            return
        outline = Outline(root, data, candidates)
        yield from ((0, target) for target in _TargetReader(outline, book).targets())
        unparsed = _unparsed_candidates(outline, candidates) if root.has_error else []
    if not unparsed:
        return
    # A hunk, or syntax newer than the grammar, must not hide the valid statements in it.
    grammar = grammar.replace("language_php", "language_php_only").replace("_only_only", "_only")
    terminator = b"\n" if book.name in ("python", "ruby", "shell") else b";\n"
    for start, end in _statements_around(data, unparsed):
        statement = data[start:end] + terminator
        if root := _parse(grammar, statement):
            outline = Outline(root, statement, book.candidates(statement))
            yield from ((start, target) for target in _TargetReader(outline, book).targets())


def find_comments(data: bytes, grammar: str) -> list[Span]:
    """Return the spans of the comments and docstrings, in order."""
    root = _parse(grammar, data)
    return Outline(root, data, []).comments if root else []


def _unparsed_candidates(outline: Outline, candidates: list[int]) -> list[int]:
    """Return the candidates that are in no comment, no string and no target that parsed without error."""
    valid = (node.byte_range for node, _, _ in outline.found if not node.has_error)
    spans = sorted([*outline.comments, *outline.strings, *valid])
    starts = [start for start, _ in spans]
    furthest_ends = list(accumulate((end for _, end in spans), max))

    def is_covered(offset: int) -> bool:
        count = bisect_right(starts, offset)
        return count > 0 and offset < furthest_ends[count - 1]

    return [offset for offset in candidates if not is_covered(offset)]


class _TargetReader:
    """Turns the nodes that an outline found into match targets."""

    def __init__(self, outline: Outline, book: Rulebook) -> None:
        self._outline = outline
        self._is_shell = book.name == "shell"
        self._names = NameResolver(outline, book)
        self._evaluator = Evaluator(outline, self._names, book)

    def targets(self) -> Iterator[MatchTarget]:
        for node, parent, context in self._outline.found:
            if self._builds_text(node) and not self._is_part_of_longer_text(node, parent):
                name = self._names.called(context.call, context.scope) if context.call else ""
                yield self._target("text", name, node, node.byte_range, [node], context)
            kind = node.type
            if kind in nodes.CALLS or kind in nodes.KEYWORD_CALLS:
                if not (self._is_shell and kind == "subshell"):
                    yield self._call(node, context)
            elif kind == "expression_statement":  # PHP's `<?=`
                yield self._target("call", "echo", node, node.byte_range, nodes.children(node), context)
            elif sides := nodes.pair(node):
                yield self._setting(node, *sides, context)
            elif kind in nodes.MEMBERS:
                name = self._names.of(node, context.scope)
                yield self._target("name", name, node, node.byte_range, [], context)

    def _call(self, call: Node, context: NodeContext) -> MatchTarget:
        function = nodes.callee(call)[1]
        head = function.byte_range if function else (call.start_byte, call.start_byte + 1)
        name = self._names.called(call, context.scope)
        return self._target("call", name, call, head, None, context)

    def _setting(self, node: Node, key: Node, value: Node, context: NodeContext) -> MatchTarget:
        if key.type == "expression_list" and key.named_child_count and value.named_child_count:
            key, value = key.named_children[0], value.named_children[0]
        key = nodes.unwrap(key)
        is_path = key.type in nodes.ACCESSES or key.type in nodes.CALLS
        name = self._names.of(key, context.scope).removesuffix("()") if is_path else self._key(key)
        if node.type not in nodes.SETTERS:
            name = f"{self._names.called(context.call, context.scope) if context.call else ''}({name}"
        return self._target("setting", name, node, key.byte_range, [value], context)

    def _target(
        self, form: TargetForm, name: str, node: Node, head: Span, given: _Given, context: NodeContext
    ) -> MatchTarget:
        arguments = partial(self._arguments, node, given, context.scope)
        conditions = " ".join(map(self._outline.text, context.conditions)).encode()
        code, block = self._outline.code, context.scope.span
        stored_in = partial(self._stored_in, node.byte_range, context.scope)
        return MatchTarget(
            form, name, node.byte_range, head, arguments, code, block, conditions,
            header=context.scope.header, stored_in=stored_in,
        )  # fmt: skip

    def _stored_in(self, span: Span, scope: Scope) -> bytes:
        """List the names that a result is kept under, directly or through variables, in snake case."""
        scopes = [scope]
        while scopes[-1].is_expression and scopes[-1].outer and len(scopes) < 4:
            scopes.append(scopes[-1].outer)
        stores = self._outline.stores
        at = bisect_left(stores, span[0], key=lambda store: store.span[0])
        names: list[str] = []
        variables: set[bytes] = set()
        for (start, end), name, where in stores[max(at - _MAX_NEARBY_STORES, 0) : at + _MAX_NEARBY_STORES]:
            if where not in scopes or end < span[1]:
                continue
            words = _WORD.findall(self._outline.code, start, min(end, start + 200)) if variables else ()
            if start <= span[0] or variables.intersection(words):
                names.append(_CAPITAL.sub("_", name).lower().rstrip("\"']:"))
                variables.add(name.partition("[")[0].lstrip("$@").encode())
        return "\n".join(names).encode()

    def _arguments(self, target: Node, given: _Given, scope: Scope) -> list[TargetArgument]:
        """List a target's arguments. The entries of an options object count as keyword arguments."""
        is_call = given is None
        receiver = nodes.callee(target)[0] if is_call else None
        keyed = [("object", receiver)] if receiver else []
        for position, node in enumerate(nodes.arguments(target) if given is None else given):
            if is_call and (sides := nodes.pair(node)):
                keyed.append((self._key(sides[0]), sides[1]))
                continue
            keyed.append((str(position), node))
            options = nodes.unwrap(node)
            if options.type in nodes.MAPS:
                entries = filter(None, map(nodes.pair, nodes.children(options)))
                keyed += [(self._key(key), value) for key, value in entries]
        return [
            TargetArgument(key, node.byte_range, partial(self._evaluator.value, node, scope))
            for key, node in keyed
        ]

    def _key(self, node: Node) -> str:
        return self._outline.text(node, 100).strip("\"':")

    def _builds_text(self, node: Node) -> bool:
        kind = node.type
        if kind in nodes.OPERATIONS:
            return self._evaluator.sign(node) in ("+", ".", "%", "<<")
        if kind in nodes.CALLS:
            function = nodes.callee(node)[1]
            name = self._outline.text(function, 20) if function else ""
            return name in FORMATTERS or name in APPENDERS
        return kind in nodes.STRINGS or kind in nodes.JOINS

    def _is_part_of_longer_text(self, node: Node, parent: Node) -> bool:
        if parent.type == "call_expression" and node.type == "template_string":
            return True  # the tag of a tagged template decides what becomes of its values
        return parent.type not in nodes.CALLS and self._builds_text(parent)


def _parse(grammar: str, data: bytes) -> Node | None:
    """Parse source, or return None if that would take too long."""
    if grammar == "tree_sitter_bash" and data.count(b"|") > _MAX_PIPES:
        return None
    return parse_with_timeout(grammar, data)


def _statements_around(data: bytes, offsets: list[int]) -> Iterator[Span]:
    """Yield the statement around each offset, going by lines and brackets. They never overlap."""
    closers, opened = {}, []
    for bracket in _BRACKET.finditer(data):
        if bracket[0] == b"(":
            opened.append(bracket.start())
        elif opened:
            closers[opened.pop()] = bracket.end()
    done = 0
    for offset in offsets:
        if offset < done:
            continue
        start, end = _line_around(data, offset, done)
        opener = data.find(b"(", offset, offset + 100)
        closer = closers.get(opener, 0)
        if closer - offset <= _MAX_STATEMENT_BYTES:
            end = max(end, closer)
        if end > offset:
            done = end
            yield start, end


def _line_around(data: bytes, offset: int, floor: int) -> Span:
    """Return the line around an offset, or only the name that ends there if the line is long."""
    reach = max(offset - 200, floor)
    start, end = data.rfind(b"\n", reach, offset) + 1, data.find(b"\n", offset, offset + 200)
    if end < 0 and len(data) < offset + 200:
        end = len(data)
    if end >= 0 and (start or reach == floor):
        return max(start, floor), end
    name = _NAME_BEFORE.match(data[reach:offset][::-1])
    return offset - (name.end() if name else 0), offset


def inline_test_lines(path: str, block: LineBlock) -> Callable[[int], bool]:
    """Return a test of whether a line holds only Rust's inline test code. Its first call parses the file."""
    spans = cache(lambda: _rust_test_ranges(block) if path.endswith(".rs") else [])

    def holds(line: int) -> bool:
        count = bisect_right(spans(), line, key=lambda span: span.start)
        return count > 0 and line in spans()[count - 1]

    return holds


def _rust_test_ranges(block: LineBlock) -> list[range]:
    """Return the line ranges of the top-level items that are marked `#[test]` or `#[cfg(test)]`."""
    data = block.text.encode(errors="replace")
    root = _parse("tree_sitter_rust", data) if _RUST_TEST_ATTRIBUTE.search(data) else None
    if not root:
        return []
    spans, first, shipped = [], None, -1
    for node in nodes.children(root):
        start, end = block.start + node.start_point[0], block.start + node.end_point[0]
        if node.type == "attribute_item":
            if _RUST_TEST_ATTRIBUTE.fullmatch(data, node.start_byte, node.end_byte):
                first = max(start, shipped + 1)
        elif first is not None and not node.has_error:
            spans.append(range(first, end + 1))
            first = None
        else:
            # A line that a test shares with other code is not exempt.
            if spans and start in spans[-1]:
                spans[-1] = range(spans[-1].start, start)
            first, shipped = None, end
    return spans
