"""Runs a test command in the sandbox, and reads back the result of each step and each test.

Repository code writes the reports, so they may hold anything.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import Literal

from junitparser import JUnitXmlError

from pullwright.sandbox.base import MB, CommandRequest, CommandResult, Mount, OutputBuffer, Sandbox
from pullwright.sandbox.files import is_folder, read_regular
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.node import reached_scripts
from pullwright.sandbox.languages.runner import (
    LOG_FILE,
    PYTHON_PLUGINS,
    REPORTS,
    ReportedTest,
    Selection,
    load_failure,
)
from pullwright.sandbox.results import AFTER_A_FAILURE, FailureDetail, StepResult, TestRun
from pullwright.sandbox.testing.plan import PNPM_RECURSIVE, TestPlan, plan_tests
from pullwright.sandbox.tree import ROOT, SourceTree, command_in_folder, display_command
from pullwright.text import clip

_MAX_STEPS = 2000
_MAX_REPORT_BYTES = 64 * MB
_MAX_REPORTS = 20_000  # the JVM's runners write one for each class
_MAX_MESSAGE_CHARACTERS = 2000
_MALFORMED = (SyntaxError, ValueError, LookupError, TypeError, AttributeError, RecursionError, JUnitXmlError)
_MAX_SHOWN_CHARACTERS = 200  # of a step's command
_NO_TEST_MATCHES = 5  # the exit status of pytest, and of our unittest runner
# After these, a runner's name is that of a task, as in `tox -e pytest`.
_TASK_RUNNER = re.compile(r"(?<![\w.-])(?:tox|just|task|g?make)(?!\S)")
# These run a script in each package, and may skip the other packages once one has failed.
_WORKSPACE_RUNNER = re.compile(
    r"(?<![\w.-])(?:turbo|lerna|nx|yarn workspaces)(?!\S)"
    rf"|\bpnpm (?!{PNPM_RECURSIVE}).*(?<!\S)(?:-r|--recursive|-F|--filter)\b"
)


@dataclass(frozen=True)
class _StepRecord:
    """What `inside/steps.sh` wrote about a step that started."""

    folder: Path
    id: int  # its index among the plan's steps
    parent: int  # the number of the step that called it, or 0
    exit_code: int | None


@dataclass
class ParsedReports:
    """The results in one folder of reports."""

    output: str  # what the command printed, including what it logged to a file
    cases: list[ReportedTest] = field(default_factory=list)
    runners: list[str] = field(default_factory=list)  # the names of those that reported

    def add(self, runner: str, cases: Iterable[ReportedTest]) -> None:
        self.cases += list(cases)
        if runner not in self.runners:
            self.runners.append(runner)


async def run_tests(
    sandbox: Sandbox,
    request: CommandRequest,
    selection: Selection,
    scratch: Path,
    folder: str = ROOT,
    test_report: str | None = None,
) -> TestRun:
    """Run the request's test command in `folder`. Raises UsageError if it cannot be narrowed."""
    repository = SourceTree(request.tree)
    tree = repository.subtree(folder)
    plan = await asyncio.to_thread(plan_tests, tree, request.command, selection)
    variables = dict(request.env)
    for variable, options in plan.invocation.options.items():
        variables[variable] = f"{variables.get(variable, '')} {options}".strip()
    variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), PYTHON_PLUGINS]))
    async with scratch_folder(scratch) as reports:
        mounts = [*request.mounts, *_write_plan_files(plan, tree, reports)]
        command = command_in_folder(folder, plan.invocation.command)
        result = await sandbox.run(replace(request, command=command, env=variables, mounts=mounts))
        result.command = display_command(folder, plan.invocation.shown)
        if plan.steps and is_folder(reports / "steps"):
            run = await asyncio.to_thread(_read_steps, reports, result, plan, tree)
        else:
            run = await asyncio.to_thread(_read_single_step, reports, result, plan.invocation.shown, tree)
    if selection and run.passed and {step.exit_code for step in run.steps} == {0, _NO_TEST_MATCHES}:
        run.result.exit_code = 0  # the chosen tests are in another step
    return await asyncio.to_thread(_with_repository_paths, run, repository, folder)


