"""Go, with modules, tested with `go test`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from posixpath import dirname, normpath

from pydantic import BaseModel, ValidationError

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    INSTALLED_PROGRAMS,
    Commands,
    InstallLocation,
    LanguageSupport,
    Releases,
    Toolchain,
    first_requirement,
    pinned_versions,
)
from pullwright.sandbox.languages.runner import (
    INDENTED_BLOCK,
    Invocation,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    escape_regex,
    files_under,
    load_failure,
    section_extractor,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree, first_match

# Detection

_BUILD_CACHE = ".go-build-cache"
_VARIABLES = {
    "GOMODCACHE": f"{DEPENDENCIES}/go",
    # Go compiles its standard library too, so the cache must outlive a command. It goes by content.
    "GOCACHE": f"{WORKSPACE}/{_BUILD_CACHE}",
    "GOBIN": INSTALLED_PROGRAMS,
    "GOFLAGS": "-modcacherw",  # or nobody could remove the cache
    "GOTOOLCHAIN": "local",
}


def _detect_toolchain(tree: SourceTree, configured: str) -> Toolchain:
    modules = _module_folders(tree)
    packages = shlex.join("./..." if folder == "." else f"./{folder}/..." for folder in modules)
    manifests = [normpath(f"{folder}/go.mod") for folder in modules]
    downloads = any(re.search(r"(?m)^\s*require\b", tree.text(path)) for path in manifests)
    setup = "go mod download" if downloads and not tree.has("vendor/modules.txt") else None
    source = "go.work" if tree.has("go.work") else "go.mod"
    minimum = first_match(r"^\s*go[ \t]+(\d[\w.]*)", tree.text(source))
    return Toolchain(
        "go",
        "go",
        Commands(
            setup=setup,
            # With one main package, a plain build would leave its program in the tree.
            build=f"go build -o /dev/null {packages}",
            lint=f"go vet {packages}",
            test=f"go test {packages}",
        ),
        first_requirement(
            *pinned_versions(tree, ".go-version", "golang", "go"), (source, minimum and f">={minimum}")
        ),
        untested=not tree.find("*_test.go"),
        relock="go mod tidy" if setup and source == "go.mod" else setup,
        test_advice="Put new tests in a file named *_test.go in the package's folder, as Test functions.",
        files=[*tree.existing("go.work", "go.work.sum"), *tree.find("go.mod", "go.sum")],
        variables=_VARIABLES,
        path=[INSTALLED_PROGRAMS],
        outputs=[f"/{_BUILD_CACHE}/", "*.test", "/coverage.out"],
        before_setup=["export GOCACHE=/tmp/go-build"],
    )


def _module_folders(tree: SourceTree) -> list[str]:
    """Return the folder of each module in a workspace, since `./...` stays within one module."""
    text = re.sub(r"//.*", "", tree.text("go.work"))
    uses = re.findall(r"(?m)^[ \t]*use[ \t]*(\([^)]*|.+)", text)
    named = {normpath(word) for use in uses for word in re.findall(r'[^\s("`]+', use)}
    found = [dirname(str(path)) or "." for path in tree.files if path.name == "go.mod"]
    return [folder for folder in found if folder in named] or ["."]


# go test

_CALL = re.compile(r"(?<![\w-])go[ \t]+test(?=$|[\s;&|)])")
_FAIL_FAST = re.compile(r"[ \t]--?failfast(?:=\w+)?(?![\w-])")  # an old failure would hide the tests after it
_TEST_FUNCTION = re.compile(r"(?m)^func ((?:Test|Example|Fuzz)\w*)\(")
_VALUE_OPTIONS = {"-coverpkg", "-coverprofile", "-modfile", "-o", "-C"}
_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
# Before Go 1.24 this line, and the compiler's, are plain text among the events.
_NOT_BUILT = re.compile(r"^FAIL\s+(\S+) \[(?:build|setup) failed\]")
_PANIC = re.compile(r"(?m)^panic: ")
_PROGRESS_LINES = ("=== ", "PASS\n")


class _Event(BaseModel):
    """One line that `go test -json` prints."""

    Action: str
    Package: str = ""
    Test: str = ""
    Output: str = ""


def _instrument(tree: SourceTree, invocation: Invocation) -> None:
    if _CALL.search(invocation.command):
        # With a count, Go runs the tests again instead of repeating a cached result.
        invocation.command = _CALL.sub("go test -json -count=1", invocation.command)
        invocation.command = _FAIL_FAST.sub("", invocation.command)
        invocation.capture_log()


def _narrow(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    words = split_simple_command(command)
    if not (words and _CALL.search(command)) or "-args" in words or "-C" in words:
        return None
    files = files_under(tree, selection.paths, ".go")
    packages = [f"./{dirname(file)}".rstrip("/") for file in files]
    packages += [name.partition("::")[0] for name in selection.names]
    tests = [test for file in files for test in _TEST_FUNCTION.findall(tree.text(file))]
    tests += [name.partition("::")[2].partition("/")[0] for name in selection.names]
    if packages:
        words = without_targets(words, _VALUE_OPTIONS, lambda word: word.strip("'").startswith("."))
        words += map(shlex.quote, dict.fromkeys(packages))
    if selection.name:
        levels = selection.name.rpartition("::")[2].replace(" ", "_").split("/")
        words += ["-run", shlex.quote("/".join(map(escape_regex, levels)))]
    elif tests and all(tests) and all(file.endswith("_test.go") for file in files):
        words += ["-run", shlex.quote(f"^({'|'.join(map(escape_regex, dict.fromkeys(tests)))})$")]
    return Invocation.of(*words)


def _parse_log(log: str) -> list[ReportedTest] | None:
    printed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    outcomes: dict[tuple[str, str], Outcome] = {}
    ended = set()
    for event in _parse_events(log):
        key = (event.Package, event.Test)
        if event.Action in _OUTCOMES:
            ended.add(key)
        if event.Output and not event.Output.startswith(_PROGRESS_LINES):
            printed[key].append(event.Output)
        if not event.Test and (unbuilt := _NOT_BUILT.match(event.Output)):
            outcomes[unbuilt[1], ""] = "failed"
        elif event.Action in _OUTCOMES or event.Action == "run":
            # A test that starts and never ends was cut off by a crash or a timeout.
            outcomes[key] = _OUTCOMES.get(event.Action, "failed")
    started = {package for package, test in outcomes if test}
    explained = {package for (package, test), outcome in outcomes.items() if test and outcome == "failed"}
    compiler = "".join(printed["", ""])
    cases = []
    for (package, test), outcome in outcomes.items():
        message = "".join(printed[package, test]) if outcome == "failed" else ""
        if test:
            crashed = (package, test) not in ended or bool(_PANIC.search(message))
            cases.append(
                ReportedTest(name=f"{package}::{test}", outcome=outcome, message=message, crashed=crashed)
            )
        elif outcome == "failed" and package not in started:
            cases.append(load_failure(package, compiler + message))
        elif outcome == "failed" and package not in explained:
            cases.append(ReportedTest(name=package, outcome="failed", message=message))
    return cases if outcomes else None


def _readable_log(log: str) -> str:
    """Return what `go test` would have shown without -json, which is nothing of the tests that passed."""
    events = list(_parse_events(log))
    quiet = {(each.Package, each.Test) for each in events if each.Test and each.Action in ("pass", "skip")}
    shown = (each.Output for each in events if (each.Package, each.Test) not in quiet)
    return "".join(line for line in shown if not line.startswith(_PROGRESS_LINES))


def _parse_events(log: str) -> Iterator[_Event]:
    for line in filter(None, log.split("\n")):
        try:
            yield _Event.model_validate_json(line)
        except ValidationError:
            yield _Event(Action="output", Output=f"{line}\n")


_GO_TEST_RUNNER = TestRunner(
    name="go test", instrument=_instrument, narrow=_narrow, parse_log=_parse_log, readable_log=_readable_log
)

LANGUAGE = LanguageSupport(
    name="go",
    programs=r"go|gotestsum",
    is_present=lambda tree: bool(tree.existing("go.mod", "go.work")),
    detect=_detect_toolchain,
    releases=Releases(
        program="bin/go",
        version_argument="version",
        series=("1.25",),
        locations=[
            InstallLocation("~/sdk", "go*"),
            InstallLocation("/usr/lib", "go-*"),
            InstallLocation("/usr/local", "go"),
        ],
        asdf_pattern="golang/*/go",
        mount_whole_prefix=True,
    ),
    runners=[_GO_TEST_RUNNER],
    test_config_sections={("*_test.go",): section_extractor(INDENTED_BLOCK.format(r"func TestMain\("))},
)
