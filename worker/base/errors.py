"""The exceptions that interrupt a job without failing it."""


class Defer(Exception):
    """Put the job back on its queue, to run again after `seconds`. It holds no worker meanwhile."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class RunStopped(Exception):
    """Another run or the operator asked this run to stop. The message is the reason."""


class LeaseLost(Exception):
    """A lease could not be renewed, so another worker may be doing the work."""