def _write_plan_files(plan: TestPlan, tree: SourceTree, reports: Path) -> list[Mount]:
    """Fill the reports folder with what the plan needs, and return the mounts for it and for the overlays."""
    (reports / "steps").mkdir()
    for file, text in plan.invocation.files.items():
        (reports / file).parent.mkdir(parents=True, exist_ok=True)
        (reports / file).write_text(text, encoding="utf-8")
    mounts = [Mount(reports, REPORTS, writable=True)]
    for number, (path, text) in enumerate(plan.overlays.items()):
        copy = reports / f"overlay{number}"
        copy.write_text(text, encoding="utf-8", errors="replace")
        copy.chmod((tree.root / path).lstat().st_mode & 0o755 | 0o444)
        mounts.append(Mount(copy, tree.sandbox_path(path), writable=True))
    return mounts


def _read_single_step(reports: Path, result: CommandResult, command: str, tree: SourceTree) -> TestRun:
    parsed = read_reports(reports, result)
    result = result.model_copy(update={"output": parsed.output})
    if not may_have_stopped(tree, command, None, parsed, failed=not result.ok):
        return build_test_run(result, [(None, parsed)])
    state: Literal["passed", "failed"] = "passed" if result.ok else "failed"
    whole = StepResult(command=_on_one_line(command), state=state, exit_code=result.exit_code)
    return build_test_run(result, [(whole, parsed), _skipped_remainder(whole)])


def _read_steps(reports: Path, result: CommandResult, plan: TestPlan, tree: SourceTree) -> TestRun:
    records = _read_step_records(reports / "steps", len(plan.steps))
    steps: list[tuple[StepResult, ParsedReports]] = []
    stopped: list[StepResult] = []
    logs = ""
    for number, record in records.items():
        children = [each for each in records.values() if each.parent == number]
        failed_itself = record.exit_code != 0 and all(each.exit_code == 0 for each in children)
        parsed, log = _read_step_reports(record.folder, result, failed=failed_itself)
        logs += log
        step, planned = _step_result(plan, record.id, record), plan.steps[record.id]
        # `make test` or `npm test` is only listed if its own steps do not tell the whole story.
        if not children or failed_itself or parsed.cases:
            steps.append((step, parsed))
        failed = step.state == "failed"
        matters = bool(parsed.cases) or not step.tolerated
        if matters and may_have_stopped(tree, planned.text, planned.folder, parsed, failed=failed):
            stopped.append(step)
    started = {record.id for record in records.values()}
    for step_id in dict.fromkeys(_read_numbers(reports / "steps" / "expected")):
        if step_id not in started and step_id < len(plan.steps):
            steps.append((_step_result(plan, step_id, None), ParsedReports("")))
    _number_repeats(step for step, _ in steps)
    steps += map(_skipped_remainder, stopped)  # last, so that the other steps keep their numbers
    # What is left in the reports folder itself comes from a background job, or an unfinished step.
    rest, log = _read_step_reports(reports, result, failed=False)
    result = result.model_copy(update={"output": logs + log + result.output})
    run = build_test_run(result, [*steps, (None, rest)])
    return run if len(run.steps) > 1 or run.steps_not_run else run.model_copy(update={"steps": []})


def _read_step_records(folder: Path, step_count: int) -> dict[int, _StepRecord]:
    """Read the steps' records in the order in which they started. Repository code can write anything here."""
    records = {}
    for number in range(1, _MAX_STEPS):
        step_folder = folder / str(number)
        if not is_folder(step_folder):
            break
        match _read_numbers(step_folder / "id"):
            case [step_id, parent] if step_id < step_count:
                status = _read_numbers(step_folder / "status")
                records[number] = _StepRecord(step_folder, step_id, parent, status[0] if status else None)
    return records


def _read_numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(rb"\d{1,9}", read_regular(path) or b"")]


def _read_step_reports(folder: Path, result: CommandResult, *, failed: bool) -> tuple[ParsedReports, str]:
    """Return the results in a step's folder, and the output that the step logged there."""
    parsed = read_reports(folder, result.model_copy(update={"exit_code": int(failed), "limit": None}))
    return parsed, parsed.output.removesuffix(result.output)


def _step_result(plan: TestPlan, step_id: int, record: _StepRecord | None) -> StepResult:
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
    patterns = [
        runner.direct_call for runner in RUNNERS if runner.name in parsed.runners and runner.direct_call
    ]
    return has_failed_test and not all(_calls_directly(text, pattern) for pattern in patterns)


def _calls_directly(text: str, runner_pattern: str) -> bool:
    call = re.search(rf"(?i)(?<![\w.:-])(?:{runner_pattern})(?:\.[cm]?js)?(?![\w./:-])", text)
    return call is not None and not _TASK_RUNNER.search(text, 0, call.start())


