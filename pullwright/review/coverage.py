"""Records which files were and were not reviewed, and derives the review's status and summary from that."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pullwright.review.findings import Finding, ReviewStatus, SkippedFile
from pullwright.text import count

_MAX_CAUSES = 10
_MAX_PATHS_PER_CAUSE = 3


@dataclass
class Coverage:
    """What a review has read so far. A skipped file leaves it complete; a missed file makes it partial."""

    read: set[str] = field(default_factory=set)  # the paths that were read, in whole or in part
    model_failed: bool = False
    limit_reached: bool = False  # the model failed only because the operator allows no more calls
    _reason_by_path: dict[str, str] = field(default_factory=dict)
    _missed_by_cause: dict[str, list[str]] = field(default_factory=dict)

    def skip(self, path: str, reason: str) -> None:
        """Record a file that needs no review."""
        self._reason_by_path[path] = reason

    def miss(self, path: str, reason: str, cause: str) -> None:
        """Record a file that needed a review and did not get a full one.

        `reason` is a few words to show beside the path. `cause` is a sentence that several files can share.
        """
        self._reason_by_path[path] = reason
        self._missed_by_cause.setdefault(cause, []).append(path)

    def mark_finding_lost(self, paths: Iterable[str], cause: str) -> None:
        """Count files as missed because a finding in them was lost, so the next review reads them again."""
        self.model_failed = True
        for path in paths:
            self.miss(path, "partly reviewed: the model failed", cause)

    @property
    def status(self) -> ReviewStatus:
        if self.model_failed and not self.read:
            return "failed"
        return "partial" if self._missed_by_cause else "complete"

    @property
    def failure_reason(self) -> str:
        return "a limit was reached" if self.limit_reached else "the model failed"

    @property
    def reviewed_count(self) -> int:
        """The number of files that were read in full."""
        return len(self.read - self._reason_by_path.keys())

    @property
    def missed(self) -> set[str]:
        return {path for paths in self._missed_by_cause.values() for path in paths}

    def skipped_files(self) -> list[SkippedFile]:
        """List the missed files before the skipped ones, since readers may see only the first few."""
        missed = self.missed
        paths = sorted(self._reason_by_path, key=lambda path: (path not in missed, path))
        return [SkippedFile(path=path, reason=self._reason_by_path[path]) for path in paths]

    def causes(self) -> list[str]:
        """Return one sentence for each cause of missed files, starting with the most common."""
        missed = self._missed_by_cause
        causes = sorted(missed, key=lambda cause: (-len(missed[cause]), cause))[:_MAX_CAUSES]
        return [f"{cause.rstrip('.')} ({_list_paths(sorted(set(missed[cause])))})." for cause in causes]

    def summary(self, findings: list[Finding], what_changed: str | None) -> str:
        """Write the review's summary. `what_changed` is the model's description, or None with no model."""
        found = count(len(findings), "finding") if findings else "nothing"
        if self.status == "failed":
            return f"Not reviewed: {self.failure_reason}. Only the rules ran, and they found {found}."
        if what_changed is None:
            text = f"Only the rules ran, with no model. They found {found}."
            return text if self.status == "complete" else f"Partly reviewed. {text}"
        if self.status == "partial":
            text = f"Partly reviewed: the review of {count(len(self.missed), 'file')} is incomplete."
            return f"{text} What was read gave {found}." if findings else text
        if not self.read:
            return f"No file needed the model's review. The rules found {found}."
        if what_changed and what_changed[-1] not in ".!?…。":
            what_changed += "."
        totals = f"Reviewed {count(self.reviewed_count, 'file')}: {count(len(findings), 'finding')}."
        return f"{what_changed} {totals}".strip()


def _list_paths(paths: list[str]) -> str:
    listed = ", ".join(paths[:_MAX_PATHS_PER_CAUSE])
    remaining = len(paths) - _MAX_PATHS_PER_CAUSE
    return f"{listed} and {remaining} more" if remaining > 0 else listed
