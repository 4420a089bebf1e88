"""All that a run knows. Saved after each step, it lets any machine carry on from there."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pullwright.agent.description import Description
from pullwright.model.messages import Assistant, Call, CallResult, Message, Usage
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import TestRun


class Phase(StrEnum):
    UNDERSTAND = "understand"
    PLAN = "plan"
    IMPLEMENT = "implement"
    TEST = "test"
    DEBUG = "debug"
    VERIFY = "verify"
    PUBLISH = "publish"


class Task(BaseModel):
    title: str
    body: str = ""
    comments: list[str] = []
    reference: str | None = None  # how a commit message refers to it, such as "#12"


class Edit(BaseModel):
    path: str
    change: str = Field(description="What changes in this file, in a sentence.")


class Plan(BaseModel):
    goal: str = Field(description="What will be true when the task is done, in a sentence or two.")
    edits: list[Edit] = Field(description="The files to create, change or delete, in order, tests included.")
    tests: list[str] = Field([], description="The behaviours that tests will show; null if none can.")


class Verification(BaseModel):
    """What the product itself saw of a commit."""

    problems: list[str] = []  # none: the commit may be published
    build: CommandResult | None = None
    tests: TestRun | None = None

    @property
    def failure(self) -> CommandResult | None:
        results = (self.build, self.tests.result if self.tests else None)
        return next((result for result in results if result and not result.ok), None)


class Ending(BaseModel):
    status: Literal["solved", "failed", "planned"]
    reason: str | None = None
    cut_short: bool = False  # the model or the sandbox failed, so this says nothing about the task


class State(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    task: Task
    base: str
    # Also the commit's date, so that a resumed run makes the very same commit.
    started: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    phase: Phase = Phase.UNDERSTAND
    messages: list[Message] = []
    plan: Plan | None = None
    patch: bytes = b""
    earlier_patches: list[bytes] = []  # for undo, newest last
    intended: list[str] = []  # the files that the model has planned or edited
    byproducts: set[str] = set()  # new files and folders that the tests wrote
    edit_failed: bool = False  # in the model's last reply
    queried: list[str] = []  # files that `finish` has asked about
    description: Description | None = None
    actions: list[str] = []  # a line for each call
    last_failure: CommandResult | None = None  # of set-up, the build or the tests
    verification: Verification | None = None
    ending: Ending | None = None

    steps: int = 0  # replies from the model
    seconds: float = 0
    usage: Usage = Field(default_factory=Usage)

    def enter(self, phase: Phase | None) -> bool:
        """False if nothing changes. An edit made while debugging is still debugging."""
        if phase in (None, self.phase) or (phase, self.phase) == (Phase.IMPLEMENT, Phase.DEBUG):
            return False
        self.phase = phase or self.phase
        return True

    def unanswered(self) -> list[Call]:
        """The calls in the model's last reply that have no result yet."""
        for answered, message in enumerate(reversed(self.messages)):
            if not isinstance(message, CallResult):
                return message.calls[answered:] if isinstance(message, Assistant) else []
        return []
