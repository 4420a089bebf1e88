"""Gathers what the model is told of a pull request, for a review or a question."""

import re
from dataclasses import dataclass

from pullwright.code.context import read_instruction_files
from pullwright.config.loader import LoadedConfig, load_config
from pullwright.review.inputs import INSTRUCTION_TOKENS, Change, ReviewOptions
from worker.github.client import RepoClient
from worker.github.errors import Rejected
from worker.github.models import Pull
from worker.jobs.context import JobContext
from worker.pulls.notes import Notes

_MOST_NOTES = 30
_CLOSES = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?[ \t]{1,9}"
    r"(?:https?://[^\s/]{1,200}/)?([\w.-]{1,100}/[\w.-]{1,100})?(?:#|/issues/)([1-9]\d{0,8})\b",
    re.I | re.A,
)
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.S)  # templates hold examples such as "Fixes #123"


@dataclass(frozen=True)
class Subject:
    """A pull request's commits, or for an issue the default branch's on both sides."""

    repo_id: int
    title: str
    description: str
    head: str
    base: str  # the merge base
    default: str
    loaded: LoadedConfig
    own_branch: bool = False  # the head is known not to be a fork's

    async def change(self, context: JobContext) -> Change:
        return await Change.between(context.git.repo, self.base, self.head, self.title, self.description)


async def fetch_subject(context: JobContext, repo_id: int, pull: Pull) -> Subject:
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
    await context.run.step("fetch", head)
    loaded = await load_config(git.repo, commits["default"])
    base = await git.repo.merge_base(commits["base"], head)
    own = pull.head.repo is not None and pull.head.repo.full_name == pull.base.repo.full_name
    return Subject(repo_id, pull.title, pull.body, head, base, commits["default"], loaded, own)


async def is_trusted(github: RepoClient, pull: Pull) -> bool:
    """Whether the author has write access, and the fork's owner too: one can propose a stranger's branch."""
    if not (source := pull.head.repo) or not await github.can_write(pull.user.login):
        return False
    return source.full_name == pull.base.repo.full_name or await github.can_write(
        source.full_name.split("/")[0]
    )


async def issue_subject(context: JobContext, repo_id: int, number: int) -> Subject:
    issue, branch = await context.github.issue(number), (await context.github.repository()).default_branch
    tip = await context.git.fetch_one("default", f"refs/heads/{branch}")
    return Subject(repo_id, issue.title, issue.body, tip, tip, tip, await load_config(context.git.repo, tip))


async def background(context: JobContext, subject: Subject, change: Change) -> ReviewOptions:
    paths = [file.path for file in change.files]
    config, notes = subject.loaded.config, await Notes(context.run.redis).of(subject.repo_id)
    return ReviewOptions(
        index=context.settings.index_settings(context.cache),
        instructions=await read_instruction_files(
            context.git.repo, subject.default, config, INSTRUCTION_TOKENS, paths
        ),
        issue=await _linked_issue(context.github, subject.description),
        notes=[note.text for note in notes[:_MOST_NOTES]],
        cache=context.cache,
    )


def linked_number(description: str, repo: str) -> int | None:
    """The first issue of the same repository that the pull request would close."""
    links = _CLOSES.findall(_HIDDEN.sub("", description))
    return next((int(number) for name, number in links if name.lower() in ("", repo.lower())), None)


async def _linked_issue(github: RepoClient, description: str) -> str:
    if not (number := linked_number(description, github.session.name)):
        return ""
    try:
        issue = await github.issue(number)
    except Rejected:  # there is no such issue, or issues are switched off
        return ""
    return f"{issue.title}\n\n{issue.body}".strip()
