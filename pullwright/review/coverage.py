"""Keeps account of what was and was not reviewed, and puts it in words."""

from dataclasses import dataclass, field

from pullwright.review.findings import Finding, ReviewStatus, SkippedFile
from pullwright.text import count

_NAMED_FILES = 3
_MOST_CAUSES = 10


@dataclass
class Coverage:
    read: set[str] = field(default_factory=set)  # wholly or in part
    model_failed: bool = False
    limited: bool = False  # it did not fail by itself: the operator allows no more calls
    _reasons: dict[str, str] = field(default_factory=dict)
    _gaps: dict[str, list[str]] = field(default_factory=dict)

    def skip(self, path: str, reason: str) -> None:
        """A file that needs no review."""
        self._reasons[path] = reason

    def miss(self, path: str, reason: str, cause: str) -> None:
        """A file that needed one. `cause` is a sentence."""
        self._reasons[path] = reason
        self._gaps.setdefault(cause, []).append(path)

    @property
    def status(self) -> ReviewStatus:
        if self.model_failed and not self.read:
            return "failed"
        return "partial" if self._gaps else "complete"

    @property
    def failure(self) -> str:
        return "a limit was reached" if self.limited else "the model failed"

    @property
    def reviewed(self) -> int:
        return len(self.read - self._reasons.keys())

    @property
    def missed(self) -> set[str]:
        return {path for paths in self._gaps.values() for path in paths}

    def skipped(self) -> list[SkippedFile]:
        """The files that needed a review come first, for readers who see only the start of the list."""
        missed = self.missed
        paths = sorted(self._reasons, key=lambda path: (path not in missed, path))
        return [SkippedFile(path=path, reason=self._reasons[path]) for path in paths]

    def causes(self) -> list[str]:
        gaps = sorted(self._gaps.items(), key=lambda gap: (-len(gap[1]), gap[0]))[:_MOST_CAUSES]
        return [f"{cause.rstrip('.')} ({_some(sorted(set(paths)))})." for cause, paths in gaps]

    def summary(self, findings: list[Finding], description: str | None) -> str:
        """`description` is the model's account of the change, and None if there is no model."""
        found = count(len(findings), "finding") if findings else "nothing"
        if self.status == "failed":
            return f"Not reviewed: {self.failure}. Only the rules ran, and they found {found}."
        if description is None:
            text = f"Only the rules ran, with no model. They found {found}."
            return text if self.status == "complete" else f"Partly reviewed. {text}"
        if self.status == "partial":
            missed = len(self.missed)
            rest = f" What was read gave {found}." if findings else ""
            return f"Partly reviewed: the review of {count(missed, 'file')} is incomplete.{rest}"
        if not self.read:
            return f"No file needed the model's review. The rules found {found}."
        tally = f"Reviewed {count(self.reviewed, 'file')}: {count(len(findings), 'finding')}."
        stop = "." if description and description[-1] not in ".!?…。" else ""
        return f"{description}{stop} {tally}".strip()


def _some(paths: list[str]) -> str:
    more = len(paths) - _NAMED_FILES
    return ", ".join(paths[:_NAMED_FILES]) + (f" and {more} more" if more > 0 else "")
