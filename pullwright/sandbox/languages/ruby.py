"""Ruby, with Bundler, tested with RSpec or Minitest."""

import json
import re
import shlex
from collections.abc import Iterator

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
    REPORTS,
    Invocation,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    escape_regex,
    files_under,
    is_path,
    load_failure,
    repository_path,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree, first_match

# Detection

_PLAIN_MINITEST = (
    """ruby -Ilib -Itest -e 'Dir["test/**/{test_*,*_test}.rb"].sort.each { |f| require "./#{f}" }' --"""
)


def _detect_toolchain(tree: SourceTree, configured: str) -> Toolchain:
    bundled = tree.has("Gemfile")
    prefix = "bundle exec " if bundled else ""
    setup = "bundle install" if bundled else None
    manifests = [*tree.existing("Gemfile", "Gemfile.lock"), *tree.find("/*.gemspec")]
    gems = "\n".join(map(tree.text, manifests))
    has_specs = bool(tree.has(".rspec") or tree.find("/spec/**/*_spec.rb"))
    test = "rspec" if has_specs else _minitest_command(tree)
    rubocop = tree.has(".rubocop.yml") and "rubocop" in gems
    advice = (
        "spec/, named *_spec.rb, for RSpec" if has_specs else "test/, named like the others, for Minitest"
    )
    return Toolchain(
        "ruby",
        "bundler",
        Commands(
            setup=setup,
            lint=f"{prefix}rubocop --format emacs" if rubocop else None,
            test=prefix + test if test else None,
        ),
        _required_version(tree),
        relock=setup,
        test_advice=f"Put new tests in a file in {advice}.",
        files=manifests,
        # GEM_HOME, unlike BUNDLE_PATH, leaves the system's gems usable.
        variables={"GEM_HOME": f"{DEPENDENCIES}/gems"},
        path=[f"{DEPENDENCIES}/gems/bin"],
        outputs=[
            "/.bundle/",
            "/coverage/",
            "/.rspec_status",
            *([] if tree.has("Gemfile.lock") else ["/Gemfile.lock"]),
        ],
        builds_own_code=bool(tree.find("/ext/**/extconf.rb")),
    )


def _minitest_command(tree: SourceTree) -> str | None:
    if not tree.find("/test/**/*_test.rb", "/test/**/test_*.rb"):
        return None
    if tree.has("bin/rails"):
        return "rails test"
    return "rake test" if re.search(r"TestTask|task\W+test\b", tree.text("Rakefile")) else _PLAIN_MINITEST


def _required_version(tree: SourceTree) -> VersionRequirement | None:
    def bounds(pattern: str, path: str) -> tuple[str, str]:
        line = first_match(pattern, tree.text(path)) or ""
        return path, " ".join(re.findall(r"""["']([<>=~! ]*\d[\w.]*)["']""", line.split("engine")[0]))

    return first_requirement(
        *pinned_versions(tree, ".ruby-version", "ruby"),
        bounds(r"^[ \t]*ruby\b([^#\n]+)", "Gemfile"),
        *(bounds(r"^[^#\n]*required_ruby_version([^#\n]+)", path) for path in tree.find("/*.gemspec")),
    )


# RSpec

_RSPEC_CALL = re.compile(r"(?<![\w.-])rspec(?=$|[\s;&|)])")
_RSPEC_VALUE_OPTIONS = {"-I", "-r", "--require", "-O", "--options", "-o", "--out", "--default-path"}
_RSPEC_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
_RSPEC_LOAD_ERROR = re.compile(r"error occurred while loading (.+?)\.(?: - |\n)|While loading (.+) a `raise")


def _instrument_rspec(tree: SourceTree, invocation: Invocation) -> None:
    invocation.add_options(
        "SPEC_OPTS", f"--format progress --format json --out {REPORTS}/rspec.json --no-fail-fast"
    )


