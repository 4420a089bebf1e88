"""Shows a serious bug with a test that the model writes and the product runs.

Where tests run. Nothing is set up until there is one to run, and every run gets a fresh tree.

Has the model write a test for a finding, and checks that it is a new test file and nothing else.

What a run says of the one test that it was for. Exit status alone proves nothing.

One finding's trial: the test must fail on the head for the stated reason, and pass without the bug.

Chooses the findings to reproduce, keeps within bounds, and marks them by what the tests showed.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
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
from pullwright.model.messages import Message, SystemMessage, UserMessage
from pullwright.privacy import exclude_moved_files, is_excluded_from_sandbox
from pullwright.prompts import render
from pullwright.review.findings import Evidence, Finding, PassReport, ReproductionAttempt, ReproductionOutcome
from pullwright.review.llm.context import ReviewContext
from pullwright.review.llm.schemas import ConfirmationResponse, ReproductionResponse
from pullwright.review.llm.suggestions import applied, as_code, fitted, unfenced
from pullwright.review.llm.tools import Prompt
from pullwright.sandbox.backends.services import describe_services
from pullwright.sandbox.base import Sandbox
from pullwright.sandbox.projects.discovery import discover_projects, single_project
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject
from pullwright.sandbox.projects.selection import affected_projects, owning_projects
from pullwright.sandbox.results import TestRun
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.setup.checkouts import BuildEnvs, SetupFailed
from pullwright.sandbox.testing.runner_config import configures_tests
from pullwright.sandbox.tree import display_command, is_under
from pullwright.text import clip, count, decode, visible

_SECONDS_A_RUN = 120
# For a project with no tests yet: runners that come with the language.
_BUILT_IN = {".py": "python -m unittest", **dict.fromkeys((".js", ".mjs", ".cjs"), "node --test")}


class CannotTest(PullwrightError):
    """No test can be run for this change. The message is the end of a sentence."""


class ReproductionHarness:
    def __init__(
        self,
        repo: Repository,
        base: str,
        head: str,
        config: RepoConfig,
        sandbox: Callable[[], Awaitable[Sandbox]],
        folder: Path,
        cache: Path | None,
    ) -> None:
        self.base, self.head = base, head
        self.command = self.advice = ""
        self.paths: list[str] = []  # of the head
        self._repo = repo
        self._config = config
        self._sandbox = sandbox
        self._folder = folder
        self._cache = cache
        self._taken: set[str] = set()
        self._projects: list[Subproject] = []
        self._project = WHOLE_REPO  # whose tests can reach the last suspect
        self._sites: BuildEnvs | None = None

    async def survey(self, suspect: str) -> None:
        """Learn how tests are run, from the base, and without running anything. `suspect` has the bug."""
        tree, config = self._folder / "survey", self._config
        if not self._projects:
            self._repo = await self._repo.borrow(self._folder / "git")
            self.paths = [entry.path for entry in await self._repo.entries(self.head)]
            self._taken = {*self.paths, *(entry.path for entry in await self._repo.entries(self.base))}
            await checkout(self._repo, self.base, tree, lambda path: is_excluded_from_sandbox(path, config))
            self._projects = await asyncio.to_thread(discover_projects, tree, config.agent)
        candidates = [
            *owning_projects(self._projects, suspect),
            *affected_projects(self._projects, [suspect]),
        ]
        if self._projects == [WHOLE_REPO]:
            candidates = [await asyncio.to_thread(single_project, tree, WHOLE_REPO.build_env, config.agent)]
        project = next((each for each in candidates if each.commands and each.commands.test), None)
        if not project and candidates and (built_in := _BUILT_IN.get(PurePosixPath(suspect).suffix)):
            site = replace(
                candidates[0].build_env, settings=(*candidates[0].build_env.settings, ("test", built_in))
            )
            project = await asyncio.to_thread(single_project, tree, site, config.agent)
        if not (project and project.commands and project.commands.test):
            raise CannotTest("no test command was found; set agent.test in .github/pullwright.yml")
        self._project, self.command = project, display_command(project.path, project.commands.test)
        self.advice = f"{project.test_advice} {describe_services(config.agent.services)}".strip()

    def is_within_reach(self, path: str) -> bool:
        """Of the test command."""
        return is_under(path, self._project.path)

    def is_taken(self, path: str) -> bool:
        """By a file or a folder, on either side of the change. A link above it would lead elsewhere."""
        above = map(str, PurePosixPath(path).parents)
        inside = f"{path}/"
        return not self._taken.isdisjoint([path, *above]) or any(p.startswith(inside) for p in self._taken)

    async def run(self, rev: str, files: Mapping[str, bytes], test: str) -> TestRun:
        """Run the file `test` on `rev` with `files` put in. A failed build is a run that names no test.

        Raises SetupFailed.
        """
        tree = await self._repo.with_files(rev, files)
        async with (await self._open()).fresh_copy(self._project, tree) as copy:
            copy.pin_commands()
            if (build := copy.environment.commands.build) and not (built := await copy.run(build)).ok:
                return TestRun(result=built)
            try:
                return await copy.test([test], seconds=_SECONDS_A_RUN)
            except UsageError:  # the command cannot be narrowed to one file
                return await copy.test(seconds=_SECONDS_A_RUN)

    def close(self) -> None:
        if self._sites:
            self._sites.close()

    async def _open(self) -> BuildEnvs:
        if not self._sites:
            sandbox, folder = await self._sandbox(), self._folder / "checkouts"
            self._sites = BuildEnvs(self._repo, self.base, self._config, [], sandbox, folder, self._cache)
        return self._sites


_LONGEST_TEST = 6000
_MARGIN = 40
_TOP_LINES = 20
_EXAMPLE_LINES = 30


class UnusableTest(Exception):
    """The message says what is wrong with the test, to the model and in the record."""


@dataclass(frozen=True)
class ReproductionTest:
    path: str
    test: str
    name: str  # of its one test
    fails_with: str  # what the model expects the failure to say, before it is run
    fix: str | None


@dataclass(frozen=True)
class FailedTry:
    """Why the last try came to nothing."""

    reason: str
    test: str = ""
    output: str = ""


async def write_test(
    case: ReviewContext, bench: ReproductionHarness, finding: Finding, setback: FailedTry | None
) -> ReproductionTest | None:
    """None if the model sees no way to test it. Raises ModelError and Unusable."""
    files, share = case.files, case.inquiry.budget // 3
    example = _nearest_test(finding.path, [path for path in bench.paths if not files.is_private(path)])
    far_down = finding.lines[0] > _MARGIN + 1
    user = render(
        "review/prompts/reproduce_user.md",
        claim=case.claim(finding),
        suggestion=finding.suggestion,
        top=clip(await files.around(finding.path, range(1, 2), _TOP_LINES), share // 4) if far_down else "",
        code=clip(await files.around(finding.path, finding.lines, _MARGIN, finding.side), share * 2),
        runner=case.line(f"Tests run with `{bench.command}`. {bench.advice}", 800),
        example=visible(case.line(example)) if example else "",
        example_text=clip(await files.around(example, range(1, 2), _EXAMPLE_LINES), share) if example else "",
        setback=setback,
    )
    written = await case.inquiry.ask(
        Prompt(render("review/prompts/reproduce_system.md"), user), ReproductionResponse
    )
    if not written.test or not written.test.strip():
        return None
    path = (written.path or "").strip().removeprefix("/workspace/").removeprefix("./")
    # It is masked before it runs, so that what is shown is what was run.
    test = case.redactor.text(unfenced(written.test, path)).rstrip() + "\n"
    _check(path, test, bench, case)
    fix = as_code(written.fix, finding.path, case.redactor) if finding.side == "RIGHT" else None
    return ReproductionTest(path, test, (written.name or "").strip(), (written.fails_with or "").strip(), fix)


def _check(path: str, test: str, bench: ReproductionHarness, case: ReviewContext) -> None:
    parts = path.split("/")
    is_plain = path.isprintable() and len(path) < 200 and not path.startswith("-")
    if not is_plain or {"", ".", "..", ".git"} & {part.lower() for part in parts}:
        raise UnusableTest("The test's path is not one inside the repository.")
    if not is_test(path) or configures_tests(path, "", test) or case.files.is_private(path):
        raise UnusableTest("The test's path is not that of a test file.")
    if not bench.is_within_reach(path):
        raise UnusableTest("The test's path is outside the folder in which the tests run.")
    if bench.is_taken(path):
        raise UnusableTest("The test's path is taken: it must be a new file.")
    if len(test) > _LONGEST_TEST:
        raise UnusableTest(f"The test is longer than {_LONGEST_TEST} characters.")
    if MASK in test:
        raise UnusableTest("The test holds something that looks like a secret.")


def _nearest_test(path: str, paths: list[str]) -> str | None:
    """An existing test shows how this project's tests import its code."""
    file = PurePosixPath(path)
    tests = [PurePosixPath(each) for each in paths if each.endswith(file.suffix) and is_test(each)]
    named = [test for test in tests if is_test(test.name) and test.stem != "conftest"]

    def nearness(test: PurePosixPath) -> tuple[bool, int]:
        return file.stem.lower() in test.stem.lower(), len({*test.parts} & {*file.parts})

    best = max(named or [test for test in tests if not test.name.startswith("_")], key=nearness, default=None)
    return str(best) if best and file.suffix else None


