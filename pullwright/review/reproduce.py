"""The last pass: reproduces serious bugs with a test that the model writes and Pullwright runs.

A finding counts as reproduced only if its test fails on the head for the stated reason, and passes with the
suggested fix or on the base. If the test passes on the head, the finding is disproved.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from pullwright.code.file_kinds import is_test
from pullwright.code.languages import language_of
from pullwright.config.models import RepoConfig
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.repository import Repository
from pullwright.git.worktree import checkout
from pullwright.masking.secrets import MASK
from pullwright.model.errors import InvalidAnswer, ModelError, ModelUnavailable
from pullwright.privacy import exclude_moved_files, is_excluded_from_sandbox
from pullwright.prompts import render
from pullwright.review.findings import Evidence, Finding, PassReport, ReproductionAttempt, ReproductionOutcome
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.schemas import ConfirmationResponse, ReproductionResponse
from pullwright.review.llm.suggestions import apply_suggestion, clean_code, fit_suggestion, strip_code_fence
from pullwright.review.llm.tools import Prompt
from pullwright.sandbox.base import Sandbox, describe_services
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages.runner import configures_tests
from pullwright.sandbox.project_discovery import discover_projects, single_project
from pullwright.sandbox.projects import WHOLE_REPO, Subproject, affected_projects, owning_projects
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.setup.checkouts import BuildEnvs, SetupFailed
from pullwright.sandbox.tree import display_command, is_under
from pullwright.text import clip, count, decode, visible

_MAX_FINDINGS = 3
_MAX_TRIES = 2
_TEST_TIMEOUT_SECONDS = 120
_MAX_TEST_CHARS = 6000
_MAX_OUTPUT_CHARS = 3000
# How many lines the model is shown: around the finding, from the top of its file, and of an existing test.
_SNIPPET_MARGIN = 40
_FILE_START_LINES = 20
_EXAMPLE_LINES = 30

# For a project that has no tests yet: the test runners that come with the language.
_BUILT_IN_RUNNERS = {".py": "python -m unittest", **dict.fromkeys((".js", ".mjs", ".cjs"), "node --test")}
# A test that fails in one of these ways is most likely broken itself.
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


@dataclass
class ReproductionResult:
    """The findings after the pass, marked with what their tests showed."""

    kept: list[Finding]
    disproved: list[Finding] = field(default_factory=list)
    attempts: list[ReproductionAttempt] = field(default_factory=list)
    report: PassReport | None = None  # None if the pass had nothing to do


@dataclass(frozen=True)
class _WrittenTest:
    """A test file that the model wrote."""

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


async def reproduce(context: ReviewContext, findings: list[Finding]) -> ReproductionResult:
    """Try to reproduce the most serious of the model's findings, which must be worst first.

    If anything fails here, the findings stay as they were, and the report says why.
    """
    change, options = context.change, context.options
    result = ReproductionResult(list(findings))
    serious = [finding for finding in findings if _needs_test(finding, context)]
    if not (serious and options.reproduce and context.config.review.reproduce):
        return result
    if not (options.sandbox and change.repo and change.base and change.head):
        result.report = _report([], len(serious), "running this change's code was not asked for")
        return result

    why_not_all = f"at most {_MAX_FINDINGS} are tried in a review"
    config = exclude_moved_files(change.files, context.config)
    try:
        async with scratch_folder(options.scratch) as folder:
            harness = _Harness(
                change.repo, change.base, change.head, config, options.sandbox, folder, options.cache
            )
            with closing(harness):
                async with asyncio.timeout(options.reproduction_seconds):
                    for finding in serious[:_MAX_FINDINGS]:
                        await harness.select_project(finding.path)
                        reproducer = _Reproducer(context, harness, finding)
                        attempt = await reproducer.attempt()
                        _record_attempt(result, finding, attempt, reproducer.suggestion)
    except TimeoutError:
        why_not_all = f"the time limit ({options.reproduction_seconds:g} s) ran out"
    except SetupFailed as failure:
        why_not_all = f"the project's setup failed ({failure.result.describe()})"
    except (PullwrightError, OSError) as error:
        why_not_all = context.one_line(getattr(error, "strerror", None) or error).rstrip(".")
    result.report = _report(result.attempts, len(serious), why_not_all)
    return result


def _needs_test(finding: Finding, context: ReviewContext) -> bool:
    priors = context.options.prior_findings
    settled = {prior.id for prior in priors if prior.tested or prior.state == "dismissed"}
    return (
        finding.is_serious_bug
        and finding.repeats not in settled
        and language_of(finding.path, "") is not None
        and not context.snippets.is_private(finding.path)
    )


def _record_attempt(
    result: ReproductionResult, finding: Finding, attempt: ReproductionAttempt, suggestion: str | None
) -> None:
    result.attempts.append(attempt)
    marked = finding.model_copy(update={"reproduction": attempt.outcome})
    if attempt.outcome == "reproduced":
        marked.evidence, marked.suggestion = attempt.evidence, suggestion
    index = result.kept.index(finding)
    if marked.is_disproved:
        result.disproved.append(marked)
        del result.kept[index]
    else:
        result.kept[index] = marked


def _report(attempts: list[ReproductionAttempt], total: int, why_not_all: str) -> PassReport:
    outcomes = Counter(attempt.outcome for attempt in attempts)
    counts = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
    done = f"Tried to reproduce {count(len(attempts), 'serious finding')} with a test: {counts}."
    if len(attempts) == total:
        return PassReport(name="reproduction", state="ran", note=done)
    not_done = f"{count(total - len(attempts), 'serious finding')} had no test: {why_not_all}."
    if attempts:
        return PassReport(name="reproduction", state="partly ran", note=f"{done} {not_done}")
    return PassReport(name="reproduction", state="did not run", note=not_done)


class _Reproducer:
    """Has the model write a test for one finding, runs it, and decides what it shows."""

    def __init__(self, context: ReviewContext, harness: "_Harness", finding: Finding) -> None:
        # The runs may replace the finding's suggestion with a fix that passes, or drop it if it fails.
        self.suggestion = finding.suggestion
        self._context = context
        self._harness = harness
        self._finding = finding
        self._evidence: Evidence | None = None

    async def attempt(self) -> ReproductionAttempt:
        """Return the outcome. Errors that would stop every finding, such as a failed setup, are raised."""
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
        return _WrittenTest(
            path, code, (response.name or "").strip(), (response.fails_with or "").strip(), fix
        )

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
        """Raise _UnusableTest unless the model wrote a new test file and nothing else."""
        is_plain = path.isprintable() and len(path) < 200 and not path.startswith("-")
        if not is_plain or {"", ".", "..", ".git"}.intersection(path.lower().split("/")):
            raise _UnusableTest("The test's path is not a plain path inside the repository.")
        if not is_test(path) or configures_tests(path, "", code) or self._context.snippets.is_private(path):
            raise _UnusableTest("The test's path is not that of a test file.")
        if not self._harness.is_in_project(path):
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
        if _is_broken_test(on_head.detail, finding):
            raise _UnusableTest("The test failed before it reached the code.", test.code, output)

        passes_on = await self._run_without_bug(test, source)
        was_predicted = _failed_as_predicted(test, on_head.detail)
        if not passes_on and not was_predicted:  # as when the code rejects the input before it does harm
            reason = "The test failed, but not as predicted, and no fix or base made it pass."
            raise _UnusableTest(reason, test.code, output)
        if not passes_on:
            return self._conclude(
                "inconclusive", "The test fails on the head, but no fix or base made it pass."
            )
        if not was_predicted and not await self._model_confirms_failure(evidence):
            return self._conclude("inconclusive", "The test fails, but not for the stated reason.")

        evidence.passes_on = passes_on
        if passes_on == "base":
            return self._conclude("reproduced", "The test fails on the head and passes on the base.")
        evidence.fix = self.suggestion
        return self._conclude("reproduced", "The test fails on the head and passes with the suggested fix.")

    async def _run_without_bug(self, test: _WrittenTest, source: bytes) -> Literal["fix", "base"] | None:
        """Run the test with each fix that is on offer, and then on the base. Return where it first passes."""
        finding, harness = self._finding, self._harness
        own_fix = await fit_suggestion(test.fix, finding, self._context.snippets) if test.fix else None
        suggestion_fails = False
        for fix in dict.fromkeys(filter(None, (finding.suggestion, own_fix))):
            fixed_file = {finding.path: apply_suggestion(fix, finding.lines, source)}
            with_fix = _result_of(test, await harness.run(test, harness.head, fixed_file))
            if with_fix.state == "passed":
                self.suggestion = fix
                return "fix"
            if with_fix.state == "failed" and fix == finding.suggestion:
                suggestion_fails = True
        on_base = _result_of(test, await harness.run(test, harness.base))
        if on_base.state != "passed":
            return None
        if suggestion_fails:  # the test is sound, so the suggestion does not fix the bug
            self.suggestion = None
        return "base"

    async def _model_confirms_failure(self, evidence: Evidence) -> bool:
        """Ask a fresh conversation whether the test failed because of the bug in the finding."""
        claim = self._context.describe_claim(self._finding)
        system = render("review/prompts/confirm_failure_system.md")
        user = render("review/prompts/confirm_failure_user.md", claim=claim, evidence=evidence)
        response = await self._context.tool_loop.ask_without_tools(system, user, ConfirmationResponse)
        return response.as_stated

    def _conclude(self, outcome: ReproductionOutcome, reason: str) -> ReproductionAttempt:
        finding = self._finding
        return ReproductionAttempt(
            path=finding.path,
            line=finding.line,
            title=finding.title,
            outcome=outcome,
            reason=reason,
            evidence=self._evidence,
        )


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


def _is_broken_test(failure_message: str, finding: Finding) -> bool:
    """Return whether the test failed on its own imports or fixtures, unless the finding is about that."""
    is_about_imports = _ABOUT_IMPORTS.search(f"{finding.title} {finding.body}")
    return bool(_BROKEN_TEST_ERROR.search(failure_message)) and not is_about_imports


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

    def __init__(
        self,
        repo: Repository,
        base: str,
        head: str,
        config: RepoConfig,
        open_sandbox: Callable[[], Awaitable[Sandbox]],
        folder: Path,
        cache: Path | None,
    ) -> None:
        self.base, self.head = base, head
        self.head_paths: list[str] = []
        self.how_tests_run = ""  # in the selected project, for the model to read
        self._repo = repo
        self._config = config
        self._open_sandbox = open_sandbox
        self._folder = folder
        self._base_tree = folder / "base"
        self._cache = cache
        self._existing_paths: set[str] = set()  # in the base or the head
        self._projects: list[Subproject] = []
        self._project = WHOLE_REPO
        self._build_envs: BuildEnvs | None = None

    async def select_project(self, path: str) -> None:
        """Choose the project whose tests can reach this file. This reads the base, and runs no code."""
        if not self._projects:
            await self._discover_projects()
        agent_config = self._config.agent
        candidates = [*owning_projects(self._projects, path), *affected_projects(self._projects, [path])]
        if self._projects == [WHOLE_REPO]:
            whole = await asyncio.to_thread(
                single_project, self._base_tree, WHOLE_REPO.build_env, agent_config
            )
            candidates = [whole]
        project = next(
            (project for project in candidates if project.commands and project.commands.test), None
        )
        built_in_runner = _BUILT_IN_RUNNERS.get(PurePosixPath(path).suffix)
        if not project and candidates and built_in_runner:
            build_env = candidates[0].build_env
            build_env = replace(build_env, settings=(*build_env.settings, ("test", built_in_runner)))
            project = await asyncio.to_thread(single_project, self._base_tree, build_env, agent_config)
        if not (project and project.commands and project.commands.test):
            raise PullwrightError("no test command was found; set agent.test in .github/pullwright.yml")

        self._project = project
        command = display_command(project.path, project.commands.test)
        services = describe_services(agent_config.services)
        self.how_tests_run = f"Tests run with `{command}`. {project.test_advice} {services}"

    def is_in_project(self, path: str) -> bool:
        return is_under(path, self._project.path)

    def is_path_taken(self, path: str) -> bool:
        """Return whether the path is a file or a folder in the base or the head, or lies below a file.

        Such a file could be a symbolic link, which would lead somewhere else.
        """
        parents = map(str, PurePosixPath(path).parents)
        if not self._existing_paths.isdisjoint([path, *parents]):
            return True
        return any(existing.startswith(f"{path}/") for existing in self._existing_paths)

    async def run(self, test: _WrittenTest, rev: str, replaced: Mapping[str, bytes] | None = None) -> TestRun:
        """Run the test on `rev`, with the `replaced` files changed. Raises SetupFailed.

        A failed build gives a run that names no test.
        """
        tree = await self._repo.with_files(rev, {**(replaced or {}), test.path: test.code.encode()})
        if not self._build_envs:
            sandbox, folder = await self._open_sandbox(), self._folder / "checkouts"
            self._build_envs = BuildEnvs(
                self._repo, self.base, self._config, [], sandbox, folder, self._cache
            )
        async with self._build_envs.fresh_copy(self._project, tree) as copy:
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
        config = self._config
        self._repo = await self._repo.borrow(self._folder / "git")
        self.head_paths = [entry.path for entry in await self._repo.entries(self.head)]
        base_paths = [entry.path for entry in await self._repo.entries(self.base)]
        self._existing_paths = {*self.head_paths, *base_paths}
        await checkout(
            self._repo, self.base, self._base_tree, lambda path: is_excluded_from_sandbox(path, config)
        )
        self._projects = await asyncio.to_thread(discover_projects, self._base_tree, config.agent)