def _narrow_rspec(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    words = split_simple_command(command)
    if not (words and _RSPEC_CALL.search(command)):
        return None
    paths = dict.fromkeys([*selection.paths, *(name.split(" > ")[0] for name in selection.names)])
    if paths:
        start = next(index for index, word in enumerate(words) if _RSPEC_CALL.search(word)) + 1
        words[start:] = without_targets(words[start:], _RSPEC_VALUE_OPTIONS, lambda word: is_path(tree, word))
    example = ["--example", selection.name.split(" > ")[-1]] if selection.name else []
    return Invocation.of(*words, *map(shlex.quote, [*paths, *example]))


def _parse_rspec_report(data: bytes) -> Iterator[ReportedTest]:
    report = json.loads(data)
    for example in report["examples"]:
        file, error = repository_path(example["id"].partition("[")[0]), example.get("exception") or {}
        yield ReportedTest(
            name=f"{file} > {example['full_description']}",
            outcome=_RSPEC_OUTCOMES.get(example["status"], "skipped"),
            message=f"{error['class']}: {error['message']}" if error else "",
            file=file,
        )
    for message in report.get("messages", []):
        if loading := _RSPEC_LOAD_ERROR.search(message):
            file = repository_path(loading[1] or loading[2])
            yield load_failure(file, message, file if file.endswith(".rb") else None)


_RSPEC_RUNNER = TestRunner(
    name="rspec",
    instrument=_instrument_rspec,
    narrow=_narrow_rspec,
    reports={"rspec.json": _parse_rspec_report},
    direct_call=r"rspec",
)

# Minitest

_MINITEST_CALL = re.compile(r"(?<![\w.-])(rake test|rails test|ruby -I\S+ .* --)(?=$|[\s;&|)])")
_MINITEST_OUTCOMES: dict[str, Outcome] = {".": "passed", "S": "skipped"}
_MINITEST_NAME = re.compile(r"(?m)^(\S[^#\n]{0,300}#test_.{0,500}?) = ")
_MINITEST_VERDICT = re.compile(r"(?m)\d s = ([.FES])$")
_MINITEST_PROBLEM = re.compile(r"(?m)^ *(?:\d+\) )?(?:Failure|Error|Skipped):\n(.+?)(?: \[.*\])?:$")
_MINITEST_LOAD_ERROR = re.compile(r"\((?:Load|Syntax|Name|NoMethod)Error\)")


def _instrument_minitest(tree: SourceTree, invocation: Invocation) -> None:
    call = _MINITEST_CALL.search(invocation.command)
    if not call:
        return
    if call[1] == "rake test":
        invocation.add_options("TESTOPTS", "--verbose")
        invocation.capture_log()
    elif split_simple_command(invocation.command):
        invocation.command += " --verbose"
        invocation.capture_log()


def _narrow_minitest(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    call = _MINITEST_CALL.search(command)
    if not (call and split_simple_command(command)):
        return None
    files = files_under(tree, selection.paths, ".rb")
    names = [selection.name] if selection.name else selection.names
    # Reported names can filter only if each is a method's, and no whole file is wanted besides.
    only_methods = bool(names) and not files and all("#" in name for name in names)
    options = []
    if selection.name or only_methods:
        options = ["--name", f"/{'|'.join(map(escape_regex, names))}/"]
    if call[1] == "rails test":
        return Invocation.of(command, *map(shlex.quote, [*files, *options]))
    # Rake's test tasks each take files in another way, so the files are loaded directly.
    chosen = f"ARGV.shift({len(files)})" if files else 'Dir["test/**/{test_*,*_test}.rb"]'
    script = f"{chosen}.each {{ |f| require File.expand_path(f) }}"
    arguments = ["ruby", "-Ilib", "-Itest", "-e", script, "--", *files, *options]
    return Invocation.of(command[: call.start()] + shlex.join(arguments))


def _parse_minitest_log(log: str) -> list[ReportedTest] | None:
    if "\n# Running:\n" not in log:
        file = re.search(r"(?:/workspace/|\s)(test/[\w/.-]+\.rb):\d", log)
        if file and _MINITEST_LOAD_ERROR.search(log):
            return [load_failure(file[1], log, file[1])]
        return None
    results, _, details = log.partition("\n# Running:\n")[2].partition("\nFinished in ")
    _, *problems = _MINITEST_PROBLEM.split(re.split(r"(?m)^\d+ runs, ", details)[0])
    messages = dict(zip(problems[::2], problems[1::2], strict=True))
    _, *lines = _MINITEST_NAME.split(results)
    cases = []
    for name, rest in zip(lines[::2], lines[1::2], strict=True):
        # What a test prints comes between its name and its verdict.
        verdict = _MINITEST_VERDICT.search(rest)
        outcome = _MINITEST_OUTCOMES.get(verdict[1], "failed") if verdict else "failed"
        cases.append(ReportedTest(name=name, outcome=outcome, message=messages.get(name, "")))
    return sorted(cases, key=lambda case: case.name)


_MINITEST_RUNNER = TestRunner(
    name="minitest", instrument=_instrument_minitest, narrow=_narrow_minitest, parse_log=_parse_minitest_log
)

LANGUAGE = LanguageSupport(
    name="ruby",
    programs=r"ruby|bundler?|rake|rspec|rails",
    is_present=lambda tree: bool(tree.existing("Gemfile", "Rakefile", ".rspec") or tree.find("/*.gemspec")),
    detect=_detect_toolchain,
    releases=Releases(
        program="bin/ruby",
        series=("3.3", "3.4", "3.2", "3.1"),
        locations=[
            InstallLocation("~/.rbenv", "versions/*", "RBENV_ROOT"),
            InstallLocation("~/.rubies", "*"),
        ],
        checks_exact_release=True,
    ),
    runners=[_RSPEC_RUNNER, _MINITEST_RUNNER],
    test_config_files=[".rspec", "spec_helper.rb", "rails_helper.rb", "test_helper.rb", "Rakefile"],
)
