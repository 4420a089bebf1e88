"""Pushes a verified commit to a branch and opens its pull request. Both are safe to repeat after a crash."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Self

from pydantic import BaseModel

from pullwright.errors import PullwrightError
from pullwright.git.errors import BranchTaken, GitError, RemoteUnauthorized
from pullwright.git.remote import advance_branch, list_remote_branches, push_new_branch
from pullwright.git.repository import Repository
from worker.git_cache import missing_branch_message
from worker.github.errors import RequestRejected
from worker.github.markers import marker, with_markers
from worker.github.models import Pull
from worker.jobs.agent.signing import is_signature_error, requires_signature, sign_commit
from worker.jobs.context import JobContext
from worker.store.run_context import RunContext

_MAX_BRANCH_NAMES = 5


class PushRecord(BaseModel):
    """A run's push. It is saved before git is called, and again with `pushed` once that has succeeded."""

    branch: str
    commit: str
    pushed: bool = False

    @classmethod
    async def load(cls, run: RunContext) -> Self | None:
        return await run.load("publication", cls)


async def pushed_branch(run: RunContext) -> str | None:
    """Return the branch that the run is recorded to have pushed to. This does not ask GitHub."""
    record = await PushRecord.load(run)
    return record.branch if record and record.pushed else None


async def recover_push(context: JobContext) -> PushRecord | None:
    """Return the run's successful push, if it has made one. If the outcome was not recorded, ask GitHub."""
    record = await PushRecord.load(context.run)
    if not record or record.pushed:
        return record
    repo = context.git.repo
    if record.branch not in await list_remote_branches(repo, await context.github.remote()):
        return None
    tip = await context.git.fetch_one("pushed", f"refs/heads/{record.branch}")
    if not await repo.resolve(record.commit):
        return None
    # The commit need not be the tip, since someone may have built on it.
    if await repo.git("rev-list", "-1", record.commit, f"^{tip}"):
        return None
    return await _save_record(context, record.branch, record.commit, pushed=True)


async def first_free_branch(context: JobContext, names: Iterable[str]) -> str:
    """Return the branch name that `push_to_new_branch` will try first."""
    existing = await list_remote_branches(context.git.repo, await context.github.remote())
    return next(name for name in names if name not in existing)


async def push_to_new_branch(
    context: JobContext, repo: Repository, commit: str, names: Iterable[str], into: Sequence[str]
) -> PushRecord:
    """Push the commit to a new branch with the first of `names` that is free.

    `into` names the branches into which the commit is to be merged, whose rules it must meet too.
    """
    remote = await context.github.push_remote()
    existing = await list_remote_branches(repo, remote)
    for name in into:
        if name not in existing:  # a push would bring a deleted branch's history back
            raise PullwrightError(missing_branch_message(name))
    free_names = (name for name in names if name not in existing)
    for name in islice(free_names, _MAX_BRANCH_NAMES):
        send = partial(push_new_branch, repo, remote, name=name)
        try:
            return await _push(context, repo, commit, name, into, send)
        except BranchTaken:
            continue
    raise PullwrightError("Every branch name that was tried is taken.")


async def push_fast_forward(
    context: JobContext, repo: Repository, commit: str, branch: str, parent: str, into: Sequence[str]
) -> PushRecord | None:
    """Push the commit onto an existing branch. Return None if the branch is no longer at `parent`."""
    remote = await context.github.push_remote()
    send = partial(advance_branch, repo, remote, name=branch, parent=parent)
    try:
        return await _push(context, repo, commit, branch, into, send)
    except RemoteUnauthorized:
        raise
    except GitError:
        if (await list_remote_branches(repo, remote)).get(branch) == parent:
            raise
        return await recover_push(context)


async def _push(
    context: JobContext,
    repo: Repository,
    commit: str,
    branch: str,
    into: Sequence[str],
    send: Callable[[str], Awaitable[None]],
) -> PushRecord:
    """Send the commit, or a signed copy of it if the rules of one of the branches require that."""

    async def record_and_send(sha: str) -> PushRecord:
        await _save_record(context, branch, sha, pushed=False)
        await send(sha)
        return await _save_record(context, branch, sha, pushed=True)

    if not await requires_signature(context.github.session, [*into, branch]):
        try:
            return await record_and_send(commit)
        except GitError as error:
            if not is_signature_error(error):
                raise
    return await record_and_send(await sign_commit(context, repo, commit))


async def _save_record(context: JobContext, branch: str, commit: str, *, pushed: bool) -> PushRecord:
    record = PushRecord(branch=branch, commit=commit, pushed=pushed)
    await context.run.save("publication", record)
    return record


async def open_draft_pull(context: JobContext, head: str, base: str, title: str, body: str) -> Pull:
    """Open the run's pull request, as a draft where GitHub allows that, or return the existing one."""
    run_marker = marker("run", context.run.id)
    request = {"head": head, "base": base, "title": title, "body": with_markers(body, run_marker)}
    try:
        return await context.github.open_pull(run_marker, {**request, "draft": True})
    except RequestRejected as error:
        # Older GitHub Enterprise Servers have no drafts in some repositories.
        if "Draft pull requests are not supported" not in str(error):
            raise
    return await context.github.open_pull(run_marker, request)


async def assign(context: JobContext, pull: Pull, login: str) -> None:
    """Assign the pull request. A rejection is only logged, since the pull request is useful without that."""
    try:
        await context.github.add_assignee(pull.number, login)
    except RequestRejected as error:
        await context.run.add_step("assign", str(error))
