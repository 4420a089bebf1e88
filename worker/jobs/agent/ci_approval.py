"""Holds a push for approval if it would start privileged CI on code that no person has read."""

from pullwright.agent import approval
from pullwright.agent.ci.privileges import PlannedPush, find_privileged_ci
from pullwright.agent.state import AgentState
from pullwright.git.repository import Repository
from worker.jobs.agent.assignment import Mainline, PushTarget
from worker.jobs.context import JobContext


async def explain_privileged_ci(
    context: JobContext,
    repo: Repository,
    state: AgentState,
    commit: str,
    target: PushTarget,
    mainline: Mainline,
) -> str | None:
    """Return why the push needs approval on account of CI, or None if it does not."""
    config = mainline.loaded.config
    if config.agent.trust_ci or config.agent.approval == "never":
        return None
    if not state.steps and not target.has_unapproved_commits:  # git alone merged code that people have read
        return None
    repository = await context.github.repository()
    # Fetched anew, since the workflows may have changed while the agent worked.
    tips = await context.git.fetch(
        {"ci-base": f"refs/heads/{target.base}", "ci-default": f"refs/heads/{repository.default_branch}"}
    )
    push = PlannedPush(
        repository=repository.full_name,
        actor=await context.github.login(),
        commit=commit,
        parent=state.head,
        branch=target.branch,
        creates_branch=target.is_new,
        base_branch=target.base,
        base_commit=tips["ci-base"],
        default_branch=repository.default_branch,
        default_commit=tips["ci-default"],
        assigns=target.assigns,
        is_reviewed=config.review.enabled and (config.review.drafts or not target.is_draft),
    )
    reasons = await find_privileged_ci(repo, push)
    return approval.explain_ci_wait(reasons, target.has_unapproved_commits) if reasons else None
