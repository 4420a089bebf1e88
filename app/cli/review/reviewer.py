"""Runs a review on the user's own machine, with the same means as the App has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from app.cli.review.output import SourceListings
from app.cli.review.target import LocalReviewInputs, ReviewTarget, open_inputs
from app.local_config import clone_sandbox_settings, with_work_tree_exclude
from app.terminal import print_note
from pullwright.git.local import LocalRepository
from pullwright.model.settings import ModelSettings
from pullwright.review.findings import Review
from pullwright.review.inputs import INSTRUCTION_TOKENS, Change, PriorFinding, ReviewOptions
from pullwright.review.pipeline import review
from pullwright.sandbox.base import Sandbox
from pullwright.settings import Settings


@dataclass(frozen=True)
class LocalReviewer:
    settings: Settings
    model: ModelSettings | None
    reproduce: bool

    async def review(
        self, subject: LocalReviewInputs, change: Change, earlier: Sequence[PriorFinding] = ()
    ) -> Review:
        if not self.model:
            return await review(change, subject.config, None)
        from pullwright.code.context import read_instruction_files
        from pullwright.model.client import Model

        clone, instructions = subject.clone, ""
        config = with_work_tree_exclude(subject.config, subject.root)
        if clone and clone.default:
            paths = (file.path for file in change.files)
            instructions = await read_instruction_files(
                clone.scratch, clone.default, config, INSTRUCTION_TOKENS, paths
            )
        if clone and subject.target.is_whole_files:
            change = await clone.around(change)
        cache = self.settings.cache_dir_for(str(subject.root))
        options = ReviewOptions(
            index=self.settings.index_settings(cache),
            instructions=instructions,
            prior_findings=earlier,
            merged_config=None if change.whole_files or config is subject.config else subject.config,
            sandbox=partial(self._sandbox, clone.local if clone else None),
            cache=cache,
            reproduce=self.reproduce and change.base is not None,
        )
        async with Model(self.model) as model:
            return await review(change, config, model, options)

    async def _sandbox(self, clone: LocalRepository | None) -> Sandbox:
        from pullwright.sandbox.backends import open_sandbox

        print_note("Trying to reproduce findings in the sandbox. --no-reproduce skips this.")
        return await open_sandbox(clone_sandbox_settings(self.settings, clone))


async def review_once(target: ReviewTarget, reviewer: LocalReviewer) -> tuple[Review, SourceListings]:
    async with open_inputs(target) as subject:
        change, skipped = await subject.read()
        if not change.files:
            print_note("There is nothing to review.")
        result = await reviewer.review(subject, change)
    return result.model_copy(update={"skipped": result.skipped + skipped}), SourceListings(
        change, subject.config
    )
