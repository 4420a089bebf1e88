"""Builds the prompt for a batch, and works out how much of the diff one can hold."""

import json

from pullwright.config import Instruction, RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.globs import matches
from pullwright.model.messages import Message, System, User
from pullwright.model.schema import strict_schema
from pullwright.model.tokens import estimate
from pullwright.prompts import render
from pullwright.review.answers import Answer
from pullwright.review.change import Change
from pullwright.review.excerpts import Batch, heading
from pullwright.review.redaction import Redactor
from pullwright.review.skipping import is_withheld

# Models miss more as a diff grows, long before their window is full.
_MOST_TOKENS = 16_000
_LEAST_TOKENS = 200
_ABOUT_CHARACTERS = 4000
_NAMES_CHARACTERS = 1000
_LINE_CHARACTERS = 10_000


class Prompter:
    def __init__(self, change: Change, config: RepoConfig, redactor: Redactor, budget: int) -> None:
        self._whole_files = change.whole_files
        self._instructions = config.review.instructions
        self._redactor = redactor
        self._system = render("review/prompts/system.md")
        about = redactor.text(f"{change.title}\n\n{change.description}".strip())
        self._about = _shorten(about, min(_ABOUT_CHARACTERS, budget // 4))
        self._names_limit = min(_NAMES_CHARACTERS, budget // 10)
        files = [file for file in change.files if not is_withheld(file, config)]
        self._names = {file.path: heading(file, redactor) for file in files if not change.whole_files}

        fixed = self._system + json.dumps(strict_schema(Answer)) + self._user(files, "")
        free = budget - estimate(fixed) - self._names_limit
        self.room = min(max(free, _LEAST_TOKENS), _MOST_TOKENS)  # tokens of diff in a batch
        self.width = min(_LINE_CHARACTERS, self.room)  # characters of a line

    def messages(self, batch: Batch) -> list[Message]:
        files = [excerpt.source.file for excerpt in batch]
        diff = "\n\n".join(excerpt.text for excerpt in batch)
        return [System(text=self._system), User(text=self._user(files, diff))]

    def _user(self, files: list[FileDiff], diff: str) -> str:
        shown = {file.path for file in files}
        others = "\n".join(name for path, name in self._names.items() if path not in shown)
        return render(
            "review/prompts/batch.md",
            whole_files=self._whole_files,
            instructions=[
                Instruction(paths=instruction.paths, text=self._redactor.text(instruction.text))
                for instruction in self._instructions
                if any(matches(path, instruction.paths) for path in shown)
            ],
            about=self._about,
            others=_shorten(others, self._names_limit),
            diff=diff,
        )


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]} [and more]"
