"""Proves a person's change in their own clone, and describes the result."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from app.cli.clone_reader import CloneReader
from app.cli.verification_text import describe_verification, interrupted_json
from app.local_config import clone_sandbox_settings, read_work_tree_config
from app.terminal import escape_controls, print_note
from pullwright.agent.report import masked
from pullwright.agent.state import Verification
from pullwright.config import RepoConfig
from pullwright.errors import UsageError
from pullwright.input_limits import check_content_size
from pullwright.privacy import exclude_moved_files
from pullwright.progress import Step
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.project_discovery import find_projects
from pullwright.sandbox.setup.build_envs import BuildEnvs
from pullwright.settings import Settings
from pullwright.text import clip
from pullwright.verify.project_prover import NO_PLAN
from pullwright.verify.proof import BROKEN_MEANINGS, FailureHistory, Proof
from pullwright.verify.prover import Prover

_MAX_FAILURES_SHOWN = 5
_MAX_MESSAGE_CHARACTERS = 1000
_MAX_OUTPUT_CHARACTERS = 3000


async def verify_locally(path: Path, base: str | None, head: str | None, settings: Settings) -> Verification:
    """Prove the change that `review` would read with the same options. The clone is left as it is."""
    async with scratch_folder() as folder:
        clone = await CloneReader.open(path, folder / "git")
        repo, config = clone.scratch, await clone.read_config()
        commits = await clone.find_range(base, head)
        tree = await repo.tree(commits.head)
        if not commits.base:
            raise UsageError(f"{clone.local.root} has no commits yet, so there is no base to compare with.")
        if not (changes := await repo.diff(commits.base, tree)):
            reason = "nothing differs from the base, so no test ran. To verify earlier commits, pass --base."
            return Verification(tree=tree, proof=Proof(unverified=reason))
        sizes = await repo.sizes(blob for file in changes for blob in file.blobs)
        check_content_size(size=sum(sizes.values()))
        _note_unmerged_config(config, clone.local.root)

        config = exclude_moved_files(changes, config)
        projects = await find_projects(repo, commits.base, config, folder)
        sandbox = await open_sandbox(clone_sandbox_settings(settings, clone.local))
        cache = settings.cache_dir_for(str(clone.local.root))
        build_envs = BuildEnvs(
            repo, commits.base, config, projects, sandbox, folder, cache, default_commit=clone.default_commit
        )
        with closing(build_envs):
            result = await Prover(build_envs, commits.base).prove(tree, NO_PLAN, FailureHistory())
            verification = Verification(
                tree=tree,
                problems=list(result.problems),
                setup=result.setup,
                build=result.trial.build,
                tests=result.trial.tests,
                proof=result.proof,
                checks=list(result.checks),
                commands=list(result.commands),
                caveats=build_envs.warnings,
            )
            if verification.failure:  # a missing key file may be why
                opened = build_envs.opened.values()
                verification.caveats += dict.fromkeys(
                    text for each in opened for text in each.absent_key_warnings
                )
            if verification.problems:
                verification.caveats += _edited_recipes(build_envs, {file.path for file in changes})
    return masked(verification)


def _edited_recipes(build_envs: BuildEnvs, changed: set[str]) -> list[str]:
    """Say which of the changed files the commands are read from, since the change may need the new ones."""
    read = {path for each in build_envs.opened.values() for path in each.base.detection.recipe.files}
    return [
        f"The commands come from {path} as it was, since your change to it applies once it is merged."
        for path in sorted(read & changed)
    ]


def _note_unmerged_config(config: RepoConfig, root: Path) -> None:
    with suppress(UsageError):  # a config that is not used need not be valid
        if read_work_tree_config(root).agent != config.agent:
            print_note("The default branch's config is used. Your changes to it apply once they are merged.")


def print_interrupted_json(steps: Sequence[Step]) -> None:
    unfinished = Verification(proof=Proof(unverified="it was interrupted."))
    print(interrupted_json(unfinished, steps), flush=True)


def describe_outcome(verification: Verification) -> str:
    """Describe a verification, after the output that explains its failures."""
    parts = [*_failure_details(verification), describe_verification(verification)]
    if verification.setup and not verification.problems:  # it fails on the base
        parts.append("Give the right command as `agent.setup` in the config, or run `pullwright init`.")
    return escape_controls("\n\n".join(parts))


def _failure_details(verification: Verification) -> list[str]:
    """Return the messages of the tests that the change breaks, or else the output of what failed."""
    proof, tests, failure = verification.proof, verification.tests, verification.failure
    assert proof
    broken = proof.names_with(*BROKEN_MEANINGS)
    messages = [
        f"{name}:\n{clip(detail.message.strip(), _MAX_MESSAGE_CHARACTERS)}"
        for name in broken
        if tests and (detail := tests.failures.get(name)) and detail.message.strip()
    ]
    if messages:
        return messages[:_MAX_FAILURES_SHOWN]
    if failure and (broken or proof.unverified):
        return [f"$ {failure.command}\n{clip(failure.output.rstrip(), _MAX_OUTPUT_CHARACTERS)}".rstrip()]
    return []
