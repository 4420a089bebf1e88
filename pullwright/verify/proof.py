"""What verification stores: the proof, and the history of test failures.

A proof is a before/after table of a change's tests, with a verdict. The history keeps the failures that were
seen so far, so that a lucky retry cannot erase them.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

from pydantic import BaseModel, computed_field

from pullwright.code.file_kinds import is_documentation
from pullwright.code.languages import language_of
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
    "removed",  # this and the next are only for a change that has no plan
    "newly skipped",
    "removed while failing",
    "already failing",
]
TestKind = Literal["new", "edited", "existing"]
ProofVerdict = Literal["proven", "unproven", "unverified"]
# How the runner reported the control tests, which are made to fail. See `controls`.
ControlOutcome = Literal["failed", "not failed", "unavailable"]
CommandKind = Literal["setup", "build", "test"]
CheckOutcome = Literal["failed", "not run", "already failing", "passed"]
STEP_PREFIX = "$ "  # starts the name of a row that is about a step of the test command, not a test
FAILING_OUTCOMES: tuple[TestOutcome, ...] = ("fails", "fails at import")
BROKEN_MEANINGS: tuple[Meaning, ...] = ("regression", "new failure")

_MAX_MINOR_ROWS = 5  # in a table, of each meaning that is neither proof nor a break
_MAX_TREES = 20  # in the history
_MAX_NAMES = 500  # in each of its lists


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


class CheckResult(BaseModel):
    """How one lint, format or type check did. It has "failed" only if the change made it worse."""

    command: str
    source: str
    state: CheckOutcome
    reason: str | None = None  # for any state but "passed"; it has no text from the repository
    new_errors: list[str] = []  # the first of them, or else the end of the output of a failed check
    output: str = ""  # the end of it, if the check could not run or was already failing


class CommandSource(BaseModel):
    """A setup, build or test command, and where it came from."""

    kind: CommandKind
    command: str
    source: str


class Proof(BaseModel):
    """What the tests showed about a change.

    The verdict is "proven" if a test fails without the change and passes with it, and no test or check gets
    worse. It is "unverified" if the tests could not run or their report cannot be relied on, and otherwise
    "unproven".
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
    failed_checks: int = 0  # how many checks the change makes worse
    checks_not_run: int = 0

    def names_with(self, *meanings: Meaning) -> list[str]:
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
        return "proven" if self.names_with("proof") and not (blocking or self.failed_checks) else "unproven"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The verdict in words. It has no text from the model or the repository, so it needs no escaping."""
        text = self._describe_verdict()
        if self.failed_checks and (self.unverified or self.names_with(*BROKEN_MEANINGS)):
            text += f" The change fails {count(self.failed_checks, 'check')}."
        if changed := len(self.behaviour_changes):
            text += f" Behaviour changes: {count(changed, 'existing test')} would fail if left unedited."
        if dropped := self.names_with("removed", "newly skipped"):
            text += f" The change removes, renames or skips {count(len(dropped), 'test')}."
        return text

    def _describe_verdict(self) -> str:
        if self.unverified:
            return f"Unverified: {self.unverified}"
        if broken := self.names_with(*BROKEN_MEANINGS):
            return f"Not proven: {count(len(broken), 'test')} did not pass with the change."
        if self.failed_checks:
            return f"Not proven: the change fails {count(self.failed_checks, 'check')}."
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
        if self.checks_not_run:
            text += f" {count(self.checks_not_run, 'check')} could not run, so CI may still fail."
        return text


def rows_to_show(rows: Sequence[ProofRow], limit: int) -> tuple[list[ProofRow], str]:
    """Return at most `limit` rows for a table, and a count of the others, such as "3 proof, 90 flaky".

    Each meaning gets a share, so that many proofs cannot push a regression out.
    """
    seen: Counter[Meaning] = Counter()
    candidates = []
    for index, row in enumerate(rows):
        seen[row.meaning] += 1
        if row.meaning in ("proof", *BROKEN_MEANINGS) or seen[row.meaning] <= _MAX_MINOR_ROWS:
            candidates.append((seen[row.meaning], index))
    shown = [rows[index] for index in sorted(index for _, index in sorted(candidates)[:limit])]
    left_out = seen - Counter(row.meaning for row in shown)
    return shown, ", ".join(f"{number} {meaning}" for meaning, number in left_out.items())


class TreeFailures(BaseModel):
    """The failures seen on one tree of one project."""

    project: str
    tree: str
    code: str  # the tree's `code_digest`
    failed: list[str] = []  # in a fresh sandbox
    intermittent: list[str] = []  # those of `failed` that also passed
    failed_in_workspace: list[str] = []  # in the author's own copy, where a leftover file may be the cause


class FailureHistory(BaseModel):
    """The failures of all attempts at one change. The caller stores it between attempts."""

    trees: list[TreeFailures] = []
    flaky_on_base: dict[str, list[str]] = {}  # by project

    def record(
        self,
        project: str,
        tree: str,
        code: str,
        *,
        failed: Iterable[str] = (),
        intermittent: Iterable[str] = (),
        failed_in_workspace: Iterable[str] = (),
    ) -> None:
        known = (entry for entry in self.trees if (entry.project, entry.tree) == (project, tree))
        entry = next(known, None) or TreeFailures(project=project, tree=tree, code=code)
        entry.failed = _union(entry.failed, failed)
        entry.intermittent = _union(entry.intermittent, intermittent)
        entry.failed_in_workspace = _union(entry.failed_in_workspace, failed_in_workspace)
        if entry.failed or entry.failed_in_workspace:
            others = [other for other in self.trees if other is not entry]
            # Failures in verification are evicted last, after the many failures of ordinary debugging.
            others.sort(key=lambda other: bool(other.failed))
            self.trees = [*others, entry][-_MAX_TREES:]

    def record_flaky_on_base(self, project: str, names: Iterable[str]) -> None:
        if flaky := _union(self.flaky_on_base.get(project, []), names):
            self.flaky_on_base[project] = flaky

    def failures(self, project: str, tree: str, code: str) -> set[str]:
        """Return the tests that count as having failed on this tree.

        From another tree with the same code, only intermittent failures carry over. A consistent one does
        not, since editing a comment or a document can fix a test.
        """
        names: set[str] = set()
        for entry in self.trees:
            if entry.project == project and entry.code == code:
                names.update(entry.failed if entry.tree == tree else entry.intermittent)
        return names

    def suspects(self, project: str, code: str) -> dict[str, bool]:
        """Return the tests that failed earlier, each with whether it is likely to be flaky."""
        failed: set[str] = set()
        likely_flaky: set[str] = set()
        for entry in self.trees:
            if entry.project != project:
                continue
            failed.update(entry.failed)
            if entry.code == code:  # no code has changed since, so only chance could make them pass
                likely_flaky.update(entry.failed, entry.failed_in_workspace)
            else:
                likely_flaky.update(entry.intermittent)
        return {name: name in likely_flaky for name in failed | likely_flaky}


def code_digest(texts: Mapping[str, tuple[str, str]]) -> str:
    """Return a digest of a change that ignores comments, layout and documents. `texts` are old and new."""
    digest = hashlib.sha256()
    for path, (old, new) in sorted(texts.items()):
        if is_documentation(path):
            continue
        tokens = _tokens(path, new)
        if tokens != _tokens(path, old):
            digest.update(repr((path, tokens)).encode(errors="replace"))
    return digest.hexdigest()[:32]


def _tokens(path: str, text: str) -> list[object]:
    """Return a file's tokens without its comments, or the whole text if it cannot be parsed."""
    language, source = language_of(path), text.encode(errors="replace")
    if not language or not (root := language.parse_with_timeout(source)):
        return [text]
    tokens: list[object] = []
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if "comment" in node.type:
            continue
        if node.children and "string" not in node.type:
            stack += [(child, depth + 1) for child in reversed(node.children)]
        elif node != root:
            tokens.append((depth, source[node.start_byte : node.end_byte]))  # depth stands for indentation
    return tokens


def _union(names: list[str], more: Iterable[str]) -> list[str]:
    return [*dict.fromkeys([*names, *more])][:_MAX_NAMES]
