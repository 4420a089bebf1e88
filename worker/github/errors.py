from pullwright.errors import PullwrightError, TransientError


class GitHubError(PullwrightError):
    """A request to GitHub did not succeed."""


class Rejected(GitHubError):
    """GitHub said no, and would again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unanswered(GitHubError, TransientError):
    """A 5xx, a timeout or a lost connection. A write may have taken effect all the same."""


class RateLimited(GitHubError, TransientError):
    def __init__(self, seconds: float | None = None) -> None:
        """With no `seconds`, GitHub did not say how long. It then wants at least a minute."""
        self.seconds, self.is_guess = 60 if seconds is None else seconds, seconds is None
        super().__init__(f"GitHub's rate limit asks for a pause of {self.seconds:.0f} s.")
