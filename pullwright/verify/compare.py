"""Compares runs of the tests by name. Nothing is run here."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pullwright.sandbox.results import AFTER_A_FAILURE, TestRun, strip_dedup_suffixes
from pullwright.verify.proof import FAILING_OUTCOMES, STEP_PREFIX, Meaning, ProofRow, TestOutcome

WHOLE_COMMAND = f"{STEP_PREFIX}(the test command)"


@dataclass(frozen=True)
class TreeResults:
    """The runs on one tree: the whole suite, then any reruns. No runs if the tree did not build."""

    runs: Sequence[TestRun] = ()
    failed_earlier: Collection[str] = ()  # on this tree, in runs that are no longer at hand
    known_flaky: Collection[str] = ()  # likewise

    def plus(self, runs: Sequence[TestRun]) -> "TreeResults":
        return TreeResults([*self.runs, *runs], self.failed_earlier, self.known_flaky)

    @cached_property
    def results(self) -> dict[str, TestOutcome]:
        return self._merged(_results)

    @cached_property
    def steps(self) -> dict[str, TestOutcome]:
        """A step fails here only if no failed test accounts for it, and the whole command if no step does."""
        return self._merged(_step_results)

    def _merged(self, read: Callable[[TestRun], Iterator[tuple[str, TestOutcome]]]) -> dict[str, TestOutcome]:
        merged: dict[str, TestOutcome] = {}
        for run in self.runs:
            for name, result in read(run):
                earlier = merged.setdefault(name, result)
                differs = earlier != result and "passes" in (earlier, result)
                if (
                    differs
                    or name in self.known_flaky
                    or (result == "passes" and name in self.failed_earlier)
                ):
                    merged[name] = "flaky"
        return merged

    def named(self, *results: TestOutcome) -> list[str]:
        """Return the tests and steps that have one of these results."""
        return [name for name, result in (self.results | self.steps).items() if result in results]

    @cached_property
    def incomplete(self) -> str | None:
        """Why part of the test command is not known to have run, in a sentence."""
        if not (missing := self.named("not run")):
            return None
        if all(name.endswith(AFTER_A_FAILURE) for name in missing):
            return "the test command may stop at a failure, so it is not known that every test ran."
        return "a step of the test command did not run."

    @cached_property
    def files(self) -> dict[str, str]:
        return {name: file for run in self.runs for name, file in run.files.items()}

    @cached_property
    def unloaded(self) -> list[str]:
        return [name for name, result in self.results.items() if result == "fails at import"]

    def result(self, test: str, other: "TreeResults") -> TestOutcome | None:
        """For a test that `other` has. What fails at import there too does not explain its absence here."""
        if test in self.results:
            return self.results[test]
        file, everything = other.files.get(test), len(self.unloaded) == len(self.results)
        # Where files are not told, as in compiled languages, one failure can hide any test.
        hidden = any(
            everything or test.startswith(name) or not file or self.files.get(name) in (None, file)
            for name in self.unloaded
            if other.results.get(name) != "fails at import"
        )
        return "fails at import" if hidden or not self.runs else None


@dataclass(frozen=True)
class Comparison:
    base: TreeResults
    before: TreeResults  # the base plus the change's test files
    after: TreeResults
    edited: Collection[str] = ()
    may_go: Sequence[str] = ()  # what the plan says is removed
    unsteady: Collection[str] = field(default_factory=frozenset)  # names that differ between runs of the base
    equipped: TreeResults | None = None  # as `before`, plus the change's dependencies and runner settings
    original: TreeResults | None = None  # the change with the base's test files, if they differ
    may_change: Sequence[str] = ()  # the tests that the plan says pass only once they are edited
    edited_paths: Collection[str] = ()  # the test files that the change touches

    def rows(self) -> list[ProofRow]:
        names = dict.fromkeys([*self.after.results, *self.base.results])
        rows = [row for name in names if (row := self._with_original(name, self._row(name)))]
        # A new case of a test whose old cases now fail is that test, edited.
        changed = {parent_name(row.name) for row in rows if row.original}
        for row in rows:
            if row.meaning == "proof" and parent_name(row.name) in changed:
                row.meaning = "change of behaviour"
        return sorted([*rows, *self.step_rows()], key=lambda row: row.rank)

    @property
    def incomplete(self) -> str | None:
        """Why a test is not known to have run with the change, as it is now or as the base has it."""
        original = self.original
        if original and any(original.result(name, self.base) is None for name in self.base.results):
            return self.after.incomplete or original.incomplete
        return self.after.incomplete

    def step_rows(self) -> list[ProofRow]:
        """Compare the steps of the test command by their exit status."""
        # Where a step is gone, the tests that it named speak for it.
        checks = [
            STEP_PREFIX + step.command
            for run in self.base.runs
            for step in run.steps
            if step.required and not step.tolerated and not step.tests
        ]
        rows = (self._step_row(name) for name in dict.fromkeys([*self.after.steps, *checks]))
        return [row for row in rows if row]

    def _step_row(self, name: str) -> ProofRow | None:
        base, after = self.base.steps.get(name, "not run"), self.after.steps.get(name, "gone")
        original = self.original.steps.get(name) if self.original else None
        meaning: Meaning | None = None
        if after == "passes":
            if original in ("fails", "flaky") and base != "flaky":
                declared = self.may_change or self.may_go  # a step has no finer name to declare it by
                meaning = "change of behaviour" if declared else "undeclared change of behaviour"
                return ProofRow(
                    name=name, kind="edited", before=base, after=after, meaning=meaning, original=original
                )
        elif after == "gone":
            if base == "passes":
                meaning = (
                    "removed as planned"
                    if {name, name[len(STEP_PREFIX) :]} & {*self.may_go}
                    else "regression"
                )
        elif after == "not run":
            meaning = "unverified" if base == "not run" else "regression"
        elif name != WHOLE_COMMAND or after == "flaky":  # a steady failure of the whole is told in other ways
            meaning = _meaning(base, base, after, "existing")
        return meaning and ProofRow(name=name, kind="existing", before=base, after=after, meaning=meaning)

    def _with_original(self, name: str, row: ProofRow | None) -> ProofRow | None:
        """Correct a test's row by what the base's version of the test does with the change."""
        base, after = self.base.results.get(name), self.after.results.get(name)
        if not self.original or name in self.unsteady or not (base or name in self.original.results):
            return row
        original = self.original.result(name, self.base) or "not run"
        if original in ("passes", "skipped") or base == "skipped":
            return row
        if original == "not run" and self.original.incomplete:
            return row
        if after != "passes" and name not in self.renamed_cases:
            if row and row.meaning == "removed as planned" and original in FAILING_OUTCOMES:
                row.original = original
            return row
        before = row.before if row else base or "not run"
        if base == "flaky":
            return row
        if original == "flaky" and base == "passes":
            return ProofRow(name=name, kind="existing", before=base, after=original, meaning="regression")
        declared = self._may_change(name)
        meaning: Meaning = "change of behaviour" if declared else "undeclared change of behaviour"
        return ProofRow(
            name=name, kind="edited", before=before, after=after or "gone", meaning=meaning, original=original
        )

    def _may_change(self, name: str) -> bool:
        file = self.after.files.get(name) or self.base.files.get(name)
        # Where the runner tells no files, any edited file may be the test's.
        return any(
            matches_test_name(name, file, said) or (not file and said in self.edited_paths)
            for said in self.may_change
        )

    def _row(self, name: str) -> ProofRow | None:
        base, after = self.base.results.get(name), self.after.results.get(name)
        file = self.after.files.get(name) or self.base.files.get(name)
        kind: Literal["new", "edited", "existing"] = (
            "new" if base is None else "edited" if after and name in self.edited else "existing"
        )
        before = self.before.results.get(name)
        if after is None:
            after = self.after.result(name, self.base) or "gone"
            before, meaning = base, self._lost(name, base, file, after)
        elif after == "skipped":
            before = base or before
            meaning = self._lost(name, base, file, after) if base else "unverified"
        elif before is None and base and after == "passes" and kind == "existing":
            # Its file no longer loads without the change, which says nothing about a test that is as it was.
            before, meaning = base, _meaning(base, base, after, kind)
        else:
            before = self.before.result(name, self.after) or "not run"
            meaning = _meaning(base, before, after, kind)
            if meaning == "proof" and self.equipped:
                if (equipped := self.equipped.result(name, self.after)) == "passes":
                    meaning = "passes without the code"
                elif equipped not in ("fails", "fails at import"):
                    before, meaning = equipped, "unverified"
            if base and (base == "flaky" or meaning in ("regression", "already failing")):
                before = base
        return meaning and ProofRow(
            name=name, kind=kind, before=before or "not run", after=after, meaning=meaning
        )

    def _lost(
        self, name: str, base: TestOutcome | None, file: str | None, after: TestOutcome
    ) -> Meaning | None:
        if base in ("skipped", "fails at import"):
            return None
        if name in self.unsteady:
            return "flaky"
        is_edited_case = parent_name(name) != name and self._may_change(name)
        if after != "fails at import" and (is_edited_case or self._may_go(name, file)):
            return "removed as planned"
        if after == "gone" and name in self.renamed_cases:
            return None
        return "removed while failing" if base == "fails" else "regression"

    @cached_property
    def renamed_cases(self) -> set[str]:
        """The cases that may now have another name, as when one is inserted before them.

        Each is in an edited file, so the run of the original tests judges it. Its test has lost no cases.
        """
        old, new = (Counter(map(parent_name, side.named("passes"))) for side in (self.base, self.after))
        return {
            name
            for name in self.base.results.keys() - self.after.results.keys()
            if self.base.results[name] == "passes"
            and (parent := parent_name(name)) != name
            and new[parent] >= old[parent]
            and (self.base.files.get(name) in self.edited_paths or name in self.edited)
            and not (self._may_change(name) or self._may_go(name, self.base.files.get(name)))
        }

    def _may_go(self, name: str, file: str | None) -> bool:
        return any(matches_test_name(name, file, said) for said in self.may_go)


def _meaning(base: TestOutcome | None, before: TestOutcome, after: TestOutcome, kind: str) -> Meaning | None:
    if after != "passes":
        if base in FAILING_OUTCOMES:
            return "unverified" if after == "fails at import" else "already failing"
        return "flaky" if base == "flaky" else "regression" if base == "passes" else "new failure"
    if "flaky" in (base, before):
        return "flaky"
    if before in ("fails", "fails at import"):
        return "proof"
    if kind == "existing" and base in ("passes", "skipped"):
        return None
    return "passes either way" if before == "passes" else "unverified"


def _results(run: TestRun) -> Iterator[tuple[str, TestOutcome]]:
    yield from ((name, "passes") for name in run.passed)
    yield from ((name, "skipped") for name in run.skipped)
    for name in run.failed:
        yield name, "fails at import" if (failure := run.failures.get(name)) and failure.at_load else "fails"


def _step_results(run: TestRun) -> Iterator[tuple[str, TestOutcome]]:
    failed = set(run.failed)
    for step in run.steps:
        if step.state in ("unfinished", "not run"):
            yield STEP_PREFIX + step.command, "not run"
        elif not step.tolerated:
            accounted = step.state == "passed" or not failed.isdisjoint(step.tests)
            yield STEP_PREFIX + step.command, "passes" if accounted else "fails"
    if not run.result.limit:  # which may be the machine's doing
        accounted = run.result.ok or bool(failed) or any(step.state == "failed" for step in run.steps)
        yield WHOLE_COMMAND, "passes" if accounted else "fails"


def align_names(run: TestRun, base: TestRun | None) -> TestRun:
    """Rename the tests that share a name across steps, so that each has the name that it has on the base.

    Otherwise a test that is added to or removed from one step would shift the names in the later ones.
    """
    if not base or not run.steps or not base.steps:
        return run
    on_base = {(step.command, _in_its_step(name)): name for step in base.steps for name in step.tests}
    commands, taken = {step.command for step in base.steps}, set(on_base.values())
    counts = Counter(_in_its_step(name) for each in (base, run) for step in each.steps for name in step.tests)
    names = {}
    for number, step in enumerate(run.steps, 1):
        for name in step.tests if step.command in commands else ():
            if counts[own := _in_its_step(name)] > 2:
                fresh = f"{own} (step {number})" if name in taken else name
                names[name] = on_base.get((step.command, own), fresh)
    return run.renamed(lambda name: names.get(name, name))


def _in_its_step(name: str) -> str:
    return re.sub(r" \(step \d+\)$", "", name)


def parent_name(name: str) -> str:
    """Return the name of the test function that a subtest or a parametrised case belongs to."""
    if " > " in name:
        return strip_dedup_suffixes(name)
    package, mark, test = re.split(r" ?[\[(](?!bin\))", name)[0].rpartition("::")
    return package + mark + test.partition("/")[0] if mark else test


def short_name(name: str) -> str:
    """A test's name as its source has it: without its file, class, suite or parameters."""
    if " > " in name:
        return strip_dedup_suffixes(name).rpartition(" > ")[2]
    bare = re.split(r"\[|\((?!bin\))", name)[0].strip()
    last = bare.rpartition("::")[2]
    return last if " " in last else re.split("[.#/]", last)[-1]


def matches_test_name(name: str, file: str | None, said: str) -> bool:
    """Whole names only, so that a plan cannot excuse every test with the word "test"."""
    bare = parent_name(name)
    ends = (f"{mark}{said}" for mark in ("::", ".", " > ", "/", "#"))
    as_pytest = file and said.startswith(f"{file}::") and short_name(said) == short_name(name)
    as_parent = f" > {said} > " in name or (" > " in said and name.startswith(f"{said} > "))
    is_end = any(each.endswith(end) for end in ends for each in (name, bare))
    return said in (name, bare, file, short_name(name)) or is_end or as_parent or bool(as_pytest)
