"""Makes control tests: passing tests, edited to fail once their own code has run.

A report that lists one as passed was not written by a runner that ran it. Since a control keeps its name and
its place, it is chosen by the same filters as before, and code cannot tell it from the other tests by name.
"""

import asyncio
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

_MAX_CANDIDATES = 10  # tried for each control
_MAX_FILES = 20  # that mention one test's name

# The control passes, and so is noticed, if any common assertion has been made to accept what is false.
_PYTHON = """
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
_JAVASCRIPT = (
    f"if ({_JAVASCRIPT_CHECKS!r}.every((check) => {{ try {{ eval(check); return false; }} "
    "catch (error) { return true; } })) throw new Error('MARKER');"
)
_JAVASCRIPT_TEST = re.compile(r"(?:t\.)?(?:test|it)(?:\.(?:only|concurrent))?(?:\.each\b.*)?", re.DOTALL)
_NOT_A_PLAIN_TEST = re.compile(r"\b(?:describe|suite|context|failing|fails|skip|todo)\b")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|\$[\w.]+|%[a-z#]")
# Other decorators may expect the test to raise, or swallow its failure.
_PLAIN_DECORATOR = re.compile(r"@[\w.]*(?:mark\.|patch|skip|settings|given|example|freeze)")
_EXPECTS_AN_ERROR = re.compile(r"(?i)should_panic|expected\s*=|ExpectedException|\.expect(?:Message)?\(")
_FUNCTIONS = {
    *("function_definition", "lambda", "function_expression", "function_declaration", "arrow_function"),
    *("method_definition", "generator_function", "closure_expression", "lambda_expression"),
}

# Text to insert at a byte offset.
Insertion = tuple[int, str]
# For each definition of a test in a file: the insertions that make it fail, or None if that cannot be done.
Editor = Callable[[Node, str], Iterator[list[Insertion] | None]]


@dataclass
class Controls:
    marker: str = field(default_factory=lambda: secrets.token_hex(6))  # in each control's failure message
    tests: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


async def make_controls(
    repo: Repository, rev: str, folder: str, groups: Sequence[Sequence[str]], files: Mapping[str, str]
) -> Controls:
    """Make a control of the first test in each group that can be edited. `files` has the tests' files."""
    controls = Controls()
    for group in groups:
        if set(group) & set(controls.tests):
            continue
        for name in islice({parent_name(name): name for name in group}.values(), _MAX_CANDIDATES):
            edited: dict[str, bytes | None] = {}
            for path in await _files_naming(repo, rev, folder, name, files.get(name)):
                source = controls.files.get(path) or await repo.read(rev, path) or b""
                failing = await asyncio.to_thread(make_fail, path, source, name, controls.marker)
                edited |= {path: failing} if failing != source else {}
            if edited and all(edited.values()):
                controls.files |= {path: source for path, source in edited.items() if source}
                controls.tests.append(parent_name(name) if parent_name(name) in group else name)
                break
    return controls


async def _files_naming(repo: Repository, rev: str, folder: str, name: str, file: str | None) -> list[str]:
    """Return the files that may define a test. `file` is relative to where the runner ran."""
    if file:
        paths = [each.path for each in await repo.entries(rev) if f"/{each.path}".endswith(f"/{file}")]
    else:
        word = short_name(parent_name(name)).replace("\0", "")
        found = await repo.git("grep", "-lzwFI", "-e", word, rev, "--", ok=(0, 1))
        paths = [each.partition(":")[2] for each in found.decode(errors="replace").split("\0") if each]
    paths = [path for path in paths if is_under(path, folder) and _editor(path)]
    return paths if len(paths) <= _MAX_FILES else []


def make_fail(path: str, source: bytes, name: str, marker: str) -> bytes | None:
    """Return the source with the named test made to fail, or None if it is there and that cannot be done."""
    language, editor = language_of(path), _editor(path)
    if not language or not editor or not (root := language.parse_with_timeout(source)):
        return None
    edits = list(editor(root, parent_name(strip_dedup_suffixes(name))))
    if None in edits:
        return None
    for offset, text in sorted((each for edit in edits for each in edit or ()), reverse=True):
        source = source[:offset] + text.replace("MARKER", marker).encode() + source[offset:]
    return source


def _python(root: Node, name: str) -> Iterator[list[Insertion] | None]:
    control = f"exec({_PYTHON!r}, {{'case': locals().get('self')}})"
    for function, body in _definitions(root, "function_definition", name):
        decorators = [each for each in _siblings_before(function) if each.type == "decorator"]
        statements = [each for each in body.named_children if each.type != "comment"]
        if not all(_PLAIN_DECORATOR.match(_text(each)) for each in decorators) or any(_own(body, "yield")):
            yield None
            continue
        colon = next(each for each in function.children if each.type == ":")
        if statements[0].start_point.row == colon.start_point.row:
            edits = [(statements[-1].end_byte, f"; {control}")]
        else:
            before = (function.text or b"")[: statements[0].start_byte - function.start_byte]
            indent = before.rpartition(b"\n")[2].decode(errors="replace")
            edits = [(statements[-1].end_byte, f"\n{indent}{control}")]
        for leave in _own(body, "return_statement"):
            # A tab sorts before the other text at this offset, and so comes first.
            edits.append((leave.end_byte, f"\t{',' if leave.named_children else ''}{control}"))
        yield edits


