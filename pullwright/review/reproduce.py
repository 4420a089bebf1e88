"""The last pass: reproduces serious bugs with a test that the model writes and Pullwright runs.

A finding counts as reproduced only if its test fails on the head for the stated reason, and passes with the
suggested fix or on the base. If the test passes on the head, the finding is disproved.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from pullwright.code.file_kinds import is_test
from pullwright.code.languages import language_of
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.repository import default_branch_tip
from pullwright.git.worktree import checkout
from pullwright.masking import MASK
from pullwright.model.errors import InvalidAnswer, ModelError, ModelUnavailable
from pullwright.privacy import exclude_moved_files, is_excluded_from_sandbox
from pullwright.prompts import render
from pullwright.review.findings import (
    Evidence,
    Finding,
    PassReport,
    ReproductionAttempt,
    ReproductionOutcome,
    Review,
)
from pullwright.review.llm.context import Prompt, ReviewContext
from pullwright.review.llm.schemas import ConfirmationResponse, ReproductionResponse
from pullwright.review.llm.validate import apply_suggestion, clean_code, fit_suggestion, strip_code_fence
from pullwright.sandbox.base import describe_services
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages import configures_tests
from pullwright.sandbox.project_discovery import discover_projects, single_project
from pullwright.sandbox.projects import WHOLE_REPO, Subproject, affected_projects, owning_projects
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.sandbox.tree import display_command, is_under
from pullwright.text import clip, count, decode, visible

_MAX_FINDINGS = 3
_MAX_TRIES = 2
_TEST_TIMEOUT_SECONDS = 120
_RECIPE_TRIAL_SECONDS = 60  # enough to see that a recipe finds tests, and a review cannot wait for them all
_MAX_TEST_CHARS = 6000
_MAX_OUTPUT_CHARS = 3000
# How many lines the model is shown: around the finding, from the top of its file, and of an existing test.
_SNIPPET_MARGIN = 40
_FILE_START_LINES = 20
_EXAMPLE_LINES = 30

# For a project that has no tests yet: the test runners that come with the language.
_BUILT_IN_RUNNERS = {".py": "python -m unittest", **dict.fromkeys((".js", ".mjs", ".cjs"), "node --test")}
# A test that fails in one of these ways is most likely broken itself, unless the finding is about imports.
_BROKEN_TEST_ERROR = re.compile(
    r"ImportError|ModuleNotFoundError|MODULE_NOT_FOUND|Cannot find module|fixture '.*' not found"
)
_ABOUT_IMPORTS = re.compile(r"(?i)import|module|require")
# What nearly any failure message says.
_GENERIC_FAILURE_TEXT = re.compile(
    r"(?i)\b(?:assert\w*|err_assertion|error|exception|fail\w*|expected|panic\w*|test\w*)\b|\W"
)
_DEFINITION = re.compile(
    r"\b(?:def|func|function|fn|class|struct|type|const|let|var)\s+(\w+)|(\w+)\([^()]*\)\s*\{"
)
_GENERIC_PATH_PARTS = {"src", "lib", "main", "test", "tests", "index"}


@dataclass(frozen=True)
class _WrittenTest:
    path: str
    code: str
    name: str  # of its one test
    fails_with: str  # what the model predicted that the failure would say, before it ran
    fix: str | None  # the model's own replacement for the finding's lines


@dataclass(frozen=True)
class _TestResult:
    state: Literal["passed", "failed", "did not run"]
    detail: str = ""  # the failure message, or why the test did not run


class _UnusableTest(Exception):
    """The test shows nothing either way. The model is told why, and may write it again."""

    def __init__(self, reason: str, code: str = "", output: str = "") -> None:
        self.reason, self.code, self.output = reason, code, output


async def reproduce(context: ReviewContext, review: Review) -> None:
    """Try to reproduce the most serious findings, which must be worst first, and mark what the tests show.

    If anything fails here, the findings stay as they were, and the pass's report says why.
    """
    change, options = context.change, context.options
    serious = [finding for finding in review.findings if _needs_test(finding, context)]
    if not (serious and options.reproduce and context.config.review.reproduce):
        return
    if not (options.sandbox and change.repo and change.base and change.head):
        review.passes.append(_report([], len(serious), "running this change's code was not asked for"))
        return

    why_not_all = f"at most {_MAX_FINDINGS} are tried in a review"
    try:
        async with scratch_folder(options.scratch) as folder:
            with closing(_Harness(context, folder)) as harness:
                async with asyncio.timeout(options.reproduction_seconds):
                    for finding in serious[:_MAX_FINDINGS]:
                        await harness.select_project(finding.path)
                        review.attempts.append(await _Reproducer(context, harness, finding).attempt())
    except TimeoutError:
        why_not_all = f"the time limit ({options.reproduction_seconds:g} s) ran out"
    except SetupFailed as failure:
        why_not_all = f"the project's setup failed ({failure.result.describe()})"
    except (PullwrightError, OSError) as error:
        why_not_all = context.one_line(getattr(error, "strerror", None) or error).rstrip(".")

    for finding in serious[: len(review.attempts)]:
        if finding.is_disproved:
            review.findings.remove(finding)
            review.not_reproduced.append(finding)
    review.passes.append(_report(review.attempts, len(serious), why_not_all))


def _needs_test(finding: Finding, context: ReviewContext) -> bool:
    priors = context.options.prior_findings
    settled = {prior.id for prior in priors if prior.tested or prior.state == "dismissed"}
    return (
        finding.is_serious_bug
        and finding.repeats not in settled
        and language_of(finding.path, "") is not None
        and not context.snippets.is_private(finding.path)
    )


def _report(attempts: list[ReproductionAttempt], total: int, why_not_all: str) -> PassReport:
    tried, left = len(attempts), total - len(attempts)
    outcomes = Counter(attempt.outcome for attempt in attempts)
    counts = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
    done = f"Tried to reproduce {count(tried, 'serious finding')} with a test: {counts}." if tried else ""
    not_done = f"{count(left, 'serious finding')} had no test: {why_not_all}." if left else ""
    return PassReport.from_notes("reproduction", done, not_done)


class _Reproducer:
    """Has the model write a test for one finding, runs it, and decides what it shows."""

    def __init__(self, context: ReviewContext, harness: "_Harness", finding: Finding) -> None:
        # The runs may replace the finding's suggestion with a fix that passes, or drop it if it fails.
        self._suggestion = finding.suggestion
        self._context = context
        self._harness = harness
        self._finding = finding
        self._evidence: Evidence | None = None

    async def attempt(self) -> ReproductionAttempt:
        """Mark the finding with the outcome. An error that stops every finding, as setup can, is raised."""
        last_try = None
        for _ in range(_MAX_TRIES):
            try:
                test = await self._write_test(last_try)
                if not test:
                    return self._conclude("inconclusive", "The model saw no way to show it in a small test.")
                return await self._evaluate(test)
            except _UnusableTest as unusable:
                last_try = unusable
            except ModelUnavailable:
                raise
            except ModelError as error:
                cause = "Its answer could not be read." if isinstance(error, InvalidAnswer) else error
                reason = f"The model gave no usable answer. {self._context.one_line(cause)}"
                return self._conclude("inconclusive", reason)
        assert last_try
        return self._conclude("inconclusive", last_try.reason)

    async def _write_test(self, last_try: _UnusableTest | None) -> _WrittenTest | None:
        """Ask the model for a test. Return None if it sees no way to test the finding."""
        context, finding = self._context, self._finding
        prompt = Prompt(render("review/prompts/reproduce_system.md"), await self._build_user_prompt(last_try))
        response = await context.tool_loop.ask(prompt, ReproductionResponse)
        if not response.test or not response.test.strip():
            return None
        path = (response.path or "").strip().removeprefix("/workspace/").removeprefix("./")
        # The test is masked before it runs, so that what is shown is exactly what was run.
        code = context.redactor.mask(strip_code_fence(response.test, path)).rstrip() + "\n"
        self._check_is_new_test_file(path, code)
        fix = clean_code(response.fix, finding.path, context.redactor) if finding.side == "RIGHT" else None
        name, fails_with = (response.name or "").strip(), (response.fails_with or "").strip()
        return _WrittenTest(path, code, name, fails_with, fix)

    async def _build_user_prompt(self, last_try: _UnusableTest | None) -> str:
        context, harness, finding = self._context, self._harness, self._finding
        snippets, third_of_budget = context.snippets, context.tool_loop.prompt_budget // 3
        code = await snippets.around(finding.path, finding.lines, _SNIPPET_MARGIN, finding.side)
        file_start = example = ""
        if finding.lines[0] > _SNIPPET_MARGIN + 1:
            file_start = await snippets.around(finding.path, range(1, 2), _FILE_START_LINES)
        public_paths = [path for path in harness.head_paths if not snippets.is_private(path)]
        if example_path := _nearest_test_file(finding.path, public_paths):
            example = await snippets.around(example_path, range(1, 2), _EXAMPLE_LINES)
        return render(
            "review/prompts/reproduce_user.md",
            runner=context.one_line(harness.how_tests_run, 800),
            example_path=visible(context.one_line(example_path or "")),
            example=clip(example, third_of_budget),
            claim=context.describe_claim(finding),
            suggestion=finding.suggestion,
            file_start=clip(file_start, third_of_budget // 4),
            code=clip(code, third_of_budget * 2),
            last_try=last_try,
        )

    def _check_is_new_test_file(self, path: str, code: str) -> None:
        is_plain = path.isprintable() and len(path) < 200 and not path.startswith("-")
        if not is_plain or {"", ".", "..", ".git"}.intersection(path.lower().split("/")):
            raise _UnusableTest("The test's path is not a plain path inside the repository.")
        if not is_test(path) or configures_tests(path, "", code) or self._context.snippets.is_private(path):
            raise _UnusableTest("The test's path is not that of a test file.")
        if not is_under(path, self._harness.project.path):
            raise _UnusableTest("The test's path is outside the folder in which the tests run.")
        if self._harness.is_path_taken(path):
            raise _UnusableTest("The test's path is taken: it must be a new file.")
        if len(code) > _MAX_TEST_CHARS:
            raise _UnusableTest(f"The test is longer than {_MAX_TEST_CHARS} characters.")
        if MASK in code:
            raise _UnusableTest("The test contains something that looks like a secret.")

    async def _evaluate(self, test: _WrittenTest) -> ReproductionAttempt:
        """Run the test on the head, and if it fails there, without the bug. Raises _UnusableTest."""
        finding, mask = self._finding, self._context.redactor.mask
        run = await self._harness.run(test, self._harness.head)
        output = clip(mask(run.result.output).strip(), _MAX_OUTPUT_CHARS)
        evidence = Evidence(path=test.path, test=test.code, command=mask(run.result.command), output=output)
        self._evidence = evidence
        on_head = _result_of(test, run)
        source = await self._context.change.read(finding.path) or b""

        if on_head.state == "did not run":
            raise _UnusableTest(f"The test did not run: {on_head.detail}.", test.code, output)
        if on_head.state == "passed":
            if not _uses_file(test, finding.path, decode(source)):
                raise _UnusableTest("The test does not use the code in question.", test.code)
            return self._conclude("not reproduced", "The test passes on the head.")
        is_about_imports = _ABOUT_IMPORTS.search(f"{finding.title} {finding.body}")
        if _BROKEN_TEST_ERROR.search(on_head.detail) and not is_about_imports:
            raise _UnusableTest("The test failed before it reached the code.", test.code, output)

        passes_on = await self._run_without_bug(test, source)
        was_predicted = _failed_as_predicted(test, on_head.detail)
        if not passes_on and not was_predicted:  # as when the code rejects the input before it does harm
            reason = "The test failed, but not as predicted, and no fix or base made it pass."
            raise _UnusableTest(reason, test.code, output)
        if not passes_on:
            reason = "The test fails on the head, but no fix or base made it pass."
            return self._conclude("inconclusive", reason)
        if not was_predicted and not await self._model_confirms_failure(evidence):
            return self._conclude("inconclusive", "The test fails, but not for the stated reason.")

        evidence.passes_on = passes_on
        if passes_on == "base":
            return self._conclude("reproduced", "The test fails on the head and passes on the base.")
        evidence.fix = self._suggestion
        return self._conclude("reproduced", "The test fails on the head and passes with the suggested fix.")

    async def _run_without_bug(self, test: _WrittenTest, source: bytes) -> Literal["fix", "base"] | None:
        """Run the test with each fix that is on offer, and then on the base. Return where it first passes."""
        finding, harness = self._finding, self._harness
        own_fix = await fit_suggestion(test.fix, finding, self._context.snippets)
        suggestion_fails = False
        for fix in dict.fromkeys(filter(None, (finding.suggestion, own_fix))):
            fixed_file = {finding.path: apply_suggestion(fix, finding.lines, source)}
            with_fix = _result_of(test, await harness.run(test, harness.head, fixed_file))
            if with_fix.state == "passed":
                self._suggestion = fix
                return "fix"
            if with_fix.state == "failed" and fix == finding.suggestion:
                suggestion_fails = True
        on_base = _result_of(test, await harness.run(test, harness.base))
        if on_base.state != "passed":
            return None
        if suggestion_fails:  # the test is sound, so the suggestion does not fix the bug
            self._suggestion = None
        return "base"

    async def _model_confirms_failure(self, evidence: Evidence) -> bool:
        """Ask a fresh conversation whether the test failed because of the bug in the finding."""
        claim = self._context.describe_claim(self._finding)
        system = render("review/prompts/confirm_failure_system.md")
        user = render("review/prompts/confirm_failure_user.md", claim=claim, evidence=evidence)
        response = await self._context.tool_loop.ask_without_tools(system, user, ConfirmationResponse)
        return response.as_stated

    def _conclude(self, outcome: ReproductionOutcome, reason: str) -> ReproductionAttempt:
        self._finding.reproduction = outcome
        if outcome == "reproduced":
            self._finding.evidence, self._finding.suggestion = self._evidence, self._suggestion
        identity = self._finding.model_dump(include={"path", "line", "title"})
        return ReproductionAttempt(**identity, outcome=outcome, reason=reason, evidence=self._evidence)


def _nearest_test_file(path: str, paths: list[str]) -> str | None:
    """Return the existing test closest to a file, which shows how the project's tests import its code."""
    file = PurePosixPath(path)
    if not file.suffix:
        return None
    tests = [PurePosixPath(other) for other in paths if other.endswith(file.suffix) and is_test(other)]
    named_as_tests = [test for test in tests if is_test(test.name) and test.stem != "conftest"]
    candidates = named_as_tests or [test for test in tests if not test.name.startswith("_")]

    def closeness(test: PurePosixPath) -> tuple[bool, int]:
        return file.stem.lower() in test.stem.lower(), len({*test.parts} & {*file.parts})

    return str(max(candidates, key=closeness)) if candidates else None


