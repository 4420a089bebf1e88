"""One of a repository's projects, and the set-up that it uses."""

import shlex
from dataclasses import dataclass, field

from pullwright.config.models import RepoConfig
from pullwright.sandbox.toolchains.project import Commands

ROOT = "."


@dataclass(frozen=True)
class Site:
    """One set-up. The members of a workspace share it."""

    folder: str = ROOT
    toolchain: str | None = None  # only this one, where the folder has several
    settings: tuple[tuple[str, str | None], ...] = ()  # in place of those under `agent`

    def configured(self, config: RepoConfig) -> RepoConfig:
        return config.model_copy(update={"agent": config.agent.model_copy(update=dict(self.settings))})


@dataclass(frozen=True)
class Subproject:
    name: str = ROOT
    path: str = ROOT
    site: Site = Site()
    commands: Commands | None = field(default=None, compare=False)  # None: those detected at the site
    needs: tuple[str, ...] = ()  # files and folders outside it, of which a change affects it
    shared: tuple[str, ...] = ()  # its site's manifests and lock files
    has_tests: bool = True  # if not, its test command is for a change that brings the first
    advice: str = ""  # where a new test must go
    timeout: float | None = None


# A repository that is one project, at its root.
WHOLE = Subproject()


def is_under(path: str, folder: str) -> bool:
    return folder in (ROOT, path) or path.startswith(f"{folder}/")


def prefix(folder: str) -> str:
    return "" if folder == ROOT else f"{folder}/"


def in_folder(folder: str, command: str) -> str:
    """`./`, since cd would take a name that starts with a dash for an option."""
    return command if folder == ROOT else f"cd {shlex.quote(f'./{folder}')} || exit\n{command}"


def shown_in(folder: str, command: str) -> str:
    return command if folder == ROOT else f"cd {shlex.quote(folder)} && {command}"
