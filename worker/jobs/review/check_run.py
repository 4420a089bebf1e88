"""Starts and concludes a pull request's check run, and keeps its stored state in step with GitHub.

The state is stored apart from the history of findings, because an override changes it without the pull
request's lock, and a merge group repeats it.
"""

from typing import Self

from pydantic import BaseModel

from worker.base.clock import now
from worker.github.client import RepoClient
from worker.github.markers import check_external_id, pull_number_of_check
from worker.github.models import CheckRun, Pull
from worker.render.checks import PULL_MOVED_ON, CheckResult, blocked_result, cancelled_result
from worker.store.pulls import CheckState, CheckStore
from worker.store.run_context import RunContext


class ReviewCheckpoint(BaseModel):
    """The head that a run is reviewing, and its check. It is saved so that a retry leaves no check open."""

    head: str
    label: str  # the check's `external_id`
    tried: bool = False  # whether the run has tried to create the check
    check: CheckRun | None = None

    @classmethod
    async def load(cls, run: RunContext) -> Self | None:
        return await run.load("review", cls)


class CheckRunManager:
    """Manages the check on a pull request's current head, on behalf of one run.

    Only the holder of the pull request's lock may call `begin` and `conclude`.
    """

    def __init__(self, run: RunContext, github: RepoClient, repo_id: int, pull: Pull) -> None:
        self._run = run
        self._github = github
        self._repo_id = repo_id
        self._pull = pull
        self._store = self._store_of(pull)
        self.checkpoint = ReviewCheckpoint(head=pull.head.sha, label=check_external_id(pull.number, run.id))

    # This run's own check

    async def restore_checkpoint(self) -> None:
        """Resume an earlier attempt. Its check is cancelled if the pull request has moved on or is closed."""
        saved = await ReviewCheckpoint.load(self._run)
        if not saved:
            return
        is_same_head = saved.head == self._pull.head.sha
        if saved.tried and (self._pull.state != "open" or not is_same_head):
            check = saved.check or await self._github.start_check(saved.head, saved.label)
            await self._github.finish_check(check, cancelled_result(PULL_MOVED_ON))
            await self._run.clear_stop()
        if is_same_head:
            self.checkpoint = saved

    async def save_checkpoint(self) -> None:
        await self._run.save("review", self.checkpoint)

    async def adopt_unfinished(self) -> None:
        """Take over the check that a deferred run has left in progress on this head, since one is enough."""
        state, checkpoint = await self.load_state(), self.checkpoint
        if state and not state.result and not checkpoint.tried:
            checkpoint.tried = True
            checkpoint.check = state.check
            checkpoint.label = state.check.external_id or checkpoint.label
            await self.save_checkpoint()

    async def start(self) -> CheckRun:
        """Create this run's check run, or return the existing one."""
        checkpoint = self.checkpoint
        if not checkpoint.check:
            tried_before = checkpoint.tried
            checkpoint.tried = True
            await self.save_checkpoint()
            checkpoint.check = await self._github.start_check(
                checkpoint.head, checkpoint.label, may_exist=tried_before
            )
            await self.save_checkpoint()
        return checkpoint.check

    # The pull request's current check

    async def load_state(self) -> CheckState | None:
        """Return the stored state, unless it is for another head or base branch."""
        return await self._store.load()

    async def is_latest(self, check: CheckRun | None) -> bool:
        """Return whether the check is complete, and is the one that GitHub uses."""
        state = await self.load_state()
        return bool(check and state and state.result and state.check.id == check.id)

    async def begin(self, check: CheckRun) -> None:
        """Record the check as the pull request's current one, in progress."""
        previous, pull = await self.load_state(), self._pull
        if previous and previous.check.id == check.id:
            return
        since = previous.since if previous else (check.started_at or now())
        await self._store.save(CheckState(head=pull.head.sha, base=pull.base.ref, since=since, check=check))

    async def conclude(self, check: CheckRun, result: CheckResult) -> None:
        """Complete the check. If it is the current one, store its result and apply any override."""
        state = await self.load_state()
        if state and state.check.id == check.id:
            await self._store.save(state.model_copy(update={"result": result}))
            await self._update_github()
        else:
            await self._github.finish_check(check, result)

    async def override(self, by: str, reason: str, url: str) -> None:
        """Let the head merge despite its check. `url` is that of the comment which asks for it."""
        await self._store.save_override(by, reason, url)
        await self._update_github()

    async def _update_github(self) -> None:
        """Write the stored results to GitHub's checks.

        Reviews and an override can write at once. Each reads the state again after writing, so the last
        write has everything.
        """
        pulls = await self._pulls_sharing_head()
        sent = None
        while (results := await self._results_to_show(pulls)) != sent:
            for check, result in results:
                await self._github.finish_check(check, result)
            sent = results

    async def _pulls_sharing_head(self) -> list[Pull]:
        """Return the open pull requests with this head, or nothing if this one is alone.

        GitHub keeps checks by commit and uses the latest, so they all show the same check.
        """
        head = self._pull.head.sha
        numbers = {pull_number_of_check(check.external_id) for check in await self._github.checks(head)}
        if not numbers - {None, self._pull.number}:
            return []
        pulls = [await self._github.pull(number) for number in sorted(filter(None, numbers))]
        return [pull for pull in pulls if pull.state == "open" and pull.head.sha == head]

    async def _results_to_show(self, pulls: list[Pull]) -> list[tuple[CheckRun, CheckResult]]:
        """Return each check's result. No check passes while a pull request with the same head is blocked."""
        states = {pull.number: state for pull in pulls if (state := await self._store_of(pull).load())}
        blockers = [(number, each.effective_result) for number, each in states.items() if each.blocks_merge]
        if own := await self.load_state():
            states[self._pull.number] = own
        results = []
        for state in states.values():
            if result := state.effective_result:
                if blockers and not state.blocks_merge:
                    number, their_result = blockers[0]
                    result = blocked_result(number, their_result, result)
                results.append((state.check, result))
        return results

    def _store_of(self, pull: Pull) -> CheckStore:
        return CheckStore(self._run.redis, self._repo_id, pull)
