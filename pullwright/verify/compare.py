"""Compares test results by name, and decides what each difference means. Nothing is run here."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pullwright.sandbox.results import AFTER_A_FAILURE, TestRun, strip_dedup_suffixes
from pullwright.verify.proof import FAILING_OUTCOMES, STEP_PREFIX, Meaning, ProofRow, TestKind, TestOutcome

WHOLE_COMMAND = f"{STEP_PREFIX}(the test command)"  # the name of the row for the test command as a whole

_COVERAGE_REPORT = re.compile(
    r"\b(?:coverage (?!run)|(?:nyc|c8|istanbul) (?:report|check-coverage)|diff-cover)"
)

_NamedOutcomes = Iterator[tuple[str, TestOutcome]]


@dataclass(frozen=True)
class TreeResults:
    """The test runs on one tree: the whole suite, then any reruns. There are none if it did not build."""

    runs: Sequence[TestRun] = ()
    # What is remembered of earlier runs on this tree, whose results were not kept.
    failed_earlier: Collection[str] = ()
    known_flaky: Collection[str] = ()

    def with_runs(self, runs: Sequence[TestRun]) -> "TreeResults":
        return replace(self, runs=[*self.runs, *runs])

    @cached_property
    def tests(self) -> dict[str, TestOutcome]:
        """The outcome of each test over all runs."""
        return self._merge_runs(_test_outcomes)

    @cached_property
    def steps(self) -> dict[str, TestOutcome]:
        """The outcome of each step of the test command over all runs.

        A step fails here only if no failed test explains it, and the whole command only if no step does.
        """
        return self._merge_runs(_step_outcomes)

    @cached_property
    def files(self) -> dict[str, str]:
        """The file of each test, where the runner reports it."""
        return {name: file for run in self.runs for name, file in run.files.items()}

    @cached_property
    def import_failures(self) -> list[str]:
        return [name for name, outcome in self.tests.items() if outcome == "fails at import"]

    @cached_property
    def incomplete(self) -> str | None:
        """A sentence that says why part of the test command may not have run, or None if all of it ran."""
        if not (missing := self.names_with("not run")):
            return None
        if all(name.endswith(AFTER_A_FAILURE) for name in missing):
            return "the test command may stop at a failure, so it is not known that every test ran."
        return "a step of the test command did not run."

    def names_with(self, *outcomes: TestOutcome) -> list[str]:
        """Return the tests and steps that have one of these outcomes."""
        return [name for name, outcome in (self.tests | self.steps).items() if outcome in outcomes]

    def outcome_of(self, test: str, other: "TreeResults") -> TestOutcome | None:
        """Return the outcome here of a test that `other` has, or None if it is simply absent.

        A missing test counts as failing at import if an import failure can explain its absence. One that
        `other` has too explains nothing.
        """
        if test in self.tests:
            return self.tests[test]
        if not self.runs:
            return "fails at import"
        file = other.files.get(test)
        nothing_loaded = len(self.import_failures) == len(self.tests)
        for failure in self.import_failures:
            if other.tests.get(failure) == "fails at import":
                continue
            # Where the runner reports no files, as in compiled languages, one failure can hide any test.
            may_share_file = not file or self.files.get(failure) in (None, file)
            if nothing_loaded or test.startswith(failure) or may_share_file:
                return "fails at import"
        return None

    def _merge_runs(self, read_outcomes: Callable[[TestRun], _NamedOutcomes]) -> dict[str, TestOutcome]:
        """Give each name its first outcome, or "flaky" if it passed in only some of the runs."""
        outcomes: dict[str, TestOutcome] = {}
        for run in self.runs:
            for name, outcome in read_outcomes(run):
                earlier = outcomes.setdefault(name, outcome)
                passed_only_once = earlier != outcome and "passes" in (earlier, outcome)
                passes_after_failing = outcome == "passes" and name in self.failed_earlier
                if passed_only_once or passes_after_failing or name in self.known_flaky:
                    outcomes[name] = "flaky"
        return outcomes


def _test_outcomes(run: TestRun) -> _NamedOutcomes:
    yield from ((name, "passes") for name in run.passed)
    yield from ((name, "skipped") for name in run.skipped)
    for name in run.failed:
        failure = run.failures.get(name)
        yield name, "fails at import" if failure and failure.at_load else "fails"


def _step_outcomes(run: TestRun) -> _NamedOutcomes:
    failed = set(run.failed)
    for step in run.steps:
        if step.state in ("unfinished", "not run"):
            yield STEP_PREFIX + step.command, "not run"
        elif not step.tolerated:
            is_explained = step.state == "passed" or not failed.isdisjoint(step.tests)
            yield STEP_PREFIX + step.command, "passes" if is_explained else "fails"
    if not run.result.limit:  # the machine may be why a limit was reached
        is_explained = run.result.ok or bool(failed) or any(step.state == "failed" for step in run.steps)
        yield WHOLE_COMMAND, "passes" if is_explained else "fails"


@dataclass(frozen=True)
class Comparison:
    """The results on each of the trees that a proof tests, from which its table is made."""

    base: TreeResults
    before: TreeResults  # the base plus the change's test files
    after: TreeResults  # the whole change
    edited_tests: Collection[str] = ()  # existing tests whose own source the change edits
    edited_paths: Collection[str] = ()  # the test files that the change touches
    original: TreeResults | None = None  # the change with the base's test files, if they differ
    with_dependencies: TreeResults | None = None  # `before`, plus the new dependencies and runner settings
    declared_removed: Sequence[str] = ()  # the tests that the change's author says it removes
    declared_changed: Sequence[str] = ()  # and those that pass only once they are edited
    # A person's change has no plan that could declare those. Their edits speak for themselves.
    has_plan: bool = True
    changed_code: Collection[str] = ()  # the other files that it touches
    unstable_names: Collection[str] = field(default_factory=frozenset)  # differ between runs of the base

    def rows(self) -> list[ProofRow]:
        """Return a row for each test and step that is worth showing, most important first."""
        names = dict.fromkeys([*self.after.tests, *self.base.tests])
        rows = [row for name in names if (row := self._correct_by_original(name, self._test_row(name)))]
        self._relabel_edited_cases(rows)
        return sorted([*rows, *self.step_rows()], key=lambda row: row.rank)

    def _relabel_edited_cases(self, rows: Sequence[ProofRow]) -> None:
        """Treat a new case of a test whose old cases now fail as an edit of that test, which is no proof.

        Without a plan, each such old case explains one new case, and any further ones are real additions.
        """
        changed_parents = {parent_name(row.name) for row in rows if row.original}
        # An old case that fails without the change has kept its name, so no new case replaces it.
        replaced = Counter(
            parent_name(row.name) for row in rows if row.original and row.before not in FAILING_OUTCOMES
        )
        for row in rows:
            parent = parent_name(row.name)
            if row.meaning != "proof" or parent not in changed_parents:
                continue
            if self.has_plan or replaced[parent] > 0 or row.kind != "new" or row.before != "fails":
                row.meaning = "change of behaviour"
                replaced[parent] -= 1

    def step_rows(self) -> list[ProofRow]:
        """Compare the steps of the test command by their exit status."""
        # If a step that reports tests is gone, the rows of those tests already show it.
        steps_without_tests = [
            STEP_PREFIX + step.command
            for run in self.base.runs
            for step in run.steps
            if step.required and not step.tolerated and not step.tests
        ]
        names = dict.fromkeys([*self.after.steps, *steps_without_tests])
        return [row for name in names if (row := self._step_row(name))]

    @property
    def incomplete(self) -> str | None:
        """Why a test, in its new or its base version, may not have run with the change."""
        original = self.original
        if original and any(original.outcome_of(name, self.base) is None for name in self.base.tests):
            return self.after.incomplete or original.incomplete
        return self.after.incomplete

    @cached_property
    def renamed_cases(self) -> set[str]:
        """The parametrised cases that may now have another name, as when a case is inserted before them.

        Such a case is not gone if its edited test passes as many cases as before. The run of the original
        tests judges it instead.
        """
        old_counts = Counter(map(parent_name, self.base.names_with("passes")))
        new_counts = Counter(map(parent_name, self.after.names_with("passes")))
        renamed = set()
        for name in self.base.tests.keys() - self.after.tests.keys():
            parent, file = parent_name(name), self.base.files.get(name)
            if self.base.tests[name] != "passes" or parent == name or new_counts[parent] < old_counts[parent]:
                continue
            is_edited = file in self.edited_paths or name in self.edited_tests
            if is_edited and not (self._is_declared_changed(name) or self._is_declared_removed(name, file)):
                renamed.add(name)
        return renamed

    def _test_row(self, name: str) -> ProofRow | None:
        base, after, kind = self.base.tests.get(name), self.after.tests.get(name), self._kind_of(name)
        before = self.before.tests.get(name)
        if after is None:
            before, after = base, self.after.outcome_of(name, self.base) or "gone"
            meaning = self._meaning_of_lost_test(name, after)
        elif after == "skipped":
            before = base or before
            meaning = self._meaning_of_lost_test(name, after) if base else "unverified"
        elif before is None and base and after == "passes" and kind == "existing":
            # Its file no longer loads without the change, which says nothing about an unedited test.
            before, meaning = base, _meaning(base, base, after, kind)
        else:
            before, meaning = self._judge_test_that_ran(name, after, kind)
        if not meaning or (meaning == "unverified" and parent_name(name) in self._unstable_parents):
            return None
        return ProofRow(name=name, kind=kind, before=before or "not run", after=after, meaning=meaning)

    @cached_property
    def _unstable_parents(self) -> set[str]:
        return set(map(parent_name, self.unstable_names))

    def _kind_of(self, name: str) -> TestKind:
        if name not in self.base.tests:
            return "new"
        return "edited" if name in self.after.tests and name in self.edited_tests else "existing"

    def _judge_test_that_ran(
        self, name: str, after: TestOutcome, kind: TestKind
    ) -> tuple[TestOutcome | None, Meaning | None]:
        """Return the outcome to show without the change, and the meaning, for a test that ran with it."""
        base = self.base.tests.get(name)
        before = self.before.outcome_of(name, self.after)
        meaning = _meaning(base, before or "not run", after, kind)
        if meaning == "proof" and self.with_dependencies:
            outcome = self.with_dependencies.outcome_of(name, self.after)
            if outcome == "passes":
                meaning = "passes without the code"
            elif outcome not in FAILING_OUTCOMES:
                before, meaning = outcome, "unverified"
        if base and (base == "flaky" or meaning in ("regression", "already failing")):
            before = base
        return before, meaning

    def _meaning_of_lost_test(self, name: str, after: TestOutcome) -> Meaning | None:
        """Judge a test of the base that is gone, is skipped or no longer loads with the change."""
        base = self.base.tests.get(name)
        if base in ("skipped", "fails at import"):
            return None
        if name in self.unstable_names:
            return "flaky"
        is_edited_case = parent_name(name) != name and self._is_declared_changed(name)
        is_declared = is_edited_case or self._is_declared_removed(name, self._file_of(name))
        if is_declared and after != "fails at import":
            return "removed as planned"
        if after == "gone" and name in self.renamed_cases:
            return None
        if base == "fails":
            return "removed while failing"
        if not self.has_plan and self._may_be_removed_on_purpose(name, after):
            return "removed" if after == "gone" else "newly skipped"
        return "regression"

    def _may_be_removed_on_purpose(self, name: str, after: TestOutcome) -> bool:
        """Return whether an edit explains why a test is gone or skipped, as far as the runs so far show."""
        if after == "fails at import" or (after == "gone" and self.after.incomplete):
            return False
        original = self.original.outcome_of(name, self.base) if self.original else None
        if after == "skipped":
            # A skip must not hide a test that the change breaks, nor come from the changed code.
            return original == "passes" if self.original else bool(self.edited_paths)
        file = self._file_of(name)
        if name in self.edited_tests or file in self.changed_code:  # a doctest goes with its source
            return True
        # Tests that are generated from the code's data can get other names, or lose a case.
        if parent_name(name) in self._passing_parents or (file and file not in self._shrunken_files):
            return True
        return original is not None if self.original else bool(self.edited_paths)

    @cached_property
    def _passing_parents(self) -> set[str]:
        return set(map(parent_name, self.after.names_with("passes")))

    @cached_property
    def _shrunken_files(self) -> Collection[str | None]:
        """The files in which fewer of the base's tests pass with the change than without it."""
        before, after = (
            Counter(map(results.files.get, results.names_with("passes")))
            for results in (self.base, self.original or self.after)
        )
        return before - after

    def _correct_by_original(self, name: str, row: ProofRow | None) -> ProofRow | None:
        """Correct a test's row by how the base's version of the test does with the change."""
        base, after = self.base.tests.get(name), self.after.tests.get(name)
        if not self.original or name in self.unstable_names or not (base or name in self.original.tests):
            return row
        original = self.original.outcome_of(name, self.base) or "not run"
        if original in ("passes", "skipped") or base == "skipped":
            return row
        if original == "not run" and self.original.incomplete:
            return row
        if after != "passes" and name not in self.renamed_cases:
            is_dropped = row and row.after in ("gone", "skipped") and row.meaning != "removed while failing"
            if row and is_dropped and original in FAILING_OUTCOMES:
                row.original = original
            return row
        if base == "flaky":
            return row
        if original == "flaky" and base == "fails":  # so it needs no edit to pass
            return ProofRow(name=name, kind="existing", before=base, after=original, meaning="flaky")
        if original == "flaky" and base == "passes":
            return ProofRow(name=name, kind="existing", before=base, after=original, meaning="regression")
        return ProofRow(
            name=name,
            kind="edited",
            before=row.before if row else (base or "not run"),
            after=after or "gone",
            meaning=_behaviour_change(is_declared=not self.has_plan or self._is_declared_changed(name)),
            original=original,
        )

    def _step_row(self, name: str) -> ProofRow | None:
        base, after = self.base.steps.get(name, "not run"), self.after.steps.get(name, "gone")
        original = self.original.steps.get(name) if self.original else None
        is_weakened = after == "passes" and original in ("fails", "flaky") and base != "flaky"
        if is_weakened and not self._may_measure_coverage(name):
            # A step has no test name to declare, so any declaration covers it.
            is_declared = not self.has_plan or bool(self.declared_changed or self.declared_removed)
            change = _behaviour_change(is_declared=is_declared)
            return ProofRow(
                name=name, kind="edited", before=base, after=after, meaning=change, original=original
            )
        if meaning := self._meaning_of_step(name, base, after):
            return ProofRow(name=name, kind="existing", before=base, after=after, meaning=meaning)
        return None

    def _may_measure_coverage(self, step: str) -> bool:
        """Return whether a step can fail just because the base's tests do not cover the new code.

        If it names its tests, their own rows show what the edits to them have changed.
        """
        run = self.after.runs[0]
        if step == WHOLE_COMMAND:
            return bool(run.passed)
        has_tests = any(STEP_PREFIX + each.command == step and each.tests for each in run.steps)
        return has_tests or bool(_COVERAGE_REPORT.search(step))

    def _meaning_of_step(self, name: str, base: TestOutcome, after: TestOutcome) -> Meaning | None:
        if after == "passes":
            return None
        if after == "gone":
            if base != "passes":
                return None
            if not self.has_plan:
                return "removed"
            command = name.removeprefix(STEP_PREFIX)
            is_declared = name in self.declared_removed or command in self.declared_removed
            return "removed as planned" if is_declared else "regression"
        if after == "not run":
            return "unverified" if base == "not run" else "regression"
        if name == WHOLE_COMMAND and after != "flaky":
            return None  # a consistent failure of the whole command is reported apart from the table
        return _meaning(base, base, after, "existing")

    def _file_of(self, name: str) -> str | None:
        return self.after.files.get(name) or self.base.files.get(name)

    def _is_declared_changed(self, name: str) -> bool:
        file = self._file_of(name)
        # Where the runner reports no files, any edited file may be the test's.
        return any(
            matches_test_name(name, file, declared) or (not file and declared in self.edited_paths)
            for declared in self.declared_changed
        )

    def _is_declared_removed(self, name: str, file: str | None) -> bool:
        return any(matches_test_name(name, file, declared) for declared in self.declared_removed)


