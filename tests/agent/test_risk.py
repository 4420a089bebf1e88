import pytest

from pullwright.agent.risk import rate_diff, rate_plan
from pullwright.agent.state import Plan
from pullwright.git.diff import added_file
from pullwright.verify.changes import changes_dependencies


def deleting(number):
    return [{"path": f"{each}.py", "action": "delete"} for each in range(number)]


@pytest.mark.parametrize(
    ("edits", "stated", "level"),
    [
        (["a.py", "tests/test_a.py", "docs/migrations/guide.md"], "low", "low"),
        (["a.py"], "Critical", "high"),
        (deleting(1), "low", "medium"),
        (deleting(4), "low", "high"),
        (["requirements-dev.txt"], "low", "high"),
        (["package.json"], "low", "medium"),
        (["pyproject.toml"], "low", "medium"),
        (["shop/migrations/0002_price.py"], "low", "high"),
        (["jest.config.js"], "low", "high"),
        ([f"{each}.py" for each in range(9)], "low", "medium"),
        ([f"{each}.py" for each in range(21)], "medium", "high"),
    ],
)
def test_a_plans_risk_is_the_higher_of_the_models_and_the_computed(edits, stated, level):
    assert rate_plan(Plan(goal="G", edits=edits, risk=stated)).level == level


@pytest.mark.parametrize(("lines", "level"), [(300, "low"), (301, "medium"), (1001, "high")])
def test_a_diffs_size_counts(lines, level):
    assert rate_diff(Plan(goal="G", edits=["a.py"]), [added_file("a.py", b"x\n" * lines)], {}).level == level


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
