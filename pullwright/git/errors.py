"""The ways in which git fails that callers tell apart."""

from pullwright.errors import PullwrightError


class GitError(PullwrightError):
    """A git operation failed."""


class Unauthorized(GitError):
    """The remote refused the token."""


class MissingRef(GitError):
    """The remote has no such ref or commit."""


class BranchTaken(GitError):
    """The name belongs to another branch; a different name may work."""
