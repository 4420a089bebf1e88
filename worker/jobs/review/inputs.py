"""Fetches what the engine needs to review a pull request, or to answer a question about one."""

import re
from dataclasses import dataclass

from pullwright.code.context import read_instruction_files
from pullwright.config.loader import LoadedConfig, load_config
from pullwright.review.inputs import INSTRUCTION_TOKENS, Change, ReviewOptions
from worker.github.client import RepoClient
from worker.github.errors import RequestRejected
from worker.github.models import Pull
from worker.jobs.context import JobContext
from worker.store.repos import NoteStore

_MAX_NOTES = 30
_CLOSING_KEYWORD = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?[ \t]{1,9}"
    r"(?:https?://[^\s/]{1,200}/)?([\w.-]{1,100}/[\w.-]{1,100})?(?:#|/issues/)([1-9]\d{0,8})\b",
    re.I | re.A,
)
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.S)


@dataclass(frozen=True)
class PullInputs:
    """A pull request's text, commits and config. For an issue, every commit is the default branch's tip."""

    repo_id: int
    title: str
    description: str
    head: str
    base: str  # the merge base
    default: str  # the default branch's tip, from which config and instructions are read
    loaded: LoadedConfig
    own_branch: bool = False  # the head is known not to be a fork's

    async def load_change(self, context: JobContext) -> Change:
        return await Change.between(context.git.repo, self.base, self.head, self.title, self.description)


async def fetch_pull_inputs(context: JobContext, repo_id: int, pull: Pull) -> PullInputs:
    git, head = context.git, pull.head.sha
    # A fork's commits are in the base repository too, under refs/pull.
    commits = await git.fetch(
        {
            "head": f"refs/pull/{pull.number}/head",
            "base": f"refs/heads/{pull.base.ref}",
            "default": f"refs/heads/{pull.base.repo.default_branch}",
        }
    )
    if commits["head"] != head:  # the ref can lag behind the API, or run ahead of it
        await git.fetch({"head": head})
    await context.run.add_step("fetch", head)
    return PullInputs(
        repo_id=repo_id,
        title=pull.title,
        description=pull.body,
        head=head,
        default=commits["default"],
        loaded=await load_config(git.repo, commits["default"]),
        base=await git.repo.merge_base(commits["base"], head),
        own_branch=not pull.is_from_fork,
    )


async def fetch_issue_inputs(context: JobContext, repo_id: int, number: int) -> PullInputs:
    """Return the inputs for a question on an issue: an empty change on the default branch."""
    issue = await context.github.issue(number)
    repository = await context.github.repository()
    tip = await context.git.fetch_one("default", f"refs/heads/{repository.default_branch}")
    loaded = await load_config(context.git.repo, tip)
    return PullInputs(repo_id, issue.title, issue.body, head=tip, base=tip, default=tip, loaded=loaded)


async def is_trusted(github: RepoClient, pull: Pull) -> bool:
    """Return whether the pull request's author has write access, and for a fork its owner too.

    The owner matters because anyone can open a pull request from a stranger's branch.
    """
    source = pull.head.repo
    if not source or not await github.can_write(pull.user.login):
        return False
    if not pull.is_from_fork:
        return True
    return await github.can_write(source.full_name.split("/")[0])


async def load_model_options(context: JobContext, inputs: PullInputs, change: Change) -> ReviewOptions:
    """Return options with what the model is told besides the diff: instructions, the issue and notes."""
    paths = [file.path for file in change.files]
    notes = await NoteStore(context.run.redis).for_repos(inputs.repo_id)
    instructions = await read_instruction_files(
        context.git.repo, inputs.default, inputs.loaded.config, INSTRUCTION_TOKENS, paths
    )
    return ReviewOptions(
        index=context.settings.index_settings(context.cache),
        instructions=instructions,
        issue=await _linked_issue_text(context.github, inputs.description),
        notes=[note.text for note in notes[:_MAX_NOTES]],
        cache=context.cache,
    )


def linked_issue_number(description: str, repo: str) -> int | None:
    """Return the first issue of the same repository that the pull request would close."""
    visible = _HTML_COMMENT.sub("", description)  # templates hold examples such as "Fixes #123"
    for linked_repo, number in _CLOSING_KEYWORD.findall(visible):
        if linked_repo.lower() in ("", repo.lower()):
            return int(number)
    return None


async def _linked_issue_text(github: RepoClient, description: str) -> str:
    number = linked_issue_number(description, github.session.name)
    if not number:
        return ""
    try:
        issue = await github.issue(number)
    except RequestRejected:  # there is no such issue, or issues are switched off
        return ""
    return f"{issue.title}\n\n{issue.body}".strip()
