""".NET, with its SDK, tested with `dotnet test`."""

import re
import shlex
from posixpath import basename
from xml.etree import ElementTree

from pullwright.code.file_kinds import is_test
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    Commands,
    LanguageSupport,
    Releases,
    Toolchain,
    VersionRequirement,
    first_requirement,
    parse_version,
    pinned_versions,
)
from pullwright.sandbox.languages.runner import (
    REPORTS,
    Invocation,
    LoadErrorPattern,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    files_under,
    section_extractor,
    split_simple_command,
)
from pullwright.sandbox.tree import SourceTree, get_table

# Detection

_PROJECT_FILES = ("*.csproj", "*.fsproj", "*.vbproj")
_SETTINGS_FILES = ("Directory.*.props", "Directory.*.targets", "packages.lock.json", "[Nn]u[Gg]et.[Cc]onfig")
_IS_TEST_PROJECT = re.compile(
    r"""(?i)Microsoft\.NET\.Test\.Sdk|MSTest\.Sdk|<IsTestProject>\s*true|Include=["'](?:xunit|nunit|mstest)"""
)
_MAX_BUILDS = 4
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


def _detect_toolchain(tree: SourceTree, configured: str) -> Toolchain:
    projects = tree.find(*_PROJECT_FILES)
    tests = [
        path
        for path in projects
        if _IS_TEST_PROJECT.search(tree.xml(path)) or re.search(r"Tests?\.\w+$", path)
    ]
    others = [path for path in projects if path not in tests]
    solution = tree.find("*.sln", "*.slnx")[:1]
    # A solution's build includes its tests, and a new test that does not compile is no broken build.
    built = [path for path in others if not solution or basename(path) in tree.text(solution[0])]
    whole = solution or [*others, *tests]
    setup = _for_each("dotnet restore {}", whole)
    formats = solution if tree.has(".editorconfig") else []
    return Toolchain(
        "dotnet",
        "dotnet",
        Commands(
            setup=setup,
            build=_for_each("dotnet build {} --no-restore", built) if len(built) <= _MAX_BUILDS else None,
            lint=_for_each("dotnet format {} --no-restore --verify-no-changes", formats),
            test=_for_each("dotnet test {} --no-restore", solution or tests) if tests else None,
        ),
        _required_version(tree, projects),
        relock=setup,
        test_advice=f"Put new tests in a class in the folder of {tests[0]}." if tests else "",
        files=[*projects, *solution, *tree.find("global.json", *_SETTINGS_FILES)],
        variables=_VARIABLES,
        outputs=["**/bin/Debug/", "**/bin/Release/", "obj/", "TestResults/"],
    )


def _for_each(command: str, paths: list[str]) -> str | None:
    """Return a command that runs the template `command` on each of the paths, or None if there are none."""
    safe = (f"./{path}" if path.startswith(("-", "@")) else path for path in paths)
    return " && ".join(command.format(shlex.quote(path)) for path in safe) or None


def _required_version(tree: SourceTree, projects: list[str]) -> VersionRequirement | None:
    sdk = get_table(tree.json("global.json"), "sdk")
    version, policy = sdk.get("version"), str(sdk.get("rollForward")).lower()
    if isinstance(version, str):
        version = {"major": ">=", "minor": "^"}.get(policy.removeprefix("latest"), "") + version
    frameworks = [
        (parse_version(name), path)
        for path in (*tree.find("Directory.Build.props"), *projects)
        for listed in re.findall(r"<TargetFrameworks?\b[^>]*>([^<]*)", tree.xml(path))
        for name in re.findall(r"\bnet(?:coreapp)?(\d+\.\d+)", listed)
    ]
    # An SDK builds for its own framework and the earlier ones.
    newest = [(path, ">=" + ".".join(map(str, series))) for series, path in sorted(frameworks)[-1:]]
    return first_requirement(
        ("global.json", version), *pinned_versions(tree, None, "dotnet", "dotnet-core"), *newest
    )


# dotnet test