# A test that fails in one of these ways is most likely at fault itself.
_SLIP = re.compile(
    r"ImportError|ModuleNotFoundError|MODULE_NOT_FOUND|Cannot find module|fixture '.*' not found"
)
_ABOUT_IMPORTS = re.compile(r"(?i)import|module|require")
# What nearly any failure says.
_VAGUE = re.compile(
    r"(?i)\b(?:assert\w*|err_assertion|error|exception|fail\w*|expected|panic\w*|test\w*)\b|\W"
)
_DEFINED = re.compile(
    r"\b(?:def|func|function|fn|class|struct|type|const|let|var)\s+(\w+)|(\w+)\([^()]*\)\s*\{"
)
_COMMON_FOLDERS = {"src", "lib", "main", "test", "tests", "index"}


@dataclass(frozen=True)
class _TestResult:
    state: Literal["passed", "failed", "did not run"]
    detail: str = ""  # the failure's message, or why it did not run


def result_of(run: TestRun, trial: ReproductionTest) -> _TestResult:
    if run.result.limit:
        return _TestResult("did not run", f"it was {run.result.describe()}")
    if not run.named:
        return _TestResult("did not run", f"the run named no test ({run.result.describe()})")

    def is_ours(name: str) -> bool:
        if name in run.files:
            return run.files[name] == trial.path
        return bool(trial.name) and bool(re.search(rf"(?<!\w){re.escape(trial.name)}(?!\w)", name))

    failures = [run.failures[name] for name in run.failed if is_ours(name)]
    if failures and not any(failure.at_load for failure in failures):
        return _TestResult("failed", "\n".join(failure.message for failure in failures))
    if not failures and any(map(is_ours, run.passed)):
        return _TestResult("passed")
    if any(failure.at_load for failure in run.failures.values()):
        return _TestResult("did not run", "it could not be loaded or compiled")
    return _TestResult(
        "did not run", "it was skipped" if any(map(is_ours, run.skipped)) else "the runner did not find it"
    )


