"""The current time. All of the worker's times and days are in UTC."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
