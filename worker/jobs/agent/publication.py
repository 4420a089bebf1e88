"""Puts a verified commit on a branch and opens its pull request. Safe to do again after a crash."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import islice

from pydantic import BaseModel

from pullwright.errors import PullwrightError
from pullwright.git.errors import BranchTaken, GitError, RemoteUnauthorized
from pullwright.git.remote import advance_branch, list_remote_branches, push_new_branch
from pullwright.git.repository import Repository
from worker.git_cache import no_branch
from worker.github.errors import Rejected
from worker.github.markers import marker, with_markers
from worker.github.models import Pull
from worker.jobs.agent.signing import needs_signature, signed, wants_signature
from worker.jobs.context import JobContext
from worker.runs.store import RunLog

_MOST_TRIES = 5


class Publication(BaseModel):
    """Stored before the push."""

    branch: str
    commit: str
    pushed: bool = False

    @classmethod
    async def of(cls, run: RunLog) -> "Publication | None":
        return await run.load("publication", cls)


async def pushed_branch(run: RunLog) -> str | None:
    """By the record alone."""
    publication = await Publication.of(run)
    return publication.branch if publication and publication.pushed else None


async def was_pushed(context: JobContext) -> Publication | None:
    """Asks GitHub about a push whose outcome was not recorded. Someone may have built on it since."""
    tried = await Publication.of(context.run)
    if tried and not tried.pushed:
        repo = context.git.repo
        if tried.branch not in await list_remote_branches(repo, await context.github.remote()):
            return None
        tip = await context.git.fetch_one("pushed", f"refs/heads/{tried.branch}")
        if not await repo.resolve(tried.commit) or await repo.git("rev-list", "-1", tried.commit, f"^{tip}"):
            return None
        return await _record(context, tried.branch, tried.commit, pushed=True)
    return tried


async def first_free(context: JobContext, names: Iterable[str]) -> str:
    """Return the branch name that `push_new` will try first."""
    taken = await list_remote_branches(context.git.repo, await context.github.remote())
    return next(name for name in names if name not in taken)


async def push_new(
    context: JobContext, repo: Repository, commit: str, names: Iterable[str], into: Sequence[str]
) -> Publication:
    """`into` names the branches that it is to reach, whose rules it must meet too."""
    remote = await context.github.push_remote()
    taken = await list_remote_branches(repo, remote)
    for gone in (name for name in into if name not in taken):  # a push would bring its history back
        raise PullwrightError(no_branch(gone))
    for name in islice((name for name in names if name not in taken), _MOST_TRIES):
        try:
            return await _push(
                context, repo, commit, name, into, partial(push_new_branch, repo, remote, name=name)
            )
        except BranchTaken:
            continue
    raise PullwrightError("Every branch name that was tried is taken.")


async def push_onto(
    context: JobContext, repo: Repository, commit: str, branch: str, parent: str, into: Sequence[str]
) -> Publication | None:
    """A fast-forward. None if the branch is no longer at `parent`."""
    remote = await context.github.push_remote()
    advance = partial(advance_branch, repo, remote, name=branch, parent=parent)
    try:
        return await _push(context, repo, commit, branch, into, advance)
    except RemoteUnauthorized:
        raise
    except GitError:
        if (await list_remote_branches(repo, remote)).get(branch) == parent:
            raise
        return await was_pushed(context)


async def _push(
    context: JobContext,
    repo: Repository,
    commit: str,
    branch: str,
    into: Sequence[str],
    send: Callable[[str], Awaitable[None]],
) -> Publication:
    async def push(sha: str) -> Publication:
        await _record(context, branch, sha)
        await send(sha)
        return await _record(context, branch, sha, pushed=True)

    if not await needs_signature(context.github.session, [*into, branch]):
        try:
            return await push(commit)
        except GitError as refusal:
            if not wants_signature(refusal):
                raise
    return await push(await signed(context, repo, commit))


async def open_pull(context: JobContext, head: str, base: str, title: str, body: str) -> Pull:
    mark = marker("run", context.run.id)
    request = {"head": head, "base": base, "title": title, "body": with_markers(body, mark)}
    try:
        return await context.github.open_pull(mark, {**request, "draft": True})
    except Rejected as error:
        # Older GitHub Enterprise Servers have no drafts in some repositories.
        if "Draft pull requests are not supported" not in str(error):
            raise
    return await context.github.open_pull(mark, request)


async def assign(context: JobContext, pull: Pull, login: str) -> None:
    """A pull request is worth having without it."""
    try:
        await context.github.session.repeatable(
            "POST", f"issues/{pull.number}/assignees", {"assignees": [login]}
        )
    except Rejected as refusal:
        await context.run.step("assign", str(refusal))


async def _record(context: JobContext, branch: str, commit: str, pushed: bool = False) -> Publication:
    publication = Publication(branch=branch, commit=commit, pushed=pushed)
    await context.run.save("publication", publication)
    return publication