def _with_repository_paths(run: TestRun, tree: SourceTree, folder: str) -> TestRun:
    """Make the paths in a project's results relative to the repository's root.

    Runners give paths from the project's folder, from that of their settings, or from the root.
    """
    if folder == ROOT:
        return run
    above = [folder, *map(str, PurePosixPath(folder).parents)]
    starts = above if "pytest" in (run.runner or "") else [ROOT, *above]

    def locate(file: str) -> str:
        paths = (normpath(f"{start}/{file}") for start in starts)
        return next((path for path in paths if path.startswith(f"{folder}/") and tree.has(path)), file)

    files = {file: locate(file) for file in set(run.files.values())}

    def rename(name: str) -> str:
        file = run.files.get(name)
        return files[file] + name.removeprefix(file) if file and name.startswith(file) else name

    return run.renamed(rename).model_copy(
        update={"files": {rename(name): files[file] for name, file in run.files.items()}}
    )


def read_reports(folder: Path, result: CommandResult) -> ParsedReports:
    """Parse every runner's reports in a folder. A malformed report is skipped."""
    parsed = ParsedReports(result.output)
    bytes_left = 2 * _MAX_REPORT_BYTES
    for runner in RUNNERS:
        for pattern, parse in runner.reports.items():
            for report in sorted(folder.glob(pattern))[:_MAX_REPORTS]:
                data = read_regular(report, min(bytes_left, _MAX_REPORT_BYTES)) or b""
                bytes_left -= len(data)
                with suppress(*_MALFORMED):
                    parsed.add(runner.name, parse(data))
    if (folder / LOG_FILE).exists():
        _add_log(parsed, read_regular(folder / LOG_FILE, _MAX_REPORT_BYTES))
    if not result.ok and not any(case.at_load for case in parsed.cases):
        _add_load_errors(parsed)
    return parsed


def _add_log(parsed: ParsedReports, data: bytes | None) -> None:
    if data is None:
        parsed.output += f"\nThe tests printed more than {_MAX_REPORT_BYTES // MB} MB, which was not read.\n"
        return
    log = readable = data.decode(errors="replace")
    for runner in RUNNERS:
        cases = runner.parse_log(log) if runner.parse_log else None
        if cases is None:
            continue
        parsed.add(runner.name, cases)
        if runner.readable_log:
            readable = runner.readable_log(log)
    shown = OutputBuffer()
    shown.add(readable.encode(errors="replace"))
    parsed.output = shown.text() + parsed.output


def _add_load_errors(parsed: ParsedReports) -> None:
    """Add each file that did not compile or load, which shows only in the output."""
    patterns = [(runner.name, pattern) for runner in RUNNERS for pattern in runner.load_errors]
    applicable = [(name, pattern) for name, pattern in patterns if not pattern.only_if_no_test_ran]
    if not parsed.cases:
        applicable += [(name, pattern) for name, pattern in patterns if pattern.only_if_no_test_ran]
    for runner_name, pattern in applicable:
        if not re.search(pattern.sign, parsed.output):
            continue
        messages: dict[str, str] = {}
        for line in re.finditer(f"(?m)^{pattern.file_line}", parsed.output):
            messages.setdefault(line[1], parsed.output[line.start() : line.start() + 1500])
        for file, message in messages.items():
            parsed.add(runner_name, [load_failure(file, message, file)])


def build_test_run(
    result: CommandResult, reports: Iterable[tuple[StepResult | None, ParsedReports]]
) -> TestRun:
    """Combine the reports of a command's steps. Reports that belong to no step come with None."""
    run = TestRun(result=result)
    lists = {"passed": run.passed, "failed": run.failed, "skipped": run.skipped}
    runners: list[str] = []
    taken: set[str] = set()
    for number, (step, parsed) in enumerate(reports, 1):
        runners += parsed.runners
        seen: Counter[str] = Counter()
        names = []
        for case in parsed.cases:
            # Two tests of one name stay two, so that neither can stand in for the other.
            seen[case.name] += 1
            name = case.name if seen[case.name] == 1 else f"{case.name} ({seen[case.name]})"
            if name in taken:
                name += f" (step {number})"
            names.append(name)
            lists[case.outcome].append(name)
            if case.file:
                run.files[name] = case.file
            if case.outcome == "failed":
                message = clip(case.message.strip(), _MAX_MESSAGE_CHARACTERS)
                run.failures[name] = FailureDetail(message=message, at_load=case.at_load)
        taken.update(names)
        if step:
            run.steps.append(step.model_copy(update={"tests": names}))
    run.named = bool(runners)
    run.runner = ", ".join(dict.fromkeys(runners)) or None
    return run