def is_a_slip(message: str, finding: Finding) -> bool:
    return bool(_SLIP.search(message)) and not _ABOUT_IMPORTS.search(f"{finding.title} {finding.body}")


def was_foreseen(message: str, trial: ReproductionTest) -> bool:
    """Whether the failure says what the model said it would, and that is more than any failure says."""
    expected = " ".join(trial.fails_with.split())
    # Words of the test's own, such as an assertion's message, come out whatever made it fail.
    is_telling = len(_VAGUE.sub("", expected)) >= 2 and expected not in trial.test
    return is_telling and expected in " ".join(message.split())


def touches(trial: ReproductionTest, path: str, code: str) -> bool:
    """Whether the test names the file, its package or anything that it defines."""
    file = PurePosixPath(path)
    names = {file.stem, *file.parent.parts} - _COMMON_FOLDERS
    names |= {keyword or method for keyword, method in _DEFINED.findall(code)} - {"if", "for", "while"}
    words = set(re.findall(r"\w+", trial.test)) | set(re.findall(r"[\w-]+", trial.test))
    return not names.isdisjoint(words)


_TRIES = 2
_OUTPUT_CHARACTERS = 3000


class Reproducer:
    def __init__(self, case: ReviewContext, bench: ReproductionHarness, finding: Finding) -> None:
        # As the runs leave it: dropped if it fails, or a fix that passes.
        self.suggestion = finding.suggestion
        self._case = case
        self._bench = bench
        self._finding = finding
        self._evidence: Evidence | None = None

    async def attempt(self) -> ReproductionAttempt:
        """Raises what would stop the other findings too: an unavailable model, a failed sandbox or set-up."""
        setback = None
        for _ in range(_TRIES):
            try:
                if not (trial := await write_test(self._case, self._bench, self._finding, setback)):
                    return self.ended("inconclusive", "The model saw no way to show it in a small test.")
                if isinstance(outcome := await self._try(trial), ReproductionAttempt):
                    return outcome
                setback = outcome
            except UnusableTest as flaw:
                setback = FailedTry(str(flaw))
            except ModelUnavailable:
                raise
            except ModelError as error:
                cause = "Its answer could not be read." if isinstance(error, InvalidAnswer) else error
                return self.ended(
                    "inconclusive", f"The model gave no usable answer. {self._case.line(cause)}"
                )
        assert setback
        return self.ended("inconclusive", setback.reason)

    def ended(self, outcome: ReproductionOutcome, reason: str) -> ReproductionAttempt:
        place = self._finding.model_dump(include={"path", "line", "title"})
        return ReproductionAttempt(**place, outcome=outcome, reason=reason, evidence=self._evidence)

    async def _try(self, trial: ReproductionTest) -> ReproductionAttempt | FailedTry:
        finding, hide = self._finding, self._case.redactor.text
        run = await self._bench.run(self._bench.head, {trial.path: trial.test.encode()}, trial.path)
        output = clip(hide(run.result.output).strip(), _OUTPUT_CHARACTERS)
        evidence = Evidence(path=trial.path, test=trial.test, command=hide(run.result.command), output=output)
        self._evidence, result = evidence, result_of(run, trial)
        source = await self._case.change.read(finding.path) or b""
        if result.state == "did not run":
            return FailedTry(f"The test did not run: {result.detail}.", trial.test, output)
        if result.state == "passed":
            if not touches(trial, finding.path, decode(source)):
                return FailedTry("The test does not use the code in question.", trial.test)
            return self.ended("not reproduced", "The test passes on the head.")
        if is_a_slip(result.detail, finding):
            return FailedTry("The test failed before it reached the code.", trial.test, output)
        passes_on, foreseen = await self._control(trial, source), was_foreseen(result.detail, trial)
        if not (passes_on or foreseen):  # as when the code refuses the claim's input before it does harm
            reason = "The test failed, but not as foretold, and no fix or base made it pass."
            return FailedTry(reason, trial.test, output)
        if not passes_on:
            return self.ended("inconclusive", "The test fails on the head, but no fix or base made it pass.")
        if not foreseen and not await self._is_confirmed(evidence):
            self.suggestion = finding.suggestion
            return self.ended("inconclusive", "The test fails, but not for the stated reason.")
        evidence.passes_on, evidence.fix = passes_on, self.suggestion if passes_on == "fix" else None
        where = "with the suggested fix" if passes_on == "fix" else "on the base"
        return self.ended("reproduced", f"The test fails on the head and passes {where}.")

    async def _control(self, trial: ReproductionTest, source: bytes) -> Literal["fix", "base"] | None:
        """Where the same test passes."""
        finding, refuted = self._finding, False
        offered = await fitted(trial.fix, finding, self._case.files) if trial.fix else None
        for fix in dict.fromkeys(filter(None, (finding.suggestion, offered))):
            mended = {finding.path: applied(fix, finding.lines, source)}
            result = await self._run(self._bench.head, trial, mended)
            if result.state == "passed":
                self.suggestion = fix
                return "fix"
            refuted |= fix == finding.suggestion and result.state == "failed"
        if (await self._run(self._bench.base, trial, {})).state != "passed":
            return None
        if refuted:  # the test is sound, and the suggestion does not satisfy it
            self.suggestion = None
        return "base"

    async def _run(self, rev: str, trial: ReproductionTest, files: dict[str, bytes]) -> _TestResult:
        return result_of(
            await self._bench.run(rev, files | {trial.path: trial.test.encode()}, trial.path), trial
        )

    async def _is_confirmed(self, evidence: Evidence) -> bool:
        inquiry, claim = self._case.inquiry, self._case.claim(self._finding)
        messages: list[Message] = [
            SystemMessage(text=render("review/prompts/confirm_failure_system.md")),
            UserMessage(
                text=render("review/prompts/confirm_failure_user.md", claim=claim, evidence=evidence)
            ),
        ]
        return (await inquiry.model.structured(messages, ConfirmationResponse, inquiry.usage)).as_stated


