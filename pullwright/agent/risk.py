"""Rates the risk of a plan or a diff. The model's own rating can raise the result, but never lower it.

Stored approvals are matched by the text of each reason, so rewording one makes a run ask for approval again.
"""

from collections.abc import Iterable, Iterator, Sequence

from pullwright.agent.state import Plan, Risk, RiskReason
from pullwright.code.file_kinds import is_prose
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches
from pullwright.sandbox.languages.runner import configures_tests
from pullwright.verify.changes import FileTexts, changes_dependencies, is_manifest

_MIGRATIONS = ("migrations/", "Migrations/", "migrate/", "migration/", "**/alembic/versions/")
_SCHEMAS = ("schema.sql", "structure.sql", "schema.rb", "schema.prisma")
_MAX_MEDIUM_RISK_DELETIONS = 3
# A change is of medium risk above the first figure, and of high risk above the second.
_FILE_THRESHOLDS = (8, 20)
_LINE_THRESHOLDS = (300, 1000)


def rate_plan(plan: Plan) -> Risk:
    """Rate a plan by its paths. A file with several uses, such as package.json, is only of medium risk."""
    deleted = [edit.path for edit in plan.edits if edit.action == "delete"]
    reasons = [*_declared_risks(plan), *_path_risks(plan.paths, deleted)]
    for path in plan.paths:
        # The edits are not known yet, so this asks whether even a blank line would count.
        if changes_dependencies(path, "", "\n"):
            reasons.append(_dependency_risk(path))
        elif is_manifest(path):
            reasons.append(RiskReason(level="medium", text=f"It may change the dependencies in {path}."))
        elif configures_tests(path, "", "\n"):
            reasons.append(_test_runner_risk(path))
    return Risk.of(reasons)


def rate_diff(
    plan: Plan, changes: Sequence[FileDiff], texts: FileTexts, other_reasons: Iterable[RiskReason] = ()
) -> Risk:
    """Rate a finished change by its plan, its paths, its contents and its size."""
    deleted = [file.path for file in changes if file.status == "removed"]
    reasons = [*_declared_risks(plan), *_path_risks([file.path for file in changes], deleted), *other_reasons]
    for path, (before, after) in texts.items():
        if configures_tests(path, before, after):
            reasons.append(_test_runner_risk(path))
        if changes_dependencies(path, before, after):
            reasons.append(_dependency_risk(path))
    hunks = (hunk for file in changes if not is_manifest(file.path) for hunk in file.hunks)
    changed_lines = sum(line.sign != " " for hunk in hunks for line in hunk.lines)
    return Risk.of([*reasons, *_size_risks(changed_lines, _LINE_THRESHOLDS, "lines")])


def _declared_risks(plan: Plan) -> Iterator[RiskReason]:
    if plan.risk != "low":
        yield RiskReason(level=plan.risk, text=f"The agent rates it {plan.risk}.")
    for name in plan.removed_tests:
        yield RiskReason(level="medium", text=f"It removes or skips the test {name}.")
    for name in plan.changed_tests:
        yield RiskReason(level="medium", text=f"It changes the behaviour that the test {name} expects.")


def _path_risks(paths: list[str], deleted: list[str]) -> Iterator[RiskReason]:
    deletes_many = len(deleted) > _MAX_MEDIUM_RISK_DELETIONS
    for path in deleted:
        yield RiskReason(level="high" if deletes_many else "medium", text=f"It deletes {path}.")
    for path in paths:
        if matches(path, _MIGRATIONS + _SCHEMAS) and not is_prose(path):
            yield RiskReason(level="high", text=f"It changes a migration or a database schema: {path}.")
    yield from _size_risks(len(paths), _FILE_THRESHOLDS, "files")


def _size_risks(amount: int, thresholds: tuple[int, int], unit: str) -> Iterator[RiskReason]:
    medium, high = thresholds
    if amount > high:
        yield RiskReason(level="high", text=f"It changes more than {high} {unit}.")
    elif amount > medium:
        yield RiskReason(level="medium", text=f"It changes more than {medium} {unit}.")


def _test_runner_risk(path: str) -> RiskReason:
    return RiskReason(level="high", text=f"It changes how the tests are run: {path}.")


def _dependency_risk(path: str) -> RiskReason:
    return RiskReason(level="high", text=f"It changes the dependencies in {path}.")
