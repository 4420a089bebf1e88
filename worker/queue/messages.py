"""What waits on the queue: small JSON values that say where to look, not what was found there."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

Queue = Literal["review", "agent"]


class _Job(BaseModel):
    version: Literal[1] = 1
    run_id: str
    installation_id: int
    repo_id: int
    repo: str  # owner/name
    number: int


class ReviewJob(_Job):
    kind: Literal["review"] = "review"


class IssueJob(_Job):
    """Holds the issue's text, since the label is an order to do what the labeller saw."""

    kind: Literal["agent"] = "agent"
    label: str
    labeller: str
    labelled_at: datetime  # the issue's `updated_at` in the signed payload
    title: str
    body: str


# A job's kind is also the name of its queue.
Job = Annotated[ReviewJob | IssueJob, Field(discriminator="kind")]
