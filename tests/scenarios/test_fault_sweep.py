"""Fails each GitHub request of each job in turn, and checks that the result on GitHub stays the same.

The requests are learned from a run with no faults. A read is refused by a rate limit, so the job starts
again. A write gets a 502, once before it takes effect and once after, and the next request meets a rate
limit, so that job starts again too.

CI tries every third fault; --thorough tries all.
"""

import difflib
import itertools
import re

import pytest

from app.simulator.traffic import Fault
from tests.scenarios.fault_injection import (
    SECONDARY_LIMIT,
    InterceptedRepo,
    answer_by_content,
    drain_queues,
    make_clone,
)

# Each step, with text that shows that it has done its work. The Nth repository of a sequence gets the
# Nth fault of every step, so no step needs setting up.
REVIEWER = {
    InterceptedRepo.open_pull: "a.py divides by zero",
    InterceptedRepo.push: "resolved by pullwright[bot]",
    InterceptedRepo.ask_for_review: "Nothing has changed since the last review",
    InterceptedRepo.reply: "Because of the zero.",
    InterceptedRepo.ask: "['eyes']: /agent ask",
    InterceptedRepo.override: "overridden by alice",
    InterceptedRepo.enqueue: "Each pull request's own result",
}
AGENT = {InterceptedRepo.label: "Closes #1", InterceptedRepo.follow_up: "**Pushed"}
SEQUENCES = REVIEWER, AGENT

# Agent runs are costly, so without --thorough they skip faults that the same code meets elsewhere: the later
# requests of a fetch, the middle ones of the progress edits, reading the config for shadow mode, and the
# review of its pull request.
REPEATS = re.compile(
    r"upload-pack|PATCH .*/comments/X #[2-5]|REPO/check-runs|\[bot\]/permission|GET .*/git/(trees|blobs)/"
)
# Without --thorough, one fault in three is tried. An odd number alternates between before and after a write.
SAMPLE_EVERY = 3
AGENTS_READS = re.compile(r"access_tokens|graphql")


class FaultyRequest:
    """An interceptor that fails one request with `faults`, and then one more with a rate limit."""

    def __init__(self, request, *faults):
        self.request, self.has_fired, self._left = request, False, [*faults, SECONDARY_LIMIT]
        self.name = f"{request}, {'after' if self._left[0].after_effect else 'before'} it took effect"

    def __call__(self, request):
        self.has_fired |= request == self.request
        return self._left.pop(0) if self.has_fired and self._left else None


def faults_for(step, requests, thorough):
    skip_repeats = step in AGENT and not thorough
    for request in requests:
        if skip_repeats and REPEATS.search(request):
            continue
        if re.search("^GET|upload-pack", request) or (skip_repeats and AGENTS_READS.search(request)):
            yield FaultyRequest(request)
        else:
            yield from (FaultyRequest(request, Fault(502, after_effect)) for after_effect in (False, True))


def rounds():
    """Yield the steps that run at the same time, one from each sequence."""
    for steps in itertools.zip_longest(*SEQUENCES):
        yield [(number, step) for number, step in enumerate(steps) if step]


def learn_faults(app, clone, thorough):
    """Run every step with no faults. Return the faults to try for each, and what GitHub shows after it."""
    cases, faults, clean = [InterceptedRepo(app, clone) for _ in SEQUENCES], {}, {}
    for steps in rounds():
        for number, step in steps:
            cases[number].intercept()
            step(cases[number])
        drain_queues(app)
        for number, step in steps:
            faults[step] = list(faults_for(step, cases[number].requests, thorough))
            clean[step] = cases[number].snapshot()
            if not thorough:
                faults[step] = faults[step][::SAMPLE_EVERY]
            assert faults[step] and SEQUENCES[number][step] in "\n".join(clean[step]), clean[step]
    assert [run.reason for case in cases for run in case.runs() if run.status == "failed"] == []
    return faults, clean


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_result_on_github_is_the_same_whichever_request_fails(app, tmp_path, pytestconfig):
    answer_by_content(app)
    clone = make_clone(tmp_path / "clone")
    faults, clean = learn_faults(app, clone, pytestconfig.getoption("--thorough"))
    print({step.__name__: len(each) for step, each in faults.items()})

    def repos_needed(number, step):
        """Return how many repositories a step needs: one for each of its faults, or of any later step's."""
        sequence = list(SEQUENCES[number])
        return max(len(faults[later]) for later in sequence[sequence.index(step) :])

    cases = [
        [InterceptedRepo(app, clone) for _ in range(repos_needed(number, step))]
        for number, step in next(rounds())
    ]
    for steps in rounds():
        for number, step in steps:
            del cases[number][repos_needed(number, step) :]
            for case, fault in itertools.zip_longest(cases[number], faults[step]):
                case.intercept(fault or (lambda request: None))
                step(case)
        drain_queues(app)
        wrong = []
        for number, step in steps:
            for case, fault in zip(cases[number], faults[step], strict=False):
                changes = list(difflib.unified_diff(clean[step], case.snapshot(), n=0, lineterm=""))[2:]
                if changes or not fault.has_fired:
                    wrong += [f"{step.__name__}: {fault.name}", *(changes or ["It was never sent."])]
        assert not wrong, "\n".join(wrong)
