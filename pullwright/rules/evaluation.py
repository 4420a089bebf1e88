"""The data-flow analysis of the rules: resolves names, and evaluates expressions without running them.

It follows imports and variables within one file, and never follows a call into another function.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tree_sitter import Node

from pullwright.rules import nodes
from pullwright.rules.outline import Assignment, Outline, Scope
from pullwright.rules.rulebook import Rulebook
from pullwright.rules.targets import (
    HARMLESS,
    NEXT,
    Value,
    concatenate,
    field_names,
    fill_template,
    flatten_list,
    has_input,
    mark_joined,
    one_of,
    pass_through,
    unknown_parts,
    unknown_value,
    without_input,
)

_MAX_DEPTH = 60
_MAX_ASSIGNMENTS = 30
_MAX_NAME_LENGTH = 300
_SEPARATOR = re.compile(r"::|\\|->")
_NAMED_KINDS = nodes.CALLS | nodes.ACCESSES | nodes.VARIABLES
_ARRAY_TYPE_KINDS = ("type_identifier", "dimensions", "array_type")
# Branches whose first child is the condition or the subject, and whose others each give a result.
_BRANCH_HEADS = ("case", "match_expression", "switch_expression", "if", "unless", "elsif", "if_expression")

FORMATTERS = {"format", "formatted", "sprintf", "snprintf", "Sprintf", "Format", "AppendFormat"}
APPENDERS = {"append", "Append", "concat", "Concat"}
_JOINERS = re.compile(r"implode|join|(?:[sS]tring|strings|StringUtils)\.[jJ]oin")
_CONSTANT = re.compile(r"(?:^|\.)(?:_*[A-Z][A-Z0-9_]+|__(?:file|name|dirname|filename)_*|sys\.executable)$")
_NUMBER_CAST = re.compile(r"\(\s*(?:int|integer|long|float|double|bool)\s*\)")
_MARKS = str.maketrans(dict.fromkeys("\x01\x02\x03\x1e\x1f", " "))


@dataclass(frozen=True, slots=True)
class _Binding:
    """What a variable may hold where it is used."""

    scope: Scope
    assignments: list[Assignment]  # those that may reach the use, in order
    complete: bool  # it has no other value


class NameResolver:
    """Resolves what a name in the code stands for, through imports and local variables."""

    def __init__(self, outline: Outline, book: Rulebook) -> None:
        self._outline, self._book = outline, book
        self._has_closures = book.name not in ("python", "ruby", "php")
        self._cache: dict[int, str] = {}
        self.imported = {local: full for node in outline.imports for local, full in self._imports(node)}

    def of(self, node: Node, scope: Scope, depth: int = 0) -> str:
        """Return the dotted name. After `s = requests.Session()`, `s.get` is `requests.Session().get`."""
        if depth > _MAX_DEPTH:
            return "?"
        if node.id not in self._cache:
            self._cache[node.id] = self._name(nodes.unwrap(node), scope, depth + 1)[-_MAX_NAME_LENGTH:]
        return self._cache[node.id]

    def called(self, call: Node, scope: Scope, depth: int = 0) -> str:
        """Return the dotted name of what a call calls. The file's own functions start with `local.`."""
        if call.type in nodes.KEYWORD_CALLS:
            return nodes.KEYWORD_CALLS[call.type]
        target, function = nodes.callee(call)
        if not function:
            return "?"
        if target:
            return f"{self.of(target, scope, depth)}.{self._source_name(function)}"
        name = self._source_name(function)
        binding = self.binding(name, function.start_byte, scope)
        if name in self._outline.functions or (binding and name in binding.scope.parameters):
            return f"local.{name}"
        return self.of(function, scope, depth)

    def binding(self, name: str, offset: int, used_in: Scope) -> _Binding | None:
        """Return what a variable may hold at `offset`, or None if no enclosing scope defines it."""
        scope: Scope | None = used_in
        for _ in range(_MAX_DEPTH):
            if not scope:
                break
            if name in scope.assignments or name in scope.parameters:
                return self._reaching(name, offset, scope, is_local=scope is used_in)
            scope = scope.outer
        return None

    def _reaching(self, name: str, offset: int, scope: Scope, *, is_local: bool) -> _Binding:
        """Find the assignments in `scope` that may reach a use. `is_local` is False in an inner function."""
        assignments = scope.assignments.get(name, [])
        # An inner function may run at any time.
        count = bisect_right(assignments, offset, key=lambda each: each.end) if is_local else len(assignments)
        recent = assignments[max(count - _MAX_ASSIGNMENTS, 0) : count]
        was_assigned = count > len(recent) or not all(each.adds for each in recent)
        complete = was_assigned and name not in scope.parameters
        reaching = []
        for each in reversed(recent):
            reaching.append(each)
            block_start, block_end = each.block
            always_runs_first = is_local and block_start <= offset < block_end
            if always_runs_first and not each.adds:  # so it overwrites all earlier ones
                complete = True
                break
        if complete and (self._has_closures or not is_local):  # an inner scope may change the name too
            changers = islice(self._outline.changed_in.get(name, ()), _MAX_DEPTH)
            start, end = scope.span
            complete = not any(other is not scope and start <= other.span[0] < end for other in changers)
        return _Binding(scope, reaching[::-1], complete)

    def _name(self, node: Node, scope: Scope, depth: int) -> str:
        kind = node.type
        if kind in nodes.CALLS:
            name, arguments = self.called(node, scope, depth), nodes.arguments(node)
            if name in ("require", "import") and arguments:
                return self._module(arguments[0])
            if name.endswith("promisify") and arguments:
                return self.of(arguments[0], scope, depth)
            return f"{name}()"
        parts = nodes.children(node) if kind in nodes.ACCESSES else []
        if len(parts) > 1:
            last = "[]" if kind in nodes.SUBSCRIPTS else "." + self._source_name(parts[-1])
            if kind in nodes.SUBSCRIPTS and parts[-1].type in nodes.STRINGS:
                last = f"[{self._module(parts[-1])}]"
            return self.of(parts[0], scope, depth) + last
        if kind in nodes.VARIABLES:
            return self._variable(node, scope, depth)
        return self._source_name(node) if node.named_child_count < 2 and kind not in nodes.STRINGS else "?"

    def _variable(self, node: Node, scope: Scope, depth: int) -> str:
        """Return the name of what a variable was last assigned, or of its import or parameter type."""
        name = self._source_name(node)
        binding = self.binding(name, node.start_byte, scope)
        if not binding:
            return self.imported.get(name, name)
        last = next((each for each in reversed(binding.assignments) if not each.adds), None)
        if last and last.value and nodes.unwrap(last.value).type in _NAMED_KINDS:
            return self.of(last.value, binding.scope, depth) + last.member
        declaration, types = binding.scope.parameters.get(name), self._book.parameter_types
        if declaration and types and (typed := types.search(declaration)):
            usual_name: bytes = next(group for group, text in typed.groupdict().items() if text)
            return ("$" if name.startswith("$") else "") + usual_name.decode()
        return self.imported.get(name, name)

    def _source_name(self, node: Node) -> str:
        return _SEPARATOR.sub(".", self._outline.text(nodes.unwrap(node), 100)).lstrip(".")

    def _module(self, string: Node) -> str:
        return self._outline.text(string, 100).strip("\"'`").removeprefix("node:")

    def _imports(self, node: Node) -> list[tuple[str, str]]:
        """Return each local name that an import statement introduces, with its full name."""
        text = self._outline.text
        if node.type == "import_declaration":  # Java. Only a static import brings in a function
            full = "".join(map(text, nodes.children(node)))
            is_static = any(child.type == "static" for child in node.children)
            return [(full.rpartition(".")[2], ".".join(full.split(".")[-2:]))] if is_static else []
        if path := nodes.field(node, "path"):  # Go
            package, alias = self._module(path).rpartition("/")[2], nodes.field(node, "name")
            return [(text(alias), package)] if alias else []
        if source := nodes.field(node, "source"):
            return self._javascript_imports(node, self._module(source))
        module = nodes.field(node, "module_name")  # Python
        prefix = f"{text(module)}." if module else ""
        entries = (
            (nodes.field(entry, "alias") or entry, nodes.field(entry, "name") or entry)
            for entry in node.children_by_field_name("name")
        )
        return [(text(local), prefix + text(full)) for local, full in entries]

    def _javascript_imports(self, node: Node, module: str) -> list[tuple[str, str]]:
        text, found = self._outline.text, []
        clauses = (clause for clause in nodes.children(node) if clause.type == "import_clause")
        for part in (part for clause in clauses for part in nodes.children(clause)):
            if part.type != "named_imports":
                found.append((text((nodes.children(part) or [part])[-1]), module))
                continue
            for names in filter(None, map(nodes.children, nodes.children(part))):
                found.append((text(names[-1]), f"{module}.{text(names[0])}"))
        return found


