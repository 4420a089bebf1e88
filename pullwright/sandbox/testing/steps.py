"""Works out the result of each step of a test command that has run, and of each test in it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pullwright.sandbox.base import CommandResult, OutputBuffer
from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.formats import JUNIT, TAP
from pullwright.sandbox.languages.node import reached_scripts
from pullwright.sandbox.results import AFTER_A_FAILURE, StepResult, TestRun
from pullwright.sandbox.testing.checks import is_check
from pullwright.sandbox.testing.general_reports import add_general_reports
from pullwright.sandbox.testing.plan import PNPM_RECURSIVE, TestPlan
from pullwright.sandbox.testing.records import (
    WHOLE_COMMAND,
    StepRecord,
    lineage,
    read_expected,
    read_records,
    split_output,
)
from pullwright.sandbox.testing.report_files import ReportFile
from pullwright.sandbox.testing.reports import (
    ParsedReports,
    add_live_results,
    add_load_errors,
    build_test_run,
    read_reports,
)
from pullwright.sandbox.tree import SourceTree

_MAX_SHOWN_CHARACTERS = 200  # of a step's command
# After these, a runner's name is that of a task, as in `tox -e pytest`.
_TASK_RUNNER = re.compile(r"(?<![\w.-])(?:tox|just|task|g?make)(?!\S)")
# These run a script in each package, and may skip the other packages once one has failed.
_WORKSPACE_RUNNER = re.compile(
    r"(?<![\w.-])(?:turbo|lerna|nx|yarn workspaces)(?!\S)"
    rf"|\bpnpm (?!{PNPM_RECURSIVE}).*(?<!\S)(?:-r|--recursive|-F|--filter)\b"
)


def read_run(
    plan: TestPlan,
    tree: SourceTree,
    reports: Path,
    result: CommandResult,
    output: str,
    files: Sequence[ReportFile],
    *,
    stopped: bool,
) -> TestRun:
    """Read all that a command left: its folder of reports, its whole output, and its files in the tree.

    `stopped` says that a limit or an interrupt ended it.
    """
    records = read_records(reports, len(plan.steps))
    parsed = _read_runner_reports(reports, records, result, stopped=stopped)
    logs = "".join(each.output for each in parsed.values())
    pieces = split_output(output, records)
    if stopped and pieces:  # the last line may be cut off
        pieces[-1] = pieces[-1][0], pieces[-1][1].rpartition("\n")[0]
    checks = [
        key for key, each in records.items() if is_check(tree, plan.steps[each.id].words, by_name=False)
    ]
    general = add_general_reports(parsed, records, pieces, files, checks, stopped=stopped)
    _add_load_errors(plan, tree, parsed, records, pieces, failed=not result.ok)
    result = result.model_copy(update={"output": logs + result.output})
    if not plan.steps:
        return _single_step_run(tree, plan.invocation.shown, result, parsed[WHOLE_COMMAND])
    steps = _step_results(plan, tree, parsed, records, general, read_expected(reports, len(plan.steps)))
    run = build_test_run(result, [*steps, (None, parsed[WHOLE_COMMAND])])
    return run if len(run.steps) > 1 or run.steps_not_run else run.model_copy(update={"steps": []})


def _read_runner_reports(
    reports: Path, records: Mapping[int, StepRecord], result: CommandResult, *, stopped: bool
) -> dict[int, ParsedReports]:
    """Return what our own runners reported in each step. Its `output` is only what the step logged."""
    silent = result.model_copy(update={"exit_code": 0, "limit": None, "output": ""})
    parsed = {number: read_reports(record.folder, silent) for number, record in records.items()}
    # What is left in the folder itself comes from a step that did not end, or from a background job.
    rest = read_reports(reports, silent)
    if stopped:
        add_live_results(rest, reports)
    if stopped and not result.limit:  # in a log, a test that was interrupted looks like one that crashed
        rest.cases = [case for case in rest.cases if not case.crashed]
    unfinished = [number for number, record in records.items() if record.exit_code is None]
    return parsed | {WHOLE_COMMAND: ParsedReports("")} | {max(unfinished, default=WHOLE_COMMAND): rest}


def _add_load_errors(
    plan: TestPlan,
    tree: SourceTree,
    parsed: Mapping[int, ParsedReports],
    records: Mapping[int, StepRecord],
    pieces: Sequence[tuple[int, str]],
    *,
    failed: bool,
) -> None:
    """Look for files that did not compile in the output of each step that failed."""
    printed: defaultdict[int, OutputBuffer] = defaultdict(OutputBuffer)
    for number, text in pieces:
        printed[number].add(text.encode())
    has_tests = any(each.cases for each in parsed.values())
    suspects = [WHOLE_COMMAND] if failed and not plan.steps else []
    for number, record in records.items():
        # What a type checker finds keeps no test from running.
        if _failed_itself(number, records) and not (
            has_tests and is_check(tree, plan.steps[record.id].words)
        ):
            suspects.append(number)
    for number in suspects:
        # Where steps could not mark their output, it all counts as the whole command's.
        parsed[number].output += printed[number if number in printed else WHOLE_COMMAND].text()
        add_load_errors(parsed[number])


def _failed_itself(number: int, records: Mapping[int, StepRecord]) -> bool:
    """Return whether a step did not succeed, although all the steps that it called did."""
    children = (each for each in records.values() if each.parent == number)
    return records[number].exit_code != 0 and all(each.exit_code == 0 for each in children)


def _single_step_run(tree: SourceTree, command: str, result: CommandResult, parsed: ParsedReports) -> TestRun:
    if not may_have_stopped(tree, command, None, parsed, failed=not result.ok):
        return build_test_run(result, [(None, parsed)])
    state: Literal["passed", "failed"] = "passed" if result.ok else "failed"
    whole = StepResult(command=_on_one_line(command), state=state, exit_code=result.exit_code)
    return build_test_run(result, [(whole, parsed), _skipped_remainder(whole)])


def _step_results(
    plan: TestPlan,
    tree: SourceTree,
    parsed: Mapping[int, ParsedReports],
    records: Mapping[int, StepRecord],
    general: set[int],
    expected: Sequence[int],
) -> list[tuple[StepResult, ParsedReports]]:
    """Return the steps that are worth listing. Those in `general` have names from TAP or from files."""
    steps: list[tuple[StepResult, ParsedReports]] = []
    stopped: list[StepResult] = []
    parents = {record.parent for record in records.values()}
    for number, record in records.items():
        reports, planned = parsed[number], plan.steps[record.id]
        # A script that reports its own results has judged its commands, and some are meant to fail.
        is_judged = not reports.cases and not general.isdisjoint(lineage(number, records)[1:-1])
        if is_judged or record.id in plan.skipped:
            continue
        step = _step_result(plan, record.id, record)
        # `make test` or `npm test` is only listed if its own steps do not tell the whole story.
        if number not in parents or _failed_itself(number, records) or reports.cases or reports.warnings:
            steps.append((step, reports))
        failed = step.state == "failed"
        matters = bool(reports.cases) or not step.tolerated
        if matters and may_have_stopped(tree, planned.text, planned.folder, reports, failed=failed):
            stopped.append(step)
    accounted_for = {record.id for record in records.values()} | plan.skipped
    for step_id in expected:
        if step_id not in accounted_for:
            steps.append((_step_result(plan, step_id, None), ParsedReports("")))
    _number_repeats(step for step, _ in steps)
    return [*steps, *map(_skipped_remainder, stopped)]  # last, so that the other steps keep their numbers


def _step_result(plan: TestPlan, step_id: int, record: StepRecord | None) -> StepResult:
    planned = plan.steps[step_id]
    step = StepResult(
        command=_on_one_line(planned.text),
        state="not run",
        required=planned.required,
        tolerated=planned.tolerated,
    )
    if record and record.exit_code is None:
        step.state = "unfinished"
    elif record:
        step.exit_code = record.exit_code
        step.state = "failed" if record.exit_code else "passed"
    return step


def _number_repeats(steps: Iterable[StepResult]) -> None:
    seen: Counter[str] = Counter()
    for step in steps:
        seen[step.command] += 1
        if seen[step.command] > 1:
            step.command += f" ({seen[step.command]})"


def _skipped_remainder(step: StepResult) -> tuple[StepResult, ParsedReports]:
    """Return a step that stands for whatever this one may have skipped."""
    remainder = StepResult(command=step.command + AFTER_A_FAILURE, state="not run", required=False)
    return remainder, ParsedReports("")


def _on_one_line(command: str) -> str:
    return " ".join(command.replace("\\\n", " ").split())[:_MAX_SHOWN_CHARACTERS]


def may_have_stopped(
    tree: SourceTree, command: str, folder: str | None, parsed: ParsedReports, *, failed: bool
) -> bool:
    """Return whether a failure may have kept a step from running the rest of its tests.

    A runner that the step calls itself is told to go on. Any other program in between may stop.
    """
    if any(case.crashed for case in parsed.cases):
        return True
    has_failed_test = any(case.outcome == "failed" for case in parsed.cases)
    if not (failed or has_failed_test):
        return False
    text = "\n".join([command, *reached_scripts(tree, f"cd {folder or '.'} && {command}").values()])
    if _WORKSPACE_RUNNER.search(text):
        return True
    if has_failed_test and {JUNIT, TAP} & {*parsed.runners} and re.match(r"(?:tox|just|task)(?!\S)", command):
        return True
    patterns = [
        runner.direct_call for runner in RUNNERS if runner.name in parsed.runners and runner.direct_call
    ]
    return has_failed_test and not all(_calls_directly(text, pattern) for pattern in patterns)


def _calls_directly(text: str, runner_pattern: str) -> bool:
    call = re.search(rf"(?i)(?<![\w.:-])(?:{runner_pattern})(?:\.[cm]?js)?(?![\w./:-])", text)
    return call is not None and not _TASK_RUNNER.search(text, 0, call.start())
