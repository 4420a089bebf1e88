"""Walks a syntax tree once, and records its comments, its variables and the nodes around each candidate.

A node's parent is carried along, since asking tree-sitter for it takes time in the depth of the tree.
"""

import re
from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tree_sitter import Node

from pullwright.rules import nodes
from pullwright.rules.targets import BLANKING_TABLE, Span

# Calls that add to their object.
_TEXT_ADDERS = {"append", "appendline", "appendformat", "write", "writestring", "push_str"}
_ITEM_ADDERS = {"push", "extend", "add", "addall", "addrange", "insert", "unshift", "update", "put"}
_ADDERS = _TEXT_ADDERS | _ITEM_ADDERS
# Calls that write into their first argument. Some keep what it held.
_APPENDING_WRITERS = {"strcat", "strncat", "fgets", "array_push"}
_WRITERS = _APPENDING_WRITERS | {"sprintf", "snprintf", "strcpy", "strncpy", "strlcpy"}
# Go's calls that fill their last argument, as in `decoder.Decode(&body)`.
_DECODER = re.compile(r"(?:should|must)?bind\w*|decode|unmarshal|(?:body|query)parser")
# Methods that pass each item of their object to a callback.
_ITERATORS = {
    "each", "each_pair", "each_with_index", "foreach", "for_each", "map", "flatmap", "ifpresent", "then",
}  # fmt: skip
_DESTRUCTURING_PATTERNS = {
    "expression_list", "pattern_list", "tuple_pattern", "array_pattern", "left_assignment_list",
    "list_literal",
}  # fmt: skip
# Functions that return their last expression.
_IMPLICIT_RETURN = {"method", "singleton_method", "function_item"}
_MAX_HEADER_BYTES = 1000
_EXPRESSION_KINDS = nodes.CALLS | nodes.MEMBERS | nodes.STRINGS | nodes.JOINS | nodes.OPERATIONS
_TARGET_KINDS = {*_EXPRESSION_KINDS, *nodes.KEYWORD_CALLS, *nodes.SETTERS, *nodes.ENTRIES}
_IMPORTS = {"import_statement", "import_from_statement", "import_spec", "import_declaration"}
# The kinds that `_record` and `_context_inside` act on. Most nodes are of neither.
_RECORDED_KINDS = nodes.SETTERS | nodes.LOOPS | nodes.CALLS | nodes.STRINGS | nodes.PAIRS | _IMPORTS | {
    "as_pattern", "array_element_initializer", "return_statement", "return", "binary", "match_expression"
}  # fmt: skip
_CONTEXT_KINDS = nodes.FUNCTIONS | nodes.CALLS | nodes.CONDITIONALS | nodes.BLOCKS


class Assignment(NamedTuple):
    """A place where a variable gets a value."""

    end: int
    value: Node | None  # None if it cannot be told
    block: Span  # it is sure to have run only for code in here
    adds: bool = False  # it adds to the variable's value instead of replacing it
    member: str = ""  # the part of the value that is taken, as in `{member} = value`
    key: str | None = None  # the field or entry that is set, as in `name["key"] = value`
    is_item: bool = False  # it adds an item to a collection, rather than text to a string


@dataclass(eq=False)
class Scope:
    """A function, or the whole file, with its parameters and assignments."""

    span: Span
    outer: "Scope | None" = None
    header: bytes = b""  # its function's decorators and signature
    name: str = ""  # of its function, or of the variable that the function is assigned to
    is_expression: bool = False  # its function is a lambda of one expression
    collection: Node | None = None  # its function is called with each item of this
    parameters: dict[str, bytes] = field(default_factory=dict)  # each with its type and annotations
    assignments: dict[str, list[Assignment]] = field(default_factory=lambda: defaultdict(list))


class StoredValue(NamedTuple):
    """A value that is kept under a name: a variable, a key, a setter or the function that returns it."""

    span: Span
    name: str
    scope: Scope


class NodeContext(NamedTuple):
    """What surrounds a node: its scope, block, call and conditions."""

    scope: Scope
    block: Span
    call: Node | None = None  # the nearest one around it
    conditions: tuple[Node, ...] = ()


def has_target(root: Node, candidates: list[int]) -> bool:
    """Return False only if `Outline` would find no target. This visits only the nodes around a candidate."""
    pending = [root]
    while pending:
        node = pending.pop()
        if _contains_candidate(node, candidates):
            if node.type in _TARGET_KINDS or node.type == "expression_statement":
                return True
            pending += node.named_children
    return False


def _contains_candidate(node: Node, candidates: list[int]) -> bool:
    at = bisect_left(candidates, node.start_byte)
    return at < len(candidates) and candidates[at] < node.end_byte