_MOST_FINDINGS = 3


@dataclass
class Reproduction:
    kept: list[Finding]
    not_reproduced: list[Finding] = field(default_factory=list)
    attempts: list[ReproductionAttempt] = field(default_factory=list)
    report: PassReport | None = None


async def reproduce(case: ReviewContext, findings: list[Finding]) -> Reproduction:
    """`findings` are the model's, worst first. Whatever fails here leaves them as they were."""
    change, options = case.change, case.options
    result = Reproduction(list(findings))
    serious = [finding for finding in findings if _is_due(finding, case)]
    if not (serious and options.reproduce and case.config.review.reproduce):
        return result
    if not (options.sandbox and change.repo and change.base and change.head):
        result.report = _report(result.attempts, len(serious), "running this change's code was not asked for")
        return result
    cause = f"at most {_MOST_FINDINGS} are tried in a review"
    try:
        async with scratch_folder(options.scratch) as folder:
            config = exclude_moved_files(change.files, case.config)
            bench = ReproductionHarness(
                change.repo, change.base, change.head, config, options.sandbox, folder, options.cache
            )
            try:
                async with asyncio.timeout(options.reproduction_seconds):
                    for finding in serious[:_MOST_FINDINGS]:
                        await bench.survey(finding.path)
                        reproducer = Reproducer(case, bench, finding)
                        _mark(result, finding, await reproducer.attempt(), reproducer.suggestion)
            finally:
                bench.close()
    except TimeoutError:
        cause = f"the time for it ({options.reproduction_seconds:g} s) ran out"
    except SetupFailed as failure:
        cause = f"the project's set-up failed ({failure.result.describe()})"
    except (PullwrightError, OSError) as error:
        cause = case.line(getattr(error, "strerror", None) or error).rstrip(".")
    result.report = _report(result.attempts, len(serious), cause)
    return result


