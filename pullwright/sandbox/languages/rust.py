"""Rust, with Cargo, tested with `cargo test`."""

import re
import shlex
import tomllib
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
    Invocation,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    files_under,
    load_failure,
    split_simple_command,
)
from pullwright.sandbox.tree import SourceTree, get_table

# Detection

_MANIFEST = "Cargo.toml"
_TOOLCHAIN_FILES = ("rust-toolchain", "rust-toolchain.toml")
_DEPENDENCY_KINDS = ("dependencies", "dev-dependencies", "build-dependencies")
_CARGO_HOME = f"{DEPENDENCIES}/cargo"
_VERSION_BY_EDITION = {"2018": ">=1.31", "2021": ">=1.56", "2024": ">=1.85"}


def _detect_toolchain(tree: SourceTree, configured: str) -> Toolchain:
    scope = " --workspace" if "workspace" in tree.toml(_MANIFEST) else ""
    manifests = tree.find(_MANIFEST)
    downloads = any(_needs_downloads(tree.toml(path)) for path in manifests)
    locked = tree.has("Cargo.lock")
    fetch = "cargo fetch --locked" if locked else "cargo fetch"
    # Clippy is not part of every installation, so it runs where the project shows that it is used.
    names_clippy = any("clippy" in tree.text(path) for path in (_MANIFEST, *_TOOLCHAIN_FILES))
    clippy = names_clippy or tree.existing("clippy.toml", ".clippy.toml")
    return Toolchain(
        "rust",
        "cargo",
        Commands(
            setup=fetch if downloads else None,
            build=f"cargo build{scope}",
            lint=f"cargo clippy{scope} --message-format=short" if clippy else None,
            test=f"cargo test{scope} --no-fail-fast",
        ),
        _required_version(tree),
        untested=not any("test]" in tree.text(path) for path in tree.find("*.rs")[:500]),
        relock="cargo fetch" if downloads else None,
        test_advice=(
            "Put new tests in a file tests/NAME.rs beside the crate's Cargo.toml, as #[test] functions. "
            "A test inside src/ cannot be run without the code around it."
        ),
        files=[*manifests, *tree.existing("Cargo.lock", ".cargo/config.toml", *_TOOLCHAIN_FILES)],
        variables={"CARGO_HOME": _CARGO_HOME, "CARGO_INCREMENTAL": "0"},
        path=[f"{_CARGO_HOME}/bin"],
        outputs=["/target/", *([] if locked else ["/Cargo.lock"])],
    )


def _needs_downloads(manifest: dict[str, object]) -> bool:
    sections = [manifest, get_table(manifest, "workspace"), *get_table(manifest, "target").values()]
    sources = (
        source for each in sections for kind in _DEPENDENCY_KINDS for source in get_table(each, kind).values()
    )
    return any(not {"path", "workspace"} & set(get_table(source)) for source in sources)


def _required_version(tree: SourceTree) -> VersionRequirement | None:
    claims: list[tuple[str, object]] = []
    for file in _TOOLCHAIN_FILES:
        text = tree.text(file).strip()  # the older form is the channel alone
        channel = get_table(tree.toml(file), "toolchain").get("channel") if "[" in text else text
        if re.fullmatch(r"(nightly|beta)[\w-]{0,60}", str(channel)):
            return VersionRequirement(str(channel), file)
        claims.append((file, channel if re.fullmatch(r"\d[\w.-]*", str(channel)) else None))
    manifest = tree.toml(_MANIFEST)
    packages = [get_table(manifest, "package"), get_table(manifest, "workspace", "package")]
    minimums = [f">={oldest}" for each in packages if isinstance(oldest := each.get("rust-version"), str)]
    editions = [_VERSION_BY_EDITION.get(str(each.get("edition"))) for each in packages]
    return first_requirement(
        *claims, *pinned_versions(tree, None, "rust"), *((_MANIFEST, text) for text in minimums + editions)
    )


# cargo test

_CALL = re.compile(r"(?<![\w-])cargo[ \t]+(?:\+\S+[ \t]+)?test(?=$|[\s;&|)])")
_INTEGRATION_TEST_FILE = re.compile(r"(?:(?!src/)[^/]+/)*?tests/([^/]+?)(?:/main)?\.rs")
_MODULE_FILE = re.compile(r"(?:.*/)?src/(?!lib\.rs|main\.rs|bin/)(.+?)(?:/mod)?\.rs")
_TARGET = re.compile(r"(?m)^ +(?:Running (?:unittests )?(\S+) \(\S*/([^/\s]+)-[0-9a-f]+\)|Doc-tests (\S+))$")
_NOT_BUILT = re.compile(
    r"(?m)^error: (?:could not compile|failed to run custom build command for) `([^`\s]+)"
)
_RESULTS_END = re.compile(r"(?m)^(?:failures:$|successes:$|test result: )")
_TEST = re.compile(r"(?m)^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. ")
_VERDICT = re.compile(r"(?m)(?:^(ignored)\b.*|(ok|FAILED))$")
_SECTION = re.compile(r"(?m)^---- (.+) stdout ----$|^failures:$")
_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "ignored": "skipped"}
_DOC_TEST_LINE = re.compile(r" ?\(line (\d{1,9})\)")


