"""What happens in a repository that the operator does not serve. Its code is never fetched."""

from pullwright.config.models import AgentConfig
from pullwright.settings import Settings
from worker.command_syntax import COMMAND_LINE
from worker.queue.messages import CommandJob, IssueJob, Job

NOT_SERVED = "Pullwright does not serve this repository. Its operator can add it to PULLWRIGHT_REPOSITORIES."


def is_served(job: Job, settings: Settings) -> bool:
    """A job that lists several repositories leaves out by itself those that are not."""
    names = [repo.full_name for repo in getattr(job, "repositories", [])]
    return any(map(settings.serves, [job.repo, *names]))


def is_asked_for(job: Job) -> bool:
    """Whether a person waits for an answer. The config is not read, so only the default label counts."""
    if isinstance(job, IssueJob):
        return job.label is None or job.label.lower() == AgentConfig().label
    return isinstance(job, CommandJob) and bool(COMMAND_LINE.search(job.body))