_CALL = re.compile(r"(?<![\w-])dotnet[ \t]+test(?=$|[\s;&|)])")
_CLASS = re.compile(r"(?im)^[ \t]*(?:\w+[ \t]+){0,4}(?:class|record|type|module)[ \t]+(\w+)")
_OUTCOMES: dict[str, Outcome] = {"Passed": "passed", "NotExecuted": "skipped", "Inconclusive": "skipped"}


def _instrument(tree: SourceTree, invocation: Invocation) -> None:
    if _CALL.search(invocation.command):
        # Each call gets the options at its end, since a project must come before them.
        calls = re.compile(rf"{_CALL.pattern}(?:'[^']*'|(?! -- )[^;&|)\n])*")
        directory = "" if "--results-directory" in invocation.command else f" --results-directory {REPORTS}"
        invocation.command = calls.sub(rf"\g<0> --logger trx{directory} ", invocation.command)


def _narrow(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    calls = command.split(" && ")
    has_own_filter = re.search(r" --(filter)?[ =]", command)
    if has_own_filter or not all(split_simple_command(call) and _CALL.search(call) for call in calls):
        return None
    files = files_under(tree, selection.paths, ".cs", ".fs", ".vb")
    classes = [name for file in files for name in _CLASS.findall(tree.text(file)) or [""]]
    names = [selection.name] if selection.name else [*classes, *selection.names]
    parts = [name.partition("(")[0] for name in names]  # without a theory's arguments
    # A display name, or a file that did not compile, is no name to filter by.
    if not parts or not all(re.fullmatch(r"[\w.+]+", part) and not tree.has(part) for part in parts):
        return Invocation.of(command)
    chosen = shlex.quote("|".join(f"FullyQualifiedName~{part}" for part in dict.fromkeys(parts)))
    return Invocation.of(" && ".join(f"{call} --filter {chosen}" for call in calls))


def _parse_trx_report(data: bytes) -> list[ReportedTest]:
    root = ElementTree.fromstring(data)
    methods = {test.get("id"): test.find("{*}TestMethod") for test in root.iterfind(".//{*}UnitTest")}
    cases = []
    for result in root.iterfind("{*}Results/{*}UnitTestResult"):
        # xUnit's names hold their class. NUnit's and MSTest's do not.
        name, method = result.attrib["testName"], methods.get(result.get("testId"))
        owner = "" if method is None else method.get("className", "").partition(",")[0]
        error = (result.findtext(f".//{{*}}{part}") for part in ("Message", "StackTrace"))
        cases.append(
            ReportedTest(
                name=name if name.startswith(owner) else f"{owner}.{name}",
                outcome=_OUTCOMES.get(result.attrib["outcome"], "failed"),
                message="\n".join(filter(None, error)),
            )
        )
    return sorted(cases, key=lambda case: case.name)


_DOTNET_TEST_RUNNER = TestRunner(
    name="dotnet test",
    instrument=_instrument,
    narrow=_narrow,
    reports={"*.trx": _parse_trx_report},
    load_errors=[LoadErrorPattern(r": error (?:CS|FS|BC)\d", rf"{WORKSPACE}/(.+?)\(\d+,\d+\): error ")],
)

LANGUAGE = LanguageSupport(
    name="dotnet",
    programs=r"dotnet",
    # A project among another language's test data does not count.
    is_present=lambda tree: any(
        path.count("/") < 2 or not is_test(path) for path in tree.find(*_PROJECT_FILES)
    ),
    detect=_detect_toolchain,
    releases=Releases(
        program="dotnet",
        series=("8.0", "9.0", "10.0"),
        mount_whole_prefix=True,
        home_variable="DOTNET_ROOT",
        checks_exact_release=True,
    ),
    runners=[_DOTNET_TEST_RUNNER],
    test_config_files=["*.runsettings", "xunit.runner.json", "testconfig.json"],
    test_config_sections={
        ("*.??proj", "Directory.Build.*"): section_extractor(
            r"<(?:IsTestProject|VSTest|RunSettings|Compile\s+Remove).*"
        )
    },
    rank=2,
)