def _result_of(test: _WrittenTest, run: TestRun) -> _TestResult:
    """Find the written test in a run's results. The exit status alone proves nothing."""
    if run.result.limit:
        return _TestResult("did not run", f"it was {run.result.describe()}")
    if not run.named:
        return _TestResult("did not run", f"the run named no test ({run.result.describe()})")

    def is_written_test(name: str) -> bool:
        if name in run.files:
            return run.files[name] == test.path
        return bool(test.name and re.search(rf"(?<!\w){re.escape(test.name)}(?!\w)", name))

    failures = [run.failures[name] for name in run.failed if is_written_test(name)]
    if failures and not any(failure.at_load for failure in failures):
        return _TestResult("failed", "\n".join(failure.message for failure in failures))
    if not failures and any(map(is_written_test, run.passed)):
        return _TestResult("passed")
    if any(failure.at_load for failure in run.failures.values()):
        return _TestResult("did not run", "it could not be loaded or compiled")
    if any(map(is_written_test, run.skipped)):
        return _TestResult("did not run", "it was skipped")
    return _TestResult("did not run", "the runner did not find it")


def _failed_as_predicted(test: _WrittenTest, failure_message: str) -> bool:
    """Return whether the failure says what the model predicted, and that is more than any failure says."""
    predicted = " ".join(test.fails_with.split())
    # The test's own words, such as an assertion's message, appear whatever made it fail.
    is_specific = len(_GENERIC_FAILURE_TEXT.sub("", predicted)) >= 2 and predicted not in test.code
    return is_specific and predicted in " ".join(failure_message.split())


