from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pullwright.code
from pullwright.code.extraction import extract_facts
from pullwright.code.languages import LANGUAGES, language_of, parse_with_timeout
from pullwright.code.records import build_record, parse_definitions, parse_facts, split_into_chunks
from pullwright.code.syntax import find_new_syntax_error
from tests.code.samples import SAMPLES

SIGNATURES = {
    "a.py": "def get(self, key: str, default=None) -> str",
    "a.js": "get(key, fallback)",
    "a.ts": "get(key: string, fallback?: T): T",
    "a.tsx": "get(key: string, fallback?: string)",
    "a.go": "func (c *Cache[T]) get(key string, fallback T) T",
    "a.rs": "pub fn get(&self, key: &str, fallback: T) -> T",
    "A.java": "public String get(String key, String fallback)",
    "a.c": "const char *get(struct Cache *cache, const char *key)",
    "a.cpp": "const Value &Cache::get(const Key &key, int fallback)",
    "a.rb": "def get(key, fallback = nil)",
    "A.cs": "public string get(string key, string fallback)",
    "a.php": "public function get(string $key, $fallback = null): string",
}


def names(path, text):
    return [f"{each.kind} {each.name}" for each in parse_facts(path, text).definitions]


def test_every_language_has_a_query_and_a_sample():
    queries = {file.stem for file in Path(pullwright.code.__file__).parent.glob("queries/*.scm")}
    assert queries == {each.name for each in LANGUAGES} == {language_of(path).name for path in SAMPLES}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("path", SAMPLES)
def test_a_definition_has_its_kind_name_lines_signature_and_doc(path, ending):
    facts = parse_facts(path, SAMPLES[path].replace("\n", ending))
    [found] = [each for each in facts.definitions if each.short_name == "get"]
    assert (found.kind, found.name) == (("function", "get") if path == "a.c" else ("method", "Cache.get"))
    assert (found.first, found.line, found.signature_end, found.last) == (4, 5, 6, 9)
    assert (found.signature, found.doc) == (SIGNATURES[path], "Finds a value.")


@pytest.mark.parametrize("path", SAMPLES)
def test_references_are_whole_identifiers_in_code(path):
    references = parse_facts(path, SAMPLES[path]).references
    assert references["lookup"] == [9 if path == "a.py" else 8]
    assert not {"absent", "get"} & references.keys()


@pytest.mark.parametrize(
    ("path", "imported", "exports"),
    [
        ("a.py", "os", ["LIMIT", "Cache"]),
        ("a.js", "os", ["LIMIT", "Cache"]),
        ("a.ts", "os", ["Store", "Cache"]),
        ("a.tsx", "os", ["View", "Cache"]),
        ("a.go", "os", ["Cache", "Limit"]),
        ("a.rs", "std::fs", ["Cache"]),
        ("A.java", "java.util.Map", ["Cache"]),
        ("a.c", "<stdio.h>", ["LIMIT", "Cache", "get"]),
        ("a.cpp", "<map>", ["Cache"]),
        ("a.rb", "json", ["LIMIT", "Cache"]),
        ("A.cs", "System", ["Cache"]),
        ("a.php", "Other\\Thing", ["Cache"]),
    ],
)
def test_imports_and_exports_are_extracted(path, imported, exports):
    links = parse_facts(path, SAMPLES[path]).links
    assert (links.imports, links.exports) == ([imported], exports)


