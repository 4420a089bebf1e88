"""Waits for something that another process or thread does."""

import time


def until(condition, seconds=90):
    """Poll until `condition()` is true, and return its value."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never came true"
        time.sleep(min(0.02 + waited / 10, 0.2))  # back off: waiting tests share the cores with working ones
    return value
