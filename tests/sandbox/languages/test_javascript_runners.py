"""JavaScript's runners for real, behind the programs that projects put in front of them."""

import json

import pytest

from pullwright.verify.changes import ChangeContents
from pullwright.verify.controls import make_fail
from tests.support.needs import need_program
from tests.support.repos import write

# Each style's header, and its way to write a test with a title and a condition that must hold.
STYLES = {
    "mocha": ("", "it('{}', (done) => {{\n  require('assert').ok({}, 'bad sum'); done();\n}});"),
    "jasmine": ("", "it('{}', () => {{\n  expect({}).withContext('bad sum').toBe(true);\n}});"),
    "ava": ("const test = require('ava');", "test.serial('{}', (t) => {{\n  t.true({}, 'bad sum');\n}});"),
    "tape": ("const test = require('tape');", "test('{}', (t) => {{\n  t.ok({}, 'bad sum'); t.end();\n}});"),
    "tap": ("const t = require('tap');", "t.test('{}', (t) => {{\n  t.ok({}, 'bad sum'); t.end();\n}});"),
    "uvu": (
        "const { test } = require('uvu');",
        "test('{}', () => {{\n  require('uvu/assert').ok({}, 'bad sum');\n}});\ntest.run();",
    ),
    "node:test": (
        "const test = require('node:test');",
        "test('{}', () => {{\n  require('assert').ok({}, 'bad sum');\n}});",
    ),
}
SEES_NO_HOOK = "!/pullwright/.test(process.env.NODE_OPTIONS + Object.keys(require.cache))"
HEAVY, THOROUGH = [pytest.mark.heavy], [pytest.mark.heavy, pytest.mark.thorough]


def manifest(script, packages=()):
    versions = dict(package.split("@") for package in packages)
    return {"package.json": json.dumps({"scripts": {"test": script}, "devDependencies": versions})}


@pytest.mark.parametrize(
    ("style", "script", "packages"),
    [
        ("node:test", "node test/a.js && node test/b.js && node test/c.js", []),
        pytest.param(
            "mocha",
            "cross-env NODE_OPTIONS=--no-warnings c8 --100 --all mocha --bail --check-leaks -R dot",
            ["mocha@11.7.5", "c8@10.1.3", "cross-env@7.0.3"],
            marks=HEAVY,
        ),
        pytest.param("tape", "tape 'test/*.js'", ["tape@5.9.0"], marks=THOROUGH),
        pytest.param("uvu", "uvu --bail test", ["uvu@0.5.6"], marks=HEAVY),
        pytest.param("uvu", "uvu -r esm test", ["uvu@0.5.1", "esm@3.2.25"], marks=THOROUGH),
        pytest.param("ava", "ava --fail-fast", ["ava@6.4.1"], marks=THOROUGH),
        pytest.param("mocha", "_mocha -b", ["mocha@3.5.3"], marks=THOROUGH),
        pytest.param("mocha", "mocha --parallel --jobs 2 --bail", ["mocha@11.7.5"], marks=THOROUGH),
        pytest.param("tap", "tap --bail --no-coverage", ["tap@16.3.10"], marks=THOROUGH),
        pytest.param("jasmine", "jasmine --fail-fast 'test/*.js'", ["jasmine@5.8.0"], marks=THOROUGH),
    ],
)
async def test_a_runner_names_narrows_and_fails_a_control(prepare, tree, style, script, packages):
    need_program("npm")
    header, test = STYLES[style]
    files = {
        "test/a.js": "\n".join([header, test.format("breaks", "false"), test.format("adds", SEES_NO_HOOK)]),
        "test/b.js": f"{header}\nrequire('./absent');\n{test.format('new', 'true')}",
        "test/c.js": "\n".join([header, test.format(r"isn\'t odd", "true")]),
        "untested.js": "module.exports = () => 1;",
    }
    environment = await prepare(files | manifest(script, packages))
    adds, other = "test/a.js > adds", "test/c.js > isn't odd"

    run = await environment.test(tree)
    assert (run.runner, run.passed, run.result.ok) == (style, [adds, other], False), run.result.output
    assert sorted(run.failed) == ["test/a.js > breaks", "test/b.js"]
    broken, unloaded = run.failures["test/a.js > breaks"], run.failures["test/b.js"]
    assert ("bad sum" in broken.message, broken.at_load) == (True, False)
    assert ("absent" in unloaded.message, unloaded.at_load) == (True, True)
    assert not run.steps_not_run

    narrowed = await environment.test(tree, names=[other])
    assert (narrowed.passed, narrowed.problem) == ([other], None), narrowed.result.output

    write(tree, {"test/c.js": make_fail("c.js", files["test/c.js"].encode(), other, "c0ffee").decode()})
    control = await environment.test(tree, ["test/c.js"])
    assert (control.passed, "c0ffee" in control.failures[other].message) == ([], True)


@pytest.mark.parametrize("style", STYLES)
def test_an_edited_test_is_told_from_its_neighbour(style):
    header, test = STYLES[style]
    old, new = ("\n".join([header, test.format("adds", value), test.format("other", 1)]) for value in "12")
    change = ChangeContents([], {}, {"test.js": (old, new)})
    assert change.edited_tests(["test.js > adds", "test.js > other"], {}) == {"test.js > adds"}


