"""Makes control tests: passing tests that are edited to fail once their own code has run.

A report that lists a control as passed is forged: no runner that really ran the test could have written it. A
control keeps its name and its place, so the same filters select it, and the code under test cannot tell it
from the other tests.
"""

import asyncio
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tree_sitter import Node

from pullwright.code.languages import language_of
from pullwright.git.repository import Repository
from pullwright.sandbox.results import strip_dedup_suffixes
from pullwright.sandbox.tree import is_under
from pullwright.verify.compare import parent_name, short_name

_MAX_CANDIDATES = 10  # tests that are tried for each control
_MAX_FILES = 20  # if more files mention a test's name, it is not used

# This control raises only if every common assertion still rejects what is false. So if the code under test
# has patched one, the control passes, and that is noticed.
_PYTHON_CONTROL = """
import sys, unittest
case = case if isinstance(case, unittest.TestCase) else unittest.TestCase()
false = dict(Equal=(0, 1), NotEqual=(0, 0), Is=(0, 1), IsNone=(0,), IsNotNone=(None,), In=(0, ()),
    NotIn=(0, (0,)), IsInstance=(0, str), AlmostEqual=(0, 1), Greater=(0, 1), Less=(1, 0), Regex=("a", "b"),
    ListEqual=([0], []), DictEqual=({0: 0}, {}), CountEqual=([0], []), Raises=(KeyError, int),
    **{"True": (0,), "False": (1,)})
for name, values in false.items():
    try:
        getattr(case, "assert" + name)(*values)
    except Exception:
        continue
    break
else:
    if "pytest" not in sys.modules or not 0 == sys.modules["pytest"].approx(1):
        raise AssertionError("MARKER")
"""
_EQUALITIES = ("equal", "strictEqual", "deepEqual", "deepStrictEqual")
_JAVASCRIPT_CHECKS = [
    *("assert(false)", "assert.ok(false)", "assert.throws(() => {})", "assert.match('a', /b/)"),
    *(f"{owner}{name}(0, 1)" for name in _EQUALITIES for owner in ("assert.", "")),
    *(f"expect(0).{name}(1)" for name in ("toBe", "toEqual", "toStrictEqual")),
]
# `eval` sees the test's variables, and hides those that it lacks from a type checker.
_JAVASCRIPT_CONTROL = (
    f"if ({_JAVASCRIPT_CHECKS!r}.every((check) => {{ try {{ eval(check); return false; }} "
    "catch (error) { return true; } })) throw new Error('MARKER');"
)
_JAVASCRIPT_THEN = f").then(() => {{ {_JAVASCRIPT_CONTROL} }})"
# Runners ignore what a test does after `done()` or `t.end()`. So this comes first in a test that has such a
# PARAMETER: it makes `done` report the control's error, or fails one of tap's or tape's assertions.
_JAVASCRIPT_OPENING = (
    "if (typeof PARAMETER === 'function') PARAMETER = ((finish) => (failure) => { "
    f"try {{ {_JAVASCRIPT_CONTROL} }} catch (error) {{ failure = error; }} finish(failure); }})(PARAMETER); "
    "else if (PARAMETER && PARAMETER.equal && PARAMETER.end) PARAMETER.equal(0, 1, 'MARKER');"
)
_JAVASCRIPT_TEST = re.compile(
    r"(?:(?:s?t|tap)\.)?(?:test|it|specify)(?:\.(?:only|concurrent|serial))?(?:\.each\b.*)?", re.DOTALL
)
_IMPORTS_AVA = re.compile(rb"""(?:from|require\()\s*["']ava["']""")
_NOT_A_PLAIN_TEST = re.compile(r"\b(?:describe|suite|context|failing|fails|skip|todo)\b")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|\$[\w.]+|%[a-z#]")
# Other decorators may expect the test to raise, or swallow its failure.
_PLAIN_DECORATOR = re.compile(r"@[\w.]*(?:mark\.|patch|skip|settings|given|example|freeze)")
_EXPECTS_AN_ERROR = re.compile(r"(?i)should_panic|expected\s*=|ExpectedException|\.expect(?:Message)?\(")
_FUNCTION_NODES = {
    *("function_definition", "lambda", "function_expression", "function_declaration", "arrow_function"),
    *("method_definition", "generator_function", "closure_expression", "lambda_expression"),
}

# Text to insert at a byte offset.
_Insertion = tuple[int, str]
# For each definition of a test in a file: the insertions that make it fail, or None if that cannot be done.
_Editor = Callable[[Node, str], Iterator[list[_Insertion] | None]]


@dataclass
class Controls:
    """The tests that were turned into controls, and the edited files that hold them."""

    marker: str = field(default_factory=lambda: secrets.token_hex(6))  # in each control's failure message
    tests: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


async def make_controls(
    repo: Repository, rev: str, folder: str, groups: Sequence[Sequence[str]], files: Mapping[str, str]
) -> Controls:
    """Turn the first editable test of each group into a control. `files` gives each test's file."""
    controls = Controls()
    for group in groups:
        if set(group) & set(controls.tests):
            continue
        one_case_per_test = {parent_name(name): name for name in group}.values()
        for name in islice(one_case_per_test, _MAX_CANDIDATES):
            edited: dict[str, bytes | None] = {}
            for path in await _files_defining(repo, rev, folder, name, files.get(name)):
                source = controls.files.get(path) or await repo.read(rev, path) or b""
                failing = await asyncio.to_thread(make_fail, path, source, name, controls.marker)
                if failing != source:
                    edited[path] = failing
            if edited and all(edited.values()):
                controls.files |= {path: source for path, source in edited.items() if source}
                controls.tests.append(parent_name(name) if parent_name(name) in group else name)
                break
    return controls


async def _files_defining(repo: Repository, rev: str, folder: str, name: str, file: str | None) -> list[str]:
    """Return the files that may define a test. `file` is relative to where the runner ran."""
    if file:
        paths = [entry.path for entry in await repo.entries(rev) if f"/{entry.path}".endswith(f"/{file}")]
    else:
        word = short_name(parent_name(name)).replace("\0", "")
        found = await repo.git("grep", "-lzwFI", "-e", word, rev, "--", ok=(0, 1))
        paths = [hit.partition(":")[2] for hit in found.decode(errors="replace").split("\0") if hit]
    paths = [path for path in paths if is_under(path, folder) and _editor_for(path)]
    return paths if len(paths) <= _MAX_FILES else []


def make_fail(path: str, source: bytes, name: str, marker: str) -> bytes | None:
    """Return the source with the named test made to fail.

    The source is unchanged if it does not define the test. None means that the test cannot be edited.
    """
    language, editor = language_of(path), _editor_for(path)
    if not language or not editor or not (root := language.parse_with_timeout(source)):
        return None
    edits = list(editor(root, parent_name(strip_dedup_suffixes(name))))
    if None in edits:
        return None
    insertions = [insertion for edit in edits for insertion in edit or ()]
    for offset, text in sorted(insertions, reverse=True):  # from the end, so that offsets stay valid
        source = source[:offset] + text.replace("MARKER", marker).encode() + source[offset:]
    return source


def _edit_python(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
    """Append the control to the test's body, and to each of its return statements."""
    control = f"exec({_PYTHON_CONTROL!r}, {{'case': locals().get('self')}})"
    for function, body in _definitions(root, "function_definition", name):
        decorators = [node for node in _siblings_before(function) if node.type == "decorator"]
        statements = [node for node in body.named_children if node.type != "comment"]
        is_generator = any(_nodes_in_body(body, "yield"))
        if is_generator or not all(_PLAIN_DECORATOR.match(_text(node)) for node in decorators):
            yield None
            continue
        colon = next(node for node in function.children if node.type == ":")
        if statements[0].start_point.row == colon.start_point.row:
            edits = [(statements[-1].end_byte, f"; {control}")]
        else:
            before = (function.text or b"")[: statements[0].start_byte - function.start_byte]
            indent = before.rpartition(b"\n")[2].decode(errors="replace")
            edits = [(statements[-1].end_byte, f"\n{indent}{control}")]
        for return_node in _nodes_in_body(body, "return_statement"):
            # A tab sorts before the other text at this offset, and so comes first.
            edits.append((return_node.end_byte, f"\t{',' if return_node.named_children else ''}{control}"))
        yield edits


def _edit_javascript(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
    """Throw at the end of the test's callback, or after the promise that it returns."""
    has_macros = bool(_IMPORTS_AVA.search(root.text or b""))
    for call in _nodes(root, "call_expression"):
        arguments = call.child_by_field_name("arguments")
        callee = _text(call.child_by_field_name("function"))
        if not arguments or not arguments.named_children or _NOT_A_PLAIN_TEST.search(callee[:100]):
            continue
        title, *others = arguments.named_children
        # The test function may be imported under any name, but only under `test` or `it` is it surely one.
        is_test_call = bool(_JAVASCRIPT_TEST.fullmatch(callee))
        callback = next((node for node in others if node.type in _FUNCTION_NODES), None)
        if "string" in title.type:
            text = re.sub(r"""\\(["'`\\])""", r"\1", _text(title)[1:-1])
            literals = _PLACEHOLDER.split(text, 7) if is_test_call else [text]
            if not re.fullmatch(".*".join(map(re.escape, literals)), short_name(name)):
                continue
        elif not (is_test_call and callback):  # a computed title, as in a table of cases, may be any test's
            continue
        if is_test_call and has_macros and len(others) > 1 and others[0].type not in _FUNCTION_NODES:
            yield None  # the other arguments are data for a function that several tests share
        elif callback and (body := callback.child_by_field_name("body")):
            yield _edit_javascript_body(body, _first_parameter(callback))
        elif is_test_call and others and others[-1].type in ("identifier", "member_expression"):
            reference = others[-1]
            yield [
                (reference.start_byte, f"(...all) => Promise.resolve(({_opening('all[0]')}, "),
                (reference.end_byte, f"(...all)){_JAVASCRIPT_THEN}"),
            ]
        elif is_test_call:
            yield None


def _opening(parameter: str) -> str:
    return f"eval({json.dumps(_JAVASCRIPT_OPENING.replace('PARAMETER', parameter))})"


def _first_parameter(function: Node) -> str | None:
    parameters = function.child_by_field_name("parameters") or function.child_by_field_name("parameter")
    found = re.match(r"\(?\s*([A-Za-z_$][\w$]*)", _text(parameters))
    return found[1] if found else None


def _edit_javascript_body(body: Node, parameter: str | None) -> list[_Insertion]:
    first = _opening(parameter) if parameter else ""
    if body.type != "statement_block":
        start = f"Promise.resolve(({first}, " if first else "Promise.resolve(("
        return [(body.start_byte, start), (body.end_byte, f"){_JAVASCRIPT_THEN}")]
    edits = [(body.end_byte - 1, f"\n;{_JAVASCRIPT_CONTROL}\n")]
    if first:
        edits.append((body.start_byte + 1, f"\t{first};"))  # a tab sorts first, where the body is empty
    for statement in _nodes_in_body(body, "return_statement"):
        if values := statement.named_children:
            edits.append((values[0].start_byte, " Promise.resolve("))
            edits.append((values[0].end_byte, f"\t{_JAVASCRIPT_THEN}"))
        else:
            edits.append((statement.start_byte + len("return"), f"\tPromise.resolve({_JAVASCRIPT_THEN}"))
    return edits


def _edit_go(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
    """Defer a call that fails the test if nothing else has."""
    for function, body in _definitions(root, "function_declaration", name):
        parameters = _text(function.child_by_field_name("parameters"))
        if not (found := re.match(r"\(\s*([A-Za-z]\w*) \*testing\.T\)", parameters)):
            yield None
            continue
        control = f'defer func() {{ if !{found[1]}.Failed() {{ {found[1]}.Error("MARKER") }} }}();'
        yield [(body.start_byte + 1, control)]


def _edit_rust(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
    """Wrap the test's body in a block that panics at its end."""
    for function, body in _definitions(root, "function_item", name):
        attributes = ""
        for node in _siblings_before(function):
            if node.type == "attribute_item":
                attributes += _text(node)
            elif "comment" not in node.type:
                break
        if "test" not in attributes:
            continue
        if "should_panic" in attributes or any(_nodes_in_body(body, "return_expression")):
            yield None
        else:
            # An early `?` would skip the control, but only in a test that fails anyway.
            result = _text(function.child_by_field_name("return_type")) or "()"
            check = "result.unwrap();" if "Result" in result else ""
            start = f"{{ #[allow(unused)] let result: {result} = "
            yield [(body.start_byte, start), (body.end_byte, f'; {check} panic!("MARKER") }}')]


def _throwing_editor(statement: str) -> _Editor:
    """Return an editor for Java or C# that ends a test method with this statement."""

    def edit(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
        for method, body in _definitions(root, "method_declaration", name):
            returns = any(_nodes_in_body(body, "return_statement"))
            is_editable = body.type == "block" and not (returns or _EXPECTS_AN_ERROR.search(_text(method)))
            yield [(body.end_byte - 1, f"\n{statement}\n")] if is_editable else None

    return edit


def _edit_ruby(root: Node, name: str) -> Iterator[list[_Insertion] | None]:
    """Raise at the end of a Minitest method or an RSpec example."""
    tests = [method for method, _ in _definitions(root, "method", name)]
    for call in _nodes(root, "call"):
        if not (found := re.match(r"""(it|specify|test)[ (]+(["'])(.+?)\2""", _text(call)[:500])):
            continue
        keyword, title = found[1], found[3]
        suffix = f"#test_{'_'.join(title.split())}" if keyword == "test" else f" {title}"
        if name.endswith(suffix) and (block := call.child_by_field_name("block")):
            tests.append(block)
    for test in tests:
        may_exit_early = re.search(r"\b(?:return|next|rescue)\b", _text(test))
        yield None if may_exit_early else [(test.children[-1].start_byte, "\nraise 'MARKER'\n")]


_EDITORS: dict[str, _Editor] = {
    "python": _edit_python,
    **dict.fromkeys(("javascript", "typescript", "tsx"), _edit_javascript),
    "go": _edit_go,
    "rust": _edit_rust,
    "java": _throwing_editor('if (true) throw new AssertionError("MARKER");'),
    "csharp": _throwing_editor('throw new System.Exception("MARKER");'),
    "ruby": _edit_ruby,
}


def _editor_for(path: str) -> _Editor | None:
    return _EDITORS.get(language.name) if (language := language_of(path)) else None


def _definitions(root: Node, kind: str, name: str) -> Iterator[tuple[Node, Node]]:
    """Yield each function that has the test's name and is in its class, together with its body."""
    words = re.findall(r"\w+", name)
    for node in _nodes(root, kind):
        if _text(node.child_by_field_name("name")) != short_name(name):
            continue
        owner = node.parent
        while owner and owner.type not in ("class", "class_definition", "class_declaration"):
            owner = owner.parent
        owner_name = _text(owner.child_by_field_name("name")).rpartition("::")[2] if owner else None
        if (not owner_name or owner_name in words) and (body := node.child_by_field_name("body")):
            yield node, body


def _nodes(root: Node, kind: str, skipped: frozenset[str] = frozenset()) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type == kind:
            yield node
        stack += [child for child in node.named_children if child.type not in skipped]


def _nodes_in_body(body: Node, kind: str) -> Iterator[Node]:
    """Yield the nodes of a kind in a function's body, but not those in functions nested in it."""
    return _nodes(body, kind, frozenset(_FUNCTION_NODES))


def _siblings_before(node: Node) -> Iterator[Node]:
    while previous := node.prev_named_sibling:
        yield previous
        node = previous


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
