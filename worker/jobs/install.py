"""Creates the agent's label in each repository that the App has just been given."""

from dataclasses import replace

from pydantic import BaseModel

from pullwright.config.models import AgentConfig
from pullwright.settings import Settings
from worker.github.auth import GitHubApp, Scope
from worker.github.errors import Rejected
from worker.github.session import Session
from worker.github.shadow import ShadowGuard, ShadowMode
from worker.queue.messages import InstallJob
from worker.queue.postponing import Postpone
from worker.runs.record import Outcome
from worker.runs.store import RunLog

LABEL = {
    "name": AgentConfig().label,
    "color": "0f766e",
    "description": "Pullwright turns this issue into a tested draft pull request",
}
# An installation may create 500 things an hour, and its reviews need their share.
BATCH, _PAUSE_SECONDS = 50, 600


class _Progress(BaseModel):
    done: int = 0
    refused: int = 0
    in_shadow: int = 0


async def create_labels(job: InstallJob, app: GitHubApp, run: RunLog, settings: Settings) -> Outcome:
    repos = [repo for repo in job.repositories if settings.serves(repo.full_name)]
    progress = await run.load("labels", _Progress) or _Progress()
    for repo in repos[progress.done : progress.done + BATCH]:
        session = Session(app, Scope(job.installation_id, repo.id, (("issues", "write"),)), repo.full_name)
        shadow = ShadowGuard(session.allowed(contents="read"), run.redis)
        session = replace(session, before_write=shadow.before_write)
        try:
            await session.repeatable("POST", "labels", LABEL)
            result = "created"
        except ShadowMode as shadow:
            result = str(shadow)
            progress.in_shadow += 1
        except Rejected as error:  # such as an archived repository, which must not stop the others
            exists = "already_exists" in str(error)
            result = "it was there already" if exists else str(error)
            progress.refused += not exists
        progress.done += 1
        await run.step("label", f"{repo.full_name}: {result}")
        await run.save("labels", progress)
    if progress.done < len(repos):
        await run.step("waiting", f"{len(repos) - progress.done} more follow, within GitHub's rate limit.")
        raise Postpone(_PAUSE_SECONDS)
    labelled = len(repos) - progress.refused - progress.in_shadow
    places = "the repository" if labelled == len(repos) == 1 else f"{labelled} of {len(repos)} repositories"
    summary = f"The App is installed, and the label `{LABEL['name']}` is in {places}."
    if progress.in_shadow:
        summary += f" Shadow mode kept it out of {progress.in_shadow}."
    return Outcome("succeeded" if labelled or progress.in_shadow else "failed", summary)
