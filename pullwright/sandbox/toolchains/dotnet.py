""".NET, with its SDK."""

import re
import shlex

from pullwright.code.file_kinds import is_test
from pullwright.sandbox.toolchains.project import Commands, Project, table
from pullwright.sandbox.toolchains.toolchain import DEPENDENCIES, Toolchain
from pullwright.sandbox.toolchains.versions import Wanted, first_wanted, number, pinned

COMMANDS = r"dotnet"

_PROJECTS = ("*.csproj", "*.fsproj", "*.vbproj")
_SETTINGS = ("Directory.*.props", "Directory.*.targets", "packages.lock.json", "[Nn]u[Gg]et.[Cc]onfig")
_IS_TEST = re.compile(
    r"""(?i)Microsoft\.NET\.Test\.Sdk|MSTest\.Sdk|<IsTestProject>\s*true|Include=["'](?:xunit|nunit|mstest)"""
)
_MOST_BUILDS = 4
_VARIABLES = {
    "NUGET_PACKAGES": f"{DEPENDENCIES}/nuget",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_UI_LANGUAGE": "en",
    "DOTNET_NOLOGO": "1",
    "DOTNET_ROLL_FORWARD": "Major",  # tests for an earlier framework run on the runtime that is there
    # The runtime maps its code through a file far larger than the sandbox's limit on files.
    "DOTNET_EnableWriteXorExecute": "0",
    "MSBUILDDISABLENODEREUSE": "1",
}


def is_present(project: Project) -> bool:
    """A project among another language's test data does not count."""
    return any(path.count("/") < 2 or not is_test(path) for path in project.find(*_PROJECTS))


def describe(project: Project, configured: str) -> Toolchain:
    projects = project.find(*_PROJECTS)
    tests = [
        path for path in projects if _IS_TEST.search(project.xml(path)) or re.search(r"Tests?\.\w+$", path)
    ]
    others = [path for path in projects if path not in tests]
    solution = project.find("*.sln", "*.slnx")[:1]
    # A solution's build includes its tests, and a new test that does not compile is no broken build.
    built = [path for path in others if not solution or _lists(project, solution[0], path)]
    whole = solution or [*others, *tests]
    setup = _each("dotnet restore {}", whole)
    formats = solution if project.has(".editorconfig") else []
    return Toolchain(
        "dotnet",
        "dotnet",
        Commands(
            setup=setup,
            build=_each("dotnet build {} --no-restore", built) if len(built) <= _MOST_BUILDS else None,
            lint=_each("dotnet format {} --no-restore --verify-no-changes", formats),
            test=_each("dotnet test {} --no-restore", solution or tests) if tests else None,
        ),
        _wanted(project, projects),
        relock=setup,
        test_advice=f"Put new tests in a class in the folder of {tests[0]}." if tests else "",
        files=[*projects, *solution, *project.find("global.json", *_SETTINGS)],
        variables=_VARIABLES,
        outputs=["**/bin/Debug/", "**/bin/Release/", "obj/", "TestResults/"],
    )


def _lists(project: Project, solution: str, path: str) -> bool:
    return path.rpartition("/")[2] in project.text(solution)


def _each(command: str, paths: list[str]) -> str | None:
    safe = (f"./{path}" if path.startswith(("-", "@")) else path for path in paths)
    return " && ".join(command.format(shlex.quote(path)) for path in safe) or None


def _wanted(project: Project, projects: list[str]) -> Wanted | None:
    sdk = table(project.json("global.json"), "sdk")
    version, policy = sdk.get("version"), str(sdk.get("rollForward")).lower()
    if isinstance(version, str):
        version = {"major": ">=", "minor": "^"}.get(policy.removeprefix("latest"), "") + version
    frameworks = [
        (number(name), path)
        for path in (*project.find("Directory.Build.props"), *projects)
        for listed in re.findall(r"<TargetFrameworks?\b[^>]*>([^<]*)", project.xml(path))
        for name in re.findall(r"\bnet(?:coreapp)?(\d+\.\d+)", listed)
    ]
    # An SDK builds for its own framework and the earlier ones.
    newest = [(path, ">=" + ".".join(map(str, series))) for series, path in sorted(frameworks)[-1:]]
    return first_wanted(("global.json", version), *pinned(project, None, "dotnet", "dotnet-core"), *newest)
