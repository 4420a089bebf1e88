"""Helps the model to debug: shows it where a command failed, and notices when it is stuck.

A model that keeps repeating a tool call or a test failure is warned, and if it goes on the run is stopped.
"""

import hashlib
import re

from pullwright.agent.state import AgentResult, AgentState
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import TestRun

# How TAP, jest, vitest, mocha, go test and cargo test mark a failed test.
_FAILURE_MARK = re.compile(r"\s*(?:not ok\b|(?:--- )?FAIL\b|[✖✕●] |\d+\) |test .* FAILED$)")
_SHORT_OUTPUT_LINES = 80  # output up to this length is shown as it is
_MAX_MARKS = 5
_LINES_PER_MARK = 10

_MAX_RECENT_CALLS = 24
_WARN_AFTER_CALLS, _STOP_AFTER_CALLS = 3, 5
_WARN_AFTER_FAILURES, _STOP_AFTER_FAILURES = 3, 6
# Durations, addresses and temporary names differ between runs that are otherwise the same.
_NOISE = re.compile(r"0x[0-9a-f]+|\d+\.\d+ ?m?s?\b|\b\d+ ?ms\b|/tmp/\S+")


def failure_output(result: CommandResult) -> str:
    """Return a failed command's output. If it is long, the lines about failed tests are repeated first."""
    lines = result.output.rstrip().split("\n")
    marks = [number for number, line in enumerate(lines) if _FAILURE_MARK.match(line[:300])][:_MAX_MARKS]
    if len(lines) <= _SHORT_OUTPUT_LINES or not marks:
        return "\n".join(lines)
    numbers = {number for mark in marks for number in range(mark, min(mark + _LINES_PER_MARK, len(lines)))}
    excerpt = [lines[number] for number in sorted(numbers)]
    return "\n".join(["Where the output marks a failure:", *excerpt, "", "All output:", *lines])


def check_repeated_call(state: AgentState, call: str, tree: str, result: str) -> str:
    """Record a tool call, and return a warning for the model if it is repeating itself.

    A call is a repeat only on the same tree and with the same result. Too many repeats end the run.
    """
    state.recent_calls = state.recent_calls[-_MAX_RECENT_CALLS:]
    times = _record_and_count(state.recent_calls, state.steps, call, tree, result)
    if times >= _STOP_AFTER_CALLS:
        _stop_run(state, f"it made the same call {times} times, with the same result")
    if times < _WARN_AFTER_CALLS:
        return ""
    return (
        f"\n[You have made this call {times} times, with the same result. Do something different, "
        "or call ask or give_up. If you keep repeating it, the run is stopped.]"
    )


def check_repeated_failure(state: AgentState, run: TestRun) -> str:
    """Record a failed test run, and return a warning for the model if it keeps failing in the same way.

    A different failure in between counts as progress. Too many repeats end the run.
    """
    names = sorted(set(run.failed) - set(state.known_failures)) or sorted(run.failed)
    messages = [run.failures[name].message for name in names if name in run.failures]
    details = messages or [run.result.output[-2000:]]
    times = _record_and_count(state.recent_failures, state.steps, *names, *details)
    state.recent_failures = state.recent_failures[-times:]
    if len({digest for _, digest in state.recent_failures}) > 1:
        state.recent_failures, times = state.recent_failures[-1:], 1
    if times >= _STOP_AFTER_FAILURES:
        _stop_run(state, f"the tests failed in the same way {times} times in a row")
    if times < _WARN_AFTER_FAILURES:
        return ""
    return (
        f"\n[The tests have failed in the same way {times} times in a row, so your edits miss the "
        "cause. Read the failing code again, print its values, or undo and try another approach. "
        "If this continues, the run is stopped.]"
    )


def _record_and_count(seen: list[tuple[int, str]], step: int, *parts: str) -> int:
    """Add a digest of the parts to `seen`, and return how often it is there.

    It counts once per reply at most, so that the model has read the warning before it is stopped.
    """
    digest = hashlib.sha256(_NOISE.sub("", "\0".join(parts)).encode(errors="replace")).hexdigest()[:12]
    if (step, digest) not in seen:
        seen.append((step, digest))
    return sum(earlier == digest for _, earlier in seen)


def _stop_run(state: AgentState, reason: str) -> None:
    if not state.ending:
        state.ending = AgentResult(status="failed", reason=f"The agent was stuck: {reason}.")
