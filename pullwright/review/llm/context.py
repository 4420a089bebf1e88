"""The state that all of the model's passes over one change share."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pullwright.code.changed_files import ChangedFile, LineBlock, hunk_lines
from pullwright.code.file_kinds import is_test
from pullwright.config.models import Instruction, RepoConfig
from pullwright.gitignore import matches
from pullwright.prompts import render
from pullwright.review.findings import Finding, PassReport
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.llm.excerpts import SnippetReader
from pullwright.review.llm.tools import CodeTools, ToolLoop
from pullwright.review.redaction import Redactor
from pullwright.text import count, shorten, visible

if TYPE_CHECKING:
    from pullwright.model.client import Model

# In a small context window, each of these four is also limited to a share of the window.
_MAX_DESCRIPTION_CHARS = 4000
_MAX_ISSUE_CHARS = 2000
_MAX_CONVENTIONS_CHARS = 4000
_MAX_NOTES_CHARS = 2000

_MAX_MESSAGE_CHARS = 400
_MAX_CLAIM_BODY_CHARS = 1000


@dataclass(frozen=True)
class ReviewContext:
    """The inputs of a review, with the helpers that mask code, show it and talk to the model."""

    change: Change
    config: RepoConfig
    options: ReviewOptions
    files: list[ChangedFile]
    redactor: Redactor
    snippets: SnippetReader
    code_tools: CodeTools | None  # None if there is no repository or no index
    tool_loop: ToolLoop
    # What people wrote about the change, masked and shortened.
    description: str  # with the title
    issue: str
    conventions: str
    notes: str

    @classmethod
    async def create(
        cls,
        change: Change,
        config: RepoConfig,
        options: ReviewOptions,
        files: list[ChangedFile],
        model: "Model",
    ) -> "ReviewContext":
        description = f"{change.title}\n\n{change.description}".strip()
        notes = "\n".join(f"- {note}" for note in options.notes)
        redactor = await asyncio.to_thread(_make_redactor, files, f"{description}\n{options.issue}")
        code_tools = CodeTools.for_change(change, config, options, redactor)
        tool_loop = ToolLoop(model, code_tools)
        budget = tool_loop.prompt_budget

        async def prepare(text: str, limit: int) -> str:
            return shorten(await asyncio.to_thread(redactor.mask, text.strip()), limit)

        return cls(
            change=change,
            config=config,
            options=options,
            files=files,
            redactor=redactor,
            snippets=SnippetReader(change, config, files, redactor),
            code_tools=code_tools,
            tool_loop=tool_loop,
            description=await prepare(description, min(_MAX_DESCRIPTION_CHARS, budget // 4)),
            issue=await prepare(options.issue, min(_MAX_ISSUE_CHARS, budget // 10)),
            conventions=await prepare(options.instructions, min(_MAX_CONVENTIONS_CHARS, budget // 6)),
            notes=await prepare(notes, min(_MAX_NOTES_CHARS, budget // 10)),
        )

    def background(self, paths: set[str]) -> str:
        """Render what people wrote about the change, and the config's instructions for these paths."""
        instructions = [
            Instruction(paths=instruction.paths, text=self.redactor.mask(instruction.text))
            for instruction in self.config.review.instructions
            if any(matches(path, instruction.paths) for path in paths)
        ]
        return render(
            "review/prompts/background.md",
            instructions=instructions,
            description=self.description,
            issue=self.issue,
            conventions=self.conventions,
            notes=self.notes,
        )

    def describe_claim(self, finding: Finding) -> str:
        """Word a finding as a claim for a later pass to check."""
        if finding.file_level:
            lines = "no line given"
        elif finding.start_line:
            lines = f"lines {finding.start_line}-{finding.line}"
        else:
            lines = f"line {finding.line}"
        if finding.side == "LEFT":
            lines = f"removed {lines}"
        path, body = visible(self.one_line(finding.path)), self.one_line(finding.body, _MAX_CLAIM_BODY_CHARS)
        return f"{path}, {lines}: {finding.title}\n{body}"

    def one_line(self, text: object, limit: int = _MAX_MESSAGE_CHARS) -> str:
        """Make an error or the model's words safe to store and show: masked, on one line, and short."""
        line = " ".join(self.redactor.mask(str(text)).split())
        return line if len(line) <= limit else f"{line[: limit - 4]} ..."

    def tool_report(self) -> PassReport | None:
        """Report on the model's use of the code index, if there is anything to say."""
        calls = self.tool_loop.tool_calls
        if self.code_tools and self.code_tools.failure:
            note = f"The code index failed: {self.one_line(self.code_tools.failure).rstrip('.')}."
            return PassReport(name="context", state="partly ran" if calls > 1 else "did not run", note=note)
        if calls:
            return PassReport(
                name="context", state="ran", note=f"The model made {count(calls, 'tool call')}."
            )
        if self.tool_loop.tools_unsupported:
            note = "The model does not support tool calls, so it could not look up other code."
            return PassReport(name="context", state="did not run", note=note)
        return None


def _make_redactor(files: list[ChangedFile], prose: str) -> Redactor:
    code = [block for file in files if not is_test(file.path) for block in file.new + file.old]
    code += [block for file in files for block in _kubernetes_secret_blocks(file)]
    tests = [block for file in files if is_test(file.path) for block in file.new + file.old]
    return Redactor(code, prose, tests)


def _kubernetes_secret_blocks(changed: ChangedFile) -> list[LineBlock]:
    """Return a Kubernetes Secret's hunks under their heading, since a patch may show nothing else of it."""
    hunks = (hunk for hunk in changed.diff.hunks if hunk.section.strip() == "stringData:")
    sides = (hunk_lines(hunk, side) for hunk in hunks for side in ("LEFT", "RIGHT"))
    return [LineBlock(1, ["stringData:", *lines.values()]) for lines in sides]
