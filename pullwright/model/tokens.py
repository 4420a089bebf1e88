"""Bounds on the number of tokens in a text, for a model whose tokenizer is unknown.

Shares the model's context window between the prompt and the answer.
"""

import re
from dataclasses import dataclass

from pullwright.model.errors import ApiError, ContextWindowExceeded

# Tokenizers split at changes of case and kind, and some give each digit a token.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[0-9]|\n| {2,8}|[!-/:-@\[-`{-~]{1,2}|[^ ]")
_WORD = re.compile(r"[A-Za-z]+|[0-9]+")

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
_MIN_OUTPUT_TOKENS = 256
_MAX_RESERVED_TOKENS = 25_000


def estimate_tokens(text: str) -> int:
    """Errs high for code and prose, so that what is sized by it fits. Random data can take more."""
    wide = len(text.encode(errors="replace")) - len(text)
    return max((_PIECE.subn("", text)[1] + wide // 4) * 11 // 10, -(-len(text) // 3))


def min_tokens(text: str) -> int:
    """Errs low: a token all but never spans two words."""
    return _WORD.subn("", text)[1] * 9 // 10


@dataclass
class ContextWindow:
    size: int

    @property
    def input_budget(self) -> int:
        return self.size - min(self.size // 4, _MAX_RESERVED_TOKENS)

    def room_after(self, prompt_tokens: int) -> int:
        """Some servers count the output cap toward the window, and some cut a long prompt in silence."""
        room = self.size - prompt_tokens
        if room < _MIN_OUTPUT_TOKENS:
            raise ContextWindowExceeded(
                f"The prompt (about {prompt_tokens} tokens) does not fit the model's window of {self.size}. "
                "Use a model with a larger window, and set PULLWRIGHT_MODEL_CONTEXT to it."
            )
        return room * 7 // 8  # the rest is for what the server's chat template adds

    def shrink(self, size: int) -> None:
        self.size = min(self.size, size)

    def learn(self, overflow: ApiError) -> None:
        if named := overflow.find(_NAMED_SIZE):
            self.shrink(int(named[1]))
