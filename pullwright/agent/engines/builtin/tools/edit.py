"""Changes to files, held in memory until all are known to be good.

Tools that change files.
"""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from pullwright.agent.engines.builtin.document import TextDocument, excerpt
from pullwright.agent.engines.builtin.tools.base import (
    AgentContext,
    Tool,
    ToolError,
    locate_for_change,
    make_folders,
    no_such_file,
    read_bytes,
    relative,
)
from pullwright.agent.state import Phase
from pullwright.agent.workspace import Workspace
from pullwright.code.syntax import find_new_syntax_error
from pullwright.errors import UsageError
from pullwright.text import count, decode


class EditBatch:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # By real path, so that two names for one file are one entry. None is no file.
        self._before: dict[Path, bytes | None] = {}
        self._after: dict[Path, bytes | None] = {}

    def create(self, path: str, content: str) -> str:
        file = locate_for_change(self._workspace, path)
        exists = self._after[file] is not None if file in self._after else file.exists()
        if exists:
            raise ToolError(f"{path} exists. Change it with replace_text, or delete it first.")
        self._before.setdefault(file, None)
        self._after[file] = content.encode(errors="replace")
        return f"Created {path}."

    def delete(self, path: str) -> str:
        file = locate_for_change(self._workspace, path, follow=False)
        if file.is_symlink():
            raise ToolError(f"{path} is a link. Use delete_file.")
        self._read(file)
        self._after[file] = None
        return f"Deleted {path}."

    @contextmanager
    def edit(self, path: str) -> Iterator[TextDocument]:
        file = locate_for_change(self._workspace, path)
        document = TextDocument(path, self._read(file))
        yield document
        self._after[file] = document.data

    def syntax_errors(self) -> list[str]:
        """Those that the changes add, taken together."""
        errors = []
        for file, after in self._after.items():
            name = relative(self._workspace, file)
            if after and (
                place := find_new_syntax_error(name, decode(self._before[file] or b""), decode(after))
            ):
                where = f"{name} at line {place.line}, column {place.column}"
                errors.append(f"a syntax error in {where}:\n{excerpt(after, place.line, place.line)}")
        return errors

    def write(self) -> list[Path]:
        """In place, which keeps each file's mode. If one fails, those before it are put back."""
        with ExitStack() as way_back:
            # Deletions come last, as a file that is put back would have lost its mode.
            for file, data in sorted(self._after.items(), key=lambda entry: entry[1] is None):
                for folder in make_folders(self._workspace, file):
                    way_back.callback(folder.rmdir)
                way_back.callback(_store, file, self._before[file])
                _store(file, data)
            way_back.pop_all()
        return list(self._after)

    def _read(self, file: Path) -> bytes:
        if file not in self._after:
            self._before[file] = self._after[file] = read_bytes(self._workspace, file)
        if (data := self._after[file]) is None:
            raise ToolError(f"An earlier edit deletes {relative(self._workspace, file)}.")
        return data


def _store(file: Path, data: bytes | None) -> None:
    if data is None:
        file.unlink(missing_ok=True)
    else:
        file.write_bytes(data)


class _Change(Tool):
    phase = Phase.IMPLEMENT
    needs_plan = True

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        result, files = await asyncio.to_thread(self._change, workspace)
        names = [relative(workspace, file) for file in files]
        await context.record_changes(*names)
        notes = [
            f"A .gitignore or a submodule covers {name}, so it will not be in the commit."
            for name in names
            if name not in workspace.files and os.path.lexists(workspace.root / name)
        ]
        # Between the edits of one reply, a new import is still unused.
        if not any(call.name in _EDIT_TOOL_NAMES for call in state.pending_calls()[1:]):
            notes.append(await context.linter.report(workspace, state, if_quick=True))
        return "\n".join(filter(None, [result, *notes]))

    @abstractmethod
    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        """What to tell the model, and the files that changed."""


class _FileChange(_Change):
    path: str

    def target(self) -> str:
        return self.path


class CreateFile(_FileChange):
    """Create a new file, and the folders above it."""

    function = "create_file"
    content: str

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        draft = EditBatch(workspace)
        return _saved(draft, draft.create(self.path, self.content))


class ReplaceText(_FileChange):
    """Replace one piece of text in a file."""

    function = "replace_text"
    old: str = Field(description="The exact text, without line numbers. It must occur only once.")
    new: str

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        draft = EditBatch(workspace)
        with draft.edit(self.path) as document:
            result = document.replace(self.old, self.new)
        return _saved(draft, result)


