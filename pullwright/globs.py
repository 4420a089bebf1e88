"""Path patterns, with the meaning they have in .gitignore."""

from collections.abc import Sequence
from functools import lru_cache

from pathspec import GitIgnoreSpec


def matches(path: str, patterns: Sequence[str]) -> bool:
    return _compile(tuple(patterns)).match_file(path)


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(patterns)