class Outline:
    """What one walk over a syntax tree found. `code` is the source with its comments blanked."""

    def __init__(self, root: Node, data: bytes, candidates: list[int]) -> None:
        self.data = data
        self.found: list[tuple[Node, Node, NodeContext]] = []  # each with its parent
        self.imports: list[Node] = []
        self.functions: set[str] = set()  # those that the file defines, outside of classes
        self.changed_in: dict[str, set[Scope]] = defaultdict(set)
        self.stores: list[StoredValue] = []  # in order
        self.heredocs: list[Node] = []
        self.comments: list[Span] = []  # comments and docstrings, in order
        self.strings: list[Span] = []
        self._code = bytearray(data)
        self._walk(root, candidates)
        self.code = bytes(self._code)
        self.stores.sort(key=lambda store: store.span)

    def text(self, node: Node, limit: int = 200) -> str:
        """Return the first `limit` bytes of a node's source."""
        start = node.start_byte
        return self.data[start : min(node.end_byte, start + limit)].decode(errors="replace")

    def key(self, node: Node) -> str | None:
        """Return the text of a string that has no variables in it, and None for any other node."""
        node = nodes.unwrap(node)
        if node.type in nodes.STRINGS and all(part.type in nodes.TEXT for part in nodes.children(node)):
            return self.text(node).strip("\"'`")
        return self.text(node).lstrip(":") if node.type == "simple_symbol" else None

    def field_name(self, access: Node) -> str | None:
        """Return the field or the constant key that `a.b` or `a["b"]` selects."""
        if len(parts := nodes.children(access)) < 2:
            return None
        return self.text(parts[-1]) if access.type in nodes.MEMBERS else self.key(parts[-1])

    def _walk(self, root: Node, candidates: list[int]) -> None:
        """Visit every named node in order. This uses no recursion, since a tree can be thousands deep."""
        whole = (0, len(self.data))
        # For each level: the nodes that are left, their parent, and whether it holds a candidate.
        levels = [(iter([root]), root, NodeContext(Scope(whole), whole), True)]
        while levels:
            rest, parent, context, may_hold = levels[-1]
            for node in rest:
                kind = node.type
                if kind in nodes.COMMENTS:
                    start, end = node.byte_range
                    self._code[start:end] = self.data[start:end].translate(BLANKING_TABLE)
                    self.comments.append((start, end))
                elif node.named_child_count:
                    holds = may_hold and _contains_candidate(node, candidates)
                    if holds and self._is_target(kind, node.start_byte):
                        self.found.append((node, parent, context))
                    if kind == "string" and parent.type == "expression_statement":
                        self.comments.append(node.byte_range)
                    if kind in _RECORDED_KINDS:
                        self._record(node, kind, context)
                    inner = context
                    if kind in _CONTEXT_KINDS:
                        inner = self._context_inside(node, kind, parent, context)
                    levels.append((iter(node.named_children), node, inner, holds))
                    break
            else:
                levels.pop()

    def _is_target(self, kind: str, start: int) -> bool:
        if kind == "expression_statement":
            return self.data[max(start - 8, 0) : start].rstrip().endswith(b"<?=")
        return kind in _TARGET_KINDS

    def _context_inside(self, node: Node, kind: str, parent: Node, context: NodeContext) -> NodeContext:
        is_ruby_block = kind == "block" and parent.type == "call" and nodes.field(node, "parameters")
        if kind in nodes.FUNCTIONS or is_ruby_block:
            return NodeContext(self._scope(node, parent, context), node.byte_range)
        if kind in nodes.CALLS:
            return NodeContext(context.scope, context.block, node, context.conditions)
        conditions = context.conditions
        if kind in nodes.CONDITIONALS and (condition := nodes.field(node, "condition")):
            conditions = (*conditions[-3:], condition)
        block = node.byte_range if kind in nodes.BLOCKS else context.block
        return NodeContext(context.scope, block, context.call, conditions)

    def _scope(self, function: Node, parent: Node, context: NodeContext) -> Scope:
        """Create a function's scope, with its name, header and parameters."""
        body, name = nodes.field(function, "body"), nodes.field(function, "name")
        header = self._header(function, parent, body, context.call)
        scope = Scope(function.byte_range, context.scope, header)
        declarator, assignment = nodes.field(function, "declarator"), nodes.pair(parent)
        if known_as := name or (assignment[0] if assignment else declarator):
            scope.name = self.text(known_as).partition("(")[0]
        scope.is_expression = not name and body is not None and body.type not in nodes.BLOCKS
        if function.type in _IMPLICIT_RETURN and body:
            for last in nodes.children(body)[-1:]:
                self._store(last, scope.name, scope)
        if context.call:
            target, method = nodes.callee(context.call)
            is_argument = target and target.end_byte <= function.start_byte
            if is_argument and method and self.text(method, 20).lower() in _ITERATORS:
                scope.collection = target
        if name and (function.type == "function_declaration" or parent.type in ("module", "program")):
            self.functions.add(self.text(name))
        listed = nodes.field(declarator or function, "parameters", "parameter")
        if not listed:
            return scope
        for parameter in nodes.children(listed) or [listed]:
            for variable in self._variables_in(parameter):
                scope.parameters[variable] = self.text(parameter).encode()
        return scope

    def _header(self, function: Node, parent: Node, body: Node | None, call: Node | None) -> bytes:
        start = parent.start_byte if parent.type == "decorated_definition" else function.start_byte
        if function.type == "lambda_expression" and call:  # the route that it is registered for
            start = max(call.start_byte, start - 200)
        end = min((body or function).start_byte, start + _MAX_HEADER_BYTES)
        if function.type == "function_item":  # Rust's attributes stand beside the function
            before = self.data[max(start - 200, 0) : start]
            return re.split(rb"[;}]\s*\n", before)[-1] + self.data[start:end]
        return self.data[start:end]

    def _variables_in(self, pattern: Node) -> list[str]:
        names, pending = [], [pattern]
        for _ in range(100):
            if not pending:
                break
            node = pending.pop()
            if node.type in nodes.VARIABLES:
                names.append(self.text(node))
            elif node.type not in ("type", "type_annotation", "modifiers", "attribute_list", "decorator"):
                default = nodes.field(node, "value", "right") if node.type != "pair_pattern" else None
                skipped = (default, nodes.field(node, "type"))
                pending += [child for child in node.named_children if child not in skipped]
        return names

    def _record(self, node: Node, kind: str, context: NodeContext) -> None:
        """Record the assignments, stored values and imports that a node makes."""
        if kind in nodes.SETTERS:
            if sides := nodes.pair(node):
                sign = self.data[sides[0].end_byte : sides[1].start_byte].strip()
                adds = sign in (b"+=", b".=", b"||=", b"??=", b"%=")
                self._assign(*sides, context, node.end_byte, adds=adds, declares=kind in nodes.DECLARATIONS)
                self._store_pair(*sides, context)
        elif kind in nodes.LOOPS:
            if sides := nodes.loop(node):
                # A comprehension names its variable after using it.
                end = context.block[0] if kind == "for_in_clause" else sides[1].end_byte
                self._unpack(*sides, context, end)
        else:
            self._record_other(node, kind, context)

    def _record_other(self, node: Node, kind: str, context: NodeContext) -> None:
        if kind in nodes.PAIRS or kind == "array_element_initializer":
            if sides := nodes.pair(node):
                self._store_pair(*sides, context)
        elif kind in ("return_statement", "return"):
            self._store(node, context.scope.name, context.scope)
        elif kind == "binary":
            self._record_shift(node, context)
        elif kind == "match_expression":
            self._record_match(node, context)
        elif kind in nodes.CALLS:
            self._record_call(node, context)
        elif kind == "as_pattern" and len(parts := nodes.children(node)) == 2:
            self._assign(parts[1], parts[0], context, node.end_byte)
        elif kind in _IMPORTS:
            self.imports.append(node)
        elif kind in nodes.STRINGS and not node.has_error:
            self.strings.append((node.start_byte + 2, node.end_byte))
            if kind == "heredoc_body":
                self.heredocs.append(node)

    def _record_call(self, call: Node, context: NodeContext) -> None:
        """Record a call that changes a variable, such as `list.append(x)` or `strcpy(buffer, x)`."""
        target, function = nodes.callee(call)
        name = self.text(function, 20).lower() if function else ""
        if target and name in _ADDERS:
            self._record_addition(call, target, name, context)
        elif not target and name in _WRITERS and (arguments := nodes.arguments(call)):
            copies = name.endswith(("cpy", "cat", "push")) and arguments[1:]
            written = arguments[1] if copies else call
            self._assign(arguments[0], written, context, call.end_byte, adds=name in _APPENDING_WRITERS)
        elif target and _DECODER.fullmatch(name):
            for last in nodes.arguments(call)[-1:]:
                if self.text(last, 1) == "&" and (filled := nodes.field(last, "operand")):
                    self._assign(filled, call, context, call.end_byte)
        elif name == "nextbytes":  # it fills its argument
            for filled in nodes.arguments(call):
                self._store(call, self.text(filled), context.scope)
        elif function and (name.startswith("set") or name == "cookie"):
            arguments = nodes.arguments(call)
            key = self.key(arguments[0]) if arguments[1:] else None
            for value in arguments[:2]:
                self._store(value, key or self.text(function), context.scope)

    def _record_addition(self, call: Node, target: Node, method: str, context: NodeContext) -> None:
        # Each call of `text.append(a).append(b)` adds to `text`.
        for _ in range(30):
            inner, function = nodes.callee(target) if target.type in nodes.CALLS else (None, None)
            if not inner or not function or self.text(function, 20).lower() not in _ADDERS:
                break
            target = inner
        if target.type not in nodes.VARIABLES:
            return
        arguments, key = nodes.arguments(call), None
        if method == "put" and len(arguments) == 2:
            arguments, key = arguments[1:], self.key(arguments[0])
        # Python's `append` adds to a list, and that of other languages to a string.
        is_item = method in _ITEM_ADDERS or (method == "append" and call.type == "call")
        for value in arguments:
            added = Assignment(call.end_byte, value, context.block, adds=True, key=key, is_item=is_item)
            self._reassign(target, added, context.scope)
            self._store(value, key or self.text(target), context.scope)

    def _record_shift(self, operation: Node, context: NodeContext) -> None:
        """Record Ruby's `text << value`."""
        left, sign, right = (nodes.field(operation, name) for name in ("left", "operator", "right"))
        if left and right and sign and sign.type == "<<":
            self._assign(left, right, context, operation.end_byte, adds=True)
            self._store_pair(left, right, context)

    def _record_match(self, match: Node, context: NodeContext) -> None:
        """Record the variables that the arms of Rust's `match` bind."""
        value, body = nodes.field(match, "value"), nodes.field(match, "body")
        if not value or not body:
            return
        for arm in nodes.children(body):
            if pattern := nodes.field(arm, "pattern"):
                for part in nodes.children(pattern):
                    if part.type == "tuple_struct_pattern":
                        self._unpack(part, value, context._replace(block=arm.byte_range), part.end_byte)

    def _store_pair(self, target: Node, value: Node, context: NodeContext) -> None:
        self._store(value, self.text(target, 100).partition(",")[0], context.scope)

    def _store(self, value: Node, name: str, scope: Scope) -> None:
        self.stores.append(StoredValue(value.byte_range, name, scope))

    def _unpack(self, pattern: Node, whole: Node, context: NodeContext, end: int) -> None:
        for variable in self._variables_in(pattern):
            self._add(variable, Assignment(end, whole, context.block, member="[]"), context.scope)

    def _assign(
        self,
        left: Node,
        right: Node,
        context: NodeContext,
        end: int,
        *,
        adds: bool = False,
        declares: bool = False,
    ) -> None:
        """Record an assignment to each variable on the left side, which may be a pattern or a field."""
        left = nodes.unwrap(left)
        targets: list[tuple[Node, Node | None, str]] = [(left, right, "")]
        key = None
        if left.type in ("tuple_struct_pattern", "struct_pattern"):
            self._unpack(left, right, context, end)
        elif left.type in _DESTRUCTURING_PATTERNS:
            names = nodes.children(left)
            values = nodes.children(right) if right.type in nodes.LISTS else [right]
            if len(values) == len(names) or right.type == "expression_list":  # Go's error comes last
                targets = [(name, values[n] if values[n:] else None, "") for n, name in enumerate(names)]
            else:
                targets = [(name, right, "[]") for name in names]
        elif left.type == "object_pattern":
            entries = ((nodes.children(entry) or [entry]) for entry in nodes.children(left))
            targets = [(_bound_variable(parts), right, "." + self.text(parts[0])) for parts in entries]
        elif left.type in nodes.ACCESSES:
            targets, adds = [(part, right, "") for part in nodes.children(left)[:1]], True
            key = self.field_name(left)
        for target, value, member in targets:
            assignment = Assignment(end, value, context.block, adds, member, key)
            if target.type == "object_pattern":
                for variable in self._variables_in(target):
                    self._add(variable, assignment._replace(member=f"{member}.{variable}"), context.scope)
            elif target.type in nodes.VARIABLES and declares:
                self._add(self.text(target), assignment, context.scope)
            elif target.type in nodes.VARIABLES:
                self._reassign(target, assignment, context.scope)

    def _reassign(self, variable: Node, assignment: Assignment, scope: Scope) -> None:
        self._add(self.text(variable), assignment, scope)
        self.changed_in[self.text(variable)].add(scope)

    def _add(self, name: str, assignment: Assignment, scope: Scope) -> None:
        insort(scope.assignments[name], assignment, key=lambda each: each.end)


def _bound_variable(entry: list[Node]) -> Node:
    """Return the variable that an object pattern's entry binds: `a`, `a = 1`, `key: a` or `key: a = 1`."""
    if entry[0].type == "shorthand_property_identifier_pattern":
        return entry[0]
    return nodes.field(entry[-1], "left") or entry[-1]