def _instrument(tree: SourceTree, invocation: Invocation) -> None:
    if _CALL.search(invocation.command):
        if "--no-fail-fast" not in invocation.command:
            invocation.command = _CALL.sub(r"\g<0> --no-fail-fast", invocation.command)
        invocation.command = f"export CARGO_TERM_COLOR=never; {invocation.command}"
        invocation.capture_log()


def _narrow(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    words = split_simple_command(command)
    if not (words and _CALL.search(command)):
        return None
    end = words.index("--") if "--" in words else len(words)
    files = files_under(tree, selection.paths, ".rs")
    targets = [found[1] for file in files if (found := _INTEGRATION_TEST_FILE.fullmatch(file))]
    modules = [
        found[1].replace("/", "::") + "::" for file in files if (found := _MODULE_FILE.fullmatch(file))
    ]
    filters = [name.partition("::")[2] for name in selection.names]
    options = []
    # A manifest that lists its test targets may give them any name.
    names_its_targets = any("test" in tree.toml(path) for path in tree.find("Cargo.toml"))
    if files and len(targets) == len(files) and not filters and not names_its_targets:
        options = [word for target in targets for word in ("--test", target)]
    else:
        filters += modules if len(modules) == len(files) else [""]
    if selection.name:
        filters = [selection.name.rpartition("::")[2]]
    # Documentation tests have spaces in their names, which no filter can hold.
    if not all(each and " " not in each for each in filters):
        filters = []
    cargo_words = [*words[:end], *map(shlex.quote, options)]
    harness_words = [*words[end + 1 :], *map(shlex.quote, filters)]
    return Invocation.of(*cargo_words, "--", *harness_words) if harness_words else Invocation.of(*cargo_words)


def _parse_log(log: str) -> list[ReportedTest] | None:
    """Parse what `cargo test` prints, since stable Rust has no other format."""
    preamble, *parts = _TARGET.split(log)
    first_error = re.search(r"(?m)^error", preamble)
    errors = preamble[first_error.start() :] if first_error else ""
    cases = [load_failure(crate, errors) for crate in dict.fromkeys(_NOT_BUILT.findall(preamble))]
    for start in range(0, len(parts), 4):
        source, binary, doc_crate, text = parts[start : start + 4]
        target = binary or doc_crate
        if source and source.endswith("src/main.rs"):
            target += " (bin)"  # a crate's library and its program have the same name
        cases += _parse_target(target, text)
    return cases if cases or parts else None


def _parse_target(target: str, text: str) -> Iterator[ReportedTest]:
    """Parse the output of one test binary, or of a crate's documentation tests."""
    cases = []
    # Documentation tests come in several runs.
    for run in re.split(r"(?m)^running \d+ tests?$", text)[1:]:
        # Past the results is what failed tests printed, which may look like anything.
        _, *lines = _TEST.split(_RESULTS_END.split(run, 1)[0])
        _, *sections = _SECTION.split(run)
        messages = dict(zip(sections[::2], sections[1::2], strict=True))
        for name, rest in zip(lines[::2], lines[1::2], strict=True):
            verdict = _VERDICT.search(rest)
            outcome = _OUTCOMES.get(verdict[1] or verdict[2], "failed") if verdict else "failed"
            message = messages.get(name, rest) if outcome == "failed" else ""
            # A documentation test's line moves with every edit above it, so it only gives the order.
            location = _DOC_TEST_LINE.search(name)
            line = int(location[1]) if location else 0
            case = ReportedTest(
                name=f"{target}::{_DOC_TEST_LINE.sub('', name)}", outcome=outcome, message=message
            )
            case.at_load = bool(line) and "Couldn't compile the test" in message
            cases.append((line, case))
    yield from (case for _, case in sorted(cases, key=lambda each: (each[1].name, each[0])))
    crashed = "process didn't exit successfully" in text and "test result: FAILED" not in text
    if crashed and all(case.outcome != "failed" for _, case in cases):
        yield ReportedTest(name=target, outcome="failed", message=text[-2000:])


_CARGO_TEST_RUNNER = TestRunner(
    name="cargo test", instrument=_instrument, narrow=_narrow, parse_log=_parse_log
)


def _cargo_test_settings(text: str) -> object:
    data = tomllib.loads(text)
    switches = [get_table(data, "lib").get(key) for key in ("test", "doctest", "harness")]
    members = [get_table(data, "workspace").get(key) for key in ("exclude", "default-members")]
    return data.get("test"), get_table(data, "package").get("autotests"), switches, members


LANGUAGE = LanguageSupport(
    name="rust",
    programs=r"cargo|rustc",
    is_present=lambda tree: tree.has(_MANIFEST),
    detect=_detect_toolchain,
    releases=Releases(
        program="bin/rustc",
        series=("1.90",),
        locations=[InstallLocation("~/.rustup", "toolchains/*", "RUSTUP_HOME")],
    ),
    runners=[_CARGO_TEST_RUNNER],
    test_config_files=["**/.cargo/config", "**/.cargo/config.toml", "**/.config/nextest.toml"],
    test_config_sections={("Cargo.toml",): _cargo_test_settings},
)