def _meaning(
    base: TestOutcome | None, before: TestOutcome, after: TestOutcome, kind: TestKind
) -> Meaning | None:
    """Return what a test's outcomes say about the change, or None if the test needs no row."""
    if after != "passes":
        if base in FAILING_OUTCOMES:
            return "unverified" if after == "fails at import" else "already failing"
        if base == "flaky":
            return "flaky"
        return "regression" if base == "passes" else "new failure"
    if "flaky" in (base, before):
        return "flaky"
    if before in FAILING_OUTCOMES:
        return "proof"
    if kind == "existing" and base in ("passes", "skipped"):
        return None
    return "passes either way" if before == "passes" else "unverified"


def _behaviour_change(*, is_declared: bool) -> Meaning:
    return "change of behaviour" if is_declared else "undeclared change of behaviour"


def align_names(run: TestRun, base: TestRun | None) -> TestRun:
    """Rename the tests that share a name across steps, so that each has the name that it has on the base.

    Otherwise a test that is added to or removed from one step would shift the names in the later ones.
    """
    if not base or not run.steps or not base.steps:
        return run
    on_base = {(step.command, _without_step_number(name)): name for step in base.steps for name in step.tests}
    base_commands, taken = {step.command for step in base.steps}, set(on_base.values())
    counts = Counter(_without_step_number(name) for step in (*base.steps, *run.steps) for name in step.tests)
    new_names = {}
    for number, step in enumerate(run.steps, 1):
        if step.command not in base_commands:
            continue
        for name in step.tests:
            plain = _without_step_number(name)
            if counts[plain] > 2:  # more than once in at least one of the two runs
                unused = f"{plain} (step {number})" if name in taken else name
                new_names[name] = on_base.get((step.command, plain), unused)
    return run.renamed(lambda name: new_names.get(name, name))


