"""The base classes of all errors. Their messages name the cause and are safe to show to a user."""


class PullwrightError(Exception):
    """An expected failure that stops the work."""


class TransientError(PullwrightError):
    """A failure that is likely to clear up, so work that can be resumed is retried later."""


class UsageError(PullwrightError):
    """An argument, a setting or an input file is wrong."""