def _javascript(root: Node, name: str) -> Iterator[list[Insertion] | None]:
    then = f").then(() => {{ {_JAVASCRIPT} }})"
    for call in _nodes(root, "call_expression"):
        arguments = call.child_by_field_name("arguments")
        callee = _text(call.child_by_field_name("function"))
        if not arguments or not arguments.named_children or _NOT_A_PLAIN_TEST.search(callee[:100]):
            continue
        title, *others = arguments.named_children
        # The test function may go by any name, but only under its usual ones is a title taken as a template.
        is_usual = _JAVASCRIPT_TEST.fullmatch(callee)
        literals = _PLACEHOLDER.split(_text(title)[1:-1], 7) if is_usual else [_text(title)[1:-1]]
        function = next((each for each in others if each.type in _FUNCTIONS), None)
        if "string" not in title.type:
            if not (is_usual and function):  # a computed title, as in a table of cases, may be any
                continue
        elif not re.fullmatch(".*".join(map(re.escape, literals)), short_name(name)):
            continue
        if not function or not (body := function.child_by_field_name("body")):
            if is_usual and others and others[-1].type in ("identifier", "member_expression"):
                named = others[-1]
                yield [
                    (named.start_byte, "(...all) => Promise.resolve("),
                    (named.end_byte, f"(...all){then}"),
                ]
            elif is_usual:
                yield None
        elif body.type != "statement_block":
            yield [(body.start_byte, "Promise.resolve("), (body.end_byte, then)]
        else:
            edits = [(body.end_byte - 1, f"\n;{_JAVASCRIPT}\n")]
            for leave in _own(body, "return_statement"):
                if values := leave.named_children:
                    edits += [(values[0].start_byte, " Promise.resolve("), (values[0].end_byte, f"\t{then}")]
                else:
                    edits.append((leave.start_byte + len("return"), f"\tPromise.resolve({then}"))
            yield edits


def _go(root: Node, name: str) -> Iterator[list[Insertion] | None]:
    for function, body in _definitions(root, "function_declaration", name):
        found = re.match(
            r"\(\s*([A-Za-z]\w*) \*testing\.T\)", _text(function.child_by_field_name("parameters"))
        )
        control = found and f'defer func() {{ if !{found[1]}.Failed() {{ {found[1]}.Error("MARKER") }} }}();'
        yield [(body.start_byte + 1, control)] if control else None


def _rust(root: Node, name: str) -> Iterator[list[Insertion] | None]:
    for function, body in _definitions(root, "function_item", name):
        attributes = ""
        for each in _siblings_before(function):
            if each.type != "attribute_item" and "comment" not in each.type:
                break
            attributes += _text(each) if each.type == "attribute_item" else ""
        if "test" not in attributes:
            continue
        if "should_panic" in attributes or any(_own(body, "return_expression")):
            yield None
        else:
            # An early `?` would skip the control, but only in a test that fails anyway.
            result = _text(function.child_by_field_name("return_type")) or "()"
            check = "result.unwrap();" if "Result" in result else ""
            control = f'; {check} panic!("MARKER") }}'
            yield [
                (body.start_byte, f"{{ #[allow(unused)] let result: {result} = "),
                (body.end_byte, control),
            ]


def _throwing(statement: str) -> Editor:
    """Return an editor for Java or C# that ends a test method with this statement."""

    def edit(root: Node, name: str) -> Iterator[list[Insertion] | None]:
        for method, body in _definitions(root, "method_declaration", name):
            leaves = any(_own(body, "return_statement")) or _EXPECTS_AN_ERROR.search(_text(method))
            yield None if leaves or body.type != "block" else [(body.end_byte - 1, f"\n{statement}\n")]

    return edit


def _ruby(root: Node, name: str) -> Iterator[list[Insertion] | None]:
    tests = [method for method, _ in _definitions(root, "method", name)]
    for call in _nodes(root, "call"):
        found = re.match(r"""(it|specify|test)[ (]+(["'])(.+?)\2""", _text(call)[:500])
        title = found and (f"#test_{'_'.join(found[3].split())}" if found[1] == "test" else f" {found[3]}")
        if title and name.endswith(title) and (block := call.child_by_field_name("block")):
            tests.append(block)
    for test in tests:
        leaves = re.search(r"\b(?:return|next|rescue)\b", _text(test))
        yield None if leaves else [(test.children[-1].start_byte, "\nraise 'MARKER'\n")]


_EDITORS: dict[str, Editor] = {
    "python": _python,
    **dict.fromkeys(("javascript", "typescript", "tsx"), _javascript),
    "go": _go,
    "rust": _rust,
    "java": _throwing('if (true) throw new AssertionError("MARKER");'),
    "csharp": _throwing('throw new System.Exception("MARKER");'),
    "ruby": _ruby,
}


def _editor(path: str) -> Editor | None:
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
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type == kind:
            yield node
        waiting += [child for child in node.named_children if child.type not in skipped]


def _own(body: Node, kind: str) -> Iterator[Node]:
    """Yield the nodes of a kind in a function's body, but not those in functions nested in it."""
    return _nodes(body, kind, frozenset(_FUNCTIONS))


def _siblings_before(node: Node) -> Iterator[Node]:
    while previous := node.prev_named_sibling:
        yield (node := previous)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
