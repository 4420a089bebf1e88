"""Has JavaScript's test runners name their tests, and narrows them.

Most of that is done in the sandbox by `inside/node_hook.cjs`, which is preloaded into each Node process.
"""

import json
import re
import shlex
from collections.abc import Iterator

from pullwright.code.file_kinds import is_test
from pullwright.sandbox.languages.node.scripts import MANIFEST, package_scripts, with_reached_scripts
from pullwright.sandbox.languages.runner import (
    REPORTS,
    Invocation,
    LoadErrorPattern,
    Outcome,
    ReportedTest,
    Selection,
    TestRunner,
    escape_regex,
    parse_case_list,
    repository_path,
    split_simple_command,
    without_targets,
)
from pullwright.sandbox.tree import SourceTree, get_table

_HOOK_PARTS = ("hook", "shared", "ava", "jasmine", "jest", "mocha", "tap", "tape", "test", "uvu")
_HOOK_OPTION = f"--require={REPORTS}/node_hook.cjs"
_SELECTION_FILE = "node_selection.json"
_MAX_SEARCHED_FILES = 2000
_RUNNER_CALL = re.compile(
    r"(?<![\w.:-])(?:jest|vitest|(?:react-scripts|craco) test|_?mocha|ts-mocha|ava|tape?|jasmine|uvu|borp)"
    r"(?:\.[cm]?js)?(?![\w./:-])"
)
_NODE_CALL = re.compile(r"(?<![\w.:-])(?:node|tsx|ts-node|npx|gulp|grunt)(?![\w./:-])")
_NODE_TEST = re.compile(r"\b(?:node|tsx)\s(?:[^;&|\n]*\s)?--test(?=$|[\s;&|])", re.MULTILINE)
_NODE_VALUE_OPTIONS = {
    *("-r", "--require", "--import", "--loader", "--experimental-loader", "--env-file", "--conditions"),
    *("--test-concurrency", "--test-reporter", "--test-reporter-destination", "--test-timeout"),
    *("--test-coverage-exclude", "--test-coverage-include", "--test-name-pattern", "--test-skip-pattern"),
}
_SCRIPT_CALL = re.compile(r"(npm|pnpm|yarn) (?:run(?:-script)? )?(\S+)")
# A step that starts by setting the variable, which would replace the value that holds the hook.
_SETS_NODE_OPTIONS = re.compile(r"^((?:env +)?(?:\w+=\S* +)*?NODE_OPTIONS=)(?!'--require=/pullwright)")
_PERMISSION_MODEL = re.compile(r"(\bnode\s(?:[^;&|\n]*\s)?--(?:experimental-)?permission)(?=\s)")
# Node runs a test file itself, and not a script that may run several.
_RUNS_A_TEST_FILE = r"(?:node|tsx)(?= +(?:-\S+ +)*(?!\S*run)\S*(?:test|spec))"
_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


def _instrument(tree: SourceTree, invocation: Invocation) -> None:
    """Preload the hook into every Node process, even one whose step has options of its own for Node."""
    command = invocation.command
    if not (
        tree.has(MANIFEST)
        or _RUNNER_CALL.search(command)
        or re.search(r"\b(?:node|np[mx]|pnpm|yarn)\b", command)
    ):
        return
    for part in _HOOK_PARTS:
        invocation.add_script(f"node_{part}.cjs")
    invocation.add_script("node_vitest.mjs")
    invocation.add_options("NODE_OPTIONS", _HOOK_OPTION)
    command = _SETS_NODE_OPTIONS.sub(rf"\1'{_HOOK_OPTION} '", command)
    access = f"'--allow-fs-read={REPORTS}/*' '--allow-fs-write={REPORTS}/*'"
    invocation.command = command if access in command else _PERMISSION_MODEL.sub(rf"\1 {access}", command)


def _narrow(tree: SourceTree, command: str, selection: Selection) -> Invocation | None:
    """Leave the selection for the hook, which applies it wherever in the scripts a runner starts."""
    text = with_reached_scripts(tree, command)
    names_a_runner = _RUNNER_CALL.search(text) or _NODE_TEST.search(text)
    if not (names_a_runner or (_NODE_CALL.search(text) and _uses_a_runner(tree))):
        return None
    # A test's name is its file and its titles, joined by " > ".
    paths = list(dict.fromkeys([*selection.paths, *(name.split(" > ")[0] for name in selection.names)]))
    titles = selection.name.split(" > ") if selection.name else []
    title = titles[-1] if titles else None
    chosen = {
        "paths": [*map(tree.sandbox_path, paths)],
        "name": selection.name,
        "title": title,
        "pattern": title and escape_regex(title),
        "patterns": [*map(escape_regex, titles)],
        "holders": _files_holding(tree, title) if title and re.search(r"\btap\b", text) else [],
    }
    invocation = None
    if paths and not _RUNNER_CALL.search(text) and len(_NODE_TEST.findall(text)) == 1:
        invocation = _with_node_test_files(tree, command, paths)
    if not invocation:
        note = shlex.join([*paths, *filter(None, [selection.name])])
        invocation = Invocation(f"{command}  # only {note}", command)
    invocation.files[_SELECTION_FILE] = json.dumps(chosen)
    return invocation


