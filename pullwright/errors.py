"""Errors whose message names the cause and is fit to show to a user."""


class PullwrightError(Exception):
    """The work was cut short."""


class TransientError(PullwrightError):
    """It may well pass, so work that can be resumed is put off and not ended."""


class UsageError(PullwrightError):
    """An argument, a setting or an input file is wrong."""