def _without_step_number(name: str) -> str:
    return re.sub(r" \(step \d+\)$", "", name)


def parent_name(name: str) -> str:
    """Return the name of the test function that a subtest or a parametrised case belongs to."""
    if " > " in name:
        return strip_dedup_suffixes(name)
    package, separator, test = re.split(r" ?[\[(](?!bin\))", name)[0].rpartition("::")
    return package + separator + test.partition("/")[0] if separator else test


def short_name(name: str) -> str:
    """Return a test's name as its source has it: without its file, class, suite or parameters."""
    if " > " in name:
        return strip_dedup_suffixes(name).rpartition(" > ")[2]
    without_parameters = re.split(r"\[|\((?!bin\))", name)[0].strip()
    last = without_parameters.rpartition("::")[2]
    return last if " " in last else re.split("[.#/]", last)[-1]


def matches_test_name(name: str, file: str | None, given: str) -> bool:
    """Return whether `given` refers to the test, by its name, its suite or its file.

    Only whole names match, so that a plan cannot excuse every test with the word "test".
    """
    parent = parent_name(name)
    if given in (name, parent, file, short_name(name)):
        return True
    suffixes = tuple(f"{separator}{given}" for separator in ("::", ".", " > ", "/", "#"))
    if name.endswith(suffixes) or parent.endswith(suffixes):
        return True
    is_suite = f" > {given} > " in name or (" > " in given and name.startswith(f"{given} > "))
    is_pytest_id = bool(file) and given.startswith(f"{file}::") and short_name(given) == short_name(name)
    return is_suite or is_pytest_id
