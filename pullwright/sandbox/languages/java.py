"""Java, built and tested with Maven or Gradle, which both write JUnit XML."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from junitparser import JUnitXml, Skipped, TestCase

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import (
    DEPENDENCIES,
    Commands,
    InstallLocation,
    LanguageSupport,
    Releases,
    Toolchain,
    VersionRequirement,
    first_requirement,
    pinned_versions,
)
from pullwright.sandbox.languages.runner import (
    INDENTED_BLOCK,
    REPORTS,
    Invocation,
    LoadErrorPattern,
    ReportedTest,
    Selection,
    TestRunner,
    files_under,
    section_extractor,
    split_simple_command,
)
from pullwright.sandbox.tree import SourceTree, first_match

# Detection

_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_TEST_ADVICE = (
    "Put new tests in a class named *Test under src/test/java, in the package of the code they test."
)
# The JVM ignores HTTPS_PROXY, and Maven ignores the JVM's settings.
_CONFIGURE_PROXY = (
    'proxy="${HTTPS_PROXY#*//}" && host="${proxy%:*}" && port="${proxy##*:}" && '
    'export JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Dhttp.proxyHost=$host -Dhttp.proxyPort=$port '
    '-Dhttps.proxyHost=$host -Dhttps.proxyPort=$port" && mkdir -p ~/.m2 && '
    'echo "<settings><proxies><proxy><host>$host</host><port>$port</port></proxy></proxies></settings>" '
    ">~/.m2/settings.xml"
)
# Surefire downloads its JUnit provider only when it has classes to run, so it gets all, but no method.
_NO_TEST = "-Dtest='*#noSuchTest' -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false"
# Gradle writes to its home on every run, so that lives in the tree, of which each run has a copy.
_GRADLE_HOME = f"{WORKSPACE}/.gradle/home"
# This text is part of the dependency cache's key, so even an edit to its comment makes users install again.
_GRADLE_INIT = """allprojects { project ->
    // Classes that set-up left in the tree would tie it to the source, and each edit would repeat it.
    if (System.getenv("PULLWRIGHT_SETUP")) {
        project.layout.buildDirectory.set(new File("/tmp/gradle" + project.path.replace(":", "/"), "build"))
    }
    tasks.register("fetchDependencies") {
        dependsOn(project.tasks.matching { it.name == "testClasses" })
        def paths = project.files(project.configurations.findAll {
            it.canBeResolved && it.name =~ /^(testRuntimeClasspath|jacoco.*)$/
        })
        dependsOn(paths)
        doLast { paths.files }
    }
    tasks.withType(Test).configureEach { filter.failOnNoMatchingTests = false }
}"""
_VARIABLES = {
    "MAVEN_OPTS": f"-Dmaven.repo.local={DEPENDENCIES}/maven/repository",
    "MAVEN_USER_HOME": f"{DEPENDENCIES}/maven",
    "GRADLE_USER_HOME": _GRADLE_HOME,
    "GRADLE_OPTS": "-Dorg.gradle.daemon=false -Dorg.gradle.console=plain -Dorg.gradle.welcome=never",
}


def _detect_toolchain(tree: SourceTree, configured: str) -> Toolchain:
    uses_gradle = _uses_gradle(tree, configured)
    commands, before, after = _gradle_commands(tree) if uses_gradle else _maven_commands(tree)
    if commands.lint:
        # The linter runs once with the network, to fetch its plug-ins. What it finds is no fault of setup.
        after.insert(0, f"{commands.lint.replace(' --offline', '')} >/dev/null 2>&1 || true")
    manifests = ("*.gradle", "*.gradle.kts", "gradle.properties", "*.versions.toml", "*.lockfile")
    return Toolchain(
        "java",
        "gradle" if uses_gradle else "maven",
        commands,
        _required_version(tree),
        untested=not tree.find("**/test/**"),
        relock=commands.setup,
        test_advice=_TEST_ADVICE,
        files=tree.find("pom.xml", *manifests, "gradle-wrapper.properties"),
        variables=_VARIABLES,
        outputs=[".gradle/", ".kotlin/", "build/" if uses_gradle else "target/", "!**/src/**"],
        before_setup=[_CONFIGURE_PROXY, *before],
        after_setup=after,
    )


def _uses_gradle(tree: SourceTree, configured: str) -> bool:
    if re.search(r"\b(mvn|gradle)w?\b", configured):
        return "gradle" in configured
    return bool(tree.existing(*_GRADLE_FILES)) and (tree.has("gradlew") or not tree.has("pom.xml"))


def _wrapper_or_program(tree: SourceTree, wrapper: str, installed: str) -> str:
    if not tree.has(wrapper):
        return installed
    # Windows commits the wrapper without its executable bit.
    return f"./{wrapper}" if os.access(tree.root / wrapper, os.X_OK) else f"bash ./{wrapper}"


def _maven_commands(tree: SourceTree) -> tuple[Commands, list[str], list[str]]:
    """Return the commands, and the shell steps before and after setup."""
    maven = f"{_wrapper_or_program(tree, 'mvnw', 'mvn')} --batch-mode"
    linter = first_match(
        r"<artifactId>(?:maven-)?(spotless|checkstyle)(?:-maven)?-plugin<", tree.xml("pom.xml")
    )
    commands = Commands(
        setup=f"{maven} --quiet test {_NO_TEST}",
        build=f"{maven} --offline --quiet compile",
        lint=f"{maven} --offline --quiet {linter}:check" if linter else None,
        test=f"{maven} --offline --fail-at-end test",
    )
    # Maven goes by file times, and would take the base's classes for those of another tree.
    remove_classes = r"find . -name src -prune -o -name pom.xml -execdir rm -rf target \; 2>/dev/null || true"
    return commands, [], [remove_classes]


def _gradle_commands(tree: SourceTree) -> tuple[Commands, list[str], list[str]]:
    """Return the commands, and the shell steps before and after setup."""
    gradle = _wrapper_or_program(tree, "gradlew", "gradle")
    linter = first_match(r"\b(spotless|checkstyle)\b", _gradle_text(tree))
    lint_task = "spotlessCheck" if linter == "spotless" else "checkstyleMain"
    commands = Commands(
        setup=f"{gradle} --quiet fetchDependencies",
        build=f"{gradle} --offline --quiet classes",
        lint=f"{gradle} --offline {lint_task}" if linter else None,
        test=f"{gradle} --offline --continue test",
    )
    folder = f"{_GRADLE_HOME}/init.d"
    script = f"mkdir -p {folder} && echo {shlex.quote(_GRADLE_INIT)} >{folder}/fetch.gradle"
    return commands, [script, "export PULLWRIGHT_SETUP=1"], []


def _gradle_text(tree: SourceTree) -> str:
    scripts = tree.find("build.gradle", "build.gradle.kts")[:50]
    return re.sub(r"(?m)^[ \t]*//.*", "", "\n".join(map(tree.text, scripts)))


def _required_version(tree: SourceTree) -> VersionRequirement | None:
    pom, gradle = tree.xml("pom.xml"), _gradle_text(tree)
    script = next(iter(tree.find("build.gradle", "build.gradle.kts")), "")
    levels = ("maven.compiler.release", "release", "maven.compiler.source", "source", "java.version")
    level = next(filter(None, (_pom_property(pom, name) for name in levels)), None)
    compatible = first_match(
        r"""sourceCompatibility\s*=?\s*(?:JavaVersion\.VERSION_|["'])?(\d[\d._]*)""", gradle
    )
    claims = [
        *pinned_versions(tree, ".java-version", "java"),
        (".sdkmanrc", first_match(r"^java[ \t]*=[ \t]*([\d.]+)", tree.text(".sdkmanrc"))),
        (script, first_match(r"(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*(\d+)", gradle)),
        # A later JDK compiles for an earlier release.
        (script, compatible and f">={compatible.replace('_', '.')}"),
        ("pom.xml", level and f">={level}"),
    ]
    # Java 8 is also written 1.8.
    normalized = [
        (source, re.sub(r"^(>=)?1\.(\d)\b.*", r"\1\2", str(text))) for source, text in claims if text
    ]
    return first_requirement(*normalized, precision=1)


def _pom_property(pom: str, name: str) -> str | None:
    """Return the version number in a property of the POM, following properties that refer to others."""
    for _ in range(5):
        value = first_match(rf"<{re.escape(name)}>\s*([^<\s]+)\s*</", pom) or ""
        if not value.startswith("${"):
            return value if value[:1].isdigit() else None
        name = value[2:-1]
    return None


# Maven's Surefire, and Gradle

_CALL = re.compile(r"(?<![\w.-])(mvn|gradle)w?(?=\s)")
_FIND_REPORTS = (
    rf"find {WORKSPACE} \( -name src -o -name node_modules -o -name '.?*' \) -prune -o -type f "
    r"-name 'TEST-*.xml' \( -path '*/target/*-reports/*' -o -path '*/build/test-results/*' \)"
)
# Reports go to each module's own folder. Those of an earlier run must not be taken for this one's.
_COLLECT_REPORTS = f"""{_FIND_REPORTS} -exec rm {{}} +
(
COMMAND
)
status=$? count=100000
{_FIND_REPORTS} -print | sort | while read -r file; do cp "$file" {REPORTS}/junit-$((count += 1)).xml; done
exit $status"""


def _instrument(tree: SourceTree, invocation: Invocation) -> None:
    if _CALL.search(invocation.command):
        invocation.command = _COLLECT_REPORTS.replace("COMMAND", invocation.command)


def _narrow(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    words, call = split_simple_command(command), _CALL.search(command)
    if not (words and call) or (call[1] == "gradle" and not words[-1].endswith("test")):
        return None
    classes = _selected_classes(tree, selection)
    if not all(re.fullmatch(r"\w+", name) for name in classes):
        return Invocation.of(command)
    owner, _, method = (selection.name or "").rpartition("#")
    classes = list(dict.fromkeys(classes)) or [owner.rpartition(".")[2]]
    method = re.split(r"\W", method)[0]
    # The star after a class takes in its nested classes. Part of a name may be a class's or a method's.
    tests = [(f"{name}*", f"*{method}*" if method else "") for name in classes]
    if method and classes == [""]:
        tests.append((f"*{method}*", ""))
    return _with_filters(words, tests, is_gradle=call[1] == "gradle")


def _selected_classes(tree: SourceTree, selection: Selection) -> list[str]:
    """Return the simple names of the top-level classes that hold the selected tests."""
    files = files_under(tree, selection.paths, ".java", ".kt", ".groovy", ".scala")
    classes = [PurePosixPath(file).stem for file in files]
    for name in selection.names:
        owner = name.split("#")[0]
        if "/" in owner:  # a file that did not compile
            owner = PurePosixPath(name).stem
        classes.append(re.sub(r".*\.|\$.*", "", owner))
    return classes


def _with_filters(words: list[str], tests: list[tuple[str, str]], *, is_gradle: bool) -> Invocation:
    """Add the options that select these tests, each a pattern for the class and one for the method."""
    if is_gradle:
        patterns = ("*" + ".".join(filter(None, test)).lstrip("*") for test in tests)
        return Invocation.of(
            *words, *(f"--tests {shlex.quote(pattern)}" for pattern in dict.fromkeys(patterns))
        )
    chosen = shlex.quote(",".join("#".join(filter(None, test)) for test in tests))
    return Invocation.of(
        *words, f"-Dtest={chosen}", "-DfailIfNoTests=false", "-Dsurefire.failIfNoSpecifiedTests=false"
    )


def _parse_report(data: bytes) -> Iterator[ReportedTest]:
    for suite in JUnitXml.fromstring(data):
        yield from map(_read_case, suite.iterchildren(TestCase))  # type: ignore[no-untyped-call]


def _read_case(entry: TestCase) -> ReportedTest:
    method = (entry.name or "").removesuffix("()")
    problems = [result for result in entry.result if not isinstance(result, Skipped)]
    return ReportedTest(
        name=f"{entry.classname}#{method}" if method else str(entry.classname),
        outcome="failed" if problems else "skipped" if entry.result else "passed",
        message="\n".join(result.text or result.message or "" for result in problems),
        # These names mean that the class could not be initialized, so none of its tests ran.
        at_load=method in ("", "initializationError", "classMethod", entry.classname),
    )


_JUNIT_RUNNER = TestRunner(
    name="junit",
    instrument=_instrument,
    narrow=_narrow,
    reports={"junit-*.xml": _parse_report},
    load_errors=[
        LoadErrorPattern(r"COMPILATION ERROR", rf"\[ERROR\] {WORKSPACE}/(.+?):\[\d"),
        LoadErrorPattern(
            r"Execution failed for task '\S*:compile", rf"(?:e: file://)?{WORKSPACE}/(.+?):\d+:(?: error|\d)"
        ),
    ],
)

LANGUAGE = LanguageSupport(
    name="java",
    programs=r"mvnw?|gradlew?|javac?",
    is_present=lambda tree: bool(tree.existing("pom.xml", *_GRADLE_FILES)),
    detect=_detect_toolchain,
    releases=Releases(
        program="bin/javac",
        version_argument="-version",
        series=("17", "21", "25", "11", "8"),
        locations=[
            InstallLocation("~/.sdkman", "candidates/java/*", "SDKMAN_DIR"),
            InstallLocation("/usr/lib/jvm", "*"),
        ],
        oldest=(8,),
        mount_whole_prefix=True,
        home_variable="JAVA_HOME",
    ),
    runners=[_JUNIT_RUNNER],
    test_config_files=["junit-platform.properties", "testng.xml", "**/.mvn/*.config", "/mvnw", "/gradlew"],
    test_config_sections={
        ("*.gradle", "*.gradle.kts"): section_extractor(
            INDENTED_BLOCK.format(r".*\b(?:[tT]est|ignoreFailures)\b(?![.:-]\w+[:'\"])")
        ),
        ("pom.xml",): section_extractor(
            r"maven-(?:surefire|failsafe)-plugin[\s\S]*?</plugin>|<(?:skipTests|maven\.test\.|test[A-Z>]).*"
        ),
    },
)
