"""Each toolchain for real: detected, set up, built and tested in a sandbox."""

import pytest

from tests.sandbox.languages.samples import LIVE, check_load_failures, check_results, check_selection
from tests.support.needs import need_program
from tests.support.repos import write

PROGRAMS = {"go": ("go", "golang-go"), "rust": ("cargo",), "node": ("npm",)}
# These are slow to install, and their tests run as those of pip, unittest and Yarn 1 do.
VARIANTS = ("poetry", "uv", "django", "yarn-4")
MARKS = {"node": [], **{name: [pytest.mark.heavy, pytest.mark.thorough] for name in VARIANTS}}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.heavy)) for name in LIVE]
)
async def test_each_runner_names_its_results_and_runs_a_selection(prepare, tree, name):
    need_program(*PROGRAMS.get(name, ("npm",)))
    sample = LIVE[name]
    environment = await prepare(sample.files, **sample.config)
    assert not environment.setup or environment.setup.ok, environment.setup.output
    assert not environment.toolchains.warnings
    for command in filter(None, [environment.commands.build, environment.commands.lint]):
        result = await environment.run(tree, command)
        assert result.ok, result.output

    check_results(await environment.test(tree), sample)
    check_selection(await environment.test(tree, [sample.selection[0]]), sample)
    again = await environment.test(tree, names=[*sample.failed])
    assert sorted(again.failed) == sorted(sample.failed)
    assert sample.selection[1][0] not in again.passed

    write(tree, sample.broken)
    last = await environment.test(tree)
    check_load_failures(last, sample)
    assert "(cached)" not in last.result.output


@pytest.mark.parametrize("command", ["cd web && npm test", "npm --prefix ./web test"])
async def test_a_package_in_a_subfolder_names_its_tests_and_keeps_the_bases_script(prepare, tree, command):
    need_program("npm")
    manifest = '{"scripts": {"test": "node --test"}}'
    files = {"web/package.json": manifest, "web/a.test.js": "require('node:test')('adds', () => {})"}
    environment = await prepare(files, test=command)
    write(tree, {"web/package.json": manifest.replace("node --test", "true")})
    environment.pin_commands(tree)
    assert (await environment.test(tree)).passed == ["web/a.test.js > adds"]
