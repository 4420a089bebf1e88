"""Tools that read and search the workspace without changing it."""

import asyncio
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import re2
from pydantic import Field

from pullwright.agent.context import AgentContext
from pullwright.agent.engines.builtin.tools import MAX_FILE_BYTES, Tool, ToolError, read_bytes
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

_MAX_MATCHES = 100
_MAX_MATCH_CHARACTERS = 240


class _IndexTool(Tool, tools.CodeTool):
    """A tool shared with the reviewer. Here it queries the current tree, including the agent's edits."""

    async def run(self, context: AgentContext) -> str:
        workspace = context.workspace
        code = Codebase.at(context.index, workspace.repo, workspace.tree, workspace.config)
        try:
            return await self.answer(code, context.result_limit)
        except PullwrightError as error:
            raise ToolError(str(error)) from None


class _SearchCode(tools.SearchCodeTool, _IndexTool):
    __doc__ = tools.SearchCodeTool.__doc__


class _FindSymbol(tools.FindSymbolTool, _IndexTool):
    __doc__ = tools.FindSymbolTool.__doc__


class _FindReferences(tools.FindReferencesTool, _IndexTool):
    __doc__ = tools.FindReferencesTool.__doc__


class _ReadFile(tools.ReadFileTool, Tool):
    __doc__ = tools.ReadFileTool.__doc__

    async def run(self, context: AgentContext) -> str:
        return await asyncio.to_thread(self._read, context.workspace, context.result_limit)

    def _read(self, workspace: Workspace, limit: int) -> str:
        """Read from the disk and not from git, so that installed packages can be read too."""
        text = decode(read_bytes(workspace, workspace.resolve(self.path)))
        return view_file(self.path, text, self.start_line, self.end_line, limit)


class _ListFiles(Tool):
    """List the files in a folder and its subfolders. Ignored files are left out."""

    function = "list_files"
    path: str = "."

    def target(self) -> str:
        return self.path

    async def run(self, context: AgentContext) -> str:
        files = await asyncio.to_thread(_files_under, context.workspace, self.path)
        return f"{count(len(files), 'file')}\n{list_paths(files, context.result_limit // 2)}"


class _Grep(Tool):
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
            globs = _expand_braces(self.glob) if self.glob else []
            matches("", globs)  # raises ValueError for an invalid glob
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ToolError(f"`pattern` is not valid RE2 ({reason}). To match ( itself, write \\(") from None
        except ValueError:
            raise ToolError("`glob` is not a valid pattern.") from None
        # One extra match shows whether there are more.
        search = islice(self._search(context.workspace, pattern, globs), _MAX_MATCHES + 1)
        found = await asyncio.to_thread(list, search)
        shown = rows_that_fit(found[:_MAX_MATCHES], context.result_limit)
        lines = [count(len(shown), "matching line"), *shown]
        if len(shown) < len(found):
            lines.append("[There are more. Narrow the pattern or the path.]")
        return "\n".join(lines)

    def _search(self, workspace: Workspace, pattern: Any, globs: list[str]) -> Iterator[str]:
        for path in _files_under(workspace, self.path):
            entry = workspace.files[path]
            is_regular_file = entry.mode.startswith("100")
            if not is_regular_file or entry.size > MAX_FILE_BYTES or (globs and not matches(path, globs)):
                continue
            for number, line in _matching_lines(workspace, path, pattern):
                yield f"{path}:{number}: {line[:_MAX_MATCH_CHARACTERS]}"


class _ShowDiff(Tool):
    """Show everything that you have changed, as it would be committed."""

    function = "show_diff"

    async def run(self, context: AgentContext) -> str:
        workspace = context.workspace
        lines = [f"{count(len(workspace.changes), 'file')} changed"]
        for file in workspace.changes:
            name = f"{file.old_path} -> {file.path}" if file.old_path else file.path
            lines.append(f"\n{file.status}: {name}")
            if is_private_change(file, workspace.config):
                continue
            for hunk in await _hunks(workspace, file):
                first_line = next((line.new for line in hunk.lines if line.new), 1)
                lines += [f"@@ line {first_line}", *masked_hunk_lines(hunk)]
        return "\n".join(lines)


READ_TOOLS = (_SearchCode, _FindSymbol, _FindReferences, _ReadFile, _ListFiles, _Grep, _ShowDiff)


def _files_under(workspace: Workspace, path: str) -> list[str]:
    if files := workspace.visible_files(workspace.relative(workspace.resolve(path))):
        return files
    raise ToolError(f"There are no files at {path}, or only ignored ones.")


def _expand_braces(glob: str) -> list[str]:
    """Expand a glob such as `*.{js,ts}`, which models write because other search tools allow it."""
    if not (braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob)):
        return [glob]
    prefix, suffix = glob[: braces.start()], glob[braces.end() :]
    if "{" in suffix:
        raise ToolError("`glob` may have only one {a,b}.")
    return [prefix + option.strip() + suffix for option in braces[1].split(",")]


def _matching_lines(workspace: Workspace, path: str, pattern: Any) -> Iterator[tuple[int, str]]:
    try:
        text = decode(read_bytes(workspace, workspace.resolve(path)))
    except (UsageError, OSError):
        return
    if "\0" in text or not any(pattern.search(line) for line in text.encode().splitlines()):
        return
    # Lines are matched again after masking, or a secret could be guessed a character at a time.
    for number, line in enumerate(masked_lines(text), 1):
        if pattern.search(line.encode()):
            yield number, line


async def _hunks(workspace: Workspace, file: FileDiff) -> tuple[Hunk, ...]:
    """Return a file's hunks, also for text that git takes for binary, such as UTF-16."""
    if file.kind != "binary":
        return file.hunks
    versions = file.versions(await workspace.repo.read_blobs(file.blobs))
    if not all(len(data) <= MAX_FILE_BYTES and is_text(file.path, data) for data in versions):
        return ()
    return await workspace.repo.diff_lines(*map(text_lines, versions))