class InsertLines(_FileChange):
    """Insert whole lines into a file."""

    function = "insert_lines"
    after_line: int = Field(description="The number of the line to insert after; 0 for the top of the file.")
    text: str

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        draft = EditBatch(workspace)
        with draft.edit(self.path) as document:
            result = document.insert(self.after_line, self.text)
        return _saved(draft, result)


class Replacement(BaseModel):
    path: str
    old: str | None = Field(description="As for replace_text. Null to create the file.")
    new: str | None = Field(description="Null, with a null `old`, to delete the file.")

    def add_to(self, draft: EditBatch) -> str:
        if not self.old:
            return draft.delete(self.path) if self.new is None else draft.create(self.path, self.new)
        if self.new is None:
            raise ToolError("`new` is null. To remove `old`, give an empty string.")
        with draft.edit(self.path) as document:
            return document.replace(self.old, self.new)


class EditFiles(_Change):
    """Make several edits, in order, in any files: all of them, or none if one fails."""

    function = "edit_files"
    edits: list[Replacement]
    force: bool = Field(False, description="Only for valid code that was refused as a syntax error.")

    def target(self) -> str:
        return ", ".join(dict.fromkeys(edit.path for edit in self.edits))

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        if not self.edits:
            raise ToolError("`edits` is empty.")
        draft, results = EditBatch(workspace), [f"Made {count(len(self.edits), 'edit')}."]
        for number, edit in enumerate(self.edits, 1):
            try:
                results.append(edit.add_to(draft))
            except UsageError as error:
                raise ToolError(f"Nothing was changed. Edit {number}, in {edit.path}: {error}") from None
        return _saved(draft, "\n".join(results), self.force)


class DeleteFile(_FileChange):
    """Delete a file."""

    function = "delete_file"

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        file = _existing_file(workspace, self.path)
        file.unlink()
        return f"Deleted {self.path}.", [file]


class RenameFile(_FileChange):
    """Rename or move a file."""

    function = "rename_file"
    new_path: str

    def _change(self, workspace: Workspace) -> tuple[str, list[Path]]:
        source = _existing_file(workspace, self.path)
        target = locate_for_change(workspace, self.new_path, follow=False)
        if os.path.lexists(target):
            raise ToolError(f"{self.new_path} exists.")
        make_folders(workspace, target)
        source.rename(target)
        return f"Renamed {self.path} to {self.new_path}.", [source, target]


class Undo(Tool):
    """Take back your last change to the files, whether an edit or a command made it. Repeat to go further."""

    function = "undo"
    all: bool = Field(False, description="Take back every change.")

    def target(self) -> str:
        return "all" if self.all else ""

    async def run(self, context: AgentContext) -> str:
        state, workspace = context.state, context.workspace
        if self.all and (state.patch or workspace.nested):
            await workspace.restore(b"")
            await context.record_changes()
            return "All changes are undone. One more undo would bring them back."
        if self.all or not (state.earlier_patches or workspace.nested):
            more = "No earlier step is remembered. Pass all=true to take back every change."
            raise ToolError(more if state.patch else "There is nothing to undo.")
        if not workspace.nested:
            state.patch = state.earlier_patches.pop()
        await workspace.restore(state.patch)
        return f"Undone. Still changed: {', '.join(file.path for file in workspace.changes) or 'nothing'}."


EDITING_TOOLS = (CreateFile, ReplaceText, InsertLines, EditFiles, DeleteFile, RenameFile, Undo)
_EDIT_TOOL_NAMES = {tool.function for tool in EDITING_TOOLS if tool is not Undo}


def _saved(draft: EditBatch, result: str, force: bool = False) -> tuple[str, list[Path]]:
    errors = "\nand ".join(draft.syntax_errors())
    if errors and not force:
        raise ToolError(
            f"Nothing was changed, as there would be {errors}\n"
            "If it takes several edits to be valid again, make them in one edit_files call. "
            "If the code is valid as it is, or is meant to be invalid, use edit_files with force=true."
        )
    return f"{result}\nThe parser sees {errors}" if errors else result, draft.write()


def _existing_file(workspace: Workspace, path: str) -> Path:
    file = locate_for_change(workspace, path, follow=False)
    if not os.path.lexists(file):
        raise no_such_file(workspace, relative(workspace, file))
    if file.is_dir() and not file.is_symlink():
        raise ToolError(f"{path} is a folder. Name each file, or use run_command.")
    return file
