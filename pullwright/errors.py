"""Errors whose message names the cause and is fit to show to a user."""


class PullwrightError(Exception):
    """The work was cut short."""


class UsageError(PullwrightError):
    """An argument, a setting or an input file is wrong."""
