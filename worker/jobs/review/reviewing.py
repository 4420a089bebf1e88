"""The review of one head, from its fetch to its check."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pullwright.config.loader import LoadedConfig, load_config
from pullwright.config.models import RepoConfig, ReviewConfig
from pullwright.git.errors import GitError
from worker.github import check_wording as wording
from worker.github.command_wording import CLOSED, SWITCHED_OFF
from worker.github.errors import Rejected
from worker.github.markers import reply_marker
from worker.github.models import CheckRun
from worker.github.review_wording import headline
from worker.github.shadow import NOTHING_POSTED, ShadowMode
from worker.jobs.context import PASSING, JobContext, cause_of
from worker.jobs.review.drafting import draft
from worker.jobs.review.head import MOVED_ON, Head
from worker.jobs.review.inputs import Subject, fetch_subject, is_trusted
from worker.jobs.review.ledger import Ledger
from worker.jobs.review.retrying import next_try
from worker.jobs.review.rounds import Wish, play_round, setup_of
from worker.jobs.review.shadow import review_in_shadow
from worker.jobs.review.upkeep import Upkeep, withdraw_verdicts
from worker.jobs.turns import take_quiet_turn, take_review_turn
from worker.pulls.policy import last_policy, note_policy
from worker.queue.later import schedule
from worker.queue.messages import ReviewJob
from worker.runs.record import Outcome
from worker.runs.stopping import Stopped


@dataclass
class HeadReview:
    job: ReviewJob
    context: JobContext
    ledger: Ledger
    head: Head
    loaded: LoadedConfig = field(default_factory=LoadedConfig)

    @property
    def _config(self) -> ReviewConfig:
        return self.loaded.config.review

    async def take_feedback(self) -> Outcome:
        """A thread was resolved or reopened, or a finding dismissed. Needs no model."""
        git, pull, record = self.context.git, self.ledger.pull, self.ledger.record
        if record.history.head != pull.head.sha or not record.check:
            return Outcome("skipped", "This head has no review to bring up to date.")
        default = await git.fetch_one("default", f"refs/heads/{pull.base.repo.default_branch}")
        await self._go_by(await load_config(git.repo, default))
        await self.context.shadow.check()  # or the stored result would change, and the check would not
        if not self._config.enabled:
            return Outcome("skipped", SWITCHED_OFF)
        await self._wrap_up(await Upkeep.begin(self.ledger), record.check)
        return Outcome("succeeded", headline(record.history))

    async def try_again(self) -> Outcome:
        """The check keeps its conclusion meanwhile: one in progress would hold up merging."""
        await self.head.save()  # so that a push can stop it
        run, record, pull = self.context.run, self.ledger.record, self.ledger.pull
        check, retry = record.check, record.retry
        is_ours = record.run == run.id or (retry and retry.run == run.id)
        if not (check and is_ours and await self.ledger.gate.is_latest(check)):
            return Outcome("skipped", "A later push or review has taken its place.")
        wish = replace(await self._wish(), asked=bool(retry and retry.asked))
        wish = replace(wish, may_run=wish.may_run or bool(retry and retry.may_run))
        try:
            subject = await fetch_subject(self.context, self.job.repo_id, pull)
        except GitError:
            record.retry = next_try("outage", retry, run.id, wish)
            await self._schedule_retry()
            await self.ledger.save()
            raise
        await self._go_by(subject.loaded)
        await self.context.shadow.check()  # before the model is paid for what could not be posted
        if not self._config.enabled:
            return Outcome("skipped", SWITCHED_OFF)
        if retry and retry.counted and record.run != run.id:
            await self.context.allowance.waive_admission()
        return await self._play(subject, check, wish)

    async def closed(self) -> Outcome:
        if not self.head.progress.tried:  # else its check tells
            await self._answer_command(CLOSED)
        return Outcome("skipped", "The pull request is closed.")

    async def carry_out(self) -> Outcome:
        policy = await last_policy(self.context.run.redis, self.job.repo_id)
        self.loaded = LoadedConfig(RepoConfig(review=policy))
        try:
            return await self._review()
        except Stopped as stop:
            if self.job.full:  # the wish passes to the review of the new head
                self.ledger.record.history.mark_all_unread()
                await self.ledger.save()
            with suppress(ShadowMode):
                await self._finish_check(wording.check_cancelled(str(stop)))
            return Outcome("skipped", str(stop))
        except PASSING:
            raise
        except Exception as error:
            cause = cause_of(error)
            if await self._is_needless():
                return Outcome("failed", cause)
            url, history = self.ledger.pull.html_url, self.ledger.record.history
            result = wording.check_cut_short(cause, self._config, url, history)
            try:
                await self._end_unreviewed(
                    result if self._config.enabled else wording.check_skipped(SWITCHED_OFF)
                )
            except ShadowMode:
                return Outcome("failed", f"{NOTHING_POSTED} {cause}")
            return Outcome("failed", cause)

    async def _is_needless(self) -> bool:
        """A late or repeated event, whose failure must not hide the result that this head has."""
        if self.head.progress.tried or self.job.trigger in ("command", "rerun"):
            return False
        return await self.ledger.gate.is_latest(self.ledger.record.check)

    async def _review(self) -> Outcome:
        record = self.ledger.record
        subject = await fetch_subject(self.context, self.job.repo_id, self.ledger.pull)
        await self._go_by(subject.loaded)
        if await self.context.shadow.is_on():
            return await self._in_shadow(subject)
        if not self._config.enabled:
            return await self._switched_off()
        wish = await self._wish()
        is_shown = not self.head.progress.tried and await self.ledger.gate.is_latest(record.check)
        if is_shown and not wish.asked and self._is_reviewed(subject):
            if record.check and record.history.findings:  # a closed pull request takes no feedback
                await self._wrap_up(await Upkeep.begin(self.ledger), record.check)
            return Outcome("skipped", "This head has been reviewed.")
        if not wish.asked:
            await self.head.take_over_check()
        check = await self.head.start_check()
        if not wish.asked and (reason := self._reason_to_skip()):
            await self._end_unreviewed(wording.check_skipped(reason))
            return Outcome("skipped", reason)
        return await self._play(subject, check, wish)

    async def _play(self, subject: Subject, check: CheckRun, wish: Wish) -> Outcome:
        context, run, record = self.context, self.context.run, self.ledger.record
        is_retry = self.job.trigger == "again"
        self._limit_if_external(wish)
        upkeep = await Upkeep.begin(self.ledger)
        if not self.head.was_reviewed_by_this_run():
            async with run.stoppable():
                await (take_quiet_turn(context) if is_retry else take_review_turn(context, check))
                round, change = await play_round(context, subject, record.history, wish)
            setback = (
                context.allowance.setback if round.advance.history.current_review().interrupted else None
            )
            record.retry = next_try(setback, record.retry if is_retry else None, run.id, wish)
            record.draft = await draft(self.ledger, round, change, self._config, check, wish)
            await self.ledger.save()
            if not await self.ledger.publish():
                raise Stopped(MOVED_ON)
        await self._wrap_up(upkeep, check)
        whole, title = record.history.current_review(), headline(record.history)
        if whole.status == "complete":
            return Outcome("succeeded", title)
        return Outcome("failed", " ".join([f"{title}.", *whole.causes]))

    async def _in_shadow(self, subject: Subject) -> Outcome:
        await self.head.save()  # so that a push can stop it
        if not self._config.enabled:
            return Outcome("skipped", SWITCHED_OFF)
        wish = await self._wish()
        if not wish.asked and (reason := self._reason_to_skip()):
            return Outcome("skipped", reason)
        self._limit_if_external(wish)
        return await review_in_shadow(self.context, subject, self.job.number, wish)

    def _limit_if_external(self, wish: Wish) -> None:
        """Count the review towards the daily cap for external contributors, unless a maintainer asked."""
        pull = self.ledger.pull
        # GitHub reports no write access for an App, but only an App that has it can push a branch here.
        is_installed_app = (
            pull.user.login.endswith("[bot]")
            and pull.head.repo is not None
            and pull.head.repo.full_name == pull.base.repo.full_name
        )
        if not (wish.trusted or wish.asked or is_installed_app):
            self.context.allowance.count_as_external()

    async def _go_by(self, loaded: LoadedConfig) -> None:
        self.context.shadow.use_config(loaded)
        review = await note_policy(self.context.run.redis, self.job.repo_id, loaded)
        self.loaded = replace(loaded, config=loaded.config.model_copy(update={"review": review}))

    async def _wish(self) -> Wish:
        """Leave to run an outsider's code holds only for the head that its giver saw."""
        job, github = self.job, self.context.github
        saw_head = job.head == self.ledger.pull.head.sha
        asked = job.trigger == "command" or (
            job.trigger == "rerun" and saw_head and await github.can_write(job.sender or "")
        )
        trusted = await is_trusted(github, self.ledger.pull)
        return Wish(asked, job.trigger == "command", job.full, trusted, trusted or (asked and saw_head))

    def _is_reviewed(self, subject: Subject) -> bool:
        history = self.ledger.record.history
        now = (self.ledger.pull.head.sha, subject.base, setup_of(self.context, subject))
        return (history.head, history.base, history.setup) == now and not history.current_review().interrupted

    def _reason_to_skip(self) -> str | None:
        pull = self.ledger.pull
        if pull.draft and not self._config.drafts:
            return "The pull request is a draft. It is reviewed once it is marked as ready."
        if pull.user.login.lower() in map(str.lower, self._config.ignore_authors):
            return f"The repository's config ignores pull requests by {pull.user.login}."
        return None

    async def _switched_off(self) -> Outcome:
        await withdraw_verdicts(self.ledger, keep=None)
        await self._finish_check(wording.check_skipped(SWITCHED_OFF))
        await self._answer_command(SWITCHED_OFF)
        return Outcome("skipped", SWITCHED_OFF)

    async def _answer_command(self, text: str) -> None:
        if self.job.trigger == "command":
            mark = reply_marker(self.context.run.id)
            with suppress(Rejected):
                await self.context.github.post_comment(self.job.number, mark, text)

    async def _wrap_up(self, upkeep: Upkeep, check: CheckRun) -> None:
        await upkeep.finish(self._config)
        record = self.ledger.record
        url = record.url or self.ledger.pull.html_url
        due = record.retry.due if record.retry else None
        result = wording.check_result(
            record.history, self.loaded, url, record.unposted, upkeep.resolvers(), due
        )
        await self._schedule_retry()
        await self.ledger.gate.conclude(check, result)

    async def _schedule_retry(self) -> None:
        if retry := self.ledger.record.retry:
            job = ReviewJob(run_id=retry.run, trigger="again", **self.job.place())
            await schedule(self.context.run.redis, job, retry.due)
            await self.context.run.step("waiting", wording.next_try(retry.due))

    async def _end_unreviewed(self, result: dict[str, Any]) -> None:
        if self.ledger.record.history.head != self.ledger.pull.head.sha:
            await withdraw_verdicts(self.ledger, keep="REQUEST_CHANGES")
        await self._finish_check(result)

    async def _finish_check(self, result: dict[str, Any]) -> None:
        await self.ledger.gate.conclude(await self.head.start_check(), result)