def _test_files(tree: SourceTree) -> list[str]:
    return [path for path in map(str, tree.files) if is_test(path) and path.endswith(("js", "ts"))]


def _uses_a_runner(tree: SourceTree) -> bool:
    """Return whether a script of the project is likely to start a runner that the hook knows."""
    if any(map(_RUNNER_CALL.fullmatch, get_table(tree.json(MANIFEST), "devDependencies"))):
        return True
    return any("node:test" in tree.text(path) for path in _test_files(tree)[:20])


def _files_holding(tree: SourceTree, title: str) -> list[str]:
    tests = _test_files(tree)
    if len(tests) > _MAX_SEARCHED_FILES:
        return []
    return [tree.sandbox_path(path) for path in tests if title in tree.text(path)]


def _with_node_test_files(tree: SourceTree, command: str, paths: list[str]) -> Invocation | None:
    """Give `node --test` these files in place of its own, which are often a list that lacks a new one."""
    # A package script is replaced by its text, since arguments that are added to it would come too late.
    called, listed = _SCRIPT_CALL.fullmatch(command), package_scripts(tree)
    *steps, script = (listed.get(called[2], "") if called else command).split(" && ")
    words = split_simple_command(script)
    # From version 22, Node takes no folder.
    if (
        "--test" not in words
        or any(step.startswith("cd ") for step in steps)
        or any(map(tree.has_folder, paths))
    ):
        return None
    start = words.index("--test") + 1
    arguments = without_targets(words[start:], _NODE_VALUE_OPTIONS, lambda word: not word.startswith("-"))
    if called and f"pre{called[2]}" in listed:
        steps.insert(0, f"{called[1]} run {shlex.quote(f'pre{called[2]}')}")
    line = " && ".join([*steps, " ".join([*words[:start], *arguments, *map(shlex.quote, paths)])])
    # With Plug'n'Play there is no node_modules, and only Yarn can say where packages are.
    return Invocation.of(f"yarn exec {shlex.quote(line)}" if called and tree.has(".pnp.cjs") else line)


def _parse_jest_report(data: bytes) -> Iterator[ReportedTest]:
    for suite in sorted(json.loads(data)["testResults"], key=lambda suite: suite["name"]):
        file, tests = repository_path(suite["name"]), suite["assertionResults"]
        for test in tests:
            # Old releases of Jest take any value for a title, and report it as it is.
            titles = (str(title) for title in (*test["ancestorTitles"], test["title"]) if title != "")
            yield ReportedTest(
                name=" > ".join([file, *titles]),
                outcome=_JEST_OUTCOMES.get(test["status"], "skipped"),
                message="\n".join(test.get("failureMessages") or []),
                file=file,
            )
        if suite["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            message = suite.get("message") or ""
            yield ReportedTest(name=file, outcome="failed", message=message, at_load=not tests, file=file)


RUNNERS = (
    # One hook instruments and narrows them all.
    TestRunner(
        name="node:test",
        instrument=_instrument,
        narrow=_narrow,
        reports={"node-*.json": parse_case_list},
        direct_call=f"--test|borp|{_RUNS_A_TEST_FILE}",
        keeps_output_format=True,
    ),
    TestRunner(
        name="jest", reports={"jest-*.json": _parse_jest_report}, direct_call=r"jest|react-scripts|craco"
    ),
    TestRunner(name="vitest", reports={"vitest-*.json": _parse_jest_report}, direct_call=r"vitest"),
    TestRunner(name="mocha", reports={"mocha-*.json": parse_case_list}, direct_call=r"(?:_|ts-)?mocha"),
    *(
        TestRunner(
            name=name, reports={f"{name}-*.json": parse_case_list}, direct_call=f"{name}|{_RUNS_A_TEST_FILE}"
        )
        for name in ("ava", "tap", "tape", "jasmine", "uvu")
    ),
    # The compiler runs no tests, but a test script often starts with it.
    TestRunner(
        name="tsc",
        load_errors=[
            LoadErrorPattern(r": error TS\d", r"(\S.*?)\(\d+,\d+\): error TS", only_if_no_test_ran=True)
        ],
    ),
)
