"""What the model means to do. Only the goal and the paths are required, so that a weak model can plan too.

All that a run knows. Saved after each step, it lets any machine carry on from there.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pullwright.agent.description import Description
from pullwright.model.messages import AssistantMessage, Message, ToolCall, ToolResult, Usage
from pullwright.review.findings import Finding
from pullwright.sandbox.base import CommandResult
from pullwright.sandbox.results import TestRun
from pullwright.verify.failure_history import FailureHistory
from pullwright.verify.proof import Proof

RiskLevel = Literal["low", "medium", "high"]
EditAction = Literal["create", "modify", "delete"]
_ACTIONS = {
    **dict.fromkeys(("create", "add", "new"), "create"),
    **dict.fromkeys(("modify", "edit", "change", "update"), "modify"),
    **dict.fromkeys(("delete", "remove"), "delete"),
}


def _action(word: object) -> str | None:
    return _ACTIONS.get(str(word).strip().lower())


def _level(word: object) -> object:
    spelled = str(word).strip().lower()
    return {"none": "low", "": "low", "moderate": "medium", "critical": "high"}.get(spelled, spelled)


def _edit(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


class PlannedEdit(BaseModel):
    path: str
    action: Annotated[EditAction | None, BeforeValidator(_action)] = None
    change: str = Field("", description="What changes in this file, in a sentence.")


class Plan(BaseModel):
    goal: str = Field(description="What will be true when the task is done, in a sentence or two.")
    edits: list[Annotated[PlannedEdit, BeforeValidator(_edit)]] = Field(
        description="The files to create, change or delete, in order, tests first."
    )
    tests: list[str] = Field([], description="The behaviours that tests will show; null if none can.")
    removed_tests: list[str] = Field(
        [], description="Existing tests, by name or file, that you will delete, rename or skip. Mostly null."
    )
    changed_tests: list[str] = Field(
        [],
        description="Existing tests, by name or file, that will pass only once you have edited them or their "
        "fixtures, because the behaviour that they expect changes. Mostly null.",
    )
    risks: list[str] = Field([], description="What could go wrong for users.")
    risk: Annotated[RiskLevel, BeforeValidator(_level)] = Field(
        "low", description="High if it touches security, stored data or a public interface."
    )

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(edit.path for edit in self.edits))


RISK_RANK = {"low": 0, "medium": 1, "high": 2, "never": 3}


class RiskReason(BaseModel):
    level: RiskLevel
    text: str  # the same for a plan and for the diff that follows it, so that one approval covers both


class Risk(BaseModel):
    level: RiskLevel = "low"
    reasons: list[RiskReason] = []  # worst first

    @classmethod
    def of(cls, reasons: Iterable[RiskReason]) -> "Risk":
        ordered = sorted(reasons, key=lambda reason: -RISK_RANK[reason.level])
        return cls(level=ordered[0].level if ordered else "low", reasons=ordered)


MAX_KNOWN_FAILURES = 200


class Phase(StrEnum):
    UNDERSTAND = "understand"
    PLAN = "plan"
    IMPLEMENT = "implement"
    TEST = "test"
    DEBUG = "debug"
    VERIFY = "verify"
    PUBLISH = "publish"


class Merge(BaseModel):
    """A base branch that is merged into a pull request. See `merging` for what the run's base is then."""

    head: str
    tip: str  # of the base branch
    source: str  # the two branches' names
    target: str
    marked: str  # git's merge, with conflict markers
    conflicts: list[str]


class FollowUp(BaseModel):
    """The pull request that a task adds a commit to. The run's base is its head."""

    title: str
    merge_base: str  # with the branch that it goes into
    body: str = ""
    log: str = ""  # of a CI job that failed
    merge: Merge | None = None


class AgentTask(BaseModel):
    title: str
    body: str = ""
    comments: list[str] = []
    reference: str | None = None  # how a commit message refers to it, such as "#12"
    trusted: bool = True  # written by someone with write access; if not, the diff waits for approval
    follow_up: FollowUp | None = None


class SelfReview(BaseModel):
    findings: list[Finding] = []  # the serious ones
    note: str | None = None  # why the model's part of the review is missing or partial


