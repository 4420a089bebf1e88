"""The simulator's time, which a test can move forward."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime


def timestamp(seconds: float) -> str:
    """GitHub's form. It has whole seconds only, so two quick changes share a time."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Clock:
    offset: float = 0

    def seconds(self) -> int:
        return int(time.time() + self.offset)

    def now(self) -> str:
        return timestamp(self.seconds())
