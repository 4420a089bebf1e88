"""The languages that are parsed. To add one, add an entry here and `queries/<name>.scm`."""

import math
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from time import thread_time
from typing import Literal

import tree_sitter

from pullwright.code.notebooks import is_notebook, kernel_language
from pullwright.input_limits import MAX_PARSED_BYTES

# Recovering from errors can take a grammar quadratic time. Valid code takes a tenth of this.
_BASE_TIMEOUT_SECONDS, _TIMEOUT_SECONDS_PER_BYTE = 0.5, 4e-6
_READ_CHUNK_BYTES = 512


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: str
    grammar: str  # `module` or `module:function`
    imports: Literal["dotted", "paths", "includes", "folders", "modules", "namespaces"]  # see import_graph.py
    # What a file exports if its query marks nothing: the outermost definitions whose name, a tab and
    # signature match this. None: nothing.
    public: str | None = ""
    interpreter: str | None = None  # as in a script's first line
    # What misleads the grammar: the pattern's one group is hidden from it.
    misleading: bytes | None = None

    def parse(self, source: bytes) -> tree_sitter.Tree:
        """Parse UTF-8 source with no time limit. A syntax error gives a tree too."""
        return tree_sitter.Parser(load_grammar(self.grammar)).parse(self._blank_misleading_text(source))

    def parse_with_timeout(self, source: bytes) -> tree_sitter.Node | None:
        return parse_with_timeout(self.grammar, self._blank_misleading_text(source))

    def _blank_misleading_text(self, source: bytes) -> bytes:
        """Replace what misleads the grammar with spaces, so that every byte keeps its place."""
        if not self.misleading:
            return source
        blanked = bytearray(source)
        for match in re.finditer(self.misleading, source):
            blanked[match.start(1) : match.end(1)] = b" " * len(match[1])
        return bytes(blanked)


_NOT_STATIC = r"(?!.*\bstatic\b)"
# `class EXPORT Widget {` would read as a function.
_CLASS_MACRO = rb"(?m)^[ \t]*(?:class|struct) +([A-Z][A-Z0-9_]+) +(?!final\b)\w+\s*(?:final\s*)?[:{]"
LANGUAGES = (
    Language("python", ".py .pyi .pyw", "tree_sitter_python", "dotted", "[^_]", "python"),
    Language("javascript", ".js .jsx .mjs .cjs", "tree_sitter_javascript", "paths", None, "node"),
    Language("typescript", ".ts .mts .cts", "tree_sitter_typescript:language_typescript", "paths", None),
    Language("tsx", ".tsx", "tree_sitter_typescript:language_tsx", "paths", None),
    Language("go", ".go", "tree_sitter_go", "folders", "[A-Z]"),
    Language("rust", ".rs", "tree_sitter_rust", "modules", None),
    Language("java", ".java", "tree_sitter_java", "namespaces", None),
    Language("c", ".c", "tree_sitter_c", "includes", _NOT_STATIC),
    # A header may be either, and the C++ grammar reads nearly all C.
    Language(
        "cpp",
        ".cc .cpp .cxx .h .hh .hpp .hxx",
        "tree_sitter_cpp",
        "includes",
        _NOT_STATIC,
        misleading=_CLASS_MACRO,
    ),
    Language("ruby", ".rb .rake .gemspec", "tree_sitter_ruby", "includes", interpreter="ruby"),
    Language("csharp", ".cs", "tree_sitter_c_sharp", "namespaces", r".*\bpublic\b"),
    Language("php", ".php", "tree_sitter_php:language_php", "namespaces", interpreter="php"),
)
_BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes.split()}


def language_of(path: str, first_line: str = "") -> Language | None:
    """Return a file's language, by its suffix or `#!` line. For a notebook, pass its script's first line."""
    if is_notebook(path):
        return next((each for each in LANGUAGES if each.name == kernel_language(first_line)), None)
    name = path.rpartition("/")[2].lower()
    if "." in name[1:]:
        return _BY_SUFFIX.get(name[name.rindex(".") :])
    named = (each for each in LANGUAGES if each.interpreter and each.interpreter in first_line)
    return next(named, None) if first_line.startswith("#!") else None


@cache
def load_grammar(grammar: str) -> tree_sitter.Language:
    module, _, function = grammar.partition(":")
    return tree_sitter.Language(getattr(import_module(module), function or "language")())


def parse_with_timeout(grammar: str, source: bytes) -> tree_sitter.Node | None:
    """Parse source, or return None if it is too large or takes too long.

    This is for a process that has other work: reading in chunks lets its other threads run.
    """
    if len(source) > MAX_PARSED_BYTES:
        return None
    deadline = thread_time() + _BASE_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_BYTE * len(source)
    timed_out = False

    def read(offset: int, _: tree_sitter.Point) -> bytes:
        nonlocal timed_out
        timed_out = timed_out or thread_time() > deadline
        return b"" if timed_out else source[offset : offset + _READ_CHUNK_BYTES]

    tree = tree_sitter.Parser(load_grammar(grammar)).parse(read)
    deadline = math.inf  # the tree keeps `read`, and a query gets the text that it compares from it
    return None if timed_out else tree.root_node
