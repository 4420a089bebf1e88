"""Tools that change files. Bytes outside an edit stay as they are."""

import asyncio
import codecs
import os
import re
from abc import abstractmethod
from itertools import islice
from pathlib import Path

from pydantic import Field

from pullwright.agent.state import Phase
from pullwright.agent.tools.base import BadCall, Context, Tool
from pullwright.agent.tools.paths import locate_for_change, no_such_file, read_bytes, relative
from pullwright.agent.tools.reading import numbered, shown_lines
from pullwright.agent.workspace import Workspace
from pullwright.text import count, decode

_AROUND = 3  # lines shown on each side of an edit


class _Edit(Tool):
    phase = Phase.IMPLEMENT
    needs_plan = True
    path: str

    def target(self) -> str:
        return self.path

    async def run(self, context: Context) -> str:
        workspace = context.workspace
        result = await asyncio.to_thread(self._change, workspace)
        names = [relative(workspace, file) for file in self._files(workspace)]
        await context.record_changes(*names)
        if names[-1] not in workspace.files and os.path.lexists(workspace.root / names[-1]):
            result += f"\nA .gitignore or a submodule covers {names[-1]}, so it will not be in the commit."
        return result

    def _files(self, workspace: Workspace) -> list[Path]:
        """Those that it changed. The one that it wrote comes last."""
        return [locate_for_change(workspace, self.path)]

    @abstractmethod
    def _change(self, workspace: Workspace) -> str: ...


class CreateFile(_Edit):
    """Create a new file, and the folders above it."""

    function = "create_file"
    content: str

    def _change(self, workspace: Workspace) -> str:
        file = locate_for_change(workspace, self.path)
        if file.exists():
            raise BadCall(f"{self.path} exists. Change it with replace_text, or delete it first.")
        _make_folders(workspace, file)
        file.write_bytes(self.content.encode(errors="replace"))
        return f"Created {self.path}."


class ReplaceText(_Edit):
    """Replace one piece of text in a file."""

    function = "replace_text"
    old: str = Field(
        description="The exact text, indented as it is and without line numbers. It must occur only once."
    )
    new: str

    def _change(self, workspace: Workspace) -> str:
        file = _TextFile(workspace, self.path)
        if not self.old:
            raise BadCall("`old` is empty. To add text, use insert_lines.")
        old = self.old if self.old in file.text else file.with_line_endings(self.old)
        start = file.text.find(old)
        if start < 0:
            raise BadCall(f"`old` does not occur in {self.path}. {file.hint(self.old)}")
        if len(places := file.places(old)) > 1:
            lines = ", ".join(str(file.line_at(place)) for place in places)
            raise BadCall(
                f"`old` occurs more than once, at lines {lines}. Include more of the text around it."
            )
        if old.startswith("\n") and file.text.endswith("\r", 0, start):
            start, old = start - 1, f"\r{old}"
        return file.splice(start, start + len(old), self.new)


class InsertLines(_Edit):
    """Insert whole lines into a file."""

    function = "insert_lines"
    after_line: int = Field(description="The number of the line to insert after; 0 for the top of the file.")
    text: str

    def _change(self, workspace: Workspace) -> str:
        file = _TextFile(workspace, self.path)
        lines = file.text.removesuffix("\n").split("\n") if file.text else []
        if not 0 <= self.after_line <= len(lines):
            raise BadCall(
                f"{self.path} has {count(len(lines), 'line')}, so after_line must be 0 to {len(lines)}."
            )
        offset = sum(len(line) + 1 for line in lines[: self.after_line])
        text = self.text.removesuffix("\n")
        if offset > len(file.text):  # the file has no final newline, and is to stay so
            return file.splice(len(file.text), len(file.text), f"\n{text}")
        return file.splice(offset, offset, f"{text}\n")


class DeleteFile(_Edit):
    """Delete a file."""

    function = "delete_file"

    def _change(self, workspace: Workspace) -> str:
        _existing_file(workspace, self.path).unlink()
        return f"Deleted {self.path}."


