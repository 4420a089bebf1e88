"""Runs the review pipeline locally, with the instruction files, index and sandbox that the App would use."""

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
    """Reviews changes with the user's settings."""

    settings: Settings
    model: ModelSettings | None  # None to run only the rules
    reproduce: bool

    async def review(
        self, inputs: LocalReviewInputs, change: Change, prior_findings: Sequence[PriorFinding] = ()
    ) -> Review:
        if not self.model:
            return await review(change, inputs.config, None)
        # A review without a model must not pay for these imports.
        from pullwright.code.context import read_instruction_files
        from pullwright.model.client import Model

        clone, instructions = inputs.clone, ""
        config = with_work_tree_exclude(inputs.config, inputs.root)
        has_unmerged_exclude = config is not inputs.config
        if clone and clone.default_commit:
            paths = (file.path for file in change.files)
            instructions = await read_instruction_files(
                clone.scratch, clone.default_commit, config, INSTRUCTION_TOKENS, paths
            )
        if clone and inputs.target.is_whole_files:
            change = await clone.attach_working_tree(change)
        cache = self.settings.cache_dir_for(str(inputs.root))
        options = ReviewOptions(
            index=self.settings.index_settings(cache),
            instructions=instructions,
            prior_findings=prior_findings,
            merged_config=inputs.config if has_unmerged_exclude and not change.whole_files else None,
            sandbox=partial(self._open_sandbox, clone.local if clone else None),
            cache=cache,
            reproduce=self.reproduce and change.base is not None,
        )
        async with Model(self.model) as model:
            return await review(change, config, model, options)

    async def _open_sandbox(self, clone: LocalRepository | None) -> Sandbox:
        from pullwright.sandbox.backends import open_sandbox

        print_note("Trying to reproduce findings in the sandbox. --no-reproduce skips this.")
        return await open_sandbox(clone_sandbox_settings(self.settings, clone))


async def review_once(target: ReviewTarget, reviewer: LocalReviewer) -> tuple[Review, SourceListings]:
    """Review the target. Return the review, and the code that its findings point at."""
    async with open_inputs(target) as inputs:
        change, skipped = await inputs.read()
        if not change.files:
            print_note("There is nothing to review.")
        result = await reviewer.review(inputs, change)
    result.skipped += skipped
    return result, SourceListings(change, inputs.config)
