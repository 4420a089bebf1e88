"""A review in shadow mode: it is recorded in its run, and GitHub is only read."""

from worker.github.check_wording import check_result
from worker.github.review_wording import headline
from worker.github.shadow import NOTHING_POSTED
from worker.jobs.context import JobContext
from worker.jobs.review.inputs import Subject
from worker.jobs.review.rounds import Wish, play_round
from worker.jobs.turns import take_quiet_turn
from worker.pulls.record import ShadowStore
from worker.runs.record import Outcome


async def review_in_shadow(context: JobContext, subject: Subject, number: int, wish: Wish) -> Outcome:
    """Its history is its own: the real one must hold only findings that people have been shown."""
    store = ShadowStore(context.run.redis, subject.repo_id, number)
    async with context.run.stoppable():
        await take_quiet_turn(context)
        round, _ = await play_round(context, subject, await store.load(), wish)
    await store.save(history := round.advance.history)
    whole, conclusion = history.current_review(), check_result(history, subject.loaded, "")["conclusion"]
    account = f"{headline(history)}. The check would be `{conclusion}`."
    reason = " ".join([NOTHING_POSTED, account, *whole.causes, *subject.loaded.errors])
    return Outcome("succeeded" if whole.status == "complete" else "failed", reason)
