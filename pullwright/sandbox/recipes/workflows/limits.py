"""Bounds the work of reading workflows, which may be built to recurse or to expand without end."""

from dataclasses import dataclass, field
from time import thread_time
from typing import Any

from pullwright.workflows.files import walk

_MAX_SECONDS = 15  # of processor time, for all workflows together
_MAX_ITEMS = 3000  # the steps and statements of one job, with all that they reach
_MAX_TEXT_WORK = 10**7  # a text's length times its expressions, which is what finding their ends may take


class TooComplex(Exception):
    """A job cannot be read to its end. A part of it must not pass for the whole."""


@dataclass
class Budget:
    """What is left for reading one job."""

    deadline: float = field(default_factory=lambda: thread_time() + _MAX_SECONDS)
    items: int = _MAX_ITEMS

    def spend(self) -> None:
        """Count one item. Raises TooComplex if there is none left, or no time."""
        self.items -= 1
        if self.items < 0 or thread_time() > self.deadline:
            raise TooComplex


def check_size(document: Any) -> None:
    """Raise TooComplex if the expressions in a workflow or an action could take too long to find."""
    if (
        sum(len(text) * text.count("${{") for text in walk(document) if isinstance(text, str))
        > _MAX_TEXT_WORK
    ):
        raise TooComplex
