"""The primary rate limit: so many requests an hour for each installation, and for the App itself."""

from dataclasses import dataclass

from app.simulator.clock import Clock

WINDOW_SECONDS = 3600


@dataclass
class Window:
    limit: int
    reset: int
    used: int = 0

    def headers(self) -> dict[str, str]:
        used = min(self.used, self.limit)
        return {
            "X-RateLimit-Limit": str(self.limit),
            "X-RateLimit-Remaining": str(self.limit - used),
            "X-RateLimit-Used": str(used),
            "X-RateLimit-Reset": str(self.reset),
            "X-RateLimit-Resource": "core",
        }


class RateLimit:
    def __init__(self, clock: Clock, limit: int) -> None:
        self._clock = clock
        self._limit = limit
        self._windows: dict[str, Window] = {}

    def spend(self, caller: str) -> Window:
        now = self._clock.seconds()
        if caller not in self._windows or self._windows[caller].reset <= now:
            self._windows[caller] = Window(self._limit, now + WINDOW_SECONDS)
        self._windows[caller].used += 1
        return self._windows[caller]
