"""Reads the version that a repository asks for, in any of the notations that manifests use."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pullwright.sandbox.tree import SourceTree, first_match, get_strings, get_table

_Version = tuple[int, ...]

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
        alternatives = _HYPHEN_RANGE.sub(r">=\1 <=\2", self.text).split("|")
        for alternative in alternatives:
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


def parse_version(text: str) -> _Version:
    """Return the numbers of the first version in the text, or none."""
    found = re.search(_NUMBER, text)
    return tuple(map(int, found[0].split("."))) if found else ()


def version_in_output(output: str) -> str | None:
    """Return the version that a program printed."""
    found = re.search(r"\d+(?:\.\d+)*(?:-nightly|-beta)?", output)
    return re.sub(r"^1\.(8\.0)$", r"\1", found[0]) if found else None  # Java 8 calls itself 1.8.0


def first_requirement(*claims: tuple[str, object], precision: int = 2) -> VersionRequirement | None:
    """Return the first claim that names a version. A claim is a file's name and what that file says.

    A word such as "stable" asks for no version.
    """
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
