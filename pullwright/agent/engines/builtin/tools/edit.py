"""Tools that change files. Each call is atomic: it makes all of its edits, or none."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from pullwright.agent.context import AgentContext
from pullwright.agent.engines.builtin.document import TextDocument, excerpt
from pullwright.agent.engines.builtin.tools import (
    Tool,
    ToolError,
    missing_file_error,
    read_bytes,
    resolve_writable,
)
from pullwright.agent.state import Phase
from pullwright.agent.workspace import Workspace
from pullwright.code.syntax import find_new_syntax_error
from pullwright.errors import UsageError
from pullwright.text import count, decode

_EditResult = tuple[str, list[Path]]  # the message for the model, and the files that changed


class _EditTool(Tool):
    phase = Phase.IMPLEMENT
    needs_plan = True

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        message, files = await asyncio.to_thread(self._edit, workspace)
        names = [workspace.relative(file) for file in files]
        await context.record_changes(*names)
        notes = [
            f"A .gitignore or a submodule covers {name}, so it will not be in the commit."
            for name in names
            if name not in workspace.files and os.path.lexists(workspace.root / name)
        ]
        # Lint only after a reply's last edit. Before that, a new import may still be unused.
        if not any(call.name in _EDIT_TOOL_NAMES for call in state.pending_calls()[1:]):
            notes.append(await context.linter.report(workspace, state, only_if_quick=True))
        return "\n".join(filter(None, [message, *notes]))

    @abstractmethod
    def _edit(self, workspace: Workspace) -> _EditResult:
        """Change the files. This blocks, and runs in a thread."""


class _SingleFileTool(_EditTool):
    path: str

    def target(self) -> str:
        return self.path


class _CreateFile(_SingleFileTool):
    """Create a new file, and any missing parent folders."""

    function = "create_file"
    content: str

    def _edit(self, workspace: Workspace) -> _EditResult:
        batch = _EditBatch(workspace)
        return batch.commit(batch.create(self.path, self.content))


class _ReplaceText(_SingleFileTool):
    """Replace one piece of text in a file."""

    function = "replace_text"
    old: str = Field(description="The exact text, without line numbers. It must occur only once.")
    new: str

    def _edit(self, workspace: Workspace) -> _EditResult:
        batch = _EditBatch(workspace)
        with batch.edit(self.path) as document:
            message = document.replace(self.old, self.new)
        return batch.commit(message)


class _InsertLines(_SingleFileTool):
    """Insert whole lines into a file."""

    function = "insert_lines"
    after_line: int = Field(description="The number of the line to insert after; 0 for the top of the file.")
    text: str

    def _edit(self, workspace: Workspace) -> _EditResult:
        batch = _EditBatch(workspace)
        with batch.edit(self.path) as document:
            message = document.insert(self.after_line, self.text)
        return batch.commit(message)


# One edit of an `edit_files` call. A docstring here would be sent to the model.
class _Replacement(BaseModel):
    path: str
    old: str | None = Field(description="As for replace_text. Null to create the file.")
    new: str | None = Field(description="Null, with a null `old`, to delete the file.")

    def add_to(self, batch: "_EditBatch") -> str:
        if not self.old:
            return batch.delete(self.path) if self.new is None else batch.create(self.path, self.new)
        if self.new is None:
            raise ToolError("`new` is null. To remove `old`, give an empty string.")
        with batch.edit(self.path) as document:
            return document.replace(self.old, self.new)


class _EditFiles(_EditTool):
    """Make several edits, in order, in any files: all of them, or none if one fails."""

    function = "edit_files"
    edits: list[_Replacement]
    # A grammar can lag behind its language, and a fixture may be broken on purpose.
    force: bool = Field(False, description="Only for valid code that was refused as a syntax error.")

    def target(self) -> str:
        return ", ".join(dict.fromkeys(edit.path for edit in self.edits))

    def _edit(self, workspace: Workspace) -> _EditResult:
        if not self.edits:
            raise ToolError("`edits` is empty.")
        batch, messages = _EditBatch(workspace), [f"Made {count(len(self.edits), 'edit')}."]
        for number, edit in enumerate(self.edits, 1):
            try:
                messages.append(edit.add_to(batch))
            except UsageError as error:
                raise ToolError(f"Nothing was changed. Edit {number}, in {edit.path}: {error}") from None
        return batch.commit("\n".join(messages), force=self.force)


class _DeleteFile(_SingleFileTool):
    """Delete a file."""

    function = "delete_file"

    def _edit(self, workspace: Workspace) -> _EditResult:
        file = _resolve_existing_file(workspace, self.path)
        file.unlink()
        return f"Deleted {self.path}.", [file]


class _RenameFile(_SingleFileTool):
    """Rename or move a file."""

    function = "rename_file"
    new_path: str

    def _edit(self, workspace: Workspace) -> _EditResult:
        source = _resolve_existing_file(workspace, self.path)
        destination = resolve_writable(workspace, self.new_path, follow_links=False)
        if os.path.lexists(destination):
            raise ToolError(f"{self.new_path} exists.")
        _make_parent_folders(workspace, destination)
        source.rename(destination)
        return f"Renamed {self.path} to {self.new_path}.", [source, destination]


class _Undo(Tool):
    """Undo your last change to the files, whether an edit or a command made it. Repeat to go further back."""

    function = "undo"
    all: bool = Field(False, description="Undo every change.")

    def target(self) -> str:
        return "all" if self.all else ""

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        if self.all and (state.patch or workspace.nested_repos):
            await workspace.restore(b"")
            await context.record_changes()
            return "All changes are undone. One more undo would bring them back."
        if self.all or not (state.earlier_patches or workspace.nested_repos):
            if state.patch:
                raise ToolError("No earlier step is remembered. Pass all=true to undo every change.")
            raise ToolError("There is nothing to undo.")
        if not workspace.nested_repos:  # a nested repository is in no patch, so restoring alone removes it
            state.patch = state.earlier_patches.pop()
        await workspace.restore(state.patch)
        return f"Undone. Still changed: {', '.join(file.path for file in workspace.changes) or 'nothing'}."


EDIT_TOOLS = (_CreateFile, _ReplaceText, _InsertLines, _EditFiles, _DeleteFile, _RenameFile, _Undo)
_EDIT_TOOL_NAMES = {tool.function for tool in EDIT_TOOLS if tool is not _Undo}


class _EditBatch:
    """Edits to files, held in memory until all are valid. Each one returns a message for the model."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # Contents by real path, so that two names for one file share an entry. None means no file.
        self._before: dict[Path, bytes | None] = {}
        self._after: dict[Path, bytes | None] = {}

    def create(self, path: str, content: str) -> str:
        file = resolve_writable(self._workspace, path)
        exists = self._after[file] is not None if file in self._after else file.exists()
        if exists:
            raise ToolError(f"{path} exists. Change it with replace_text, or delete it first.")
        self._before.setdefault(file, None)
        self._after[file] = content.encode(errors="replace")
        return f"Created {path}."

    def delete(self, path: str) -> str:
        file = resolve_writable(self._workspace, path, follow_links=False)
        if file.is_symlink():
            raise ToolError(f"{path} is a link. Use delete_file.")
        self._read(file)
        self._after[file] = None
        return f"Deleted {path}."

    @contextmanager
    def edit(self, path: str) -> Iterator[TextDocument]:
        file = resolve_writable(self._workspace, path)
        document = TextDocument(path, self._read(file))
        yield document
        self._after[file] = document.data

    def commit(self, message: str, *, force: bool = False) -> _EditResult:
        """Write the edits to disk. Unless `force` is set, refuse them if together they add a syntax error."""
        if errors := "\nand ".join(self._new_syntax_errors()):
            if not force:
                raise ToolError(
                    f"Nothing was changed, as there would be {errors}\n"
                    "If it takes several edits to be valid again, make them in one edit_files call. "
                    "If the code is valid as it is, or is meant to be invalid, use edit_files "
                    "with force=true."
                )
            message += f"\nThe parser sees {errors}"
        self._write()
        return message, list(self._after)

    def _read(self, file: Path) -> bytes:
        if file not in self._after:
            self._before[file] = self._after[file] = read_bytes(self._workspace, file)
        if (data := self._after[file]) is None:
            raise ToolError(f"An earlier edit deletes {self._workspace.relative(file)}.")
        return data

    def _new_syntax_errors(self) -> Iterator[str]:
        for file, after in self._after.items():
            name, before = self._workspace.relative(file), self._before[file] or b""
            if after and (error := find_new_syntax_error(name, decode(before), decode(after))):
                where = f"{name} at line {error.line}, column {error.column}"
                yield f"a syntax error in {where}:\n{excerpt(after, error.line, error.line)}"

    def _write(self) -> None:
        """Write each file in place, which keeps its mode. If one write fails, roll back the earlier ones."""
        with ExitStack() as rollback:
            # Deletions come last, as a file that is put back would have lost its mode.
            for file, data in sorted(self._after.items(), key=lambda entry: entry[1] is None):
                for folder in _make_parent_folders(self._workspace, file):
                    rollback.callback(folder.rmdir)
                rollback.callback(_write_or_delete, file, self._before[file])
                _write_or_delete(file, data)
            rollback.pop_all()


def _write_or_delete(file: Path, data: bytes | None) -> None:
    if data is None:
        file.unlink(missing_ok=True)
    else:
        file.write_bytes(data)


def _make_parent_folders(workspace: Workspace, file: Path) -> list[Path]:
    """Create the missing folders above a file, and return them, outermost first."""
    missing = [folder for folder in reversed(file.parents) if not folder.exists()]
    nearest_existing = file.parents[len(missing)]
    if not nearest_existing.is_dir():
        raise ToolError(f"{workspace.relative(nearest_existing)} is a file, so nothing can go inside it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return missing


def _resolve_existing_file(workspace: Workspace, path: str) -> Path:
    file = resolve_writable(workspace, path, follow_links=False)
    if not os.path.lexists(file):
        raise missing_file_error(workspace, workspace.relative(file))
    if file.is_dir() and not file.is_symlink():
        raise ToolError(f"{path} is a folder. Name each file, or use run_command.")
    return file
