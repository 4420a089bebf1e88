"""Limits on the size of inputs. docs/limits.md says what happens past each one."""

from pullwright.errors import UsageError

MB = 1_000_000
MAX_DIFF_BYTES = 50 * MB
MAX_DIFF_LINES = 1_000_000
MAX_DIFF_FILES = 20_000
MAX_FILE_BYTES = 10 * MB
MAX_NOTEBOOK_BYTES = 100 * MB  # with its pictures; MAX_FILE_BYTES applies to what is left without them
MAX_INDEXED_BYTES = 1 * MB  # a larger file is left out of the code index
MAX_PARSED_BYTES = 2 * MB  # a syntax tree can take over 100 times the size of its file
# Both versions of every changed file, which a review holds whole.
MAX_CONTENT_BYTES = 200 * MB
MAX_CONTENT_LINES = 5_000_000
# A line of a patch that names files. It has room for two paths of Linux's 4,096 bytes.
MAX_HEADER_BYTES = 10_000
MAX_SERIES_LINES = 2_000_000  # lines visited while a patch's commits are squashed into one change
MAX_TEXT_CHARACTERS = 300_000  # GitHub stores at most 262,144 bytes of an issue or a comment


class TooLarge(UsageError):
    """A change exceeds a limit, which `excess` names."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"The change is too large: {excess}. Split it into smaller ones.")


def check_diff_size(size: int = 0, lines: int = 0, files: int = 0) -> None:
    """Raise TooLarge if a diff has too many bytes, lines or files."""
    if size > MAX_DIFF_BYTES:
        raise TooLarge(f"its diff has more than {MAX_DIFF_BYTES // MB} MB")
    if files > MAX_DIFF_FILES:
        raise TooLarge(f"it has more than {MAX_DIFF_FILES:,} files")
    if lines > MAX_DIFF_LINES:
        raise TooLarge(f"its diff has more than {MAX_DIFF_LINES:,} lines")


def check_content_size(size: int = 0, lines: int = 0) -> None:
    """Raise TooLarge if the changed files, in both versions together, have too many bytes or lines."""
    if size > MAX_CONTENT_BYTES:
        raise TooLarge(f"its files, before and after, hold more than {MAX_CONTENT_BYTES // MB} MB")
    if lines > MAX_CONTENT_LINES:
        raise TooLarge(f"its files, before and after, hold more than {MAX_CONTENT_LINES:,} lines")