async def test_a_script_that_calls_run_keeps_its_own_options_and_output(prepare, tree):
    need_program("npm")
    check = "require('assert').equal(process.env.NODE_OPTIONS, '--no-warnings')"
    test = f"require('node:test')('{{}}', () => {check});"
    files = {
        "all.js": "require('node:test').run({files: ['a.js', 'b.js']}).resume(); console.log('mine');",
        "a.js": test.format("first"),
        "b.js": test.format("second"),
        "test/uses.js": "// node:test",
    }
    environment = await prepare(files | manifest("NODE_OPTIONS=--no-warnings node all.js | tr a-z A-Z"))
    run = await environment.test(tree)
    assert (run.passed, run.result.output.split()[-1]) == (["a.js > first", "b.js > second"], "MINE")
    assert (await environment.test(tree, name="second")).passed == ["b.js > second"]


async def test_a_script_can_start_node_under_the_permission_model(prepare, tree):
    need_program("npm")
    script = """
const { execFileSync } = require('child_process');
const flags = ['--permission', '--experimental-permission'];
const flag = flags.filter((each) => process.allowedNodeEnvironmentFlags.has(each)).slice(0, 1);
console.log(String(execFileSync(process.execPath, [...flag, '--no-warnings', '-p', '6 * 7'])));
"""
    run = await (await prepare({"check.js": script} | manifest("node check.js"))).test(tree)
    assert (run.result.ok, run.result.output.split()[-1]) == (True, "42"), run.result.output


@pytest.mark.heavy
@pytest.mark.thorough
async def test_setup_takes_commands_as_ci_writes_them(prepare, tree):
    need_program("npm")
    package = {
        "packageManager": "pnpm@9.15.9",
        "scripts": {"prepare": "husky install", "test": "npx uuid && semver 1.2.3 && node --test"},
        "devDependencies": {"husky": "7.0.4"},
    }
    files = {"package.json": json.dumps(package), "a.test.js": "require('node:test')('runs', () => {})"}
    setup = "npm install -g pnpm@8 semver\ncorepack enable\ncorepack pnpm install"
    environment = await prepare(files, setup=setup)
    assert (environment.setup.ok, environment.commands.build) == (True, None), environment.setup.output
    run = await environment.test(tree)
    assert (run.passed, run.problem) == (["a.test.js > runs"], None), run.result.output


async def test_an_audit_after_the_tests_is_left_out(prepare, tree):
    need_program("npm")
    scripts = {"test": "node --test", "posttest": 'npx --no npm@">= 99" audit --production'}
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        "a.test.js": "require('node:test')('runs', () => {})",
    }
    run = await (await prepare(files)).test(tree)
    assert (run.passed, run.result.ok) == (["a.test.js > runs"], True), run.result.output


@pytest.mark.heavy
@pytest.mark.thorough
@pytest.mark.parametrize("script", ["uvu test", "node test/a.mjs"])
async def test_uvu_as_a_module_fails_the_tests_that_a_hook_stops(prepare, tree, script):
    need_program("npm")
    source = """
import { suite } from 'uvu';
const [sums, files] = [suite('sums'), suite('files')];
sums('adds', async () => {});
files.before(() => { throw new Error('no disk'); });
files('reads', () => {});
sums.run();
files.run();
"""
    environment = await prepare({"test/a.mjs": source} | manifest(script, ["uvu@0.5.6"]))
    run = await environment.test(tree)
    assert run.passed == ["test/a.mjs > sums > adds"], run.result.output
    assert "no disk" in run.failures["test/a.mjs > files > reads"].message
    assert not (await environment.test(tree, name="adds")).failed


async def test_a_tap_assertion_that_ends_in_a_brace_is_no_subtest(prepare, tree):
    need_program("npm")
    output = """# Subtest: parses
    ok 1 - open {
    ok 2 - other
    1..2
ok 1 - parses
ok 2 - buffered {
    ok 1 - inner
    1..1
}
1..2
"""
    files = {"test.js": f"// require('tap')\nprocess.stdout.write({json.dumps(output)});"}
    run = await (await prepare(files | manifest("node test.js"))).test(tree)
    assert sorted(run.passed) == ["test.js > buffered", "test.js > parses"]


@pytest.mark.parametrize(
    ("command", "npmrc"), [("npm test --ignore-scripts", ""), ("npm test", "ignore-scripts=true")]
)
async def test_hooks_that_are_turned_off_do_not_run(prepare, tree, command, npmrc):
    need_program("npm")
    files = {
        "package.json": json.dumps({"scripts": {"test": "node --test", "posttest": "false"}}),
        "a.test.js": "require('node:test')('runs', () => {})",
        ".npmrc": npmrc,
    }
    run = await (await prepare(files, test=command)).test(tree)
    assert (run.passed, run.result.ok) == (["a.test.js > runs"], True), run.result.output


@pytest.mark.parametrize("program", ["vitest/dist/cli-wrapper.js", "jest/bin/jest.js"])
async def test_a_runner_that_is_called_by_its_path_gives_names_whatever_its_titles_are(
    prepare, tree, program
):
    need_program("npm")
    tests = [{"ancestorTitles": [2010], "title": title, "status": "passed"} for title in ("text", [1, 2], 0)]
    report = {
        "testResults": [{"name": "/workspace/a.test.js", "status": "passed", "assertionResults": tests}]
    }
    runner = (
        "const option = process.argv.find((word) => word.startsWith('--outputFile'));\n"
        f"require('fs').writeFileSync(option.split('=')[1], JSON.stringify({json.dumps(report)}));"
    )
    files = {f"node_modules/{program}": runner} | manifest(f"node --expose-gc ./node_modules/{program}")
    run = await (await prepare(files)).test(tree)
    assert run.passed == [f"a.test.js > 2010 > {title}" for title in ("text", "[1, 2]", "0")]