def _is_due(finding: Finding, case: ReviewContext) -> bool:
    settled = {each.id for each in case.options.prior_findings if each.tested or each.state == "dismissed"}
    return (
        finding.is_serious_bug
        and finding.repeats not in settled
        and language_of(finding.path, "") is not None
        and not case.files.is_private(finding.path)
    )


def _mark(
    result: Reproduction, finding: Finding, attempt: ReproductionAttempt, suggestion: str | None
) -> None:
    result.attempts.append(attempt)
    marked = finding.model_copy(update={"reproduction": attempt.outcome})
    if attempt.outcome == "reproduced":
        marked.evidence, marked.suggestion = attempt.evidence, suggestion
    at = result.kept.index(finding)
    if marked.is_disproved:
        result.not_reproduced.append(marked)
        del result.kept[at]
    else:
        result.kept[at] = marked


def _report(attempts: list[ReproductionAttempt], due: int, cause: str) -> PassReport:
    outcomes = [attempt.outcome for attempt in attempts]
    tally = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in dict.fromkeys(outcomes))
    tried = f"Tried to show {count(len(attempts), 'serious finding')} with a test: {tally}."
    if len(attempts) == due:
        return PassReport(name="reproduction", state="ran", note=tried)
    rest = f"{count(due - len(attempts), 'serious finding')} had no test: {cause}."
    if attempts:
        return PassReport(name="reproduction", state="partly ran", note=f"{tried} {rest}")
    return PassReport(name="reproduction", state="did not run", note=rest)
