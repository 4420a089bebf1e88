"""Bounds on the number of tokens in a text, for a model whose tokenizer is unknown."""

import re

# Tokenizers split at changes of case and kind, and some give each digit a token.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[0-9]|\n| {2,8}|[!-/:-@\[-`{-~]{1,2}|[^ ]")
_WORD = re.compile(r"[A-Za-z]+|[0-9]+")


def estimate(text: str) -> int:
    """Errs high for code and prose, so that what is sized by it fits. Random data can take more."""
    wide = len(text.encode(errors="replace")) - len(text)
    return max((_PIECE.subn("", text)[1] + wide // 4) * 11 // 10, -(-len(text) // 3))


def at_least(text: str) -> int:
    """Errs low: a token all but never spans two words."""
    return _WORD.subn("", text)[1] * 9 // 10