class Verification(BaseModel):
    """What the product itself saw of a tree."""

    tree: str = ""
    problems: list[str] = []  # none: the commit may be published
    setup: CommandResult | None = None  # only if it failed
    build: CommandResult | None = None
    tests: TestRun | None = None
    proof: Proof | None = None
    merged: str | None = None  # in place of a merge's proof: a verdict, in the product's words alone
    review: SelfReview | None = None
    lint: list[str] = []  # errors that the change adds
    caveats: list[str] = []  # what the sandbox lacked: a submodule, say, or the right toolchain

    @property
    def failure(self) -> CommandResult | None:
        results = (self.setup, self.build, self.tests.result if self.tests else None)
        return next((result for result in results if result and not result.ok), None)


class Wait(BaseModel):
    """What a run needs from a person: an answer, or approval of the plan, the diff or more steps."""

    kind: Literal["question", "plan", "diff", "steps"]
    hash: str  # of what is put to them. An approval must name it
    text: str  # the question, which is the model's; else why the run waits


class Approvals(BaseModel):
    """What people have approved so far."""

    paths: list[str] = []
    reasons: list[RiskReason] = []


class Guidance(BaseModel):
    """A person's answer or revision, worded for the model."""

    text: str
    revises: bool
    heard: bool = False


class FixAttempt(BaseModel):
    """A try at mending a failure."""

    hypothesis: str
    outcome: str

    def __str__(self) -> str:
        stop = "" if self.hypothesis.endswith((".", "?", "!")) else "."
        return f"{self.hypothesis}{stop} Result: {self.outcome}"


class AgentResult(BaseModel):
    status: Literal["solved", "failed", "planned", "already_done", "waiting"]
    reason: str | None = None
    cut_short: bool = False  # the model or the sandbox failed, so this says nothing about the task
    wait: Wait | None = None  # if waiting; see `waiting` for the ways on


class AgentState(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    task: AgentTask
    base: str
    facts: list[str] = []  # remembered from earlier runs on the repository
    # Also the commit's date, so that a resumed run makes the very same commit.
    started: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    phase: Phase = Phase.UNDERSTAND
    sandboxes: dict[str, str] = {}  # their identities by project, so that a resumed run keeps its images
    messages: list[Message] = []
    ending: AgentResult | None = None

    plan: Plan | None = None
    risk: Risk | None = None  # of the plan, then of the diff
    cleared: Approvals = Approvals()
    guidance: list[Guidance] = []
    replan: bool = False  # a person asked for a revision, and there is no new plan yet

    patch: bytes = b""
    earlier_patches: list[bytes] = []  # for undo, newest last
    intended: list[str] = []  # the files that the model has planned or edited
    byproducts: set[str] = set()  # new files and folders that the tests wrote
    edit_failed: bool = False  # in the model's last reply
    queried: list[str] = []  # what `finish` has asked about, and does not ask again
    reviews: int = 0  # times that review findings went back to the model

    actions: list[str] = []  # a line for each call
    attempts: list[FixAttempt] = []
    recent_calls: list[tuple[int, str]] = []  # the step and a digest
    recent_failures: list[tuple[int, str]] = []
    known_failures: list[str] = []  # tests that fail on the base
    failure_history: FailureHistory = Field(default_factory=FailureHistory)
    last_failure: CommandResult | None = None  # of set-up, the build or the tests

    template: str = ""  # the repository's, for pull requests
    description: Description | None = None
    learned: list[str] = []
    verification: Verification | None = None

    steps: int = 0  # replies from the model
    steps_granted_at: int = 0  # the step limit counts from here
    seconds: float = 0
    usage: Usage = Field(default_factory=Usage)

    @property
    def wait(self) -> Wait | None:
        return self.ending.wait if self.ending else None

    @property
    def merge(self) -> Merge | None:
        return self.task.follow_up.merge if self.task.follow_up else None

    @property
    def head(self) -> str:
        """The commit that the run's own follows."""
        return self.merge.head if self.merge else self.base

    def enter(self, phase: Phase | None) -> bool:
        """False if nothing changes. An edit made while debugging is still debugging."""
        if phase in (None, self.phase) or (phase, self.phase) == (Phase.IMPLEMENT, Phase.DEBUG):
            return False
        self.phase = phase or self.phase
        return True

    def pending_calls(self) -> list[ToolCall]:
        """The calls in the model's last reply that have no result yet."""
        for answered, message in enumerate(reversed(self.messages)):
            if not isinstance(message, ToolResult):
                return message.calls[answered:] if isinstance(message, AssistantMessage) else []
        return []
