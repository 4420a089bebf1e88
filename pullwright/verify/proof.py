"""The result of verifying a change: a before/after table of its tests, and a verdict."""

from typing import Literal, get_args

from pydantic import BaseModel, computed_field

from pullwright.text import count

# "fails at import" also covers a failure to collect or to compile: the test's body never ran.
TestOutcome = Literal["passes", "fails", "fails at import", "skipped", "flaky", "gone", "not run"]
# What a test's outcomes say about the change. The table is sorted in this order.
Meaning = Literal[
    "proof",
    "regression",
    "new failure",
    "undeclared change of behaviour",
    "change of behaviour",
    "flaky",
    "unverified",
    "passes either way",
    "passes without the code",
    "removed as planned",
    "removed while failing",
    "already failing",
]
TestKind = Literal["new", "edited", "existing"]
ProofVerdict = Literal["proven", "unproven", "unverified"]
# How the runner reported the control tests, which are made to fail. See `controls`.
ControlOutcome = Literal["failed", "not failed", "unavailable"]

STEP_PREFIX = "$ "  # starts the name of a row that is about a step of the test command, not a test
FAILING_OUTCOMES: tuple[TestOutcome, ...] = ("fails", "fails at import")
BROKEN_MEANINGS: tuple[Meaning, ...] = ("regression", "new failure")


class ProofRow(BaseModel):
    """One test, or one step of the test command, without the change and with it."""

    name: str
    kind: TestKind
    before: TestOutcome  # on the base plus the change's test files; for a test that is gone, on the base
    after: TestOutcome
    meaning: Meaning
    # The outcome of the base's version of the test with the change. Set only if that does not pass.
    original: TestOutcome | None = None

    @property
    def is_step(self) -> bool:
        return self.name.startswith(STEP_PREFIX)

    @property
    def rank(self) -> int:
        """The row's sort key: the most important rows come first."""
        return get_args(Meaning).index(self.meaning)


class ProjectResult(BaseModel):
    """How one project of a monorepo was verified."""

    name: str
    state: Literal["verified", "unverified", "no tests", "left out"]
    cause: str | None = None  # why the change affects it: "changed", "shares" or "depends on"
    subject: str | None = None  # the file or project that `cause` refers to
    command: str | None = None
    result: str | None = None  # the test counts with the change
    on_base: str | None = None  # the test counts on the base
    base_cached: bool = False
    unverified: str | None = None  # why its tests show nothing; never text from the model


class Proof(BaseModel):
    """What the tests showed about a change.

    The verdict is "proven" if a test fails without the change and passes with it, "unproven" if the tests
    ran but none does that, and "unverified" if they could not run or their report cannot be relied on.
    """

    rows: list[ProofRow] = []  # each test that is new, edited or not simply passing; most important first
    unchanged: int = 0  # how many other tests pass both on the base and with the change
    unverified: str | None = None  # a sentence that says why the whole run shows nothing
    on_base: str | None = None  # the test counts on the base
    edited_files: list[str] = []  # test files in which existing lines were changed or removed
    runner_config: list[str] = []  # changed files that decide how tests are run
    explanation: str | None = None  # the model's reason why no test can show the change
    projects: list[ProjectResult] = []  # empty if the repository is one project, at its root
    control: ControlOutcome | None = None  # None if there was no proof to check

    def names_with(self, *meanings: Meaning) -> list[str]:
        """Return the names of the rows that have one of these meanings."""
        return [row.name for row in self.rows if row.meaning in meanings]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def behaviour_changes(self) -> list[str]:
        """The existing tests whose base version does not pass with the change."""
        return [row.name for row in self.rows if row.original]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> ProofVerdict:
        if self.unverified:
            return "unverified"
        blocking = self.names_with(*BROKEN_MEANINGS, "undeclared change of behaviour")
        return "proven" if self.names_with("proof") and not blocking else "unproven"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The verdict in words. It has no text from the model or the repository, so it needs no escaping."""
        text = self._describe_verdict()
        if changed := len(self.behaviour_changes):
            text += f" Behaviour changes: {count(changed, 'existing test')} would fail if left unedited."
        return text

    def _describe_verdict(self) -> str:
        if self.unverified:
            return f"Unverified: {self.unverified}"
        if broken := self.names_with(*BROKEN_MEANINGS):
            return f"Not proven: {count(len(broken), 'test')} did not pass with the change."
        if self.names_with("undeclared change of behaviour"):
            return "Not proven: the plan does not declare a change of behaviour."
        if self.names_with("proof"):
            return self._describe_proof()
        if self.names_with("passes without the code"):
            return "Not proven: the changed dependencies or runner settings alone make the tests pass."
        if self.names_with("change of behaviour"):
            return "Not proven: a test that was edited to expect the new behaviour is no proof by itself."
        return "Not proven: no test fails without this change and passes with it."

    def _describe_proof(self) -> str:
        proofs = [row for row in self.rows if row.meaning == "proof"]
        text = f"Proven: {count(len(proofs), 'test')} failed without this change and passed with it."
        if all(row.before == "fails at import" for row in proofs):
            text += " The failure was at import, which shows only that the code was missing."
        if steps := [row for row in self.rows if row.is_step and row.meaning == "already failing"]:
            text += f" {count(len(steps), 'step')} failed as on the base, and so showed nothing."
        if projects := [project for project in self.projects if project.state in ("unverified", "no tests")]:
            text += f" {count(len(projects), 'affected project')} could not be verified."
        return text
