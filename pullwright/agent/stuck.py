"""Notices a run that goes round in circles: first a nudge, then a stop."""

import hashlib
import re

from pullwright.agent.state import AgentResult, AgentState
from pullwright.sandbox.results import TestRun

_CALLS_KEPT = 24
_CALLS = (3, 5)  # repeats that draw a nudge, and a stop
_FAILURES = (3, 6)
# Durations, addresses and temporary names differ between runs that are otherwise the same.
_NOISE = re.compile(r"0x[0-9a-f]+|\d+\.\d+ ?m?s?\b|\b\d+ ?ms\b|/tmp/\S+")


def after_call(state: AgentState, call: str, tree: str, result: str) -> str:
    """A note for the model. A call is a repeat only on the same tree and with the same result."""
    state.recent_calls = state.recent_calls[-_CALLS_KEPT:]
    times = _tally(state.recent_calls, state.steps, call, tree, result)
    if times >= _CALLS[1]:
        _stop(state, f"it made the same call {times} times, with the same result")
    if times < _CALLS[0]:
        return ""
    return (
        f"\n[You have made this call {times} times, with the same result. Do something different, "
        "or call ask or give_up. If you go on repeating it, the run is stopped.]"
    )


def after_failure(state: AgentState, run: TestRun) -> str:
    """A note for the model. Any other failure in between counts as progress."""
    names = sorted(set(run.failed) - set(state.known_failures)) or sorted(run.failed)
    messages = [failure.message for name in names if (failure := run.failures.get(name))]
    times = _tally(state.recent_failures, state.steps, *names, *(messages or [run.result.output[-2000:]]))
    state.recent_failures = state.recent_failures[-times:]
    if len({digest for _, digest in state.recent_failures}) > 1:
        state.recent_failures, times = state.recent_failures[-1:], 1
    if times >= _FAILURES[1]:
        _stop(state, f"the tests failed in the same way {times} times in a row")
    if times < _FAILURES[0]:
        return ""
    return (
        f"\n[The tests have failed in this very way {times} times in a row, so your edits miss the "
        "cause. Read the failing code again, print its values, or undo and try another way. "
        "If this goes on, the run is stopped.]"
    )


def _tally(seen: list[tuple[int, str]], step: int, *parts: str) -> int:
    """Once a reply at most, so that the model has read the nudge before it is stopped."""
    digest = hashlib.sha256(_NOISE.sub("", "\0".join(parts)).encode(errors="replace")).hexdigest()[:12]
    if (step, digest) not in seen:
        seen.append((step, digest))
    return sum(each == digest for _, each in seen)


def _stop(state: AgentState, why: str) -> None:
    state.ending = state.ending or AgentResult(status="failed", reason=f"The agent was stuck: {why}.")