class RenameFile(_Edit):
    """Rename or move a file."""

    function = "rename_file"
    new_path: str

    def _change(self, workspace: Workspace) -> str:
        source = _existing_file(workspace, self.path)
        target = locate_for_change(workspace, self.new_path, follow=False)
        if os.path.lexists(target):
            raise BadCall(f"{self.new_path} exists.")
        _make_folders(workspace, target)
        source.rename(target)
        return f"Renamed {self.path} to {self.new_path}."

    def _files(self, workspace: Workspace) -> list[Path]:
        return [locate_for_change(workspace, path, follow=False) for path in (self.path, self.new_path)]


class Undo(Tool):
    """Take back your last change to the files, whether an edit or a command made it. Repeat to go further."""

    function = "undo"

    async def run(self, context: Context) -> str:
        state, workspace = context.state, context.workspace
        if not state.earlier_patches and not workspace.nested:
            raise BadCall("There is nothing to undo.")
        if not workspace.nested:
            state.patch = state.earlier_patches.pop()
        await workspace.restore(state.patch)
        return f"Undone. Still changed: {', '.join(file.path for file in workspace.changes) or 'nothing'}."


def _make_folders(workspace: Workspace, file: Path) -> None:
    nearest = next(folder for folder in file.parents if folder.exists())
    if not nearest.is_dir():
        raise BadCall(f"{relative(workspace, nearest)} is a file, so nothing can go inside it.")
    file.parent.mkdir(parents=True, exist_ok=True)


def _existing_file(workspace: Workspace, path: str) -> Path:
    file = locate_for_change(workspace, path, follow=False)
    if not os.path.lexists(file):
        raise no_such_file(workspace, relative(workspace, file))
    if file.is_dir() and not file.is_symlink():
        raise BadCall(f"{path} is a folder. Name each file, or use run_command.")
    return file


class _TextFile:
    def __init__(self, workspace: Workspace, path: str) -> None:
        self._name = path
        self._file = locate_for_change(workspace, path)
        data = read_bytes(workspace, self._file)
        if b"\0" in data:
            raise BadCall(f"{path} is binary or UTF-16. Change it with run_command.")
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        data = data.removeprefix(self._mark)
        self._encoding = "utf-8" if decode(data).encode() == data else "cp1252"
        self.text = data.decode(self._encoding, "surrogateescape")

    def with_line_endings(self, text: str) -> str:
        """The model sees and writes \\n, whatever the file uses."""
        mostly_crlf = self.text.count("\r\n") * 2 > self.text.count("\n")
        return text.replace("\r\n", "\n").replace("\n", "\r\n") if mostly_crlf else text

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def places(self, text: str) -> list[int]:
        """The first few offsets at which it occurs, overlapping ones too."""
        return [match.start() for match in islice(re.finditer(f"(?={re.escape(text)})", self.text), 10)]

    def hint(self, old: str) -> str:
        lines = shown_lines(self.text)
        opening = next((line.strip() for line in old.split("\n") if line.strip()), "")
        places = [number for number, line in enumerate(lines, 1) if opening and opening in line]
        if len(places) != 1:
            return "Read the file again and copy the text exactly."
        rows = numbered(lines, places[0], places[0] + old.count("\n") + 1)
        spacing = (
            "It differs only in spacing. " if "".join(old.split()) in "".join("".join(lines).split()) else ""
        )
        return "\n".join([f"{spacing}Where its first line occurs, the file reads:", *rows])

    def splice(self, start: int, end: int, new: str) -> str:
        text = self.text[:start] + self.with_line_endings(new) + self.text[end:]
        try:
            data = self._mark + text.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            character = ascii(error.object[error.start])
            raise BadCall(f"{self._name} is in {self._encoding}, which cannot hold {character}.") from None
        self._file.write_bytes(data)
        first = self.line_at(start)
        rows = numbered(shown_lines(decode(data)), max(first - _AROUND, 1), first + new.count("\n") + _AROUND)
        if len(rows) > 24:
            rows[10:-10] = ["..."]
        return "\n".join([f"Edited {self._name}.", *rows])