def _uses_file(test: _WrittenTest, path: str, source: str) -> bool:
    """Return whether the test mentions the file, its package or anything that it defines."""
    file = PurePosixPath(path)
    names = {file.stem, *file.parent.parts} - _GENERIC_PATH_PARTS
    names |= {declared or method for declared, method in _DEFINITION.findall(source)} - {"if", "for", "while"}
    words = set(re.findall(r"\w+", test.code)) | set(re.findall(r"[\w-]+", test.code))
    return not names.isdisjoint(words)


class _Harness:
    """Runs written tests in the sandbox, each in a fresh tree. Nothing is set up until one has to run."""

    def __init__(self, context: ReviewContext, folder: Path) -> None:
        change, options = context.change, context.options
        assert change.repo and change.base and change.head and options.sandbox
        self.base, self.head = change.base, change.head
        self.head_paths: list[str] = []
        self.project = WHOLE_REPO
        self.how_tests_run = ""  # in the selected project, for the model to read
        self._repo = change.repo
        self._config = exclude_moved_files(change.files, context.config)
        self._open_sandbox, self._cache = options.sandbox, options.cache
        self._folder, self._base_tree = folder, folder / "base"
        self._existing_paths: set[str] = set()  # in the base or the head
        self._projects: list[Subproject] = []
        self._build_envs: BuildEnvs | None = None

    async def select_project(self, path: str) -> None:
        """Choose the project whose tests can reach this file. This reads the base, and runs no code."""
        if not self._projects:
            await self._discover_projects()
        tree, config = self._base_tree, self._config.agent
        candidates = [*owning_projects(self._projects, path), *affected_projects(self._projects, [path])]
        if self._projects == [WHOLE_REPO]:
            candidates = [await asyncio.to_thread(single_project, tree, WHOLE_REPO.build_env, config)]
        project = next((each for each in candidates if each.commands and each.commands.test), None)
        built_in_runner = _BUILT_IN_RUNNERS.get(PurePosixPath(path).suffix)
        if not project and candidates and built_in_runner:
            build_env = candidates[0].build_env
            build_env = replace(build_env, settings=(*build_env.settings, ("test", built_in_runner)))
            project = await asyncio.to_thread(single_project, tree, build_env, config)
        if not (project and project.commands and project.commands.test):
            raise PullwrightError("no test command was found; set agent.test in .github/pullwright.yml")

        self.project = project
        command = display_command(project.path, project.commands.test)
        services = describe_services(config.services)
        self.how_tests_run = f"Tests run with `{command}`. {project.test_advice} {services}"

    def is_path_taken(self, path: str) -> bool:
        """Return whether the path is a file or a folder in the base or the head, or lies below a file.

        Such a file could be a symbolic link, which would lead somewhere else.
        """
        parents = map(str, PurePosixPath(path).parents)
        is_folder = any(existing.startswith(f"{path}/") for existing in self._existing_paths)
        return is_folder or not self._existing_paths.isdisjoint([path, *parents])

    async def run(self, test: _WrittenTest, rev: str, replaced: Mapping[str, bytes] | None = None) -> TestRun:
        """Run the test on `rev`, with the `replaced` files changed. Raises SetupFailed.

        A failed build gives a run that names no test.
        """
        tree = await self._repo.with_files(rev, {**(replaced or {}), test.path: test.code.encode()})
        if not self._build_envs:
            sandbox, folder = await self._open_sandbox(), self._folder / "checkouts"
            self._build_envs = BuildEnvs(
                self._repo,
                self.base,
                self._config,
                [],
                sandbox,
                folder,
                self._cache,
                default_commit=await default_branch_tip(self._repo),
                trial_seconds=_RECIPE_TRIAL_SECONDS,
            )
        async with self._build_envs.fresh_copy(self.project, tree) as copy:
            copy.pin_commands()
            if build_command := copy.environment.commands.build:
                build = await copy.run(build_command)
                if not build.ok:
                    return TestRun(result=build)
            try:
                return await copy.test([test.path], seconds=_TEST_TIMEOUT_SECONDS)
            except UsageError:  # the command cannot be narrowed to one file
                return await copy.test(seconds=_TEST_TIMEOUT_SECONDS)

    def close(self) -> None:
        if self._build_envs:
            self._build_envs.close()

    async def _discover_projects(self) -> None:
        tree, config = self._base_tree, self._config
        self._repo = repo = await self._repo.borrow(self._folder / "git")
        self.head_paths = [entry.path for entry in await repo.entries(self.head)]
        self._existing_paths = {*self.head_paths, *(entry.path for entry in await repo.entries(self.base))}
        await checkout(repo, self.base, tree, lambda path: is_excluded_from_sandbox(path, config))
        self._projects = await asyncio.to_thread(discover_projects, tree, config.agent)
