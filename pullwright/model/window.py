"""Shares the model's context window between the prompt and the answer."""

from dataclasses import dataclass

from pullwright.model.errors import Overflow
from pullwright.model.rejection import Rejection

# What stands before the size in each server's message. A limit by the minute bounds a request as well.
_BEFORE_SIZE = (
    r"maximum context length is ",
    r"n_ctx=",
    r"context size \(",
    r"tokens allowed \(",
    r"tokens > ",
    r"context limit: \d+ \+ \d+ > ",
    r"\bLimit:? ",
)
_NAMED_SIZE = rf"(?:{'|'.join(_BEFORE_SIZE)})(\d{{4,9}})\b"
_SHORTEST_ANSWER = 256
_MOST_RESERVED = 25_000


@dataclass
class Window:
    size: int

    @property
    def input_budget(self) -> int:
        return self.size - min(self.size // 4, _MOST_RESERVED)

    def room_after(self, prompt_tokens: int) -> int:
        """Some servers count the output cap toward the window, and some cut a long prompt in silence."""
        room = self.size - prompt_tokens
        if room < _SHORTEST_ANSWER:
            raise Overflow(
                f"The prompt (about {prompt_tokens} tokens) does not fit the model's window of {self.size}. "
                "Use a model with a larger window, and set PULLWRIGHT_MODEL_CONTEXT to it."
            )
        return room * 7 // 8  # the rest is for what the server's chat template adds

    def shrink(self, size: int) -> None:
        self.size = min(self.size, size)

    def learn(self, overflow: Rejection) -> None:
        if named := overflow.find(_NAMED_SIZE):
            self.shrink(int(named[1]))
