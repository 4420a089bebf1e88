"""Reviews a pull request's current head, and posts one review and one check."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from pullwright.config import ReviewConfig
from pullwright.config_file import LoadedConfig, load_config
from pullwright.review.change import Change
from pullwright.review.engine import review
from pullwright.review.findings import Review
from pullwright.review.placement import place
from worker.github import review_wording as wording
from worker.github.errors import Rejected
from worker.github.markers import digest, marker, with_markers
from worker.github.models import CheckRun, Pull
from worker.jobs.context import PASSING, JobContext, cause_of
from worker.queue.consumer import Postpone
from worker.queue.messages import ReviewJob
from worker.runs.record import Outcome

_BUSY_PAUSE = 2


class Progress(BaseModel):
    """Saved, so that a second attempt neither pays the model again nor leaves a check open."""

    head: str
    check: CheckRun | None = None
    review: Review | None = None


async def review_pull(job: ReviewJob, context: JobContext) -> Outcome:
    async with context.run.exclusive(f"review:{job.repo_id}:{job.number}") as held:
        if not held:
            raise Postpone(_BUSY_PAUSE)
        pull = await context.github.pull(job.number)
        progress = await context.run.load("review", Progress)
        if progress and progress.check and (pull.state != "open" or progress.head != pull.head.sha):
            overtaken = wording.check_skipped("The pull request moved on before the review was posted.")
            await context.github.finish_check(progress.check, overtaken)
        if pull.state != "open":
            return Outcome("skipped", "The pull request is closed.")
        if not progress or progress.head != pull.head.sha:
            progress = Progress(head=pull.head.sha)
        return await _HeadReview(context, pull, progress).carry_out()


@dataclass
class _HeadReview:
    context: JobContext
    pull: Pull
    progress: Progress
    loaded: LoadedConfig = field(default_factory=LoadedConfig)

    @property
    def _config(self) -> ReviewConfig:
        return self.loaded.config.review

    async def carry_out(self) -> Outcome:
        try:
            return await self._review()
        except PASSING:
            raise
        except Exception as error:
            cause = cause_of(error)
            await self._finish_check(wording.check_not_reviewed(cause, self._config, self.pull.html_url))
            return Outcome("failed", cause)

    async def _review(self) -> Outcome:
        github, repo, head = self.context.github, self.context.git.repo, self.progress.head
        commits = await self._fetch()
        self.loaded = await load_config(repo, commits["default"])
        if not self._config.enabled:
            return Outcome("skipped", "Reviews are switched off in the repository's config.")
        base = await repo.merge_base(commits["base"], head)

        if not self.progress.check:
            if await github.marked(await github.reviews(self.pull.number), self._marker(base)):
                return Outcome("skipped", "This head has been reviewed.")
            await self._start_check()
        if reason := self._reason_to_skip():
            await self._finish_check(wording.check_skipped(reason))
            return Outcome("skipped", reason)

        change = await Change.between(repo, base, head, self.pull.title, self.pull.body)
        if not (result := self.progress.review):
            result = self.progress.review = await review(change, self.loaded.config, self.context.model)
            await self.context.run.save("review", self.progress)
            await self.context.run.step("review", wording.headline(result))
        await self._publish(result, change, self._marker(base, result))
        if result.status == "complete":
            return Outcome("succeeded", wording.headline(result))
        return Outcome("failed", " ".join([f"{wording.headline(result)}.", *result.causes]))

    async def _fetch(self) -> dict[str, str]:
        git, base = self.context.git, self.pull.base
        # A fork's commits are in the base repository too, under refs/pull.
        commits = await git.fetch(
            {
                "head": f"refs/pull/{self.pull.number}/head",
                "base": f"refs/heads/{base.ref}",
                "default": f"refs/heads/{base.repo.default_branch}",
            }
        )
        if commits["head"] != self.progress.head:  # the ref can lag behind the API, or run ahead of it
            await git.fetch({"head": self.progress.head})
        await self.context.run.step("fetch", self.progress.head)
        return commits

    def _reason_to_skip(self) -> str | None:
        author = self.pull.user.login
        if self.pull.draft and not self._config.drafts:
            return "The pull request is a draft. It is reviewed once it is marked as ready."
        if author.lower() in map(str.lower, self._config.ignore_authors):
            return f"The repository's config ignores pull requests by {author}."
        return None

    async def _publish(self, result: Review, change: Change, mark: str) -> None:
        head = self.progress.head
        placement = place(result.findings, change.files, self._config)
        comments = [wording.inline_comment(finding) for finding in placement.inline]
        whole = wording.review_body(result, placement, head, inline=False)
        # One bad anchor fails a whole review, and GitHub does not say which. Then the findings go in the
        # body; and if that is refused too, in the check.
        attempts = [(wording.review_body(result, placement, head), comments)] if comments else []
        for body, inline in [*attempts, (whole, [])]:
            request = {
                "commit_id": head,
                "event": "COMMENT",
                "body": with_markers(body, mark),
                "comments": inline,
            }
            try:
                posted = await self.context.github.post_review(self.pull.number, mark, request)
            except Rejected as refusal:
                await self.context.run.step("refused", str(refusal))
            else:
                await self.context.run.step("publish", posted.html_url)
                await self._finish_check(wording.check_result(result, self.loaded, posted.html_url))
                return
        await self._finish_check(wording.check_result(result, self.loaded, self.pull.html_url, whole))

    def _marker(self, base: str, result: Review | None = None) -> str:
        """Names the review of this change under this config. An interrupted one, also by what it found."""
        config = self.loaded.config.model_dump_json(exclude_defaults=True)
        key = f"{base}..{self.progress.head}:{digest(config)}"
        if result and result.interrupted:
            key += f":{digest(repr([(found.path, found.line, found.rule) for found in result.findings]))}"
        return marker("review", key)

    async def _start_check(self) -> CheckRun:
        if not self.progress.check:
            # For a fork, GitHub's events about a check do not say which pull request it is on.
            external_id = f"{self.pull.number}:{self.context.run.id}"
            self.progress.check = await self.context.github.start_check(self.progress.head, external_id)
            await self.context.run.save("review", self.progress)
        return self.progress.check

    async def _finish_check(self, result: dict[str, Any]) -> None:
        await self.context.github.finish_check(await self._start_check(), result)
