"""Telling a change's tests, code and dependencies apart."""

import pytest

from pullwright.git.local import LocalRepository
from pullwright.verify.changes import ChangeContents, changes_dependencies
from tests.support.repos import make_repo


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("T::test_a", "def test_a(\n    x,\n):\n    check()\n\ndef test_ab():\n    other()\n"),
        (
            "f > adds up",
            "it('adds up', () => {\n  check();\n});\nit('adds up more', () => {\n  other();\n});\n",
        ),
        ("T#adds", "@Test\nvoid adds()\n{\n    check();\n}\nvoid more()\n{\n    other();\n}\n"),
    ],
)
def test_a_test_is_edited_only_if_its_own_text_changes(name, text):
    def edited(word):
        return ChangeContents([], {}, {"tests/a": (text, text.replace(word, "skip"))}).edited_tests(
            [name], {}
        )

    assert (edited("check"), edited("other")) == ({name}, set())


async def test_the_original_tests_include_fixtures_snapshots_and_rusts_modules(tmp_path):
    def rust(code, test):
        return f"fn {code}() {{}}\n\n#[cfg(test)]\nmod tests {{\n    fn {test}() {{}}\n}}\n"

    edited = ["calc.py", "conftest.py", "tests/helper.py", "ui/__snapshots__/a.snap", "jest.setup.js"]
    old = dict.fromkeys([*edited, "tests/test_gone.py"], "old") | {"src/lib.rs": rust("old", "old")}
    new = dict.fromkeys(edited, "new") | {"tests/conftest.py": "added", "src/lib.rs": rust("new", "new")}
    clone = await LocalRepository.open(make_repo(tmp_path / "clone", old))
    repo, base = await clone.borrow(tmp_path / "git"), await clone.resolve("HEAD")
    files = {path: text.encode() for path, text in new.items()} | {"tests/test_gone.py": None}
    change = await repo.with_files(base, files)

    changed = await ChangeContents.read(repo, await repo.diff(base, change))
    tree = await changed.change_with_original_tests(repo, change)
    assert [file.path for file in await repo.diff(base, tree)] == ["calc.py", "src/lib.rs"]
    assert (await repo.read(tree, "src/lib.rs")).split() == rust("new", "old").encode().split()


@pytest.mark.parametrize(
    ("path", "text", "harmless", "dependency"),
    [
        ("package.json", '{"name": "own", "devDependencies": {"lib": "1"}}', "own", "lib"),
        ("pyproject.toml", '[project]\nname = "own"\ndependencies = ["lib"]', "own", "lib"),
        (
            "pyproject.toml",
            '[tool.poetry]\nname = "own"\n[tool.poetry.group.a.dependencies]\nlib = "1"',
            "own",
            "lib",
        ),
        ("a/Cargo.toml", '[package]\nname = "own"\n[dev-dependencies]\nlib = "1"', "own", "lib"),
        ("setup.py", 'setup(\n install_requires=[\n  "a[b]",\n  "lib",\n ],\n name="own",\n)', "own", "lib"),
        ("setup.cfg", "[options]\ninstall_requires =\n  lib\nname = own", "own", "lib"),
        ("pom.xml", "<name>own</name><dependency>\n<artifactId>lib</artifactId></dependency>", "own", "lib"),
        ("build.gradle", "group = 'own'\n  testImplementation 'a:lib:1'", "own", "lib"),
        ("A.csproj", '<Title>own</Title><PackageReference Include="lib" />', "own", "lib"),
        ("a.gemspec", "s.name = 'own'\ns.add_dependency 'lib'", "own", "lib"),
    ],
)
def test_in_a_manifest_only_the_dependencies_count(path, text, harmless, dependency):
    assert not changes_dependencies(path, text, text.replace(harmless, "other"))
    assert changes_dependencies(path, text, text.replace(dependency, "other"))
