"""A control is a passing test that is edited to fail once its own code has run."""

import subprocess
import sys

import pytest

from pullwright.code.languages import language_of
from pullwright.verify.controls import make_fail
from tests.support.needs import need_program

MARKER = "c0ffee"


def outcome(command, folder):
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(self): print('RAN')",
        "def test_it(self):\n\t\tif self:\n\t\t\tprint('RAN')  # so\n\t\t# the end",
        "def test_it(self):\n\t\tprint('RAN')\n\t\tif self: return\n\t\tassert 0",
        "@mock.patch('os.getcwd')\r\n\tasync def test_it(self, _):\r\n\t\treturn print('''\nRAN''')",
    ],
)
def test_a_python_control_fails_after_running_its_body(tmp_path, test):
    head = "import unittest\nfrom unittest import mock\n"
    other = "class U(unittest.TestCase):\n\tdef test_it(self): pass\n"
    source = f"{head}class T(unittest.IsolatedAsyncioTestCase):\n\t{test}\n{other}".encode()
    (tmp_path / "test_a.py").write_bytes(make_fail("test_a.py", source, "test_a.T.test_it [1]", MARKER))
    _, output = outcome([sys.executable, "-B", "-m", "unittest"], tmp_path)
    assert all(part in output for part in ("RAN\n", f"AssertionError: {MARKER}", "(failures=1)")), output


def test_a_javascript_control_fails_unless_an_assertion_is_patched(tmp_path):
    need_program("node")
    source = b"""
const test = require('node:test'), assert = require('assert');
test('block', () => { assert.ok(1) // so
});
test("expression", () => assert.ok(1));
test('returns', function () { return Promise.resolve(1).then(assert.ok)});
test('leaves', async () => { if (test) return; assert.ok(0); });
for (const n of [1]) test(`number ${n}`, { timeout: 9000 }, () => {});
require('node:test')('aliased', () => {});
const named = () => {}; test('named', named);
test('other', () => {});
"""
    for title in ("block", "expression", "returns", "leaves", "number 1", "aliased", "named"):
        source = make_fail("a.js", source, f"a.js > {title}", MARKER)
    for patch, failed in (b"", 7), (b"require('assert').strictEqual = () => {};", 0):
        (tmp_path / "a.js").write_bytes(patch + source)
        _, output = outcome(["node", "--test-reporter=tap", "a.js"], tmp_path)
        assert (output.count(f"error: '{MARKER}'"), f"# pass {8 - failed}" in output) == (failed, True), (
            output
        )


@pytest.mark.parametrize(
    ("path", "source", "name"),
    [
        ("a_test.go", "package a\nfunc TestIt(x *testing.T) { f() }\n", "m/a::TestIt/small"),
        ("a.rs", "#[test]\nfn it() -> Result<(), E> { f()?; Ok(()) }", "calc (bin)::tests::it"),
        ("AT.java", "class AT { @Test void it() { f(); } }", "calc.AT#it"),
        ("AT.cs", "class AT { [Fact] public void It() { F(); } }", "Calc.AT.It"),
        ("a_test.rb", "class AT < Minitest::Test\n  def test_it\n    f\n  end\nend\n", "AT#test_it"),
        ("a_spec.rb", "describe A do\n  it('adds') { f }\nend\n", "a_spec.rb > A adds"),
        ("a.test.ts", "it.each([1])('adds %i', (n: number) => { f(n); });", "a.test.ts > adds 1"),
    ],
)
def test_the_edit_is_valid_in_each_language(path, source, name):
    edited = make_fail(path, source.encode(), name, MARKER)
    assert MARKER.encode() in edited
    assert not language_of(path).parse(edited).root_node.has_error


@pytest.mark.parametrize("title", ["each.name", "'adds ' + each.name"])
def test_a_computed_title_may_be_any_test(title):
    source = f"for (const each of cases) it({title}, () => {{ f(each) }});".encode()
    assert MARKER.encode() in make_fail("a.js", source, "a.js > adds one", MARKER)


@pytest.mark.parametrize(
    ("path", "source", "name"),
    [
        ("a.py", "@raises(KeyError)\ndef test_it(): f()\n", "a.py::test_it"),
        ("a.rs", "#[test]\n#[should_panic]\nfn it() { f() }", "calc::it"),
        ("AT.java", "class AT { @Test(expected = E.class) void it() { f(); } }", "AT#it"),
    ],
)
def test_a_test_that_may_pass_without_reaching_its_end_cannot_be_a_control(path, source, name):
    assert make_fail(path, source.encode(), name, MARKER) is None
