"""Shows a failed command so that the failure is not lost among lines that passed."""

import re

from pullwright.sandbox.base import CommandResult

# How TAP, jest, vitest, mocha, go test and cargo test mark a failed test.
_MARK = re.compile(r"\s*(?:not ok\b|(?:--- )?FAIL\b|[✖✕●] |\d+\) |test .* FAILED$)")
_SHORT = 80  # lines that can be read whole
_MOST_MARKS = 5
_LINES_AFTER = 10


def failure_output(result: CommandResult) -> str:
    lines = result.output.rstrip().split("\n")
    marks = [number for number, line in enumerate(lines) if _MARK.match(line[:300])][:_MOST_MARKS]
    if len(lines) <= _SHORT or not marks:
        return "\n".join(lines)
    chosen = sorted(
        {number for mark in marks for number in range(mark, min(mark + _LINES_AFTER, len(lines)))}
    )
    return "\n".join(
        ["Where the output marks a failure:", *(lines[n] for n in chosen), "", "All output:", *lines]
    )
