"""What the tests showed of a change: the before/after table, and a verdict."""

from typing import Literal, get_args

from pydantic import BaseModel, computed_field

from pullwright.text import count

# "fails at import" is also a failure to collect or to compile: the test's body never ran.
TestOutcome = Literal["passes", "fails", "fails at import", "skipped", "flaky", "gone", "not run"]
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
ProofVerdict = Literal["proven", "unproven", "unverified"]
# What became of the control tests, which must be reported as failed.
ControlOutcome = Literal["failed", "not failed", "unavailable"]

STEP_PREFIX = "$ "  # starts the name of a row that is about a step of the test command
FAILING_OUTCOMES: tuple[TestOutcome, ...] = ("fails", "fails at import")
BROKEN_MEANINGS: tuple[Meaning, ...] = ("regression", "new failure")


class ProofRow(BaseModel):
    name: str
    kind: Literal["new", "edited", "existing"]
    before: TestOutcome  # on the base plus the change's test files; for a test that is gone, on the base
    after: TestOutcome
    meaning: Meaning
    original: TestOutcome | None = (
        None  # of the base's version of the test with the change, if it does not pass
    )

    @property
    def is_step(self) -> bool:
        return self.name.startswith(STEP_PREFIX)

    @property
    def rank(self) -> int:
        return get_args(Meaning).index(self.meaning)


class ProjectResult(BaseModel):
    """What became of one project of a monorepo."""

    name: str
    state: Literal["verified", "unverified", "no tests", "left out"]
    cause: str | None = None  # of its being affected: "changed", "shares" or "depends on"
    subject: str | None = None  # the file or project that `cause` is about
    command: str | None = None
    result: str | None = None  # the tally
    on_base: str | None = None
    base_cached: bool = False
    unverified: str | None = None  # why, in the product's words


class Proof(BaseModel):
    """Unproven: the tests ran, and none shows the change. Unverified: they could not run or tell."""

    rows: list[ProofRow] = []  # each test that is new, edited, or not simply passing; most telling first
    unchanged: int = 0  # the others, which pass on the base and with the change
    unverified: str | None = None  # why the run as a whole shows nothing, in a sentence
    on_base: str | None = None  # the base's tally
    edited_files: list[str] = []  # test files in which existing lines were changed or removed
    runner_config: list[str] = []  # changed files that decide how tests are run
    explanation: str | None = None  # the model's, of why no test can show the change
    projects: list[ProjectResult] = []  # none where the repository is one project, at its root
    control: ControlOutcome | None = None  # None if there was no proof to check

    def named(self, *meanings: Meaning) -> list[str]:
        return [row.name for row in self.rows if row.meaning in meanings]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def behaviour_changes(self) -> list[str]:
        """The existing tests that, as the base has them, do not pass with the change."""
        return [row.name for row in self.rows if row.original]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> ProofVerdict:
        if self.unverified:
            return "unverified"
        refused = self.named(*BROKEN_MEANINGS, "undeclared change of behaviour")
        return "proven" if self.named("proof") and not refused else "unproven"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """In the product's words alone, so it can be posted as it is."""
        text = self._finding()
        if changed := len(self.behaviour_changes):
            text += f" Behaviour changes: {count(changed, 'existing test')} would fail if left unedited."
        return text

    def _finding(self) -> str:
        if self.unverified:
            return f"Unverified: {self.unverified}"
        if broken := self.named(*BROKEN_MEANINGS):
            return f"Not proven: {count(len(broken), 'test')} did not pass with the change."
        if self.named("undeclared change of behaviour"):
            return "Not proven: the plan does not declare a change of behaviour."
        if not (proofs := [row for row in self.rows if row.meaning == "proof"]):
            if self.named("passes without the code"):
                return "Not proven: the changed dependencies or runner settings alone make the tests pass."
            if self.named("change of behaviour"):
                return "Not proven: a test that was edited to expect the new behaviour is no proof by itself."
            return "Not proven: no test fails without this change and passes with it."
        text = f"Proven: {count(len(proofs), 'test')} failed without this change and passed with it."
        if all(row.before == "fails at import" for row in proofs):
            text += " The failure was at import, which shows only that the code was missing."
        if steps := [row for row in self.rows if row.is_step and row.meaning == "already failing"]:
            text += f" {count(len(steps), 'step')} failed as on the base, and so showed nothing."
        if unknown := [each for each in self.projects if each.state in ("unverified", "no tests")]:
            text += f" {count(len(unknown), 'affected project')} could not be verified."
        return text
