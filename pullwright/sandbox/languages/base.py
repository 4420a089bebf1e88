"""What a language's module provides, a `LanguageSupport`, and the version requirements that it reads."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from pullwright.sandbox.languages.runner import TestRunner
from pullwright.sandbox.tree import SourceTree, first_match, get_strings, get_table

_Version = tuple[int, ...]
# All that setup downloads goes here or into the tree. Only setup can write here.
DEPENDENCIES = "/pullwright/dependencies"
# Package managers that setup installs for itself.
INSTALLED_PROGRAMS = f"{DEPENDENCIES}/bin"
_NUMBER = r"\d{1,9}(?:\.\d{1,9})*"
_BOUND = re.compile(rf"(===?|!=|<=|>=|~=|~>|[<>=^~])?\s*v?({_NUMBER})[\w.*+-]*", re.IGNORECASE)
_HYPHEN_RANGE = re.compile(rf"({_NUMBER})\S*\s+-\s+({_NUMBER})")
_COMPARISONS: dict[str, Callable[[_Version, _Version], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class VersionRequirement:
    """The version of a toolchain that a repository asks for."""

    text: str  # such as "3.12.4" or ">=18 <21"
    source: str  # the file that says so
    precision: int = 2  # how many numbers name a series: 3.12 has two, and Node's 20 has one

    def fits(self, version: str) -> bool:
        """Return whether a version meets this requirement.

        Any release of its series fits a pinned version. A whole series fits if its latest releases do.
        """
        if channel := first_match(r"^(nightly|beta)", self.text):
            return channel in version
        actual = parse_version(version)
        for alternative in _HYPHEN_RANGE.sub(r">=\1 <=\2", self.text).split("|"):
            bounds = _BOUND.findall(alternative)
            if bounds and all(self._meets_bound(actual, sign, text) for sign, text in bounds):
                return True
        return False

    def pick(self, series: Sequence[str]) -> str | None:
        """Return the first of these series that fits, or else the first one that the repository names."""
        if self.text.startswith(("nightly", "beta")):
            return None
        named = ".".join(map(str, parse_version(self.text)[: self.precision]))
        return next(filter(self.fits, series), named)

    def _meets_bound(self, actual: _Version, sign: str, text: str) -> bool:
        bound = parse_version(text)
        # A missing number counts as a very high one, so a series stands for its latest release.
        start = (*actual, *[10**9] * len(bound))[: len(bound)]
        if sign in _COMPARISONS:
            return _COMPARISONS[sign](start, bound)
        if sign in ("^", "~", "~=", "~>"):
            fixed = {"^": 1, "~": 2}.get(sign, max(len(bound) - 1, 1))
            return start >= bound and start[:fixed] == bound[:fixed]
        return start[: self.precision] == bound[: self.precision]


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
    # The series to choose from where a repository allows several, the best supported first.
    series: Sequence[str]
    version_argument: str = "--version"
    locations: Sequence[InstallLocation] = ()  # asdf's and mise's are always searched too
    asdf_pattern: str = ""  # under asdf's `installs`, if it is not "NAME/*"
    oldest: tuple[int, ...] = ()  # an older release is never chosen
    mount_whole_prefix: bool = False  # otherwise only bin, lib and the like, which hold no settings
    home_variable: str = ""  # is set to the prefix of the chosen release
    checks_exact_release: bool = False  # its tools refuse another release of the series than the one named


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
    # A change to the runners' config counts as a change to the tests. These are patterns of whole files.
    test_config_files: Sequence[str] = ()
    # For manifests, by patterns of their names: a function that extracts the part on tests.
    test_config_sections: Mapping[tuple[str, ...], Callable[[str], object]] = field(default_factory=dict)
    rank: int = 0  # where several languages have tests, the lowest rank leads

    def is_called_by(self, command: str) -> bool:
        """Return whether a command calls one of the language's programs."""
        return bool(re.search(rf"(?<![\w.-])(?:{self.programs})(?![\w./-])", command))


def parse_version(text: str) -> _Version:
    """Return the numbers of the first version in the text, or none."""
    found = re.search(_NUMBER, text)
    return tuple(map(int, found[0].split("."))) if found else ()


def version_in_output(output: str) -> str | None:
    """Return the version that a program printed."""
    found = re.search(r"\d+(?:\.\d+)*(?:-nightly|-beta)?", output)
    return re.sub(r"^1\.(8\.0)$", r"\1", found[0]) if found else None  # Java 8 calls itself 1.8.0


def first_requirement(*claims: tuple[str, object], precision: int = 2) -> VersionRequirement | None:
    """Return the first claim (a file, and what it says) that names a version, as "stable" does not."""
    for source, text in claims:
        if isinstance(text, str) and parse_version(text) and len(text) < 200:
            return VersionRequirement(" ".join(text.split()), source, precision)
    return None


def pinned_versions(tree: SourceTree, file: str | None, *names: str) -> list[tuple[str, object]]:
    """Return the claims in version managers' files: the toolchain's own `file`, then asdf's and mise's.

    `names` are those by which asdf and mise know the toolchain.
    """
    claims: list[tuple[str, object]] = []
    if file:
        claims.append((file, first_match(r"^[ \t]*([^#\s]+)", tree.text(file))))
    listed = first_match(rf"^[ \t]*(?:{'|'.join(names)})[ \t]+([^#\s]+)", tree.text(".tool-versions"))
    claims.append((".tool-versions", listed))
    for source in ("mise.toml", ".mise.toml"):
        for value in map(get_table(tree.toml(source), "tools").get, names):
            # mise takes a list of versions, a table with a version, or the version alone.
            versions = get_strings(value)
            claims.append((source, versions[0] if versions else get_table(value).get("version", value)))
    # A vendor's name is dropped, as in temurin-17 or cpython@3.12. JRuby's numbers are not Ruby's.
    return [
        (source, re.sub(r"^[A-Za-z][\w-]*?[-@](?=\d)", "", text))
        for source, text in claims
        if isinstance(text, str) and not text.startswith(("jruby", "truffleruby", "miniconda", "anaconda"))
    ]
