"""`/agent update`: what a run that merges a pull request's base starts from."""

from pullwright.agent.merge import find_unresolvable_conflicts, prepare_merge
from pullwright.agent.state import AgentState, AgentTask, FollowUp, Merge
from pullwright.errors import PullwrightError
from worker.github import follow_up_wording as wording
from worker.github.models import Pull
from worker.jobs.agent.assignment import Mainline, Refusal, prompt
from worker.jobs.context import JobContext


async def begin_merge(
    context: JobContext, pull: Pull, head: str, mainline: Mainline, follow_up: FollowUp, trusted: bool
) -> AgentState | Refusal:
    git, repo, source = context.git, context.git.repo, pull.base.ref
    tips = await git.fetch({"tip": f"refs/heads/{source}", "trunk": f"refs/heads/{mainline.base}"})
    if await repo.merge_base(head, tip := tips["tip"]) == tip:
        return Refusal(f"The branch already has all of {source}.", wording.up_to_date(source))
    base, marked, conflicts = await prepare_merge(repo, head, tip)
    merge = Merge(head=head, tip=tip, source=source, target=pull.head.ref, marked=marked, conflicts=conflicts)
    if hard := await find_unresolvable_conflicts(repo, merge, mainline.loaded.config):
        return Refusal(
            f"A person must resolve the conflict in {min(hard)}.", wording.hard_conflicts(source, hard)
        )
    follow_up = follow_up.model_copy(
        update={"merge": merge, "merge_base": await repo.merge_base(tips["trunk"], base)}
    )
    title, _, body = prompt("update", **merge.model_dump()).partition("\n")
    task = AgentTask(
        title=title, body=body, reference=f"#{pull.number}", trusted=trusted, follow_up=follow_up
    )
    return AgentState(task=task, base=base, patch=await repo.patch(base, marked), intended=conflicts)


async def merge_again(context: JobContext, state: AgentState) -> None:
    """The starting point is on no branch, so a worker that takes the run over has to make it anew."""
    assert state.merge
    head, tip = state.merge.head, state.merge.tip
    await context.git.fetch({"head": head, "tip": tip})
    if (await prepare_merge(context.git.repo, head, tip))[0] != state.base:
        raise PullwrightError("This worker's git merges differently from the one that began the run.")
