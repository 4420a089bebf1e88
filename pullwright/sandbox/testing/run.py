"""Runs a test command in the sandbox, and reads back the result of each step and each test."""

import asyncio
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from posixpath import normpath

from pullwright import progress
from pullwright.sandbox.base import CommandRequest, CommandResult, Mount, OutputBuffer, Sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages.runner import PYTHON_PLUGINS, REPORTS, Selection
from pullwright.sandbox.results import NO_NAMES_WARNING, TestRun
from pullwright.sandbox.testing.log_tail import follow_logs
from pullwright.sandbox.testing.plan import TestPlan, plan_tests
from pullwright.sandbox.testing.report_files import ReportFinder
from pullwright.sandbox.testing.steps import read_run
from pullwright.sandbox.tree import ROOT, SourceTree, command_in_folder, display_command

INTERRUPTED_EXIT_STATUS = 130
_NO_TEST_MATCHES = 5  # the exit status of pytest, and of our unittest runner


async def run_tests(
    sandbox: Sandbox,
    request: CommandRequest,
    selection: Selection,
    scratch: Path,
    folder: str = ROOT,
    test_report: str | None = None,
) -> TestRun:
    """Run the request's test command in `folder`. Raises UsageError if it cannot be narrowed.

    `test_report` is a glob of the reports that the command writes. If narrowing loses the selected tests,
    the command runs again without it.
    """
    command = _TestCommand(sandbox, request, scratch, folder, test_report)
    tree = SourceTree(request.tree).subtree(folder)
    if any(re.search(r" \(step \d+\)$", name) for name in selection.names):
        selection = Selection()  # a test has such a name only beside its namesake in an earlier step
    plan = await asyncio.to_thread(plan_tests, tree, request.command, selection)
    run = await command.run(plan)
    if not selection or run.result.limit:
        return run
    if _lacks_selected_names(run, plan, selection):
        return await command.run(await asyncio.to_thread(plan_tests, tree, request.command, Selection()))
    # A step that was left out for its name may be the one that runs the tests.
    if plan.skipped and not (run.passed or run.failed or run.skipped):
        plan = await asyncio.to_thread(plan_tests, tree, request.command, selection, skip_checks=False)
        second = await command.run(plan)
        run = second if second.passed or second.failed else run
    if run.passed and {step.exit_code for step in run.steps} == {0, _NO_TEST_MATCHES}:
        run.result.exit_code = 0  # the chosen tests are in another step
    return run


def _lacks_selected_names(run: TestRun, plan: TestPlan, selection: Selection) -> bool:
    """Return whether a test that was selected by name is missing, and narrowing may be the cause."""
    if {*run.passed, *run.failed, *run.skipped}.issuperset(selection.names):
        return False
    # A step that was given the names of another step's tests may fail to load them.
    return plan.has_narrowed_step or not any(failure.at_load for failure in run.failures.values())


@dataclass(frozen=True)
class _TestCommand:
    """A test command, with all that it needs to run."""

    sandbox: Sandbox
    request: CommandRequest
    scratch: Path
    folder: str
    test_report: str | None

    async def run(self, plan: TestPlan) -> TestRun:
        """Run a plan as one step of progress. If that is cancelled, the step gets the results so far."""
        shown = display_command(self.folder, plan.invocation.shown)
        finder = await asyncio.to_thread(ReportFinder, self.request.tree, self.folder, self.test_report)
        output, started = bytearray(), time.monotonic()
        async with scratch_folder(self.scratch) as reports:
            request = replace(self._planned_request(plan, reports), on_output=output.extend)
            with progress.step("test", shown) as step:
                try:
                    async with follow_logs(reports):
                        result = await self.sandbox.run(request)
                except asyncio.CancelledError:
                    if progress.is_listened_to():
                        result = _interrupted_result(shown, bytes(output), time.monotonic() - started)
                        run = self._read(plan, reports, result, output, finder, stopped=True)
                        _record(step, run, f"stopped after {run.counts() or 'no results'}")
                    raise
                result.command = shown
                run = await asyncio.to_thread(
                    self._read, plan, reports, result, output, finder, stopped=bool(result.limit)
                )
                _record(step, run, f"{run.tally()} ({result.describe()})")
        return run

    def _planned_request(self, plan: TestPlan, reports: Path) -> CommandRequest:
        variables = dict(self.request.env)
        for variable, options in plan.invocation.options.items():
            variables[variable] = f"{variables.get(variable, '')} {options}".strip()
        variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), PYTHON_PLUGINS]))
        tree = SourceTree(self.request.tree).subtree(self.folder)
        mounts = [*self.request.mounts, *_write_plan_files(plan, tree, reports)]
        command = command_in_folder(self.folder, plan.invocation.command)
        return replace(self.request, command=command, env=variables, mounts=mounts)

    def _read(
        self,
        plan: TestPlan,
        reports: Path,
        result: CommandResult,
        output: bytearray,
        finder: ReportFinder,
        *,
        stopped: bool,
    ) -> TestRun:
        repository, written = SourceTree(self.request.tree), finder.read()
        tree, text = repository.subtree(self.folder), output.decode(errors="replace")
        run = read_run(plan, tree, reports, result, text, written.files, stopped=stopped)
        warnings = [*run.warnings, *written.warnings, *([] if run.named else [NO_NAMES_WARNING])]
        run.warnings = [] if stopped else warnings  # the reports may just not have been written yet
        return _with_repository_paths(run, repository, self.folder)


def _interrupted_result(command: str, output: bytes, seconds: float) -> CommandResult:
    shown = OutputBuffer()
    shown.add(output.rpartition(b"\n")[0])  # half of a secret would not be masked
    return CommandResult(
        command=command, exit_code=INTERRUPTED_EXIT_STATUS, output=shown.text(), seconds=seconds
    )


def _record(step: progress.Step, run: TestRun, outcome: str) -> None:
    if progress.is_listened_to():
        masked = run.masked(step.hide)
        step.outcome, step.failures, step.result = outcome, masked.failed, masked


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
