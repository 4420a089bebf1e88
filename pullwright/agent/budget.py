from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """The most that one run may use."""

    steps: int  # replies from the model
    seconds: int
    tokens: int
