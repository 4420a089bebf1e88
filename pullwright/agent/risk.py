"""How much care a plan or a diff needs. The model's own rating can raise this, never lower it."""

from collections.abc import Iterable, Iterator, Sequence

from pullwright.agent.state import RISK_RANK, Plan, Risk, RiskLevel, RiskReason
from pullwright.code.file_kinds import is_prose
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches
from pullwright.sandbox.testing.runner_config import configures_tests
from pullwright.verify.changes import FileTexts, changes_dependencies, is_manifest

_MIGRATIONS = ("migrations/", "Migrations/", "migrate/", "migration/", "**/alembic/versions/")
_SCHEMAS = ("schema.sql", "structure.sql", "schema.rb", "schema.prisma")
_FEW_DELETIONS = 3
# Above the first figure it is medium, above the second high.
_FILES = (8, 20)
_LINES = (300, 1000)


def reaches(level: RiskLevel, threshold: str) -> bool:
    return RISK_RANK[level] >= RISK_RANK[threshold]


def rate_plan(plan: Plan) -> Risk:
    """Only names are known yet, so a file with several uses, such as package.json, counts for less."""
    reasons = [*_stated(plan), *_by_name(plan.paths, [e.path for e in plan.edits if e.action == "delete"])]
    for path in plan.paths:
        if changes_dependencies(path, "", "\n"):
            reasons.append(_dependencies(path))
        elif is_manifest(path):
            reasons.append(RiskReason(level="medium", text=f"It may change the dependencies in {path}."))
        elif configures_tests(path, "", "\n"):
            reasons.append(_runner(path))
    return Risk.of(reasons)


def rate_diff(
    plan: Plan, changes: Sequence[FileDiff], texts: FileTexts, others: Iterable[RiskReason] = ()
) -> Risk:
    deleted = [file.path for file in changes if file.status == "removed"]
    reasons = [*_stated(plan), *_by_name([file.path for file in changes], deleted), *others]
    for path, (before, after) in texts.items():
        reasons += [_runner(path)] if configures_tests(path, before, after) else []
        reasons += [_dependencies(path)] if changes_dependencies(path, before, after) else []
    written = (file for file in changes if not is_manifest(file.path))
    lines = sum(line.sign != " " for file in written for hunk in file.hunks for line in hunk.lines)
    return Risk.of([*reasons, *_size(lines, _LINES, "lines")])


def _stated(plan: Plan) -> Iterator[RiskReason]:
    if plan.risk != "low":
        yield RiskReason(level=plan.risk, text=f"The agent rates it {plan.risk}.")
    for name in plan.removed_tests:
        yield RiskReason(level="medium", text=f"It removes or skips the test {name}.")
    for name in plan.changed_tests:
        yield RiskReason(level="medium", text=f"It changes the behaviour that the test {name} expects.")


def _by_name(paths: list[str], deleted: list[str]) -> Iterator[RiskReason]:
    for path in deleted:
        yield RiskReason(
            level="high" if len(deleted) > _FEW_DELETIONS else "medium", text=f"It deletes {path}."
        )
    for path in paths:
        if matches(path, _MIGRATIONS + _SCHEMAS) and not is_prose(path):
            yield RiskReason(level="high", text=f"It changes a migration or a database schema: {path}.")
    yield from _size(len(paths), _FILES, "files")


def _size(amount: int, bounds: tuple[int, int], unit: str) -> Iterator[RiskReason]:
    if amount > bounds[1]:
        yield RiskReason(level="high", text=f"It changes more than {bounds[1]} {unit}.")
    elif amount > bounds[0]:
        yield RiskReason(level="medium", text=f"It changes more than {bounds[0]} {unit}.")


def _runner(path: str) -> RiskReason:
    return RiskReason(level="high", text=f"It changes how the tests are run: {path}.")


def _dependencies(path: str) -> RiskReason:
    return RiskReason(level="high", text=f"It changes the dependencies in {path}.")