@pytest.mark.parametrize(
    ("path", "text", "fields", "constants"),
    [
        ("a.py", "class P:\n    x = 1\n    y: int\n", "x y", ""),
        ("a.js", "class P { x = 1; static y; go = () => 1 }", "x y", ""),
        ("a.ts", "class P { x = 1; go = () => 1 }\ninterface P { y: T }\nenum E { A, B = 2 }", "x y", "A B"),
        ("a.go", "package a\ntype P struct {\n x, y int\n Base\n}\n", "x y", ""),
        ("a.rs", "struct P { pub x: i32 }\nenum E { A, B(u8) }", "x", "A B"),
        ("A.java", "class P { int x; }\nenum E { A }\ninterface E { int B = 1; }", "x", "A B"),
        ("a.c", "struct P { int x, *y, z[4], **w, (*f)(int); };\nenum E { A, B = 2 };", "x y z w f", "A B"),
        ("a.cpp", "class P { int x; T &y; void go(); T *to(); };\nenum class E { A };", "x y", "A"),
        ("a.rb", "class P\n  attr_reader :x, :y\n  validates :z\nend\n", "x y", ""),
        ("A.cs", "class P { int x; event H y; }\nenum E { A, B = 2 }", "x y", "A B"),
        ("a.php", "<?php\nclass P { private int $x = 1, $y; }\nenum E { case A; }", "x y", "A"),
    ],
)
def test_fields_and_enum_members_are_definitions(path, text, fields, constants):
    assert [name for name in names(path, text) if name.startswith(("field", "constant"))] == [
        *(f"field P.{name}" for name in fields.split()),
        *(f"constant E.{name}" for name in constants.split()),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("class UI_API Box { public: void draw() {} };", ["class Box", "method Box.draw"]),
        ("class UI_API Box final\n  : public Base { void draw(); };", ["class Box", "prototype Box.draw"]),
        ("class URL final { int port; };", ["class URL", "field URL.port"]),
        ("void run() { Lock lock(mutex); }", ["function run"]),
        ("namespace net { const int kPort = 1; }", ["module net", "variable net.kPort"]),
    ],
)
def test_ambiguous_cpp_declarations_get_the_right_kind(text, expected):
    assert names("a.h", text) == expected
    assert parse_definitions("a.h", text) == parse_facts("a.h", text).definitions


def test_a_parse_that_times_out_gives_no_definitions_and_no_error(monkeypatch):
    monkeypatch.setattr("pullwright.code.languages.thread_time", count(step=100).__next__)
    assert parse_definitions("a.js", SAMPLES["a.js"]) == []
    assert find_new_syntax_error("a.js", "f();", "f(;") is None


def test_a_tree_that_was_parsed_in_time_can_be_queried_later(monkeypatch):
    ruby, source = language_of("a.rb"), b"class A\n  attr_reader :x\nend\n"
    root = parse_with_timeout(ruby.grammar, source)
    monkeypatch.setattr("pullwright.code.languages.thread_time", lambda: 1e9)
    assert [each.name for each in extract_facts(ruby, source, root).definitions] == ["A", "A.x"]


def test_very_deeply_nested_nodes_are_skipped():
    text = "(" * 3000 + "deep" + ")" * 3000 + ";\nshallow;\n"
    assert parse_facts("a.js", text).references == {"shallow": [2]}


def test_commonjs_exports_and_prototype_methods_are_extracted():
    text = """
        const fs = require("fs");
        function Queue() {}
        Queue.prototype.push = function (item) {};
        exports.drain = async () => {};
        module.exports = { Queue };
    """
    assert names("a.js", text) == ["function Queue", "method Queue.push", "function drain"]
    assert parse_facts("a.js", text).links == (["fs"], ["drain", "Queue"], [], "javascript")


def test_python_exports_follow_dunder_all_and_a_script_is_detected_by_its_shebang():
    assert parse_facts("a.py", "__all__ = ['b']\ndef a(): pass\ndef b(): pass\n").links.exports == ["b"]
    assert names("bin/tool", "#!/usr/bin/env python3\ndef main():\n  def inner(): pass\n") == [
        "function main",
        "function main.inner",
    ]


def test_definitions_around_a_syntax_error_are_kept():
    found = names("a.py", "def before(): pass\n\nx = = 1\n\ndef after(): pass\n")
    assert {"function before", "function after"} <= set(found)


def test_chunks_follow_definitions_and_hold_every_line_once():
    text = "import os\nclass A:\n    def a(self):\n        pass\n    def long(self):\n" + "        b()\n" * 99
    facts = parse_facts("a.py", text)
    chunks = [chunk for chunk, _ in split_into_chunks(text.splitlines(), facts.definitions)]
    assert [(chunk.first, chunk.last, chunk.definition) for chunk in chunks] == [
        *((1, 1, None), (2, 2, 0), (3, 4, 1), (5, 54, 2), (55, 104, 2)),
    ]


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 250), st.integers(0, 60), st.binary(max_size=8))
def test_a_mangled_file_still_gives_a_record(path, start, length, junk):
    data = SAMPLES[path].encode()
    mangled = data[:start] + junk + data[start + length :]
    record = build_record(path, mangled)
    assert record.left_out == "binary" or record.texts


def test_a_macro_before_a_class_name_is_no_syntax_error():
    widget = "class EXPORT Widget : public Base {\n public:\n  int size() const;\n};\n"
    assert find_new_syntax_error("a.h", "", widget) is None
    assert find_new_syntax_error("a.h", widget, widget.replace("size()", "size(")).line == 3
