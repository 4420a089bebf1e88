"""All that the model's passes over one change share."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pullwright.code.changed_files import ChangedFile, LineBlock, hunk_lines
from pullwright.code.file_kinds import is_test
from pullwright.config.models import Instruction, RepoConfig
from pullwright.gitignore import matches
from pullwright.prompts import render
from pullwright.review.findings import Finding
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.llm.excerpts import SnippetReader
from pullwright.review.llm.tools import CodeTools, ToolLoop
from pullwright.review.redaction import Redactor
from pullwright.text import shorten, visible

if TYPE_CHECKING:
    from pullwright.model.client import Model

# In characters. Each is also held to a share of a small window.
_ABOUT = 4000
_ISSUE = 2000
_CONVENTIONS = 4000
_NOTES = 2000
_ERROR = 400
_CLAIM = 1000


@dataclass(frozen=True)
class ReviewContext:
    change: Change
    config: RepoConfig
    options: ReviewOptions
    sources: list[ChangedFile]
    redactor: Redactor
    files: SnippetReader
    context: CodeTools | None
    inquiry: ToolLoop
    texts: dict[str, str]  # masked and cut to size, by their names in the template

    @classmethod
    async def open(
        cls,
        change: Change,
        config: RepoConfig,
        options: ReviewOptions,
        sources: list[ChangedFile],
        model: "Model",
    ) -> "ReviewContext":
        code = [block for each in sources if not is_test(each.path) for block in each.new + each.old]
        tests = (block for each in sources if is_test(each.path) for block in each.new + each.old)
        code += [block for each in sources for block in _under_sections(each)]
        about = f"{change.title}\n\n{change.description}".strip()
        redactor = await asyncio.to_thread(Redactor, code, f"{about}\n{options.issue}", tests)
        context = CodeTools.of(change, config, options, redactor)
        inquiry = ToolLoop(model, context)
        budget = inquiry.budget
        limited = {
            "about": (about, min(_ABOUT, budget // 4)),
            "issue": (options.issue, min(_ISSUE, budget // 10)),
            "conventions": (options.instructions, min(_CONVENTIONS, budget // 6)),
            "notes": ("\n".join(f"- {note}" for note in options.notes), min(_NOTES, budget // 10)),
        }
        texts = {
            name: shorten(await asyncio.to_thread(redactor.text, text.strip()), limit)
            for name, (text, limit) in limited.items()
        }
        files = SnippetReader(change, config, sources, redactor)
        return cls(change, config, options, sources, redactor, files, context, inquiry, texts)

    def background(self, paths: set[str]) -> str:
        """What people have said of the change, and of how these files are to be reviewed."""
        instructions = [
            Instruction(paths=instruction.paths, text=self.redactor.text(instruction.text))
            for instruction in self.config.review.instructions
            if any(matches(path, instruction.paths) for path in paths)
        ]
        return render("review/prompts/background.md", instructions=instructions, **self.texts)

    def claim(self, finding: Finding) -> str:
        """A finding as it is put to the model again."""
        lines = f"lines {finding.start_line}-{finding.line}" if finding.start_line else f"line {finding.line}"
        if finding.file_level:
            lines = "no line given"
        place = f"{visible(self.line(finding.path))}, {'removed ' * (finding.side == 'LEFT')}{lines}"
        return f"{place}: {finding.title}\n{self.line(finding.body, _CLAIM)}"

    def line(self, text: object, limit: int = _ERROR) -> str:
        """An error's or the model's words, fit to keep: masked, on one line, and short."""
        words = " ".join(self.redactor.text(str(text)).split())
        return words if len(words) <= limit else f"{words[: limit - 4]} ..."


def _under_sections(source: ChangedFile) -> list[LineBlock]:
    """Return a Kubernetes Secret's hunks below their heading, since a patch may show no more of it."""
    hunks = (hunk for hunk in source.file.hunks if hunk.section.strip() == "stringData:")
    sides = (hunk_lines(hunk, side) for hunk in hunks for side in ("LEFT", "RIGHT"))
    return [LineBlock(1, ["stringData:", *lines.values()]) for lines in sides]
