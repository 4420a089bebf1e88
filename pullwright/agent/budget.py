from dataclasses import dataclass

MIN_CONTEXT_WINDOW = 8192  # tokens; the instructions and functions alone take half of it


@dataclass(frozen=True)
class AgentBudget:
    """The most that one run may use."""

    steps: int  # replies from the model
    seconds: int
    tokens: int
