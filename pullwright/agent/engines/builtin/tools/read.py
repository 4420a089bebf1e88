"""Tools that look and change nothing."""

import asyncio
import re
from collections.abc import Iterator
from typing import Any

import re2
from pydantic import Field

from pullwright.agent.engines.builtin.tools.base import (
    MAX_FILE_BYTES,
    AgentContext,
    Tool,
    ToolError,
    locate,
    read_bytes,
    relative,
    visible_files,
)
from pullwright.agent.workspace import Workspace
from pullwright.code import tools
from pullwright.code.codebase import Codebase
from pullwright.code.snippets import list_paths, masked_hunk_lines, masked_lines, rows_that_fit, view_file
from pullwright.errors import PullwrightError, UsageError
from pullwright.git.diff import FileDiff, Hunk, text_lines
from pullwright.gitignore import matches
from pullwright.patterns import compile_re2
from pullwright.privacy import is_private_change
from pullwright.review.inputs import is_text
from pullwright.text import count, decode, encodable

_MOST_MATCHES = 100


class _Lookup(Tool, tools.CodeTool):
    """Asks the index about the tree as it is now, the agent's edits included."""

    async def run(self, context: AgentContext) -> str:
        workspace = context.workspace
        code = Codebase.at(context.index, workspace.repo, workspace.tree, workspace.config)
        try:
            return await self.answer(code, context.result_limit)
        except PullwrightError as error:
            raise ToolError(str(error)) from None


class SearchCode(tools.SearchCodeTool, _Lookup):
    __doc__ = tools.SearchCodeTool.__doc__


class FindSymbol(tools.FindSymbolTool, _Lookup):
    __doc__ = tools.FindSymbolTool.__doc__


class FindReferences(tools.FindReferencesTool, _Lookup):
    __doc__ = tools.FindReferencesTool.__doc__


class ReadFile(tools.ReadFileTool, Tool):
    __doc__ = tools.ReadFileTool.__doc__

    async def run(self, context: AgentContext) -> str:
        return await asyncio.to_thread(self._read, context)

    def _read(self, context: AgentContext) -> str:
        """From the disk, which also has the installed packages."""
        text = decode(read_bytes(context.workspace, locate(context.workspace, self.path)))
        try:
            return view_file(self.path, text, self.start_line, self.end_line, context.result_limit)
        except UsageError as error:
            raise ToolError(str(error)) from None


class ListFiles(Tool):
    """List the files in a folder and below it. Ignored files are left out."""

    function = "list_files"
    path: str = "."

    def target(self) -> str:
        return self.path

    async def run(self, context: AgentContext) -> str:
        files = await asyncio.to_thread(_files_under, context.workspace, self.path)
        return f"{count(len(files), 'file')}\n{list_paths(files, context.result_limit // 2)}"


class Grep(Tool):
    """Search the repository's files for lines that match a regular expression."""

    function = "grep"
    pattern: str = Field(description="RE2 syntax, so no lookaround. Start with (?i) to ignore case.")
    path: str = Field(".", description="The file or folder to search.")
    glob: str | None = Field(None, description="Search only files that match, such as *.py.")

    def target(self) -> str:
        return self.pattern

    async def run(self, context: AgentContext) -> str:
        try:
            pattern = compile_re2(encodable(self.pattern))
            globs = _expanded(self.glob) if self.glob else []
            matches("", globs)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ToolError(f"`pattern` is not valid RE2 ({reason}). To match ( itself, write \\(") from None
        except ValueError:
            raise ToolError("`glob` is not a valid pattern.") from None
        found = await asyncio.to_thread(list, self._search(context.workspace, pattern, globs))
        rows = rows_that_fit(found[:_MOST_MATCHES], context.result_limit)
        more = ["[There are more. Narrow the pattern or the path.]"] if len(rows) < len(found) else []
        return "\n".join([count(len(rows), "matching line"), *rows, *more])

    def _search(self, workspace: Workspace, pattern: Any, globs: list[str]) -> Iterator[str]:
        total = 0
        for path in _files_under(workspace, self.path):
            entry = workspace.files[path]
            if not entry.mode.startswith("100") or entry.size > MAX_FILE_BYTES:
                continue
            if globs and not matches(path, globs):
                continue
            for number, line in _matching_lines(workspace, path, pattern):
                yield f"{path}:{number}: {line[:240]}"
                if (total := total + 1) > _MOST_MATCHES:
                    return


class ShowDiff(Tool):
    """Show all that you have changed, as it would be committed."""

    function = "show_diff"

    async def run(self, context: AgentContext) -> str:
        workspace = context.workspace
        rows = [f"{count(len(workspace.changes), 'file')} changed"]
        for file in workspace.changes:
            rows.append(f"\n{file.status}: {f'{file.old_path} -> ' if file.old_path else ''}{file.path}")
            if not is_private_change(file, workspace.config):
                for hunk in await _hunks(workspace, file):
                    rows.append(f"@@ line {next((line.new for line in hunk.lines if line.new), 1)}")
                    rows += masked_hunk_lines(hunk)
        return "\n".join(rows)


READING_TOOLS = (SearchCode, FindSymbol, FindReferences, ReadFile, ListFiles, Grep, ShowDiff)


async def _hunks(workspace: Workspace, file: FileDiff) -> tuple[Hunk, ...]:
    """Git gives none for a file in UTF-16."""
    if file.kind != "binary":
        return file.hunks
    versions = file.versions(await workspace.repo.read_blobs(file.blobs))
    if not all(len(data) <= MAX_FILE_BYTES and is_text(file.path, data) for data in versions):
        return ()
    return await workspace.repo.diff_lines(*map(text_lines, versions))


def _expanded(glob: str) -> list[str]:
    """Models write `*.{js,ts}`, as other search tools allow."""
    if not (choice := re.search(r"\{([^{}]*,[^{}]*)\}", glob)):
        return [glob]
    before, after = glob[: choice.start()], glob[choice.end() :]
    if "{" in after:
        raise ToolError("`glob` may hold only one {a,b}.")
    return [before + option.strip() + after for option in choice[1].split(",")]


def _files_under(workspace: Workspace, path: str) -> list[str]:
    if files := visible_files(workspace, relative(workspace, locate(workspace, path))):
        return files
    raise ToolError(f"There are no files at {path}, or only ignored ones.")


def _matching_lines(workspace: Workspace, path: str, pattern: Any) -> Iterator[tuple[int, str]]:
    try:
        text = decode(read_bytes(workspace, locate(workspace, path)))
    except (ToolError, OSError):
        return
    if "\0" not in text and any(pattern.search(line) for line in text.encode().splitlines()):
        # Matched again after masking, or a secret could be guessed a character at a time.
        lines = enumerate(masked_lines(text), 1)
        yield from ((number, line) for number, line in lines if pattern.search(line.encode()))
