"""What a language's module provides: a `LanguageSupport`, which describes a repository as a `Toolchain`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from pullwright.sandbox.languages.runner import TestRunner
from pullwright.sandbox.languages.versions import VersionRequirement
from pullwright.sandbox.tree import SourceTree

# All that setup downloads goes here or into the tree. Only setup can write here.
DEPENDENCIES = "/pullwright/dependencies"
# Package managers that setup installs for itself.
INSTALLED_PROGRAMS = f"{DEPENDENCIES}/bin"


class Commands(BaseModel):
    """A project's shell commands. None means that it has no such step."""

    setup: str | None = None
    build: str | None = None
    lint: str | None = None
    test: str | None = None


@dataclass(frozen=True)
class Toolchain:
    """What detection found out about one language in one repository.

    The setup command, the shell steps around it, `variables` and `path` are part of the dependency cache's
    key, so any change to their text makes users install again.
    """

    name: str  # the language's
    manager: str  # such as pip, pnpm or gradle
    commands: Commands
    wanted: VersionRequirement | None = None  # the version that the repository asks for
    untested: bool = False  # there is a test command, but no test yet
    relock: str | None = None  # the setup command for a tree whose manifest is ahead of its lock file
    test_advice: str = ""  # where a new test must go to be run
    files: Sequence[str] = ()  # those in the tree that declare or lock dependencies
    variables: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()  # folders to put first on the PATH
    outputs: Sequence[str] = ()  # what builds and tests leave in the tree, as in .gitignore
    builds_own_code: bool = False  # setup compiles or copies the project's source
    # Shell steps. The `offline_steps` come first, and run even if there is no setup command.
    offline_steps: Sequence[str] = ()
    before_setup: Sequence[str] = ()
    after_setup: Sequence[str] = ()


@dataclass(frozen=True)
class InstallLocation:
    """A folder of the host in which a version manager or a distribution keeps a language's releases."""

    folder: str
    pattern: str  # matches each release's prefix in the folder
    variable: str = ""  # an environment variable that moves the folder


@dataclass(frozen=True)
class Releases:
    """How to tell a language's version, and find its other releases on the host."""

    program: str  # its path under a release's prefix, such as "bin/node"
    # The series to choose an image from where a repository allows several, the best supported first.
    series: Sequence[str]
    version_argument: str = "--version"
    locations: Sequence[InstallLocation] = ()  # asdf's and mise's are always searched too
    asdf_pattern: str = ""  # under asdf's `installs`, if it is not "NAME/*"
    oldest: tuple[int, ...] = ()  # an older release is never chosen
    mount_whole_prefix: bool = False  # otherwise only bin, lib and the like, which hold no settings
    home_variable: str = ""  # is set to the prefix of the chosen release


@dataclass(frozen=True)
class LanguageSupport:
    """All that the sandbox knows about one language. None of its functions runs repository code."""

    name: str
    programs: str  # a regular expression for the names of its programs, to recognize a configured command
    is_present: Callable[[SourceTree], bool]
    # Also gets the repository's configured commands as one text, since they may need what is not detected.
    detect: Callable[[SourceTree, str], Toolchain]
    releases: Releases
    runners: Sequence[TestRunner] = ()
    rank: int = 0  # where several languages have tests, the lowest rank leads
