"""The limits of an agent run. This module imports nothing of the agent, so that settings load quickly."""

from dataclasses import dataclass

MIN_CONTEXT_WINDOW = 8192  # tokens; the system prompt and the tool definitions alone take half of it


@dataclass(frozen=True)
class AgentBudget:
    """The most that one run may use."""

    steps: int  # replies from the model
    seconds: int
    tokens: int
