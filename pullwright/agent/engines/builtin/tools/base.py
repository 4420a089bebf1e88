"""Turns a path from the model into a file that it may touch.

No sandboxed process is alive while a file tool runs, so a link cannot change between the check and the use."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import ClassVar

from pydantic import BaseModel

from pullwright.agent.formatter import Formatting
from pullwright.agent.guardrails import is_protected
from pullwright.agent.linter import Linter
from pullwright.agent.state import AgentState, Phase
from pullwright.agent.workspace import Workspace
from pullwright.code import tools
from pullwright.code.settings import IndexSettings
from pullwright.errors import UsageError
from pullwright.model.client import Model
from pullwright.privacy import KEY_FILES_NOTICE, is_private
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.projects.model import Subproject
from pullwright.text import clip
from pullwright.verify.prover import Prover

_UNDO_DEPTH = 10


class ToolError(UsageError):
    """The message goes back to the model, and should say what to do instead."""


@dataclass(frozen=True)
class AgentContext:
    state: AgentState
    workspace: Workspace
    model: Model
    prover: Prover
    result_limit: int  # characters
    index: IndexSettings
    instructions: str = ""  # the default branch's instruction files
    linter: Linter = field(default_factory=Linter)
    formatting: Formatting = field(default_factory=Formatting)

    async def record_changes(self, *intended: str, tested: bool = False) -> None:
        """Call after anything that may have changed the tree."""
        state = self.state
        state.intended = sorted({*state.intended, *intended})
        await self.workspace.capture(state.intended, state.byproducts, tested=tested)
        if self.workspace.patch != state.patch:
            state.earlier_patches = [*state.earlier_patches, state.patch][-_UNDO_DEPTH:]
            state.patch = self.workspace.patch

    async def refresh(self, projects: Iterable[Subproject] | None = None) -> str:
        """Call before running anything. Sets up again if the change calls for it, and says so."""
        if not (setup := await self.workspace.refresh(projects)):
            return ""
        await self.record_changes()
        if setup.ok:
            return "\nSet-up ran again, for your changes."
        output = clip(setup.output, self.result_limit // 4)
        return f"\nSet-up ran again and failed ({setup.describe()}), so the old dependencies stay:\n{output}"

    @property
    def caveats(self) -> list[str]:
        keys = [KEY_FILES_NOTICE] if self.state.known_failures and self.workspace.lacks_keys else []
        return [*self.workspace.build_envs.warnings, *keys]


class Tool(BaseModel):
    """A call. A subclass's docstring and fields are what the model is told about the function."""

    function: ClassVar[str]
    phase: ClassVar[Phase | None] = None  # the phase that calling it begins
    needs_plan: ClassVar[bool] = False

    @abstractmethod
    async def run(self, context: AgentContext) -> str:
        """The result for the model. Its first line also goes in the run's log."""

    def target(self) -> str:
        """What the call is about, for the run's log."""
        return ""


MAX_FILE_BYTES = 5_000_000


def locate(workspace: Workspace, path: str, *, follow: bool = True) -> Path:
    """With `follow` off, a link at the end of the path means the link itself."""
    given = PurePosixPath(path.strip())
    if given.is_relative_to(WORKSPACE):
        given = given.relative_to(WORKSPACE)
    if re.search("[\0\ud800-\udfff]", path):
        raise ToolError("The path holds a character that no file name can.")
    joined = workspace.root / given
    if follow or joined.name == "..":
        found = Path(os.path.realpath(joined))
    else:
        found = Path(os.path.realpath(joined.parent), joined.name)
    if not found.is_relative_to(workspace.root):
        raise ToolError(f"{path} leads outside the repository. Give a path relative to its root.")
    if is_private(relative(workspace, found), workspace.config):
        raise ToolError(f"{path} is private: it can be neither read nor changed.")
    return found


def locate_for_change(workspace: Workspace, path: str, *, follow: bool = True) -> Path:
    found = locate(workspace, path, follow=follow)
    name = relative(workspace, found)
    if ".git" in name.lower().split("/") or is_protected(name, workspace.config.agent):
        raise ToolError(f"{name} is a protected path, and a change to it would be refused.")
    return found


def relative(workspace: Workspace, found: Path) -> str:
    return found.relative_to(workspace.root).as_posix()


def read_bytes(workspace: Workspace, found: Path) -> bytes:
    name = relative(workspace, found)
    if found.is_dir():
        raise ToolError(f"{name} is a folder. Use list_files.")
    if not found.is_file():
        raise no_such_file(workspace, name)
    if found.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{name} is too large for this function. Use run_command.")
    return found.read_bytes()


def make_folders(workspace: Workspace, file: Path) -> list[Path]:
    """The folders above the file that had to be made, outermost first."""
    missing = [folder for folder in reversed(file.parents) if not folder.exists()]
    if not (nearest := file.parents[len(missing)]).is_dir():
        raise ToolError(f"{relative(workspace, nearest)} is a file, so nothing can go inside it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return missing


def no_such_file(workspace: Workspace, name: str) -> ToolError:
    return ToolError(tools.no_such_file_message(name, visible_files(workspace)))


def visible_files(workspace: Workspace, under: str = ".") -> list[str]:
    """The files that would be committed, without the private ones."""
    return [
        path
        for path in workspace.files
        if (under in (".", path) or path.startswith(f"{under}/")) and not is_private(path, workspace.config)
    ]