class Evaluator:
    """Evaluates expressions as far as their own function shows. Each node is evaluated once."""

    def __init__(self, outline: Outline, names: NameResolver, book: Rulebook) -> None:
        self._outline, self._names, self._book = outline, names, book
        self._cache: dict[int, Value] = {}

    def value(self, node: Node, scope: Scope, depth: int = 0) -> Value:
        """Return what is known of an expression's value."""
        if depth > _MAX_DEPTH:
            return unknown_value("")
        if node.id not in self._cache:
            self._cache[node.id] = unknown_value("")  # for a value that is defined by itself
            self._cache[node.id] = self._value(node, scope, depth + 1)
        return self._cache[node.id]

    def _values(self, listed: list[Node], scope: Scope, depth: int) -> list[Value]:
        return [self.value(node, scope, depth) for node in listed]

    def _value(self, node: Node, scope: Scope, depth: int) -> Value:
        if _NUMBER_CAST.match(self._outline.text(node, 12)):
            return (HARMLESS,)
        node = nodes.unwrap(node)
        kind = node.type
        if kind in nodes.TEXT:
            return (self._literal(node),)
        if kind in nodes.STRINGS or kind in nodes.JOINS or (kind == "subshell" and self._book.name == "ruby"):
            return self._string(node, scope, depth)
        if kind in nodes.VARIABLES:
            return self._variable(self._outline.text(node), node.start_byte, scope, depth)
        if kind in nodes.OPERATIONS:
            return self._operation(node, scope, depth)
        if kind in nodes.CALLS:
            return self._call(node, scope, depth)
        if kind in nodes.ACCESSES:
            parts = nodes.children(node)
            key = self._outline.field_name(node)
            whole = self._object_value(parts[0], key, scope, depth) if parts else unknown_value("")
            return self._part_of(whole, self._names.of(node, scope))
        return self._other(node, scope, depth)

    def _object_value(self, node: Node, key: str | None, scope: Scope, depth: int) -> Value:
        """Evaluate an object, without what was assigned to fields other than `key`."""
        if key is None or node.type not in nodes.VARIABLES:
            return self.value(node, scope, depth)
        return self._variable(self._outline.text(node), node.start_byte, scope, depth, key)

    def _other(self, node: Node, scope: Scope, depth: int) -> Value:
        """Evaluate a list, a choice, a branch or any other node that `_value` has no case for."""
        kind, parts = node.type, nodes.children(node)
        if kind in nodes.LISTS:
            listed = [part for part in parts if part.type not in _ARRAY_TYPE_KINDS]
            # The last mark tells a map of one entry from that entry's value.
            end: list[Value] = [()] if listed and kind in ("dictionary", "object", "hash") else []
            return concatenate([*self._values(listed, scope, depth), *end], NEXT)
        if kind == "unary_expression" and self.sign(node) in ("+", "-", "!"):
            return (HARMLESS,)
        if kind == "unary_expression" and self.sign(node) in ("&", "*") and parts:
            return self.value(parts[-1], scope, depth)
        if sides := nodes.pair(node):
            return self.value(sides[1], scope, depth)
        if kind in nodes.CHOICES:
            if len(parts) == 3:  # PHP's `a ?: b` has two
                del parts[1 if self._book.name == "python" else 0]
            return one_of(self._values(parts, scope, depth))
        if kind in nodes.PARTS and parts:
            return self._part_of(self.value(parts[0], scope, depth), self._outline.text(node))
        if kind in nodes.BRANCHES and self._book.name != "shell":
            return self._branches(node, parts, scope, depth)
        if kind in ("generator_expression", "list_comprehension") and parts:
            return self.value(parts[0], scope, depth)
        if kind == "heredoc_beginning":
            bodies = self._outline.heredocs
            at = bisect_left(bodies, node.end_byte, key=lambda body: body.start_byte)
            return self.value(bodies[at], scope, depth) if at < len(bodies) else unknown_value("")
        return (HARMLESS,) if kind in nodes.FUNCTIONS else unknown_value(self._outline.text(node))

    def _branches(self, node: Node, parts: list[Node], scope: Scope, depth: int) -> Value:
        """Evaluate an `if`, `switch` or `match` that is used as an expression."""
        if node.type not in _BRANCH_HEADS:
            results = parts if node.type in ("match_block", "switch_block") else parts[-1:]
        elif parts:
            results = parts if parts[0].type == "when" else parts[1:]  # Ruby's `case` may have no subject
        else:
            return unknown_value("")
        return one_of(self._values(results, scope, depth))

    def _literal(self, node: Node) -> str:
        text = self._outline.text(node, node.end_byte - node.start_byte).translate(_MARKS)
        if node.type == "escape_sequence":
            return " " if text in ("\\n", "\\t", "\\r") else text[1:]
        return text.lower() if text in ("True", "False", "TRUE", "FALSE") else text

    def _string(self, node: Node, scope: Scope, depth: int) -> Value:
        if not node.named_child_count:
            return (self._literal(node).lstrip("@")[1:-1],)
        return mark_joined(concatenate(self._values(nodes.children(node), scope, depth)), node.start_byte)

    def _operation(self, node: Node, scope: Scope, depth: int) -> Value:
        """Evaluate a binary operation: concatenation, `%` formatting, or a choice such as `or`."""
        sign = self.sign(node)
        operands: list[Node] = []
        # A long sum is a deep tree, so its left side is followed in a loop.
        while node.type in nodes.OPERATIONS and self.sign(node) == sign and len(operands) < 500:
            left, right = nodes.field(node, "left"), nodes.field(node, "right")
            if not left or not right:
                return unknown_value("")
            operands.append(right)
            node = left
        if sign == "%":
            given = nodes.unwrap(operands[-1])
            listed = nodes.children(given) if given.type in nodes.LISTS else [given]
            filled = fill_template(self.value(node, scope, depth), *self._arguments(listed, scope, depth))
            return mark_joined(filled, node.start_byte)
        values = self._values([node, *reversed(operands)], scope, depth)
        if sign == "<<" and node.type in nodes.VARIABLES:  # what it held was judged where that was added
            values[0] = ()
        if sign in ("+", ".", "<<", "/"):
            return mark_joined(concatenate(values, "/" if sign == "/" else ""), node.start_byte)
        if sign in ("or", "||", "??", "|"):
            return one_of(values)
        if sign in ("and", "&&"):
            return values[-1]
        return values[0] if sign == "*" else (HARMLESS,)

    def sign(self, operation: Node) -> str:
        """Return an operation's operator, such as `+`."""
        operator = nodes.field(operation, "operator")
        return operator.type if operator else ""

    def _arguments(self, given: list[Node], scope: Scope, depth: int) -> tuple[list[Value], dict[str, Value]]:
        positional, named = [], {}
        for node in given:
            if sides := nodes.pair(node):
                named[self._outline.text(sides[0]).strip("\"'")] = self.value(sides[1], scope, depth)
            else:
                positional.append(self.value(node, scope, depth))
        return positional, named

    def _call(self, call: Node, scope: Scope, depth: int) -> Value:
        """Evaluate a call, by whether the rulebook says that the function keeps, joins or drops its input."""
        name, (target, _) = self._names.called(call, scope), nodes.callee(call)
        last, arguments = name.rpartition(".")[2], nodes.arguments(call)
        written = self._outline.text(call).encode()
        if call.type == "composite_literal":
            return concatenate(self._values(arguments, scope, depth), NEXT)
        if self._book.numbers.search(f"{name}()".encode()) or self._book.harmless_calls.search(written):
            return (HARMLESS,)
        positional, named = self._arguments(arguments, scope, depth)
        key = self._outline.key(arguments[0]) if arguments else None
        receiver = self._receiver_value(target, last, key, scope, depth) if target else ()
        from_request = next(filter(has_input, positional), None)
        if from_request and (_JOINERS.fullmatch(name) or (last == "join" and not unknown_parts(receiver))):
            return mark_joined(flatten_list(from_request), call.start_byte)
        if from_request and self._book.converters.search(name.encode()):
            return pass_through(from_request, name)
        if last in FORMATTERS:
            formatted = self._format(call, [receiver, *positional], named, scope, depth)
            return mark_joined(formatted, call.start_byte)
        if self._book.wrappers.search(name.encode()):
            between = "" if last in APPENDERS else NEXT
            return mark_joined(concatenate(filter(None, positional), between), call.start_byte)
        if target and self._book.methods.fullmatch(last.encode()):
            if last in APPENDERS:
                return mark_joined(concatenate([receiver, *positional]), call.start_byte)
            added = [value for value in positional if unknown_parts(value)]
            receiver = flatten_list(receiver) if last == "join" and has_input(receiver) else receiver
            is_separator = last == "join" and not unknown_parts(receiver)
            return concatenate([*added, receiver] if is_separator else [receiver, *added])
        if has_input(receiver) and not self._is_server_controlled(f"{name}()"):
            return pass_through(receiver, name)
        trails = [each.trail for value in (receiver, *positional) for each in unknown_parts(value)[:3]]
        is_table_of_constants = receiver and not unknown_parts(receiver)
        if last in ("get", "fetch") and is_table_of_constants:
            return (HARMLESS,)
        return unknown_value(f"{name}( {' '.join(trails)}", is_input=self._is_input(f"{name}({key or ''})"))

    def _receiver_value(self, target: Node, method: str, key: str | None, scope: Scope, depth: int) -> Value:
        """Evaluate the part of an object that a method's result can come from."""
        if method in ("get", "fetch", "getOrDefault", "pop"):
            return self._object_value(target, key, scope, depth)
        reads_all = self._book.methods.fullmatch(method.encode())
        return self._object_value(target, None if reads_all else method, scope, depth)

    def _format(
        self, call: Node, values: list[Value], named: dict[str, Value], scope: Scope, depth: int
    ) -> Value:
        """Evaluate a formatting call. Its template is the first of `values` that has text."""
        texts = (n for n, value in enumerate(values) if any(isinstance(p, str) and p > " " for p in value))
        at = next(texts, None)
        if at is None or values[at] == (HARMLESS,):
            return concatenate([*values, *named.values()])
        if call.type == "macro_invocation":
            names = field_names(values[at])
            named = {name: self._variable(name, call.start_byte, scope, depth) for name in names}
        return fill_template(values[at], values[at + 1 :], named)

    def _variable(self, name: str, offset: int, scope: Scope, depth: int, key: str | None = None) -> Value:
        """Evaluate a variable from the assignments that reach it. With `key`, other fields' are ignored."""
        binding = self._names.binding(name, offset, scope)
        if not binding:
            return self._value_of_name(self._names.imported.get(name, name))
        value = () if binding.complete else self._unassigned(name, binding, depth)
        for each in binding.assignments:
            if key is not None and each.key not in (None, key):
                continue
            new = self.value(each.value, binding.scope, depth) if each.value else unknown_value(name)
            if each.member and each.value:
                new = self._part_of(new, self._names.of(each.value, binding.scope) + each.member)
            if value and each.adds:
                value = concatenate([value, new], NEXT if each.is_item else "")
            else:
                value = one_of([value, new]) if value else new
        is_shared = binding.scope is not scope
        if is_shared and self._is_constant(name) and not has_input(value):
            return tuple(piece if isinstance(piece, str) else HARMLESS for piece in value)
        if has_input(value) and self._is_validated(name, binding, offset):
            value = without_input(value)
        # The variable's own name may tell that it is escaped.
        return concatenate(
            (piece,) if isinstance(piece, str) or piece.joined_at is not None
            else unknown_value(f"{name} {piece.trail}", is_input=piece.is_input)
            for piece in value
        )  # fmt: skip

    @cached_property
    def _validations(self) -> dict[str, list[int]]:
        """Map each variable to the offsets at which a validator tests it."""
        offsets = defaultdict(list)
        for match in self._book.validators.finditer(self._outline.code):
            offsets[next(filter(None, match.groups())).decode()].append(match.start())
        return offsets

    def _is_validated(self, name: str, binding: _Binding, offset: int) -> bool:
        """Return whether a variable was tested after its last assignment and before this use."""
        since = binding.assignments[-1].end if binding.assignments else binding.scope.span[0]
        tests = self._validations.get(name, [])
        return bisect_left(tests, since) < bisect_left(tests, offset)

    def _unassigned(self, name: str, binding: _Binding, depth: int) -> Value:
        """Return a variable's value before any assignment, as a parameter or from outside the function."""
        scope = binding.scope
        declaration = scope.parameters.get(name)
        if declaration is None:
            return self._value_of_name(name)
        if self._book.number_types.search(declaration):
            return (HARMLESS,)
        if scope.collection and scope.outer:
            items = self.value(scope.collection, scope.outer, depth)
            if has_input(items):
                return self._part_of(items, name)
        handlers = self._book.handlers
        is_handler_input = bool(handlers and handlers.search(scope.header + NEXT.encode() + declaration))
        is_input = is_handler_input and not self._is_server_controlled(declaration.decode())
        return unknown_value(name, is_input=is_input)

    def _part_of(self, whole: Value, name: str) -> Value:
        """Return the value of a field, item or slice of `whole`. `name` is the part's dotted name."""
        is_number = self._book.numbers.search(name.encode())
        is_from_request = has_input(whole) or self._is_input(name)
        if is_from_request and not is_number and not self._is_server_controlled(name):
            trails = " ".join(each.trail for each in unknown_parts(whole) if each.is_input)
            return unknown_value(f"{name} {trails}", is_input=True)
        if self._is_constant(name):
            return (name,)
        # An empty collection is not harmless: it is there to be filled.
        is_made_of_literals = whole and not unknown_parts(whole)
        return (HARMLESS,) if is_number or is_made_of_literals else unknown_value(name)

    def _value_of_name(self, name: str) -> Value:
        """Return what a name alone says of a value that the file does not assign."""
        if self._book.numbers.search(name.encode()):
            return (HARMLESS,)
        if self._is_input(name):
            return unknown_value(name, is_input=True)
        return (HARMLESS,) if self._is_constant(name) else unknown_value(name)

    def _is_input(self, name: str) -> bool:
        is_request_part = bool(self._book.inputs and self._book.inputs.search(name.encode()))
        return is_request_part and not self._is_server_controlled(name)

    def _is_server_controlled(self, name: str) -> bool:
        """Return whether the server chooses this part of a request, such as an upload's temporary path."""
        return bool(self._book.not_inputs and self._book.not_inputs.search(name.encode()))

    def _is_constant(self, name: str) -> bool:
        return self._book.name != "shell" and bool(_CONSTANT.search(name))
